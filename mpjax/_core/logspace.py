"""Arithmetic on log-probabilities along the last axis, in which −∞ is an ordinary value.

Zeros, ties and α = ∞ are settled here, and once a row where that can be done. Partial derivatives stay
finite, so a caller may select among results without a NaN leaking into a gradient. A NaN that comes in goes
out. `gaps` are logits whose peak is 0, or which are all −∞. α is a scalar or has a value for each row.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from mpjax._core.arguments import usual_promotion

Alpha: TypeAlias = Array | float


def is_empty(logits: Array) -> Array:
    """Whether a row has no mass at all."""
    return jnp.max(logits, axis=-1) == -jnp.inf


def finite_part(logits: Array) -> Array:
    return jax.lax.select(logits == -jnp.inf, jnp.zeros_like(logits), logits)


def log_zero_where(impossible: Array | bool, log_probability: Array) -> Array:
    """Log 0, with gradient 0, wherever `impossible` holds or the probability is 0 already."""
    impossible = (impossible | (log_probability == -jnp.inf)) & ~jnp.isnan(log_probability)
    return jnp.where(impossible, -jnp.inf, log_probability)


def at_most_one(log_probability: Array) -> Array:
    """Take back rounding that lifts a probability above 1, and leave the gradient as it is."""
    return log_probability - jnp.maximum(jax.lax.stop_gradient(log_probability), 0.0)


def with_rule(rule: Callable[..., Any]) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """A `custom_jvp`. `rule(value, primals, tangents)` gets None for what is not differentiated."""

    def decorate(function: Callable[..., Array]) -> Callable[..., Array]:
        primitive = jax.custom_jvp(function)

        @usual_promotion()
        def jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            value = primitive(*primals)
            given = [None if isinstance(tangent, SymbolicZero) else tangent for tangent in tangents]
            return value, jnp.zeros_like(value) + rule(value, primals, given)

        primitive.defjvp(jvp, symbolic_zeros=True)
        return primitive

    return decorate


def peak(logits: Array) -> Array:
    """Each row's largest entry as a constant, keeping its axis; 0 for an empty row."""
    return finite_part(jnp.max(jax.lax.stop_gradient(logits), axis=-1)[..., None])


@with_rule(lambda _, __, tangents: tangents[0])
def below(logits: Array, top: Array) -> Array:
    """logits − top, for a constant top.

    XLA would fuse a caller's product with the difference, unrounded, and the peak would miss 0. A zero that
    it cannot see through takes that place.
    """
    return (logits + (top - top)) - top


def shift(logits: Array) -> Array:
    """The gaps. Take them before a large offset can round away what is added next."""
    return below(logits, peak(logits))


def _scaled_rule(value: Array, primals: tuple, tangents: list) -> Any:
    (gaps, alpha), (gaps_dot, alpha_dot) = primals, tangents
    hard = jnp.isinf(alpha)[..., None]
    tangent = 0 if gaps_dot is None else jnp.where(hard, 0.0, alpha[..., None]) * gaps_dot
    return (
        tangent
        if alpha_dot is None
        else tangent + jnp.where(hard, 0.0, finite_part(gaps)) * alpha_dot[..., None]
    )


@with_rule(_scaled_rule)
def scaled(gaps: Array, alpha: Array) -> Array:
    """α·gaps for α > 0. The largest float stands in for ∞: the peak stays 0, and the rest vanish in exp."""
    return jnp.minimum(alpha, jnp.finfo(gaps.dtype).max)[..., None] * gaps


def remainder(powers: Array) -> Array:
    """Their sum less the peak's 1, which is left out so that `log1p` sees what lies below rounding."""
    # Two spellings of the floor, each of which XLA then fuses with its sum.
    ones, fractions = jnp.sum(jnp.floor(powers), axis=-1), jnp.sum(powers + jnp.ceil(-powers), axis=-1)
    return fractions + (ones - (ones + fractions > 0))


def _total(powers: Array) -> Array:
    total = jnp.sum(powers, axis=-1)
    return total + (total == 0)


def _softmax_tangent(powers: Array, total: Array, value: Array, primals: tuple, tangents: list) -> Any:
    """Of log Σ exp(α·gaps)/α: the tangents' mean under softmax(α·gaps). Ties at α = ∞ share it evenly."""
    (gaps, alpha, *_), (gaps_dot, alpha_dot, *_) = primals, tangents
    tangent = 0 if gaps_dot is None else jnp.sum(powers * gaps_dot, axis=-1) / total
    if alpha_dot is not None:
        tangent += (jnp.sum(powers * finite_part(gaps), axis=-1) / total - value) * (1 / alpha) * alpha_dot
    return tangent


def _log_sum_rule(value: Array, primals: tuple, tangents: list) -> Any:
    powers = jnp.exp(scaled(*primals))
    return _softmax_tangent(powers, 1 + remainder(powers), value, primals, tangents)


@with_rule(_log_sum_rule)
def _log_sum(gaps: Array, alpha: Array) -> Array:
    return jnp.log1p(remainder(jnp.exp(scaled(gaps, alpha)))) / alpha


def _ties_rule(_: Array, primals: tuple, tangents: list) -> Array:
    gaps = jax.lax.stop_gradient(primals[0])
    ties = jnp.maximum(1 + gaps * jnp.finfo(gaps.dtype).max, 0)  # as `gaps == 0`, but a NaN stays
    return jnp.sum(ties * tangents[0], axis=-1) / _total(ties)


@with_rule(_ties_rule)
def _top(gaps: Array) -> Array:
    return jnp.zeros_like(jnp.sum(gaps, axis=-1))


def log_sum(gaps: Array, alpha: Alpha = 1.0) -> Array:
    """log Σ exp(α·gaps)/α for α in (0, ∞]; 0 for an empty row."""
    if isinstance(alpha, float) and alpha == jnp.inf:
        return _top(gaps)
    return _log_sum(gaps, jnp.asarray(alpha, gaps.dtype))


def smooth_max(logits: Array, alpha: Alpha = 1.0) -> Array:
    """logsumexp(α·logits)/α for α in (0, ∞]. At ∞ it is the maximum."""
    top = jnp.max(jax.lax.stop_gradient(logits), axis=-1)
    return top + log_sum(below(logits, finite_part(top)[..., None]), alpha)


def exprel(x: Array) -> Array:
    """(exp(x) − 1)/x for |x| ≤ 1/2. A series is quicker than `expm1`, and has its derivatives at 0."""
    terms = 15 if x.dtype == jnp.float64 else 8
    return functools.reduce(
        lambda tail, n: tail * x + 1 / math.factorial(n), range(terms, 0, -1), jnp.zeros_like(x)
    )


@with_rule(lambda folded, _, tangents: _unfolded(folded) * tangents[0])
def _folded_exp(exponents: Array) -> Array:
    """exp(x) − 1 near 0 and exp(x) far below: one array, precise at both ends, whose sign says which."""
    far = jnp.maximum(jnp.exp(exponents), jnp.finfo(exponents.dtype).tiny)
    near = jnp.clip(exponents, -0.5, 0)  # XLA may compute logits twice, and round a peak's gap to above 0
    return jnp.where(exponents > -0.5, near * exprel(near), far)


def _unfolded(folded: Array) -> Array:
    return folded + (folded <= 0) - jax.lax.stop_gradient(folded * (folded == jnp.finfo(folded.dtype).tiny))


def _mean_terms(gaps: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """The folded powers, their sum, and how many are near 1."""
    folded = _folded_exp(scaled(gaps, alpha))
    return (
        folded,
        jnp.sum(folded, axis=-1),
        jnp.maximum(gaps.shape[-1] - jnp.sum(jnp.ceil(folded), axis=-1), 1),
    )


def _log_mean_rule(value: Array, primals: tuple, tangents: list) -> Any:
    folded, total, ones = _mean_terms(*primals[:2])
    return _softmax_tangent(_unfolded(folded), total + ones, value, primals, tangents)


@with_rule(_log_mean_rule)
def log_mean(gaps: Array, alpha: Array, count: Array | int) -> Array:
    """log(Σ exp(α·gaps)/count)/α. Unlike `log_sum` − log(count)/α, it keeps what is small: the gaps, or α."""
    _, total, ones = _mean_terms(gaps, alpha)
    excess = (total + (ones - count)) / count
    return jnp.where(excess > -0.5, jnp.log1p(excess), jnp.log((total + ones) / count)) / alpha


def softmax(gaps: Array) -> Array:
    """Zeros for an empty row."""
    powers = jnp.exp(gaps)
    return powers * (1 / _total(powers))[..., None]


def normalize(logits: Array, alpha: Alpha = 1.0) -> Array:
    """Scale a row to unit α-norm: log-softmax at α = 1. An empty row stays empty."""
    gaps = shift(logits)
    return log_zero_where(False, gaps - log_sum(gaps, alpha)[..., None])
