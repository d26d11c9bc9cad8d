"""Check and hold the arguments of the losses, which follow optax: class axes, labels and masks."""

import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core.arguments import (
    ArrayLike,
    as_array,
    as_logits,
    check_alpha,
    check_indices,
    check_not_none,
    check_shapes,
    is_traced,
    refuse_any,
    working_dtype,
)
from mpjax._core.weights import unnormalized

Axes: TypeAlias = int | Sequence[int] | None

# How far rounding can carry a probability out of [0, 1]: in float32's 1 − a − b, and in bfloat16.
_LEAST_PROBABILITY, _LARGEST_PROBABILITY = -1e-6, 1.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LossBatch:
    """The checked arguments of a loss."""

    logits: Array  # z
    labels: Array  # probabilities r, or indices y. An index that is out of range, and was not refused, is −1
    alpha: Array
    prior_logits: Array | None  # log p
    class_mask: Any  # None, or boolean with the logits' rank
    axis: int = dataclasses.field(metadata={"static": True})  # counted from the end
    integer_labels: bool = dataclasses.field(metadata={"static": True})

    @property
    def dtype(self) -> np.dtype:
        return working_dtype(self.logits, self.labels, self.prior_logits)

    @property
    def included(self) -> Array:
        """Whether each example counts. It broadcasts against the examples."""
        return jnp.asarray(True) if self.class_mask is None else self.class_mask.any(self.axis)

    def classes_last(self, values: Array, *, excluded: float = -jnp.inf) -> Array:
        """Move the class axis last, and overwrite what is excluded before any arithmetic can touch it."""
        values = values.astype(self.dtype)
        if values.ndim > 1:
            values = jnp.moveaxis(values, self.axis, -1)
        if self.class_mask is None:
            return values
        return jnp.where(jnp.moveaxis(self.class_mask, self.axis, -1), values, excluded)

    def scores(self) -> Array:
        """Return the class scores s = z − log p, up to a constant in each row."""
        z = self.classes_last(self.logits)
        if self.prior_logits is None:
            return z
        q, p = unnormalized(z, self.classes_last(self.prior_logits))
        return (q / p).limit_logits()

    def soft_labels(self) -> Array:
        """Return the labels r, with what rounding left below 0 as 0. What is no probability becomes −1."""
        r = self.classes_last(self.labels, excluded=0.0)
        clipped = jnp.where(r < 0, 0, r)
        return jnp.where(is_probability(r), clipped, -1)  # its logarithm is NaN


def check_soft_label_batch(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    prior_logits: ArrayLike | None,
    axis: Axes,
    where: ArrayLike | None,
) -> LossBatch:
    """Return the checked arguments of a loss whose labels are probabilities. Traced values go unchecked."""
    check_not_none(logits=logits, labels=labels)
    axis, (z, r, log_p, mask) = _merge_class_axes(
        axis, "logits", as_logits(logits), as_array(labels), as_logits(prior_logits), where
    )
    checked_alpha = check_alpha(alpha)
    if r.dtype.kind in "biu" and r.shape == _example_shape(z, axis):
        # With as many examples as classes, these would pass for one row of probabilities.
        raise TypeError(
            f"logits of shape {z.shape} got {r.dtype} labels of shape {r.shape}; "
            "use intersection_loss_with_integer_labels for class indices"
        )
    _check_shapes("logits", z, checked_alpha, axis, labels=r, prior_logits=log_p)
    mask = _as_class_mask(mask, z, axis)
    if not is_traced(r, mask):
        values = np.asarray(r)
        if values.ndim == 1:  # one distribution for all examples: line it up with the class axis
            values = np.expand_dims(values, tuple(range(axis + 1, 0)))
        message = "labels must be probabilities, got {}; exclude padding with `where`"
        refuse_any(values, ~is_probability(values), mask, message)
    return LossBatch(z, r, checked_alpha, log_p, mask, axis, integer_labels=False)


def check_integer_label_batch(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    prior_logits: ArrayLike | None,
    axis: Axes,
    where: ArrayLike | None,
) -> LossBatch:
    """Return the checked arguments of a loss whose labels are class indices."""
    check_not_none(logits=logits, labels=labels)
    y = as_array(labels)
    axis, (z, log_p, mask) = _merge_class_axes(
        axis, "logits", as_logits(logits), as_logits(prior_logits), where
    )
    checked_alpha = check_alpha(alpha)
    _check_shapes("logits", z, checked_alpha, axis, prior_logits=log_p)
    if not jnp.issubdtype(y.dtype, jnp.integer):
        raise TypeError(
            f"labels must be integers, got dtype {y.dtype}; intersection_loss takes probabilities"
        )
    if y.shape != _example_shape(z, axis):
        raise ValueError(
            f"logits of shape {z.shape} need labels of shape {_example_shape(z, axis)}, got {y.shape}"
        )
    mask = _as_class_mask(mask, z, axis)
    y = check_indices("labels", y, z.shape[axis], where=None if mask is None else mask.any(axis))
    return LossBatch(z, y, checked_alpha, log_p, mask, axis, integer_labels=True)


def check_pooled_batch(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    prior_logits: ArrayLike | None,
    where: ArrayLike | None,
) -> LossBatch:
    """Check as for integer labels, and that there is one α, one prior and no mask of classes."""
    batch = check_integer_label_batch(logits, labels, alpha, prior_logits, axis=-1, where=where)

    def check_shape(name: str, array: Array | None, shape: tuple[int, ...]) -> None:
        if array is not None and array.shape != shape:
            raise ValueError(
                f"logits of shape {batch.logits.shape} need {name} of shape {shape}, got {array.shape}"
            )

    check_shape("alpha", batch.alpha, ())
    check_shape("prior_logits", batch.prior_logits, batch.logits.shape[-1:])
    check_shape("where", as_array(where), batch.labels.shape)
    if batch.class_mask is None:  # the pooled losses count the examples by their mask
        return dataclasses.replace(batch, class_mask=np.ones((*batch.labels.shape, 1), bool))
    return batch


def check_activations(activations: ArrayLike, alpha: ArrayLike, axis: Axes) -> tuple[Array, Array, int]:
    """Return the checked activations and α, and the channel axis counted from the end."""
    check_not_none(activations=activations)
    axis, (h,) = _merge_class_axes(axis, "activations", as_logits(activations))
    checked_alpha = check_alpha(alpha)
    _check_shapes("activations", h, checked_alpha, axis)
    return h, checked_alpha, axis


def is_probability(values: Any) -> Any:
    """Return whether each value lies in [0, 1], up to rounding."""
    return (values >= _LEAST_PROBABILITY) & (values <= _LARGEST_PROBABILITY)


def _example_shape(logits: Array, axis: int) -> tuple[int, ...]:
    return logits.shape[:axis] + logits.shape[logits.ndim + axis + 1 :]


def _merge_class_axes(axis: Axes, name: str, logits: Array, *others: ArrayLike | None) -> tuple[int, list]:
    """Return one class axis, counted from the end, and the arrays. Several axes become a single last one."""
    if axis is None:
        given: Sequence[int] = range(logits.ndim)
    else:
        given = axis if isinstance(axis, Sequence) else [axis]
    class_axes = [operator.index(each) % logits.ndim for each in given if -logits.ndim <= each < logits.ndim]
    if not class_axes or len(set(class_axes)) < len(given):
        raise ValueError(f"{name} of shape {logits.shape} have no axis {axis}")
    if len(class_axes) == 1:
        return class_axes[0] - logits.ndim, [logits, *others]

    example_axes = [each for each in range(logits.ndim) if each not in class_axes]
    example_shape = tuple(logits.shape[each] for each in example_axes)
    class_shape = tuple(logits.shape[each] for each in class_axes)

    def merge(array: Array | np.ndarray | None) -> Array | np.ndarray | None:
        if array is None:
            return None
        if array.ndim == logits.ndim:
            array = array.transpose(example_axes + class_axes)
            leading = array.shape[: len(example_axes)]
            numpy = np if isinstance(array, np.ndarray) else jnp  # host values stay on the host
            return numpy.broadcast_to(array, leading + class_shape).reshape(*leading, math.prod(class_shape))
        if array.shape == class_shape and array.shape != example_shape:
            return array.ravel()
        return array

    return -1, [merge(as_array(array)) for array in (logits, *others)]


def _check_shapes(name: str, logits: Array, alpha: Array, axis: int, **others: Array | None) -> None:
    """Check that the arrays broadcast, but not by pairing every example with each row of a column."""
    given = {other: array for other, array in others.items() if array is not None}
    column = (*_example_shape(logits, axis), 1)

    def refuse_column(other: str, array: Array, batch_shape: tuple[int, ...]) -> None:
        if batch_shape == column and math.prod(column) not in (0, 1):
            raise ValueError(
                f"{name} of shape {logits.shape} got {other} of shape {array.shape}; drop its axis of size 1"
            )

    for other, array in given.items():
        if array.ndim > logits.ndim:
            refuse_column(other, array, _example_shape(array, axis))
    refuse_column("alpha", alpha, alpha.shape)
    check_shapes({name: logits} | given, alpha, axis=axis)


def _as_class_mask(where: ArrayLike | None, logits: Array, axis: int) -> Any:
    """Return a mask of examples or of classes as a boolean array with the logits' rank."""
    if where is None:
        return None
    # Under `jit`, reshaping a JAX constant would trace it, and the labels would go unchecked.
    mask = as_array(where) if is_traced(where) else np.asarray(where)
    if mask.dtype.kind not in "biu":
        raise TypeError(f"where must be a boolean mask, got dtype {mask.dtype}")
    if mask.shape == _example_shape(logits, axis):
        position = logits.ndim + axis
        mask = mask.reshape(*mask.shape[:position], 1, *mask.shape[position:])
    elif mask.shape == (logits.shape[axis],):
        mask = mask.reshape([-1 if each == axis else 1 for each in range(-logits.ndim, 0)])
    broadcasts = all(size in (1, full) for size, full in zip(mask.shape, logits.shape, strict=False))
    if mask.ndim != logits.ndim or not broadcasts:
        raise ValueError(
            f"logits of shape {logits.shape} need `where` of that shape, {_example_shape(logits, axis)} or "
            f"{(logits.shape[axis],)}, got {mask.shape}"
        )
    return mask.astype(bool)
