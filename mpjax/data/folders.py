"""Image folders: `{train,val,test}/<class>/*`, or just `<class>/*`."""

from pathlib import Path

import numpy as np

from mpjax.data import images, layout
from mpjax.data.dataset import Dataset, Split, held_out, validation_as_test
from mpjax.data.files import composed, entries, shown, some, subfolders
from mpjax.data.labels import in_order
from mpjax.errors import InputError

Classes = dict[str, list[str]]


def read(root: Path, image_size: int | None) -> Dataset:
    folders, splits, notes = _labelled_splits(root)
    if "train" not in folders:
        role = min(folders)
        raise InputError(
            f"{shown(folders[role])}: is a {role} folder, with no train folder beside it; add or rename one"
        )
    names = _class_names(folders, splits)
    notes += tuple(layout.doubts(folders["train"], alone=len(folders) == 1))
    paths = [path for classes in splits.values() for name in names for path in classes.get(name, ())]
    pixels, pixel_range = images.read_alike(paths, image_size)

    parts = {}
    for role, classes in splits.items():
        labels = np.repeat(np.arange(len(names), dtype=np.int32), [len(classes.get(n, ())) for n in names])
        parts[role], pixels = Split(pixels[: len(labels)], labels), pixels[len(labels) :]
    held = parts.get("validation"), parts.get("test")
    return validation_as_test(Dataset(parts["train"], *held, names, notes, pixel_range=pixel_range))


def held_out_files(root: Path) -> tuple[list[str], list[str], tuple[str, ...]]:
    """The files of the test split, or all if there are no splits; the class of each; and notes."""
    _, splits, notes = _labelled_splits(root)
    classes = held_out(splits)
    names = in_order(classes)
    paths = [path for name in names for path in classes[name]]
    return paths, [name for name in names for _ in classes[name]], notes


def image_files(root: Path, *, test_only: bool) -> list[str]:
    """The images at any depth, whether or not they lie in class folders."""
    folders = layout.split_folders(root, []) if test_only else {"train": root}
    found = {role: files for role, folder in folders.items() if (files := list(layout.walk(str(folder), [])))}
    return held_out(found) if found else []


def _labelled_splits(root: Path) -> tuple[dict[str, Path], dict[str, Classes], tuple[str, ...]]:
    """Each split's folder, the files of the splits that have labels, and notes."""
    if not subfolders(root):
        raise InputError(
            f"{shown(root)}: found no data with labels; "
            "expected <class>/*.jpg, train/<class>/*.jpg, train.csv, arrays, CIFAR or IDX files"
        )
    skipped: list[str] = []
    folders = layout.split_folders(root, skipped)
    splits = {role: classes for role, folder in folders.items() if (classes := _classes(folder, skipped))}
    unlabelled = {
        role: f"{shown(folder)}: holds no labels, since no images lie in class folders"
        for role, folder in folders.items()
        if role not in splits
    }
    if "train" in unlabelled or not splits:
        raise InputError(f"{next(iter(unlabelled.values()))}; lay them out as <class>/*.jpg in it")
    notes = [f"{cause}; left it out" for cause in unlabelled.values()]
    if skipped:
        notes.append(f"skipped what is not an image in a class folder: {some(skipped)}")
    if "train" in folders and folders["train"] not in (root, *map(Path, subfolders(root))):
        notes.append(f"took the folders in {shown(folders['train'])} as the classes")
    return folders, splits, tuple(notes)


def _classes(folder: Path, skipped: list[str]) -> Classes:
    """Empty if no class has an image."""
    classes: Classes = {}
    strays: list[str] = []
    for entry in entries(folder):
        if entry.is_dir():
            classes.setdefault(composed(entry.name), []).extend(layout.walk(entry.path, strays))
        elif images.is_image(entry):
            strays.append(entry.path)
    if not any(classes.values()):
        return {}
    skipped += strays
    return classes


def _class_names(folders: dict[str, Path], splits: dict[str, Classes]) -> tuple[str, ...]:
    names = in_order(splits["train"])
    for name in names:
        if not splits["train"][name]:
            raise InputError(f"{shown(folders['train'] / name)}: holds no images; add some or remove it")
    if len(names) < 2:
        raise InputError(f"{shown(folders['train'])}: only one class, {names[0]!r}; at least two are needed")
    for role, classes in splits.items():
        for name, paths in classes.items():
            if paths and name not in splits["train"]:
                raise InputError(
                    f"{shown(folders[role] / name)}: the class has no training images; add some or remove it"
                )
    return names
