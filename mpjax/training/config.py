"""The settings of a run. The command line's flags and their help are made from this class."""

import dataclasses
import math
import numbers
import os
import typing
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from mpjax._runs.records import flag
from mpjax.errors import InputError

MAX_WIDTH = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Settings that have no effect are put in one form, so that equal runs have equal configs."""

    data: str = "digits"
    """digits, mnist, fashion-mnist, cifar10 or cifar100; or the path of an image folder, an .npz file, CIFAR
    batches or IDX files."""
    image_size: int | None = None
    """Resize every image to this many pixels square."""
    train_size: int | None = None
    """Train on a stratified subset of this many images."""
    validation_fraction: float = 0.1
    """The share of the training images that is held out, where the data has no validation split."""
    split_seed: int = 0
    """The seed of the splits and the subset."""
    augment: bool = False
    """Flip and crop the training images at random."""

    model: Literal["vanilla", "vgg16", "resnet9"] = "vanilla"
    """The network."""
    width: int | None = None
    """Channels in the first stage: by default 32 for vanilla and 64 for the others."""
    dropout: float = 0.0
    """The rate of dropout after each stage."""
    init_std: float | None = None
    """Draw all weights with this standard deviation, in place of one scaled by the fan-in."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of the convolutions. Parameters, the head and the loss are always float32."""

    objective: Literal["intersection", "likelihood"] = "intersection"
    """With hard labels the likelihood is cross-entropy, and takes neither α nor a prior."""
    alpha: float = 2.0
    """The intersection objective's α."""
    prior: Literal["uniform", "frequency"] = "uniform"
    """The intersection objective's prior over classes; frequency counts the training labels."""
    label_smoothing: float = 0.0
    """Above 0, replace the objective with cross-entropy against smoothed labels."""
    focal_gamma: float = 0.0
    """Above 0, replace the objective with the focal loss."""
    hidden_weight: float = 0.0
    """The weight of the hidden penalty: its mean over positions, summed over the stages' outputs."""
    hidden_alpha: float = 2.0
    """The hidden penalty's α."""
    activity_weight: float = 0.0
    """The weight of half the mean squared activation, summed over the stages' outputs."""

    epochs: int = 20
    """Passes over the training images."""
    batch_size: int = 128
    """Images a step, over all devices together."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """SGD with momentum, or AdamW."""
    learning_rate: float | None = None
    """The peak step size: by default 0.03 for sgd and 0.002 for adamw."""
    body_rate_factor: float = 1.0
    """Multiplies the step size of every layer but the last."""
    momentum: float = 0.9
    """SGD's momentum, or AdamW's β₁."""
    weight_decay: float = 0.0
    """On all parameters: an L2 term in the gradient under sgd, and decoupled under adamw."""
    warmup: float = 0.1
    """The fraction of the run over which the step size rises to its peak."""
    schedule: Literal["cosine", "step"] = "cosine"
    """After the warm-up, a cosine down to 0, or a drop every --step-epochs."""
    step_epochs: int = 10
    """Epochs between two drops of the step schedule."""
    step_factor: float = 0.5
    """What each drop multiplies the step size by."""
    seed: int = 0
    """The seed of the weights, the data order, augmentation and dropout."""

    log_test: bool = False
    """Log test figures each epoch, for plots. Nothing is chosen by them."""
    curve_size: int | None = None
    """Take each epoch's held-out figures from at most this many images. The summary always uses all."""

    def __post_init__(self) -> None:
        values = {
            field.name: _checked(field, getattr(self, field.name)) for field in dataclasses.fields(self)
        }
        if values["label_smoothing"] and values["focal_gamma"]:
            raise InputError("--label-smoothing and --focal-gamma each replace the loss; give one of them")
        if values["label_smoothing"] or values["focal_gamma"] or values["objective"] == "likelihood":
            values |= {"objective": "likelihood", "alpha": 1.0, "prior": "uniform"}
        if not values["hidden_weight"]:
            values["hidden_alpha"] = Config.hidden_alpha
        if values["schedule"] == "cosine":
            values |= {"step_epochs": Config.step_epochs, "step_factor": Config.step_factor}
        values["width"] = values["width"] or (32 if self.model == "vanilla" else 64)
        values["learning_rate"] = values["learning_rate"] or (0.03 if self.optimizer == "sgd" else 0.002)
        for name, value in values.items():
            object.__setattr__(self, name, value)


_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "positive and finite": (
        lambda value: 0 < value < math.inf,
        "alpha batch_size body_rate_factor curve_size epochs hidden_alpha image_size init_std learning_rate "
        "step_epochs train_size",
    ),
    "finite and at least 0": (
        lambda value: 0 <= value < math.inf,
        "activity_weight focal_gamma hidden_weight weight_decay",
    ),
    "at least 0 and below 1": (
        lambda value: 0 <= value < 1,
        "dropout label_smoothing momentum validation_fraction warmup",
    ),
    "above 0 and at most 1": (lambda value: 0 < value <= 1, "step_factor"),
    f"from 0 to {2**32 - 1}": (lambda value: 0 <= value < 2**32, "seed split_seed"),
    f"from 1 to {MAX_WIDTH}": (lambda value: 1 <= value <= MAX_WIDTH, "width"),
}
_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (bool | np.bool_, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "a name or a path"),
}


def _checked(field: dataclasses.Field, value: Any) -> Any:
    """The value as a plain Python one of the field's type, so that it compares and serialises in one way."""
    options = typing.get_args(field.type) or (field.type,)
    if typing.get_origin(field.type) is Literal:
        if value not in options:
            raise InputError(f"{flag(field.name)} must be one of {', '.join(options)}, not {value!r}")
        return str(value)
    if value is None and type(None) in options:
        return None
    accepted, described = _KINDS[options[0]]
    if not isinstance(value, accepted):
        raise InputError(f"{flag(field.name)} must be {described}, not {value!r}")
    for rule, (holds, names) in _RANGES.items():
        if field.name in names.split() and not holds(value):
            raise InputError(f"{flag(field.name)} must be {rule}, not {value}")
    return options[0](value)
