"""The settings of a run. The command line's flags and their help are made from this class."""

import dataclasses
import functools
import inspect
import math
import numbers
import os
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from mpjax._runs.records import LOSSES, Json, Record, flag
from mpjax.errors import InputError, is_from_users_code
from mpjax.training import context, references
from mpjax.training.criteria import BASELINES, OBJECTIVES
from mpjax.training.models import MODELS
from mpjax.training.references import Reference

MAX_WIDTH, MAX_EPOCHS = 1024, 100_000
USUAL_BATCH_SIZE = 128


class Range(NamedTuple):
    words: str
    holds: Callable[[float], bool]


def _between(low: int, high: int) -> Range:
    return Range(f"from {low} to {high}", lambda value: low <= value <= high)


POSITIVE = Range("positive and finite", lambda value: 0 < value < math.inf)
WEIGHT = Range("finite and at least 0", lambda value: 0 <= value < math.inf)
FRACTION = Range("at least 0 and below 1", lambda value: 0 <= value < 1)
FACTOR = Range("above 0 and at most 1", lambda value: 0 < value <= 1)
SEED = _between(0, 2**32 - 1)


def _setting(topic: str, default: Any, help: str, range: Range | None = None, method: str = "") -> Any:
    """`method` is what reports call a run that has this setting on."""
    metadata = {"topic": topic, "help": help, "range": range, "method": method}
    return dataclasses.field(default=default, metadata=metadata)


_data, _model, _loss, _regulariser, _optimizer, _log = (
    functools.partial(_setting, topic)
    for topic in ("data", "model", "loss", "regularisers", "optimisation", "logging")
)
_OWN = "; or your own, as FILE.py:NAME or package.module:NAME. Either takes (option=value, ...)."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """A run's settings. Each is the flag of that name, which `mpjax train --help` explains.

    Settings that have no effect are put in one form, so that equal runs have equal configs.

    `objective` and `model` may also be functions. One that is not built in, or that has options, becomes a
    `Reference`.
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
    image_size: int | None = _data(None, "Resize every image to this many pixels square.", POSITIVE)
    train_size: int | None = _data(None, "Train on a stratified subset of this many examples.", POSITIVE)
    validation_fraction: float = _data(
        0.1,
        "The share of the training data that is held out, where it has no validation split. "
        "Left to itself, compare holds out 0.3, up to 5,000 examples.",
        FRACTION,
    )
    split_seed: int = _data(0, "The seed of the splits, the subset, the noise and the tail.", SEED)
    label_noise: float = _data(
        0.0, "Move this share of the training and validation labels to another class.", FRACTION
    )
    imbalance: float | None = _data(
        None,
        "Thin the training and validation data, so that class sizes fall geometrically by this factor.",
        Range("finite and at least 1", lambda value: 1 <= value < math.inf),
    )
    augment: bool = _data(
        False, "Crop the training images at random, and flip them unless they are digits or mnist."
    )
    cutout: int = _data(0, "Grey out a random square of this side in each training image.", WEIGHT)

    model: str | Callable = _model("vanilla", ", ".join(MODELS) + _OWN)
    width: int | None = _model(
        None,
        "Channels in the first stage, or units in a layer; each model has a default.",
        _between(1, MAX_WIDTH),
    )
    init_std: float | None = _model(
        None, "Draw all weights with this standard deviation, in place of one scaled by the fan-in.", POSITIVE
    )
    init_from: str | None = _model(None, "Start from this run's weights; other classes get a fresh head.")
    dtype: Literal["float32", "bfloat16"] = _model(
        "float32", "The type of the hidden layers. Parameters, the head and the loss are always float32."
    )

    objective: str | Callable = _loss("intersection", ", ".join(OBJECTIVES) + _OWN)
    alpha: float = _loss(
        2.0, "A built-in objective's α. The likelihood is cross-entropy, and has none.", POSITIVE
    )
    prior: Literal["uniform", "frequency"] = _loss(
        "uniform", "A built-in objective's prior over classes; frequency counts the training labels."
    )
    doubt: float = _loss(
        0.0,
        "The share of each label that the intersection or the likelihood spreads over all classes.",
        FRACTION,
        "doubt",
    )
    adjust_afterwards: float = _loss(
        0.0,
        "Subtract this multiple of the classes' log frequencies from the trained model's scores.",
        WEIGHT,
        "logit adjustment afterwards",
    )
    label_smoothing: float = _loss(
        0.0,
        "Above 0, replace the objective with cross-entropy on smoothed labels.",
        FRACTION,
        "label smoothing",
    )
    focal_gamma: float = _loss(
        0.0, "Above 0, replace the objective with the focal loss.", WEIGHT, "focal loss"
    )

    hidden_weight: float = _regulariser(
        0.0,
        "The weight of the mean hidden penalty, summed over the hidden outputs.",
        WEIGHT,
        "hidden penalty",
    )
    hidden_alpha: float = _regulariser(2.0, "The hidden penalty's α.", POSITIVE)
    activity_weight: float = _regulariser(
        0.0, "The weight of half the mean squared activation, summed likewise.", WEIGHT, "activity penalty"
    )
    variance_weight: float = _regulariser(
        0.0, "The weight of half the variance over channels, summed likewise.", WEIGHT, "variance penalty"
    )
    dropout: float | None = _regulariser(
        None, "The rate of dropout after each stage: by default 0, or your model's own.", FRACTION, "dropout"
    )
    weight_decay: float = _regulariser(
        0.0,
        "On all parameters: an L2 term in the gradient under sgd, and decoupled under adamw.",
        WEIGHT,
        "L2",
    )

    epochs: int = _optimizer(20, "Passes over the training images or rows.", _between(1, MAX_EPOCHS))
    batch_size: int | None = _optimizer(
        None, "Examples a step, over all devices together: by default 128, or fewer for small data.", POSITIVE
    )
    optimizer: Literal["sgd", "adamw"] = _optimizer("sgd", "SGD with momentum, or AdamW.")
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

    log_test: bool = _log(False, "Log test figures each epoch, for plots. Nothing is chosen by them.")
    curve_size: int | None = _log(
        None,
        "Take each epoch's held-out figures from at most this many examples. The summary uses all.",
        POSITIVE,
    )

    def __post_init__(self) -> None:
        self._set(**_resolved("objective", self.objective) | _resolved("model", self.model))
        self._set(**{name: _checked(field, getattr(self, name)) for name, field in _VALUES.items()})
        if self.label_smoothing and self.focal_gamma:
            raise InputError("--label-smoothing and --focal-gamma each replace the loss; give one of them")
        if self.label_smoothing or self.focal_gamma:
            if self.objective not in ("intersection", "likelihood"):
                replacing = "--label-smoothing" if self.label_smoothing else "--focal-gamma"
                raise InputError(f"{replacing} would replace --objective {self.objective}; give one of them")
            self._set(objective="likelihood")
        if self.doubt and (self.label_smoothing or self.focal_gamma or not self.takes("doubt")):
            loss = next(self.methods[name] for name in LOSSES if name in self.methods)
            raise InputError(f"--doubt needs the intersection or the likelihood, and cannot act on {loss}")
        if self.imbalance == 1:
            self._set(imbalance=None)
        if self.dropout is None:
            self._set(dropout=self.model_default("dropout"))
        if self.dtype == Config.dtype:
            self._set(dtype=self.model_default("dtype"))
        if self.dropout and not self.takes("dropout"):
            raise InputError(
                f"--dropout needs a model with the parameter `dropout`, and {self.model} has none"
            )
        idle = {
            "alpha": 1.0,
            "prior": "uniform",
            "width": None,
            "init_std": None,
            "dtype": "float32",
        }
        self._set(**{name: value for name, value in idle.items() if not self.takes(name)})
        if not self.hidden_weight:
            self._set(hidden_alpha=Config.hidden_alpha)
        if self.optimizer != "sgd" or not self.momentum:
            self._set(nesterov=False)
        if self.schedule != "step":
            self._set(step_epochs=Config.step_epochs, step_factor=Config.step_factor)
        if (
            self.width is None
            and self.takes("width")
            and (function := MODELS.get(_built_in_name(self.model)))
        ):
            self._set(width=inspect.signature(function).parameters["width"].default)
        self._set(learning_rate=self.learning_rate or (0.03 if self.optimizer == "sgd" else 0.002))

    def takes(self, setting: str) -> bool:
        """Whether the model or the objective has a parameter for this setting.

        A user's objective takes none: its `alpha` is unlikely to be ours.
        """
        if setting in PASSED["model"]:
            name = _built_in_name(self.model)
            return setting in (_passed("model", name) if name else self.function("model").options)
        name = _built_in_name(self.objective)
        return bool(name) and setting in _passed("objective", name)

    def model_default(self, setting: str) -> Any:
        """What the model runs with unless it is given this setting. For a size, None stands for that."""
        own = self.model.options.get(setting) if isinstance(self.model, Reference) else None
        if setting == "dropout":
            return own if isinstance(own, float) and FRACTION.holds(own) else 0.0
        if setting == "dtype":
            return own if own == "bfloat16" else Config.dtype
        return None

    def function(self, role: str) -> Reference:
        """The "objective" or the "model", ready to be called."""
        value = getattr(self, role)
        return value if isinstance(value, Reference) else _built_in(role, value, {})

    @property
    def methods(self) -> dict[str, str]:
        """What this run adds to plain cross-entropy, by the setting that turns it on."""
        methods = {name: field.metadata["method"] for name, field in _VALUES.items() if getattr(self, name)}
        if self.objective == "intersection":
            objective = "" if (self.alpha, self.prior) == (1, "uniform") else "α"
        else:
            objective = "" if self.objective == "likelihood" else self.function("objective").name
            objective = BASELINES.get(_built_in_name(self.objective), objective)
        return {name: method for name, method in ({"objective": objective} | methods).items() if method}

    def _set(self, **values: Any) -> None:
        vars(self).update(values)


PASSED = {
    "objective": {"alpha": "alpha", "prior": "prior_logits", "doubt": "doubt"},
    "model": {name: name for name in ("width", "dropout", "init_std", "dtype")},
}
"""The settings that reach each function, and the parameters that take them."""

_BUILT_IN: dict[str, dict[str, Any]] = {"objective": OBJECTIVES, "model": MODELS}
_VALUES = {field.name: field for field in dataclasses.fields(Config) if field.name not in PASSED}
KNOWN_BY_CONTENT = ("data", "label_column", "features", "init_from")
_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (bool | np.bool_, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "a name or a path"),
}


def to_json(config: Config) -> Json:
    return {
        name: value.record if isinstance(value, Reference) else value for name, value in vars(config).items()
    }


def from_record(record: Record) -> Config:
    """A setting that the folder does not name has its default. Nothing is imported."""
    settings = dict(record.config["settings"])
    if unknown := sorted(settings.keys() - _VALUES.keys() - PASSED.keys()):
        raise InputError(f"{record.path}: this mpjax has no setting {flag(unknown[0])}; upgrade it")
    for role in settings.keys() & PASSED.keys():
        stored = (
            settings[role] if isinstance(settings[role], dict) else {"name": settings[role], "options": {}}
        )
        if stored.get("digest"):
            settings[role] = Reference(stored)
        elif stored["name"] in _BUILT_IN[role]:
            settings[role] = (
                _built_in(role, stored["name"], stored["options"]) if stored["options"] else stored["name"]
            )
        else:
            raise InputError(f"{record.path}: this mpjax has no {role} {stored['name']!r}; upgrade it")
    return Config(**settings)


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """Files are left out: they are known by their content, so that they may be moved."""
    pairs = {
        name: (value, vars(new)[name]) for name, value in vars(old).items() if name not in KNOWN_BY_CONTENT
    }
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _resolved(role: str, value: Any) -> Json:
    """The function, and any of a built-in one's options that are settings, as in `intersection(alpha=4)`."""
    if isinstance(value, Reference) or (isinstance(value, str) and value in _BUILT_IN[role]):
        return {role: str(value) if isinstance(value, str) else value}
    try:
        source, name, function, options = references.find(value, _BUILT_IN[role])
        if source is not None:
            if role == "objective":
                context.check_names(function, options)
            return {role: _bound(role, source, name, function, options, set())}
        accepted = (
            ("label_smoothing", "focal_gamma", "doubt") if name == "likelihood" else _passed(role, name)
        )
        settings = {setting: options.pop(setting) for setting in accepted if setting in options}
        reference = _built_in(role, name, options)
        return settings | {role: name if not options or reference == _built_in(role, name, {}) else reference}
    except InputError as error:
        if is_from_users_code(error):
            raise
        raise InputError(f"{flag(role)} {getattr(value, '__name__', value)}: {error}") from None


def _bound(
    role: str, source: str | None, name: str, function: Callable, options: Json, passed: set[str]
) -> Reference:
    if role == "model":
        return Reference.bind(source, name, function, options, passed | {"rngs"})
    of_constructor, of_call = context.asked(function, options)
    if context.is_module_class(function):
        return Reference.bind(source, name, function, options, set(of_constructor), positional=0)
    return Reference.bind(source, name, function, options, passed | set(of_call))


def _built_in(role: str, name: str, options: Json) -> Reference:
    reference = _bound(role, None, name, _BUILT_IN[role][name], options, set(_passed(role, name).values()))
    if unknown := sorted(options.keys() - inspect.signature(_BUILT_IN[role][name]).parameters.keys()):
        raise InputError(f"has no option {unknown[0]!r}")
    for option, value in options.items() if name in BASELINES else ():
        if not (isinstance(value, numbers.Real) and WEIGHT.holds(float(value))):
            raise InputError(f"{option} must be {WEIGHT.words}, not {value!r}")
    return reference


def _built_in_name(value: Any) -> str:
    return value if isinstance(value, str) else "" if value.digest else value.name


@functools.cache
def _passed(role: str, name: str) -> dict[str, str]:
    """A function with `**shared` takes them all."""
    parameters = inspect.signature(_BUILT_IN[role][name]).parameters
    return {key: value for key, value in PASSED[role].items() if {value, "shared"} & parameters.keys()}


def _checked(field: dataclasses.Field, value: Any) -> Any:
    """The value as a plain Python one of the field's type, so that it compares and serialises in one way."""
    options, limits = typing.get_args(field.type) or (field.type,), field.metadata["range"]
    if typing.get_origin(field.type) is Literal:
        if value not in options:
            raise InputError(f"{flag(field.name)} must be one of {', '.join(options)}, not {value!r}")
        return str(value)
    if value is None and type(None) in options:
        return None
    if field.name == "features":
        names = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"--features must be the names of columns, not {value!r}")
        return tuple(dict.fromkeys(map(str, names)))
    accepted, described = _KINDS[options[0]]
    if not isinstance(value, accepted):
        raise InputError(f"{flag(field.name)} must be {described}, not {value!r}")
    if limits and not limits.holds(value):
        raise InputError(f"{flag(field.name)} must be {limits.words}, not {value}")
    return options[0](value)
