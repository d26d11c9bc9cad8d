"""Put a task's model to inputs that it does not train on."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax.nn import with_hidden
from mpjax.training import state, step
from mpjax.training.devices import cpu, sharding, slots
from mpjax.training.evaluation import Splits
from mpjax.training.state import State, Variables, at_least_float32
from mpjax.training.task import Task


class Diverged(FloatingPointError):
    """Training met a NaN or an infinity. `step` counts from 1 over the whole run."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message, step)
        self.step = step

    def __str__(self) -> str:
        return self.args[0]


def score_splits(task: Task, state: State, splits: Splits) -> Splits:
    """Return each split's class scores and labels. Raise `Diverged` if anything is not finite."""
    last_step = int(state.step)
    _check_state(last_step, int(state.diverged_at), sharding.compiled(_all_finite)(state.variables.params))
    scored = {name: (class_scores(task, state.variables, x), labels) for name, (x, labels) in splits.items()}
    _check_scores(last_step, scored)
    return scored


def score_slots(tasks: Sequence[Task], states: State, splits: Sequence[Splits]) -> list[Splits | Diverged]:
    """Return what `score_splits` returns or raises for each slot. The states stay on their devices."""
    first, are_finite = tasks[0], slots.compiled(_all_finite)(states.variables.params)
    checks = slots.fetch((states.step, states.diverged_at, are_finite))
    prepare, to_scores = slots.stack([(task.prepare, task.to_scores) for task in tasks])
    score_batch = slots.compiled(_class_scores, first.scoring_graph, first.model_program)
    scores = {}
    for name in splits[0]:
        inputs, parts = [each[name][0] for each in splits], list[Array]()
        for start in range(0, max(map(len, inputs)), first.batch_size):
            batches = slots.stack([_batch(each, start, first.batch_size) for each in inputs])
            jax.block_until_ready(parts[-1:])  # so that at most two batches are on a device
            parts.append(score_batch(states.variables, prepare, to_scores, batches))
        scores[name] = np.concatenate(slots.fetch(parts), axis=1)

    def of_slot(slot: int) -> Splits | Diverged:
        scored = {name: (scores[name][slot, : len(y)], y) for name, (_, y) in splits[slot].items()}
        last_step, diverged_at, is_finite = (int(values[slot]) for values in checks)
        try:
            _check_state(last_step, diverged_at, is_finite)
            _check_scores(last_step, scored)
        except Diverged as error:
            return error
        return scored

    return list(map(of_slot, range(len(tasks))))


def class_scores(task: Task, variables: Variables, inputs: np.ndarray) -> np.ndarray:
    """Return `to_scores(model(prepare(inputs)))`, with at most two batches on the devices at a time."""
    piece = cpu.piece_size(task.model, (task.batch_size, *inputs.shape[1:]))
    size = min(task.batch_size, 2 * piece * jax.device_count())
    prepare, to_scores = sharding.replicate((task.prepare, task.to_scores))
    score_batch = sharding.compiled(_divided_class_scores, task.scoring_graph, task.model_program)
    scores: list[Any] = []
    for start in range(0, len(inputs), size):
        batch = sharding.replicate(_batch(inputs, start, size))
        scores.append(score_batch(variables, prepare, to_scores, batch))
        if len(scores) > 1:
            scores[-2].block_until_ready()
    return np.concatenate(scores)[: len(inputs)]


def activation_sizes(task: Task, variables: Variables, inputs: np.ndarray) -> list[float]:
    """Return the root mean square of each hidden output."""
    measure = sharding.compiled(_activation_sizes, task.scoring_graph, task.model_program)
    return measure(variables, task.prepare, sharding.replicate(inputs)).tolist()


def _batch(inputs: np.ndarray, start: int, size: int) -> np.ndarray:
    """The last batch is filled up, so that there is one shape to compile."""
    return inputs[np.minimum(np.arange(start, start + size), len(inputs) - 1)]


def _check_state(last_step: int, diverged_at: int, is_finite: Any) -> None:
    if diverged_at:
        raise Diverged(f"the loss is not finite at step {diverged_at}", diverged_at)
    if not is_finite:
        raise Diverged(f"the weights are not finite after step {last_step}", last_step)


def _check_scores(last_step: int, scored: Splits) -> None:
    if not all(np.isfinite(scores.max(-1)).all() for scores, _ in scored.values()):
        raise Diverged(f"held-out logits are not finite after step {last_step}", last_step)


def _divided_class_scores(*arguments: Any) -> Array:
    graph, program, variables, prepare, to_scores, inputs = arguments
    return _class_scores(graph, program, variables, prepare, to_scores, sharding.shard_batch(inputs))


# The argument that is not read is the task's `model_program`, by which edited code compiles afresh.
def _class_scores(
    graph: nnx.GraphDef, _: str, variables: Variables, prepare: Callable, to_scores: Callable, inputs: Array
) -> Array:
    logits = state.merge(graph, variables)(prepare(inputs))
    return step.scores_of_logits(to_scores, at_least_float32(logits))


def _activation_sizes(
    graph: nnx.GraphDef, _: str, variables: Variables, prepare: Callable, inputs: Array
) -> Array:
    hidden = with_hidden(state.merge(graph, variables), prepare(inputs))[1]
    return jnp.sqrt(jnp.array([jnp.mean(jnp.square(at_least_float32(output))) for output in hidden]))


def _all_finite(params: Any) -> Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
