"""Labels that mean "one of these", as boolean masks (N, K)."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from mpjax.data import labels
from mpjax.data.files import composed, listed
from mpjax.errors import InputError

NAME, SEPARATOR = "candidates", "|"
_MOST_CELLS = 2**31
_ALMOST_ALWAYS = 0.95
_CLEARLY = 10  # times fewer misses than chance would make


def class_names(texts: Sequence[str]) -> tuple[str, ...]:
    """The classes in sets like `cat|dog`, each in its commonest spelling."""
    commonest: dict[str, str] = {}
    for name, _ in Counter(name for text in texts for name in _members(text)).most_common():
        commonest.setdefault(labels.folded(name), name)
    return labels.in_order(commonest.values())


def from_texts(texts: Sequence[str], rows: Sequence[int], names: Sequence[str]) -> np.ndarray:
    """The mask of sets like `cat|dog`. `rows` are their numbers in a table."""
    if len(texts) * len(names) > _MOST_CELLS:
        raise InputError(f"its {len(texts):,} sets name {len(names):,} classes, which is too many to hold")
    mask, positions = np.zeros((len(texts), len(names)), bool), _positions(names)
    for at, (row, text) in enumerate(zip(rows, texts, strict=True)):
        if not (members := _members(text)):
            raise InputError(f"row {row} has an empty set of candidates; fill it in, or remove the row")
        mask[at, [_position(member, positions, row) for member in members]] = True
    return mask


def true_labels(texts: Sequence[str], rows: Sequence[int], names: Sequence[str]) -> np.ndarray:
    positions = _positions(names)
    return np.array(
        [_position(text, positions, row) for row, text in zip(rows, texts, strict=True)], np.int32
    )


def from_arrays(
    sets: Mapping[str, np.ndarray], ys: Mapping[str, np.ndarray], given: Sequence[str] | np.ndarray | None
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], tuple[str, ...]]:
    """Each split's mask and true labels, where it has them, and the class names.

    A true label is the number of a column, or one of the `given` names.
    """
    if "train" not in sets or sets["train"].ndim != 2 or sets["train"].shape[1] < 2:
        raise InputError("candidates must be a boolean array (N, classes), with two classes or more")
    numbers = tuple(map(str, range(sets["train"].shape[1])))
    names = numbers if given is None else labels.given_names(given)
    masks = {role: _mask(array, role, len(names)) for role, array in sets.items()}
    truths = {}
    for role, y in ys.items():
        flat = labels.flatten(y, f"y_{role}")
        known = names if flat.dtype.kind in "SU" else numbers
        try:
            truths[role] = true_labels(flat.astype(str).tolist(), range(len(flat)), known)
            if role in masks:
                check_agreement(masks[role], truths[role])
        except InputError as error:
            raise InputError(f"y_{role}: {error}") from None
    return masks, truths, names


def as_texts(array: np.ndarray, role: str, given: np.ndarray | None) -> np.ndarray:
    """A stored mask as sets like `cat|dog`. Without `given` names, a class is the number of its column."""
    if array.ndim != 2:
        raise InputError(f"the {role} candidates must be booleans of shape (N, classes), not {array.shape}")
    names = np.arange(array.shape[1]).astype(str) if given is None else np.array(labels.given_names(given))
    return np.array([SEPARATOR.join(names[row]) for row in _mask(array, role, len(names))])


def check_agreement(sets: np.ndarray, truths: np.ndarray) -> None:
    outside = np.count_nonzero(~sets[np.arange(len(sets)), truths])
    if 2 * outside > len(sets):
        raise InputError(
            f"{outside:,} of the {len(sets):,} true labels lie outside their sets of candidates; "
            "give both the same rows, and name or number their classes alike"
        )


def are_true_labels(classes: np.ndarray, sets: np.ndarray) -> bool:
    """Whether they lie in their rows' sets almost always, and not by chance. −1 is no class."""
    rows = np.flatnonzero(classes >= 0)
    hits = int(sets[rows, classes[rows]].sum())
    if not hits or hits < _ALMOST_ALWAYS * len(sets):
        return False
    misses_by_chance = len(sets) - sets.mean(axis=0)[classes[rows]].sum()
    return bool(misses_by_chance >= _CLEARLY * max(1, len(sets) - hits))


def _mask(array: np.ndarray, role: str, classes: int) -> np.ndarray:
    if array.shape[1:] != (classes,) or not np.isin(array, (0, 1)).all():
        raise InputError(
            f"the {role} candidates must be booleans of shape (N, {classes}), "
            f"not {array.dtype} of shape {array.shape}"
        )
    if not (filled := array.any(axis=1)).all():
        raise InputError(f"row {filled.argmin()} of the {role} candidates is an empty set; mend or drop it")
    return array.astype(bool)


def _members(text: str) -> list[str]:
    names = (composed(name.strip()) for name in text.split(SEPARATOR))
    return [name for name in names if name not in labels.MISSING]


def _positions(names: Sequence[str]) -> dict[str, int]:
    exact = {name: position for position, name in enumerate(names)}
    return exact | {labels.folded(name): at for name, at in exact.items() if labels.folded(name) not in exact}


def _position(name: str, positions: dict[str, int], row: int) -> int:
    spelling = name if name in positions else labels.folded(name)
    if spelling not in positions:
        raise InputError(
            f"row {row} has the class {name[:40]!r}, which the training candidates lack; "
            f"they have {listed(list(positions)[: max(positions.values()) + 1])}"
        )
    return positions[spelling]
