"""Every value that a run uses, as plain data; and the key, the name and the command that follow from them."""

import dataclasses
import functools
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

from mpjax._runs.calls import Call
from mpjax._runs.records import DIGITS, Json, digest
from mpjax.errors import InputError

ROLES = ("objective", "model")  # the settings that are a `Call`
TABLE_SETTINGS = ("label_column", "features", "ignore", "group", "no_header")
COLUMN_LISTS = ("features", "ignore")
SOURCE_SETTINGS = ("data", "image_size", *TABLE_SETTINGS)
CONDITIONS = ("train_size", "label_noise", "imbalance")  # a comparison judges each of their values apart
SPLIT_SETTINGS = (*CONDITIONS, "validation_fraction", "split_seed", "fold")
DATA_SETTINGS = SOURCE_SETTINGS + SPLIT_SETTINGS
FILE_SETTINGS = ("data", *TABLE_SETTINGS, "init_from")  # known by content, so that files may move
LOG_SETTINGS = ("log_test", "curve_size")  # they change no result
CHOSEN_LATE = ("batch_size", "head_gain")  # a draft may lack these

# What reports call a run that has one of these settings on. The first two replace the objective.
REPLACEMENTS = {"label_smoothing": "label smoothing", "focal_gamma": "focal loss"}
METHODS = {
    "doubt": "doubt",
    "adjust_afterwards": "logit adjustment afterwards",
    **REPLACEMENTS,
    "hidden_weight": "hidden penalty",
    "activity_weight": "activity penalty",
    "variance_weight": "variance penalty",
    "dropout": "dropout",
    "weight_decay": "L2",
}
LOSSES = ("objective", "doubt", *REPLACEMENTS)  # the other methods are regularisers
# The field's objectives for noisy, long-tailed and candidate labels.
BASELINES = {"gce": "GCE", "logit_adjustment": "logit adjustment", "cc": "CC", "proden": "PRODEN"}

_LONGEST_WORD = 40


class Choices(NamedTuple):
    """What mpjax chooses where no flag does. A stored run or study keeps those with which it began."""

    batch_size: int | None = None  # None leaves it to the data's size
    head_gain: float = 0.01
    same_held_out: bool = True  # at any training size, under noise or a tail too
    calibrates_through_noise: bool = True
    # These are a comparison's.
    counts_examples: bool = True  # its replicates are folds, and its interval reads each example's loss
    reads_what_is_typed: bool = True  # listed values start a ladder, and an α that is not typed is off
    spares_trials: bool = True  # a search keeps some for its strength, and turns back if nothing learns


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """A run's settings, which `Config` explains, once nothing is left to choose.

    A default here is what a folder means by not naming the setting, and what a key leaves out. So it never
    changes, whatever becomes of the flag's default, and a new setting renames no run.

    A *draft* is a recipe that has not met its data: it has no fingerprint, and may lack what is chosen late.
    """

    data: str = "digits"
    label_column: str | None = None
    features: tuple[str, ...] | None = None
    ignore: tuple[str, ...] | None = None
    group: str | None = None
    no_header: bool = False
    image_size: int | None = None
    train_size: int | None = None
    validation_fraction: float = 0.1
    split_seed: int = 0
    fold: int | None = None
    label_noise: float = 0.0
    imbalance: float | None = None
    augment: bool = False
    cutout: int = 0

    model: Call = Call("vanilla")
    width: int | None = 32
    init_std: float | None = None
    head_gain: float | None = 0.0
    init_from: str | None = None
    dtype: str = "float32"

    objective: Call = Call("intersection")
    alpha: float = 2.0
    prior: str = "uniform"
    doubt: float = 0.0
    adjust_afterwards: float = 0.0
    label_smoothing: float = 0.0
    focal_gamma: float = 0.0

    hidden_weight: float = 0.0
    hidden_alpha: float = 2.0
    activity_weight: float = 0.0
    variance_weight: float = 0.0
    dropout: float = 0.0
    weight_decay: float = 0.0

    epochs: int = 20
    batch_size: int | None = 128
    optimizer: str = "sgd"
    learning_rate: float = 0.03
    body_rate_factor: float = 1.0
    momentum: float = 0.9
    nesterov: bool = False
    warmup: float = 0.1
    schedule: str = "cosine"
    step_epochs: int = 10
    step_factor: float = 0.5
    seed: int = 0

    log_test: bool = False
    curve_size: int | None = None

    fingerprint: str = ""  # of the splits
    origin: str = ""  # a digest of the weights of `init_from`

    def replace(self, **values: Any) -> Self:
        return dataclasses.replace(self, **values)

    @property
    def settings(self) -> Json:
        return {name: getattr(self, name) for name in SETTINGS}

    @property
    def loss(self) -> Call:
        """What is minimised, however it was spelt."""
        for name in REPLACEMENTS:
            if getattr(self, name):
                return Call(name).with_options(strength=getattr(self, name))
        return Call("intersection") if self.objective == Call("likelihood") else self.objective

    @property
    def methods(self) -> dict[str, str]:
        """The names of what this run adds to plain cross-entropy, by the setting that turns each on."""
        title = self.objective.name
        if self.objective.is_built_in and title in ("intersection", "likelihood"):
            title = "α" if title == "intersection" and (self.alpha, self.prior) != (1, "uniform") else ""
        elif self.objective.is_built_in:
            title = BASELINES.get(title, title)
        methods = {name: method for name, method in METHODS.items() if getattr(self, name)}
        return {"objective": title} | methods if title else methods

    @property
    def changed(self) -> Json:
        """The settings that are off their default, except files. A function stands as its identity."""
        defaults = _DEFAULTS | model_defaults(self.model)
        return {
            name: value.identity if isinstance(value, Call) else value
            for name, value in self.settings.items()
            if name not in FILE_SETTINGS and value != defaults[name]
        }

    @functools.cached_property
    def key(self) -> str:
        """A digest that two recipes share only if they are the same run."""
        return digest([self.changed, self.fingerprint + self.origin], digits=16)

    @property
    def name(self) -> str:
        """The name of the run's folder. Released commands find their runs by it, so it never changes."""
        model, objective = _word(self.model.name), _word(self.objective.name)
        loss = f"alpha{self.alpha:g}" if objective == "intersection" else objective
        return f"{data_name(self.data)}-{model}-{loss}-seed{self.seed}-{self.key[:DIGITS]}"

    @property
    def command(self) -> str:
        """The command that trains this run."""
        typed = {*self.changed, *FILE_SETTINGS, "model", "width", "learning_rate", "batch_size", "seed"}
        if not self.objective.is_built_in or self.objective.name in ("likelihood", *BASELINES):
            typed.discard("alpha")
        if self.model.is_built_in and not self.init_std:
            typed.add("head_gain")
        words = ["mpjax", "train"]
        for name, value in self.settings.items():
            if name in typed and value is not None and value is not False:
                words += [flag(name), *_typed(value)]
        return shlex.join(words)

    def without_digests(self) -> Self:
        """Return the recipe with the user's functions known by their names and options alone."""
        own = [role for role in ROLES if not getattr(self, role).is_built_in]
        return self.replace(**{role: dataclasses.replace(getattr(self, role), digest="") for role in own})

    def with_known_digests(self, known: Iterable[Call]) -> Self:
        """Return the recipe with the digests that its functions have among the `known`, where they are."""
        calls = {}
        for stored in known:
            for role in ROLES:
                if role not in calls and stored.computes_like(getattr(self, role)):
                    calls[role] = dataclasses.replace(getattr(self, role), digest=stored.digest)
        return self.replace(**calls)

    def to_json(self) -> Json:
        return self.settings | {role: getattr(self, role).to_json() for role in ROLES}

    @classmethod
    def from_json(cls, settings: Json, fingerprint: str, origin: str) -> Self:
        unknown = settings.keys() - SETTINGS
        if unknown:
            raise InputError(f"this mpjax has no setting {flag(min(unknown))}; upgrade it")
        values: Json = settings | {role: Call.from_json(settings[role]) for role in settings.keys() & ROLES}
        values |= {name: tuple(values[name]) for name in COLUMN_LISTS if values.get(name)}
        for name, value in values.items():
            if type(_DEFAULTS[name]) in (int, float) and not isinstance(value, int | float | None):
                raise InputError(f"{flag(name)} is stored as {value!r}, which is no number")
        return cls(**values, fingerprint=fingerprint, origin=origin)


SETTINGS = [field.name for field in dataclasses.fields(Recipe) if field.name not in ("fingerprint", "origin")]
_DEFAULTS = Recipe().settings


def model_defaults(model: Call) -> Json:
    """Return the dropout and the dtype that the model has unless it is given others."""
    dropout, dtype = model.options.get("dropout"), model.options.get("dtype")
    return {
        "dropout": dropout if isinstance(dropout, float) and 0 <= dropout < 1 else 0.0,
        "dtype": "bfloat16" if dtype == "bfloat16" else "float32",
    }


def varied_settings(recipes: list[Recipe]) -> list[str]:
    return [name for name in SETTINGS if len({getattr(recipe, name) for recipe in recipes}) > 1]


def second_spellings(recipes: Iterable[Recipe]) -> list[Recipe]:
    """Respell as the likelihood each recipe that equals it: the intersection at α = 1 and no prior."""
    plain = [
        each for each in recipes if each.objective == Call("intersection") and "objective" not in each.methods
    ]
    return [recipe.replace(objective=Call("likelihood")) for recipe in plain]


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def data_name(data: str) -> str:
    return _word(Path(data).resolve().name.split(".")[0]) or "data"


def _word(name: str) -> str:
    """Return the name in characters that suit a folder."""
    return re.sub(r"[^\w-]+", "-", name.strip("<>"))[:_LONGEST_WORD]


def _typed(value: Any) -> list[str]:
    if isinstance(value, Call):
        return [value.reference]
    if isinstance(value, tuple):
        return list(value)
    return [] if value is True else [str(value)]
