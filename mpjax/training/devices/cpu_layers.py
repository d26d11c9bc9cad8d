"""The built-in models' convolutional layers, with derivatives that are written for XLA's fast CPU kernels."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from mpjax.training.parts.models import Classifier, Convolution, Residual, pooling_windows


def speed_up(model: Classifier) -> None:
    """Replace the model's layers with fast ones, which share their variables."""

    def fast(layer: Any) -> Any:
        if type(layer) is Residual:
            layer.first, layer.second = fast(layer.first), fast(layer.second)
        return _FastConvolution(layer) if type(layer) is Convolution else layer

    for stage in model.stages:
        stage.layers = nnx.List(map(fast, stage.layers))


class _FastConvolution(nnx.Module):
    def __init__(self, layer: Convolution) -> None:
        self.conv: Any = layer.conv
        self.norm, self.pool = layer.norm, layer.pool

    def __call__(self, maps: Array) -> Array:
        dtype = self.conv.dtype
        maps = _convolve(maps.astype(dtype), self.conv.kernel[...].astype(dtype))
        if self.pool:
            maps = _window_max(pooling_windows(maps))
        if self.norm is None:
            return nnx.relu(_add_bias(maps, self.conv.bias[...].astype(dtype)))
        return nnx.relu(self.norm(maps) if self.norm.use_running_average else _batch_norm(self.norm, maps))


def _channel_sums(maps: Array) -> Array:
    """Sum by a matrix product, because XLA sums slowly over leading axes."""
    rows = jax.lax.collapse(maps, 0, 3)
    return jnp.ones(len(rows), rows.dtype) @ rows


def _channel_means(maps: Array) -> Array:
    return _channel_sums(maps) / maps[..., 0].size


def _batch_norm(norm: Any, maps: Array) -> Array:
    """Do what the `nnx.BatchNorm` does in training."""
    wide = maps.astype(jnp.float32)
    fixed = jax.lax.stop_gradient(wide)
    mean = _channel_means(fixed)
    variance = _channel_means(jnp.square(fixed - mean))
    for running, value in [(norm.mean, mean), (norm.var, variance)]:
        running[...] = norm.momentum * running[...] + (1 - norm.momentum) * value
    precision = jax.lax.rsqrt(variance + norm.epsilon)
    return _standardise(wide, mean, precision, norm.scale[...], norm.bias[...]).astype(maps.dtype)


@jax.custom_vjp
def _standardise(maps: Array, mean: Array, precision: Array, scale: Array, bias: Array) -> Array:
    """The derivative in the maps includes their part in the mean and the precision."""
    return (maps - mean) * (precision * scale) + bias


def _standardise_backward(saved: tuple[Array, ...], cotangent: Array) -> tuple[Array | None, ...]:
    maps, mean, precision, scale, _ = saved
    scores, count = (maps - mean) * precision, maps[..., 0].size
    of_scale, of_bias = _channel_sums(cotangent * scores), _channel_sums(cotangent)
    of_maps = precision * scale * (cotangent - of_bias / count - scores * (of_scale / count))
    return of_maps, None, None, of_scale, of_bias


_standardise.defvjp(lambda *arguments: (_standardise(*arguments), arguments), _standardise_backward)


@jax.custom_vjp
def _add_bias(maps: Array, bias: Array) -> Array:
    return maps + bias


_add_bias.defvjp(
    lambda maps, bias: (maps + bias, None), lambda _, cotangent: (cotangent, _channel_sums(cotangent))
)

_correlate = functools.partial(
    jax.lax.conv_general_dilated, window_strides=(1, 1), dimension_numbers=("NHWC", "HWIO", "NHWC")
)


@jax.custom_vjp
def _convolve(maps: Array, kernel: Array) -> Array:
    return _correlate(maps, kernel, padding="SAME")


def _convolve_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """Keep the usual axis order. Autodiff permutes it, and in a loop XLA then picks a very slow kernel."""
    maps, kernel = saved
    of_kernel = _correlate(maps.swapaxes(0, 3), jnp.moveaxis(cotangent, 0, 2), padding=[(1, 1), (1, 1)])
    of_maps = _convolve(cotangent, kernel[::-1, ::-1].swapaxes(2, 3))
    return of_maps, jnp.moveaxis(of_kernel, 0, 2)


_convolve.defvjp(lambda maps, kernel: (_convolve(maps, kernel), (maps, kernel)), _convolve_backward)


def _corners(windows: Array) -> list[Array]:
    """Return each corner of all windows. XLA vectorises work on these slices, and not a reduction."""
    return [windows[:, :, i, :, j] for i in range(windows.shape[2]) for j in range(windows.shape[4])]


@jax.custom_vjp
def _window_max(windows: Array) -> Array:
    return functools.reduce(jnp.maximum, _corners(windows))


def _window_max_forward(windows: Array) -> tuple[Array, tuple[Array, Array]]:
    largest = _window_max(windows)
    return largest, (windows, largest)


def _window_max_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array]:
    windows, largest = saved
    ties = sum((corner == largest).astype(cotangent.dtype) for corner in _corners(windows))
    share = cotangent / ties
    return (jnp.where(windows == largest[:, :, None, :, None], share[:, :, None, :, None], 0),)


_window_max.defvjp(_window_max_forward, _window_max_backward)
