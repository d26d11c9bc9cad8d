"""Data parallelism: everything is replicated on every device, and only a batch's examples are divided."""

import functools
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mpjax.errors import InputError

T = TypeVar("T")


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    # `jax.make_mesh` would give explicit axes, under which a gather from a divided batch raises.
    return NamedSharding(Mesh(np.array(jax.devices()), "batch"), PartitionSpec(*axes))


def describe() -> str:
    kind, count, processes = jax.devices()[0].device_kind, jax.device_count(), jax.process_count()
    return (kind if count == 1 else f"{count} x {kind}") + (f" in {processes} processes" * (processes > 1))


def is_leader() -> bool:
    return jax.process_index() == 0


def replicate(tree: T) -> T:
    """Put on every device host values that all the processes share."""

    def place(value: Any) -> Array:
        array = np.asarray(value)
        return jax.make_array_from_callback(array.shape, _sharding(), lambda _: array)

    return jax.tree.map(place, tree)


def divided(batch: T) -> T:
    """Inside `jit`: give each device its share of the examples."""
    return jax.lax.with_sharding_constraint(batch, _sharding("batch"))


@functools.cache
def compiled(function: Callable[..., T], options: tuple[tuple[str, Any], ...], donate: bool) -> Callable[..., T]:
    """Jit a function whose first argument is static and whose second may be updated in place."""
    return jax.jit(
        function,
        static_argnums=0,
        donate_argnums=1 if donate else (),
        out_shardings=_sharding(),
        compiler_options=dict(options),
    )


def from_leader(function: Callable[[], T]) -> T:
    """Call `function` in the first process alone. Its result, or its refusal, reaches all of them."""
    if jax.process_count() == 1:
        return function()
    try:
        outcome: Any = function() if is_leader() else None
    except (InputError, OSError) as error:
        outcome = error
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(message.size))
    message = multihost_utils.broadcast_one_to_all(message if is_leader() else np.zeros(size, np.uint8))
    outcome = pickle.loads(np.asarray(message, np.uint8).tobytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def require_same(what: str, digest: str) -> None:
    """Processes that differ would train on a mixture, or wait for each other for ever."""
    if jax.process_count() > 1:
        digests = multihost_utils.process_allgather(np.frombuffer(digest.encode(), np.uint8))
        if (digests != digests[0]).any():
            raise InputError(f"{what} differ between the processes")
