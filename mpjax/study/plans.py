"""A comparison's files: its plan, and a row for each trial that has ended. Together they give its table."""

import json
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from mpjax._runs import records
from mpjax._runs.records import Json
from mpjax.errors import InputError
from mpjax.study.search import Method, Replicate, Search, Start
from mpjax.study.words import slug

TRIALS, PLAN, ROWS, WINNERS = "trials", "plan.json", "rows.jsonl", "winners"
FORMAT_VERSION = 3

_FIRST_COLUMNS = ["data", "replicate", "seed", "method", "learning_rate", "status", "note", "role", "setting"]


class DataSet(NamedTuple):
    methods: list[Method]  # the candidate first
    replicates: list[Replicate]
    metrics: list[str]


class Plan(NamedTuple):
    data_sets: list[DataSet]
    margin: float | None
    cap: int

    @property
    def metrics(self) -> dict[str, list[str]]:
        """By data set."""
        return {each.replicates[0].settings["data"]: each.metrics for each in self.data_sets}

    def searches(self, data_set: DataSet) -> list[Search]:
        methods, replicates, metrics = data_set
        return [Search(method, each, metrics, self.cap) for each in replicates for method in methods]


def write(study: Path, plan: Plan) -> None:
    (study / TRIALS).mkdir(exist_ok=True)
    records.write(study / TRIALS, PLAN, {"format_version": FORMAT_VERSION} | _as_json(plan))


def read(study: Path) -> Plan | None:
    if not (path := study / TRIALS / PLAN).is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        version = stored.pop("format_version")
        if version <= FORMAT_VERSION:
            shared = {"metrics": stored.pop("metrics", None)}  # a plan may name them once for all
            data_sets = [_data_set(**shared | each) for each in stored["data_sets"]]
            return Plan(**stored | {"data_sets": data_sets})
    except (ValueError, TypeError, LookupError, AttributeError):
        raise InputError(f"{path}: is not a plan of mpjax compare; move it, and run compare again") from None
    raise InputError(f"{path}: has format {version}, and this mpjax reads up to {FORMAT_VERSION}; upgrade it")


def rows(study: Path) -> dict[str, Json]:
    """The outcome of every trial that has ended, in any shard, by key."""
    found: dict[str, Json] = {}
    for path in sorted((study / TRIALS).glob(f"*/{ROWS}")):
        for row in records.read_lines(path):
            if not {"trial", "status"} <= row.keys():
                raise InputError(f"{path}: was not written by mpjax")
            if row["status"] != "out of memory" or row["trial"] not in found:
                found[row["trial"]] = row
    return found


def table(study: Path, plan: Plan) -> pd.DataFrame:
    """A row for each trial that the plan's searches have made, or are waiting for."""
    ended, trials = rows(study), []
    for data_set in plan.data_sets:
        for search in plan.searches(data_set):
            points, _, cut_short = search.progress(ended)
            role = "candidate" if search.method is data_set.methods[0] else "control"
            for key, point in points.items():
                folder = winner_folder(search.method.name, key)
                trials.append(
                    search.describe(point)
                    | {"role": role, "cut_short": " ".join(cut_short)}
                    | {"folder": folder if (study / folder).is_dir() else ""}
                    | ended.get(key, {"trial": key, "status": "unfinished", "note": ""})
                )
    frame = pd.DataFrame(trials)
    return frame[[*_FIRST_COLUMNS, *frame.columns.drop(_FIRST_COLUMNS)]]


def winner_folder(method: str, key: str) -> str:
    """Where a winner is trained again as an ordinary run, for its curves and its weights."""
    return f"{WINNERS}/{slug(method)[:40]}-{key}"


def _as_json(record: NamedTuple) -> Json:
    def convert(value: object) -> object:
        if isinstance(value, list):
            return [convert(item) for item in value]
        return _as_json(value) if isinstance(value, DataSet | Method | Replicate | Start) else value

    return {name: convert(value) for name, value in record._asdict().items()}


def _data_set(methods: list[Json], replicates: list[Json], metrics: list[str]) -> DataSet:
    return DataSet(
        [Method(**each)._replace(starts=[Start(**start) for start in each["starts"]]) for each in methods],
        [Replicate(**each) for each in replicates],
        list(metrics),
    )
