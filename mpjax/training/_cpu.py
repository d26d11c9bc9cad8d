"""The tricks that are only for a CPU. They change no result beyond rounding.

A whole batch's feature maps overflow the cache, and XLA asks the system afresh for their memory at every
step. So the batch is cut into pieces whose gradients are added up, one after another in the same memory.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.tree_util import Partial

from mpjax.nn import with_hidden
from mpjax.training.criteria import BUILT_IN
from mpjax.training.models import Classifier, Convolution, windows
from mpjax.training.step import Gradient

_PIECE_VALUES = 2**19  # in a piece's largest feature map


def compiler_options() -> dict[str, str]:
    """XLA's YNNPACK kernels are slower than its Eigen ones on these small convolutions."""
    return {"xla_cpu_experimental_ynn_fusion_type": ""} if jax.default_backend() == "cpu" else {}


def piece_size(model: nnx.Module, shape: tuple[int, ...]) -> int:
    """It divides a batch of this shape. BatchNorm needs the whole, and so may a model that is not ours."""
    first = model.stages[0].layers[0] if type(model) is Classifier and len(model.stages) else None
    alone = jax.default_backend() == "cpu" and jax.device_count() == 1
    if not alone or not isinstance(first, Convolution) or first.norm:
        return shape[0]
    most = max(1, _PIECE_VALUES // (shape[1] * shape[2] * first.conv.out_features))
    return next(size for size in range(min(most, shape[0]), 0, -1) if shape[0] % size == 0)


def in_pieces(gradient: Gradient) -> Gradient:
    def mean_over_pieces(task: Any, model: Any, inputs: Array, labels: Array, *more: Any) -> Any:
        count = len(inputs) // piece_size(model, inputs.shape)
        if count == 1 or task.context is not None:  # features and state are those of the whole batch
            return gradient(task, model, inputs, labels, *more)
        batch = inputs, _dropout_masks(model, inputs), labels
        pieces = jax.tree.map(lambda values: values.reshape(count, -1, *values.shape[1:]), batch)
        tangents = None
        if not _treats_examples_apart(task.loss, model, labels):
            # It sees the whole batch's logits in a first pass. A piece then follows its share of the slope.
            logits = jax.lax.map(lambda piece: _for_piece(model, piece[1])(piece[0]), pieces)
            whole = jax.value_and_grad(
                lambda logits: task.loss(jax.lax.collapse(logits, 0, 2), labels).mean()
            )
            value, slopes = whole(logits)
            tangents = jnp.full(count, value), count * slopes

        def add(total: Any, piece: Any) -> tuple[Any, None]:
            (images, masks, truth), tangent = piece
            part = task if tangent is None else task._replace(loss=Partial(_linear_loss, *tangent))
            share = gradient(part, _for_piece(model, masks), images, truth)
            return jax.tree.map(lambda a, b: a + (b / count).astype(a.dtype), total, share), None

        zeros = jax.tree.map(jnp.zeros_like, (nnx.state(model, nnx.Param), jnp.zeros(3)))
        return jax.lax.scan(add, zeros, (pieces, tangents))[0]

    return mean_over_pieces


def _treats_examples_apart(loss: Any, model: Classifier, labels: Array) -> bool:
    """Only a built-in objective with one value an example is known to."""
    logits = jnp.zeros((len(labels), model.head.out_features))
    return loss.func in BUILT_IN and jax.eval_shape(loss, logits, labels).ndim == 1


def _linear_loss(value: Array, slope: Array, logits: Array, _: Array) -> Array:
    return value + jnp.vdot(slope, logits - jax.lax.stop_gradient(logits))


def _dropout_masks(model: Classifier, inputs: Array) -> list[Array]:
    """Drawn for the whole batch, so that they do not depend on how it is cut."""
    if model.dropout is None:
        return []
    outputs = jax.eval_shape(lambda: with_hidden(nnx.clone(model), inputs)[1])
    return [model.dropout(jnp.ones(output.shape)) for output in outputs]


def _for_piece(model: Classifier, masks: list[Array]) -> Classifier:
    model, kept = nnx.clone(model), iter(masks)
    model.dropout = nnx.static((lambda maps: maps * next(kept).astype(maps.dtype)) if masks else None)
    for stage in model.stages:
        stage.layers = nnx.List([_QuickConvolution(layer) for layer in stage.layers])
    return model


class _QuickConvolution(nnx.Module):
    """A `Convolution`, with derivatives that are written for XLA's quick kernels."""

    def __init__(self, layer: Any) -> None:
        self.conv, self.pool = layer.conv, layer.pool

    def __call__(self, maps: Array) -> Array:
        maps, kernel, bias = (x.astype(self.conv.dtype) for x in (maps, self.conv.kernel, self.conv.bias))
        maps = _convolve(maps, kernel)
        maps = _largest(windows(maps)) if self.pool else maps
        return nnx.relu(_add(maps, bias))


@jax.custom_vjp
def _add(maps: Array, bias: Array) -> Array:
    return maps + bias


def _add_back(_: None, slope: Array) -> tuple[Array, Array]:
    """XLA sums slowly over leading axes, and multiplies quickly."""
    rows = jax.lax.collapse(slope, 0, 3)
    return slope, jnp.ones(len(rows), rows.dtype) @ rows


_add.defvjp(lambda maps, bias: (maps + bias, None), _add_back)


_correlate = functools.partial(
    jax.lax.conv_general_dilated, window_strides=(1, 1), dimension_numbers=("NHWC", "HWIO", "NHWC")
)


@jax.custom_vjp
def _convolve(maps: Array, kernel: Array) -> Array:
    return _correlate(maps, kernel, padding="SAME")


def _convolve_back(saved: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """Autodiff permutes a convolution's axes, and inside a loop XLA then gives it a very slow kernel."""
    maps, kernel = saved
    padded = jnp.pad(maps, [(0, 0), (1, 1), (1, 1), (0, 0)])
    of_kernel = _correlate(padded.swapaxes(0, 3), jnp.moveaxis(slope, 0, 2), padding="VALID")
    return _convolve(slope, kernel[::-1, ::-1].swapaxes(2, 3)), jnp.moveaxis(of_kernel, 0, 2)


_convolve.defvjp(lambda *saved: (_convolve(*saved), saved), _convolve_back)


def _corners(windows: Array) -> list[Array]:
    """XLA vectorises work on these slices, and not a reduction over the windows."""
    return [windows[:, :, i, :, j] for i in range(windows.shape[2]) for j in range(windows.shape[4])]


@jax.custom_vjp
def _largest(windows: Array) -> Array:
    return functools.reduce(jnp.maximum, _corners(windows))


def _largest_back(saved: tuple[Array, Array], slope: Array) -> tuple[Array]:
    windows, largest = saved
    share = slope / sum((corner == largest).astype(slope.dtype) for corner in _corners(windows))
    return (jnp.where(windows == largest[:, :, None, :, None], share[:, :, None, :, None], 0),)


_largest.defvjp(lambda windows: (largest := _largest(windows), (windows, largest)), _largest_back)
