"""Turns sets of candidate labels, which mean "one of these", into boolean masks (N, K)."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from mpjax.data import labels
from mpjax.data.dataset import Sample, Split
from mpjax.data.files import compose_accents
from mpjax.errors import InputError

NAME = "candidates"  # Of the column or the array that holds them.
SEPARATOR = "|"
_MAX_MASK_CELLS = 2**31


def class_names(sets: Sequence[str]) -> tuple[str, ...]:
    """Return the classes in sets like `cat|dog`, each in its commonest spelling."""
    counts = Counter(name for text in sets for name in _members(text))
    return labels.distinct_spellings(name for name, _ in counts.most_common())


def to_split(sample: Sample, names: Sequence[str]) -> Split:
    """Pair a sample's inputs with the mask of its sets if it has any, and otherwise with its labels."""
    if sample.sets is not None:
        return Split(sample.inputs, to_mask(sample.sets, names, sample.rows))
    return Split(sample.inputs, labels.class_indices(sample.labels or (), names, sample.rows))


def to_mask(sets: Sequence[str], names: Sequence[str], rows: Sequence[int]) -> np.ndarray:
    """Return the mask of sets like `cat|dog`. Errors name a set by its number in `rows`."""
    if len(sets) * len(names) > _MAX_MASK_CELLS:
        raise InputError(f"its {len(sets):,} sets name {len(names):,} classes, which is too many to hold")
    mask, index_of = np.zeros((len(sets), len(names)), bool), labels.class_finder(names)
    for mask_row, text, row in zip(mask, sets, rows, strict=True):
        members = _members(text)
        if not members:
            raise InputError(f"row {row} has an empty set of candidates; fill it in, or remove the row")
        mask_row[[index_of(member, row) for member in members]] = True
    return mask


def from_arrays(
    sets: Mapping[str, np.ndarray], ys: Mapping[str, np.ndarray], given_names: labels.Names | None
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], tuple[str, ...]]:
    """Return each split's mask and true labels, where it has them, and the class names.

    A true label is the number of a mask's column, or one of the given names.
    """
    if "train" not in sets or sets["train"].ndim != 2 or sets["train"].shape[1] < 2:
        raise InputError("candidates must be a boolean array (N, classes), with two classes or more")
    numbers = labels.numbered_names(sets["train"].shape[1])
    names = numbers if given_names is None else labels.parse_names(given_names)
    masks = {role: _checked_mask(array, role, len(names)) for role, array in sets.items()}
    true_labels = {}
    for role, y in ys.items():
        vector = labels.to_vector(y, f"y_{role}")
        stored_as = names if vector.dtype.kind in "SU" else numbers
        try:
            true_labels[role] = labels.class_indices(vector.astype(str).tolist(), stored_as, range(len(y)))
            if role in masks:
                check_agreement(masks[role], true_labels[role])
        except InputError as error:
            raise InputError(f"y_{role}: {error}") from None
    return masks, true_labels, names


def mask_as_text(array: np.ndarray, role: str, given_names: labels.Names | None) -> list[str]:
    """Return a stored mask as sets like `cat|dog`. Without names, a class is the number of its column."""
    if array.ndim != 2:
        raise InputError(f"the {role} candidates must be booleans of shape (N, classes), not {array.shape}")
    names = labels.numbered_names(array.shape[1]) if given_names is None else labels.parse_names(given_names)
    return [SEPARATOR.join(itertools.compress(names, row)) for row in _checked_mask(array, role, len(names))]


def check_agreement(mask: np.ndarray, true_labels: np.ndarray) -> None:
    outside = np.count_nonzero(~mask[np.arange(len(mask)), true_labels])
    if outside > len(mask) / 2:
        raise InputError(
            f"{outside:,} of the {len(mask):,} true labels lie outside their sets of candidates; "
            "give both the same rows, and name or number their classes alike"
        )


def _checked_mask(array: np.ndarray, role: str, classes: int) -> np.ndarray:
    if array.shape[1:] != (classes,) or not np.isin(array, (0, 1)).all():
        raise InputError(
            f"the {role} candidates must be booleans of shape (N, {classes}), "
            f"not {array.dtype} of shape {array.shape}"
        )
    is_empty = ~array.any(axis=1)
    if is_empty.any():
        raise InputError(f"row {is_empty.argmax()} of the {role} candidates is an empty set; mend or drop it")
    return array.astype(bool)


def _members(text: str) -> list[str]:
    names = (compose_accents(name.strip()) for name in text.split(SEPARATOR))
    return [name for name in names if name not in labels.MISSING]
