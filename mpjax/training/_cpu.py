"""The one trick that is only for a CPU. It changes no result beyond rounding.

XLA spreads each convolution over the cores, and streams a whole batch's feature maps through memory. It is
faster to cut the batch into pieces that stay in cache, and to give each core whole pieces.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_PIECE_VALUES = 2**18  # in a piece's largest feature map
_MOST_PIECES = 16  # each is compiled apart

COMPILER_OPTIONS = {"xla_cpu_multi_thread_eigen": False}


def is_only_device() -> bool:
    return jax.default_backend() == "cpu" and jax.device_count() == 1


def piece_size(batch_size: int, values_per_image: int) -> int:
    if not is_only_device():
        return batch_size
    return min(batch_size, max(_PIECE_VALUES // values_per_image, -(-batch_size // _MOST_PIECES)))


def in_pieces(function: Callable[..., Any], size: int, *batches: jax.Array) -> Any:
    """`function(*batches)`, for a function that treats each example on its own."""
    if size >= len(batches[0]):
        return function(*batches)
    starts = range(0, len(batches[0]), size)
    pieces = [function(*(batch[start : start + size] for batch in batches)) for start in starts]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *pieces)
