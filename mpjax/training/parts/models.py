"""The built-in networks. Each has the signature of a user's own, and marks its hidden outputs.

A parameter that is named after a setting receives it. `**shared` takes `rngs`, `dropout` and the start.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax.errors import InputError
from mpjax.nn import Hidden
from mpjax.training.state import Hyperparameter

Layer = Callable[[Array], Array]

# A pooled feature is a maximum over the whole map, so it is large; this keeps the first logits small.
_POOLED_SCALE = 1 / 8
_CIFAR_MEAN, _CIFAR_DEVIATION = np.array([[125.31, 122.95, 113.87], [62.99, 62.09, 66.70]], np.float32)


def max_pool(maps: Array) -> Array:
    return pooling_windows(maps).max(axis=(2, 4))


def pooling_windows(maps: Array) -> Array:
    """Return the 2×2 windows of (N, H, W, C). A side of 1 stays, and an odd side loses its last pixel."""
    count, height, width, channels = maps.shape
    tall, wide = min(2, height), min(2, width)
    rows, columns = height // tall, width // wide
    maps = maps[:, : rows * tall, : columns * wide]
    maps = maps.reshape(count, rows, tall, columns, wide, channels)
    # A maximum's gradient is 0/0 if XLA computes the maps a second time, and rounds them another way.
    return jax.lax.optimization_barrier(maps) if maps.dtype == jnp.bfloat16 else maps


class Convolution(nnx.Module):
    """A same-padded 3×3 convolution and a ReLU. Pooling before the ReLU gives the same for less work."""

    def __init__(
        self, inputs: int, outputs: int, *, pool: bool = False, normalized: bool = False, **options: Any
    ) -> None:
        self.conv = nnx.Conv(inputs, outputs, (3, 3), use_bias=not normalized, **options)
        dtype, rngs = options["dtype"], options["rngs"]
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, dtype=dtype, rngs=rngs) if normalized else None
        self.pool = pool

    def __call__(self, maps: Array) -> Array:
        maps = self.conv(maps)
        if self.pool:
            maps = max_pool(maps)
        if self.norm is not None:
            maps = self.norm(maps)
        return nnx.relu(maps)


class Residual(nnx.Module):
    def __init__(self, channels: int, convolution: Callable[[int, int], Layer]) -> None:
        self.first, self.second = convolution(channels, channels), convolution(channels, channels)

    def __call__(self, maps: Array) -> Array:
        return maps + self.second(self.first(maps))


class Dropout(nnx.Module):
    """`nnx.Dropout`, with the same masks, and a rate that is traced."""

    def __init__(self, rate: float, *, rngs: nnx.Rngs) -> None:
        self.keep = Hyperparameter(jnp.float32(1 - rate))
        self.rngs = rngs.dropout.fork()
        self.deterministic = False

    def __call__(self, maps: Array) -> Array:
        if self.deterministic:
            return maps
        kept = jax.random.bernoulli(self.rngs(), self.keep[...], maps.shape)
        return jnp.where(kept, maps / self.keep[...].astype(maps.dtype), 0)


class Classifier(nnx.Module):
    """Stages, whose outputs are the hidden ones, and a head from the last one's `features` to logits."""

    def __init__(
        self,
        stages: list[list[Layer]],
        features: int,
        classes: int,
        *,
        rngs: nnx.Rngs,
        dropout: float,
        init_std: float | None,
        head_gain: float = 0,
        neck: int | None = None,
        pooled: bool = False,
        uniform: bool = False,
        use_bias: bool = True,
    ) -> None:
        def linear(inputs: int, outputs: int, gain: float) -> nnx.Linear:
            kernel_init = _initializer(init_std, gain, uniform)
            return nnx.Linear(inputs, outputs, use_bias=use_bias, kernel_init=kernel_init, rngs=rngs)

        self.stages = nnx.List([nnx.Sequential(*layers) for layers in stages])
        self.hidden, self.pooled = Hidden(), pooled
        self.dropout: Layer | None = Dropout(dropout, rngs=rngs) if dropout else None
        self.neck = linear(features, neck, gain=2) if neck else None
        # The head starts small. At α > 1 large random logits cost more than none, and the quickest way to be
        # rid of them is to switch off the ReLUs. At zero, a loss that normalises its logits is singular.
        self.head = linear(neck or features, classes, gain=head_gain)

    def __call__(self, maps: Array) -> Array:
        for stage in self.stages:
            maps = self.hidden(stage(maps))
            if self.dropout is not None:
                maps = self.dropout(maps)
        maps = maps.astype(self.head.kernel.dtype)
        if self.pooled:  # the barrier has the same reason as in `pooling_windows`
            maps = jax.lax.optimization_barrier(maps).max(axis=(1, 2)) * _POOLED_SCALE
        features = jax.lax.collapse(maps, 1)
        if self.neck is not None:
            features = nnx.relu(self.neck(features))
        return self.head(features)


def vanilla(
    input_shape: Sequence[int], classes: int, *, width: int = 32, dtype: str = "float32", **shared: Any
) -> Classifier:
    """Return three stages, each of two convolutions and a pooling."""
    widths = [width, 2 * width, 4 * width]
    stages, features = _plain_stages(input_shape, widths, [2, 2, 2], _layer_options(dtype, shared))
    return Classifier(stages, features, classes, **shared)


def vgg16(
    input_shape: Sequence[int], classes: int, *, width: int = 64, dtype: str = "float32", **shared: Any
) -> Classifier:
    """Return the paper's VGG-16, which has no BatchNorm."""
    widths = [width, 2 * width, 4 * width, 8 * width, 8 * width]
    stages, features = _plain_stages(input_shape, widths, [2, 2, 3, 3, 3], _layer_options(dtype, shared))
    return Classifier(stages, features, classes, neck=8 * width, **shared)


def resnet9(
    input_shape: Sequence[int], classes: int, *, width: int = 64, dtype: str = "float32", **shared: Any
) -> Classifier:
    convolution: Any = functools.partial(Convolution, normalized=True, **_layer_options(dtype, shared))
    *_, channels = _image_shape(input_shape)

    def downsample(inputs: int) -> Convolution:
        return convolution(inputs, 2 * inputs, pool=True)

    stages: list[list[Layer]] = [
        [convolution(channels, width), downsample(width), Residual(2 * width, convolution)],
        [downsample(2 * width)],
        [downsample(4 * width), Residual(8 * width, convolution)],
    ]
    return Classifier(stages, 8 * width, classes, pooled=True, **shared)


def cifar10_fast(
    input_shape: Sequence[int], classes: int, *, width: int = 64, dtype: str = "float32", **shared: Any
) -> Classifier:
    """Return David Page's network, the source of `resnet9`. At a `head_gain` of 1/3 it starts as his."""
    if _image_shape(input_shape)[-1] != len(_CIFAR_MEAN):
        raise InputError("cifar10_fast takes colour images; use --model resnet9")
    kernel_init = _initializer(shared["init_std"], gain=1 / 3, uniform=True)
    options = _layer_options(dtype, shared) | {"kernel_init": kernel_init}
    convolution: Any = functools.partial(Convolution, normalized=True, **options)
    stages: list[list[Layer]] = [
        [_standardise, convolution(3, width), convolution(width, 2 * width), max_pool],
        [Residual(2 * width, convolution), convolution(2 * width, 4 * width), max_pool],
        [convolution(4 * width, 8 * width), max_pool, Residual(8 * width, convolution)],
    ]
    return Classifier(stages, 8 * width, classes, pooled=True, uniform=True, use_bias=False, **shared)


def mlp(
    input_shape: Sequence[int],
    classes: int,
    *,
    width: int = 128,
    depth: int = 2,
    dtype: str = "float32",
    **shared: Any,
) -> Classifier:
    if not isinstance(depth, int) or not 0 <= depth <= 64:
        raise InputError(f"mlp's depth must be a whole number from 0 to 64, not {depth!r}")
    sizes = [math.prod(input_shape)] + [width] * depth
    options = _layer_options(dtype, shared)
    stages: list[list[Layer]] = [[_flatten, nnx.Linear(n, width, **options), nnx.relu] for n in sizes[:-1]]
    return Classifier(stages, sizes[-1], classes, **shared)


def linear(
    input_shape: Sequence[int],
    classes: int,
    *,
    rngs: nnx.Rngs,
    init_std: float | None = None,
    head_gain: float = 0,
) -> Classifier:
    features = math.prod(input_shape)
    return Classifier([], features, classes, rngs=rngs, dropout=0, init_std=init_std, head_gain=head_gain)


MODELS: dict[str, Callable[..., nnx.Module]] = {
    "vanilla": vanilla,
    "vgg16": vgg16,
    "resnet9": resnet9,
    "cifar10_fast": cifar10_fast,
    "mlp": mlp,
    "linear": linear,
}


def _plain_stages(
    input_shape: Sequence[int], widths: list[int], depths: list[int], options: dict[str, Any]
) -> tuple[list[list[Layer]], int]:
    """Return stages of convolutions that each end in a pooling, and the size of the last one's output."""
    *sides, channels = _image_shape(input_shape)
    stages: list[list[Layer]] = []
    for width, depth in zip(widths, depths, strict=True):
        stages.append([])
        for layer in range(1, depth + 1):
            stages[-1].append(Convolution(channels, width, pool=layer == depth, **options))
            channels = width
        sides = [max(1, side // 2) for side in sides]
    return stages, channels * math.prod(sides)


def _image_shape(input_shape: Sequence[int]) -> Sequence[int]:
    if len(input_shape) != 3:
        raise InputError(
            f"this model takes images, not inputs of shape {tuple(input_shape)}; use --model mlp"
        )
    return input_shape


def _standardise(images: Array) -> Array:
    """From pixels in [−1, 1] to standard scores, by the statistics of CIFAR-10's channels."""
    return (127.5 * (images + 1) - _CIFAR_MEAN) / _CIFAR_DEVIATION


def _flatten(inputs: Array) -> Array:
    return jax.lax.collapse(inputs, 1)


def _layer_options(dtype: str, shared: dict[str, Any]) -> dict[str, Any]:
    kernel_init = _initializer(shared["init_std"], gain=2)
    return {"dtype": jnp.dtype(dtype), "kernel_init": kernel_init, "rngs": shared["rngs"]}


@functools.cache  # an initialiser is part of a model's graph, and equal graphs share one compiled step
def _initializer(deviation: float | None, gain: float, uniform: bool = False) -> Any:
    def initialize(key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
        """Draw what Flax's initialiser would, without the second that it takes to compile each shape."""
        size = math.prod(shape)
        padded = (max(2**16, 2 ** size.bit_length()),)  # a longer draw begins with the same numbers
        if uniform:
            draw = jax.random.uniform(key, padded, dtype, -math.sqrt(3), math.sqrt(3))
        else:
            draw = jax.random.normal(key, padded, dtype)
        scale = deviation or jnp.sqrt(jnp.array(gain / math.prod(shape[:-1]), dtype))
        return draw[:size].reshape(shape) * scale

    return initialize
