"""Recognises the format of a name or a path, and hands it to that format's module.

Such a module has `read(path, request)`, which returns all the splits as a `Dataset`. If it can read one split
alone, or without labels, it also has `read_sample(path, source, request)`.
"""

import dataclasses
import importlib
import numbers
import os
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from mpjax._core.files import local
from mpjax.data import labels, limits, naming, samples
from mpjax.data.dataset import Dataset, Request, Sample, Split, held_out, validation_as_test, with_note
from mpjax.data.files import StrPath, is_frame, list_folder, reading, shown, subfolders
from mpjax.data.formats import archives, arrays, cifar, idx, named, npz
from mpjax.data.images import decoding, folders, layout
from mpjax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_FORMATS_WITHOUT_LABELS = ("npy", "image", "unknown")


def load(
    source: "StrPath | pd.DataFrame",
    *,
    image_size: int | None = None,
    label_column: str | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    group: str | None = None,
    no_header: bool = False,
) -> Dataset:
    """Load the data set with a name in `NAMES`, or at a path, resized to `image_size` pixels square if given.

    A path is an image folder, a table, NumPy arrays, CIFAR batches or IDX files, or a zip or tar
    archive of one of these. Write `./mnist` for a folder that shares a name with a data set. A data frame is
    read as its CSV file would be.

    A table's labels are in `label_column`, by default the column named label, class, target or y. `features`
    names the columns to learn from, and `ignore` those to leave out. Rows that share a value of the column
    `group` stay on one side of a split. With `no_header`, the columns are named "1", "2" and so on.

    >>> load("digits").train.images.shape
    (1797, 8, 8, 1)
    """
    dataset = read(source, Request(image_size, label_column, features, ignore, group, no_header))
    with reading(source):
        return labels.clean_classes(dataset)


def read(source: StrPath, request: Request) -> Dataset:
    """Do what `load` does, but leave every spelling of a label a class of its own."""
    size = request.image_size
    if size is not None and not (isinstance(size, numbers.Integral) and 1 <= size <= limits.MAX_SIDE):
        raise InputError(f"--image-size must be a whole number from 1 to {limits.MAX_SIDE}, not {size}")
    format_name, path = _recognise(source)
    if format_name == "archive":
        with archives.unpack(path) as (content, rename):
            dataset = read(content, request)
        return dataclasses.replace(dataset, notes=tuple(map(rename, dataset.notes)))
    for name in ("label_column", "features", "ignore", "group", "no_header"):
        if format_name != "tables" and getattr(request, name):
            raise InputError(f"{shown(source)}: is not a table; leave out --{name.replace('_', '-')}")
    if format_name in _FORMATS_WITHOUT_LABELS:
        cause = "unknown format" if format_name == "unknown" else "has no labels"
        raise InputError(
            f"{shown(source)}: {cause}; "
            "expected an image folder, a .csv, .tsv, .parquet or .xlsx table, .npz, CIFAR or IDX files"
        )
    dataset = validation_as_test(_module(format_name).read(path, request))
    if not is_frame(source) and path != local(source):
        dataset = with_note(dataset, f"read the data in {shown(path)}")
    return dataset


def read_split(source: StrPath, request: Request) -> tuple[Split, Sample]:
    """Return a source's held-out split in the form and with the classes of a trained model, and as it was."""
    sample = read_sample(source, request)
    if sample.labels is not None:  # True labels score a model better than sets do.
        sample = sample._replace(sets=None)
    with reading(source):
        return samples.to_split(sample, request.class_names), sample


def read_inputs(sources: Iterable[StrPath], request: Request) -> Sample:
    """Return the inputs in the form of a trained model, with their names and notes. Labels are not needed.

    Rows are named `path:ROW`: a table's as a spreadsheet numbers them, and an array's by index.
    """
    parts = [read_sample(source, request._replace(labelled=False)) for source in sources]
    if not parts:
        raise InputError("no inputs were given; name a file or a folder")
    names = [name for sample in parts for name in sample.names]
    notes = tuple(note for sample in parts for note in sample.notes)
    return Sample(names, np.concatenate([sample.inputs for sample in parts]), notes=notes)


def read_sample(source: StrPath, request: Request) -> Sample:
    """Read a source's held-out split, or all of it if it has none.

    Without labels, an image file, an `.npy` file or any folder of images serves too.
    """
    if not (request.labelled or _is_name(source) or is_frame(source)) and _existing_path(source).is_dir():
        files = folders.image_files(local(source), test_only=request.test_only)
        if files:
            return decoding.to_sample(files, source, request)
    format_name, path = _recognise(source)
    if format_name == "archive":
        with archives.unpack(path) as (content, rename):
            sample = read_sample(content, request)
        return sample._replace(names=list(map(rename, sample.names)), notes=tuple(map(rename, sample.notes)))
    if not request.labelled:
        model_takes_images = request.shape is not None and len(request.shape) == 3
        if format_name == "image" or (format_name == "unknown" and model_takes_images):
            return decoding.to_sample([str(path)], source, request)._replace(names=[str(source)])
        if format_name == "npy":
            return arrays.to_sample(npz.read_npy(path, request.shape), source, request)
        if format_name == "folders":
            raise InputError(f"{shown(source)}: found no images in it; name a file, or a folder of images")
    if format_name not in _FORMATS_WITHOUT_LABELS and hasattr(_module(format_name), "read_sample"):
        return _module(format_name).read_sample(path, source, request)
    dataset = read(source, Request(request.image_size))
    part = held_out(dataset.splits)
    texts = [dataset.class_names[label] for label in part.labels]
    return arrays.to_sample(part.inputs, source, request)._replace(labels=texts, notes=dataset.notes)


def _module(format_name: str) -> ModuleType:
    """Import a format's module. Tables need pandas, which is too slow to import for other data."""
    elsewhere = {"tables": "tables.examples", "folders": "images.folders"}
    return importlib.import_module("mpjax.data." + elsewhere.get(format_name, f"formats.{format_name}"))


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


def _recognise(source: StrPath) -> tuple[str, Any]:
    """Return a module's name, "archive" or one of `_FORMATS_WITHOUT_LABELS`; and the path to read."""
    if is_frame(source):
        return "tables", source
    if _is_name(source):
        return "named", Path(source)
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
            return "tables", path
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
    return ("image" if decoding.is_image(name) else "unknown"), path


def _recognise_folder(root: Path) -> tuple[str, Path]:
    if layout.has_splits(root):
        return "folders", root
    # torchvision keeps MNIST in <root>/MNIST/raw, and an archive beside what it unpacked.
    found = list(_find_cifar_and_idx(root, depth=2))
    # Arrays, archives and tables count only where there are no folders, which would be classes of images.
    if not found and not subfolders(root):
        if npz.holds_inputs_and_labels(root):
            return "npz", root
        packed_suffixes = (".npz", *archives.TAR_SUFFIXES)
        packed = [Path(entry) for entry in list_folder(root) if entry.name.lower().endswith(packed_suffixes)]
        found = [_recognise_file(file) for file in packed]
        if not found and naming.assign_tables(root)[0]:
            return "tables", root
    if len(found) > 1:
        first, second = (shown(path) for _, path in found[:2])
        raise InputError(f"{shown(root)}: holds several data sets, such as {first} and {second}; name one")
    return found[0] if found else ("folders", root)


def _find_cifar_and_idx(folder: Path, depth: int) -> Iterator[tuple[str, Path]]:
    names = [entry.name for entry in list_folder(folder) if entry.is_file()]
    if any(map(cifar.TRAIN_FILE.fullmatch, names)):
        yield "cifar", folder
    elif any(map(idx.FILE_NAME.fullmatch, names)):
        yield "idx", folder
    elif depth > 0:
        for child in subfolders(folder):
            yield from _find_cifar_and_idx(child, depth - 1)
