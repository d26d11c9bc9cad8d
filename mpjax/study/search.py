"""The one search that tunes every method: a walk to the best neighbour, in step size and in strength.

Each takes values from a geometric sequence, whose terms are called *rungs*. From one rung to the next, the
step size doubles and a strength grows √10 times.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mpjax._metrics import METRICS
from mpjax._runs.recipe import Recipe
from mpjax._runs.records import Json
from mpjax.study.verdicts import best_index, score_column

_HALF_RUNG = 1.4  # about √2, in few digits
_ZERO_RUNG = -4  # from here down, a strength is 0
_MAX_FRACTION = 0.99
_FARTHEST_RUNG = 10  # to which a search widens while nothing learns
_NO_BETTER_THAN_CHANCE = 0.99  # times the NLL of guessing by the class frequencies


class Axis(NamedTuple):
    """A strength that the search moves: a setting, or the objective's one option."""

    setting: str
    is_fraction: bool = False  # it stays below 1, so its odds are moved
    option: tuple[str, float] | None = None  # its name, and the value to start from


class Point(NamedTuple):
    """Where a trial lies: the index of a start, and how many rungs above that start each tuned setting is."""

    start: int
    strength_rungs: tuple[int, ...]
    step_rung: float = 0


class Method(NamedTuple):
    """The candidate or a control: the recipes from which its search sets out, and the axes that it moves."""

    name: str
    starts: list[Recipe]
    axes: list[Axis]

    def recipe(self, point: Point) -> Recipe:
        return self.starts[point.start].replace(**self.tuned(point))

    def tuned(self, point: Point) -> Json:
        """Return the settings that the search has chosen at this point."""
        start = self.starts[point.start]
        whole_rungs, half_rung = divmod(point.step_rung, 1)
        step_size = start.learning_rate * 2**whole_rungs * (_HALF_RUNG if half_rung else 1)
        tuned: Json = {"learning_rate": float(f"{step_size:.12g}")}
        for axis, rung in zip(self.axes, point.strength_rungs, strict=True):
            name, first = axis.option or (axis.setting, getattr(start, axis.setting))
            strength = strength_at(rung, first, axis.is_fraction)
            tuned[axis.setting] = (
                start.objective.with_options(**{name: strength}) if axis.option else strength
            )
        return tuned


Rows = Mapping[
    Point, Json
]  # of the trials that have ended, in order: the status, the step size and the scores


def next_trials(method: Method, rows: Rows, metric: str, chance_nll: float) -> list[Point]:
    """Return the nearest untried neighbours of the best trial so far; none once the search has settled.

    `chance_nll` is that of guessing the validation labels by their frequencies.
    """
    if not rows:
        return [Point(start, (0,) * len(method.axes)) for start in range(len(method.starts))]
    if METRICS[metric].needs_low_nll:  # it chooses near the best NLL, so that is searched first
        untried = next_trials(method, rows, "nll", chance_nll)
        if untried:
            return untried
    tried = set(map(method.recipe, rows))  # two points may be one recipe, as where a strength ends
    for neighbours in _neighbours(method, rows, metric, chance_nll):
        untried = [point for point in neighbours if point not in rows and method.recipe(point) not in tried]
        if untried:
            return untried
    return []


def best_point(rows: Rows, metric: str) -> Point:
    return list(rows)[best_index(list(rows.values()), metric)]


def strength_at(rung: int, start: float, is_fraction: bool = False) -> float:
    """Return the strength so many rungs above `start`, to two digits.

    >>> [strength_at(rung, 0.001) for rung in (-4, -1, 0, 1, 2)]
    [0.0, 0.00032, 0.001, 0.0032, 0.01]
    >>> [strength_at(rung, 0.1, is_fraction=True) for rung in (-1, 0, 1, 2, 99)]
    [0.034, 0.1, 0.26, 0.53, 0.99]
    """
    if rung <= _ZERO_RUNG:
        return 0.0
    factor = 10 ** (rung / 2)
    if not is_fraction:
        return float(f"{start * factor:.2g}")
    odds = factor * start / (1 - start)
    return min(float(f"{odds / (1 + odds):.2g}"), _MAX_FRACTION)


def _neighbours(method: Method, rows: Rows, metric: str, chance_nll: float) -> Iterator[list[Point]]:
    """Yield groups of the best trial's neighbours, in the order in which they are tried."""
    on_whole_rungs = {point: row for point, row in rows.items() if point.step_rung % 1 == 0}
    best, starts = best_point(on_whole_rungs, metric), range(len(method.starts))
    yield _step_size_neighbours(best, rungs=1)
    yield [best._replace(start=start) for start in starts]
    for start in starts:  # each may need a step size of its own
        of_start = {point: row for point, row in on_whole_rungs.items() if point.start == start}
        if of_start:
            yield _step_size_neighbours(best_point(of_start, metric), rungs=1)
    for index, rung in enumerate(best.strength_rungs):
        before, after = best.strength_rungs[:index], best.strength_rungs[index + 1 :]
        yield [best._replace(strength_rungs=(*before, rung + move, *after)) for move in (-1, 1)]
    yield _step_size_neighbours(best, rungs=2)  # noise can make one rung look like a peak
    least_nll = min(row.get(score_column("validation", "nll"), math.inf) for row in rows.values())
    if least_nll >= _NO_BETTER_THAN_CHANCE * chance_nll:
        # Nothing has learnt, so the best trial shows no direction. Widen both ways.
        rungs = [point.step_rung for point in on_whole_rungs]
        ends = min(rungs) - 1, max(rungs) + 1
        yield [best._replace(step_rung=end) for end in ends if abs(end) <= _FARTHEST_RUNG]
    # Without half rungs, a multiple of a loss could gain by falling between the plain loss's rungs.
    yield _step_size_neighbours(best, rungs=0.5)


def _step_size_neighbours(point: Point, rungs: float) -> list[Point]:
    return [point._replace(step_rung=point.step_rung + move) for move in (-rungs, rungs)]
