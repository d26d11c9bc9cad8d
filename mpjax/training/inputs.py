"""What happens to inputs on their way to the model."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Features(NamedTuple):
    """The columns of data that is not images, and the training split's figures that standardise them."""

    names: list[str] | None
    mean: list[float]
    deviation: list[float]

    @classmethod
    def of(cls, rows: np.ndarray, names: tuple[str, ...] | None) -> Self:
        deviation = np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1)
        return cls(list(names) if names else None, rows.mean(0).tolist(), deviation.tolist())


def standardized(inputs: np.ndarray, features: Features | None) -> np.ndarray:
    """Images stay bytes until they are on the device."""
    return inputs if features is None else ((inputs - features.mean) / features.deviation).astype(np.float32)


def scale_pixels(images: Array) -> Array:
    """Bytes as a model sees them in training: floats in [−1, 1]. Any other type is returned as it is."""
    return images.astype(jnp.float32) / 127.5 - 1 if images.dtype == jnp.uint8 else images


def flip_and_crop(key: Array, images: Array) -> Array:
    """Mirror half of (N, H, W, C), and shift each by up to an eighth of its side, reflecting at the edge."""
    count, height, width = images.shape[:3]
    row_key, column_key, flip_key = jax.random.split(key, 3)
    rows, columns = _shifted(row_key, count, height), _shifted(column_key, count, width)
    columns = jnp.where(jax.random.bernoulli(flip_key, shape=(count, 1)), columns[:, ::-1], columns)
    return images[jnp.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]]


def cut_out(key: Array, images: Array, side: int) -> Array:
    """Grey out a square that lies wholly inside each of (N, H, W, C) bytes. A model sees grey as about 0."""

    def band(key: Array, length: int) -> Array:
        offsets = jnp.arange(length) - jax.random.randint(key, (len(images), 1), 0, length - side + 1)
        return (offsets >= 0) & (offsets < side)

    rows, columns = map(band, jax.random.split(key), images.shape[1:3])
    return jnp.where(rows[:, :, None, None] & columns[:, None, :, None], 128, images)


def flip_crop_and_cut_out(key: Array, images: Array, side: int) -> Array:
    crop_key, cut_key = jax.random.split(key)
    return cut_out(cut_key, flip_and_crop(crop_key, images), side)


def _shifted(key: Array, count: int, side: int) -> Array:
    reach = side // 8
    positions = jnp.arange(side) + jax.random.randint(key, (count, 1), -reach, reach + 1)
    return side - 1 - jnp.abs(side - 1 - jnp.abs(positions))
