"""Finding a study's run folders, and reading and checking the files of each."""

import itertools
import math
import operator
import os
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpjax._runs import records, upgrade
from mpjax._runs.records import CHECKPOINT, CONFIG, METRICS, SUMMARY, Json, Record
from mpjax.errors import InputError

SPLITS = ("train", "validation", "test")
STATUSES = ["finished", "diverged", "out of memory", "unfinished"]  # of two copies, the earlier counts

# The value at which a method's setting does nothing, and which it has in a folder that does not name it.
# One that is not here does nothing at None, 0 or False.
NEUTRAL: Json = {
    "alpha": 1.0,
    "prior": "uniform",
    "label_smoothing": 0.0,
    "focal_gamma": 0.0,
    "hidden_weight": 0.0,
    "hidden_alpha": 2.0,
    "activity_weight": 0.0,
    "dropout": 0.0,
    "weight_decay": 0.0,
    "body_rate_factor": 1.0,
}


class Function(NamedTuple):
    """An objective or a model that has options or is the user's. Where its file lay is no part of it."""

    name: str
    options: Json
    digest: str | None

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        call = f"{self.name}({options})" if options else self.name
        return f"{call} @{self.digest[:8]}" if self.digest else call


class Bins(NamedTuple):
    """A reliability diagram: predictions binned by confidence, with each bin's size and two means."""

    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


class Preprocessing(NamedTuple):
    """What was done to a run's inputs, so far as neither its settings nor its fingerprint say."""

    deviations: list[str]  # by which the features were divided, to four digits
    gain: int
    augments_without_mirroring: bool


class Run(NamedTuple):
    """One run folder. Only a finished run has `scores` and `bins`."""

    folder: str  # relative to the study
    status: str  # one of STATUSES
    note: str  # how far it came, if it did not finish
    settings: Json
    methods: dict[str, str]  # each method's name, by the setting that turns it on
    former_digests: set[str]  # by which older runs know this one's functions
    epochs_done: int
    fingerprint: str
    preprocessing: Preprocessing
    is_of_older_format: bool
    sizes: dict[str, int]  # by split
    curves: dict[tuple[str, str], np.ndarray]  # by split, and "nll" or "accuracy"; by epoch, NaN if lost
    activation_sizes: list[float]  # of each stage, at the last epoch
    scores: dict[str, float]  # by column of results.csv, with the temperature
    bins: dict[str, Bins]  # of the test split, by readout


def read_runs(study: Path, skip: Collection[Path] = ()) -> tuple[list[Run], dict[str, str]]:
    """Return the runs at or below `study` but outside `skip`, and what is wrong with each damaged folder."""
    if not study.is_dir():
        raise InputError(f"{study}: " + ("is a file, not a folder" if study.exists() else "no such folder"))
    runs, damaged = [], {}
    for folder in _find_run_folders(study, skip):
        name = folder.relative_to(study).as_posix() if folder != study else study.resolve().name
        try:
            runs.append(_parse_run(records.read(folder), name))
        except InputError as error:
            # Without the folder's path, so that the report is the same wherever the study lies.
            cause = str(error).removeprefix(str(folder)).lstrip(f"{os.sep}: ").replace(": ", " ", 1)
            is_another_programs = cause == f"{CONFIG} was not written by mpjax"
            if not is_another_programs or (folder / METRICS).exists():
                damaged[name] = cause
        except OSError as error:
            damaged[name] = f"cannot be read ({error.strerror})"
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            damaged[name] = f"a value is missing or malformed ({error})"
    return _with_older_runs_apart(runs), damaged


def _with_older_runs_apart(runs: list[Run]) -> list[Run]:
    """Count the runs of an older format as other data, if newer runs prepared the same inputs otherwise."""
    older = {run.fingerprint: run.preprocessing for run in runs if run.is_of_older_format}
    changed = {
        run.fingerprint
        for run in runs
        if run.fingerprint in older and run.preprocessing != older[run.fingerprint]
    }
    return [
        run._replace(fingerprint=f"{run.fingerprint} (older preprocessing)")
        if run.is_of_older_format and run.fingerprint in changed
        else run
        for run in runs
    ]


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


def _parse_run(record: Record, name: str) -> Run:
    settings, data = _parse_settings(record.config), record.config["data"]
    sizes = {split: int(data["sizes"][split]) for split in SPLITS}
    lines = {operator.index(line["epoch"]): line for line in record.metrics}
    epochs = operator.index(settings["epochs"])
    done = epochs if record.summary is not None else min(max(lines, default=0), epochs)
    run = Run(
        folder=name,
        status="unfinished",
        note=f"{done} of {epochs} epochs",
        settings=settings,
        methods={key: str(method) for key, method in record.config["methods"].items()},
        former_digests=upgrade.former_digests(record.config["settings"]),
        epochs_done=done,
        fingerprint=str(data["fingerprint"]),
        preprocessing=_parse_preprocessing(record),
        is_of_older_format=record.conventions != upgrade.CURRENT,
        sizes=sizes,
        curves=_parse_curves([lines.get(epoch, {}) for epoch in range(1, done + 1)]),
        activation_sizes=[float(size) for size in lines.get(done, {}).get("activation_size", ())],
        scores={},
        bins={},
    )
    if record.summary is not None:
        return _with_scores(run, record.summary)
    for status, ending in (("diverged", record.diverged), ("out of memory", record.out_of_memory)):
        if ending is not None:
            return run._replace(status=status, note=f"{ending['cause']}, after {run.note}")
    return run


def _parse_settings(config: Json) -> Json:
    stored = config["settings"]
    settings = stored | {name: type(value)(stored.get(name, value)) for name, value in NEUTRAL.items()}
    settings["seed"] = operator.index(stored["seed"])
    settings["learning_rate"] = float(stored["learning_rate"])
    settings["curve_size"] = int(stored["curve_size"]) if stored.get("curve_size") else None
    if stored.get("features"):
        settings["features"] = shlex.join(stored["features"])
    for name in ("objective", "model"):
        value = stored.get(name)
        if isinstance(value, dict):
            settings[name] = Function(str(value["name"]), dict(value["options"]), value["digest"])
    if config.get("origin"):
        settings["origin"] = str(config["origin"])
    return settings


def _parse_preprocessing(record: Record) -> Preprocessing:
    features, augments = record.data["features"], record.config["settings"].get("augment")
    deviations = [f"{value or 1:.4g}" for value in features["deviation"]] if features else []
    return Preprocessing(deviations, record.data["gain"], bool(augments and not record.data["mirrorable"]))


def _parse_curves(lines: list[Json]) -> dict[tuple[str, str], np.ndarray]:
    logged = [split for split in SPLITS if any(split in line for line in lines)]
    curves = {}
    for split, metric in itertools.product(logged, ("nll", "accuracy")):
        curve = np.array([float(line[split][metric]) if split in line else np.nan for line in lines])
        curves[split, metric] = np.where(np.isfinite(curve), curve, np.nan)
    return curves


def _with_scores(run: Run, summary: Json) -> Run:
    has_validation = run.sizes["validation"] > 0
    splits = ("validation", "test") if has_validation else ("test",)
    readouts = ("paper", "skeleton", "temperature") if has_validation else ("paper", "skeleton")
    scores, bins = {}, {}
    for readout, split in itertools.product(readouts, splits):
        stored = summary["readouts"][readout][split]
        if not (math.isfinite(stored["accuracy"]) and math.isfinite(stored["nll"])):
            raise InputError(f"{SUMMARY} holds a score that is not finite")
        for metric, value in stored.items():
            if isinstance(value, int | float) and math.isfinite(value):
                scores[f"{split}_{metric}_{readout}"] = float(value)
        if split == "test" and "ece" in stored:  # sets of candidates have neither
            bins[readout] = _parse_bins(stored["reliability"])
    if has_validation:
        scores["temperature"] = float(summary["temperature"]["value"])
        scores["temperature_at_limit"] = bool(summary["temperature"]["at_limit"])
    return run._replace(status="finished", note="", scores=scores, bins=bins)


def _parse_bins(stored: Json) -> Bins:
    bins = Bins(*np.array([stored[name] for name in Bins._fields], float).reshape(3, -1))
    if not (np.isfinite(bins).all() and bins.counts.sum() > 0):
        raise InputError(f"{SUMMARY} holds no usable reliability bins")
    return bins
