"""Delimited text as a spreadsheet saves it, to named columns of text, and those to numbers."""

import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mpjax.data import limits
from mpjax.data.files import composed
from mpjax.errors import InputError

_SEPARATORS = "\t;|,"  # The comma comes last, since it also turns up inside numbers and names.
_HEAD = 100  # Rows in which the header is looked for.
_INDEX = re.compile(r"(Unnamed: \d+)?")  # How pandas names its index, on a first and a second saving.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TRUTH = {"true": 1.0, "false": 0.0}


class Sheet(NamedTuple):
    cells: pd.DataFrame
    """Text, by column name and by the file's row, counted from 1."""
    separator: str
    notes: list[str]


def read(path: Path, expected: Collection[str]) -> Sheet:
    """`expected` holds names, in lower case, that mark a row as the header."""
    limits.check_table(size=path.stat().st_size)
    text = path.read_text(encoding="utf-8-sig")
    separator, header, width = _layout(text, expected)
    limits.check_table(columns=width, rows=text.count("\n"))
    grid = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        names=range(width),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).to_numpy()[header:]
    filled = grid != ""
    rows, columns = np.flatnonzero(filled.any(axis=1)), np.flatnonzero(filled.any(axis=0))
    cells = pd.DataFrame(grid[np.ix_(rows, columns)], rows + header + 1, columns + 1, dtype=object)
    names, cells = [composed(name.strip()) for name in cells.iloc[0]], cells.iloc[1:]
    if cells.empty:
        raise InputError("has no rows below its header; add some")

    notes = [f"took row {header + 1} as the header"] if header else []
    start = len(list(itertools.takewhile(_INDEX.fullmatch, names)))
    if start:
        notes.append("left out the unnamed first column, as an index")
    names, cells = names[start:], cells.iloc[:, start:]
    if "" in names:
        column = cells.iloc[:, names.index("")]
        raise InputError(
            f"row {column.ne('').idxmax()} has a value in column {column.name}, which has no name "
            f"in row {header + 1}; name the column, or quote cells that hold {separator!r}"
        )
    if len(set(names)) < len(names):
        twice = names[pd.Index(names).duplicated().argmax()]
        raise InputError(f"the header, row {header + 1}, has {twice!r} twice; give each column its own name")
    return Sheet(cells.set_axis(names, axis=1), separator, notes)


def _layout(text: str, expected: Collection[str]) -> tuple[str, int, int]:
    """The separator, the header's position and the number of columns.

    Not `csv.Sniffer`, which is misled by titles and decimal commas.
    """
    head = text.split("\n", _HEAD)[:_HEAD]
    # A bound, before the lines are parsed: each cell may hold a decimal comma too.
    limits.check_table(columns=max(line.count(each) + 1 for line in head for each in _SEPARATORS) // 2)

    def rows(separator: str) -> list[list[str]]:
        return list(csv.reader(head, delimiter=separator, skipinitialspace=True))

    def size(row: list[str]) -> int:
        """The first cell always counts, since an index has no name."""
        return any(row) + sum(map(bool, row[1:]))

    def is_header(row: list[str]) -> bool:
        return size(row) > 1 and any(composed(cell.strip()).lower() in expected for cell in row)

    def merit(separator: str) -> tuple[bool, bool]:
        filled = list(filter(any, rows(separator)))
        return any(map(is_header, filled)), 2 * sum(len(row) > 1 for row in filled) > len(filled)

    separator = max(_SEPARATORS, key=merit)
    table = rows(separator)
    sizes = list(map(size, table))
    if not (full := max(sizes)):
        raise InputError("is empty" if not text.strip() else f"has no header in its first {_HEAD} rows")
    # Titles are narrower than the table, and the header is no later than its first full row.
    wide = [at for at in range(sizes.index(full) + 1) if 2 * sizes[at] > full]
    return separator, next((at for at in wide if is_header(table[at])), wide[0]), max(map(len, table))


def numbers(cells: pd.DataFrame, separator: str) -> np.ndarray:
    """The cells as float64, with points or commas as decimal marks throughout."""
    flat = cells.to_numpy().ravel()
    with contextlib.suppress(ValueError):  # Most tables are plain, and NumPy reads those much faster.
        values = flat.astype(np.float64)
        if np.isfinite(values).all() and "_" not in "".join(flat) and separator != ";":
            return values.reshape(cells.shape) + 0.0
    codes, texts = pd.factorize(flat)

    def place(code: int) -> str:
        row, column = divmod(int((codes == code).argmax()), cells.shape[1])
        return f"row {cells.index[row]}, column {cells.columns[column]!r}"

    values = np.fromiter(map(number, texts), np.float64, len(texts))
    if not np.isfinite(values).all():
        code = int(np.isfinite(values).argmin())
        if not (text := texts[code].strip()):
            raise InputError(f"{place(code)} is empty; fill it in, or remove the row or the column")
        raise InputError(
            f"{place(code)} holds {text[:40]!r}, which is not a plain, finite number; "
            "write it as one, or remove the row or the column"
        )
    marked = {mark: [code for code, text in enumerate(texts) if mark in text] for mark in ",."}
    first = {mark: f"{place(found[0])} holds {texts[found[0]]!r}" for mark, found in marked.items() if found}
    if len(first) > 1:
        raise InputError(f"{first[',']} but {first['.']}; use one decimal mark, and no thousands separators")
    # Spreadsheets separate by semicolons just where the comma is the decimal mark.
    foreign = "." if separator == ";" else ","
    if marked[foreign] and all(_THOUSANDS.fullmatch(texts[code].strip()) for code in marked[foreign]):
        raise InputError(
            f"{first[foreign]}, which may be a decimal or thousands; "
            "save with commas between cells, decimal points and no thousands separators"
        )
    return values[codes].reshape(cells.shape)


def number(text: str) -> float:
    """NaN for anything else. Python's parser, since that of `pandas.to_numeric` loses the last digit."""
    try:
        # Adding 0 gives −0 the bytes of 0, for the fingerprint.
        return math.nan if "_" in text else float(text.replace(",", ".").replace("−", "-")) + 0.0
    except ValueError:
        return _TRUTH.get(text.strip().lower(), math.nan)
