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
from mpjax._core.logspace import (
    clip_log_probability,
    log_zero_where,
    negate,
    row_max,
    stop_gradient_at_log_zero,
    subtract_max,
)
from mpjax._core.power_mean import log_mean_exp
from mpjax._core.weights import Ratio, distributions

__all__ = ["jaccard", "symmetric_difference", "union"]

Coupling: TypeAlias = Literal["independent", "nested"]


class _Overlap(NamedTuple):
    """The probabilities of both events and of exactly one, in a `unit` that keeps their ratio from 0/0."""

    both: Array
    exactly_one: Array
    unit: Array


def _log_acceptance(ratio: Ratio, alpha: Array) -> tuple[Array, Array]:
    """Return a and log n, such that log P(event | state) = a − log(n)/α, where n states have mass.

    At a small α the second term is huge, and would round the first away.
    """
    shifted = subtract_max(ratio.logits)
    n = jnp.maximum(jnp.sum(shifted > -jnp.inf, axis=-1, dtype=shifted.dtype), 1)
    log_factor = log_zero_where(ratio.is_unbounded(), -log_mean_exp(shifted, alpha, n))
    return stop_gradient_at_log_zero(shifted + log_factor[..., None]), jnp.log(n)[..., None]


def _overlap(
    logits: ArrayLike,
    oracle_logits: ArrayLike,
    alpha: ArrayLike,
    prior_logits: ArrayLike | None,
    coupling: Coupling,
) -> _Overlap:
    q, r, p = distributions(logits, oracle_logits, prior_logits)
    alpha = jnp.asarray(alpha)
    a_model, log_n_model = _log_acceptance(q / p, alpha)
    a_oracle, log_n_oracle = _log_acceptance(r / p, alpha)

    # Keep apart only the smaller log(n)/α. Then log P(event | state) = a − log(n)/α for both events.
    log_n, inverse_alpha = jnp.minimum(log_n_model, log_n_oracle), 1 / alpha[..., None]
    a_model -= (log_n_model - log_n) * inverse_alpha
    a_oracle -= (log_n_oracle - log_n) * inverse_alpha

    # P(state and event), which is c q and c* r, in units of the largest of them all.
    largest = row_max(p.log() + jnp.maximum(a_model, a_oracle))
    model, oracle = jnp.exp(p.log() + a_model - largest), jnp.exp(p.log() + a_oracle - largest)

    if coupling == "independent":
        log_model_accepts = clip_log_probability(a_model - log_n * inverse_alpha)
        log_oracle_accepts = clip_log_probability(a_oracle - log_n * inverse_alpha)
        both = model * jnp.exp(log_oracle_accepts)
        # The chance of rejection is −expm1 of the log-chance of acceptance.
        exactly_one = negate(model * jnp.expm1(log_oracle_accepts)) - oracle * jnp.expm1(log_model_accepts)
    elif coupling == "nested":
        both = jnp.minimum(model, oracle)
        exactly_one = jnp.maximum(model, oracle) - both  # unlike abs, this has gradient 0 where the two agree
    else:
        raise ValueError(f"coupling must be 'independent' or 'nested', got {coupling!r}")
    unit = jnp.exp((largest - log_n * inverse_alpha)[..., 0])
    return _Overlap(both.sum(axis=-1), exactly_one.sum(axis=-1), unit)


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
    return _clip_probability(overlap.exactly_one * overlap.unit)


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
    return _clip_probability((overlap.both + overlap.exactly_one) * overlap.unit)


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
    either = overlap.both + overlap.exactly_one
    return overlap.both / jnp.where(either == 0, 1.0, either)


def _clip_probability(value: Array) -> Array:
    """Return 1 where rounding has lifted a probability above it. The gradient is left as it is."""
    return value - jnp.maximum(jax.lax.stop_gradient(value) - 1, 0.0)
