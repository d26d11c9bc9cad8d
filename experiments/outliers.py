"""Does one bound for a whole batch help to detect outliers?

Training sees 2,000 images of the first six classes, and the test images of the others are the outliers. The
joint loss, the pooled loss, the z-loss and cross-entropy, each with L2, get three strengths at one step size,
and the best of each runs on three fresh seeds.

Run `python experiments/outliers.py --data cifar10-jpeg`: 24 runs.
"""

import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from _studies import SMALL, read_runs, repeat_best, save_runs

from mpjax.data import Split, from_arrays, load
from mpjax.study import grid, report
from mpjax.study.verdicts import paired
from mpjax.training import load_run

OUT = Path(__file__).with_suffix("")
KNOWN_CLASSES = 6
SETTINGS = SMALL | {"data": "arrays", "log_test": False, "curve_size": 100, "weight_decay": 5e-3}
METHODS = [
    {"objective": "joint", "alpha": [0.5, 1, 2]},
    {"objective": "pooled", "alpha": [1.25, 2, 4]},
    {"objective": [f"z_loss(weight={weight})" for weight in (1e-3, 1e-2, 1e-1)]},
    {"weight_decay": [5e-3, 1.5e-2, 2.5e-2]},
]
FRESH_SEEDS = range(1, 4)


def known_examples(split: Split) -> Split:
    is_known = split.labels < KNOWN_CLASSES
    return Split(split.images[is_known], split.labels[is_known])


def measure_aurocs(folders: list[Path], known: Split, outliers: np.ndarray) -> pd.DataFrame:
    """Return each run's AUROC for each way of scoring an outlier, indexed by the run folder's name."""
    with tempfile.TemporaryDirectory() as scratch:
        known_file, outliers_file = Path(scratch, "known.npz"), Path(scratch, "outliers.npy")
        np.savez(known_file, x_test=known.images, y_test=known.labels)
        np.save(outliers_file, outliers)
        aurocs = {}
        for folder in folders:
            aurocs[folder.name] = load_run(folder).evaluate(known_file, outliers=outliers_file)["outliers"]
    return pd.DataFrame.from_dict(aurocs, orient="index").add_prefix("auroc_")


def print_summary(repeats: pd.DataFrame) -> None:
    """Print each method's scores over the fresh seeds, and the paired differences between methods."""
    scores = repeats.set_index(["method", "seed"]).filter(regex="^test_(accuracy|nll)_temperature|^auroc")
    print(scores.groupby("method").agg(["mean", "std"]).round(3).to_string())
    for method, other in combinations(scores.index.unique("method"), 2):
        for name, differences in (scores.loc[method] - scores.loc[other]).items():
            interval = paired(differences)
            print(f"{method} minus {other}, {name}: {np.round([interval.mean, *interval.ends], 3)}")


def main(data: str, study: Path = Path("studies/outliers"), out: Path = OUT) -> None:
    """Train the runs, and score the repeats as detectors.

    Args:
        data: CIFAR-10's name, or the path of a copy.
        study: where the runs are kept, so that the script resumes.
        out: where the table goes.
    """
    whole = load(data, image_size=SETTINGS.get("image_size"))
    train, test = known_examples(whole.train), known_examples(whole.test)
    dataset = from_arrays(train.images, train.labels, test.images, test.labels)
    folders = []
    for method in METHODS:
        folders += repeat_best(grid(**SETTINGS | method), FRESH_SEEDS, study, dataset)
    aurocs = measure_aurocs(folders, test, whole.test.images[whole.test.labels >= KNOWN_CLASSES])
    report(study)
    runs = read_runs(study).join(aurocs)
    save_runs(runs, out)
    print_summary(runs.loc[aurocs.index])


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
