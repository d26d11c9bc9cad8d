"""A model as plain arrays, and those arrays by the names that they have in a checkpoint."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from mpjax._runs.checkpoints import Arrays

_MODES = ("use_running_average", "deterministic")


class Variables(NamedTuple):
    params: Any
    rest: Any  # batch statistics, and random streams with their keys as integers


class State(NamedTuple):
    variables: Variables
    optimizer: Any
    step: Any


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
    graph, params, rest = nnx.split(model, nnx.Param, ...)  # type: ignore[misc]
    return graph, Variables(params, jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, rest))


def merge(graph: nnx.GraphDef, variables: Variables) -> Any:
    return nnx.merge(graph, variables.params, _with_keys(variables.rest), copy=True)


def update(model: nnx.Module, variables: Variables) -> None:
    """By way of the host, so that the model's arrays are tied to no device."""
    params, rest = jax.tree.map(jnp.array, jax.device_get(variables))
    nnx.update(model, params, _with_keys(rest))


def to_arrays(tree: State | Variables) -> Arrays:
    return dict(zip(_names(tree), jax.tree.leaves(tree), strict=True))


def from_arrays(arrays: Arrays, like: Any) -> Any:
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in _names(like)])


def name(path: tuple[Any, ...]) -> str:
    return "model." + jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")


def _modes(model: nnx.Module) -> list[tuple[nnx.Module, str]]:
    return [(layer, mode) for _, layer in nnx.iter_modules(model) for mode in _MODES if hasattr(layer, mode)]


def _names(tree: State | Variables) -> list[str]:
    if isinstance(tree, Variables):
        return [name(path) for part in tree for path, _ in jax.tree.leaves_with_path(part)]
    optimizer = (f"optimizer.{index}" for index in range(len(jax.tree.leaves(tree.optimizer))))
    return [*_names(tree.variables), *optimizer, "step"]


def _with_keys(rest: Any) -> Any:
    def restore(_: Any, leaf: Any) -> Any:
        return jax.tree.map(jax.random.wrap_key_data, leaf) if isinstance(leaf, nnx.RngKey) else leaf

    return nnx.map_state(restore, rest)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
