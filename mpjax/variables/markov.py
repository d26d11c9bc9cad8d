"""Markov chains: the bounds and objectives of a variable with K^T states, in O(T K²) time.

Each function returns what its namesake in `mpjax` would for the list of all paths. q is the chain, r the
oracle and p the prior, which is uniform over paths by default. α is a scalar or lies over the batch axes.

Each pass is one `lax.scan`, so the program does not grow with T. A gradient adds one linear pass backwards;
forward mode and second derivatives work too. To use one transition matrix at every step, broadcast it:

>>> sticky = jnp.log(jnp.array([[0.9, 0.1], [0.3, 0.7]]))
>>> chain = Chain(jnp.zeros(2), jnp.broadcast_to(sticky, (99, 2, 2)))  # 2^100 paths
>>> print(f"{jnp.exp(-log_max_probability(chain) / 99):.2f}")  # the likeliest path's q/p, a step
1.80
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import ArrayLike, Field, Layouts, compiled, nan_unless
from mpjax._core.logspace import (
    clip_log_probability,
    finite_part,
    is_empty,
    log_zero_where,
    normalize,
    row_max,
    stop_gradient_at_log_zero,
)
from mpjax.variables._sequences import (
    as_shape,
    check_states,
    log_product,
    log_product_at,
    mark_impossible,
    take,
)
from mpjax.variables._trellis import forward, normalize_paths, reachable

__all__ = [
    "Chain",
    "log_intersection",
    "log_likelihood",
    "log_max_probability",
    "log_probability",
    "log_renyi_intersection",
    "log_renyi_probability",
    "log_soft_probability",
    "log_subset_intersection",
    "log_subset_likelihood",
    "marginals",
    "posterior",
    "sample",
    "skeleton",
]


class Chain(NamedTuple):
    """A distribution over paths of length T. Each row is normalised on its own; −∞ is probability 0.

    A row may be all −∞ if no path reaches it. A chain that does reach one counts as having no mass.

    Attributes:
        initial_logits: (..., K).
        transition_logits: (..., T − 1, K, K), from the row's state to the column's.
    """

    initial_logits: Field
    transition_logits: Field


_LAYOUTS: Layouts = {Chain: {"initial_logits": ("K",), "transition_logits": ("T-1", "K", "K")}}
_compiled = compiled(_LAYOUTS)

# The private functions hold a chain as `steps`, (..., T, K, K). So q, r and p come from `_log_steps`.


def _stack_steps(initial: Array, transitions: Array) -> Array:
    """Return one array (..., T, K, K), with `initial` in every row of step 0."""
    batch = jnp.broadcast_shapes(initial.shape[:-1], transitions.shape[:-3])
    first = jnp.broadcast_to(initial[..., None, None, :], (*batch, 1, *transitions.shape[-2:]))
    return jnp.concatenate([first, jnp.broadcast_to(transitions, batch + transitions.shape[-3:])], axis=-3)


def _as_chain(steps: Array) -> Chain:
    return Chain(steps[..., 0, 0, :], steps[..., 1:, :, :])


def _log_steps(chain: Chain, *, drop_unreached: bool = True) -> Array:
    """Return the steps' log-probabilities. Every row is empty if some path gets stuck in an empty one.

    With `drop_unreached`, a row that no path reaches is empty too. Unlike `normalize`, this makes every
    decision on one number a row, so that the steps are written to memory once.
    """

    def sum_exp(rows: Array) -> Array:
        return jnp.sum(jnp.exp(rows - row_max(rows)), axis=-1, keepdims=True)

    initial, transitions = chain
    maxima = _stack_steps(row_max(initial), row_max(transitions))
    totals = _stack_steps(sum_exp(initial), sum_exp(transitions))
    # A chain without zeros needs no search: it reaches every row but the unused ones of step 0.
    has_no_zeros = jnp.minimum(jnp.min(initial, initial=0), jnp.min(transitions, initial=0)) > -jnp.inf
    reached = jax.lax.cond(
        has_no_zeros,
        lambda: jnp.ones(totals.shape, bool).at[..., 0, 1:, :].set(False),
        lambda: reachable(_stack_steps(initial, transitions))[..., None],
    )
    stuck = jnp.min(jnp.where(reached, totals, 1.0), axis=(-3, -2), keepdims=True) == 0
    # One NaN spoils the whole chain, or a path that avoids it would hide it.
    valid = ~jnp.isnan(jnp.sum(totals, axis=(-3, -2), keepdims=True))
    log_totals = nan_unless(valid, jnp.log(jnp.where(totals == 0, 1.0, totals)))
    log_probabilities = _stack_steps(initial, transitions) - maxima - log_totals
    return log_zero_where(stuck | (drop_unreached & ~reached), log_probabilities)


def _prior_steps(prior: Chain | None, model: Chain) -> Array:
    if prior is None:
        return normalize(jnp.zeros((1, 1, model.initial_logits.shape[-1]), model.initial_logits.dtype))
    return _log_steps(prior, drop_unreached=False)


def _is_outside(q: Array, p: Array) -> Array:
    """Return whether each transition has mass in q and none in p."""
    return jnp.isneginf(p) & ~jnp.isneginf(q)


def _has_path_outside(q: Array, p: Array) -> Array:
    return jnp.any(_is_outside(q, p), axis=(-3, -2, -1))


def _log_soft_bound(q: Array, p: Array, alpha: ArrayLike) -> Array:
    # A path outside p makes the norm +∞. `_has_path_outside` would say so too, but make XLA store q and p.
    log_ratio = q - jnp.where(jnp.isneginf(q), finite_part(p), p)
    log_norm = jnp.sum(forward(log_ratio, alpha).terms, axis=-1)
    return clip_log_probability(log_zero_where(jnp.isinf(log_norm), -log_norm))


def _log_likelihood(q: Array, r: Array, p: Array) -> Array:
    log_ratio = r - finite_part(p)
    # Both sums grow with the length while their difference need not, so it is taken term by term.
    terms = forward(q + log_ratio).terms - finite_part(forward(log_ratio, jnp.inf).terms)
    impossible = _has_path_outside(q, p) | _has_path_outside(r, p)
    return clip_log_probability(log_zero_where(impossible, log_product(terms)))


def _limit_log_ratio(q: Array, p: Array, power_sign: Array | int = 1) -> Array:
    """Return log(q/p), or log(p/q) for a negative sign, as all zeros of p are approached together.

    If each zero is ε, a path through n of them grows as 1/ε^(sign·n). Only the fastest growing keep mass.
    """
    growth = jnp.where(jnp.isneginf(q), -jnp.inf, power_sign * _is_outside(q, p)).astype(q.dtype)
    outgrown = normalize_paths(jax.lax.stop_gradient(growth), jnp.inf) < 0
    return log_zero_where(outgrown, jnp.where(power_sign < 0, -1, 1) * (finite_part(q) - finite_part(p)))


@_compiled
def log_soft_probability(chain: Chain, alpha: ArrayLike, *, prior: Chain | None = None) -> Array:
    """log P_α = −log Σ (q/p)^α / α over all paths, for α in (0, ∞]. Shape (...).

    >>> uniform = Chain(jnp.zeros(2), jnp.zeros((99, 2, 2)))
    >>> print(f"{log_soft_probability(uniform, 2.0) / jnp.log(2):.2f}")
    -50.00
    """
    return _log_soft_bound(_log_steps(chain), _prior_steps(prior, chain), alpha)


@_compiled
def log_max_probability(chain: Chain, *, prior: Chain | None = None) -> Array:
    """log B = log min p/q over all paths. Shape (...). At a tie the gradient is a subgradient."""
    return _log_soft_bound(_log_steps(chain), _prior_steps(prior, chain), jnp.inf)


@_compiled
def log_renyi_probability(chain: Chain, alpha: ArrayLike, *, prior: Chain | None = None) -> Array:
    """log R_α = −log Σ p (q/p)^α / α, the prior-weighted bound. Shape (...).

    At a small α the rounding error grows, to the order of 1e-7 T/α in float32.
    """
    q, p = _log_steps(chain), _prior_steps(prior, chain)
    alpha = jnp.asarray(alpha)
    step_alpha = alpha[..., None, None, None]
    # p (q/p)^α is the α-th power of q/p^(1 − 1/α). Below α = 1, a zero of p makes it 0.
    steps = log_zero_where(jnp.isneginf(p) & (step_alpha < 1), q - (1 - 1 / step_alpha) * finite_part(p))
    log_bound = -log_product(forward(steps, alpha).terms)
    empty = is_empty(q[..., 0, 0, :]) | is_empty(p[..., 0, 0, :])
    log_bound = log_zero_where(empty | (_has_path_outside(q, p) & (alpha > 1)), log_bound)
    return jnp.where(alpha < 1, log_bound, clip_log_probability(log_bound))


@_compiled
def log_likelihood(chain: Chain, oracle: Chain, *, prior: Chain | None = None) -> Array:
    """log P(oracle | model) = log Σ q r/p + log B(r). Shape (...)."""
    return _log_likelihood(_log_steps(chain), _log_steps(oracle), _prior_steps(prior, chain))


@_compiled
def log_intersection(chain: Chain, oracle: Chain, alpha: ArrayLike, *, prior: Chain | None = None) -> Array:
    """log P(oracle and model) = `log_likelihood` + log P_α(q). Shape (...)."""
    q, r, p = _log_steps(chain), _log_steps(oracle), _prior_steps(prior, chain)
    return stop_gradient_at_log_zero(_log_likelihood(q, r, p) + _log_soft_bound(q, p, alpha))


@_compiled
def log_renyi_intersection(
    chain: Chain, oracle: Chain, alpha: ArrayLike, *, prior: Chain | None = None
) -> Array:
    """`log_likelihood` + log R_α(q). Shape (...). At α = 2 the oracle maximises it, whatever the prior."""
    log_bound = log_renyi_probability(chain, alpha, prior=prior)
    log_bound = jnp.where(jnp.isposinf(log_bound), 0.0, log_bound)  # the likelihood's −∞ wins there
    return stop_gradient_at_log_zero(log_likelihood(chain, oracle, prior=prior) + log_bound)


@_compiled
def log_subset_likelihood(chain: Chain, oracle: Chain, alpha: ArrayLike) -> Array:
    """−log Σ (r/q)^α / α: the likelihood of an oracle that lies inside the model. Shape (...)."""
    return _log_soft_bound(_log_steps(oracle), _log_steps(chain), alpha)


@_compiled
def log_subset_intersection(
    chain: Chain, oracle: Chain, alpha: ArrayLike, *, prior: Chain | None = None
) -> Array:
    """`log_subset_likelihood` + log P_α(q). Shape (...)."""
    q, r, p = _log_steps(chain), _log_steps(oracle), _prior_steps(prior, chain)
    return stop_gradient_at_log_zero(_log_soft_bound(r, q, alpha) + _log_soft_bound(q, p, alpha))


@compiled(_LAYOUTS, signed_alpha=True)
def skeleton(chain: Chain, alpha: ArrayLike, *, prior: Chain | None = None) -> Chain:
    """The α-skeleton ∝ (q/p)^α, for α in [−∞, ∞]: a chain again, whose logits are log-probabilities.

    Its rows look ahead to the end of the path, so they are not the skeletons of the model's rows.

    >>> chain = Chain(jnp.zeros(2), jnp.log(jnp.array([[[1.0, 0.0], [0.5, 0.5]]])))
    >>> print(jnp.array_str(marginals(skeleton(chain, 2.0))[0], precision=2))
    [0.67 0.33]
    """
    q, p = _log_steps(chain), _prior_steps(prior, chain)
    alpha = jnp.asarray(alpha)[..., None, None, None]
    shifted = normalize_paths(_limit_log_ratio(q, p, jnp.sign(alpha)), jnp.inf)  # the best paths weigh 1
    magnitude = jnp.where(alpha < 0, -alpha, alpha)
    infinite_alpha = jnp.isinf(alpha)
    log_power = jnp.where(infinite_alpha, 0.0, magnitude) * finite_part(shifted)
    has_no_mass = jnp.isneginf(shifted) | (infinite_alpha & (shifted < 0))
    return _as_chain(normalize_paths(log_zero_where(has_no_mass, log_power)))


@_compiled
def posterior(chain: Chain, oracle: Chain, *, prior: Chain | None = None) -> Chain:
    """The chain ∝ q r/p, whose logits are log-probabilities. It has no mass if q and r are disjoint."""
    joint = _log_steps(chain) + _log_steps(oracle)
    # Rows that only one of the two reaches could otherwise set the messages' scale.
    joint = log_zero_where(~reachable(joint)[..., None], joint)
    return _as_chain(normalize_paths(_limit_log_ratio(joint, _prior_steps(prior, chain))))


@_compiled
def marginals(chain: Chain) -> Array:
    """The probability of each state at each position, (..., T, K)."""
    return jnp.exp(normalize(forward(_log_steps(chain)).messages))


def log_probability(chain: Chain, states: ArrayLike) -> Array:
    """log q of the paths `states`, integers of shape (..., T). Shape (...).

    >>> print(f"{log_probability(Chain(jnp.zeros(2), jnp.zeros((2, 2, 2))), [0, 1, 1]):.4f}")
    -2.0794
    """
    return _log_probability(chain, check_states(states, chain))


@_compiled
def _log_probability(chain: Chain, states: Array) -> Array:
    # Normalising a second time recovers the digits of a log-probability that is close to 0.
    return log_product_at(normalize(_log_steps(chain)), states)


def sample(key: Array, chain: Chain, shape: int | tuple[int, ...] = ()) -> Array:
    """Draw paths: integers of shape (*shape, ..., T). A chain without mass gives −1 throughout.

    >>> sample(jax.random.key(0), Chain(jnp.zeros(3), jnp.zeros((9, 3, 3))), (5,)).shape
    (5, 10)
    """
    return _sample(key, chain, as_shape(shape))


@compiled(_LAYOUTS, static=("shape",))
def _sample(key: Array, chain: Chain, shape: tuple[int, ...]) -> Array:
    def advance(previous: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        key, step = inputs
        row = take(step, previous[..., None, None], axis=-2)[..., 0, :]
        states = jax.random.categorical(key, row)
        return states, states

    steps = _log_steps(chain)
    inputs = jax.random.split(key, steps.shape[-3]), jnp.moveaxis(steps, -3, 0)
    _, states = jax.lax.scan(advance, jnp.zeros(shape + steps.shape[:-3], int), inputs)
    return mark_impossible(jnp.moveaxis(states, 0, -1), jnp.max(steps, axis=-1))
