"""A table's file, to named columns of cells."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mpjax.data import limits
from mpjax.data.files import composed
from mpjax.errors import InputError

NO_HEADER = "has data where its header should be; add a row that names the columns"

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = "\t;|,"  # The comma comes last, since it also turns up inside numbers and names.
_HEAD = 100  # Rows in which the header is looked for.
_INDEX = re.compile(r"(Unnamed: \d+)?")  # How pandas names its index, on a first and a second saving.


class Sheet(NamedTuple):
    cells: pd.DataFrame
    """By column name and by the file's row, counted from 1."""
    separator: str
    notes: list[str]


def read(path: Path, expected: Collection[str]) -> Sheet:
    """`expected` holds names, in lower case, that mark a row as the header."""
    limits.check_table(size=path.stat().st_size)
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return Sheet(_parquet(path), ",", [])
        return _delimited(_workbook(path) if suffix == ".xlsx" else _text(path), expected)
    except ImportError:
        raise InputError(f"reading {suffix} files needs an extra: pip install 'mpjax[tables]'") from None


def _text(path: Path) -> str:
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        content = file.read(limits.MAX_TABLE_BYTES + 1)
    limits.check_table(size=len(content))
    if re.match(rb"(?i)\s*(%.*\n\s*)*@relation\s", content[:100_000]):
        raise InputError("is in ARFF format; save it as CSV, with a header row")
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()


def _workbook(path: Path) -> str:
    """The first sheet, as text."""
    with zipfile.ZipFile(path) as archive:
        limits.check_table(size=sum(member.file_size for member in archive.infolist()))
    # openpyxl warns of styles that it does not know.
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, engine="openpyxl") as file:
        sheet = file.book.worksheets[0]
        limits.check_table(columns=sheet.max_column or 0, rows=sheet.max_row or 0)
        cells = file.parse(header=None, dtype=object, na_filter=False)
    return cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata  # type: ignore

    stored = read_metadata(path)
    size = sum(stored.row_group(at).total_byte_size for at in range(stored.num_row_groups))
    limits.check_table(size=size, columns=stored.num_columns, rows=stored.num_rows)
    cells = pd.read_parquet(path).rename(columns=lambda name: composed(str(name).strip()))
    return cells.set_axis(range(1, len(cells) + 1))


def _delimited(text: str, expected: Collection[str]) -> Sheet:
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

    is_known = any(name.lower() in expected for name in names)
    recurs = (cells.iloc[:_HEAD] == names).any()
    if not is_known and (recurs.mean() > 0.5 or any(re.fullmatch(r"-?\d*\.\d+", name) for name in names)):
        raise InputError(NO_HEADER)
    if all(names[:-1]) and not names[-1] and cells.iloc[:, -1].ne("").all() and cells.iloc[:, 0].is_unique:
        names = ["", *names[:-1]]  # R gives its row names no place in the header.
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
    separators = [each for each in _SEPARATORS if any(each in line for line in head)] or [",", " "]
    # A bound, before the lines are parsed: each cell may hold a decimal comma too.
    limits.check_table(columns=max(line.count(each) + 1 for line in head for each in separators) // 2)

    def rows(separator: str) -> list[list[str]]:
        try:
            return list(csv.reader(head, delimiter=separator, skipinitialspace=True))
        except csv.Error:  # Under the wrong separator, a wide row is one huge cell.
            return [[]]

    def size(row: list[str]) -> int:
        """The first cell always counts, since an index has no name."""
        return any(row) + sum(map(bool, row[1:]))

    def is_header(row: list[str]) -> bool:
        return size(row) > 1 and any(composed(cell.strip()).lower() in expected for cell in row)

    def merit(separator: str) -> tuple[bool, bool]:
        filled = list(filter(any, rows(separator)))
        return any(map(is_header, filled)), 2 * sum(len(row) > 1 for row in filled) > len(filled)

    separator = max(separators, key=merit)
    table = rows(separator)
    sizes = list(map(size, table))
    if not (full := max(sizes)):
        raise InputError("is empty" if not text.strip() else f"has no header in its first {_HEAD} rows")
    # Titles are narrower than the table, and the header is no later than its first full row.
    wide = [at for at in range(sizes.index(full) + 1) if 2 * sizes[at] > full]
    return separator, next((at for at in wide if is_header(table[at])), wide[0]), max(map(len, table))
