"""The tricks that are only for a CPU. They change no result beyond rounding.

A whole batch's feature maps overflow the cache, and XLA asks the system afresh for their memory at every
step. So the batch is cut into pieces whose gradients are added up, one after another in the same memory.
The loop is unrolled: inside `lax.scan`, XLA gives convolutions a very slow kernel.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from mpjax.nn import with_hidden
from mpjax.training.criteria import OBJECTIVES
from mpjax.training.models import Classifier, Convolution

_PIECE_VALUES = 2**18  # in a piece's largest feature map
_LANES = 2  # pieces under way at once
_MOST_PIECES = 16  # each is compiled apart

Gradient = Callable[[Any, nnx.Module, Array, Array], Any]  # of a task, a model, inputs and labels


def compiler_options() -> dict[str, str]:
    """XLA's YNNPACK kernels are slower than its Eigen ones on these small convolutions."""
    return {"xla_cpu_experimental_ynn_fusion_type": ""} if jax.default_backend() == "cpu" else {}


def piece_size(model: nnx.Module, shape: tuple[int, ...]) -> int:
    """For a batch of this shape. BatchNorm needs all of it at once, and so may a model that is not ours."""
    first = model.stages[0].layers[0] if type(model) is Classifier and len(model.stages) else None
    if (
        jax.default_backend() != "cpu"
        or jax.device_count() > 1
        or not isinstance(first, Convolution)
        or first.norm
    ):
        return shape[0]
    values = shape[1] * shape[2] * first.conv.out_features
    return min(shape[0], max(_PIECE_VALUES // values, -(-shape[0] // _MOST_PIECES)))


def in_pieces(gradient: Gradient) -> Gradient:
    def mean_over_pieces(task: Any, model: Any, inputs: Array, labels: Array) -> Any:
        count, size = len(inputs), piece_size(model, inputs.shape)
        if size >= count or not _treats_examples_apart(task.loss, model, labels):
            return gradient(task, model, inputs, labels)
        masks = _dropout_masks(model, inputs)
        totals: collections.deque = collections.deque()
        for start in range(0, count, size):
            images, truth, *kept = (batch[start : start + size] for batch in (inputs, labels, *masks))
            total = totals.popleft() if len(totals) == _LANES else None
            if total is not None:
                # Adding this zero makes a piece wait for its lane. Otherwise XLA starts them all at once.
                images += 0 * jnp.asarray(
                    sum(leaf.ravel()[0] for leaf in jax.tree.leaves(total)), images.dtype
                )
            piece = nnx.clone(model)
            piece.dropout = nnx.static(functools.partial(_drop, iter(kept)) if kept else None)
            share = _scaled(gradient(task, piece, images, truth), len(images) / count)
            totals.append(share if total is None else _sum(total, share))
        return functools.reduce(_sum, totals)

    return mean_over_pieces


def _treats_examples_apart(loss: Any, model: Classifier, labels: Array) -> bool:
    """Only a built-in objective with one value an example is known to. Any other sees the whole batch."""
    logits = jnp.zeros((len(labels), model.head.out_features))
    return loss.func in OBJECTIVES.values() and jax.eval_shape(loss, logits, labels).ndim == 1


def _dropout_masks(model: Classifier, inputs: Array) -> list[Array]:
    """Drawn for the whole batch, so that they do not depend on how it is cut."""
    if model.dropout is None:
        return []
    outputs = jax.eval_shape(lambda: with_hidden(nnx.clone(model), inputs)[1])
    return [model.dropout(jnp.ones(output.shape)) for output in outputs]


def _drop(masks: Any, maps: Array) -> Array:
    return maps * next(masks).astype(maps.dtype)


def _sum(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)


def _scaled(tree: Any, factor: float) -> Any:
    return jax.tree.map(lambda leaf: factor * leaf, tree)
