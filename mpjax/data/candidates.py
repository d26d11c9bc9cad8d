"""Labels that mean "one of these", as boolean masks (N, K)."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from mpjax.data import labels
from mpjax.data.files import composed, listed
from mpjax.errors import InputError

NAME, SEPARATOR = "candidates", "|"
_MOST_CELLS = 2**31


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
    masks, truths = {}, {}
    for role, array in sets.items():
        if array.shape[1:] != (len(names),) or not np.isin(array, (0, 1)).all():
            raise InputError(
                f"the {role} candidates must be booleans of shape (N, {len(names)}), "
                f"not {array.dtype} of shape {array.shape}"
            )
        if not (filled := array.any(axis=1)).all():
            raise InputError(
                f"row {filled.argmin()} of the {role} candidates is an empty set; mend or drop it"
            )
        masks[role] = array.astype(bool)
    for role, y in ys.items():
        flat = labels.flatten(y, f"y_{role}")
        known = names if flat.dtype.kind in "SU" else numbers
        try:
            truths[role] = true_labels(flat.astype(str).tolist(), range(len(flat)), known)
        except InputError as error:
            raise InputError(f"y_{role}: {error}") from None
    return masks, truths, names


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
