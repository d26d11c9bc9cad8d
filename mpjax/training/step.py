"""A run as pure functions: `init` and `step`, and the class scores of a batch. The loop is the caller's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from mpjax.nn import with_hidden
from mpjax.training.state import State, Variables, merge, split


class Task(NamedTuple):
    """What is learnt, and how. Each part is a tree, so the numbers in it are traced and compile once."""

    prepare: Callable[[Array], Array]  # a batch of inputs, as the model takes it
    loss: Callable[[Array, Array], Array]
    readout: Callable[[Array], Array]  # logits to class scores
    optimizer: Any  # with optax's `init` and `update`
    penalty: Callable[[nnx.Module, list[Array]], Array] | None = None  # of the model and its hidden outputs
    augment: Callable[[Array, Array], Array] | None = None  # of a key and a batch of inputs


Gradient = Callable[[Task, nnx.Module, Array, Array], tuple[Any, Array]]

TRAINING_SCORES = ("loss", "nll", "accuracy")


def init(optimizer: Any, variables: Variables) -> State:
    return State(variables, optimizer.init(variables.params), jnp.int32(0))


def step(
    graph: nnx.GraphDef,
    gradient: Gradient,
    task: Task,
    key: Array,
    state: State,
    inputs: Array,
    labels: Array,
) -> tuple[State, Array]:
    """The state after one batch, and the batch's `TRAINING_SCORES`. `key` is the same at every step."""
    if task.augment is not None:
        inputs = task.augment(jax.random.fold_in(key, state.step), inputs)
    model, params = merge(graph, state.variables), state.variables.params
    gradients, scores = gradient(task, model, task.prepare(inputs), labels)
    update = optax.with_extra_args_support(task.optimizer).update
    updates, optimizer_state = update(gradients, state.optimizer, params, value=scores[0])
    variables = split(model)[1]._replace(params=optax.apply_updates(params, updates))
    return State(variables, optimizer_state, state.step + 1), scores


def gradient(task: Task, model: nnx.Module, inputs: Array, labels: Array) -> tuple[Any, Array]:
    """The gradient, and the batch's `TRAINING_SCORES`. The model's other variables move on."""

    def objective(model: nnx.Module) -> tuple[Array, Array]:
        logits, hidden = with_hidden(model, inputs)
        penalty = 0 if task.penalty is None else task.penalty(model, hidden)
        return jnp.mean(task.loss(_widened(logits), labels)) + penalty, _widened(logits)

    (loss, logits), gradients = nnx.value_and_grad(objective, has_aux=True)(model)
    scores, classes = _scores(task.readout, logits), classes_of(labels)
    nll = optax.softmax_cross_entropy_with_integer_labels(scores, classes).mean()
    return gradients, jnp.stack([loss, nll, jnp.mean(scores.argmax(-1) == classes)])


def class_scores(
    graph: nnx.GraphDef, variables: Variables, prepare: Callable, readout: Callable, inputs: Array
) -> Array:
    return _scores(readout, _widened(merge(graph, variables)(prepare(inputs))))


def classes_of(labels: Any) -> Any:
    """The likeliest of probabilities. A single column is the chance of class 1."""
    if labels.ndim == 1:
        return labels
    return labels.argmax(-1) if labels.shape[1] > 1 else (labels[:, 0] > 0.5).astype(int)


def activation_sizes(graph: nnx.GraphDef, variables: Variables, prepare: Callable, inputs: Array) -> Array:
    """The root mean square of each hidden output."""
    _, hidden = with_hidden(merge(graph, variables), prepare(inputs))
    return jnp.sqrt(jnp.array([jnp.mean(jnp.square(_widened(output))) for output in hidden]))


def _scores(readout: Callable, logits: Array) -> Array:
    """A single score is the log-odds of class 1."""
    scores = readout(logits)
    return scores if scores.shape[-1] > 1 else jnp.pad(scores, [(0, 0), (1, 0)])


def _widened(values: Array) -> Array:
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))
