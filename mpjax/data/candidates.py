"""Turns sets of candidate labels, which mean "one of these", into boolean masks (N, K)."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mpjax.data import labels
from mpjax.errors import InputError

NAME = "candidates"  # Of the column or the array that holds them.
SEPARATOR = "|"
_MAX_MASK_CELLS = 2**31


def class_names(sets: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Return the classes in the sets, each in its commonest spelling."""
    return labels.distinct_spellings(Counter(itertools.chain.from_iterable(sets)))


def to_mask(sets: Sequence[Sequence[str]], names: Sequence[str], rows: Sequence[int]) -> np.ndarray:
    """Errors name a set by its number in `rows`."""
    if len(sets) * len(names) > _MAX_MASK_CELLS:
        raise InputError(f"its {len(sets):,} sets name {len(names):,} classes, which is too many to hold")
    sizes = [len(members) for members in sets]
    if 0 in sizes:
        raise InputError(f"row {rows[sizes.index(0)]} has an empty set of candidates; fill it in, or drop it")
    examples, texts = np.repeat(np.arange(len(sets)), sizes), list(itertools.chain.from_iterable(sets))
    mask = np.zeros((len(sets), len(names)), bool)
    mask[examples, labels.class_indices(texts, names, np.take(rows, examples).tolist())] = True
    return mask


def check_agreement(mask: np.ndarray, true_labels: np.ndarray) -> None:
    outside = np.count_nonzero(~mask[np.arange(len(mask)), true_labels])
    if outside > len(mask) / 2:
        raise InputError(
            f"{outside:,} of the {len(mask):,} true labels lie outside their sets of candidates; "
            "give both the same rows, and name or number their classes alike"
        )
