"""The one training loop: for one task on all the devices, or for many side by side under `vmap`."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization
from jax import Array

from mpjax._core import processes
from mpjax._runs import records
from mpjax.data.progress import bar
from mpjax.training import evaluation, scoring, step
from mpjax.training.devices import cpu, sharding
from mpjax.training.evaluation import Splits
from mpjax.training.parts.context import StepInfo
from mpjax.training.state import State
from mpjax.training.task import Task

SNAPSHOT_SECONDS = 30
_MOST_STEPS = 256  # in one call. The host has to come in between, to save and to hear Ctrl-C.
_CALLS_BETWEEN_VOTES = 16  # on whether to save, among several processes; a vote waits for them all

Metrics = dict[str, Any]


class Pause(NamedTuple):
    """A moment between two calls of the compiled program."""

    step: int
    states: Callable[[], list[State]]  # fetches them, at a cost; call it before the loop goes on


def initial_state(task: Task) -> State:
    optimizer, objective = sharding.replicate((task.optimizer, task.objective_start))
    return sharding.compiled(step.init)(optimizer, task.start, objective)


def loop(
    tasks: Sequence[Task], states: Sequence[State], snapshots: Sequence[Path] = (), *, room: int | None = None
) -> Iterator[Pause]:
    """Train from these states to the last epoch, or until all have diverged. Every epoch ends at a pause.

    The state goes in and out of the program as a list of leaves, which costs the host far less than a tree.

    Args:
        tasks: one; or several of one signature, whose states are at one step.
        states: they are left as they are.
        snapshots: files in which to save the first states on the way, for `read_snapshot`.
        room: if given, the tasks go side by side. It is how many sets of examples to leave room for, so that
            all the loops of a study share a program.
    """
    first, structure, side_by_side = tasks[0], jax.tree.structure(states[0]), room is not None
    place = _stack if side_by_side else lambda trees: sharding.replicate(trees[0])
    examples, offsets = _join_examples(tasks, room) if room is not None else (first.examples, [0])
    program = _program(_types(states[0], first, examples, first.order(0)), side_by_side)
    constants = place([jax.tree.leaves(task) for task in tasks])
    leaves, steps_done = place([jax.tree.leaves(each) for each in states]), int(states[0].step)
    del states  # or they would stay in memory to the end
    are_lent = True  # to the caller. A call overwrites its leaves, so it then gets a copy.

    def fetch() -> list[State]:
        nonlocal are_lent
        are_lent = not side_by_side
        by_task = _unstack(leaves, len(tasks)) if side_by_side else [leaves]
        return [jax.tree.unflatten(structure, each) for each in by_task]

    last_step, length = first.epochs * first.steps_per_epoch, math.gcd(program.length, steps_done)
    order, diverged_before, saved_at = None, False, time.monotonic()
    while steps_done < last_step:
        epoch, steps_into_epoch = divmod(steps_done, first.steps_per_epoch)
        if order is None or not steps_into_epoch:
            order = place([task.order(epoch) + offset for task, offset in zip(tasks, offsets, strict=True)])
        if are_lent:
            leaves, are_lent = sharding.compiled(_copy, sharded=side_by_side)(leaves), False
        leaves, diverged = program.run(leaves, constants, examples, order, length=length)
        steps_done += length
        # Reading a call's flag waits for that call to end, so where calls may queue it is read one late.
        have_diverged = bool(diverged if program.waits else diverged_before)
        diverged_before = diverged
        yield Pause(steps_done, fetch)
        if have_diverged:
            return
        if snapshots and steps_done < last_step and _is_time_to_save(saved_at, steps_done // length):
            _write_snapshots(snapshots, fetch())
            saved_at = time.monotonic()


def epochs(
    task: Task, state: State, held_out: Splits, snapshots: Sequence[Path] = (), *, verbose: bool = False
) -> Iterator[tuple[State, Metrics]]:
    """Yield the state and the metrics after each of the task's remaining epochs.

    Raises:
        Diverged: the loss, the weights or the held-out logits are not finite.
    """
    pauses, steps = loop([task], [state], snapshots), task.steps_per_epoch
    for epoch in range(int(state.step) // steps + 1, task.epochs + 1):
        started = time.perf_counter()
        with bar(verbose) as show:
            for pause in pauses:
                if pause.step == epoch * steps:
                    break
                show(description=f"Epoch {epoch}/{task.epochs}", completed=pause.step % steps, total=steps)
        (state,) = pause.states()
        scored = scoring.score_splits(task, state, held_out)
        metrics: Metrics = {"epoch": epoch, "step": pause.step}
        metrics["train"] = dict(
            zip(step.BATCH_METRICS, (np.asarray(state.sums) / steps).tolist(), strict=True)
        )
        metrics |= {name: evaluation.measure(scores, labels) for name, (scores, labels) in scored.items()}
        yield state, metrics | {"seconds": round(time.perf_counter() - started, 3)}


def read_snapshot(path: Path, start: State) -> State:
    """Return the state that was saved there; or `start`, if there is none that fits it and is further on."""

    def read() -> list[Any]:
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError):  # a damaged one costs only time
            return serialization.msgpack_restore(path.read_bytes())["leaves"]
        return []

    leaves, (like, structure) = processes.from_leader(read), jax.tree.flatten(start)
    if list(map(np.shape, leaves)) != list(map(np.shape, like)):
        return start
    saved = jax.tree.unflatten(structure, leaves)
    return sharding.replicate(saved) if saved.step > int(start.step) else start


def _is_time_to_save(saved_at: float, calls: int) -> bool:
    if jax.process_count() > 1 and calls % _CALLS_BETWEEN_VOTES:
        return False
    return processes.in_any_process(time.monotonic() - saved_at > SNAPSHOT_SECONDS)


def _write_snapshots(paths: Sequence[Path], states: list[State]) -> None:
    def write() -> None:
        for path, state in zip(paths, jax.device_get(states), strict=False):
            records.replace(path, serialization.msgpack_serialize({"leaves": jax.tree.leaves(state)}))

    processes.from_leader(write)


class _Program(NamedTuple):
    run: Callable[..., Any]  # returns the new leaves, and whether every task has diverged
    length: int  # the most steps that one call can take; it divides an epoch
    waits: bool  # for each call to end before the next is made


@functools.lru_cache(maxsize=32)
def _program(argument_types: tuple[Any, tuple], side_by_side: bool) -> _Program:
    """Jit the step in a loop, for arguments of these `_types`."""
    state_types, task_types, example_types, order_type = jax.tree.unflatten(*argument_types)
    leaf_types, state_structure = jax.tree.flatten(state_types)
    constant_types, task_structure = jax.tree.flatten(task_types)

    @jax.jit
    def one_step(leaves: list[Array], constants: list[Array], examples: Any, order: Array) -> list[Array]:
        state, task = (
            jax.tree.unflatten(state_structure, leaves),
            jax.tree.unflatten(task_structure, constants),
        )
        indices = order[state.step % len(order)]
        if not side_by_side:
            indices = sharding.shard_batch(indices)
        info = StepInfo(state.step, jax.random.wrap_key_data(task.key_data), indices)
        inputs, labels = (values[indices] for values in examples)
        gradient = step.gradient if side_by_side else _data_parallel_gradient
        return jax.tree.leaves(step.step(gradient, task, state, step.Batch(inputs, labels, info)))

    def run_steps(
        leaves: list[Array], constants: list[Array], examples: Any, order: Array, length: int
    ) -> Any:
        def steps(leaves: list[Array], *others: Any) -> list[Array]:
            if length == 1:
                return one_step(leaves, *others)
            return jax.lax.scan(lambda leaves, _: (one_step(leaves, *others), None), leaves, length=length)[0]

        of_all_tasks = jax.vmap(steps, in_axes=(0, 0, None, 0)) if side_by_side else steps
        leaves = of_all_tasks(leaves, constants, examples, order)
        return leaves, jax.tree.unflatten(state_structure, leaves).diverged_at.all()

    # Convolutions are very slow in a CPU's loops, and a loop cannot change the types of what it carries.
    traced = one_step.trace(leaf_types, constant_types, example_types, order_type)
    has_convolutions = "conv_general_dilated" in str(traced.jaxpr)
    can_loop = not has_convolutions and _types(*traced.out_info) == _types(*leaf_types)
    length = max(n for n in range(1, _MOST_STEPS + 1) if len(order_type) % n == 0) if can_loop else 1
    # On a CPU, queued steps would each hold their working memory, and several devices' could deadlock.
    waits = jax.default_backend() == "cpu" and (not can_loop or jax.device_count() > 1)
    return _Program(sharding.jit_in_place(run_steps, sharded=side_by_side), length, waits)


def _data_parallel_gradient(task: Task, model: Any, loss_module: Any, batch: step.Batch) -> Any:
    inputs, labels = sharding.shard_batch((batch.inputs, batch.labels))
    return cpu.gradient_in_pieces(task, model, loss_module, step.Batch(inputs, labels, batch.step))


def _stack(trees: list[Any]) -> Any:
    return sharding.shard(jax.tree.map(lambda *leaves: np.stack(leaves), *trees))


def _unstack(leaves: list[Array], count: int) -> list[list[Array]]:
    stacked = jax.device_get(sharding.compiled(_copy)(leaves))  # by way of every device
    return [sharding.replicate([leaf[index] for leaf in stacked]) for index in range(count)]


def _join_examples(tasks: Sequence[Task], room: int) -> tuple[Any, list[int]]:
    """Lay the tasks' distinct sets of examples end to end. Return them, and where each task's own begin."""
    distinct = {id(task.examples[0]): task.examples for task in tasks}
    offsets = [list(distinct).index(id(task.examples[0])) * len(task.examples[0]) for task in tasks]
    padding = [tasks[0].examples] * (room - len(distinct))
    return sharding.compiled(_concatenate)(*distinct.values(), *padding), offsets


def _types(*trees: Any) -> tuple[Any, tuple]:
    """Return the structure and the leaves' shapes and types, in a form that can be hashed."""
    leaves, structure = jax.tree.flatten(trees)
    return structure, tuple(jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)


def _copy(leaves: list[Array]) -> list[Array]:
    return [jnp.copy(leaf) for leaf in leaves]


def _concatenate(*examples: tuple[Array, Array]) -> Any:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *examples)
