"""Speed-ups that are only for a CPU. They change no result beyond rounding.

A whole batch's feature maps overflow the cache, and XLA asks the system afresh for their memory at every
step. So the batch is cut into pieces whose gradients are added up, one after another in the same memory.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.tree_util import Partial

from mpjax.nn import with_hidden
from mpjax.training import step
from mpjax.training.devices.cpu_layers import speed_up
from mpjax.training.parts.context import Objective
from mpjax.training.parts.models import Classifier, Convolution
from mpjax.training.parts.objectives import BUILT_IN, penalty
from mpjax.training.step import Batch
from mpjax.training.task import Task

_PIECE_VALUES = 2**19  # in a piece's largest feature map
_USUAL_AXES = "lhs_spec=(0, 3, 1, 2), rhs_spec=(3, 2, 0, 1), out_spec=(0, 3, 1, 2)"


def _is_built_in_on_cpu(model: Any) -> bool:
    return jax.default_backend() == "cpu" and type(model) is Classifier


def is_slow_in_a_loop(jaxpr: Any) -> bool:
    """Return whether a convolution's axes lie in another order than the fast layers' do."""
    text = str(jaxpr)
    return text.count("conv_general_dilated[") != text.count(_USUAL_AXES)


def piece_size(model: Any, batch_shape: tuple[int, ...]) -> int:
    """Return how many examples to take at a time: a divisor of the batch size."""
    batch_size = batch_shape[0]
    if not _is_built_in_on_cpu(model) or not len(model.stages):  # a user's model may need the whole batch
        return batch_size
    first = model.stages[0].layers[0]
    if not isinstance(first, Convolution) or first.norm:  # BatchNorm does need it
        return batch_size
    _, height, width, _ = batch_shape
    largest = max(1, _PIECE_VALUES // (height * width * first.conv.out_features))
    return max(size for size in range(1, min(largest, batch_size) + 1) if batch_size % size == 0)


class _Piece(NamedTuple):
    inputs: Array
    labels: Array
    dropout_masks: list[Array]
    objective: Objective | None = None  # in place of the task's


def gradient_in_pieces(task: Task, model: Any, loss_module: Any, batch: Batch) -> tuple[Any, Array]:
    """Return what `step.gradient` does, as a mean over pieces of the batch."""
    count = len(batch.inputs) // piece_size(model, batch.inputs.shape)
    if count == 1 or task.objective.run is not None:  # features and state are those of the whole batch
        has_own_penalty = task.penalty is not None and getattr(task.penalty, "func", None) is not penalty
        if _is_built_in_on_cpu(model) and not has_own_penalty:  # that may need derivatives of any kind
            speed_up(model)
        return step.gradient(task, model, loss_module, batch)

    whole = _Piece(batch.inputs, batch.labels, _dropout_masks(model, batch.inputs))
    pieces = jax.tree.map(lambda values: values.reshape(count, -1, *values.shape[1:]), whole)
    loss = task.objective.function
    if not _is_per_example(loss, model, batch.labels):
        # A first pass finds the whole batch's loss and its gradient in the logits, which each piece follows.
        logits = jax.lax.map(lambda piece: _model_for_piece(model, piece)(piece.inputs), pieces)
        value, logit_gradients = jax.value_and_grad(
            lambda logits: loss(jax.lax.collapse(logits, 0, 2), batch.labels).mean()
        )(logits)
        linearized = Partial(_linear_loss, jnp.full(count, value), count * logit_gradients)
        pieces = pieces._replace(objective=Objective(linearized))

    def add_piece(total: Any, piece: _Piece) -> tuple[Any, None]:
        piece_task = task.replace(objective=piece.objective or task.objective)
        piece_batch = Batch(piece.inputs, piece.labels, batch.step)
        share = step.gradient(piece_task, _model_for_piece(model, piece), None, piece_batch)
        return jax.tree.map(lambda a, b: a + (b / count).astype(a.dtype), total, share), None

    zeros = jax.tree.map(jnp.zeros_like, (nnx.state(model, nnx.Param), jnp.zeros(len(step.BATCH_METRICS))))
    total, _ = jax.lax.scan(add_piece, zeros, pieces)
    return total


def _is_per_example(loss: Any, model: Classifier, labels: Array) -> bool:
    """Only a built-in objective with one value an example is known not to read the rest of the batch."""
    logits = jnp.zeros((len(labels), model.head.out_features))
    return loss.func in BUILT_IN.values() and jax.eval_shape(loss, logits, labels).ndim == 1


def _linear_loss(value: Array, gradient: Array, logits: Array, _: Array) -> Array:
    """Return a loss that has this value and this gradient at the logits."""
    return value + jnp.vdot(gradient, logits - jax.lax.stop_gradient(logits))


def _dropout_masks(model: Classifier, inputs: Array) -> list[Array]:
    """Draw the masks for the whole batch, so that they do not depend on how it is cut."""
    if model.dropout is None:
        return []
    _, hidden = jax.eval_shape(lambda: with_hidden(nnx.clone(model), inputs))
    return [model.dropout(jnp.ones(output.shape)) for output in hidden]


def _model_for_piece(model: Classifier, piece: _Piece) -> Classifier:
    """Return a copy of the model with fast convolutions, whose dropout applies the piece's masks in turn."""
    model, remaining = nnx.clone(model), iter(piece.dropout_masks)

    def apply_next_mask(maps: Array) -> Array:
        return maps * next(remaining).astype(maps.dtype)

    model.dropout = nnx.static(apply_next_mask if piece.dropout_masks else None)
    speed_up(model)
    return model
