"""CIFAR-10 and CIFAR-100, as binary records or Python pickles, in a folder or a tar archive."""

import re
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from mpjax.data import archives, arrays, limits, pickles
from mpjax.data.dataset import Dataset, with_note
from mpjax.data.files import entries, reading, shown
from mpjax.data.images import is_image
from mpjax.errors import InputError

TRAIN_FILE = re.compile(r"(data_batch_\d+|train)(\.bin)?")
TEST_FILE = re.compile(r"(test_batch|test)(\.bin)?")
_NAMES_FILE = re.compile(r"batches\.meta(\.txt)?|meta|fine_label_names\.txt")

_PIXELS = 3 * 32 * 32


def read_folder(folder: Path, image_size: int | None) -> Dataset:
    paths = [Path(entry) for entry in entries(folder) if entry.is_file() and _is_wanted(entry.name)]
    with reading(folder):
        limits.check_bytes(sum(path.stat().st_size for path in paths))
    contents = {}
    for path in paths:
        with reading(path), path.open("rb") as file:
            contents[path.name] = _parse(path.name, file)
    with reading(folder):
        return _assemble(contents, folder, image_size)


def is_archive(path: Path) -> bool:
    """Whether a tar file holds CIFAR's batches, by its first batch or image."""
    with reading(path), tarfile.open(path) as archive:
        names = (PurePosixPath(member.name).name for member in archives.members(archive) if member.isfile())
        first = next((name for name in names if is_image(name) or TRAIN_FILE.fullmatch(name)), None)
    return first is not None and not is_image(first)


def read_archive(path: Path, image_size: int | None) -> Dataset:
    """Reads in one pass and unpacks nothing to disk."""
    contents: dict[str, Any] = {}
    with reading(path), tarfile.open(path) as archive:
        for member in archives.members(archive):
            name = PurePosixPath(member.name).name
            if not (member.isfile() and _is_wanted(name) and (file := archive.extractfile(member))):
                continue
            if name in contents:
                raise InputError(f"holds {name} twice; unpack it and name one folder")
            try:
                contents[name] = _parse(name, file)
            except InputError as error:
                raise InputError(f"{name}: {error}") from error
        # The compressor's checksum comes after the last member, where tarfile stops reading.
        archive.fileobj.read(2**20)
        return _assemble(contents, path, image_size)


def _is_wanted(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (TRAIN_FILE, TEST_FILE, _NAMES_FILE))


def _parse(name: str, file: IO[bytes]) -> Any:
    """Class names, or a batch's (pixels, labels)."""
    if name.endswith(".txt"):
        return [line.strip() for line in file.read().decode().splitlines() if line.strip()]
    if name.endswith(".bin"):
        return _records(file.read(), label_bytes=1 if "batch" in name else 2)
    content = pickles.load(file)
    if _NAMES_FILE.fullmatch(name):
        return _field(content, "fine_label_names", "label_names")
    pixels, labels = np.asarray(_field(content, "data")), np.asarray(_field(content, "fine_labels", "labels"))
    if labels.ndim != 1 or pixels.shape != (len(labels), _PIXELS):
        raise InputError(
            f"has data of shape {pixels.shape} and labels of shape {labels.shape}; "
            f"expected (N, {_PIXELS}) and (N,)"
        )
    return pixels, labels


def _field(content: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if key in content:
            return content[key]
    raise InputError(f"has the keys {sorted(content)[:8]}; expected {' or '.join(keys)}")


def _records(data: bytes, label_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    length = label_bytes + _PIXELS
    if not data or len(data) % length:
        raise InputError(
            f"{len(data):,} bytes is not a whole number of {length:,}-byte records; use a sound copy"
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, length)
    # CIFAR-100's coarse label comes before the fine one.
    return records[:, label_bytes:], records[:, label_bytes - 1]


def _assemble(contents: dict[str, Any], source: Path, image_size: int | None) -> Dataset:
    train = sorted(filter(TRAIN_FILE.fullmatch, contents), key=lambda name: (len(name), name))
    test = sorted(filter(TEST_FILE.fullmatch, contents))
    if not train:
        raise InputError("holds no CIFAR training batches; if it is another format, unpack it first")
    if len({("batch" in name, name.endswith(".bin")) for name in train + test}) > 1:
        raise InputError(
            f"mixes the files of several CIFAR versions, {train + test}; give each its own folder"
        )
    names = next((contents[name] for name in sorted(contents) if _NAMES_FILE.fullmatch(name)), None)
    # Popped, so that the raw batches are freed as they are joined.
    pairs = {
        role: _join([contents.pop(name) for name in files])
        for role, files in (("train", train), ("test", test))
        if files
    }
    dataset = arrays.clean(pairs, names, image_size)
    if "batch" in train[0] and len(train) < 5:
        return with_note(dataset, f"{shown(source)}: has only {len(train)} of CIFAR-10's 5 training batches")
    return dataset


def _join(batches: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    planes = [pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1) for pixels, _ in batches]
    images = np.empty((sum(map(len, planes)), 32, 32, 3), np.result_type(*planes))
    return np.concatenate(planes, out=images), np.concatenate([labels for _, labels in batches])
