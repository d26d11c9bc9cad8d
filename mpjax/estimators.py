"""Monte Carlo estimates of the objectives' gradients (Eqs. 11 and 19).

Each gradient is the mean of ∇ log q under the posterior, less its mean under a baseline: q for the
likelihood, the skeleton for the intersection. The unbiased estimators draw from both distributions. The
black-box ones draw from q alone and reweight, so they never enumerate the states.

The unbiased ones list the states, and take time and memory in proportion to `num_samples` × K. For chains and
factors use `jax.grad`, which is exact. Negate an estimate for optax. Under `jax.grad` of an estimate the
draws are held fixed. A bad traced α, or a NaN log-probability among the draws, gives NaN.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from mpjax._core.arguments import (
    ArrayLike,
    check_alpha,
    check_count,
    compiled,
    nan_unless,
    usual_promotion,
    working_alpha,
    working_dtype,
)
from mpjax._core.logspace import finite_part, is_empty, log_zero_where, normalize, subtract_max
from mpjax._core.weights import prior_or_uniform
from mpjax.bounds import log_skeleton
from mpjax.objectives import log_likelihood, log_posterior

__all__ = [
    "Estimate",
    "black_box_intersection_gradient",
    "black_box_likelihood_gradient",
    "intersection_gradient",
    "likelihood_gradient",
]

PyTree: TypeAlias = Any


class Estimate(NamedTuple):
    """A gradient to ascend, and how many equally weighted draws it is worth.

    The size is 0, and so is the gradient, where the objective is −∞ as far as the estimator can see.
    """

    gradient: PyTree
    effective_sample_size: Array


def _log_posterior_and_baseline(
    logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike | None, prior_logits: ArrayLike | None
) -> Array:
    """Return the two stacked, (2, ..., K), and empty if the objective is −∞. Without α, q is the baseline."""
    prior_logits = prior_or_uniform(prior_logits, logits)
    posterior = log_posterior(logits, oracle_logits, prior_logits=prior_logits)
    baseline = normalize(logits) if alpha is None else log_skeleton(logits, alpha, prior_logits=prior_logits)
    impossible = jnp.isneginf(log_likelihood(logits, oracle_logits, prior_logits=prior_logits))
    return log_zero_where(impossible[..., None], jnp.stack(jnp.broadcast_arrays(posterior, baseline)))


def _compare_frequencies(key: Array, stacked: Array, num_samples: int) -> Estimate:
    """Draw from the stacked posterior and baseline, and subtract the frequencies of the states."""
    shape = (check_count("num_samples", num_samples), *stacked.shape[:-1])
    draws = jax.random.categorical(key, stacked, shape=shape)
    posterior_counts, baseline_counts = jnp.sum(draws[..., None] == jnp.arange(stacked.shape[-1]), axis=0)
    # Draws hold no NaN and cannot be empty, so a factor of 1, 0 or NaN marks each row.
    has_mass = ~is_empty(stacked[0])
    factor = nan_unless(~jnp.isnan(stacked).any(axis=(0, -1)), has_mass.astype(stacked.dtype))
    gradient = factor[..., None] * (posterior_counts - baseline_counts) / num_samples
    return Estimate(gradient, factor * num_samples)


@compiled(static=("num_samples",))
def likelihood_gradient(
    key: Array,
    logits: ArrayLike,
    oracle_logits: ArrayLike,
    *,
    num_samples: int,
    prior_logits: ArrayLike | None = None,
) -> Estimate:
    """An unbiased estimate of posterior − q (Eq. 11): `intersection_gradient` with q as the baseline."""
    stacked = _log_posterior_and_baseline(logits, oracle_logits, None, prior_logits)
    return _compare_frequencies(key, stacked, num_samples)


@compiled(static=("num_samples",))
def intersection_gradient(
    key: Array,
    logits: ArrayLike,
    oracle_logits: ArrayLike,
    alpha: ArrayLike,
    *,
    num_samples: int,
    prior_logits: ArrayLike | None = None,
) -> Estimate:
    """An unbiased estimate of posterior − skeleton (Eq. 19): the difference of two samples' frequencies.

    With n = `num_samples` draws from each, the variances sum to (2 − ‖posterior‖² − ‖skeleton‖²)/n.

    Returns:
        The gradient in `logits`, (..., K), and the effective sample size, (...), which is n.
    """
    stacked = _log_posterior_and_baseline(logits, oracle_logits, alpha, prior_logits)
    return _compare_frequencies(key, stacked, num_samples)


def _uniform_log_prob(state: PyTree) -> float:
    return 0.0


def _as_pytree(function: Callable) -> Partial:
    """Wrap a function so that it can be an argument of `jit`. A `Partial` keeps its arrays as data."""
    if isinstance(function, Partial):
        return function
    try:
        hash(function)
    except TypeError:  # an object that holds arrays, which `jit` could not compare with an earlier one
        function = functools.partial(function)
    return Partial(function)


def _at_least_float32(leaf: Array) -> Array:
    return leaf.astype(working_dtype(leaf)) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf


def _score_states(name: str, function: Callable, states: PyTree) -> Array:
    scores = jnp.asarray(jax.vmap(function)(states))
    if scores.ndim != 1:
        raise ValueError(f"{name} must return a scalar for one state, got shape {scores.shape[1:]}")
    return scores.astype(working_dtype(scores))


class _BlackBox(NamedTuple):
    """The caller's functions, as the public estimators name them."""

    sample: Callable
    log_prob: Callable
    oracle_log_prob: Callable
    prior_log_prob: Callable | None


@functools.partial(jax.jit, static_argnames="num_samples")
@usual_promotion()
def _reweight_draws(
    key: Array, params: PyTree, alpha: Array | None, box: _BlackBox, num_samples: int
) -> Estimate:
    """Return the estimate for the log-intersection or, if α is None, for the log-likelihood."""
    params = jax.tree.map(_at_least_float32, params)
    keys = jax.random.split(key, num_samples)
    states = jax.vmap(box.sample, (0, None))(keys, jax.lax.stop_gradient(params))

    def score_model(params: PyTree) -> Array:
        return _score_states("log_prob", Partial(box.log_prob, params), states)

    log_q = score_model(params)
    log_r = _score_states("oracle_log_prob", box.oracle_log_prob, states)
    prior_log_prob = _uniform_log_prob if box.prior_log_prob is None else box.prior_log_prob
    log_p = _score_states("prior_log_prob", prior_log_prob, states)
    if alpha is not None:
        alpha = working_alpha(alpha, working_dtype(log_q, log_r, log_p))
    # The draws stand in for the states. Dividing by q undoes how often each was drawn.
    stacked = _log_posterior_and_baseline(log_q, log_r, alpha, log_p)
    weights = jnp.exp(normalize(stacked - finite_part(subtract_max(log_q))))
    u, w = weights[0], weights[1]
    gradient = jax.jacrev(lambda params: jnp.sum((u - w) * score_model(params), axis=-1))(params)
    # Not `jnp.max`, which can drop a NaN from a large array on CPU.
    sum_of_squares = jnp.maximum(*jnp.sum(weights**2, axis=-1))
    return Estimate(gradient, 1 / jnp.where(sum_of_squares == 0, jnp.inf, sum_of_squares))


def _estimate(key: Array, params: PyTree, alpha: Array | None, box: _BlackBox, num_samples: int) -> Estimate:
    box = _BlackBox._make(None if function is None else _as_pytree(function) for function in box)
    return _reweight_draws(key, params, alpha, box, check_count("num_samples", num_samples))


def black_box_likelihood_gradient(
    key: Array,
    params: PyTree,
    *,
    sample: Callable[[Array, PyTree], PyTree],
    log_prob: Callable[[PyTree, PyTree], ArrayLike],
    oracle_log_prob: Callable[[PyTree], ArrayLike],
    num_samples: int,
    prior_log_prob: Callable[[PyTree], ArrayLike] | None = None,
) -> Estimate:
    """Estimate the log-likelihood's gradient (Eq. 11) by importance sampling from the model alone.

    The arguments and the result are those of `black_box_intersection_gradient`, with equal weights w.
    """
    box = _BlackBox(sample, log_prob, oracle_log_prob, prior_log_prob)
    return _estimate(key, params, None, box, num_samples)


def black_box_intersection_gradient(
    key: Array,
    params: PyTree,
    alpha: ArrayLike,
    *,
    sample: Callable[[Array, PyTree], PyTree],
    log_prob: Callable[[PyTree, PyTree], ArrayLike],
    oracle_log_prob: Callable[[PyTree], ArrayLike],
    num_samples: int,
    prior_log_prob: Callable[[PyTree], ArrayLike] | None = None,
) -> Estimate:
    r"""Estimate the log-intersection's gradient (Eq. 19) by importance sampling from the model alone.

    The weights u and w of the draws v each sum to 1.

    $$\sum_v (u_v - w_v) \nabla \log q_v, \qquad u \propto \frac{r}{p},
    \quad w \propto \frac{q^{\alpha - 1}}{p^\alpha}$$

    The bias is O(1/num_samples), and a single draw always gives 0. No log-probability need be normalised.
    As under `jax.jit`, what a function closes over is frozen at its first use, and a new function compiles
    again. Pass data that changes as `jax.tree_util.Partial(function, data)`.

    With n draws, a hard label y is missed with chance (1 − q_y)^n.

    Args:
        key: a random key.
        params: the model's parameters, any pytree of floating-point arrays.
        alpha: in (0, ∞]. The axes of an array lead every result, and share the draws.
        sample: `sample(key, params)` draws one state, which may be any pytree.
        log_prob: `log_prob(params, state)` is the model's, a scalar. Only this is differentiated.
        oracle_log_prob: `oracle_log_prob(state)` is a scalar, and may be −∞.
        num_samples: how many states to draw.
        prior_log_prob: likewise for the prior; uniform by default.

    Returns:
        A gradient shaped as `params`, and the effective sample size min(1/Σ u², 1/Σ w²). Both are 0 if
        the oracle rules out every draw, or the prior rules out one.

    >>> oracle = jnp.array([1.0, -1.0, 0.5])  # the log-odds of three independent bits
    >>> gradient, size = black_box_intersection_gradient(
    ...     jax.random.key(0),
    ...     jnp.zeros(3),
    ...     2.0,
    ...     sample=lambda key, log_odds: jax.random.bernoulli(key, jax.nn.sigmoid(log_odds)),
    ...     log_prob=lambda log_odds, bits: jnp.sum(log_odds * bits),
    ...     oracle_log_prob=lambda bits: jnp.sum(oracle * bits),
    ...     num_samples=10_000,
    ... )
    >>> print(jnp.allclose(gradient, jax.nn.sigmoid(oracle) - 0.5, atol=0.03), 5_000 < size < 7_000)
    True True
    """
    box = _BlackBox(sample, log_prob, oracle_log_prob, prior_log_prob)
    return _estimate(key, params, check_alpha(alpha), box, num_samples)
