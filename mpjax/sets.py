"""Objectives that compare the model's event M and the oracle's event M* as sets.

The events are those of `mpjax.events`, with probabilities c = P_α(q) and c* = P_α(r). Their distributions
do not say how far they overlap; the `coupling` does, by fixing I = P(M ∩ M*):

- "independent": given the state, each event accepts on a draw of its own. I = c c* Σ q r/p.
- "nested": both accept on the same draw, which gives the largest overlap. I = Σ min(c q, c* r).

The nested objectives have a kink at their optimum, so decay the step size. Their overlap does not
factorise, and `mpjax.variables` has no set objectives.
"""

from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import ArrayLike, compiled
from mpjax._core.logspace import at_most_one, log_mean, log_zero_where, peak, shift
from mpjax._core.weights import Ratio, distributions

__all__ = ["jaccard", "symmetric_difference", "union"]

Coupling: TypeAlias = Literal["independent", "nested"]


class _Overlap(NamedTuple):
    """The probabilities of both events and of exactly one, in a `unit` that keeps their ratio from 0/0."""

    both: Array
    one: Array
    unit: Array


def _log_acceptance(ratio: Ratio, alpha: Array) -> tuple[Array, Array]:
    """log P(event | state) + log(n)/α, and log n, for a support of n. A small α makes that term huge."""
    gaps = shift(ratio.logits)
    size = jnp.maximum(jnp.sum(gaps > -jnp.inf, axis=-1, dtype=gaps.dtype), 1)
    accepts = gaps + log_zero_where(ratio.unbounded, -log_mean(gaps, alpha, size))[..., None]
    return log_zero_where(False, accepts), jnp.log(size)[..., None]


def _overlap(
    logits: Array, oracle_logits: Array, alpha: Array, prior_logits: Array, coupling: Coupling
) -> _Overlap:
    q, r, p = distributions(logits, oracle_logits, prior_logits)
    (by_model, model_size), (by_oracle, oracle_size) = (_log_acceptance(each / p, alpha) for each in (q, r))
    inverse, least = 1 / alpha[..., None], jnp.minimum(model_size, oracle_size)
    by_model, by_oracle = (
        by_model - (model_size - least) * inverse,
        by_oracle - (oracle_size - least) * inverse,
    )
    top = peak(p.log() + jnp.maximum(by_model, by_oracle))
    model, oracle = (jnp.exp(p.log() + accepts - top) for accepts in (by_model, by_oracle))
    model_accepts, oracle_accepts = (at_most_one(each - least * inverse) for each in (by_model, by_oracle))
    log_unit = top - least * inverse
    if coupling == "independent":
        both = model * jnp.exp(oracle_accepts)
        one = 0.0 - model * jnp.expm1(oracle_accepts) - oracle * jnp.expm1(model_accepts)
    elif coupling == "nested":
        both = jnp.minimum(model, oracle)
        one = jnp.maximum(model, oracle) - both  # unlike abs, this has gradient 0 where the two agree
    else:
        raise ValueError(f"coupling must be 'independent' or 'nested', got {coupling!r}")
    return _Overlap(both.sum(axis=-1), one.sum(axis=-1), jnp.exp(log_unit[..., 0]))


@compiled(static=("coupling",))
def symmetric_difference(
    logits: ArrayLike,
    oracle_logits: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    coupling: Coupling = "independent",
) -> Array:
    r"""The probability of exactly one of M and M*, to be minimised.

    $$P(M \triangle M^*) = c + c^* - 2I$$

    Args:
        logits: the model q, (..., K).
        oracle_logits: the oracle r, (..., K).
        alpha: in (0, ∞]; a scalar, or an array over the leading axes.
        prior_logits: the prior p, (..., K); uniform by default.
        coupling: "independent" for I = c c* Σ q r/p, or "nested" for I = Σ min(c q, c* r). Only the
            nested difference is 0 at q = r.

    Returns:
        Probabilities of shape (...). A distribution with mass that the prior lacks has an empty event.

    >>> q, r, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35], [0.5, 0.3, 0.2]]))
    >>> print(f"{symmetric_difference(q, r, 2.0, prior_logits=p, coupling='nested'):.4f}")
    0.2888
    """
    overlap = _overlap(logits, oracle_logits, alpha, prior_logits, coupling)
    return _probability(overlap.one * overlap.unit)


@compiled(static=("coupling",))
def union(
    logits: ArrayLike,
    oracle_logits: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    coupling: Coupling = "independent",
) -> Array:
    """P(either event) = c + c* − I, of shape (...). It takes the arguments of `symmetric_difference`.

    >>> print(union(jnp.array([0.0, -jnp.inf]), jnp.array([-jnp.inf, 0.0]), 2.0))
    1.0
    """
    overlap = _overlap(logits, oracle_logits, alpha, prior_logits, coupling)
    return _probability((overlap.both + overlap.one) * overlap.unit)


@compiled(static=("coupling",))
def jaccard(
    logits: ArrayLike,
    oracle_logits: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    coupling: Coupling = "independent",
) -> Array:
    """I / `union`, of shape (...), to be maximised. It is 0 where both events are empty.

    It takes the arguments of `symmetric_difference`.

    >>> print(jaccard(jnp.zeros(2), jnp.zeros(2), 2.0, coupling="nested"))
    1.0
    """
    overlap = _overlap(logits, oracle_logits, alpha, prior_logits, coupling)
    either = overlap.both + overlap.one
    return overlap.both / jnp.where(either == 0, 1.0, either)


def _probability(value: Array) -> Array:
    """Take back rounding above 1, and leave the gradient as it is."""
    return value - jnp.maximum(jax.lax.stop_gradient(value) - 1, 0.0)
