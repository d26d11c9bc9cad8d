"""Users' text, kept as text in a terminal and in a spreadsheet."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def printable(text: str) -> str:
    r"""
    >>> print(printable("a\tb"))
    a\tb
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    # A file's name need not be valid UTF-8.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_inert, row) for row in rows)


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str) or re.fullmatch(r"-\d+", cell):
        return cell
    cell = cell.replace("\r", r"\r")  # before Python 3.13 the writer leaves it unquoted, to end the row
    return f"'{cell}" if re.match(r"\s*[=+\-@]|\t", cell) else cell
