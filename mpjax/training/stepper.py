"""The step, compiled in a loop: for one run on all the devices, or for many side by side under `vmap`."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax.training import _cpu, devices, step
from mpjax.training.network import Network
from mpjax.training.state import State, Variables

_MOST_STEPS = 256  # in one call. The host has to come in between, to save and to hear Ctrl-C.


class Job(NamedTuple):
    """One run, ready to start."""

    network: Network
    task: step.Task
    examples: tuple[Array, Array]  # the inputs and the labels to train on, on the devices
    batch_size: int  # at most their number
    seed: int
    objective: Variables | None = None  # the first variables of a loss that is a module

    @property
    def steps_per_epoch(self) -> int:
        return len(self.examples[1]) // self.batch_size

    @property
    def form(self) -> Hashable:
        """What jobs have in common that can go side by side."""
        arrays, tree = jax.tree.flatten((self.network.variables, self.task, self.examples, self.objective))
        return self.network.graph, tree, tuple(map(np.shape, arrays)), self.batch_size

    def start(self) -> State:
        optimizer, objective = devices.replicate((self.task.optimizer, self.objective))
        return devices.compiled(step.init)(optimizer, self.network.variables, objective)

    def key_data(self) -> np.ndarray:
        """Augmentation's key. It is not `nnx.Rngs(seed)`'s, which is likely to have drawn the weights."""
        return _key_data(self.seed)

    def order(self, epoch: int) -> np.ndarray:
        """The examples of each step in the epoch, (steps, batch size)."""
        shuffled = np.random.default_rng([self.seed, epoch]).permutation(len(self.examples[1]))
        return (
            shuffled[: self.steps_per_epoch * self.batch_size].reshape(-1, self.batch_size).astype(np.int32)
        )

    def class_scores(self, state: State, inputs: np.ndarray) -> np.ndarray:
        functions = self.task.prepare, self.task.readout
        return self.network.class_scores(state.variables, *functions, inputs, self.batch_size)


class Tally(NamedTuple):
    """Running figures. They stay on the device, so the host need not wait for a step."""

    sums: Any  # of the batches' `TRAINING_SCORES`
    diverged_at: Any  # the first step, counted from 1, whose loss was not finite; or 0


class Stepper:
    """Takes a job, or several of one form side by side, through their steps.

    The state goes in and out of the program as a list of leaves, which costs the host far less than a tree.
    """

    def __init__(self, jobs: list[Job], *, side_by_side: bool = False, problems: int = 1) -> None:
        """`problems` is how many sets of examples to leave room for, so that all batches share a program."""
        self._jobs, self._side_by_side, first = jobs, side_by_side, jobs[0]
        self._fixed = self._together([jax.tree.leaves((job.task, job.key_data())) for job in jobs])
        # Jobs share their data, so it is laid end to end, and each job's order is moved to its own part.
        parts = {id(job.examples): job.examples for job in jobs}
        self._offsets = [list(parts).index(id(job.examples)) * len(job.examples[1]) for job in jobs]
        self._examples = first.examples
        if side_by_side:
            filling = [first.examples] * (problems - len(parts))
            self._examples = devices.compiled(_end_to_end)(*parts.values(), *filling)
        starts = [job.start() for job in jobs]
        arguments = (starts[0], _empty_tally()), (first.task, first.key_data()), self._examples
        self._tree = jax.tree.structure(arguments[0])
        self._program = _program(first.network.graph, _types(*arguments, first.order(0)), side_by_side)
        self.length = self._program.length
        self.restore(starts, 0)

    def restore(self, states: list[State], steps_done: int, tallies: list[Tally] | None = None) -> None:
        """Go on from these states. They are copied, since a step overwrites its own."""
        pairs = zip(states, tallies or [_empty_tally()] * len(states), strict=True)
        leaves = self._together([jax.tree.leaves(pair) for pair in pairs])
        self._leaves = devices.compiled(_copied, divide=self._side_by_side)(leaves)
        self.steps_done = steps_done
        self._epoch, self._latest = -1, None
        self.has_diverged = False

    def advance(self) -> None:
        """Take `length` steps, which divides an epoch. `has_diverged` may follow one call behind."""
        epoch = self.steps_done // self._jobs[0].steps_per_epoch
        if epoch != self._epoch:
            orders = [
                job.order(epoch) + offset for job, offset in zip(self._jobs, self._offsets, strict=True)
            ]
            self._epoch, self._order = epoch, self._together(orders)
        earlier = self._latest
        self._leaves, self._latest = self._program.run(self._leaves, self._fixed, self._examples, self._order)
        self.steps_done += self.length
        awaited = self._latest if self._program.waits else earlier
        self.has_diverged = awaited is not None and bool(awaited)

    def results(self) -> list[tuple[State, Tally]]:
        """Each job's state and tally. They are valid until the next `advance`."""
        if not self._side_by_side:
            return [jax.tree.unflatten(self._tree, self._leaves)]
        leaves = jax.device_get(devices.compiled(_copied)(self._leaves))
        lanes = ([leaf[index] for leaf in leaves] for index in range(len(self._jobs)))
        return [jax.tree.unflatten(self._tree, devices.replicate(lane)) for lane in lanes]

    def _together(self, trees: list[Any]) -> Any:
        """The one job's tree on every device, or the jobs' trees stacked and divided among the devices."""
        if not self._side_by_side:
            return devices.replicate(trees[0])
        return devices.divide(jax.tree.map(lambda *leaves: np.stack(leaves), *trees))


class _Program(NamedTuple):
    run: Callable[..., Any]  # gives the new leaves, and whether every job has diverged
    length: int  # the steps of one call
    waits: bool  # for each call to end before the next is made


@functools.lru_cache(maxsize=32)
def _program(graph: Any, types: tuple[Any, tuple], side_by_side: bool) -> _Program:
    state_and_tally, task_and_key, example_types, order_type = jax.tree.unflatten(*types)
    changing_types, changing_tree = jax.tree.flatten(state_and_tally)
    fixed_types, fixed_tree = jax.tree.flatten(task_and_key)

    @jax.jit
    def one_step(changing: list[Array], fixed: list[Array], examples: Any, order: Array) -> list[Array]:
        state, tally = jax.tree.unflatten(changing_tree, changing)
        task, key_data = jax.tree.unflatten(fixed_tree, fixed)
        chosen = order[state.step % len(order)]
        gradient: step.Gradient = step.gradient
        if not side_by_side:
            chosen, gradient = devices.divided(chosen), devices.data_parallel(_cpu.in_pieces(step.gradient))
        key = jax.random.wrap_key_data(key_data)
        inputs, labels = (values[chosen] for values in examples)
        state, scores = step.step(graph, gradient, task, key, state, inputs, labels, chosen)
        diverges = (tally.diverged_at == 0) & ~jnp.isfinite(scores[0])
        diverged_at = jnp.where(diverges, state.step, tally.diverged_at)
        return jax.tree.leaves((state, Tally(tally.sums + scores.astype(jnp.float32), diverged_at)))

    # Convolutions are very slow in a CPU's loops, and a loop cannot change the types of what it carries.
    traced = one_step.trace(changing_types, fixed_types, example_types, order_type)
    has_convolutions = "conv_general_dilated" in str(traced.jaxpr)
    keeps_its_types = _types(*traced.out_info) == _types(*changing_types)
    loops = keeps_its_types and not has_convolutions
    length = 1
    if loops:
        length = max(n for n in range(1, _MOST_STEPS + 1) if len(order_type) % n == 0)

    def steps(changing: list[Array], *others: Any) -> list[Array]:
        if length == 1:
            return one_step(changing, *others)
        return jax.lax.scan(lambda leaves, _: (one_step(leaves, *others), None), changing, length=length)[0]

    def run_steps(*arguments: Any) -> tuple[list[Array], Array]:
        leaves = (jax.vmap(steps, (0, 0, None, 0)) if side_by_side else steps)(*arguments)
        _, tally = jax.tree.unflatten(changing_tree, leaves)
        return leaves, tally.diverged_at.all()

    # On a CPU, queued steps would each hold their working memory, and several devices' could deadlock.
    waits = jax.default_backend() == "cpu" and (not loops or jax.device_count() > 1)
    return _Program(devices.jit_in_place(run_steps, divide=side_by_side), length, waits)


def _types(*trees: Any) -> tuple[Any, tuple]:
    leaves, tree = jax.tree.flatten(trees)
    return tree, tuple(jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)


def _empty_tally() -> Tally:
    return Tally(np.zeros(len(step.TRAINING_SCORES), np.float32), np.int32(0))


@functools.lru_cache(maxsize=32)
def _key_data(seed: int) -> np.ndarray:
    return np.asarray(jax.random.key_data(jax.random.key(np.random.default_rng(seed).integers(2**31))))


def _copied(leaves: list[Array]) -> list[Array]:
    return [jnp.copy(leaf) for leaf in leaves]


def _end_to_end(*examples: tuple[Array, Array]) -> Any:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *examples)
