"""`fit`: any NNX model on arrays, with no run folder."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from mpjax.data.labels import counts
from mpjax.errors import InputError
from mpjax.training import context, devices, evaluation, pixels, state
from mpjax.training.inputs import flip_and_crop, scale_pixels
from mpjax.training.network import Network
from mpjax.training.step import Task, classes_of
from mpjax.training.stepper import Job
from mpjax.training.trainer import Metrics, Trainer, checked_scores

Model = TypeVar("Model", bound=nnx.Module)


def fit(
    model: Model,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    loss: Callable,
    optimizer: optax.GradientTransformation,
    epochs: int,
    batch_size: int = 128,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    augment: bool = False,
    seed: int = 0,
    readout: Callable[[Array], Array] | None = None,
    penalty: Callable[[Model], Array] | None = None,
    callback: Callable[[Model, Metrics], object] | None = None,
    scale_bytes: bool | None = None,
) -> tuple[Model, list[Metrics]]:
    """Train `model` in place on every device. Return it in evaluation mode, with one dictionary an epoch.

    Args:
        model: maps a batch of inputs to logits (N, K). A BatchNorm or dropout that you have put in
            evaluation mode stays frozen, unless they all are.
        images: inputs of any shape, one a row. See `scale_bytes`; other types pass as they are.
        labels: class indices (N,), or probabilities (N, K), whose top class the metrics count as the label.
            For sets of classes, a mask (N, K), "accuracy" is how often the top class lies in the set and
            "nll" is that of the whole set; they are measured after each epoch.
            Beside a single logit, labels are the chances of class 1, (N, 1).
        loss: `loss(logits, labels)` of the whole batch: a scalar or one value an example. It may ask for
            more, as an objective of `train` does. It may be an `nnx.Module`, which is trained in place, or
            the class of one. The optimiser then sees a pair: the model's parameters and the module's.
        optimizer: any optax optimiser of first order.
        epochs: passes over the data, each in a new order and without its last partial batch.
        batch_size: examples a step over all devices; at most N are used.
        validation: inputs and labels to score after each epoch.
        augment: flip and crop images (N, H, W, C) at random.
        seed: of the order and the augmentation.
        readout: maps logits to the class scores that the metrics use, such as z − log p under a prior.
        penalty: `penalty(model)`, a scalar that is added to the loss, read after the forward pass.
        callback: `callback(model, metrics)`, after each epoch. Changes to the model are not trained on.
        scale_bytes: take uint8 inputs for pixels, and scale them to [−1, 1]. The model goes on doing so after
            training. By default they are, unless all are below 32, as bits and small counts are.

    Raises:
        Diverged: at a NaN or an infinity. The model then holds the last good epoch.
    """
    for name, value, least in [("epochs", epochs, 1), ("batch_size", batch_size, 1), ("seed", seed, 0)]:
        if not isinstance(value, numbers.Integral) or value < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if scale_bytes is None:
        splits = [images] if validation is None else [images, validation[0]]
        scale_bytes = pixels.scales(model) or any(pixels.look_like(np.asarray(each)) for each in splits)
    prepare = Partial(scale_pixels if scale_bytes else jnp.asarray)
    images, labels = _checked(model, prepare, images, labels, "")
    if augment and images.ndim < 3:
        raise InputError(f"augment needs images of shape (N, H, W, C), got {images.shape}")
    held_out, with_sets = {}, {}
    if _are_sets(labels):
        with_sets["train"] = images, labels
    if validation is not None:
        inputs, truth = _checked(model, prepare, validation[0], validation[1], "validation ")
        if _are_sets(truth):
            with_sets["validation"] = inputs, truth
        else:
            held_out["validation"] = inputs, classes_of(truth)
    with pixels.scaled_afterwards(model, scale_bytes):  # in training, `prepare` does it
        network = Network(model)
    batch = jax.eval_shape(prepare, images[:batch_size])
    objective = _objective(loss, network, batch, labels, epochs, seed)
    task = Task(
        prepare,
        loss=None if objective.function is None else _as_tree(objective.function),
        readout=_as_tree(readout or jnp.asarray),
        optimizer=jax.tree.map(Partial, optimizer),
        penalty=None if penalty is None else Partial(lambda model, _: penalty(model)),
        augment=Partial(flip_and_crop) if augment else None,
        context=objective.context,
    )
    examples: Any = devices.replicate((images, labels))
    job = Job(network, task, examples, min(batch_size, len(labels)), seed, objective.variables)
    trainer, history = Trainer(job), []
    try:
        for _ in range(epochs):
            metrics = trainer.run_epoch(held_out)
            for split, scored in checked_scores(job, trainer.state, None, with_sets).items():
                metrics[split] = metrics.get(split, {}) | _measure_sets(*scored)
            history.append(metrics)
            if callback is not None:
                trainer.show()
                callback(model, history[-1])
    finally:
        trainer.show()
        if isinstance(loss, nnx.Module) and trainer.state.objective is not None:
            state.update(loss, trainer.state.objective)
    return model, history


def _objective(
    loss: Callable, network: Network, batch: Any, labels: np.ndarray, epochs: int, seed: int
) -> context.Objective:
    function, given = loss, getattr(loss, "keywords", {})
    if isinstance(loss, functools.partial) and context.is_module_class(loss.func):
        function = loss.func
    try:
        context.check_names(function, given)
    except InputError as error:
        raise InputError(f"loss: {error}") from None
    of_constructor, of_call = context.asked(function, given)
    logits = jax.eval_shape(lambda x: state.merge(network.graph, network.variables)(x), batch)
    features = network.feature_size(batch) if context.needs_features(function, given) else 0
    sizes = context.Sizes(len(batch), max(2, logits.shape[1]), len(labels), features)
    if context.is_module_class(function):
        loss = context.constructed(loss, of_constructor, sizes, seed)
    class_counts = counts(labels if _are_sets(labels) else classes_of(labels), sizes.classes)
    return context.prepared(loss, of_call, sizes, class_counts.tolist(), epochs)


def _are_sets(labels: np.ndarray) -> bool:
    """Whether each row weighs its classes alike, and some row has several."""
    if labels.ndim == 1:
        return False
    members = labels != 0
    alike = ~members | (labels == labels.max(1, keepdims=True))
    return bool(alike.all() and members.sum(1).max() > 1)


def _measure_sets(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """How often the top class lies in the set, and −log P(set). Empty sets are left out."""
    kept = labels.any(1)
    return evaluation.measure(scores[kept], labels[kept] != 0)


def _as_tree(function: Callable) -> Partial:
    return function if isinstance(function, Partial) else Partial(function)


def _checked(
    model: Any, prepare: Callable, images: ArrayLike, labels: ArrayLike, role: str
) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(model, nnx.Module):
        raise TypeError(f"model must be a flax.nnx.Module, got {type(model).__name__}")
    images, labels = np.asarray(images), np.asarray(labels)
    if labels.ndim not in (1, 2) or images.shape[:1] != labels.shape[:1] or not len(labels):
        raise InputError(
            f"need {role}images, with one label each; got shapes {images.shape} and {labels.shape}"
        )
    parts = state.split(model)
    shape = jax.eval_shape(lambda batch: state.merge(*parts)(prepare(batch)), images[:2]).shape
    if len(shape) != 2:
        raise InputError(f"the model must return logits of shape (N, classes), got {shape}")
    if labels.shape[1:] == shape[1:]:
        if labels.dtype == bool and _are_sets(labels):
            return images, labels
        return images, labels.astype(np.result_type(labels, np.float32))
    if shape[1] == 1:
        raise InputError(f"a single logit needs {role}labels of shape (N, 1), got {labels.shape}")
    if labels.ndim == 2 or labels.dtype.kind not in "iu":
        raise InputError(
            f"{role}labels must be integers of shape (N,) or probabilities of shape (N, {shape[1]}), "
            f"got {labels.dtype} of shape {labels.shape}"
        )
    if (outside := (labels < 0) | (labels >= shape[1])).any():
        raise InputError(f"the model has {shape[1]} classes, but a {role}label is {labels[outside][0]}")
    return images, labels.astype(np.int32)
