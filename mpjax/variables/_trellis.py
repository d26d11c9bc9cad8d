"""Dynamic programming over paths, in time linear in their length and with one `lax.scan` a pass.

`steps` has shape (..., T, K, K): the log-weight of going from a row's state to a column's. A path
starts in row 0 of step 0, and its weight is the product along it.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from mpjax._core.arguments import usual_promotion
from mpjax._core.logspace import finite_part, normalize, smooth_max


def forward(steps: Array, alpha: Array | float = 1.0) -> tuple[Array, Array]:
    """Messages (..., T, K), each with peak 0, and terms (..., T) that add up to log Σ weight^α / α.

    At α = ∞ this is Viterbi's algorithm. A step that holds +∞ has the term +∞.
    """
    alpha = jnp.asarray(alpha, steps.dtype)
    steps = _time_first(steps, alpha)
    messages, terms = _level(_messages(steps, alpha[..., None]))
    terms += jnp.where(jnp.max(jax.lax.stop_gradient(steps), axis=(-2, -1)) == jnp.inf, jnp.inf, 0.0)
    terms = terms.at[-1].add(smooth_max(messages[-1], alpha))
    return jnp.moveaxis(messages, 0, -2), jnp.moveaxis(terms, 0, -1)


@jax.custom_jvp
@usual_promotion()
def _messages(steps: Array, alpha: Array) -> Array:
    """The recursion m'_j = log Σ_i exp α(m_i + step_ij) / α, with time first.

    Each operation in a scan costs a dispatch a step, so this is `smooth_max` cut down to its value.
    """
    finite_alpha = jnp.minimum(alpha, jnp.finfo(alpha.dtype).max)[..., None]

    def advance(message: Array, step: Array) -> tuple[Array, Array]:
        top, gaps = _arrivals(message, step)
        total = jnp.sum(jnp.exp(finite_alpha * gaps), axis=-2)
        message = top + jnp.log(jnp.maximum(total, 1)) / alpha
        return message, message

    return jax.lax.scan(advance, _first_message(steps), steps)[1]


@functools.partial(_messages.defjvp, symbolic_zeros=True)
@usual_promotion()
def _messages_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """A message's tangent is the mean of its arrivals'. Their shares are found for all steps at once.

    That leaves a linear scan, whose transpose is the backward pass that gives the marginals.
    """
    (steps, alpha), (steps_dot, alpha_dot) = primals, tangents
    steps = jax.lax.optimization_barrier(steps)  # recomputed, they could round otherwise and miss their peak
    messages = _messages(steps, alpha)
    previous = jnp.concatenate([_first_message(steps)[None], messages[:-1]])
    _, gaps = _arrivals(previous, steps)
    hard = jnp.isinf(alpha)
    exponents = jnp.where(hard, 0.0, alpha)[..., None] * finite_part(gaps)
    powers = jnp.where((gaps == -jnp.inf) | (hard[..., None] & (gaps < 0)), 0.0, jnp.exp(exponents))
    total = jnp.sum(powers, axis=-2)
    total = jnp.where(total == 0, 1.0, total)
    shares = powers / total[..., None, :]

    direct = jnp.zeros_like(messages)
    if not isinstance(steps_dot, SymbolicZero):
        direct += jnp.sum(shares * steps_dot, axis=-2)
    if not isinstance(alpha_dot, SymbolicZero):
        entropy = jnp.log(total) - jnp.sum(shares * finite_part(exponents), axis=-2)
        direct -= entropy / alpha / alpha * alpha_dot

    def advance(tangent: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        message, shares, direct = inputs
        _, (tangent, _) = jax.jvp(_level, (message,), (tangent,))
        tangent = direct + jnp.sum(shares * tangent[..., None], axis=-2)
        return tangent, tangent

    return messages, jax.lax.scan(advance, jnp.zeros_like(messages[0]), (previous, shares, direct))[1]


def _arrivals(message: Array, step: Array) -> tuple[Array, Array]:
    """The best log-weight of arriving at each column, as a constant, and each row's gap to it."""
    scores = _level(message)[0][..., None] + jnp.where(step == jnp.inf, 0.0, step)
    top = jnp.max(jax.lax.stop_gradient(scores), axis=-2)
    return top, scores - finite_part(top)[..., None, :]


def _first_message(steps: Array) -> Array:
    return jnp.where(_start(steps), 0, -jnp.inf).astype(steps.dtype)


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

    def advance(reached: Array, step: Array) -> tuple[Array, Array]:
        return jnp.any(reached[..., None] & (step != -jnp.inf), axis=-2), reached

    steps = _time_first(steps)
    return jnp.moveaxis(jax.lax.scan(advance, _start(steps), steps)[1], 0, -2)
