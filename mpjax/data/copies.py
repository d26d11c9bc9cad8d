"""Finds examples that occur more than once, which would make a held-out score too good."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np

_FEW_DISTINCT = 32  # So few distinct examples are bound to repeat.
_BEYOND_CHANCE = 3  # Columns depend on each other, so rows repeat more often than independent ones.


def hashes(inputs: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each example, the same on every machine."""
    digests = (hashlib.sha256(example.tobytes()).digest()[:8] for example in inputs)
    return np.frombuffer(b"".join(digests), "<u8")


def groups(splits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    """Return, for each example of each split, a number that only its copies share.

    Return None where repeats are bound to occur, as among three yes/no features: new data has them too.
    """
    parts = list(splits.values())
    hashed = np.concatenate([hashes(inputs) for inputs in parts])
    _, numbers, sizes = np.unique(hashed, return_inverse=True, return_counts=True)
    if len(sizes) <= min(_FEW_DISTINCT, math.sqrt(len(numbers))):
        return None
    if parts[0].ndim == 2 and len(sizes) < len(numbers):
        by_chance = 1.0
        for column in np.concatenate(parts).T:
            _, counts = np.unique(column, return_counts=True)
            by_chance *= _collision_probability(counts)
        if _collision_probability(sizes) <= _BEYOND_CHANCE * by_chance:
            return None
    ends = np.cumsum([len(inputs) for inputs in parts])
    return dict(zip(splits, np.split(numbers, ends[:-1]), strict=True))


def _collision_probability(counts: np.ndarray) -> float:
    """Return the chance that two examples have the same value, given how many have each."""
    total = counts.sum()
    return float((counts * (counts - 1)).sum() / (total * (total - 1)))
