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
from mpjax._core.logspace import at_most_one, finite_part, is_empty, log_zero_where, normalize, peak
from mpjax.variables._sequences import (
    as_shape,
    as_states,
    log_product,
    log_product_at,
    mark_impossible,
    take,
)
from mpjax.variables._trellis import condition, forward, reachable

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


_LAYOUTS: Layouts = {Chain: (("K",), ("T-1", "K", "K"))}
_compiled = compiled(_LAYOUTS)


def _steps(initial: Array, transitions: Array) -> Array:
    """One array (..., T, K, K), with `initial` in every row of step 0."""
    batch = jnp.broadcast_shapes(initial.shape[:-1], transitions.shape[:-3])
    first = jnp.broadcast_to(initial[..., None, None, :], (*batch, 1, *transitions.shape[-2:]))
    return jnp.concatenate([first, jnp.broadcast_to(transitions, batch + transitions.shape[-3:])], axis=-3)


def _paths(chain: Chain, *, pruned: bool = True) -> Array:
    """The steps' log-probabilities, with every row empty if a path gets stuck in an empty one.

    If `pruned`, a row that no path reaches is empty too. Unlike `normalize`, this decides all on one
    number a row, so that the steps are written to memory once.
    """
    peaks = _steps(*map(peak, chain))
    totals = _steps(*(jnp.sum(jnp.exp(rows - peak(rows)), axis=-1, keepdims=True) for rows in chain))
    reached = jax.lax.cond(
        jnp.minimum(*(jnp.min(rows, initial=0) for rows in chain)) > -jnp.inf,
        lambda: jnp.ones(totals.shape, bool).at[..., 0, 1:, :].set(False),
        lambda: reachable(_steps(*chain))[..., None],
    )
    stuck = jnp.min(jnp.where(reached, totals, 1.0), axis=(-3, -2), keepdims=True) == 0
    # One NaN spoils the whole chain, or a path that avoids it would hide it.
    valid = ~jnp.isnan(jnp.sum(totals, axis=(-3, -2), keepdims=True))
    log_totals = nan_unless(valid, jnp.log(jnp.where(totals == 0, 1.0, totals)))
    return log_zero_where(stuck | (pruned & ~reached), _steps(*chain) - peaks - log_totals)


def _chain(steps: Array) -> Chain:
    return Chain(steps[..., 0, 0, :], steps[..., 1:, :, :])


def _prior_steps(prior: Chain | None, like: Chain) -> Array:
    if prior is None:
        return normalize(jnp.zeros((1, 1, like.initial_logits.shape[-1]), like.initial_logits.dtype))
    return _paths(prior, pruned=False)


def _poles(q: Array, p: Array) -> Array:
    return jnp.isneginf(p) & ~jnp.isneginf(q)


def _escapes(q: Array, p: Array) -> Array:
    """Whether q has a path that p lacks."""
    return jnp.any(_poles(q, p), axis=(-3, -2, -1))


def _log_soft_bound(q: Array, p: Array, alpha: Array | float) -> Array:
    # A pole makes the norm +∞. `_escapes` would say the same, but have XLA store q and p.
    norm = jnp.sum(forward(q - jnp.where(jnp.isneginf(q), finite_part(p), p), alpha)[1], axis=-1)
    return at_most_one(log_zero_where(jnp.isinf(norm), -norm))


def _log_likelihood(q: Array, r: Array, p: Array) -> Array:
    ratio = r - finite_part(p)
    # Both sums grow with the length while their difference need not, so it is taken term by term.
    terms = forward(q + ratio)[1] - finite_part(forward(ratio, jnp.inf)[1])
    return at_most_one(log_zero_where(_escapes(q, p) | _escapes(r, p), log_product(terms)))


def _leading_ratio(q: Array, p: Array, sign: Array | int = 1) -> Array:
    """(q/p)^sign on the paths that outgrow the others as the zeros of p are approached together."""
    outside = jnp.isneginf(q)
    order = jnp.where(outside, -jnp.inf, sign * _poles(q, p)).astype(q.dtype)
    outgrown = condition(jax.lax.stop_gradient(order), jnp.inf) < 0
    return log_zero_where(outgrown, jnp.where(sign < 0, -1, 1) * (finite_part(q) - finite_part(p)))


@_compiled
def log_soft_probability(chain: Chain, alpha: ArrayLike, *, prior: Chain | None = None) -> Array:
    """log P_α = −log Σ (q/p)^α / α over all paths, for α in (0, ∞]. Shape (...).

    >>> uniform = Chain(jnp.zeros(2), jnp.zeros((99, 2, 2)))
    >>> print(f"{log_soft_probability(uniform, 2.0) / jnp.log(2):.2f}")
    -50.00
    """
    return _log_soft_bound(_paths(chain), _prior_steps(prior, chain), alpha)


@_compiled
def log_max_probability(chain: Chain, *, prior: Chain | None = None) -> Array:
    """log B = log min p/q over all paths. Shape (...). At a tie the gradient is a subgradient."""
    return _log_soft_bound(_paths(chain), _prior_steps(prior, chain), jnp.inf)


@_compiled
def log_renyi_probability(chain: Chain, alpha: ArrayLike, *, prior: Chain | None = None) -> Array:
    """log R_α = −log Σ p (q/p)^α / α, the prior-weighted bound. Shape (...).

    At a small α the rounding error grows, to the order of 1e-7 T/α in float32.
    """
    q, p = _paths(chain), _prior_steps(prior, chain)
    each = alpha[..., None, None, None]
    weights = log_zero_where(jnp.isneginf(p) & (each < 1), q - (1 - 1 / each) * finite_part(p))
    bound = -log_product(forward(weights, alpha)[1])
    empty = is_empty(q[..., 0, 0, :]) | is_empty(p[..., 0, 0, :])
    bound = log_zero_where(empty | (_escapes(q, p) & (alpha > 1)), bound)
    return jnp.where(alpha < 1, bound, at_most_one(bound))


@_compiled
def log_likelihood(chain: Chain, oracle: Chain, *, prior: Chain | None = None) -> Array:
    """log P(oracle | model) = log Σ q r/p + log B(r). Shape (...)."""
    return _log_likelihood(_paths(chain), _paths(oracle), _prior_steps(prior, chain))


@_compiled
def log_intersection(chain: Chain, oracle: Chain, alpha: ArrayLike, *, prior: Chain | None = None) -> Array:
    """log P(oracle and model) = `log_likelihood` + log P_α(q). Shape (...)."""
    q, p = _paths(chain), _prior_steps(prior, chain)
    return log_zero_where(False, _log_likelihood(q, _paths(oracle), p) + _log_soft_bound(q, p, alpha))


@_compiled
def log_renyi_intersection(
    chain: Chain, oracle: Chain, alpha: ArrayLike, *, prior: Chain | None = None
) -> Array:
    """`log_likelihood` + log R_α(q). Shape (...). At α = 2 the oracle maximises it, whatever the prior."""
    bound = log_renyi_probability(chain, alpha, prior=prior)
    likelihood = log_likelihood(chain, oracle, prior=prior)
    return log_zero_where(False, likelihood + jnp.where(jnp.isposinf(bound), 0.0, bound))


@_compiled
def log_subset_likelihood(chain: Chain, oracle: Chain, alpha: ArrayLike) -> Array:
    """−log Σ (r/q)^α / α: the likelihood of an oracle that lies inside the model. Shape (...)."""
    return _log_soft_bound(_paths(oracle), _paths(chain), alpha)


@_compiled
def log_subset_intersection(
    chain: Chain, oracle: Chain, alpha: ArrayLike, *, prior: Chain | None = None
) -> Array:
    """`log_subset_likelihood` + log P_α(q). Shape (...)."""
    q, p = _paths(chain), _prior_steps(prior, chain)
    return log_zero_where(False, _log_soft_bound(_paths(oracle), q, alpha) + _log_soft_bound(q, p, alpha))


@compiled(_LAYOUTS, signed_alpha=True)
def skeleton(chain: Chain, alpha: ArrayLike, *, prior: Chain | None = None) -> Chain:
    """The α-skeleton ∝ (q/p)^α, for α in [−∞, ∞]: a chain again, whose logits are log-probabilities.

    Its rows look ahead to the end of the path, so they are not the skeletons of the model's rows.

    >>> chain = Chain(jnp.zeros(2), jnp.log(jnp.array([[[1.0, 0.0], [0.5, 0.5]]])))
    >>> print(jnp.array_str(marginals(skeleton(chain, 2.0))[0], precision=2))
    [0.67 0.33]
    """
    alpha = alpha[..., None, None, None]
    sign, hard = jnp.sign(alpha), jnp.isinf(alpha)
    gaps = condition(_leading_ratio(_paths(chain), _prior_steps(prior, chain), sign), jnp.inf)
    scaled = jnp.where(hard, 0.0, jnp.where(alpha < 0, -alpha, alpha)) * finite_part(gaps)
    return _chain(condition(log_zero_where(jnp.isneginf(gaps) | (hard & (gaps < 0)), scaled)))


@_compiled
def posterior(chain: Chain, oracle: Chain, *, prior: Chain | None = None) -> Chain:
    """The chain ∝ q r/p, whose logits are log-probabilities. It has no mass if q and r are disjoint."""
    joint = _paths(chain) + _paths(oracle)
    # Rows that only one of the two reaches could otherwise set the messages' scale.
    joint = log_zero_where(~reachable(joint)[..., None], joint)
    return _chain(condition(_leading_ratio(joint, _prior_steps(prior, chain))))


@_compiled
def marginals(chain: Chain) -> Array:
    """The probability of each state at each position, (..., T, K)."""
    return jnp.exp(normalize(forward(_paths(chain))[0]))


def log_probability(chain: Chain, states: ArrayLike) -> Array:
    """log q of the paths `states`, integers of shape (..., T). Shape (...).

    >>> print(f"{log_probability(Chain(jnp.zeros(2), jnp.zeros((2, 2, 2))), [0, 1, 1]):.4f}")
    -2.0794
    """
    return _log_probability(chain, as_states(states, chain))


@_compiled
def _log_probability(chain: Chain, states: Array) -> Array:
    return log_product_at(normalize(_paths(chain)), states)  # again, for the digits of a q close to 1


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
        states = jax.random.categorical(key, take(step, previous[..., None, None], -2)[..., 0, :])
        return states, states

    steps = _paths(chain)
    inputs = jax.random.split(key, steps.shape[-3]), jnp.moveaxis(steps, -3, 0)
    _, states = jax.lax.scan(advance, jnp.zeros(shape + steps.shape[:-3], int), inputs)
    return mark_impossible(jnp.moveaxis(states, 0, -1), jnp.max(steps, axis=-1))
