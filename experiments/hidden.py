"""The hidden penalty beside ordinary regularisers, at one step size, on more images than `cifar.py` takes.

It, the variance penalty and dropout, each with L2, and L2 alone get four strengths each. The best of each
then runs on five fresh seeds. Run `python experiments/hidden.py --data cifar10-jpeg`: 36 runs.
"""

from pathlib import Path

import tyro
from _studies import SMALL, SMALLER, keep, repeat_best

from mpjax.study import grid, report

OUT = Path(__file__).with_suffix("")
STRENGTHS = {
    "hidden_weight": [0.1, 0.2, 0.4, 0.8],
    "variance_weight": [0.1, 0.2, 0.4, 0.8],
    "dropout": [0.05, 0.1, 0.2, 0.3],
    "weight_decay": [5e-3, 1e-2, 1.5e-2, 2.5e-2],
}
# Each method's winner without augmentation, and a weaker one.
AUGMENTED_STRENGTHS = {
    "hidden_weight": [0.1, 0.4],
    "variance_weight": [0.1, 0.4],
    "weight_decay": [5e-3, 1.5e-2],
}


def main(data: str, augment: bool = False, study: Path = Path("studies/hidden"), out: Path = OUT) -> None:
    """Train the runs.

    Args:
        data: CIFAR-10's name, or the path of a copy.
        augment: flip and crop 3,000 images for twice as many epochs, with three fresh seeds: 15 runs.
        study: where the runs are kept, so that the script resumes.
        out: where the table goes.
    """
    name, base, strengths, seeds = "plain", SMALL, STRENGTHS, range(1, 6)
    if augment:
        name, strengths, seeds = "augmented", AUGMENTED_STRENGTHS, range(1, 4)
        base = SMALLER | {"epochs": 2 * SMALLER["epochs"], "augment": True}
    for setting, values in strengths.items():
        repeat_best(grid(**base | {"weight_decay": 5e-3, setting: values}, data=data), seeds, study / name)
    keep(report(study / name).parent, out / name, ())


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
