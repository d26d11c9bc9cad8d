"""The paper's Figures 4 and 5 on a CPU, with the controls that it lacks: 37 runs.

Run `python experiments/reproduction.py --data cifar10-jpeg`. The finished runs in `reproduction/runs` are
skipped, so give another `--out` to train them afresh. Several copies of the command share out the work.
"""

from pathlib import Path

import tyro
from _studies import SMALL, best

from mpjax.study import grid, report, sweep

OUT = Path(__file__).with_suffix("")
SEEDS = range(3)
METHODS = [
    {"alpha": [1, 2, 4, 8, 16]},
    {"alpha": 4, "body_rate_factor": 4},  # undoes α's slowing of the layers before the last
    {"weight_decay": [5e-3, 1.5e-2, 4e-2]},
]
CONTROLS = [{"label_smoothing": [0.05, 0.1, 0.3]}, {"focal_gamma": [1, 3, 5]}]


def main(data: str, out: Path = OUT) -> None:
    base, runs = SMALL | {"data": data}, out / "runs"
    trials = [grid(**base | control) for control in CONTROLS]
    methods = [grid(**base | method, seed=SEEDS) for method in METHODS]
    sweep([config for configs in trials + methods for config in configs], runs)
    sweep([config for tried in trials for config in grid(**best(tried, runs) | {"seed": SEEDS})], runs)
    print(f"Wrote {report(runs, out)}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
