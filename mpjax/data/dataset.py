"""What every loader returns."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

ROLES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
"""The split that each name of a folder, a table or an array stands for."""

DIM = 32  # Pixels that all stay below this are more likely on a scale of their own than on 0..255.


class Split(NamedTuple):
    """Inputs, and int32 labels (N,) that index the class names."""

    images: np.ndarray
    labels: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        """`images` by a name that fits both kinds: uint8 images (N, H, W, C), or float64 features (N, D)."""
        return self.images


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """The splits of a data set. `notes` says what was assumed or left out: show them to the user."""

    train: Split
    validation: Split | None
    test: Split | None
    class_names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    feature_names: tuple[str, ...] | None = None
    """A table's columns, in the order of the inputs."""
    label_column: str | None = None

    def fingerprint(self) -> str:
        """A hash of the splits and class names, whatever format they were read from."""
        parts = (self.train, self.validation, self.test)
        shapes = [None if part is None else part.images.shape for part in parts]
        digest = hashlib.sha256(json.dumps([self.class_names, shapes]).encode())
        for part in parts:
            for array in part or ():
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def with_note(dataset: Dataset, note: str) -> Dataset:
    return dataclasses.replace(dataset, notes=(*dataset.notes, note))


def noting_darkness(dataset: Dataset) -> Dataset:
    """Pixels that were stored on another scale, or scaled twice, load as nearly black."""
    if dataset.train.inputs.ndim == 2:
        return dataset
    for role in ("train", "validation", "test"):
        if (part := getattr(dataset, role)) is not None and (peak := part.images.max()) < DIM:
            note = f"the {role} images are nearly black: no pixel is above {peak} of 255; check their scale"
            dataset = with_note(dataset, note)
    return dataset


def validation_as_test(dataset: Dataset) -> Dataset:
    """On disk, a lone held-out split is the test split whatever its name, as in ImageNet."""
    if dataset.test is not None or dataset.validation is None:
        return dataset
    dataset = dataclasses.replace(dataset, validation=None, test=dataset.validation)
    return with_note(dataset, "no test split: using the validation examples as the test split")


def held_out(splits: Mapping[str, T]) -> T:
    """The split that a trained model is scored on."""
    return next(splits[role] for role in ("test", "validation", "train") if role in splits)
