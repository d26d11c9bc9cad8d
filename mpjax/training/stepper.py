"""Compile the step in a loop: for one run on all the devices, or for many side by side under `vmap`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax.training import step
from mpjax.training.devices import cpu, sharding
from mpjax.training.job import Job, run_key_data
from mpjax.training.parts.context import StepInfo
from mpjax.training.state import State

_MOST_STEPS = 256  # in one call. The host has to come in between, to save and to hear Ctrl-C.


class Totals(NamedTuple):
    """What is added up over steps. It stays on the device, so the host need not wait for a step."""

    sums: Any = np.zeros(len(step.BATCH_METRICS), np.float32)
    diverged_at: Any = np.int32(0)  # the first step, counted from 1, whose loss was not finite; or 0


class Progress(NamedTuple):
    state: State
    totals: Totals = Totals()


class Stepper:
    """Takes a job through its steps, or several of one signature side by side.

    The state goes in and out of the program as a list of leaves, which costs the host far less than a tree.
    """

    def __init__(self, jobs: list[Job], *, side_by_side: bool = False, problems: int = 1) -> None:
        """`problems` is how many sets of examples to leave room for, so that steppers share a program."""
        self._jobs, self._side_by_side = jobs, side_by_side
        first = jobs[0]
        constants = [(job.task, run_key_data(job.seed)) for job in jobs]
        self._constants = self._on_devices([jax.tree.leaves(each) for each in constants])
        self._examples, self._offsets = first.examples, [0]
        if side_by_side:
            self._examples, self._offsets = _join_examples(jobs, problems)
        starts = [Progress(job.initial_state()) for job in jobs]
        self._structure = jax.tree.structure(starts[0])
        argument_types = _types(starts[0], constants[0], self._examples, first.order(0))
        self._program = _program(first.network.graph, argument_types, side_by_side)
        self.length = self._program.length
        self.restore(starts, steps_done=0)

    def restore(self, starts: list[Progress], steps_done: int) -> None:
        """Go on from here. The arrays are copied, since a step overwrites its own."""
        leaves = self._on_devices([jax.tree.leaves(start) for start in starts])
        self._leaves = sharding.compiled(_copy, sharded=self._side_by_side)(leaves)
        self.steps_done, self.has_diverged = steps_done, False
        self._epoch: int | None = None
        self._last_call_diverged: Array | bool = False

    def advance(self) -> None:
        """Take `length` steps, which divides an epoch. `has_diverged` may lag by one call."""
        epoch = self.steps_done // self._jobs[0].steps_per_epoch
        if epoch != self._epoch:
            orders = [job.order(epoch) + start for job, start in zip(self._jobs, self._offsets, strict=True)]
            self._epoch, self._order = epoch, self._on_devices(orders)
        self._leaves, diverged = self._program.run(self._leaves, self._constants, self._examples, self._order)
        self.steps_done += self.length
        # Reading a call's flag waits for that call to end.
        self.has_diverged = bool(diverged if self._program.waits else self._last_call_diverged)
        self._last_call_diverged = diverged

    def results(self) -> list[Progress]:
        """Return each job's progress. It is valid until the next `advance`."""
        if not self._side_by_side:
            return [jax.tree.unflatten(self._structure, self._leaves)]
        stacked = jax.device_get(sharding.compiled(_copy)(self._leaves))
        by_job = [[leaf[index] for leaf in stacked] for index in range(len(self._jobs))]
        return [jax.tree.unflatten(self._structure, sharding.replicate(leaves)) for leaves in by_job]

    def _on_devices(self, trees: list[Any]) -> Any:
        """Put the one job's tree on every device, or stack the jobs' trees and shard them."""
        if not self._side_by_side:
            return sharding.replicate(trees[0])
        return sharding.shard(jax.tree.map(lambda *leaves: np.stack(leaves), *trees))


class _Program(NamedTuple):
    run: Callable[..., Any]  # returns the new leaves, and whether every job has diverged
    length: int  # the steps of one call
    waits: bool  # for each call to end before the next is made


@functools.lru_cache(maxsize=32)
def _program(graph: Any, argument_types: tuple[Any, tuple], side_by_side: bool) -> _Program:
    """Jit as many steps as one call can take, for arguments of these `_types`."""
    progress_types, constant_types, example_types, order_type = jax.tree.unflatten(*argument_types)
    leaf_types, progress_structure = jax.tree.flatten(progress_types)
    constant_leaf_types, constant_structure = jax.tree.flatten(constant_types)

    @jax.jit
    def one_step(leaves: list[Array], constants: list[Array], examples: Any, order: Array) -> list[Array]:
        state, totals = jax.tree.unflatten(progress_structure, leaves)
        task, key_data = jax.tree.unflatten(constant_structure, constants)
        indices = order[state.step % len(order)]
        if not side_by_side:
            indices = sharding.shard_batch(indices)
        info = StepInfo(state.step, jax.random.wrap_key_data(key_data), indices)
        inputs, labels = (values[indices] for values in examples)
        gradient = step.gradient if side_by_side else _data_parallel_gradient
        state, metrics = step.step(graph, gradient, task, state, step.Batch(inputs, labels, info))
        diverges_now = (totals.diverged_at == 0) & ~jnp.isfinite(metrics[step.LOSS])
        diverged_at = jnp.where(diverges_now, state.step, totals.diverged_at)
        sums = totals.sums + metrics.astype(jnp.float32)
        return jax.tree.leaves(Progress(state, Totals(sums, diverged_at)))

    # Convolutions are very slow in a CPU's loops, and a loop cannot change the types of what it carries.
    traced = one_step.trace(leaf_types, constant_leaf_types, example_types, order_type)
    has_convolutions = "conv_general_dilated" in str(traced.jaxpr)
    can_loop = not has_convolutions and _types(*traced.out_info) == _types(*leaf_types)
    length = 1
    if can_loop:
        length = max(n for n in range(1, _MOST_STEPS + 1) if len(order_type) % n == 0)

    def steps(leaves: list[Array], *others: Any) -> list[Array]:
        if length == 1:
            return one_step(leaves, *others)
        return jax.lax.scan(lambda leaves, _: (one_step(leaves, *others), None), leaves, length=length)[0]

    def run_steps(leaves: list[Array], constants: list[Array], examples: Any, order: Array) -> Any:
        of_all_jobs = jax.vmap(steps, in_axes=(0, 0, None, 0)) if side_by_side else steps
        leaves = of_all_jobs(leaves, constants, examples, order)
        return leaves, jax.tree.unflatten(progress_structure, leaves).totals.diverged_at.all()

    # On a CPU, queued steps would each hold their working memory, and several devices' could deadlock.
    waits = jax.default_backend() == "cpu" and (not can_loop or jax.device_count() > 1)
    return _Program(sharding.jit_in_place(run_steps, sharded=side_by_side), length, waits)


def _data_parallel_gradient(task: step.Task, model: Any, loss_module: Any, batch: step.Batch) -> Any:
    inputs, labels = sharding.shard_batch((batch.inputs, batch.labels))
    return cpu.gradient_in_pieces(task, model, loss_module, step.Batch(inputs, labels, batch.step))


def _join_examples(jobs: list[Job], room: int) -> tuple[Any, list[int]]:
    """Lay the jobs' distinct sets of examples end to end. Return them, and where each job's own begin."""
    distinct = {id(job.examples): job.examples for job in jobs}
    offsets = [list(distinct).index(id(job.examples)) * job.example_count for job in jobs]
    padding = [jobs[0].examples] * (room - len(distinct))
    return sharding.compiled(_concatenate)(*distinct.values(), *padding), offsets


def _types(*trees: Any) -> tuple[Any, tuple]:
    """Return the structure and the leaves' shapes and types, in a form that can be hashed."""
    leaves, structure = jax.tree.flatten(trees)
    return structure, tuple(jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)


def _copy(leaves: list[Array]) -> list[Array]:
    return [jnp.copy(leaf) for leaf in leaves]


def _concatenate(*examples: tuple[Array, Array]) -> Any:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *examples)
