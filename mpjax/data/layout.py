"""Which folders of an image folder are its splits, and which are classes."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from mpjax.data import words
from mpjax.data.files import composed, entries, reading, shown, some, subfolders
from mpjax.data.images import is_image
from mpjax.errors import InputError


def split_folders(root: Path, skipped: list[str]) -> dict[str, Path]:
    """The folder that holds each split's classes, training first. With no splits, all is for training."""
    children = _children(root)
    if not (named := _named_splits(children)):
        inner = _unwrapped(root)
        if len(children) == 1 and subfolders(children[0]) and not children[0].is_symlink():
            inner = children[0]  # Unpacking an archive often wraps the data in one more folder.
        return split_folders(inner, skipped) if inner != root and subfolders(inner) else {"train": root}
    with reading(root):
        assigned = words.assign(child.name for child in named)
    folders = {role: root / name for (role, axis), name in assigned.items() if axis == "x"}
    others = [child for child in children if child not in folders.values()]
    if list(folders) == ["train"]:
        _check_is_no_class(folders["train"], others)
    skipped += map(str, others)
    classes = _class_names(folders["train"]) if "train" in folders else ()
    return {
        role: _unwrapped(folders[role], () if role == "train" else classes)
        for role in ("train", "validation", "test")
        if role in folders
    }


def has_splits(root: Path) -> bool:
    return any(map(subfolders, _named_splits(_children(root))))


def doubts(train: Path, *, alone: bool) -> Iterator[str]:
    """Notes on folders that may be no classes. `alone` says that there are no other splits."""
    inside = {composed(child.name): _class_names(child) for child in _children(train)}
    flat = {name for name, held in inside.items() if not held}
    for name, held in inside.items():
        if len(held) > 1 and held == flat:
            raise InputError(
                f"{shown(train / name)}: holds the classes {some(sorted(held))} again, "
                "as a copy or a split would; move it out, or the classes into a train folder"
            )
        said = words.meaning(name)
        if alone and not said.topic and (said.role or _says_inputs(name)):
            yield f"{shown(train / name)} counts as a class; if it is none, keep only classes in its folder"
    first, *others = inside.values()
    if len(first) > 1 and all(held == first for held in others):
        yield (
            f"the classes are {some(list(inside))}, though each holds the folders {some(sorted(first))};"
            " if those are the classes, lay them out as train/<class> and test/<class>"
        )


def walk(folder: str, skipped: list[str], above: tuple[str, ...] = ()) -> Iterator[str]:
    """The images at any depth. Other files are added to `skipped`."""
    real = os.path.realpath(folder)
    if real in above:
        raise InputError(f"{shown(folder)}: links to a folder that contains it; remove the link")
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry.path, skipped, (*above, real))
        elif not is_image(entry):
            skipped.append(entry.path)
        elif entry.is_file():
            yield entry.path
        else:
            raise InputError(f"{shown(entry.path)}: a broken link or not a regular file; remove it")


def _named_splits(children: list[Path]) -> list[Path]:
    """The folders that are named for a split, if they are splits: `train` and `test_tube` may be classes."""
    meanings = {child: words.meaning(child.name) for child in children}
    named = [child for child, each in meanings.items() if each.role and each.axis != "y"]
    plain = [child for child in named if not meanings[child].topic]
    trains = [child for child in named if meanings[child].role == "train"]
    # Among several other folders, only one that is named for training and holds folders can be a split.
    if len(children) - len(named) > 1 and not any(map(subfolders, trains)):
        return []
    for train in sorted(trains, key=lambda child: meanings[child].rank):
        classes = _class_names(train)
        alone = named == children and (train in plain or bool(classes))
        partners = [
            child
            for child in named
            if child not in trains
            and (
                alone
                or meanings[child].topic == meanings[train].topic
                or (len(classes) > 1 and classes & _class_names(child))
            )
        ]
        if partners:
            return [*trains, *partners]
    sure = [child for child in plain if meanings[child].role != "dev"]  # `dev` alone may be a class.
    return plain if plain == children or any(map(subfolders, sure)) else []


def _check_is_no_class(train: Path, others: list[Path]) -> None:
    """A lone `train` may be a vehicle. One flat folder beside it is taken for images without labels."""
    rivals = [other for other in others if _holds_images(other) and not words.meaning(other.name).role]
    if len(rivals) > 1 or any(map(_class_names, rivals)) or (rivals and any(map(is_image, entries(train)))):
        raise InputError(
            f"{shown(train)}: may be the training split, or a class like {some([r.name for r in rivals])}; "
            "give its own path for the first, or move all the classes into a new train folder for the second"
        )


def _unwrapped(folder: Path, classes: Collection[str] = ()) -> Path:
    """Goes down through folders that only say again what they hold, as in train/train or train/images."""
    children, role = _children(folder), words.meaning(folder.name).role
    for child in children:
        said = words.meaning(child.name)
        repeats = child.name == folder.name or (not said.topic and said.role and said.role == role)
        wraps = (
            (repeats or _says_inputs(child.name))
            and composed(child.name) not in classes
            and not child.is_symlink()
        )
        if wraps and not any(_holds_images(other) for other in children if other != child):
            return _unwrapped(child, classes)
    return folder


def _says_inputs(name: str) -> bool:
    said = words.meaning(name)
    return said.axis == "x" and not said.topic and len(name) > 1  # `x` is also a letter.


def _class_names(split: Path) -> set[str]:
    return {composed(child.name) for child in subfolders(_unwrapped(split))}


def _children(folder: Path) -> list[Path]:
    return list(map(Path, subfolders(folder)))


def _holds_images(folder: Path) -> bool:
    return any(walk(str(folder), []))
