"""The authors' full protocol, for an accelerator: VGG-16 on all of CIFAR-10, 13 runs of 300 epochs a seed.

Run `python experiments/protocol.py`. The authors hold out no validation data, so no temperature can be
fitted; `--validation-fraction 0.1` adds that control.
"""

from pathlib import Path

import tyro

from mpjax.study import grid, report, sweep
from mpjax.training.devices import sharding

OUT = Path(__file__).with_suffix("")
AUTHORS_SETTINGS = {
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
    study: Path = Path("studies/protocol"),
    out: Path = OUT,
    alphas: tuple[float, ...] = (1, 2, 3, 4, 5, 8, 16, 32),
    decays: tuple[float, ...] = (0.25e-4, 0.5e-4, 1e-4, 2e-4, 4e-4),
    seeds: tuple[int, ...] = (0,),
    epochs: int = 300,
    width: int = 64,
    validation_fraction: float = 0.0,
) -> None:
    """Train one run for each α and each L2 strength, on each seed.

    Args:
        data: CIFAR-10's name, or the path of a copy.
        study: where the runs are kept, so that the script resumes.
        out: where the report goes.
    """
    sharding.enable_compilation_cache()
    base = AUTHORS_SETTINGS | {
        "data": data,
        "seed": seeds,
        "width": width,
        "validation_fraction": validation_fraction,
        "epochs": epochs,
        "step_epochs": max(1, epochs // 5),  # a shorter run still has five step sizes
    }
    sweep(grid(**base | {"alpha": alphas}) + grid(**base, weight_decay=decays), study)
    print(f"Wrote {report(study, out)}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
