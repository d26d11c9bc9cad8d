"""Build a config's parts: the model, the objective, the optimiser, and the job that holds them all."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.tree_util import Partial

from mpjax._runs.checkpoints import Arrays
from mpjax.errors import InputError
from mpjax.training import state, tracing
from mpjax.training.config import Config
from mpjax.training.inputs import cut_out, flip_and_crop, flip_crop_and_cut_out, scale_pixels
from mpjax.training.job import Job, Network
from mpjax.training.parts import context, objectives, optimizers
from mpjax.training.parts.context import Objective, Sizes
from mpjax.training.parts.references import MODEL_SETTINGS, passed_settings
from mpjax.training.problem import Problem, examples_per_step
from mpjax.training.step import Task


def build_job(config: Config, problem: Problem, network: Network | None = None) -> Job:
    if network is None:
        network = build_network(config, problem)
    objective, objective_variables = build_objective(config, problem, network)
    task = Task(
        prepare=Partial(scale_pixels),
        objective=objective,
        to_scores=Partial(objectives.class_scores, offset=build_offset(config, problem.class_counts)),
        optimizer=build_optimizer(config, problem),
        penalty=build_penalty(config),
        augment=build_augment(config, problem.dataset.mirrorable),
    )
    batch_size = examples_per_step(config, problem)
    return Job(network, task, problem.examples, batch_size, config.seed, objective_variables)


def build_model(config: Config, image_shape: Sequence[int], classes: int) -> Any:
    """Return the network that `config` names, freshly drawn from its seed, for inputs (H, W, C) or (D,).

    >>> import jax.numpy as jnp
    >>> model = build_model(Config(model="vgg16", width=4), (28, 28, 1), classes=10)
    >>> model(jnp.zeros((2, 28, 28, 1))).shape
    (2, 10)
    """
    function = config.function("model")
    settings = {name: getattr(config, name) for name in MODEL_SETTINGS if config.takes(name)}
    if not function.is_built_in:  # a user's model keeps its own defaults
        settings = {name: value for name, value in settings.items() if value != config.model_default(name)}
    model = function(tuple(image_shape), classes, rngs=nnx.Rngs(config.seed), **settings)
    if not isinstance(model, nnx.Module):
        raise InputError(f"--model {function} must return a flax.nnx.Module, not {type(model).__name__}")
    return model


def build_network(config: Config, problem: Problem, weights: Arrays | None = None) -> Network:
    """Draw the model afresh, start its head's bias at the log prior, and put in any `weights`."""
    model = build_model(config, problem.shape, problem.classes)
    log_prior = build_log_prior(config.prior, problem.class_counts)
    if log_prior is not None or weights:
        _, variables = state.split(model)
        arrays = state.to_arrays(variables)
        if log_prior is not None:  # scores are z − log p, and they are to start even
            arrays = add_to_head_bias(arrays, head_paths(config, problem), log_prior)
        state.update(model, state.from_arrays(arrays | (weights or {}), variables))
    return Network(model)


def build_objective(
    config: Config, problem: Problem, network: Network | None
) -> tuple[Objective, state.Variables | None]:
    """Return the objective, and a module's initial variables. The network is needed only for features."""
    reference = config.function("objective")
    requests = context.requests(reference.function, reference.given)
    batch_size = examples_per_step(config, problem)
    feature_size = 0
    if requests.needs_features and network is not None:
        feature_size = network.feature_size(jax.ShapeDtypeStruct((batch_size, *problem.shape), np.float32))
    sizes = Sizes(batch_size, problem.classes, problem.sizes["train"], feature_size, problem.has_sets)
    loss = build_loss(config, build_log_prior(config.prior, problem.class_counts), sizes)
    return context.as_objective(loss, requests.call, sizes, problem.class_counts, config.epochs)


def build_loss(config: Config, log_prior: np.ndarray | None, sizes: Sizes) -> Callable:
    """Return the config's loss, a function or module of (logits, labels).

    Its hyperparameters are bound as pytree leaves, so that `jit` does not compile again for other values.
    """
    if config.label_smoothing:
        return Partial(objectives.smoothed, smoothing=config.label_smoothing)
    if config.focal_gamma:
        return Partial(objectives.focal, gamma=config.focal_gamma)
    doubt = {"doubt": config.doubt} if config.doubt else {}
    if config.objective == "likelihood":  # as α = 1, so that both spellings of cross-entropy compile once
        return Partial(objectives.intersection, alpha=1.0, prior_logits=None, **doubt)
    objective = config.function("objective")
    if not objective.is_built_in or context.is_module_class(objective.function):
        return tracing.with_traced_options(objective, sizes, config.seed)
    if objective.name in objectives.BASELINES:  # bind the defaults too, as a search starts from them
        return Partial(objective.function, **{name: float(x) for name, x in objective.options.items()})
    values = {"alpha": config.alpha, "prior": log_prior}
    parameters = passed_settings("objective", objective.name)  # by setting: "prior" goes to `prior_logits`
    passed = {parameters[name]: value for name, value in values.items() if name in parameters}
    return Partial(objective.function, **objective.given, **passed, **doubt)


def build_penalty(config: Config) -> Partial | None:
    """Return the sum of the penalties. One with a weight of 0 is left out of the compiled step."""
    weights = {name: getattr(config, name) for name in objectives.PENALTIES if getattr(config, name)}
    return Partial(objectives.penalty, weights, config.hidden_alpha) if weights else None


def build_augment(config: Config, mirror: bool) -> Partial | None:
    if config.augment and config.cutout:
        return Partial(flip_crop_and_cut_out, side=config.cutout, mirror=mirror)
    if config.augment:
        return Partial(flip_and_crop, mirror=mirror)
    if config.cutout:
        return Partial(cut_out, side=config.cutout)
    return None


def build_log_prior(prior: str, class_counts: Sequence[float]) -> np.ndarray | None:
    if prior == "uniform":
        return None
    return np.log(np.divide(class_counts, sum(class_counts))).astype(np.float32)


def build_offset(config: Config, class_counts: Sequence[float]) -> np.ndarray | None:
    """Return logits − class scores: log p, plus τ log π if the scores are adjusted afterwards."""
    log_prior = build_log_prior(config.prior, class_counts)
    if not config.adjust_afterwards:
        return log_prior
    log_frequencies = np.log(np.maximum(class_counts, 1) / sum(class_counts), dtype=np.float32)
    return config.adjust_afterwards * log_frequencies + (0 if log_prior is None else log_prior)


def build_optimizer(config: Config, problem: Problem) -> optimizers.Optimizer:
    steps_per_epoch = problem.sizes["train"] // examples_per_step(config, problem)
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
        head=frozenset() if config.body_rate_factor == 1 else head_paths(config, problem),
    )


def network_settings(config: Config) -> Config:
    """Return a config with only the settings that a network's initial weights depend on."""
    names = ("model", *MODEL_SETTINGS, "init_from", "prior", "seed")
    return Config(**{name: getattr(config, name) for name in names})


def variable_shapes(config: Config, shape: Sequence[int], classes: int) -> state.Variables:
    return jax.eval_shape(lambda: state.split(build_model(config, shape, classes))[1])


def head_paths(config: Config, problem: Problem) -> frozenset[Any]:
    """Return the paths of the variables whose shapes depend on the number of classes."""
    return _head_paths(network_settings(config), problem.shape, problem.classes)


@functools.lru_cache(maxsize=8)
def _head_paths(config: Config, shape: tuple[int, ...], classes: int) -> frozenset[Any]:
    def shapes_by_path(classes: int) -> dict[Any, tuple[int, ...]]:
        parts = variable_shapes(config, shape, classes)
        return {path: leaf.shape for part in parts for path, leaf in jax.tree.leaves_with_path(part)}

    shapes, with_one_more_class = shapes_by_path(classes), shapes_by_path(classes + 1)
    return frozenset(path for path in shapes if shapes[path] != with_one_more_class.get(path))


def add_to_head_bias(arrays: Arrays, head: frozenset[Any], shift: np.ndarray) -> Arrays:
    """Return the arrays with the head's bias shifted, if it has exactly one."""
    biases = [name for name in map(state.array_name, head) if name.endswith(".bias") and name in arrays]
    if len(biases) != 1:
        return arrays
    return arrays | {biases[0]: arrays[biases[0]] + shift}
