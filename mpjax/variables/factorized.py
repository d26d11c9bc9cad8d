"""Independent factors: the bounds and objectives of a variable with K^N states, in O(N K) time.

Each function returns what its namesake in `mpjax` would for the list of all joint states. q is the model,
r the oracle and p the prior, which is uniform by default. α is a scalar or lies over the batch axes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mpjax import bounds, objectives, renyi
from mpjax._core.arguments import ArrayLike, Field, Layouts, compiled
from mpjax._core.logspace import is_empty, log_zero_where, normalize, stop_gradient_at_log_zero
from mpjax.variables._sequences import (
    as_shape,
    check_states,
    log_product,
    log_product_at,
    mark_impossible,
)

__all__ = [
    "Factorized",
    "log_intersection",
    "log_likelihood",
    "log_max_probability",
    "log_probability",
    "log_renyi_intersection",
    "log_renyi_probability",
    "log_soft_probability",
    "log_subset_intersection",
    "log_subset_likelihood",
    "marginals",
    "posterior",
    "sample",
    "skeleton",
]


class Factorized(NamedTuple):
    """The product of N distributions over K states. Pad a factor that has fewer states with −∞.

    Attributes:
        logits: (..., N, K).
    """

    logits: Field


_LAYOUTS: Layouts = {Factorized: {"logits": ("N", "K")}}
_compiled = compiled(_LAYOUTS)


def _logits(prior: Factorized | None) -> Array | None:
    return None if prior is None else prior.logits


def _per_factor(alpha: ArrayLike) -> Array:
    return jnp.asarray(alpha)[..., None]


def _empty_all_if_one_is(logits: Array) -> Array:
    """Set every factor to −∞ if one has no mass, as their product then has none."""
    return log_zero_where(jnp.any(is_empty(logits), axis=-1)[..., None, None], logits)


@_compiled
def log_soft_probability(model: Factorized, alpha: ArrayLike, *, prior: Factorized | None = None) -> Array:
    """log P_α = −log Σ (q/p)^α / α over all joint states, for α in (0, ∞]. Shape (...).

    >>> print(f"{log_soft_probability(Factorized(jnp.zeros((100, 2))), 2.0) / jnp.log(2):.2f}")
    -50.00
    """
    terms = bounds.log_soft_probability(model.logits, _per_factor(alpha), prior_logits=_logits(prior))
    return log_product(terms)


@_compiled
def log_max_probability(model: Factorized, *, prior: Factorized | None = None) -> Array:
    """log B = log min p/q over all joint states. Shape (...)."""
    return log_product(bounds.log_max_probability(model.logits, prior_logits=_logits(prior)))


@_compiled
def log_renyi_probability(model: Factorized, alpha: ArrayLike, *, prior: Factorized | None = None) -> Array:
    """log R_α = −log Σ p (q/p)^α / α, the prior-weighted bound. Shape (...)."""
    terms = renyi.log_renyi_probability(model.logits, _per_factor(alpha), prior_logits=_logits(prior))
    # Below α = 1 a factor may be +∞, but the −∞ of a factor without mass wins.
    terms = log_zero_where(jnp.any(jnp.isneginf(terms), axis=-1, keepdims=True), terms)
    total = -log_product(-terms)  # negated twice, so that +∞ has gradient 0 too
    return stop_gradient_at_log_zero(total)


@_compiled
def log_likelihood(model: Factorized, oracle: Factorized, *, prior: Factorized | None = None) -> Array:
    """log P(oracle | model) = log Σ q r/p + log B(r). Shape (...)."""
    return log_product(objectives.log_likelihood(model.logits, oracle.logits, prior_logits=_logits(prior)))


@_compiled
def log_intersection(
    model: Factorized, oracle: Factorized, alpha: ArrayLike, *, prior: Factorized | None = None
) -> Array:
    """log P(oracle and model) = `log_likelihood` + log P_α(q). Shape (...)."""
    terms = objectives.log_intersection(
        model.logits, oracle.logits, _per_factor(alpha), prior_logits=_logits(prior)
    )
    return log_product(terms)


@_compiled
def log_renyi_intersection(
    model: Factorized, oracle: Factorized, alpha: ArrayLike, *, prior: Factorized | None = None
) -> Array:
    """`log_likelihood` + log R_α(q). Shape (...). At α = 2 the oracle maximises it, whatever the prior."""
    terms = renyi.log_renyi_intersection(
        model.logits, oracle.logits, _per_factor(alpha), prior_logits=_logits(prior)
    )
    return log_product(terms)


@_compiled
def log_subset_likelihood(model: Factorized, oracle: Factorized, alpha: ArrayLike) -> Array:
    """−log Σ (r/q)^α / α: the likelihood of an oracle that lies inside the model. Shape (...)."""
    return log_product(objectives.log_subset_likelihood(model.logits, oracle.logits, _per_factor(alpha)))


@_compiled
def log_subset_intersection(
    model: Factorized, oracle: Factorized, alpha: ArrayLike, *, prior: Factorized | None = None
) -> Array:
    """`log_subset_likelihood` + log P_α(q). Shape (...)."""
    terms = objectives.log_subset_intersection(
        model.logits, oracle.logits, _per_factor(alpha), prior_logits=_logits(prior)
    )
    return log_product(terms)


@compiled(_LAYOUTS, signed_alpha=True)
def skeleton(model: Factorized, alpha: ArrayLike, *, prior: Factorized | None = None) -> Factorized:
    """The α-skeleton ∝ (q/p)^α, for α in [−∞, ∞]: a product again, whose logits are log-probabilities.

    >>> model = Factorized(jnp.log(jnp.array([[0.75, 0.25]])))
    >>> print(jnp.array_str(marginals(skeleton(model, 2.0)), precision=2))
    [[0.9 0.1]]
    """
    factors = bounds.log_skeleton(model.logits, _per_factor(alpha), prior_logits=_logits(prior))
    return Factorized(_empty_all_if_one_is(factors))


@_compiled
def posterior(model: Factorized, oracle: Factorized, *, prior: Factorized | None = None) -> Factorized:
    """The product ∝ q r/p, whose logits are log-probabilities. It has no mass if q and r are disjoint."""
    factors = objectives.log_posterior(model.logits, oracle.logits, prior_logits=_logits(prior))
    return Factorized(_empty_all_if_one_is(factors))


@_compiled
def marginals(model: Factorized) -> Array:
    """The probability of each state of each factor, (..., N, K)."""
    return jnp.exp(normalize(_empty_all_if_one_is(model.logits)))


def log_probability(model: Factorized, states: ArrayLike) -> Array:
    """log q of the joint `states`, integers of shape (..., N). Shape (...).

    >>> print(f"{log_probability(Factorized(jnp.zeros((3, 2))), [0, 1, 1]):.4f}")
    -2.0794
    """
    return _log_probability(model, check_states(states, model))


@_compiled
def _log_probability(model: Factorized, states: Array) -> Array:
    return log_product_at(normalize(model.logits)[..., None, :], states)


def sample(key: Array, model: Factorized, shape: int | tuple[int, ...] = ()) -> Array:
    """Draw joint states: integers of shape (*shape, ..., N). A model without mass gives −1 throughout.

    >>> sample(jax.random.key(0), Factorized(jnp.zeros((100, 2))), (5,)).shape
    (5, 100)
    """
    return _sample(key, model, as_shape(shape))


@compiled(_LAYOUTS, static=("shape",))
def _sample(key: Array, model: Factorized, shape: tuple[int, ...]) -> Array:
    logits = normalize(model.logits)
    states = jax.random.categorical(key, logits, shape=shape + logits.shape[:-1])
    return mark_impossible(states, logits)
