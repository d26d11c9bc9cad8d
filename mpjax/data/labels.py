"""Turns labels, in the forms that people store them, into class indices and class names."""

import dataclasses
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mpjax.data.dataset import Dataset, with_note
from mpjax.data.files import compose_accents, listed
from mpjax.errors import InputError

Names = Sequence[str] | np.ndarray

MISSING = ("", "nan", "<NA>")

_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_CASE_MATTERS = re.compile(r"(?i:(.)\1*|((.)\3)+)|.?[a-z][A-Z].?")  # A, Aa, AaBb, hId
_INVISIBLE = re.compile(r"[\0\N{ZERO WIDTH SPACE}\N{SOFT HYPHEN}\N{BYTE ORDER MARK}]|\x1b\[[\d;]*m")
_FEW_CLASSES = 20
_LONG_TAIL = 10  # The ratio of the largest class to the smallest, from which data counts as long-tailed.


def counts(labels: np.ndarray, classes: int) -> np.ndarray:
    """Count the examples of each class. One that has a set of candidates is shared evenly among them."""
    if labels.ndim == 1:
        return np.bincount(labels, minlength=classes)
    members = labels[labels.any(axis=1)] != 0
    return (members / members.sum(axis=1, keepdims=True)).sum(axis=0)


def is_long_tailed(labels: np.ndarray) -> bool:
    _, sizes = np.unique(labels, return_counts=True)
    return bool(sizes.max() >= _LONG_TAIL * sizes.min())


def normalise_spelling(name: str) -> str:
    """Remove differences of case and spacing. Single letters and codes like AaBb keep their case."""
    name = " ".join(_INVISIBLE.sub("", compose_accents(name)).split())
    if _CASE_MATTERS.fullmatch(name):
        return name
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def sort_names(names: Iterable[str]) -> tuple[str, ...]:
    """Sort class names by value if all are integers, so that 10 follows 9, and otherwise by code point."""
    ordered = sorted(names)
    if all(map(_is_integer, ordered)):
        ordered.sort(key=int)
    return tuple(ordered)


def distinct_spellings(names: Iterable[str]) -> tuple[str, ...]:
    """Keep the first of the names that are spellings of one word, and sort them."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(normalise_spelling(name), name)
    return sort_names(first.values())


def numbered_names(classes: int) -> tuple[str, ...]:
    return tuple(map(str, range(classes)))


def check_two_or_more(class_names: Sequence[str]) -> None:
    if len(class_names) < 2:
        raise InputError(f"only one class, {class_names[0]!r}; at least two are needed")


def class_finder(class_names: Sequence[str]) -> Callable[[str, int | None], int]:
    """Return a function from a label, in any spelling, to its class's index. Its error names the row."""
    exact = {name: index for index, name in enumerate(class_names)}
    normalised = {normalise_spelling(name): index for name, index in exact.items()}

    def index_of(label: str, row: int | None) -> int:
        if label not in exact:
            if normalise_spelling(label) not in normalised:
                cause = f"has the class {label[:40]!r}, which training lacks; it has {listed(class_names)}"
                raise InputError(cause if row is None else f"row {row} {cause}")
            exact[label] = normalised[normalise_spelling(label)]
        return exact[label]

    return index_of


def class_indices(texts: Sequence[str], class_names: Sequence[str], rows: Sequence[int] = ()) -> np.ndarray:
    """Return each label's index in `class_names`. Errors name an example by its number in `rows`."""
    index_of = class_finder(class_names)
    return np.array([index_of(text, row) for text, row in itertools.zip_longest(texts, rows)], np.int32)


def clean_classes(dataset: Dataset) -> Dataset:
    """Merge the spellings of each label into the commonest one, and refuse labels that are not classes."""
    names, labels = dataset.class_names, dataset.train.labels
    if dataset.label_values or dataset.train.has_sets:  # The classes were given, or are merged already.
        return dataset
    for name in names:
        if _SPREADSHEET_ERROR.fullmatch(name):
            raise InputError(f"the label {name!r} is a spreadsheet's error; mend or remove those examples")
        if re.search(r".\|.", name):
            raise InputError(
                f"the label {name!r} names several classes; give each example one, or put such sets "
                "in a column named candidates, and leave out --label-column"
            )
    if dataset.train.inputs.ndim == 2:
        _check_no_label_is_a_gap(names)
        _check_not_a_measurement(names, labels)
    commonest_first = np.argsort(-counts(labels, len(names)), kind="stable")
    kept = distinct_spellings(names[index] for index in commonest_first)
    if len(kept) == len(names):
        return dataset
    if len(kept) < 2:
        raise InputError(f"only one class, spelled {listed(names)}; at least two are needed")
    new_index = class_indices(names, kept)
    parts: dict[str, Any] = {
        role: part._replace(labels=new_index[part.labels]) for role, part in dataset.splits.items()
    }
    note = f"took {listed([name for name in names if name not in kept])} as other spellings of classes"
    return with_note(dataclasses.replace(dataset, class_names=kept, **parts), note)


def _check_no_label_is_a_gap(names: Sequence[str]) -> None:
    words = [name for name in names if not _is_integer(name)]
    gaps = ["N/A", "n/a", "NaN"]
    if len(names) <= _FEW_CLASSES:  # Among many classes, ? may be a character.
        gaps += ["?"]
    if len(words) == 1 and len(names) > 2:  # Among other words, NA may be a region.
        gaps += ["NA", "NULL", "null"]
    for name in words:
        if name in gaps:
            raise InputError(f"the label {name!r} marks a gap; remove those rows, or name their class")


def _check_not_a_measurement(names: Sequence[str], labels: np.ndarray) -> None:
    most_classes = len(labels) / 2
    skips_numbers = all(map(_is_integer, names)) and int(names[-1]) - int(names[0]) >= len(names)
    if skips_numbers and np.bincount(labels).min() == 1:
        most_classes = 2 * math.sqrt(len(labels))
    if len(names) > max(_FEW_CLASSES, most_classes):
        raise InputError(
            f"the labels take {len(names):,} values in {len(labels):,} rows, as a measurement would; "
            "group them into classes"
        )


def _is_integer(name: str) -> bool:
    return name.removeprefix("-").isdecimal()


# The rest reads labels that are stored in arrays. `ys` maps each split's role to its array.


def encode(
    ys: dict[str, np.ndarray], given_names: Names | None
) -> tuple[dict[str, np.ndarray], tuple[str, ...], tuple[str, ...]]:
    """Return each split's class indices, the class names, and the stored label that stands for each class."""
    widths = {y.shape[1] for y in ys.values() if y.ndim == 2 and y.shape[1] > 1}
    if len(widths) > 1:
        raise InputError(
            f"the splits' one-hot labels have {min(widths)} and {max(widths)} columns; match them"
        )
    vectors = {role: to_vector(y, f"y_{role}") for role, y in ys.items()}
    texts, codes = {}, {}
    for role, vector in vectors.items():
        texts[role], codes[role] = _factorize(vector)
        for text in texts[role]:
            if text.strip() in MISSING:
                raise InputError(
                    f"y_{role} has the missing label {text!r}; drop those examples, or name their class"
                )

    names = stored_labels = sort_names(set(texts["train"]))
    check_two_or_more(names)
    is_numeric = vectors["train"].dtype.kind == "i"
    if is_numeric and vectors["train"].min() < 0 and names != ("-1", "1"):
        raise InputError(
            f"y_train has the label {names[0]}, which may mean 'unlabelled'; "
            "drop those examples, or number the classes from 0"
        )
    if given_names is not None:
        names = parse_names(given_names)
        stored_labels = _stored_labels_of(names, stored_labels, is_numeric)

    index_of = {label: index for index, label in enumerate(stored_labels)}
    indices = {}
    for role in ys:
        unknown = [text for text in texts[role] if text not in index_of]
        if unknown:
            raise InputError(
                f"y_{role} has the label {unknown[0]!r}, which y_train lacks; label every split the same way"
            )
        indices[role] = np.array([index_of[text] for text in texts[role]], np.int32)[codes[role]]
    return indices, names, stored_labels


def to_class_names(
    ys: dict[str, np.ndarray], role: str, given_names: Names | None, class_of_label: Mapping[str, str]
) -> list[str]:
    """Return the class name of each example of one split. `class_of_label` is the trained model's."""
    vectors = {split: to_vector(y, f"y_{split}") for split, y in ys.items()}
    texts, codes = _factorize(vectors[role])
    if given_names is not None:
        names = parse_names(given_names)
        present = sort_names({text for vector in vectors.values() for text in _to_texts(np.unique(vector))})
        if names != tuple(class_of_label.values()) or not set(present) <= class_of_label.keys():
            stored_labels = _stored_labels_of(names, present, is_numeric=vectors[role].dtype.kind == "i")
            class_of_label = dict(zip(stored_labels, names, strict=True))
        texts = [class_of_label[text] for text in texts]
    return np.array(texts)[codes].tolist()


def to_vector(y: np.ndarray, name: str) -> np.ndarray:
    """Return one int64 or string an example, from labels that may be a column or one-hot."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 2 and y.dtype.kind in "biuf":
        if not (np.isin(y, (0, 1)).all() and (np.count_nonzero(y, axis=1) == 1).all()):
            raise InputError(
                f"{name} has shape {y.shape} but is not one-hot; "
                "give each example one class, not soft or multiple labels"
            )
        return y.argmax(axis=1)
    if y.ndim != 1:
        raise InputError(f"{name} has shape {y.shape}; expected (N,), (N, 1) or one-hot (N, classes)")
    if y.dtype.kind in "SU":
        return y
    if y.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {y.dtype}; expected whole numbers or strings")
    with np.errstate(invalid="ignore"):
        integers = y.astype(np.int64)
    if (integers != y).any():
        raise InputError(f"{name} holds {y[integers != y][0]}; labels must be whole numbers or strings")
    return integers


def parse_names(given_names: Names) -> tuple[str, ...]:
    """Return the class names that came with some arrays, as distinct strings."""
    array = np.asarray(given_names)
    if array.ndim != 1:
        raise InputError(f"class_names has shape {array.shape}; expected a list of names")
    names = tuple(_to_texts(array))
    if len(set(names)) < len(names):
        raise InputError(f"class_names holds {max(names, key=names.count)!r} twice; make the names distinct")
    return names


def _factorize(vector: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the distinct labels as text, and each example's position among them."""
    values, codes = np.unique(vector, return_inverse=True)
    return _to_texts(values), codes


def _to_texts(values: np.ndarray) -> list[str]:
    texts = (
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else value for value in values
    )
    return [compose_accents(str(text)) for text in texts]


def _stored_labels_of(names: tuple[str, ...], present: tuple[str, ...], is_numeric: bool) -> tuple[str, ...]:
    """Return the stored label that stands for each class name, given the labels that are present."""
    positions = numbered_names(len(names))
    if is_numeric and set(present) <= set(positions):
        return positions
    if set(present) <= set(names):
        return names
    if is_numeric and len(present) == len(names) and "0" not in present:
        return present
    expected = positions if is_numeric else names
    unknown = next(label for label in present if label not in expected)
    raise InputError(f"the label {unknown!r} is none of the {len(names)} class names; name every class")
