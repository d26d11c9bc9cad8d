"""What the studies share: their data, their settings, and the tables that are kept of them."""

import dataclasses
import json
import math
import shutil
from pathlib import Path

import pandas as pd

from mpjax.data import Dataset
from mpjax.study import grid, sweep
from mpjax.training import Config
from mpjax.training.folders import Shelf, named_for
from mpjax.training.problem import Problems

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

# The columns of a report's results.csv that name local files, or repeat what other columns say.
UNWANTED_COLUMNS = (
    "^(command|trial|folder|fingerprint)$|^role|^overlap|_skeleton$|_examples|brier"
    "|(accuracy|ece|validation_nll)_paper"
)


def table_paths(folder: Path, names: tuple[str, ...]) -> list[str]:
    return [str(folder / f"{name}.csv") for name in names]


def digits_and_tables(folder: Path) -> list[str]:
    return ["digits", *table_paths(folder, TABLES)]


def read_runs(study: Path) -> pd.DataFrame:
    """Return the table of runs in a study's report, indexed by run folder where the runs have folders.

    Columns that hold one value throughout are left out.
    """
    table = pd.read_csv(study / "results.csv")
    if "folder" in table:
        table = table.set_index("folder")
    table = table.drop(columns=table.filter(regex=UNWANTED_COLUMNS).columns)
    varies = table.nunique(dropna=False) > 1
    return table.loc[:, varies | table.columns.isin(["data", "method", "status"])]


def read_verdicts(study: Path) -> pd.DataFrame:
    return pd.read_csv(study / "verdicts.csv")


def stack(tables: dict[str, pd.DataFrame], column: str) -> pd.DataFrame:
    """Return the rows of all the tables, with each table's name in a new first column."""
    return pd.concat(tables, names=[column]).reset_index(level=column)


def save_runs(runs: pd.DataFrame, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    runs.to_csv(out / "results.csv", index=False, float_format="%.5g")


def save_comparison(runs: pd.DataFrame, verdicts: pd.DataFrame, out: Path) -> None:
    save_runs(runs, out)
    verdicts.to_csv(out / "verdicts.csv", index=False)


def copy_figures(study: Path, out: Path, *names: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copy(study / name, out)


def locate(configs: list[Config], study: Path, dataset: Dataset | None = None) -> dict[Config, Path]:
    """Return the folder that `sweep` gives each run."""
    shelf, folders = Shelf(study, Problems(dataset)), {}
    for config in configs:
        sized = dataclasses.replace(config, batch_size=config.batch_size or shelf.default_batch_size)
        folders[config] = shelf.place(named_for(dataset, sized)).folder.path
    return folders


def repeat_best(
    trials: list[Config], seeds: range, study: Path, dataset: Dataset | None = None
) -> list[Path]:
    """Train the trials, then the one of least validation NLL on each seed. Return the repeats' folders."""
    sweep(trials, study, dataset=dataset)
    folders = locate(trials, study, dataset)
    best = min(trials, key=lambda trial: _validation_nll(folders[trial]))
    repeats = grid(**vars(best) | {"seed": seeds})
    sweep(repeats, study, dataset=dataset)
    return list(locate(repeats, study, dataset).values())


def _validation_nll(folder: Path) -> float:
    summary = folder / "summary.json"
    if summary.exists():
        return json.loads(summary.read_bytes())["readouts"]["temperature"]["validation"]["nll"]
    if (folder / "diverged.json").exists():
        return math.inf
    raise SystemExit("Another process is still training a trial. Run this again when it has finished.")
