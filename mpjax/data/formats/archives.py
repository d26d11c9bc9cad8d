"""Unpacks zip and tar archives into a temporary folder, for as long as they are read."""

import contextlib
import os
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from mpjax.data import limits
from mpjax.data.files import list_folder, reading, shown
from mpjax.data.images.decoding import is_image
from mpjax.errors import InputError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_PREFIX = "mpjax-unpacked-"  # With the process's number after it, by which Ctrl-C finds the folder.


@contextlib.contextmanager
def unpack(path: Path) -> Iterator[tuple[Path, Callable[[str], str]]]:
    """Yield the unpacked content, and a function that replaces the temporary folder by `path` in a text.

    Errors inside the block are passed through that function.
    """
    if any(folder.name.startswith(_PREFIX) for folder in path.parents):
        raise InputError(f"{shown(path)}: is an archive within an archive; unpack the outer one")
    with tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-") as folder:

        def rename(text: str) -> str:
            return text.replace(folder, shown(path))

        extract = _unzip if path.suffix.lower() == ".zip" else _untar
        with reading(path, "replace it with an undamaged copy, or unpack it and name the folder"):
            extract(path, folder)
        try:
            yield _find_content(Path(folder)), rename
        except InputError as error:
            raise InputError(rename(str(error))) from error


def tar_members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield the members, checking the limits before each seek, since a seek decompresses what it passes."""
    for count, member in enumerate(archive, 1):
        limits.check_archive(count, member.offset_data + member.size)
        yield member


def verify_tar_checksum(archive: tarfile.TarFile) -> None:
    archive.fileobj.read(2**20)  # The compressor's checksum comes after the last member, where tarfile stops.


def _unzip(path: Path, folder: str) -> None:
    try:
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")  # macOS writes UTF-8 without saying so.
    except UnicodeDecodeError:  # The format's own code page, as Windows writes it.
        archive = zipfile.ZipFile(path)
    with archive:
        members = archive.infolist()
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # PowerShell writes backslashes.
        _check_members((member.filename, member.file_size) for member in members)
        archive.extractall(folder, members)


def _untar(path: Path, folder: str) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise InputError(
            "unpacking a tar archive needs Python 3.11.4 or later; unpack it and name the folder"
        )
    with tarfile.open(path) as archive:
        _check_members((member.name, member.size) for member in tar_members(archive))
        for member in archive:
            if not (member.isfile() or member.isdir()):
                raise InputError(
                    f"holds {member.name!r}, which is a link or a device; unpack it and name the folder"
                )
        archive.extractall(folder, filter="data")
        verify_tar_checksum(archive)


def _check_members(names_and_sizes: Iterable[tuple[str, int]]) -> None:
    total_size = 0
    for count, (name, size) in enumerate(names_and_sizes, 1):
        path = PurePosixPath(name)
        total_size += size
        limits.check_archive(count, total_size, depth=len(path.parts))
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"holds {name[:80]!r}, which would lie outside its folder; pack it again")


def _find_content(folder: Path) -> Path:
    """Return an archive's only file or folder, unless that is a class of images. Else return `folder`."""
    entries = list_folder(folder)
    if len(entries) != 1 or (entries[0].is_dir() and any(map(is_image, list_folder(entries[0])))):
        return folder
    return Path(entries[0])
