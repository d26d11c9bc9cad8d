"""The metrics by which runs are scored. Reports read them without the trainer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpjax import calibration

COVERING = "the test split has no true labels, so accuracy is the covering rate, and NLL that of the sets"


class Metric(NamedTuple):
    function: Callable[[np.ndarray, np.ndarray], float]  # of class scores (N, K) and labels (N,)
    title: str
    higher_is_better: bool = False


def accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(scores.argmax(-1) == labels))


def accuracy_by_class(scores: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """The accuracy on each class that occurs."""
    counts, right = np.bincount(labels), np.bincount(labels, scores.argmax(-1) == labels)
    return {int(label): float(right[label] / counts[label]) for label in np.flatnonzero(counts)}


def balanced_accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(list(accuracy_by_class(scores, labels).values())))


METRICS = {
    "accuracy": Metric(accuracy, "accuracy", higher_is_better=True),
    "balanced_accuracy": Metric(balanced_accuracy, "balanced accuracy", higher_is_better=True),
    "nll": Metric(calibration.negative_log_likelihood, "NLL"),
    "brier": Metric(calibration.brier_score, "Brier score"),
    "ece": Metric(calibration.expected_calibration_error, "ECE"),
}
