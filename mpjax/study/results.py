"""Runs grouped by their data, then into settings, which differ only in the seed, and into methods."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpjax._runs.records import Json
from mpjax.study.runs import NEUTRAL, Bins, Run, read_runs

CONTROL = "cross-entropy"

# The method that each of these settings turns on. A run's method is all of its own, as in "dropout + L2".
_LOSSES = {"alpha": "α", "prior": "α", "label_smoothing": "label smoothing", "focal_gamma": "focal loss"}
_REGULARISERS = {
    "hidden_weight": "hidden penalty",
    "activity_weight": "activity penalty",
    "dropout": "dropout",
    "weight_decay": "L2",
}
_METHODS = _LOSSES | _REGULARISERS
_METHOD_SETTINGS = [name for name in NEUTRAL if name in _METHODS or name == "hidden_alpha"]
_NAMES = {"alpha": "α =", "focal_gamma": "focal γ =", "hidden_alpha": "hidden α ="}
_NO_PART_OF_A_SETTING = ("data", "objective", "seed", "log_test", "curve_size")
_PRECEDENCE = ("finished", "diverged", "unfinished")


class Setting(NamedTuple):
    """Runs that differ only in the seed. `finished` is by seed; `incomplete` runs enter no mean."""

    label: str
    method: str
    values: Json
    finished: dict[int, Run]
    incomplete: list[Run]

    @property
    def conditions(self) -> Json:
        """The values that are no part of any method, such as the learning rate."""
        return {name: value for name, value in self.values.items() if name not in _METHOD_SETTINGS}

    def on_seeds(self, seeds: Collection[int]) -> "Setting":
        return self._replace(
            finished={seed: run for seed, run in self.finished.items() if seed in seeds},
            incomplete=[run for run in self.incomplete if run.seed in seeds],
        )

    def scores(self, readout: str, split: str, score: str) -> np.ndarray:
        """A value for each finished run, in the order of the seeds."""
        return np.array([run.scores[readout, split, score] for run in self.finished.values()])

    def reliability(self, readout: str) -> Bins:
        """The non-empty test bins of all finished runs, pooled as if their predictions were one set."""
        bins = [run.bins[readout] for run in self.finished.values()]
        counts, confidence, accuracy = np.array(bins).swapaxes(0, 1)
        total = counts.sum(0)
        used = total > 0
        means = ((counts * values).sum(0)[used] / total[used] for values in (confidence, accuracy))
        return Bins(total[used], *means)


class Group(NamedTuple):
    """The settings that were run on the same data and splits. Nothing is compared across groups."""

    fingerprint: str
    sizes: dict[str, int]
    shared: Json  # the values that all of its settings have
    settings: list[Setting]  # the control's first

    @property
    def runs(self) -> list[Run]:
        return [run for each in self.settings for run in (*each.finished.values(), *each.incomplete)]

    @property
    def methods(self) -> dict[str, list[Setting]]:
        methods = defaultdict(list)
        for setting in self.settings:
            methods[setting.method].append(setting)
        return dict(methods)


class Results(NamedTuple):
    groups: list[Group]
    duplicates: list[tuple[Run, Run]]  # a run that is not counted, and the one that is in its place
    damaged: dict[str, str]  # the cause, by folder


def load(study: str | os.PathLike) -> Results:
    """Read every run at or below `study`. Raises `InputError` if there is none."""
    runs, damaged = read_runs(Path(study).expanduser())
    kept: dict[tuple[str, str, int], Run] = {}
    by_data, duplicates = defaultdict(list), []
    for run in sorted(runs, key=_precedence):
        first = kept.setdefault((run.fingerprint, _identity(run), run.seed), run)
        if first is run:
            by_data[run.fingerprint].append(run)
        else:
            duplicates.append((run, first))
    groups = [_group(runs) for runs in by_data.values()]
    groups.sort(key=lambda group: (group.sizes["train"], group.fingerprint))
    return Results(groups, duplicates, damaged)


def describe(values: Json) -> str:
    """
    >>> describe({"alpha": 4.0, "learning_rate": 0.01, "augment": False})
    'α = 4, learning rate 0.01, augment off'
    """
    return ", ".join(f"{_NAMES.get(name, name.replace('_', ' '))} {_word(values[name])}" for name in values)


def in_effect(values: Json) -> Json:
    return {name: value for name, value in values.items() if name not in NEUTRAL or value != NEUTRAL[name]}


def _precedence(run: Run) -> tuple:
    return _PRECEDENCE.index(run.status), -run.epochs_done, -len(run.curves), run.folder


def _word(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.12g}" if isinstance(value, float) else "none" if value is None else str(value)


def _values(run: Run) -> Json:
    """Data is known by its fingerprint, and the likelihood is the intersection at α = 1 with no prior."""
    values = {name: run.settings[name] for name in (*_METHOD_SETTINGS, *run.settings)}
    if values.get("objective") == "likelihood":
        values |= {"alpha": NEUTRAL["alpha"], "prior": NEUTRAL["prior"]}
    if not values["hidden_weight"]:
        values["hidden_alpha"] = NEUTRAL["hidden_alpha"]
    unused = ("step_epochs", "step_factor") if values.get("schedule") == "cosine" else ()
    return {name: values[name] for name in values if name not in (*_NO_PART_OF_A_SETTING, *unused)}


def _identity(run: Run) -> str:
    return json.dumps(_values(run), sort_keys=True)


def _group(runs: list[Run]) -> Group:
    by_setting = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        by_setting[_identity(run)].append(run)
    first, *others = (_values(members[0]) for members in by_setting.values())
    shared = {name: first[name] for name in first if all(first[name] == other.get(name) for other in others)}
    settings = [_setting(members, shared) for members in by_setting.values()]
    return Group(runs[0].fingerprint, runs[0].sizes, shared, sorted(settings, key=_order))


def _setting(runs: list[Run], shared: Json) -> Setting:
    values = _values(runs[0])
    active = in_effect(values)
    # A regulariser that every run has is part of the control too, so it sets no method apart.
    own = [name for name in active if name in _LOSSES or (name in _REGULARISERS and name not in shared)]
    method = " + ".join(dict.fromkeys(_METHODS[name] for name in own))
    named = describe({name: active[name] for name in active if name in _METHODS or name not in shared})
    label = named if method else ", ".join(filter(None, [CONTROL, named]))
    finished = {run.seed: run for run in runs if run.status == "finished"}
    incomplete = [run for run in runs if run.status != "finished"]
    return Setting(label, method or CONTROL, values, finished, incomplete)


def _order(setting: Setting) -> tuple:
    def sortable(values: Iterable) -> list[tuple[float, str]]:
        return [(value, "") if isinstance(value, int | float) else (0, str(value)) for value in values]

    names = [CONTROL, "α", "L2", *_METHODS.values()]
    parts = [names.index(name) for name in setting.method.split(" + ")]
    conditions = (value for _, value in sorted(setting.conditions.items()))
    return parts, sortable(conditions), sortable(setting.values.values())
