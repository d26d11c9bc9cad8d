"""How well predicted probabilities match what happens: scores, reliability and temperature.

Every function takes logits of shape (..., K) and integer labels of shape (...), and reduces over all the
examples. They run on the host in float64, so a new shape compiles nothing and none can be traced.

The input is always read as logits, so pass the logarithm of probabilities. A label out of range, a mismatched
shape, no examples, or logits that are no distribution (NaN, +∞, all −∞) raise `ValueError`.
"""

import operator
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from mpjax._core.arguments import ArrayLike, check_indices, is_traced, working_dtype

__all__ = [
    "ReliabilityDiagram",
    "TemperatureFit",
    "brier_score",
    "expected_calibration_error",
    "fit_temperature",
    "negative_log_likelihood",
    "reliability_diagram",
]

_COLDEST, _HOTTEST = 1e-8, 1e8


class ReliabilityDiagram(NamedTuple):
    """Bin i is (edges[i], edges[i + 1]]. An empty bin's mean confidence and accuracy are NaN."""

    edges: np.ndarray
    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray


class TemperatureFit(NamedTuple):
    """`at_limit` says that the loss was still falling at the end of the range searched."""

    temperature: float
    at_limit: bool


def negative_log_likelihood(logits: ArrayLike, labels: ArrayLike) -> float:
    """The mean of −log softmax(logits)[label], in nats. It is +∞ if a label's logit is −∞.

    >>> print(f"{negative_log_likelihood([[0.0, 0.0]], [1]):.4f}")
    0.6931
    """
    gaps, labels = _read(logits, labels)
    # The peak's 1 stays out of the sum, so that log1p sees a remainder below rounding.
    remainder = np.sum(np.exp(gaps), axis=-1, where=gaps < 0) + (np.sum(gaps == 0, axis=-1) - 1)
    return float(np.mean(np.log1p(remainder) - _at(gaps, labels)))


def brier_score(logits: ArrayLike, labels: ArrayLike) -> float:
    r"""The mean squared distance from the one-hot label y, in [0, 2].

    $$\frac{1}{N} \sum_i \sum_k (q_{ik} - [k = y_i])^2$$

    It is summed over the classes, so for two classes it is twice the usual binary score.

    >>> print(f"{brier_score(np.log([[0.8, 0.2]]), [0]):.2f}")
    0.08
    """
    gaps, labels = _read(logits, labels)
    residuals = _softmax(gaps) - (labels[:, None] == np.arange(gaps.shape[-1]))
    return float(np.mean(np.sum(residuals**2, axis=-1)))


def reliability_diagram(logits: ArrayLike, labels: ArrayLike, *, num_bins: int = 15) -> ReliabilityDiagram:
    """The top class's mean confidence and its accuracy, in equal-width bins (low, high] of that confidence.

    Among tied classes the first is the prediction.

    Returns:
        `edges` of shape (num_bins + 1,), and `counts`, `confidence` and `accuracy` of shape (num_bins,).

    >>> diagram = reliability_diagram(np.log([[0.5, 0.5], [0.9, 0.1], [0.3, 0.7]]), [0, 0, 0], num_bins=4)
    >>> print(diagram.counts, diagram.accuracy)
    [0 1 1 1] [nan  1.  0.  1.]
    """
    if operator.index(num_bins) < 1:
        raise ValueError(f"num_bins must be at least 1, got {num_bins}")
    gaps, labels = _read(logits, labels)
    confidence, correct = _softmax(gaps).max(axis=-1), gaps.argmax(axis=-1) == labels
    # The logits of (0.8, 0.2) are rounded, and must not carry that confidence over the edge at 0.8.
    rounding = 1e-14 if np.asarray(logits).dtype == np.float64 else 5e-7
    edges = np.arange(num_bins + 1) / num_bins
    bins = np.searchsorted(edges[1:-1], confidence * (1 - rounding))
    counts = np.bincount(bins, minlength=num_bins)
    with np.errstate(invalid="ignore"):
        means = [np.bincount(bins, values, num_bins) / counts for values in (confidence, correct)]
    return ReliabilityDiagram(edges, counts, *means)


def expected_calibration_error(logits: ArrayLike, labels: ArrayLike, *, num_bins: int = 15) -> float:
    """The mean of |accuracy − confidence| over the bins of `reliability_diagram`, weighted by their counts.

    It is a fraction. Sampling noise gives even a calibrated model a positive ECE, so compare it only between
    equal numbers of examples and bins.

    >>> print(f"{expected_calibration_error([[0.2, 0.8]], [0]):.4f}")
    0.6457
    """
    _, counts, confidence, accuracy = reliability_diagram(logits, labels, num_bins=num_bins)
    return float(np.sum(counts * np.abs(accuracy - confidence), where=counts > 0) / counts.sum())


def fit_temperature(logits: ArrayLike, labels: ArrayLike, *, smoothed: bool = False) -> TemperatureFit:
    """The T in [1e-8, 1e8] that minimises the negative log-likelihood of softmax(logits / T).

    Predictions that are all right, or no better than chance, have no best T: the result is then an end of
    the range, with `at_limit` set. An example whose label has logit −∞ costs the same at every T, so it is
    left out. Where T changes nothing at all, it is 1.

    With `smoothed`, the targets are Platt's: of N examples, each gives 1/(N + 2) of its label's weight to the
    likeliest other class. Predictions that are all right then have a finite T. Runs are fitted so.

    Fit it on validation data, and score on other data. A temperature at its limit is no estimate.

    >>> fit = fit_temperature([[2.0, 0.0]] * 4, [0, 0, 0, 1])
    >>> print(f"{fit.temperature:.6f}", fit.at_limit)
    1.820478 False
    """
    gaps, labels = _read(logits, labels)
    possible = np.isfinite(_at(gaps, labels))
    if not possible.any():
        return TemperatureFit(_HOTTEST, True)
    gaps, labels = gaps[possible], labels[possible]
    finite = np.where(np.isneginf(gaps), 0.0, gaps)
    if not finite.any():
        return TemperatureFit(1.0, False)
    target = _at(gaps, labels)  # the mean of the logits under the targets
    if smoothed:
        rival = np.where(labels[:, None] == np.arange(gaps.shape[-1]), -np.inf, gaps).max(axis=-1)
        target = target + np.where(np.isfinite(rival), rival - target, 0) / (len(labels) + 2)

    def slope(log_temperature: float) -> float:
        """The loss's derivative in 1/T. The loss is convex in 1/T, so this changes sign at most once."""
        with np.errstate(over="ignore"):
            expected = np.vecdot(_softmax(gaps / np.exp(log_temperature)), finite)
            return float(np.mean(expected - target))

    cold, hot = np.log([_COLDEST, _HOTTEST])
    if slope(hot) >= 0:
        return TemperatureFit(_HOTTEST, True)
    if slope(cold) <= 0:
        return TemperatureFit(_COLDEST, True)
    # The slope can be close to a step, on which the default of 100 iterations is no guarantee.
    return TemperatureFit(float(np.exp(brentq(slope, cold, hot, maxiter=1000))), False)


def _read(logits: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Check the input. Return float64 logits (N, K) with each row's peak at 0, and labels (N,)."""
    if is_traced(logits, labels):
        raise TypeError("calibration runs on the host: call it outside jit, grad and vmap")
    logits, labels = np.asarray(logits), np.asarray(labels)
    working_dtype(logits)  # refuses complex numbers
    if logits.ndim == 0 or logits.size == 0:
        raise ValueError(f"need at least one example and one class, got logits of shape {logits.shape}")
    if labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"logits of shape {logits.shape} need labels of shape {logits.shape[:-1]}, got {labels.shape}"
        )
    classes = logits.shape[-1]
    check_indices("labels", labels, classes)
    logits = logits.astype(np.float64).reshape(-1, classes)
    peaks = logits.max(axis=-1, keepdims=True)
    if not np.isfinite(peaks).all():
        row = np.flatnonzero(~np.isfinite(peaks))[0]
        cause = "are all -inf" if peaks[row, 0] < 0 else f"hold {peaks[row, 0]}"
        raise ValueError(f"the logits of example {row} {cause}, so they are no distribution")
    with np.errstate(over="ignore"):
        return logits - peaks, labels.reshape(-1).astype(np.intp)


def _softmax(gaps: np.ndarray) -> np.ndarray:
    weights = np.exp(gaps)
    return weights / weights.sum(axis=-1, keepdims=True)


def _at(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return values[np.arange(len(labels)), labels]
