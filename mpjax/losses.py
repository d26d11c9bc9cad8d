"""Classification losses in optax's conventions: `(logits, labels)` in, one loss an example out."""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core.cross_entropy import tempered_cross_entropy
from mpjax._core.door import (
    ArrayLike,
    as_array,
    as_logits,
    check_alpha,
    check_shapes,
    is_traced,
    nan_unless,
    usual_promotion,
    working_alpha,
    working_dtype,
)
from mpjax._core.logspace import (
    anchor,
    at_most_one,
    finite_part,
    is_empty,
    log_expectation,
    log_ratio,
    shift,
    smooth_max,
    smooth_mean,
    zero_where,
)

__all__ = ["hidden_penalty", "intersection_loss", "intersection_loss_with_integer_labels"]

# Probabilities that were rounded in bfloat16 may pass 1 by this much.
_LARGEST_PROBABILITY = 1.01


def intersection_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    axis: int = -1,
    where: ArrayLike | None = None,
) -> Array:
    """−log Σ q r/p − log P_α(q) (Eq. 95), for labels r given as probabilities.

    The logarithm stands outside the sum, so for soft labels this is not soft-label cross-entropy.

    Args:
        logits: the model's scores, with K classes along `axis`; −∞ rules a class out.
        labels: probabilities, shaped as the logits. Values outside [0, 1] are refused, or NaN if traced.
        alpha: in (0, ∞]; a scalar or one value an example.
        prior_logits: (K,), or shaped as the logits; uniform by default.
        axis: the class axis.
        where: a mask of classes, shaped as the logits, or of examples, without `axis`. An excluded
            example has loss 0 and gradient 0 whatever it holds.

    Returns:
        The logits' shape without `axis`, in float32 or wider. It is +∞, with gradient 0, where the model
        or the mask rules out every labelled class.

    >>> print(f"{intersection_loss(jnp.array([1.0, 2.0, 3.0]), jnp.array([0.0, 0.0, 1.0]), 2.0):.4f}")
    0.0715
    """
    logits, labels, prior_logits = _arrays(logits, labels, prior_logits)
    alpha, axis = check_alpha(alpha), _from_the_end(axis, logits)
    if labels.dtype.kind in "biu" and labels.shape == _examples(logits, axis):
        # With as many examples as classes, these would pass for one row of probabilities.
        raise TypeError(
            f"logits of shape {logits.shape} got {labels.dtype} labels of shape {labels.shape}; "
            "use intersection_loss_with_integer_labels for class indices"
        )
    _check_batch({"logits": logits, "labels": labels, "prior_logits": prior_logits}, alpha, axis)
    where = _class_mask(where, logits, axis)
    if not is_traced(labels, where):
        values = np.asarray(labels)
        values = values.reshape(-1, *[1] * (-1 - axis)) if values.ndim == 1 else values
        included = True if where is None else np.asarray(where)
        _refuse(values, ~_is_probability(values) & included, "labels must be probabilities")
    return _soft_loss(logits, labels, alpha, prior_logits, where, axis=axis)


def intersection_loss_with_integer_labels(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    axis: int = -1,
    where: ArrayLike | None = None,
) -> Array:
    """CE(α(z − log p), y)/α (Eq. 95): cross-entropy at α = 1, and the perceptron loss at α = ∞.

    Takes the arguments of `intersection_loss`, but `labels` are integers with exactly the logits' shape
    without `axis`. A label outside [0, K) on an included example raises `ValueError`; when traced, it
    makes that example's loss and gradient NaN.

    >>> logits, labels = jnp.array([[1.0, 2.0, 3.0], [0.0, 0.0, 0.0]]), jnp.array([2, -100])
    >>> loss = intersection_loss_with_integer_labels(logits, labels, 2.0, where=labels >= 0)
    >>> print(jnp.array_str(loss, precision=2))
    [0.07 0.  ]
    """
    logits, labels, prior_logits = _arrays(logits, labels, prior_logits)
    alpha, axis = check_alpha(alpha), _from_the_end(axis, logits)
    _check_batch({"logits": logits, "prior_logits": prior_logits}, alpha, axis)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise TypeError(
            f"labels must be integers, got dtype {labels.dtype}; intersection_loss takes probabilities"
        )
    if labels.shape != _examples(logits, axis):
        raise ValueError(
            f"logits of shape {logits.shape} need labels of shape {_examples(logits, axis)}, "
            f"got {labels.shape}"
        )
    where = _class_mask(where, logits, axis)
    classes = logits.shape[axis]
    if not is_traced(labels, where):
        values = np.asarray(labels)
        included = True if where is None else np.asarray(where).any(axis)
        _refuse(values, ((values < 0) | (values >= classes)) & included, f"labels must be in [0, {classes})")
    if isinstance(labels, np.ndarray) and labels.itemsize > 4:
        labels = labels.astype(np.int64).clip(-1, classes)  # or `jit` could wrap a bad label into range
    return _integer_loss(logits, labels, alpha, prior_logits, where, axis=axis)


def hidden_penalty(activations: ArrayLike, alpha: ArrayLike, *, axis: int = -1) -> Array:
    """logsumexp(αh)/α − logsumexp(h) + (1 − 1/α) log C, with C channels h read as a variable's logits.

    This is −log R_α under a uniform prior. It is 0 for equal channels, and for small h it is (α − 1)/2
    times their variance. Below α = 1 it is negative, and so rewards what it otherwise penalises.

    Args:
        activations: a layer's output, with C channels along `axis`; −∞ is a state of probability 0.
        alpha: in (0, ∞]; a scalar or one value a position.
        axis: the channel axis.

    Returns:
        One value a position: the shape without `axis`, in float32 or wider. It is +∞, with gradient 0,
        where every channel is −∞.

    >>> print(f"{hidden_penalty(jnp.array([1.0, 2.0, 3.0]), 2.0):.4f}")
    0.2132
    """
    if activations is None:
        raise TypeError("activations must be an array, got None")
    activations = as_logits(activations)
    alpha, axis = check_alpha(alpha), _from_the_end(axis, activations, "activations")
    _check_batch({"activations": activations}, alpha, axis)
    return _hidden_penalty(activations, alpha, axis=axis)


def _arrays(logits: ArrayLike, labels: ArrayLike, prior_logits: ArrayLike | None) -> tuple[Any, Any, Any]:
    if logits is None or labels is None:
        raise TypeError(f"{'logits' if logits is None else 'labels'} must be an array, got None")
    return as_logits(logits), as_array(labels), as_logits(prior_logits)


def _from_the_end(axis: int, logits: Any, name: str = "logits") -> int:
    if isinstance(axis, tuple | list):
        raise TypeError(
            f"axis must be one integer, got {axis}; reshape the {name} to put the classes on one axis"
        )
    if not -logits.ndim <= operator.index(axis) < logits.ndim:
        raise ValueError(f"{name} of shape {logits.shape} have no axis {axis}")
    return int(axis) % logits.ndim - logits.ndim


def _examples(logits: Any, axis: int) -> tuple[int, ...]:
    return logits.shape[:axis] + logits.shape[logits.ndim + axis + 1 :]


def _check_batch(distributions: dict[str, Any], alpha: Any, axis: int) -> None:
    name, logits = next(iter(distributions.items()))
    examples = _examples(logits, axis)
    given = {other: array for other, array in distributions.items() if array is not None}
    batches = {other: _examples(array, axis) for other, array in given.items() if array.ndim > logits.ndim}
    for other, batch in (batches | {"alpha": alpha.shape}).items():
        # Broadcasting would quietly pair each of its rows with every example.
        if math.prod(batch) > 1 and batch == (*examples, 1):
            shape = given.get(other, alpha).shape
            raise ValueError(
                f"{name} of shape {logits.shape} got {other} of shape {shape}; drop its axis of size 1"
            )
    check_shapes(distributions, alpha, axis=axis)


def _class_mask(where: Any, logits: Any, axis: int) -> Any:
    """The mask with the logits' rank."""
    if where is None:
        return None
    # Under `jit`, reshaping a JAX constant would trace it, and the labels would go unchecked.
    where = as_array(where) if is_traced(where) else np.asarray(where)
    if where.dtype.kind not in "biu":
        raise TypeError(f"where must be a boolean mask, got dtype {where.dtype}")
    if where.shape == _examples(logits, axis):
        where = where.reshape(np.insert(np.array(where.shape, int), logits.ndim + axis, 1).tolist())
    elif where.ndim != logits.ndim or any(
        size not in (1, full) for size, full in zip(where.shape, logits.shape, strict=True)
    ):
        raise ValueError(
            f"logits of shape {logits.shape} need `where` of that shape or {_examples(logits, axis)}, "
            f"got {where.shape}"
        )
    return where.astype(bool)


def _is_probability(values: Any) -> Any:
    return (values >= 0) & (values <= _LARGEST_PROBABILITY)


def _refuse(values: np.ndarray, invalid: np.ndarray, rule: str) -> None:
    if invalid.any():
        value = np.broadcast_to(values, invalid.shape)[invalid][0]
        raise ValueError(f"{rule}, got {value}; exclude padding with `where`")


def _classes_last(values: Array, where: Array | None, axis: int, fill: float) -> Array:
    """Move the class axis last, and overwrite what is excluded before any arithmetic can touch it."""
    values = values if values.ndim == 1 else jnp.moveaxis(values, axis, -1)
    return values if where is None else jnp.where(jnp.moveaxis(where, axis, -1), values, fill)


def _scores(logits: Array, prior_logits: Array | None, where: Array | None, axis: int, dtype: Any) -> Array:
    """z − log p. The loss needs neither normaliser: both cancel."""
    logits = _classes_last(logits.astype(dtype), where, axis, -jnp.inf)
    if prior_logits is None:
        return logits
    return log_ratio(logits, _classes_last(prior_logits.astype(dtype), where, axis, -jnp.inf)).logits


def _example_alpha(alpha: Array, valid: Array, included: Array | bool, dtype: Any) -> Array:
    """α for each example: NaN, which reaches the loss and every gradient, where the input is invalid."""
    return jnp.where(included, nan_unless(valid, working_alpha(alpha, dtype)), 1.0)


@functools.partial(jax.jit, static_argnames="axis")
@usual_promotion()
def _soft_loss(
    logits: Array, labels: Array, alpha: Array, prior_logits: Array | None, where: Array | None, axis: int
) -> Array:
    dtype = working_dtype(logits, labels, prior_logits)
    included = True if where is None else where.any(axis)
    labels = _classes_last(labels.astype(dtype), where, axis, 0.0)
    alpha = _example_alpha(alpha, _is_probability(labels).all(-1), included, dtype)
    scores = anchor(_scores(logits, prior_logits, where, axis, dtype))
    # The normaliser comes last: at small α it is large enough to round the scores away.
    log_probability = log_expectation(scores, labels) - finite_part(smooth_max(scores, alpha))
    return jnp.where(included, 0.0 - zero_where(False, log_probability), 0.0)


@functools.partial(jax.jit, static_argnames="axis")
@usual_promotion()
def _integer_loss(
    logits: Array, labels: Array, alpha: Array, prior_logits: Array | None, where: Array | None, axis: int
) -> Array:
    dtype = working_dtype(logits, prior_logits)
    included = True if where is None else where.any(axis)
    scores = _scores(logits, prior_logits, where, axis, dtype)
    classes = scores.shape[-1]
    labels = labels.astype(int)  # wide enough to count the classes; a huge unsigned label turns negative
    alpha = _example_alpha(alpha, (labels >= 0) & (labels < classes), included, dtype)
    batch = jnp.broadcast_shapes(scores.shape[:-1], alpha.shape)
    scores = jnp.broadcast_to(scores, (*batch, classes))
    loss = tempered_cross_entropy(scores, jnp.broadcast_to(labels, batch), jnp.broadcast_to(alpha, batch))
    return jnp.where(included, loss, 0.0)


@functools.partial(jax.jit, static_argnames="axis")
@usual_promotion()
def _hidden_penalty(activations: Array, alpha: Array, axis: int) -> Array:
    dtype = working_dtype(activations)
    logits, alpha = jnp.moveaxis(activations.astype(dtype), axis, -1), working_alpha(alpha, dtype)
    empty = is_empty(logits)
    gaps = jnp.where(empty[..., None], 0.0, shift(logits))
    log_bound = smooth_mean(gaps, jnp.ones((), dtype)) - smooth_mean(gaps, alpha)
    return 0.0 - zero_where(empty, jnp.where(alpha < 1, log_bound, at_most_one(log_bound)))
