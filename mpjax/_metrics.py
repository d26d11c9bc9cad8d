"""The metrics by which runs are scored. Reports read them without loading the trainer.

To add a metric, write its function and give it a line in `METRICS`. Every new run and trial then records it,
reports show it, and `compare --metric` takes it. Sets of candidate labels have only accuracy and NLL.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from mpjax import calibration

COVERING = "the test split has no true labels, so accuracy is the covering rate, and NLL that of the sets"
"""The note on scores that were measured against sets of candidate labels."""

_BLOCKS = 40  # that a jackknife leaves out in turn


class Metric(NamedTuple):
    """A score of logits (N, K) and labels. One that is read from a file has no functions."""

    name: str
    title: str  # as it stands within a sentence
    function: Callable[[np.ndarray, np.ndarray], float] | None = None
    terms: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None  # one an example, if it is their mean
    higher_is_better: bool = False
    whole: float = 0  # what stands for 100%, if it is a share
    # A network that has learnt nothing is well calibrated, so calibration alone must not choose a winner.
    needs_low_nll: bool = False
    digest: str = ""  # of a user's function
    decimals: int = 3  # that are shown, unless it is a share

    @property
    def sign(self) -> int:
        """The factor that turns a score into a loss."""
        return -1 if self.higher_is_better else 1

    @property
    def display_scale(self) -> float:
        return 100 / self.whole if self.whole else 1

    def column(self, split: str, readout: str = "temperature") -> str:
        """Return its column in a table of trials or runs. That at the fitted temperature is judged."""
        return f"{split}_{self.name}_{readout}"

    def by_example(self, logits: np.ndarray, labels: np.ndarray, units: np.ndarray) -> dict[str, np.ndarray]:
        """Return each example's part in the score, and the independent unit that it belongs to.

        Where the score is no mean, the parts are a jackknife's pseudo-values, and the units its blocks.
        """
        if self.terms:
            return {"values": self.terms(logits, labels), "units": units}
        assert self.function
        blocks = np.random.default_rng(0).integers(_BLOCKS, size=units.max() + 1)[units]
        score = self.function(logits, labels)
        values = np.full(len(labels), score, float)
        for block in np.unique(blocks):
            is_left_out = blocks == block
            rest = labels[~is_left_out]
            if np.isin(labels, rest).all():  # A metric such as the AUC needs every class.
                change = score - self.function(logits[~is_left_out], rest)
                values[is_left_out] += change * len(rest) / is_left_out.sum()
        return {"values": values - values.mean() + score, "units": blocks}

    def to_json(self) -> str | dict[str, Any]:
        if not self.digest:
            return self.name
        return {"name": self.name, "higher_is_better": self.higher_is_better, "digest": self.digest}

    @classmethod
    def from_json(cls, stored: str | dict[str, Any]) -> "Metric":
        return METRICS[stored] if isinstance(stored, str) else cls(title=stored["name"], **stored)


def hits(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return whether each prediction is its label, or lies in its set."""
    return _as_sets(logits, labels)[np.arange(len(labels)), logits.argmax(-1)]


def nlls(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return minus the log-probability of each label or set."""
    inside = np.where(_as_sets(logits, labels), logits, -np.inf)
    return np.logaddexp.reduce(logits, 1, float) - np.logaddexp.reduce(inside, 1, float)


def accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(logits.argmax(-1) == labels))


def accuracy_by_class(logits: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """Return the accuracy on each class that occurs."""
    counts = np.bincount(labels)
    correct = np.bincount(labels, weights=logits.argmax(-1) == labels)
    return {int(label): float(correct[label] / counts[label]) for label in np.flatnonzero(counts)}


def balanced_accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(list(accuracy_by_class(logits, labels).values())))


def macro_f1(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean F1 score of the classes that occur or are predicted."""
    predictions, classes = logits.argmax(-1), logits.shape[-1]
    sizes = np.bincount(labels, minlength=classes) + np.bincount(predictions, minlength=classes)
    correct = np.bincount(labels[predictions == labels], minlength=classes)
    return float(np.mean(2 * correct[sizes > 0] / sizes[sizes > 0]))


def _balanced_hits(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    counts = np.bincount(labels)
    return hits(logits, labels) * len(labels) / (np.count_nonzero(counts) * counts[labels])


def _squared_errors(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.sum((scipy.special.softmax(logits, axis=1) - _as_sets(logits, labels)) ** 2, axis=1)


def _as_sets(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return labels if labels.ndim == 2 else labels[:, None] == np.arange(logits.shape[1])


_SHARE: dict[str, Any] = {"higher_is_better": True, "whole": 1}
METRICS = {
    metric.name: metric
    for metric in [
        Metric("accuracy", "accuracy", accuracy, hits, **_SHARE),
        Metric("balanced_accuracy", "balanced accuracy", balanced_accuracy, _balanced_hits, **_SHARE),
        Metric("macro_f1", "macro F1", macro_f1, **_SHARE),
        Metric("nll", "NLL", calibration.negative_log_likelihood, nlls),
        Metric("brier", "Brier score", calibration.brier_score, _squared_errors),
        Metric("ece", "ECE", calibration.expected_calibration_error, needs_low_nll=True),
    ]
}
NLL, ACCURACY = METRICS["nll"], METRICS["accuracy"]


def usual_metrics(*, has_noise: bool, has_tail: bool, has_sets: bool) -> list[Metric]:
    """Return the metrics by which the field judges such labels."""
    if has_tail and not has_sets:
        return [METRICS["balanced_accuracy"]]
    return [ACCURACY] if has_noise or has_sets else [NLL, ACCURACY]
