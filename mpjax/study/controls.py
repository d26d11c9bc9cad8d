"""The controls of a comparison: those that have a name, and the meaning of `--controls`.

To add a control, give it a line in `CONTROLS`. `--controls` then takes its name, with hyphens for spaces.
It either searches a setting of `Config`, or the one option of a loss that you write. The name is for
`compare` only: for `--objective` to take it too, add the loss to `objectives.OBJECTIVES`.

    def z_penalty(logits, labels, weight=1e-4): ...  # the loss of each example

    "hidden penalty": Control("hidden_weight", start=0.1),
    "z penalty": Control("objective", start=z_penalty),
"""

import ast
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from mpjax._runs.recipe import DATA_SETTINGS, LOSSES, SETTINGS, Recipe, flag, model_defaults
from mpjax._runs.records import Json
from mpjax.errors import InputError
from mpjax.study.names import CROSS_ENTROPY, slug
from mpjax.training import Config, narration
from mpjax.training.parts.objectives import OBJECTIVES
from mpjax.training.parts.references import PASSED_SETTINGS
from mpjax.training.resolve import config_of, draft


class Control(NamedTuple):
    """Cross-entropy with one setting of `Config` changed. Give either `start` or `variants`."""

    setting: str
    start: float | str | Callable = 0.0
    """Where the search of the setting starts. For the objective, a function or the name of a built-in one,
    whose one option is searched from its default."""
    is_fraction: bool = False
    """Whether what is searched stays below 1."""
    variants: tuple[Json, ...] = ()
    """Settings that are each tried as they are, in place of that search."""


CONTROLS = {
    CROSS_ENTROPY: Control("objective", variants=({"objective": "likelihood"},)),
    "L2": Control("weight_decay", start=1e-3),
    "label smoothing": Control("label_smoothing", start=0.1, is_fraction=True),
    "dropout": Control("dropout", start=0.1, is_fraction=True),
    "focal loss": Control("focal_gamma", start=2.0),
    "activity penalty": Control("activity_weight", start=0.1),
    "variance penalty": Control("variance_weight", start=0.1),
    "GCE": Control("objective", start="gce", is_fraction=True),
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


def control_starts(control: Control, candidate: list[Recipe], turned_off: set[str]) -> list[Recipe]:
    """Return the drafts from which a control starts: the candidate's, with those settings turned off."""
    plain: Json = {name: getattr(Recipe, name) for name in turned_off} | {"objective": "likelihood"}
    starts = []
    for recipe in candidate:
        base = _retyped(recipe, plain)
        for variant in control.variants or [{control.setting: _first_strength(control, base)}]:
            start = _retyped(base, _defaults_for(variant, base) | variant)
            for note in narration.unused_values({control.setting: [variant.get(control.setting)]}, [start]):
                raise InputError(f"--controls: {note}")
            starts.append(start)
    return list(dict.fromkeys(starts))


def _retyped(recipe: Recipe, settings: Json) -> Recipe:
    return draft(dataclasses.replace(config_of(recipe), **settings))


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
    recipe = draft(Config(objective=request))
    variant = {name: getattr(recipe, name) for name in (*LOSSES, *PASSED_SETTINGS["objective"])}
    return " + ".join(recipe.methods.values()) or CROSS_ENTROPY, Control("objective", variants=(variant,))


def _control_of_values(setting: str, values: str, request: str) -> Control:
    if setting not in SETTINGS or setting in ("seed", "objective", *DATA_SETTINGS):
        raise InputError(f"--controls {request!r}: a control cannot vary {flag(setting)}")
    objective = {"objective": "intersection"} if setting in PASSED_SETTINGS["objective"] else {}
    texts = re.split(r",(?![^(]*\))", values)  # not at the commas inside a model's options
    return Control(setting, variants=tuple(objective | {setting: _number_or_text(text)} for text in texts))


def _number_or_text(text: str) -> Any:
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        return text
    return value if isinstance(value, int | float | None) else text


def _first_strength(control: Control, base: Recipe) -> float | str | Callable:
    if isinstance(control.start, str) or callable(control.start):
        return control.start
    if getattr(base, control.setting):  # the candidate has this regulariser too
        return getattr(base, control.setting)
    if control.setting == "weight_decay":
        return control.start * _decay_scale(base.optimizer)
    return control.start


def _decay_scale(optimizer: str) -> float:
    return _ADAMW_DECAY_FACTOR if optimizer == "adamw" else 1


def _defaults_for(variant: Json, base: Recipe) -> Json:
    """Return the settings that start afresh because the variant has another optimiser or model."""
    defaults: Json = {}
    if variant.get("optimizer", base.optimizer) != base.optimizer:
        factor = _decay_scale(variant["optimizer"]) / _decay_scale(base.optimizer)
        defaults |= {"learning_rate": None, "weight_decay": factor * base.weight_decay}
    if variant.get("model", base.model.reference) != base.model.reference:
        defaults |= {"width": None, "head_gain": base.head_gain if base.model.is_built_in else None}
        defaults |= {name: None for name, x in model_defaults(base.model).items() if getattr(base, name) == x}
    return defaults
