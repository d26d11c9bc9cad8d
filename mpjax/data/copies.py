"""Examples that stand more than once, which make a held-out score too good."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np

_FEW_STATES = 32
_BEYOND_CHANCE = 3  # Columns depend on each other, so rows meet somewhat more often than independent ones.


def hashes(inputs: np.ndarray) -> np.ndarray:
    """64 bits for each example, the same on every machine."""
    digests = (hashlib.sha256(example.tobytes()).digest()[:8] for example in inputs)
    return np.frombuffer(b"".join(digests), "<u8")


def groups(splits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray] | None:
    """For each example of each split, a number that only its copies share.

    None where repeats are bound to occur, as among three yes/no features: new data would hold them too.
    """
    parts = list(splits.values())
    hashed = np.concatenate([hashes(inputs) for inputs in parts])
    _, numbers, sizes = np.unique(hashed, return_inverse=True, return_counts=True)
    if len(sizes) <= min(_FEW_STATES, math.sqrt(len(numbers))):
        return None
    if parts[0].ndim == 2 and len(sizes) < len(numbers):
        columns = np.concatenate(parts).T
        by_chance = math.prod(_chance_to_meet(np.unique(each, return_counts=True)[1]) for each in columns)
        if _chance_to_meet(sizes) <= _BEYOND_CHANCE * by_chance:
            return None
    ends = np.cumsum([len(inputs) for inputs in parts])
    return dict(zip(splits, np.split(numbers, ends[:-1]), strict=True))


def _chance_to_meet(counts: np.ndarray) -> float:
    """The chance that two examples have the same value, given how many have each."""
    total = counts.sum()
    return float((counts * (counts - 1)).sum() / (total * (total - 1)))
