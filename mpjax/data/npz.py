"""NumPy's files: `.npz` archives of splits, and single `.npy` arrays."""

import math
import zipfile
from pathlib import Path

import numpy as np

from mpjax.data import arrays, labels, limits
from mpjax.data.dataset import ROLES, Dataset, held_out, validation_as_test, with_note
from mpjax.data.files import reading, shown
from mpjax.errors import InputError

_FIX = "save it again with numpy.savez"

# The ways to name arrays, each from a stored name to Keras's. An archive is read by the first that fits.
_WORDS = (("x", "y"), ("images", "labels"), ("inputs", "labels"), ("features", "labels"))
_SPELLINGS = [
    {
        form.format(word=word, split=split): f"{axis}_{role}"
        for axis, word in zip("xy", words, strict=True)
        for split, role in splits.items()
    }
    for form, splits in (("{word}_{split}", ROLES), ("{split}_{word}", ROLES), ("{word}", {"": "train"}))
    for words in _WORDS
]


def read(path: Path, image_size: int | None) -> Dataset:
    with reading(path, _FIX), zipfile.ZipFile(path) as archive:
        members, unused = _members(archive)
        if not {"x_train", "y_train"} <= members.keys():
            raise _wrong_keys(archive)
        arrays.check_shapes(_input_shapes(archive, members), image_size)
        found = _arrays(archive, members)
        pairs = {role: (found.get(f"x_{role}"), found.get(f"y_{role}")) for role in ROLES.values()}
        dataset = validation_as_test(arrays.clean(pairs, found.get("class_names"), image_size))
    return with_note(dataset, f"{shown(path)}: did not use the arrays {unused}") if unused else dataset


def read_held_out(path: Path, *, labelled: bool) -> tuple[np.ndarray, np.ndarray]:
    """The test inputs as they are stored, or the only ones, and if `labelled` each one's class name."""
    with reading(path, _FIX), zipfile.ZipFile(path) as archive:
        members, _ = _members(archive)
        role = held_out({key[2:]: key[2:] for key in members if key.startswith("x_")})
        x, y = f"x_{role}", f"y_{role}"
        if labelled and y not in members:
            raise InputError(f"has no labels for {members[x]}; add them as {y}")
        members = {key: name for key, name in members.items() if key == x or (labelled and key[0] != "x")}
        _input_shapes(archive, members)
        found = _arrays(archive, members)
        if not labelled:
            return found[x], np.array([], str)
        arrays.check_lengths(role, found[x], found[y])
        ys = {key[2:]: array for key, array in found.items() if key.startswith("y_")}
        return found[x], labels.as_names(ys, role, found.get("class_names"))


def read_array(path: Path) -> np.ndarray:
    with reading(path, "save an array of numbers with numpy.save"):
        limits.check_bytes(path.stat().st_size)
        return np.lib.format.open_memmap(path, mode="r")


def _stored(archive: zipfile.ZipFile) -> list[str]:
    return sorted(name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy"))


def _wrong_keys(archive: zipfile.ZipFile) -> InputError:
    return InputError(
        f"has the keys {_stored(archive)[:8]}; expected x, y or x_train, y_train and perhaps x_test, y_test"
    )


def _members(archive: zipfile.ZipFile) -> tuple[dict[str, str], list[str]]:
    """The stored name for each key that is known, and the names that are not."""
    if not (stored := _stored(archive)):
        raise InputError("holds no NumPy arrays; unpack a folder of images, and save a workbook as CSV")
    lone = [{stored[0].lower(): "x_train"}] if len(stored) == 1 else []
    for spelling in (*_SPELLINGS, *lone):
        if any(spelling.get(name.lower(), "").startswith("x_") for name in stored):
            break
    else:
        raise _wrong_keys(archive)
    keys = spelling | {"class_names": "class_names"}
    members: dict[str, str] = {}
    for name in stored:
        if (key := keys.get(name.lower())) and members.setdefault(key, name) != name:
            raise InputError(f"holds {key} twice, as {members[key]} and {name}; keep one")
    return members, [name for name in stored if name.lower() not in keys]


def _input_shapes(archive: zipfile.ZipFile, members: dict[str, str]) -> dict[str, tuple[int, ...]]:
    """Each split's shape, from the headers. Refuses what is too large or unsafe to read."""
    shapes, total = {}, 0
    for key, name in members.items():
        with archive.open(f"{name}.npy") as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.hasobject:
            fix = "stack numbers of one shape" if key.startswith("x_") else "save it with .astype(str)"
            raise InputError(f"{name} is an object array, which is not safe to load; {fix}")
        total += abs(math.prod(shape)) * dtype.itemsize
        if key.startswith("x_"):
            shapes[key.removeprefix("x_")] = shape
    limits.check_bytes(total, "store fewer examples, or images as uint8")
    return shapes


def _arrays(archive: zipfile.ZipFile, members: dict[str, str]) -> dict[str, np.ndarray]:
    found = {}
    for key, name in members.items():
        with archive.open(f"{name}.npy") as file:
            found[key] = np.lib.format.read_array(file, allow_pickle=False)
    return found
