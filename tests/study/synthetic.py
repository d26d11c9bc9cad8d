"""Small run folders and comparisons in the product's formats, with scores that a test chooses."""

import math

from mpjax._runs import records
from mpjax.study import plans
from mpjax.study.search import Method, Replicate, Start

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
BINS = {"counts": [0, 40, 60], "confidence": [0, 0.5, 0.9], "accuracy": [0, 0.4, 0.8]}


def users_objective(name, digest="ab12cd34ef", reference="own.py", **options):
    """The arguments of `write_run` for a user's objective."""
    objective = {"name": name, "options": options, "digest": digest, "reference": f"{reference}:{name}"}
    return {"objective": objective, "methods": {"objective": name}}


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
    methods=None,
    origin="",
    extra=None,
    **settings,
):
    """`nll` and `accuracy` are the test split's. The skeleton's NLL is twice the paper's.

    The folder has format 1 unless it is given its `methods`. `extra` holds further scores.
    """
    settings = SETTINGS | settings
    folder.mkdir(parents=True)
    sizes = {"train": 500, "validation": 50 if validated else 0, "test": 100}
    data = {"fingerprint": fingerprint, "sizes": sizes}
    newer = {} if methods is None else {"format_version": 2, "methods": methods, "origin": origin}
    records.write(folder, "config.json", {"format_version": 1, "settings": settings, "data": data} | newer)

    splits = ["train", "validation"] if validated else ["train"]
    if settings["log_test"]:
        splits.append("test")
    metrics = [
        {split: {"nll": nll + 1 / epoch, "accuracy": accuracy - 0.1 / epoch} for split in splits}
        | {"epoch": epoch, "activation_size": [epoch * nll, 0.5]}
        for epoch in range(1, 1 + (settings["epochs"] if stop_after is None else stop_after))
    ]
    records.write(folder, "metrics.jsonl", metrics)
    if diverged:
        records.write(folder, "diverged.json", {"step": 9, "cause": "the loss is not finite at step 9"})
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
    records.write(folder, "summary.json", summary)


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
    study, floors, *, data=("digits",), replicates=3, alpha=1.0, waves=99, label="", metrics=None
):
    """The real search, over the scores of `outcome`. The first method of `floors` is the candidate."""
    methods = []
    for name in floors:
        settings = {"learning_rate": 0.03, "alpha": 1.0 if methods else alpha}
        start = Start(settings, "" if methods else label, ["--objective", name], name)
        methods.append(Method(name, [start], []))
    sizes = {"train": 500, "validation": 50, "test": 100}
    data_sets = [
        plans.DataPlan(
            methods,
            [
                Replicate(n, {"data": path, "seed": n}, f"{path}{n}", sizes, 0.25, 2.3)
                for n in range(replicates)
            ],
            (metrics or {}).get(path, ["nll", "accuracy"]),
        )
        for path in data
    ]
    plan = plans.Plan(data_sets, None, 30)
    study.mkdir(exist_ok=True)
    plans.write(study, plan)
    (shard := study / plans.TRIALS / "shard").mkdir()
    rows = []
    for _ in range(waves):
        waiting = plans.read_trials(study, plan).query("status == 'unfinished'").to_dict("records")
        if not waiting:
            break
        for trial in waiting:
            rows.append({name: trial[name] for name in ("trial", "learning_rate")} | outcome(trial, floors))
        records.write(shard, plans.ROWS, rows)
    for trial in (
        plans.read_trials(study, plan).query("replicate == 0 and learning_rate == 0.12").itertuples()
    ):
        write_run(study / plans.winner_folder(trial.method, trial.trial), nll=floors[trial.method] or 9)
