"""Methods, settings, data sets and scores as text."""

import math
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

PLAIN = "cross-entropy"
MISSING = "–"

_NAMES = {"alpha": "α =", "focal_gamma": "focal γ =", "hidden_alpha": "hidden α =", "objective": ""}


def slug(name: str) -> str:
    """A method's name as it is typed in a flag, or stands in a file's name.

    >>> slug("α + L2"), slug("Label smoothing")
    ('alpha-l2', 'label-smoothing')
    """
    return re.sub(r"[\W_]+", "-", name.replace("α", "alpha").lower()).strip("-")


def describe(settings: dict[str, Any]) -> str:
    """
    >>> describe({"alpha": 4.0, "learning_rate": 0.01, "augment": False})
    'α = 4, learning rate 0.01, augment off'
    """
    names = [_NAMES.get(name, name.replace("_", " ")) for name in settings]
    values = map(_value, settings.values())
    return ", ".join(f"{name} {value}".lstrip() for name, value in zip(names, values, strict=True))


def data_names(paths: Iterable[str]) -> dict[str, str]:
    """Each data set's file name without its suffixes; or its whole path, if two would share a name.

    >>> list(data_names(["tables/letter.csv", "digits"]).values())
    ['letter', 'digits']
    """
    names = {path: PurePath(path).name.split(".")[0] or path for path in paths}
    return names if len(set(names.values())) == len(names) else {path: path for path in names}


def number(value: float, metric: str = "", sign: str = "") -> str:
    """A score, with accuracies in per cent. With no metric it is a size, such as a temperature."""
    if math.isnan(value):
        return MISSING
    if metric.endswith("accuracy"):
        return f"{100 * value:{sign}z.2f}"
    if abs(value) >= 1e4 or (not metric and 0 < value < 1e-3):
        return f"{value:{sign}.2e}"
    return f"{value:{sign}z.3f}"


def difference(mean: float, low: float, high: float, metric: str) -> str:
    """A difference and its interval. Rounding never hides that the interval excludes 0.

    >>> difference(0.01, -0.002, 0.022, "accuracy"), difference(-0.0003, -0.0005, -0.0001, "nll")
    ('+1.00 (-0.20 to +2.20)', '-0.0003 (-0.0005 to -0.0001)')
    """
    texts = [number(value, metric, "+") for value in (mean, low, high)]
    if math.isnan(low):
        return texts[0]
    if low * high > 0 and 0 in map(float, texts):
        unit = 100 if metric.endswith("accuracy") else 1
        texts = [f"{unit * value:+.2g}" for value in (mean, low, high)]
    return "{} ({} to {})".format(*texts)


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "none" if value is None else str(value)
