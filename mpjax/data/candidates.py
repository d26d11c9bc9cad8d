"""Turns sets of candidate labels, which mean "one of these", into boolean masks (N, K)."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mpjax.data import labels
from mpjax.data.dataset import Sample, Split
from mpjax.data.files import compose_accents
from mpjax.errors import InputError

NAME = "candidates"  # Of the column or the array that holds them.
SEPARATOR = "|"
_MAX_MASK_CELLS = 2**31


def class_names(sets: Sequence[str], rows: Sequence[int]) -> tuple[str, ...]:
    """Return the classes in sets like `cat|dog`, each in its commonest spelling."""
    counts = Counter(itertools.chain.from_iterable(map(_members, sets, rows)))
    return labels.distinct_spellings(counts)


def to_split(sample: Sample, names: Sequence[str]) -> Split:
    """Pair a sample's inputs with the mask of its sets if it has any, and otherwise with its labels."""
    if sample.sets is not None:
        return Split(sample.inputs, to_mask(sample.sets, names, sample.rows))
    return Split(sample.inputs, labels.class_indices(sample.labels or (), names, sample.rows))


def to_mask(sets: Sequence[str], names: Sequence[str], rows: Sequence[int]) -> np.ndarray:
    """Return the mask of sets like `cat|dog`. Errors name a set by its number in `rows`."""
    if len(sets) * len(names) > _MAX_MASK_CELLS:
        raise InputError(f"its {len(sets):,} sets name {len(names):,} classes, which is too many to hold")
    members = list(map(_members, sets, rows))
    examples = np.repeat(np.arange(len(sets)), [len(each) for each in members])
    texts = list(itertools.chain.from_iterable(members))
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


def _members(text: str, row: int) -> list[str]:
    names = (compose_accents(name.strip()) for name in text.split(SEPARATOR))
    members = [name for name in names if name not in labels.MISSING]
    if not members:
        raise InputError(f"row {row} has an empty set of candidates; fill it in, or remove the row")
    return members
