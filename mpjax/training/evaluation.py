"""Class scores of many inputs, a batch at a time, and the figures that are made of them."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special
from flax import nnx

from mpjax import calibration
from mpjax.training import _cpu, devices, state, step

READOUTS = ("paper", "skeleton", "temperature")


def accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(scores.argmax(-1) == labels))


def accuracy_by_class(scores: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """Of the classes that occur."""
    counts, right = np.bincount(labels), np.bincount(labels, scores.argmax(-1) == labels)
    return {int(label): float(right[label] / counts[label]) for label in np.flatnonzero(counts)}


def balanced_accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(list(accuracy_by_class(scores, labels).values())))


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "accuracy": accuracy,
    "balanced_accuracy": balanced_accuracy,
    "nll": calibration.negative_log_likelihood,
    "brier": calibration.brier_score,
    "ece": calibration.expected_calibration_error,
}

# Of logits and probabilities. Known inputs should score higher than outliers.
OUTLIER_SCORES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "max_probability": lambda _, probabilities: probabilities.max(-1),
    "max_logit": lambda logits, _: logits.max(-1),
    "energy": lambda logits, _: scipy.special.logsumexp(logits.astype(float), axis=-1),
}


def scorer(
    model: nnx.Module, prepare: Callable, readout: Callable, batch_size: int
) -> Callable[..., np.ndarray]:
    """`scores(variables, inputs)`, for variables on the devices. Two batches are there at a time."""
    score = devices.compiled(step.score_batch, state.split(model)[0])
    functions = devices.replicate((prepare, readout))

    def scores(variables: state.Variables, inputs: np.ndarray) -> np.ndarray:
        size = min(batch_size, 2 * _cpu.piece_size(model, (batch_size, *inputs.shape[1:])))
        parts: list[Any] = []
        for start in range(0, len(inputs), size):
            # The last batch is filled up, so that there is one shape to compile.
            batch = inputs[np.minimum(np.arange(start, start + size), len(inputs) - 1)]
            parts.append(score(variables, *functions, devices.replicate(batch)))
            jax.block_until_ready(parts[-2:-1])
        return np.concatenate(parts)[: len(inputs)]

    return scores


def figures(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {name: metric(scores, labels) for name, metric in METRICS.items()}


def summarize(held_out: dict[str, tuple[np.ndarray, np.ndarray]], alpha: float) -> dict[str, Any]:
    """`summary.json`, from the class scores and labels of the test split and any validation split."""
    summary: dict[str, Any] = {name: figures(*pair) for name, pair in held_out.items()}
    factors = {"paper": 1.0, "skeleton": alpha}
    summary["temperature"] = None
    if "validation" in held_out:
        fitted = calibration.fit_temperature(*held_out["validation"])
        summary["temperature"] = {"value": fitted.temperature, "at_limit": fitted.at_limit}
        factors["temperature"] = 1 / fitted.temperature
    summary["readouts"] = {
        readout: {
            name: _with_reliability(factor * scores.astype(float), labels)
            for name, (scores, labels) in held_out.items()
        }
        for readout, factor in factors.items()
    }
    return summary


def _with_reliability(scores: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    _, counts, *means = calibration.reliability_diagram(scores, labels)
    confidence, accuracy = np.nan_to_num(means).round(5).tolist()
    bins = {"counts": counts.tolist(), "confidence": confidence, "accuracy": accuracy}
    return figures(scores, labels) | {"reliability": bins}
