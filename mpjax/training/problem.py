"""A run's splits, in the form that a network takes."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from mpjax import data
from mpjax._runs.recipe import Choices, Recipe
from mpjax._runs.records import Json
from mpjax.data import copies, labels
from mpjax.data.dataset import SPLITS
from mpjax.data.images.brightness import brightened, brightness_gain
from mpjax.data.tables.encoding import Features, encoded

NO_HASHES = np.empty(0, np.uint64)
_LEAST_DISTINCT_SHARE = 0.8  # below it, equal inputs are taken for chance and not for copies
_SMALL_DATA = 1000  # training examples
_USUAL_BATCH_SIZE, _LEAST_BATCH_SIZE, _LEAST_STEPS_AN_EPOCH = 128, 8, 12


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """One draw of a data set's splits, as a network takes them.

    A step sees only `examples`. Validation labels choose among runs, and test labels only ever score one.
    """

    dataset: data.Dataset
    features: Features | None  # the encoding of a table's columns; None for images
    gain: int  # the factor by which nearly black images are brightened
    choices: Choices = dataclasses.field(default_factory=Choices)
    label_noise: float = 0.0  # the share of the validation labels that are known to be moved
    origin: str = ""  # a digest of the weights that are already trained, if the run starts from some
    inherited: np.ndarray = dataclasses.field(default_factory=NO_HASHES.copy)  # hashes of what those learnt
    source_sizes: dict[str, int] = dataclasses.field(
        default_factory=dict
    )  # of the splits as they were loaded
    probed: dict = dataclasses.field(default_factory=dict)  # the user's functions, as they act on this data

    @classmethod
    def of(cls, dataset: data.Dataset, features: Features | None = None, **fields: Any) -> Self:
        """Return the problem of data that is already split. Its encoding is learnt, unless it is given."""
        inputs = dataset.train.inputs
        if inputs.ndim == 2 and features is None:
            features = Features.fit(inputs, dataset.feature_names, dataset.categories)
        return cls(dataset, features, brightness_gain(inputs), **fields)

    def encode(self, inputs: np.ndarray) -> np.ndarray:
        return brightened(encoded(inputs, self.features), self.gain)

    @functools.cached_property
    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and the labels to train on."""
        inputs, labels = self.dataset.train
        return self.encode(inputs), labels

    @functools.cached_property
    def held_out(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        splits = self.dataset.splits.items()
        return {name: (self.encode(inputs), labels) for name, (inputs, labels) in splits if name != "train"}

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.dataset.fingerprint()

    def hashes(self) -> np.ndarray:
        """Return hashes of the training groups, and of the examples unless they are bound to recur."""
        inputs = encoded(self.dataset.train.inputs, self.features)
        exact, groups = np.unique(copies.hashes(inputs)), self.dataset.group_hashes.get("train", NO_HASHES)
        of_groups = groups[groups != 0]
        if len(exact) < _LEAST_DISTINCT_SHARE * len(inputs) and self.dataset.copy_numbers is None:
            return of_groups
        near = copies.near_hashes(inputs, len(exact)) if self.features else NO_HASHES
        return np.concatenate([exact, near, of_groups])

    @property
    def default_batch_size(self) -> int:
        return self.choices.batch_size or _batch_size(self.sizes["train"])

    def examples_per_step(self, recipe: Recipe) -> int:
        return min(recipe.batch_size or self.default_batch_size, self.sizes["train"])

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input, as the model takes it."""
        return (self.features.size,) if self.features else self.dataset.train.inputs.shape[1:]

    @property
    def classes(self) -> int:
        return len(self.dataset.class_names)

    @property
    def has_images(self) -> bool:
        return self.features is None

    @property
    def has_sets(self) -> bool:
        return self.dataset.train.has_sets

    @functools.cached_property
    def class_counts(self) -> list[float]:
        return labels.counts(self.dataset.train.labels, self.classes).tolist()

    @property
    def sizes(self) -> dict[str, int]:
        return split_sizes(self.dataset)

    @property
    def facts(self) -> Json:
        """What a new run records of its data. `Problems.stored` reads it back."""
        dataset = self.dataset
        return {
            "fingerprint": self.fingerprint,
            "image_shape": list(dataset.train.inputs.shape[1:]),
            "sizes": self.sizes,
            "class_names": list(dataset.class_names),
            "class_counts": self.class_counts,
            "features": None if self.features is None else self.features._asdict(),
            "schema": None if dataset.schema is None else dataset.schema.to_json(),
            "pixel_range": dataset.pixel_range,
            "gain": self.gain,
            "label_values": dataset.label_values,
            "test_copies": dataset.test_copies,
            "mirrorable": dataset.mirrorable,
            "screened": True,  # for copies and for faults of the labels, before it is split
            "checks_columns": True,  # for groups, flags and leaks
            "checks_brightness": True,  # of new images, against that of the training images
            "choices": self.choices._asdict(),
        }


def split_sizes(dataset: data.Dataset) -> dict[str, int]:
    return dict.fromkeys(SPLITS, 0) | {name: len(split.labels) for name, split in dataset.splits.items()}


def _batch_size(count: int) -> int:
    """Return the usual size, halved on small data until an epoch has 12 steps."""
    size = _USUAL_BATCH_SIZE
    while count < _SMALL_DATA and size > _LEAST_BATCH_SIZE and count // size < _LEAST_STEPS_AN_EPOCH:
        size //= 2
    return size
