"""What the studies share: their data, their settings, and what is kept of them."""

import json
import math
import shutil
from pathlib import Path

import pandas as pd

from mpjax.data import Dataset
from mpjax.study import grid, sweep
from mpjax.study.sweeps import loader, locate
from mpjax.training import Config

TABLES = ("vehicle", "segmentation", "satimage", "pendigits", "letter")

# For CIFAR-10 at one step size: small enough for a CPU, and large enough to overfit badly.
SMALL = {
    "width": 16,
    "train_size": 10_000,
    "epochs": 30,
    "learning_rate": 0.01,
    "alpha": 1,
    "log_test": True,
    "curve_size": 1_000,
}
SMALLER = SMALL | {"train_size": 3_000, "log_test": False, "curve_size": 300}


def data_sets(tables: Path) -> list[str]:
    return ["digits", *(str(tables / f"{name}.csv") for name in TABLES)]


def keep(study: Path, out: Path, figures: tuple[str, ...] = ("overview.png", "step-sizes.png")) -> None:
    """Copy from a study's report its table of runs, without what repeats, any verdicts, and some figures."""
    out.mkdir(parents=True, exist_ok=True)
    table = pd.read_csv(study / "results.csv")
    table = table.drop(
        columns=["command", "trial", "folder", *table.filter(regex="_skeleton$")], errors="ignore"
    )
    table = table.drop(
        columns=table.filter(regex="(accuracy|ece|validation_nll)_paper|brier|_examples|^role|^overlap")
    )
    varies = (table.nunique(dropna=False) > 1) | table.columns.isin(["data", "method", "status"])
    table.loc[:, varies].to_csv(out / "results.csv", index=False, float_format="%.5g")
    for name in ("verdicts.csv", *figures):
        if (study / name).exists():
            shutil.copy(study / name, out)


def repeat_best(
    trials: list[Config], seeds: range, study: Path, dataset: Dataset | None = None
) -> list[Path]:
    """Train the trials, and then on `seeds` the one of least validation NLL. Return the latter's folders."""
    folders = locate(trials, sweep(trials, study, dataset=dataset), loader(dataset))
    best = min(trials, key=lambda trial: _tempered_nll(folders[trial]))
    repeats = grid(**vars(best) | {"seed": seeds})
    return list(locate(repeats, sweep(repeats, study, dataset=dataset), loader(dataset)).values())


def _tempered_nll(folder: Path) -> float:
    if (summary := folder / "summary.json").exists():
        return json.loads(summary.read_bytes())["readouts"]["temperature"]["validation"]["nll"]
    if (folder / "diverged.json").exists():
        return math.inf
    raise SystemExit("Another process is still training a trial. Run this again when it has finished.")
