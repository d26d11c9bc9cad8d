"""Scores and their headings as text."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from mpjax._metrics import METRICS

MISSING = "–"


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


def format_score(value: float, metric: str, sign: str = "") -> str:
    """Return a score as text, accuracies in per cent."""
    if math.isnan(value):
        return MISSING
    if METRICS[metric].higher_is_better:
        return f"{100 * value:{sign}z.2f}"
    if abs(value) >= 1e4:
        return f"{value:{sign}.2e}"
    return f"{value:{sign}z.3f}"


def format_mean(scores: Iterable[float], metric: str) -> str:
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
