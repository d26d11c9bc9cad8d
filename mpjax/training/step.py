"""The pure functions that are compiled: one training step, and one batch of class scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from mpjax.training import devices
from mpjax.training.images import flip_and_crop, to_inputs


class Program(NamedTuple):
    """What a step is compiled for."""

    graph: nnx.GraphDef
    optimizer: optax.GradientTransformation
    augment: bool


class Task(NamedTuple):
    """What every step of an epoch reads. The functions are pytrees, so the numbers in them are traced."""

    images: Array
    labels: Array
    key_data: Array
    forward: Callable[[Any, Array], tuple[Array, Array | float]]  # to logits, and a penalty
    loss: Callable[[Array, Array], Array]
    readout: Callable[[Array], Array]


class Tally(NamedTuple):
    """An epoch's running figures. They stay on the device, so the host need not wait for a step."""

    sums: Array  # of the batches' loss, NLL and accuracy
    diverged_at: Array  # the first step, counted from 1, whose loss was not finite; or 0


class State(NamedTuple):
    params: Any
    rest: Any  # the model's other variables: batch statistics and random streams
    optimizer_state: Any
    step: Array
    tally: Tally


def call_model(model: Any, images: Array) -> tuple[Array, float]:
    return model(images), 0.0


def train_step(program: Program, state: State, task: Task, order: Array) -> State:
    """`order` is (steps, batch size): the examples of each step in this epoch."""
    chosen = devices.divided(order[state.step % len(order)])
    images, labels = task.images[chosen], task.labels[chosen]
    if program.augment:
        images = flip_and_crop(jax.random.fold_in(jax.random.wrap_key_data(task.key_data), state.step), images)

    def objective(params: Any) -> tuple[Array, tuple[Array, Any]]:
        model = merge(program.graph, params, state.rest)
        logits, penalty = task.forward(model, devices.divided(to_inputs(images)))
        logits = logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
        return jnp.mean(task.loss(logits, labels)) + penalty, (logits, split(model)[2])

    (loss, (logits, rest)), gradients = jax.value_and_grad(objective, has_aux=True)(state.params)
    optimizer = optax.with_extra_args_support(program.optimizer)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer_state, state.params, value=loss)
    tally = _count(state.tally, state.step + 1, loss, task.readout(logits), labels)
    return State(optax.apply_updates(state.params, updates), rest, optimizer_state, state.step + 1, tally)


def score_batch(graph: nnx.GraphDef, variables: Any, readout: Callable[[Array], Array], images: Array) -> Array:
    logits = merge(graph, *variables)(devices.divided(to_inputs(images)))
    return readout(logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))


def split(model: nnx.Module) -> tuple[nnx.GraphDef, Any, Any]:
    """The graph, the parameters, and the rest as plain arrays. What the model has sown is dropped."""
    nnx.pop(model, nnx.Intermediate)
    graph, params, rest = nnx.split(model, nnx.Param, ...)
    return graph, params, jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, rest)


def merge(graph: nnx.GraphDef, params: Any, rest: Any) -> Any:
    return nnx.merge(graph, params, with_keys(rest), copy=True)


def with_keys(rest: Any) -> Any:
    """Undo `split`'s conversion of random keys."""

    def restore(_: Any, variable: Any) -> Any:
        return jax.tree.map(jax.random.wrap_key_data, variable) if isinstance(variable, nnx.RngKey) else variable

    return nnx.map_state(restore, rest)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _count(tally: Tally, step: Array, loss: Array, scores: Array, labels: Array) -> Tally:
    labels = labels if labels.ndim == 1 else labels.argmax(-1)
    nll = optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()
    sums = tally.sums + jnp.stack([loss, nll, jnp.mean(scores.argmax(-1) == labels)]).astype(tally.sums.dtype)
    return Tally(sums, jnp.where((tally.diverged_at == 0) & ~jnp.isfinite(loss), step, tally.diverged_at))
