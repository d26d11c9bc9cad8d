"""The pure functions that are compiled: one training step, and one batch of class scores."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from mpjax.training import _cpu, devices
from mpjax.training.images import flip_and_crop, to_inputs
from mpjax.training.models import Classifier

HostOrDevice = Any  # a NumPy array between epochs, and a JAX array within one


class Program(NamedTuple):
    """What a step is compiled for."""

    graph: nnx.GraphDef
    optimizer: optax.GradientTransformation
    augment: bool
    piece_size: int


class Task(NamedTuple):
    """What every step of an epoch reads. The functions are pytrees, so the numbers in them are traced."""

    images: HostOrDevice
    labels: HostOrDevice
    key_data: Array
    penalty: Callable[[nnx.Module, list[Array]], Array] | None  # of the model and any stages' outputs
    loss: Callable[[Array, Array], Array]
    readout: Callable[[Array], Array]


class Tally(NamedTuple):
    """An epoch's running figures. They stay on the device, so the host need not wait for a step."""

    sums: HostOrDevice  # of the batches' loss, NLL and accuracy
    diverged_at: HostOrDevice  # the first step, counted from 1, whose loss was not finite; or 0


class State(NamedTuple):
    params: Any
    rest: Any  # the model's other variables: batch statistics and random streams
    optimizer_state: Any
    step: HostOrDevice
    tally: Tally


def train_step(program: Program, state: State, task: Task, order: Array) -> State:
    """`order` is (steps, batch size): the examples of each step in this epoch."""
    chosen = devices.divided(order[state.step % len(order)])
    images, labels = task.images[chosen], task.labels[chosen]
    if program.augment:
        images = flip_and_crop(
            jax.random.fold_in(jax.random.wrap_key_data(task.key_data), state.step), images
        )
    model = merge(program.graph, state.params, state.rest)
    masks = model.dropout_masks(len(images)) if isinstance(model, Classifier) else []
    differentiate = functools.partial(_differentiate, task, *split(model))
    batches = devices.divided((to_inputs(images), labels, *masks))
    (gradients, figures), rest = _cpu.mean_in_pieces(differentiate, program.piece_size, *batches)

    loss, step, (sums, diverged_at) = figures[0], state.step + 1, state.tally
    optimizer = optax.with_extra_args_support(program.optimizer)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer_state, state.params, value=loss)
    diverged_at = jnp.where((diverged_at == 0) & ~jnp.isfinite(loss), step, diverged_at)
    tally = Tally(sums + figures.astype(sums.dtype), diverged_at)
    return State(optax.apply_updates(state.params, updates), rest, optimizer_state, step, tally)


def _differentiate(
    task: Task, graph: nnx.GraphDef, params: Any, rest: Any, images: Array, labels: Array, *masks: Array
) -> tuple[tuple[Any, Array], Any]:
    """The gradient and the mean loss, NLL and accuracy; and the model's other variables afterwards."""

    def objective(params: Any) -> tuple[Array, tuple[Array, Any]]:
        model = merge(graph, params, rest)
        built_in = isinstance(model, Classifier)
        logits, stages = model.logits_and_stages(images, *masks) if built_in else (model(images), [])
        penalty = 0 if task.penalty is None else task.penalty(model, stages)
        return jnp.mean(task.loss(_widened(logits), labels)) + penalty, (_widened(logits), split(model)[2])

    (loss, (logits, new_rest)), gradients = jax.value_and_grad(objective, has_aux=True)(params)
    scores, classes = task.readout(logits), labels if labels.ndim == 1 else labels.argmax(-1)
    nll = optax.softmax_cross_entropy_with_integer_labels(scores, classes).mean()
    return (gradients, jnp.stack([loss, nll, jnp.mean(scores.argmax(-1) == classes)])), new_rest


def score_batch(
    graph: nnx.GraphDef, variables: Any, readout: Callable[[Array], Array], images: Array
) -> Array:
    return readout(_widened(merge(graph, *variables)(devices.divided(to_inputs(images)))))


def split(model: nnx.Module) -> tuple[nnx.GraphDef, Any, Any]:
    """The graph, the parameters, and the rest as plain arrays. What the model has sown is dropped."""
    nnx.pop(model, nnx.Intermediate)
    graph, params, rest = nnx.split(model, nnx.Param, ...)  # type: ignore[misc]
    return (
        graph,
        params,
        jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, rest),
    )


def merge(graph: nnx.GraphDef, params: Any, rest: Any) -> Any:
    return nnx.merge(graph, params, with_keys(rest), copy=True)


def with_keys(rest: Any) -> Any:
    """Undo `split`'s conversion of random keys."""

    def restore(_: Any, variable: Any) -> Any:
        return (
            jax.tree.map(jax.random.wrap_key_data, variable) if isinstance(variable, nnx.RngKey) else variable
        )

    return nnx.map_state(restore, rest)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _widened(logits: Array) -> Array:
    return logits.astype(jnp.promote_types(logits.dtype, jnp.float32))
