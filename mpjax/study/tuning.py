"""One method's search in one replicate, as it goes: it asks for trials, and makes a row of each outcome."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpjax._metrics import Metric
from mpjax._runs.calls import Call
from mpjax._runs.recipe import DATA_SETTINGS, LOG_SETTINGS, Recipe, varied_settings
from mpjax._runs.records import Json, digest
from mpjax.study.names import describe
from mpjax.study.search import Method, Point, best_point, next_trials


class Search(NamedTuple):
    """What is to be searched."""

    drafted: Method
    starts: list[Recipe]  # its drafts, once they have met the replicate's data
    heading: Json  # what all its rows say; see `trial_files`
    metrics: list[Metric]
    splits: str  # identifies the data
    chance_nll: float


class Tuning:
    """It starts afresh in each command, and catches up through the outcomes that are stored."""

    def __init__(self, search: Search, known: Sequence[Call] = ()) -> None:
        """`known` are the functions of the stored trials."""
        drafted, starts = search.drafted, [start.with_known_digests(known) for start in search.starts]
        self.method, self._search = drafted._replace(starts=starts), search
        self.metrics, tuned = search.metrics, set(drafted.tuned)
        self._shown = [name for name in varied_settings(drafted.starts) if name not in tuned]
        as_typed = [
            start.replace(batch_size=x.batch_size) for start, x in zip(starts, drafted.starts, strict=True)
        ]
        self._digests = [_fixed_digest(start, tuned) for start in as_typed]
        asked = [
            search.heading,
            search.splits,
            drafted.axes,
            [[start.command, start.key] for start in as_typed],
        ]
        self.heading: Json = {"search": digest(asked, digits=16)} | search.heading
        self._points: dict[str, Point] = {}  # all that it has asked for, in order
        self._rows: dict[str, Json] = {}
        self._ask()

    @property
    def waiting(self) -> dict[str, Recipe]:
        """By key, the trials that have to end before it can go on. It has ended if there are none."""
        return {key: self.recipe(key) for key in self._points if key not in self._rows}

    def take(self, outcomes: Mapping[str, list[Json]]) -> list[Json]:
        """Go on as far as these outcomes of each trial allow, and return the new rows."""
        rows: list[Json] = []
        while known := self._known(outcomes):
            rows += [self._row(key, outcome) for key, outcome in known.items()]
            self._rows |= {row["trial"]: row for row in rows}
            if len(self._rows) == len(self._points):
                unsettled = self._ask()
                if len(self._rows) == len(self._points):
                    rows[-1]["ends"] = {"trials": list(self._points), "cut_short": unsettled}
        return rows

    def winners(self) -> dict[Metric, str]:
        """Return the key of the best trial so far in each metric, if any has finished."""
        rows = self._by_point()
        if not any(row["status"] == "finished" for row in rows.values()):
            return {}
        return {metric: rows[best_point(rows, metric)]["trial"] for metric in self.metrics}

    def recipe(self, key: str) -> Recipe:
        return self.method.recipe(self._points[key])

    def _ask(self) -> list[str]:
        """Ask for the next trials that the cap allows. Return the metrics that are unsettled."""
        rows, unsettled, cap = self._by_point(), [], self.heading["cap"]
        for metric in self.metrics:
            points = next_trials(self.method, rows, metric, self._search.chance_nll, cap - len(rows))
            for point in points:
                if len(self._points) < cap:
                    self._points.setdefault(self._key(point), point)
            if points or any(row["status"] == "out of memory" for row in rows.values()):
                unsettled.append(metric.name)
        return unsettled

    def _by_point(self) -> dict[Point, Json]:
        return {point: self._rows[key] for key, point in self._points.items() if key in self._rows}

    def _known(self, outcomes: Mapping[str, list[Json]]) -> dict[str, Json]:
        waiting = [key for key in self._points if key not in self._rows]
        return {key: outcome for key in waiting for outcome in filter(self._serves, outcomes.get(key, ()))}

    def _serves(self, outcome: Json) -> bool:
        """A trial that finished before one of the metrics was added or edited is trained again."""
        return outcome["status"] != "finished" or all(
            x.column("validation") in outcome and outcome.get(f"{x.name}_digest", "") == x.digest
            for x in self.metrics
        )

    def _key(self, point: Point) -> str:
        """Return the trial's key in any comparison. Stored rows are found by it, so it never changes."""
        values = {name: getattr(self.method.recipe(point), name) for name in self.method.tuned}
        tuned = {name: x if isinstance(x, float) else str(x) for name, x in values.items()}
        return digest(
            [self._search.splits, self.heading["seed"], self._digests[point.start], tuned], digits=16
        )

    def _row(self, key: str, outcome: Json) -> Json:
        recipe, shown = self.recipe(key), [*self._shown, *self.method.tuned[1:]]
        row = self.heading | {
            "trial": key,
            "learning_rate": recipe.learning_rate,
            "setting": describe({name: getattr(recipe, name) for name in shown}),
            "command": recipe.command,
            "settings": recipe.to_json(),
            "fingerprint": recipe.fingerprint,
            "origin": recipe.origin,
        }
        # The outcome may be another search's row.
        return row | {name: value for name, value in outcome.items() if name not in (*row, "ends")}


def _fixed_digest(start: Recipe, tuned: set[str]) -> str:
    """Return a digest of the settings that bear on scores, but for the search's and the replicate's."""
    left_out = {*tuned, *DATA_SETTINGS, *LOG_SETTINGS, "seed"}
    if not start.objective.is_built_in:  # its code counts, even if its option is tuned
        left_out.discard("objective")
    return digest(
        [{name: x for name, x in start.changed.items() if name not in left_out}, start.origin], digits=16
    )
