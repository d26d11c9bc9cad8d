"""The types that the readers of all formats take and return."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mpjax.data import copies
from mpjax.data.tables.schema import Schema

T = TypeVar("T")
Range = tuple[float, float]
Categories = Mapping[str, Sequence[str]]

SPLITS = ("train", "validation", "test")
BLACK_AND_WHITE = (0.0, 1.0)  # The pixel range of integers that are all 0 or 1.


class Split(NamedTuple):
    """Inputs, and int32 labels (N,) that index the class names; or sets of candidates, a mask (N, K)."""

    images: np.ndarray
    labels: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        """`images` by a name that fits both kinds: uint8 images (N, H, W, C), or float64 features (N, D)."""
        return self.images

    @property
    def has_sets(self) -> bool:
        return self.labels.ndim == 2


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """The splits of a data set. `notes` says what was assumed or left out: show them to the user.

    No note begins with the source's path, so a caller that has several sources can put it in front.
    """

    train: Split
    validation: Split | None
    test: Split | None
    class_names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    feature_names: tuple[str, ...] | None = None
    """A table's columns, in the order of the inputs."""
    label_column: str | None = None
    pixel_range: Range | None = None
    """The stored values that became 0 and 255, for pixels on a scale of their own. A run keeps it."""
    categories: Categories = dataclasses.field(default_factory=dict)
    """The words of each text column. The inputs hold their positions, and NaN for any missing value."""
    label_values: tuple[str, ...] | None = None
    """The stored label that stands for each class, where the class names came apart from the labels."""
    mirrorable: bool = True
    """Whether an image's mirror image is of its class."""
    test_copies: int = 0
    """How many test examples `split` found among the training examples."""
    true_labels: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """The labels of each split that has them beside its sets. `split` gives them to the test split alone."""
    schema: Schema | None = None
    """The role of each of a table's columns."""
    group_hashes: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """By split: of each example's group, such as its patient; 0 for none. `split` keeps groups whole."""
    test_units: np.ndarray | None = None
    """From `split`: a number for each test example, which its copies and its group share, in every draw."""
    joins_rounded_copies: bool = True
    """Whether a row counts as a copy of one that differs from it only by rounding."""

    @property
    def splits(self) -> dict[str, Split]:
        parts = {"train": self.train, "validation": self.validation, "test": self.test}
        return {split: part for split, part in parts.items() if part is not None}

    @functools.cached_property
    def copy_numbers(self) -> dict[str, np.ndarray] | None:
        """For each example, a number that only its copies share. None if repeats are bound to occur."""
        inputs = {split: part.inputs for split, part in self.splits.items()}
        return copies.numbers(inputs, rounded=self.joins_rounded_copies)

    def fingerprint(self) -> str:
        """Hash the splits, the class names and the pixel range, whatever format they were read from."""
        parts = (self.train, self.validation, self.test)
        shapes = [None if part is None else part.images.shape for part in parts]
        digest = hashlib.sha256(json.dumps([self.class_names, shapes]).encode())
        # The same bytes from another scale are other data, since a run applies the scale to new inputs.
        if self.pixel_range not in (None, BLACK_AND_WHITE):
            digest.update(json.dumps(self.pixel_range).encode())
        if self.categories:
            digest.update(json.dumps(self.categories).encode())
        for part in self.splits.values():
            for array in part:
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


class Request(NamedTuple):
    """What a reader is asked for. A format ignores the fields that do not apply to it."""

    image_size: int | None = None
    label_column: str | None = None
    features: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    group: str | None = None
    no_header: bool = False
    labelled: bool = True
    test_only: bool = False  # Whether a folder read without labels gives only its test split.
    # Whether to read groups, a file's index, rows with only a label, and a split's table of any name.
    reads_widely: bool = True
    # The other fields describe the training data. Without a `shape`, examples keep the form that they have.
    shape: tuple[int, ...] | None = None  # (H, W, C) or (D,).
    pixel_range: Range | None = None
    schema: Schema | None = None
    may_differ: bool = False  # Whether a table is taken even if it is unlike the schema, as outliers are.
    class_names: Sequence[str] = ()
    label_values: Sequence[str] | None = None


class Sample(NamedTuple):
    """The examples of one split. Labels are optional, and are still text."""

    names: list[str]
    inputs: np.ndarray
    pixel_range: Range | None = None
    labels: Sequence[str] | None = None
    sets: Sequence[Sequence[str]] | None = None  # Each example's candidates.
    source: Any = ""  # What an error calls it.
    rows: Any = ()  # The number by which an error names each example.
    groups: np.ndarray | None = None  # As `Dataset.group_hashes`.
    notes: tuple[str, ...] = ()
    # These are given only where there is no model to read for.
    table: Any = None  # A table's cells, in place of its inputs.
    recordings: np.ndarray | None = None  # Each image file's two sides, and its loss to compression.


def with_note(dataset: Dataset, note: str) -> Dataset:
    return dataclasses.replace(dataset, notes=(*dataset.notes, note))


def validation_as_test(dataset: Dataset) -> Dataset:
    """Make a lone validation split the test split, as is usual for files such as ImageNet's."""
    if dataset.test is not None or dataset.validation is None:
        return dataset
    moved: dict[str, Any] = {"validation": None, "test": dataset.validation}
    for name in ("true_labels", "group_hashes"):
        by_split = getattr(dataset, name).items()
        moved[name] = {"test" if split == "validation" else split: values for split, values in by_split}
    dataset = dataclasses.replace(dataset, **moved)
    return with_note(dataset, "no test split: using the validation examples as the test split")


def held_out(splits: Mapping[str, T]) -> T:
    """Return the split that a trained model is scored on: test, or else validation, or else training."""
    return next(splits[split] for split in reversed(SPLITS) if split in splits)
