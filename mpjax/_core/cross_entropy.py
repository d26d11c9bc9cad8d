"""Eq. 95 for class scores s, with Eq. 19 as its derivative. Only the losses stand on this.

Autodiff would give a confident example's gradient as the difference of two numbers near 1.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core.logspace import below, finite_part, log_sum, peak, remainder, scaled, shift, with_rule


def _alpha_tangent(scores: Array, alpha: Array, alpha_dot: Array | None) -> Any:
    return 0 if alpha_dot is None else jax.jvp(lambda a: log_sum(shift(scores), a), (alpha,), (alpha_dot,))[1]


def _is_label(values: Array, labels: Array) -> Array:
    return jnp.arange(values.shape[-1]) == labels[..., None]


def _at_label(values: Array, labels: Array) -> Array:
    if any(jax.typeof(values).sharding.spec):  # a gather cannot read across an explicit mesh
        return jnp.sum(values, axis=-1, where=_is_label(values, labels), keepdims=True)
    return jnp.take_along_axis(values, labels[..., None], axis=-1, mode="clip")


def _with_label(values: Array, labels: Array, entry: Array | float) -> Array:
    """On a CPU, writing one entry of a long row is quicker than selecting all of them."""
    if values.shape[-1] < 256 or jax.default_backend() != "cpu" or any(jax.typeof(values).sharding.spec):
        return jnp.where(_is_label(values, labels), entry, values)
    return jnp.put_along_axis(values, labels[..., None], entry, axis=-1, inplace=False, mode="clip")


def _hard_terms(scores: Array, labels: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """Summing apart from the label leaves no ties to count, which saves a pass over the scores."""
    top = peak(scores)
    label_gap = below(_at_label(scores, labels), top)
    rivals = _with_label(jnp.exp(scaled(below(scores, top), alpha)), labels, 0.0)
    rivals_sum = jnp.sum(rivals, axis=-1, keepdims=True)
    excess = rivals_sum + jnp.where(label_gap == -jnp.inf, 0.0, jnp.expm1(scaled(label_gap, alpha)))
    return label_gap[..., 0], excess[..., 0], _with_label(rivals, labels, -rivals_sum)


def _hard_rule(_: Array, primals: tuple, tangents: list) -> Any:
    (scores, _, alpha), (scores_dot, _, alpha_dot) = primals, tangents
    _, excess, skeleton_minus_label = _hard_terms(*primals)
    tangent = 0 if scores_dot is None else jnp.sum(skeleton_minus_label * scores_dot, axis=-1) / (1 + excess)
    return tangent + _alpha_tangent(scores, alpha, alpha_dot)


@with_rule(_hard_rule)
def with_hard_labels(scores: Array, labels: Array, alpha: Array) -> Array:
    """logsumexp(αs)/α − s_y, for scores (..., K), and labels and α of shape (...)."""
    label_gap, excess, _ = _hard_terms(scores, labels, alpha)
    return jnp.log1p(excess) / alpha - label_gap


def _weighted_rule(value: Array, primals: tuple, tangents: list) -> Any:
    """No logarithm of a label is differentiated, as it may be 0."""
    (gaps, _, top), (gaps_dot, labels_dot, _) = primals, tangents
    tangent = 0 if gaps_dot is None else value * gaps_dot
    ceiling = -jnp.log(jnp.finfo(gaps.dtype).tiny)  # only a state of weight 0 can lie above it
    return tangent if labels_dot is None else tangent + jnp.exp(jnp.minimum(gaps - top, ceiling)) * labels_dot


@with_rule(_weighted_rule)
def _weighted(gaps: Array, labels: Array, top: Array) -> Array:
    return jnp.exp(below(_log_weighted(gaps, labels), top))


def _log_weighted(gaps: Array, labels: Array) -> Array:
    return gaps + jnp.log(labels)


def _soft_terms(scores: Array, labels: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """The skeleton and the posterior, each with its peak at 1; and what the posterior was divided by."""
    gaps = shift(scores)
    top = jnp.max(_log_weighted(*jax.lax.stop_gradient((gaps, labels))), axis=-1)
    return jnp.exp(scaled(gaps, alpha)), _weighted(gaps, labels, finite_part(top)[..., None]), top


def _soft_rule(_: Array, primals: tuple, tangents: list) -> Any:
    (scores, labels, alpha), (scores_dot, labels_dot, alpha_dot) = primals, tangents
    skeleton, posterior, _ = _soft_terms(*primals)
    s, p = remainder(skeleton), remainder(posterior)
    tangent = _alpha_tangent(scores, alpha, alpha_dot)
    if scores_dot is not None:
        difference = (skeleton - posterior) + (skeleton * p[..., None] - posterior * s[..., None])
        tangent += jnp.sum(difference * scores_dot, axis=-1) / ((1 + s) * (1 + p))
    if labels_dot is not None:
        _, by_labels = jax.jvp(lambda r: _soft_terms(scores, r, alpha)[1], (labels,), (labels_dot,))
        tangent -= jnp.sum(by_labels, axis=-1) / (1 + p)
    return tangent


@with_rule(_soft_rule)
def with_soft_labels(scores: Array, labels: Array, alpha: Array) -> Array:
    """logsumexp(αs)/α − log Σ r exp(s), for scores and labels r (..., K), and α of shape (...)."""
    skeleton, posterior, top = _soft_terms(scores, labels, alpha)
    return jnp.log1p(remainder(skeleton)) / alpha - top - jnp.log1p(remainder(posterior))
