"""The pure functions that are compiled: one training step, and one batch of class scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from mpjax.nn import with_hidden
from mpjax.training import _cpu, devices
from mpjax.training.state import State, Variables, merge, split


class Task(NamedTuple):
    """What is learnt. The functions are `jax.tree_util.Partial`s, so the numbers in them are traced."""

    inputs: Any
    labels: Any
    prepare: Callable[[Array], Array]  # a batch of inputs, as the model takes it
    loss: Callable[[Array, Array], Array]
    readout: Callable[[Array], Array]  # logits to class scores
    penalty: Callable[[nnx.Module, list[Array]], Array] | None = None  # of the model and its hidden outputs
    augment: Callable[[Array, Array], Array] | None = None  # of a key and a batch of inputs


class Tally(NamedTuple):
    """An epoch's running figures. They stay on the device, so the host need not wait for a step."""

    sums: Any  # of the batches' loss, NLL and accuracy
    diverged_at: Any  # the first step, counted from 1, whose loss was not finite; or 0


def train_step(
    graph: nnx.GraphDef,
    optimizer: optax.GradientTransformation,
    trees: tuple[Any, Any],
    changing: list[Array],
    fixed: list[Array],
    order: Array,
) -> list[Array]:
    """`order` is (steps, batch size): the examples of each step in this epoch.

    The state goes in and out as a list of leaves, which costs the host a tenth of what a tree does.
    """
    (state, tally), (task, key_data) = map(jax.tree.unflatten, trees, (changing, fixed))
    chosen = devices.divided(order[state.step % len(order)])
    inputs, labels = task.inputs[chosen], task.labels[chosen]
    if task.augment is not None:
        inputs = task.augment(jax.random.fold_in(jax.random.wrap_key_data(key_data), state.step), inputs)
    model, params = merge(graph, state.variables), state.variables.params
    gradients, figures = _cpu.in_pieces(_gradient)(
        task, model, *devices.divided((task.prepare(inputs), labels))
    )

    loss, step = figures[0], state.step + 1
    update = optax.with_extra_args_support(optimizer).update
    updates, optimizer_state = update(gradients, state.optimizer, params, value=loss)
    variables = Variables(optax.apply_updates(params, updates), split(model)[1].rest)
    diverged_at = jnp.where((tally.diverged_at == 0) & ~jnp.isfinite(loss), step, tally.diverged_at)
    tally = Tally(tally.sums + figures.astype(tally.sums.dtype), diverged_at)
    return jax.tree.leaves((State(variables, optimizer_state, step), tally))


def _gradient(task: Task, model: nnx.Module, inputs: Array, labels: Array) -> tuple[Any, Array]:
    """The gradient, and the mean loss, NLL and accuracy. The model's other variables move on."""

    def objective(model: nnx.Module) -> tuple[Array, Array]:
        logits, hidden = with_hidden(model, inputs)
        penalty = 0 if task.penalty is None else task.penalty(model, hidden)
        return jnp.mean(task.loss(_widened(logits), labels)) + penalty, _widened(logits)

    (loss, logits), gradients = nnx.value_and_grad(objective, has_aux=True)(model)
    scores, classes = _scores(task.readout, logits), classes_of(labels)
    nll = optax.softmax_cross_entropy_with_integer_labels(scores, classes).mean()
    return gradients, jnp.stack([loss, nll, jnp.mean(scores.argmax(-1) == classes)])


def score_batch(
    graph: nnx.GraphDef, variables: Variables, prepare: Callable, readout: Callable, inputs: Array
) -> Array:
    return _scores(readout, _widened(merge(graph, variables)(devices.divided(prepare(inputs)))))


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
