"""Decides which folders of an image folder are its splits, and which are classes."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from mpjax.data import naming
from mpjax.data.dataset import SPLITS
from mpjax.data.files import StrPath, abbreviated, compose_accents, list_folder, reading, shown, subfolders
from mpjax.data.images.decoding import is_image
from mpjax.errors import InputError


def split_folders(root: Path, skipped: list[str]) -> dict[str, Path]:
    """Return the folder that holds each split's classes, training first.

    With no splits, all is for training. Other folders are added to `skipped`.
    """
    children = subfolders(root)
    splits = _find_splits(children)
    if not splits:
        inner = _skip_wrappers(root)
        if len(children) == 1 and subfolders(children[0]) and not children[0].is_symlink():
            inner = children[0]  # Unpacking an archive often wraps the data in one more folder.
        if inner != root and subfolders(inner):
            return split_folders(inner, skipped)
        return {"train": root}
    with reading(root):
        folders = {
            split: root / name for split, name in naming.assign_inputs(each.name for each in splits).items()
        }
    others = [child for child in children if child not in folders.values()]
    if list(folders) == ["train"]:
        _check_train_is_not_a_class(folders["train"], others)
    skipped.extend(map(str, others))
    classes = _class_names(folders["train"]) if "train" in folders else ()
    return {
        split: _skip_wrappers(folders[split], () if split == "train" else classes)
        for split in SPLITS
        if split in folders
    }


def has_splits(root: Path) -> bool:
    return any(subfolders(folder) for folder in _find_splits(subfolders(root)))


def notes_on_classes(train: Path, *, is_only_split: bool) -> list[str]:
    """Return notes on class folders that may not be classes. Refuse one that holds the others again."""
    inner_names = {compose_accents(child.name): _class_names(child) for child in subfolders(train)}
    flat_classes = {name for name, inner in inner_names.items() if not inner}
    notes = []
    for name, inner in inner_names.items():
        if len(inner) > 1 and inner == flat_classes:
            raise InputError(
                f"{shown(train / name)}: holds the classes {abbreviated(sorted(inner))} again, "
                "as a copy or a split would; move it out, or the classes into a train folder"
            )
        if is_only_split and (_plain_split(name) or _means_inputs(name)):
            notes.append(
                f"the folder {shown(name)} counts as a class; if it is none, keep only classes in its folder"
            )
    first, *others = inner_names.values()
    if len(first) > 1 and all(inner == first for inner in others):
        notes.append(
            f"the classes are {abbreviated(list(inner_names))}, though each holds the folders "
            f"{abbreviated(sorted(first))}; "
            "if those are the classes, lay them out as train/<class> and test/<class>"
        )
    return notes


def walk_images(folder: StrPath, skipped: list[str], parents: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the images at any depth. Other files are added to `skipped`."""
    real_path = os.path.realpath(folder)
    if real_path in parents:
        raise InputError(f"{shown(folder)}: links to a folder that contains it; remove the link")
    for entry in list_folder(folder):
        if entry.is_dir():
            yield from walk_images(entry, skipped, (*parents, real_path))
        elif not is_image(entry):
            skipped.append(entry.path)
        elif entry.is_file():
            yield entry.path
        else:
            raise InputError(f"{shown(entry)}: a broken link or not a regular file; remove it")


def _find_splits(children: list[Path]) -> list[Path]:
    """Return the folders that are splits. A name is not enough: `train` and `test_tube` may be classes."""
    parsed = {child: naming.parse(child.name) for child in children}
    named = [child for child in children if parsed[child].split and parsed[child].kind != "y"]
    plainly_named = [child for child in named if not parsed[child].other_words]
    trains = [child for child in named if parsed[child].split == "train"]
    held_outs = [child for child in named if child not in trains]
    # Among several other folders, only one that is named for training and holds folders can be a split.
    if len(children) - len(named) > 1 and not any(map(subfolders, trains)):
        return []
    for train in sorted(trains, key=lambda child: parsed[child].rank):
        classes = _class_names(train)
        all_are_splits = named == children and (train in plainly_named or bool(classes))
        partners = []
        for child in held_outs:
            is_named_alike = parsed[child].other_words == parsed[train].other_words
            if all_are_splits or is_named_alike or (len(classes) > 1 and classes & _class_names(child)):
                partners.append(child)
        if partners:
            return trains + partners
    unambiguous = [child for child in plainly_named if parsed[child].split != "dev"]  # `dev` may be a class.
    if plainly_named == children or any(map(subfolders, unambiguous)):
        return plainly_named
    return []


def _check_train_is_not_a_class(train: Path, others: list[Path]) -> None:
    """Refuse a lone `train` that may be a class. One flat folder beside it is taken to be unlabelled."""
    classes = [other for other in others if _holds_images(other) and not naming.parse(other.name).split]
    if not classes:
        return
    if len(classes) > 1 or _class_names(classes[0]) or any(map(is_image, list_folder(train))):
        raise InputError(
            f"{shown(train)}: may be the training split, or a class like "
            f"{abbreviated([folder.name for folder in classes])}; "
            "give its own path for the first, or move all the classes into a new train folder for the second"
        )


def _skip_wrappers(folder: Path, classes: Collection[str] = ()) -> Path:
    """Go down through folders that only repeat what they hold, as in train/train or train/images."""
    children, split = subfolders(folder), naming.parse(folder.name).split
    for child in children:
        if compose_accents(child.name) in classes or child.is_symlink():
            continue
        repeats_parent = child.name == folder.name or (split and _plain_split(child.name) == split)
        is_wrapper = repeats_parent or _means_inputs(child.name)
        if is_wrapper and not any(_holds_images(other) for other in children if other != child):
            return _skip_wrappers(child, classes)
    return folder


def _plain_split(name: str) -> str | None:
    """Return the split that a name states with no other words: for `test`, but not for `test_tube`."""
    parsed = naming.parse(name)
    return None if parsed.other_words else parsed.split


def _means_inputs(name: str) -> bool:
    parsed = naming.parse(name)
    return parsed.kind == "x" and not parsed.other_words and len(name) > 1  # `x` is also a letter.


def _class_names(folder: Path) -> set[str]:
    return {compose_accents(child.name) for child in subfolders(_skip_wrappers(folder))}


def _holds_images(folder: Path) -> bool:
    return any(walk_images(folder, skipped=[]))
