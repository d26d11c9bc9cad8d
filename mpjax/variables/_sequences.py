"""Helpers shared by chains and factorised variables, whose outcomes are sequences of states."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core.arguments import ArrayLike, as_array, check_broadcast, check_indices, nan_unless
from mpjax._core.logspace import stop_gradient_at_log_zero


def log_product(terms: Array) -> Array:
    """Add up log-probabilities over positions. If one is −∞, the gradient is 0 in all of them."""
    return stop_gradient_at_log_zero(jnp.sum(terms, axis=-1))


def check_states(states: ArrayLike, distribution: Any) -> Any:
    """Check the states against K, the last axis of the distribution's first field.

    If the distribution has no such axis they pass, and `compiled` then refuses the distribution.
    """
    if not isinstance(distribution, tuple) or not distribution or distribution[0] is None:
        return states
    shape = as_array(distribution[0]).shape
    return check_indices("states", states, shape[-1]) if shape else states


def take(table: Array, index: Array, axis: int) -> Array:
    """Do `take_along_axis`, with leading axes that broadcast and an index that never wraps."""
    rank = max(table.ndim, index.ndim)
    table, index = (jnp.array(array, ndmin=rank, copy=False) for array in (table, index))
    return jnp.take_along_axis(table, index, axis, mode="clip")


def log_product_at(table: Array, states: Array) -> Array:
    """Return Σ_t table[..., t, previous state, state]. A table with one row ignores the previous state."""
    *batch, length, rows, size = table.shape
    described = f"states of shape {states.shape} and sequences of shape {(*batch, length)}"
    if states.shape[-1:] != (length,):
        raise ValueError(f"the lengths differ: got {described}")
    check_broadcast([states.shape[:-1], tuple(batch)], described)
    states = states.astype(int)
    previous = jnp.roll(states, 1, axis=-1).at[..., :1].set(0) % rows
    flat_table, flat_index = table.reshape(*batch, length, rows * size), previous * size + states
    terms = take(flat_table, flat_index[..., None], axis=-1)
    valid = jnp.all(states >= 0, axis=-1, keepdims=True)
    # As a factor, the NaN reaches the gradient too.
    return log_product(terms[..., 0] * nan_unless(valid, jnp.ones((), table.dtype)))


def as_shape(shape: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(np.atleast_1d(shape).tolist())


def mark_impossible(states: Array, logits: Array) -> Array:
    """Set a whole draw to −1 if, at any position, the row of `logits` has no mass or holds NaN."""
    possible = jnp.all(jnp.isfinite(jnp.max(logits, axis=-1)), axis=-1, keepdims=True)
    return jnp.where(possible, states, -1)
