"""Small run folders in the trainer's format, with figures that a test chooses."""

from mpjax._runs import records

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


def own(name, digest="ab12cd34ef", reference="own.py", **options):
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
    sizes = {"train": 500, "validation": 50 * validated, "test": 100}
    data = {"fingerprint": fingerprint, "sizes": sizes}
    newer = {} if methods is None else {"format_version": 2, "methods": methods, "origin": origin}
    records.write(folder, "config.json", {"format_version": 1, "settings": settings, "data": data} | newer)

    splits = ["train"] + ["validation"] * validated + ["test"] * settings["log_test"]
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
