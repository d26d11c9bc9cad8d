"""Dynamic programming over paths, in time linear in their length and with one `lax.scan` a pass.

`steps` has shape (..., T, K, K): the log-weight of going from a row's state to a column's. A path
starts in row 0 of step 0, and its weight is the product along it.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from mpjax._core.arguments import ArrayLike, usual_promotion
from mpjax._core.logspace import finite_part, normalize, smooth_max


class ForwardPass(NamedTuple):
    messages: Array  # (..., T, K): the log-weight of the paths that end in each state, less its maximum
    terms: Array  # (..., T): these add up to (1/α) log Σ weight^α over all paths


def forward(steps: Array, alpha: ArrayLike = 1.0) -> ForwardPass:
    """Run the forward algorithm, which at α = ∞ is Viterbi's. A step that holds +∞ has the term +∞."""
    alpha = jnp.asarray(alpha, steps.dtype)
    steps = _time_first(steps, alpha)
    messages, terms = _split_off_max(_messages(steps, alpha[..., None]))
    holds_infinity = jnp.max(jax.lax.stop_gradient(steps), axis=(-2, -1)) == jnp.inf
    terms += jnp.where(holds_infinity, jnp.inf, 0.0)
    terms = terms.at[-1].add(smooth_max(messages[-1], alpha))
    return ForwardPass(jnp.moveaxis(messages, 0, -2), jnp.moveaxis(terms, 0, -1))


@jax.custom_jvp
@usual_promotion()
def _messages(steps: Array, alpha: Array) -> Array:
    """Run the recursion m'_j = (1/α) log Σ_i exp α(m_i + step_ij), with time on the first axis.

    Each operation in a scan costs a dispatch a step, so this is `smooth_max` cut down to its value.
    """
    finite_alpha = jnp.minimum(alpha, jnp.finfo(alpha.dtype).max)[..., None]

    def advance(message: Array, step: Array) -> tuple[Array, Array]:
        best, shifted = _score_transitions(message, step)
        total = jnp.sum(jnp.exp(finite_alpha * shifted), axis=-2)
        message = best + jnp.log(jnp.maximum(total, 1)) / alpha
        return message, message

    _, messages = jax.lax.scan(advance, _first_message(steps), steps)
    return messages


@functools.partial(_messages.defjvp, symbolic_zeros=True)
@usual_promotion()
def _messages_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Average the tangents of the transitions into each state, by their shares of its message.

    The shares are found for all steps at once. That leaves a linear scan, whose transpose is the backward
    pass of the forward-backward algorithm.
    """
    (steps, alpha), (steps_dot, alpha_dot) = primals, tangents
    # If XLA recomputed the steps it could round them differently, and the best would miss their maximum.
    steps = jax.lax.optimization_barrier(steps)
    messages = _messages(steps, alpha)
    previous = jnp.concatenate([_first_message(steps)[None], messages[:-1]])
    _, shifted = _score_transitions(previous, steps)
    infinite_alpha = jnp.isinf(alpha)
    exponents = jnp.where(infinite_alpha, 0.0, alpha)[..., None] * finite_part(shifted)
    has_no_share = (shifted == -jnp.inf) | (infinite_alpha[..., None] & (shifted < 0))
    weights = jnp.where(has_no_share, 0.0, jnp.exp(exponents))
    total = jnp.sum(weights, axis=-2)
    total = jnp.where(total == 0, 1.0, total)
    shares = weights / total[..., None, :]

    # The part of each tangent that does not come through the previous message.
    direct = jnp.zeros_like(messages)
    if not isinstance(steps_dot, SymbolicZero):
        direct += jnp.sum(shares * steps_dot, axis=-2)
    if not isinstance(alpha_dot, SymbolicZero):
        entropy = jnp.log(total) - jnp.sum(shares * finite_part(exponents), axis=-2)
        direct -= entropy / alpha / alpha * alpha_dot

    def advance(tangent: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        message, shares, direct = inputs
        _, (tangent, _) = jax.jvp(_split_off_max, (message,), (tangent,))
        tangent = direct + jnp.sum(shares * tangent[..., None], axis=-2)
        return tangent, tangent

    _, messages_dot = jax.lax.scan(advance, jnp.zeros_like(messages[0]), (previous, shares, direct))
    return messages, messages_dot


def _score_transitions(message: Array, step: Array) -> tuple[Array, Array]:
    """Return the largest m_i + step_ij into each state j, as a constant, and all of them less that."""
    shifted_message, _ = _split_off_max(message)
    scores = shifted_message[..., None] + jnp.where(step == jnp.inf, 0.0, step)
    best = jnp.max(jax.lax.stop_gradient(scores), axis=-2)
    return best, scores - finite_part(best)[..., None, :]


def _first_message(steps: Array) -> Array:
    return jnp.where(_is_start(steps), 0, -jnp.inf).astype(steps.dtype)


def _time_first(steps: Array, alpha: Array | float = 1.0) -> Array:
    batch = jnp.broadcast_shapes(steps.shape[:-3], jnp.shape(alpha))
    return jnp.moveaxis(jnp.broadcast_to(steps, batch + steps.shape[-3:]), -3, 0)


def _is_start(steps: Array) -> Array:
    """Return whether each state is the one that paths start in, for steps with time first."""
    return jnp.broadcast_to(jnp.arange(steps.shape[-1]) == 0, steps.shape[1:-1])


def _split_off_max(message: Array) -> tuple[Array, Array]:
    """Return a message less its maximum, and that maximum, so that rounding does not grow with the length.

    The maximum is differentiated too: that restores the cotangents' sum at each step, which would drift.
    """
    maximum = jnp.max(message, axis=-1)
    return message - finite_part(maximum)[..., None], maximum


def normalize_paths(steps: Array, alpha: float = 1.0) -> Array:
    """Rescale all paths by one constant, so that every row has unit α-norm or is empty.

    At α = 1 the rows are the transitions of the chain with those weights. At ∞, the best paths weigh 1.
    """

    def step_back(future: Array, step: Array) -> tuple[Array, Array]:
        scores = step + future[..., None, :]
        future, _ = _split_off_max(smooth_max(scores, alpha))
        return future, scores

    steps = _time_first(steps)
    _, scores = jax.lax.scan(step_back, jnp.zeros_like(steps[0, ..., 0]), steps, reverse=True)
    return normalize(jnp.moveaxis(scores, 0, -3), alpha)


def reachable(steps: Array) -> Array:
    """Return whether some path of positive weight arrives at each row, (..., T, K)."""

    def advance(reached: Array, step: Array) -> tuple[Array, Array]:
        return jnp.any(reached[..., None] & (step != -jnp.inf), axis=-2), reached

    steps = _time_first(steps)
    _, reached = jax.lax.scan(advance, _is_start(steps), steps)
    return jnp.moveaxis(reached, 0, -2)
