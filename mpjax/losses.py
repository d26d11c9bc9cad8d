"""Classification losses in optax's conventions: `(logits, labels)` in, one loss an example out.

Throughout, q = softmax(z) is the model, p the prior, y a label and r a label given as probabilities.

- **Masks.** An excluded example stays in the result as a zero, so divide a sum by the number included. In a
  mask of classes, sizes of 1 broadcast; an excluded class drops out, and an excluded label costs +∞.
- **Broadcasting.** α of shape (A, 1) gives the losses at A values. Where that axis of size 1 looks like a
  slip, as with α of (N, 1) or labels of (N, 1, K) beside logits of (N, K), it is refused.
- **Priors.** One of one dimension lies along `axis`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core import batches, pooling
from mpjax._core.arguments import (
    ArrayLike,
    as_logits,
    check_alpha,
    is_traced,
    usual_promotion,
    working_alpha,
    working_dtype,
)
from mpjax._core.batches import Axes
from mpjax._core.cross_entropy import with_hard_labels, with_soft_labels
from mpjax._core.logspace import at_most_one, is_empty, log_mean, log_zero_where, shift
from mpjax._core.weights import proportions

__all__ = [
    "hidden_penalty",
    "intersection_loss",
    "intersection_loss_with_integer_labels",
    "joint_loss",
    "pooled_loss",
]


# As far as rounding carries a probability: in float32's 1 − a − b, and in bfloat16.
_LEAST_PROBABILITY, _LARGEST_PROBABILITY = -1e-6, 1.01


def intersection_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    axis: Axes = -1,
    where: ArrayLike | None = None,
) -> Array:
    r"""The intersection loss (Eq. 95), for labels r given as probabilities.

    $$-\log \sum_k \frac{q_k r_k}{p_k} - \log P_\alpha(q)$$

    The logarithm stands outside the sum, so for soft labels this is not soft-label cross-entropy.

    Under a uniform prior it is least at q ∝ r^(1/(α−1)), which is r at α = 2, and for α ≤ 1 with all mass on
    r's likeliest class. Labels are not normalised: scaling a row by c subtracts log c from its loss. A label
    between −1e-6 and 0, as `1 - a - b` can leave it, counts as 0.

    Args:
        logits: the model's scores, with K classes along `axis`; −∞ rules a class out.
        labels: probabilities, shaped as the logits. Values outside [0, 1] are refused, or NaN if traced.
        alpha: in (0, ∞]; a scalar or one value an example.
        prior_logits: (K,), or shaped as the logits; uniform by default.
        axis: the class axis; or several, or None for all, which are read as one in row-major order.
        where: a mask of classes, shaped as the logits, or of examples, without `axis`. An excluded
            example has loss 0 and gradient 0 whatever it holds.

    Returns:
        The logits' shape without `axis`, in float32 or wider. It is +∞, with gradient 0, where the model
        or the mask rules out every labelled class.

    >>> print(f"{intersection_loss(jnp.array([1.0, 2.0, 3.0]), jnp.array([0.0, 0.0, 1.0]), 2.0):.4f}")
    0.0715
    """
    logits, labels, prior_logits = batches.arrays(logits, labels, prior_logits)
    axis, (logits, labels, prior_logits, where) = batches.one_axis(
        axis, "logits", logits, labels, prior_logits, where
    )
    alpha = check_alpha(alpha)
    if labels.dtype.kind in "biu" and labels.shape == batches.example_shape(logits, axis):
        # With as many examples as classes, these would pass for one row of probabilities.
        raise TypeError(
            f"logits of shape {logits.shape} got {labels.dtype} labels of shape {labels.shape}; "
            "use intersection_loss_with_integer_labels for class indices"
        )
    batches.check_batch({"logits": logits, "labels": labels, "prior_logits": prior_logits}, alpha, axis)
    where = batches.class_mask(where, logits, axis)
    if not is_traced(labels, where):
        values = np.asarray(labels)
        values = values.reshape(-1, *[1] * (-1 - axis)) if values.ndim == 1 else values
        included = True if where is None else np.asarray(where)
        if (invalid := ~_is_probability(values) & included).any():
            value = np.broadcast_to(values, invalid.shape)[invalid][0]
            raise ValueError(f"labels must be probabilities, got {value}; exclude padding with `where`")
    return _soft_loss(logits, labels, alpha, prior_logits, where, axis=axis)


def intersection_loss_with_integer_labels(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    axis: Axes = -1,
    where: ArrayLike | None = None,
) -> Array:
    r"""Eq. 95 for class indices: cross-entropy at α = 1, and the perceptron loss at α = ∞.

    $$\frac{1}{\alpha} \log \sum_k e^{\alpha s_k} - s_y, \qquad s = z - \log p$$

    Takes the arguments of `intersection_loss`, but `labels` are integers with exactly the logits' shape
    without `axis`. A label outside [0, K) on an included example raises `ValueError`; when traced, it
    makes that example's loss and gradient NaN.

    It equals `intersection_loss` on one-hot labels, and is faster.

    >>> logits, labels = jnp.array([[1.0, 2.0, 3.0], [0.0, 0.0, 0.0]]), jnp.array([2, -100])
    >>> loss = intersection_loss_with_integer_labels(logits, labels, 2.0, where=labels >= 0)
    >>> print(jnp.array_str(loss, precision=2))
    [0.07 0.  ]
    """
    return _integer_loss(*batches.with_indices(logits, labels, alpha, prior_logits, where, axis))


def pooled_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    r"""One bound for a whole batch of N examples (Eq. 93).

    $$-\frac{1}{N} \sum_i \log \frac{q_{i y_i}}{p_{y_i}}
    + \frac{1}{\alpha} \log \frac{1}{N} \sum_i \sum_k \left(\frac{q_{ik}}{p_k}\right)^\alpha$$

    It is the mean intersection loss plus a Jensen gap, which evens out the examples' confidence.

    Args:
        logits: (..., K); every leading axis counts examples.
        labels: integers, shaped as the logits without their last axis.
        alpha: a scalar in (0, ∞].
        prior_logits: (K,); uniform by default.
        where: a mask of examples, shaped as the labels.

    Returns:
        A scalar, in float32 or wider; 0 if there is no example.

    >>> logits = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.7, 0.2, 0.1]]))
    >>> print(f"{pooled_loss(logits, jnp.array([1, 0]), 2.0):.4f}")
    0.1366
    """
    return pooling.pooled(*batches.one_batch(logits, labels, alpha, prior_logits, where))


def joint_loss(
    logits: ArrayLike, labels: ArrayLike, alpha: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    r"""One bound for a whole batch of N examples, whose logits score pairs of an input and a label.

    $$-\frac{1}{N} \sum_i z_{i y_i} + \frac{1}{\alpha} \log \frac{1}{N} \sum_i \sum_k e^{\alpha z_{ik}}$$

    This is our reading of the authors' energy-based form (arXiv 2203.12145). Its Jensen gap evens out the
    examples' log-normalisers. The arguments and the result are as in `pooled_loss`.

    >>> print(f"{joint_loss(jnp.array([[1.0, 2.0, 3.0], [0.0, 0.0, 1.0]]), jnp.array([2, 0]), 2.0):.4f}")
    1.2349
    """
    logits, labels, alpha, _, where = batches.one_batch(logits, labels, alpha, None, where)
    return pooling.joint(logits, labels, alpha, where)


def hidden_penalty(activations: ArrayLike, alpha: ArrayLike, *, axis: Axes = -1) -> Array:
    r"""The penalty on a hidden layer, with its C channels h read as a variable's logits.

    $$\frac{1}{\alpha} \log \sum_c e^{\alpha h_c} - \log \sum_c e^{h_c}
    + \left(1 - \frac{1}{\alpha}\right) \log C$$

    This is −log R_α under a uniform prior. It is 0 for equal channels, and for small h it is (α − 1)/2
    times their variance. Below α = 1 it is negative, and so rewards what it otherwise penalises.

    Args:
        activations: a layer's output, with C channels along `axis`; −∞ is a state of probability 0.
        alpha: in (0, ∞]; a scalar or one value a position.
        axis: the channel axis.

    Returns:
        One value a position, so the shape without `axis`, in float32 or wider. It is +∞, with gradient 0,
        where every channel is −∞.

    >>> print(f"{hidden_penalty(jnp.array([1.0, 2.0, 3.0]), 2.0):.4f}")
    0.2132
    """
    if activations is None:
        raise TypeError("activations must be an array, got None")
    axis, (activations,) = batches.one_axis(axis, "activations", as_logits(activations))
    alpha = check_alpha(alpha)
    batches.check_batch({"activations": activations}, alpha, axis)
    return _hidden_penalty(activations, alpha, axis=axis)


def _is_probability(values: Any) -> Any:
    return (values >= _LEAST_PROBABILITY) & (values <= _LARGEST_PROBABILITY)


def _classes_last(values: Array, where: Array | None, axis: int, fill: float) -> Array:
    """Move the class axis last, and overwrite what is excluded before any arithmetic can touch it."""
    values = values if values.ndim == 1 else jnp.moveaxis(values, axis, -1)
    return values if where is None else jnp.where(jnp.moveaxis(where, axis, -1), values, fill)


def _scores(logits: Array, prior_logits: Array | None, where: Array | None, axis: int, dtype: Any) -> Array:
    """z − log p. The loss needs neither normaliser: both cancel."""
    logits = _classes_last(logits.astype(dtype), where, axis, -jnp.inf)
    if prior_logits is None:
        return logits
    q, p = proportions(logits, _classes_last(prior_logits.astype(dtype), where, axis, -jnp.inf))
    return (q / p).limit()


def _loss(of_scores: Any, scores: Array, labels: Array, alpha: Array, included: Array | bool) -> Array:
    """A NaN in α reaches the loss and every gradient. An infinite loss has gradient 0."""
    alpha = jnp.where(included, working_alpha(alpha, scores.dtype), 1.0)
    return jnp.where(included, 0.0 - log_zero_where(False, -of_scores(scores, labels, alpha)), 0.0)


@functools.partial(jax.jit, static_argnames="axis")
@usual_promotion()
def _soft_loss(
    logits: Array, labels: Array, alpha: Array, prior_logits: Array | None, where: Array | None, axis: int
) -> Array:
    dtype = working_dtype(logits, labels, prior_logits)
    labels = _classes_last(labels.astype(dtype), where, axis, 0.0)
    # Take back rounding below 0. What is no probability becomes −1, whose logarithm is NaN.
    labels = jnp.where(_is_probability(labels), jnp.where(labels < 0, 0, labels), -1)
    scores = _scores(logits, prior_logits, where, axis, dtype)
    return _loss(with_soft_labels, scores, labels, alpha, True if where is None else where.any(axis))


@functools.partial(jax.jit, static_argnames="axis")
@usual_promotion()
def _integer_loss(
    logits: Array, labels: Array, alpha: Array, prior_logits: Array | None, where: Array | None, axis: int
) -> Array:
    scores = _scores(logits, prior_logits, where, axis, working_dtype(logits, prior_logits))
    batch = jnp.broadcast_shapes(scores.shape[:-1], alpha.shape)
    scores, labels = jnp.broadcast_to(scores, (*batch, scores.shape[-1])), jnp.broadcast_to(labels, batch)
    alpha = jnp.where(labels >= 0, alpha.astype(scores.dtype), 0)  # which is refused
    return _loss(
        with_hard_labels, scores, labels.astype(int), alpha, True if where is None else where.any(axis)
    )


@functools.partial(jax.jit, static_argnames="axis")
@usual_promotion()
def _hidden_penalty(activations: Array, alpha: Array, axis: int) -> Array:
    dtype = working_dtype(activations)
    logits, alpha = jnp.moveaxis(activations.astype(dtype), axis, -1), working_alpha(alpha, dtype)
    gaps, channels = shift(logits), logits.shape[-1]
    log_bound = log_mean(gaps, jnp.ones((), dtype), channels) - log_mean(gaps, alpha, channels)
    return 0.0 - log_zero_where(is_empty(logits), jnp.where(alpha < 1, log_bound, at_most_one(log_bound)))
