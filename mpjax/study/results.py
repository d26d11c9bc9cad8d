"""Runs grouped by their data, then into settings, which differ only in the seed, and into methods."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from mpjax._runs.names import local
from mpjax._runs.records import LOSSES, Json
from mpjax.study import plans
from mpjax.study.plans import CONTROLS, PLAIN, Plan
from mpjax.study.runs import NEUTRAL, Bins, Function, Outcome, read_runs

_NAMES = {"alpha": "α =", "focal_gamma": "focal γ =", "hidden_alpha": "hidden α =", "objective": ""}
_OF_A_METHOD = ["objective", *(name for name in NEUTRAL if name != "body_rate_factor")]  # in a label's order
# Data is known by its fingerprint, and the weights that a run starts from by their origin.
_NO_PART_OF_A_SETTING = ("data", "label_column", "init_from", "seed", "log_test", "curve_size")
_PRECEDENCE = ("finished", "diverged", "out of memory", "unfinished")


class Setting(NamedTuple):
    """Runs that differ only in the seed. `finished` is by seed; `incomplete` runs enter no mean."""

    label: str
    method: str
    values: Json
    conditions: Json  # the values in effect that are no part of any method, such as the learning rate
    finished: dict[int, Outcome]
    incomplete: list[Outcome]

    @property
    def runs(self) -> list[Outcome]:
        return [*self.finished.values(), *self.incomplete]

    def on_seeds(self, seeds: Collection[int]) -> "Setting":
        return self._replace(
            finished={seed: run for seed, run in self.finished.items() if seed in seeds},
            incomplete=[run for run in self.incomplete if run.seed in seeds],
        )

    def sound(self, readout: str) -> "Setting":
        """Without the runs that have no such readout: a temperature at its limit gives an absurd NLL."""
        fitted = readout == "temperature"
        return self._replace(
            finished={seed: run for seed, run in self.finished.items() if not (fitted and run.at_limit)}
        )

    def scores(self, readout: str, split: str, score: str) -> np.ndarray:
        """A value for each finished run, in the order of the seeds; NaN for a run that lacks the score."""
        return np.array([run.scores.get((readout, split, score), np.nan) for run in self.finished.values()])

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
    settings: list[Setting]  # cross-entropy's first
    methods: dict[str, list[Setting]]  # under a plan, its methods and those of their trials that have begun
    plan: Plan | None

    @property
    def runs(self) -> list[Outcome]:
        return [run for setting in self.settings for run in setting.runs]


class Results(NamedTuple):
    groups: list[Group]
    duplicates: list[tuple[Outcome, Outcome]]  # a run that is not counted, and the one that is in its place
    damaged: dict[str, str]  # the cause, by folder


def load(study: str | os.PathLike) -> Results:
    """Read every run at or below `study`. Raises `InputError` if there is none."""
    runs, damaged = read_runs(local(study))
    plan = plans.read(local(study))
    kept: dict[tuple[str, str, int], Outcome] = {}
    by_data, duplicates = defaultdict(list), []
    for run in sorted(runs, key=_precedence):
        first = kept.setdefault((run.fingerprint, _identity(run), run.seed), run)
        if first is run:
            by_data[run.fingerprint].append(run)
        else:
            duplicates.append((run, first))
    groups = [_planned(_group(members), plan, runs) for members in by_data.values()]
    groups.sort(key=lambda group: (group.sizes["train"], group.fingerprint))
    return Results(groups, duplicates, damaged)


def describe(values: Json) -> str:
    """
    >>> describe({"alpha": 4.0, "learning_rate": 0.01, "augment": False})
    'α = 4, learning rate 0.01, augment off'
    """
    words = (f"{_NAMES.get(name, name.replace('_', ' '))} {_word(value)}" for name, value in values.items())
    return ", ".join(map(str.lstrip, words))


def seeds(numbers: Iterable[int]) -> str:
    names = [str(number) for number in numbers]
    return ("seed " if len(names) == 1 else "seeds ") + ", ".join(names)


def in_effect(values: Json) -> Json:
    return {name: value for name, value in values.items() if name not in NEUTRAL or value != NEUTRAL[name]}


def _precedence(run: Outcome) -> tuple:
    return _PRECEDENCE.index(run.status), -run.epochs_done, -len(run.curves), run.folder


def _word(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:.12g}" if isinstance(value, float) else "none" if value is None else str(value)


def _values(run: Outcome) -> Json:
    """The likelihood is the intersection at α = 1 with no prior, so α and the prior tell those two apart."""
    values = {name: run.settings.get(name) for name in (*_OF_A_METHOD, *run.settings)}
    if values["objective"] == "likelihood":
        values |= {"alpha": NEUTRAL["alpha"], "prior": NEUTRAL["prior"]}
    if not values["hidden_weight"]:
        values["hidden_alpha"] = NEUTRAL["hidden_alpha"]
    unused = ["step_epochs", "step_factor"] if values.get("schedule") in ("cosine", "linear") else []
    if values["objective"] in (None, "likelihood", "intersection"):
        unused.append("objective")
    return {name: values[name] for name in values if name not in (*_NO_PART_OF_A_SETTING, *unused)}


def _identity(run: Outcome) -> str:
    """A folder from before a setting existed equals one that leaves it off."""
    return json.dumps({name: value for name, value in _values(run).items() if value}, sort_keys=True)


def _group(runs: list[Outcome]) -> Group:
    by_setting = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        by_setting[_identity(run)].append(run)
    values = _with_telling_digests([_values(members[0]) for members in by_setting.values()])
    shared = {
        name: value
        for name, value in values[0].items()
        if all((value or None) == (other.get(name) or None) for other in values)
    }
    switches = {*_OF_A_METHOD, *(name for run in runs for name in run.methods)}
    found = zip(by_setting.values(), values, strict=True)
    settings = sorted((_setting(members, each, shared, switches) for members, each in found), key=_order)
    methods = defaultdict(list)
    for setting in settings:
        methods[setting.method].append(setting)
    return Group(runs[0].fingerprint, runs[0].sizes, shared, settings, dict(methods), None)


def _with_telling_digests(settings: list[Json]) -> list[Json]:
    """A function's digest is shown only where two versions go by one name."""
    functions = [each for values in settings for each in values.values() if isinstance(each, Function)]
    versions = Counter(name for name, _ in {(each.name, each.digest) for each in functions})

    def shown(value: Any) -> Any:
        return (
            value._replace(digest=None) if isinstance(value, Function) and versions[value.name] < 2 else value
        )

    return [{name: shown(value) for name, value in values.items()} for values in settings]


def _setting(runs: list[Outcome], values: Json, shared: Json, switches: set[str]) -> Setting:
    # A regulariser that every run has is part of the control too, so it sets no method apart.
    own = [method for name, method in runs[0].methods.items() if name in LOSSES or name not in shared]
    active = {name: value for name, value in in_effect(values).items() if value or name not in switches}
    named = describe({name: active[name] for name in active if name in switches or name not in shared})
    label = named if own else ", ".join(filter(None, [PLAIN, named]))
    conditions = {name: value for name, value in active.items() if value and name not in switches}
    finished = {run.seed: run for run in runs if run.status == "finished"}
    incomplete = [run for run in runs if run.status != "finished"]
    return Setting(label, " + ".join(own) or PLAIN, values, conditions, finished, incomplete)


def _planned(group: Group, plan: Plan | None, runs: list[Outcome]) -> Group:
    """If the plan is about this data, its methods take the place of those that the runs name."""
    if plan is None:
        return group
    settings = {_identity(setting.runs[0]): setting for setting in group.settings}
    found = {run.folder: settings[_identity(run)] for run in runs if run.fingerprint == group.fingerprint}
    methods = {
        name: [found[each] for each in trials if each in found] for name, trials in plan.trials.items()
    }
    return group._replace(methods=methods, plan=plan) if any(methods.values()) else group


def _order(setting: Setting) -> tuple:
    def sortable(value: Any) -> tuple:
        if isinstance(value, Function):
            return 0, value.name, [sortable(option) for option in value.options.values()], str(value)
        return (value, "") if isinstance(value, int | float) else (0, str(value))

    ranks = {PLAIN: -1} | {name: rank for rank, name in enumerate(CONTROLS, 1)}
    parts = [(ranks.get(name, 0), name) for name in setting.method.split(" + ")]
    conditions = [
        sortable(setting.values[name]) for name in sorted(setting.values.keys() - set(_OF_A_METHOD))
    ]
    return parts, conditions, [sortable(value) for value in setting.values.values()]
