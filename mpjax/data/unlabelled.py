"""Two samples without labels, of an event and of a population, brought to one form."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mpjax.data import archives, arrays, columns, folders, images, npz, pixels, sources, tables
from mpjax.data.dataset import Range, held_out
from mpjax.data.files import StrPath, listed, reading, shown, table_splits
from mpjax.errors import InputError

Source = StrPath | ArrayLike

_UNEVEN_GAPS = 0.1  # a difference between the files, in the share of a column that is empty


class Sample(NamedTuple):
    names: list[str]
    inputs: np.ndarray
    feature_names: tuple[str, ...] | None = None
    categories: Mapping[str, Sequence[str]] = {}
    pixel_range: Range | None = None


def read_pair(
    event: Source, population: Source, features: Sequence[str] | None, image_size: int | None
) -> tuple[Sample, Sample]:
    """Both samples, with the same columns and words, or the same shape and scale."""
    known = _read(event, "the event", features, image_size)
    whole = _read(population, "the population", features, image_size)
    if known.feature_names and whole.feature_names:
        return _with_same_columns(known, whole)
    if features is not None:
        raise InputError("--features needs two tables")
    if known.pixel_range != whole.pixel_range:
        raise InputError("the two samples' image files are on different scales; save them all alike")
    if known.feature_names or whole.feature_names:
        raise InputError("one sample is a table and the other is not; give both in one form")
    if known.inputs.ndim > 2 and whole.inputs.ndim > 2:
        # One scale for both: a scale each would tell the samples apart.
        cleaned, _ = pixels.clean({"the population": whole.inputs, "the event": known.inputs})
        known = known._replace(inputs=cleaned["the event"])
        whole = whole._replace(inputs=cleaned["the population"])
        if image_size is not None:
            shape = (image_size, image_size, whole.inputs.shape[-1])
            known, whole = (
                each._replace(inputs=images.convert(each.inputs, shape)) for each in (known, whole)
            )
    if known.inputs.shape[1:] != whole.inputs.shape[1:]:
        raise InputError(
            f"the event's examples have shape {known.inputs.shape[1:]} but the population's "
            f"{whole.inputs.shape[1:]}; give both in one form"
        )
    return known, whole


def telltale_columns(event: Sample, population: Sample) -> list[str]:
    """The columns that may tell the files apart rather than the cases. Leaving one out is always safe.

    They are identifiers; those with one value for all known cases, like `confirmed`; those that one file
    fills in more often, like `diagnosis`; and those in which the files do not meet, like `source`.
    """
    names = population.feature_names or ()
    found = {
        name
        for each in (event, population)
        for name in columns.identifiers(each.inputs, names, each.categories)
    }
    for name, known, whole in zip(names, event.inputs.T, population.inputs.T, strict=True):
        is_constant = len(np.unique(known)) == 1
        has_uneven_gaps = abs(np.isnan(known).mean() - np.isnan(whole).mean()) > _UNEVEN_GAPS
        known, whole = known[~np.isnan(known)], whole[~np.isnan(whole)]
        if is_constant or has_uneven_gaps or not len(whole):
            found.add(name)
        elif name in population.categories:
            if not np.isin(known, whole).any():
                found.add(name)
        elif known.min() > whole.max() or known.max() < whole.min():
            found.add(name)
    return [name for name in names if name in found]


def with_columns(sample: Sample, names: Sequence[str]) -> Sample:
    positions = [(sample.feature_names or ()).index(name) for name in names]
    return sample._replace(
        inputs=np.ascontiguousarray(sample.inputs[:, positions]),
        feature_names=tuple(names),
        categories={name: words for name, words in sample.categories.items() if name in names},
    )


def _with_same_columns(event: Sample, population: Sample) -> tuple[Sample, Sample]:
    shared = [name for name in population.feature_names or () if name in (event.feature_names or ())]
    for role, sample in {"event": event, "population": population}.items():
        names = sample.feature_names or ()
        identifiers = columns.identifiers(sample.inputs, names, sample.categories)
        if own := [name for name in names if name not in shared and (name not in identifiers or not shared)]:
            raise InputError(
                f"only the {role}'s table has the columns {listed(own)}; --features names those to use"
            )
    event, population = with_columns(event, shared), with_columns(population, shared)
    words = {}
    for at, name in enumerate(shared):
        if name in event.categories or name in population.categories:
            texts = [_as_texts(each.inputs[:, at], each.categories.get(name)) for each in (event, population)]
            words[name] = sorted({*texts[0], *texts[1]} - {""})
            positions = {word: position for position, word in enumerate(words[name])}
            for sample, column in zip((event, population), texts, strict=True):
                sample.inputs[:, at] = [positions.get(text, np.nan) for text in column]
    return event._replace(categories=words), population._replace(categories=words)


def _as_texts(column: np.ndarray, words: Sequence[str] | None) -> list[str]:
    """A column of codes such as 1, 2 and 3+ may hold only numbers in one of the files."""
    if words is None:
        return ["" if np.isnan(value) else f"{value:.15g}" for value in column]
    return ["" if np.isnan(value) else words[int(value)] for value in column]


def _read(source: Source, role: str, features: Sequence[str] | None, image_size: int | None) -> Sample:
    if not isinstance(source, str | os.PathLike):
        return _from_array(np.asarray(source), role, image_size)
    path = sources.locate(source)
    if path is None:
        return _from_data_set(source, image_size)
    if path.is_dir() and (files := folders.image_files(path, test_only=False)):
        inputs, pixel_range = images.read_alike(files, image_size)
        return Sample(files, inputs, pixel_range=pixel_range)
    kind, found = sources.recognise(path)
    if kind == "archive":
        with archives.unpacked(found) as (content, renamed):
            sample = _read(content, role, features, image_size)
        return sample._replace(names=list(map(renamed, sample.names)))
    if kind == "table":
        return _from_table(held_out(table_splits(found)), features, image_size)
    if kind == "image":
        return Sample([str(source)], images.read_alike([str(path)], image_size)[0])
    if kind == "npy":
        return _from_array(np.array(npz.read_array(path)), str(source), image_size)
    if kind == "npz":
        return _from_array(npz.read_held_out(found, {}, labelled=False).inputs, str(source), image_size)
    if kind == "folder":
        raise InputError(f"{shown(source)}: found no images in it; name a file, or a folder of images")
    return _from_data_set(source, image_size)


def _from_table(file: Path, features: Sequence[str] | None, image_size: int | None) -> Sample:
    if image_size is not None:
        raise InputError(f"{shown(file)}: {arrays.NOT_IMAGES}")
    table = tables.read_file(file, features, labelled=False)
    return Sample(
        [f"{file}:{row}" for row in table.rows], table.inputs, table.feature_names, table.categories
    )


def _from_data_set(source: StrPath, image_size: int | None) -> Sample:
    dataset = sources.read(source, image_size, None, None)
    return _from_array(held_out(dataset.splits).inputs, str(source), image_size)


def _from_array(x: np.ndarray, name: str, image_size: int | None) -> Sample:
    with reading(name):
        if x.size == 0:
            raise InputError("is empty; each sample needs an example")
        if x.ndim < 2:
            raise InputError(f"has shape {x.shape}; give (N, features) or (N, height, width, channels)")
        arrays.check_shapes({"train": x.shape}, image_size)
        inputs = arrays.conform(x, x.shape[1:], None) if x.ndim == 2 else x
    return Sample([f"{name}:{index}" for index in range(len(x))], inputs)
