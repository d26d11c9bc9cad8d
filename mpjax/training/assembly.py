"""From a config to its parts: the network, the task, and the job that joins them to a problem."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.tree_util import Partial

from mpjax._runs.checkpoints import Arrays
from mpjax.errors import InputError
from mpjax.training import context, criteria, optimizers, state, tracing
from mpjax.training.config import PASSED, Config
from mpjax.training.context import Objective, Sizes
from mpjax.training.inputs import cut_out, flip_and_crop, flip_crop_and_cut_out, scale_pixels
from mpjax.training.network import Network
from mpjax.training.problem import Problem, batch_size
from mpjax.training.step import Task
from mpjax.training.stepper import Job


def network_settings(config: Config) -> Config:
    """The config with only what a network's first weights depend on."""
    names = ("model", *PASSED["model"], "init_from", "prior", "seed")
    return Config(**{name: getattr(config, name) for name in names})


def build_model(config: Config, image_shape: Sequence[int], classes: int) -> Any:
    """The network that `config` names, freshly drawn from its seed, for inputs of shape (H, W, C) or (D,).

    >>> import jax.numpy as jnp
    >>> model = build_model(Config(model="vgg16", width=4), (28, 28, 1), classes=10)
    >>> model(jnp.zeros((2, 28, 28, 1))).shape
    (2, 10)
    """
    function = config.function("model")
    settings = {name: getattr(config, name) for name in PASSED["model"] if config.takes(name)}
    if function.digest:  # a user's model keeps its own defaults
        settings = {name: value for name, value in settings.items() if value != config.model_default(name)}
    model = function(tuple(image_shape), classes, rngs=nnx.Rngs(config.seed), **settings)
    if not isinstance(model, nnx.Module):
        raise InputError(f"--model {function} must return a flax.nnx.Module, not {type(model).__name__}")
    return model


def build_network(config: Config, problem: Problem, weights: Arrays | None = None) -> Network:
    """The model, drawn afresh but for any `weights` that are given."""
    model, weights = build_model(config, problem.shape, problem.classes), weights or {}
    log_prior = build_log_prior(config.prior, problem.class_counts)
    if log_prior is not None or weights:
        variables = state.split(model)[1]
        arrays = state.to_arrays(variables)
        if log_prior is not None:
            arrays = with_bias_moved(arrays, head(config, problem.shape, problem.classes), log_prior)
        state.update(model, state.from_arrays(arrays | weights, variables))
    return Network(model)


def build_loss(config: Config, log_prior: np.ndarray | None, sizes: Sizes) -> Callable:
    """The objective, with its numbers traced. Both spellings of cross-entropy become α = 1."""
    doubt = {"doubt": config.doubt} if config.doubt else {}
    if config.label_smoothing:
        return Partial(criteria.smoothed, smoothing=config.label_smoothing)
    if config.focal_gamma:
        return Partial(criteria.focal, gamma=config.focal_gamma)
    if config.objective == "likelihood":
        return Partial(criteria.intersection, alpha=1.0, prior_logits=None, **doubt)
    objective = config.function("objective")
    if objective.digest or objective.function is None or context.is_module_class(objective.function):
        return tracing.with_traced_options(objective, sizes, config.seed)
    if objective.name in criteria.BASELINES:  # a default too is traced, as a search starts from it
        return Partial(objective.function, **{name: float(x) for name, x in objective.options.items()})
    values = {"alpha": config.alpha, "prior": log_prior}
    passed = {PASSED["objective"][name]: value for name, value in values.items() if config.takes(name)}
    return Partial(objective.function, **objective.given, **passed, **doubt)


def build_objective(config: Config, problem: Problem, network: Callable[[], Network]) -> Objective:
    """The loss, and what it asks for. `network` is called only if that includes features."""
    reference, count = config.function("objective"), problem.sizes["train"]
    sizes = Sizes(min(batch_size(config, problem), count), problem.classes, count, has_sets=problem.has_sets)
    if context.needs_features(reference.function, reference.given):
        batch = jax.ShapeDtypeStruct((sizes.batch, *problem.shape), np.float32)
        sizes = sizes._replace(feature_size=network().feature_size(batch))
    loss = build_loss(config, build_log_prior(config.prior, problem.class_counts), sizes)
    _, names = context.asked(reference.function, reference.given)
    return context.prepared(loss, names, sizes, problem.class_counts, config.epochs)


def build_penalty(config: Config) -> Partial | None:
    """A weight of 0 leaves its term out of the compiled step."""
    weights = {name: getattr(config, name) for name in criteria.PENALTIES if getattr(config, name)}
    return Partial(criteria.penalty, weights, config.hidden_alpha) if weights else None


def build_augment(config: Config, mirror: bool) -> Partial | None:
    if not config.augment:
        return Partial(cut_out, side=config.cutout) if config.cutout else None
    if config.cutout:
        return Partial(flip_crop_and_cut_out, side=config.cutout, mirror=mirror)
    return Partial(flip_and_crop, mirror=mirror)


def build_log_prior(prior: str, class_counts: Sequence[float]) -> np.ndarray | None:
    return (
        None if prior == "uniform" else np.log(np.divide(class_counts, sum(class_counts))).astype(np.float32)
    )


def build_offset(config: Config, class_counts: Sequence[float]) -> np.ndarray | None:
    """What logits lose to become class scores: log p, and τ log π if they are adjusted afterwards."""
    log_prior = build_log_prior(config.prior, class_counts)
    if not config.adjust_afterwards:
        return log_prior
    log_shares = np.log(np.maximum(class_counts, 1) / sum(class_counts), dtype=np.float32)
    return config.adjust_afterwards * log_shares + (0 if log_prior is None else log_prior)


def build_optimizer(config: Config, problem: Problem, steps_per_epoch: int) -> optimizers.Optimizer:
    schedule = optimizers.schedule(
        config.schedule,
        steps=config.epochs * steps_per_epoch,
        warmup=config.warmup,
        drop_every=config.step_epochs * steps_per_epoch,
        drop_factor=config.step_factor,
    )
    assert config.learning_rate is not None  # `Config` fills it in
    return optimizers.Optimizer(
        kind=config.optimizer,
        learning_rate=config.learning_rate,
        schedule=schedule,
        momentum=config.momentum,
        weight_decay=config.weight_decay,
        nesterov=config.nesterov,
        body_factor=config.body_rate_factor,
        head=frozenset() if config.body_rate_factor == 1 else head(config, problem.shape, problem.classes),
    )


def build_job(config: Config, problem: Problem, network: Network | None = None) -> Job:
    count = problem.sizes["train"]
    size = min(batch_size(config, problem), count)
    built = network or build_network(config, problem)
    objective = build_objective(config, problem, lambda: built)
    task = Task(
        prepare=Partial(scale_pixels),
        loss=objective.function,
        readout=Partial(criteria.class_scores, log_prior=build_offset(config, problem.class_counts)),
        optimizer=build_optimizer(config, problem, count // size),
        penalty=build_penalty(config),
        augment=build_augment(config, problem.dataset.mirrorable),
        context=objective.context,
    )
    return Job(built, task, problem.examples, size, config.seed, objective.variables)


def outline(config: Config, shape: Sequence[int], classes: int) -> state.Variables:
    """The shapes of the model's variables."""
    return jax.eval_shape(lambda: state.split(build_model(config, shape, classes))[1])


def head(config: Config, shape: Sequence[int], classes: int) -> frozenset[Any]:
    """The paths of the variables whose shapes depend on the number of classes."""
    return _head(network_settings(config), tuple(shape), classes)


@functools.lru_cache(maxsize=8)
def _head(config: Config, shape: tuple[int, ...], classes: int) -> frozenset[Any]:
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
