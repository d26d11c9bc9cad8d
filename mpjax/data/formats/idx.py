"""Reads IDX files, the format of MNIST and its relatives."""

import contextlib
import gzip
import io
import math
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mpjax.data import limits
from mpjax.data.dataset import Dataset, Request, with_note
from mpjax.data.files import list_folder, reading, shown
from mpjax.data.formats import arrays
from mpjax.errors import InputError

FILE_NAME = re.compile(
    r"(?P<prefix>.*)(?P<split>train|t10k|test)-(?P<kind>images|labels)[-.]idx\d-ubyte(\.gz)?"
)
_GZIP_MAGIC, _UNSIGNED_BYTES_MAGIC = b"\x1f\x8b", b"\0\0\x08"
_CHUNK = 2**20


def read(path: Path, request: Request, class_names: Sequence[str] | None = None) -> Dataset:
    """Read the data set in a folder, or the one to which a file belongs."""
    folder = path if path.is_dir() else path.parent
    files = _find_files(folder, chosen=None if path.is_dir() else FILE_NAME.fullmatch(path.name))
    shapes = {}
    for key, file in files.items():
        with _open(file) as (_, shape):
            shapes[key] = shape
    split_names = [split for split, kind in files if kind == "images"]
    with reading(folder):
        limits.check_bytes(sum(math.prod(shape) for shape in shapes.values()))
        arrays.check_shapes({split: shapes[split, "images"] for split in split_names}, request.image_size)
    is_emnist = files["train", "images"].name.lower().startswith("emnist")
    splits = {}
    for split in split_names:
        x = _read_array(files[split, "images"])
        if is_emnist and x.ndim > 2:
            x = x.swapaxes(1, 2)
        splits[split] = arrays.RawSplit(x, _read_array(files[split, "labels"]))
    with reading(folder):
        dataset = arrays.to_dataset(splits, class_names, request.image_size)
    return with_note(dataset, "turned EMNIST's transposed images upright") if is_emnist else dataset


def _find_files(folder: Path, chosen: re.Match[str] | None) -> dict[tuple[str, str], Path]:
    """Return the file for each (split, kind). EMNIST's data sets share a folder, each with a prefix."""
    matches = []
    for entry in list_folder(folder):
        match = FILE_NAME.fullmatch(entry.name)
        if match and entry.is_file() and (chosen is None or match["prefix"] == chosen["prefix"]):
            matches.append(match)
    prefixes = sorted({match["prefix"] for match in matches})
    if len(prefixes) > 1:
        raise InputError(f"{shown(folder)}: holds several IDX data sets, {prefixes}; name a file of one")
    files = {}
    # torchvision leaves both forms. The packed one wins, since it is the one that a download has checked.
    for match in sorted(matches, key=lambda match: match.string.endswith(".gz")):
        files[match["split"].replace("t10k", "test"), match["kind"]] = folder / match.string
    for split in sorted({"train", *(split for split, _ in files)}):
        for kind in ("images", "labels"):
            if (split, kind) not in files:
                raise InputError(f"{shown(folder)}: the IDX file of {split} {kind} is missing; put it there")
    return files


@contextlib.contextmanager
def _open(path: Path) -> Iterator[tuple[io.BufferedIOBase, tuple[int, ...]]]:
    """Yield the stream after its header, and the shape that the header states."""
    with reading(path), path.open("rb") as raw:
        # The content decides, since browsers unpack downloads without renaming them.
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
        with stream:
            magic = stream.read(4)
            if len(magic) < 4 or not magic.startswith(_UNSIGNED_BYTES_MAGIC):
                raise InputError("is not an IDX file of unsigned bytes; replace the file")
            axes = magic[3]
            yield stream, struct.unpack(f">{axes}I", stream.read(4 * axes))


def _read_array(path: Path) -> np.ndarray:
    with _open(path) as (stream, shape):
        values, filled = np.empty(math.prod(shape), np.uint8), 0
        for start in range(0, len(values), _CHUNK):  # At once, gzip would build a second copy of the whole.
            filled += stream.readinto(values.data[start : start + _CHUNK])
        if filled < len(values) or stream.read(1):
            length = "shorter" if filled < len(values) else "longer"
            raise InputError(f"is {length} than its header's shape {shape}; replace the file")
        return values.reshape(shape)
