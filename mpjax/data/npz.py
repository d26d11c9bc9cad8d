"""NumPy's files: `.npz` archives of splits, folders with a file for each array, and single `.npy` arrays."""

import contextlib
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpjax.data import arrays, candidates, labels, limits, words
from mpjax.data.dataset import Dataset, validation_as_test, with_note
from mpjax.data.files import entries, reading, shown
from mpjax.errors import InputError

_FIX = "save it again with numpy.savez"
_NAMES = ("all", "class_names")

Stored = dict[str, Path | zipfile.Path]
"""Where each array lies, by its name."""

Keys = dict[tuple[str, str], str]
"""The name of the array for each (split, axis)."""


class HeldOut(NamedTuple):
    inputs: np.ndarray
    classes: np.ndarray
    are_sets: bool = False
    """Whether `classes` are like `cat|dog`, for want of true labels."""


def read(path: Path, image_size: int | None) -> Dataset:
    with _opened(path) as stored:
        keys = _keys(stored)
        labelled = _labelled(keys)
        if ("train", "x") not in keys or "train" not in labelled:
            raise _wrong_keys(stored)
        shapes = {
            role: shape
            for role, shape in _input_shapes(stored, keys).items()
            if role == "train" or (role in labelled and shape[:1] != (0,))
        }
        keys = {key: name for key, name in keys.items() if key[0] in shapes or key == _NAMES}
        arrays.check_shapes(shapes, image_size)
        found = _arrays(stored, keys)
        pairs = {role: (found[role, "x"], found.get((role, "y"))) for role in shapes}
        sets = {role: found.get((role, candidates.NAME)) for role in shapes}
        dataset = validation_as_test(arrays.clean(pairs, found.get(_NAMES), image_size, sets))
    unused = sorted(stored.keys() - keys.values())
    note = f"{shown(path)}: did not use the arrays {unused}, as they do not complete a split"
    return with_note(dataset, note) if unused else dataset


def read_held_out(path: Path, known: Mapping[str, str], *, labelled: bool) -> HeldOut:
    """The test inputs as they are stored, or the only ones, and if `labelled` each one's class name."""
    with _opened(path) as stored:
        keys = _keys(stored)
        shapes = _input_shapes(stored, keys)
        filled = [role for role, shape in shapes.items() if shape[:1] != (0,)] or list(shapes)
        scored = [role for role in filled if labelled and role != "train" and role in _labelled(keys)]
        role = (scored or filled)[-1]
        if not labelled:
            return HeldOut(_arrays(stored, {(role, "x"): keys[role, "x"]})[role, "x"], np.array([], str))
        if role not in _labelled(keys):
            raise InputError(f"has no labels for {keys[role, 'x']}; add them as y_{role}")
        found = _arrays(stored, {key: name for key, name in keys.items() if key[1] != "x" or key[0] == role})
        inputs = found[role, "x"]
        if (role, "y") not in keys:
            sets = found[role, candidates.NAME]
            arrays.check_lengths(role, inputs, sets, candidates.NAME)
            return HeldOut(inputs, candidates.as_texts(sets, role, found.get(_NAMES)), are_sets=True)
        arrays.check_lengths(role, inputs, found[role, "y"])
        ys = {split: y for (split, axis), y in found.items() if axis == "y" and y.size}
        return HeldOut(inputs, labels.as_names(ys, role, found.get(_NAMES), known))


def holds_splits(folder: Path) -> bool:
    """Whether a folder has one array file of inputs and another of labels."""
    return {"x", "y"} <= {words.meaning(file.stem).axis for file in _files(folder)}


def read_array(path: Path) -> np.ndarray:
    with reading(path, "save an array of numbers with numpy.save"):
        limits.check_bytes(path.stat().st_size)
        return np.lib.format.open_memmap(path, mode="r")


def _labelled(keys: Keys) -> set[str]:
    """The splits that have labels or sets of candidates."""
    return {role for role, axis in keys if axis in ("y", candidates.NAME)}


def _files(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.name.lower().endswith((".npy", ".npz"))]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Stored]:
    """Failures inside the block name the path."""
    files = _files(path) if path.is_dir() else []
    with reading(path, _FIX), contextlib.ExitStack() as stack:

        def inside(file: Path) -> Stored:
            archive = stack.enter_context(zipfile.ZipFile(file))
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            return {name.removesuffix(".npy"): zipfile.Path(archive, name) for name in names}

        stored = {} if files else inside(path)
        for file in files:
            held = [file] if file.suffix.lower() == ".npy" else list(inside(file).values())
            if len(held) == 1:
                stored[file.stem] = held[0]
        yield stored


def _wrong_keys(stored: Stored) -> InputError:
    return InputError(
        f"has the keys {sorted(stored)[:8]}; expected x, y or x_train, y_train and perhaps x_test, y_test"
    )


def _keys(stored: Stored) -> Keys:
    if not stored:
        raise InputError("holds no NumPy arrays; give an archive the suffix .zip, and a workbook .xlsx")
    if stored.keys() == {"arr_0", "arr_1"}:  # numpy.savez(file, x, y)
        return {("train", "x"): "arr_0", ("train", "y"): "arr_1"}
    if len(stored) == 1:
        return {("train", "x"): min(stored)}
    meanings = {name: words.meaning(name) for name in stored}
    # A bare `train` holds the inputs, unless another name says that it does.
    bare = all(each.axis != "x" for each in meanings.values())
    known = [name for name, each in meanings.items() if each.axis or (bare and each.role and not each.topic)]
    keys = words.assign(words.of_one_topic(known))
    if not keys:
        raise _wrong_keys(stored)
    sets = {name: each.role or "train" for name, each in meanings.items() if each.topic == (candidates.NAME,)}
    keys |= {(role, candidates.NAME): name for name, role in sets.items()}
    names = [name for name in stored if name.lower() == "class_names"]
    return keys | {_NAMES: names[0]} if names else keys


def _input_shapes(stored: Stored, keys: Keys) -> dict[str, tuple[int, ...]]:
    """Each split's shape, from the headers, training first. Refuses what is too large or unsafe to read."""
    shapes, total = {}, 0
    for (role, axis), name in keys.items():
        with stored[name].open("rb") as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.hasobject:
            fix = "stack numbers of one shape" if axis == "x" else "save it with .astype(str)"
            raise InputError(f"{name} is an object array, which is not safe to load; {fix}")
        total += abs(math.prod(shape)) * dtype.itemsize
        if axis == "x":
            shapes[role] = shape
    limits.check_bytes(total, "store fewer examples, or images as uint8")
    return {role: shapes[role] for role in ("train", "validation", "test") if role in shapes}


def _arrays(stored: Stored, keys: Keys) -> dict[tuple[str, str], np.ndarray]:
    found = {}
    for key, name in keys.items():
        with stored[name].open("rb") as file:
            found[key] = np.lib.format.read_array(file, allow_pickle=False)
    return found
