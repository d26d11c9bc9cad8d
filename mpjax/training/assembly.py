"""From a config to its parts: the data, the model, the loss and the trainer."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.tree_util import Partial

from mpjax import data
from mpjax._runs.checkpoints import Arrays
from mpjax.errors import InputError
from mpjax.nn import with_hidden
from mpjax.training import criteria, optimizers, state
from mpjax.training.config import PASSED, Config
from mpjax.training.inputs import (
    Features,
    cut_out,
    flip_and_crop,
    flip_crop_and_cut_out,
    scale_pixels,
    standardized,
)
from mpjax.training.references import Reference
from mpjax.training.step import Task
from mpjax.training.trainer import Trainer


def load_data(config: Config) -> data.Dataset:
    return data.load(config.data, image_size=config.image_size, label_column=config.label_column)


def split_data(config: Config, dataset: data.Dataset) -> data.Dataset:
    if config.image_size and dataset.train.images.shape[1:3] != (config.image_size,) * 2:
        raise InputError(
            f"the dataset given is not of image_size {config.image_size}; resize it as it is loaded"
        )
    fraction, size = config.validation_fraction, config.train_size
    return data.split(dataset, validation_fraction=fraction, train_size=size, seed=config.split_seed)


def features_of(dataset: data.Dataset) -> Features | None:
    inputs = dataset.train.images
    return Features.of(inputs, dataset.feature_names) if inputs.ndim == 2 else None


def build_model(config: Config, image_shape: Sequence[int], classes: int) -> Any:
    """The network that `config` names, freshly drawn from its seed, for inputs of shape (H, W, C) or (D,).

    >>> model = build_model(Config(model="vgg16", width=4), (28, 28, 1), classes=10)
    >>> model(jnp.zeros((2, 28, 28, 1))).shape
    (2, 10)
    """
    function, settings = config.function("model"), {name: getattr(config, name) for name in PASSED["model"]}
    if function.digest:  # a user's model keeps its own defaults
        settings = {name: value for name, value in settings.items() if value != getattr(Config, name)}
    model = function(tuple(image_shape), classes, rngs=nnx.Rngs(config.seed), **settings)
    if not isinstance(model, nnx.Module):
        raise InputError(f"--model {function} must return a flax.nnx.Module, not {type(model).__name__}")
    return model


def build_loss(config: Config, log_prior: np.ndarray | None) -> Partial:
    """A built-in objective's numbers are traced, so runs that differ in them share a compiled step."""
    function = config.function("objective")
    if function.digest or function.function is None:
        return Partial(_Own(function, id(function.function)))
    values = {name: getattr(config, name) or None for name in PASSED["objective"]} | {"prior": log_prior}
    passed = {PASSED["objective"][name]: value for name, value in values.items() if config.takes(name)}
    return Partial(function.function, **function.given, **passed)


def build_penalty(config: Config) -> Partial | None:
    """A weight of 0 leaves its term out of the compiled step."""
    weights = {name: getattr(config, name) for name in criteria.PENALTIES if getattr(config, name)}
    return Partial(criteria.penalty, weights, config.hidden_alpha) if weights else None


def build_augment(config: Config) -> Partial | None:
    if config.cutout:
        return Partial(flip_crop_and_cut_out if config.augment else cut_out, side=config.cutout)
    return Partial(flip_and_crop) if config.augment else None


def build_log_prior(prior: str, class_counts: Sequence[int]) -> np.ndarray | None:
    return (
        None if prior == "uniform" else np.log(np.divide(class_counts, sum(class_counts))).astype(np.float32)
    )


def build_trainer(config: Config, dataset: data.Dataset) -> Trainer:
    inputs, labels = dataset.train
    shape, classes = inputs.shape[1:], len(dataset.class_names)
    log_prior = build_log_prior(config.prior, np.bincount(labels).tolist())
    task = Task(
        standardized(inputs, features_of(dataset)),
        labels,
        prepare=Partial(scale_pixels),
        loss=build_loss(config, log_prior),
        readout=Partial(criteria.class_scores, log_prior=log_prior),
        penalty=build_penalty(config),
        augment=build_augment(config),
    )
    steps = max(1, len(labels) // config.batch_size)
    step_size = optimizers.schedule(
        config.schedule,
        config.learning_rate,
        steps=config.epochs * steps,
        warmup=config.warmup,
        drop_every=config.step_epochs * steps,
        drop_factor=config.step_factor,
    )
    optimizer = optimizers.optimizer(
        config.optimizer,
        step_size,
        momentum=config.momentum,
        weight_decay=config.weight_decay,
        nesterov=config.nesterov,
        body_factor=config.body_rate_factor,
        head=frozenset() if config.body_rate_factor == 1 else head(config, shape, classes),
    )
    model = build_model(config, shape, classes)
    if log_prior is not None:
        variables = state.split(model)[1]
        arrays = with_bias_moved(state.to_arrays(variables), head(config, shape, classes), log_prior)
        state.update(model, state.from_arrays(arrays, variables))
    return Trainer(model, task, optimizer, batch_size=config.batch_size, seed=config.seed)


def outline(config: Config, shape: Sequence[int], classes: int) -> state.Variables:
    """The shapes of the model's variables."""
    return jax.eval_shape(lambda: state.split(build_model(config, shape, classes))[1])


def head(config: Config, shape: Sequence[int], classes: int) -> frozenset[Any]:
    """The paths of the variables whose shapes depend on the number of classes."""
    ours, wider = (
        {
            path: leaf.shape
            for part in outline(config, shape, count)
            for path, leaf in jax.tree.leaves_with_path(part)
        }
        for count in (classes, classes + 1)
    )
    return frozenset(path for path in ours if ours[path] != wider.get(path))


def with_bias_moved(arrays: Arrays, head: frozenset[Any], by: np.ndarray) -> Arrays:
    """Scores are z − log p, so a head that is to start with even scores needs log p in its bias."""
    biases = [name for name in map(state.name, head) if name.endswith(".bias") and name in arrays]
    return arrays | {name: arrays[name] + by for name in biases if len(biases) == 1}


def check(config: Config, dataset: data.Dataset) -> None:
    """Refuse parts that do not fit each other or the data, before a folder is made for them."""
    (inputs, labels), classes = dataset.train, len(dataset.class_names)
    absent = np.setdiff1d(np.arange(classes), labels)
    if config.prior == "frequency" and absent.size:
        name = dataset.class_names[absent[0]]
        raise InputError(f"--prior frequency needs a training example of every class, and {name!r} has none")
    if config.augment and inputs.ndim == 2:
        raise InputError("--augment flips and crops images, and this data is not images")
    if config.cutout and inputs.ndim == 2:
        raise InputError("--cutout greys out a part of an image, and this data is not images")
    if config.cutout and config.cutout >= (side := min(inputs.shape[1:3])):
        raise InputError(f"--cutout must be below the images' shorter side, {side}, not {config.cutout}")
    count = min(config.batch_size, len(labels))
    model = build_model(config, inputs.shape[1:], classes) if config.function("model").digest else None

    def forward(batch: Array) -> Any:
        return with_hidden(nnx.clone(model or build_model(config, inputs.shape[1:], classes)), batch)

    logits, hidden = jax.eval_shape(forward, jax.ShapeDtypeStruct((count, *inputs.shape[1:]), jnp.float32))
    if _shape(logits) != (count, classes):
        raise InputError(
            f"--model {config.model} must give logits of shape {(count, classes)}, not {_shape(logits)}"
        )
    if build_penalty(config) and not hidden:
        raise InputError(
            f"--model {config.model} marks no output to penalise; pass some through mpjax.nn.Hidden()"
        )
    batch = jax.ShapeDtypeStruct(logits.shape, jnp.float32), labels[:count]
    loss = jax.eval_shape(build_loss(config, None), *batch)
    if _shape(loss) not in ((), (count,)) or not jnp.issubdtype(loss.dtype, jnp.floating):
        found = f"{loss.dtype} of shape {loss.shape}" if hasattr(loss, "shape") else _shape(loss)
        raise InputError(
            f"--objective {config.objective} must return floats of shape {(count,)} or (), not {found}"
        )


def _shape(value: Any) -> Any:
    return getattr(value, "shape", type(value).__name__)


@dataclasses.dataclass(frozen=True)
class _Own:
    """Equal for the same function and options, so that seeds share a compiled step."""

    reference: Reference
    function_id: int

    def __call__(self, logits: Array, labels: Array) -> Array:
        return self.reference(logits, labels)
