"""Gaussians: the MP bound and the prior-weighted bound R_α of a density, in closed form.

The model is q = N(m, S) and the prior p = N(μ, Σ), with δ = m − μ. P_α has no counterpart here, because
it would depend on the units. α is a scalar or lies over the batch axes.

Full and diagonal covariances may be mixed, and the prior is required.

| Input | Result |
|---|---|
| S is singular, so q has no density | −∞ above α = 1, 0 at 1 and +∞ below, with gradient 0 |
| A covariance that is not one, or a singular Σ | `ValueError` when concrete, NaN when traced |
| A mean that is not finite | NaN |
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core.arguments import ArrayLike, Field, Layouts, compiled, is_traced, nan_unless
from mpjax._core.logspace import clip_log_probability
from mpjax._core.power_mean import SMALL_ALPHA
from mpjax.variables._matrices import (
    cholesky,
    diagonal,
    is_covariance,
    is_definite,
    null_space,
    solve,
    tolerance,
)

__all__ = ["DiagonalGaussian", "Gaussian", "log_max_probability", "log_renyi_probability"]


class Gaussian(NamedTuple):
    """N(mean, covariance), of shapes (..., D) and (..., D, D)."""

    mean: Field
    covariance: Field


class DiagonalGaussian(NamedTuple):
    """Independent coordinates, with mean and variance of shape (..., D). Two of them cost O(D)."""

    mean: Field
    variance: Field


_LAYOUTS: Layouts = {
    Gaussian: {"mean": ("D",), "covariance": ("D", "D")},
    DiagonalGaussian: {"mean": ("D",), "variance": ("D",)},
}
_SMALL_LOG_RATIO = 0.5  # beyond this, a difference of logarithms has lost no digits to cancellation


def log_max_probability(model: Gaussian | DiagonalGaussian, *, prior: Gaussian | DiagonalGaussian) -> Array:
    r"""log B = log inf p/q, of shape (...).

    $$\log B = \frac{1}{2} \log \frac{\det S}{\det \Sigma} - \frac{1}{2} \delta^T (\Sigma - S)^+ \delta$$

    It is −∞, with gradient 0, unless Σ − S is positive semidefinite and δ lies in its range.

    The pseudo-inverse gives q = p the bound 1. Where Σ − S is singular B jumps, and the gradient holds the
    null space fixed. For full covariances, rank and range are judged up to rounding.

    >>> model, prior = DiagonalGaussian([0.5], [0.25]), DiagonalGaussian([0.0], [1.0])
    >>> print(f"{jnp.exp(log_max_probability(model, prior=prior)):.3f}")
    0.423
    """
    return log_renyi_probability(model, np.inf, prior=prior)


def log_renyi_probability(
    model: Gaussian | DiagonalGaussian, alpha: ArrayLike, *, prior: Gaussian | DiagonalGaussian
) -> Array:
    r"""log R_α = −log ∫ p (q/p)^α / α, for α in (0, ∞], of shape (...). With A = αΣ + (1 − α)S it is:

    $$\frac{1}{2} \log \frac{\det S}{\det \Sigma} + \frac{1}{2 \alpha} \log \frac{\det A}{\det S}
    - \frac{\alpha - 1}{2} \delta^T A^{-1} \delta$$

    It is 0 at α = 1 and log B at ∞. For finite α it is −∞, with gradient 0, unless αΣ + (1 − α)S is
    positive definite.

    >>> model, prior = Gaussian([0.5], [[0.25]]), Gaussian([0.0], [[1.0]])
    >>> print(f"{jnp.exp(log_renyi_probability(model, 2.0, prior=prior)):.3f}")
    0.757
    """
    log_bound, model_valid, prior_valid = _log_bound_and_validity(model, alpha, prior)
    if not is_traced(log_bound):
        if not np.all(model_valid):
            raise ValueError("the model's covariance must be finite, symmetric and positive semidefinite")
        if not np.all(prior_valid):
            raise ValueError("the prior's covariance must be finite, symmetric and positive definite")
    return log_bound


def _as_blocks(gaussian: Gaussian | DiagonalGaussian, *, one_per_coordinate: bool) -> Gaussian:
    """Return independent blocks on a new last batch axis: one for each coordinate, or else just one."""
    mean, covariance = gaussian
    if one_per_coordinate:
        return Gaussian(mean[..., None], covariance[..., None, None])
    if isinstance(gaussian, DiagonalGaussian):
        covariance = gaussian.variance[..., None] * jnp.eye(mean.shape[-1], dtype=covariance.dtype)
    return Gaussian(mean[..., None, :], covariance[..., None, :, :])


@compiled(_LAYOUTS)
def _log_bound_and_validity(
    model: Gaussian | DiagonalGaussian, alpha: ArrayLike, prior: Gaussian | DiagonalGaussian
) -> tuple[Array, Array, Array]:
    """Return log R_α, and whether the model's covariance and the prior's are valid."""
    alpha = jnp.asarray(alpha)
    both_diagonal = isinstance(model, DiagonalGaussian) and isinstance(prior, DiagonalGaussian)
    model = _as_blocks(model, one_per_coordinate=both_diagonal)
    prior = _as_blocks(prior, one_per_coordinate=both_diagonal)
    prior_factor, prior_definite = cholesky(prior.covariance)
    model_valid = is_covariance(jax.lax.stop_gradient(model.covariance))
    prior_valid = is_covariance(jax.lax.stop_gradient(prior.covariance)) & prior_definite

    terms, infinite = _log_renyi_of_blocks(model, alpha[..., None], prior, diagonal(prior_factor))
    log_bound = jnp.sum(terms, axis=-1)
    log_bound = jnp.where(alpha >= 1, clip_log_probability(log_bound), log_bound)
    signed_infinity = jnp.where(alpha > 1, -jnp.inf, jnp.inf)
    limit = jnp.where(alpha == 1, 0.0, signed_infinity)
    log_bound = jnp.where(jnp.any(infinite, axis=-1), limit, log_bound)

    # Add 0 or NaN times every input: a NaN then reaches each gradient, and a mean that is not finite shows.
    valid = jnp.all(model_valid & prior_valid, axis=-1) & ~jnp.isnan(alpha)
    zero_or_nan = nan_unless(valid, jnp.zeros((), log_bound.dtype))[..., None, None, None]
    for mean, covariance in (model, prior):
        log_bound += jnp.sum(zero_or_nan * mean[..., None] + zero_or_nan * covariance, axis=(-3, -2, -1))
    return log_bound, model_valid, prior_valid


def _log_renyi_of_blocks(
    model: Gaussian, alpha: Array, prior: Gaussian, prior_pivots: Array
) -> tuple[Array, Array]:
    """Return each block's log R_α, and whether it is infinite instead. Pivots are a factor's diagonal.

    With A = αΣ + (1 − α)S it is ½ log(det S / det Σ) + log(det A / det S) / 2α − (α − 1) δᵀA⁻¹δ / 2.
    """
    difference, delta = prior.covariance - model.covariance, model.mean - prior.mean
    infinite_alpha = jnp.isinf(alpha)
    finite_alpha = jnp.where(infinite_alpha, 1.0, alpha)

    # The mixture is A/max(α, 1), so that no weight exceeds 1 in size. Above α = 1 it is Σ/α + weight·(Σ − S),
    # and below it αΣ − weight·S, for weight = (α − 1)/max(α, 1).
    divisor = jnp.where(alpha > 1, finite_alpha, 1.0)
    inverse_alpha = jnp.where(infinite_alpha, 0.0, 1 / finite_alpha)
    weight = jnp.where(infinite_alpha, 1.0, (finite_alpha - 1) / divisor)
    prior_part = jnp.where(alpha > 1, inverse_alpha, alpha)[..., None, None] * prior.covariance
    other_part = jnp.where(alpha[..., None, None] > 1, difference, -model.covariance)
    mixture = prior_part + weight[..., None, None] * other_part

    # At α = ∞ the mixture is Σ − S, and may be singular. Adding the projector on its null space turns the
    # pseudo-inverse into a plain inverse. So too at a finite α, once Σ/α is lost in the rounding.
    scale, magnitude = jnp.sqrt(diagonal(prior.covariance)), jnp.abs(model.mean) + jnp.abs(prior.mean)
    projector, delta_outside_range = null_space(difference, scale, delta, magnitude)
    at_limit = infinite_alpha | ((inverse_alpha < tolerance(difference)) & ~is_definite(mixture))
    mixture_factor, mixture_definite = cholesky(
        mixture + jnp.where(at_limit[..., None, None], projector, 0.0)
    )
    model_factor, has_density = cholesky(model.covariance)

    # Determinants are compared pivot by pivot, so that their common scale never enters a logarithm.
    log_s_over_prior = jnp.log(diagonal(model_factor) / prior_pivots)
    log_a_over_prior = jnp.log(diagonal(mixture_factor) / prior_pivots) + jnp.log(divisor)[..., None] / 2
    log_a_over_s = log_a_over_prior - log_s_over_prior
    log_a_over_s = _refine_log_ratio(log_a_over_s, finite_alpha, difference, model_factor, mixture_factor)
    whitened = solve(mixture_factor, delta[..., None])[..., 0]
    determinant_terms = log_s_over_prior + inverse_alpha[..., None] * log_a_over_s
    terms = determinant_terms - (weight[..., None] * whitened) * whitened / 2
    infinite = ~mixture_definite | ~has_density | (at_limit & delta_outside_range)
    return jnp.sum(terms, axis=-1), infinite


def _refine_log_ratio(
    log_ratio: Array, alpha: Array, difference: Array, model_factor: Array, mixture_factor: Array
) -> Array:
    """Recompute the log-ratio of A's pivots to S's where it is small, as a small α magnifies its rounding.

    For factors L of S and M of A, A − S = α(Σ − S) gives 2 sinh(log_ratio) = α diag(L⁻¹ (Σ − S) M⁻ᵀ).
    """
    ratio_is_small = jnp.all(jnp.abs(log_ratio) < _SMALL_LOG_RATIO, axis=-1, keepdims=True)
    refine = (alpha < SMALL_ALPHA)[..., None] & ratio_is_small
    # (A − S)/2, made exactly symmetric.
    half_change = jnp.where(refine[..., None], alpha[..., None, None] * (difference + difference.mT) / 4, 0.0)
    sinh = diagonal(solve(model_factor, solve(mixture_factor, half_change).mT))
    return jnp.where(refine, jnp.arcsinh(sinh), log_ratio)
