"""Tables: a column of labels, and columns of features."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mpjax.data import candidates, columns, labels, sheets
from mpjax.data.columns import Categories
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
    categories: Categories
    label_column: str | None
    notes: tuple[str, ...]
    sets: np.ndarray | None = None
    """Text like `cat|dog`, if the table has candidates and labels were asked for."""


def read(path: Path, label_column: str | None, features: Sequence[str] | None) -> Dataset:
    """`path` is a table, or a folder with one for each split."""
    paths = table_splits(path)
    if "train" not in paths:
        raise InputError(f"{shown(path)}: has a {min(paths)} table but no train table; add or rename one")
    train = read_file(paths["train"], features, label_column)
    has_sets = train.sets is not None
    names = labels.in_order(set(train.labels))
    if train.sets is not None:
        names = candidates.class_names(train.sets.tolist())
        with reading(paths["train"]):
            _sets_and_labels(train, names)  # An empty set is named before classes are counted.
    if len(names) < 2:
        raise InputError(f"{shown(paths['train'])}: only one class, {names[0]!r}; at least two are needed")
    if features is None:
        with reading(paths["train"]):
            train = without_identifiers(train)
            if train.label_column is not None:
                _check_for_copies_of_the_labels(train, names)
            else:
                _check_for_true_labels(train, names)
    parts, truths, notes = {}, {}, []
    for role, file in paths.items():
        table = train
        if role != "train":
            table = read_file(file, train.feature_names, train.label_column, train.categories, labelled=None)
        if table.label_column is None and not (has_sets and table.sets is not None):
            notes.append(f"{shown(file)}: has no label column; left it out")
            continue
        notes += [f"{shown(file)}: {note}" for note in table.notes]
        with reading(file):
            found = _sets_and_labels(table, names) if has_sets else [labels.by_name(table.labels, names)]
        parts[role] = Split(table.inputs, found[0])
        if len(found) == 2:
            truths[role] = found[1]
    dataset = Dataset(
        parts["train"],
        parts.get("validation"),
        parts.get("test"),
        names,
        tuple(notes),
        train.feature_names,
        train.label_column,
        categories=train.categories,
        true_labels=truths,
    )
    return validation_as_test(dataset)


def read_file(
    path: Path,
    feature_names: Sequence[str] | None = None,
    label_column: str | None = None,
    categories: Categories | None = None,
    *,
    labelled: bool | None = True,
) -> Table:
    """The features with the given names, or else every column but the label's.

    `categories` are those of a table that was read before. With `labelled=None`, labels are read if the
    table has them.
    """
    wanted = (composed(label_column.strip()),) if label_column is not None else ()
    with reading(path, "save it as CSV in UTF-8, with as many cells in each row as in the header"):
        expected = {name.lower() for name in (*_LABELS, candidates.NAME, *wanted, *(feature_names or ()))}
        cells, separator, notes = sheets.read(path, expected)
        cells = with_columns(cells, feature_names or ())
        others = list(cells.columns.difference(feature_names or (), sort=False))
        found = [name for name in others if name in wanted] or _named(others, wanted)
        if not wanted:
            found = _usual_labels(others)
        elif not found and categories is not None and (found := _usual_labels(others)):
            notes.append(f"has no column {label_column!r}: took the labels from {found[0]!r}")
        of_sets = [name for name in _named(others, [candidates.NAME]) if name not in found]
        sets = _sets(cells[of_sets[0]]) if of_sets and labelled is not False else None
        if sets is not None and categories is None and candidates.SEPARATOR not in "".join(sets):
            _check_for_other_separators(cells[of_sets[0]], separator)
            sets = None
            notes.append(f"left out {of_sets[0]!r}, which holds no set like a|b")
        elif sets is not None and categories is None:
            notes.append(f"took {of_sets[0]!r} as sets of labels; true labels only score the test split")
        if labelled is None or (sets is not None and (categories is not None or not wanted)):
            labelled = bool(found)
        label = _only(found, wanted or _LABELS, others) if labelled else None
        if feature_names is None:
            feature_names = [name for name in others if name not in (*found, *of_sets)]
        if not feature_names:
            raise InputError("has labels but no features; add columns")
        texts = np.array([], str) if label is None else _labels(cells[label])
        if label in set(texts) and math.isfinite(columns.number(feature_names[0])):
            raise InputError(sheets.NO_HEADER)
        inputs, categories = columns.parse(cells[list(feature_names)], separator, categories)
    is_bare = np.isnan(inputs).all(axis=1)
    if (label is not None or sets is not None) and is_bare.any():  # A footnote would otherwise be a class.
        notes.append(f"left out the rows that have no features, from row {cells.index[is_bare][0]}")
        inputs, cells = inputs[~is_bare], cells[~is_bare]
        texts = texts if label is None else texts[~is_bare]
        sets = None if sets is None else sets[~is_bare]
        if not len(inputs):
            raise InputError(f"{shown(path)}: has only gaps in its features; fill them in")
    return Table(
        inputs, texts, cells.index.tolist(), tuple(feature_names), categories, label, tuple(notes), sets
    )


def with_columns(cells: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The cells, with these columns spelled as given. One that is missing is refused."""
    for name in names:
        if name not in cells and len(alike := _named(cells.columns, [name])) == 1:
            cells = cells.rename(columns={alike[0]: name})
    if missing := [name for name in names if name not in cells]:
        raise InputError(f"lacks the features {listed(missing)}; its columns are {listed(cells.columns)}")
    return cells


def without_identifiers(table: Table) -> Table:
    dropped = columns.identifiers(table.inputs, table.feature_names, table.categories)
    if not dropped:
        return table
    kept = np.isin(table.feature_names, dropped, invert=True)
    if not kept.any():
        raise InputError(f"has only identifiers or free text, {listed(dropped)}; --features names any to use")
    note = f"left out {listed(dropped)}, as identifiers or free text; --features names the columns to use"
    return table._replace(
        inputs=np.ascontiguousarray(table.inputs[:, kept]),
        feature_names=tuple(name for name in table.feature_names if name not in dropped),
        categories={name: words for name, words in table.categories.items() if name not in dropped},
        notes=(*table.notes, note),
    )


def _sets_and_labels(table: Table, names: Sequence[str]) -> list[np.ndarray]:
    """Whichever of the two it has, the sets first."""
    found = [] if table.sets is None else [candidates.from_texts(table.sets.tolist(), table.rows, names)]
    if table.label_column is not None:
        found.append(candidates.true_labels(table.labels.tolist(), table.rows, names))
    if len(found) == 2:
        candidates.check_agreement(*found)
    return found


def _check_for_other_separators(column: pd.Series, separator: str) -> None:
    """Left out, such sets would leave the run to train on the true labels."""
    for row, cell in column.dropna().items():
        text = str(cell).strip()
        is_pair = separator == "," and re.fullmatch(r"\d+,\d\d?", text)  # Elsewhere it is a decimal.
        if is_pair or (re.search(r"[;,\s]", text) and math.isnan(columns.number(text))):
            raise InputError(
                f"row {row}, column {column.name!r} holds {text[:40]!r}; separate a set's classes "
                f"with {candidates.SEPARATOR}, or rename the column if it holds no sets"
            )


def _check_for_true_labels(table: Table, class_names: Sequence[str]) -> None:
    """Among the features of a table that has sets and no label column."""
    (sets,) = _sets_and_labels(table, class_names)
    for name, column in zip(table.feature_names, table.inputs.T, strict=True):
        filled = ~np.isnan(column)
        classes = columns.as_classes(column[filled], table.categories.get(name), class_names)
        if candidates.are_true_labels(classes, sets[filled]):
            raise InputError(
                f"the column {name!r} names one of its row's candidates almost always, as true labels do; "
                "name it with --label-column, or the columns to use with --features"
            )


def _check_for_copies_of_the_labels(table: Table, class_names: Sequence[str]) -> None:
    classes = pd.factorize(np.array([labels.folded(name) for name in class_names]))[0]
    numbers = classes[labels.by_name(table.labels, class_names)]
    for name, column in zip(table.feature_names, table.inputs.T, strict=True):
        if columns.is_copy(column, numbers):
            raise InputError(
                f"the column {name!r} is a copy of the labels, {table.label_column!r}; "
                "remove it, or name the columns to use with --features"
            )


def _named(header: Iterable[str], names: Sequence[str]) -> list[str]:
    return [column for column in header if column.lower() in map(str.lower, names)]


def _usual_labels(header: Sequence[str]) -> list[str]:
    """Beside `x` and other columns, `y` may be a coordinate."""
    is_coordinate = _named(header, ["x"]) and len(header) > 2
    return _named(header, [name for name in _LABELS if name != "y"] if is_coordinate else _LABELS)


def _only(found: list[str], names: Sequence[str], header: Sequence[str]) -> str:
    if len(found) > 1:
        raise InputError(f"has several label columns, {listed(found)}; choose one with --label-column")
    if not found:
        cause = f"has no label column named {' or '.join(map(repr, names))}"
        if _named(header, names):
            cause = "has a 'y' that may be a coordinate, like its 'x'"
        raise InputError(f"{cause}; which of {listed(header)} holds the labels? Name it with --label-column")
    return found[0]


def _labels(column: pd.Series) -> np.ndarray:
    """Text as it stands, except that 1.0 is 1, as it is in an array."""
    column = column.astype(str).where(column.notna(), "")
    spelled = {text: _label(composed(text.strip())) for text in column.unique()}
    texts = column.map(spelled)
    if (blank := texts.isin(labels.MISSING)).any():
        raise InputError(
            f"row {blank.idxmax()}, column {column.name!r} has no label; fill it in, or remove the row"
        )
    fractions = [text for text in spelled.values() if _DECIMAL.fullmatch(text)]
    if fractions and all(math.isfinite(columns.number(text)) for text in spelled):
        raise InputError(
            f"row {texts.isin(fractions).idxmax()}, column {column.name!r} holds {fractions[0]}; "
            "labels must be whole numbers or words"
        )
    return texts.to_numpy(object)


def _sets(column: pd.Series) -> np.ndarray:
    """Their members are spelled as labels are."""
    texts = column.astype(str).where(column.notna(), "")
    members = (text.split(candidates.SEPARATOR) for text in texts)
    return np.array(
        [candidates.SEPARATOR.join(_label(name.strip()) for name in each) for each in members], object
    )


def _label(text: str) -> str:
    whole = _DECIMAL.fullmatch(text) and (value := columns.number(text)).is_integer()
    return str(int(value)) if whole else text
