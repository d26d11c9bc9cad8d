"""Refuse parts that do not fit each other or the data, before a folder is made for them."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax.errors import InputError
from mpjax.nn import with_hidden
from mpjax.training.assembly import build_model, build_network, build_objective, build_penalty
from mpjax.training.config import Config
from mpjax.training.parts import context, objectives
from mpjax.training.problem import DATA_SETTINGS, Problem, examples_per_step


def kind(config: Config) -> Hashable:
    """Return what `check` reads of a config, so that a study checks each kind once."""
    settings = (*DATA_SETTINGS, "model", "objective", "prior", "augment", "cutout", "init_from")
    is_replaced = bool(config.label_smoothing or config.focal_gamma)
    return *(getattr(config, name) for name in settings), build_penalty(config) is None, is_replaced


def check(config: Config, problem: Problem) -> None:
    batch = jax.ShapeDtypeStruct((examples_per_step(config, problem), *problem.shape), jnp.float32)
    _check_data(config, problem)
    _check_model(config, problem, batch)
    _check_labels(config, problem)
    _check_objective(config, problem, batch)


def _check_data(config: Config, problem: Problem) -> None:
    are_images = len(problem.shape) > 1
    if config.prior == "frequency" and 0 in problem.class_counts:
        name = problem.dataset.class_names[np.argmin(problem.class_counts)]
        raise InputError(f"--prior frequency needs a training example of every class, and {name!r} has none")
    if config.augment and not are_images:
        raise InputError("--augment flips and crops images, and this data is not images")
    if config.cutout and not are_images:
        raise InputError("--cutout greys out a part of an image, and this data is not images")
    side = min(problem.shape[:2])
    if config.cutout and config.cutout >= side:
        raise InputError(f"--cutout must be below the images' shorter side, {side}, not {config.cutout}")


def _check_model(config: Config, problem: Problem, batch: jax.ShapeDtypeStruct) -> None:
    def build() -> nnx.Module:
        return build_model(config, problem.shape, problem.classes)

    if config.function("model").is_built_in:
        logits, hidden = jax.eval_shape(lambda inputs: with_hidden(build(), inputs), batch)
    else:
        model = build()  # outside the trace, as a user's function may need real arrays
        logits, hidden = jax.eval_shape(lambda inputs: with_hidden(nnx.clone(model), inputs), batch)
    wanted = (len(batch), problem.classes)
    if _shape_or_type(logits) != wanted:
        raise InputError(
            f"--model {config.model} must give logits of shape {wanted}, not {_shape_or_type(logits)}"
        )
    if build_penalty(config) and not hidden:
        raise InputError(
            f"--model {config.model} marks no output to penalise; pass some through mpjax.nn.Hidden()"
        )


def _check_labels(config: Config, problem: Problem) -> None:
    objective = config.function("objective")
    if not objective.is_built_in:
        return
    if objective.name in objectives.ONLY_FOR_SETS and not problem.has_sets:
        raise InputError(f"--objective {objective.name} needs candidate sets, and {config.data} has none")
    needing_one_label = ["label_smoothing", "focal_gamma"]
    if objective.name not in objectives.FOR_SETS:
        needing_one_label.append("objective")
    for setting in needing_one_label:
        if problem.has_sets and setting in config.methods:
            raise InputError(
                f"{config.methods[setting]} needs one label an example, and {config.data} has "
                f"candidate sets; use {', '.join(objectives.FOR_SETS)} or an objective of your own"
            )


def _check_objective(config: Config, problem: Problem, batch: jax.ShapeDtypeStruct) -> None:
    reference, count = config.function("objective"), len(batch)
    network = None
    hidden: list[Any] = []
    if context.requests(reference.function, reference.given).needs_features:
        network = build_network(config, problem)
        _, hidden = network.output_shapes(batch)
    objective, variables = build_objective(config, problem, network)

    def losses(logits: Array, labels: Array, hidden: list[Array]) -> Array:
        first_step = context.StepInfo(jnp.int32(0), jax.random.key(0), jnp.arange(count))
        return objective.losses(objective.module(variables), logits, labels, hidden, first_step)

    logits = jax.ShapeDtypeStruct((count, problem.classes), jnp.float32)
    result = jax.eval_shape(losses, logits, problem.dataset.train.labels[:count], hidden)
    if _shape_or_type(result) not in ((), (count,)) or not jnp.issubdtype(result.dtype, jnp.floating):
        found = type(result).__name__
        if hasattr(result, "shape"):
            found = f"{result.dtype} of shape {result.shape}"
        raise InputError(
            f"--objective {config.objective} must return floats of shape {(count,)} or (), not {found}"
        )


def _shape_or_type(value: Any) -> Any:
    return getattr(value, "shape", type(value).__name__)
