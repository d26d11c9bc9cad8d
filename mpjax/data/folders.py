"""Image folders: `{train,val,test}/<class>/*`, or just `<class>/*`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from mpjax.data import images, limits
from mpjax.data.dataset import ROLES, Dataset, Split, held_out, validation_as_test
from mpjax.data.files import composed, entries, shown, some, subfolders
from mpjax.data.labels import in_order
from mpjax.data.progress import tracked
from mpjax.errors import InputError

_ROLE_WORD = re.compile(rf"(?<![a-z])({'|'.join(ROLES)})(?:set|data|images)?(?![a-z])")

Classes = dict[str, list[str]]


def read(root: Path, image_size: int | None) -> Dataset:
    skipped: list[str] = []
    folders = _split_folders(root, skipped)
    if "train" not in folders:
        raise InputError(f"{shown(root)}: has a {min(folders)} folder but no train folder; add or rename one")
    splits = {role: _classes(folder, skipped) for role, folder in folders.items()}
    names = _class_names(folders, splits)
    paths = [path for classes in splits.values() for name in names for path in classes.get(name, ())]
    pixels = _decode_all(paths, image_size)

    parts = {}
    for role, classes in splits.items():
        labels = np.repeat(np.arange(len(names), dtype=np.int32), [len(classes.get(n, ())) for n in names])
        parts[role], pixels = Split(pixels[: len(labels)], labels), pixels[len(labels) :]
    notes = _noted(skipped)
    inside = [{entry.name for entry in subfolders(each)} for each in subfolders(folders["train"])]
    if len(inside[0]) > 1 and all(each == inside[0] for each in inside):
        notes.append(
            f"the classes are {some(list(names))}, though each holds the folders {some(sorted(inside[0]))};"
            " if those are the classes, lay them out as train/<class> and test/<class>"
        )
    dataset = Dataset(parts["train"], parts.get("validation"), parts.get("test"), names, tuple(notes))
    return validation_as_test(dataset)


def held_out_files(root: Path) -> tuple[list[str], list[str], tuple[str, ...]]:
    """The files of the test split, or all if there are no splits; the class of each; and notes."""
    skipped: list[str] = []
    classes = _classes(held_out(_split_folders(root, skipped)), skipped)
    names = in_order(classes)
    paths = [path for name in names for path in classes[name]]
    return paths, [name for name in names for _ in classes[name]], tuple(_noted(skipped))


def image_files(root: Path, *, test_only: bool) -> list[str]:
    """The images at any depth, whether or not they lie in class folders."""
    if test_only and subfolders(root):
        root = held_out(_split_folders(root, []))
    return list(_walk(str(root), []))


def _noted(skipped: list[str]) -> list[str]:
    return [f"skipped what is not an image in a class folder: {some(skipped)}"] if skipped else []


def has_splits(root: Path) -> bool:
    """A folder named `train` with nothing but images in it may be a class, beside `car` and `ship`."""
    return any(subfolders(folder) for folder in _roles(root))


def _roles(root: Path) -> dict[Path, str]:
    """Names like `seg_train` count only as a set, since a lone `test_tube` or `bullet_train` is a class."""
    children = [Path(folder) for folder in subfolders(root)]
    exact = {child: ROLES[name] for child in children if (name := child.name.lower()) in ROLES}
    if {"train"} < set(exact.values()):
        return exact
    words = {child: _ROLE_WORD.findall(child.name.lower()) for child in children}
    loose = {
        child: ROLES[found[0]] for child, found in words.items() if len(found) == 1 and subfolders(child)
    }
    return loose if {"train"} < set(loose.values()) else exact


def _split_folders(root: Path, skipped: list[str]) -> dict[str, Path]:
    children = [Path(folder) for folder in subfolders(root)]
    if not children:
        raise InputError(
            f"{shown(root)}: found no data with labels; "
            "expected <class>/*.jpg, train/<class>/*.jpg, train.csv, CIFAR or IDX files"
        )
    roles = _roles(root)
    if not has_splits(root) and any(child not in roles for child in children):
        # Unpacking an archive often wraps the data in one more folder.
        if len(children) == 1 and subfolders(children[0]) and not children[0].is_symlink():
            return _split_folders(children[0], skipped)
        return {"train": root}
    folders: dict[str, Path] = {}
    for child in children:
        role = roles.get(child)
        if role is None:
            skipped.append(str(child))
        elif folders.setdefault(role, child) != child:
            raise InputError(f"{shown(folders[role])} and {shown(child)} are both {role} splits; keep one")
    return {role: _unwrapped(folders[role]) for role in sorted(folders, key=lambda role: role != "train")}


def _unwrapped(folder: Path) -> Path:
    """Unpacking train.zip often gives train/train/<class>."""
    inner = subfolders(folder)
    wrapped = len(inner) == 1 and inner[0].name == folder.name and subfolders(inner[0])
    return Path(inner[0]) if wrapped else folder


def _classes(folder: Path, skipped: list[str]) -> Classes:
    classes: Classes = {}
    for entry in entries(folder):
        if entry.is_dir():
            classes.setdefault(composed(entry.name), []).extend(_walk(entry.path, skipped))
        elif images.is_image(entry):
            skipped.append(entry.path)
    if not any(classes.values()):
        raise InputError(f"{shown(folder)}: no images in class folders; lay them out as <class>/*.jpg in it")
    return classes


def _walk(folder: str, skipped: list[str], above: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:
        raise InputError(f"{shown(folder)}: links to a folder that contains it; remove the link")
    for entry in entries(folder):
        if entry.is_dir():
            yield from _walk(entry.path, skipped, (*above, real))
        elif not images.is_image(entry):
            skipped.append(entry.path)
        elif entry.is_file():
            yield entry.path
        else:
            raise InputError(f"{shown(entry.path)}: a broken link or not a regular file; remove it")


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


def _decode_all(paths: list[str], image_size: int | None) -> np.ndarray:
    """Decodes straight into one array, which has one channel if no image has any colour."""
    size = None if image_size is None else (image_size, image_size)
    with images.opened(paths[0]) as file:
        bands = 1 if Image.getmodebase(file.mode) == "L" else 3
        limits.check_images(len(paths), file.height, file.width, bands, image_size)
        width, height = images.decode(file, size).size
        pixels = np.empty((len(paths), height, width, 1), np.uint8)

    for index, path in enumerate(tracked(paths, f"Reading {len(paths):,} images")):
        with images.opened(path) as file:
            # Either way round, since the image may yet be turned upright.
            fits = size is not None or sorted(file.size) == sorted((width, height))
            image = images.decode(file, size) if fits else file
            if image.size != (width, height):
                raise InputError(
                    f"is {image.width}x{image.height} but {shown(paths[0])} is {width}x{height}; "
                    "pass --image-size to resize them all"
                )
            values = np.atleast_3d(np.asarray(image))
            if pixels.shape[-1] == 1 and (values != values[..., :1]).any():
                limits.check_images(len(paths), height, width, 3)
                grey, pixels = pixels[:index], np.empty((len(paths), height, width, 3), np.uint8)
                pixels[:index] = grey
                del grey
            pixels[index] = values[..., : pixels.shape[-1]]
    return pixels
