"""Scale and augment a batch of images, on its way to the model."""

import jax
import jax.numpy as jnp
from jax import Array

_GREY = 128


def scale_pixels(images: Array) -> Array:
    """Return bytes as a model sees them in training: floats in [−1, 1]. Any other type stays as it is."""
    return images.astype(jnp.float32) / 127.5 - 1 if images.dtype == jnp.uint8 else images


def flip_and_crop(key: Array, images: Array, mirror: bool = True) -> Array:
    """Mirror half of (N, H, W, C), and shift each by up to an eighth of its side, reflecting at the edge."""
    count, height, width = images.shape[:3]
    row_key, column_key, flip_key = jax.random.split(key, 3)
    rows, columns = _shifted_positions(row_key, count, height), _shifted_positions(column_key, count, width)
    flipped = jax.random.bernoulli(flip_key, shape=(count, 1)) & mirror
    columns = jnp.where(flipped, columns[:, ::-1], columns)
    return images[jnp.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]]


def cut_out(key: Array, images: Array, side: int) -> Array:
    """Grey out a square that lies wholly inside each of (N, H, W, C) bytes. A model sees grey as about 0."""

    def band(key: Array, length: int) -> Array:
        offsets = jnp.arange(length) - jax.random.randint(key, (len(images), 1), 0, length - side + 1)
        return (offsets >= 0) & (offsets < side)

    rows, columns = map(band, jax.random.split(key), images.shape[1:3])
    return jnp.where(rows[:, :, None, None] & columns[:, None, :, None], _GREY, images)


def flip_crop_and_cut_out(key: Array, images: Array, side: int, mirror: bool = True) -> Array:
    crop_key, cut_key = jax.random.split(key)
    return cut_out(cut_key, flip_and_crop(crop_key, images, mirror), side)


def _shifted_positions(key: Array, count: int, side: int) -> Array:
    """Return `count` randomly shifted copies of 0..side − 1, reflected where they pass either end."""
    reach = side // 8
    positions = jnp.arange(side) + jax.random.randint(key, (count, 1), -reach, reach + 1)
    return side - 1 - jnp.abs(side - 1 - jnp.abs(positions))
