"""Choosing a setting on validation data, and setting it beside the control on test data."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from mpjax.study.results import CONTROL, Group, Setting

CONFIDENCE = 0.95


class Choice(NamedTuple):
    setting: Setting  # with all of its seeds
    seeds: list[int]  # those that the choice was made on
    candidates: int


class Difference(NamedTuple):
    """A mean of paired differences and its t-interval, which one pair does not have."""

    mean: float
    interval: tuple[float, float] | None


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
    best = min(candidates, key=lambda each: each.on_seeds(seeds).scores(readout, "validation", "nll").mean())
    return Choice(best, seeds, len(candidates))


def choose_control(group: Group, readout: str) -> Choice | None:
    return choose(group.methods.get(CONTROL, []), readout)


def compare(method: Setting, control: Setting, readout: str, control_readout: str) -> Comparison | None:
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


def _shared_seeds(settings: list[Setting]) -> list[int]:
    return sorted(set.intersection(*(set(each.finished) for each in settings))) if settings else []
