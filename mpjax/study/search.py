"""The one search that tunes every method: a walk to the best neighbour, in step size and in strength.

Each takes values from a geometric sequence, whose terms are called *rungs*. From one rung to the next, the
step size doubles and a strength grows √10 times.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mpjax._metrics import NLL, Metric
from mpjax._runs.recipe import Recipe
from mpjax._runs.records import Json
from mpjax.study.winners import best_index

_HALF_RUNG = 1.4  # about √2, in few digits
_ZERO_RUNG = -4  # from here down, a strength is 0
_MAX_FRACTION = 0.99
_FARTHEST_RUNGS = {False: 10, True: 16}  # of the step size, by whether anything has learnt
_LAST_TRIALS = 5  # that a cap leaves. One more round of step sizes, in two metrics, may take four.
_NO_BETTER_THAN_CHANCE = 0.99  # times the NLL of guessing by the class frequencies


class Axis(NamedTuple):
    """A strength that the search moves: a setting, or an option of one objective."""

    setting: str
    is_fraction: bool = False  # it stays below 1, so its odds are moved
    function: str = ""
    option: str = ""
    default: float = 0  # of a built-in objective's option
    listed: tuple[float, ...] = ()  # the user's values, from which a ladder goes on

    @property
    def name(self) -> str:
        return self.option or self.setting.replace("_", " ").replace("alpha", "α")

    def is_in(self, recipe: Recipe) -> bool:
        return self.function in ("", recipe.objective.name)

    def value(self, recipe: Recipe) -> float:
        if self.option:
            return recipe.objective.options.get(self.option, self.default)
        return getattr(recipe, self.setting)

    def moved(self, recipe: Recipe, value: float) -> Recipe:
        setting = recipe.objective.with_options(**{self.option: value}) if self.option else value
        return recipe.replace(**{self.setting: setting}) if self.is_in(recipe) else recipe

    def is_near_listed(self, value: float) -> bool:
        """Return whether one of the user's values lies within half a rung."""
        low, high = sorted(strength_at(rung, value, self.is_fraction) for rung in (-0.5, 0.5))
        return any(low <= each <= high for each in self.listed)


class Point(NamedTuple):
    """Where a trial lies: the index of a start, and how many rungs above that start each tuned setting is."""

    start: int
    strength_rungs: tuple[int, ...]
    step_rung: float = 0


class Method(NamedTuple):
    """A candidate or a control: the recipes from which its search sets out, and the axes that it moves."""

    name: str
    role: str
    starts: list[Recipe]
    axes: tuple[Axis, ...] = ()
    fixed: str = ""  # the strengths that it does not tune, in words
    spares_trials: bool = True  # see `Choices`

    @property
    def tuned(self) -> list[str]:
        """The settings that the search chooses."""
        return ["learning_rate", *(axis.setting for axis in self.axes)]

    def recipe(self, point: Point) -> Recipe:
        recipe = self.starts[point.start]
        for axis, rung in zip(self.axes, point.strength_rungs, strict=True):
            recipe = axis.moved(recipe, strength_at(rung, axis.value(recipe), axis.is_fraction))
        whole_rungs, half_rung = divmod(point.step_rung, 1)
        step_size = recipe.learning_rate * 2**whole_rungs * (_HALF_RUNG if half_rung else 1)
        return recipe.replace(learning_rate=float(f"{step_size:.12g}"))

    def is_near_listed(self, point: Point) -> bool:
        """Return whether a ladder has led to a rung for which one of the user's values stands."""
        moved = [axis for axis, rung in zip(self.axes, point.strength_rungs, strict=True) if rung]
        return any(axis.is_near_listed(axis.value(self.recipe(point))) for axis in moved)


# Of the trials that have ended, in order: the status, the step size and the scores.
Rows = Mapping[Point, Json]


def next_trials(
    method: Method, rows: Rows, metric: Metric, chance_nll: float, room: float = math.inf
) -> list[Point]:
    """Return the nearest untried neighbours of the best trial so far; none once the search has settled.

    `chance_nll` is that of guessing the validation labels by their frequencies. The cap leaves `room` trials.
    """
    if not rows:
        return [Point(start, (0,) * len(method.axes)) for start in range(len(method.starts))]
    if metric.needs_low_nll:  # it chooses near the best NLL, so that is searched first
        untried = next_trials(method, rows, NLL, chance_nll, room)
        if untried:
            return untried
    least_nll = min(row.get(NLL.column("validation"), math.inf) for row in rows.values())
    has_learnt = least_nll < _NO_BETTER_THAN_CHANCE * chance_nll
    farthest = _FARTHEST_RUNGS[has_learnt] if method.spares_trials else math.inf
    tried = set(map(method.recipe, rows))  # two points may be one recipe, as where a strength ends
    for neighbours in _neighbours(method, rows, metric, has_learnt, room):
        untried = [
            point
            for point in neighbours
            if point not in rows and abs(point.step_rung) <= farthest
            if not method.is_near_listed(point) and method.recipe(point) not in tried
        ]
        if untried:
            return untried
    return []


def best_point(rows: Rows, metric: Metric) -> Point:
    return list(rows)[best_index(list(rows.values()), metric)]


def strength_at(rung: float, start: float, is_fraction: bool = False) -> float:
    """Return the strength so many rungs above `start`, to two digits.

    >>> [strength_at(rung, 0.001) for rung in (-4, -1, 0, 1, 2)]
    [0.0, 0.00032, 0.001, 0.0032, 0.01]
    >>> [strength_at(rung, 0.1, is_fraction=True) for rung in (-1, 0, 1, 2, 99)]
    [0.034, 0.1, 0.26, 0.53, 0.99]
    """
    if rung == 0:
        return start
    if rung <= _ZERO_RUNG:
        return 0.0
    factor = 10 ** (rung / 2)
    if not is_fraction:
        return float(f"{start * factor:.2g}")
    start = start if start < 1 else _MAX_FRACTION  # GCE's gamma may be listed at 1, which has no odds
    odds = factor * start / (1 - start)
    return min(float(f"{odds / (1 + odds):.2g}"), _MAX_FRACTION)


def _neighbours(
    method: Method, rows: Rows, metric: Metric, has_learnt: bool, room: float
) -> Iterator[list[Point]]:
    """Yield groups of the best trial's neighbours, in the order in which they are tried."""
    on_whole_rungs = {point: row for point, row in rows.items() if point.step_rung % 1 == 0}
    best, starts = best_point(on_whole_rungs, metric), range(len(method.starts))
    if method.spares_trials and room <= _LAST_TRIALS and not any(any(point.strength_rungs) for point in rows):
        yield _last_moves(method, best, moves_step=not any(point.step_rung for point in rows))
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
    if not has_learnt:  # The best trial shows no direction, so widen both ways.
        rungs = [point.step_rung for point in on_whole_rungs]
        ends = min(rungs) - 1, max(rungs) + 1
        yield [best._replace(step_rung=end) for end in ends if abs(end) <= _FARTHEST_RUNGS[has_learnt]]
    # Without half rungs, a multiple of a loss could gain by falling between the plain loss's rungs.
    yield _step_size_neighbours(best, rungs=0.5)


def _last_moves(method: Method, best: Point, moves_step: bool) -> list[Point]:
    """Return trials by which a cap leaves no strength untried, nor the step size."""
    if all(axis.listed for axis in method.axes):
        return []
    points = []
    for move in (1, -1):
        strength_rungs = tuple(0 if axis.listed else move for axis in method.axes)
        points.append(Point(best.start, strength_rungs, best.step_rung - (move if moves_step else 0)))
    return points


def _step_size_neighbours(point: Point, rungs: float) -> list[Point]:
    return [point._replace(step_rung=point.step_rung + move) for move in (-rungs, rungs)]
