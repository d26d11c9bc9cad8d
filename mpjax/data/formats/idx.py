"""Reads IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
from collections.abc import Sequence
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


def read(path: Path, request: Request, class_names: Sequence[str] | None = None) -> Dataset:
    """Read the data set in a folder, or the one to which a file belongs."""
    folder = path if path.is_dir() else path.parent
    files = _find_files(folder, chosen=None if path.is_dir() else FILE_NAME.fullmatch(path.name))
    stored: dict[tuple[str, str], np.ndarray] = {}
    for key, file in files.items():
        stored[key] = _read_array(file, bytes_so_far=sum(array.size for array in stored.values()))
    is_emnist = files["train", "images"].name.lower().startswith("emnist")
    splits = {
        split: arrays.RawSplit(x.swapaxes(1, 2) if is_emnist and x.ndim > 2 else x, stored[split, "labels"])
        for (split, kind), x in stored.items()
        if kind == "images"
    }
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


def _read_array(path: Path, bytes_so_far: int) -> np.ndarray:
    with reading(path), path.open("rb") as raw:
        # The content decides, since browsers unpack downloads without renaming them.
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
        magic = stream.read(4)
        if len(magic) < 4 or not magic.startswith(_UNSIGNED_BYTES_MAGIC):
            raise InputError("is not an IDX file of unsigned bytes; replace the file")
        axes = magic[3]
        shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        limits.check_bytes(bytes_so_far + math.prod(shape))
        values = np.empty(math.prod(shape), np.uint8)
        if stream.readinto(values.data) < len(values) or stream.read(1):
            raise InputError(f"does not have the length of its header's shape {shape}; replace the file")
        return values.reshape(shape)
