"""Epochs, for any NNX model."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

from mpjax.training import devices, evaluation, state, step
from mpjax.training.state import State

Metrics = dict[str, Any]
HeldOut = dict[str, tuple[np.ndarray, np.ndarray]]

_QUICK_SECONDS = 0.002


class Diverged(FloatingPointError):
    """Training met a NaN or an infinity. `step` counts from 1 over the whole run."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message, step)
        self.step = step

    def __str__(self) -> str:
        return self.args[0]


class Trainer:
    """`state` is that of the last good epoch. It stays on the devices, and `show` copies it to the model."""

    def __init__(
        self,
        model: nnx.Module,
        task: step.Task,
        optimizer: optax.GradientTransformation,
        *,
        batch_size: int,
        seed: int,
    ) -> None:
        self._model, self._seed, self._count = model, seed, len(task.labels)
        self._batch_size = min(batch_size, self._count)
        self.steps_per_epoch = self._count // self._batch_size
        with state.training(model):
            graph, variables = state.split(model)
        self._prepare = task.prepare
        self._scores = evaluation.scorer(model, task.prepare, task.readout, self._batch_size)
        self._sizes = devices.compiled(step.activation_sizes, state.split(model)[0])
        self.restore(State(variables, optimizer.init(variables.params), np.int32(0)))
        # Apart from the stream of `nnx.Rngs(seed)`, which is likely to have drawn the weights.
        key = jax.random.key(np.random.default_rng(seed).integers(2**31))
        self._fixed, fixed_tree = jax.tree.flatten(devices.replicate((task, jax.random.key_data(key))))
        self._tree = jax.tree.structure((self.state, step.Tally(0, 0)))
        self._step = devices.compiled(
            step.train_step, graph, optimizer, (self._tree, fixed_tree), donate=True
        )
        # On a CPU, queued steps would each hold their working memory. A quick step has next to none.
        self._waits = jax.default_backend() == "cpu"

    def restore(self, start: State) -> None:
        self.state: State = devices.replicate(start)
        self.epoch = int(start.step) // self.steps_per_epoch

    def show(self) -> nnx.Module:
        state.update(self._model, self.state.variables)
        return self._model

    def run_epoch(self, held_out: HeldOut, track: Callable[[range], Iterable] = iter) -> Metrics:
        start, steps = time.perf_counter(), self.steps_per_epoch
        shuffled = np.random.default_rng([self._seed, self.epoch]).permutation(self._count)
        order = devices.replicate(shuffled[: steps * self._batch_size].reshape(steps, -1).astype(np.int32))
        leaves = devices.compiled(_begin_epoch)(self.state)
        for _ in track(range(steps)):
            begun = time.perf_counter()
            leaves = self._step(leaves, self._fixed, order)
            if self._waits:
                leaves[-1].block_until_ready()
                self._waits = jax.device_count() > 1 or time.perf_counter() - begun > _QUICK_SECONDS
        new, tally = jax.tree.unflatten(self._tree, leaves)
        (sums, diverged_at), finite = jax.device_get(
            (tally, devices.compiled(_all_finite)(new.variables.params))
        )
        last = (self.epoch + 1) * steps
        if diverged_at:
            raise Diverged(f"the loss is not finite at step {diverged_at}", int(diverged_at))
        if not finite:
            raise Diverged(f"the weights are not finite after step {last}", last)
        means = dict(zip(("loss", "nll", "accuracy"), (sums / steps).tolist(), strict=True))
        metrics = {"epoch": self.epoch + 1, "step": last, "train": means}
        for name, (inputs, labels) in held_out.items():
            metrics[name] = evaluation.figures(self.class_scores(inputs, new), labels)
        self.state, self.epoch = new, self.epoch + 1
        return metrics | {"seconds": round(time.perf_counter() - start, 3)}

    def class_scores(self, inputs: np.ndarray, at: State | None = None) -> np.ndarray:
        at = at or self.state
        scores = self._scores(at.variables, inputs)
        if not np.isfinite(scores.max(-1)).all():
            raise Diverged(f"held-out logits are not finite after step {int(at.step)}", int(at.step))
        return scores

    def activation_sizes(self, inputs: np.ndarray) -> list[float]:
        return self._sizes(self.state.variables, self._prepare, devices.replicate(inputs)).tolist()


def _begin_epoch(good: State) -> list[Array]:
    """A copy, since a step overwrites its state."""
    tally = step.Tally(jnp.zeros(3, jnp.float32), jnp.zeros((), jnp.int32))
    return jax.tree.leaves(jax.tree.map(jnp.copy, (good, tally)))


def _all_finite(params: Any) -> Array:
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, jax.tree.leaves(params))])).all()
