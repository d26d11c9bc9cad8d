"""IDX files, the format of MNIST and its relatives."""

import contextlib
import gzip
import io
import math
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mpjax.data import arrays, limits
from mpjax.data.dataset import Dataset, with_note
from mpjax.data.files import entries, reading, shown
from mpjax.errors import InputError

FILE_NAME = re.compile(
    r"(?P<prefix>.*)(?P<role>train|t10k|test)-(?P<kind>images|labels)[-.]idx\d-ubyte(\.gz)?"
)

_KINDS = ("images", "labels")


def read(path: Path, image_size: int | None, class_names: Sequence[str] | None = None) -> Dataset:
    """`path` is the folder, or any one of the data set's files."""
    folder = path if path.is_dir() else path.parent
    files = _files(folder, FILE_NAME.fullmatch(path.name) if path != folder else None)
    shapes = {}
    for key, file in files.items():
        with _opened(file) as (_, shape):
            shapes[key] = shape
    roles = [role for role, kind in files if kind == "images"]
    with reading(folder):
        limits.check_bytes(sum(math.prod(shape) for shape in shapes.values()))
        arrays.check_shapes({role: shapes[role, "images"] for role in roles}, image_size)
    pairs = {role: (_array(files[role, "images"]), _array(files[role, "labels"])) for role in roles}
    if transposed := files["train", "images"].name.lower().startswith("emnist"):
        pairs = {role: (x.swapaxes(1, 2) if x.ndim > 2 else x, y) for role, (x, y) in pairs.items()}
    with reading(folder):
        dataset = arrays.clean(pairs, class_names, image_size)
    return with_note(dataset, "turned EMNIST's transposed images upright") if transposed else dataset


def _files(folder: Path, chosen: re.Match[str] | None) -> dict[tuple[str, str], Path]:
    """The file for each (role, kind). EMNIST keeps several data sets in a folder, told apart by a prefix."""
    matches = [match for e in entries(folder) if e.is_file() and (match := FILE_NAME.fullmatch(e.name))]
    matches = [match for match in matches if chosen is None or match["prefix"] == chosen["prefix"]]
    if len(prefixes := sorted({match["prefix"] for match in matches})) > 1:
        raise InputError(f"{shown(folder)}: holds several IDX data sets, {prefixes}; name a file of one")
    files: dict[tuple[str, str], Path] = {}
    # torchvision leaves both forms. The packed one wins, since it is the one that a download has checked.
    for match in sorted(matches, key=lambda match: match[0].endswith(".gz")):
        files[match["role"].replace("t10k", "test"), match["kind"]] = folder / match[0]
    for role in sorted({"train", *(role for role, _ in files)}):
        for kind in _KINDS:
            if (role, kind) not in files:
                raise InputError(f"{shown(folder)}: the IDX file of {role} {kind} is missing; put it there")
    return files


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[io.BufferedIOBase, tuple[int, ...]]]:
    """The stream after its header, and the shape that the header states."""
    with reading(path), path.open("rb") as raw:
        # By content: browsers unpack downloads without renaming them.
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        with stream:
            magic = stream.read(4)
            if len(magic) < 4 or magic[:3] != b"\0\0\x08":
                raise InputError("is not an IDX file of unsigned bytes; replace it with a sound copy")
            yield stream, struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]))


def _array(path: Path) -> np.ndarray:
    with _opened(path) as (stream, shape):
        values = np.empty(math.prod(shape), np.uint8)
        # In pieces, because gzip would otherwise build a second copy of the whole.
        filled = sum(stream.readinto(values.data[at : at + 2**20]) for at in range(0, len(values), 2**20))
        if filled < len(values) or stream.read(1):
            length = "shorter" if filled < len(values) else "longer"
            raise InputError(f"is {length} than its header's shape {shape}; replace it with a sound copy")
        return values.reshape(shape)
