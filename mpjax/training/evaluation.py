"""Class scores of many images, a batch at a time, and the figures that are made of them."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx

from mpjax import calibration
from mpjax.training import devices, models, step

READOUTS = ("paper", "skeleton", "temperature")


def class_scores(model: nnx.Module, readout: Callable, images: np.ndarray, batch_size: int) -> np.ndarray:
    """`readout(model(images))`, with no more than two batches on the device at a time."""
    graph, *variables = step.split(model)
    variables, readout = devices.replicate((variables, readout))
    score = devices.compiled(step.score_batch)
    batch_size = min(batch_size, 2 * models.piece_size(model, batch_size))  # no gradient takes room here
    parts: list[Any] = []
    for start in range(0, len(images), batch_size):
        # The last batch is filled up, so that there is one shape to compile.
        batch = images[np.minimum(np.arange(start, start + batch_size), len(images) - 1)]
        parts.append(score(graph, variables, readout, devices.replicate(batch)))
        jax.block_until_ready(parts[-2:-1])
    return np.concatenate(parts)[: len(images)]


def figures(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {
        "accuracy": float(np.mean(scores.argmax(-1) == labels)),
        "nll": calibration.negative_log_likelihood(scores, labels),
        "brier": calibration.brier_score(scores, labels),
        "ece": calibration.expected_calibration_error(scores, labels),
    }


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
