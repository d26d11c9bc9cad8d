"""Files appear whole or not at all, and never in place of one that mpjax did not write."""

import os
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path

from mpjax.errors import InputError

PARTIAL = ".mpjax-partial"  # ends the name of a file that is being written; a kill may leave one

IsOurs = Callable[[Path], bool]  # of a file that is there already: did mpjax write it?


def write(path: Path, content: bytes, is_ours: IsOurs) -> None:
    """Write a file in one step, so that a kill or a full disk leaves the earlier one as it was.

    Raises:
        InputError: a folder has that name, or a file that `is_ours` does not know.
    """
    check(path, is_ours)
    if path.is_fifo() or path.is_char_device():  # such as /dev/stdout, which holds nothing to lose
        path.write_bytes(content)
        return
    target = path.resolve()  # a link stays a link
    partial = target.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists() and target.stat().st_mode != partial.stat().st_mode:
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def check(path: Path, is_ours: IsOurs) -> None:
    """Refuse what `write` would, before the content is made. An empty file holds nothing to lose."""
    if path.is_dir() or (path.is_file() and path.stat().st_size > 0 and not is_ours(path)):
        raise InputError(f"{path}: was not written by mpjax; move it, or write elsewhere")


def opens_with(*openings: str) -> IsOurs:
    """Know a text file by its first words, even if it was cut short within them."""

    def is_ours(path: Path) -> bool:
        known = [opening.encode() for opening in openings]
        with path.open("rb") as file:
            start = file.read(max(map(len, known)))
        return any(start.startswith(opening) or opening.startswith(start) for opening in known)

    return is_ours


def in_own_folder(path: Path) -> bool:
    """For the files of a run or of a study's trials, whose folder was checked as a whole."""
    return True
