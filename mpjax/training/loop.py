"""The training loop, for any NNX model."""

import numbers
import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from jax.tree_util import Partial

from mpjax._core.door import ArrayLike
from mpjax.errors import InputError
from mpjax.training import devices, evaluation, models, step
from mpjax.training.images import to_inputs

Model = TypeVar("Model", bound=nnx.Module)
Metrics = dict[str, Any]


class Diverged(FloatingPointError):
    """Training met a NaN or an infinity. `step` counts from 1 over the whole run."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message, step)
        self.step = step

    def __str__(self) -> str:
        return self.args[0]


def fit(
    model: Model,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    loss: Callable[[Array, Array], Array],
    optimizer: optax.GradientTransformation,
    epochs: int,
    batch_size: int = 128,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    augment: bool = False,
    seed: int = 0,
    readout: Callable[[Array], Array] | None = None,
    penalty: Callable[[Model], Array] | None = None,
    callback: Callable[[Model, Metrics], object] | None = None,
) -> tuple[Model, list[Metrics]]:
    """Train `model` in place on every device. Return it in evaluation mode, with one dictionary an epoch.

    Args:
        model: maps a batch of inputs to logits (N, K).
        images: inputs of any shape, one a row. Bytes are scaled to [−1, 1]; other types pass as they are.
        labels: class indices (N,), or probabilities (N, K), whose top class the metrics count as the label.
        loss: `loss(logits, labels)`, a scalar or one value an example.
        optimizer: any optax optimiser of first order.
        epochs: passes over the data, each in a new order and without its last partial batch.
        batch_size: examples a step over all devices; at most N are used.
        validation: inputs and labels to score after each epoch.
        augment: flip and crop images (N, H, W, C) at random.
        seed: of the order and the augmentation.
        readout: maps logits to the class scores that the metrics use, such as z − log p under a prior.
        penalty: `penalty(model)`, a scalar that is added to the loss, read after the forward pass.
        callback: `callback(model, metrics)`, after each epoch. Changes to the model are not trained on.

    Raises:
        Diverged: at a NaN or an infinity. The model then holds the last good epoch.
    """
    for name, value, least in [("epochs", epochs, 1), ("batch_size", batch_size, 1), ("seed", seed, 0)]:
        if not isinstance(value, numbers.Integral) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    images, labels = _checked(model, images, labels, "")
    if augment and images.ndim < 3:
        raise InputError(f"augment needs images of shape (N, H, W, C), got {images.shape}")
    held_out = {}
    if validation is not None:
        inputs, truth = _checked(model, validation[0], validation[1], "validation ")
        held_out["validation"] = inputs, truth if truth.ndim == 1 else truth.argmax(-1)
    of_model = None if penalty is None else Partial(lambda model, _: penalty(model))
    trainer = Trainer(model, images, labels, loss, optimizer, batch_size, augment, seed, readout, of_model)
    history = []
    for _ in range(epochs):
        history.append(trainer.run_epoch(held_out))
        if callback is not None:
            callback(model, history[-1])
    return model, history


class Trainer:
    """The training state on the devices. Between epochs, `model` holds a copy of its weights."""

    def __init__(
        self,
        model: nnx.Module,
        images: np.ndarray,
        labels: np.ndarray,
        loss: Callable,
        optimizer: optax.GradientTransformation,
        batch_size: int,
        augment: bool,
        seed: int,
        readout: Callable | None,
        penalty: Partial | None,
    ) -> None:
        self.model, self.batch_size, self.seed = model, min(batch_size, len(labels)), seed
        self.steps_per_epoch = len(labels) // self.batch_size
        model.train()
        graph, params, rest = step.split(model)
        model.eval()
        piece_size = models.piece_size(model, self.batch_size)
        if piece_size < self.batch_size and not _is_per_example(loss, model, labels[:piece_size]):
            piece_size = self.batch_size
        self._program = step.Program(graph, optimizer, augment, piece_size)
        self._step = devices.compiled(step.train_step, donate=True)
        functions = [f if isinstance(f, Partial) else Partial(f) for f in (loss, readout or jnp.asarray)]
        # Apart from the stream of `nnx.Rngs(seed)`, which is likely to have drawn the weights.
        key = jax.random.key(np.random.default_rng(seed).integers(2**31))
        self._task = devices.replicate(
            step.Task(images, labels, jax.random.key_data(key), penalty, *functions)
        )
        tally = step.Tally(np.zeros(3, np.float32), np.int32(0))
        self.restore(step.State(params, rest, optimizer.init(params), np.int32(0), tally))

    def restore(self, state: step.State) -> None:
        """Make `state` the one that the next epoch starts from, and that the model shows."""
        self.state = jax.tree.map(np.array, state)
        self.epoch = int(self.state.step) // self.steps_per_epoch
        params, rest = jax.tree.map(jnp.asarray, (self.state.params, self.state.rest))
        nnx.update(self.model, params, step.with_keys(rest))

    def run_epoch(
        self, held_out: dict[str, tuple[np.ndarray, np.ndarray]], on_step: Callable[[], None] = lambda: None
    ) -> Metrics:
        start, good = time.perf_counter(), self.state
        shuffled = np.random.default_rng([self.seed, self.epoch]).permutation(len(self._task.labels))
        order = (
            shuffled[: self.steps_per_epoch * self.batch_size].reshape(-1, self.batch_size).astype(np.int32)
        )
        # A step overwrites its state, which on a CPU could be the host's own memory.
        state, order = devices.replicate((jax.tree.map(np.copy, good), order))
        for _ in range(self.steps_per_epoch):
            state = self._step(self._program, state, self._task, order)
            if jax.default_backend() == "cpu":
                jax.block_until_ready(state)  # queued steps would each hold their working memory
            on_step()
        state = jax.device_get(state)
        sums, diverged_at = state.tally
        if diverged_at:
            raise Diverged(f"the loss is not finite at step {diverged_at}", int(diverged_at))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)):
            raise Diverged(f"the weights are not finite after step {state.step}", int(state.step))

        self.restore(state._replace(tally=good.tally))
        means = dict(zip(("loss", "nll", "accuracy"), (sums / self.steps_per_epoch).tolist(), strict=True))
        metrics = {"epoch": self.epoch, "step": int(state.step), "train": means}
        try:
            for name, (images, labels) in held_out.items():
                metrics[name] = evaluation.figures(self.class_scores(images), labels)
        except Diverged:
            self.restore(good)
            raise
        return metrics | {"seconds": round(time.perf_counter() - start, 3)}

    def class_scores(self, images: np.ndarray) -> np.ndarray:
        scores = evaluation.class_scores(self.model, self._task.readout, images, self.batch_size)
        if not np.isfinite(scores.max(-1)).all():
            raise Diverged(
                f"held-out logits are not finite after step {self.state.step}", int(self.state.step)
            )
        return scores


def _is_per_example(loss: Callable, model: Any, labels: np.ndarray) -> bool:
    logits = jnp.zeros((len(labels), model.head.out_features))
    return jax.eval_shape(lambda: loss(logits, labels)).shape == (len(labels),)


def _checked(
    model: nnx.Module, images: ArrayLike, labels: ArrayLike, role: str
) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(model, nnx.Module):
        raise TypeError(f"model must be a flax.nnx.Module, got {type(model).__name__}")
    images, labels = np.asarray(images), np.asarray(labels)
    if labels.ndim not in (1, 2) or images.shape[:1] != labels.shape[:1] or not len(labels):
        raise InputError(
            f"need {role}images, with one label each; got shapes {images.shape} and {labels.shape}"
        )
    graph, params, rest = step.split(model)
    shape = jax.eval_shape(lambda batch: step.merge(graph, params, rest)(to_inputs(batch)), images[:2]).shape
    if len(shape) != 2:
        raise InputError(f"the model must return logits of shape (N, classes), got {shape}")
    if labels.shape[1:] == shape[1:]:
        return images, labels.astype(np.result_type(labels, np.float32))
    if labels.ndim == 2 or labels.dtype.kind not in "iu":
        raise InputError(
            f"{role}labels must be integers of shape (N,) or probabilities of shape (N, {shape[1]}), "
            f"got {labels.dtype} of shape {labels.shape}"
        )
    if (outside := (labels < 0) | (labels >= shape[1])).any():
        raise InputError(f"the model has {shape[1]} classes, but a {role}label is {labels[outside][0]}")
    return images, labels.astype(np.int32)
