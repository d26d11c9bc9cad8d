"""Write files atomically, and never over a file that mpjax did not write."""

import contextlib
import csv
import io
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from mpjax.errors import InputError

PARTIAL = ".mpjax-partial"  # ends the name of a file that is being written; a kill may leave one
OUTPUT_MARKER = ".mpjax-output"  # the loaders pass over a folder that holds this

IsOurs = Callable[[Path], bool]  # returns whether mpjax wrote an existing file


def local(path: str | os.PathLike) -> Path:
    """Return a path that the user gave, with `~` expanded. Refuse an address such as `gs://bucket`."""
    text = os.fspath(path)
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:[/\\]", text):  # one slash, as `Path` makes `gs:/` of `gs://`
        raise InputError(
            f"{text!r} is an address, and mpjax takes only paths; "
            "mount the storage, as gcsfuse does a bucket, or use a local folder and copy it"
        )
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(f"{text!r} begins with a home folder that does not exist") from None


def write(path: Path, content: bytes | str, is_ours: IsOurs) -> None:
    """Write a file in one step, so that a kill or a full disk leaves the earlier one as it was.

    Raises:
        InputError: the path is a folder, or a file for which `is_ours` is false.
    """
    check(path, is_ours)
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")  # it may quote a file's name that is not UTF-8
    if path.is_fifo() or path.is_char_device():  # such as /dev/stdout, which holds nothing to lose
        path.write_bytes(content)
        return
    target = path.resolve()  # replace what a symbolic link points to, and not the link
    partial = target.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        with naming_errors(path):
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists() and target.stat().st_mode != partial.stat().st_mode:
                shutil.copymode(target, partial)
            partial.replace(target)
    finally:
        if partial.exists():
            partial.unlink()


@contextlib.contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Put the path into any error of the system's, as that of a full disk has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def make_marked_folder(folder: Path) -> None:
    """Make a folder that the loaders pass over. The mark goes into the outermost folder that is new."""
    path = folder.resolve()
    outermost = next((each for each in reversed(path.parents) if not each.exists()), path)
    path.mkdir(parents=True, exist_ok=True)
    (outermost / OUTPUT_MARKER).touch()


def write_csv(path: Path, rows: Iterable[Iterable[Any]], is_ours: IsOurs) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    write(path, text.getvalue(), is_ours)


def check(path: Path, is_ours: IsOurs) -> None:
    """Raise the `InputError` that `write` would raise, so that a caller can fail before doing the work."""
    has_content = path.is_file() and path.stat().st_size > 0
    if path.is_dir() or (has_content and not is_ours(path)):
        raise InputError(f"{path}: was not written by mpjax; move it, or write elsewhere")


def check_folder_exists(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"{path}: its folder does not exist")


def opens_with(*openings: str) -> IsOurs:
    """Return a test of whether a file starts with one of these texts, or was cut short within one."""
    prefixes = [opening.encode() for opening in openings]

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(max(map(len, prefixes)))
        return any(start.startswith(prefix) or prefix.startswith(start) for prefix in prefixes)

    return is_ours


def in_own_folder(path: Path) -> bool:
    """Accept any file. This is the `is_ours` of a run's or a study's folder, which is checked as a whole."""
    return True


def _escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str) or re.fullmatch(r"-\d+", cell):
        return cell
    cell = cell.replace("\r", r"\r")  # before Python 3.13 the writer leaves it unquoted, to end the row
    return f"'{cell}" if re.match(r"\s*[=+\-@]|\t", cell) else cell
