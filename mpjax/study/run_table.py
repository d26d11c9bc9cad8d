"""Run folders as a table with a row a run.

Runs that have the same `effective_settings` differ only in seed, and share a label in the column "setting".
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from mpjax._runs.records import LOSSES, Json
from mpjax.study.formatting import CROSS_ENTROPY, describe
from mpjax.study.runs import NEUTRAL, STATUSES, Function, Run

COLUMNS = ["folder", "status", "note", "method", "setting", "seed", "replicate", "epochs_done", "fingerprint"]

_METHOD_SETTINGS = ["objective", *(name for name in NEUTRAL if name != "body_rate_factor")]  # as in a label
# Data is known by its fingerprint, and the weights that a run starts from by their digest, "origin".
_IGNORED_SETTINGS = ("data", "label_column", "features", "init_from", "seed", "log_test", "curve_size")


class _SeedGroup(NamedTuple):
    """Runs on the same data that differ only in their seed."""

    settings: Json
    runs: list[Run]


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


def effective_settings(run: Run) -> Json:
    """Return the settings that bear on what the run learns, with one spelling for cross-entropy."""
    settings = {name: run.settings.get(name) for name in (*_METHOD_SETTINGS, *run.settings)}
    ignored = list(_IGNORED_SETTINGS)
    if settings["objective"] == "likelihood":
        settings |= {"alpha": NEUTRAL["alpha"], "prior": NEUTRAL["prior"]}
    if settings["objective"] in (None, "likelihood", "intersection"):
        ignored.append("objective")  # α and the prior tell these apart
    if not settings["hidden_weight"]:
        settings["hidden_alpha"] = NEUTRAL["hidden_alpha"]
    if settings.get("schedule") in ("cosine", "linear"):
        ignored += ["step_epochs", "step_factor"]
    return {name: value for name, value in settings.items() if name not in ignored}


def common_settings(runs: Iterable[Run]) -> Json:
    """Return the settings that all the runs have. One that a folder does not name equals one that is off."""
    by_run = [effective_settings(run) for run in runs]
    named = {name: value for settings in by_run for name, value in settings.items()}
    return {
        name: value
        for name, value in named.items()
        if all((value or None) == (settings.get(name) or None) for settings in by_run)
    }


def without_neutral_values(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if name not in NEUTRAL or value != NEUTRAL[name]}


def _labelled_rows(runs: list[Run]) -> Iterator[Json]:
    """Yield the rows of runs on the same data. Of two copies of a run, the one that got further counts."""
    groups = _group_by_settings(runs)
    common = common_settings(group.runs[0] for group in groups)
    method_settings = {*_METHOD_SETTINGS, *(name for run in runs for name in run.methods)}
    for group in sorted(groups, key=_method_then_values):
        labels = _labels(group, common, method_settings)
        counted: dict[int, Run] = {}  # by seed
        for run in group.runs:
            row = _row(run) | labels
            original = counted.setdefault(run.settings["seed"], run)
            if original is not run:
                row |= {"status": "duplicate", "note": f"of {original.folder}"}
            yield row


def _group_by_settings(runs: list[Run]) -> list[_SeedGroup]:
    """Group the runs that differ only in seed. A function's digest is kept only if two share a name."""
    functions = [value for run in runs for value in run.settings.values() if isinstance(value, Function)]
    former = {digest for run in runs for digest in run.former_digests}
    distinct = {(each.name, each.digest) for each in functions if each.digest not in former}
    versions = Counter(name for name, _ in distinct)
    groups: dict[str, _SeedGroup] = {}
    for run in sorted(runs, key=_seed_then_progress):
        settings = effective_settings(run)
        for name, value in settings.items():
            if isinstance(value, Function) and versions[value.name] == 1:
                settings[name] = value._replace(digest=None)
        # Settings that are off stay out of the key, since older folders do not name them.
        key = json.dumps({name: value for name, value in settings.items() if value}, sort_keys=True)
        groups.setdefault(key, _SeedGroup(settings, [])).runs.append(run)
    return list(groups.values())


def _labels(group: _SeedGroup, common: Json, method_settings: set[str]) -> Json:
    """Return the group's method, and a label that tells its settings from the others'."""
    shown = {}
    for name, value in without_neutral_values(group.settings).items():
        if name in method_settings:
            if value:
                shown[name] = value
        elif name not in common:
            shown[name] = value
    # A regulariser that every run has is part of the control too, so it sets no method apart.
    methods = [title for name, title in group.runs[0].methods.items() if name in LOSSES or name not in common]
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


def _seed_then_progress(run: Run) -> tuple:
    return run.settings["seed"], STATUSES.index(run.status), -run.epochs_done, -len(run.curves), run.folder


def _method_then_values(group: _SeedGroup) -> tuple:
    methods = list(group.runs[0].methods.values())
    conditions = sorted(group.settings.keys() - set(_METHOD_SETTINGS))
    values = [_sort_key(group.settings.get(name)) for name in (*conditions, *_METHOD_SETTINGS)]
    return len(methods), methods, values


def _sort_key(value: Any) -> tuple:
    """Return a number and a text by which any values can be sorted together; then a function's options."""
    if isinstance(value, Function):
        return 0, value.name, [_sort_key(option) for option in value.options.values()], str(value)
    return (value, "") if isinstance(value, int | float) else (0, str(value))
