"""The paper's Figures 4 and 5 on a CPU, at one step size, with the controls that it lacks: 37 runs.

Run `python experiments/reproduction.py --data cifar10-jpeg`. Several copies of it share out the work.
"""

from pathlib import Path

import tyro
from _studies import SMALL, copy_files, read_runs, repeat_best, save_runs

from mpjax.study import grid, report, sweep

OUT = Path(__file__).with_suffix("")
SEEDS = range(3)
METHODS = [
    {"alpha": [1, 2, 4, 8, 16]},
    {"alpha": 4, "body_rate_factor": 4},  # undoes α's slowing of the layers before the last
    {"weight_decay": [5e-3, 1.5e-2, 4e-2]},
]
CONTROLS = [{"label_smoothing": [0.05, 0.1, 0.3]}, {"focal_gamma": [1, 3, 5]}]


def main(data: str, study: Path = Path("studies/reproduction"), out: Path = OUT) -> None:
    """Train the runs.

    Args:
        data: CIFAR-10's name, or the path of a copy.
        study: where the runs are kept, so that the script resumes.
        out: where the table and the figures go.
    """
    base = SMALL | {"data": data}
    configs = []
    for method in METHODS:
        configs += grid(**base | method, seed=SEEDS)
    sweep(configs, study)
    for control in CONTROLS:
        repeat_best(grid(**base | control), SEEDS, study)
    report(study)
    save_runs(read_runs(study), out)
    copy_files(study, out, "curves-alpha.png", "curves-l2.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
