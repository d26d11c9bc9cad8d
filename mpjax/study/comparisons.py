"""Choosing a setting on validation data, and setting it beside the control on test data."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from mpjax.study.results import Group, Setting

CONFIDENCE = 0.95


class Choice(NamedTuple):
    setting: Setting  # on the seeds that it is scored on
    seeds: list[int]  # those that the choice was made on
    candidates: int


class Difference(NamedTuple):
    """A mean of paired differences and its t-interval, which one pair does not have."""

    mean: float
    interval: tuple[float, float] | None

    @property
    def sign(self) -> int:
        """0 unless the whole interval lies on one side."""
        return (self.interval[0] > 0) - (self.interval[1] < 0) if self.interval else 0


class Comparison(NamedTuple):
    """Test scores of `method` minus those of `control`, over the seeds that both have finished."""

    method: Setting  # both on those seeds alone
    control: Setting
    accuracy: Difference
    nll: Difference


def choose(candidates: Iterable[Setting], readout: str) -> Choice | None:
    """The setting of least validation NLL under `readout`, on the seeds that all candidates have finished.

    A setting with no finished run is no candidate, a lone candidate needs no validation data, and a tie goes
    to the first. None if there is no candidate, no shared seed or no validation data to choose by.
    """
    candidates = [setting for setting in candidates if setting.finished]
    runs = [run for setting in candidates for run in setting.finished.values()]
    if len({run.fingerprint for run in runs}) > 1:
        raise ValueError("the candidates were run on different data")
    seeds = _shared_seeds(candidates)
    if len(candidates) == 1:
        return Choice(candidates[0], seeds, 1)
    if not seeds or not runs[0].sizes["validation"]:
        return None
    best = min(candidates, key=lambda each: _validation_nll(each, seeds, readout))
    return Choice(best, seeds, len(candidates))


def winners(group: Group, readout: str) -> dict[str, Choice]:
    """The choice of each method that has one. A plan chooses once, by its own rule, and scores afresh."""
    if (plan := group.plan) is None:
        choices = {name: choose(trials, readout) for name, trials in group.methods.items()}
        return {name: choice for name, choice in choices.items() if choice}
    found = {}
    for name, trials in {} if trials_left(group) else group.methods.items():
        sound = [trial for trial in trials if trial.finished.keys() >= set(plan.tuning_seeds)]
        if sound:
            best = min(sound, key=lambda each: _validation_nll(each, plan.tuning_seeds, "temperature"))
            found[name] = Choice(best.on_seeds(plan.fresh_seeds), plan.tuning_seeds, len(trials))
    return found


def trials_left(group: Group) -> int:
    """How many of a plan's tuning runs have neither finished nor failed."""
    if (plan := group.plan) is None:
        return 0
    ended = sum(
        _ended(trial.on_seeds(plan.tuning_seeds)) for each in group.methods.values() for trial in each
    )
    return sum(map(len, plan.trials.values())) * len(plan.tuning_seeds) - ended


def runs_left(group: Group) -> int:
    """The same for the whole plan. It ends early if every trial of its candidate has failed."""
    if (plan := group.plan) is None:
        return 0
    if left := trials_left(group):
        return left + len(plan.trials) * len(plan.fresh_seeds)
    chosen = winners(group, "temperature")
    if next(iter(plan.trials)) not in chosen:
        return 0
    return sum(len(plan.fresh_seeds) - _ended(choice.setting) for choice in chosen.values())


def pair(method: Setting, control: Setting, readout: str, control_readout: str) -> Comparison | None:
    """Pair two settings by seed, each under its own readout. None if they share no finished seed."""
    seeds = _shared_seeds([method, control])
    if not seeds:
        return None
    method, control = method.on_seeds(seeds), control.on_seeds(seeds)
    if method.finished[seeds[0]].fingerprint != control.finished[seeds[0]].fingerprint:
        raise ValueError("the two settings were run on different data")
    differences = (
        mean_difference(method.scores(readout, "test", name) - control.scores(control_readout, "test", name))
        for name in ("accuracy", "nll")
    )
    return Comparison(method, control, *differences)


def mean_difference(differences: np.ndarray) -> Difference:
    mean, count = float(differences.mean()), len(differences)
    if count < 2:
        return Difference(mean, None)
    margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * differences.std(ddof=1) / math.sqrt(count))
    return Difference(mean, (mean - margin, mean + margin))


def _validation_nll(setting: Setting, seeds: list[int], readout: str) -> float:
    return setting.on_seeds(seeds).scores(readout, "validation", "nll").mean()


def _ended(setting: Setting) -> int:
    return sum(run.status != "unfinished" for run in setting.runs)


def _shared_seeds(settings: list[Setting]) -> list[int]:
    return sorted(set.intersection(*(set(each.finished) for each in settings))) if settings else []
