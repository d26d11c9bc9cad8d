"""The run folders on one split of one data set: each method's best setting, and differences by seed."""

import json
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mpjax.errors import InputError
from mpjax.study import verdicts
from mpjax.study.rows import STATUSES
from mpjax.study.runs import Run
from mpjax.study.verdicts import Difference
from mpjax.study.words import PLAIN


class StoredPlan(NamedTuple):
    """The comparison.json of a comparison that was tuned once, and then scored on fresh seeds."""

    trials: dict[str, list[str]]  # by method, the candidate first: each trial's folder on the first seed
    tuning_seeds: list[int]
    fresh_seeds: list[int]


class Group(NamedTuple):
    """Runs on the same examples. Nothing is averaged or paired across groups."""

    runs: dict[str, Run]  # by folder
    rows: pd.DataFrame
    tuning: pd.DataFrame  # the rows that choose, and those that score: in a sweep, both are all of them
    scoring: pd.DataFrame
    plan: StoredPlan | None = None

    @property
    def sizes(self) -> dict[str, int]:
        return next(iter(self.runs.values())).sizes

    @property
    def best_readout(self) -> str:
        return "temperature" if self.sizes["validation"] else "paper"


def read_plan(study: Path) -> StoredPlan | None:
    path = study / "comparison.json"
    if not path.is_file():
        return None
    try:
        trials, *seeds = StoredPlan(**json.loads(path.read_bytes()))
        trials = {name: list(map(str, folders)) for name, folders in trials.items()}
        return StoredPlan(trials, *(list(map(operator.index, each)) for each in seeds))
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path}: is not a plan of mpjax compare; move it") from None


def split(table: pd.DataFrame, runs: list[Run], plan: StoredPlan | None = None) -> Iterator[Group]:
    """A group for each fingerprint. Where the plan names runs, its methods take the place of their own."""
    by_folder = {run.folder: run for run in runs}
    for _, every in table.groupby("fingerprint", sort=False):
        rows = every[every["status"].isin(STATUSES)].infer_objects()
        group = Group({folder: by_folder[folder] for folder in rows["folder"]}, rows, rows, rows)
        planned = [(name, folder) for name, own in plan.trials.items() for folder in own] if plan else []
        trials = pd.DataFrame(planned, columns=["method", "folder"]).merge(every[["folder", "setting"]])
        if plan and not trials.empty:
            named = trials[["method", "setting"]].merge(rows.drop(columns="method"), on="setting")
            tuning, scoring = (
                named[named["seed"].isin(own)] for own in (plan.tuning_seeds, plan.fresh_seeds)
            )
            group = group._replace(tuning=tuning, scoring=scoring, plan=plan)
        yield group


def finished(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["status"] == "finished"]


def trials_left(group: Group) -> int:
    """How many of a stored plan's tuning runs have neither finished nor failed."""
    if group.plan is None:
        return 0
    planned = sum(map(len, group.plan.trials.values())) * len(group.plan.tuning_seeds)
    return planned - int((group.tuning["status"] != "unfinished").sum())


def winners(group: Group, readout: str) -> dict[str, pd.DataFrame]:
    """By method, the scoring rows of its setting with the least mean validation NLL under `readout`.

    The mean covers the seeds that all the method's settings have finished. A lone setting needs no validation
    data. A stored plan chose once, at the fitted temperature, among settings that finished every tuning seed.
    """
    rows = finished(group.tuning)
    if group.plan:
        seeds = rows.groupby(["method", "setting"])["seed"].transform("nunique")
        rows, readout = rows[seeds == len(group.plan.tuning_seeds)], "temperature"
    if trials_left(group):
        return {}
    chosen = _best_settings(rows, readout, by="method")
    scoring = group.scoring.merge(chosen[["method", "setting"]])
    return dict(list(scoring.groupby("method", sort=False)))


def default_control(group: Group) -> str:
    """Cross-entropy; or, if a stored plan has none, its control with the least validation NLL."""
    if group.plan is None or PLAIN in group.plan.trials:
        return PLAIN
    chosen, (_, *controls) = winners(group, "temperature"), group.plan.trials
    rivals = [finished(chosen[name]) for name in controls if name in chosen]
    if not rivals:
        return PLAIN
    best = _best_settings(pd.concat(rivals), "temperature", by="fingerprint")
    return next(iter(best["method"]), PLAIN)


def difference(ours: pd.DataFrame, theirs: pd.DataFrame, column: str, their_column: str) -> Difference | None:
    """One setting's score minus another's, over the seeds that both have finished, if there are any."""
    ours, theirs = finished(ours).set_index("seed"), finished(theirs).set_index("seed")
    seeds = ours.index.intersection(theirs.index)
    if seeds.empty:
        return None
    return verdicts.paired(ours.loc[seeds, column] - theirs.loc[seeds, their_column])


def _best_settings(rows: pd.DataFrame, readout: str, by: str) -> pd.DataFrame:
    settings = rows.groupby(by)["setting"].transform("nunique")
    on_this_seed = rows.groupby([by, "seed"])["setting"].transform("nunique")
    rows = rows.assign(score=rows.get(f"validation_nll_{readout}", float("nan")))
    rows = rows[(on_this_seed == settings) & (rows["score"].notna() | (settings == 1))]
    keys = ["fingerprint", "method", "setting", "status", "learning_rate"]
    means = rows.groupby(keys, sort=False, as_index=False)["score"].mean()
    return verdicts.best(means.rename(columns={"score": verdicts.column("validation", "nll")}), "nll", [by])
