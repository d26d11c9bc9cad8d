"""Finding a study's run folders, and reading each into a row."""

import itertools
import math
import operator
import os
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpjax._metrics import usual_metrics
from mpjax._runs import upgrade
from mpjax._runs.checkpoints import CHECKPOINT
from mpjax._runs.folder import CONFIG, ENDINGS, METRICS, RunFolder
from mpjax._runs.recipe import COLUMN_LISTS, ROLES, Recipe
from mpjax._runs.records import Json
from mpjax.data.labels import is_long_tailed
from mpjax.errors import InputError

SPLITS = ("train", "validation", "test")


class Bins(NamedTuple):
    """A reliability diagram: predictions binned by confidence, with each bin's size and two means."""

    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


class History(NamedTuple):
    """What figures show of a run folder."""

    status: str
    curves: dict[tuple[str, str], np.ndarray]  # by split, and "nll" or "accuracy"; by epoch, NaN if lost
    curve_size: int  # the most examples that a held-out curve used, or 0 for all
    bins: dict[str, Bins]  # of the test split, by readout; only once it has finished


def read_runs(study: Path, skip: Collection[Path] = ()) -> list[Json]:
    """Return a row for each run at or below `study` but outside `skip`. A damaged one's says only why."""
    rows = []
    for path in _find_run_folders(study, skip):
        name = path.relative_to(study).as_posix() if path != study else study.resolve().name
        try:
            rows.append({"folder": name} | _read_run(RunFolder(path, alone=True)))
        except (OSError, LookupError, TypeError, ValueError, AttributeError, InputError) as error:
            cause = _cause(error, path)
            is_another_programs = cause == f"{CONFIG} was not written by mpjax"
            if not is_another_programs or (path / METRICS).exists():
                rows.append({"folder": name, "status": "damaged", "note": cause})
    return rows


def recipe_columns(recipe: Recipe) -> Json:
    """Return the recipe as the cells of a row."""
    cells: Json = {"recipe": recipe, "fingerprint": recipe.fingerprint} | recipe.settings
    cells |= {"seed": operator.index(recipe.seed), "learning_rate": float(recipe.learning_rate)}
    cells |= {name: shlex.join(cells[name]) for name in COLUMN_LISTS if cells[name]}
    for role in ROLES:
        cells |= {role: str(getattr(recipe, role)), f"{role}_digest": getattr(recipe, role).digest}
    return cells | {"origin": recipe.origin} if recipe.origin else cells


def _find_run_folders(study: Path, skip: Collection[Path]) -> Iterator[Path]:
    """Yield each run folder once. Links are followed, so that a study can borrow runs from another."""
    seen = {path.resolve() for path in skip}
    for parent, folders, files in os.walk(study, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        if CONFIG in files or METRICS in files:
            folders[:] = [name for name in folders if name != CHECKPOINT]
            yield Path(parent)


def _cause(error: Exception, folder: Path) -> str:
    """Say what is wrong without the folder's path, so that the report is the same wherever the study lies."""
    if isinstance(error, InputError):
        return str(error).removeprefix(str(folder)).lstrip(f"{os.sep}: ").replace(": ", " ", 1)
    if isinstance(error, OSError):
        return f"cannot be read ({error.strerror})"
    return f"a value is missing or malformed ({error})"


def _read_run(folder: RunFolder) -> Json:
    recipe, (status, ending) = folder.recipe, folder.ending()
    hash(recipe)  # runs are grouped by it, so a list in the place of a name is damage
    lines = {operator.index(line["epoch"]): line for line in folder.metrics()}
    done = recipe.epochs if status == "finished" else min(max(lines, default=0), recipe.epochs)
    row: Json = {"status": status, "note": "", "replicate": recipe.seed, "epochs_done": done}
    row |= recipe_columns(recipe) | {"preprocessing": upgrade.preprocessing(folder.config)}
    row |= {f"{split}_examples": int(folder.facts["sizes"][split]) for split in SPLITS}
    bins, has_sets = {}, False
    if status == "finished":
        row |= _scores(ending, has_validation=row["validation_examples"] > 0)
        tested = {readout: splits["test"] for readout, splits in ending["readouts"].items()}
        # Sets of candidates have no ECE, and no bins.
        bins = {readout: _bins(test["reliability"]) for readout, test in tested.items() if "ece" in test}
        has_sets = not bins
    else:
        progress = f"{done} of {recipe.epochs} epochs"
        row["note"] = progress if status == "unfinished" else f"{ending['cause']}, after {progress}"
    stages = enumerate(lines.get(done, {}).get("activation_size", ()), 1)
    row |= {f"activation_size_{n}": float(size) for n, size in stages if math.isfinite(size)}
    curves = _curves([lines.get(epoch, {}) for epoch in range(1, done + 1)])
    has_tail = bool(recipe.imbalance) or is_long_tailed(folder.facts["class_counts"])
    row["metrics"] = usual_metrics(has_noise=recipe.label_noise > 0, has_tail=has_tail, has_sets=has_sets)
    return row | {"history": History(status, curves, int(recipe.curve_size or 0), bins)}


def _scores(summary: Json, has_validation: bool) -> Json:
    splits = ("validation", "test") if has_validation else ("test",)
    readouts = ("paper", "skeleton", "temperature") if has_validation else ("paper", "skeleton")
    scores = {}
    for readout, split in itertools.product(readouts, splits):
        stored = summary["readouts"][readout][split]
        if not (math.isfinite(stored["accuracy"]) and math.isfinite(stored["nll"])):
            raise InputError(f"{ENDINGS['finished']} holds a score that is not finite")
        for metric, value in stored.items():
            if isinstance(value, int | float) and math.isfinite(value):
                scores[f"{split}_{metric}_{readout}"] = float(value)
    if has_validation:
        scores["temperature"] = float(summary["temperature"]["value"])
        scores["temperature_at_limit"] = bool(summary["temperature"]["at_limit"])
    return scores


def _bins(stored: Json) -> Bins:
    bins = Bins(*np.array([stored[name] for name in Bins._fields], float).reshape(3, -1))
    if not (np.isfinite(bins).all() and bins.counts.sum() > 0):
        raise InputError(f"{ENDINGS['finished']} holds no usable reliability bins")
    return bins


def _curves(lines: list[Json]) -> dict[tuple[str, str], np.ndarray]:
    logged = [split for split in SPLITS if any(split in line for line in lines)]
    curves = {}
    for split, metric in itertools.product(logged, ("nll", "accuracy")):
        curve = np.array([float(line[split][metric]) if split in line else np.nan for line in lines])
        curves[split, metric] = np.where(np.isfinite(curve), curve, np.nan)
    return curves
