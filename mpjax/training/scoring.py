"""Put a task's model to inputs that it does not train on."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax.nn import with_hidden
from mpjax.training import state, step
from mpjax.training.devices import cpu, sharding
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
    last_step, diverged_at = int(state.step), int(state.diverged_at)
    if diverged_at:
        raise Diverged(f"the loss is not finite at step {diverged_at}", diverged_at)
    if not sharding.compiled(_all_finite)(state.variables.params):
        raise Diverged(f"the weights are not finite after step {last_step}", last_step)
    scored = {}
    for name, (inputs, labels) in splits.items():
        scores = class_scores(task, state.variables, inputs)
        if not np.isfinite(scores.max(-1)).all():
            raise Diverged(f"held-out logits are not finite after step {last_step}", last_step)
        scored[name] = scores, labels
    return scored


def class_scores(task: Task, variables: Variables, inputs: np.ndarray) -> np.ndarray:
    """Return `to_scores(model(prepare(inputs)))`, with at most two batches on the devices at a time."""
    size = min(task.batch_size, 2 * cpu.piece_size(task.model, (task.batch_size, *inputs.shape[1:])))
    prepare, to_scores = sharding.replicate((task.prepare, task.to_scores))
    score_batch = sharding.compiled(_class_scores, task.scoring_graph, task.model_program)
    scores: list[Any] = []
    for start in range(0, len(inputs), size):
        # The last batch is filled up, so that there is one shape to compile.
        batch = inputs[np.minimum(np.arange(start, start + size), len(inputs) - 1)]
        scores.append(score_batch(variables, prepare, to_scores, sharding.replicate(batch)))
        if len(scores) > 1:
            scores[-2].block_until_ready()
    return np.concatenate(scores)[: len(inputs)]


def activation_sizes(task: Task, variables: Variables, inputs: np.ndarray) -> list[float]:
    """Return the root mean square of each hidden output."""
    measure = sharding.compiled(_activation_sizes, task.scoring_graph, task.model_program)
    return measure(variables, task.prepare, sharding.replicate(inputs)).tolist()


# The argument that is not read is the task's `model_program`, by which edited code compiles afresh.
def _class_scores(
    graph: nnx.GraphDef, _: str, variables: Variables, prepare: Callable, to_scores: Callable, inputs: Array
) -> Array:
    logits = state.merge(graph, variables)(prepare(sharding.shard_batch(inputs)))
    return step.scores_of_logits(to_scores, at_least_float32(logits))


def _activation_sizes(
    graph: nnx.GraphDef, _: str, variables: Variables, prepare: Callable, inputs: Array
) -> Array:
    hidden = with_hidden(state.merge(graph, variables), prepare(inputs))[1]
    return jnp.sqrt(jnp.array([jnp.mean(jnp.square(at_least_float32(output))) for output in hidden]))


def _all_finite(params: Any) -> Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
