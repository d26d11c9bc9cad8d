"""Refusing parts that do not fit each other or the data, before a folder is made for them."""

import functools
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax.errors import InputError
from mpjax.nn import with_hidden
from mpjax.training import context, criteria
from mpjax.training.assembly import build_model, build_network, build_objective, build_penalty
from mpjax.training.config import Config
from mpjax.training.problem import DATA_SETTINGS, Problem, batch_size


def kind(config: Config) -> Hashable:
    """What `check` reads of a config, so that a study checks each kind once."""
    settings = (*DATA_SETTINGS, "model", "objective", "prior", "augment", "cutout", "init_from")
    is_replaced = bool(config.label_smoothing or config.focal_gamma)
    return *(getattr(config, name) for name in settings), build_penalty(config) is None, is_replaced


def check(config: Config, problem: Problem) -> None:
    _check_data(config, problem)
    labels = problem.dataset.train.labels
    count = min(batch_size(config, problem), len(labels))
    _check_model(config, (count, *problem.shape), problem.classes)
    _check_labels(config, problem)
    network = functools.cache(lambda: build_network(config, problem))
    function, run, variables = build_objective(config, problem, network)

    def losses(batch: Array, logits: Array, labels: Array) -> Array:
        if run is None:
            return function(logits, labels)
        hidden = with_hidden(nnx.clone(network().model), batch)[1] if "features" in run.names else []
        answers = run.answers(context.Moment(jnp.int32(0), jax.random.key(0), jnp.arange(count)), hidden)
        return context.called(function or run.module(variables), logits, labels, answers)

    batch, logits = (
        jax.ShapeDtypeStruct((count, *x), jnp.float32) for x in (problem.shape, [problem.classes])
    )
    loss = jax.eval_shape(losses, batch, logits, labels[:count])
    if _shape(loss) not in ((), (count,)) or not jnp.issubdtype(loss.dtype, jnp.floating):
        found = f"{loss.dtype} of shape {loss.shape}" if hasattr(loss, "shape") else _shape(loss)
        raise InputError(
            f"--objective {config.objective} must return floats of shape {(count,)} or (), not {found}"
        )


def _check_data(config: Config, problem: Problem) -> None:
    are_images = len(problem.shape) > 1
    if config.prior == "frequency" and 0 in problem.class_counts:
        name = problem.dataset.class_names[np.argmin(problem.class_counts)]
        raise InputError(f"--prior frequency needs a training example of every class, and {name!r} has none")
    if config.augment and not are_images:
        raise InputError("--augment flips and crops images, and this data is not images")
    if config.cutout and not are_images:
        raise InputError("--cutout greys out a part of an image, and this data is not images")
    if config.cutout and config.cutout >= (side := min(problem.shape[:2])):
        raise InputError(f"--cutout must be below the images' shorter side, {side}, not {config.cutout}")


def _check_labels(config: Config, problem: Problem) -> None:
    objective = config.function("objective")
    if objective.digest:
        return
    if objective.name in criteria.ONLY_FOR_SETS and not problem.has_sets:
        raise InputError(f"--objective {objective.name} needs candidate sets, and {config.data} has none")
    replaced = config.methods.get("label_smoothing") or config.methods.get("focal_gamma")
    if problem.has_sets and (replaced or objective.name not in criteria.FOR_SETS):
        raise InputError(
            f"{replaced or config.methods['objective']} needs one label an example, and {config.data} has "
            f"candidate sets; use {', '.join(criteria.FOR_SETS)} or an objective of your own"
        )


def _check_model(config: Config, batch_shape: tuple[int, ...], classes: int) -> None:
    # A user's model may need real arrays while it is built.
    own = build_model(config, batch_shape[1:], classes) if config.function("model").digest else None

    def forward(batch: Array) -> Any:
        return with_hidden(nnx.clone(own or build_model(config, batch_shape[1:], classes)), batch)

    logits, hidden = jax.eval_shape(forward, jax.ShapeDtypeStruct(batch_shape, jnp.float32))
    if _shape(logits) != (wanted := (batch_shape[0], classes)):
        raise InputError(f"--model {config.model} must give logits of shape {wanted}, not {_shape(logits)}")
    if build_penalty(config) and not hidden:
        raise InputError(
            f"--model {config.model} marks no output to penalise; pass some through mpjax.nn.Hidden()"
        )


def _shape(value: Any) -> Any:
    return getattr(value, "shape", type(value).__name__)
