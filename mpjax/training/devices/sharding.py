"""Data parallelism: everything is replicated on every device, and only a batch's examples are divided."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np
import platformdirs
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")

AXIS = "devices"


@functools.cache
def mesh() -> Mesh:
    # `jax.make_mesh` would give explicit axes, under which a gather from a divided batch raises.
    return Mesh(np.array(jax.devices()), AXIS)


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(mesh(), PartitionSpec(*axes))


def enable_compilation_cache() -> None:
    """Turn on JAX's persistent compilation cache in the user's cache folder, unless one is set already.

    Not on a CPU, whose compiled programs are tied to the exact chip. Nor in several processes: only the first
    writes the cache, and those that miss it would wait for that one.
    """
    alone = jax.process_count() == 1
    if alone and jax.default_backend() != "cpu" and not jax.config.values["jax_compilation_cache_dir"]:
        folder = platformdirs.user_cache_path("mpjax") / "compiled"
        with contextlib.suppress(OSError):  # a compute node's home may be read-only
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()  # raises unless the folder is writable
            jax.config.update("jax_compilation_cache_dir", str(folder))


def describe() -> str:
    text = jax.devices()[0].device_kind
    if jax.device_count() > 1:
        text = f"{jax.device_count()} x {text}"
    if jax.process_count() > 1:
        text += f" in {jax.process_count()} processes"
    return text


def replicate(tree: T) -> T:
    """Put on every device values that all the processes share."""
    return _place(tree, _sharding())


def shard(tree: T) -> T:
    """Give each device its share of the first axis, of values that all the processes share."""
    return _place(tree, _sharding(AXIS))


def _place(tree: T, sharding: NamedSharding) -> T:
    def place(value: Any) -> Array:
        if isinstance(value, Array) and value.sharding == sharding:
            return value
        array = np.asarray(value)
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

    return jax.tree.map(place, tree)


def shard_batch(batch: T) -> T:
    """Inside `jit`: give each device its share of the examples."""
    return jax.lax.with_sharding_constraint(batch, _sharding(AXIS))


@functools.lru_cache(maxsize=32)
def compiled(function: Callable[..., T], *static: Hashable, sharded: bool = False) -> Callable[..., T]:
    """Jit a function with its first arguments fixed. Its results are replicated, or else sharded."""
    sharding = _sharding(AXIS) if sharded else _sharding()
    options = _compiler_options()
    return jax.jit(functools.partial(function, *static), out_shardings=sharding, compiler_options=options)


def jit_in_place(function: Callable[..., T], *, sharded: bool) -> Callable[..., T]:
    """Jit a function whose first result overwrites its first argument. Its second is replicated."""
    shardings = _sharding(AXIS) if sharded else _sharding(), _sharding()
    return jax.jit(function, donate_argnums=0, out_shardings=shardings, compiler_options=_compiler_options())


def _compiler_options() -> dict[str, str]:
    """Turn off XLA's YNNPACK kernels, which are slower than its Eigen ones on these small convolutions."""
    return {"xla_cpu_experimental_ynn_fusion_type": ""} if jax.default_backend() == "cpu" else {}
