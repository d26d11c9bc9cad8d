"""The one training loop: for one task on all the devices, or for many side by side."""

import contextlib
import functools
import itertools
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
from mpjax.training.devices import cpu, sharding, slots
from mpjax.training.evaluation import Splits
from mpjax.training.parts.context import StepInfo
from mpjax.training.state import State
from mpjax.training.task import Task, has_convolutions

SNAPSHOT_SECONDS = 30
_SAVING_SHARE = 0.05  # of the time, at most. Large states are saved less often.
# In one call. The host has to come in between, to save and to hear Ctrl-C.
_MOST_STEPS, _MOST_CONVOLUTIONAL_STEPS, _MOST_ON_A_CPU = 256, 32, 8
_STEPS_BETWEEN_VOTES = 16  # on whether to save, among several processes; a vote waits for them all

Metrics = dict[str, Any]


class Pause(NamedTuple):
    """A moment between two calls of the compiled program."""

    step: int
    state: Callable[[], State]  # keeps it, at the cost of a copy; call it before the loop goes on


class _Batches(NamedTuple):
    """The examples of one call's steps, (steps, batch size). The inputs are on the devices already."""

    indices: Any
    rows: Any  # of the inputs
    labels: Any

    def first_step(self) -> "_Batches":
        return _Batches(*(values[0] for values in self))


def initial_state(task: Task) -> State:
    return sharding.compiled(step.init)(*sharding.replicate(_beginnings(task)))


def initial_states(tasks: Sequence[Task]) -> State:
    """Return the tasks' first states, each in its slot."""
    return slots.compiled(step.init)(*slots.stack(list(map(_beginnings, tasks))))


def loop(tasks: Sequence[Task], state: State, snapshots: Sequence[Path] = ()) -> Iterator[Pause]:
    """Train from this state to the last epoch, or until all the tasks have diverged. It ends at a pause.

    The state goes in and out of the program as a list of leaves, which costs the host far less than a tree.

    Args:
        tasks: one, which pauses after every epoch; or one for each slot, of one signature and one `Pool`.
        state: the task's, or those of all the slots at one step. It is left as it is.
        snapshots: files in which to save the first tasks' states on the way, for `read_snapshot`.
    """
    first, side_by_side = tasks[0], jnp.ndim(state.step) > 0
    leaves, structure = jax.tree.flatten(state)
    steps_done = int(slots.fetch(state.step)[0] if side_by_side else state.step)
    del state  # or it would stay in memory to the end
    constants = [jax.tree.leaves(task) for task in tasks]
    constants = slots.stack(constants) if side_by_side else sharding.replicate(constants[0])
    inputs, orders = sharding.replicate(first.examples[0]), [_order(task, steps_done) for task in tasks]
    slot_axes = 1 if side_by_side else 0
    leaf_types = [jax.ShapeDtypeStruct(leaf.shape[slot_axes:], leaf.dtype) for leaf in leaves]
    one_state = jax.tree.unflatten(structure, leaf_types)
    one_step = _next_batches(first, _order(first, 0), 1).first_step()
    program = _program(_types(one_state, first, inputs, one_step), side_by_side)
    are_lent = True  # to the caller. A call overwrites its leaves, so it then gets a copy.

    def keep() -> State:
        nonlocal are_lent
        are_lent = True
        return jax.tree.unflatten(structure, leaves)

    last_step = first.epochs * first.steps_per_epoch
    span = last_step if side_by_side else first.steps_per_epoch
    length, saver = _steps_in_a_call(span, program.most_steps), _Saver(snapshots, steps_done)
    diverged_before = False
    if steps_done >= last_step:
        yield Pause(steps_done, keep)
    while steps_done < last_step:
        count = min(length, span - steps_done % span)
        batches = [_next_batches(task, order, count) for task, order in zip(tasks, orders, strict=True)]
        if are_lent:
            leaves, are_lent = sharding.compiled(_copy, sharded=side_by_side)(leaves), False
        leaves, diverged = program.run(
            leaves, constants, inputs, slots.stack(batches) if side_by_side else batches[0]
        )
        steps_done += count
        # Reading a call's flag waits for that call to end, so where calls may queue it is read one late.
        have_diverged = bool(diverged if program.waits else diverged_before)
        diverged_before = diverged
        yield Pause(steps_done, keep)
        if have_diverged:
            return
        if steps_done < last_step and saver.is_due(steps_done):
            saver.save(leaves, side_by_side)


def epochs(
    task: Task, state: State, held_out: Splits, snapshots: Sequence[Path] = (), *, verbose: bool = False
) -> Iterator[tuple[State, Metrics]]:
    """Yield the state and the metrics after each of the task's remaining epochs.

    Raises:
        Diverged: the loss, the weights or the held-out logits are not finite.
    """
    pauses, steps = loop([task], state, snapshots), task.steps_per_epoch
    for epoch in range(int(state.step) // steps + 1, task.epochs + 1):
        started = time.perf_counter()
        with bar(verbose) as show:
            for pause in pauses:
                if pause.step == epoch * steps:
                    break
                show(description=f"Epoch {epoch}/{task.epochs}", completed=pause.step % steps, total=steps)
        state = pause.state()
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
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):  # it may be damaged
            return serialization.msgpack_restore(path.read_bytes())["leaves"]
        return []

    leaves, (like, structure) = processes.from_leader(read), jax.tree.flatten(start)
    if list(map(np.shape, leaves)) != list(map(np.shape, like)):
        return start
    saved = jax.tree.unflatten(structure, leaves)
    return sharding.replicate(saved) if saved.step > int(start.step) else start


class _Saver:
    """Writes snapshots, so seldom that it takes a small share of the time."""

    def __init__(self, paths: Sequence[Path], steps_done: int) -> None:
        self._paths, self._voted_at = paths, steps_done
        self._due = time.monotonic() + SNAPSHOT_SECONDS

    def is_due(self, steps_done: int) -> bool:
        has_just_voted = jax.process_count() > 1 and steps_done < self._voted_at + _STEPS_BETWEEN_VOTES
        if not self._paths or has_just_voted:
            return False
        self._voted_at = steps_done
        return processes.in_any_process(time.monotonic() > self._due)

    def save(self, leaves: list[Array], side_by_side: bool) -> None:
        jax.block_until_ready(leaves)
        started = time.monotonic()
        stacked = slots.fetch(leaves) if side_by_side else [x[None] for x in jax.device_get(leaves)]

        def write() -> None:
            for slot, path in enumerate(self._paths):
                own = [leaf[slot, ...] for leaf in stacked]
                records.replace(path, serialization.msgpack_serialize({"leaves": own}))

        processes.from_leader(write)
        self._due = started + max(SNAPSHOT_SECONDS, (time.monotonic() - started) / _SAVING_SHARE)


class _Program(NamedTuple):
    run: Callable[..., Any]  # returns the new leaves, and whether every task has diverged
    most_steps: int  # in one call
    waits: bool  # for each call to end before the next is made


@functools.lru_cache(maxsize=32)
def _program(argument_types: tuple[Any, tuple], side_by_side: bool) -> _Program:
    """Jit the step in a loop, for a state, a task, the inputs and one step's examples of these `_types`."""
    state_types, task_types, input_type, batch_types = jax.tree.unflatten(*argument_types)
    leaf_types, state_structure = jax.tree.flatten(state_types)
    constant_types, task_structure = jax.tree.flatten(task_types)
    is_divided = not side_by_side and sharding.mesh().size > 1

    @jax.jit
    def one_step(inputs: Array, constants: list[Array], leaves: list[Array], chosen: _Batches) -> list[Array]:
        state = jax.tree.unflatten(state_structure, leaves)
        task = jax.tree.unflatten(task_structure, constants)
        indices, rows, labels = sharding.shard_batch(chosen) if is_divided else chosen
        info = StepInfo(state.step, jax.random.wrap_key_data(task.key_data), indices)
        gradient = _data_parallel_gradient if is_divided else cpu.gradient_in_pieces
        return jax.tree.leaves(step.step(gradient, task, state, step.Batch(inputs[rows], labels, info)))

    def steps(inputs: Array, constants: list[Array], leaves: list[Array], batches: _Batches) -> list[Array]:
        take_step = functools.partial(one_step, inputs, constants)
        if len(batches.rows) == 1:
            return take_step(leaves, batches.first_step())
        return jax.lax.scan(lambda leaves, chosen: (take_step(leaves, chosen), None), leaves, batches)[0]

    def run_steps(leaves: list[Array], constants: list[Array], inputs: Array, batches: _Batches) -> Any:
        of_all_tasks = slots.in_each(steps, shared=1) if side_by_side else steps
        leaves = of_all_tasks(inputs, constants, leaves, batches)
        return leaves, jax.tree.unflatten(state_structure, leaves).diverged_at.all()

    is_cpu = jax.default_backend() == "cpu"
    traced = one_step.trace(input_type, constant_types, leaf_types, batch_types)
    most_steps = _MOST_STEPS
    if has_convolutions(traced.jaxpr):
        most_steps = _MOST_ON_A_CPU if is_cpu else _MOST_CONVOLUTIONAL_STEPS
    changes_types = _types(*traced.out_info) != _types(*leaf_types)  # which no loop can carry
    if changes_types or (is_cpu and cpu.is_slow_in_a_loop(traced.jaxpr)):
        most_steps = 1
    # On a CPU, queued calls would each hold their working memory, and several devices' could deadlock.
    waits = is_cpu and (most_steps < _MOST_STEPS or jax.device_count() > 1)
    return _Program(sharding.jit_in_place(run_steps, sharded=side_by_side), most_steps, waits)


def _steps_in_a_call(span: int, most: int) -> int:
    """Prefer a divisor of the span, unless it is very small: a shorter last call compiles apart."""
    divisor = max(count for count in range(1, most + 1) if span % count == 0)
    return divisor if divisor >= min(span, most // 8) else most


def _order(task: Task, first_step: int) -> Iterator[np.ndarray]:
    """Yield the indices of each step's examples, from that step on."""
    epoch, steps_into_epoch = divmod(first_step, task.steps_per_epoch)
    from_that_epoch = itertools.chain.from_iterable(map(task.order, itertools.count(epoch)))
    return itertools.islice(from_that_epoch, steps_into_epoch, None)


def _next_batches(task: Task, order: Iterator[np.ndarray], count: int) -> _Batches:
    indices, (_, labels) = np.array(list(itertools.islice(order, count))), task.examples
    return _Batches(indices, indices if task.rows is None else task.rows[indices], labels[indices])


def _data_parallel_gradient(task: Task, model: Any, loss_module: Any, batch: step.Batch) -> Any:
    inputs, labels = sharding.shard_batch((batch.inputs, batch.labels))
    return step.gradient(task, model, loss_module, step.Batch(inputs, labels, batch.step))


def _beginnings(task: Task) -> tuple:
    return task.optimizer, task.start, task.objective_start


def _types(*trees: Any) -> tuple[Any, tuple]:
    """Return the structure and the leaves' shapes and types, in a form that can be hashed."""
    leaves, structure = jax.tree.flatten(trees)
    return structure, tuple(jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)


def _copy(leaves: list[Array]) -> list[Array]:
    return [jnp.copy(leaf) for leaf in leaves]
