"""A comparison's files: its plan, and the outcome of each trial that has ended. They give its table."""

import dataclasses
import itertools
import json
from pathlib import Path
from typing import Any

import pandas as pd

from mpjax._runs import records
from mpjax._runs.records import Json
from mpjax.errors import InputError
from mpjax.study.formatting import slug
from mpjax.study.search import Method, Replicate, Search, Start
from mpjax.study.verdicts import score_column

TRIALS, PLAN, ROWS, WINNERS = "trials", "plan.json", "rows.jsonl", "winners"
FORMAT_VERSION = 3

_FIRST_COLUMNS = ["data", "replicate", "seed", "method", "learning_rate", "status", "note", "role", "setting"]


@dataclasses.dataclass(frozen=True)
class DataPlan:
    """What is compared on one data set."""

    methods: list[Method]  # the candidate first
    replicates: list[Replicate]
    metrics: list[str]

    @property
    def data(self) -> str:
        return self.replicates[0].settings["data"]

    def searches(self, cap: int) -> list[Search]:
        pairs = itertools.product(self.replicates, self.methods)
        return [Search(method, replicate, self.metrics, cap) for replicate, method in pairs]


@dataclasses.dataclass(frozen=True)
class Plan:
    data_sets: list[DataPlan]
    margin: float | None
    cap: int  # on the trials of one search

    @property
    def metrics(self) -> dict[str, list[str]]:
        """Each data set's metrics."""
        return {each.data: each.metrics for each in self.data_sets}

    @property
    def searches(self) -> list[Search]:
        return [search for each in self.data_sets for search in each.searches(self.cap)]


def write(study: Path, plan: Plan) -> None:
    def stored_fields(part: Any) -> Json:
        return {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.compare}

    stored = json.loads(json.dumps(plan, default=stored_fields))
    (study / TRIALS).mkdir(exist_ok=True)
    records.write(study / TRIALS, PLAN, {"format_version": FORMAT_VERSION} | stored)


def read(study: Path) -> Plan | None:
    path = study / TRIALS / PLAN
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format_version"]
        if version <= FORMAT_VERSION:
            return _plan_from_json(stored)
    except (ValueError, TypeError, LookupError, AttributeError):
        raise InputError(f"{path}: is not a plan of mpjax compare; move it, and run compare again") from None
    raise InputError(f"{path}: has format {version}, and this mpjax reads up to {FORMAT_VERSION}; upgrade it")


def read_outcomes(study: Path, plan: Plan) -> dict[str, Json]:
    """Return the outcome of every trial that has ended, in any shard, by key.

    A trial that finished before one of the plan's metrics was added is left out, and so is trained again.
    """
    common_metrics = set.intersection(*map(set, plan.metrics.values()))
    needed_scores = {score_column("validation", metric) for metric in common_metrics}
    outcomes: dict[str, Json] = {}
    for path in sorted((study / TRIALS).glob(f"*/{ROWS}")):
        for row in records.read_lines(path):
            if not {"trial", "status"} <= row.keys():
                raise InputError(f"{path}: was not written by mpjax")
            if row["status"] == "finished" and not needed_scores <= row.keys():
                continue
            if row["status"] != "out of memory" or row["trial"] not in outcomes:
                outcomes[row["trial"]] = row
    return outcomes


def read_trials(study: Path, plan: Plan) -> pd.DataFrame:
    """Return a row for each trial that the plan's searches have made, or are waiting for."""
    outcomes, rows = read_outcomes(study, plan), []
    for data_set in plan.data_sets:
        for search in data_set.searches(plan.cap):
            progress = search.progress(outcomes)
            for key, point in progress.points.items():
                folder = winner_folder(search.method.name, key)
                row = search.row(point)
                row["role"] = "candidate" if search.method is data_set.methods[0] else "control"
                row["cut_short"] = " ".join(progress.cut_short)
                row["folder"] = folder if (study / folder).is_dir() else ""
                rows.append(row | outcomes.get(key, {"trial": key, "status": "unfinished", "note": ""}))
    table = pd.DataFrame(rows)
    return table[[*_FIRST_COLUMNS, *table.columns.drop(_FIRST_COLUMNS)]]


def winner_folder(method: str, key: str) -> str:
    """Return where in the study a winner is trained again as an ordinary run."""
    return f"{WINNERS}/{slug(method)[:40]}-{key}"


def _plan_from_json(stored: Json) -> Plan:
    data_sets = []
    for data_set in stored["data_sets"]:
        methods = [
            Method(method["name"], [Start(**start) for start in method["starts"]], method["strengths"])
            for method in data_set["methods"]
        ]
        replicates = [Replicate(**replicate) for replicate in data_set["replicates"]]
        metrics = data_set.get("metrics", stored.get("metrics"))  # a plan may name them once for all
        data_sets.append(DataPlan(methods, replicates, list(metrics)))
    return Plan(data_sets, stored["margin"], stored["cap"])
