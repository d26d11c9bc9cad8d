"""Compute metrics from class scores, under each readout."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from mpjax import calibration
from mpjax._metrics import METRICS

READOUTS = ("paper", "skeleton", "temperature")

Splits = dict[str, tuple[np.ndarray, np.ndarray]]  # by name: the inputs or their class scores, and the labels

# Of logits and probabilities. Known inputs should score higher than outliers.
OUTLIER_SCORES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "max_probability": lambda _, probabilities: probabilities.max(-1),
    "max_logit": lambda logits, _: logits.max(-1),
    "energy": lambda logits, _: scipy.special.logsumexp(logits.astype(float), axis=-1),
}


def measure(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return the metrics. For candidate sets, "accuracy" is the covering rate and "nll" is −log P(set)."""
    if labels.ndim == 2:
        hits = np.take_along_axis(labels, scores.argmax(1, keepdims=True), 1)
        return {"accuracy": float(hits.mean()), "nll": float(_set_nlls(scores, labels).mean())}
    return {name: float(metric.function(scores, labels)) for name, metric in METRICS.items()}


def readout_factors(alpha: float, temperature: float | None) -> dict[str, float]:
    """Return what each readout multiplies the scores by."""
    factors = {"paper": 1.0, "skeleton": alpha}
    if temperature is not None:
        factors["temperature"] = 1 / temperature
    return factors


def summarize(scored: Splits, alpha: float) -> dict[str, Any]:
    """Return the content of `summary.json`, from the scores of the test split and any validation split."""
    fitted = _fit_temperature(scored)
    summary: dict[str, Any] = {name: measure(scores, labels) for name, (scores, labels) in scored.items()}
    summary["temperature"] = {"value": fitted.temperature, "at_limit": fitted.at_limit} if fitted else None
    summary["readouts"] = _by_readout(_measure_with_reliability, scored, alpha, fitted)
    return summary


def score_columns(scored: Splits, alpha: float) -> dict[str, Any]:
    """Return the summary's metrics as the columns of a trial's row."""
    fitted = _fit_temperature(scored)
    columns: dict[str, Any] = {}
    for readout, splits in _by_readout(measure, scored, alpha, fitted).items():
        for split, metrics in splits.items():
            columns |= {f"{split}_{metric}_{readout}": value for metric, value in metrics.items()}
    if fitted:
        columns |= {"temperature": fitted.temperature, "temperature_at_limit": fitted.at_limit}
    return columns


def _by_readout(
    compute: Callable, scored: Splits, alpha: float, fitted: calibration.TemperatureFit | None
) -> dict[str, dict[str, Any]]:
    """Return `compute(scores, labels)` for each readout and split."""

    @functools.cache  # at α = 1 two readouts are the same
    def by_split(factor: float) -> dict[str, Any]:
        return {name: compute(factor * x.astype(float), labels) for name, (x, labels) in scored.items()}

    factors = readout_factors(alpha, fitted.temperature if fitted else None)
    return {readout: by_split(factor) for readout, factor in factors.items()}


def _fit_temperature(scored: Splits) -> calibration.TemperatureFit | None:
    if "validation" not in scored:
        return None
    scores, labels = scored["validation"]
    if labels.ndim == 2:
        return _fit_temperature_to_sets(scores.astype(float), labels)
    return calibration.fit_temperature(scores, labels, smoothed=True)


def _set_nlls(scores: np.ndarray, sets: np.ndarray) -> np.ndarray:
    scores = scores.astype(float)
    return np.logaddexp.reduce(scores, 1) - np.logaddexp.reduce(np.where(sets, scores, -np.inf), 1)


def _fit_temperature_to_sets(scores: np.ndarray, sets: np.ndarray) -> calibration.TemperatureFit:
    """Minimise −log P(set). As in Platt's targets, 1/(N + 2) of the weight lies outside the set."""
    outside = np.where(sets.all(1, keepdims=True), sets, ~sets)

    def loss(log_temperature: float) -> float:
        tempered = scores / np.exp(log_temperature)
        return float(np.mean((len(sets) + 1) * _set_nlls(tempered, sets) + _set_nlls(tempered, outside)))

    # The loss need not be convex, and is flat at high temperatures, so a coarse grid brackets the minimum.
    grid = np.log(np.geomspace(1e-8, 1e8, 9))
    best = int(np.argmin([loss(point) for point in grid]))
    if best in (0, len(grid) - 1):
        return calibration.TemperatureFit(float(np.exp(grid[best])), True)
    found = scipy.optimize.minimize_scalar(loss, bounds=grid[[best - 1, best + 1]], method="bounded")
    return calibration.TemperatureFit(float(np.exp(found.x)), False)


def _measure_with_reliability(scores: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    if labels.ndim == 2:
        return measure(scores, labels)
    diagram = calibration.reliability_diagram(scores, labels)
    confidence, accuracy = np.nan_to_num([diagram.confidence, diagram.accuracy]).round(5).tolist()
    bins = {"counts": diagram.counts.tolist(), "confidence": confidence, "accuracy": accuracy}
    return measure(scores, labels) | {"reliability": bins}
