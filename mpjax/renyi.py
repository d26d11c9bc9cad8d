"""The prior-weighted bound R_α = (Σ p (q/p)^α)^(−1/α), and the intersection objective built on it."""

import jax.numpy as jnp
from jax import Array

from mpjax._core.door import ArrayLike, compiled
from mpjax._core.logspace import (
    at_most_one,
    finite_part,
    is_empty,
    log_ratio,
    normalize,
    shift,
    smooth_max,
    zero_where,
)
from mpjax.objectives import log_likelihood

__all__ = ["log_renyi_intersection", "log_renyi_probability"]


def _log_norm(logits: Array, alpha: Array, prior_logits: Array) -> Array:
    """log Σ q^α p^(1−α) / α. A zero of the prior drops out below α = 1, and is ignored from there on."""
    model, prior, power = shift(logits), shift(prior_logits), 1 - 1 / alpha
    dropped = jnp.isneginf(model) | (jnp.isneginf(prior) & (alpha < 1)[..., None])
    terms = zero_where(dropped, finite_part(model) - power[..., None] * finite_part(prior))
    normalizers = finite_part(smooth_max(model)) - power * finite_part(smooth_max(prior))
    return zero_where(False, smooth_max(terms, alpha) - normalizers)


def _excess(logits: Array, alpha: Array, prior_logits: Array) -> Array:
    """Σ q^α p^(1−α) − 1 for α ≤ 1, summed as p ((q/p)^α − 1) so that a small α does not round it away."""
    model, prior = normalize(logits), normalize(prior_logits)
    exponent = alpha[..., None] * (finite_part(model) - finite_part(prior))
    gain = jnp.where(exponent > 0, exponent, 0.0)  # taken out of expm1, where it could overflow
    terms = jnp.exp(prior + gain) * (jnp.expm1(exponent - gain) - jnp.expm1(-gain))
    return jnp.sum(jnp.where(jnp.isneginf(model), -jnp.exp(prior), terms), axis=-1)


@compiled()
def log_renyi_probability(
    logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    """log R_α = −log Σ p (q/p)^α / α, which is −(α − 1)/α times the Rényi divergence D_α(q‖p).

    R_α is 1 at α = 1 and falls to the MP bound at α = ∞. Below α = 1 it exceeds 1, and is no probability.

    Args:
        logits: the model, (..., K).
        alpha: in (0, ∞]; a scalar, or an array over the leading axes.
        prior_logits: the prior, (..., K); uniform by default.

    Returns:
        Shape (...). Where the model has mass that the prior lacks, it is the limit as the prior's zeros
        are approached: −∞ for α > 1, and for α < 1 finite unless the two are disjoint, which gives +∞.
        An infinite result has gradient 0.

    >>> q, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.5, 0.3, 0.2]]))
    >>> print(f"{jnp.exp(log_renyi_probability(q, 2.0, prior_logits=p)):.4f}")
    0.8564
    """
    log_norm = _log_norm(logits, alpha, prior_logits)
    # For small α the sum is near 1, and dividing its logarithm by α would magnify the rounding.
    small_alpha = jnp.where(alpha < 0.5, alpha, 0.5)
    excess = _excess(logits, small_alpha, prior_logits)
    near_one = (alpha < 0.5) & (excess > -0.5)
    bound = -jnp.where(near_one, jnp.log1p(jnp.where(near_one, excess, 0.0)) / small_alpha, log_norm)
    unbounded = log_ratio(logits, prior_logits).unbounded & (alpha > 1)
    bound = zero_where(unbounded | is_empty(logits) | is_empty(prior_logits), bound)
    return jnp.where(alpha < 1, bound, at_most_one(bound))


@compiled()
def log_renyi_intersection(
    logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    """`log_likelihood` + log R_α(q), of shape (...), to be maximised. It is −∞ wherever the likelihood is.

    For α > 1 it is largest at q ∝ p (r/p)^(1/(α−1)), which at α = 2 is the oracle, whatever the prior.

    >>> q, r, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35], [0.5, 0.3, 0.2]]))
    >>> print(f"{log_renyi_intersection(q, r, 2.0, prior_logits=p):.4f}")
    -0.6770
    """
    likelihood = log_likelihood(logits, oracle_logits, prior_logits=prior_logits)
    bound = log_renyi_probability(logits, alpha, prior_logits=prior_logits)
    return zero_where(False, likelihood + jnp.where(jnp.isposinf(bound), 0.0, bound))
