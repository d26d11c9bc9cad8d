"""Train one run an epoch at a time, with the metrics of each epoch."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax.training import evaluation, state, step
from mpjax.training.devices import sharding
from mpjax.training.evaluation import Splits
from mpjax.training.job import Job
from mpjax.training.state import State
from mpjax.training.stepper import Progress, Stepper

Metrics = dict[str, Any]


class Diverged(FloatingPointError):
    """Training met a NaN or an infinity. `step` counts from 1 over the whole run."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message, step)
        self.step = step

    def __str__(self) -> str:
        return self.args[0]


class Trainer:
    """Holds the `state` of the last good epoch, on the devices."""

    def __init__(self, job: Job) -> None:
        self.job, self._stepper = job, Stepper([job])
        self.restore(job.initial_state())

    def restore(self, start: State) -> None:
        self.state: State = sharding.replicate(start)
        self.epoch = int(start.step) // self.job.steps_per_epoch

    def update_model(self) -> nnx.Module:
        """Copy the state into the model, and return it."""
        state.update(self.job.network.model, self.state.variables)
        return self.job.network.model

    def run_epoch(self, held_out: Splits, progress_bar: Callable[[range], Iterable] = iter) -> Metrics:
        started, steps = time.perf_counter(), self.job.steps_per_epoch
        self._stepper.restore([Progress(self.state)], self.epoch * steps)
        for _ in progress_bar(range(steps // self._stepper.length)):
            self._stepper.advance()
        (progress,) = self._stepper.results()
        scored = score_splits(self.job, progress, held_out)
        means = np.asarray(progress.totals.sums) / steps
        metrics: Metrics = {"epoch": self.epoch + 1, "step": self._stepper.steps_done}
        metrics["train"] = dict(zip(step.BATCH_METRICS, means.tolist(), strict=True))
        for name, (scores, labels) in scored.items():
            metrics[name] = evaluation.measure(scores, labels)
        self.state, self.epoch = progress.state, self.epoch + 1
        return metrics | {"seconds": round(time.perf_counter() - started, 3)}

    def score(self, splits: Splits) -> Splits:
        return score_splits(self.job, Progress(self.state), splits)


def score_splits(job: Job, progress: Progress, splits: Splits) -> Splits:
    """Return each split's class scores and labels. Raise `Diverged` if anything is not finite."""
    last_step, diverged_at = int(progress.state.step), int(progress.totals.diverged_at)
    if diverged_at:
        raise Diverged(f"the loss is not finite at step {diverged_at}", diverged_at)
    if not sharding.compiled(_all_finite)(progress.state.variables.params):
        raise Diverged(f"the weights are not finite after step {last_step}", last_step)
    scored = {}
    for name, (inputs, labels) in splits.items():
        scores = job.class_scores(progress.state, inputs)
        if not np.isfinite(scores.max(-1)).all():
            raise Diverged(f"held-out logits are not finite after step {last_step}", last_step)
        scored[name] = scores, labels
    return scored


def _all_finite(params: Any) -> Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
