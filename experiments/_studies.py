"""What the studies share: their data, their settings, and the tables that are kept of them."""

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
from mpjax.training.trials import Runner

TABLES = ("vehicle", "segmentation", "satimage", "pendigits", "letter")

# For CIFAR-10 at one step size: small enough for minutes of a CPU, and large enough to overfit badly.
SMALL = {
    "image_size": 16,
    "width": 8,
    "train_size": 2_000,
    "epochs": 40,
    "batch_size": 64,
    "learning_rate": 0.02,
    "alpha": 1,
    "log_test": True,
    "curve_size": 1_000,
}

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

    Of a comparison, only the winners are kept. Columns that hold one value throughout are left out.
    """
    table = _with_data_names(pd.read_csv(study / "results.csv"))
    if "winner" in table:
        table = table.dropna(subset="winner")
    if "folder" in table:
        table = table.set_index("folder")
    table = table.drop(columns=table.filter(regex=UNWANTED_COLUMNS).columns)
    varies = table.nunique(dropna=False) > 1
    return table.loc[:, varies | table.columns.isin(["data", "method", "status"])]


def read_verdicts(study: Path, name: str = "verdicts.csv") -> pd.DataFrame:
    table = pd.read_csv(study / name)
    return _with_data_names(table) if "data" in table else table


def _with_data_names(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(data=[Path(path).stem for path in table["data"]])


class WithoutWinners(Runner):
    """Trains no winner again, for studies that show no curves."""

    def keep(self, winner: object) -> None:
        pass


def stack(tables: dict[str, pd.DataFrame], column: str) -> pd.DataFrame:
    """Return the rows of all the tables, with each table's name in a new first column."""
    return pd.concat(tables, names=[column]).reset_index(level=column)


def save_runs(runs: pd.DataFrame, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    runs.to_csv(out / "results.csv", index=False, float_format="%.5g")


def save_comparison(runs: pd.DataFrame, verdicts: pd.DataFrame, out: Path) -> None:
    save_runs(runs, out)
    verdicts.to_csv(out / "verdicts.csv", index=False, float_format="%.5g")


def save_study(study: Path, out: Path) -> None:
    """Keep a comparison's winners, its verdicts and its tables."""
    save_comparison(read_runs(study), read_verdicts(study), out)
    copy_files(study, out, *(name for name in ("overall.csv", "results.tex") if (study / name).exists()))


def copy_files(study: Path, out: Path, *names: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copy(study / name, out)


def locate(configs: list[Config], study: Path, dataset: Dataset | None = None) -> dict[Config, Path]:
    """Return the folder that `sweep` gives each run."""
    problems = Problems(dataset)
    shelf = Shelf(study, problems)
    problems.choices = shelf.choices
    return {config: shelf.place(named_for(dataset, config)).folder.path for config in configs}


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
