"""Finds and reads a table's labels and its sets of candidate labels."""

import math
import re

import numpy as np

from mpjax.data import candidates, labels
from mpjax.data.dataset import Request, Sample
from mpjax.data.files import listed
from mpjax.data.tables.cells import Cells, RawTable, is_fraction, parse_number, whole_as_integer
from mpjax.errors import InputError

USUAL_NAMES = ("label", "class", "target", "y")
NO_HEADER = "has data where its header should be; add a row that names the columns"

_SUMMARY = re.compile(r"((grand|sub) ?)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)
_MOST_SUMMARY_ROWS = 4


def label_columns(table: RawTable, wanted: str | None, features: list[str]) -> list[str]:
    """Return the columns with the wanted name, or with a usual one if none is wanted."""
    found = table.named(*USUAL_NAMES) if wanted is None else table.named(wanted)
    may_be_coordinate = table.named("x") and len(table.columns) > 2
    if wanted is None and (may_be_coordinate or set(table.named("label")) - set(features)):
        features = [*features, *table.named("y")]
    return [name for name in found if name not in features]


def find(table: RawTable, request: Request, features: list[str]) -> tuple[str | None, str | None]:
    """Return the names of a training table's labels and of its sets. It may lack one of the two."""
    wanted = request.label_column
    if wanted and set(table.named(wanted)) & set(features):
        raise InputError(f"{wanted!r} holds the labels; leave it out of --features")
    others = [*features, *(name for ignored in request.ignore or () for name in table.named(ignored))]
    found = label_columns(table, wanted, others)
    sets = [name for name in table.named(candidates.NAME) if name not in found + others]
    sets_name = sets[0] if sets and _holds_sets(table.columns[sets[0]], table.separator) else None
    if len(found) > 1:
        raise InputError(f"has several label columns, {listed(found)}; choose one with --label-column")
    if not found and (wanted or not sets_name):
        sought, others = [wanted] if wanted else USUAL_NAMES, [x for x in table.columns if x not in features]
        cause = f"has no label column named {' or '.join(map(repr, sought))}"
        if not others:
            raise InputError(f"{cause}; add one")
        if not wanted and table.named("y"):
            cause = "has a 'y' that may be a coordinate, like its 'x'"
        fix = "" if request.no_header else ", and give --no-header if those are data"
        raise InputError(
            f"{cause}; which of {listed(others)} holds the labels? Name it with --label-column{fix}"
        )
    has_numbers_for_names = not request.no_header and math.isfinite(parse_number(next(iter(table.columns))))
    if found and has_numbers_for_names and found[0] in table.columns[found[0]].distinct[1]:
        raise InputError(f"{NO_HEADER}, or give --no-header")
    return found[0] if found else None, sets_name


def without_footnotes(table: RawTable, name: str, class_names: tuple[str, ...] = ()) -> RawTable:
    """Drop repeats of the header, a closing row of totals, and rows with only a remark among the labels."""
    if name in table.columns[name].distinct[1]:
        are_names = [cells.texts == cells.name for cells in table.columns.values()]
        table = table.without(np.mean(are_names, axis=0) > 0.5, "the repeats of the header")
    is_summary = np.zeros(len(table.rows), bool)
    for cells in table.columns.values():
        for index, cell in enumerate(cells.column.iloc[::-1][:_MOST_SUMMARY_ROWS], 1):
            is_named = isinstance(cell, str) and _SUMMARY.fullmatch(cell.strip()) and cell not in class_names
            is_summary[-index] |= bool(is_named and (cells.column == cell).sum() == 1)
    table = table.without(np.logical_and.accumulate(is_summary[::-1])[::-1], "the totals")
    codes, texts = table.columns[name].distinct
    is_alone = ((np.bincount(codes) == 1) & ~np.isin(texts, class_names))[codes]
    if is_alone.any():
        is_alone &= are_bare(table, [other for other in table.columns if other != name])
    return table.without(is_alone, "the rows that hold only a remark")


def are_bare(table: RawTable, names: list[str]) -> np.ndarray:
    """Return which rows are empty in all these columns."""
    if not names:
        return np.zeros(len(table.rows), bool)
    return ~np.any([table.columns[name].is_filled for name in names], axis=0)


def read(table: RawTable, label: str | None, sets: str | None) -> Sample:
    """Return the labels and the sets in these columns, as a sample that has no inputs yet."""
    texts = _read_labels(table.columns[label]) if label else None
    return Sample([], np.empty(0), labels=texts, sets=_read_sets(table.columns[sets]) if sets else None)


def _read_labels(cells: Cells) -> list[str]:
    codes, texts = cells.distinct
    is_missing = np.isin(texts, labels.MISSING)[codes]
    if is_missing.any():
        row = cells.column.index[is_missing.argmax()]
        raise InputError(f"row {row}, column {cells.name!r} has no label; fill it in, or remove the row")
    fractions = np.array([is_fraction(text) for text in texts])
    if fractions.any() and not np.isnan(cells.numbers).any():
        raise InputError(f"{cells.place(fractions[codes])}; labels must be whole numbers or words")
    return cells.texts.tolist()


def _read_sets(cells: Cells) -> list[list[str]]:
    """Return the members of sets like `cat|dog`."""
    codes, texts = cells.distinct
    sets = [[whole_as_integer(name.strip()) for name in text.split(candidates.SEPARATOR)] for text in texts]
    return [[name for name in sets[code] if name not in labels.MISSING] for code in codes]


def _holds_sets(cells: Cells, separator: str) -> bool:
    codes, texts = cells.distinct
    if any(candidates.SEPARATOR in text for text in texts):
        return True
    # If sets with another separator were left out, the run would train on the true labels.
    for code, text in enumerate(texts):
        is_two_numbers = separator == "," and re.fullmatch(r"\d+,\d\d?", text)  # Elsewhere it is a decimal.
        if is_two_numbers or (re.search(r"[;,\s]", text) and math.isnan(parse_number(text))):
            raise InputError(
                f"{cells.place(codes == code)}; separate a set's classes with {candidates.SEPARATOR}, "
                "or rename the column if it holds no sets"
            )
    return False
