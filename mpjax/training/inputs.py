"""Encode tables, and scale and augment images, on their way to the model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax.data import limits
from mpjax.data.images.pixels import MIN_CONTRAST
from mpjax.errors import InputError

Categories = Mapping[str, Sequence[str]]

SOFT_LIMIT = 10.0  # in standard deviations
_OUTLIER_DISTANCE = 10  # times as far from the median as nine tenths of the values are
_ENOUGH_IMAGES = 20  # fewer may all be dark by chance
_MOST_BRIGHTNESS = 4 * 255  # after the gain
_GREY = 128
_ROUNDING = 1e-12  # a relative difference that is only arithmetic's


class Features(NamedTuple):
    """The columns of data that is not images, and the training split's statistics that encode them."""

    names: list[str] | None
    mean: list[float]
    deviation: list[float]
    """0 for a constant column, from which nothing was learnt."""
    limit: float | None = None
    """What standardised values approach, and never pass."""
    categories: Categories = {}  # noqa: RUF012
    """The words of each text column, whose positions the rows hold."""
    levels: Mapping[str, list[int]] = {}
    """The positions that occur in training. Each becomes an input of 0 or 1."""

    @classmethod
    def fit(cls, rows: np.ndarray, names: Sequence[str] | None, categories: Categories) -> Self:
        """Compute the encoding from the training rows."""
        from sklearn.preprocessing import StandardScaler  # slow to import, and images do not need it

        scaler = StandardScaler().fit(np.column_stack([_winsorized(column) for column in rows.T]))
        deviation = np.sqrt(scaler.var_)
        deviation[deviation <= _ROUNDING * np.abs(scaler.mean_)] = 0
        levels = {
            name: np.unique(column[~np.isnan(column)]).astype(int).tolist()
            for name, column in zip(names or (), rows.T, strict=False)
            if name in categories
        }
        listed = list(names) if names else None
        features = cls(listed, scaler.mean_.tolist(), deviation.tolist(), SOFT_LIMIT, categories, levels)
        limits.check_bytes(4 * len(rows) * features.size, "name fewer columns of text with --features")
        return features

    @property
    def size(self) -> int:
        """The number of a model's inputs."""
        return len(self.mean) - len(self.levels) + sum(map(len, self.levels.values()))


def _winsorized(column: np.ndarray) -> np.ndarray:
    """Return the column with its outliers clipped, so that they hardly move its mean and deviation."""
    if np.isnan(column).all():
        return np.zeros_like(column)
    median = np.nanmedian(column)
    distances = np.abs(column - median)
    # Values at the median do not count, or all the others in a sparse column would be outliers.
    apart = distances[distances > _ROUNDING * abs(median)]
    reach = _OUTLIER_DISTANCE * np.quantile(apart, 0.9, method="lower") if len(apart) else 0
    return column.clip(median - reach, median + reach)


def encoded(inputs: np.ndarray, features: Features | None) -> np.ndarray:
    """Return standardised numbers, with missing ones at 0, and then one-hot words. Images stay bytes."""
    if features is None:
        return inputs
    deviation = np.array(features.deviation)
    scores = (inputs - features.mean) / np.where(deviation > 0, deviation, np.inf)
    if features.limit:
        scores = _clipped_softly(scores, features.limit)
    scores = np.where(np.isnan(scores), 0, scores).astype(np.float32)
    if not features.levels:
        return scores
    is_text = np.array([name in features.levels for name in features.names or ()])
    columns = zip(inputs.T[is_text], features.levels.values(), strict=True)
    one_hot = [column[:, None] == levels for column, levels in columns]
    return np.hstack([scores[:, ~is_text], *one_hot], dtype=np.float32)


def _clipped_softly(scores: np.ndarray, limit: float) -> np.ndarray:
    """Squash values beyond half the limit. Smaller ones stay, as shrinking them would slow learning."""
    half = limit / 2
    inner = scores.clip(-half, half)
    return inner + half * np.tanh((scores - inner) / half)


def brightness_gain(inputs: np.ndarray) -> int:
    """Return the factor that brings nearly black images, such as those on 0..16, to a byte's range; or 1."""
    peak = int(inputs.max()) if inputs.ndim == 4 else 0
    return 255 // peak if 0 < peak < MIN_CONTRAST else 1


def brightened(inputs: np.ndarray, gain: int) -> np.ndarray:
    return inputs if gain == 1 else np.minimum(inputs, 255 // gain) * np.uint8(gain)


def check_brightness(inputs: np.ndarray, gain: int, name: str) -> None:
    """Refuse images that are on another scale than the training images, which had this gain."""
    if inputs.ndim == 4 and len(inputs) >= _ENOUGH_IMAGES:
        peak = int(inputs.max()) * gain
        if not MIN_CONTRAST <= peak <= _MOST_BRIGHTNESS:
            cause = "darker" if peak < MIN_CONTRAST else "brighter"
            raise InputError(f"{name} are far {cause} than the training images; scale them the same way")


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
