"""Cross-entropy at inverse temperature α, with a hand-written derivative: the integer-label loss's core.

Autodiff of the guarded primitives in `logspace` passes over the logits several times. Here each entry
costs one exponential, guards act once a row, and the α term exists only when α is differentiated.
It is a `custom_jvp`, so forward mode and higher orders work.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from mpjax._core.door import usual_promotion
from mpjax._core.logspace import finite_part, peak


class _Terms(NamedTuple):
    """Per-row values keep the class axis, so that everything broadcasts."""

    exponents: Array  # α(s − max s)
    is_label: Array
    label_gap: Array  # max s − s_y; ∞ where the label has no mass
    rivals: Array  # the exponentials, with 0 at the label
    rivals_sum: Array
    excess: Array  # the sum of all the exponentials, less 1


@jax.custom_jvp
def _exponent(values: Array, top: Array, alpha: Array) -> Array:
    """α(values − top). Only the derivative needs guards against ∞ · 0, so only it pays for them."""
    return jnp.where(values >= top, top - top, alpha * (values - top))  # NaN if the top is infinite


@_exponent.defjvp
def _exponent_derivative(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (values, top, alpha), (values_dot, _, alpha_dot) = primals, tangents
    flat = jnp.isneginf(values - top) | jnp.isinf(alpha)
    slope, gaps = jnp.where(flat, 0.0, alpha), jnp.where(flat, 0.0, values - top)
    return _exponent(*primals), slope * values_dot + gaps * alpha_dot


def _terms(scores: Array, labels: Array, alpha: Array) -> _Terms:
    labels, alpha, top = labels[..., None], alpha[..., None], peak(scores)
    exponents = _exponent(scores, top, alpha)
    is_label = jnp.arange(scores.shape[-1]) == labels
    label_score = jnp.take_along_axis(scores, labels, axis=-1, mode="clip")
    # Summing apart from the label keeps a confident example's loss and gradient from rounding to 0.
    rivals = jnp.where(is_label, 0.0, jnp.exp(exponents))
    rivals_sum = jnp.sum(rivals, axis=-1, keepdims=True)
    label_gap = top - label_score
    label_excess = jnp.expm1(_exponent(label_score, top, alpha))
    excess = rivals_sum + jnp.where(jnp.isposinf(label_gap), 0.0, label_excess)
    return _Terms(exponents, is_label, label_gap, rivals, rivals_sum, excess)


@jax.custom_jvp
def tempered_cross_entropy(scores: Array, labels: Array, alpha: Array) -> Array:
    """CE(α·scores, labels)/α for scores (..., K), and labels and α of shape (...)."""
    terms = _terms(scores, labels, alpha)
    # Selecting last also keeps log1p out of a caller's mean, where XLA on CPU would not vectorise it.
    loss = terms.label_gap[..., 0] + jnp.log1p(terms.excess[..., 0]) / alpha
    return jnp.where(jnp.isnan(alpha), jnp.nan, loss)


@usual_promotion()
def _derivative(primals: tuple[Array, Array, Array], tangents: tuple[Any, Any, Any]) -> tuple[Array, Array]:
    alpha = primals[2]
    scores_dot, _, alpha_dot = tangents
    loss, terms = tempered_cross_entropy(*primals), _terms(*primals)
    # An infinite loss has gradient 0; a NaN α must reach the gradient even so.
    scale = jnp.where(jnp.isposinf(terms.label_gap), 0.0, 1 / (1 + terms.excess))
    scale = jnp.where(jnp.isnan(alpha)[..., None], jnp.nan, scale)
    loss_dot = jnp.zeros_like(loss)
    if not isinstance(scores_dot, SymbolicZero):
        skeleton_minus_label = jnp.where(terms.is_label, -terms.rivals_sum, terms.rivals) * scale
        loss_dot += jnp.sum(skeleton_minus_label * scores_dot, axis=-1)
    if not isinstance(alpha_dot, SymbolicZero):
        skeleton = jnp.exp(terms.exponents) * scale
        log_total = jnp.where(scale == 0, 0.0, jnp.log1p(terms.excess))[..., 0]
        entropy = log_total - jnp.sum(skeleton * finite_part(terms.exponents), axis=-1)
        loss_dot -= entropy * (1 / alpha) ** 2 * alpha_dot
    return loss, loss_dot


tempered_cross_entropy.defjvp(_derivative, symbolic_zeros=True)
