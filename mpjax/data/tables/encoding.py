"""Encodes a table's rows for a network, by the statistics of its training split."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mpjax.data import limits
from mpjax.data.dataset import Categories

SOFT_LIMIT = 10.0  # in standard deviations
_OUTLIER_DISTANCE = 10  # times as far from the median as nine tenths of the values are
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
        with np.errstate(over="ignore"):  # Some rows may have passed through float32.
            low, high = np.fmin.reduce(rows).astype(np.float32), np.fmax.reduce(rows).astype(np.float32)
        deviation[(low == high) & np.isfinite(low) & (low != 0)] = 0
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

    @property
    def is_text(self) -> np.ndarray:
        """Whether each column holds the positions of words."""
        return np.array([name in self.levels for name in self.names or range(len(self.mean))])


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
        scores = clipped_softly(scores, features.limit)
    scores = np.where(np.isnan(scores), 0, scores).astype(np.float32)
    if not features.levels:
        return scores
    is_text = features.is_text
    columns = zip(inputs.T[is_text], features.levels.values(), strict=True)
    one_hot = [column[:, None] == levels for column, levels in columns]
    return np.hstack([scores[:, ~is_text], *one_hot], dtype=np.float32)


def clipped_softly(scores: Any, limit: Any, tanh: Callable = np.tanh) -> Any:
    """Squash values beyond half the limit. Smaller ones stay, as shrinking them would slow learning."""
    half = limit / 2
    inner = scores.clip(-half, half)
    return inner + half * tanh((scores - inner) / half)
