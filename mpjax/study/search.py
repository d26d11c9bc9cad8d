"""The one search that tunes every method: a walk to the best neighbour, in step size and in strength.

It is a pure function of the trials that have ended, so a resumed command and a report retrace it.
"""

import dataclasses
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mpjax._runs import names
from mpjax._runs.records import Json, flag
from mpjax.study.verdicts import choose, column
from mpjax.study.words import describe

_HALF_RUNG = 1.4  # about √2, in few digits
_LOWEST_RUNG = -4  # of a strength. It stands for 0, which is the only end that a strength has below.
_FRACTIONS = ("dropout", "label_smoothing", "gamma")  # they end at 1, so their odds go up the ladder
_WIDEST = 10  # rungs from its start, to which a search widens while nothing learns
_NO_BETTER_THAN_CHANCE = 0.99  # times the NLL of guessing by the class frequencies


class Start(NamedTuple):
    """A setting from which a search sets out."""

    settings: Json
    label: str  # what tells it from its method's other starts
    flags: list[str]  # of `mpjax train`, for the settings that neither the search nor the replicate gives
    digest: str  # of those same settings


class Method(NamedTuple):
    """The candidate or a control. The search tries all its starts, and moves its `strengths` too."""

    name: str
    starts: list[Start]
    strengths: list[str]  # names of settings


class Replicate(NamedTuple):
    """One draw of a data set's splits, and one seed for the weights and the order."""

    number: int
    settings: Json  # the data, the seeds and the validation fraction
    fingerprint: str
    sizes: dict[str, int]
    overlap: float  # test examples ÷ the rest, or 0 if the test split is not redrawn
    chance_nll: float  # of guessing the validation labels by their frequencies
    caveat: str = ""  # on what the test scores mean


class Point(NamedTuple):
    """A trial, as rungs above one of its method's starts."""

    start: int
    strengths: tuple[int, ...]
    step_size: float = 0


class Progress(NamedTuple):
    points: dict[str, Point]  # the trials so far, by key
    waiting: list[str]  # those of them that have to end before the search can go on
    cut_short: list[str]  # the metrics in which the cap stopped it


@dataclasses.dataclass(frozen=True)
class Search:
    """The tuning of one method on one replicate, for each metric, in at most `cap` trials."""

    method: Method
    replicate: Replicate
    metrics: Sequence[str]
    cap: int

    def progress(self, rows: Mapping[str, Json]) -> Progress:
        """How far the search comes with the trials in `rows`, which are by key."""
        points: dict[str, Point] = {}
        unmoved = (0,) * len(self.method.strengths)
        wanted = self._by_key([Point(start, unmoved) for start in range(len(self.method.starts))])
        wishes = dict.fromkeys(self.metrics, wanted)
        while wanted and len(points) < self.cap:
            wave = list(wanted)[: self.cap - len(points)]
            points |= {key: wanted[key] for key in wave}
            if waiting := [key for key in wave if key not in rows]:
                return Progress(points, waiting, [])
            wishes = {metric: self._wanted(metric, points, rows) for metric in self.metrics}
            wanted = {key: point for wish in wishes.values() for key, point in wish.items()}
        lost = any(rows[key]["status"] == "out of memory" for key in points)
        return Progress(points, [], [metric for metric in self.metrics if wishes[metric] or lost])

    def settings(self, point: Point) -> Json:
        """The settings that the trial adds to its start."""
        return self.replicate.settings | self._tuned(point)

    def best(self, points: dict[str, Point], rows: Mapping[str, Json], metric: str) -> str:
        """The key of the best of these trials."""
        trials = [rows[key] | self._tuned(point) for key, point in points.items()]
        return list(points)[choose(trials, metric)]

    def describe(self, point: Point) -> Json:
        """The trial's row in the table, but for its outcome."""
        start, settings = self.method.starts[point.start], self.settings(point)
        strengths = {name: settings[name] for name in self.method.strengths}
        flags = [word for name, value in settings.items() for word in (flag(name), str(value))]
        return (
            start.settings
            | settings
            | {
                "replicate": self.replicate.number,
                "method": self.method.name,
                "setting": ", ".join(filter(None, [start.label, describe(strengths)])),
                "command": shlex.join(["mpjax", "train", *start.flags, *flags]),
                "overlap": self.replicate.overlap,
            }
            | {f"{split}_examples": size for split, size in self.replicate.sizes.items()}
            | ({"caveat": self.replicate.caveat} if self.replicate.caveat else {})
        )

    def _wanted(self, metric: str, points: dict[str, Point], rows: Mapping[str, Json]) -> dict[str, Point]:
        """The nearest untried neighbours of the best trial so far."""
        if metric == "ece" and (for_nll := self._wanted("nll", points, rows)):
            return for_nll  # ECE chooses only among trials near the best NLL
        for neighbours in self._neighbours(metric, points, rows):
            untried = {key: point for key, point in self._by_key(neighbours).items() if key not in points}
            if untried:
                return untried
        return {}

    def _neighbours(
        self, metric: str, points: dict[str, Point], rows: Mapping[str, Json]
    ) -> Iterator[list[Point]]:
        on_ladder = {key: point for key, point in points.items() if point.step_size % 1 == 0}
        best, starts = points[self.best(on_ladder, rows, metric)], range(len(self.method.starts))
        yield _step_sizes(best, 1)
        yield [best._replace(start=start) for start in starts]
        for start in starts:  # each may need a step size of its own
            if own := {key: point for key, point in on_ladder.items() if point.start == start}:
                yield _step_sizes(points[self.best(own, rows, metric)], 1)
        for index, rung in enumerate(best.strengths):
            before, after = best.strengths[:index], best.strengths[index + 1 :]
            yield [best._replace(strengths=(*before, rung + move, *after)) for move in (-1, 1)]
        yield _step_sizes(best, 2)  # noise can make one rung look like a peak
        least_nll = min(rows[key].get(column("validation", "nll"), math.inf) for key in points)
        if least_nll >= _NO_BETTER_THAN_CHANCE * self.replicate.chance_nll:
            # Among dead or unmoved networks, the best one points nowhere.
            rungs = [point.step_size for point in on_ladder.values()]
            ends = min(rungs) - 1, max(rungs) + 1
            yield [best._replace(step_size=end) for end in ends if abs(end) <= _WIDEST]
        yield _step_sizes(best, 0.5)  # or a multiple of a loss would gain by falling between another's rungs

    def _by_key(self, points: list[Point]) -> dict[str, Point]:
        """A key is the same for the same run, in any comparison."""
        keyed: dict[str, Point] = {}
        for point in points:
            start, seed = self.method.starts[point.start], self.replicate.settings["seed"]
            run = [self.replicate.fingerprint, seed, start.digest, self._tuned(point)]
            keyed.setdefault(names.digest(run, digits=16), point)
        return keyed

    def _tuned(self, point: Point) -> Json:
        start, (rung, half) = self.method.starts[point.start].settings, divmod(point.step_size, 1)
        step_size = start["learning_rate"] * 2**rung * (_HALF_RUNG if half else 1)
        tuned: Json = {"learning_rate": float(f"{step_size:.12g}")}
        for name, rungs in zip(self.method.strengths, point.strengths, strict=True):
            tuned[name] = _moved(name, start[name], rungs)
        return tuned


def _moved(setting: str, start: Any, rungs: int) -> float | str:
    """The strength of an objective is its one option, as in `gce(gamma=0.7)`."""
    if setting != "objective":
        return strength_at(rungs, start, is_fraction=setting in _FRACTIONS)
    function, option, value, _ = re.split(r"[(=)]", start)
    return f"{function}({option}={_moved(option, float(value), rungs):g})"


def _step_sizes(point: Point, rungs: float) -> list[Point]:
    return [point._replace(step_size=point.step_size + move) for move in (-rungs, rungs)]


def strength_at(rung: int, start: float, *, is_fraction: bool) -> float:
    """A strength on a ladder with two rungs to a factor of ten.

    >>> [strength_at(rung, 0.001, is_fraction=False) for rung in (-4, -1, 0, 1, 2)]
    [0.0, 0.00032, 0.001, 0.0032, 0.01]
    >>> [strength_at(rung, 0.1, is_fraction=True) for rung in (-1, 0, 1, 2, 99)]
    [0.034, 0.1, 0.26, 0.53, 0.99]
    """
    if rung <= _LOWEST_RUNG:
        return 0.0
    factor = 10 ** (rung / 2)
    if not is_fraction:
        return float(f"{start * factor:.2g}")
    odds = factor * start / (1 - start)
    return min(float(f"{odds / (1 + odds):.2g}"), 0.99)
