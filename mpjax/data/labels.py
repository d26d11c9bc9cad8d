"""Sorts, matches and checks class names, and counts the examples of each class."""

import dataclasses
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpjax.data.dataset import Dataset, with_note
from mpjax.data.files import compose_accents, listed
from mpjax.errors import InputError

MISSING = ("", "nan", "<NA>")

_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_CASE_MATTERS = re.compile(r"(?i:(.)\1*|((.)\3)+)|.?[a-z][A-Z].?")  # A, Aa, AaBb, hId
_INVISIBLE = re.compile(r"[\0\N{ZERO WIDTH SPACE}\N{SOFT HYPHEN}\N{BYTE ORDER MARK}]|\x1b\[[\d;]*m")
_SYMBOL = re.compile(r"[^\W\d]{2}\d*|.{0,3}[a-z][A-Z].{0,2}")  # Co, CO2, SiC: case may tell two apart.
_WHOLE_NUMBER = re.compile(r"0*(\d+)(\.0+)?")
_SLIPS = 2  # Rows with a spelling that is clearly a slip.
_FEW_CLASSES = 20
_STRAY_LABELS = 4
_LONG_TAIL = 10  # The ratio of the largest class to the smallest, from which data counts as long-tailed.


def counts(labels: np.ndarray, classes: int) -> np.ndarray:
    """Count the examples of each class. One that has a set of candidates is shared evenly among them."""
    if labels.ndim == 1:
        return np.bincount(labels, minlength=classes)
    members = labels[labels.any(axis=1)] != 0
    return (members / members.sum(axis=1, keepdims=True)).sum(axis=0)


def is_long_tailed(class_counts: ArrayLike) -> bool:
    """A class of a few stray labels does not count, unless only one other class is left."""
    sizes = np.sort(class_counts)[::-1]
    counted = max(2, np.count_nonzero(sizes > _STRAY_LABELS))
    return bool(sizes[0] >= _LONG_TAIL * sizes[:counted][-1])


def normalise_spelling(name: str) -> str:
    """Remove differences of case and spacing. Single letters and codes like AaBb keep their case."""
    name = _tidy(name)
    if _CASE_MATTERS.fullmatch(name):
        return name
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def loosely(name: str) -> str:
    """Return a spelling in which 01 and 1.0 are 1, as they become on their way through pandas."""
    if not (name.isascii() and name.isdigit()):  # Digits need no normalising, which is slow.
        name = normalise_spelling(name)
    number = _WHOLE_NUMBER.fullmatch(name)
    return number[1] if number else name


def words_of_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Return the word that each spelling stands for. Spellings share one only where that is clearly a slip.

    >>> words_of_spellings({"Iron": 9, "iron ": 9, "Co": 9, "CO": 9, "Ni": 9, "ni": 1})
    {'Iron': 'iron', 'iron ': 'iron', 'Co': 'Co', 'CO': 'CO', 'Ni': 'ni', 'ni': 'ni'}
    """
    words = {text: normalise_spelling(text) for text in counts}
    spellings = Counter(words.values())
    cases = {text: _tidy(text).removesuffix(".") for text, word in words.items() if spellings[word] > 1}
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    for text, case in cases.items():
        rows[words[text]][case] += counts[text]
    for text, case in cases.items():
        common = [other for other, count in rows[words[text]].items() if count > _SLIPS]
        if len(common) > 1 and words[text] != "no" and any(map(_SYMBOL.fullmatch, common)):
            words[text] = case
    return words


class Lookup:
    """Finds a text among names: as it is, or else in the spelling of only one of them."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {_tidy(name): index for index, name in enumerate(names)}
        self._exact |= {name: index for index, name in enumerate(names)}
        self._loose: dict[str, int] = {}
        for index, name in enumerate(names):
            self._loose[loosely(name)] = -1 if loosely(name) in self._loose else index

    def get(self, text: str) -> int:
        """Return the position, or −1."""
        for spelling in (text, _tidy(text).removesuffix("."), normalise_spelling(text)):
            if spelling in self._exact:
                return self._exact[spelling]
        return self._loose.get(loosely(text), -1)


def sort_names(names: Iterable[str]) -> tuple[str, ...]:
    """Sort class names by value if all are integers, so that 10 follows 9, and otherwise by code point."""
    ordered = sorted(names)
    if all(map(_is_integer, ordered)):
        ordered.sort(key=int)
    return tuple(ordered)


def distinct_spellings(counts: Mapping[str, int]) -> tuple[str, ...]:
    """Keep the commonest spelling of each word, and sort them."""
    commonest: dict[str, str] = {}
    words = words_of_spellings(counts)
    for name in sorted(counts, key=lambda name: -counts[name]):
        commonest.setdefault(words[name], name)
    return sort_names(commonest.values())


def check_two_or_more(class_names: Sequence[str]) -> None:
    if len(class_names) < 2:
        raise InputError(f"only one class, {class_names[0]!r}; at least two are needed")


def class_indices(texts: Sequence[str], class_names: Sequence[str], rows: Sequence[int] = ()) -> np.ndarray:
    """Return each label's index in `class_names`, in any spelling. `rows` numbers the labels in errors."""
    lookup = Lookup(class_names)
    index_of = {text: lookup.get(text) for text in dict.fromkeys(texts)}
    for text, index in index_of.items():
        if index < 0:
            cause = f"has the class {text[:40]!r}, which training lacks; it has {listed(class_names)}"
            raise InputError(f"row {rows[texts.index(text)]} {cause}" if len(rows) else cause)
    return np.array([index_of[text] for text in texts], np.int32)


def with_classes(dataset: Dataset, class_names: tuple[str, ...]) -> Dataset:
    """Return the data set with these classes, of which its own are spellings."""
    if dataset.class_names == class_names or dataset.train.has_sets:
        return dataset
    new_index = class_indices(dataset.class_names, class_names)
    parts: dict[str, Any] = {
        split: part._replace(labels=new_index[part.labels]) for split, part in dataset.splits.items()
    }
    return dataclasses.replace(dataset, class_names=class_names, **parts)


def check_none_is_negative(names: Sequence[str]) -> None:
    if all(map(_is_integer, names)) and int(names[0]) < 0 and tuple(names) != ("-1", "1"):
        raise InputError(
            f"the label {names[0]} may mean 'unlabelled'; drop those examples, or number the classes from 0"
        )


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
        if dataset.schema and dataset.label_column:
            check_none_is_negative(names)
        _check_not_a_measurement(names, labels)
    kept = distinct_spellings(dict(zip(names, counts(labels, len(names)).tolist(), strict=True)))
    if len(kept) == len(names):
        return dataset
    if len(kept) < 2:
        raise InputError(f"only one class, spelled {listed(names)}; at least two are needed")
    note = f"took {listed([name for name in names if name not in kept])} as other spellings of classes"
    return with_note(with_classes(dataset, kept), note)


def _tidy(name: str) -> str:
    return " ".join(_INVISIBLE.sub("", compose_accents(name)).split())


def _check_no_label_means_missing(names: Sequence[str]) -> None:
    markers = ["N/A", "n/a", "NaN"]
    if len(names) <= _FEW_CLASSES:  # Among many classes, ? may be a character.
        markers += ["?"]
    are_regions = all(re.fullmatch("[A-Z]{2}", name) for name in names)
    if len(names) > 2 and not are_regions:
        markers += ["NA", "NULL", "null"]
    for name in names:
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
