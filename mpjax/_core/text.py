"""Users' text, kept as text in a terminal and in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mpjax._core import files


def printable(text: str) -> str:
    r"""
    >>> print(printable("a\tb"))
    a\tb
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def write_csv(path: Path, rows: Iterable[Iterable[Any]], is_ours: files.IsOurs | None = None) -> None:
    """By default an earlier file is taken for mpjax's own if it has the same first two headings."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    if is_ours is None:
        is_ours = files.opens_with(",".join(text.getvalue().split(",", 2)[:2]) + ",")
    write_text(path, text.getvalue(), is_ours)


def write_text(path: Path, text: str, is_ours: files.IsOurs) -> None:
    # The text may quote a file's name, which need not be valid UTF-8.
    files.write(path, text.encode(errors="backslashreplace"), is_ours)


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str) or re.fullmatch(r"-\d+", cell):
        return cell
    cell = cell.replace("\r", r"\r")  # before Python 3.13 the writer leaves it unquoted, to end the row
    return f"'{cell}" if re.match(r"\s*[=+\-@]|\t", cell) else cell


def in_one_line(error: BaseException) -> str:
    """The start of an error's message, or its type if it has none."""
    return " ".join(str(error).split())[:200] or type(error).__name__
