"""Tasks side by side. Each takes a *slot*, a place on the arrays' first axis, which the devices share out."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import PartitionSpec

from mpjax.training.devices import sharding

T = TypeVar("T")


def stack(trees: Sequence[T]) -> T:
    """Put each tree in its slot."""
    return sharding.shard(jax.tree.map(lambda *leaves: np.array(leaves), *trees))


def fetch(stacked: T) -> T:
    """Return all the slots on the host. Other processes' pass through the devices, a leaf at a time."""
    if jax.process_count() == 1:
        return jax.device_get(stacked)
    return jax.tree.map(lambda leaf: multihost_utils.process_allgather(leaf, tiled=True), stacked)


def in_each(function: Callable[..., T], shared: int = 0) -> Callable[..., T]:
    """Inside `jit`: call the function in each slot. Its first `shared` arguments are alike in all.

    Under `vmap` alone, XLA cannot divide convolutions, and every device would compute every slot.
    """

    def on_one_device(common: tuple, own: tuple) -> T:
        in_one_slot = functools.partial(function, *common)
        if len(jax.tree.leaves(own)[0]) > 1:
            return jax.vmap(in_one_slot)(*own)
        # `vmap` would make grouped convolutions even of one slot, and lose cuDNN's backward kernels.
        results = in_one_slot(*jax.tree.map(lambda leaf: leaf[0], own))
        return jax.tree.map(lambda leaf: leaf[None], results)

    divided, whole = PartitionSpec(sharding.AXIS), PartitionSpec()
    # The check would hold a user's own loops and derivative rules to rules that only collectives need.
    mapped = jax.shard_map(
        on_one_device, mesh=sharding.mesh(), in_specs=(whole, divided), out_specs=divided, check_vma=False
    )
    return lambda *arguments: mapped(arguments[:shared], arguments[shared:])


def compiled(function: Callable[..., T], *static: Hashable) -> Callable[..., T]:
    """Jit a function in each slot, with its first arguments fixed."""
    return sharding.compiled(_call_in_each, function, static, sharded=True)


def _call_in_each(function: Callable[..., T], static: tuple, *arguments: Any) -> T:
    return in_each(functools.partial(function, *static))(*arguments)
