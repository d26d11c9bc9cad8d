"""Finds examples that occur more than once, which would make a held-out score too good."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np

_FEW_DISTINCT = 32  # So few distinct examples are bound to repeat.
_BEYOND_CHANCE = 3  # Columns depend on each other, so rows repeat more often than independent ones.
_GRIDS = (0.05, 0.01, 1e-3, 1e-4)  # In standard deviations.
_SHIFTS = (0.1, 0.43, 0.77)  # Of a grid. A row that rounding moves across a line of one is found on another.
_APART, _ROOM = 0.99, 4  # The share of distinct rows that a grid must keep apart, even if so much coarser.


def hashes(inputs: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each example, the same on every machine."""
    digests = (hashlib.sha256(example.tobytes()).digest()[:8] for example in inputs)
    return np.frombuffer(b"".join(digests), "<u8")


def group_hashes(names: Iterable[object]) -> np.ndarray:
    return np.concatenate(
        [hashes(np.frombuffer(f"group {name}".encode(errors="replace"), "u1")[None]) for name in names]
    )


def near_hashes(rows: np.ndarray, distinct: int) -> np.ndarray:
    """Return hashes that standardised rows keep when they are saved with fewer digits.

    They are of the cells of the coarsest grid that keeps the `distinct` rows apart.
    """
    for grid in _GRIDS:
        if len(np.unique(_cell_hashes(rows, _ROOM * grid, _SHIFTS[0]))) >= _APART * distinct:
            return np.concatenate([_cell_hashes(rows, grid, shift) for shift in _SHIFTS])
    return np.empty(0, np.uint64)


def are_among(inputs: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return which encoded inputs have one of these `hashes` or `near_hashes`."""
    found = np.isin(hashes(inputs), known)
    for grid, shift in itertools.product(_GRIDS if inputs.ndim == 2 else (), _SHIFTS):
        found |= np.isin(_cell_hashes(inputs, grid, shift), known)
    return found


def joined(numbers: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a number for each example that it shares with its copies, its group, their copies, and so on."""
    from scipy.sparse import coo_array, csgraph  # Slow to import.

    grouped, start = np.flatnonzero(groups), numbers.max() + 1
    ends = numbers[grouped], start + np.unique(groups[grouped], return_inverse=True)[1]
    links = coo_array((np.ones(len(grouped)), ends), shape=(start + len(groups),) * 2)
    return csgraph.connected_components(links, directed=False)[1][numbers]


def numbers(splits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray] | None:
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
    ends = np.cumsum([len(inputs) for inputs in parts])
    return dict(zip(splits, np.split(numbered, ends[:-1]), strict=True))


def _cell_hashes(rows: np.ndarray, grid: float, shift: float) -> np.ndarray:
    factors = hashes(np.arange(rows.shape[1] + 1) + grid + shift) | np.uint64(1)
    cells = np.floor(rows / np.float32(grid) + np.float32(shift)).astype(np.int64).view(np.uint64)
    return cells @ factors[1:] + factors[0]


def _collision_probability(counts: np.ndarray) -> float:
    """Return the chance that two examples have the same value, given how many have each."""
    total = counts.sum()
    return float((counts * (counts - 1)).sum() / (total * (total - 1)))
