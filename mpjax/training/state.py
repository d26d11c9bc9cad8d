"""A model as plain arrays, and those arrays by the names that they have in a checkpoint."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from mpjax._runs.checkpoints import Arrays

_MODES = ("use_running_average", "deterministic")


class Setting(nnx.Variable):
    """A number of the model's that is traced, such as a dropout rate. Checkpoints leave it to the config."""


class Variables(NamedTuple):
    params: Any
    rest: Any  # batch statistics, and random streams with their keys as integers
    settings: Any


class State(NamedTuple):
    variables: Variables
    optimizer: Any
    step: Any
    objective: Variables | None = None  # of one that is a module


@contextlib.contextmanager
def training(model: nnx.Module) -> Iterator[None]:
    """Training mode, and then evaluation mode. Layers that the user froze stay so, unless all were."""
    frozen = [(layer, mode) for layer, mode in _modes(model) if getattr(layer, mode) is True]
    frozen = frozen if len(frozen) < len(_modes(model)) else []
    model.train()
    for layer, mode in frozen:
        setattr(layer, mode, True)
    yield
    evaluating(model)
    for layer, mode in frozen:
        setattr(layer, mode, True)


def evaluating(model: nnx.Module) -> None:
    """Evaluation mode, with 1 for True, so that later training does not take it for the user's freeze."""
    model.eval()
    for layer, mode in _modes(model):
        setattr(layer, mode, 1)


def split(model: nnx.Module) -> tuple[nnx.GraphDef, Variables]:
    """What the model has sown is dropped."""
    nnx.pop(model, nnx.Intermediate)
    graph, params, settings, rest = nnx.split(model, nnx.Param, Setting, ...)  # type: ignore[misc]
    rest = jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, rest)
    return graph, Variables(params, rest, settings)


def merge(graph: nnx.GraphDef, variables: Variables) -> Any:
    return nnx.merge(graph, variables.params, _with_keys(variables.rest), variables.settings, copy=True)


def update(model: nnx.Module, variables: Variables) -> None:
    """By way of the host, so that the model's arrays are tied to no device."""
    params, rest = jax.tree.map(jnp.array, jax.device_get((variables.params, variables.rest)))
    nnx.update(model, params, _with_keys(rest))


def to_arrays(tree: State | Variables) -> Arrays:
    return {name: leaf for name, leaf in zip(_names(tree), jax.tree.leaves(tree), strict=True) if name}


def from_arrays(arrays: Arrays, like: Any) -> Any:
    leaves, tree = jax.tree.flatten(like)
    named = zip(_names(like), leaves, strict=True)
    return jax.tree.unflatten(tree, [arrays[name] if name else leaf for name, leaf in named])


def name(path: tuple[Any, ...], owner: str = "model") -> str:
    return f"{owner}." + jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def _modes(model: nnx.Module) -> list[tuple[nnx.Module, str]]:
    return [(layer, mode) for _, layer in nnx.iter_modules(model) for mode in _MODES if hasattr(layer, mode)]


def _names(tree: State | Variables, owner: str = "model") -> list[str | None]:
    """The name of each leaf. A `Setting` has none."""
    if isinstance(tree, Variables):
        saved = [
            name(path, owner)
            for part in (tree.params, tree.rest)
            for path, _ in jax.tree.leaves_with_path(part)
        ]
        return [*saved, *(None for _ in jax.tree.leaves(tree.settings))]
    optimizer = (f"optimizer.{index}" for index in range(len(jax.tree.leaves(tree.optimizer))))
    objective = [] if tree.objective is None else _names(tree.objective, "objective")
    return [*_names(tree.variables), *optimizer, "step", *objective]


def _with_keys(rest: Any) -> Any:
    def restore(_: Any, leaf: Any) -> Any:
        return jax.tree.map(jax.random.wrap_key_data, leaf) if isinstance(leaf, nnx.RngKey) else leaf

    return nnx.map_state(restore, rest)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
