"""The controls of a comparison: those that have a name, and the meaning of `--controls`.

To add a control, give it a line in `CONTROLS`. `--controls` then takes its name, with hyphens for spaces.
It either searches a setting of `Config`, or the one option of a loss that you write. The name is for
`compare` only: for `--objective` to take it too, add the loss to `criteria.OBJECTIVES`.

    def z_penalty(logits, labels, weight=1e-4): ...  # the loss of each example

    "hidden penalty": Control("hidden_weight", start=0.1),
    "z penalty": Control("objective", start=z_penalty),
"""

import ast
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from mpjax._runs.records import LOSSES, Json, flag
from mpjax.errors import InputError
from mpjax.study.formatting import CROSS_ENTROPY, slug
from mpjax.training import Config
from mpjax.training.parts.objectives import OBJECTIVES
from mpjax.training.parts.references import OBJECTIVE_SETTINGS
from mpjax.training.problem import DATA_SETTINGS
from mpjax.training.unused import unused_settings


class Control(NamedTuple):
    """Cross-entropy with one setting of `Config` changed. Give either `start` or `variants`."""

    setting: str
    start: float | str | Callable = 0.0
    """Where the search of the setting starts. For the objective, a function or the name of a built-in one,
    whose one option is searched from its default. See `search._FRACTIONS` for a strength that ends at 1."""
    variants: tuple[Json, ...] = ()
    """Settings that are each tried as they are, in place of that search."""


CONTROLS = {
    CROSS_ENTROPY: Control("objective", variants=({"objective": "likelihood"},)),
    "L2": Control("weight_decay", start=1e-3),
    "label smoothing": Control("label_smoothing", start=0.1),
    "dropout": Control("dropout", start=0.1),
    "focal loss": Control("focal_gamma", start=2.0),
    "activity penalty": Control("activity_weight", start=0.1),
    "variance penalty": Control("variance_weight", start=0.1),
    "GCE": Control("objective", start="gce"),
    "logit adjustment": Control("objective", start="logit_adjustment"),
    "logit adjustment afterwards": Control("adjust_afterwards", start=1.0),
    "CC": Control("objective", variants=({"objective": "cc"},)),
    "PRODEN": Control("objective", variants=({"objective": "proden"},)),
}
DEFAULT_CONTROLS = (CROSS_ENTROPY, "L2", "label smoothing", "dropout")

_ADAMW_DECAY_FACTOR = 50  # over SGD's: AdamW's decay is not enlarged by momentum, and its steps are smaller


def parse_controls(requests: Iterable[str | Callable]) -> list[tuple[str, Control]]:
    """Return the controls that are asked for, each with its name; that is "" for `SETTING=X,Y`.

    Variants of one name and setting are merged into one control. One that is searched stays apart from them.
    """
    merged: dict[tuple[str, str, bool], Control] = {}
    for request in requests:
        name, control = _parse(request)
        key = name, control.setting, bool(control.variants)
        if key in merged:
            control = control._replace(variants=merged[key].variants + control.variants)
        merged[key] = control
    return [(name, control) for (name, _, _), control in merged.items()]


def control_configs(control: Control, candidate: list[Config], turned_off: set[str]) -> list[Config]:
    """Return the configs from which a control starts: the candidate's, with those settings turned off."""
    plain: Json = {name: getattr(Config(), name) for name in turned_off} | {"objective": "likelihood"}
    configs = []
    for candidate_config in candidate:
        base = dataclasses.replace(candidate_config, **plain)
        for variant in control.variants or [{control.setting: _first_strength(control, base)}]:
            config = dataclasses.replace(base, **_defaults_for(variant, base) | variant)
            value = variant.get(control.setting)
            numbers = [value] if isinstance(value, int | float) else []
            notes = unused_settings([config], {control.setting: numbers})
            if notes:
                raise InputError(f"--controls: {notes[0]}")
            configs.append(config)
    return list(dict.fromkeys(configs))


def _parse(request: str | Callable) -> tuple[str, Control]:
    if isinstance(request, str):
        listing = re.fullmatch(r"([\w-]+)=(.*)", request)
        if listing:
            return "", _control_of_values(listing[1].replace("-", "_").lower(), listing[2], request)
        for name, control in CONTROLS.items():
            if slug(name) == slug(request):
                return name, control
        if re.fullmatch(r"[\w -]*", request) and request not in OBJECTIVES:
            known = ", ".join([*map(slug, CONTROLS), *OBJECTIVES])
            raise InputError(f"--controls {request!r}: must be one of {known}, SETTING=X,Y or FILE.py:NAME")
    config = Config(objective=request)
    variant = {name: getattr(config, name) for name in (*LOSSES, *OBJECTIVE_SETTINGS)}
    return " + ".join(config.methods.values()) or CROSS_ENTROPY, Control("objective", variants=(variant,))


def _control_of_values(setting: str, values: str, request: str) -> Control:
    if setting not in vars(Config()) or setting in ("seed", "objective", *DATA_SETTINGS):
        raise InputError(f"--controls {request!r}: a control cannot vary {flag(setting)}")
    objective = {"objective": "intersection"} if setting in OBJECTIVE_SETTINGS else {}
    texts = re.split(r",(?![^(]*\))", values)  # not at the commas inside a model's options
    return Control(setting, variants=tuple(objective | {setting: _number_or_text(text)} for text in texts))


def _number_or_text(text: str) -> Any:
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        return text
    return value if isinstance(value, int | float | None) else text


def _first_strength(control: Control, base: Config) -> float | str | Callable:
    if isinstance(control.start, str) or callable(control.start):
        return control.start
    if getattr(base, control.setting):  # the candidate has this regulariser too
        return getattr(base, control.setting)
    if control.setting == "weight_decay" and base.optimizer == "adamw":
        return control.start * _ADAMW_DECAY_FACTOR
    return control.start


def _defaults_for(variant: Json, base: Config) -> Json:
    """Return the settings that start afresh because the variant has another optimiser or model."""
    defaults: Json = {}
    if variant.get("optimizer", base.optimizer) != base.optimizer:
        factor = _ADAMW_DECAY_FACTOR if base.optimizer == "sgd" else 1 / _ADAMW_DECAY_FACTOR
        defaults |= {"learning_rate": None, "weight_decay": factor * base.weight_decay}
    if variant.get("model", base.model) != base.model:
        defaults["width"] = None
        if base.dropout == base.model_default("dropout"):
            defaults["dropout"] = None
    return defaults
