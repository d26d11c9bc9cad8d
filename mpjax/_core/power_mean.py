"""Logarithms of power means, (1/α) log mean x^α, that keep their precision as α approaches 0.

At a small α the mean is close to 1, and dividing its logarithm by α magnifies the rounding. So these
functions add up x^α − 1 where they can, and take `log1p` of that.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from mpjax._core.arguments import usual_promotion
from mpjax._core.logspace import (
    finite_part,
    log_zero_where,
    row_max,
    smooth_max,
    times_alpha,
    with_derivatives,
)
from mpjax._core.weights import Weights

_EXPREL_LIMIT = 0.5  # the largest |x| at which `_exprel` has full precision
_LEAST_EXPM1 = -0.39  # just above exp(−_EXPREL_LIMIT) − 1
SMALL_ALPHA = 0.5  # from here on, dividing by α costs one bit at most


def _exprel(x: Array) -> Array:
    """Return (exp(x) − 1)/x by its Taylor series, which is quicker than `expm1` and is smooth at 0."""
    num_terms = 15 if x.dtype == jnp.float64 else 8
    series = jnp.zeros_like(x)
    for n in range(num_terms, 0, -1):
        series = series * x + 1 / math.factorial(n)
    return series


@with_derivatives(x=lambda x_dot, x: _recover_exp(_expm1_or_exp(x)) * x_dot)
def _expm1_or_exp(x: Array) -> Array:
    """Return exp(x) − 1 for x just below 0, and exp(x) for x far below, whichever is precise.

    The sign tells the two apart, so XLA stores one array and not two. For that, exp(x) is kept above 0.
    """
    exp = jnp.maximum(jnp.exp(x), jnp.finfo(x.dtype).tiny)
    # XLA may compute the logits twice and round them differently, which can leave x just above 0.
    near_zero = jnp.clip(x, -_EXPREL_LIMIT, 0)
    return jnp.where(x > -_EXPREL_LIMIT, near_zero * _exprel(near_zero), exp)


def _recover_exp(terms: Array) -> Array:
    """Return exp(x), given `_expm1_or_exp(x)`."""
    one_if_expm1 = (terms <= 0).astype(terms.dtype)
    one_if_underflow = (terms == jnp.finfo(terms.dtype).tiny).astype(terms.dtype)
    return terms + one_if_expm1 - jax.lax.stop_gradient(terms * one_if_underflow)


def _sum_exp_in_two_parts(terms: Array) -> tuple[Array, Array]:
    """Return the sum of terms from `_expm1_or_exp`, and the number of ones that they leave out."""
    num_exp = jnp.sum(jnp.ceil(terms), axis=-1)
    return jnp.sum(terms, axis=-1), jnp.maximum(terms.shape[-1] - num_exp, 1)


def _softmax_mean(values: Array, shifted: Array, alpha: Array, count: Array | int) -> Array:
    """Return the mean of the values under softmax(α·shifted), from the terms that `log_mean_exp` stores."""
    terms = _expm1_or_exp(times_alpha(shifted, alpha))
    partial_sum, ones = _sum_exp_in_two_parts(terms)
    return jnp.sum(_recover_exp(terms) * values, axis=-1) / (partial_sum + ones)


def _log_mean_exp_in_alpha(alpha_dot: Array, shifted: Array, alpha: Array, count: Array | int) -> Array:
    mean = _softmax_mean(finite_part(shifted), shifted, alpha, count)
    return (mean - log_mean_exp(shifted, alpha, count)) * (1 / alpha) * alpha_dot


@with_derivatives(shifted=_softmax_mean, alpha=_log_mean_exp_in_alpha)
def log_mean_exp(shifted: Array, alpha: Array, count: Array | int) -> Array:
    """Return (1/α) log(Σ exp(α·shifted) / count). It is precise even where α or the logits are tiny."""
    partial_sum, ones = _sum_exp_in_two_parts(_expm1_or_exp(times_alpha(shifted, alpha)))
    mean = (partial_sum + ones) / count
    mean_minus_one = (partial_sum + (ones - count)) / count
    closer_to_one_than_zero = mean_minus_one > -0.5
    return jnp.where(closer_to_one_than_zero, jnp.log1p(mean_minus_one), jnp.log(mean)) / alpha


def log_power_mean(q: Weights, p: Weights, alpha: Array) -> Array:
    """Return (1/α) log Σ p (q/p)^α.

    A state where p is 0 drops out below α = 1. From there on the caller must deal with it.
    """
    # The sum is Σ (q^a p^b)^order with order = max(α, 1), so that neither a nor b grows without bound.
    below_one = alpha < 1
    a = jnp.where(below_one, alpha, 1.0)
    order = jnp.where(below_one, 1.0, alpha)
    b = 1 / order - a
    dropped = (q.logits == -jnp.inf) | ((p.logits == -jnp.inf) & below_one[..., None])
    log_terms = a[..., None] * finite_part(q.logits) + b[..., None] * finite_part(p.logits)
    log_norm = smooth_max(log_terms + jnp.where(dropped, -jnp.inf, 0), order)
    direct = (finite_part(log_norm) + a * q.log_factor + b * p.log_factor) / a
    direct = log_zero_where(log_norm == -jnp.inf, direct)
    return _refine_if_alpha_is_small(direct, _LogSoftmax.of(q), _LogSoftmax.of(p), alpha)


class _LogSoftmax(NamedTuple):
    """The parts of a log-softmax. Passed to `lax.cond`, they cost no pass unless its branch is taken."""

    logits: Array
    maximum: Array
    log_factor: Array

    @classmethod
    def of(cls, distribution: Weights) -> "_LogSoftmax":
        return cls(distribution.support, row_max(distribution.support), distribution.log_factor)

    def compute(self) -> Array:
        return self.logits - self.maximum + self.log_factor[..., None]


def _refine(direct: Array, q: _LogSoftmax, p: _LogSoftmax, alpha: Array) -> Array:
    """Recompute the rows of `direct` that have a small α, without dividing anything small by α.

    With d = log(q/p), the sum is 1 + α·excess for excess = Σ p (exp(αd) − 1)/α = Σ p d exprel(αd).
    """
    log_q, log_p = q.compute(), p.compute()
    is_small = alpha < SMALL_ALPHA
    alpha = jnp.where(is_small, alpha, SMALL_ALPHA)
    row_alpha = alpha[..., None]
    d = finite_part(log_q) - finite_part(log_p)
    q_is_zero = log_q == -jnp.inf

    use_series = (jnp.abs(row_alpha * d) < _EXPREL_LIMIT) & ~q_is_zero
    small_d = jnp.where(use_series, d, 0.0)
    terms = jnp.exp(jnp.where(q_is_zero, -jnp.inf, log_p + row_alpha * d))
    differences = terms - jnp.exp(log_p)
    by_series = jnp.exp(log_p) * small_d * _exprel(row_alpha * small_d)
    excess = jnp.sum(jnp.where(use_series, by_series, differences * (1 / row_alpha)), axis=-1)

    # The result is log_sum/α, where α·excess = exp(log_sum) − 1. That is excess/exprel(log_sum).
    usable = is_small & (alpha * excess > _LEAST_EXPM1) & jnp.isfinite(direct)
    log_sum = jnp.log1p(jnp.where(usable, alpha * excess, 0.0))
    return jnp.where(usable, excess / _exprel(log_sum), direct)


@jax.custom_jvp
def _refine_if_alpha_is_small(direct: Array, q: _LogSoftmax, p: _LogSoftmax, alpha: Array) -> Array:
    return jax.lax.cond(jnp.any(alpha < SMALL_ALPHA), _refine, lambda *_: direct, direct, q, p, alpha)


@functools.partial(_refine_if_alpha_is_small.defjvp, symbolic_zeros=True)
@usual_promotion()
def _refine_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiate `_refine`, unless only q varies: then the direct form is precise, and far cheaper."""
    value = _refine_if_alpha_is_small(*primals)
    direct_dot, _, p_dot, alpha_dot = tangents
    if all(isinstance(dot, SymbolicZero) for dot in (*p_dot, alpha_dot)):
        return value, direct_dot
    tangents = jax.tree.map(
        lambda x, dot: jnp.zeros_like(x) if isinstance(dot, SymbolicZero) else dot, primals, tangents
    )
    _, tangent = jax.jvp(_refine, primals, tangents)
    return value, tangent
