"""The built-in networks. Each has the signature of a user's own, and marks its hidden outputs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from mpjax.errors import InputError
from mpjax.nn import Hidden, with_hidden
from mpjax.training.state import Setting

Layer = Callable[[Array], Array]

# A pooled feature is a maximum over the whole map, so it is large; this keeps the first logits small.
_POOLED_SCALE = 1 / 8


def max_pool(maps: Array) -> Array:
    return windows(maps).max(axis=(2, 4))


def windows(maps: Array) -> Array:
    """The 2×2 windows of (N, H, W, C). A side of one pixel stays, and an odd side loses its last pixel."""
    count, height, width, channels = maps.shape
    tall, wide = min(2, height), min(2, width)
    rows, columns = height // tall, width // wide
    maps = maps[:, : rows * tall, : columns * wide]
    maps = maps.reshape(count, rows, tall, columns, wide, channels)
    return _rounded_once(maps) if maps.dtype == jnp.bfloat16 else maps


def _rounded_once(maps: Array) -> Array:
    """A maximum's gradient is 0/0 if XLA computes the maps a second time, and rounds them another way."""
    return jax.lax.optimization_barrier(maps)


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
        maps = max_pool(maps) if self.pool else maps
        return nnx.relu(maps if self.norm is None else self.norm(maps))


class Residual(nnx.Module):
    def __init__(self, channels: int, convolution: Callable[[int, int], Layer]) -> None:
        self.first, self.second = convolution(channels, channels), convolution(channels, channels)

    def __call__(self, maps: Array) -> Array:
        return maps + self.second(self.first(maps))


class Dropout(nnx.Module):
    """`nnx.Dropout`, with the same masks, and a rate that is traced."""

    def __init__(self, rate: float, *, rngs: nnx.Rngs) -> None:
        self.keep, self.rngs, self.deterministic = Setting(jnp.float32(1 - rate)), rngs.dropout.fork(), False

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
        neck: int | None = None,
        pooled: bool = False,
    ) -> None:
        def linear(inputs: int, outputs: int, gain: int) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, kernel_init=_initializer(init_std, gain), rngs=rngs)

        self.stages = nnx.List([nnx.Sequential(*layers) for layers in stages])
        self.hidden, self.pooled = Hidden(), pooled
        self.dropout: Layer | None = Dropout(dropout, rngs=rngs) if dropout else None
        self.neck = linear(features, neck, gain=2) if neck else None
        # The head starts at zero. At α > 1 random logits cost more than none, and the quickest way to be
        # rid of them is to switch off the ReLUs.
        self.head = linear(neck or features, classes, gain=0)

    def __call__(self, maps: Array) -> Array:
        for stage in self.stages:
            maps = self.hidden(stage(maps))
            maps = maps if self.dropout is None else self.dropout(maps)
        maps = maps.astype(self.head.kernel.dtype)
        if self.pooled:
            maps = _rounded_once(maps).max(axis=(1, 2)) * _POOLED_SCALE
        features = jax.lax.collapse(maps, 1)
        return self.head(features if self.neck is None else nnx.relu(self.neck(features)))

    def logits_and_stages(self, maps: Array) -> tuple[Array, list[Array]]:
        return with_hidden(self, maps)


def vanilla(
    input_shape: Sequence[int], classes: int, *, width: int = 32, dtype: str = "float32", **shared: Any
) -> Classifier:
    stages, features = _plain_stages(input_shape, width, [(1, 2), (2, 2), (4, 2)], _options(dtype, **shared))
    return Classifier(stages, features, classes, **shared)


def vgg16(
    input_shape: Sequence[int], classes: int, *, width: int = 64, dtype: str = "float32", **shared: Any
) -> Classifier:
    plan = [(1, 2), (2, 2), (4, 3), (8, 3), (8, 3)]
    stages, features = _plain_stages(input_shape, width, plan, _options(dtype, **shared))
    return Classifier(stages, features, classes, neck=8 * width, **shared)


def resnet9(
    input_shape: Sequence[int], classes: int, *, width: int = 64, dtype: str = "float32", **shared: Any
) -> Classifier:
    convolution: Callable[..., Convolution] = functools.partial(
        Convolution, normalized=True, **_options(dtype, **shared)
    )

    def halve(inputs: int) -> Convolution:
        return convolution(inputs, 2 * inputs, pool=True)

    stages: list[list[Layer]] = [
        [convolution(_image(input_shape)[2], width), halve(width), Residual(2 * width, convolution)],
        [halve(2 * width)],
        [halve(4 * width), Residual(8 * width, convolution)],
    ]
    return Classifier(stages, 8 * width, classes, pooled=True, **shared)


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
    sizes, options = [math.prod(input_shape)] + [width] * depth, _options(dtype, **shared)
    stages: list[list[Layer]] = [[_flatten, nnx.Linear(n, width, **options), nnx.relu] for n in sizes[:-1]]
    return Classifier(stages, sizes[-1], classes, **shared)


def linear(
    input_shape: Sequence[int], classes: int, *, rngs: nnx.Rngs, init_std: float | None = None
) -> Classifier:
    return Classifier([], math.prod(input_shape), classes, rngs=rngs, dropout=0, init_std=init_std)


MODELS: dict[str, Callable[..., nnx.Module]] = {
    "vanilla": vanilla,
    "vgg16": vgg16,
    "resnet9": resnet9,
    "mlp": mlp,
    "linear": linear,
}


def _plain_stages(
    input_shape: Sequence[int], width: int, plan: list[tuple[int, int]], options: dict[str, Any]
) -> tuple[list[list[Layer]], int]:
    """`plan` has each stage's width as a multiple, and its number of convolutions. Also the output's size."""
    *sides, channels = _image(input_shape)
    stages: list[list[Layer]] = []
    for multiple, depth in plan:
        inputs, channels = [channels] + [multiple * width] * (depth - 1), multiple * width
        stages.append([Convolution(n, channels, pool=i == depth, **options) for i, n in enumerate(inputs, 1)])
    return stages, channels * math.prod(max(1, side >> len(plan)) for side in sides)


def _image(input_shape: Sequence[int]) -> Sequence[int]:
    if len(input_shape) != 3:
        raise InputError(
            f"this model takes images, not inputs of shape {tuple(input_shape)}; use --model mlp"
        )
    return input_shape


def _flatten(inputs: Array) -> Array:
    return jax.lax.collapse(inputs, 1)


def _options(dtype: str, rngs: nnx.Rngs, dropout: float, init_std: float | None) -> dict[str, Any]:
    return {"dtype": jnp.dtype(dtype), "kernel_init": _initializer(init_std, gain=2), "rngs": rngs}


@functools.cache  # an initialiser is part of a model's graph, and equal graphs share one compiled step
def _initializer(deviation: float | None, gain: int) -> Any:
    def normal(key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
        """As Flax's, which takes a second to compile each shape. A longer draw begins alike."""
        size = math.prod(shape)
        draw = jax.random.normal(key, (max(2**16, 2 ** size.bit_length()),), dtype)[:size].reshape(shape)
        return draw * (deviation or jnp.sqrt(jnp.array(gain / math.prod(shape[:-1]), dtype)))

    return normal
