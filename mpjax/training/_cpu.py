"""The tricks that are only for a CPU. They change no result beyond rounding.

A whole batch's feature maps overflow the cache, and XLA asks the system afresh for their memory at every
step. So the batch is cut into pieces whose gradients are added up, one after another in the same memory.
The loop is unrolled: inside `lax.scan`, XLA gives convolutions a very slow kernel.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_PIECE_VALUES = 2**18  # in a piece's largest feature map
_LANES = 2  # pieces under way at once
_MOST_PIECES = 16  # each is compiled apart


def compiler_options() -> dict[str, str]:
    """XLA's YNNPACK kernels are slower than its Eigen ones on these small convolutions."""
    return {"xla_cpu_experimental_ynn_fusion_type": ""} if jax.default_backend() == "cpu" else {}


def piece_size(batch_size: int, values_per_image: int) -> int:
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return batch_size
    return min(batch_size, max(_PIECE_VALUES // values_per_image, -(-batch_size // _MOST_PIECES)))


def mean_in_pieces(
    function: Callable[..., tuple[Any, Any]], size: int, *batches: jax.Array
) -> tuple[Any, Any]:
    """`function(images, ...)`, which returns a mean over examples and something that is the same for all."""
    count = len(batches[0])
    if size >= count:
        return function(*batches)
    totals: collections.deque = collections.deque()
    for start in range(0, count, size):
        images, *others = (batch[start : start + size] for batch in batches)
        total = totals.popleft() if len(totals) == _LANES else None
        if total is not None:
            # Adding this zero makes a piece wait for its lane. Otherwise XLA would start them all at once.
            images += 0 * jnp.asarray(sum(leaf.ravel()[0] for leaf in jax.tree.leaves(total)), images.dtype)
        mean, same = function(images, *others)
        share = _scaled(mean, len(images) / count)
        totals.append(share if total is None else _sum(total, share))
    return functools.reduce(_sum, totals), same


def _sum(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)


def _scaled(tree: Any, factor: float) -> Any:
    return jax.tree.map(lambda leaf: factor * leaf, tree)
