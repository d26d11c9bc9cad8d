"""Does one bound for a whole batch help to detect outliers, as the authors' later paper claims?

Training sees 3,000 images of the first six classes, and the test images of the others are the outliers. The
joint loss, the pooled loss, the z-loss and cross-entropy, each with L2, get three trials and
three fresh seeds.

Run `python experiments/outliers.py --data cifar10-jpeg`: 24 runs.
"""

import json
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from _studies import SMALLER

from mpjax.data import from_arrays, load
from mpjax.study import compare, comparisons, grid, results
from mpjax.training import load_run

OUT = Path(__file__).with_suffix("")
KNOWN = 6
SETTING = SMALLER | {"objective": "joint", "alpha": [0.5, 1, 2], "weight_decay": 5e-3}
CONTROLS = [
    *(f"pooled(alpha={alpha})" for alpha in (1.25, 2, 4)),
    *(f"z_loss(weight={weight})" for weight in (1e-3, 1e-2, 1e-1)),
    "weight-decay=5e-3,1.5e-2,2.5e-2",
]
FRESH_SEEDS = 3


def scores(folder: Path, known: Path, outliers: Path) -> dict[str, float]:
    """Kept in the run's folder, as its checkpoint is not committed."""
    if not (path := folder / "outliers.json").exists():
        figures = load_run(folder).evaluate(known, outliers=outliers)
        path.write_text(
            json.dumps({name: figures[name] for name in ("accuracy", "nll")} | figures["outliers"])
        )
    return json.loads(path.read_bytes())


def main(data: str, out: Path = OUT) -> None:
    whole = load(data)
    train, test = ([part[split.labels < KNOWN] for part in split] for split in (whole.train, whole.test))
    compare(grid(**SETTING), out, controls=CONTROLS, confirm=FRESH_SEEDS, dataset=from_arrays(*train, *test))
    winners = comparisons.winners(results.load(out).groups[0], "temperature")
    with tempfile.TemporaryDirectory() as scratch:
        known, outliers = Path(scratch, "known.npz"), Path(scratch, "outliers.npy")
        np.savez(known, x_test=test[0], y_test=test[1])
        np.save(outliers, whole.test.images[whole.test.labels >= KNOWN])
        rows = [
            {"method": method, "seed": seed} | scores(out / run.folder, known, outliers)
            for method, choice in winners.items()
            for seed, run in choice.setting.finished.items()
        ]
    table = pd.DataFrame(rows).set_index(["method", "seed"])
    table.round(4).to_csv(out / "outliers.csv")
    print(table.groupby("method").agg(["mean", "std"]).round(3).to_string())
    for method, other in combinations(winners, 2):
        for name, differences in (table.loc[method] - table.loc[other]).items():
            mean, interval = comparisons.mean_difference(differences.dropna().to_numpy())
            print(f"{method} minus {other}, {name}: {mean:+.3f} {np.round(interval or [], 3)}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
