"""Listing folders, and naming the file when reading it fails."""

import contextlib
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpjax._runs.records import NOT_DATA
from mpjax.data import words
from mpjax.errors import InputError

StrPath = str | os.PathLike[str]

_PLAIN_TABLES = (".csv", ".tsv", ".tab", ".txt")
TABLE_NAME = re.compile(r"(.*?)\.((csv|tsv|tab|txt|data|arff)(\.gz|\.bz2|\.xz)?|parquet|xlsx)", re.IGNORECASE)

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "$recycle.bin", "lost+found"}


@contextlib.contextmanager
def reading(path: StrPath, fix: str = "replace it with a sound copy") -> Iterator[None]:
    """Turns any failure inside into a one-line `InputError` that begins with `path`. Do not nest it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{shown(path)}: {error}") from error
    except MemoryError:  # no fault of the file's
        raise
    # Decoders raise nearly every built-in exception on damaged input, and document few of them.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{shown(path)}: cannot be read ({error.strerror})") from error
        cause = " ".join(str(error).split())[:120] or type(error).__name__
        raise InputError(f"{shown(path)}: cannot be read ({cause}); {fix}") from error


def shown(path: StrPath) -> str:
    """A path that prints on one line."""
    text = os.fspath(path)
    return text if text.isprintable() else repr(text)


def some(names: Sequence[str]) -> str:
    return shown(names[0]) + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:8]) + (", …" if len(names) > 8 else "")


def composed(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name)


def entries(folder: StrPath) -> list[os.DirEntry[str]]:
    """A folder's entries in order of name, without hidden files, file managers' litter and mpjax's runs."""
    with reading(folder), os.scandir(folder) as listing:
        kept = [e for e in listing if not e.name.startswith(".") and e.name.lower() not in _LITTER]
        kept = [entry for entry in kept if not (entry.is_dir() and Path(entry, NOT_DATA).exists())]
        for entry in kept:
            if entry.is_symlink() and "." not in entry.name and not Path(entry).exists():
                raise InputError(f"{entry.name!r} is a broken link; mend or remove it")
    return sorted(kept, key=lambda entry: (composed(entry.name), entry.name))


def subfolders(folder: StrPath) -> list[os.DirEntry[str]]:
    return [entry for entry in entries(folder) if entry.is_dir()]


def table_splits(path: Path) -> dict[str, Path]:
    """A folder's tables that are named for a split. A file is the training split."""
    if not path.is_dir():
        return {"train": path}
    names = {Path(entry): TABLE_NAME.fullmatch(entry.name) for entry in entries(path)}
    stems = {file: name[1] for file, name in names.items() if name and words.meaning(name[1]).role}
    # Beside plain text, another form is taken for a copy.
    tables = [file for file in stems if file.suffix.lower() in _PLAIN_TABLES] or list(stems)
    files = {stems[file]: file for file in tables}
    with reading(path):
        if doubles := [file for file in tables if files[stems[file]] != file]:
            raise InputError(
                f"holds both {doubles[0].name!r} and {files[stems[doubles[0]]].name!r}; keep one"
            )
        assigned = words.assign(words.of_one_topic(files))
    return {role: files[name] for (role, axis), name in assigned.items() if axis == "x"}
