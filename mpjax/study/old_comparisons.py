"""The comparisons of format 2: run folders that were tuned once, and then scored on fresh seeds.

Such a study is read as a sweep, and relabelled here from its `comparison.json`.
"""

import json
import operator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mpjax.errors import InputError
from mpjax.study.formatting import CROSS_ENTROPY, format_seeds
from mpjax.study.sweep_analysis import Sweep, best_rows, best_settings
from mpjax.study.verdicts import finished


class OldPlan(NamedTuple):
    trials: dict[str, list[str]]  # by method, the candidate first: each trial's folder on the first seed
    tuning_seeds: list[int]
    fresh_seeds: list[int]


def read_plan(study: Path) -> OldPlan | None:
    path = study / "comparison.json"
    if not path.is_file():
        return None
    try:
        stored = OldPlan(**json.loads(path.read_bytes()))
        return OldPlan(
            {method: list(map(str, folders)) for method, folders in stored.trials.items()},
            list(map(operator.index, stored.tuning_seeds)),
            list(map(operator.index, stored.fresh_seeds)),
        )
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path}: is not a plan of mpjax compare; move it") from None


def relabel(sweep: Sweep, plan: OldPlan, table: pd.DataFrame) -> Sweep:
    """Give the sweep the plan's methods, chosen on its tuning seeds and scored on its fresh seeds.

    `table` has every run, since the plan may name a folder that counts as a duplicate.
    """
    planned = [(method, folder) for method, folders in plan.trials.items() for folder in folders]
    same_data = table[table["fingerprint"] == sweep.rows["fingerprint"].iloc[0]]
    settings = pd.DataFrame(planned, columns=["method", "folder"]).merge(same_data[["folder", "setting"]])
    if settings.empty:
        return sweep
    rows = settings[["method", "setting"]].merge(sweep.rows.drop(columns="method"), on="setting")
    tuning, fresh = rows[rows["seed"].isin(plan.tuning_seeds)], rows[rows["seed"].isin(plan.fresh_seeds)]

    # It chose once, at the fitted temperature, among the settings that had finished every tuning seed.
    winners = {}
    is_tuned = _count_ended(tuning) == len(planned) * len(plan.tuning_seeds)
    if is_tuned:
        seeds_finished = finished(tuning).groupby(["method", "setting"])["seed"].transform("nunique")
        winners = best_rows(finished(tuning)[seeds_finished == len(plan.tuning_seeds)], fresh, "temperature")
    scored = pd.concat([fresh[:0], *winners.values()])

    notes = [
        f"The methods were tuned once, on {format_seeds(plan.tuning_seeds)}, at the fitted temperature, "
        f"and are scored on fresh {format_seeds(plan.fresh_seeds)} alone."
    ]
    if not is_tuned or _count_ended(scored) < len(plan.trials) * len(plan.fresh_seeds):
        notes.append("The comparison is unfinished, or every trial of a method failed.")
    candidate = next(iter(plan.trials))
    control = CROSS_ENTROPY
    if CROSS_ENTROPY not in plan.trials:  # then the control with the least validation NLL takes its place
        best = best_settings(finished(scored[scored["method"] != candidate]), "temperature", by="fingerprint")
        control = next(iter(best["method"]), CROSS_ENTROPY)
    drawn = {"winners": scored, f"trials of {candidate}": tuning[tuning["method"] == candidate]}
    by_readout = dict.fromkeys(sweep.winners, winners)
    return Sweep(sweep.runs, sweep.rows, tuning, scored, by_readout, drawn, control, candidate, tuple(notes))


def _count_ended(rows: pd.DataFrame) -> int:
    return int((rows["status"] != "unfinished").sum())
