"""Finds examples that occur more than once, which would make a held-out score too good."""

import hashlib
import math
from collections.abc import Iterable, Mapping

import numpy as np

_FEW_DISTINCT = 32  # So few distinct examples are bound to repeat.
_BEYOND_CHANCE = 3  # Columns depend on each other, so rows repeat more often than independent ones.
_GRIDS = (0.05, 0.01, 1e-3, 1e-4)  # In standard deviations.
_SHIFTS = (0.1, 0.35, 0.6, 0.85)  # Of a grid. A row that rounding moves across a line is found on another.
_APART, _ROOM = 0.99, 4  # The share of distinct rows that a grid must keep apart, even if so much coarser.
_DIRECTIONS = 8  # Of a grid. With one for each column, rounding would move every wide row across some line.
_ROUNDED_OVER_CHANCE = 10  # Rounded copies must outnumber by this factor the rows that are merely close.


def hashes(inputs: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each example, the same on every machine."""
    digests = (hashlib.sha256(example.tobytes()).digest()[:8] for example in inputs)
    return np.frombuffer(b"".join(digests), "<u8")


def group_hashes(names: Iterable[object]) -> np.ndarray:
    digests = (hashlib.sha256(f"group {name}".encode(errors="replace")).digest()[:8] for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def near_hashes(rows: np.ndarray, distinct: int) -> np.ndarray:
    """Return hashes that standardised rows keep when they are saved with fewer digits.

    They are of the cells of the coarsest grid that keeps the `distinct` rows apart.
    """
    points = _projected(rows)
    for grid in _GRIDS:
        if _count(_cell_hashes(points, _ROOM * grid)) >= _APART * distinct:
            return np.concatenate([_cell_hashes(points, grid, shift) for shift in _SHIFTS])
    return np.empty(0, np.uint64)


def are_among(inputs: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return which encoded inputs have one of these `hashes` or `near_hashes`."""
    own = [hashes(inputs)]
    if inputs.ndim == 2:
        points = _projected(inputs)
        own += [_cell_hashes(points, grid, shift) for grid in _GRIDS for shift in _SHIFTS]
    return np.logical_or.reduce(np.isin(own, known))


def joined(numbers: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a number for each example that it shares with its copies, its group, their copies, and so on."""
    from scipy.sparse import coo_array, csgraph  # Slow to import.

    grouped, start = np.flatnonzero(groups), numbers.max() + 1
    ends = numbers[grouped], start + np.unique(groups[grouped], return_inverse=True)[1]
    links = coo_array((np.ones(len(grouped)), ends), shape=(start + len(groups),) * 2)
    return csgraph.connected_components(links, directed=False)[1][numbers]


def numbers(splits: Mapping[str, np.ndarray], *, rounded: bool = True) -> dict[str, np.ndarray] | None:
    """Return, for each example of each split, a number that only its copies share.

    Return None where repeats are bound to occur, as among three yes/no features: new data has them too.
    """
    parts = list(splits.values())
    hashed = np.concatenate([hashes(inputs) for inputs in parts])
    _, numbered, sizes = np.unique(hashed, return_inverse=True, return_counts=True)
    if len(sizes) <= min(_FEW_DISTINCT, math.sqrt(len(numbered))):
        return None
    if parts[0].ndim == 2 and len(sizes) < len(numbered):
        by_chance = 1.0
        for column in np.concatenate(parts).T:
            _, counts = np.unique(column, return_counts=True)
            by_chance *= _collision_probability(counts)
        if _collision_probability(sizes) <= _BEYOND_CHANCE * by_chance:
            return None
    if rounded and parts[0].ndim == 2:
        numbered = _with_rounded_copies(numbered, np.nan_to_num(np.concatenate(parts), copy=False))
    ends = np.cumsum([len(inputs) for inputs in parts])
    return dict(zip(splits, np.split(numbered, ends[:-1]), strict=True))


def _with_rounded_copies(numbered: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Join the rows that agree in their whole numbers, and are far closer in the rest than by chance."""
    is_whole, distinct = (rows == np.rint(rows)).all(axis=0), numbered.max() + 1
    if is_whole.all():
        return numbered
    exact, fractions = _cell_hashes(rows[:, is_whole], grid=1), rows[:, ~is_whole]
    low, high = np.quantile(fractions, [0.01, 0.99], axis=0)
    spread = np.maximum((high - low) / 4, np.abs(high) / 1000)  # A constant may have been rounded too.
    points = _projected((fractions - low) / np.where(spread > 0, spread, fractions.std(axis=0)))
    for grid in _GRIDS:
        cells, wider = (_count(_cell_hashes(points, size) + exact) for size in (grid, _ROOM * grid))
        if distinct - cells <= _ROUNDED_OVER_CHANCE:  # A finer grid would join fewer still.
            break
        if distinct - cells > _ROUNDED_OVER_CHANCE * (cells - wider) and cells > distinct / _ROOM:
            for shift in _SHIFTS:
                numbered = joined(numbered, _cell_hashes(points, grid, shift) + exact)
            break
    return numbered


def _projected(rows: np.ndarray) -> np.ndarray:
    """Return the rows along a few fixed, random directions, which keeps their distances roughly."""
    directions = np.random.RandomState(0).normal(size=(rows.shape[1], _DIRECTIONS))  # It never changes.
    return rows @ directions / math.sqrt(rows.shape[1])


def _cell_hashes(points: np.ndarray, grid: float, shift: float = _SHIFTS[0]) -> np.ndarray:
    """Hash the cell in which each point lies, as the sum of its coordinates times random odd numbers."""
    offset, *factors = hashes(np.arange(points.shape[1] + 1) + grid + shift) | np.uint64(1)
    coordinates = np.floor(points / grid + shift).clip(-1e18, 1e18).astype(np.int64).view(np.uint64)
    return coordinates @ np.array(factors, np.uint64) + offset  # Modulo 2⁶⁴.


def _count(values: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)))) + 1


def _collision_probability(counts: np.ndarray) -> float:
    """Return the chance that two examples have the same value, given how many have each."""
    total = counts.sum()
    return float((counts * (counts - 1)).sum() / (total * (total - 1)))
