"""Run folders as a table with a row a run, which names each run's method and setting."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from mpjax._runs.records import LOSSES, Json
from mpjax.study.runs import NEUTRAL, Function, Run
from mpjax.study.words import PLAIN, describe

COLUMNS = ["folder", "status", "note", "method", "setting", "seed", "replicate", "epochs_done", "fingerprint"]
STATUSES = ["finished", "diverged", "out of memory", "unfinished"]  # of two copies, the earlier counts

_OF_A_METHOD = ["objective", *(name for name in NEUTRAL if name != "body_rate_factor")]  # in a label's order
# Data is known by its fingerprint, and the weights that a run starts from by their origin.
_NO_PART_OF_A_SETTING = ("data", "label_column", "features", "init_from", "seed", "log_test", "curve_size")


def table(runs: list[Run], damaged: dict[str, str]) -> pd.DataFrame:
    """A row a folder, by data and setting, cross-entropy first. A run's `replicate` is its seed."""
    by_data = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.sizes["train"], run.fingerprint)):
        by_data[run.fingerprint].append(run)
    rows = [row for own in by_data.values() for row in _rows_on_one_split(own)]
    rows += [{"folder": folder, "status": "damaged", "note": cause} for folder, cause in damaged.items()]
    fullest_first = sorted(rows, key=len, reverse=True)
    columns = dict.fromkeys([*COLUMNS, *(name for row in fullest_first for name in row)])
    return pd.DataFrame(rows, columns=list(columns), dtype=object)  # or a gap would turn 3 into 3.0


def values(run: Run) -> Json:
    """The settings that bear on what the run learns, with one spelling for cross-entropy."""
    found = {name: run.settings.get(name) for name in (*_OF_A_METHOD, *run.settings)}
    unused = list(_NO_PART_OF_A_SETTING)
    if found["objective"] == "likelihood":
        found |= {"alpha": NEUTRAL["alpha"], "prior": NEUTRAL["prior"]}
    if found["objective"] in (None, "likelihood", "intersection"):
        unused.append("objective")  # α and the prior tell these apart
    if not found["hidden_weight"]:
        found["hidden_alpha"] = NEUTRAL["hidden_alpha"]
    if found.get("schedule") in ("cosine", "linear"):
        unused += ["step_epochs", "step_factor"]
    return {name: value for name, value in found.items() if name not in unused}


def shared(settings: list[Json]) -> Json:
    """The values that all have. A folder from before a setting existed equals one that leaves it off."""
    return {
        name: value
        for name, value in settings[0].items()
        if all((value or None) == (other.get(name) or None) for other in settings)
    }


def in_effect(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if name not in NEUTRAL or value != NEUTRAL[name]}


def _rows_on_one_split(runs: list[Run]) -> Iterator[Json]:
    by_setting = defaultdict(list)
    for run in sorted(runs, key=_precedence):
        turned_on = {name: value for name, value in values(run).items() if value}
        by_setting[json.dumps(turned_on, sort_keys=True)].append(run)
    settings = _with_telling_digests([values(members[0]) for members in by_setting.values()])
    common = shared(settings)
    switches = {*_OF_A_METHOD, *(name for run in runs for name in run.methods)}
    for members, setting in sorted(zip(by_setting.values(), settings, strict=True), key=_order):
        names = _names(members[0], setting, common, switches)
        counted: dict[int, Run] = {}
        for run in members:
            first = counted.setdefault(run.settings["seed"], run)
            if first is run:
                yield _row(run) | names
            else:
                yield _row(run) | names | {"status": "duplicate", "note": f"of {first.folder}"}


def _names(run: Run, setting: Json, common: Json, switches: set[str]) -> Json:
    """A run's method, and a label that tells its setting from the others."""
    # A regulariser that every run has is part of the control too, so it sets no method apart.
    methods = [method for name, method in run.methods.items() if name in LOSSES or name not in common]
    telling = {
        name: value
        for name, value in in_effect(setting).items()
        if (value if name in switches else name not in common)
    }
    if methods:
        return {"method": " + ".join(methods), "setting": describe(telling)}
    return {"method": PLAIN, "setting": f"{PLAIN}, {describe(telling)}" if telling else PLAIN}


def _row(run: Run) -> Json:
    row = {"folder": run.folder, "status": run.status, "note": run.note, "replicate": run.settings["seed"]}
    row |= {"epochs_done": run.epochs_done, "fingerprint": run.fingerprint} | run.settings
    for name, value in run.settings.items():
        if isinstance(value, Function):
            row |= {name: str(value._replace(digest=None)), f"{name}_digest": value.digest}
    stages = enumerate(run.activation_sizes, 1)
    return row | run.scores | {f"activation_size_{n}": size for n, size in stages if math.isfinite(size)}


def _with_telling_digests(settings: list[Json]) -> list[Json]:
    """A function's digest is shown only where two versions go by one name."""
    functions = [value for setting in settings for value in setting.values() if isinstance(value, Function)]
    versions = Counter(name for name, _ in {(each.name, each.digest) for each in functions})

    def shown(value: Any) -> Any:
        if isinstance(value, Function) and versions[value.name] == 1:
            return value._replace(digest=None)
        return value

    return [{name: shown(value) for name, value in setting.items()} for setting in settings]


def _precedence(run: Run) -> tuple:
    return run.settings["seed"], STATUSES.index(run.status), -run.epochs_done, -len(run.curves), run.folder


def _order(entry: tuple[list[Run], Json]) -> tuple:
    """By method, from the plainest, and then by value."""
    runs, setting = entry
    methods = list(runs[0].methods.values())
    conditions = sorted(setting.keys() - set(_OF_A_METHOD))
    return len(methods), methods, [_sortable(setting.get(name)) for name in (*conditions, *_OF_A_METHOD)]


def _sortable(value: Any) -> tuple:
    if isinstance(value, Function):
        return 0, value.name, [_sortable(option) for option in value.options.values()], str(value)
    return (value, "") if isinstance(value, int | float) else (0, str(value))
