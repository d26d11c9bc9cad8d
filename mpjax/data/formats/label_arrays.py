"""Reads arrays of labels, candidates and groups, in the forms that people store them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpjax.data import copies
from mpjax.data.dataset import Request, Sample
from mpjax.data.files import compose_accents
from mpjax.data.labels import MISSING, check_none_is_negative, loosely, sort_names
from mpjax.errors import InputError

Names = Sequence[str] | np.ndarray


class RawSplit(NamedTuple):
    """A split's arrays as they were given. Any of them may be None."""

    x: Any
    y: Any = None
    candidates: Any = None
    groups: Any = None


def read(
    splits: Mapping[str, RawSplit], given_names: Names | None, model: Request
) -> tuple[dict[str, Sample], tuple[str, ...], tuple[str, ...] | None]:
    """Return the samples; the class names, if given or numbered by masks; and `Dataset.label_values`."""
    ys = {split: raw.y for split, raw in splits.items() if raw.y is not None}
    widths = {y.shape[1] for y in ys.values() if y.ndim == 2 and y.shape[1] > 1}
    if len(widths) > 1:
        raise InputError(f"the splits' one-hot labels have {sorted(widths)} columns; match them")
    vectors = {split: _to_vector(y, split) for split, y in ys.items()}
    present = sort_names({text for vector in vectors.values() for text in _decode(np.unique(vector))})
    for text in present:
        if text.strip() in MISSING:
            raise InputError(f"y has the missing label {text!r}; drop those examples, or name their class")
    is_numeric = all(vector.dtype.kind == "i" for vector in vectors.values())
    if present and is_numeric and not model.class_names:
        check_none_is_negative(present)

    names = () if given_names is None else _parse_names(given_names)
    stored_labels = tuple(model.label_values or ()) if names == tuple(model.class_names) else ()
    if names and not (stored_labels and set(present) <= set(stored_labels)):
        stored_labels = _stored_labels_of(names, present, is_numeric)
    class_of_label, samples = dict(zip(stored_labels, names, strict=True)), {}
    for split, raw in splits.items():
        sample = Sample([], raw.x, source=f"the {split} split", groups=_group_hashes(raw.groups))
        if split in vectors:
            values, codes = np.unique(vectors[split], return_inverse=True)
            classes = np.array([class_of_label.get(text, text) for text in _decode(values)], object)
            sample = sample._replace(labels=classes[codes].tolist(), rows=range(len(codes)))
        if raw.candidates is not None:
            names = names or _numbered_names(raw.candidates.shape[-1])
            sets = _to_sets(raw.candidates, split, names)
            sample = sample._replace(sets=sets, rows=range(len(sets)))
        samples[split] = sample
    return samples, names, stored_labels or None


def _to_sets(mask: np.ndarray, split: str, names: tuple[str, ...]) -> list[list[str]]:
    if mask.shape[1:] != (len(names),) or not np.isin(mask, (0, 1)).all():
        raise InputError(
            f"the {split} candidates must be booleans of shape (N, {len(names) if mask.ndim == 2 else 'K'}), "
            f"not {mask.dtype} of shape {mask.shape}"
        )
    return [list(itertools.compress(names, row.tolist())) for row in mask]


def _group_hashes(groups: np.ndarray | None) -> np.ndarray | None:
    if groups is None:
        return None
    values, codes = np.unique(groups, axis=0, return_inverse=True)
    return copies.group_hashes(map(loosely, _decode(values)))[codes.ravel()]


def _to_vector(y: np.ndarray, split: str) -> np.ndarray:
    """Return one int64 or string an example, from labels that may be a column or one-hot."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 2 and y.dtype.kind in "biuf":
        if not (np.isin(y, (0, 1)).all() and (np.count_nonzero(y, axis=1) == 1).all()):
            raise InputError(
                f"y_{split} has shape {y.shape} but is not one-hot; "
                "give each example one class, not soft or multiple labels"
            )
        return y.argmax(axis=1)
    if y.ndim != 1:
        raise InputError(f"y_{split} has shape {y.shape}; expected (N,), (N, 1) or one-hot (N, classes)")
    if y.dtype.kind in "SU":
        return y
    if y.dtype.kind not in "biuf":
        raise InputError(f"y_{split} has dtype {y.dtype}; expected whole numbers or strings")
    with np.errstate(invalid="ignore"):
        integers = y.astype(np.int64)
    if (integers != y).any():
        raise InputError(f"y_{split} holds {y[integers != y][0]}; labels must be whole numbers or strings")
    return integers


def _numbered_names(classes: int) -> tuple[str, ...]:
    return tuple(map(str, range(classes)))


def _parse_names(given_names: Names) -> tuple[str, ...]:
    array = np.asarray(given_names)
    if array.ndim != 1:
        raise InputError(f"class_names has shape {array.shape}; expected a list of names")
    names = tuple(_decode(array))
    if len(set(names)) < len(names):
        raise InputError(f"class_names holds {max(names, key=names.count)!r} twice; make the names distinct")
    return names


def _decode(values: np.ndarray) -> list[str]:
    texts = (
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else value for value in values
    )
    return [compose_accents(str(text)) for text in texts]


def _stored_labels_of(names: tuple[str, ...], present: tuple[str, ...], is_numeric: bool) -> tuple[str, ...]:
    """Return the stored label that stands for each class name, given the labels that are present."""
    positions = _numbered_names(len(names))
    if is_numeric and set(present) <= set(positions):
        return positions
    if set(present) <= set(names):
        return names
    if is_numeric and len(present) == len(names) and "0" not in present:
        return present
    expected = positions if is_numeric else names
    unknown = next(label for label in present if label not in expected)
    raise InputError(f"the label {unknown!r} is none of the {len(names)} class names; name every class")
