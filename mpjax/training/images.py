"""What happens to a batch of images on the device."""

import jax
import jax.numpy as jnp
from jax import Array


def to_inputs(images: Array) -> Array:
    """Bytes become floats in [−1, 1]. Any other type is taken as it is."""
    return images.astype(jnp.float32) / 127.5 - 1 if images.dtype == jnp.uint8 else images


def flip_and_crop(key: Array, images: Array) -> Array:
    """Mirror half of (N, H, W, C), and shift each by up to an eighth of its side, reflecting at the edge."""
    count, height, width = images.shape[:3]
    row_key, column_key, flip_key = jax.random.split(key, 3)
    rows, columns = _shifted(row_key, count, height), _shifted(column_key, count, width)
    columns = jnp.where(jax.random.bernoulli(flip_key, shape=(count, 1)), columns[:, ::-1], columns)
    return images[jnp.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]]


def _shifted(key: Array, count: int, side: int) -> Array:
    reach = side // 8
    positions = jnp.arange(side) + jax.random.randint(key, (count, 1), -reach, reach + 1)
    return side - 1 - jnp.abs(side - 1 - jnp.abs(positions))
