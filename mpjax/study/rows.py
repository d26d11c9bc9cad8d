"""A study's folder as one table, with a row for each trial of a comparison and for each run folder.

A run's `replicate` is its seed. Beside the columns of results.csv, a row has:

    kind           "trial" or "run"
    data_name      rows are averaged or paired only if they share it
    purpose        "scores"; "tuning" if it served only to choose a setting; none if it does not count
    control        the method that the others are drawn beside, and that runs are paired with
    metrics, cap   of a trial's search
    recipe, history, preprocessing   what was read from its files
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mpjax._metrics import COVERING
from mpjax._runs import upgrade
from mpjax._runs.folder import CONFIG
from mpjax._runs.recipe import Recipe
from mpjax._runs.records import Json
from mpjax.errors import InputError
from mpjax.study import labels, trial_files, verdicts
from mpjax.study.names import CROSS_ENTROPY, data_names, describe, winner_folder
from mpjax.study.runs import read_runs, recipe_columns
from mpjax.study.trial_files import PLAN, TRIALS, WINNERS

# How results.csv begins, by the kind of its first rows.
FIRST_COLUMNS = {
    "trial": ["data", "replicate", "seed", "method", "learning_rate", "status", "note", "role", "setting"],
    "run": ["folder", "status", "note", "method", "setting", "seed", "replicate", "epochs_done"],
}
_UNWRITTEN = [
    *("kind", "data_name", "purpose", "control", "metrics", "cap"),
    *("recipe", "history", "preprocessing"),
]


class Study(NamedTuple):
    table: pd.DataFrame  # of objects, or a gap would turn 3 into 3.0; any trials come first
    verdicts: pd.DataFrame
    margin: float | None = None

    @property
    def results(self) -> pd.DataFrame:
        """The rows and columns of results.csv."""
        is_trial = self.table["kind"] == "trial"
        runs = self.table[~is_trial].drop_duplicates("folder").sort_values("folder")
        return pd.concat([self.table[is_trial], runs]).drop(columns=_UNWRITTEN)


def read(study: Path) -> Study:
    """Read a comparison, a run folder, or a folder with runs anywhere below it."""
    if not study.is_dir():
        raise InputError(f"{study}: " + ("is a file, not a folder" if study.exists() else "no such folder"))
    plan = trial_files.read_plan(study)
    runs = read_runs(study, skip=[study / TRIALS, study / WINNERS] if plan else [])
    if plan:
        comparison = _read_comparison(study, plan)
        tables = [comparison.table, _tabulate_runs(study, runs)] if runs else [comparison.table]
        return comparison._replace(table=pd.concat(tables, ignore_index=True))
    if not runs:
        raise InputError(f"{study}: holds no run folder (no {CONFIG})")
    if all(run["status"] == "damaged" for run in runs):
        raise InputError(f"{study}: holds no readable run; {runs[0]['folder']!r}: {runs[0]['note']}")
    return Study(_tabulate_runs(study, runs), pd.DataFrame(columns=verdicts.COLUMNS))


def judged(plan: Json, planned_rows: list[Json]) -> Study:
    """Return a comparison's table and verdicts, from the result of `trial_files.planned_rows`."""
    table = _tabulate_trials([_trial_columns(row) for row in planned_rows])
    return Study(table, verdicts.judge(table.infer_objects(), plan["margin"]), plan["margin"])


def by_data(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each data set's name and the rows that count, with their numbers as numbers."""
    for name, rows in table[table["purpose"].notna()].groupby("data_name", sort=False):
        yield name, rows.infer_objects()


def are_trials(rows: pd.DataFrame) -> bool:
    """Return whether the rows begin with a comparison's."""
    return rows["kind"].iloc[0] == "trial"


def chosen(rows: pd.DataFrame, readout: str = "temperature") -> pd.DataFrame:
    """Return one data set's winners: in a comparison's first metric, or the runs of the best settings."""
    if are_trials(rows):
        return verdicts.winners(rows, rows["metrics"].iloc[0][0])
    return verdicts.best_settings(rows[rows["purpose"] == "scores"], readout)


def _read_comparison(study: Path, plan: Json) -> Study:
    stored = trial_files.read_rows(study)
    try:
        if upgrade.is_current(plan):
            comparison = judged(plan, trial_files.planned_rows(plan, stored))
        else:
            trials, kept = upgrade.comparison(study, plan, stored, describe)
            kept_verdicts = pd.DataFrame(kept, columns=verdicts.COLUMNS)
            comparison = Study(_tabulate_trials(trials), kept_verdicts, plan["margin"])
    except (ValueError, TypeError, LookupError, AttributeError):
        path = study / TRIALS / PLAN
        raise InputError(f"{path}: is not a plan of mpjax compare; move it, and run compare again") from None

    table = comparison.table
    histories = {f"{WINNERS}/{run['folder']}": run.get("history") for run in read_runs(study / WINNERS)}
    folders = [winner_folder(row["method"], row.get("trial", "")) for row in table.to_dict("records")]
    table["folder"] = [folder if (study / folder).is_dir() else "" for folder in folders]
    table["history"] = pd.Series([histories.get(folder) for folder in folders], dtype=object)
    return comparison


def _trial_columns(stored: Json) -> Json:
    row = {name: value for name, value in stored.items() if name not in ("search", "ends")}
    row["cut_short"] = " ".join(row["cut_short"])
    if not row["caveat"]:
        del row["caveat"]
    if "settings" in row:
        recipe = Recipe.from_json(row.pop("settings"), row.pop("fingerprint"), row.pop("origin"))
        return recipe_columns(recipe) | row
    return row


def _tabulate_trials(trials: list[Json]) -> pd.DataFrame:
    names = data_names(trial["data"] for trial in trials)
    common = {"purpose": "scores", "control": CROSS_ENTROPY}
    return _tabulate("trial", [trial | common | {"data_name": names[trial["data"]]} for trial in trials])


def _tabulate_runs(study: Path, runs: list[Json]) -> pd.DataFrame:
    readable = upgrade.with_older_runs_apart([run for run in runs if run["status"] != "damaged"])
    by_fingerprint, rows = defaultdict(list), []
    for run in sorted(readable, key=lambda run: (run["train_examples"], run["fingerprint"])):
        by_fingerprint[run["fingerprint"]].append(run)
    for number, same_data in enumerate(by_fingerprint.values(), 1):
        name = ", ".join(data_names(sorted({str(run["data"]) for run in same_data})).values())
        if len(by_fingerprint) > 1:
            name += f" (data {number})"  # two splits may share a name
        common = {"data_name": name, "control": CROSS_ENTROPY}
        if any(run["status"] == "finished" and not run["history"].bins for run in same_data):
            common["caveat"] = COVERING
        rows += [run | common for run in labels.labelled(same_data)]
    damaged = [run for run in runs if run["status"] == "damaged"]
    return _tabulate("run", upgrade.tuned_once(study, rows) + damaged)


def _tabulate(kind: str, rows: list[Json]) -> pd.DataFrame:
    named = (name for row in sorted(rows, key=len, reverse=True) for name in row)
    columns = dict.fromkeys([*FIRST_COLUMNS[kind], *named, *_UNWRITTEN])
    return pd.DataFrame(rows, columns=list(columns), dtype=object).assign(kind=kind)
