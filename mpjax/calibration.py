"""Measure how well predicted probabilities are calibrated, and fit a temperature.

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

_MIN_TEMPERATURE, _MAX_TEMPERATURE = 1e-8, 1e8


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
    """Return the mean of −log softmax(logits)[label], in nats. It is +∞ if a label's logit is −∞.

    >>> print(f"{negative_log_likelihood([[0.0, 0.0]], [1]):.4f}")
    0.6931
    """
    shifted, labels = _shifted_logits(logits, labels)
    # The maximum's exp(0) = 1 stays out of the sum, so that log1p keeps a remainder that is below rounding.
    other_maxima = np.sum(shifted == 0, axis=-1) - 1
    remainder = np.sum(np.exp(shifted), axis=-1, where=shifted < 0) + other_maxima
    return float(np.mean(np.log1p(remainder) - _label_logits(shifted, labels)))


def brier_score(logits: ArrayLike, labels: ArrayLike) -> float:
    r"""Return the mean squared distance from the one-hot label y, in [0, 2].

    $$\frac{1}{N} \sum_i \sum_k (q_{ik} - [k = y_i])^2$$

    It is summed over the classes, so for two classes it is twice the usual binary score.

    >>> print(f"{brier_score(np.log([[0.8, 0.2]]), [0]):.2f}")
    0.08
    """
    shifted, labels = _shifted_logits(logits, labels)
    residuals = _softmax(shifted) - _one_hot(labels, shifted.shape[-1])
    return float(np.mean(np.sum(residuals**2, axis=-1)))


def reliability_diagram(logits: ArrayLike, labels: ArrayLike, *, num_bins: int = 15) -> ReliabilityDiagram:
    """Return the top class's mean confidence and accuracy in equal-width bins (low, high] of confidence.

    Among tied classes the first is the prediction.

    Returns:
        `edges` of shape (num_bins + 1,), and `counts`, `confidence` and `accuracy` of shape (num_bins,).

    >>> diagram = reliability_diagram(np.log([[0.5, 0.5], [0.9, 0.1], [0.3, 0.7]]), [0, 0, 0], num_bins=4)
    >>> print(diagram.counts, diagram.accuracy)
    [0 1 1 1] [nan  1.  0.  1.]
    """
    if operator.index(num_bins) < 1:
        raise ValueError(f"num_bins must be at least 1, got {num_bins}")
    shifted, labels = _shifted_logits(logits, labels)
    confidence = _softmax(shifted).max(axis=-1)
    correct = shifted.argmax(axis=-1) == labels
    # The logits of (0.8, 0.2) are rounded, and must not carry that confidence over the edge at 0.8.
    rounding = 1e-14 if np.asarray(logits).dtype == np.float64 else 5e-7
    edges = np.arange(num_bins + 1) / num_bins
    bins = np.searchsorted(edges[1:-1], confidence * (1 - rounding))
    counts = np.bincount(bins, minlength=num_bins)
    with np.errstate(invalid="ignore"):
        mean_confidence = np.bincount(bins, weights=confidence, minlength=num_bins) / counts
        accuracy = np.bincount(bins, weights=correct, minlength=num_bins) / counts
    return ReliabilityDiagram(edges, counts, mean_confidence, accuracy)


def expected_calibration_error(logits: ArrayLike, labels: ArrayLike, *, num_bins: int = 15) -> float:
    """Return the mean of |accuracy − confidence| over `reliability_diagram`'s bins, weighted by count.

    It is a fraction. Sampling noise gives even a calibrated model a positive ECE, so compare it only between
    equal numbers of examples and bins.

    >>> print(f"{expected_calibration_error([[0.2, 0.8]], [0]):.4f}")
    0.6457
    """
    _, counts, confidence, accuracy = reliability_diagram(logits, labels, num_bins=num_bins)
    return float(np.sum(counts * np.abs(accuracy - confidence), where=counts > 0) / counts.sum())


def fit_temperature(logits: ArrayLike, labels: ArrayLike, *, smoothed: bool = False) -> TemperatureFit:
    """Return the T in [1e-8, 1e8] that minimises the negative log-likelihood of softmax(logits / T).

    Predictions that are all right, or no better than chance, have no best T: the result is then an end of
    the range, with `at_limit` set. An example whose label has logit −∞ costs the same at every T, so it is
    left out. Where T changes nothing at all, it is 1.

    With `smoothed`, each of the N examples gives 1/(N + 2) of its label's weight to the likeliest other
    class. Predictions that are all right then have a finite T. A run's is fitted this way. The idea is
    Platt's, but he counts each class apart.

    Fit it on validation data, and score on other data. A temperature at its limit is no estimate.

    >>> fit = fit_temperature([[2.0, 0.0]] * 4, [0, 0, 0, 1])
    >>> print(f"{fit.temperature:.6f}", fit.at_limit)
    1.820478 False
    """
    shifted, labels = _shifted_logits(logits, labels)
    possible = np.isfinite(_label_logits(shifted, labels))
    if not possible.any():
        return TemperatureFit(_MAX_TEMPERATURE, at_limit=True)
    shifted, labels = shifted[possible], labels[possible]
    finite_logits = np.where(np.isneginf(shifted), 0.0, shifted)
    if not finite_logits.any():
        return TemperatureFit(1.0, at_limit=False)
    target_logit = _label_logits(shifted, labels)  # each example's mean logit under its target
    if smoothed:
        best_other = np.where(_one_hot(labels, shifted.shape[-1]), -np.inf, shifted).max(axis=-1)
        target_logit += np.where(np.isfinite(best_other), best_other - target_logit, 0) / (len(labels) + 2)

    def derivative(log_temperature: float) -> float:
        """Return the loss's derivative in 1/T. The loss is convex in 1/T, so this has at most one root."""
        with np.errstate(over="ignore"):
            expected_logit = np.sum(_softmax(shifted / np.exp(log_temperature)) * finite_logits, axis=-1)
            return float(np.mean(expected_logit - target_logit))

    low, high = np.log([_MIN_TEMPERATURE, _MAX_TEMPERATURE])
    if derivative(high) >= 0:
        return TemperatureFit(_MAX_TEMPERATURE, at_limit=True)
    if derivative(low) <= 0:
        return TemperatureFit(_MIN_TEMPERATURE, at_limit=True)
    # The derivative can be close to a step, for which the default of 100 iterations may be too few.
    log_temperature = brentq(derivative, low, high, maxiter=1000)
    return TemperatureFit(float(np.exp(log_temperature)), at_limit=False)


def _shifted_logits(logits: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Check the input, and return float64 logits (N, K) minus each row's maximum, with labels (N,)."""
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
    logits = np.asfortranarray(logits.reshape(-1, classes), np.float64)  # NumPy sums short rows slowly
    maxima = logits.max(axis=-1)
    if not np.isfinite(maxima).all():
        row = np.flatnonzero(~np.isfinite(maxima))[0]
        cause = "are all -inf" if maxima[row] < 0 else f"hold {maxima[row]}"
        raise ValueError(f"the logits of example {row} {cause}, so they are no distribution")
    with np.errstate(over="ignore"):
        return logits - maxima[:, None], labels.reshape(-1).astype(np.intp)


def _softmax(shifted: np.ndarray) -> np.ndarray:
    weights = np.exp(shifted)
    return weights / weights.sum(axis=-1, keepdims=True)


def _label_logits(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return logits[np.arange(len(labels)), labels]


def _one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return (np.arange(classes)[:, None] == labels).T  # in the memory order of `_shifted_logits`
