"""CSV and TSV tables: a column of labels, and columns of features."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mpjax.data import labels, sheets
from mpjax.data.dataset import Dataset, Split, validation_as_test
from mpjax.data.files import composed, listed, reading, shown, table_splits
from mpjax.errors import InputError

_LABELS = ("label", "class", "target", "y")
_DECIMAL = re.compile(r"[+-]?\d+[.,]\d+([eE][+-]?\d+)?")


class Table(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray
    """Text; empty if labels were not asked for."""
    rows: list[int]
    feature_names: tuple[str, ...]
    label_column: str | None
    notes: tuple[str, ...]


def read(path: Path, label_column: str | None) -> Dataset:
    """`path` is a table, or a folder with one for each split."""
    paths = table_splits(path)
    if "train" not in paths:
        raise InputError(f"{shown(path)}: has a {min(paths)} table but no train table; add or rename one")
    train = read_file(paths["train"], label_column=label_column)
    tables = {"train": train} | {
        role: read_file(file, train.feature_names, train.label_column, labelled=None)
        for role, file in paths.items()
        if role != "train"
    }
    unlabelled = [role for role, table in tables.items() if table.label_column is None]
    tables = {role: table for role, table in tables.items() if role not in unlabelled}
    counts = Counter(train.labels)
    names = labels.in_order(counts)
    if len(names) < 2:
        raise InputError(f"{shown(paths['train'])}: only one class, {names[0]!r}; at least two are needed")
    parts = {}
    for role, table in tables.items():
        with reading(paths[role]):
            parts[role] = Split(table.inputs, labels.by_name(table.labels, names))
    notes = (*(note for table in tables.values() for note in table.notes), *_doubts(counts))
    notes += tuple(f"{shown(paths[role])}: has no label column; left it out" for role in unlabelled)
    held = parts.get("validation"), parts.get("test")
    return validation_as_test(
        Dataset(parts["train"], *held, names, notes, train.feature_names, train.label_column)
    )


def _doubts(counts: Counter[str]) -> Iterator[str]:
    """Labels are typed by hand, and a slip makes a class."""
    if lone := [name for name, count in counts.items() if count == 1]:
        yield f"these classes have one example each, as a typing slip or a total would: {listed(lone)}"
    folded = Counter(name.casefold() for name in counts)
    if alike := sorted((name for name in counts if folded[name.casefold()] > 1), key=str.casefold):
        yield f"these classes differ only in case: {listed(alike)}"


def read_file(
    path: Path,
    feature_names: Sequence[str] | None = None,
    label_column: str | None = None,
    *,
    labelled: bool | None = True,
) -> Table:
    """The features with the given names, or else every column but the label's.

    With `labelled=None`, labels are read if the table has them.
    """
    wanted = (composed(label_column.strip()),) if label_column is not None else ()
    with reading(path, "save it as CSV in UTF-8, with as many cells in each row as in the header"):
        expected = {name.lower() for name in (*_LABELS, *wanted, *(feature_names or ()))}
        cells, separator, notes = sheets.read(path, expected)
        for name in feature_names or ():
            if name not in cells and len(alike := _named(cells.columns, [name])) == 1:
                cells = cells.rename(columns={alike[0]: name})
        if missing := [name for name in feature_names or () if name not in cells]:
            raise InputError(f"lacks the features {listed(missing)}; its columns are {listed(cells.columns)}")
        others = list(cells.columns.difference(feature_names or (), sort=False))
        found = [name for name in others if name in wanted] or _named(others, wanted or _LABELS)
        if wanted and not found and feature_names and (found := _named(others, _LABELS)):
            notes.append(f"has no column {label_column!r}: took the labels from {found[0]!r}")
        labelled = bool(found) if labelled is None else labelled
        label = _only(found, wanted or _LABELS, cells.columns) if labelled else None
        if feature_names is None:
            feature_names = [name for name in others if name not in found]
            if not feature_names:
                raise InputError("has labels but no features; add columns of numbers")
            if counters := _named(feature_names, ("id", "index")):
                notes.append(f"the column {counters[0]!r} counts as a feature; remove it if it is none")
        inputs = sheets.numbers(cells[list(feature_names)], separator)
        texts = np.array([], str) if label is None else _labels(cells[label])
        if label in set(texts) and math.isfinite(sheets.number(feature_names[0])):
            raise InputError("has data where its header should be; add a row that names the columns")
    noted = tuple(f"{shown(path)}: {note}" for note in notes)
    return Table(inputs, texts, cells.index.tolist(), tuple(feature_names), label, noted)


def _named(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    return [column for column in columns if column.lower() in map(str.lower, names)]


def _only(found: list[str], names: Sequence[str], columns: Sequence[str]) -> str:
    if len(found) > 1:
        raise InputError(f"has several label columns, {listed(found)}; choose one with --label-column")
    if not found:
        raise InputError(
            f"has no label column named {' or '.join(map(repr, names))}: its header is {listed(columns)}; "
            "name one with --label-column"
        )
    return found[0]


def _labels(column: pd.Series) -> np.ndarray:
    """Text as it stands, except that 1.0 is 1, as it is in an array."""
    spelled = {text: _label(composed(text.strip())) for text in column.unique()}
    texts = column.map(spelled)
    if (blank := texts.isin(labels.MISSING)).any():
        raise InputError(
            f"row {blank.idxmax()}, column {column.name!r} has no label; fill it in, or remove the row"
        )
    fractions = [text for text in spelled.values() if _DECIMAL.fullmatch(text)]
    if fractions and all(math.isfinite(sheets.number(text)) for text in spelled):
        raise InputError(
            f"row {texts.isin(fractions).idxmax()}, column {column.name!r} holds {fractions[0]}; "
            "labels must be whole numbers or words"
        )
    return texts.to_numpy(object)


def _label(text: str) -> str:
    whole = _DECIMAL.fullmatch(text) and (value := sheets.number(text)).is_integer()
    return str(int(value)) if whole else text
