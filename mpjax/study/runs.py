"""Finding a study's run folders, and reading each into a form that the rest can trust."""

import itertools
import math
import operator
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from mpjax._runs import records
from mpjax._runs.records import CHECKPOINT, CONFIG, METRICS, SUMMARY, Json, Record
from mpjax.errors import InputError

SPLITS = ("train", "validation", "test")

# The value at which a setting does nothing, and which it has in a folder that does not name it. One that
# is not here does nothing at None, 0 or False.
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


class Bins(NamedTuple):
    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


class Function(NamedTuple):
    """An objective or a model that has options or is the user's. Where its file lay is no part of it."""

    name: str
    options: Json
    digest: str | None

    def __str__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return self.name + f"({options})" * bool(options) + (f" @{self.digest[:8]}" if self.digest else "")


class Outcome(NamedTuple):
    """One run folder. Only a finished run has `scores`, `bins` and, with validation data, a temperature."""

    folder: str  # relative to the study
    status: Literal["finished", "diverged", "out of memory", "unfinished"]
    note: str  # how far it came, if it did not finish
    settings: Json
    methods: dict[str, str]  # each method's name, by the setting that turns it on
    seed: int
    epochs_done: int
    fingerprint: str
    sizes: dict[str, int]  # by split
    curves: dict[tuple[str, str], np.ndarray]  # by split, and "nll" or "accuracy"; by epoch, NaN if lost
    activation_size: list[float]  # of each stage, at the last epoch
    scores: dict[tuple[str, str, str], float]  # by readout, split and score
    bins: dict[str, Bins]  # of the test split, by readout
    temperature: float | None
    at_limit: bool


def read_runs(study: Path) -> tuple[list[Outcome], dict[str, str]]:
    """The runs at or below `study`, and for each damaged folder what is wrong with it."""
    if not study.is_dir():
        raise InputError(f"{study}: " + ("is a file, not a folder" if study.exists() else "no such folder"))
    runs, damaged = [], {}
    for folder in _candidates(study):
        name = folder.relative_to(study).as_posix() if folder != study else study.resolve().name
        try:
            runs.append(_parse(records.read(folder), name))
        except InputError as error:
            cause = str(error).removeprefix(str(folder)).lstrip(f"{os.sep}: ").replace(": ", " ", 1)
            if cause != f"{CONFIG} was not written by mpjax" or (folder / METRICS).exists():
                damaged[name] = cause  # otherwise the file is another program's
        except OSError as error:
            damaged[name] = f"cannot be read ({error.strerror})"
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            damaged[name] = f"a value is missing or malformed ({error})"
    if not runs:
        causes = [f"no readable run; {name!r}: {cause}" for name, cause in damaged.items()]
        raise InputError(f"{study}: holds " + (causes[0] if causes else f"no run folder (no {CONFIG})"))
    return runs, damaged


def _candidates(study: Path) -> Iterator[Path]:
    """Links are followed, so that a study can borrow runs from another; each folder is entered once."""
    seen = set()
    for parent, folders, files in os.walk(study, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        if CONFIG in files or METRICS in files:
            folders[:] = [name for name in folders if name != CHECKPOINT]
            yield Path(parent)


def _parse(record: Record, name: str) -> Outcome:
    stored, data = record.config["settings"], record.config["data"]
    settings = stored | {key: type(value)(stored.get(key, value)) for key, value in NEUTRAL.items()}
    epochs = operator.index(settings["epochs"])
    settings["curve_size"] = int(size) if (size := stored.get("curve_size")) else None
    for key in ("objective", "model"):
        if isinstance(value := settings.get(key), dict):
            settings[key] = Function(str(value["name"]), dict(value["options"]), value["digest"])
    if origin := record.config.get("origin"):
        settings["origin"] = str(origin)
    lines = {operator.index(line["epoch"]): line for line in record.metrics}
    done = epochs if record.summary is not None else min(max(lines, default=0), epochs)
    run = Outcome(
        folder=name,
        status="unfinished",
        note=f"{done} of {epochs} epochs",
        settings=settings,
        methods={key: str(method) for key, method in record.config["methods"].items()},
        seed=operator.index(settings["seed"]),
        epochs_done=done,
        fingerprint=str(data["fingerprint"]),
        sizes={split: int(data["sizes"][split]) for split in SPLITS},
        curves=_curves([lines.get(epoch, {}) for epoch in range(1, done + 1)]),
        activation_size=[float(size) for size in lines.get(done, {}).get("activation_size", ())],
        scores={},
        bins={},
        temperature=None,
        at_limit=False,
    )
    if record.summary is not None:
        return _with_summary(run, record.summary)
    if record.diverged is not None:
        return run._replace(status="diverged", note=f"{record.diverged['cause']}, after {run.note}")
    if record.out_of_memory is not None:
        return run._replace(status="out of memory", note=f"{record.out_of_memory['cause']}, after {run.note}")
    return run


def _curves(metrics: list[Json]) -> dict[tuple[str, str], np.ndarray]:
    curves = {
        (split, score): np.array([float(line[split][score]) if split in line else np.nan for line in metrics])
        for split in SPLITS
        for score in ("nll", "accuracy")
        if any(split in line for line in metrics)
    }
    return {key: np.where(np.isfinite(curve), curve, np.nan) for key, curve in curves.items()}


def _with_summary(run: Outcome, summary: Json) -> Outcome:
    validated = run.sizes["validation"] > 0
    splits = ("validation", "test") if validated else ("test",)
    readouts = ("paper", "skeleton", "temperature") if validated else ("paper", "skeleton")
    scores = {
        (readout, split, score): float(value)
        for readout in readouts
        for split in splits
        for score, value in summary["readouts"][readout][split].items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
    if not scores.keys() >= set(itertools.product(readouts, splits, ("accuracy", "nll"))):
        raise InputError(f"{SUMMARY} holds a score that is not finite")
    bins = {readout: _bins(summary["readouts"][readout]["test"]["reliability"]) for readout in readouts}
    run = run._replace(status="finished", note="", scores=scores, bins=bins)
    if validated:
        fitted = summary["temperature"]
        return run._replace(temperature=float(fitted["value"]), at_limit=bool(fitted["at_limit"]))
    return run


def _bins(stored: Json) -> Bins:
    bins = Bins(*np.array([stored[field] for field in Bins._fields], float).reshape(3, -1))
    if not (np.isfinite(bins).all() and bins.counts.sum() > 0):
        raise InputError(f"{SUMMARY} holds no usable reliability bins")
    return bins
