"""Arithmetic on log-probabilities along the last axis, in which −∞ is an ordinary value.

`shifted` means logits minus their row's maximum. A row of all −∞ is *empty*, and stays so when shifted. α is
a scalar or has a value for each row. A name that ends in `_dot` is a tangent.

Zeros, ties and α = ∞ are handled here. Partial derivatives stay finite, so a caller may select among results
without a NaN leaking into a gradient. A NaN that comes in goes out.
"""

import inspect
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from mpjax._core.arguments import ArrayLike, usual_promotion

Function: TypeAlias = Callable[..., Array]


def with_derivatives(**rules: Function) -> Callable[[Function], Function]:
    """Return a decorator that gives a function its derivative in each argument named. Others are constants.

    The rule for x in `f(x, y)` takes `(x_dot, x, y)` and returns x's share of the tangent. Unlike those of
    JAX's `defjvps`, a rule runs only if its argument is differentiated. XLA merges what several compute.
    """

    def decorate(function: Function) -> Function:
        differentiable = jax.custom_jvp(function)
        names = inspect.signature(function).parameters

        @usual_promotion()
        def jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            value = differentiable(*primals)
            dots = dict(zip(names, tangents, strict=True))
            tangent = jnp.zeros_like(value)
            for name, rule in rules.items():
                if not isinstance(dots[name], SymbolicZero):
                    tangent += rule(dots[name], *primals)
            return value, tangent

        differentiable.defjvp(jvp, symbolic_zeros=True)
        return differentiable

    return decorate


def is_empty(logits: Array) -> Array:
    """Return whether each row is all −∞."""
    return jnp.max(logits, axis=-1) == -jnp.inf


def finite_part(logits: Array) -> Array:
    """Replace −∞ with 0, so that the result can be subtracted or scaled without making NaN."""
    return jax.lax.select(logits == -jnp.inf, jnp.zeros_like(logits), logits)


def log_zero_where(impossible: Array | bool, log_probability: Array) -> Array:
    """Return −∞, with gradient 0, wherever `impossible` holds or the value is −∞ already. A NaN stays."""
    impossible = (impossible | (log_probability == -jnp.inf)) & ~jnp.isnan(log_probability)
    return jnp.where(impossible, -jnp.inf, log_probability)


def stop_gradient_at_log_zero(log_probability: Array) -> Array:
    """Return the same values, with gradient 0 where they are −∞."""
    return log_zero_where(False, log_probability)


def negate(log_probability: Array) -> Array:
    """Return minus a log-probability. Unlike `-x`, this makes 0 of 0, where a loss would print as −0."""
    return 0.0 - log_probability


def stop_gradient_at_infinity(loss: Array) -> Array:
    """Return the same values, with gradient 0 where they are +∞."""
    return negate(stop_gradient_at_log_zero(-loss))


def clip_log_probability(log_probability: Array) -> Array:
    """Return 0 where rounding has lifted a log-probability above it. The gradient is left as it is."""
    return log_probability - jnp.maximum(jax.lax.stop_gradient(log_probability), 0.0)


def as_log_probability(value: Array) -> Array:
    """Clip at 0. An infinity of either sign comes from an empty event, and becomes −∞ with gradient 0."""
    return clip_log_probability(log_zero_where(jnp.isinf(value), value))


def row_max(logits: Array) -> Array:
    """Return each row's maximum as a constant, of shape (..., 1). It is 0 for an empty row."""
    return finite_part(jnp.max(jax.lax.stop_gradient(logits), axis=-1)[..., None])


@with_derivatives(logits=lambda logits_dot, logits, maximum: logits_dot)
def subtract_constant(logits: Array, maximum: Array) -> Array:
    """Return logits − maximum, which is exactly 0 at the largest logit.

    If the logits are a caller's product, XLA would fuse it, unrounded, with the subtraction, and the largest
    would miss 0. Adding a zero that XLA cannot simplify away makes it round the product first.
    """
    opaque_zero = maximum - maximum
    return (logits + opaque_zero) - maximum


def subtract_max(logits: Array) -> Array:
    """Return the logits minus each row's maximum, so that no large offset rounds away what is added next."""
    return subtract_constant(logits, row_max(logits))


def _zero_at_infinite_alpha(derivative: Array, alpha: Array) -> Array:
    return jnp.where(jnp.isinf(alpha)[..., None], 0.0, derivative)


@with_derivatives(
    shifted=lambda dot, shifted, alpha: _zero_at_infinite_alpha(alpha[..., None], alpha) * dot,
    alpha=lambda dot, shifted, alpha: _zero_at_infinite_alpha(finite_part(shifted), alpha) * dot[..., None],
)
def times_alpha(shifted: Array, alpha: Array) -> Array:
    """Return α·shifted for α > 0. The largest float stands in for ∞, so that the maximum's 0 stays 0."""
    return jnp.minimum(alpha, jnp.finfo(shifted.dtype).max)[..., None] * shifted


def sum_minus_one(terms: Array) -> Array:
    """Return Σ terms − 1 for rows whose largest term is 1, and 0 for rows of zeros.

    Whole and fractional parts are summed apart, so that terms too small to change a 1 still reach `log1p`.
    """
    # The floor is spelt in two ways, so that XLA fuses each with its own sum and stores neither.
    wholes = jnp.sum(jnp.floor(terms), axis=-1)
    fractions = jnp.sum(terms + jnp.ceil(-terms), axis=-1)
    one_unless_empty = (wholes + fractions > 0).astype(terms.dtype)
    return fractions + (wholes - one_unless_empty)


def _nonzero_sum(terms: Array) -> Array:
    """Return each row's sum, with 1 in the place of 0, so that it can divide."""
    total = jnp.sum(terms, axis=-1)
    one_if_empty = (total == 0).astype(total.dtype)
    return total + one_if_empty


def _softmax_mean(values: Array, shifted: Array, alpha: Array) -> Array:
    """Return the mean of the values under softmax(α·shifted). At α = ∞, tied maxima weigh the same."""
    terms = jnp.exp(times_alpha(shifted, alpha))
    return jnp.sum(terms * values, axis=-1) / (1 + sum_minus_one(terms))


def log_sum_exp_in_alpha(alpha_dot: Array, shifted: Array, alpha: Array) -> Array:
    """Return the tangent of `log_sum_exp` in α."""
    mean = _softmax_mean(finite_part(shifted), shifted, alpha)
    return (mean - _log_sum_exp(shifted, alpha)) * (1 / alpha) * alpha_dot


@with_derivatives(shifted=_softmax_mean, alpha=log_sum_exp_in_alpha)
def _log_sum_exp(shifted: Array, alpha: Array) -> Array:
    return jnp.log1p(sum_minus_one(jnp.exp(times_alpha(shifted, alpha)))) / alpha


def _mean_at_maxima(values: Array, shifted: Array) -> Array:
    shifted = jax.lax.stop_gradient(shifted)
    is_max = jnp.maximum(1 + shifted * jnp.finfo(shifted.dtype).max, 0)  # `shifted == 0`, but a NaN stays
    return jnp.sum(is_max * values, axis=-1) / _nonzero_sum(is_max)


@with_derivatives(shifted=_mean_at_maxima)
def _max_of_shifted(shifted: Array) -> Array:
    """Return 0 for each row. Only the derivative reads the logits."""
    return jnp.zeros_like(jnp.sum(shifted, axis=-1))


def log_sum_exp(shifted: Array, alpha: ArrayLike = 1.0) -> Array:
    """Return (1/α) log Σ exp(α·shifted) for α in (0, ∞]. It is 0 for an empty row."""
    if isinstance(alpha, float) and alpha == jnp.inf:
        return _max_of_shifted(shifted)
    return _log_sum_exp(shifted, jnp.asarray(alpha, shifted.dtype))


def smooth_max(logits: Array, alpha: ArrayLike = 1.0) -> Array:
    """Return (1/α) log Σ exp(α·logits) for α in (0, ∞], and logits that need not be shifted."""
    maximum = jnp.max(jax.lax.stop_gradient(logits), axis=-1)
    shifted = subtract_constant(logits, finite_part(maximum)[..., None])
    return maximum + log_sum_exp(shifted, alpha)


def softmax_of_shifted(shifted: Array) -> Array:
    """Return the softmax of each row, and zeros for an empty one."""
    terms = jnp.exp(shifted)
    return terms * (1 / _nonzero_sum(terms))[..., None]


def normalize(logits: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """Return the logits of each row scaled to unit α-norm: log-softmax at α = 1. An empty row stays empty."""
    shifted = subtract_max(jnp.asarray(logits))
    return stop_gradient_at_log_zero(shifted - log_sum_exp(shifted, alpha)[..., None])
