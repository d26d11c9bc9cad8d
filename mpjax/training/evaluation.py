"""The figures that are made of class scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from mpjax import calibration
from mpjax._metrics import METRICS

READOUTS = ("paper", "skeleton", "temperature")

Scored = dict[str, tuple[np.ndarray, np.ndarray]]  # by split: its class scores and labels

# Of logits and probabilities. Known inputs should score higher than outliers.
OUTLIER_SCORES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "max_probability": lambda _, probabilities: probabilities.max(-1),
    "max_logit": lambda logits, _: logits.max(-1),
    "energy": lambda logits, _: scipy.special.logsumexp(logits.astype(float), axis=-1),
}


def measure(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {name: metric.function(scores, labels) for name, metric in METRICS.items()}


def summarize(scored: Scored, alpha: float) -> dict[str, Any]:
    """`summary.json`, from the test split and any validation split."""
    fitted, factors = _readouts(scored, alpha)
    summary: dict[str, Any] = {split: measure(*pair) for split, pair in scored.items()}
    summary["temperature"] = fitted and {"value": fitted.temperature, "at_limit": fitted.at_limit}
    summary["readouts"] = {
        readout: {
            split: _with_reliability(factor * scores.astype(float), labels)
            for split, (scores, labels) in scored.items()
        }
        for readout, factor in factors.items()
    }
    return summary


def score_columns(scored: Scored, alpha: float) -> dict[str, Any]:
    """The summary's scores, as the columns of a trial's row."""
    fitted, factors = _readouts(scored, alpha)
    measured = {
        (factor, split): measure(factor * scores.astype(float), labels)
        for factor in set(factors.values())
        for split, (scores, labels) in scored.items()
    }
    columns = {
        f"{split}_{metric}_{readout}": value
        for readout, factor in factors.items()
        for split in scored
        for metric, value in measured[factor, split].items()
    }
    if fitted is None:
        return columns
    return columns | {"temperature": fitted.temperature, "temperature_at_limit": fitted.at_limit}


def _readouts(scored: Scored, alpha: float) -> tuple[calibration.TemperatureFit | None, dict[str, float]]:
    """The temperature, if there is validation data, and what each readout multiplies the scores by."""
    factors = {"paper": 1.0, "skeleton": alpha}
    if "validation" not in scored:
        return None, factors
    fitted = calibration.fit_temperature(*scored["validation"], smoothed=True)
    return fitted, factors | {"temperature": 1 / fitted.temperature}


def _with_reliability(scores: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    _, counts, *means = calibration.reliability_diagram(scores, labels)
    confidence, accuracy = np.nan_to_num(means).round(5).tolist()
    bins = {"counts": counts.tolist(), "confidence": confidence, "accuracy": accuracy}
    return measure(scores, labels) | {"reliability": bins}
