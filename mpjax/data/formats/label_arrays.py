"""Turns arrays of labels, in the forms that people store them, into class indices, masks or names.

`ys` and `sets` map a split's name to its array of labels, and to its mask of candidates.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mpjax.data import candidates
from mpjax.data.dataset import Request
from mpjax.data.files import compose_accents, reading
from mpjax.data.labels import MISSING, check_none_is_negative, check_two_or_more, class_indices, sort_names
from mpjax.errors import InputError

Names = Sequence[str] | np.ndarray


class Encoded(NamedTuple):
    labels: dict[str, np.ndarray]  # Each split's mask if it has one, and otherwise its class indices.
    class_names: tuple[str, ...]
    label_values: tuple[str, ...]  # The stored label that stands for each class.
    true_labels: dict[str, np.ndarray]  # The class indices of the splits that have a mask too.


def encode(ys: Mapping[str, np.ndarray], given_names: Names | None) -> Encoded:
    widths = {y.shape[1] for y in ys.values() if y.ndim == 2 and y.shape[1] > 1}
    if len(widths) > 1:
        raise InputError(
            f"the splits' one-hot labels have {min(widths)} and {max(widths)} columns; match them"
        )
    vectors = {split: _to_vector(y, split) for split, y in ys.items()}
    texts, codes = {}, {}
    for split, vector in vectors.items():
        texts[split], codes[split] = _factorize(vector)
        for text in texts[split]:
            if text.strip() in MISSING:
                raise InputError(
                    f"y_{split} has the missing label {text!r}; drop those examples, or name their class"
                )

    names = stored_labels = sort_names(set(texts["train"]))
    check_two_or_more(names)
    is_numeric = vectors["train"].dtype.kind == "i"
    if is_numeric:
        with reading("y_train"):
            check_none_is_negative(names)
    if given_names is not None:
        names = _parse_names(given_names)
        stored_labels = _stored_labels_of(names, stored_labels, is_numeric)

    index_of = {label: index for index, label in enumerate(stored_labels)}
    indices = {}
    for split in ys:
        unknown = [text for text in texts[split] if text not in index_of]
        if unknown:
            raise InputError(
                f"y_{split} has the label {unknown[0]!r}, which y_train lacks; label every split the same way"
            )
        indices[split] = np.array([index_of[text] for text in texts[split]], np.int32)[codes[split]]
    return Encoded(indices, names, stored_labels, true_labels={})


def encode_sets(
    sets: Mapping[str, np.ndarray], ys: Mapping[str, np.ndarray], given_names: Names | None
) -> Encoded:
    """Check the masks. A true label is the number of a mask's column, or one of the given names."""
    if "train" not in sets or sets["train"].ndim != 2 or sets["train"].shape[1] < 2:
        raise InputError("candidates must be a boolean array (N, classes), with two classes or more")
    numbers = _numbered_names(sets["train"].shape[1])
    names = numbers if given_names is None else _parse_names(given_names)
    masks = {split: _checked_mask(array, split, len(names)) for split, array in sets.items()}
    indices = {}
    for split, y in ys.items():
        vector = _to_vector(y, split)
        stored_as = names if vector.dtype.kind in "SU" else numbers
        with reading(f"y_{split}"):
            indices[split] = class_indices(vector.astype(str).tolist(), stored_as, range(len(y)))
            if split in masks:
                candidates.check_agreement(masks[split], indices[split])
    return Encoded(indices | masks, names, numbers, {split: indices[split] for split in masks if split in ys})


def to_texts(
    ys: Mapping[str, np.ndarray], split: str, given_names: Names | None, model: Request
) -> list[str]:
    """Return the class name of each example of one split, for a trained model."""
    vectors = {name: _to_vector(y, name) for name, y in ys.items()}
    texts, codes = _factorize(vectors[split])
    if given_names is not None:
        names, stored_labels = _parse_names(given_names), model.label_values or ()
        present = sort_names({text for vector in vectors.values() for text in _decode(np.unique(vector))})
        is_like_training = names == tuple(model.class_names) and set(present) <= set(stored_labels)
        if not is_like_training:
            stored_labels = _stored_labels_of(names, present, is_numeric=vectors[split].dtype.kind == "i")
        class_of_label = dict(zip(stored_labels, names, strict=True))
        texts = [class_of_label[text] for text in texts]
    return np.array(texts, object)[codes].tolist()


def sets_to_texts(array: np.ndarray, split: str, given_names: Names | None) -> list[str]:
    """Return a mask as sets like `cat|dog`. Without names, a class is the number of its column."""
    if array.ndim != 2:
        raise InputError(f"the {split} candidates must be booleans of shape (N, classes), not {array.shape}")
    names = _numbered_names(array.shape[1]) if given_names is None else _parse_names(given_names)
    mask = _checked_mask(array, split, len(names))
    return [candidates.SEPARATOR.join(itertools.compress(names, row)) for row in mask]


def _checked_mask(array: np.ndarray, split: str, classes: int) -> np.ndarray:
    if array.shape[1:] != (classes,) or not np.isin(array, (0, 1)).all():
        raise InputError(
            f"the {split} candidates must be booleans of shape (N, {classes}), "
            f"not {array.dtype} of shape {array.shape}"
        )
    is_empty = ~array.any(axis=1)
    if is_empty.any():
        raise InputError(
            f"row {is_empty.argmax()} of the {split} candidates is an empty set; mend or drop it"
        )
    return array.astype(bool)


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


def _factorize(vector: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the distinct labels as text, and each example's position among them."""
    values, codes = np.unique(vector, return_inverse=True)
    return _decode(values), codes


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
