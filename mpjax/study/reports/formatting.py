"""Scores and their headings as text."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from mpjax._metrics import Metric

MISSING = "–"


class Score(NamedTuple):
    """A mean in a table."""

    mean: str
    spread: str = ""
    mark: str = ""
    is_best: bool = False

    def __str__(self) -> str:
        return " ".join(filter(None, [self.mean, self.spread and f"± {self.spread}", self.mark]))


def readout_titles(table: pd.DataFrame) -> dict[str, str]:
    """Return the readouts worth showing, with titles. At α = 1 the skeleton is the paper's readout."""
    titles = {"paper": "no temperature"}
    if "alpha" in table and (table["alpha"].dropna() != 1).any():
        titles = {"paper": "paper's readout", "skeleton": "skeleton"}
    if "test_nll_temperature" in table and table["test_nll_temperature"].notna().any():
        titles["temperature"] = "fitted temperature"
    return titles


def in_words(items: Iterable[object], last: str = "and") -> str:
    """Return the distinct items as "a, b and c"."""
    *others, final = dict.fromkeys(map(str, items))
    return f"{', '.join(others)} {last} {final}" if others else final


def metric_heading(metric: Metric) -> str:
    return f"{metric.title[0].upper()}{metric.title[1:]} (%)" if metric.whole else metric.title


def format_score(value: float, metric: Metric, sign: str = "") -> str:
    """Return a score as text, and a share in per cent."""
    if math.isnan(value):
        return MISSING
    if metric.whole:
        return f"{metric.display_scale * value:{sign}z.2f}"
    return f"{value:{sign}.2e}" if abs(value) >= 1e4 else f"{value:{sign}z.{metric.decimals}f}"


def format_mean(scores: Iterable[float], metric: Metric) -> Score:
    """Return the mean and the standard deviation, or a dash if any score is missing."""
    values = np.array(list(scores), float)
    if len(values) == 0 or not np.isfinite(values).all():
        return Score(MISSING)
    # Less the first, equal values have a deviation of exactly 0.
    spread = format_score(np.std(values - values[0], ddof=1), metric) if len(values) > 1 else ""
    return Score(format_score(values.mean(), metric), spread)


def format_difference(mean: float, low: float, high: float, metric: Metric) -> str:
    """Return a difference and its interval. Rounding never hides on which side of 0 an end lies.

    >>> from mpjax._metrics import ACCURACY, NLL
    >>> format_difference(0.01, -0.002, 0.022, ACCURACY), format_difference(-3e-4, -5e-4, -1e-4, NLL)
    ('+1.00 (-0.20 to +2.20)', '-0.0003 (-0.0005 to -0.0001)')
    """
    texts = [format_score(value, metric, "+") for value in (mean, low, high)]
    if math.isnan(low):
        return texts[0]
    if any(end and float(text) == 0 for end, text in zip((low, high), texts[1:], strict=True)):
        texts = [f"{metric.display_scale * value:+.2g}" for value in (mean, low, high)]
    return "{} ({} to {})".format(*texts)
