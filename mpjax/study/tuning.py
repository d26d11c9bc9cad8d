"""One method's search in one replicate, as it goes: it asks for trials, and makes a row of each outcome."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpjax._runs.calls import Call
from mpjax._runs.recipe import DATA_SETTINGS, LOG_SETTINGS, Recipe, varied_settings
from mpjax._runs.records import Json, digest
from mpjax.study.names import describe
from mpjax.study.search import Method, Point, best_point, next_trials
from mpjax.study.verdicts import score_column


class Search(NamedTuple):
    """What is to be searched."""

    drafted: Method
    starts: list[Recipe]  # its drafts, once they have met the replicate's data
    heading: Json  # what all its rows say; see `trial_files`
    splits: str  # identifies the data
    chance_nll: float


class Tuning:
    """It starts afresh in each command, and catches up through the outcomes that are stored."""

    def __init__(self, search: Search, known: Sequence[Call] = ()) -> None:
        """`known` are the functions of the stored trials."""
        drafted, starts = search.drafted, [start.with_known_digests(known) for start in search.starts]
        self.method, self._search = drafted._replace(starts=starts), search
        tuned = {"learning_rate", *(axis.setting for axis in drafted.axes)}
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
        return {
            key: self.method.recipe(point) for key, point in self._points.items() if key not in self._rows
        }

    def take(self, outcomes: Mapping[str, Json]) -> list[Json]:
        """Go on as far as these outcomes allow, and return the new rows."""
        rows: list[Json] = []
        while known := [
            key for key in self._points if key not in self._rows and self._serves(outcomes.get(key))
        ]:
            rows += [self._row(key, outcomes[key]) for key in known]
            self._rows |= {row["trial"]: row for row in rows}
            if len(self._rows) == len(self._points):
                unsettled = self._ask()
                if len(self._rows) == len(self._points):
                    rows[-1]["ends"] = {"trials": list(self._points), "cut_short": unsettled}
        return rows

    def winner(self) -> tuple[str, Recipe] | None:
        """Return the key and the recipe of the best trial in the first metric, if any has finished."""
        point = best_point(self._by_point(), self.heading["metrics"][0])
        key = self._key(point)
        return (key, self.method.recipe(point)) if self._rows[key]["status"] == "finished" else None

    def _ask(self) -> list[str]:
        """Ask for the next trials that the cap allows. Return the metrics that are unsettled."""
        rows, unsettled = self._by_point(), []
        for metric in self.heading["metrics"]:
            points = next_trials(self.method, rows, metric, self._search.chance_nll)
            for point in points:
                if len(self._points) < self.heading["cap"]:
                    self._points.setdefault(self._key(point), point)
            if points or any(row["status"] == "out of memory" for row in rows.values()):
                unsettled.append(metric)
        return unsettled

    def _by_point(self) -> dict[Point, Json]:
        return {point: self._rows[key] for key, point in self._points.items()}

    def _serves(self, outcome: Json | None) -> bool:
        """A trial that finished before one of the metrics was added is trained again."""
        scores = {score_column("validation", metric) for metric in self.heading["metrics"]}
        return outcome is not None and (outcome["status"] != "finished" or scores <= outcome.keys())

    def _key(self, point: Point) -> str:
        """Return the trial's key in any comparison. Stored rows are found by it, so it never changes."""
        tuned = {name: x if isinstance(x, float) else str(x) for name, x in self.method.tuned(point).items()}
        return digest(
            [self._search.splits, self.heading["seed"], self._digests[point.start], tuned], digits=16
        )

    def _row(self, key: str, outcome: Json) -> Json:
        recipe = self.method.recipe(self._points[key])
        shown = [*self._shown, *(axis.setting for axis in self.method.axes)]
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
