"""Compute metrics from class scores, under each readout."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from mpjax import calibration
from mpjax._metrics import METRICS, hits, nlls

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
        return {"accuracy": float(hits(scores, labels).mean()), "nll": float(nlls(scores, labels).mean())}
    return {name: float(x.function(scores, labels)) for name, x in METRICS.items() if x.function}


def readout_factors(alpha: float, temperature: float | None) -> dict[str, float]:
    """Return what each readout multiplies the scores by."""
    factors = {"paper": 1.0, "skeleton": alpha}
    if temperature is not None:
        factors["temperature"] = 1 / temperature
    return factors


def summarize(scored: Splits, alpha: float, label_noise: float) -> dict[str, Any]:
    """Return the content of `summary.json`, from the scores of the test split and any validation split."""
    fitted = _fit_temperature(scored, label_noise)
    summary: dict[str, Any] = {name: measure(scores, labels) for name, (scores, labels) in scored.items()}
    summary["temperature"] = {"value": fitted.temperature, "at_limit": fitted.at_limit} if fitted else None
    summary["readouts"] = {
        readout: {name: _measure_with_reliability(*split) for name, split in splits.items()}
        for readout, splits in _readouts(scored, alpha, fitted, label_noise).items()
    }
    return summary


def trial_scores(scored: Splits, alpha: float, label_noise: float) -> dict[str, Any]:
    """Return the summary's metrics as the columns of a trial's row, and each split `calibrated`."""
    fitted = _fit_temperature(scored, label_noise)
    assert fitted is not None  # a trial has validation data
    readouts = _readouts(scored, alpha, fitted, label_noise)
    columns: dict[str, Any] = {"temperature": fitted.temperature, "temperature_at_limit": fitted.at_limit}
    for split in scored:
        paper, temperature = (measure(*readouts[readout][split]) for readout in ("paper", "temperature"))
        skeleton = paper if alpha == 1 else measure(*readouts["skeleton"][split])
        for readout, metrics in zip(READOUTS, (paper, skeleton, temperature), strict=True):
            columns |= {f"{split}_{metric}_{readout}": value for metric, value in metrics.items()}
    return columns | {"calibrated": readouts["temperature"]}


def _readouts(
    scored: Splits, alpha: float, fitted: calibration.TemperatureFit | None, label_noise: float
) -> dict[str, Splits]:
    """A temperature is for the true classes, so it meets noisy validation labels through their noise."""
    readouts = {
        readout: {name: (factor * scores.astype(float), labels) for name, (scores, labels) in scored.items()}
        for readout, factor in readout_factors(alpha, fitted.temperature if fitted else None).items()
    }
    if fitted and label_noise:
        logits, labels = readouts["temperature"]["validation"]
        readouts["temperature"]["validation"] = _through_noise(logits, label_noise), labels
    return readouts


def _through_noise(logits: np.ndarray, share: float) -> np.ndarray:
    """Return the log-probabilities of a label, of which that share are moved evenly to other classes."""
    true = scipy.special.softmax(logits, axis=1)
    return np.log((1 - share) * true + share * (1 - true) / (logits.shape[1] - 1))


def _fit_temperature(scored: Splits, label_noise: float) -> calibration.TemperatureFit | None:
    if "validation" not in scored:
        return None
    scores, labels = scored["validation"]
    if labels.ndim == 2:
        outside = np.where(labels.all(1, keepdims=True), labels, ~labels)
        return _search_temperature(scores, lambda logits: nlls(logits, labels), outside)
    if label_noise:
        unpredicted = scores.argmax(1, keepdims=True) != np.arange(scores.shape[1])
        return _search_temperature(
            scores, lambda x: nlls(_through_noise(x, label_noise), labels), unpredicted
        )
    return calibration.fit_temperature(scores, labels, smoothed=True)


def _search_temperature(
    scores: np.ndarray, losses: Callable, outside: np.ndarray
) -> calibration.TemperatureFit:
    """Minimise the losses. One example's weight lies on the classes `outside`, which keeps T above 0."""

    def loss(log_temperature: float) -> float:
        tempered = scores.astype(float) / np.exp(log_temperature)
        return float(np.mean((len(scores) + 1) * losses(tempered) + nlls(tempered, outside)))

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
