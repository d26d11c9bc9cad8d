"""Run folders as a table with a row a run, which names each run's method and setting.

A *setting* here is all that bears on what a run learns, but for its seed and its data.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from mpjax._runs.records import LOSSES, Json
from mpjax.study.formatting import CROSS_ENTROPY, describe
from mpjax.study.runs import NEUTRAL, STATUSES, Function, Run

COLUMNS = ["folder", "status", "note", "method", "setting", "seed", "replicate", "epochs_done", "fingerprint"]

_METHOD_SETTINGS = ["objective", *(name for name in NEUTRAL if name != "body_rate_factor")]  # as in a label
# Data is known by its fingerprint, and the weights that a run starts from by their origin.
_IGNORED_SETTINGS = ("data", "label_column", "features", "init_from", "seed", "log_test", "curve_size")


def tabulate(runs: list[Run], damaged: dict[str, str]) -> pd.DataFrame:
    """Return a row a folder, by data and setting, cross-entropy first. A run's `replicate` is its seed."""
    by_data = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.sizes["train"], run.fingerprint)):
        by_data[run.fingerprint].append(run)
    rows = [row for same_data in by_data.values() for row in _labelled_rows(same_data)]
    rows += [{"folder": folder, "status": "damaged", "note": cause} for folder, cause in damaged.items()]
    fullest_first = sorted(rows, key=len, reverse=True)
    columns = dict.fromkeys([*COLUMNS, *(name for row in fullest_first for name in row)])
    return pd.DataFrame(rows, columns=list(columns), dtype=object)  # or a gap would turn 3 into 3.0


def setting_of(run: Run) -> Json:
    """Return the values that bear on what the run learns, with one spelling for cross-entropy."""
    setting = {name: run.settings.get(name) for name in (*_METHOD_SETTINGS, *run.settings)}
    ignored = list(_IGNORED_SETTINGS)
    if setting["objective"] == "likelihood":
        setting |= {"alpha": NEUTRAL["alpha"], "prior": NEUTRAL["prior"]}
    if setting["objective"] in (None, "likelihood", "intersection"):
        ignored.append("objective")  # α and the prior tell these apart
    if not setting["hidden_weight"]:
        setting["hidden_alpha"] = NEUTRAL["hidden_alpha"]
    if setting.get("schedule") in ("cosine", "linear"):
        ignored += ["step_epochs", "step_factor"]
    return {name: value for name, value in setting.items() if name not in ignored}


def common_values(settings: list[Json]) -> Json:
    """Return the values that all have. A folder that does not name a value equals one that leaves it off."""
    return {
        name: value
        for name, value in settings[0].items()
        if all((value or None) == (other.get(name) or None) for other in settings)
    }


def without_neutral_values(setting: Json) -> Json:
    return {name: value for name, value in setting.items() if name not in NEUTRAL or value != NEUTRAL[name]}


def _labelled_rows(runs: list[Run]) -> Iterator[Json]:
    """Yield the rows of runs on the same data. Of two copies of a run, the one that got further counts."""
    by_setting = defaultdict(list)
    for run in sorted(runs, key=_seed_then_progress):
        turned_on = {name: value for name, value in setting_of(run).items() if value}
        by_setting[json.dumps(turned_on, sort_keys=True)].append(run)
    settings = _hide_needless_digests([setting_of(members[0]) for members in by_setting.values()])
    common = common_values(settings)
    method_settings = {*_METHOD_SETTINGS, *(name for run in runs for name in run.methods)}
    for members, setting in sorted(zip(by_setting.values(), settings, strict=True), key=_method_then_values):
        labels = _labels(members[0], setting, common, method_settings)
        counted: dict[int, Run] = {}
        for run in members:
            row = _row(run) | labels
            original = counted.setdefault(run.settings["seed"], run)
            if original is not run:
                row |= {"status": "duplicate", "note": f"of {original.folder}"}
            yield row


def _labels(run: Run, setting: Json, common: Json, method_settings: set[str]) -> Json:
    """Return a run's method, and a label that tells its setting from the others."""
    shown = {}
    for name, value in without_neutral_values(setting).items():
        if name in method_settings:
            if value:
                shown[name] = value
        elif name not in common:
            shown[name] = value
    # A regulariser that every run has is part of the control too, so it sets no method apart.
    methods = [method for name, method in run.methods.items() if name in LOSSES or name not in common]
    if methods:
        return {"method": " + ".join(methods), "setting": describe(shown)}
    label = f"{CROSS_ENTROPY}, {describe(shown)}" if shown else CROSS_ENTROPY
    return {"method": CROSS_ENTROPY, "setting": label}


def _row(run: Run) -> Json:
    row = {"folder": run.folder, "status": run.status, "note": run.note, "replicate": run.settings["seed"]}
    row |= {"epochs_done": run.epochs_done, "fingerprint": run.fingerprint} | run.settings
    for name, value in run.settings.items():
        if isinstance(value, Function):
            row |= {name: str(value._replace(digest=None)), f"{name}_digest": value.digest}
    stages = enumerate(run.activation_sizes, 1)
    return row | run.scores | {f"activation_size_{n}": size for n, size in stages if math.isfinite(size)}


def _hide_needless_digests(settings: list[Json]) -> list[Json]:
    """Keep a function's digest only where two versions go by one name."""
    functions = [value for setting in settings for value in setting.values() if isinstance(value, Function)]
    versions = Counter(name for name, _ in {(each.name, each.digest) for each in functions})

    def hide(value: Any) -> Any:
        if isinstance(value, Function) and versions[value.name] == 1:
            return value._replace(digest=None)
        return value

    return [{name: hide(value) for name, value in setting.items()} for setting in settings]


def _seed_then_progress(run: Run) -> tuple:
    return run.settings["seed"], STATUSES.index(run.status), -run.epochs_done, -len(run.curves), run.folder


def _method_then_values(entry: tuple[list[Run], Json]) -> tuple:
    runs, setting = entry
    methods = list(runs[0].methods.values())
    conditions = sorted(setting.keys() - set(_METHOD_SETTINGS))
    return len(methods), methods, [_sort_key(setting.get(name)) for name in (*conditions, *_METHOD_SETTINGS)]


def _sort_key(value: Any) -> tuple:
    """Return a key by which numbers, texts and functions can be sorted together."""
    if isinstance(value, Function):
        return 0, value.name, [_sort_key(option) for option in value.options.values()], str(value)
    return (value, "") if isinstance(value, int | float) else (0, str(value))
