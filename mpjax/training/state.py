"""Take a model apart into plain arrays, and name those arrays as a checkpoint does."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from mpjax._runs.checkpoints import Arrays
from mpjax.errors import InputError

_MODE_FLAGS = ("use_running_average", "deterministic")


class Hyperparameter(nnx.Variable):
    """A traced number of the model's, such as a dropout rate. It comes from the config, and is not saved."""


class Variables(NamedTuple):
    params: Any
    rest: Any  # batch statistics, and random streams with their keys as integers
    hyperparameters: Any


class State(NamedTuple):
    variables: Variables
    optimizer: Any
    step: Any
    objective: Variables | None  # of an objective that is a module
    # These stay on the device, so the host need not wait for a step. A checkpoint needs neither.
    sums: Any  # of each step's metrics, over the epoch so far
    diverged_at: Any  # the first step, counted from 1, whose loss was not finite; or 0


@contextlib.contextmanager
def training_mode(model: nnx.Module) -> Iterator[None]:
    """Use training mode inside, and evaluation mode after. Frozen layers stay frozen, unless all are."""
    flags = _mode_flags(model)
    frozen = [(layer, flag) for layer, flag in flags if getattr(layer, flag) is True]
    if len(frozen) == len(flags):
        frozen = []
    model.train()
    for layer, flag in frozen:
        setattr(layer, flag, True)
    yield
    set_evaluation_mode(model)
    for layer, flag in frozen:
        setattr(layer, flag, True)


def set_evaluation_mode(model: nnx.Module) -> None:
    """Set the mode flags to 1 and not True, so that later training can tell them from a user's freeze."""
    model.eval()
    for layer, flag in _mode_flags(model):
        setattr(layer, flag, 1)


def split(model: nnx.Module) -> tuple[nnx.GraphDef, Variables]:
    """Return the model's graph and variables. Intermediate values that it has stored are dropped."""
    nnx.pop(model, nnx.Intermediate)
    graph, params, hyperparameters, rest = nnx.split(model, nnx.Param, Hyperparameter, ...)  # type: ignore[misc]
    return graph, Variables(params, jax.tree.map(_unwrap_key, rest), hyperparameters)


def merge(graph: nnx.GraphDef, variables: Variables) -> Any:
    rest = nnx.map_state(_wrap_key, variables.rest)
    return nnx.merge(graph, variables.params, rest, variables.hyperparameters, copy=True)


def update(model: nnx.Module, variables: Variables) -> None:
    """Copy the variables into the model by way of the host, so that its arrays are tied to no device."""
    params, rest = jax.tree.map(jnp.array, jax.device_get((variables.params, variables.rest)))
    nnx.update(model, params, nnx.map_state(_wrap_key, rest))


def to_arrays(tree: State | Variables) -> Arrays:
    """Return the arrays that a checkpoint holds, by name."""
    return {name: leaf for name, leaf in zip(_leaf_names(tree), jax.tree.leaves(tree), strict=True) if name}


def from_arrays(arrays: Arrays, like: Any) -> Any:
    """Return `like`, with the named arrays in place of its own."""
    for name, leaf in to_arrays(like).items():
        stored = arrays[name].shape if name in arrays else "absent"
        if stored != jnp.shape(leaf):
            raise InputError(f"the run's {name} is {stored}, not {jnp.shape(leaf)}; its code has changed")
    leaves, structure = jax.tree.flatten(like)
    named = zip(_leaf_names(like), leaves, strict=True)
    return jax.tree.unflatten(structure, [arrays[name] if name else leaf for name, leaf in named])


def array_name(path: tuple[Any, ...], owner: str = "model") -> str:
    return f"{owner}." + jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def at_least_float32(values: jax.Array) -> jax.Array:
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def _mode_flags(model: nnx.Module) -> list[tuple[nnx.Module, str]]:
    layers = [layer for _, layer in nnx.iter_modules(model)]
    return [(layer, flag) for layer in layers for flag in _MODE_FLAGS if hasattr(layer, flag)]


def _leaf_names(tree: State | Variables, owner: str = "model") -> list[str | None]:
    """Return the name of each leaf, or None for one that is not saved."""
    if isinstance(tree, Variables):
        saved = jax.tree.leaves_with_path(tree.params) + jax.tree.leaves_with_path(tree.rest)
        unsaved = [None] * len(jax.tree.leaves(tree.hyperparameters))
        return [*(array_name(path, owner) for path, _ in saved), *unsaved]
    optimizer = [f"optimizer.{index}" for index in range(len(jax.tree.leaves(tree.optimizer)))]
    objective = [] if tree.objective is None else _leaf_names(tree.objective, "objective")
    return [*_leaf_names(tree.variables), *optimizer, "step", *objective, None, None]


def _unwrap_key(leaf: Any) -> Any:
    is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(leaf) if is_key else leaf


def _wrap_key(_: Any, leaf: Any) -> Any:
    return jax.tree.map(jax.random.wrap_key_data, leaf) if isinstance(leaf, nnx.RngKey) else leaf
