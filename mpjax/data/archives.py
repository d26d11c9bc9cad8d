"""Zip and tar archives, unpacked into a temporary folder for as long as they are read."""

import contextlib
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from mpjax.data import limits
from mpjax.data.files import entries, reading, shown
from mpjax.data.images import is_image
from mpjax.errors import InputError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_PREFIX = "mpjax-unpacked-"


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[tuple[Path, Callable[[str], str]]]:
    """What the archive holds, and a function that names the archive in a text in place of that folder.

    Errors inside the block are renamed so.
    """
    if any(folder.name.startswith(_PREFIX) for folder in path.parents):
        raise InputError(f"{shown(path)}: is an archive within an archive; unpack the outer one")
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder:

        def renamed(text: str) -> str:
            return text.replace(folder, shown(path))

        with reading(path, "replace it with a sound copy, or unpack it and name the folder"):
            (_unzip if path.suffix.lower() == ".zip" else _untar)(path, folder)
        try:
            yield _content(Path(folder)), renamed
        except InputError as error:
            raise InputError(renamed(str(error))) from error


def members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Checks each header before the next is sought, which would decompress all that lies between."""
    for count, member in enumerate(archive, 1):
        limits.check_archive(count, member.offset_data + member.size)
        yield member


def _unzip(path: Path, folder: str) -> None:
    # macOS writes names in UTF-8 without saying so, and PowerShell writes backslashes.
    try:
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:  # The format's own code page, as Windows writes it.
        archive = zipfile.ZipFile(path)
    with archive:
        listing = archive.infolist()
        for member in listing:
            member.filename = member.filename.replace("\\", "/")
        _check((member.filename, member.file_size) for member in listing)
        archive.extractall(folder, listing)


def _untar(path: Path, folder: str) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise InputError(
            "unpacking a tar archive needs Python 3.11.4 or later; unpack it and name the folder"
        )
    with tarfile.open(path) as archive:
        _check((member.name, member.size) for member in members(archive))
        if odd := [member.name for member in archive if not (member.isfile() or member.isdir())]:
            raise InputError(f"holds {odd[0]!r}, which is a link or a device; unpack it and name the folder")
        archive.extractall(folder, filter="data")
        archive.fileobj.read(2**20)  # The compressor's checksum comes after the last member.


def _check(listing: Iterable[tuple[str, int]]) -> None:
    total = 0
    for count, (name, size) in enumerate(listing, 1):
        place, total = PurePosixPath(name), total + size
        limits.check_archive(count, total, len(place.parts))
        if place.is_absolute() or ".." in place.parts:
            raise InputError(f"holds {name[:80]!r}, which would lie outside its folder; pack it again")


def _content(folder: Path) -> Path:
    """An archive often holds one file, or one folder. A folder of images stays inside, to be a class."""
    inside = entries(folder)
    if len(inside) != 1 or (inside[0].is_dir() and any(map(is_image, entries(inside[0])))):
        return folder
    return Path(inside[0])
