"""Dynamic programming over paths, in time linear in their length and with one `lax.scan` a pass.

`steps` has shape (..., T, K, K): the log-weight of going from a row's state to a column's. A path
starts in row 0 of step 0, and its weight is the product along it.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core.logspace import finite_part, is_empty, normalize, smooth_max, zero_where


def _time_first(steps: Array, alpha: Array | float = 1.0) -> Array:
    batch = jnp.broadcast_shapes(steps.shape[:-3], jnp.shape(alpha))
    return jnp.moveaxis(jnp.broadcast_to(steps, batch + steps.shape[-3:]), -3, 0)


def _start(steps: Array) -> Array:
    """Whether a state is the one that paths start in, for steps with time first."""
    return jnp.broadcast_to(jnp.arange(steps.shape[-1]) == 0, steps.shape[1:-1])


def _level(message: Array) -> tuple[Array, Array]:
    """Take the peak out of a message, so that its rounding does not grow with the length.

    The peak is differentiated too: that restores the cotangents' sum at each step, which would drift.
    """
    top = jnp.max(message, axis=-1)
    return message - finite_part(top)[..., None], top


def forward(steps: Array, alpha: Array | float = 1.0) -> tuple[Array, Array]:
    """Messages (..., T, K), each with peak 0, and terms (..., T) that add up to log Σ weight^α / α.

    At α = ∞ this is Viterbi's algorithm.
    """
    alpha = jnp.asarray(alpha, steps.dtype)

    def advance(message: Array, arrivals: Array) -> tuple[Array, Any]:
        message, top = _level(smooth_max(arrivals + message[..., None, :], alpha[..., None]))
        return message, (message, top)

    arrivals = _time_first(steps.mT, alpha)
    start = jnp.where(_start(arrivals), 0, -jnp.inf).astype(steps.dtype)
    last, (messages, terms) = jax.lax.scan(advance, start, arrivals)
    return jnp.moveaxis(messages, 0, -2), jnp.moveaxis(terms.at[-1].add(smooth_max(last, alpha)), 0, -1)


def condition(steps: Array, alpha: float = 1.0) -> Array:
    """Rescale all paths by one constant, so that every row has unit α-norm or is empty.

    At α = 1 the rows are the transitions of the chain with those weights. At ∞, the best paths weigh 1.
    """

    def retreat(ahead: Array, step: Array) -> tuple[Array, Array]:
        scores = step + ahead[..., None, :]
        return _level(smooth_max(scores, alpha))[0], scores

    steps = _time_first(steps)
    _, scores = jax.lax.scan(retreat, jnp.zeros_like(steps[0, ..., 0]), steps, reverse=True)
    return normalize(jnp.moveaxis(scores, 0, -3), alpha)


def reachable(steps: Array) -> Array:
    """Whether some path of positive weight arrives at each row, (..., T, K)."""

    def advance(reached: Array, allowed: Array) -> tuple[Array, Array]:
        return jnp.any(reached[..., None] & allowed, axis=-2), reached

    def search(allowed: Array) -> Array:
        return jax.lax.scan(advance, _start(allowed), allowed)[1]

    def everything(allowed: Array) -> Array:
        return jnp.ones(allowed.shape[:-1], bool).at[0].set(_start(allowed))

    allowed = _time_first(~jnp.isneginf(steps))
    return jnp.moveaxis(jax.lax.cond(jnp.all(allowed), everything, search, allowed), 0, -2)


def prune(steps: Array) -> Array:
    """Empty the rows that no path reaches, and every row if a path gets stuck in an empty one."""
    reached = reachable(steps)
    stuck = jnp.any(reached & is_empty(steps), axis=(-2, -1), keepdims=True)
    return zero_where((stuck | ~reached)[..., None], steps)
