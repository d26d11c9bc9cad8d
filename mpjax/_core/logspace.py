"""Arithmetic on log-probabilities along the last axis, in which −∞ is an ordinary value.

Every rule about zeros lives here. Each function keeps its partial derivatives finite, so a caller may
select among the results without a NaN leaking into a gradient. A NaN that comes in goes out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


def is_empty(logits: Array) -> Array:
    """Whether a row has no mass at all."""
    return jnp.all(jnp.isneginf(logits), axis=-1)


def finite_part(logits: Array) -> Array:
    return jnp.where(jnp.isneginf(logits), 0.0, logits)


def zero_where(impossible: Array | bool, log_probability: Array) -> Array:
    """Log 0, with gradient 0, wherever `impossible` holds or the probability is 0 already."""
    impossible = (impossible | jnp.isneginf(log_probability)) & ~jnp.isnan(log_probability)
    return jnp.where(impossible, -jnp.inf, log_probability)


def at_most_one(log_probability: Array) -> Array:
    """Take back rounding that lifts a probability above 1, and leave the gradient as it is."""
    return log_probability - jnp.maximum(jax.lax.stop_gradient(log_probability), 0.0)


def peak(logits: Array) -> Array:
    """Each row's largest entry as a constant, keeping its axis; 0 for an empty row."""
    return finite_part(jnp.max(jax.lax.stop_gradient(logits), axis=-1, keepdims=True))


def shift(logits: Array) -> Array:
    """Move each row's peak to 0, before a large offset can round away what is added next."""
    return logits - peak(logits)


def anchor(logits: Array) -> Array:
    """`shift`, for a function that ignores offsets: the peak's derivative becomes minus the others' sum.

    Computed on its own it would be the difference of two numbers near 1.
    """
    gaps = shift(logits)
    at_peak = jnp.arange(gaps.shape[-1]) == jnp.argmax(gaps, axis=-1, keepdims=True)
    top = jnp.sum(jnp.where(at_peak, finite_part(gaps), 0.0), axis=-1, keepdims=True)
    return jnp.where(at_peak, jax.lax.stop_gradient(gaps), gaps - (top - jax.lax.stop_gradient(top)))


def _max_where(hard: Array, logits: Array, soft: Array) -> Array:
    """The maximum where α is infinite, and `soft` elsewhere.

    The other rows are blanked. If XLA computes the logits twice and rounds them differently, no entry equals
    their maximum, and its derivative of 0/0 would leak through the selection.
    """
    return jnp.where(hard & ~jnp.isnan(soft), jnp.max(jnp.where(hard[..., None], logits, 0.0), axis=-1), soft)


def smooth_max(logits: Array, alpha: Array | float = 1.0) -> Array:
    """logsumexp(α·logits)/α for α in (0, ∞]. At ∞ it is the maximum, whose ties share the gradient."""
    hard = jnp.isinf(alpha)
    alpha = jnp.where(hard, 1.0, alpha)
    top, empty = peak(logits), is_empty(logits)
    # XLA may compute the logits twice and round them differently, so the peak is found by its index.
    at_peak = jnp.arange(logits.shape[-1]) == jnp.argmax(logits, axis=-1, keepdims=True)
    gaps = finite_part(logits - top)
    gaps -= jax.lax.stop_gradient(jnp.where(at_peak | (gaps > 0), gaps, 0.0))
    terms = jnp.where(jnp.isneginf(logits - top), 0.0, jnp.exp(alpha[..., None] * gaps))
    # The peak's 1 is taken out before the sum, so that log1p sees a remainder below rounding.
    remainder = jnp.where(empty, 0.0, jnp.sum(terms - at_peak, axis=-1))
    soft = top[..., 0] + jnp.log1p(remainder) / alpha
    return zero_where(empty, _max_where(hard, logits, soft))


def smooth_mean(gaps: Array, alpha: Array) -> Array:
    """log mean exp(α·gaps)/α of rows whose peak is 0. Unlike `smooth_max` − log K/α, it keeps small gaps."""
    hard = jnp.isinf(alpha)
    alpha = jnp.where(hard, 1.0, alpha)
    scaled = jnp.where(jnp.isneginf(gaps), -jnp.inf, alpha[..., None] * finite_part(gaps))
    mean, excess = jnp.exp(scaled).mean(-1), jnp.expm1(scaled).mean(-1)
    near_one = mean > 0.5
    soft = jnp.where(near_one, jnp.log1p(jnp.where(near_one, excess, 0.0)), jnp.log(mean)) / alpha
    return _max_where(hard, gaps, soft)


def normalize(logits: Array, alpha: Array | float = 1.0) -> Array:
    """Scale a row to unit α-norm: log-softmax at α = 1. An empty row stays empty."""
    logits = shift(logits)
    return zero_where(jnp.isneginf(logits), logits - finite_part(smooth_max(logits, alpha))[..., None])


def log_expectation(logits: Array, weights: Array) -> Array:
    """log Σ weights·exp(logits). No logarithm of a weight is differentiated, as it may be 0."""
    weighted = jax.lax.stop_gradient(logits + jnp.log(weights))
    top, empty = peak(weighted), is_empty(weighted)
    gaps = logits - top
    ceiling = -jnp.log(jnp.finfo(gaps.dtype).tiny)  # only a state of weight 0 can lie above it
    # In two factors, so that no tangent overflows before it meets a weight of 0.
    root = jnp.exp(jnp.where(gaps > ceiling, ceiling, gaps) / 2)
    total = jnp.sum(weights * root * root, axis=-1)
    return zero_where(empty, top[..., 0] + jnp.log(jnp.where(empty, 1.0, total)))


def temper(logits: Array, alpha: Array) -> Array:
    """log-softmax(α·logits) on the support, for any α in [−∞, ∞]."""
    alpha = alpha[..., None]
    outside, hard = jnp.isneginf(logits), jnp.isinf(alpha)
    sign = jnp.where(alpha < 0, -1, 1)
    gaps = shift(jnp.where(outside, -jnp.inf, sign * finite_part(logits)))
    scaled = jnp.where(hard, 0.0, sign * alpha) * finite_part(gaps)
    return normalize(zero_where(outside | (hard & (gaps < 0)), scaled))


class Ratio(NamedTuple):
    """log(a/b) up to a constant a row, with 0/0 counted as 0.

    Where some b is 0 and its a is not, the row is `unbounded`. `logits` then holds the limit as those
    zeros are approached together: the states that blow up, weighted by a, and −∞ for the rest.
    """

    logits: Array
    unbounded: Array


def log_ratio(numerator: Array, denominator: Array, power: Array | float = 1.0) -> Ratio:
    """The ratio of two shifted rows. The sign of the `power` that it is raised to decides its limit."""
    outside = jnp.isneginf(numerator)
    # Not booleans: under a constant prior they would be a constant that XLA takes seconds to reduce.
    poles = jnp.where(outside, -1, jnp.isneginf(denominator))
    order = jnp.where(outside, -2, jnp.sign(jnp.asarray(power))[..., None] * poles)
    outgrown = order < jnp.max(order, axis=-1, keepdims=True)
    logits = zero_where(outgrown, shift(numerator) - finite_part(shift(denominator)))
    return Ratio(logits, jnp.max(poles, axis=-1) > 0)
