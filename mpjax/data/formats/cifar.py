"""Reads CIFAR-10 and CIFAR-100, as binary records or Python pickles, from a folder or a tar archive."""

import re
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from mpjax.data import limits
from mpjax.data.dataset import Dataset, Request, with_note
from mpjax.data.files import list_folder, reading
from mpjax.data.formats import archives, arrays, pickles
from mpjax.data.formats.arrays import RawSplit
from mpjax.data.images.decoding import is_image
from mpjax.errors import InputError

TRAIN_FILE = re.compile(r"(data_batch_\d+|train)(\.bin)?")
TEST_FILE = re.compile(r"(test_batch|test)(\.bin)?")
_NAMES_FILE = re.compile(r"batches\.meta(\.txt)?|meta|fine_label_names\.txt")
_IMAGE_BYTES = 3 * 32 * 32


def read(path: Path, request: Request) -> Dataset:
    contents = _parse_folder(path) if path.is_dir() else _parse_archive(path)
    train_files = sorted(filter(TRAIN_FILE.fullmatch, contents), key=lambda name: (len(name), name))
    test_files = sorted(filter(TEST_FILE.fullmatch, contents))
    names_files = sorted(filter(_NAMES_FILE.fullmatch, contents))
    with reading(path):
        if not train_files:
            raise InputError("holds no CIFAR training batches; if it is another format, unpack it first")
        versions = {(_is_cifar10(name), name.endswith(".bin")) for name in train_files + test_files}
        if len(versions) > 1:
            raise InputError(
                f"mixes the files of several CIFAR versions, {train_files + test_files}; "
                "give each its own folder"
            )
        # The batches are popped, so that they are freed once they are joined.
        splits = {"train": _join([contents.pop(name) for name in train_files])}
        if test_files:
            splits["test"] = _join([contents.pop(name) for name in test_files])
        class_names = contents[names_files[0]] if names_files else None
        dataset = arrays.to_dataset(splits, class_names, request.image_size)
    if _is_cifar10(train_files[0]) and len(train_files) < 5:
        return with_note(dataset, f"has only {len(train_files)} of CIFAR-10's 5 training batches")
    return dataset


def is_archive(path: Path) -> bool:
    """Return whether a tar file holds a CIFAR batch before any image."""
    with tarfile.open(path) as archive:
        for member in archives.tar_members(archive):
            name = PurePosixPath(member.name).name
            if member.isfile() and (is_image(name) or TRAIN_FILE.fullmatch(name)):
                return not is_image(name)
    return False


def _parse_folder(folder: Path) -> dict[str, Any]:
    paths = [Path(entry) for entry in list_folder(folder) if entry.is_file() and _is_cifar_file(entry.name)]
    with reading(folder):
        limits.check_bytes(sum(path.stat().st_size for path in paths))
    contents = {}
    for path in paths:
        with reading(path), path.open("rb") as file:
            contents[path.name] = _parse_file(path.name, file)
    return contents


def _parse_archive(path: Path) -> dict[str, Any]:
    """Read the files in one pass, unpacking nothing to disk."""
    contents = {}
    with reading(path), tarfile.open(path) as archive:
        for member in archives.tar_members(archive):
            name = PurePosixPath(member.name).name
            file = archive.extractfile(member) if member.isfile() and _is_cifar_file(name) else None
            if file is None:
                continue
            if name in contents:
                raise InputError(f"holds {name} twice; unpack it and name one folder")
            try:
                contents[name] = _parse_file(name, file)
            except InputError as error:
                raise InputError(f"{name}: {error}") from error
        archives.verify_tar_checksum(archive)
    return contents


def _is_cifar_file(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (TRAIN_FILE, TEST_FILE, _NAMES_FILE))


def _is_cifar10(batch_name: str) -> bool:
    return "batch" in batch_name


def _parse_file(name: str, file: IO[bytes]) -> list[str] | RawSplit:
    """Return the class names, or a batch with one row of pixels an image."""
    if name.endswith(".txt"):
        return [line.strip() for line in file.read().decode().splitlines() if line.strip()]
    if name.endswith(".bin"):
        # CIFAR-100's coarse label comes before the fine one.
        return _parse_records(file.read(), label_bytes=1 if _is_cifar10(name) else 2)
    content = pickles.load(file)
    if _NAMES_FILE.fullmatch(name):
        return _first_field(content, "fine_label_names", "label_names")
    pixels = np.asarray(_first_field(content, "data"))
    labels = np.asarray(_first_field(content, "fine_labels", "labels"))
    if labels.ndim != 1 or pixels.shape != (len(labels), _IMAGE_BYTES):
        raise InputError(
            f"has data of shape {pixels.shape} and labels of shape {labels.shape}; "
            f"expected (N, {_IMAGE_BYTES}) and (N,)"
        )
    return RawSplit(pixels, labels)


def _first_field(content: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if key in content:
            return content[key]
    raise InputError(f"has the keys {sorted(content)[:8]}; expected {' or '.join(keys)}")


def _parse_records(data: bytes, label_bytes: int) -> RawSplit:
    length = label_bytes + _IMAGE_BYTES
    if not data or len(data) % length:
        raise InputError(
            f"{len(data):,} bytes is not a whole number of {length:,}-byte records; replace the file"
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, length)
    return RawSplit(records[:, label_bytes:], records[:, label_bytes - 1])


def _join(batches: list[RawSplit]) -> RawSplit:
    views = [batch.x.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1) for batch in batches]
    # Without `out`, the result would keep the channels first in memory, and be copied again.
    images = np.empty((sum(map(len, views)), 32, 32, 3), np.result_type(*views))
    return RawSplit(np.concatenate(views, out=images), np.concatenate([batch.y for batch in batches]))
