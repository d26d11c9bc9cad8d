"""The data of a run: loaded, split, and in the form that a network takes."""

import dataclasses
import functools

import numpy as np
from jax import Array

from mpjax import data
from mpjax.errors import InputError
from mpjax.training import devices
from mpjax.training.config import USUAL_BATCH_SIZE, Config
from mpjax.training.inputs import Features, standardized

SOURCE_SETTINGS = ("data", "image_size", "label_column")
DATA_SETTINGS = (*SOURCE_SETTINGS, "train_size", "validation_fraction", "split_seed")

_SMALL_DATA = 1000  # training examples
_LEAST_BATCH_SIZE, _LEAST_STEPS_AN_EPOCH = 8, 12


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """One draw of a data set's splits, as a network takes them.

    A step sees only `examples`. Validation labels choose among runs, and test labels only ever score one.
    """

    dataset: data.Dataset

    @functools.cached_property
    def features(self) -> Features | None:
        inputs = self.dataset.train.inputs
        return Features.of(inputs, self.dataset.feature_names) if inputs.ndim == 2 else None

    @functools.cached_property
    def examples(self) -> tuple[Array, Array]:
        """The inputs and the labels to train on, on the devices."""
        inputs, labels = self.dataset.train
        return devices.replicate((standardized(inputs, self.features), labels))

    @functools.cached_property
    def held_out(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        splits = {"validation": self.dataset.validation, "test": self.dataset.test}
        return {
            name: (standardized(split.inputs, self.features), split.labels)
            for name, split in splits.items()
            if split is not None
        }

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dataset.train.inputs.shape[1:]

    @property
    def classes(self) -> int:
        return len(self.dataset.class_names)

    @functools.cached_property
    def class_counts(self) -> list[int]:
        return np.bincount(self.dataset.train.labels, minlength=self.classes).tolist()

    @property
    def sizes(self) -> dict[str, int]:
        splits = {
            "train": self.dataset.train,
            "validation": self.dataset.validation,
            "test": self.dataset.test,
        }
        return {name: 0 if split is None else len(split.labels) for name, split in splits.items()}


def batch_size(config: Config, problem: Problem) -> int:
    """The config's, or else the usual one, which for small data is halved until an epoch has enough steps."""
    if config.batch_size:
        return config.batch_size
    size, count = USUAL_BATCH_SIZE, problem.sizes["train"]
    while count < _SMALL_DATA and size > _LEAST_BATCH_SIZE and count // size < _LEAST_STEPS_AN_EPOCH:
        size //= 2
    return size


def load_data(config: Config) -> data.Dataset:
    return data.load(config.data, image_size=config.image_size, label_column=config.label_column)


def split_data(config: Config, dataset: data.Dataset) -> Problem:
    if config.image_size and dataset.train.images.shape[1:3] != (config.image_size,) * 2:
        raise InputError(
            f"the dataset given is not of image_size {config.image_size}; resize it as it is loaded"
        )
    fraction, size = config.validation_fraction, config.train_size
    return Problem(data.split(dataset, validation_fraction=fraction, train_size=size, seed=config.split_seed))
