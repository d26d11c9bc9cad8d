"""Data for a model that is already trained, brought to the shape and the classes that it knows."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpjax.data import archives, arrays, candidates, folders, images, labels, npz, sources
from mpjax.data.dataset import Range, Split, held_out
from mpjax.data.files import StrPath, reading, shown, table_splits
from mpjax.errors import InputError


class _Form(NamedTuple):
    """What the model was trained on."""

    shape: tuple[int, ...]
    feature_names: Sequence[str] | None
    pixel_range: Range | None
    categories: Mapping[str, Sequence[str]]
    label_column: str | None = None
    label_names: Mapping[str, str] = {}


class _Examples(NamedTuple):
    names: list[str]
    inputs: np.ndarray
    classes: np.ndarray
    """Each example's class by name, where labels were asked for."""
    notes: tuple[str, ...] = ()
    rows_of_sets: Sequence[int] = ()
    """The rows' numbers, if there are no true labels and `classes` are sets of candidates."""


def load_like(
    source: StrPath,
    *,
    shape: Sequence[int],
    class_names: Sequence[str],
    feature_names: Sequence[str] | None = None,
    categories: Mapping[str, Sequence[str]] | None = None,
    label_column: str | None = None,
    label_values: Sequence[str] | None = None,
    pixel_range: Range | None = None,
) -> tuple[Split, tuple[str, ...]]:
    """The test split of anything that `load` takes, or all of it if it has no splits, and notes.

    `shape` is (H, W, C) or (D,). Features are matched by name, and so are classes. The other arguments
    are those of the training `Dataset`.
    """
    label_names = dict(zip(label_values or (), class_names, strict=False))
    form = _Form(tuple(shape), feature_names, pixel_range, categories or {}, label_column, label_names)
    found = _held_out(source, form, labelled=True)
    with reading(source):
        if found.rows_of_sets:
            sets = candidates.from_texts(found.classes.tolist(), found.rows_of_sets, class_names)
            return Split(found.inputs, sets), found.notes
        return Split(found.inputs, labels.by_name(found.classes, class_names)), found.notes


def read_inputs(
    sources: Iterable[StrPath],
    *,
    shape: Sequence[int],
    feature_names: Sequence[str] | None = None,
    categories: Mapping[str, Sequence[str]] | None = None,
    pixel_range: Range | None = None,
    test_only: bool = False,
) -> tuple[list[str], np.ndarray]:
    """A name for each input, and the inputs in `shape`. Labels are not needed.

    A source is an image file, an `.npy` file or anything that `load` takes. A folder gives all its images,
    or with `test_only` those of its test split. Rows are named `path:ROW`: a table's as a spreadsheet
    numbers them, and an array's by index.
    """
    form = _Form(tuple(shape), feature_names, pixel_range, categories or {})
    parts = [_unlabelled(source, form, test_only) for source in sources]
    if not parts:
        raise InputError("no inputs were given; name a file or a folder")
    return [name for names, _ in parts for name in names], np.concatenate([inputs for _, inputs in parts])


def _unlabelled(source: StrPath, form: _Form, test_only: bool) -> tuple[list[str], np.ndarray]:
    if path := sources.locate(source):
        if path.is_dir() and (files := folders.image_files(path, test_only=test_only)):
            return files, _decoded(source, files, form)
        kind, found = sources.recognise(path)
        if kind == "archive":
            with archives.unpacked(found) as (content, renamed):
                names, inputs = _unlabelled(content, form, test_only)
            return list(map(renamed, names)), inputs
        if kind == "image" or (kind == "unknown" and len(form.shape) == 3):  # An image needs no suffix.
            return [str(source)], _decoded(source, [str(path)], form)
        if kind == "npy":
            return _from_array(source, _batched(npz.read_array(path), form.shape), np.array([]), form)[:2]
        if kind == "folder":
            raise InputError(f"{shown(source)}: found no images in it; name a file, or a folder of images")
    return _held_out(source, form, labelled=False)[:2]


def _held_out(source: StrPath, form: _Form, *, labelled: bool) -> _Examples:
    path = sources.locate(source)
    kind, found = sources.recognise(path) if path else (None, Path())
    if kind == "archive":
        with archives.unpacked(found) as (content, renamed):
            examples = _held_out(content, form, labelled=labelled)
        return examples._replace(notes=tuple(map(renamed, examples.notes)))
    if kind == "table":
        from mpjax.data import tables

        if len(form.shape) != 1:
            raise InputError(f"{shown(source)}: is a table, but the model takes images of {form.shape}")
        file = held_out(table_splits(found))
        table = tables.read_file(
            file, form.feature_names, form.label_column, form.categories, labelled=labelled
        )
        if (count := table.inputs.shape[1]) != form.shape[0]:
            raise InputError(
                f"{shown(file)}: holds {count:,} features a row, but the model takes {form.shape[0]:,}"
            )
        names = [f"{source if file == path else file}:{row}" for row in table.rows]
        notes = tuple(f"{shown(file)}: {note}" for note in table.notes)
        if table.label_column is None and table.sets is not None:
            return _Examples(names, table.inputs, table.sets, notes, table.rows)
        return _Examples(names, table.inputs, table.labels, notes)
    if kind == "npz":
        inputs, labels_or_sets, are_sets = npz.read_held_out(found, form.label_names, labelled=labelled)
        examples = _from_array(source, inputs, labels_or_sets, form)
        return examples._replace(rows_of_sets=range(len(inputs))) if are_sets else examples
    if kind == "folder":
        files, classes, notes = folders.held_out_files(found)
        return _Examples(files, _decoded(source, files, form), np.array(classes), notes)
    dataset = sources.read(source, None, None, None)
    part = dataset.test or dataset.train
    examples = _from_array(source, part.inputs, np.array(dataset.class_names)[part.labels], form)
    return examples._replace(notes=dataset.notes)


def _decoded(source: StrPath, files: list[str], form: _Form) -> np.ndarray:
    if len(form.shape) == 1:
        raise InputError(f"{shown(source)}: holds images, but the model takes {form.shape[0]:,} features")
    height, width, channels = form.shape
    return images.read_images(files, shape=(height, width, channels), pixel_range=form.pixel_range)


def _batched(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An array file may hold one example with no axis for the batch."""
    return x[None] if shape in (x.shape, (*x.shape, 1)) else x


def _from_array(source: StrPath, x: np.ndarray, classes: np.ndarray, form: _Form) -> _Examples:
    with reading(source):
        inputs = arrays.conform(x, form.shape, form.pixel_range)
    return _Examples([f"{source}:{index}" for index in range(len(inputs))], inputs, classes)
