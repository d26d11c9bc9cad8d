"""Recognises the format of a name or a path, and hands it to that format's reader."""

import dataclasses
import numbers
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpjax._runs.names import local
from mpjax.data import (
    archives,
    arrays,
    cifar,
    folders,
    idx,
    images,
    labels,
    layout,
    limits,
    named,
    naming,
    npz,
)
from mpjax.data.dataset import Dataset, Request, Sample, held_out, with_note
from mpjax.data.files import StrPath, list_folder, reading, shown, subfolders
from mpjax.errors import InputError


class _Format(NamedTuple):
    read: Callable[[Path, Request], Dataset] | None = None
    """Reads all the splits, to train on. None if the format has no labels."""
    read_sample: Callable[[Path, StrPath, Request], Sample] | None = None
    """Reads the held-out split alone, with or without labels. None if it is taken from `read`."""


# pandas is slow to import, so the module of tables is loaded only for a table.
def _read_tables(path: Path, request: Request) -> Dataset:
    from mpjax.data import tables

    return tables.read(path, request)


def _read_table_sample(path: Path, source: StrPath, request: Request) -> Sample:
    from mpjax.data import tables

    return tables.read_sample(path, source, request)


_FORMATS = {
    "name": _Format(named.read),
    "cifar": _Format(cifar.read),
    "idx": _Format(idx.read),
    "folder": _Format(folders.read, folders.read_sample),
    "table": _Format(_read_tables, _read_table_sample),
    "npz": _Format(npz.read, npz.read_sample),
    "npy": _Format(read_sample=npz.read_npy_sample),
    "image": _Format(read_sample=images.read_sample),
    "unknown": _Format(),
}


def load(
    source: StrPath,
    *,
    image_size: int | None = None,
    label_column: str | None = None,
    features: Sequence[str] | None = None,
) -> Dataset:
    """Load the data set with a name in `NAMES`, or at a path, resized to `image_size` pixels square if given.

    A path is an image folder, a table, NumPy arrays, CIFAR batches or IDX files, or a zip or tar
    archive of one of these. Write `./mnist` for a folder that shares a name with a data set. A table's labels
    are in `label_column`, by default the column named label, class, target or y. `features` names its other
    columns to use, by default all but identifiers and free text.

    >>> load("digits").train.images.shape
    (1797, 8, 8, 1)
    """
    dataset = read(source, image_size, label_column, features)
    with reading(source):
        return labels.clean_classes(dataset)


def read(
    source: StrPath, image_size: int | None, label_column: str | None, features: Sequence[str] | None
) -> Dataset:
    """Do what `load` does, but leave every spelling of a label a class of its own."""
    is_valid_size = isinstance(image_size, numbers.Integral) and 1 <= image_size <= limits.MAX_SIDE
    if image_size is not None and not is_valid_size:
        raise InputError(f"--image-size must be a whole number from 1 to {limits.MAX_SIDE}, not {image_size}")
    format_name, path = _recognise(source)
    if format_name == "archive":
        with archives.unpack(path) as (content, rename):
            dataset = read(content, image_size, label_column, features)
        return dataclasses.replace(dataset, notes=tuple(map(rename, dataset.notes)))
    if format_name != "table" and (label_column is not None or features is not None):
        raise InputError(f"{shown(source)}: is not a table; leave out --label-column and --features")
    reader = _FORMATS[format_name].read
    if reader is None:
        cause = "unknown format" if format_name == "unknown" else "has no labels"
        raise InputError(
            f"{shown(source)}: {cause}; "
            "expected an image folder, a .csv, .tsv, .parquet or .xlsx table, .npz, CIFAR or IDX files"
        )
    dataset = reader(path, Request(image_size, label_column, features))
    if format_name != "name":
        dataset = arrays.with_notes_on_pixels(dataset)
    if path != local(source):
        dataset = with_note(dataset, f"read the data in {shown(path)}")
    return dataset


def read_sample(source: StrPath, request: Request) -> Sample:
    """Read a source's held-out split, or all of it if it has none. Without labels, any images serve."""
    if not request.labelled and not _is_name(source) and _existing_path(source).is_dir():
        files = folders.image_files(local(source), test_only=request.test_only)
        if files:
            return images.to_sample(files, source, request)
    format_name, path = _recognise(source)
    if format_name == "archive":
        with archives.unpack(path) as (content, rename):
            sample = read_sample(content, request)
        return sample._replace(names=list(map(rename, sample.names)), notes=tuple(map(rename, sample.notes)))
    if format_name == "unknown" and not request.labelled and request.shape and len(request.shape) == 3:
        format_name = "image"  # For a model of images, a file needs no suffix.
    file_format = _FORMATS[format_name]
    lacks_labels = request.labelled and file_format.read is None  # `read` refuses it, below.
    if file_format.read_sample is not None and not lacks_labels:
        return file_format.read_sample(path, source, request)
    dataset = read(source, request.image_size, None, None)
    part = held_out(dataset.splits)
    texts = np.array(dataset.class_names)[part.labels].tolist()
    return arrays.to_sample(part.inputs, source, request)._replace(labels=texts, notes=dataset.notes)


def _is_name(source: StrPath) -> bool:
    return isinstance(source, str) and source in named.NAMES


def _existing_path(source: StrPath) -> Path:
    path = local(source)
    with reading(source):
        if os.fspath(source) and path.exists():
            return path
    raise InputError(
        f"{os.fspath(source)!r} is neither a file, a folder nor one of the names {', '.join(named.NAMES)}"
    )


def _recognise(source: StrPath) -> tuple[str, Path]:
    """Return "archive" or a key of `_FORMATS`, and the path at which to read."""
    if _is_name(source):
        return "name", Path(source)
    path = _existing_path(source)
    return _recognise_folder(path) if path.is_dir() else _recognise_file(path)


def _recognise_file(path: Path) -> tuple[str, Path]:
    name = path.name.lower()
    if idx.FILE_NAME.fullmatch(path.name):
        return "idx", path
    with reading(path):
        if not path.is_file():
            raise InputError("is not a regular file or a folder")
        # A suffix counts too, so that a damaged file is called damaged rather than unknown.
        if naming.TABLE_FILE.fullmatch(name):
            return "table", path
        if name.endswith(".zip"):
            return "archive", path
        if name.endswith(".npz") or zipfile.is_zipfile(path):
            return "npz", path
        if cifar.TRAIN_FILE.fullmatch(name) or cifar.TEST_FILE.fullmatch(name):
            return "cifar", path.parent
        if name.endswith(archives.TAR_SUFFIXES) or tarfile.is_tarfile(path):
            return ("cifar" if cifar.is_archive(path) else "archive"), path
    if name.endswith(".npy"):
        return "npy", path
    return ("image" if images.is_image(name) else "unknown"), path


def _recognise_folder(root: Path) -> tuple[str, Path]:
    if layout.has_splits(root):
        return "folder", root
    # torchvision keeps MNIST in <root>/MNIST/raw, and an archive beside what it unpacked.
    found = list(_find_cifar_and_idx(root, depth=2))
    # Arrays, archives and tables count only where there are no folders, which would be classes of images.
    if not found and not subfolders(root):
        if npz.holds_inputs_and_labels(root):
            return "npz", root
        packed_suffixes = (".npz", *archives.TAR_SUFFIXES)
        packed = [Path(entry) for entry in list_folder(root) if entry.name.lower().endswith(packed_suffixes)]
        found = [_recognise_file(file) for file in packed]
        if not found and naming.assign_tables(root):
            return "table", root
    if len(found) > 1:
        first, second = (shown(path) for _, path in found[:2])
        raise InputError(f"{shown(root)}: holds several data sets, such as {first} and {second}; name one")
    return found[0] if found else ("folder", root)


def _find_cifar_and_idx(folder: Path, depth: int) -> Iterator[tuple[str, Path]]:
    names = [entry.name for entry in list_folder(folder) if entry.is_file()]
    if any(map(cifar.TRAIN_FILE.fullmatch, names)):
        yield "cifar", folder
    elif any(map(idx.FILE_NAME.fullmatch, names)):
        yield "idx", folder
    elif depth > 0:
        for child in subfolders(folder):
            yield from _find_cifar_and_idx(child, depth - 1)
