"""A run as pure functions: `init` and `step`, and the class scores of a batch. The loop is the caller's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from mpjax.nn import with_hidden
from mpjax.training.baselines import cc
from mpjax.training.context import Context, Moment, called
from mpjax.training.state import State, Variables, merge, split


class Task(NamedTuple):
    """What is learnt, and how. Each part is a tree, so the numbers in it are traced and compile once."""

    prepare: Callable[[Array], Array]  # a batch of inputs, as the model takes it
    loss: Any  # a function of logits and labels; None for a module, whose graph the context holds
    readout: Callable[[Array], Array]  # logits to class scores
    optimizer: Any  # with optax's `init` and `update`
    penalty: Callable[[nnx.Module, list[Array]], Array] | None = None  # of the model and its hidden outputs
    augment: Callable[[Array, Array], Array] | None = None  # of a key and a batch of inputs
    context: Context | None = None  # for a loss that asks for more, or has state


Gradient = Callable[..., tuple[Any, Array]]  # as `gradient`

TRAINING_SCORES = ("loss", "nll", "accuracy")


def init(optimizer: Any, variables: Variables, objective: Variables | None = None) -> State:
    return State(variables, optimizer.init(_trained(variables, objective)), jnp.int32(0), objective)


def step(
    graph: nnx.GraphDef,
    gradient: Gradient,
    task: Task,
    key: Array,
    state: State,
    inputs: Array,
    labels: Array,
    chosen: Array,
) -> tuple[State, Array]:
    """The state after one batch, and the batch's `TRAINING_SCORES`. `key` is the same at every step."""
    if task.augment is not None:
        inputs = task.augment(jax.random.fold_in(key, state.step), inputs)
    model, params = merge(graph, state.variables), _trained(state.variables, state.objective)
    module = None if task.context is None else task.context.module(state.objective)
    more = () if task.context is None else (module, Moment(state.step, key, chosen))
    gradients, scores = gradient(task, model, task.prepare(inputs), labels, *more)
    update = optax.with_extra_args_support(task.optimizer).update
    updates, optimizer_state = update(gradients, state.optimizer, params, value=scores[0])
    params, objective = optax.apply_updates(params, updates), None
    if module is not None:
        params, objective = params[0], split(module)[1]._replace(params=params[1])
    return State(split(model)[1]._replace(params=params), optimizer_state, state.step + 1, objective), scores


def gradient(
    task: Task, model: nnx.Module, inputs: Array, labels: Array, module: Any = None, moment: Any = None
) -> tuple[Any, Array]:
    """The gradient, and the batch's `TRAINING_SCORES`. The other variables of model and `module` move on."""

    def objective(model: nnx.Module, module: Any) -> tuple[Array, Array]:
        logits, hidden = with_hidden(model, inputs)
        penalty = 0 if task.penalty is None else task.penalty(model, hidden)
        answers = {} if task.context is None else task.context.answers(moment, hidden)
        losses = called(task.loss if module is None else module, _widened(logits), labels, answers)
        return jnp.mean(losses) + penalty, _widened(logits)

    (loss, logits), gradients = nnx.value_and_grad(objective, argnums=(0, 1), has_aux=True)(model, module)
    scores = jnp.stack([loss, *_nll_and_accuracy(_scores(task.readout, logits), labels)])
    return gradients[0] if module is None else gradients, scores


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


def _trained(variables: Variables, objective: Variables | None) -> Any:
    """What the optimiser sees: the model's parameters, paired with the objective's if that is a module."""
    return variables.params if objective is None else (variables.params, objective.params)


def _nll_and_accuracy(scores: Array, labels: Array) -> tuple[Array, Array]:
    if labels.dtype == bool:  # sets
        return cc(scores, labels).mean(), jnp.take_along_axis(labels, scores.argmax(-1)[:, None], 1).mean()
    classes = classes_of(labels)
    nll = optax.softmax_cross_entropy_with_integer_labels(scores, classes).mean()
    return nll, jnp.mean(scores.argmax(-1) == classes)


def _scores(readout: Callable, logits: Array) -> Array:
    """A single score is the log-odds of class 1."""
    scores = readout(logits)
    return scores if scores.shape[-1] > 1 else jnp.pad(scores, [(0, 0), (1, 0)])


def _widened(values: Array) -> Array:
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))
