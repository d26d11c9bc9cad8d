"""The hidden penalty beside ordinary regularisers, at one step size, on more images than `cifar.py` takes.

The hidden penalty, the variance penalty and dropout, each with L2, and L2 alone get four strengths each. The
best of each then runs on five fresh seeds. A second, smaller study flips and crops its images.

Run `python experiments/hidden.py --data cifar10-jpeg`: 36 runs, or 15 with `--augment`.
"""

from pathlib import Path
from typing import NamedTuple

import pandas as pd
import tyro
from _studies import SMALL, SMALLER, read_runs, repeat_best, save_runs, stack

from mpjax.study import grid, report

OUT = Path(__file__).with_suffix("")
WEIGHT_DECAY = 5e-3  # beside every other regulariser


class Study(NamedTuple):
    settings: dict
    strengths: dict[str, list[float]]  # for each regulariser's setting
    fresh_seeds: range


STUDIES = {
    "plain": Study(
        settings=SMALL,
        strengths={
            "hidden_weight": [0.1, 0.2, 0.4, 0.8],
            "variance_weight": [0.1, 0.2, 0.4, 0.8],
            "dropout": [0.05, 0.1, 0.2, 0.3],
            "weight_decay": [5e-3, 1e-2, 1.5e-2, 2.5e-2],
        },
        fresh_seeds=range(1, 6),
    ),
    "augmented": Study(
        settings=SMALLER | {"epochs": 60, "augment": True},
        # Each method's winner without augmentation, and a weaker one.
        strengths={
            "hidden_weight": [0.1, 0.4],
            "variance_weight": [0.1, 0.4],
            "weight_decay": [5e-3, 1.5e-2],
        },
        fresh_seeds=range(1, 4),
    ),
}


def main(data: str, augment: bool = False, study: Path = Path("studies/hidden"), out: Path = OUT) -> None:
    """Train one study's runs, and replace its rows in the table.

    Args:
        data: CIFAR-10's name, or the path of a copy.
        augment: run the study that flips and crops.
        study: where the runs are kept, so that the script resumes.
        out: where the table goes.
    """
    name = "augmented" if augment else "plain"
    settings, strengths, fresh_seeds = STUDIES[name]
    base = settings | {"data": data, "weight_decay": WEIGHT_DECAY}
    for regulariser, values in strengths.items():
        repeat_best(grid(**base | {regulariser: values}), fresh_seeds, study / name)
    report(study / name)
    runs = stack({name: read_runs(study / name)}, "images")
    if (out / "results.csv").exists():
        earlier = pd.read_csv(out / "results.csv")
        runs = pd.concat([earlier[earlier["images"] != name], runs])
    save_runs(runs, out)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
