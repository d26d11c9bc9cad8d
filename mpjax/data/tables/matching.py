"""Holds a table against a schema, and gives its features. Every table passes here, the training table too."""

import numpy as np

from mpjax.data import copies, labels
from mpjax.data.files import listed
from mpjax.data.tables.cells import Cells, RawTable, check_decimal_marks, whole_as_integer
from mpjax.data.tables.evidence import MANY, typical_size
from mpjax.data.tables.schema import Column, Schema
from mpjax.errors import InputError

_FEW = 10  # Words in a column that is unlikely to get new ones, and cells that are too few to judge by.
_RESPELT = 0.05  # The share of the cells whose words may go while as many new ones come.
_OTHER_UNIT = 8  # The factor by which a typical size may differ, once most numbers lie outside the range.


def read_features(
    table: RawTable, schema: Schema, *, may_differ: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Return the features as float64, and notes. A word becomes its position, and a gap or a new word NaN.

    Unless the table `may_differ`, refuse one whose columns are recorded in another way than the schema's.
    """
    missing = [column.name for column in schema.features if len(table.named(column.name)) != 1]
    if missing:
        raise InputError(
            f"lacks the features {listed(missing)}; its columns are {listed(list(table.columns))}"
        )
    columns = [(column, table.columns[table.named(column.name)[0]]) for column in schema.features]
    parts, notes = [_read(column, cells) for column, cells in columns], []
    check_decimal_marks(
        [cells for column, cells in columns if column.role in ("number", "flag")], table.separator
    )
    for (column, cells), values in zip(columns, parts, strict=True):
        if not may_differ:
            notes += _check_words(column, cells, values) if column.words else _check_numbers(column, values)
    return np.column_stack(parts), notes


def read_groups(table: RawTable, schema: Schema) -> np.ndarray | None:
    """Return a hash of each row's group, or 0 for an empty cell; None if there is no such column."""
    names = table.named(schema.name_of("group") or "") if schema.name_of("group") else []
    if not names:
        return None
    cells = table.columns[names[0]]
    codes, texts = cells.distinct
    return np.where(
        cells.is_filled, copies.group_hashes(map(labels.normalise_spelling, texts))[codes], np.uint64(0)
    )


def _read(column: Column, cells: Cells) -> np.ndarray:
    if column.role == "category":
        (codes, texts), position_of = cells.written, labels.Lookup(column.words)
        # A stored run may have 1.0 as a word of its own.
        known = set(column.words)
        words = [text if text in known else whole_as_integer(text) for text in texts]
        positions = np.array([position_of.get(word) for word in words], int)[codes]
        return np.where(positions < 0, np.nan, positions)
    if column.role == "vector":
        if cells.vectors is None or cells.vectors.shape[1] != column.size or np.isinf(cells.vectors).any():
            raise InputError(f"column {cells.name!r} must hold lists of {column.size:,} finite numbers")
        return cells.vectors
    if cells.is_word.any():
        raise InputError(
            f"{cells.place(cells.is_word)}, which is not a plain, finite number; "
            "write it as one, or empty the cell"
        )
    return cells.numbers if column.blank is None else np.where(cells.is_filled, cells.numbers, column.blank)


def _check_words(column: Column, cells: Cells, positions: np.ndarray) -> list[str]:
    is_new, filled = cells.is_filled & np.isnan(positions), int(cells.is_filled.sum())
    if not is_new.any():
        return _check_numbers(column, positions)
    is_gone = ~np.isin(np.arange(len(column.words)), positions)
    shares = np.array(column.shares or [1 / len(column.words)] * len(column.words))
    gone_share, new_share = shares[is_gone & (shares * filled >= _FEW / 2)].sum(), is_new.sum() / filled
    new_words = listed(list(dict.fromkeys(cells.texts[is_new])))
    is_mostly_new = new_share > 0.5 and (filled >= _FEW or len(column.words) <= _FEW)
    if is_mostly_new or min(gone_share, new_share) > _RESPELT:
        gone = listed(
            [word for word, is_missed in zip(column.words, is_gone, strict=True) if is_missed] or column.words
        )
        raise InputError(
            f"column {cells.name!r} holds {new_words} where training had {gone}; spell them alike"
        )
    return [f"{is_new.sum():,} of the rows have a word in {cells.name!r} that training lacked: {new_words}"]


def _check_numbers(column: Column, values: np.ndarray) -> list[str]:
    present = values[~np.isnan(values)]
    if len(values) >= _FEW and not present.size and column.gaps ** len(values) < 1e-6:
        raise InputError(f"column {column.name!r} is empty, and in training it was not; fill it in")
    if column.scale and present.size >= MANY:
        (low, high, known_size), size = column.scale, typical_size(present)
        ratio = max(size / known_size, known_size / size) if size and known_size else 1
        is_outside = np.mean((present < low) | (present > high)) > 0.5
        if low < high and ratio > (_OTHER_UNIT if is_outside else _OTHER_UNIT**3):
            raise InputError(
                f"column {column.name!r} has numbers of about {size:.3g}, where training had about "
                f"{known_size:.3g}; give it in the same unit"
            )
    return []
