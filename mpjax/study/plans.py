"""What `compare` and a report agree on: the usual controls, and the plan that a comparison follows."""

import json
import operator
import re
from pathlib import Path
from typing import NamedTuple

from mpjax.errors import InputError

PLAN = "comparison.json"
PLAIN = "cross-entropy"


class Strength(NamedTuple):
    """The setting that a control is tuned on, and the range that its trials are spread over."""

    setting: str
    low: float
    high: float


# In a report on a plain sweep, any method that is not made of these is a candidate.
CONTROLS = {
    "L2": Strength("weight_decay", 1e-4, 5e-2),
    "label smoothing": Strength("label_smoothing", 0.01, 0.4),
    "focal loss": Strength("focal_gamma", 0.5, 8),
    "activity penalty": Strength("activity_weight", 0.03, 3),
    "variance penalty": Strength("variance_weight", 0.03, 3),
    "dropout": Strength("dropout", 0.05, 0.5),
}


class Plan(NamedTuple):
    trials: dict[str, list[str]]  # by method, the candidate first: each trial's folder on the first seed
    tuning_seeds: list[int]
    fresh_seeds: list[int]

    @property
    def runs(self) -> int:
        trials = sum(map(len, self.trials.values()))
        return trials * len(self.tuning_seeds) + len(self.trials) * len(self.fresh_seeds)


def read(study: Path) -> Plan | None:
    if not (path := study / PLAN).is_file():
        return None
    try:
        trials, *seeds = Plan(**json.loads(path.read_bytes()))
        trials = {name: list(map(str, folders)) for name, folders in trials.items()}
        return Plan(trials, *(list(map(operator.index, each)) for each in seeds))
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path}: is not a plan of mpjax compare; move it, and run compare again") from None


def slug(name: str) -> str:
    """A method's name as it is typed in a flag, or stands in a file's name.

    >>> slug("α + L2"), slug("Label smoothing")
    ('alpha-l2', 'label-smoothing')
    """
    return re.sub(r"[\W_]+", "-", name.replace("α", "alpha").lower()).strip("-")
