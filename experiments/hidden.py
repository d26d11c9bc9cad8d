"""Do variables in the hidden layers improve accuracy, and by more than ordinary regularisers do?

The hidden penalty, the variance penalty and dropout, each with L2, and L2 alone get four trials each.
Then the winners run on fresh seeds. Run `python experiments/hidden.py --data cifar10-jpeg`: 36 runs.
"""

from pathlib import Path

import tyro
from _studies import SMALL, SMALLER

from mpjax.study import compare, grid
from mpjax.training import devices

OUT = Path(__file__).with_suffix("")
DEEP = {"model": "vgg16", "epochs": 60, "learning_rate": 0.01, "alpha": 1, "log_test": True}
CONTROLS = [
    "variance-weight=0.1,0.2,0.4,0.8",
    "dropout=0.05,0.1,0.2,0.3",
    "weight-decay=5e-3,1e-2,1.5e-2,2.5e-2",
]
# Each method's winner without augmentation, and a weaker one.
AUGMENTED_CONTROLS = ["variance-weight=0.1,0.4", "weight-decay=5e-3,1.5e-2"]


def main(
    data: str, deep: bool = False, augment: bool = False, out: Path = OUT, seeds: int | None = None
) -> None:
    """Compare the hidden penalty with its controls.

    Args:
        data: CIFAR-10's name, or the path of a copy.
        deep: train VGG-16 on all the images, which needs an accelerator.
        augment: flip and crop for twice as many epochs, with two trials each and three fresh seeds: 15 runs,
            on 3,000 images unless deep.
        out: the folder of the studies.
        seeds: another number of fresh seeds. More can be added later.
    """
    devices.keep_compilations()
    base = (DEEP if deep else SMALLER if augment else SMALL) | {"data": data, "weight_decay": 5e-3}
    name = ("deep" if deep else "small") + "-augmented" * augment
    if augment:
        trials = grid(**base | {"epochs": 2 * base["epochs"]}, augment=True, hidden_weight=[0.1, 0.4])
        compare(trials, out / name, controls=AUGMENTED_CONTROLS, confirm=seeds or 3)
    else:
        trials = grid(**base, hidden_weight=[0.1, 0.2, 0.4, 0.8])
        compare(trials, out / name, controls=CONTROLS, confirm=seeds or 5)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
