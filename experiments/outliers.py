"""Does one bound for a whole batch help to detect outliers, as the authors' later paper claims?

Training sees 3,000 images of the first six classes, and the test images of the others are the outliers. The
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
from _studies import SMALLER, keep, repeat_best

from mpjax.data import from_arrays, load
from mpjax.study import grid, report
from mpjax.study.verdicts import paired
from mpjax.training import load_run

OUT = Path(__file__).with_suffix("")
KNOWN = 6
SETTING = SMALLER | {"data": "arrays", "weight_decay": 5e-3}
METHODS = {
    "joint": {"objective": "joint", "alpha": [0.5, 1, 2]},
    "pooled": {"objective": "pooled", "alpha": [1.25, 2, 4]},
    "z_loss": {"objective": [f"z_loss(weight={weight})" for weight in (1e-3, 1e-2, 1e-1)]},
    "L2": {"weight_decay": [5e-3, 1.5e-2, 2.5e-2]},
}
FRESH_SEEDS = range(1, 4)


def scores(folder: Path, known: Path, outliers: Path) -> dict[str, float]:
    run = load_run(folder)
    figures = run.evaluate(known, outliers=outliers)
    return {"seed": run.config.seed, "accuracy": figures["accuracy"], "nll": figures["nll"]} | figures[
        "outliers"
    ]


def main(data: str, study: Path = Path("studies/outliers"), out: Path = OUT) -> None:
    whole, rows = load(data), []
    train, test = ([part[split.labels < KNOWN] for part in split] for split in (whole.train, whole.test))
    with tempfile.TemporaryDirectory() as scratch:
        known, outliers = Path(scratch, "known.npz"), Path(scratch, "outliers.npy")
        np.savez(known, x_test=test[0], y_test=test[1])
        np.save(outliers, whole.test.images[whole.test.labels >= KNOWN])
        for method, settings in METHODS.items():
            folders = repeat_best(grid(**SETTING | settings), FRESH_SEEDS, study, from_arrays(*train, *test))
            rows += [{"method": method} | scores(folder, known, outliers) for folder in folders]
    keep(report(study).parent, out, ())
    table = pd.DataFrame(rows).set_index(["method", "seed"])
    table.round(4).to_csv(out / "outliers.csv")
    print(table.groupby("method").agg(["mean", "std"]).round(3).to_string())
    for method, other in combinations(METHODS, 2):
        for name, differences in (table.loc[method] - table.loc[other]).items():
            print(f"{method} minus {other}, {name}: {np.round(paired(differences), 3)}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
