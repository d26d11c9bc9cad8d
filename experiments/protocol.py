"""The authors' full protocol, for an accelerator: VGG-16 on all of CIFAR-10, 13 runs of 300 epochs a seed.

Run `python experiments/protocol.py`. The authors hold out no validation data, so no temperature can be
fitted; `--validation-fraction 0.1` adds that control.
"""

from pathlib import Path

import tyro

from mpjax.study import grid, report, sweep
from mpjax.training import devices

OUT = Path(__file__).with_suffix("")
AUTHORS = {
    "model": "vgg16",
    "init_std": 0.03,
    "learning_rate": 0.01,
    "warmup": 0,
    "schedule": "step",
    "alpha": 1,
    "log_test": True,
}


def main(
    data: str = "cifar10",
    out: Path = OUT,
    alphas: tuple[float, ...] = (1, 2, 3, 4, 5, 8, 16, 32),
    decays: tuple[float, ...] = (0.25e-4, 0.5e-4, 1e-4, 2e-4, 4e-4),
    seeds: tuple[int, ...] = (0,),
    epochs: int = 300,
    width: int = 64,
    validation_fraction: float = 0.0,
) -> None:
    devices.keep_compilations()
    base = AUTHORS | {"data": data, "seed": seeds, "width": width, "validation_fraction": validation_fraction}
    base |= {"epochs": epochs, "step_epochs": max(1, epochs // 5)}  # a shorter run still has five step sizes
    runs = sweep(grid(**base | {"alpha": alphas}) + grid(**base, weight_decay=decays), out / "runs")
    print(f"Wrote {report(runs, out)}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
