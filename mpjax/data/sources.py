"""From a name or a path to the reader of its format."""

import dataclasses
import numbers
import os
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpjax._runs.names import local
from mpjax.data import archives, arrays, cifar, folders, idx, images, labels, layout, limits, named, npz
from mpjax.data.dataset import Dataset, with_note, with_notes_on_pixels
from mpjax.data.files import TABLE_NAME, StrPath, entries, reading, shown, subfolders, table_splits
from mpjax.errors import InputError

_READERS = {
    "folder": folders.read,
    "npz": npz.read,
    "idx": idx.read,
    "cifar": cifar.read_folder,
    "cifar archive": cifar.read_archive,
}


def load(
    source: StrPath,
    *,
    image_size: int | None = None,
    label_column: str | None = None,
    features: Sequence[str] | None = None,
) -> Dataset:
    """The data set with a name in `NAMES`, or at a path, resized to `image_size` pixels square if given.

    A path is an image folder, a table, NumPy arrays, CIFAR batches or IDX files, or a zip or tar
    archive of one of these. Write `./mnist` for a folder that shares a name with a data set. A table's labels
    are in `label_column`, by default the column named label, class, target or y. `features` names its other
    columns to use, by default all but identifiers and free text.

    >>> load("digits").train.images.shape
    (1797, 8, 8, 1)
    """
    dataset = read(source, image_size, label_column, features)
    with reading(source):
        return labels.screened(dataset)


def read(
    source: StrPath, image_size: int | None, label_column: str | None, features: Sequence[str] | None
) -> Dataset:
    """`load`, with every label as it is spelled."""
    if image_size is not None and not (
        isinstance(image_size, numbers.Integral) and 1 <= image_size <= limits.MAX_SIDE
    ):
        raise InputError(f"--image-size must be a whole number from 1 to {limits.MAX_SIDE}, not {image_size}")
    path = locate(source)
    kind, found = recognise(path) if path else (None, Path())
    if kind == "archive":
        with archives.unpacked(found) as (content, renamed):
            dataset = read(content, image_size, label_column, features)
        return dataclasses.replace(dataset, notes=tuple(map(renamed, dataset.notes)))
    if kind == "table":
        from mpjax.data import tables  # pandas is slow to import.

        if image_size is not None:
            raise InputError(f"{shown(source)}: {arrays.NOT_IMAGES}")
        return tables.read(found, label_column, features)
    if label_column is not None or features is not None:
        raise InputError(f"{shown(source)}: is not a table; leave out --label-column and --features")
    if kind is None:
        return named.read(str(source), image_size)
    if kind not in _READERS:
        cause = "unknown format" if kind == "unknown" else "has no labels"
        raise InputError(
            f"{shown(source)}: {cause}; "
            "expected an image folder, a .csv, .tsv, .parquet or .xlsx table, .npz, CIFAR or IDX files"
        )
    dataset = with_notes_on_pixels(_READERS[kind](found, image_size))
    return dataset if found == path else with_note(dataset, f"read the data in {shown(found)}")


def locate(source: StrPath) -> Path | None:
    """The path, which exists, or None for a data set's name."""
    if isinstance(source, str) and source in named.NAMES:
        return None
    path = local(source)
    with reading(source):
        if os.fspath(source) and path.exists():
            return path
    raise InputError(
        f"{os.fspath(source)!r} is neither a file, a folder nor one of the names {', '.join(named.NAMES)}"
    )


def recognise(path: Path) -> tuple[str, Path]:
    """The format, and where its reader should begin."""
    return _recognise_folder(path) if path.is_dir() else _recognise_file(path)


def _recognise_file(path: Path) -> tuple[str, Path]:
    name = path.name.lower()
    if idx.FILE_NAME.fullmatch(path.name):
        return "idx", path
    with reading(path):
        if not path.is_file():
            raise InputError("is not a regular file or a folder")
        # A suffix counts too, so that a damaged file is called damaged rather than unknown.
        if TABLE_NAME.fullmatch(name):
            return "table", path
        if name.endswith(".zip"):
            return "archive", path
        if name.endswith(".npz") or zipfile.is_zipfile(path):
            return "npz", path
        if cifar.TRAIN_FILE.fullmatch(name) or cifar.TEST_FILE.fullmatch(name):
            return "cifar", path.parent
        tar = name.endswith(archives.TAR_SUFFIXES) or tarfile.is_tarfile(path)
    if tar:
        return "cifar archive" if cifar.is_archive(path) else "archive", path
    return "npy" if name.endswith(".npy") else "image" if images.is_image(name) else "unknown", path


def _recognise_folder(root: Path) -> tuple[str, Path]:
    if layout.has_splits(root):
        return "folder", root
    # torchvision keeps MNIST in <root>/MNIST/raw, and an archive beside what it unpacked.
    found = list(_unpacked(root, depth=2)) or list(_packed(root))
    if len(found) > 1:
        raise InputError(
            f"{shown(root)}: holds several data sets, such as {shown(found[0][1])} and {shown(found[1][1])}; "
            "name one"
        )
    return found[0] if found else ("table" if not subfolders(root) and table_splits(root) else "folder", root)


def _unpacked(folder: Path, depth: int) -> Iterator[tuple[str, Path]]:
    names = [entry.name for entry in entries(folder) if entry.is_file()]
    if any(map(cifar.TRAIN_FILE.fullmatch, names)):
        yield "cifar", folder
    elif any(map(idx.FILE_NAME.fullmatch, names)):
        yield "idx", folder
    elif depth:
        for child in subfolders(folder):
            yield from _unpacked(Path(child), depth - 1)


def _packed(folder: Path) -> Iterator[tuple[str, Path]]:
    """Arrays and archives count only where there are no folders, which would be classes of images."""
    if subfolders(folder):
        return
    if npz.holds_splits(folder):
        yield "npz", folder
        return
    for entry in entries(folder):
        if entry.name.lower().endswith((".npz", *archives.TAR_SUFFIXES)):
            yield _recognise_file(Path(entry))
