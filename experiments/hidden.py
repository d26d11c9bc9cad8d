"""Do variables in the hidden layers improve accuracy, and by more than ordinary regularisers do?

The hidden penalty, an activity penalty and dropout get six trials each on one seed. Then plain cross-entropy
and the three winners run on five other seeds, so that the luck of the tuning stays out of the comparison.

Run `python experiments/hidden.py --data cifar10-jpeg`: 38 runs. For an accelerator,
`python experiments/hidden.py --data cifar10 --deep` makes the same comparison with VGG-16 on all the images.
"""

from pathlib import Path

import _overview
import tyro
from _studies import SMALL, best

from mpjax.study import grid, report, sweep
from mpjax.training import devices

OUT = Path(__file__).with_suffix("")
DEEP = {"model": "vgg16", "epochs": 60, "learning_rate": 0.01, "alpha": 1, "log_test": True}
METHODS = {"hidden_weight": [0.1, 0.3, 1.0], "activity_weight": [0.1, 0.3, 1.0], "dropout": [0.1, 0.2, 0.3]}
DECAYS = [0, 5e-3]
FRESH_SEEDS = range(3, 8)


def compare(base: dict, out: Path) -> None:
    trials = [grid(**base, **{name: values}, weight_decay=DECAYS) for name, values in METHODS.items()]
    controls = grid(**base, weight_decay=DECAYS)  # on a CPU, the reproduction has these two already
    tuning = sweep(controls + [config for tried in trials for config in tried], out / "tuning" / "runs")
    report(tuning, tuning.parent)
    finalists = [base, *(best(tried, tuning) for tried in trials)]
    configs = [
        config for seed in FRESH_SEEDS for each in finalists for config in grid(**each | {"seed": seed})
    ]
    fresh = sweep(configs, out / "fresh" / "runs")
    print(f"Wrote {report(fresh, fresh.parent)}")
    _overview.draw(fresh, out / "overview.png")


def main(data: str, deep: bool = False, out: Path = OUT) -> None:
    devices.keep_compilations()
    compare((DEEP if deep else SMALL) | {"data": data}, out / "deep" if deep else out)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
