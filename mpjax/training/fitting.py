"""Train any NNX model on arrays, with no run folder."""

import functools
import numbers
from collections.abc import Callable
from typing import TypeVar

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
from mpjax.training import evaluation, loop, scoring, state
from mpjax.training.loop import Metrics
from mpjax.training.parts import context, scaling
from mpjax.training.parts.augmentation import flip_and_crop, scale_pixels
from mpjax.training.step import class_indices
from mpjax.training.task import Task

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
    if not isinstance(model, nnx.Module):
        raise TypeError(f"model must be a flax.nnx.Module, got {type(model).__name__}")
    if scale_bytes is None:
        all_inputs = [images] if validation is None else [images, validation[0]]
        has_pixels = any(scaling.look_like_pixels(np.asarray(inputs)) for inputs in all_inputs)
        scale_bytes = has_pixels or scaling.scales_pixels(model)
    prepare = Partial(scale_pixels if scale_bytes else jnp.asarray)

    images, labels = _checked_split(model, prepare, images, labels, prefix="")
    if augment and images.ndim < 3:
        raise InputError(f"augment needs images of shape (N, H, W, C), got {images.shape}")
    held_out = {}
    if validation is not None:
        inputs, truth = _checked_split(model, prepare, validation[0], validation[1], prefix="validation ")
        held_out["validation"] = _for_metrics(inputs, truth)
    # A step's own metrics would take each set's first class for the label.
    train_sets = {"train": _for_metrics(images, labels)} if _are_sets(labels) else {}

    scaling.stop_scaling(model)  # in training, `prepare` does it
    task = Task.of_model(model, jax.eval_shape(prepare, images[:batch_size]))
    if scale_bytes:
        scaling.start_scaling(model)
    task = task.on((images, labels), min(batch_size, len(labels)), epochs, seed)
    objective, objective_start = _build_objective(loss, task, labels)
    task = task.replace(
        prepare=prepare,
        objective=objective,
        objective_start=objective_start,
        to_scores=readout if isinstance(readout, Partial) else Partial(readout or jnp.asarray),
        optimizer=jax.tree.map(Partial, optimizer),
        penalty=None if penalty is None else Partial(lambda model, _: penalty(model)),
        augment=Partial(flip_and_crop) if augment else None,
    )

    history, current = [], loop.initial_state(task)
    try:
        for current, metrics in loop.epochs(task, current, held_out):  # noqa: B020
            for name, (scores, sets) in scoring.score_splits(task, current, train_sets).items():
                metrics[name] |= evaluation.measure(scores, sets)
            history.append(metrics)
            if callback is not None:
                state.update(model, current.variables)
                callback(model, metrics)
    finally:
        state.update(model, current.variables)
        if isinstance(loss, nnx.Module) and current.objective is not None:
            state.update(loss, current.objective)
    return model, history


def _build_objective(
    loss: Callable, task: Task, labels: np.ndarray
) -> tuple[context.Objective, state.Variables | None]:
    function, given = loss, getattr(loss, "keywords", {})
    if isinstance(loss, functools.partial) and context.is_module_class(loss.func):
        function = loss.func
    try:
        context.check_parameters(function, given)
    except InputError as error:
        raise InputError(f"loss: {error}") from None
    requests = context.requests(function, given)
    logits, _ = task.outputs
    classes = max(2, logits.shape[1])  # a single logit stands for two classes
    feature_size = task.feature_size() if requests.needs_features else 0
    sizes = context.Sizes(task.batch_size, classes, len(labels), feature_size, epochs=task.epochs)
    if context.is_module_class(function):
        loss = context.construct(loss, requests.constructor, sizes, task.seed)
    class_counts = counts(labels if _are_sets(labels) else class_indices(labels), classes)
    return context.as_objective(loss, requests.call, sizes, class_counts.tolist())


def _are_sets(labels: np.ndarray) -> bool:
    """Return whether each row gives its classes equal weights, and some row has several."""
    if labels.ndim == 1:
        return False
    members = labels != 0
    has_row_maximum = labels == labels.max(1, keepdims=True)
    return bool(has_row_maximum[members].all() and members.sum(1).max() > 1)


def _for_metrics(inputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the examples with their labels as class indices, or as a mask of sets with none empty."""
    if not _are_sets(labels):
        return inputs, class_indices(labels)
    not_empty = labels.any(1)
    if not_empty.all():  # no copy of the inputs is needed
        return inputs, labels != 0
    return inputs[not_empty], labels[not_empty] != 0


def _checked_split(
    model: nnx.Module, prepare: Callable, images: ArrayLike, labels: ArrayLike, *, prefix: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs, and the labels as int32 indices, floats or a mask. `prefix` names them in errors."""
    images, labels = np.asarray(images), np.asarray(labels)
    if labels.ndim not in (1, 2) or images.shape[:1] != labels.shape[:1] or not len(labels):
        raise InputError(
            f"need {prefix}images, with one label each; got shapes {images.shape} and {labels.shape}"
        )
    graph, variables = state.split(model)
    logits = jax.eval_shape(lambda batch: state.merge(graph, variables)(prepare(batch)), images[:2])
    if logits.ndim != 2:
        raise InputError(f"the model must return logits of shape (N, classes), got {logits.shape}")
    classes = logits.shape[1]
    if labels.shape[1:] == (classes,):
        if labels.dtype == bool and _are_sets(labels):
            return images, labels
        return images, labels.astype(np.result_type(labels, np.float32))
    if classes == 1:
        raise InputError(f"a single logit needs {prefix}labels of shape (N, 1), got {labels.shape}")
    if labels.ndim == 2 or labels.dtype.kind not in "iu":
        raise InputError(
            f"{prefix}labels must be integers of shape (N,) or probabilities of shape (N, {classes}), "
            f"got {labels.dtype} of shape {labels.shape}"
        )
    out_of_range = labels[(labels < 0) | (labels >= classes)]
    if len(out_of_range):
        raise InputError(f"the model has {classes} classes, but a {prefix}label is {out_of_range[0]}")
    return images, labels.astype(np.int32)
