"""A study's folder as one table, with a row for each trial of a comparison and for each run folder.

A run's `replicate` is its seed. Beside the columns of results.csv, a row has:

    kind           "trial" or "run"
    data_name      rows are averaged or paired only if they share it
    purpose        "scores"; "tuning" if it served only to choose a setting; none if it does not count
    control        the method that the others are drawn beside, and that runs are paired with
    metrics, cap   of a trial's search. The first metric chooses among runs too.
    recipe, history, preprocessing   what was read from its files
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mpjax._core.files import local
from mpjax._metrics import COVERING, NLL, Metric
from mpjax._runs import upgrade
from mpjax._runs.folder import CONFIG
from mpjax._runs.recipe import Recipe
from mpjax._runs.records import Json
from mpjax.errors import InputError
from mpjax.study import labels, trial_files, verdicts
from mpjax.study.names import CROSS_ENTROPY, WINNERS, data_names, describe, place_name, winner_folder
from mpjax.study.runs import read_runs, recipe_columns
from mpjax.study.trial_files import PLAN, TRIALS
from mpjax.study.verdicts import Judgement, Scores
from mpjax.study.winners import best_settings, winners

# How results.csv begins, by the kind of its first rows.
FIRST_COLUMNS = {
    "trial": ["data", "replicate", "seed", "method", "learning_rate", "status", "note", "role", "setting"],
    "run": ["folder", "status", "note", "method", "setting", "seed", "replicate", "epochs_done"],
}
_SEARCH = ["replicate", "method"]
_UNWRITTEN = [
    *("kind", "data_name", "purpose", "control", "metrics", "cap"),
    *("recipe", "history", "preprocessing"),
]


class Study(NamedTuple):
    """A study's results, as data frames."""

    table: pd.DataFrame  # of objects, or a gap would turn 3 into 3.0; any trials come first
    judgement: Judgement

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial or run, as in `results.csv`."""
        return self.results.infer_objects().reset_index(drop=True)

    @property
    def verdicts(self) -> pd.DataFrame:
        """A row for each data set, condition, metric, candidate and control, as in `verdicts.csv`."""
        return self.judgement.verdicts

    @property
    def overall(self) -> pd.DataFrame:
        """The verdicts across the data sets, as in `overall.csv`. It is empty for fewer than three."""
        return self.judgement.overall

    @property
    def results(self) -> pd.DataFrame:
        """`trials`, with each cell as it is written."""
        is_trial = self.table["kind"] == "trial"
        runs = self.table[~is_trial].drop_duplicates("folder").sort_values("folder")
        results = pd.concat([self.table[is_trial], runs]).drop(columns=_UNWRITTEN)
        has_alpha = not is_trial.all() or set(results.get("alpha", pd.Series()).dropna()) != {1}
        return results if has_alpha else results.filter(regex="^(?!.*_skeleton$)")


def read(folder: str | os.PathLike) -> Study:
    """Read a comparison, a run folder, or a folder with runs anywhere below it. Nothing is written."""
    study = local(folder)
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
    return Study(_tabulate_runs(study, runs), verdicts.judge([]))


def of_comparison(study: Path, plan: Json, stored: list[Json]) -> Study:
    """Return a comparison's table and verdicts. A winner whose losses are lost counts as unfinished."""
    table, all_scores = (
        _tabulate_trials(list(map(_trial_columns, trial_files.planned_rows(plan, stored)))),
        [],
    )
    for trials, metric, won in _searches_that_ended(table):
        scores = _scores(trials, metric, won)
        if upgrade.choices_of(plan).counts_examples and len(won):
            names = [trial_files.losses_name(key, metric) for key in won["trial"]]
            losses = [trial_files.read_losses(study, name) for name in names]
            lost = won.index[[each is None for each in losses]]
            table.loc[lost, ["status", "note"]] = "unfinished", "its test losses are lost"
            if len(lost):
                continue
            scores = scores._replace(examples=_by_example(won, losses).reindex(columns=scores.means.columns))
        all_scores.append(scores)
    return Study(table, verdicts.judge(all_scores, plan["margin"]))


def by_data(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name of each data set and condition, and the rows that count, with numbers as numbers."""
    for name, rows in table[table["purpose"].notna()].groupby("data_name", sort=False):
        yield name, rows.infer_objects()


def are_trials(rows: pd.DataFrame) -> bool:
    """Return whether the rows begin with a comparison's."""
    return rows["kind"].iloc[0] == "trial"


def chosen(rows: pd.DataFrame, readout: str = "temperature") -> pd.DataFrame:
    """Return one data set's winners in its first metric: trials, or the runs of the best settings."""
    metric = rows["metrics"].iloc[0][0]
    if are_trials(rows):
        return winners(rows, metric)
    return best_settings(rows[rows["purpose"] == "scores"], metric, readout)


def _read_comparison(study: Path, plan: Json) -> Study:
    stored = trial_files.read_rows(study)
    try:
        if upgrade.is_current(plan):
            comparison = of_comparison(study, plan, stored)
        else:
            trials, kept = upgrade.comparison(study, plan, stored, describe)
            table, judged = _tabulate_trials(trials), verdicts.judge([], plan["margin"])
            kept_verdicts = pd.DataFrame(kept, columns=verdicts.COLUMNS).assign(condition="")
            scores = [_scores(*each) for each in _searches_that_ended(table)]
            comparison = Study(table, judged._replace(scores=scores, verdicts=kept_verdicts))
    except (ValueError, TypeError, LookupError, AttributeError):
        path = study / TRIALS / PLAN
        raise InputError(f"{path}: is not a plan of mpjax compare; move it, and run compare again") from None

    table = comparison.table
    histories = {f"{WINNERS}/{run['folder']}": run.get("history") for run in read_runs(study / WINNERS)}
    folders = list(map(winner_folder, table["method"], table.reindex(columns=["trial"])["trial"]))
    table["folder"] = [folder if (study / folder).is_dir() else "" for folder in folders]
    table["history"] = pd.Series([histories.get(folder) for folder in folders], dtype=object)
    return comparison


def _searches_that_ended(table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, Metric, pd.DataFrame]]:
    """Yield the trials of each data set and condition, with each metric and its winners."""
    for _, trials in by_data(table):
        if not (trials["status"] == "unfinished").any():
            for metric in trials["metrics"].iloc[0]:
                yield trials, metric, winners(trials, metric)


def _scores(trials: pd.DataFrame, metric: Metric, won: pd.DataFrame) -> Scores:
    def by_method(split: str) -> pd.DataFrame:
        scores = won.reindex(columns=[*_SEARCH, metric.column(split)]).set_index(_SEARCH).iloc[:, 0]
        return scores.unstack().reindex(index=trials["replicate"].unique(), columns=trials["method"].unique())

    first, searches = trials.iloc[0], list(trials[["method", "cut_short", "fixed"]].itertuples())
    return Scores(
        first["data"],
        first["condition"],
        metric,
        candidates=list(trials[trials["role"] == "candidate"]["method"].unique()),
        means=by_method("test"),
        overlap=trials["overlap"].mean(),
        test_examples=first["test_examples"],
        validation=by_method("validation"),
        cut_short={each.method for each in searches if metric.name in each.cut_short.split()},
        fixed={each.method: each.fixed for each in searches if each.fixed},
        caveat=first["caveat"] if pd.notna(first.get("caveat")) else "",
    )


def _by_example(won: pd.DataFrame, losses: list) -> pd.DataFrame:
    """Return the winners' losses by replicate and unit, with a column for each method."""
    by_replicate: dict[int, dict[str, pd.Series]] = defaultdict(dict)
    for replicate, method, own in zip(won["replicate"], won["method"], losses, strict=True):
        by_replicate[replicate][method] = own
    return pd.concat({x: pd.DataFrame(each) for x, each in by_replicate.items()}, names=["replicate"])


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
    names, rows = data_names(trial["data"] for trial in trials), []
    for trial in trials:
        row = trial | {"purpose": "scores", "control": CROSS_ENTROPY, "winner": ""}
        row["metrics"] = list(map(Metric.from_json, trial["metrics"]))
        rows.append(row | {"data_name": place_name(names[trial["data"]], trial["condition"])})
    table = _tabulate("trial", rows)
    for _, own in by_data(table):
        for metric in own["metrics"].iloc[0]:
            table.loc[winners(own, metric).index, "winner"] += f" {metric.name}"
    return table.assign(winner=table["winner"].map(str.strip))


def _tabulate_runs(study: Path, runs: list[Json]) -> pd.DataFrame:
    readable = upgrade.with_older_runs_apart([run for run in runs if run["status"] != "damaged"])
    by_fingerprint, rows = defaultdict(list), []
    for run in sorted(readable, key=lambda run: (run["train_examples"], run["fingerprint"])):
        by_fingerprint[run["fingerprint"]].append(run)
    for number, same_data in enumerate(by_fingerprint.values(), 1):
        name = ", ".join(data_names(sorted({str(run["data"]) for run in same_data})).values())
        if len(by_fingerprint) > 1:
            name += f" (data {number})"  # two splits may share a name
        common: Json = {"data_name": name, "control": CROSS_ENTROPY}
        ended = [run for run in same_data if run["status"] == "finished"]
        if any(not run["history"].bins for run in ended):
            common["caveat"] = COVERING
        usual = (ended or same_data)[0]["metrics"]
        is_recorded = all(usual[0].column("test", "paper") in run for run in ended)
        common["metrics"] = usual if is_recorded else [NLL]
        rows += [run | common for run in labels.labelled(same_data)]
    damaged = [run for run in runs if run["status"] == "damaged"]
    return _tabulate("run", upgrade.tuned_once(study, rows) + damaged)


def _tabulate(kind: str, rows: list[Json]) -> pd.DataFrame:
    named = (name for row in sorted(rows, key=len, reverse=True) for name in row)
    columns = dict.fromkeys([*FIRST_COLUMNS[kind], *named, *_UNWRITTEN])
    return pd.DataFrame(rows, columns=list(columns), dtype=object).assign(kind=kind)
