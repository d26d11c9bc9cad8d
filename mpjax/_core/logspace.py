"""Arithmetic on log-probabilities along the last axis, in which −∞ is an ordinary value.

`shifted` means logits minus their row's maximum. A row of all −∞ is *empty*, and stays so when shifted. α is
a scalar or has a value for each row.

Zeros, ties and α = ∞ are handled here. Partial derivatives stay finite, so a caller may select among results
without a NaN leaking into a gradient. A NaN that comes in goes out.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from mpjax._core.arguments import ArrayLike, usual_promotion


def with_derivative(rule: Callable[..., Array]) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Return a decorator that gives a function a `jax.custom_jvp` rule.

    For `f(x, y)`, `rule(value, x, y, x_dot, y_dot)` returns the value's tangent. The tangent of an argument
    that is not differentiated is None, so that the rule can skip its term.
    """

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        differentiable = jax.custom_jvp(function)

        @usual_promotion()
        def jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            value = differentiable(*primals)
            tangents = jax.tree.map(lambda dot: None if isinstance(dot, SymbolicZero) else dot, tangents)
            return value, rule(value, *primals, *tangents)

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


def _subtract_constant_derivative(
    value: Array, logits: Array, maximum: Array, logits_dot: Array, maximum_dot: None
) -> Array:
    return jnp.zeros_like(value) + logits_dot


@with_derivative(_subtract_constant_derivative)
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


def _times_alpha_derivative(
    value: Array, shifted: Array, alpha: Array, shifted_dot: Array | None, alpha_dot: Array | None
) -> Array:
    """Apply the product rule, except at α = ∞, where the derivative is 0."""
    infinite = jnp.isinf(alpha)[..., None]
    tangent = jnp.zeros_like(value)
    if shifted_dot is not None:
        tangent += jnp.where(infinite, 0.0, alpha[..., None]) * shifted_dot
    if alpha_dot is not None:
        tangent += jnp.where(infinite, 0.0, finite_part(shifted)) * alpha_dot[..., None]
    return tangent


@with_derivative(_times_alpha_derivative)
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


class Softmax(NamedTuple):
    """softmax(α·shifted), held as terms / total so that a mean under it divides once a row."""

    terms: Array
    total: Array

    def mean(self, values: Array) -> Array:
        return jnp.sum(self.terms * values, axis=-1) / self.total


def _log_sum_exp_derivative(
    value: Array, shifted: Array, alpha: Array, shifted_dot: Array | None, alpha_dot: Array | None
) -> Array:
    """Average the tangents under softmax(α·shifted). At α = ∞, tied maxima share the weight evenly."""
    terms = jnp.exp(times_alpha(shifted, alpha))
    weights = Softmax(terms, total=1 + sum_minus_one(terms))
    tangent = jnp.zeros_like(value)
    if shifted_dot is not None:
        tangent += weights.mean(shifted_dot)
    if alpha_dot is not None:
        tangent += (weights.mean(finite_part(shifted)) - value) * (1 / alpha) * alpha_dot
    return tangent


@with_derivative(_log_sum_exp_derivative)
def _log_sum_exp(shifted: Array, alpha: Array) -> Array:
    return jnp.log1p(sum_minus_one(jnp.exp(times_alpha(shifted, alpha)))) / alpha


def _max_of_shifted_derivative(value: Array, shifted: Array, shifted_dot: Array) -> Array:
    """Average the tangents of the tied maxima."""
    shifted = jax.lax.stop_gradient(shifted)
    is_max = jnp.maximum(1 + shifted * jnp.finfo(shifted.dtype).max, 0)  # `shifted == 0`, but a NaN stays
    return Softmax(is_max, _nonzero_sum(is_max)).mean(shifted_dot)


@with_derivative(_max_of_shifted_derivative)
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
