"""What the CIFAR-10 studies share: their settings, and the choice of a trial on validation data."""

import json
import math
from pathlib import Path

from mpjax.study.sweeps import locate
from mpjax.training import Config

# Small enough for a CPU, and large enough to overfit badly.
SMALL = {
    "width": 16,
    "train_size": 10_000,
    "epochs": 30,
    "learning_rate": 0.01,
    "alpha": 1,
    "log_test": True,
    "curve_size": 1_000,
}
SMALLER = SMALL | {"train_size": 3_000, "log_test": False, "curve_size": 300}
AUTHORS = {
    "model": "vgg16",
    "init_std": 0.03,
    "epochs": 300,
    "learning_rate": 0.01,
    "warmup": 0,
    "schedule": "step",
    "step_epochs": 60,
    "alpha": 1,
    "log_test": True,
}


def best(trials: list[Config], study: Path) -> dict:
    """The settings of the trial whose validation NLL is least at its fitted temperature."""
    folders = locate(trials, study)
    return vars(min(trials, key=lambda trial: _tempered_nll(folders[trial])))


def _tempered_nll(folder: Path) -> float:
    if (summary := folder / "summary.json").exists():
        return json.loads(summary.read_bytes())["readouts"]["temperature"]["validation"]["nll"]
    if (folder / "diverged.json").exists():
        return math.inf
    raise SystemExit("Another process is still training a trial. Run this again when it has finished.")
