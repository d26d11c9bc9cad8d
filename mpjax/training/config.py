"""The settings of a run. The command line's flags and their help are made from this class."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal

from mpjax._runs.records import LOSSES, Json, Record, flag
from mpjax._runs.upgrade import Conventions
from mpjax.errors import InputError
from mpjax.training.fields import (
    AT_LEAST_ONE,
    FACTOR,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    SEED,
    between,
    checked_value,
    setting,
)
from mpjax.training.parts import references
from mpjax.training.parts.models import MODELS
from mpjax.training.parts.objectives import BASELINES, OBJECTIVES
from mpjax.training.parts.references import MODEL_SETTINGS, ROLES, Reference

MAX_WIDTH, MAX_EPOCHS = 1024, 100_000
USUAL_BATCH_SIZE = 128

_LEARNING_RATES = {"sgd": 0.03, "adamw": 0.002}
_VALUES_WHEN_IGNORED = {"alpha": 1.0}  # any other ignored setting is reset to its default

_data = functools.partial(setting, "data")
_model = functools.partial(setting, "model")
_loss = functools.partial(setting, "loss")
_regulariser = functools.partial(setting, "regularisers")
_optimizer = functools.partial(setting, "optimisation")
_log = functools.partial(setting, "logging")
_OR_YOUR_OWN = "; or your own, as FILE.py:NAME or package.module:NAME. Either takes (option=value, ...)."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """A run's settings. Each is the flag of that name, which `mpjax train --help` explains.

    A setting that has no effect is reset to one fixed value, so that equal runs have equal configs.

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
        AT_LEAST_ONE,
    )
    augment: bool = _data(
        False, "Crop the training images at random, and flip them unless they are digits or mnist."
    )
    cutout: int = _data(0, "Grey out a random square of this side in each training image.", NON_NEGATIVE)

    model: str | Callable = _model("vanilla", ", ".join(MODELS) + _OR_YOUR_OWN)
    width: int | None = _model(
        None,
        "Channels in the first stage, or units in a layer; each model has a default.",
        between(1, MAX_WIDTH),
    )
    init_std: float | None = _model(
        None, "Draw all weights with this standard deviation, in place of one scaled by the fan-in.", POSITIVE
    )
    init_from: str | None = _model(None, "Start from this run's weights; other classes get a fresh head.")
    dtype: Literal["float32", "bfloat16"] = _model(
        "float32", "The type of the hidden layers. Parameters, the head and the loss are always float32."
    )

    objective: str | Callable = _loss("intersection", ", ".join(OBJECTIVES) + _OR_YOUR_OWN)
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
        NON_NEGATIVE,
        "logit adjustment afterwards",
    )
    label_smoothing: float = _loss(
        0.0,
        "Above 0, replace the objective with cross-entropy on smoothed labels.",
        FRACTION,
        "label smoothing",
    )
    focal_gamma: float = _loss(
        0.0, "Above 0, replace the objective with the focal loss.", NON_NEGATIVE, "focal loss"
    )

    hidden_weight: float = _regulariser(
        0.0,
        "The weight of the mean hidden penalty, summed over the hidden outputs.",
        NON_NEGATIVE,
        "hidden penalty",
    )
    hidden_alpha: float = _regulariser(2.0, "The hidden penalty's α.", POSITIVE)
    activity_weight: float = _regulariser(
        0.0,
        "The weight of half the mean squared activation, summed likewise.",
        NON_NEGATIVE,
        "activity penalty",
    )
    variance_weight: float = _regulariser(
        0.0,
        "The weight of half the variance over channels, summed likewise.",
        NON_NEGATIVE,
        "variance penalty",
    )
    dropout: float | None = _regulariser(
        None, "The rate of dropout after each stage: by default 0, or your model's own.", FRACTION, "dropout"
    )
    weight_decay: float = _regulariser(
        0.0,
        "On all parameters: an L2 term in the gradient under sgd, and decoupled under adamw.",
        NON_NEGATIVE,
        "L2",
    )

    epochs: int = _optimizer(20, "Passes over the training images or rows.", between(1, MAX_EPOCHS))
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

    log_test: bool = _log(False, "Log test metrics each epoch, for plots. Nothing is chosen by them.")
    curve_size: int | None = _log(
        None,
        "Take each epoch's held-out metrics from at most this many examples. The summary uses all.",
        POSITIVE,
    )

    def __post_init__(self) -> None:
        for role in ROLES:
            self._set(**references.resolve(role, getattr(self, role)))
        self._set(**{field.name: checked_value(field, getattr(self, field.name)) for field in _VALUE_FIELDS})
        self._settle_loss()
        self._fill_in_defaults()
        if self.dropout and not self.takes("dropout"):
            raise InputError(
                f"--dropout needs a model with the parameter `dropout`, and {self.model} has none"
            )
        for name in ignored_settings(self):
            self._set(**{name: _VALUES_WHEN_IGNORED.get(name, getattr(Config, name))})

    def function(self, role: str) -> Reference:
        """Return the "objective" or the "model", ready to be called."""
        value = getattr(self, role)
        return value if isinstance(value, Reference) else references.built_in(role, value)

    def takes(self, setting: str) -> bool:
        """Return whether the model or the objective has a parameter for this setting.

        A user's objective takes none: its `alpha` is unlikely to be ours.
        """
        role = "model" if setting in MODEL_SETTINGS else "objective"
        function = self.function(role)
        if function.is_built_in:
            return setting in references.passed_settings(role, function.name)
        return role == "model" and setting in function.options

    def model_default(self, setting: str) -> Any:
        """Return the dropout or dtype that the model has unless it is given one. For other settings, None."""
        own = self.function("model").options.get(setting)
        if setting == "dropout":
            return own if isinstance(own, float) and FRACTION.contains(own) else 0.0
        if setting == "dtype":
            return own if own == "bfloat16" else Config.dtype
        return None

    @property
    def methods(self) -> dict[str, str]:
        """The names of what this run adds to plain cross-entropy, by the setting that turns each on."""
        methods = {"objective": self._objective_title()}
        for field in _VALUE_FIELDS:
            if getattr(self, field.name):
                methods[field.name] = field.metadata["method"]
        return {name: title for name, title in methods.items() if title}

    def _objective_title(self) -> str:
        """Return what reports call the objective; nothing if it is cross-entropy."""
        if self.objective == "likelihood":
            return ""
        if self.objective == "intersection":
            return "" if self.alpha == 1 and self.prior == "uniform" else "α"
        objective = self.function("objective")
        if objective.is_built_in and objective.name in BASELINES:
            return BASELINES[objective.name]
        return objective.name

    def _settle_loss(self) -> None:
        """Refuse settings that each choose the loss. Smoothing and the focal loss count as the likelihood."""
        if self.label_smoothing and self.focal_gamma:
            raise InputError("--label-smoothing and --focal-gamma each replace the loss; give one of them")
        is_replaced = bool(self.label_smoothing or self.focal_gamma)
        if is_replaced:
            if self.objective not in ("intersection", "likelihood"):
                replacing = "--label-smoothing" if self.label_smoothing else "--focal-gamma"
                raise InputError(f"{replacing} would replace --objective {self.objective}; give one of them")
            self._set(objective="likelihood")
        if self.doubt and (is_replaced or not self.takes("doubt")):
            loss = next(self.methods[name] for name in LOSSES if name in self.methods)
            raise InputError(f"--doubt needs the intersection or the likelihood, and cannot act on {loss}")

    def _fill_in_defaults(self) -> None:
        if self.dropout is None:
            self._set(dropout=self.model_default("dropout"))
        if self.dtype == Config.dtype:
            self._set(dtype=self.model_default("dtype"))
        if self.learning_rate is None:
            self._set(learning_rate=_LEARNING_RATES[self.optimizer])
        model = self.function("model")
        if self.width is None and model.is_built_in and self.takes("width"):
            self._set(width=inspect.signature(MODELS[model.name]).parameters["width"].default)

    def _set(self, **values: Any) -> None:
        vars(self).update(values)  # the class is frozen


_VALUE_FIELDS = [field for field in dataclasses.fields(Config) if field.name not in ROLES]


def ignored_settings(config: Config) -> dict[str, str]:
    """Return the settings that `Config` resets because the others leave them no effect, with the reasons."""
    reasons = {}
    for name in ("alpha", "prior"):
        if not config.takes(name):
            reasons[name] = "the objective does not take it"
    for name in ("width", "init_std", "dtype"):
        if not config.takes(name):
            reasons[name] = "the model does not take it"
    if config.imbalance in (None, 1):
        reasons["imbalance"] = "a factor of 1 thins no class"
    if not config.hidden_weight:
        reasons["hidden_alpha"] = "there is no --hidden-weight"
    if config.optimizer != "sgd" or not config.momentum:
        reasons["nesterov"] = "it needs sgd with momentum"
    if config.schedule != "step":
        reasons["step_epochs"] = reasons["step_factor"] = "it needs --schedule step"
    return reasons


def to_json(config: Config) -> Json:
    return {
        name: value.record if isinstance(value, Reference) else value for name, value in vars(config).items()
    }


def comparable_config(config: Config, conventions: Conventions) -> Config:
    """Return the config with the user's functions hashed as a run with these conventions hashed its own."""
    if not conventions.shallow_digests:
        return config
    objective, model = config.objective, config.model
    return dataclasses.replace(
        config,
        objective=objective.shallow if isinstance(objective, Reference) else objective,
        model=model.shallow if isinstance(model, Reference) else model,
    )


def from_record(record: Record) -> Config:
    """Return a stored run's config. A setting that it does not name has its default. Nothing is imported."""
    settings = dict(record.config["settings"])
    unknown = settings.keys() - {field.name for field in dataclasses.fields(Config)}
    if unknown:
        raise InputError(f"{record.path}: this mpjax has no setting {flag(min(unknown))}; upgrade it")
    for role in settings.keys() & ROLES:
        settings[role] = references.from_json(role, settings[role], record.path)
    return Config(**settings)
