"""Reads a table's file into cells with named columns, finding its separator and its header."""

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
from mpjax.data.files import compose_accents
from mpjax.errors import InputError

NO_HEADER = "has data where its header should be; add a row that names the columns"

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = "\t;|,"  # The comma comes last, since it also turns up inside numbers and names.
_TOP_ROWS = 100  # The rows in which the header is looked for.
_INDEX_NAME = re.compile(r"(Unnamed: \d+)?")  # How pandas names its index, on a first and a second saving.


class TableFile(NamedTuple):
    cells: pd.DataFrame  # By column name, and by the file's row counted from 1.
    separator: str
    notes: list[str]


def read(path: Path, known_names: Collection[str]) -> TableFile:
    """Read a table in any format. A row that holds one of `known_names`, in lower case, may be the header."""
    limits.check_table(size=path.stat().st_size)
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            return TableFile(_read_parquet(path), ",", [])
        text = _read_workbook(path) if suffix == ".xlsx" else _read_text(path)
    except ImportError:
        raise InputError(f"reading {suffix} files needs an extra: pip install 'mpjax[tables]'") from None
    return _parse_text(text, known_names)


def _read_text(path: Path) -> str:
    with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        content = file.read(limits.MAX_TABLE_BYTES + 1)
    limits.check_table(size=len(content))
    if re.match(rb"(?i)\s*(%.*\n\s*)*@relation\s", content[:100_000]):
        raise InputError("is in ARFF format; save it as CSV, with a header row")
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()


def _read_workbook(path: Path) -> str:
    """Return the first sheet as tab-separated text."""
    with zipfile.ZipFile(path) as archive:
        limits.check_table(size=sum(member.file_size for member in archive.infolist()))
    # openpyxl warns of styles that it does not know.
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, engine="openpyxl") as file:
        sheet = file.book.worksheets[0]
        limits.check_table(columns=sheet.max_column or 0, rows=sheet.max_row or 0)
        cells = file.parse(header=None, dtype=object, na_filter=False)
    return cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n")


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata  # type: ignore

    metadata = read_metadata(path)
    size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    limits.check_table(size=size, columns=metadata.num_columns, rows=metadata.num_rows)
    cells = pd.read_parquet(path).rename(columns=lambda name: compose_accents(str(name).strip()))
    return cells.set_axis(range(1, len(cells) + 1))


def _parse_text(text: str, known_names: Collection[str]) -> TableFile:
    top_lines = text.split("\n", _TOP_ROWS)[:_TOP_ROWS]
    separator = _find_separator(top_lines, known_names)
    top_rows = _split_lines(top_lines, separator)
    if not any(map(any, top_rows)):
        raise InputError(f"has no header in its first {_TOP_ROWS} rows" if text.strip() else "is empty")
    titles = _count_title_rows(top_rows, known_names)
    width = max(map(len, top_rows))
    limits.check_table(columns=width, rows=text.count("\n"))
    grid = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        names=range(width),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).to_numpy()[titles:]
    is_filled = grid != ""
    rows, columns = np.flatnonzero(is_filled.any(axis=1)), np.flatnonzero(is_filled.any(axis=0))
    header_row = titles + 1
    cells = pd.DataFrame(grid[np.ix_(rows, columns)], rows + header_row, columns + 1, dtype=object)
    names, cells = [compose_accents(name.strip()) for name in cells.iloc[0]], cells.iloc[1:]
    if cells.empty:
        raise InputError("has no rows below its header; add some")
    if not any(name.lower() in known_names for name in names) and _looks_like_data(names, cells):
        raise InputError(NO_HEADER)

    notes = [f"took row {header_row} as the header"] if titles else []
    lacks_last_name = all(names[:-1]) and not names[-1] and cells.iloc[:, -1].ne("").all()
    if lacks_last_name and cells.iloc[:, 0].is_unique:  # R gives its row names no place in the header.
        names = ["", *names[:-1]]
    index_columns = len(list(itertools.takewhile(_INDEX_NAME.fullmatch, names)))
    if index_columns:
        notes.append("left out the unnamed first column, as an index")
    names, cells = names[index_columns:], cells.iloc[:, index_columns:]
    if "" in names:
        column = cells.iloc[:, names.index("")]
        raise InputError(
            f"row {column.ne('').idxmax()} has a value in column {column.name}, which has no name "
            f"in row {header_row}; name the column, or quote cells that hold {separator!r}"
        )
    if len(set(names)) < len(names):
        repeated = names[pd.Index(names).duplicated().argmax()]
        raise InputError(
            f"the header, row {header_row}, has {repeated!r} twice; give each column its own name"
        )
    return TableFile(cells.set_axis(names, axis=1), separator, notes)


def _find_separator(lines: list[str], known_names: Collection[str]) -> str:
    """Choose the separator that gives a header, or else one that splits most rows.

    `csv.Sniffer` is misled by titles and by decimal commas.
    """
    separators = [separator for separator in _SEPARATORS if any(separator in line for line in lines)]
    if not separators:
        separators = [",", " "]
    # The limit is checked before the lines are parsed, and each cell may hold a decimal comma too.
    most_separators = max(line.count(separator) for line in lines for separator in separators)
    limits.check_table(columns=(most_separators + 1) // 2)

    def score(separator: str) -> tuple[bool, bool]:
        rows = [row for row in _split_lines(lines, separator) if any(row)]
        gives_header = any(_is_header(row, known_names) for row in rows)
        return gives_header, sum(len(row) > 1 for row in rows) > len(rows) / 2

    return max(separators, key=score)


def _count_title_rows(rows: list[list[str]], known_names: Collection[str]) -> int:
    """Count the rows above the header. Titles are narrow, and no header follows a full row."""
    widths = [_filled_width(row) for row in rows]
    full_width = max(widths)
    wide_rows = [index for index in range(widths.index(full_width) + 1) if widths[index] > full_width / 2]
    return next((index for index in wide_rows if _is_header(rows[index], known_names)), wide_rows[0])


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # Under the wrong separator, a wide row is one huge cell.
        return []


def _filled_width(row: list[str]) -> int:
    """Count a row's filled cells. The first counts even if it is empty, since an index has no name."""
    if not any(row):
        return 0
    return 1 + sum(cell != "" for cell in row[1:])


def _is_header(row: list[str], known_names: Collection[str]) -> bool:
    return _filled_width(row) > 1 and any(
        compose_accents(cell.strip()).lower() in known_names for cell in row
    )


def _looks_like_data(names: list[str], cells: pd.DataFrame) -> bool:
    """Return whether a supposed header holds a decimal, or most of its names recur as values below."""
    recurs = (cells.iloc[:_TOP_ROWS] == names).any()
    return recurs.mean() > 0.5 or any(re.fullmatch(r"-?\d*\.\d+", name) for name in names)
