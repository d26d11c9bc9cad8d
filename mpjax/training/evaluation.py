"""The figures that are made of class scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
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
    """For sets, "accuracy" is how often the top class is a member, and "nll" is −log P(set)."""
    if labels.ndim == 2:
        hits = np.take_along_axis(labels, scores.argmax(1, keepdims=True), 1)
        return {"accuracy": float(hits.mean()), "nll": float(_set_nlls(scores, labels).mean())}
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
    scores, labels = scored["validation"]
    if labels.ndim == 2:
        fitted = _temperature_of_sets(scores.astype(float), labels)
    else:
        fitted = calibration.fit_temperature(scores, labels, smoothed=True)
    return fitted, factors | {"temperature": 1 / fitted.temperature}


def _set_nlls(scores: np.ndarray, sets: np.ndarray) -> np.ndarray:
    scores = scores.astype(float)
    return np.logaddexp.reduce(scores, 1) - np.logaddexp.reduce(np.where(sets, scores, -np.inf), 1)


def _temperature_of_sets(scores: np.ndarray, sets: np.ndarray) -> calibration.TemperatureFit:
    """The T of least −log P(set). As in Platt's targets, 1/(N + 2) of the weight lies outside the set."""
    outside = np.where(sets.all(1, keepdims=True), sets, ~sets)

    def loss(log_temperature: float) -> float:
        tempered = scores / np.exp(log_temperature)
        return float(np.mean((len(sets) + 1) * _set_nlls(tempered, sets) + _set_nlls(tempered, outside)))

    # It need not be convex, and is flat where it is hot.
    rungs = np.log(np.geomspace(1e-8, 1e8, 9))
    best = int(np.argmin([loss(rung) for rung in rungs]))
    if best in (0, len(rungs) - 1):
        return calibration.TemperatureFit(float(np.exp(rungs[best])), True)
    found = scipy.optimize.minimize_scalar(loss, bounds=rungs[[best - 1, best + 1]], method="bounded")
    return calibration.TemperatureFit(float(np.exp(found.x)), False)


def _with_reliability(scores: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    if labels.ndim == 2:
        return measure(scores, labels)
    _, counts, *means = calibration.reliability_diagram(scores, labels)
    confidence, accuracy = np.nan_to_num(means).round(5).tolist()
    bins = {"counts": counts.tolist(), "confidence": confidence, "accuracy": accuracy}
    return measure(scores, labels) | {"reliability": bins}
