"""Reads tables and data frames as examples: a column of labels or of candidate sets, and features."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mpjax.data import candidates, naming, samples
from mpjax.data.dataset import Dataset, Request, Sample, held_out
from mpjax.data.files import FRAME, StrPath, is_frame, listed, reading, shown
from mpjax.data.formats import arrays
from mpjax.data.tables import matching, roles, subjects, table_files, targets
from mpjax.data.tables.cells import Cells, RawTable
from mpjax.data.tables.schema import Column, Schema
from mpjax.errors import InputError

_FIX = "save it as CSV in UTF-8, with as many cells in each row as in the header"
_NO_FLAGS = " (from_arrays has no flags: drop the column, give it as groups=, or give the frame to data.load)"


class _NoLabels(InputError):
    pass


def read(path: Path | pd.DataFrame, request: Request) -> Dataset:
    """Read a table, or a folder with one for each split. The training table fixes classes and columns."""
    widely = request.reads_widely
    files, notes = ({"train": path}, []) if is_frame(path) else naming.assign_tables(path, widely)
    if "train" not in files:
        raise InputError(f"{shown(path)}: has a {min(files)} table but no train table; add or rename one")
    with reading(files["train"], _FIX):
        if request.image_size is not None:
            raise InputError(arrays.NOT_IMAGES)
        table = table_files.read(files["train"], request)
        schema = _schema_of(table, request)
        request = request._replace(schema=schema, may_differ=request.schema is not None)
        parts = {"train": _to_sample(table, request, is_training=True)}
    request = request._replace(class_names=samples.classes_in(parts["train"]))
    for split, file in list(files.items())[1:]:
        with reading(file, _FIX):
            try:
                other = table_files.read(file, request)
                parts[split] = _to_sample(other, request)
            except _NoLabels:
                notes.append(f"{shown(file.name)}: has no label column; left it out")
                continue
            _check_identifiers_are_new(table, other, schema)
            if parts[split].labels is None and parts["train"].sets is None:
                raise InputError("has candidates, and the training table has none; give it labels")
            if parts[split].groups is None and schema.name_of("group"):
                raise InputError(
                    f"lacks the group {schema.name_of('group')!r}, so it may share some with the training "
                    "table; add that column, and leave it empty if they are all new"
                )
    parts = {split: _from_file(sample, files[split], path) for split, sample in parts.items()}
    return samples.to_dataset(parts, tuple(request.class_names), schema, notes)


def _check_identifiers_are_new(train: RawTable, other: RawTable, schema: Schema) -> None:
    """An identifier that is not the group can show a leak too, unless it may only count each table's rows."""
    for column in schema.columns:
        if column.reason != "an identifier" or not other.named(column.name):
            continue
        ours, theirs = train.columns[column.name], other.columns[other.named(column.name)[0]]
        counts_rows = not ours.is_text and np.nanmin(ours.numbers) <= 1
        is_telling = subjects.is_named_subject(ours) or not (counts_rows or subjects.may_part(ours))
        if is_telling and (shared := set(ours.texts[ours.is_filled]) & set(theirs.texts)):
            raise InputError(
                f"shares {len(shared):,} values of {column.name!r} with the training table; "
                "keep each in one split, or --ignore that column if they are not the same ones"
            )


def read_sample(path: Path | pd.DataFrame, source: StrPath, request: Request) -> Sample:
    """Read a table, or the held-out one of a folder. Without a model to read it for, give only its cells."""
    if request.shape is not None and len(request.shape) != 1:
        raise InputError(f"{shown(source)}: is a table, but the model takes images of {request.shape}")
    file = path if is_frame(path) else held_out(naming.assign_tables(path)[0])
    with reading(file, _FIX):
        table = table_files.read(file, request)
        if request.shape is None:
            sample = Sample([], np.empty((len(table.rows), 0)), rows=table.rows, table=table)
        else:
            sample = _to_sample(table, request)
    name = shown(source) if file is path else file
    return _from_file(sample, file, path)._replace(names=[f"{name}:{row}" for row in sample.rows])


def of_frames(parts: Mapping[str, Sample], groups: np.ndarray | None) -> tuple[dict[str, Sample], Schema]:
    """Read samples whose inputs are data frames. `groups` are those that were given for training."""
    train: Any = parts["train"].inputs
    with reading(FRAME):
        schema, read_parts = _schema_of_frame(train, parts["train"], groups), {}
        for split, sample in parts.items():
            is_in_order = not is_frame(sample.inputs) and sample.inputs.shape[1:] == train.shape[1:]
            frame = pd.DataFrame(sample.inputs, columns=train.columns if is_in_order else None)
            table = table_files.from_frame(frame, Request(schema=schema))
            inputs, notes = matching.read_features(table, schema, may_differ=split == "train")
            hashes = matching.read_groups(table, schema) if sample.groups is None else sample.groups
            read_parts[split] = sample._replace(inputs=inputs, groups=hashes, notes=tuple(notes))
    return read_parts, schema


def _schema_of_frame(frame: pd.DataFrame, answers: Sample, groups: np.ndarray | None) -> Schema:
    group = None
    if groups is not None:  # They stand as a column, unless they are one already.
        group = next((name for name, column in frame.items() if np.array_equal(column, groups)), "groups=")
        frame = frame if group in frame else frame.assign(**{group: answers.groups})
    request = Request(group=None if group is None else str(group))
    table = table_files.from_frame(frame, request)
    try:
        return Schema(tuple(_features(table, list(table.columns), request, answers)))
    except InputError as error:
        raise InputError(f"{error}{_NO_FLAGS if '--' in str(error) else ''}") from None


def _from_file(sample: Sample, file: Path | pd.DataFrame, path: Path | pd.DataFrame) -> Sample:
    notes = tuple(note if file is path else f"{shown(file.name)}: {note}" for note in sample.notes)
    return sample._replace(source=file, notes=notes)


def _schema_of(table: RawTable, request: Request) -> Schema:
    """Decide the training table's schema, unless the request brings that of a stored run."""
    if not len(table.rows):
        raise InputError("has no rows; add some")
    label, sets = targets.find(table, request, roles.flagged(table, request, "features"))
    found = [Column(name, role) for name, role in [(label, "label"), (sets, "candidates")] if name]
    others = [name for name in table.columns if name not in (label, sets)]
    if request.schema is None:
        table = targets.without_footnotes(table, found[0].name)
        columns = _features(table, others, request, targets.read(table, label, None if label else sets))
        return Schema((*found, *columns), has_header=not request.no_header)
    stored = {column.name: column for column in request.schema.beside_labels}
    for name in others:
        is_new = name not in stored and request.features is None
        if is_new and (request.reads_widely or roles.is_plainly_a_feature(table.columns[name])):
            raise InputError(f"has a column {name!r} that the stored run lacks; choose another --out")
    return request.schema._replace(columns=(*found, *stored.values()))


def _features(table: RawTable, names: list[str], request: Request, answers: Sample) -> list[Column]:
    """Return the roles of the named columns, given the labels or the sets of the table's rows."""
    texts = answers.labels or [candidates.SEPARATOR.join(members) for members in answers.sets or ()]
    classes, _ = Cells(pd.Series(texts, dtype=object)).words
    columns = roles.of_features(table, names, request, classes)
    if request.features is None and answers.labels:
        roles.check_none_is_the_label(table, columns, classes)
    elif request.features is None:
        roles.check_none_is_a_true_label(table, columns, answers.sets or ())
    return columns


def _to_sample(table: RawTable, request: Request, *, is_training: bool = False) -> Sample:
    """Read a table for the request's schema, or for a model that was trained on bare arrays."""
    schema = request.schema or Schema(())
    taken = [name for column in schema.beside_labels for name in table.named(column.name)]
    wanted, usual = schema.name_of("label") or request.label_column, targets.label_columns(table, None, taken)
    found, notes = table.named(wanted) if wanted else usual, []
    if usual and not found and not request.reads_widely:
        found, notes = usual, [f"has no column {wanted!r}: took the labels from {usual[0]!r}"]
    sets = [name for name in table.named(candidates.NAME) if name not in found + taken]
    others = [name for name in table.columns if name not in found + sets]
    if request.schema is None:  # The model takes the other columns in order.
        schema, takes = Schema(tuple(Column(name, "number") for name in others)), (request.shape or (0,))[0]
        if len(others) != takes:
            raise InputError(f"holds {len(others):,} features a row, but the model takes {takes:,}")
    features = [name for column in schema.features for name in table.named(column.name)]

    sample = Sample([], np.empty(0))
    if request.labelled:
        if len(found) > 1:
            raise InputError(f"has several label columns, {listed(found)}; keep only one")
        if not found and not sets:
            name, unused = wanted or targets.USUAL_NAMES[0], [x for x in others if x not in features]
            fix = f"which of {listed(unused)} holds the labels? Rename it {name!r}" if unused else "add one"
            raise (InputError if usual else _NoLabels)(f"has no label column named {name!r}; {fix}")
        if request.reads_widely:
            table = targets.without_footnotes(table, (found + sets)[0], tuple(request.class_names))
        else:
            in_use = others if is_training and not request.features else features
            table = table.without(targets.are_bare(table, in_use), "the rows that have no features")
        uses_sets = sets and (schema.name_of("candidates") or not found)
        sample = targets.read(table, found[0] if found else None, sets[0] if uses_sets else None)
    inputs, new_words = matching.read_features(table, schema, may_differ=request.may_differ or is_training)
    groups, rows = matching.read_groups(table, schema), table.rows.tolist()
    return sample._replace(inputs=inputs, rows=rows, groups=groups, notes=(*table.notes, *notes, *new_words))
