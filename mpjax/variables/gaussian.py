"""Gaussians: the MP bound and the prior-weighted bound R_α of a density, in closed form.

The model is q = N(m, S) and the prior p = N(μ, Σ), with δ = m − μ. P_α has no counterpart here, because
it would depend on the units. α is a scalar or lies over the batch axes.

The two forms mix, and the prior is required.

| Input | Result |
|---|---|
| S is singular, so q has no density | −∞ above α = 1, 0 at 1 and +∞ below, with gradient 0 |
| A covariance that is not one, or a singular Σ | `ValueError` when concrete, NaN when traced |
| A mean that is not finite | NaN |
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core.arguments import ArrayLike, Field, Layouts, compiled, is_traced, nan_unless
from mpjax._core.logspace import at_most_one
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


_LAYOUTS: Layouts = {Gaussian: (("D",), ("D", "D")), DiagonalGaussian: (("D",), ("D",))}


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
    bound, model_valid, prior_valid = _checked_bound(model, alpha, prior)
    if not is_traced(bound):
        if not np.all(model_valid):
            raise ValueError("the model's covariance must be finite, symmetric and positive semidefinite")
        if not np.all(prior_valid):
            raise ValueError("the prior's covariance must be finite, symmetric and positive definite")
    return bound


def _blocks(gaussian: Gaussian | DiagonalGaussian, *, split: bool) -> Gaussian:
    """Independent blocks on a new last batch axis: one for each coordinate if `split`, or else just one."""
    mean, spread = gaussian
    if split:
        return Gaussian(mean[..., None], spread[..., None, None])
    if isinstance(gaussian, DiagonalGaussian):
        spread = spread[..., None] * jnp.eye(mean.shape[-1], dtype=spread.dtype)
    return Gaussian(mean[..., None, :], spread[..., None, :, :])


@compiled(_LAYOUTS)
def _checked_bound(
    model: Gaussian | DiagonalGaussian, alpha: Any, prior: Gaussian | DiagonalGaussian
) -> tuple[Array, Array, Array]:
    """log R_α, and whether the model's covariance and the prior's are valid."""
    split = isinstance(model, DiagonalGaussian) and isinstance(prior, DiagonalGaussian)
    model, prior = _blocks(model, split=split), _blocks(prior, split=split)
    model_valid, prior_valid = (
        is_covariance(jax.lax.stop_gradient(gaussian.covariance)) for gaussian in (model, prior)
    )
    prior_factor, prior_definite = cholesky(prior.covariance)
    prior_valid &= prior_definite
    terms, infinite = _log_renyi(model, alpha[..., None], prior, diagonal(prior_factor))
    bound = jnp.sum(terms, axis=-1)
    bound = jnp.where(alpha >= 1, at_most_one(bound), bound)
    limit = jnp.where(alpha == 1, 0.0, jnp.where(alpha > 1, -jnp.inf, jnp.inf))
    bound = jnp.where(jnp.any(infinite, axis=-1), limit, bound)

    # 0 or NaN times every input: a NaN then reaches each gradient, and a mean that is not finite shows.
    valid = jnp.all(model_valid & prior_valid, axis=-1) & ~jnp.isnan(alpha)
    zero = nan_unless(valid, jnp.zeros((), bound.dtype))[..., None, None, None]
    for mean, covariance in (model, prior):
        bound += jnp.sum(zero * mean[..., None] + zero * covariance, axis=(-3, -2, -1))
    return bound, model_valid, prior_valid


def _log_renyi(model: Gaussian, alpha: Array, prior: Gaussian, prior_pivots: Array) -> tuple[Array, Array]:
    """Each block's log R_α, and whether it is infinite instead.

    With A = αΣ + (1 − α)S it is ½ log(det S / det Σ) + log(det A / det S) / 2α − (α − 1) δᵀA⁻¹δ / 2.
    """
    hard = jnp.isinf(alpha)
    gap, shift = prior.covariance - model.covariance, model.mean - prior.mean
    # Above α = 1 the mixture is A/α, which tends to Σ − S. Its weights lie in [0, 1] on either side.
    soft_alpha = jnp.where(hard, 1.0, alpha)
    divisor = jnp.where(alpha > 1, soft_alpha, 1.0)
    inverse, weight = jnp.where(hard, 0.0, 1 / soft_alpha), jnp.where(hard, 1.0, (soft_alpha - 1) / divisor)
    base = jnp.where(alpha > 1, inverse, alpha)[..., None, None] * prior.covariance
    rest = jnp.where(alpha[..., None, None] > 1, gap, -model.covariance)
    mixture = base + weight[..., None, None] * rest

    # Adding the null space's projector changes nothing for a δ in the range, and leaves a plain inverse.
    scale, magnitude = jnp.sqrt(diagonal(prior.covariance)), jnp.abs(model.mean) + jnp.abs(prior.mean)
    filler, outside = null_space(gap, scale, shift, magnitude)
    # Once Σ/α is lost in the rounding of a singular gap, a finite α is as good as ∞.
    filled = hard | ((inverse < tolerance(gap)) & ~is_definite(mixture))
    factor, bounded = cholesky(mixture + jnp.where(filled[..., None, None], filler, 0.0))
    model_factor, has_density = cholesky(model.covariance)

    # Determinants are compared pivot by pivot, so that their common scale never enters a logarithm.
    narrowing = jnp.log(diagonal(model_factor) / prior_pivots)
    widening = jnp.log(diagonal(factor) / prior_pivots) + jnp.log(divisor)[..., None] / 2
    growth = _refine(widening - narrowing, soft_alpha, gap, model_factor, factor)
    whitened = solve(factor, shift[..., None])[..., 0]
    terms = narrowing + inverse[..., None] * growth - (weight[..., None] * whitened) * whitened / 2
    return jnp.sum(terms, axis=-1), ~bounded | ~has_density | (filled & outside)


def _refine(growth: Array, alpha: Array, gap: Array, model_factor: Array, factor: Array) -> Array:
    """The log-ratio of A's pivots to S's, without the rounding that a small α would magnify.

    For factors L of S and M of A, A − S = α·gap gives 2 sinh(growth) = α diag(L⁻¹ gap M⁻ᵀ).
    """
    close = (alpha < 0.5)[..., None] & jnp.all(jnp.abs(growth) < 0.5, axis=-1, keepdims=True)
    change = jnp.where(close[..., None], alpha[..., None, None] * (gap + gap.mT) / 4, 0.0)
    return jnp.where(close, jnp.arcsinh(diagonal(solve(model_factor, solve(factor, change).mT))), growth)
