"""Read the folders of earlier formats as today's. No other module tells the formats apart."""

import csv
import itertools
import math
import operator
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mpjax._runs import records
from mpjax._runs.recipe import Choices, Recipe, flag, second_spellings
from mpjax._runs.records import Json
from mpjax.errors import InputError

# What the formats chose, where they did not write it down.
_UNWRITTEN = {"features": None, "pixel_range": None, "gain": 1, "label_values": None}
_CHOICES = dict.fromkeys(Choices._fields, False) | {"batch_size": None, "head_gain": 0.0}
_FORMAT_3 = {"checks_brightness": True, "choices": _CHOICES}
_BEFORE_3: Json = {"checks_brightness": False, "screened": False, "mirrorable": True}
_BEFORE_3 |= {"choices": _CHOICES | {"batch_size": 128}}

# The columns of a format-3 comparison's CSV files that are text, even where they look like a number.
_TEXT_COLUMNS = ("data", "method", "candidate", "control", "setting", "note", "trial", "cut_short")
# How far from its start a search is looked for. A rung doubles the step size, or is √10 in a strength.
_STEP_RUNGS, _STRENGTH_RUNGS = range(-12, 13), range(-3, 9)


def run_config(config: Json) -> Json:
    """Return a run's `config.json` in today's terms. Its `format_version` stays that of the file."""
    settings, data, version = config["settings"], config["data"], config["format_version"]
    if version >= 4:
        return config
    # At a dropout of 0, a user's model of format 2 ran with its own default.
    model = settings.get("model")
    dropout = model.get("options", {}).get("dropout") if isinstance(model, dict) else None
    if version == 2 and isinstance(dropout, float) and 0 < dropout < 1 and not settings.get("dropout"):
        settings = settings | {"dropout": dropout}
    # Resuming raises a run's version, so that cannot tell which format began it.
    choices = _FORMAT_3 if data.get("screened") else _BEFORE_3
    data = _UNWRITTEN | data | choices | _columns(data.get("features"))
    return {"origin": ""} | config | {"settings": settings, "data": data}


def _columns(features: Json | None) -> Json:
    """Return a table's schema. It had no flags, vectors or groups, and lost the rows that had no feature."""
    words = (features or {}).get("categories", {})
    columns = [
        {"name": name, "role": "category" if name in words else "number", "words": words.get(name, ())}
        for name in (features or {}).get("names") or ()
    ]
    schema = {"columns": columns} if columns else None
    return {"schema": schema, "checks_columns": not features, "reads_widely": False}


def recipes_in_study_names(recipes: list[Recipe]) -> list[list[Recipe]]:
    """Return the runs that a study is named after: today, and in format 1, which had two cross-entropies."""
    return [recipes, list(dict.fromkeys([*recipes, *second_spellings(recipes)]))]


def arrays_folder(checkpoint: Path) -> Path:
    """Return the folder that holds a checkpoint's arrays. Format 1 has no inner one."""
    inner = checkpoint / "default"
    return inner if inner.is_dir() else checkpoint


def preprocessing(config: Json) -> tuple[bool, tuple]:
    """Return whether a run began before format 3, and what its fingerprint does not say of its inputs."""
    data = config["data"]
    deviations = [f"{value or 1:.4g}" for value in data["features"]["deviation"]] if data["features"] else []
    augments_without_mirroring = bool(config["settings"].get("augment") and not data["mirrorable"])
    return not data["screened"], (deviations, data["gain"], augments_without_mirroring)


def with_older_runs_apart(runs: list[Json]) -> list[Json]:
    """Count the rows of older runs as other data, if newer runs have another `preprocessing` of the same."""
    older = [run for run in runs if run["preprocessing"][0]]
    prepared = {run["fingerprint"]: run["preprocessing"][1] for run in older}
    changed = set()
    for run in runs:
        if run["fingerprint"] in prepared and run["preprocessing"][1] != prepared[run["fingerprint"]]:
            changed.add(run["fingerprint"])
    apart = {run["folder"] for run in older if run["fingerprint"] in changed}
    return [
        run | {"fingerprint": f"{run['fingerprint']} (older preprocessing)"}
        if run["folder"] in apart
        else run
        for run in runs
    ]


def tuned_once(study: Path, runs: list[Json]) -> list[Json]:
    """Return the rows of a sweep's runs, with the choices of any format-2 comparison written into them.

    That chose each method's setting once, on its tuning seeds, and then scored it on fresh seeds.
    """
    path = study / "comparison.json"
    plan = records.read(path)
    if plan is None:
        return runs
    setting_of = {run["folder"]: (run["fingerprint"], run["setting"]) for run in runs}
    runs_of: dict[Any, list[Json]] = defaultdict(list)
    for run in runs:
        if run["status"] != "duplicate":
            runs_of[setting_of[run["folder"]]].append(run)
    try:  # the plan names each setting's folder on the first seed, and the candidate first
        tried = {
            method: [runs_of[setting_of.get(folder)] for folder in folders]
            for method, folders in plan["trials"].items()
        }
        tuning, fresh = (list(map(operator.index, plan[name])) for name in ("tuning_seeds", "fresh_seeds"))
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"{path}: is not a plan of mpjax compare; move it") from None
    planned = _with_choices(tried, tuning, fresh)
    folders, data = ({run[column] for run in planned} for column in ("folder", "fingerprint"))
    others = [run for run in runs if run["folder"] not in folders]
    return planned + [run | {"purpose": None} if run["fingerprint"] in data else run for run in others]


def _with_choices(tried: dict[str, list[list[Json]]], tuning: list[int], fresh: list[int]) -> list[Json]:
    """Return the runs that tuned or scored a method. `tried` has those of each of its settings."""

    def ended(runs: list[Json], seeds: list[int]) -> list[Json]:
        return [run for run in runs if run["seed"] in seeds and run["status"] != "unfinished"]

    def loss(runs: list[Json], seeds: list[int]) -> float:
        nlls = [run.get("validation_nll_temperature", math.inf) for run in ended(runs, seeds)]
        return sum(nlls) / len(nlls) if nlls else math.inf

    is_tuned = all(len(ended(runs, tuning)) == len(tuning) for each in tried.values() for runs in each)
    rows, winners = [], {}
    for number, (method, settings) in enumerate(tried.items()):
        best = min(settings, key=lambda runs: loss(runs, tuning), default=[])
        winners[method] = best if is_tuned and loss(best, tuning) < math.inf else []
        labels = {"method": method, "role": "control" if number else "candidate"}
        rows += [
            run | labels | {"purpose": "tuning"} for runs in settings for run in runs if run["seed"] in tuning
        ]
        rows += [run | labels for run in winners[method] if run["seed"] in fresh]

    # Without cross-entropy, the control with the least validation NLL took its place.
    control = min(list(tried)[1:], key=lambda method: loss(winners[method], fresh), default="cross-entropy")
    caveat = (
        f"the methods were tuned once, at the fitted temperature (seeds: {', '.join(map(str, tuning))}), "
        f"and are scored on fresh seeds alone ({', '.join(map(str, fresh))})"
    )
    if any(len(ended(runs, fresh)) < len(fresh) for runs in winners.values()):
        caveat += "; the comparison is unfinished, or every trial of a method failed"
    choices = {"caveat": caveat} if "cross-entropy" in tried else {"caveat": caveat, "control": control}
    return [row | choices for row in rows]


def is_current(plan: Json) -> bool:
    """Return whether a comparison's rows say what they were. Those of format 3 need `comparison`."""
    return plan["format_version"] >= 4


def choices_of(plan: Json | None) -> Choices:
    """Return the choices with which a comparison goes on in a folder that has this plan."""
    return Choices(**plan.get("choices", _CHOICES)) if plan else Choices()


def comparison(
    study: Path, plan: Json, outcomes: list[Json], describe: Callable[[Json], str]
) -> tuple[list[Json], list[Json]]:
    """Return the rows of a format-3 comparison's results.csv and verdicts.csv. It is never judged again.

    Where those files are missing, unfinished or an earlier comparison's, a data set has no verdict. Its rows
    are then those `outcomes` whose keys lie on its searches' ladders, labelled by `describe`.
    """
    ended = {row["trial"]: row for row in reversed(outcomes) if "search" not in row}
    # Run folders outside the comparison have rows too, but no overlap.
    stored_trials = [row for row in _read_csv(study / "results.csv") if row.get("overlap", math.nan) >= 0]
    stored_verdicts = _read_csv(study / "verdicts.csv")
    by_data = list(_grouped(stored_trials, "data").values())
    trials, verdicts = [], []
    for data_set in plan["data_sets"]:
        metrics = data_set.get("metrics") or plan["metrics"]  # a plan may name them once for all
        searches = list(itertools.product(data_set["replicates"], data_set["methods"]))
        rows = next((rows for rows in by_data if _has_ended(rows, searches, plan["cap"], ended)), [])
        name = rows[0]["data"] if rows else data_set["replicates"][0]["settings"]["data"]
        judged = [verdict for verdict in stored_verdicts if verdict.get("data") == name]
        is_judged = sorted(verdict["metric"] for verdict in judged) == sorted(
            metrics * (len(data_set["methods"]) - 1)
        )
        all_failed = not any(row["status"] == "finished" for row in rows)
        if rows and (is_judged or all_failed):
            by_data.remove(rows)
            in_search = _grouped(rows, "replicate", "method")
            rows = [
                row
                for replicate, method in searches
                for row in in_search[replicate["number"], method["name"]]
            ]
            verdicts += judged
        else:
            rows = []
            for replicate, method in searches:
                role = "candidate" if method is data_set["methods"][0] else "control"
                rows += _ended_trials(replicate, method, role, ended, describe)
            if is_judged and not stored_trials:  # only results.csv is lost
                rows, verdicts = [row for row in rows if row["status"] != "unfinished"], verdicts + judged
        trials += [
            row | {"metrics": metrics, "cap": plan["cap"], "condition": "", "fixed": ""} for row in rows
        ]
    return trials, verdicts


def _grouped(rows: list[Json], *columns: str) -> dict[Any, list[Json]]:
    groups = defaultdict(list)
    for row in rows:
        groups[operator.itemgetter(*columns)(row)].append(row)
    return groups


def _has_ended(rows: list[Json], searches: list[tuple[Json, Json]], cap: int, ended: dict[str, Json]) -> bool:
    """Return whether these rows of results.csv are the trials of these searches, to their ends."""
    by_search = _grouped(rows, "replicate", "method")
    if by_search.keys() != {(replicate["number"], method["name"]) for replicate, method in searches}:
        return False
    for replicate, method in searches:
        own = by_search[replicate["number"], method["name"]]
        starts, tuned = method["starts"], ["learning_rate", *method["strengths"]]
        for row in own:
            keys = [_trial_key(replicate, start, {name: row[name] for name in tuned}) for start in starts]
            is_outdated = ended.get(row["trial"], row)["status"] != row["status"]
            if row["trial"] not in keys or row["status"] == "unfinished" or is_outdated:
                return False
        first_keys = {_trial_key(replicate, start, next(_ladder(start, method))) for start in starts[:cap]}
        hit_a_cap = own[0]["cut_short"] and all(row["status"] != "out of memory" for row in own)
        if (
            not first_keys <= {row["trial"] for row in own}
            or len(own) > cap
            or (hit_a_cap and len(own) < cap)
        ):
            return False
    return True


def _ended_trials(
    replicate: Json, method: Json, role: str, ended: dict[str, Json], describe: Callable[[Json], str]
) -> list[Json]:
    """Return a row for each trial of a search that has ended, and one that says that the search has not."""
    search = {"replicate": replicate["number"], "method": method["name"], "role": role} | replicate[
        "settings"
    ]
    search |= {"overlap": replicate["overlap"], "cut_short": ""}
    search |= {f"{split}_examples": size for split, size in replicate["sizes"].items()}
    rows: dict[str, Json] = {}
    for start in method["starts"]:
        for tuned in _ladder(start, method):
            key = _trial_key(replicate, start, tuned)
            if key in ended:
                strengths = describe({name: tuned[name] for name in method["strengths"]})
                typed = (replicate["settings"] | tuned).items()
                flags = [word for name, value in typed for word in (flag(name), str(value))]
                row = start["settings"] | search | tuned
                row["setting"] = ", ".join(filter(None, [start["label"], strengths]))
                row["command"] = shlex.join(["mpjax", "train", *start["flags"], *flags])
                rows.setdefault(key, row | ended[key])
    return [*rows.values(), search | {"status": "unfinished", "note": ""}]


def _trial_key(replicate: Json, start: Json, tuned: Json) -> str:
    run = [replicate["fingerprint"], replicate["settings"]["seed"], start["digest"], tuned]
    return records.digest(run, digits=16)


def _ladder(start: Json, method: Json) -> Iterator[Json]:
    """Yield all the tuned settings that a search could reach from this start, the start's own first."""
    settings = start["settings"]
    factors = [2.0**rung * half for rung in sorted(_STEP_RUNGS, key=abs) for half in (1, 1.4)]
    axes: Json = {"learning_rate": [float(f"{settings['learning_rate'] * each:.12g}") for each in factors]}
    for name in method["strengths"]:
        if name == "objective":  # its strength is its one option, as in gce(gamma=0.7)
            function, option, value, _ = re.split(r"[(=)]", settings[name])
            axes[name] = [f"{function}({option}={each:g})" for each in _strengths(float(value))]
        else:
            axes[name] = _strengths(settings[name])
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _strengths(start: float) -> list[float]:
    """Return a strength's rungs, to two digits. If it may be a fraction, add those that move its odds."""
    factors = [10 ** (rung / 2) for rung in sorted(_STRENGTH_RUNGS, key=abs)]
    values = [float(f"{start * factor:.2g}") for factor in factors]
    if start < 1:
        odds = [factor * start / (1 - start) for factor in factors]
        values += [min(float(f"{each / (1 + each):.2g}"), 0.99) for each in odds]
    return list(dict.fromkeys([*values, 0.0]))


def _read_csv(path: Path) -> list[Json]:
    """Return the rows as values that `files.write_csv` turns into the same text again."""
    if not path.is_file():
        return []
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        rows = csv.DictReader(file, restval="")
        return [{column: _cell(column, row[column]) for column in rows.fieldnames or ()} for row in rows]


def _cell(column: str, text: str) -> Any:
    if column not in _TEXT_COLUMNS:
        if text in ("", "True", "False"):
            return text == "True" if text else math.nan
        if re.fullmatch(r"-?(0|[1-9]\d*)", text):
            return int(text)
        if re.fullmatch(r"-?\d+(\.\d+)?(e[+-]\d+)?", text) and str(float(text)) == text:
            return float(text)
    return re.sub(r"^'(?=\s*[=+\-@]|\t)", "", text)  # the apostrophe that keeps it from being a formula
