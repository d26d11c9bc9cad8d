"""Reads a table's file or a data frame into named columns. In text, it finds separator and header."""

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
from typing import Any

import numpy as np
import pandas as pd

from mpjax.data import candidates, limits
from mpjax.data.dataset import Request
from mpjax.data.files import compose_accents
from mpjax.data.tables.cells import INDEX, RawTable
from mpjax.data.tables.schema import Schema
from mpjax.data.tables.targets import NO_HEADER, USUAL_NAMES
from mpjax.errors import InputError

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = "\t;|,"  # The comma comes last, since it also turns up inside numbers and names.
_TOP_ROWS = 100  # The rows in which the header is looked for.
_INDEX_NAME = re.compile(r"(Unnamed: \d+)?")  # How pandas names its index, on a first and a second saving.


def read(source: Path | pd.DataFrame, request: Request) -> RawTable:
    if isinstance(source, pd.DataFrame):
        return from_frame(source.dropna(how="all") if request.labelled else source, request)
    limits.check_table(size=source.stat().st_size)
    suffix = source.suffix.lower()
    try:
        if suffix == ".parquet":
            frame = _read_parquet(source)
            return from_frame(frame if request.reads_widely else frame.reset_index(drop=True), request)
        text = _read_workbook(source) if suffix == ".xlsx" else _read_text(source)
    except ImportError:
        raise InputError(f"reading {suffix} files needs an extra: pip install 'mpjax[tables]'") from None
    return _parse_text(text, request)


def from_frame(frame: pd.DataFrame, request: Request) -> RawTable:
    """Number the rows from 1. The index comes first, as in a CSV file."""
    levels = [number for number, name in enumerate(frame.index.names) if name not in frame.columns]
    frame = frame.rename_axis(["" if name is None else name for name in frame.index.names])
    frame = frame.reset_index(levels, allow_duplicates=True).set_axis(range(1, len(frame) + 1))
    frame = frame.rename(columns=lambda name: compose_accents(str(name).strip()))
    frame = _without_idle_index(frame, request)
    return RawTable.of(frame.loc[:, [not _INDEX_NAME.fullmatch(name) for name in frame.columns]])


def _without_idle_index(cells: pd.DataFrame, request: Request) -> pd.DataFrame:
    """Drop the unnamed first columns. Keep and name one that repeats, as it may say whose row each is."""
    count = len(list(itertools.takewhile(_INDEX_NAME.fullmatch, cells.columns)))
    names = [f"{INDEX} {number + 1}" for number in range(count)]
    if request.schema or request.shape:
        known = [column.name for column in (request.schema or Schema(())).columns]
        is_kept = [name in known for name in names]
    else:
        is_kept = [not cells.iloc[:, number].is_unique for number in range(count)]
    cells = cells.set_axis([*names, *cells.columns[count:]], axis=1)
    return cells.iloc[:, [*np.flatnonzero(is_kept), *range(count, cells.shape[1])]]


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
    import openpyxl  # type: ignore

    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    # openpyxl warns of styles that it does not know.
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        sheet = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[0]
        sheet.reset_dimensions()  # Some programs state a wrong size.
        for row in sheet.rows:
            writer.writerow([None if cell.data_type == "e" else cell.value for cell in row])
            limits.check_table(size=text.tell())
    return text.getvalue()


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata  # type: ignore

    metadata = read_metadata(path)
    size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    limits.check_table(size=size, columns=metadata.num_columns, rows=metadata.num_rows)
    return pd.read_parquet(path)


def _parse_text(text: str, request: Request) -> RawTable:
    schema = request.schema or Schema(())
    has_header = schema.has_header and not request.no_header
    # A row that holds one of these may be the header.
    known = [*USUAL_NAMES, candidates.NAME, request.label_column or "", *(request.features or ())]
    known += [column.name for column in schema.columns]
    known_names = {compose_accents(name.strip()).lower() for name in known if name and has_header}
    cells, separator, titles = _split_text(text, known_names, has_header, _may_be_all_unticked(request))
    if not has_header:
        names = [str(number) for number in range(1, len(schema.columns or cells.columns) + 1)]
        if len(names) == len(cells.columns) + 1 and schema.name_of("label"):
            names.remove(schema.name_of("label") or "")
        if len(names) != len(cells.columns):
            raise InputError(f"has {len(cells.columns):,} columns, and the training table had {len(names):,}")
        return RawTable.of(cells.set_axis(names, axis=1), separator)

    header_row = cells.index[0]
    names, cells = [compose_accents(name.strip()) for name in cells.iloc[0]], cells.iloc[1:]
    if cells.empty:
        raise InputError("has no rows below its header; add some")
    if not any(name.lower() in known_names for name in names) and _looks_like_data(names, cells):
        raise InputError(NO_HEADER if request.shape else f"{NO_HEADER}, or give --no-header")
    notes = [f"took row {header_row} as the header"] if titles else []
    lacks_last_name = all(names[:-1]) and not names[-1] and cells.iloc[:, -1].ne("").all()
    if lacks_last_name and cells.iloc[:, 0].is_unique:  # R gives its row names no place in the header.
        names = ["", *names[:-1]]
    if _INDEX_NAME.fullmatch(names[0]) and cells.iloc[:, 0].is_unique:
        notes.append("left out the unnamed first column, as an index")
    after_index = list(itertools.dropwhile(_INDEX_NAME.fullmatch, names))
    if "" in after_index:
        column = cells.iloc[:, after_index.index("") - len(after_index)]
        raise InputError(
            f"row {column.ne('').idxmax()} has a value in column {column.name}, which has no name "
            f"in row {header_row}; name the column, or quote cells that hold {separator!r}"
        )
    return RawTable.of(_without_idle_index(cells.set_axis(names, axis=1), request), separator, notes)


def _may_be_all_unticked(request: Request) -> bool:
    """Return whether a row with no value at all is an example."""
    features = request.schema.features if request.schema and not request.labelled else []
    return bool(features) and all(column.role == "flag" or len(column.words) == 1 for column in features)


def _split_text(
    text: str, known_names: Collection[str], has_header: bool, keeps_empty_rows: bool
) -> tuple[pd.DataFrame, str, int]:
    """Return the cells from the header on, by row and column from 1; the separator; the rows of titles."""
    lines = text.removesuffix("\n").split("\n")
    separator = _find_separator(lines[:_TOP_ROWS], known_names)
    top_rows = _split_lines(lines[:_TOP_ROWS], separator)
    if not any(map(any, top_rows)):
        raise InputError(f"has no header in its first {_TOP_ROWS} rows" if text.strip() else "is empty")
    titles, width = _count_title_rows(top_rows, known_names) if has_header else 0, max(map(len, top_rows))
    limits.check_table(columns=width, rows=len(lines))
    grid = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=separator,
        names=range(width),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).to_numpy()
    is_filled = grid != ""
    is_filled[:titles] = False
    is_row = is_filled.any(axis=1)
    if len(grid) < len(lines):
        _check_quotes(grid, lines, separator, header=lines[titles])
    elif keeps_empty_rows:
        is_row[titles:] |= np.array([separator in line for line in lines[titles:]])
    is_column = is_filled.any(axis=0) | (not has_header)  # With no names, only its place tells a column.
    rows, columns = np.flatnonzero(is_row), np.flatnonzero(is_column)
    cells = grid.T[np.ix_(columns, rows)].T  # Each column stays in one piece, which is faster to read.
    return pd.DataFrame(cells, rows + 1, columns + 1, dtype=object, copy=False), separator, titles


def _check_quotes(grid: np.ndarray, lines: list[str], separator: str, header: str) -> None:
    """Refuse a cell of several lines, if each of those could be a row: a stray quote has swallowed them."""
    # In prose a space follows a comma. Between cells it does only if the header has one too.
    between_cells = re.compile(re.escape(separator) + ("" if f"{separator} " in header else "(?! )"))
    counts_in_a_row, first = range(header.rstrip(separator).count(separator), grid.shape[1]), 0
    for row, cells in enumerate(grid, 1):
        breaks = [cell.count("\n") for cell in cells]
        own, first = lines[first : first + sum(breaks) + 1], first + sum(breaks) + 1
        if len(own) > 1 and all(len(between_cells.findall(line)) in counts_in_a_row for line in own if line):
            raise InputError(
                f"row {row}, column {np.argmax(breaks) + 1} opens a quote that swallows the next "
                f"{len(own) - 1} of the rows; remove that quote, or double it within a quoted cell"
            )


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
