"""Holds a table against a schema, and gives its features. Every table passes here, the training table too."""

import re

import numpy as np
from scipy import special

from mpjax.data import copies, labels
from mpjax.data.files import listed
from mpjax.data.naming import snake_case
from mpjax.data.tables import evidence
from mpjax.data.tables.cells import Cells, RawTable, check_decimal_marks, whole_as_integer
from mpjax.data.tables.schema import Column, Schema
from mpjax.errors import InputError

_FEW = 10  # Cells that are too few to judge by.
_NO_CHANCE = 1e-6
_STRAY = 0.05  # The share of the cells that may hold a stray word or number.
_MOST_NEW_WORDS = 0.2  # The share of the cells that may hold new words, beyond what training leads to expect.
_TIME = re.compile(r"(.*_)?(year|quarter|month|week|day|date|hour|time|timestamp)(_.*)?")  # It may go on.
_FIX = "record it as in training, or train without it"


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
    if not may_differ:
        for (column, cells), values in zip(columns, parts, strict=True):
            numbers = np.linalg.norm(values, axis=1) if column.role == "vector" else values
            _check_gaps(column, cells.is_filled if column.words else ~np.isnan(numbers))
            _check_numbers(column, numbers[~np.isnan(numbers)])
            notes += _check_words(column, cells, values) if column.words else []
    return np.column_stack(parts), notes


def read_groups(table: RawTable, schema: Schema) -> np.ndarray | None:
    """Return a hash of each row's group, or 0 for an empty cell; None if there is no such column."""
    group = schema.name_of("group")
    if group is None:
        return None
    names = table.named(group) or [name for name in table.columns if snake_case(name) == snake_case(group)]
    if not names:
        return None
    codes, texts = table.columns[names[0]].distinct
    hashes = copies.group_hashes(map(labels.loosely, texts))[codes]
    return np.where(table.columns[names[0]].is_filled, hashes, np.uint64(0))


def _read(column: Column, cells: Cells) -> np.ndarray:
    if column.role == "category":
        (codes, texts), position_of = cells.written, labels.Lookup(column.words)
        # A stored run may have 1.0 as a word of its own.
        known = set(column.words)
        words = [text if text in known else whole_as_integer(text) for text in texts]
        positions = np.array([position_of.get(word) for word in words], int)[codes]
        return np.where(positions < 0, np.nan, positions)
    if column.role == "vector":
        if not cells.is_filled.any():
            return np.full((len(cells.column), column.size), np.nan)
        if not cells.is_vector or cells.vectors.shape[1] != column.size or np.isinf(cells.vectors).any():
            raise InputError(f"column {cells.name!r} must hold lists of {column.size:,} finite numbers")
        return cells.vectors
    if cells.is_word.any():
        raise InputError(
            f"{cells.place(cells.is_word)}, which is not a plain, finite number; "
            "write it as one, or empty the cell"
        )
    return cells.numbers if column.blank is None else np.where(cells.is_filled, cells.numbers, column.blank)


def _check_gaps(column: Column, is_filled: np.ndarray) -> None:
    rows, filled, share = len(is_filled), int(is_filled.sum()), 1 - column.gaps
    if rows >= _FEW and filled < share * rows / 4 and special.bdtr(filled, rows, share) < _NO_CHANCE:
        raise InputError(
            f"column {column.name!r} is empty in {1 - filled / rows:.0%} of the rows, "
            f"and in training it was in {column.gaps:.0%}; {_FIX}"
        )


def _check_words(column: Column, cells: Cells, positions: np.ndarray) -> list[str]:
    is_new, filled = cells.is_filled & np.isnan(positions), int(cells.is_filled.sum())
    new = int(is_new.sum())
    none = labels.Lookup(column.words).get("None")
    if none >= 0 and column.gaps < 0.01 and not cells.is_filled.all() and none not in positions:
        raise InputError(
            f"column {cells.name!r} has gaps where training had 'None', as pandas reads it; {_FIX}"
        )
    if not new:
        return []
    shares = np.array(column.shares or [1 / len(column.words)] * len(column.words))
    is_gone = ~np.isin(np.arange(len(column.words)), positions) & (shares * filled >= _FEW / 2)
    # New words are about as common as those that training saw once (Good and Turing).
    expected = min(1, shares[shares * column.filled < 1.5].sum())
    chance = special.bdtrc(new - 1, filled, max(expected, _STRAY))
    are_many = new / filled > expected + _MOST_NEW_WORDS and chance < _NO_CHANCE
    new_words = listed(list(dict.fromkeys(cells.texts[is_new])))
    if are_many or min(shares[is_gone].sum(), new / filled - expected) > _STRAY:
        known = listed(np.array(column.words)[is_gone].tolist() or column.words)
        raise InputError(f"column {cells.name!r} holds {new_words} where training had {known}; {_FIX}")
    return [f"{new:,} of the rows have a word in {cells.name!r} that training lacked: {new_words}"]


def _check_numbers(column: Column, numbers: np.ndarray) -> None:
    """Refuse numbers, or lengths of vectors, that seem to be in another unit or code."""
    if not column.sizes or len(numbers) < evidence.MANY:
        return
    (low, high), (small, large) = column.scale, column.sizes
    reach = max((high - low) / 2, _STRAY * abs(high))
    name = snake_case(column.name)
    may_go_on = bool(_TIME.fullmatch(name)) and "per" not in name.split("_")
    is_far = (numbers < low - reach) | (numbers > (np.inf if may_go_on else high + reach))
    is_code = np.isin(numbers[is_far], evidence.USUAL_CODES).all()
    are_far = is_far.sum() >= max(1 if is_code else _FEW, _STRAY * len(numbers))
    are_far = are_far and (1 - is_far.mean()) ** column.filled < _NO_CHANCE

    # Within the range they may be only a part of the population, so they must differ by more.
    is_outside = np.mean((numbers < low) | (numbers > high)) > 0.5
    factor = 2 if column.role == "vector" else 8 if is_outside else 30
    new_small, new_large = evidence.sizes(numbers)
    is_rescaled = new_large < min(small, large / factor) or new_small > max(large, small * factor)
    has_sizes = np.count_nonzero(numbers) >= evidence.MANY or (column.zeros < 0.01 and not numbers.any())
    if are_far or (is_rescaled and has_sizes):
        noun = "vectors of length" if column.role == "vector" else "numbers from"
        raise InputError(
            f"column {column.name!r} has {noun} {numbers.min():.4g} to {numbers.max():.4g}, where training "
            f"had {low:.4g} to {high:.4g}, as in another unit or code; {_FIX}"
        )
