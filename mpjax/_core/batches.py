"""The losses' arguments, checked: optax's class axes, labels and masks."""

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np

from mpjax._core.arguments import (
    ArrayLike,
    as_array,
    as_logits,
    check_alpha,
    check_indices,
    check_shapes,
    is_traced,
)

Axes: TypeAlias = int | Sequence[int] | None


def arrays(logits: ArrayLike, labels: ArrayLike, prior_logits: ArrayLike | None) -> tuple[Any, Any, Any]:
    if logits is None or labels is None:
        raise TypeError(f"{'logits' if logits is None else 'labels'} must be an array, got None")
    return as_logits(logits), as_array(labels), as_logits(prior_logits)


def with_indices(logits: Any, labels: Any, alpha: Any, prior_logits: Any, where: Any, axes: Axes) -> tuple:
    """The same arguments, checked, for labels that are class indices."""
    logits, labels, prior_logits = arrays(logits, labels, prior_logits)
    axis, (logits, prior_logits, where) = one_axis(axes, "logits", logits, prior_logits, where)
    alpha = check_alpha(alpha)
    check_batch({"logits": logits, "prior_logits": prior_logits}, alpha, axis)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise TypeError(
            f"labels must be integers, got dtype {labels.dtype}; intersection_loss takes probabilities"
        )
    if labels.shape != example_shape(logits, axis):
        raise ValueError(
            f"logits of shape {logits.shape} need labels of shape {example_shape(logits, axis)}, "
            f"got {labels.shape}"
        )
    where = class_mask(where, logits, axis)
    labels = check_indices(
        "labels", labels, logits.shape[axis], where=None if where is None else where.any(axis)
    )
    return logits, labels, alpha, prior_logits, where, axis


def one_batch(logits: Any, labels: Any, alpha: Any, prior_logits: Any, where: Any) -> tuple:
    """One bound has one α and one prior, and no use for a mask of classes."""
    logits, labels, alpha, prior_logits, mask, _ = with_indices(
        logits, labels, alpha, prior_logits, where, -1
    )
    for name, value, shape in [
        ("alpha", alpha, ()),
        ("prior_logits", prior_logits, logits.shape[-1:]),
        ("where", as_array(where), labels.shape),
    ]:
        if value is not None and value.shape != shape:
            raise ValueError(
                f"logits of shape {logits.shape} need {name} of shape {shape}, got {value.shape}"
            )
    return logits, labels, alpha, prior_logits, np.ones(labels.shape, bool) if mask is None else mask[..., 0]


def one_axis(axis: Axes, name: str, logits: Any, *others: Any) -> tuple[int, list[Any]]:
    """The class axis, counted from the end. Several are merged, in the logits and in arrays of their rank."""
    axes = range(logits.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    places = [operator.index(each) % logits.ndim for each in axes if -logits.ndim <= each < logits.ndim]
    if not places or len(set(places)) < len(axes):
        raise ValueError(f"{name} of shape {logits.shape} have no axis {axis}")
    if len(places) == 1:
        return places[0] - logits.ndim, [logits, *others]
    order = [each for each in range(logits.ndim) if each not in places] + places
    classes = tuple(logits.shape[place] for place in places)

    def merged(array: Any) -> Any:
        array = as_array(array)
        if array is not None and array.ndim == logits.ndim:
            array = array.transpose(order)
            batch = array.shape[: -len(places)]
            numpy = np if isinstance(array, np.ndarray) else jnp
            return numpy.broadcast_to(array, batch + classes).reshape(*batch, math.prod(classes))
        return (
            array.ravel()
            if array is not None and array.shape == classes != example_shape(merged(logits), -1)
            else array
        )

    return -1, [merged(array) for array in (logits, *others)]


def example_shape(logits: Any, axis: int) -> tuple[int, ...]:
    return logits.shape[:axis] + logits.shape[logits.ndim + axis + 1 :]


def check_batch(distributions: dict[str, Any], alpha: Any, axis: int) -> None:
    name, logits = next(iter(distributions.items()))
    examples = example_shape(logits, axis)
    given = {other: array for other, array in distributions.items() if array is not None}
    batches = {
        other: example_shape(array, axis) for other, array in given.items() if array.ndim > logits.ndim
    }
    for other, batch in (batches | {"alpha": alpha.shape}).items():
        # Broadcasting would quietly pair each of its rows with every example.
        if batch == (*examples, 1) and math.prod(batch) not in (0, 1):
            shape = given.get(other, alpha).shape
            raise ValueError(
                f"{name} of shape {logits.shape} got {other} of shape {shape}; drop its axis of size 1"
            )
    check_shapes(distributions, alpha, axis=axis)


def class_mask(where: Any, logits: Any, axis: int) -> Any:
    """The mask with the logits' rank."""
    if where is None:
        return None
    # Under `jit`, reshaping a JAX constant would trace it, and the labels would go unchecked.
    where = as_array(where) if is_traced(where) else np.asarray(where)
    if where.dtype.kind not in "biu":
        raise TypeError(f"where must be a boolean mask, got dtype {where.dtype}")
    if where.shape == example_shape(logits, axis):
        where = where.reshape(*where.shape[: logits.ndim + axis], 1, *where.shape[logits.ndim + axis :])
    elif where.ndim != logits.ndim or any(
        size not in (1, full) for size, full in zip(where.shape, logits.shape, strict=True)
    ):
        raise ValueError(
            f"logits of shape {logits.shape} need `where` of that shape or {example_shape(logits, axis)}, "
            f"got {where.shape}"
        )
    return where.astype(bool)
