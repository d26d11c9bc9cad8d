"""Escape users' text, so that neither a terminal nor a spreadsheet runs it."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mpjax._core import files

_MAX_MESSAGE_LENGTH = 200


def printable(text: str) -> str:
    r"""Return the text with its control characters escaped.

    >>> print(printable("a\tb"))
    a\tb
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def write_csv(path: Path, rows: Iterable[Iterable[Any]], is_ours: files.IsOurs) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    write_text(path, text.getvalue(), is_ours)


def write_text(path: Path, text: str, is_ours: files.IsOurs) -> None:
    # The text may quote a file's name, which need not be valid UTF-8.
    files.write(path, text.encode(errors="backslashreplace"), is_ours)


def _escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str) or re.fullmatch(r"-\d+", cell):
        return cell
    cell = cell.replace("\r", r"\r")  # before Python 3.13 the writer leaves it unquoted, to end the row
    return f"'{cell}" if re.match(r"\s*[=+\-@]|\t", cell) else cell


def in_one_line(error: BaseException) -> str:
    """Return the start of an error's message as one line, or its type if it has no message."""
    return " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH] or type(error).__name__
