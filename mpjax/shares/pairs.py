"""Reads the two samples of `mpjax bound`, an event's and a population's, and brings them to one form."""

import os
from typing import NamedTuple, Self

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
    schema: Schema | None  # of features. The columns of bare arrays are named by their indices.
    groups: list[np.ndarray]  # of each sample's examples; 0 for none
    recordings: list[np.ndarray]  # of each sample's images; see `Sample`
    notes: tuple[str, ...]

    @property
    def columns(self) -> list[Column]:
        """The column of each of a row's inputs."""
        return [column for column in self.schema.features for _ in range(column.size)] if self.schema else []

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.event), len(self.population)

    def with_note(self, note: str) -> Self:
        return self._replace(notes=(*self.notes, note))


def read_pair(event_source: Source, population_source: Source, request: Request) -> Pair:
    """Return both samples, with the same columns and words, or the same shape and scale."""
    given = [event_source, population_source]
    if not all(map(_can_be_read, given)):
        given = [np.asarray(each) if is_frame(each) else each for each in given]  # an array names no column
    both = {name: _read(source, name, request) for name, source in zip(_NAMES, given, strict=True)}
    event, population = both.values()
    if event.table and population.table:
        schema = _common_schema(event.table, population.table, request)
        both = {name: _with_features(sample, name, schema, request) for name, sample in both.items()}
    elif event.table or population.table:
        raise InputError("one sample is a table and the other is not; give both in one form")
    elif request.features or request.ignore or request.group or request.no_header:
        raise InputError("--features, --ignore, --group and --no-header need two tables")
    elif event.inputs.ndim > 2 and population.inputs.ndim > 2:
        schema = None
        both = _with_common_pixels(both, request.image_size)
    else:
        schema = Schema(tuple(Column(str(index), "number") for index in range(event.inputs.shape[1])))
    event, population = both.values()
    if event.inputs.shape[1:] != population.inputs.shape[1:]:
        raise InputError(
            f"the event's examples have shape {event.inputs.shape[1:]} but the population's "
            f"{population.inputs.shape[1:]}; give both in one form"
        )
    groups = [np.zeros(len(x.inputs), np.uint64) if x.groups is None else x.groups for x in both.values()]
    recordings = [sample.recordings for sample in both.values() if sample.recordings is not None]
    notes = tuple(f"{name}: {note}" for name, sample in both.items() for note in sample.notes)
    return Pair(event.inputs, population.inputs, population.names, schema, groups, recordings, notes)


def _can_be_read(source: Source) -> bool:
    return is_frame(source) or isinstance(source, str | os.PathLike)


def _read(source: Source, name: str, request: Request) -> Sample:
    if _can_be_read(source):
        return sources.read_sample(source, request)  # type: ignore[arg-type]
    return arrays.to_sample(np.asarray(source), name, request)


def _common_schema(event: RawTable, population: RawTable, request: Request) -> Schema:
    """Give the two tables one schema, as if they were one table whose label is the file."""
    shared = {name: event.named(name)[0] for name in population.columns if event.named(name)}
    cells = {name: [event.columns[shared[name]].column, population.columns[name].column] for name in shared}
    joined = RawTable.of(pd.DataFrame({name: pd.concat(cells[name], ignore_index=True) for name in shared}))
    with reading("the two tables together"):
        named = _flagged(joined, request)
        labels = [*targets.label_columns(joined, None, named), *joined.named(candidates.NAME)]
        names = [name for name in shared if name in named or name not in labels]
        if not names:
            raise InputError(f"share no feature; the event's columns are {listed(list(event.columns))}")
        is_known = np.repeat([1, 0], [len(event.rows), len(population.rows)])
        columns = roles.of_features(joined, names, request, is_known, labels_are_files=True)
    lone = [name for name in [*event.columns, *population.columns] if not joined.named(name)]
    columns += [Column(name, "ignored", "only one table has it") for name in lone if not request.features]
    columns += [Column(name, "ignored", "labels") for name in shared if name not in names]
    return Schema(tuple(columns))


def _flagged(table: RawTable, request: Request) -> list[str]:
    return [name for flag in ("features", "ignore", "group") for name in roles.flagged(table, request, flag)]


def _with_features(sample: Sample, name: str, schema: Schema, request: Request) -> Sample:
    table = sample.table
    with reading(f"{name}'s table"):
        inputs, _ = matching.read_features(table, schema, may_differ=True)
        if not schema.name_of("group"):  # It may have an identifier that the other table lacks.
            named = _flagged(table, request)
            own = roles.default_group([cells for cells in table.columns.values() if cells.name not in named])
            schema = Schema(tuple(Column(column, "group") for column in own))
        groups = matching.read_groups(table, schema)
    return sample._replace(inputs=inputs, groups=groups, notes=table.notes)


def _with_common_pixels(both: dict[str, Sample], image_size: int | None) -> dict[str, Sample]:
    if len({sample.pixel_range for sample in both.values()}) > 1:
        raise InputError("the two samples' image files are on different scales; save them all alike")
    # One scale for both, the population's: a scale each would tell the samples apart.
    scaled, _ = pixels.splits_to_bytes({name: both[name].inputs for name in reversed(both)})
    channels = min(images.shape[-1] for images in scaled.values())
    converted = {}
    for name, sample in both.items():
        count, height, width, own_channels = scaled[name].shape
        if sample.recordings is None:
            sample = sample._replace(recordings=np.tile([*sorted([height, width]), 0], (count, 1)))
        if own_channels > channels:
            note = f"dropped the {'colour' if channels < 3 else 'opacity'}, which the other sample lacks"
            sample = sample._replace(notes=(*sample.notes, note))
        shape = (image_size or height, image_size or width, channels)
        converted[name] = sample._replace(inputs=decoding.convert(scaled[name], shape))
    return converted
