"""Training as pure functions, `init` and `step`. The loop is the caller's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from mpjax.nn import with_hidden
from mpjax.training.parts.context import StepInfo
from mpjax.training.parts.objectives import cc
from mpjax.training.state import State, Variables, at_least_float32, merge, split
from mpjax.training.task import Task

BATCH_METRICS = ("loss", "nll", "accuracy")
LOSS = BATCH_METRICS.index("loss")


class Batch(NamedTuple):
    inputs: Array
    labels: Array
    step: StepInfo


def init(optimizer: Any, variables: Variables, objective: Variables | None) -> State:
    optimizer_state = optimizer.init(_trained_params(variables, objective))
    sums = jnp.zeros(len(BATCH_METRICS), jnp.float32)
    return State(variables, optimizer_state, jnp.int32(0), objective, sums, diverged_at=jnp.int32(0))


def step(compute_gradient: Callable, task: Task, state: State, batch: Batch) -> State:
    """Return the state after one batch. `compute_gradient` is like `gradient`."""
    inputs = batch.inputs
    if task.augment is not None:
        inputs = task.augment(jax.random.fold_in(batch.step.run_key, state.step), inputs)
    model, loss_module = merge(task.graph, state.variables), task.objective.module(state.objective)
    batch = batch._replace(inputs=task.prepare(inputs))
    gradients, metrics = compute_gradient(task, model, loss_module, batch)

    params = _trained_params(state.variables, state.objective)
    optimizer = optax.with_extra_args_support(task.optimizer)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, params, value=metrics[LOSS])
    params = optax.apply_updates(params, updates)

    loss_variables = None
    if loss_module is not None:
        params, loss_params = params
        loss_variables = _with_params(loss_module, loss_params)
    diverges_now = (state.diverged_at == 0) & ~jnp.isfinite(metrics[LOSS])
    return State(
        _with_params(model, params),
        optimizer_state,
        state.step + 1,
        loss_variables,
        sums=jnp.where(state.step % task.steps_per_epoch == 0, 0, state.sums) + metrics.astype(jnp.float32),
        diverged_at=jnp.where(diverges_now, state.step + 1, state.diverged_at),
    )


def gradient(task: Task, model: nnx.Module, loss_module: Any, batch: Batch) -> tuple[Any, Array]:
    """Return the gradient and the `BATCH_METRICS`. The modules' other variables are updated in place."""

    def total_loss(model: nnx.Module, loss_module: Any) -> tuple[Array, Array]:
        logits, hidden = with_hidden(model, batch.inputs)
        logits = at_least_float32(logits)
        penalty = 0 if task.penalty is None else task.penalty(model, hidden)
        losses = task.objective.losses(loss_module, logits, batch.labels, hidden, batch.step)
        return jnp.mean(losses) + penalty, logits

    differentiated = nnx.value_and_grad(total_loss, argnums=(0, 1), has_aux=True)
    (loss, logits), (of_model, of_loss) = differentiated(model, loss_module)
    nll, accuracy = _nll_and_accuracy(scores_of_logits(task.to_scores, logits), batch.labels)
    gradients = of_model if loss_module is None else (of_model, of_loss)
    return gradients, jnp.stack([loss, nll, accuracy])


def class_indices(labels: Any) -> Any:
    """Return labels as indices: of probabilities, the likeliest. One column is the chance of class 1."""
    if labels.ndim == 1:
        return labels
    return labels.argmax(-1) if labels.shape[1] > 1 else (labels[:, 0] > 0.5).astype(int)


def _trained_params(variables: Variables, objective: Variables | None) -> Any:
    """Return what the optimiser sees: the model's parameters, paired with the objective's if it has any."""
    return variables.params if objective is None else (variables.params, objective.params)


def _with_params(module: nnx.Module, params: Any) -> Variables:
    _, variables = split(module)
    return variables._replace(params=params)


def _nll_and_accuracy(scores: Array, labels: Array) -> tuple[Array, Array]:
    if labels.dtype == bool:  # candidate sets
        nll = cc(scores, labels).mean()
        return nll, jnp.take_along_axis(labels, scores.argmax(-1)[:, None], 1).mean()
    classes = class_indices(labels)
    nll = optax.softmax_cross_entropy_with_integer_labels(scores, classes).mean()
    return nll, jnp.mean(scores.argmax(-1) == classes)


def scores_of_logits(to_scores: Callable, logits: Array) -> Array:
    """Return `to_scores(logits)`. A single score is the log-odds of class 1, so class 0 gets a score of 0."""
    scores = to_scores(logits)
    return scores if scores.shape[-1] > 1 else jnp.pad(scores, [(0, 0), (1, 0)])
