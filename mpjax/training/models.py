"""The built-in networks: convolutional stages, then a head."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from mpjax.training import _cpu
from mpjax.training.config import Config

# Each stage's width as a multiple of `--width`, and its number of convolutions.
_PLAIN_STAGES = {"vanilla": [(1, 2), (2, 2), (4, 2)], "vgg16": [(1, 2), (2, 2), (4, 3), (8, 3), (8, 3)]}

# A pooled feature is a maximum over the whole map, so it is large; this keeps the first logits small.
_POOLED_SCALE = 1 / 8


def max_pool(maps: Array) -> Array:
    """2×2 pooling of (N, H, W, C). A side of one pixel stays, and an odd side loses its last pixel."""
    count, height, width, channels = maps.shape
    tall, wide = min(2, height), min(2, width)
    rows, columns = height // tall, width // wide
    maps = maps[:, : rows * tall, : columns * wide]
    windows = maps.reshape(count, rows, tall, columns, wide, channels)
    return (_rounded_once(windows) if maps.dtype == jnp.bfloat16 else windows).max(axis=(2, 4))


def _rounded_once(maps: Array) -> Array:
    """A maximum's gradient is 0/0 if XLA computes the maps a second time, and rounds them another way."""
    return jax.lax.optimization_barrier(maps)


class Convolution(nnx.Module):
    """A same-padded 3×3 convolution and a ReLU. Pooling before the ReLU gives the same for less work."""

    def __init__(
        self, inputs: int, outputs: int, config: Config, rngs: nnx.Rngs, *, pool: bool = False
    ) -> None:
        normalized, dtype = config.model == "resnet9", jnp.dtype(config.dtype)
        kernel_init = _initializer(config.init_std, gain=2)
        self.conv = nnx.Conv(
            inputs, outputs, (3, 3), use_bias=not normalized, dtype=dtype, kernel_init=kernel_init, rngs=rngs
        )
        self.norm = nnx.BatchNorm(outputs, momentum=0.9, dtype=dtype, rngs=rngs) if normalized else None
        self.pool = pool

    def __call__(self, maps: Array) -> Array:
        maps = self.conv(maps)
        maps = max_pool(maps) if self.pool else maps
        return nnx.relu(maps if self.norm is None else self.norm(maps))


class Residual(nnx.Module):
    def __init__(self, channels: int, config: Config, rngs: nnx.Rngs) -> None:
        self.first = Convolution(channels, channels, config, rngs)
        self.second = Convolution(channels, channels, config, rngs)

    def __call__(self, maps: Array) -> Array:
        return maps + self.second(self.first(maps))


class Classifier(nnx.Module):
    """Maps images (N, H, W, C) in [−1, 1] to float32 logits (N, classes)."""

    def __init__(self, config: Config, image_shape: Sequence[int], classes: int, rngs: nnx.Rngs) -> None:
        height, width, channels = image_shape
        assert config.width is not None
        self.residual = config.model == "resnet9"
        self.largest_map = height * width * config.width
        stages = (_residual_stages if self.residual else _plain_stages)(channels, config.width, config, rngs)
        self.stages = nnx.List([nnx.Sequential(*layers) for _, layers in stages])
        self.stage_shapes = tuple(
            (max(1, height >> depth), max(1, width >> depth), outputs)
            for depth, (outputs, _) in enumerate(stages, 1)
        )
        self.dropout = nnx.Dropout(config.dropout, rngs=rngs) if config.dropout else None

        def linear(inputs: int, outputs: int, gain: int) -> nnx.Linear:
            return nnx.Linear(inputs, outputs, kernel_init=_initializer(config.init_std, gain), rngs=rngs)

        features = self.stage_shapes[-1][-1] if self.residual else math.prod(self.stage_shapes[-1])
        self.neck = linear(features, 8 * config.width, gain=2) if config.model == "vgg16" else None
        # The head starts at zero. At α > 1 random logits cost more than none, and the quickest way to be
        # rid of them is to switch off the ReLUs.
        self.head = linear(features if self.neck is None else self.neck.out_features, classes, gain=0)

    def __call__(self, images: Array) -> Array:
        return self.logits_and_stages(images, *self.dropout_masks(len(images)))[0]

    def dropout_masks(self, count: int) -> list[Array]:
        """Drawn apart from their use, so that they do not depend on how a batch is cut."""
        shapes = [(count, *shape) for shape in self.stage_shapes]
        return [] if self.dropout is None else [self.dropout(jnp.ones(shape)) for shape in shapes]

    def logits_and_stages(self, maps: Array, *masks: Array) -> tuple[Array, list[Array]]:
        """The logits, and each stage's output before dropout."""
        outputs = []
        for index, stage in enumerate(self.stages):
            maps = stage(maps)
            outputs.append(maps)
            maps = maps * masks[index].astype(maps.dtype) if masks else maps
        maps = maps.astype(self.head.kernel.dtype)
        if self.residual:
            maps = _rounded_once(maps).max(axis=(1, 2)) * _POOLED_SCALE
        features = jax.lax.collapse(maps, 1)
        return self.head(features if self.neck is None else nnx.relu(self.neck(features))), outputs


def piece_size(model: nnx.Module, batch_size: int) -> int:
    """BatchNorm needs the whole batch at once, and so may a model that is not ours."""
    if isinstance(model, Classifier) and not model.residual:
        return _cpu.piece_size(batch_size, model.largest_map)
    return batch_size


def build_model(config: Config, image_shape: Sequence[int], classes: int) -> Classifier:
    """The network that `config` names, freshly drawn from its seed, for images of shape (H, W, C).

    >>> model = build_model(Config(model="vgg16", width=4), (28, 28, 1), classes=10)
    >>> model(jnp.zeros((2, 28, 28, 1))).shape
    (2, 10)
    """
    return Classifier(config, image_shape, classes, nnx.Rngs(config.seed))


Stage = tuple[int, list[Callable[[Array], Array]]]  # output channels, and layers


def _plain_stages(channels: int, width: int, config: Config, rngs: nnx.Rngs) -> list[Stage]:
    stages: list[Stage] = []
    for multiple, depth in _PLAIN_STAGES[config.model]:
        inputs, channels = [channels] + [multiple * width] * (depth - 1), multiple * width
        pools = [False] * (depth - 1) + [True]
        pairs = zip(inputs, pools, strict=True)
        stages.append((channels, [Convolution(n, channels, config, rngs, pool=pool) for n, pool in pairs]))
    return stages


def _residual_stages(channels: int, width: int, config: Config, rngs: nnx.Rngs) -> list[Stage]:
    def halve(inputs: int) -> Convolution:
        return Convolution(inputs, 2 * inputs, config, rngs, pool=True)

    stem = Convolution(channels, width, config, rngs)
    return [
        (2 * width, [stem, halve(width), Residual(2 * width, config, rngs)]),
        (4 * width, [halve(2 * width)]),
        (8 * width, [halve(4 * width), Residual(8 * width, config, rngs)]),
    ]


@functools.cache  # an initialiser is part of a model's graph, and equal graphs share one compiled step
def _initializer(deviation: float | None, gain: int) -> Any:
    if deviation is not None:
        return nnx.initializers.normal(deviation)
    return nnx.initializers.variance_scaling(gain, "fan_in", "normal")
