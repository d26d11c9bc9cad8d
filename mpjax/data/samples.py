"""Makes a data set of each split's examples, whatever format they were read from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mpjax.data import candidates, labels
from mpjax.data.dataset import BLACK_AND_WHITE, Dataset, Sample, Split
from mpjax.data.files import reading
from mpjax.data.images.pixels import BYTES
from mpjax.data.tables.schema import Schema
from mpjax.errors import InputError


def to_dataset(
    samples: Mapping[str, Sample],
    class_names: tuple[str, ...] = (),
    schema: Schema | None = None,
    notes: Sequence[str] = (),
    **fields: Any,
) -> Dataset:
    """The training sample comes first. It has the pixel range, and the classes unless they are given."""
    class_names, pixel_range = class_names or classes_in(samples["train"]), samples["train"].pixel_range
    groups = {split: sample.groups for split, sample in samples.items() if sample.groups is not None}
    parts, true_labels = {}, {}
    for split, sample in samples.items():
        with reading(sample.source):
            parts[split] = to_split(sample, class_names)
            labels.check_two_or_more(class_names)
            if sample.sets is not None and sample.labels is not None:
                true_labels[split] = labels.class_indices(sample.labels, class_names, sample.rows)
                candidates.check_agreement(parts[split].labels, true_labels[split])
            if split != "train" and {split, "train"} <= groups.keys():
                _check_groups_are_new(groups[split], groups["train"], schema)
    notes = [*notes, *(note for sample in samples.values() for note in sample.notes)]
    if pixel_range and pixel_range not in (BLACK_AND_WHITE, BYTES):
        notes.append(f"mapped the pixel values {pixel_range[0]:g}..{pixel_range[1]:g} to 0..255")
    if schema:
        notes.insert(0, str(schema))
        fields |= {"feature_names": schema.feature_names, "categories": schema.categories}
        fields |= {"schema": schema, "label_column": schema.name_of("label")}
    fields |= {"pixel_range": pixel_range, "true_labels": true_labels, "group_hashes": groups}
    splits = parts["train"], parts.get("validation"), parts.get("test")
    return Dataset(*splits, class_names, tuple(notes), **fields)


def classes_in(sample: Sample) -> tuple[str, ...]:
    if sample.sets is not None:
        return candidates.class_names(sample.sets)
    return labels.sort_names(set(sample.labels or ()))


def to_split(sample: Sample, names: Sequence[str]) -> Split:
    """Pair a sample's inputs with the mask of its sets if it has any, and otherwise with its labels."""
    if sample.sets is not None:
        return Split(sample.inputs, candidates.to_mask(sample.sets, names, sample.rows))
    return Split(sample.inputs, labels.class_indices(sample.labels or (), names, sample.rows))


def _check_groups_are_new(groups: np.ndarray, trained: np.ndarray, schema: Schema | None) -> None:
    shared = np.count_nonzero(np.intersect1d(groups, trained))
    if shared:
        what, fix = "groups", "number them apart"
        if schema and schema.name_of("label"):  # Only then has it come by a way that has flags.
            what, fix = f"values of {schema.name_of('group')!r}", "--ignore that column"
        raise InputError(
            f"shares {shared:,} {what} with the training split, so its score would be too good; "
            f"keep each in one split, or {fix} if they are not the same ones"
        )
