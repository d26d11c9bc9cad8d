"""What every loader returns."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from mpjax.data import copies

T = TypeVar("T")

Range = tuple[float, float]

BLACK_AND_WHITE = (0.0, 1.0)
DIM = 32  # Pixels that all stay below this are more likely on a scale of their own than on 0..255.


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
    """The splits of a data set. `notes` says what was assumed or left out: show them to the user."""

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
    categories: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    """The words of each text column. The inputs hold their positions, and NaN for a gap in any column."""
    label_values: tuple[str, ...] | None = None
    """The stored label that stands for each class, where the class names came apart from the labels."""
    mirrorable: bool = True
    """Whether an image's mirror image is of its class."""
    test_copies: int = 0
    """How many test examples `split` found among the training examples."""
    true_labels: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Those of each split that has them beside its sets. `split` gives them to the test split alone."""

    @property
    def splits(self) -> dict[str, Split]:
        parts = {"train": self.train, "validation": self.validation, "test": self.test}
        return {role: part for role, part in parts.items() if part is not None}

    @functools.cached_property
    def groups(self) -> dict[str, np.ndarray] | None:
        """`copies.groups` of the splits."""
        return copies.groups({role: part.inputs for role, part in self.splits.items()})

    def fingerprint(self) -> str:
        """A hash of the splits, the class names and the pixel range, whatever format they were read from."""
        parts = (self.train, self.validation, self.test)
        shapes = [None if part is None else part.images.shape for part in parts]
        digest = hashlib.sha256(json.dumps([self.class_names, shapes]).encode())
        # The same bytes from another scale are other data, since a run applies the scale to new inputs.
        if self.pixel_range not in (None, BLACK_AND_WHITE):
            digest.update(json.dumps(self.pixel_range).encode())
        if self.categories:
            digest.update(json.dumps(self.categories).encode())
        for part in parts:
            for array in part or ():
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def with_note(dataset: Dataset, note: str) -> Dataset:
    return dataclasses.replace(dataset, notes=(*dataset.notes, note))


def with_notes_on_pixels(dataset: Dataset) -> Dataset:
    """Notes a scale that was assumed, and blank images."""
    if dataset.pixel_range not in (None, BLACK_AND_WHITE, (0, 255)):
        note = "mapped the pixel values {:g}..{:g} to 0..255".format(*dataset.pixel_range or ())
        dataset = with_note(dataset, note)
    for role, part in dataset.splits.items():
        if part.inputs.ndim == 4 and (blank := np.count_nonzero(np.ptp(part.inputs, axis=(1, 2, 3)) == 0)):
            dataset = with_note(dataset, f"{blank:,} of the {role} images are blank")
    return dataset


def validation_as_test(dataset: Dataset) -> Dataset:
    """On disk, a lone held-out split is the test split whatever its name, as in ImageNet."""
    if dataset.test is not None or dataset.validation is None:
        return dataset
    truths = {"test" if role == "validation" else role: each for role, each in dataset.true_labels.items()}
    dataset = dataclasses.replace(dataset, validation=None, test=dataset.validation, true_labels=truths)
    return with_note(dataset, "no test split: using the validation examples as the test split")


def held_out(splits: Mapping[str, T]) -> T:
    """The split that a trained model is scored on."""
    return next(splits[role] for role in ("test", "validation", "train") if role in splits)
