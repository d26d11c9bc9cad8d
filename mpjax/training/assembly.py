"""Build a recipe's task. Parts that do not fit each other or the data are refused on the way."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mpjax._runs.checkpoints import Arrays
from mpjax._runs.recipe import BASELINES, DATA_SETTINGS, Recipe
from mpjax.errors import InputError
from mpjax.training import state
from mpjax.training.parts import context, objectives, optimizers, probes, references
from mpjax.training.parts.augmentation import cut_out, flip_and_crop, flip_crop_and_cut_out
from mpjax.training.parts.context import Objective, Sizes
from mpjax.training.problem import Problem
from mpjax.training.task import Task


def build_task(recipe: Recipe, problem: Problem, network: Task | None = None) -> Task:
    """`network` is the result of `build_network`, if that is at hand."""
    augment, log_prior = _augment(recipe, problem), build_log_prior(recipe, problem.class_counts, problem)
    task = network or build_network(recipe, problem)
    task = task.on(problem.examples, problem.examples_per_step(recipe), recipe.epochs, recipe.seed)
    sizes = objective_sizes(recipe, problem, task)
    asks_for = _requests(recipe).call
    loss = build_loss(recipe, log_prior, sizes)
    objective, variables = context.as_objective(loss, asks_for, sizes, problem.class_counts)
    task = task.replace(
        objective=dataclasses.replace(objective, program=recipe.objective.program),
        objective_start=variables,
        to_scores=Partial(objectives.class_scores, offset=build_offset(recipe, problem.class_counts)),
        optimizer=_optimizer(recipe, problem, task.steps_per_epoch),
        penalty=_penalty(recipe, task),
        augment=augment,
    )
    _check_losses(recipe, task)
    return task


def build_network(recipe: Recipe, problem: Problem, weights: Arrays | None = None) -> Task:
    """Draw the model, start its head's bias at the log prior, and put in any `weights`."""
    model = references.new_model(recipe, problem.shape, problem.classes)
    log_prior = build_log_prior(recipe, problem.class_counts, problem)
    if log_prior is not None or weights:
        _, variables = state.split(model)
        arrays = state.to_arrays(variables)
        if log_prior is not None:  # scores are z − log p, and they are to start even
            arrays = add_to_head_bias(arrays, head_paths(recipe, problem), log_prior)
        state.update(model, state.from_arrays(arrays | (weights or {}), variables))
    batch_size = problem.examples_per_step(recipe)
    network = Task.of_model(model, jax.ShapeDtypeStruct((batch_size, *problem.shape), np.float32))
    found, wanted = _shape_or_type(network.outputs[0]), (batch_size, problem.classes)
    if found != wanted:
        raise InputError(f"--model {recipe.model} must give logits of shape {wanted}, not {found}")
    return network.replace(model_program=recipe.model.program)


def network_of(recipe: Recipe) -> Recipe:
    """Return a recipe with only what `build_network` reads, and the source of its weights."""
    names = (
        "model",
        *references.PASSED_SETTINGS["model"],
        "init_from",
        "origin",
        "prior",
        "seed",
        "batch_size",
    )
    return Recipe(**{name: getattr(recipe, name) for name in names})


def kind(recipe: Recipe) -> Hashable:
    """Return what decides whether a task can be built, so that a study tries each kind once beforehand."""
    settings = (*DATA_SETTINGS, "model", "objective", "prior", "augment", "cutout", "init_from")
    return *(getattr(recipe, name) for name in settings), *recipe.methods


def objective_sizes(recipe: Recipe, problem: Problem, network: Task | None = None) -> Sizes:
    feature_size = 0
    if _requests(recipe).needs_features:
        feature_size = (network or build_network(recipe, problem)).feature_size()
    batch_size = problem.examples_per_step(recipe)
    return Sizes(
        batch_size, problem.classes, problem.sizes["train"], feature_size, problem.has_sets, recipe.epochs
    )


def build_loss(recipe: Recipe, log_prior: np.ndarray | None, sizes: Sizes) -> Callable:
    """Return the recipe's loss, a function or module of (logits, labels). Its numbers are pytree leaves."""
    call = recipe.loss
    if call.is_built_in:
        _check_labels(recipe, sizes.has_sets)
    if not call.is_built_in or context.is_module_class(objectives.BUILT_IN[call.name]):
        return probes.new_loss(call, sizes, recipe.seed)
    function = objectives.BUILT_IN[call.name]
    parameters = references.defaults(function)
    options: dict[str, Any] = references.numeric_defaults(function)  # bound, as a search starts from them
    settings = {"alpha": recipe.alpha, "prior_logits": log_prior, "doubt": recipe.doubt or None}
    options |= {name: float(x) if call.name in BASELINES else x for name, x in call.given.items()}
    return Partial(function, **options | {name: x for name, x in settings.items() if name in parameters})


def build_log_prior(recipe: Recipe, class_counts: Sequence[float], problem: Problem | None = None) -> Any:
    """Return the log prior; None if it is uniform. The `problem` names a class that has no example."""
    if recipe.prior == "uniform":
        return None
    if problem and 0 in class_counts:
        name = problem.dataset.class_names[np.argmin(class_counts)]
        raise InputError(f"--prior frequency needs a training example of every class, and {name!r} has none")
    return np.log(np.divide(class_counts, sum(class_counts))).astype(np.float32)


def build_offset(recipe: Recipe, class_counts: Sequence[float]) -> np.ndarray | None:
    """Return logits − class scores: log p, plus τ log π if the scores are adjusted afterwards."""
    log_prior = build_log_prior(recipe, class_counts)
    if not recipe.adjust_afterwards:
        return log_prior
    log_frequencies = np.log(np.maximum(class_counts, 1) / sum(class_counts), dtype=np.float32)
    return recipe.adjust_afterwards * log_frequencies + (0 if log_prior is None else log_prior)


def variable_shapes(recipe: Recipe, shape: Sequence[int], classes: int) -> state.Variables:
    return jax.eval_shape(lambda: state.split(references.new_model(recipe, shape, classes))[1])


def head_paths(recipe: Recipe, problem: Problem) -> frozenset[Any]:
    """Return the paths of the variables whose shapes depend on the number of classes."""
    return _head_paths(network_of(recipe), problem.shape, problem.classes)


@functools.lru_cache(maxsize=8)
def _head_paths(recipe: Recipe, shape: tuple[int, ...], classes: int) -> frozenset[Any]:
    def shapes_by_path(classes: int) -> dict[Any, tuple[int, ...]]:
        parts = variable_shapes(recipe, shape, classes)
        return {path: leaf.shape for part in parts for path, leaf in jax.tree.leaves_with_path(part)}

    shapes, with_one_more_class = shapes_by_path(classes), shapes_by_path(classes + 1)
    return frozenset(path for path in shapes if shapes[path] != with_one_more_class.get(path))


def add_to_head_bias(arrays: Arrays, head: frozenset[Any], shift: np.ndarray) -> Arrays:
    """Return the arrays with the head's bias shifted, if it has exactly one."""
    biases = [name for name in map(state.array_name, head) if name.endswith(".bias") and name in arrays]
    if len(biases) != 1:
        return arrays
    return arrays | {biases[0]: arrays[biases[0]] + shift}


def _requests(recipe: Recipe) -> context.Requests:
    return context.requests(references.function_of("objective", recipe.objective), recipe.objective.given)


def _penalty(recipe: Recipe, task: Task) -> Partial | None:
    """Return the sum of the penalties. One with a weight of 0 is left out of the compiled step."""
    weights = {name: getattr(recipe, name) for name in objectives.PENALTIES if getattr(recipe, name)}
    _, hidden = task.outputs
    if weights and not hidden:
        raise InputError(
            f"--model {recipe.model} marks no output to penalise; pass some through mpjax.nn.Hidden()"
        )
    return Partial(objectives.penalty, weights, recipe.hidden_alpha) if weights else None


def _augment(recipe: Recipe, problem: Problem) -> Partial | None:
    side, mirror = min(problem.shape[:2]), problem.dataset.mirrorable
    if recipe.augment and not problem.has_images:
        raise InputError("--augment flips and crops images, and this data is not images")
    if recipe.cutout and not problem.has_images:
        raise InputError("--cutout greys out a part of an image, and this data is not images")
    if recipe.cutout and recipe.cutout >= side:
        raise InputError(f"--cutout must be below the images' shorter side, {side}, not {recipe.cutout}")
    if recipe.augment and recipe.cutout:
        return Partial(flip_crop_and_cut_out, side=recipe.cutout, mirror=mirror)
    if recipe.augment:
        return Partial(flip_and_crop, mirror=mirror)
    return Partial(cut_out, side=recipe.cutout) if recipe.cutout else None


def _optimizer(recipe: Recipe, problem: Problem, steps_per_epoch: int) -> optimizers.Optimizer:
    schedule = optimizers.schedule(
        recipe.schedule,
        steps=recipe.epochs * steps_per_epoch,
        warmup=recipe.warmup,
        drop_every=recipe.step_epochs * steps_per_epoch,
        drop_factor=recipe.step_factor,
    )
    return optimizers.Optimizer(
        kind=recipe.optimizer,
        learning_rate=recipe.learning_rate,
        schedule=schedule,
        momentum=recipe.momentum,
        weight_decay=recipe.weight_decay,
        nesterov=recipe.nesterov,
        body_factor=recipe.body_rate_factor,
        head=frozenset() if recipe.body_rate_factor == 1 else head_paths(recipe, problem),
    )


def _check_labels(recipe: Recipe, has_sets: bool) -> None:
    name = recipe.loss.name
    if name in objectives.ONLY_FOR_SETS and not has_sets:
        raise InputError(f"--objective {name} needs partial labels, and {recipe.data} has none")
    if has_sets and name not in objectives.FOR_SETS:
        raise InputError(
            f"{recipe.methods.get(name) or recipe.methods['objective']} needs one label an example, and "
            f"{recipe.data} has partial labels; use {', '.join(objectives.FOR_SETS)} or your own objective"
        )


def _check_losses(recipe: Recipe, task: Task) -> None:
    (logits, hidden), (_, labels) = task.outputs, task.examples
    logits = jax.ShapeDtypeStruct(logits.shape, np.float32)
    labels = jax.ShapeDtypeStruct((task.batch_size, *labels.shape[1:]), labels.dtype)
    losses = _first_losses.eval_shape(task.objective, task.objective_start, logits, labels, hidden)
    wanted = (task.batch_size,)
    if _shape_or_type(losses) not in ((), wanted) or not jnp.issubdtype(losses.dtype, jnp.floating):
        found = type(losses).__name__
        if hasattr(losses, "shape"):
            found = f"{losses.dtype} of shape {losses.shape}"
        raise InputError(
            f"--objective {recipe.objective} must return floats of shape {wanted} or (), not {found}"
        )


@jax.jit  # so that it is traced once for all the trials of a method
def _first_losses(objective: Objective, variables: Any, logits: Array, labels: Array, hidden: Any) -> Array:
    first_step = context.StepInfo(jnp.int32(0), jax.random.key(0), jnp.arange(len(logits)))
    return objective.losses(objective.module(variables), logits, labels, hidden, first_step)


def _shape_or_type(value: Any) -> Any:
    return getattr(value, "shape", type(value).__name__)
