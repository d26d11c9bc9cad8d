"""The methods of a comparison: the candidate, and controls that run in the candidate's conditions."""

import ast
import dataclasses
import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from mpjax._runs import names
from mpjax._runs.records import LOSSES, Json, flag
from mpjax.errors import InputError
from mpjax.study.search import Method, Start
from mpjax.study.sweeps import varied_settings
from mpjax.study.words import PLAIN, describe, slug
from mpjax.training import Config, devices, identity, transfer
from mpjax.training.config import PASSED
from mpjax.training.criteria import OBJECTIVES
from mpjax.training.problem import DATA_SETTINGS
from mpjax.training.references import Reference


class Control(NamedTuple):
    """Cross-entropy, with one setting changed: to each of `variants`, or else searched from `start`.

    An objective is searched in its one option.
    """

    setting: str
    start: float | str = 0.0
    variants: tuple[Json, ...] = ()


class Design(NamedTuple):
    """A method, as the configs from which its search starts."""

    name: str
    configs: list[Config]
    strengths: list[str]


CONTROLS = {
    PLAIN: Control("objective", variants=({},)),
    "L2": Control("weight_decay", 1e-3),
    "label smoothing": Control("label_smoothing", 0.1),
    "dropout": Control("dropout", 0.1),
    "focal loss": Control("focal_gamma", 2.0),
    "activity penalty": Control("activity_weight", 0.1),
    "variance penalty": Control("variance_weight", 0.1),
    "GCE": Control("objective", "gce"),
    "logit adjustment": Control("objective", "logit_adjustment"),
    "logit adjustment afterwards": Control("adjust_afterwards", 1.0),
    "CC": Control("objective", variants=({"objective": "cc"},)),
    "PRODEN": Control("objective", variants=({"objective": "proden"},)),
}
DEFAULTS = (PLAIN, "L2", "label smoothing", "dropout")

_COMPANIONS = {"weight_decay", "dropout"}  # beside a candidate's own method, these are conditions
_DECOUPLED = 50  # AdamW's decay is not enlarged by momentum, and its step size is smaller
_OF_A_REPLICATE = ("data", "seed", "split_seed", "validation_fraction")


def design(
    candidate: list[Config],
    controls: Iterable[str | Callable] | None,
    log: Callable[[str], None],
    defaults: Iterable[str] = DEFAULTS,
) -> list[Design]:
    """The candidate, and then each control."""
    used = {setting for config in candidate for setting in config.methods}
    shared = used - set(varied_settings(candidate))
    own = _own_settings(used, shared)
    if not own:
        raise InputError("the candidate is plain cross-entropy; give it an --objective or a penalty")
    title = _name(candidate, own)
    turned_on = [config for config in candidate if own & config.methods.keys()]
    if len(turned_on) < len(candidate):
        log(f"Note: the values that turn {title} off are left to the controls")
    designs = {title: Design(title, turned_on, _decay_to_search(turned_on, own))}
    for name, control in _requests(defaults if controls is None else controls):
        if control.setting == "dropout" and not all(config.takes("dropout") for config in candidate):
            if controls is not None:
                raise InputError("--controls: the model takes no dropout")
            log("Note: the model takes no dropout, so that control is left out")
        elif controls is None and name == title:
            log(f"Note: {name} is the candidate, so that control is left out")
        else:
            # Cross-entropy keeps only what the candidate always has: the other controls cover the rest.
            off = own | (used - shared) if name == PLAIN else own
            configs = _configs(control, candidate, off)
            name = name or _name(configs, {control.setting, "objective"})
            name = name or f"{PLAIN} by {control.setting.replace('_', ' ')}"
            while name in designs:
                name += " (control)"
            strengths = [] if control.variants else [control.setting]
            designs[name] = Design(name, configs, strengths + _decay_to_search(configs, {control.setting}))
    if len(designs) == 1:
        raise InputError("--controls needs at least one control")
    return list(designs.values())


def as_method(design: Design) -> Method:
    """The design as plain data, which a report can read without the trainer."""
    given = {*_OF_A_REPLICATE, "learning_rate", *design.strengths}
    telling = set(varied_settings(design.configs)) - given
    starts = []
    for config in design.configs:
        settings = {name: value for name, value in vars(config).items() if name not in _OF_A_REPLICATE}
        settings["features"] = config.features and shlex.join(config.features)
        for role in PASSED:
            settings |= {role: str(settings[role]), f"{role}_digest": config.function(role).digest}
        if "objective" in design.strengths:
            settings["objective"] = str(config.function("objective"))
        label = describe({name: value for name, value in settings.items() if name in telling})
        flags = [word for name in vars(config) if name not in given for word in _flag(config, name)]
        changed = identity.changed_settings(config)
        counted = changed.keys() - given - {*DATA_SETTINGS, "log_test", "curve_size"}
        origin = devices.from_leader(lambda config=config: transfer.origin(config.init_from))  # type: ignore[misc]
        digest = names.digest([{name: changed[name] for name in counted}, origin], digits=16)
        starts.append(Start(settings, label, flags, digest))
    return Method(design.name, starts, design.strengths)


def _own_settings(used: set[str], shared: set[str]) -> set[str]:
    """The settings that make the candidate what it is. The others are its conditions."""
    if used - _COMPANIONS:
        return used - _COMPANIONS
    return used - shared if used - shared else used


def _decay_to_search(configs: list[Config], own: set[str]) -> list[str]:
    """Under SGD a multiple of a loss is also another weight decay, so one that is a condition is searched."""
    is_coupled = any(config.weight_decay and config.optimizer == "sgd" for config in configs)
    return ["weight_decay"] if is_coupled and "weight_decay" not in own else []


def _flag(config: Config, name: str) -> list[str]:
    """The words that give `mpjax train` this setting; none if it needs none."""
    value = getattr(config, name)
    default = config.model_default(name) if name in PASSED["model"] else getattr(Config, name)
    if value == default or (name == "alpha" and not config.takes("alpha")):
        return []
    if value is True:
        return [flag(name)]
    if isinstance(value, tuple):
        return [flag(name), *value]
    return [flag(name), value.record["reference"] if isinstance(value, Reference) else str(value)]


def _name(configs: list[Config], settings: set[str]) -> str:
    """The methods that these settings turn on, leaving out one that is only a part of another."""
    own = dict.fromkeys(
        tuple(v for key, v in config.methods.items() if key in settings) for config in configs
    )
    return " or ".join(" + ".join(each) for each in own if not any(set(each) < set(other) for other in own))


def _requests(texts: Iterable[str | Callable]) -> list[tuple[str, Control]]:
    """The controls asked for, with their names, where those are known yet.

    Listed values of one name and setting make one control. One that is searched stays apart from them.
    """
    controls: dict[tuple[str, str, bool], Control] = {}
    for text in texts:
        name, control = _parse(text)
        key = name, control.setting, bool(control.variants)
        earlier = controls.get(key, Control(control.setting))
        controls[key] = control._replace(variants=earlier.variants + control.variants)
    return [(name, control) for (name, _, _), control in controls.items()]


def _parse(text: str | Callable) -> tuple[str, Control]:
    if not isinstance(text, str):
        return _objective(text)
    usual = {slug(name): name for name in CONTROLS}
    if match := re.fullmatch(r"([\w-]+)=(.*)", text):
        setting = match[1].replace("-", "_").lower()
        if setting not in vars(Config()) or setting in ("seed", "objective", *DATA_SETTINGS):
            raise InputError(f"--controls {text!r}: a control cannot vary {flag(setting)}")
        objective = {"objective": "intersection"} if setting in PASSED["objective"] else {}
        values = re.split(r",(?![^(]*\))", match[2])  # not inside a model's options
        return "", Control(setting, variants=tuple(objective | {setting: _literal(each)} for each in values))
    if name := usual.get(slug(text)):
        return name, CONTROLS[name]
    if re.fullmatch(r"[\w -]*", text) and text not in OBJECTIVES:
        known = ", ".join([*usual, *OBJECTIVES])
        raise InputError(f"--controls {text!r}: must be one of {known}, SETTING=X,Y or FILE.py:NAME")
    return _objective(text)


def _objective(objective: str | Callable) -> tuple[str, Control]:
    config = Config(objective=objective)
    variant = {name: getattr(config, name) for name in (*LOSSES, *PASSED["objective"])}
    return " + ".join(config.methods.values()) or PLAIN, Control("objective", variants=(variant,))


def _literal(text: str) -> Any:
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        return text
    return value if isinstance(value, int | float | None) else text


def _configs(control: Control, candidate: list[Config], off: set[str]) -> list[Config]:
    """The control's starts, in each of the candidate's conditions."""
    plain: Json = {name: getattr(Config(), name) for name in off} | {"objective": "likelihood"}
    configs = []
    for condition in (dataclasses.replace(config, **plain) for config in candidate):
        for variant in control.variants or [{control.setting: _first_strength(control, condition)}]:
            configs.append(dataclasses.replace(condition, **_own_defaults(condition, variant) | variant))
            value = variant.get(control.setting)
            if isinstance(value, int | float) and getattr(configs[-1], control.setting) != value:
                raise InputError(f"--controls: {flag(control.setting)} has no effect beside the other flags")
    return list(dict.fromkeys(configs))


def _own_defaults(condition: Config, variant: Json) -> Json:
    """What suits one optimiser or model suits no other."""
    defaults: Json = {}
    if variant.get("optimizer", condition.optimizer) != condition.optimizer:
        scale = _DECOUPLED if condition.optimizer == "sgd" else 1 / _DECOUPLED
        defaults |= {"learning_rate": None, "weight_decay": scale * condition.weight_decay}
    if variant.get("model", condition.model) != condition.model:
        defaults["width"] = None
        if condition.dropout == condition.model_default("dropout"):
            defaults["dropout"] = None
    return defaults


def _first_strength(control: Control, condition: Config) -> float | str:
    if isinstance(control.start, str):
        return control.start
    decoupled = control.setting == "weight_decay" and condition.optimizer == "adamw"
    return getattr(condition, control.setting) or control.start * (_DECOUPLED if decoupled else 1)
