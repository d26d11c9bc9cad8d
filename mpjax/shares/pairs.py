"""Reads the two samples of `mpjax bound`, an event's and a population's, and brings them to one form."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mpjax.data import candidates, sources
from mpjax.data.dataset import Request, Sample
from mpjax.data.files import StrPath, is_frame, listed, reading
from mpjax.data.formats import arrays
from mpjax.data.images import decoding, pixels
from mpjax.data.tables import matching, roles, targets
from mpjax.data.tables.cells import RawTable
from mpjax.data.tables.schema import Column, Schema
from mpjax.errors import InputError

Source = StrPath | ArrayLike  # or a data frame

_NAMES = ("the event", "the population")


class Pair(NamedTuple):
    event: np.ndarray
    population: np.ndarray
    names: list[str]  # of the population's examples
    schema: Schema | None = None  # of features. The columns of bare arrays are named by their indices.
    groups: tuple[np.ndarray, np.ndarray] | None = None
    recordings: tuple[np.ndarray, np.ndarray] | None = None  # of images; see `Sample`
    notes: tuple[str, ...] = ()


def read_pair(event_source: Source, population_source: Source, request: Request) -> Pair:
    """Return both samples, with the same columns and words, or the same shape and scale."""
    given = [event_source, population_source]
    if not all(is_frame(each) or isinstance(each, str | os.PathLike) for each in given):
        given = [np.asarray(each) if is_frame(each) else each for each in given]  # an array names no column
    event, population = (_read(source, name, request) for source, name in zip(given, _NAMES, strict=True))
    if event.table and population.table:
        return _of_tables(event.table, population.table, request)._replace(names=population.names)
    if event.table or population.table:
        raise InputError("one sample is a table and the other is not; give both in one form")
    if request.features or request.ignore or request.group or request.no_header:
        raise InputError("--features, --ignore, --group and --no-header need two tables")
    if event.pixel_range != population.pixel_range:
        raise InputError("the two samples' image files are on different scales; save them all alike")
    pair = Pair(event.inputs, population.inputs, population.names)
    if event.inputs.ndim > 2 and population.inputs.ndim > 2:
        pair = _of_images(event, population, request.image_size)
    if pair.event.shape[1:] != pair.population.shape[1:]:
        raise InputError(
            f"the event's examples have shape {pair.event.shape[1:]} but the population's "
            f"{pair.population.shape[1:]}; give both in one form"
        )
    if pair.recordings:
        return pair
    return pair._replace(schema=Schema(tuple(Column(str(i), "number") for i in range(pair.event.shape[1]))))


def _read(source: Source, name: str, request: Request) -> Sample:
    if is_frame(source) or isinstance(source, str | os.PathLike):
        return sources.read_sample(source, request)  # type: ignore[arg-type]
    return arrays.to_sample(np.asarray(source), name, request)


def _of_tables(event: RawTable, population: RawTable, request: Request) -> Pair:
    """Give the two tables one schema, as if they were one table whose label is the file."""
    shared = {name: event.named(name)[0] for name in population.columns if event.named(name)}
    joined = RawTable.of(
        pd.DataFrame(
            {
                name: pd.concat(
                    [event.columns[other].column, population.columns[name].column], ignore_index=True
                )
                for name, other in shared.items()
            }
        )
    )
    with reading("the two tables together"):
        named = [
            name for flag in ("features", "ignore", "group") for name in roles.flagged(joined, request, flag)
        ]
        labels = [*targets.label_columns(joined, None, named), *joined.named(candidates.NAME)]
        names = [name for name in shared if name in named or name not in labels]
        if not names:
            raise InputError(f"share no feature; the event's columns are {listed(list(event.columns))}")
        is_known = np.repeat([1, 0], [len(event.rows), len(population.rows)])
        schema = Schema(tuple(roles.of_features(joined, names, request, is_known, labels_are_files=True)))
    lone = _only_in(event, list(shared.values())) + _only_in(population, list(shared))
    left_out = [Column(name, "ignored", "only one table has it") for name in lone if not request.features]
    left_out += [Column(name, "ignored", "labels") for name in shared if name not in names]
    inputs, groups = [], []
    for name, table in zip(_NAMES, (event, population), strict=True):
        with reading(f"{name}'s table"):
            inputs.append(matching.read_features(table, schema, may_differ=True)[0])
            groups.append(matching.read_groups(table, schema))
    if groups[0] is None and not request.features:
        groups = [_own_groups(table, request) for table in (event, population)]
    both = tuple(
        np.zeros(len(x), np.uint64) if each is None else each for each, x in zip(groups, inputs, strict=True)
    )
    schema = schema._replace(columns=(*schema.columns, *left_out))
    return Pair(inputs[0], inputs[1], [], schema, both if any(map(np.any, both)) else None)  # type: ignore[arg-type]


def _only_in(table: RawTable, shared: Sequence[str]) -> list[str]:
    return [name for name in table.columns if name not in shared]


def _own_groups(table: RawTable, request: Request) -> np.ndarray | None:
    """Return the groups of a table whose identifier the other table lacks."""
    ignored = [name for each in request.ignore or () for name in table.named(each)]
    names = roles.default_group([table.columns[name] for name in _only_in(table, ignored)])
    return matching.read_groups(table, Schema(tuple(Column(name, "group") for name in names)))


def _of_images(event: Sample, population: Sample, image_size: int | None) -> Pair:
    # One scale for both: a scale each would tell the samples apart.
    scaled, _ = pixels.splits_to_bytes({_NAMES[1]: population.inputs, _NAMES[0]: event.inputs})
    images, recordings = [scaled[name] for name in _NAMES], []
    channels = min(each.shape[-1] for each in images)  # grey, if either is
    for sample, each in zip((event, population), images, strict=True):
        as_array = np.array([[*sorted(each.shape[1:3]), 0]])
        recordings.append(as_array if sample.recordings is None else sample.recordings)
    sides = [(image_size, image_size) if image_size else each.shape[1:3] for each in images]
    known, everyone = (
        decoding.convert(each, (*side, channels)) for each, side in zip(images, sides, strict=True)
    )
    return Pair(known, everyone, population.names, recordings=(recordings[0], recordings[1]))
