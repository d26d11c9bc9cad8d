"""NumPy's `.npz` archives, with Keras's keys."""

import math
import zipfile
from pathlib import Path

import numpy as np

from mpjax.data import arrays, limits
from mpjax.data.dataset import Dataset, validation_as_test, with_note
from mpjax.data.files import reading, shown
from mpjax.data.folders import ROLES
from mpjax.errors import InputError

_KEYS = {f"{axis}_{name}": f"{axis}_{role}" for axis in "xy" for name, role in ROLES.items()}
_KEYS["class_names"] = "class_names"


def read(path: Path, image_size: int | None) -> Dataset:
    with reading(path, "save it again with numpy.savez"), zipfile.ZipFile(path) as archive:
        members, unused = _members(archive)
        _check_headers(archive, members, image_size)
        found = {}
        for key, member in members.items():
            with archive.open(member) as file:
                found[key] = np.lib.format.read_array(file, allow_pickle=False)
        pairs = {role: (found.get(f"x_{role}"), found.get(f"y_{role}")) for role in ROLES.values()}
        dataset = validation_as_test(arrays.clean(pairs, found.get("class_names"), image_size))
    return with_note(dataset, f"{shown(path)}: did not use the arrays {unused}") if unused else dataset


def _members(archive: zipfile.ZipFile) -> tuple[dict[str, str], list[str]]:
    """The file in the archive for each key that is known, and the keys that are not."""
    stored = sorted(name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy"))
    if not stored:
        raise InputError("holds no NumPy arrays; if it is a folder of images, unpack it first")
    members: dict[str, str] = {}
    for name in stored:
        key = _KEYS.get(name.lower())
        if key in members:
            raise InputError(
                f"holds {key} twice, as {members[key].removesuffix('.npy')} and {name}; keep one"
            )
        if key is not None:
            members[key] = f"{name}.npy"
    if not {"x_train", "y_train"} <= members.keys():
        raise InputError(f"has the keys {stored[:8]}; expected x_train, y_train and perhaps x_test, y_test")
    return members, [name for name in stored if name.lower() not in _KEYS]


def _check_headers(archive: zipfile.ZipFile, members: dict[str, str], image_size: int | None) -> None:
    shapes, total = {}, 0
    for key, member in members.items():
        with archive.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.hasobject:
            fix = "stack images of one size" if key.startswith("x_") else "save it with .astype(str)"
            raise InputError(f"{key} is an object array, which is not safe to load; {fix}")
        total += abs(math.prod(shape)) * dtype.itemsize
        if key.startswith("x_"):
            shapes[key.removeprefix("x_")] = shape
    limits.check_bytes(total, "store fewer or smaller images, as uint8")
    arrays.check_shapes(shapes, image_size)
