"""What a user's type checker sees. mypy reads this, and fails on an `ignore` that has no error to hide."""

from collections.abc import Sequence

import jax
import numpy as np

import mpjax


def accepted(array: jax.Array, host: np.ndarray, rows: Sequence[Sequence[float]]) -> None:
    mpjax.log_intersection(array, host, np.float32(2), prior_logits=None)
    mpjax.log_intersection([[0, 1.5]], (array, array), alpha=2, prior_logits=rows)
    mpjax.losses.intersection_loss_with_integer_labels(rows, range(2), 2.0, where=[True, False])
    mpjax.conditional.linear({"weights": host, "bias": host}, rows)
    mpjax.variables.markov.skeleton(mpjax.variables.markov.Chain([0.0], host), 2).initial_logits.sum()
    raise mpjax.errors.InputError


def refused() -> None:
    mpjax.soft_probability("logits", 2.0)  # type: ignore[arg-type]
    mpjax.soft_probability(None, 2.0)  # type: ignore[arg-type]
    mpjax.soft_probability([0.0], None)  # type: ignore[arg-type]
    mpjax.soft_probability([["0"]], 2.0)  # type: ignore[list-item]
    mpjax.calibration.brier_score([[0.0]], "labels")  # type: ignore[arg-type]
    mpjax.callibration  # type: ignore[attr-defined]  # noqa: B018
