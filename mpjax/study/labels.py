"""The method and the setting of each of a sweep's runs. A *setting* is runs that differ only in seed."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from mpjax._runs.calls import Call
from mpjax._runs.folder import STATUSES
from mpjax._runs.recipe import FILE_SETTINGS, LOG_SETTINGS, LOSSES, METHODS, ROLES, SETTINGS, Recipe
from mpjax._runs.records import DIGITS, Json
from mpjax.study.names import CROSS_ENTROPY, describe

_PLAIN = Recipe(alpha=1.0).settings  # cross-entropy
_OF_METHOD = [name for name in SETTINGS if name in ("objective", "alpha", "prior", "hidden_alpha", *METHODS)]
_OFF = {name: _PLAIN[name] for name in (*_OF_METHOD, "body_rate_factor")}  # where a setting does nothing


def labelled(runs: list[Json]) -> Iterator[Json]:
    """Yield runs on the same data, cross-entropy first. Of two copies, the one that got further counts."""
    by_setting, versions = defaultdict(list), defaultdict(list)
    for run in sorted(runs, key=_seed_then_progress):
        by_setting[tuple(effective_settings(run["recipe"]).items())].append(run)
    for settings in map(dict, by_setting):
        versions[tuple(_without_digests(settings).items())].append(settings)
    shared = shared_settings(group[0]["recipe"] for group in by_setting.values())
    for group in sorted(by_setting.values(), key=lambda group: _method_then_values(group[0]["recipe"])):
        recipe = group[0]["recipe"]
        twins = versions[tuple(_without_digests(effective_settings(recipe)).items())]
        labels = _labels(recipe, shared, twins)
        counted: dict[int, Json] = {}  # by seed
        for run in group:
            original = counted.setdefault(run["seed"], run)
            if original is run:
                yield run | labels | {"purpose": "scores"}
            else:
                yield run | labels | {"status": "duplicate", "note": f"of {original['folder']}"}


def effective_settings(recipe: Recipe) -> Json:
    """Return the settings that bear on what the run learns, with one spelling for cross-entropy."""
    settings = {name: getattr(recipe, name) for name in (*_OF_METHOD, *SETTINGS)}
    settings["origin"] = recipe.origin or None  # by which the weights of `init_from` are known
    if recipe.objective == Call("likelihood"):
        settings |= {name: _OFF[name] for name in ("objective", "alpha", "prior")}
    if not recipe.hidden_weight:
        settings["hidden_alpha"] = _OFF["hidden_alpha"]
    idle = [*FILE_SETTINGS, *LOG_SETTINGS, "seed"]
    if recipe.schedule in ("cosine", "linear"):
        idle += ["step_epochs", "step_factor"]
    return {name: value for name, value in settings.items() if name not in idle}


def shared_settings(recipes: Iterable[Recipe]) -> Json:
    first, *others = (_without_digests(effective_settings(recipe)) for recipe in recipes)
    return {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}


def turned_on(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if name not in _OFF or value != _OFF[name]}


def _labels(recipe: Recipe, shared: Json, twins: list[Json]) -> Json:
    """Return the method, and a label that tells the setting from the others. `twins` differ only in code."""
    shown = {}
    for name, value in turned_on(effective_settings(recipe)).items():
        if name in ROLES and any(twin[name] != value for twin in twins):
            shown[name] = f"{value} @{value.digest[:DIGITS]}" if value.digest else value
        elif name in _OF_METHOD or name not in shared:
            shown[name] = value
    # A regulariser that every run has is part of the control too, so it sets no method apart.
    methods = [title for name, title in recipe.methods.items() if name in LOSSES or name not in shared]
    if methods:
        return {"method": " + ".join(methods), "setting": describe(shown)}
    label = f"{CROSS_ENTROPY}, {describe(shown)}" if shown else CROSS_ENTROPY
    return {"method": CROSS_ENTROPY, "setting": label}


def _without_digests(settings: Json) -> Json:
    """Know functions by name and options: the digest of unchanged code may vary with the batch size."""
    return settings | {role: dataclasses.replace(settings[role], digest=None) for role in ROLES}


def _seed_then_progress(run: Json) -> tuple:
    progress = STATUSES.index(run["status"]), -run["epochs_done"], -len(run["history"].curves)
    return run["seed"], progress, run["folder"]


def _method_then_values(recipe: Recipe) -> tuple:
    methods, settings = list(recipe.methods.values()), effective_settings(recipe)
    conditions = sorted(settings.keys() - set(_OF_METHOD))
    return len(methods), methods, [_sort_key(settings[name]) for name in (*conditions, *_OF_METHOD)]


def _sort_key(value: Any) -> tuple:
    """Return a number and a text by which any values can be sorted together; then a function's options."""
    if isinstance(value, Call):
        return 0, value.name, [_sort_key(option) for option in value.options.values()], value.identity
    return (value, "") if isinstance(value, int | float) else (0, str(value))
