"""Lists folders, and names files in error messages."""

import contextlib
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpjax._core.files import OUTPUT_MARKER
from mpjax.errors import InputError

StrPath = str | os.PathLike[str]

FRAME = "the data frame"
_IGNORED = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "$recycle.bin", "lost+found"}


@contextlib.contextmanager
def reading(path: StrPath, fix: str = "replace it with an undamaged copy") -> Iterator[None]:
    """Turn any failure in the block into a one-line `InputError` that begins with `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{shown(path)}: {error}") from error
    except MemoryError:  # This is no fault of the file's.
        raise
    # Decoders raise nearly every built-in exception on damaged input, and document few of them.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{shown(path)}: cannot be read ({error.strerror})") from error
        cause = " ".join(str(error).split())[:120] or type(error).__name__
        raise InputError(f"{shown(path)}: cannot be read ({cause}); {fix}") from error


def is_frame(source: object) -> bool:
    return hasattr(source, "iloc") and hasattr(source, "columns")  # pandas is too slow to import to ask.


def shown(path: StrPath) -> str:
    """Return the path as text that prints on one line."""
    text = FRAME if is_frame(path) else os.fspath(path)
    return text if text.isprintable() else repr(text)


def abbreviated(names: Sequence[str]) -> str:
    """Return text like "cat and 2 more"."""
    if len(names) == 1:
        return shown(names[0])
    return f"{shown(names[0])} and {len(names) - 1:,} more"


def listed(names: Sequence[str], most: int = 8) -> str:
    """Return the first names, quoted, for a message."""
    text = ", ".join(repr(name[:40]) for name in names[:most])
    return f"{text}, …" if len(names) > most else text


def compose_accents(name: str) -> str:
    """Join accents to their letters, since macOS stores them apart."""
    return unicodedata.normalize("NFC", name)


def list_folder(folder: StrPath) -> list[os.DirEntry[str]]:
    """Return a folder's entries, sorted alike on every OS. Skip hidden and system files, and our output."""
    entries = []
    with reading(folder), os.scandir(folder) as listing:
        for entry in listing:
            if entry.name.startswith(".") or entry.name.lower() in _IGNORED:
                continue
            if entry.is_dir() and Path(entry, OUTPUT_MARKER).exists():
                continue
            # A broken link with no suffix may stand for a folder, whose class would go missing unnoticed.
            if entry.is_symlink() and "." not in entry.name and not Path(entry).exists():
                raise InputError(f"{entry.name!r} is a broken link; mend or remove it")
            entries.append(entry)
    return sorted(entries, key=lambda entry: (compose_accents(entry.name), entry.name))


def subfolders(folder: StrPath) -> list[Path]:
    return [Path(entry) for entry in list_folder(folder) if entry.is_dir()]
