"""What chains and factorised variables share: an outcome is a sequence of states, a position at a time."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core.arguments import ArrayLike, as_array, check_batches, check_indices, nan_unless
from mpjax._core.logspace import log_zero_where


def log_product(terms: Array) -> Array:
    """The sum of log-probabilities over positions. One zero takes the gradient from them all."""
    return log_zero_where(False, jnp.sum(terms, axis=-1))


def as_states(states: ArrayLike, distribution: Any) -> Any:
    """Indices, checked against the last axis of the distribution's first field."""
    first = distribution[0] if isinstance(distribution, tuple) and distribution else None
    shape = () if first is None else as_array(first).shape
    # A distribution without that axis is refused at the door.
    return check_indices("states", states, shape[-1]) if shape else states


def take(table: Array, index: Array, axis: int) -> Array:
    """`take_along_axis` with leading axes that broadcast, and an index that never wraps."""
    rank = max(table.ndim, index.ndim)
    table, index = (jnp.array(array, ndmin=rank, copy=False) for array in (table, index))
    return jnp.take_along_axis(table, index, axis, mode="clip")


def log_product_at(table: Array, states: Array) -> Array:
    """Σ_t table[..., t, previous state, state]. A table with one row ignores the previous state."""
    *batch, length, rows, size = table.shape
    described = f"states of shape {states.shape} and sequences of shape {(*batch, length)}"
    if states.shape[-1:] != (length,):
        raise ValueError(f"the lengths differ: got {described}")
    check_batches([states.shape[:-1], tuple(batch)], described)
    states = states.astype(int)
    previous = jnp.roll(states, 1, axis=-1).at[..., :1].set(0) % rows
    terms = take(table.reshape(*batch, length, rows * size), (previous * size + states)[..., None], -1)
    valid = jnp.all(states >= 0, axis=-1, keepdims=True)
    # As a factor, the NaN reaches the gradient too.
    return log_product(terms[..., 0] * nan_unless(valid, jnp.ones((), table.dtype)))


def as_shape(shape: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(np.atleast_1d(shape).tolist())


def mark_impossible(states: Array, logits: Array) -> Array:
    """−1 throughout a draw if, at any position, the row of `logits` has no mass or holds NaN."""
    possible = jnp.all(jnp.isfinite(jnp.max(logits, axis=-1)), axis=-1, keepdims=True)
    return jnp.where(possible, states, -1)
