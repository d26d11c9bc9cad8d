"""The metrics by which runs are scored. Reports read them without loading the trainer.

To add a metric, write its function and give it a line in `METRICS`. Every new run and trial then records it,
reports show it, and `compare --metric` takes it. Sets of candidate labels have only accuracy and NLL.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpjax import calibration

COVERING = "the test split has no true labels, so accuracy is the covering rate, and NLL that of the sets"
"""The note on scores that were measured against sets of candidate labels."""


class Metric(NamedTuple):
    """Either a loss, where lower is better, or a fraction from 0 to 1 like accuracy, shown in per cent."""

    function: Callable[[np.ndarray, np.ndarray], float]  # of logits (N, K) and integer labels (N,)
    title: str  # as it stands within a sentence
    higher_is_better: bool = False
    # A network that has learnt nothing is well calibrated, so calibration alone must not choose a winner.
    needs_low_nll: bool = False

    @property
    def sign(self) -> int:
        """The factor that turns a score into a loss."""
        return -1 if self.higher_is_better else 1

    @property
    def display_scale(self) -> int:
        return 100 if self.higher_is_better else 1


def accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(logits.argmax(-1) == labels))


def accuracy_by_class(logits: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """Return the accuracy on each class that occurs."""
    counts = np.bincount(labels)
    correct = np.bincount(labels, weights=logits.argmax(-1) == labels)
    return {int(label): float(correct[label] / counts[label]) for label in np.flatnonzero(counts)}


def balanced_accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(list(accuracy_by_class(logits, labels).values())))


METRICS = {
    "accuracy": Metric(accuracy, "accuracy", higher_is_better=True),
    "balanced_accuracy": Metric(balanced_accuracy, "balanced accuracy", higher_is_better=True),
    "nll": Metric(calibration.negative_log_likelihood, "NLL"),
    "brier": Metric(calibration.brier_score, "Brier score"),
    "ece": Metric(calibration.expected_calibration_error, "ECE", needs_low_nll=True),
}
