"""Load and split a run's data, and put it in the form that a network takes."""

import contextlib
import dataclasses
import functools
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from mpjax import data
from mpjax._core.files import local
from mpjax._runs import records
from mpjax._runs.records import Record
from mpjax.data import copies, labels, sources
from mpjax.data.dataset import BLACK_AND_WHITE, Request
from mpjax.data.files import reading
from mpjax.data.images.pixels import MIN_CONTRAST
from mpjax.errors import InputError
from mpjax.training.config import USUAL_BATCH_SIZE, Config, from_record
from mpjax.training.devices import sharding
from mpjax.training.inputs import Categories, Features, brightened, brightness_gain, check_brightness, encoded

SOURCE_SETTINGS = ("data", "image_size", "label_column", "features")
_SPLIT_SETTINGS = ("train_size", "validation_fraction", "split_seed", "label_noise", "imbalance")
DATA_SETTINGS = SOURCE_SETTINGS + _SPLIT_SETTINGS

_NO_HASHES = np.empty(0, np.uint64)
_LEAST_DISTINCT_SHARE = 0.8  # below it, equal inputs are taken for chance and not for copies
_SMALL_DATA = 1000  # training examples
_LEAST_BATCH_SIZE, _LEAST_STEPS_AN_EPOCH = 8, 12


class Inheritance(NamedTuple):
    """What comes with weights that are already trained: their encoding, and hashes of what they learnt."""

    features: Features | None = None
    hashes: np.ndarray = _NO_HASHES
    gain: int | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """One draw of a data set's splits, as a network takes them.

    A step sees only `examples`. Validation labels choose among runs, and test labels only ever score one.
    """

    dataset: data.Dataset
    inherited: Inheritance = dataclasses.field(default_factory=Inheritance)

    @functools.cached_property
    def features(self) -> Features | None:
        """The encoding of a table's columns; None for images."""
        inputs = self.dataset.train.inputs
        if inputs.ndim != 2:
            return None
        if self.inherited.features:
            return self.inherited.features
        return Features.fit(inputs, self.dataset.feature_names, self.dataset.categories)

    @functools.cached_property
    def gain(self) -> int:
        """The factor by which nearly black images are brightened."""
        return self.inherited.gain or brightness_gain(self.dataset.train.inputs)

    def encode(self, inputs: np.ndarray) -> np.ndarray:
        return brightened(encoded(inputs, self.features), self.gain)

    @functools.cached_property
    def examples(self) -> tuple[Array, Array]:
        """The inputs and the labels to train on, on the devices."""
        inputs, labels = self.dataset.train
        examples: Any = self.encode(inputs), labels
        return sharding.replicate(examples)

    @functools.cached_property
    def held_out(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        splits = self.dataset.splits.items()
        return {name: (self.encode(inputs), labels) for name, (inputs, labels) in splits if name != "train"}

    def hashes(self) -> np.ndarray:
        """Return the training examples' hashes; none where new data is bound to repeat many of them."""
        distinct = np.unique(copies.hashes(encoded(self.dataset.train.inputs, self.features)))
        if len(distinct) < _LEAST_DISTINCT_SHARE * self.sizes["train"] and self.dataset.groups is None:
            return _NO_HASHES
        return distinct

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input, as the model takes it."""
        return (self.features.size,) if self.features else self.dataset.train.inputs.shape[1:]

    @property
    def classes(self) -> int:
        return len(self.dataset.class_names)

    @property
    def has_sets(self) -> bool:
        return self.dataset.train.has_sets

    @functools.cached_property
    def class_counts(self) -> list[float]:
        return labels.counts(self.dataset.train.labels, self.classes).tolist()

    @property
    def sizes(self) -> dict[str, int]:
        sizes = {name: len(split.labels) for name, split in self.dataset.splits.items()}
        return {"train": 0, "validation": 0, "test": 0} | sizes


def batch_size(config: Config, problem: Problem) -> int:
    """Return the config's batch size. The default is halved on small data until an epoch has 12 steps."""
    if config.batch_size:
        return config.batch_size
    size, count = USUAL_BATCH_SIZE, problem.sizes["train"]
    while count < _SMALL_DATA and size > _LEAST_BATCH_SIZE and count // size < _LEAST_STEPS_AN_EPOCH:
        size //= 2
    return size


def examples_per_step(config: Config, problem: Problem) -> int:
    return min(batch_size(config, problem), problem.sizes["train"])


def load_data(config: Config) -> data.Dataset:
    return data.load(
        config.data, image_size=config.image_size, label_column=config.label_column, features=config.features
    )


def split_data(config: Config, dataset: data.Dataset) -> Problem:
    inherited = Inheritance()
    if config.init_from is not None:
        source = local(config.init_from)
        inherited = sharding.from_leader(lambda: _inheritance_from(source))
    problem = Problem(_split(config, dataset, inherited, separate_copies=True), inherited)
    with reading(config.data):
        _check_inputs(problem)
    return problem


def _check_inputs(problem: Problem) -> None:
    """Refuse inputs from which nothing would be learnt, or whose scores would mean nothing."""
    inputs = problem.dataset.train.inputs
    if all(each.tobytes() == inputs[0].tobytes() for each in inputs):
        raise InputError("every training input is the same, so nothing can be learnt from them")
    if problem.dataset.pixel_range not in (None, BLACK_AND_WHITE):
        contrast = np.median(np.ptp(inputs, axis=(1, 2, 3))) * problem.gain
        if contrast < MIN_CONTRAST / 2:
            raise InputError("most images are flat beside a few extreme pixels; clip those stray values")
    for name, part in problem.dataset.splits.items():
        check_brightness(part.inputs, problem.gain, f"the {name} images")


def recorded_problem(config: Config, record: Record, dataset: data.Dataset | None = None) -> Problem:
    """Return the data as a stored run takes it, with that run's own splits and encoding."""
    is_screened, features = record.conventions.screens_data, recorded_features(record)
    if dataset is None and is_screened:
        dataset = load_data(config)
    elif dataset is None:
        columns: Any = config.features
        if columns is None and features is not None:
            columns = features.names
        dataset = sources.read(config.data, Request(config.image_size, config.label_column, columns))
    inherited = Inheritance()
    if record.conventions.stores_hashes and record.config["origin"]:
        inherited = Inheritance(
            features, sharding.from_leader(lambda: _read_hashes(record.path, "inherited"))
        )
    dataset = _split(config, dataset, inherited, is_screened)
    dataset = dataclasses.replace(dataset, mirrorable=record.data["mirrorable"])
    return Problem(dataset, Inheritance(features, inherited.hashes, record.data["gain"]))


def recorded_features(record: Record) -> Features | None:
    stored = record.data["features"]
    return Features(**stored) if stored else None


def write_hashes(folder: Path, problem: Problem) -> None:
    content, inherited = io.BytesIO(), problem.inherited.hashes
    np.savez(content, trained=np.union1d(problem.hashes(), inherited), inherited=inherited)
    records.replace(folder / records.HASHES, content.getvalue())


def _read_hashes(folder: Path, which: str) -> np.ndarray:
    """Return the hashes of all that a run was "trained" on, or of the part that it "inherited"."""
    path = folder / records.HASHES
    if not path.exists():
        return _NO_HASHES
    with reading(path), np.load(path) as stored:
        return stored[which]


def trained_hashes(record: Record) -> np.ndarray:
    """Return the hashes of all that a run was trained on."""
    if not record.conventions.stores_hashes:  # its data may still be there
        with contextlib.suppress(InputError):
            problem = recorded_problem(from_record(record), record)
            if problem.dataset.fingerprint() == record.data["fingerprint"]:
                return problem.hashes()
    return _read_hashes(record.path, "trained")


def _inheritance_from(folder: Path) -> Inheritance:
    source = records.read(folder)
    return Inheritance(recorded_features(source), trained_hashes(source))


def _split(
    config: Config, dataset: data.Dataset, inherited: Inheritance, separate_copies: bool
) -> data.Dataset:
    if config.image_size and dataset.train.images.shape[1:3] != (config.image_size,) * 2:
        raise InputError(
            f"the dataset given is not of image_size {config.image_size}; resize it as it is loaded"
        )
    if inherited.features and not _has_columns(dataset, inherited.features):
        raise InputError(
            f"--init-from {config.init_from}: was trained on other columns, or in another order; "
            "name the same with --features"
        )
    if inherited.features and dataset.categories != inherited.features.categories:
        dataset = _with_categories(dataset, inherited.features.categories)

    def trained_on(inputs: np.ndarray) -> np.ndarray:
        return np.isin(copies.hashes(encoded(inputs, inherited.features)), inherited.hashes)

    return data.split(
        dataset,
        validation_fraction=config.validation_fraction,
        train_size=config.train_size,
        seed=config.split_seed,
        label_noise=config.label_noise,
        imbalance=config.imbalance,
        trained_on=trained_on if len(inherited.hashes) else None,
        separate_copies=separate_copies,
    )


def _with_categories(dataset: data.Dataset, categories: Categories) -> data.Dataset:
    """Return the data with its words numbered as in `categories`. Any other word counts as missing."""
    parts = {name: part._replace(images=part.inputs.copy()) for name, part in dataset.splits.items()}
    for name, words in dataset.categories.items():
        positions = {word: position for position, word in enumerate(categories[name])}
        new_numbers = np.array([positions.get(word, np.nan) for word in words])
        for part in parts.values():
            column = part.inputs[:, (dataset.feature_names or ()).index(name)]
            is_present = ~np.isnan(column)
            column[is_present] = new_numbers[column[is_present].astype(int)]
    return dataclasses.replace(dataset, categories=categories, **parts)  # type: ignore[arg-type]


def _has_columns(dataset: data.Dataset, features: Features) -> bool:
    if features.names and dataset.feature_names and tuple(features.names) != dataset.feature_names:
        return False
    same_kinds = dataset.categories.keys() == features.categories.keys()
    return same_kinds and dataset.train.inputs.shape[1:] == (len(features.mean),)
