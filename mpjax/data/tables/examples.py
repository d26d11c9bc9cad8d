"""Reads tables and data frames as examples: a column of labels or of candidate sets, and features."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mpjax.data import candidates, labels, naming
from mpjax.data.dataset import Dataset, Request, Sample, Split, from_splits, held_out, validation_as_test
from mpjax.data.files import FRAME, StrPath, listed, reading, shown
from mpjax.data.formats import arrays
from mpjax.data.tables import matching, roles, table_files, targets
from mpjax.data.tables.cells import RawTable
from mpjax.data.tables.schema import Column, Schema
from mpjax.errors import InputError

_FIX = "save it as CSV in UTF-8, with as many cells in each row as in the header"


class _NoLabels(InputError):
    pass


def read(path: Path | pd.DataFrame, request: Request) -> Dataset:
    """Read a table, or a folder with one for each split. The training table fixes classes and columns."""
    is_frame, widely = isinstance(path, pd.DataFrame), not request.schema or request.schema.reads_widely
    files, notes = ({"train": path}, []) if is_frame else naming.assign_tables(path, widely=widely)
    if "train" not in files:
        raise InputError(f"{shown(path)}: has a {min(files)} table but no train table; add or rename one")
    with reading(files["train"], _FIX):
        train, schema = _read_training_table(files["train"], request)
        if train.sets is None:  # Each row has one label, not a set of candidate labels.
            class_names = labels.sort_names(set(train.labels or ()))
        else:
            class_names = candidates.class_names(train.sets, train.rows)
        labels.check_two_or_more(class_names)
    like_train = Request(schema=schema, class_names=class_names, may_differ=request.schema is not None)
    parts, true_labels, groups = {}, {}, {}
    for split, file in files.items():
        with reading(file, _FIX):
            try:
                sample = train if split == "train" else _read_further_table(file, like_train)
            except _NoLabels:
                notes.append(f"{shown(file.name)}: has no label column; left it out")
                continue
            notes += [note if file is path else f"{shown(file.name)}: {note}" for note in sample.notes]
            if train.sets is None:
                sample = sample._replace(sets=None)
            parts[split] = candidates.to_split(sample, class_names)
            if sample.sets is not None and sample.labels is not None:
                true_labels[split] = labels.class_indices(sample.labels, class_names, sample.rows)
                candidates.check_agreement(parts[split].labels, true_labels[split])
            if sample.groups is not None:
                groups[split] = sample.groups
    dataset = from_splits(parts, class_names, notes=tuple(notes), true_labels=true_labels)
    with reading(path):
        return validation_as_test(_with_schema(dataset, schema, groups))


def read_sample(path: Path | pd.DataFrame, source: StrPath, request: Request) -> Sample:
    """Read a table, or the held-out one of a folder. Without a model to read it for, give only its cells."""
    if request.shape is not None and len(request.shape) != 1:
        raise InputError(f"{shown(source)}: is a table, but the model takes images of {request.shape}")
    file = path if isinstance(path, pd.DataFrame) else held_out(naming.assign_tables(path)[0])
    with reading(file, _FIX):
        if request.shape is None:
            table = table_files.read(file, request)
            sample = Sample([], np.empty((len(table.rows), 0)), rows=table.rows, table=table)
        else:
            sample = _read_further_table(file, request)
    name = shown(source) if isinstance(file, pd.DataFrame) else source if file == path else file
    notes = tuple(note if file is path else f"{shown(file.name)}: {note}" for note in sample.notes)
    return sample._replace(names=[f"{name}:{row}" for row in sample.rows], notes=notes)


def with_frames(dataset: Dataset, frames: Mapping[str, Any], has_groups: bool) -> Dataset:
    """Put data frames in as the inputs of a data set that has its labels."""
    tables = {split: table_files.from_frame(pd.DataFrame(frame)) for split, frame in frames.items()}
    train, parts, groups, notes = tables["train"], {}, {}, list(dataset.notes)
    with reading(FRAME):
        classes = np.unique(dataset.train.labels, axis=0, return_inverse=True)[1]
        request = Request(features=list(train.columns) if has_groups else None)
        schema = Schema(tuple(roles.of_features(train, list(train.columns), request, classes)))
        roles.check_none_is_the_label(train, schema.features, classes, "y_train")
        for split, table in tables.items():
            if not hasattr(frames[split], "columns") and len(table.columns) == len(train.columns):
                table = table._replace(columns=dict(zip(train.columns, table.columns.values(), strict=True)))
            inputs, found = matching.read_features(table, schema, may_differ=split == "train")
            parts[split], groups[split] = (
                Split(inputs, dataset.splits[split].labels),
                matching.read_groups(table, schema),
            )
            notes += found
        dataset = dataclasses.replace(dataset, **parts, notes=tuple(notes))  # type: ignore[arg-type]
        return _with_schema(
            dataset, schema, {split: each for split, each in groups.items() if each is not None}
        )


def _with_schema(dataset: Dataset, schema: Schema, groups: dict[str, np.ndarray]) -> Dataset:
    for split in groups.keys() - {"train"}:
        shared = np.count_nonzero(np.intersect1d(groups[split], groups["train"]))
        if shared:
            name = schema.name_of("group")
            raise InputError(
                f"{shared:,} values of {name!r} are in both the training and the {split} table, so its score "
                f"would be too good; keep each in one table, or give --ignore {name!r}"
            )
    return dataclasses.replace(
        dataset,
        notes=(str(schema), *dataset.notes),
        schema=schema,
        feature_names=schema.feature_names,
        label_column=schema.name_of("label"),
        categories=schema.categories,
        group_hashes=groups,
    )


def _read_training_table(file: Path | pd.DataFrame, request: Request) -> tuple[Sample, Schema]:
    """Decide the schema, unless the request brings that of a stored run."""
    if request.image_size is not None:
        raise InputError(arrays.NOT_IMAGES)
    table = table_files.read(file, request)
    label, sets_name = targets.find(table, request, roles.flagged(table, request, "features"))
    found = [Column(name, role) for name, role in [(label, "label"), (sets_name, "candidates")] if name]
    others = [name for name in table.columns if name not in (label, sets_name)]
    if request.schema is not None:
        stored = [column for column in request.schema.columns if column.role not in ("label", "candidates")]
        schema = request.schema._replace(columns=(*found, *stored))
        new = [name for name in others if name not in [column.name for column in stored]]
        for name in new if request.features is None else ():
            if schema.keeps_bare_rows or roles.is_plainly_a_feature(table.columns[name]):
                raise InputError(f"has a column {name!r} that the stored run lacks; choose another --out")
        in_use = roles.flagged(table, request, "features") or [
            x for x in others if x.lower() != candidates.NAME
        ]
        table = _without_idle_rows(table, schema, found[0].name, in_use, ())
        return _to_sample(table, schema, label, sets_name, may_differ=True), schema

    table = targets.without_footnotes(table, found[0].name)
    texts = (
        targets.read_labels(table.columns[label])
        if label
        else targets.read_sets(table.columns[found[0].name])
    )
    codes, distinct = pd.factorize(np.array(texts, object))
    classes = pd.factorize(np.array([labels.normalise_spelling(text) for text in distinct], object))[0][codes]
    columns = roles.of_features(table, others, request, classes)
    if request.features is None and label:
        roles.check_none_is_the_label(table, columns, classes, label)
    elif request.features is None:
        roles.check_none_is_a_true_label(table, columns, texts)
    schema = Schema((*found, *columns), has_header=not request.no_header)
    return _to_sample(table, schema, label, sets_name, may_differ=True), schema


def _read_further_table(file: Path | pd.DataFrame, request: Request) -> Sample:
    """Read a table for the request's schema: a test file, or the input of a trained model."""
    table, schema = table_files.read(file, request), request.schema
    features = [name for column in (schema.features if schema else ()) for name in table.named(column.name)]
    wanted = (schema and schema.name_of("label")) or request.label_column
    found = targets.label_columns(table, wanted, features) if wanted else []
    if not found:
        found = targets.label_columns(table, None, features)
        if found and wanted and request.labelled:
            table = table._replace(notes=(f"has no column {wanted!r}: took the labels from {found[0]!r}",))
    sets = [name for name in table.named(candidates.NAME) if name not in found + features]
    if schema is None:  # The model was trained on bare arrays, so it takes the other columns in order.
        schema = Schema(tuple(Column(name, "number") for name in table.columns if name not in found + sets))
        if (len(schema.columns),) != request.shape:
            takes = (request.shape or (0,))[0]
            raise InputError(f"holds {len(schema.columns):,} features a row, but the model takes {takes:,}")
    if not request.labelled:
        return _to_sample(table, schema, None, None, request.may_differ)
    if len(found) > 1:
        raise InputError(f"has several label columns, {listed(found)}; keep only one")
    if not found and not sets:
        others, name = [x for x in table.columns if x not in features], wanted or targets.USUAL_NAMES[0]
        fix = f"which of {listed(others)} holds the labels? Rename it {name!r}" if others else "add one"
        raise _NoLabels(f"has no label column named {name!r}; {fix}")
    table = _without_idle_rows(table, schema, (found + sets)[0], features, request.class_names)
    return _to_sample(
        table, schema, found[0] if found else None, sets[0] if sets else None, request.may_differ
    )


def _without_idle_rows(
    table: RawTable, schema: Schema, label: str, features: list[str], class_names: Sequence[str]
) -> RawTable:
    if schema.keeps_bare_rows:
        return targets.without_footnotes(table, label, tuple(class_names))
    return table.without(targets.are_bare(table, features), "the rows that have no features")


def _to_sample(
    table: RawTable, schema: Schema, label: str | None, sets: str | None, may_differ: bool
) -> Sample:
    inputs, notes = matching.read_features(table, schema, may_differ=may_differ)
    return Sample(
        names=[],
        inputs=inputs,
        labels=targets.read_labels(table.columns[label]) if label else None,
        sets=targets.read_sets(table.columns[sets]) if sets else None,
        rows=table.rows.tolist(),
        groups=matching.read_groups(table, schema),
        notes=(*table.notes, *notes),
    )
