"""The one search that tunes every method: a walk to the best neighbour, in step size and in strength.

Each takes values from a geometric sequence, whose terms are called *rungs*. From one rung to the next, the
step size doubles and a strength grows √10 times.
The search is a pure function of the trials that have ended, so a resumed command and a report retrace it.
"""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mpjax._metrics import METRICS
from mpjax._runs import names
from mpjax._runs.records import Json, flag
from mpjax.study.formatting import describe
from mpjax.study.verdicts import best_index, score_column

_HALF_RUNG = 1.4  # about √2, in few digits
_ZERO_RUNG = -4  # from here down, a strength is 0
_FRACTIONS = ("dropout", "label_smoothing", "gamma")  # these stay below 1, so their odds are moved
_MAX_FRACTION = 0.99
_FARTHEST_RUNG = 10  # to which a search widens while nothing learns
_NO_BETTER_THAN_CHANCE = 0.99  # times the NLL of guessing by the class frequencies


@dataclass(frozen=True)
class Start:
    """One of the configs from which a method's search sets out, in a form that needs no trainer to read."""

    settings: Json
    label: str  # what tells it from the method's other starts
    flags: list[str]  # of `mpjax train`, for the settings that neither the search nor the replicate gives
    digest: str  # of those same settings
    config: Any = field(default=None, compare=False)  # the `Config` itself, which the plan's file leaves out


@dataclass(frozen=True)
class Method:
    """The candidate or a control."""

    name: str
    starts: list[Start]
    strengths: list[str]  # the settings that the search moves, beside the step size


@dataclass(frozen=True)
class Replicate:
    """One draw of a data set's splits, and one seed for the weights and the order."""

    number: int
    settings: Json  # the data, the seeds and the validation fraction
    fingerprint: str
    sizes: dict[str, int]
    overlap: float  # test examples ÷ the rest, or 0 if the test split is not redrawn
    chance_nll: float  # of guessing the validation labels by their frequencies
    caveat: str = ""  # on what the test scores mean


class Point(NamedTuple):
    """Where a trial lies: the index of a start, and how many rungs above that start each tuned setting is."""

    start: int
    strength_rungs: tuple[int, ...]
    step_rung: float = 0


Points = dict[str, Point]  # by the trial's key
Outcomes = Mapping[str, Json]  # the status and scores of each trial that has ended, by its key


class Progress(NamedTuple):
    points: Points  # the trials so far
    waiting: list[str]  # the keys of those that have to end before the search can go on
    cut_short: list[str]  # the metrics in which the cap, or a lack of memory, stopped it


@dataclass(frozen=True)
class Search:
    """The tuning of one method on one replicate, for each metric, in at most `cap` trials."""

    method: Method
    replicate: Replicate
    metrics: Sequence[str]
    cap: int

    def progress(self, outcomes: Outcomes) -> Progress:
        """Retrace the search until it ends, or needs a trial that has no outcome yet."""
        points: Points = {}
        at_start = (0,) * len(self.method.strengths)
        wanted = self._by_key([Point(start, at_start) for start in range(len(self.method.starts))])
        unsettled = list(self.metrics)
        while wanted and len(points) < self.cap:
            affordable = list(wanted)[: self.cap - len(points)]
            points |= {key: wanted[key] for key in affordable}
            waiting = [key for key in affordable if key not in outcomes]
            if waiting:
                return Progress(points, waiting, cut_short=[])
            wanted, unsettled = {}, []
            for metric in self.metrics:
                untried = self._next_points(points, outcomes, metric)
                if untried:
                    wanted |= untried
                    unsettled.append(metric)
        if any(outcomes[key]["status"] == "out of memory" for key in points):
            unsettled = list(self.metrics)
        return Progress(points, waiting=[], cut_short=unsettled)

    def best_key(self, points: Points, outcomes: Outcomes, metric: str) -> str:
        trials = [outcomes[key] | self._tuned_settings(point) for key, point in points.items()]
        return list(points)[best_index(trials, metric)]

    def settings(self, point: Point) -> Json:
        """Return the settings that the trial adds to its start."""
        return self.replicate.settings | self._tuned_settings(point)

    def row(self, point: Point) -> Json:
        """Return the trial's row in the table, without its outcome."""
        start, settings = self.method.starts[point.start], self.settings(point)
        strengths = describe({name: settings[name] for name in self.method.strengths})
        flags = [word for name, value in settings.items() for word in (flag(name), str(value))]
        row = start.settings | settings
        row["replicate"] = self.replicate.number
        row["method"] = self.method.name
        row["setting"] = ", ".join(filter(None, [start.label, strengths]))
        row["command"] = shlex.join(["mpjax", "train", *start.flags, *flags])
        row["overlap"] = self.replicate.overlap
        row |= {f"{split}_examples": size for split, size in self.replicate.sizes.items()}
        if self.replicate.caveat:
            row["caveat"] = self.replicate.caveat
        return row

    def _next_points(self, points: Points, outcomes: Outcomes, metric: str) -> Points:
        """Return the nearest untried neighbours of the best trial so far."""
        if METRICS[metric].needs_low_nll:  # it chooses near the best NLL, so that is searched first
            untried = self._next_points(points, outcomes, "nll")
            if untried:
                return untried
        for neighbours in self._neighbours(points, outcomes, metric):
            untried = {key: point for key, point in self._by_key(neighbours).items() if key not in points}
            if untried:
                return untried
        return {}

    def _neighbours(self, points: Points, outcomes: Outcomes, metric: str) -> Iterator[list[Point]]:
        """Yield groups of the best trial's neighbours, in the order in which they are tried."""
        on_whole_rungs = {key: point for key, point in points.items() if point.step_rung % 1 == 0}
        best = points[self.best_key(on_whole_rungs, outcomes, metric)]
        starts = range(len(self.method.starts))
        yield _step_size_neighbours(best, rungs=1)
        yield [best._replace(start=start) for start in starts]
        for start in starts:  # each may need a step size of its own
            of_start = {key: point for key, point in on_whole_rungs.items() if point.start == start}
            if of_start:
                yield _step_size_neighbours(points[self.best_key(of_start, outcomes, metric)], rungs=1)
        for index, rung in enumerate(best.strength_rungs):
            before, after = best.strength_rungs[:index], best.strength_rungs[index + 1 :]
            yield [best._replace(strength_rungs=(*before, rung + move, *after)) for move in (-1, 1)]
        yield _step_size_neighbours(best, rungs=2)  # noise can make one rung look like a peak
        least_nll = min(outcomes[key].get(score_column("validation", "nll"), math.inf) for key in points)
        if least_nll >= _NO_BETTER_THAN_CHANCE * self.replicate.chance_nll:
            # Nothing has learnt, so the best trial shows no direction. Widen both ways.
            rungs = [point.step_rung for point in on_whole_rungs.values()]
            ends = min(rungs) - 1, max(rungs) + 1
            yield [best._replace(step_rung=end) for end in ends if abs(end) <= _FARTHEST_RUNG]
        # Without half rungs, a multiple of a loss could gain by falling between the plain loss's rungs.
        yield _step_size_neighbours(best, rungs=0.5)

    def _by_key(self, points: list[Point]) -> Points:
        """Give each point its key, which is the same for the same run in any comparison."""
        keyed: Points = {}
        for point in points:
            start, seed = self.method.starts[point.start], self.replicate.settings["seed"]
            run = [self.replicate.fingerprint, seed, start.digest, self._tuned_settings(point)]
            keyed.setdefault(names.digest(run, digits=16), point)
        return keyed

    def _tuned_settings(self, point: Point) -> Json:
        start = self.method.starts[point.start].settings
        whole_rungs, half_rung = divmod(point.step_rung, 1)
        step_size = start["learning_rate"] * 2**whole_rungs * (_HALF_RUNG if half_rung else 1)
        tuned: Json = {"learning_rate": float(f"{step_size:.12g}")}
        for name, rung in zip(self.method.strengths, point.strength_rungs, strict=True):
            if name == "objective":  # its strength is its one option, as in gce(gamma=0.7)
                function, option, value, _ = re.split(r"[(=)]", start[name])
                tuned[name] = f"{function}({option}={strength_at(rung, option, float(value)):g})"
            else:
                tuned[name] = strength_at(rung, name, start[name])
        return tuned


def _step_size_neighbours(point: Point, rungs: float) -> list[Point]:
    return [point._replace(step_rung=point.step_rung + move) for move in (-rungs, rungs)]


def strength_at(rung: int, name: str, start: float) -> float:
    """Return the strength `name` so many rungs above `start`, to two digits.

    >>> [strength_at(rung, "weight_decay", 0.001) for rung in (-4, -1, 0, 1, 2)]
    [0.0, 0.00032, 0.001, 0.0032, 0.01]
    >>> [strength_at(rung, "dropout", 0.1) for rung in (-1, 0, 1, 2, 99)]
    [0.034, 0.1, 0.26, 0.53, 0.99]
    """
    if rung <= _ZERO_RUNG:
        return 0.0
    factor = 10 ** (rung / 2)
    if name not in _FRACTIONS or start >= 1:
        return float(f"{start * factor:.2g}")
    odds = factor * start / (1 - start)
    return min(float(f"{odds / (1 + odds):.2g}"), _MAX_FRACTION)
