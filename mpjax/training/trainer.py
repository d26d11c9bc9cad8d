"""One run, an epoch at a time, with the figures of each."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax.training import devices, evaluation, state, step
from mpjax.training.state import State
from mpjax.training.stepper import Job, Stepper, Tally

Metrics = dict[str, Any]
HeldOut = dict[str, tuple[np.ndarray, np.ndarray]]


class Diverged(FloatingPointError):
    """Training met a NaN or an infinity. `step` counts from 1 over the whole run."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message, step)
        self.step = step

    def __str__(self) -> str:
        return self.args[0]


class Trainer:
    """`state` is that of the last good epoch. It stays on the devices, and `show` copies it to the model."""

    def __init__(self, job: Job) -> None:
        self.job, self._stepper = job, Stepper([job])
        self.restore(job.start())

    def restore(self, start: State) -> None:
        self.state: State = devices.replicate(start)
        self.epoch = int(start.step) // self.job.steps_per_epoch

    def show(self) -> nnx.Module:
        state.update(self.job.network.model, self.state.variables)
        return self.job.network.model

    def run_epoch(self, held_out: HeldOut, track: Callable[[range], Iterable] = iter) -> Metrics:
        start, steps, stepper = time.perf_counter(), self.job.steps_per_epoch, self._stepper
        stepper.restore([self.state], self.epoch * steps)
        for _ in track(range(steps // stepper.length)):
            stepper.advance()
        ((new, tally),) = stepper.results()
        scored = checked_scores(self.job, new, tally, held_out)
        means = dict(zip(step.TRAINING_SCORES, (np.asarray(tally.sums) / steps).tolist(), strict=True))
        metrics = {"epoch": self.epoch + 1, "step": stepper.steps_done, "train": means}
        metrics |= {name: evaluation.measure(*pair) for name, pair in scored.items()}
        self.state, self.epoch = new, self.epoch + 1
        return metrics | {"seconds": round(time.perf_counter() - start, 3)}

    def activation_sizes(self, inputs: np.ndarray) -> list[float]:
        network, prepare = self.job.network, self.job.task.prepare
        return network.activation_sizes(self.state.variables, prepare, devices.replicate(inputs)).tolist()


def checked_scores(job: Job, at: State, tally: Tally | None, held_out: HeldOut) -> HeldOut:
    """The class scores and labels of each split. Raises `Diverged` if anything is not finite."""
    last = int(at.step)
    if tally is not None and tally.diverged_at:
        raise Diverged(f"the loss is not finite at step {tally.diverged_at}", int(tally.diverged_at))
    if not devices.compiled(_all_finite)(at.variables.params):
        raise Diverged(f"the weights are not finite after step {last}", last)
    scored = {name: (job.class_scores(at, inputs), labels) for name, (inputs, labels) in held_out.items()}
    if not all(np.isfinite(scores.max(-1)).all() for scores, _ in scored.values()):
        raise Diverged(f"held-out logits are not finite after step {last}", last)
    return scored


def _all_finite(params: Any) -> Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
