"""Reads image folders: `{train,val,test}/<class>/*`, or just `<class>/*`."""

from pathlib import Path

from mpjax.data import labels, samples
from mpjax.data.dataset import Dataset, Request, Sample, held_out
from mpjax.data.files import StrPath, abbreviated, compose_accents, list_folder, reading, shown, subfolders
from mpjax.data.images import decoding, layout
from mpjax.errors import InputError

FilesByClass = dict[str, list[str]]


def read(root: Path, request: Request) -> Dataset:
    folders, splits, notes = _find_labelled_files(root)
    if "train" not in folders:
        split = min(folders)
        raise InputError(
            f"{shown(folders[split])}: is a {split} folder, with no train folder beside it; add or rename one"
        )
    _check_classes(folders, splits)
    notes += layout.notes_on_classes(folders["train"], is_only_split=len(folders) == 1)
    class_names = labels.sort_names(splits["train"])
    paths = [path for files in splits.values() for name in class_names for path in files.get(name, ())]
    inputs, pixel_range = decoding.read_stack(paths, request.image_size)
    parts = {}
    for split, files in splits.items():
        texts = [name for name in class_names for _ in files.get(name, ())]
        parts[split] = Sample([], inputs[: len(texts)], pixel_range, texts, source=folders[split])
        inputs = inputs[len(texts) :]
    return samples.to_dataset(parts, class_names, notes=notes)


def read_sample(root: Path, source: StrPath, request: Request) -> Sample:
    """Read the held-out split with its labels."""
    _, splits, notes = _find_labelled_files(root)
    files = held_out(splits)
    class_names = labels.sort_names(files)
    paths = [path for name in class_names for path in files[name]]
    texts = [name for name in class_names for _ in files[name]]
    return decoding.to_sample(paths, source, request)._replace(labels=texts, notes=tuple(notes))


def image_files(root: Path, *, test_only: bool) -> list[str]:
    """Return the images at any depth, whether or not they lie in class folders."""
    if not test_only:
        return list(layout.walk_images(root, skipped=[]))
    folders = layout.split_folders(root, skipped=[])
    files = {split: list(layout.walk_images(folder, skipped=[])) for split, folder in folders.items()}
    files = {split: paths for split, paths in files.items() if paths}
    return held_out(files) if files else []


def _find_labelled_files(root: Path) -> tuple[dict[str, Path], dict[str, FilesByClass], list[str]]:
    """Return each split's folder, the files of the splits that have labels, and notes."""
    if not subfolders(root):
        raise InputError(
            f"{shown(root)}: found no data with labels; "
            "expected <class>/*.jpg, train/<class>/*.jpg, train.csv, arrays, CIFAR or IDX files"
        )
    skipped: list[str] = []
    folders = layout.split_folders(root, skipped)
    splits, unlabelled = {}, []
    for split, folder in folders.items():
        files, skipped_here = _files_by_class(folder)
        if any(files.values()):
            splits[split] = files
            skipped += skipped_here
        else:
            unlabelled.append(folder)
    cause = "holds no labels, since no images lie in class folders"
    if not splits or ("train" in folders and "train" not in splits):
        raise InputError(f"{shown(unlabelled[0])}: {cause}; lay them out as <class>/*.jpg in it")
    notes = [f"{shown(folder.relative_to(root))}: {cause}; left it out" for folder in unlabelled]
    if skipped:
        notes.append(f"skipped what is not an image in a class folder: {abbreviated(skipped)}")
    if "train" in folders and folders["train"] not in (root, *subfolders(root)):
        notes.append(f"took the folders in {shown(folders['train'])} as the classes")
    return folders, splits, notes


def _files_by_class(folder: Path) -> tuple[FilesByClass, list[str]]:
    """Return the images of each class folder, and the files that were skipped."""
    files: FilesByClass = {}
    skipped: list[str] = []
    for entry in list_folder(folder):
        if entry.is_dir():
            files.setdefault(compose_accents(entry.name), []).extend(layout.walk_images(entry, skipped))
        elif decoding.is_image(entry):
            skipped.append(entry.path)
    return files, skipped


def _check_classes(folders: dict[str, Path], splits: dict[str, FilesByClass]) -> None:
    names = labels.sort_names(splits["train"])
    for name in names:
        if not splits["train"][name]:
            raise InputError(f"{shown(folders['train'] / name)}: holds no images; add some or remove it")
    with reading(folders["train"]):
        labels.check_two_or_more(names)
    for split, files in splits.items():
        for name, paths in files.items():
            if paths and name not in splits["train"]:
                raise InputError(
                    f"{shown(folders[split] / name)}: the class has no training images; add some or remove it"
                )
