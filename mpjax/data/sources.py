"""From a name or a path to the reader of its format."""

import numbers
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from mpjax.data import cifar, folders, idx, limits, named, npz
from mpjax.data.dataset import Dataset, noting_darkness, with_note
from mpjax.data.files import StrPath, entries, reading, shown, subfolders
from mpjax.errors import InputError

Reader = Callable[[Path, int | None], Dataset]

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def load(source: StrPath, *, image_size: int | None = None) -> Dataset:
    """The data set with a name in `NAMES`, or at a path, resized to `image_size` pixels square if given.

    A path is an image folder, an `.npz` file, CIFAR batches or IDX files. Write `./mnist` for a folder that
    shares a name with a data set.

    >>> load("digits").train.images.shape
    (1797, 8, 8, 1)
    """
    if image_size is not None and not (
        isinstance(image_size, numbers.Integral) and 1 <= image_size <= limits.MAX_SIDE
    ):
        raise InputError(f"--image-size must be a whole number from 1 to {limits.MAX_SIDE}, not {image_size}")
    if isinstance(source, str) and source in named.NAMES:
        return named.read(source, image_size)

    with reading(source):
        path = Path(source).expanduser()
        exists = bool(os.fspath(source)) and path.exists()
    if not exists:
        raise InputError(
            f"{os.fspath(source)!r} is neither a file, a folder nor one of the names {', '.join(named.NAMES)}"
        )
    reader, found = _recognise_folder(path) if path.is_dir() else _recognise_file(path)
    dataset = noting_darkness(reader(found, image_size))
    return dataset if found == path else with_note(dataset, f"read the data in {shown(found)}")


def _recognise_file(path: Path) -> tuple[Reader, Path]:
    name = path.name.lower()
    if idx.FILE_NAME.fullmatch(path.name):
        return idx.read, path
    with reading(path):
        if not path.is_file():
            raise InputError("is not a regular file or a folder")
        # A suffix counts too, so that a damaged file is called damaged rather than unknown.
        if name.endswith(".npz") or zipfile.is_zipfile(path):
            return npz.read, path
        if cifar.TRAIN_FILE.fullmatch(name) or cifar.TEST_FILE.fullmatch(name):
            return cifar.read_folder, path.parent
        if name.endswith(_TAR_SUFFIXES) or tarfile.is_tarfile(path):
            return cifar.read_archive, path
        raise InputError("unknown format; expected an image folder, .npz, CIFAR batches or IDX files")


def _recognise_folder(root: Path) -> tuple[Reader, Path]:
    if folders.has_splits(root):
        return folders.read, root
    # torchvision keeps MNIST in <root>/MNIST/raw, and an archive beside what it unpacked.
    found = list(_unpacked(root, depth=2)) or list(_packed(root))
    if len(found) > 1:
        raise InputError(
            f"{shown(root)}: holds several data sets, such as {shown(found[0][1])} and {shown(found[1][1])}; "
            "name one"
        )
    return found[0] if found else (folders.read, root)


def _unpacked(folder: Path, depth: int) -> Iterator[tuple[Reader, Path]]:
    names = [entry.name for entry in entries(folder) if entry.is_file()]
    if any(map(cifar.TRAIN_FILE.fullmatch, names)):
        yield cifar.read_folder, folder
    elif any(map(idx.FILE_NAME.fullmatch, names)):
        yield idx.read, folder
    elif depth:
        for child in subfolders(folder):
            yield from _unpacked(Path(child), depth - 1)


def _packed(folder: Path) -> Iterator[tuple[Reader, Path]]:
    """Archives count only where there are no folders, which would be classes of images."""
    if not subfolders(folder):
        for entry in entries(folder):
            if entry.name.lower().endswith((".npz", *_TAR_SUFFIXES)):
                yield _recognise_file(Path(entry))
