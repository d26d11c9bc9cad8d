"""The trials of a comparison: the candidate's, and as many again for each control."""

import ast
import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from mpjax._runs.records import LOSSES, Json, flag
from mpjax.errors import InputError
from mpjax.study.plans import CONTROLS, PLAIN, slug
from mpjax.training import Config
from mpjax.training.criteria import OBJECTIVES

DEFAULTS = (PLAIN, "L2", "label smoothing", "dropout")
_COMPANIONS = ("weight_decay", "dropout")  # beside a candidate's own method, these are conditions
_DECOUPLED = 50  # AdamW's decay is not enlarged by momentum, and its step size is smaller


def design(
    candidate: list[Config], controls: Iterable[str] | None, log: Callable[[str], None]
) -> dict[str, list[Config]]:
    """Each method's trials by its name, the candidate's first. All have the seed of the candidate's."""
    used = {key for trial in candidate for key in trial.methods}
    own = used - set(_COMPANIONS) or used - _shared(candidate, used) or used
    if not own:
        raise InputError("the candidate is plain cross-entropy; give it an --objective or a penalty")
    title = _name(candidate, own)
    methods = {title: candidate}
    for (setting, name), variants in _requests(DEFAULTS if controls is None else controls).items():
        if setting == "dropout" and not all(trial.takes("dropout") for trial in candidate):
            if controls is not None:
                raise InputError("--controls: the model takes no dropout")
            log("Note: the model takes no dropout, so that control is left out")
        elif controls is None and name == title:
            log(f"Note: {name} is the candidate, so that control is left out")
        else:
            # Cross-entropy keeps only what every trial has: the other controls cover the rest.
            dropped = used - (_shared(candidate, used) - own) if name == PLAIN else own
            trials = list(dict.fromkeys(_trials(candidate, dropped, setting, variants)))
            name = name or _name(trials, {setting, "objective"}) or f"{PLAIN} by {setting.replace('_', ' ')}"
            while name in methods:
                name += " (control)"
            methods[name] = trials
    if len(methods) == 1:
        raise InputError("--controls needs at least one control")
    return methods


def _shared(trials: list[Config], settings: Iterable[str]) -> set[str]:
    return {name for name in settings if len({getattr(trial, name) for trial in trials}) == 1}


def _name(trials: list[Config], settings: set[str]) -> str:
    """Of the trials' own methods, leaving out one that is only a part of another."""
    own = dict.fromkeys(tuple(v for key, v in trial.methods.items() if key in settings) for trial in trials)
    return " or ".join(" + ".join(each) for each in own if not any(set(each) < set(other) for other in own))


def _requests(controls: Iterable[str]) -> dict[tuple[str, str], list[Json]]:
    """The variants asked for, by the setting that they vary and the control's name, if that is known yet."""
    usual = {slug(name): (strength.setting, name) for name, strength in CONTROLS.items()}
    settings = {field.name for field in dataclasses.fields(Config)} - {"seed", "objective"}
    requests: dict[tuple[str, str], list[Json]] = {}
    for text in dict.fromkeys([controls] if isinstance(controls, str) else controls):
        if match := re.fullmatch(r"([\w-]+)=(.*)", text):
            if (setting := match[1].replace("-", "_").lower()) not in settings:
                raise InputError(f"--controls {text!r}: a control cannot vary {flag(setting)}")
            objective = {"objective": "intersection"} if setting in ("alpha", "prior") else {}
            variants = (objective | {setting: _literal(value)} for value in match[2].split(","))
            requests.setdefault((setting, ""), []).extend(variants)
        elif slug(text) in usual:
            requests.setdefault(usual[slug(text)], [])
        elif slug(text) in (PLAIN, "likelihood"):
            requests["objective", PLAIN] = [{}]
        elif re.fullmatch(r"[\w -]*", text) and text not in OBJECTIVES:
            names = ", ".join(dict.fromkeys([PLAIN, *usual, *OBJECTIVES]))
            raise InputError(f"--controls {text!r}: must be one of {names}, SETTING=X,Y or FILE.py:NAME")
        else:
            config = Config(objective=text)
            variant = {name: getattr(config, name) for name in (*LOSSES, "alpha", "prior")}
            requests.setdefault(("objective", " + ".join(config.methods.values()) or PLAIN), []).append(
                variant
            )
    return requests


def _literal(text: str) -> Any:
    try:
        value = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        return text
    return value if isinstance(value, int | float | None) else text


def _trials(
    candidate: list[Config], dropped: set[str], setting: str, variants: list[Json]
) -> Iterator[Config]:
    """In each of the candidate's conditions, as many trials as it has there, unless variants are given."""
    # Cross-entropy has two spellings. With the candidate's, a run that both need is trained once.
    spelling = next(
        (trial.objective for trial in candidate if "objective" not in trial.methods), "likelihood"
    )
    plain: Json = {name: getattr(Config, name) for name in (*dropped, "prior")} | {
        "objective": spelling,
        "alpha": 1,
    }

    def varied(trial: Config, variant: Json) -> Config:
        return dataclasses.replace(trial, **plain | variant)

    if len(variants) == 1 and setting != "learning_rate":  # it has no strength to tune
        rates = defaultdict(list)
        for trial in candidate:
            rates[varied(trial, variants[0] | {"learning_rate": None})].append(trial.learning_rate or 0)
        for base, tried in rates.items():
            yield from (dataclasses.replace(base, learning_rate=rate) for rate in _rates(tried))
    elif variants:
        for base in dict.fromkeys(varied(trial, {}) for trial in candidate):
            yield from (varied(base, variant) for variant in variants)
    else:
        _, low, high = next(each for each in CONTROLS.values() if each.setting == setting)
        for base, count in Counter(varied(trial, {setting: 0}) for trial in candidate).items():
            scale = _DECOUPLED if (setting, base.optimizer) == ("weight_decay", "adamw") else 1
            # The middles of equal steps, so that one or two trials are not spent on the extremes.
            strengths = scale * np.geomspace(low, high, 2 * count + 1)[1::2]
            yield from (varied(base, {setting: strength}) for strength in _rounded(strengths))


def _rates(tried: list[float]) -> list[float]:
    """As many different step sizes: those tried, and others by turns above and below, up to tenfold.

    >>> _rates([0.03] * 4)
    [0.015, 0.03, 0.06, 0.12]
    """
    own = sorted(set(tried))
    below, above = (extra := len(tried) - len(own)) // 2, (extra + 1) // 2
    step = min(2, 10 ** (1 / max(above, 1)))
    lower, higher = own[0] / step ** np.arange(below, 0, -1), own[-1] * step ** np.arange(1, above + 1)
    return [*_rounded(lower), *own, *_rounded(higher)]


def _rounded(values: np.ndarray) -> list[float]:
    """To as few digits as keep them well apart."""
    digits = 2 if len(values) < 10 else 2 + len(str(len(values)))
    return [float(f"{value:.{digits}g}") for value in values]
