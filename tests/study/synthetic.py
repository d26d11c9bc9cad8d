"""Small run folders and comparisons in the product's formats, with scores that a test chooses."""

import itertools
import math

import numpy as np

from mpjax._metrics import METRICS
from mpjax._runs import records
from mpjax._runs.calls import Call
from mpjax._runs.recipe import Choices, Recipe
from mpjax.study import trial_files
from mpjax.study.names import winner_folder

SETTINGS = {
    "data": "digits",
    "model": "vanilla",
    "objective": "intersection",
    "alpha": 1.0,
    "prior": "uniform",
    "label_smoothing": 0.0,
    "focal_gamma": 0.0,
    "epochs": 3,
    "learning_rate": 0.01,
    "body_rate_factor": 1.0,
    "weight_decay": 0.0,
    "seed": 0,
    "log_test": True,
    "curve_size": None,
}
STEP_SIZES = (0.03, 0.06, 0.12, 0.24, 0.48, 0.96)
BINS = {"counts": [0, 40, 60], "confidence": [0, 0.5, 0.9], "accuracy": [0, 0.4, 0.8]}


def users_objective(name, digest="ab12cd34ef", reference="own.py", **options):
    """The arguments of `write_run` for a user's objective."""
    objective = {"name": name, "options": options, "digest": digest, "reference": f"{reference}:{name}"}
    return {"objective": objective}


def write_run(
    folder,
    *,
    nll=1.0,
    accuracy=0.6,
    validation_nll=1.0,
    fitted_nll=0.8,
    fitted_validation_nll=0.8,
    bins=BINS,
    at_limit=False,
    validated=True,
    fingerprint="abc",
    stop_after=None,
    diverged=False,
    origin="",
    extra=None,
    class_counts=(250, 250),
    **settings,
):
    """`nll` and `accuracy` are the test split's. The skeleton's NLL is twice the paper's.

    The folder has format 2. `extra` holds further scores.
    """
    settings = SETTINGS | settings
    folder.mkdir(parents=True)
    sizes = {"train": 500, "validation": 50 if validated else 0, "test": 100}
    data = {"fingerprint": fingerprint, "sizes": sizes, "class_counts": class_counts}
    config = {"format_version": 2, "settings": settings, "origin": origin, "data": data}
    records.write(folder / "config.json", config)

    splits = ["train", "validation"] if validated else ["train"]
    if settings["log_test"]:
        splits.append("test")
    metrics = [
        {split: {"nll": nll + 1 / epoch, "accuracy": accuracy - 0.1 / epoch} for split in splits}
        | {"epoch": epoch, "activation_size": [epoch * nll, 0.5]}
        for epoch in range(1, 1 + (settings["epochs"] if stop_after is None else stop_after))
    ]
    records.write(folder / "metrics.jsonl", metrics)
    if diverged:
        records.write(folder / "diverged.json", {"step": 9, "cause": "the loss is not finite at step 9"})
    if stop_after is not None:
        return

    def readout(test, validation):
        values = {"test": test} | ({"validation": validation} if validated else {})
        others = {"accuracy": accuracy, "brier": 0.5, "ece": 0.1, "reliability": bins} | (extra or {})
        return {split: {"nll": value} | others for split, value in values.items()}

    readouts = {"paper": readout(nll, validation_nll), "skeleton": readout(2 * nll, 2 * validation_nll)}
    summary = readouts["paper"] | {"temperature": None, "readouts": readouts}
    if validated:
        readouts["temperature"] = readout(fitted_nll, fitted_validation_nll)
        summary["temperature"] = {"value": 1e-8 if at_limit else 2.0, "at_limit": at_limit}
    records.write(folder / "summary.json", summary)


def outcome(trial, floors):
    """The validation NLL is least, at the floor, at step size 0.12. Past 0.3 it dies, then diverges."""
    if trial["learning_rate"] > 0.9 or floors[trial["method"]] is None:
        return {"status": "diverged", "note": "the loss is not finite"}
    nll = floors[trial["method"]] * (1 + 0.1 * trial["replicate"])
    nll += 0.02 * math.log2(trial["learning_rate"] / 0.12) ** 2
    if trial["learning_rate"] > 0.3:
        nll = 2.3
    row = {"status": "finished", "note": "", "temperature": 1.5, "temperature_at_limit": False}
    for readout, factor in {"paper": 2, "skeleton": 3, "temperature": 1}.items():
        for split, gap in {"validation": 0, "test": 0.01}.items():
            row[f"{split}_nll_{readout}"] = factor * nll + gap
            row[f"{split}_accuracy_{readout}"] = 1 - nll / 4
    return row


def write_comparison(
    study, floors, *, data=("digits",), replicates=3, alpha=1.0, ended=None, label="", metrics=None
):
    """Each search tries `STEP_SIZES`, or the first `ended` of them. `floors` has the candidate first.

    All replicates test the same examples, and a winner scores alike on each, so only its fits vary.
    """
    searches, rows = [], []
    for path, replicate, method in itertools.product(data, range(replicates), floors):
        is_candidate = method == next(iter(floors))
        search = {"search": records.digest([path, replicate, method]), "data": path, "method": method}
        search |= {"replicate": replicate, "seed": replicate, "overlap": 0.0, "caveat": "", "cap": 30}
        search |= {"condition": "", "fixed": ""}
        search |= {"train_examples": 500, "validation_examples": 50, "test_examples": 100}
        search["role"] = "candidate" if is_candidate else "control"
        search["metrics"] = (metrics or {}).get(path, ["nll", "accuracy"])
        searches.append(search)
        start = Recipe(
            data=path, seed=replicate, objective=Call(method), alpha=alpha if is_candidate else 1.0
        )
        ending = {"trials": [], "cut_short": []}
        for step_size in STEP_SIZES[:ended]:
            recipe = start.replace(learning_rate=step_size, fingerprint=f"{path}{replicate}")
            row = search | {"trial": recipe.key, "setting": label if is_candidate else ""}
            row |= {"command": recipe.command, "settings": recipe.to_json()}
            row |= {"fingerprint": recipe.fingerprint, "origin": ""}
            row |= outcome(search | {"learning_rate": step_size}, floors)
            ending["trials"].append(recipe.key)
            rows.append(row | {"ends": ending} if step_size == STEP_SIZES[-1] else row)
            if step_size == 0.12 and row["status"] == "finished":
                _write_losses(study, row)
            if replicate == 0 and step_size == 0.12:
                write_run(study / winner_folder(method, recipe.key), nll=floors[method] or 9)
    (shard := study / trial_files.TRIALS / "shard").mkdir(parents=True)
    records.write(shard / trial_files.ROWS, rows)
    plan = {"format_version": 4, "margin": None, "choices": Choices()._asdict(), "searches": searches}
    trial_files.write_plan(study, plan)


def _write_losses(study, row):
    (study / trial_files.TRIALS).mkdir(parents=True, exist_ok=True)
    for metric in map(METRICS.get, row["metrics"]):
        losses = {"values": np.full(100, row[metric.column("test")]), "units": np.arange(100)}
        trial_files.write_losses(study, trial_files.losses_name(row["trial"], metric), losses)
