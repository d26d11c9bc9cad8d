"""Sorts, matches and checks class names, and counts the examples of each class."""

import dataclasses
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mpjax.data.dataset import Dataset, with_note
from mpjax.data.files import compose_accents, listed
from mpjax.errors import InputError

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


def check_two_or_more(class_names: Sequence[str]) -> None:
    if len(class_names) < 2:
        raise InputError(f"only one class, {class_names[0]!r}; at least two are needed")


def class_indices(texts: Sequence[str], class_names: Sequence[str], rows: Sequence[int] = ()) -> np.ndarray:
    """Return each label's index in `class_names`, in any spelling. `rows` numbers the labels in errors."""
    index_of = {name: index for index, name in enumerate(class_names)}
    index_of_spelling = {normalise_spelling(name): index for name, index in index_of.items()}
    for text in [text for text in dict.fromkeys(texts) if text not in index_of]:
        if normalise_spelling(text) not in index_of_spelling:
            cause = f"has the class {text[:40]!r}, which training lacks; it has {listed(class_names)}"
            raise InputError(f"row {rows[texts.index(text)]} {cause}" if rows else cause)
        index_of[text] = index_of_spelling[normalise_spelling(text)]
    return np.array([index_of[text] for text in texts], np.int32)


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
        _check_no_label_means_missing(names)
        _check_not_a_measurement(names, labels)
    commonest_first = np.argsort(-counts(labels, len(names)), kind="stable")
    kept = distinct_spellings(names[index] for index in commonest_first)
    if len(kept) == len(names):
        return dataset
    if len(kept) < 2:
        raise InputError(f"only one class, spelled {listed(names)}; at least two are needed")
    new_index = class_indices(names, kept)
    parts: dict[str, Any] = {
        split: part._replace(labels=new_index[part.labels]) for split, part in dataset.splits.items()
    }
    note = f"took {listed([name for name in names if name not in kept])} as other spellings of classes"
    return with_note(dataclasses.replace(dataset, class_names=kept, **parts), note)


def _check_no_label_means_missing(names: Sequence[str]) -> None:
    words = [name for name in names if not _is_integer(name)]
    markers = ["N/A", "n/a", "NaN"]
    if len(names) <= _FEW_CLASSES:  # Among many classes, ? may be a character.
        markers += ["?"]
    if len(words) == 1 and len(names) > 2:  # Among other words, NA may be a region.
        markers += ["NA", "NULL", "null"]
    for name in words:
        if name in markers:
            raise InputError(f"the label {name!r} means missing; remove those rows, or name their class")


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
