"""The precise sums and the derivative rules behind the formulas of `mpjax.losses`.

The symbols are theirs: class scores s of shape (..., K), integer labels y (...), soft labels r (..., K), and
α (...). A rule such as `soft_loss_in_s` returns the loss's tangent, given that of one argument.

The derivative in s is skeleton − posterior (Eq. 19). Autodiff would find a confident example's as the
difference of two numbers near 1, and lose it; these rules cancel the ones first. The objectives must never
use them, or `mpjax.verify` would compare Eq. 19 with itself.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core.logspace import (
    finite_part,
    log_sum_exp_in_alpha,
    row_max,
    subtract_constant,
    subtract_max,
    sum_minus_one,
    times_alpha,
    with_derivatives,
)

# From this many classes on, a CPU writes one entry of each row faster than it selects among them all.
_LEAST_CLASSES_FOR_SCATTER = 256


def _is_sharded(values: Array) -> bool:
    """Return whether an array is split over an explicit mesh, which gathers and scatters cannot cross."""
    return any(jax.typeof(values).sharding.spec)


def _one_hot(y: Array, num_classes: int) -> Array:
    return jnp.arange(num_classes) == y[..., None]


def _get_at_label(values: Array, y: Array) -> Array:
    if _is_sharded(values):
        return jnp.sum(values, axis=-1, where=_one_hot(y, values.shape[-1]), keepdims=True)
    return jnp.take_along_axis(values, y[..., None], axis=-1, mode="clip")


def _set_at_label(values: Array, y: Array, entry: Array | float) -> Array:
    num_classes = values.shape[-1]
    if num_classes < _LEAST_CLASSES_FOR_SCATTER or jax.default_backend() != "cpu" or _is_sharded(values):
        return jnp.where(_one_hot(y, num_classes), entry, values)
    return jnp.put_along_axis(values, y[..., None], entry, axis=-1, inplace=False, mode="clip")


class _SumAroundLabel(NamedTuple):
    """The sum of exp(α(s − max s)), with the label's term kept apart from those of the other classes."""

    other_terms: Array  # (..., K), with 0 at the label
    other_sum: Array  # (..., 1)
    total_minus_one: Array  # (...)


def _sum_around_label(s: Array, y: Array, alpha: Array) -> _SumAroundLabel:
    """Take the 1 off the label's term with `expm1`, which needs one pass fewer than `sum_minus_one`."""
    max_s = row_max(s)
    other_terms = _set_at_label(jnp.exp(times_alpha(subtract_constant(s, max_s), alpha)), y, 0.0)
    other_sum = jnp.sum(other_terms, axis=-1, keepdims=True)
    s_y = subtract_constant(_get_at_label(s, y), max_s)
    # A label that is ruled out costs +∞ whatever the sum is. Its −1 would make NaN of an empty row.
    label_term_minus_one = jnp.where(s_y == -jnp.inf, 0.0, jnp.expm1(times_alpha(s_y, alpha)))
    return _SumAroundLabel(other_terms, other_sum, (other_sum + label_term_minus_one)[..., 0])


def shifted_log_normalizer(s: Array, y: Array, alpha: Array) -> Array:
    """Return log Σ exp(α(s − max s)). The label only sets the order in which the terms are added."""
    return jnp.log1p(_sum_around_label(s, y, alpha).total_minus_one)


def shifted_label_score(s: Array, y: Array) -> Array:
    """Return s_y − max s."""
    return subtract_constant(_get_at_label(s, y), row_max(s))[..., 0]


def integer_loss_in_s(s_dot: Array, s: Array, y: Array, alpha: Array) -> Array:
    """Return (softmax(αs) − one_hot(y)) · s_dot."""
    other_terms, other_sum, total_minus_one = _sum_around_label(s, y, alpha)
    # At the label, softmax − 1 is minus the share of the other classes.
    gradient_times_total = _set_at_label(other_terms, y, -other_sum)
    return jnp.sum(gradient_times_total * s_dot, axis=-1) / (1 + total_minus_one)


def loss_in_alpha(alpha_dot: Array, s: Array, labels: Array, alpha: Array) -> Array:
    """Return the tangent of the log-normaliser, which is the only term of either loss that holds α."""
    return log_sum_exp_in_alpha(alpha_dot, subtract_max(s), alpha)


def _weighted_exp_in_r(r_dot: Array, shifted: Array, r: Array, offset: Array) -> Array:
    """Return exp(shifted − offset)·r_dot. Autodiff would go through log r, and fail where r is 0."""
    largest_exponent = -jnp.log(jnp.finfo(shifted.dtype).tiny)  # only a class with r = 0 can exceed it
    return jnp.exp(jnp.minimum(shifted - offset, largest_exponent)) * r_dot


@with_derivatives(shifted=lambda dot, *arguments: _weighted_exp(*arguments) * dot, r=_weighted_exp_in_r)
def _weighted_exp(shifted: Array, r: Array, offset: Array) -> Array:
    """Return r·exp(shifted − offset), for a constant offset."""
    return jnp.exp(subtract_constant(shifted + jnp.log(r), offset))


def _log_largest_term(shifted: Array, r: Array) -> Array:
    """Return log max r·exp(shifted), as a constant."""
    shifted, r = jax.lax.stop_gradient((shifted, r))
    return jnp.max(shifted + jnp.log(r), axis=-1)


def _posterior_terms(shifted: Array, r: Array) -> Array:
    """Return r·exp(shifted), divided by its largest entry."""
    return _weighted_exp(shifted, r, finite_part(_log_largest_term(shifted, r))[..., None])


def log_weighted_sum(shifted: Array, r: Array) -> tuple[Array, Array]:
    """Return two parts that add up to log Σ r·exp(shifted): the largest term's logarithm, and the rest."""
    return _log_largest_term(shifted, r), jnp.log1p(sum_minus_one(_posterior_terms(shifted, r)))


def soft_loss_in_s(s_dot: Array, s: Array, r: Array, alpha: Array) -> Array:
    """Return (skeleton − posterior) · s_dot."""
    # The skeleton is u/(1 + u_rest) and the posterior v/(1 + v_rest). The largest u and v are exactly 1.
    shifted = subtract_max(s)
    u, v = jnp.exp(times_alpha(shifted, alpha)), _posterior_terms(shifted, r)
    u_rest, v_rest = sum_minus_one(u), sum_minus_one(v)
    # Over a common denominator, the two ones cancel before anything small is added to them.
    numerator = (u - v) + (u * v_rest[..., None] - v * u_rest[..., None])
    return jnp.sum(numerator * s_dot, axis=-1) / ((1 + u_rest) * (1 + v_rest))


def soft_loss_in_r(r_dot: Array, s: Array, r: Array, alpha: Array) -> Array:
    """Return −Σ r_dot·exp(s) / Σ r·exp(s)."""
    terms, terms_dot = jax.jvp(lambda r: _posterior_terms(subtract_max(s), r), (r,), (r_dot,))
    return -(jnp.sum(terms_dot, axis=-1) / (1 + sum_minus_one(terms)))
