"""Reads NumPy's files: an `.npz` of splits, a folder with a file for each array, or a single `.npy`."""

import contextlib
import math
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mpjax.data import candidates, limits, naming
from mpjax.data.dataset import SPLITS, Dataset, Request, Sample, with_note
from mpjax.data.files import StrPath, list_folder, reading
from mpjax.data.formats import arrays, label_arrays
from mpjax.data.formats.label_arrays import RawSplit
from mpjax.errors import InputError


class _StoredArrays:
    """Arrays on disk, found by split and by kind: "x", "y", "candidates", "groups" or "class_names"."""

    def __init__(self, files: dict[str, Path | zipfile.Path], with_groups: bool) -> None:
        self.files = files
        self.names = {
            key: x for key, x in _assign_names(list(files)).items() if with_groups or key[1] != "groups"
        }

    def has_labels(self, split: str) -> bool:
        return (split, "y") in self.names or (split, candidates.NAME) in self.names

    def load(self, split: str, kind: str) -> Any:
        """Return the array, or None if there is none."""
        if (split, kind) not in self.names:
            return None
        with self.files[self.names[split, kind]].open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def load_split(self, split: str, labelled: bool = True) -> RawSplit:
        kinds = RawSplit._fields if labelled else ("x", "groups")
        return RawSplit(**{kind: self.load(split, kind) for kind in kinds})

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """Read each split's shape from the headers, training first. Refuse what is too large or unsafe."""
        shapes, total_bytes = {}, 0
        for (split, kind), name in self.names.items():
            with self.files[name].open("rb") as file:
                if np.lib.format.read_magic(file) == (1, 0):
                    shapes[split, kind], _, dtype = np.lib.format.read_array_header_1_0(file)
                else:
                    shapes[split, kind], _, dtype = np.lib.format.read_array_header_2_0(file)
            if dtype.hasobject:
                fix = "stack numbers of one shape" if kind == "x" else "save it with .astype(str)"
                raise InputError(f"{name} is an object array, which is not safe to load; {fix}")
            total_bytes += abs(math.prod(shapes[split, kind])) * dtype.itemsize
        limits.check_bytes(total_bytes, "store fewer examples, or images as uint8")
        return {split: shapes[split, "x"] for split in SPLITS if (split, "x") in shapes}


def read(path: Path, request: Request) -> Dataset:
    with _open(path, with_groups=request.reads_widely) as stored:
        if ("train", "x") not in stored.names or not stored.has_labels("train"):
            raise _wrong_keys(stored.files)
        shapes = {}
        for split, shape in stored.input_shapes().items():
            if split == "train" or (stored.has_labels(split) and shape[:1] != (0,)):
                shapes[split] = shape
        arrays.check_shapes(shapes, request.image_size)
        splits = {split: stored.load_split(split) for split in shapes}
        dataset = arrays.to_dataset(splits, stored.load("train", "class_names"), request.image_size)
    unused = sorted(
        stored.files.keys() - {name for (split, _), name in stored.names.items() if split in splits}
    )
    if unused:
        return with_note(dataset, f"did not use the arrays {unused}, as they do not complete a split")
    return dataset


def read_sample(path: Path, source: StrPath, request: Request) -> Sample:
    """Read the held-out split. If labels are needed, one that has them is preferred."""
    is_predicted = request.shape is not None and not request.labelled
    with _open(path, with_groups=request.reads_widely and not is_predicted) as stored:
        shapes = stored.input_shapes()
        filled = [split for split, shape in shapes.items() if shape[:1] != (0,)] or list(shapes)
        labelled = [split for split in filled if split != "train" and stored.has_labels(split)]
        split = (labelled if labelled and request.labelled else filled)[-1]
        if request.labelled and not stored.has_labels(split):
            raise InputError(f"has no labels for {stored.names[split, 'x']}; add them as y_{split}")
        splits, class_names = {}, None
        if request.labelled:  # The labels of all splits show how they stand for the class names.
            splits = {other: RawSplit(None, stored.load(other, "y")) for other in filled}
            class_names = stored.load("train", "class_names")
        splits[split] = arrays.checked(stored.load_split(split, request.labelled), split)
        sample = label_arrays.read(splits, class_names, request)[0][split]
    examples = arrays.to_sample(sample.inputs, source, request)
    return sample._replace(names=examples.names, inputs=examples.inputs)


def holds_inputs_and_labels(folder: Path) -> bool:
    return {"x", "y"} <= {naming.parse(file.stem).kind for file in _array_files(folder)}


def read_npy(path: Path, shape: tuple[int, ...] | None) -> np.ndarray:
    """Read a batch of inputs. `shape` is that of a trained model's example, if there is a model."""
    with reading(path, "save an array of numbers with numpy.save"):
        limits.check_bytes(path.stat().st_size)
        x = np.lib.format.open_memmap(path, mode="r")
    if shape is None:
        return np.array(x)  # The inputs are kept as they are, and must outlive the file.
    is_one_example = shape in (x.shape, (*x.shape, 1))
    return x[None] if is_one_example else x


def _array_files(folder: Path) -> list[Path]:
    return [Path(entry) for entry in list_folder(folder) if entry.name.lower().endswith((".npy", ".npz"))]


@contextlib.contextmanager
def _open(path: Path, *, with_groups: bool) -> Iterator[_StoredArrays]:
    """Open an `.npz` file or a folder of arrays. Failures inside the block name the path."""
    files = _array_files(path) if path.is_dir() else []
    with reading(path, "save it again with numpy.savez"), contextlib.ExitStack() as stack:

        def arrays_in(file: Path) -> dict[str, Path | zipfile.Path]:
            archive = stack.enter_context(zipfile.ZipFile(file))
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            return {name.removesuffix(".npy"): zipfile.Path(archive, name) for name in names}

        stored = {} if files else arrays_in(path)
        for file in files:
            contents = [file] if file.suffix.lower() == ".npy" else list(arrays_in(file).values())
            if len(contents) == 1:
                stored[file.stem] = contents[0]
        yield _StoredArrays(stored, with_groups)


def _assign_names(names: list[str]) -> dict[tuple[str, str], str]:
    """Return the name of the array for each (split, kind). The class names count as the training split's."""
    if not names:
        raise InputError("holds no NumPy arrays; give an archive the suffix .zip, and a workbook .xlsx")
    if sorted(names) == ["arr_0", "arr_1"]:  # numpy.savez(file, x, y)
        return {("train", "x"): "arr_0", ("train", "y"): "arr_1"}
    if len(names) == 1:
        return {("train", "x"): names[0]}
    parsed = {name: naming.parse(name) for name in names}
    # A bare `train` holds the inputs, unless another name says that it does.
    inputs_are_bare = all(each.kind != "x" for each in parsed.values())
    known = [
        name
        for name, each in parsed.items()
        if each.kind or (inputs_are_bare and each.split and not each.other_words)
    ]
    assigned = naming.assign(naming.drop_unrelated(known))
    if not assigned:
        raise _wrong_keys(names)
    for name, each in parsed.items():
        if naming.SUBJECT.fullmatch("_".join(each.other_words).removesuffix("s")) and not each.kind:
            assigned.setdefault((each.split or "train", "groups"), name)
        if each.other_words in ((candidates.NAME,), ("groups",)):
            assigned[each.split or "train", each.other_words[0]] = name
        if name.lower() == "class_names":
            assigned.setdefault(("train", "class_names"), name)
    return assigned


def _wrong_keys(names: Iterable[str]) -> InputError:
    return InputError(
        f"has the keys {sorted(names)[:8]}; expected x, y or x_train, y_train and perhaps x_test, y_test"
    )
