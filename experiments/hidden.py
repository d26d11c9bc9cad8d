"""Do variables in the hidden layers improve accuracy, and by more than ordinary regularisers do?

The hidden penalty, an activity penalty and dropout get six trials each: three strengths, with and without L2.
Cross-entropy gets six step sizes. Then the four winners run on five fresh seeds.

Run `python experiments/hidden.py --data cifar10-jpeg`: 44 runs. For an accelerator,
`python experiments/hidden.py --data cifar10 --deep` makes the same comparison with VGG-16 on all the images.
"""

from pathlib import Path

import tyro
from _studies import SMALL

from mpjax.study import compare, grid
from mpjax.training import devices

OUT = Path(__file__).with_suffix("")
DEEP = {"model": "vgg16", "epochs": 60, "learning_rate": 0.01, "alpha": 1, "log_test": True}
CONTROLS = ["cross-entropy", "activity-weight=0.1,0.3,1", "dropout=0.1,0.2,0.3"]


def main(data: str, deep: bool = False, out: Path = OUT) -> None:
    devices.keep_compilations()
    trials = grid(**DEEP if deep else SMALL, data=data, hidden_weight=[0.1, 0.3, 1], weight_decay=[0, 5e-3])
    compare(trials, out / ("deep" if deep else "comparison"), controls=CONTROLS)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
