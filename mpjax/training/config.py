"""The settings of a run, as they are typed. The command line's flags and their help are made from them."""

import dataclasses
import functools
import math
import numbers
import os
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from mpjax._runs.calls import Call
from mpjax._runs.recipe import COLUMN_LISTS, ROLES, Choices, flag
from mpjax.errors import InputError
from mpjax.training.parts.models import MODELS
from mpjax.training.parts.objectives import OBJECTIVES

MAX_WIDTH, MAX_EPOCHS = 1024, 100_000


class Range(NamedTuple):
    description: str
    contains: Callable[[float], bool]


def between(low: int, high: int) -> Range:
    return Range(f"from {low} to {high}", lambda value: low <= value <= high)


POSITIVE = Range("positive and finite", lambda value: 0 < value < math.inf)
NON_NEGATIVE = Range("finite and at least 0", lambda value: 0 <= value < math.inf)
AT_LEAST_ONE = Range("finite and at least 1", lambda value: 1 <= value < math.inf)
FRACTION = Range("at least 0 and below 1", lambda value: 0 <= value < 1)
FACTOR = Range("above 0 and at most 1", lambda value: 0 < value <= 1)
SEED = between(0, 2**32 - 1)

# For each type of field: the types that it accepts, and what an error message calls them.
_ACCEPTED: dict[Any, tuple[Any, str]] = {
    bool: (bool | np.bool_, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "a name or a path"),
}


def _setting(topic: str, default: Any, help: str, range: Range | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"topic": topic, "help": help, "range": range})


_data = functools.partial(_setting, "data")
_model = functools.partial(_setting, "model")
_loss = functools.partial(_setting, "loss")
_regulariser = functools.partial(_setting, "regularisers")
_optimizer = functools.partial(_setting, "optimisation")
_log = functools.partial(_setting, "logging")
_OR_YOUR_OWN = "; or your own, as FILE.py:NAME or package.module:NAME. Either takes (option=value, ...)."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """A run's settings. Each is the flag of that name, which `mpjax train --help` explains.

    They stay as they are given, so `dataclasses.replace` gives what typing the new value would. Those that
    are None are chosen once the data is known. `objective` and `model` may also be functions.
    """

    data: str = _data(
        "digits",
        "digits, mnist, fashion-mnist, cifar10 or cifar100; or the path of an image folder, a table, "
        "an .npz file, CIFAR batches or IDX files.",
    )
    label_column: str | None = _data(None, "A table's labels, if not named label, class, target or y.")
    features: tuple[str, ...] | None = _data(
        None, "A table's columns to learn from, if not all but the labels, identifiers and free text."
    )
    ignore: tuple[str, ...] | None = _data(None, "A table's columns to leave out.")
    group: str | None = _data(
        None, "Rows that share a value of this column stay in one split. Default: an identifier that repeats."
    )
    no_header: bool = _data(False, "The table has no header. Its columns are then named 1, 2 and so on.")
    image_size: int | None = _data(None, "Resize every image to this many pixels square.", POSITIVE)
    train_size: int | None = _data(None, "Train on a stratified subset of this many examples.", POSITIVE)
    validation_fraction: float = _data(
        0.1,
        "The share of the training data that is held out, where it has no validation split. "
        "Left to itself, compare holds out 0.3, up to 5,000 examples.",
        FRACTION,
    )
    split_seed: int = _data(0, "The seed of the splits, the subset, the noise and the tail.", SEED)
    fold: int | None = _data(
        None, "Test on this fifth of the data. The folds 0 to 4 hold each example once.", between(0, 4)
    )
    label_noise: float = _data(
        0.0, "Move this share of the training and validation labels to another class.", FRACTION
    )
    imbalance: float | None = _data(
        None,
        "Thin the training and validation data, so that class sizes fall geometrically by this factor.",
        AT_LEAST_ONE,
    )
    augment: bool = _data(
        False, "Crop the training images at random, and flip them unless they are digits or mnist."
    )
    cutout: int = _data(0, "Grey out a random square of this side in each training image.", NON_NEGATIVE)

    model: str | Callable | Call | None = _model(
        None, ", ".join(MODELS) + _OR_YOUR_OWN + " By default vanilla for images, and mlp for features."
    )
    width: int | None = _model(
        None,
        "Channels in the first stage, or units in a layer; each model has a default.",
        between(1, MAX_WIDTH),
    )
    init_std: float | None = _model(
        None, "Draw all weights with this standard deviation, in place of one scaled by the fan-in.", POSITIVE
    )
    head_gain: float | None = _model(
        None,
        "The variance of a built-in model's first weights in its last layer, times the fan-in. "
        f"Default: {Choices().head_gain}, or 1 for an objective that divides its logits by their size.",
        NON_NEGATIVE,
    )
    init_from: str | None = _model(None, "Start from this run's weights; other classes get a fresh head.")
    dtype: Literal["float32", "bfloat16"] | None = _model(
        None,
        "The type of the hidden layers: by default float32, or your model's own. "
        "Parameters, the head and the loss are always float32.",
    )

    objective: str | Callable | Call = _loss("intersection", ", ".join(OBJECTIVES) + _OR_YOUR_OWN)
    alpha: float | None = _loss(
        None, "A built-in objective's α. The likelihood is cross-entropy, and has none. Default: 2.", POSITIVE
    )
    prior: Literal["uniform", "frequency"] = _loss(
        "uniform", "A built-in objective's prior over classes; frequency counts the training labels."
    )
    doubt: float = _loss(
        0.0,
        "The share of each label that the intersection or the likelihood spreads over all classes.",
        FRACTION,
    )
    adjust_afterwards: float = _loss(
        0.0,
        "Subtract this multiple of the classes' log frequencies from the trained model's scores.",
        NON_NEGATIVE,
    )
    label_smoothing: float = _loss(
        0.0, "Above 0, replace the objective with cross-entropy on smoothed labels.", FRACTION
    )
    focal_gamma: float = _loss(0.0, "Above 0, replace the objective with the focal loss.", NON_NEGATIVE)

    hidden_weight: float = _regulariser(
        0.0, "The weight of the mean hidden penalty, summed over the hidden outputs.", NON_NEGATIVE
    )
    hidden_alpha: float = _regulariser(2.0, "The hidden penalty's α.", POSITIVE)
    activity_weight: float = _regulariser(
        0.0, "The weight of half the mean squared activation, summed likewise.", NON_NEGATIVE
    )
    variance_weight: float = _regulariser(
        0.0, "The weight of half the variance over channels, summed likewise.", NON_NEGATIVE
    )
    dropout: float | None = _regulariser(
        None, "The rate of dropout after each stage: by default 0, or your model's own.", FRACTION
    )
    weight_decay: float = _regulariser(
        0.0,
        "On all parameters: an L2 term in the gradient under sgd, and decoupled under adamw.",
        NON_NEGATIVE,
    )

    epochs: int = _optimizer(20, "Passes over the training images or rows.", between(1, MAX_EPOCHS))
    batch_size: int | None = _optimizer(
        None, "Examples a step, over all devices together: by default 128, or fewer for small data.", POSITIVE
    )
    optimizer: Literal["sgd", "sutskever", "adamw"] = _optimizer(
        "sgd", "SGD with momentum; the same with the step size inside the velocity; or AdamW."
    )
    learning_rate: float | None = _optimizer(
        None, "The peak step size: by default 0.03 for sgd and 0.002 for adamw.", POSITIVE
    )
    body_rate_factor: float = _optimizer(
        1.0, "Multiplies the step size of every layer but the last.", POSITIVE
    )
    momentum: float = _optimizer(0.9, "SGD's momentum, or AdamW's β₁.", FRACTION)
    nesterov: bool = _optimizer(False, "Give SGD Nesterov's momentum.")
    warmup: float = _optimizer(0.1, "The fraction of the run over which the step size rises.", FRACTION)
    schedule: Literal["cosine", "linear", "step"] = _optimizer(
        "cosine", "After the warm-up, a cosine or a line down to 0, or a drop every --step-epochs."
    )
    step_epochs: int = _optimizer(10, "Epochs between two drops of the step schedule.", POSITIVE)
    step_factor: float = _optimizer(0.5, "What each drop multiplies the step size by.", FACTOR)
    seed: int = _optimizer(0, "The seed of the weights, the data order, augmentation and dropout.", SEED)

    log_test: bool = _log(False, "Log test metrics each epoch, for plots. Nothing is chosen by them.")
    curve_size: int | None = _log(
        None,
        "Take each epoch's held-out metrics from at most this many examples. The summary uses all.",
        POSITIVE,
    )

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            checked(name, value)


FIELDS = {field.name: field for field in dataclasses.fields(Config)}


@functools.cache
def value_type(name: str) -> Any:
    """Return the type of a setting that is given: `int` for `int | None`."""
    declared: Any = FIELDS[name].type
    return typing.get_args(declared)[0] if typing.get_origin(declared) not in (None, Literal) else declared


def checked(name: str, value: Any) -> Any:
    """Check a setting's type and range, and return it as a built-in type, so that equal ones hash alike."""
    field, wanted = FIELDS[name], value_type(name)
    if name in ROLES or (value is None and field.default is None):
        return value
    if name in COLUMN_LISTS:
        return _column_names(name, value)
    if typing.get_origin(wanted) is Literal:
        if value not in typing.get_args(wanted):
            raise InputError(
                f"{flag(name)} must be one of {', '.join(typing.get_args(wanted))}, not {value!r}"
            )
        return str(value)
    (accepted_types, description), valid_range = _ACCEPTED[wanted], field.metadata["range"]
    if not isinstance(value, accepted_types):
        raise InputError(f"{flag(name)} must be {description}, not {value!r}")
    if valid_range and not valid_range.contains(value):
        raise InputError(f"{flag(name)} must be {valid_range.description}, not {value}")
    return wanted(value)


def _column_names(setting: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, Iterator):  # checking it would use it up
        raise InputError(f"{flag(setting)} must be a list of the names of columns, not an iterator")
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{flag(setting)} must be the names of columns, not {value!r}")
    return tuple(dict.fromkeys(map(str, names)))
