"""Methods, settings, data sets and scores as text."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from mpjax._metrics import METRICS

CROSS_ENTROPY = "cross-entropy"
MISSING = "–"

_SETTING_NAMES = {"alpha": "α =", "focal_gamma": "focal γ =", "hidden_alpha": "hidden α =", "objective": ""}


def slug(name: str) -> str:
    """Return a method's name as it is typed in a flag, or stands in a file's name.

    >>> slug("α + L2"), slug("Label smoothing")
    ('alpha-l2', 'label-smoothing')
    """
    return re.sub(r"[\W_]+", "-", name.replace("α", "alpha").lower()).strip("-")


def describe(settings: dict[str, Any]) -> str:
    """Return the settings as a label.

    >>> describe({"alpha": 4.0, "learning_rate": 0.01, "augment": False})
    'α = 4, learning rate 0.01, augment off'
    """
    parts = []
    for name, value in settings.items():
        if isinstance(value, bool):
            value = "on" if value else "off"
        elif isinstance(value, float):
            value = f"{value:.12g}"
        elif value is None:
            value = "none"
        parts.append(f"{_SETTING_NAMES.get(name, name.replace('_', ' '))} {value}".lstrip())
    return ", ".join(parts)


def data_names(paths: Iterable[str]) -> dict[str, str]:
    """Return each data set's file name without suffixes, by path; or whole paths, if two would share a name.

    >>> list(data_names(["tables/letter.csv", "digits"]).values())
    ['letter', 'digits']
    """
    names = {path: PurePath(path).name.split(".")[0] or path for path in paths}
    return names if len(set(names.values())) == len(names) else {path: path for path in names}


def describe_sizes(sizes: dict[str, int]) -> str:
    return "Examples: " + ", ".join(f"{size:,} {split}" for split, size in sizes.items())


def readout_titles(table: pd.DataFrame) -> dict[str, str]:
    """Return the readouts worth showing, with titles. At α = 1 the skeleton is the paper's readout."""
    titles = {"paper": "no temperature"}
    if "alpha" in table and (table["alpha"].dropna() != 1).any():
        titles = {"paper": "paper's readout", "skeleton": "skeleton"}
    if "test_nll_temperature" in table and table["test_nll_temperature"].notna().any():
        titles["temperature"] = "fitted temperature"
    return titles


def metric_heading(metric: str) -> str:
    title = METRICS[metric].title
    return f"{title[0].upper()}{title[1:]} (%)" if METRICS[metric].higher_is_better else title


def format_score(value: float, metric: str | None, sign: str = "") -> str:
    """Return a score as text, accuracies in per cent. With no metric it is a size, such as a temperature."""
    if math.isnan(value):
        return MISSING
    if metric is not None and METRICS[metric].higher_is_better:
        return f"{100 * value:{sign}z.2f}"
    if abs(value) >= 1e4 or (metric is None and 0 < value < 1e-3):
        return f"{value:{sign}.2e}"
    return f"{value:{sign}z.3f}"


def format_mean(scores: Iterable[float], metric: str | None) -> str:
    """Return the mean ± the standard deviation, or a dash if any score is missing."""
    values = np.array(list(scores), float)
    if len(values) == 0 or not np.isfinite(values).all():
        return MISSING
    mean = format_score(values.mean(), metric)
    if len(values) == 1:
        return mean
    deviation = np.std(values - values[0], ddof=1)  # exactly 0 for equal values
    return f"{mean} ± {format_score(deviation, metric)}"


def format_difference(mean: float, low: float, high: float, metric: str) -> str:
    """Return a difference and its interval. Rounding never hides that the interval excludes 0.

    >>> format_difference(0.01, -0.002, 0.022, "accuracy"), format_difference(-3e-4, -5e-4, -1e-4, "nll")
    ('+1.00 (-0.20 to +2.20)', '-0.0003 (-0.0005 to -0.0001)')
    """
    texts = [format_score(value, metric, "+") for value in (mean, low, high)]
    if math.isnan(low):
        return texts[0]
    if low * high > 0 and any(float(text) == 0 for text in texts):
        texts = [f"{METRICS[metric].display_scale * value:+.2g}" for value in (mean, low, high)]
    return "{} ({} to {})".format(*texts)


def format_seeds(seeds: Sequence[int]) -> str:
    if not seeds:
        return "no shared seed"
    return ("seed " if len(seeds) == 1 else "seeds ") + ", ".join(map(str, seeds))
