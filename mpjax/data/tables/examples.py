"""Reads tables: a column of labels or of candidate sets, and columns of features."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mpjax.data import candidates, labels, naming
from mpjax.data.dataset import Categories, Dataset, Request, Sample, from_splits, held_out, validation_as_test
from mpjax.data.files import StrPath, compose_accents, listed, reading, shown
from mpjax.data.formats import arrays
from mpjax.data.tables import columns, leaks, table_files
from mpjax.errors import InputError

_USUAL_LABEL_COLUMNS = ("label", "class", "target", "y")
_DECIMAL = re.compile(r"[+-]?\d+[.,]\d+([eE][+-]?\d+)?")
_FIX = "save it as CSV in UTF-8, with as many cells in each row as in the header"


def read(path: Path, request: Request) -> Dataset:
    """Read a table, or a folder with one for each split. The training table fixes classes and columns."""
    files = naming.assign_tables(path)
    if "train" not in files:
        raise InputError(f"{shown(path)}: has a {min(files)} table but no train table; add or rename one")
    train = _read_file(files["train"], request)
    with reading(files["train"]):
        if train.sets is None:  # Each row has one label, not a set of candidate labels.
            class_names = labels.sort_names(set(train.labels or ()))
        else:
            class_names = candidates.class_names(train.sets, train.rows)
        labels.check_two_or_more(class_names)
        if request.features is None:  # Columns that the user names are taken on trust.
            train = leaks.drop_identifiers(train)
            leaks.check_no_feature_is_the_label(train, class_names)
    like_train = Request(
        label_column=train.label_column,
        features=train.feature_names,
        shape=train.inputs.shape[1:],
        categories=train.categories,
    )
    parts, true_labels, notes = {}, {}, []
    for split, file in files.items():
        table = train if split == "train" else _read_file(file, like_train, may_lack_labels=True)
        if train.sets is None:
            table = table._replace(sets=None)
        if table.labels is None and table.sets is None:
            notes.append(f"{shown(file.name)}: has no label column; left it out")
            continue
        notes += _notes_on(table, file, path)
        with reading(file):
            parts[split] = candidates.to_split(table, class_names)
            if table.sets is not None and table.labels is not None:
                true_labels[split] = labels.class_indices(table.labels, class_names, table.rows)
                candidates.check_agreement(parts[split].labels, true_labels[split])
    dataset = from_splits(
        parts,
        class_names,
        notes=tuple(notes),
        feature_names=train.feature_names,
        label_column=train.label_column,
        categories=train.categories,
        true_labels=true_labels,
    )
    return validation_as_test(dataset)


def read_sample(path: Path, source: StrPath, request: Request) -> Sample:
    """Read a table, or the held-out one of a folder."""
    if request.shape is not None and len(request.shape) != 1:
        raise InputError(f"{shown(source)}: is a table, but the model takes images of {request.shape}")
    file = held_out(naming.assign_tables(path))
    table = _read_file(file, request)
    count = len(table.feature_names)
    if request.shape is not None and count != request.shape[0]:
        raise InputError(
            f"{shown(file)}: holds {count:,} features a row, but the model takes {request.shape[0]:,}"
        )
    name = source if file == path else file
    return table._replace(names=[f"{name}:{row}" for row in table.rows], notes=_notes_on(table, file, path))


def read_frame(frame: pd.DataFrame, feature_names: Sequence[str], categories: Categories) -> np.ndarray:
    """Return a data frame's features as a trained model takes them."""
    with reading("the data frame"):
        cells = _match_columns(frame.rename(columns=str), feature_names)
        inputs, _ = columns.parse(cells[list(feature_names)], ",", categories)
    return inputs


def _notes_on(table: Sample, file: Path, source: Path) -> tuple[str, ...]:
    return tuple(note if file == source else f"{shown(file.name)}: {note}" for note in table.notes)


def _match_columns(cells: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Rename the columns that differ from `names` only in case. Refuse a table that lacks one of them."""
    for name in names:
        if name not in cells:
            matches = _columns_named(cells.columns, [name])
            if len(matches) == 1:
                cells = cells.rename(columns={matches[0]: name})
    missing = [name for name in names if name not in cells]
    if missing:
        raise InputError(f"lacks the features {listed(missing)}; its columns are {listed(cells.columns)}")
    return cells


def _read_file(path: Path, request: Request, *, may_lack_labels: bool = False) -> Sample:
    """Read the features that the request names, or else all columns but those of labels and sets.

    A request with a `shape` is for a table that follows a training table, and must match it.
    """
    if request.image_size is not None:
        raise InputError(f"{shown(path)}: {arrays.NOT_IMAGES}")
    known_names = [*_USUAL_LABEL_COLUMNS, candidates.NAME, *(request.features or ())]
    if request.label_column is not None:
        label_column = compose_accents(request.label_column.strip())
        request = request._replace(label_column=label_column)
        known_names.append(label_column)
    with reading(path, _FIX):
        file = table_files.read(path, {name.lower() for name in known_names})
        table = _parse(file, request, may_lack_labels)
        if table.labels is None and table.sets is None:
            return table
        return _drop_rows_without_features(table)


def _parse(file: table_files.TableFile, request: Request, may_lack_labels: bool) -> Sample:
    """Choose the columns of labels, sets and features, and parse each."""
    is_training_table = request.shape is None
    if request.label_column in (request.features or ()):
        raise InputError(f"{request.label_column!r} holds the labels; leave it out of --features")
    cells, notes = _match_columns(file.cells, request.features or ()), list(file.notes)
    others = list(cells.columns.difference(request.features or (), sort=False))
    label_columns = _find_label_columns(others, request.label_column)
    if not label_columns and not is_training_table:
        label_columns = _find_label_columns(others, wanted=None)
        if label_columns:
            notes.append(f"has no column {request.label_column!r}: took the labels from {label_columns[0]!r}")
    set_columns = [name for name in _columns_named(others, [candidates.NAME]) if name not in label_columns]

    sets = label_column = None
    if request.labelled:
        if set_columns:
            sets = _read_sets(cells[set_columns[0]], file.separator, is_training_table, notes)
        user_named_labels = is_training_table and request.label_column is not None
        sets_suffice = sets is not None and not user_named_labels
        if label_columns or not (may_lack_labels or sets_suffice):
            label_column = _only_label_column(label_columns, request, others)

    features = request.features
    if features is None:
        features = [name for name in others if name not in label_columns + set_columns]
    if not features:
        raise InputError("has labels but no features; add columns")
    texts = None
    if label_column is not None:
        texts = _read_labels(cells[label_column])
        header_is_data = label_column in texts and math.isfinite(columns.parse_number(features[0]))
        if header_is_data:
            raise InputError(table_files.NO_HEADER)
    known_categories = None if is_training_table else request.categories
    inputs, categories = columns.parse(cells[list(features)], file.separator, known_categories)
    return Sample(
        names=[],
        inputs=inputs,
        feature_names=tuple(features),
        categories=categories,
        labels=texts,
        sets=sets,
        rows=cells.index.tolist(),
        label_column=label_column,
        notes=tuple(notes),
    )


def _drop_rows_without_features(table: Sample) -> Sample:
    """Drop the rows that have only a label. A footnote would otherwise be a class."""
    is_empty = np.isnan(table.inputs).all(axis=1)
    if not is_empty.any():
        return table
    if is_empty.all():
        raise InputError("has no values in its features; fill them in")
    kept = np.flatnonzero(~is_empty).tolist()
    return table._replace(
        inputs=table.inputs[kept],
        labels=None if table.labels is None else [table.labels[index] for index in kept],
        sets=None if table.sets is None else [table.sets[index] for index in kept],
        rows=[table.rows[index] for index in kept],
        notes=(
            *table.notes,
            f"left out the rows that have no features, from row {table.rows[is_empty.argmax()]}",
        ),
    )


def _columns_named(header: Iterable[str], names: Sequence[str]) -> list[str]:
    """Return the columns that have one of the names, in any case."""
    return [column for column in header if column.lower() in map(str.lower, names)]


def _find_label_columns(header: Sequence[str], wanted: str | None) -> list[str]:
    """Return the columns with the wanted name, or with a usual one if none is wanted."""
    if wanted is not None:
        return [wanted] if wanted in header else _columns_named(header, [wanted])
    found = _columns_named(header, _USUAL_LABEL_COLUMNS)
    if _columns_named(header, ["x"]) and len(header) > 2:  # Then `y` may be a coordinate.
        return [name for name in found if name.lower() != "y"]
    return found


def _only_label_column(found: list[str], request: Request, header: Sequence[str]) -> str:
    wanted = request.label_column
    # Only the training table's column is chosen by a flag. Other tables have to follow it.
    by_flag = request.shape is None
    if len(found) > 1:
        fix = "choose one with --label-column" if by_flag else "keep only one"
        raise InputError(f"has several label columns, {listed(found)}; {fix}")
    if not found:
        sought = _USUAL_LABEL_COLUMNS if wanted is None else [wanted]
        cause = f"has no label column named {' or '.join(map(repr, sought))}"
        if not header:
            raise InputError(f"{cause}; add one")
        if _columns_named(header, sought):
            cause = "has a 'y' that may be a coordinate, like its 'x'"
        fix = "Name it with --label-column" if by_flag else f"Rename it {sought[0]!r}"
        raise InputError(f"{cause}; which of {listed(header)} holds the labels? {fix}")
    return found[0]


def _read_labels(column: pd.Series) -> list[str]:
    cells = columns.as_text(column)
    label_of_cell = {
        cell: _whole_decimal_as_integer(compose_accents(cell.strip())) for cell in cells.unique()
    }
    texts = cells.map(label_of_cell)
    is_missing = texts.isin(labels.MISSING)
    if is_missing.any():
        raise InputError(
            f"row {is_missing.idxmax()}, column {column.name!r} has no label; fill it in, or remove the row"
        )
    fractions = [text for text in label_of_cell.values() if _DECIMAL.fullmatch(text)]
    if fractions and all(math.isfinite(columns.parse_number(cell)) for cell in label_of_cell):
        raise InputError(
            f"row {texts.isin(fractions).idxmax()}, column {column.name!r} holds {fractions[0]}; "
            "labels must be whole numbers or words"
        )
    return texts.tolist()


def _read_sets(
    column: pd.Series, separator: str, is_training_table: bool, notes: list[str]
) -> list[str] | None:
    """Return the cells as sets like `cat|dog`, or None for a training column with none. Add to `notes`."""
    sets = []
    for cell in columns.as_text(column):
        members = [_whole_decimal_as_integer(name.strip()) for name in cell.split(candidates.SEPARATOR)]
        sets.append(candidates.SEPARATOR.join(members))
    if not is_training_table:
        return sets
    if any(candidates.SEPARATOR in text for text in sets):
        notes.append(f"took {column.name!r} as sets of labels; true labels only score the test split")
        return sets
    # If sets with another separator were left out, the run would train on the true labels.
    for row, text in columns.as_text(column).str.strip().items():
        is_two_numbers = separator == "," and re.fullmatch(r"\d+,\d\d?", text)  # Elsewhere it is a decimal.
        if is_two_numbers or (re.search(r"[;,\s]", text) and math.isnan(columns.parse_number(text))):
            raise InputError(
                f"row {row}, column {column.name!r} holds {text[:40]!r}; separate a set's classes "
                f"with {candidates.SEPARATOR}, or rename the column if it holds no sets"
            )
    notes.append(f"left out {column.name!r}, which holds no set like a|b")
    return None


def _whole_decimal_as_integer(text: str) -> str:
    """Return "1" for "1.0", as an array's label would be. Other text stays as it is."""
    if _DECIMAL.fullmatch(text) and columns.parse_number(text).is_integer():
        return str(int(columns.parse_number(text)))
    return text
