"""The README's three rows on α and L2, on three seeds: 9 runs. `reproduction.py` chose their settings.

Run `python experiments/headline.py --data cifar10-jpeg`.
"""

from pathlib import Path

import tyro
from _studies import SMALL

from mpjax.study import grid, report, sweep

OUT = Path(__file__).with_suffix("")
SEEDS = range(3)
METHODS = [{}, {"alpha": 4, "body_rate_factor": 4}, {"weight_decay": 1.5e-2}]


def main(data: str, out: Path = OUT) -> None:
    configs = [config for method in METHODS for config in grid(**SMALL | method, data=data, seed=SEEDS)]
    print(f"Wrote {report(sweep(configs, out / 'runs'), out, control='L2')}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
