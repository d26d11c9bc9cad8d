"""The event behind a model q, and what a coarser variable sees of it.

Draw a state v from the prior p and accept it with chance c·q_v/p_v. Acceptance is an event of probability
c, given which the state follows q. Here c = P_α(q), so the default α = ∞ meets the MP bound.

This is rejection sampling. The state of greatest q/p is then always accepted, so the event cannot grow
without changing q: the bound is tight. `num_samples` and `num_groups` are Python integers, and each new
value compiles again.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import ArrayLike, check_count, check_indices, compiled, nan_unless
from mpjax._core.logspace import finite_part, is_empty, log_zero_where, normalize, subtract_max
from mpjax._core.weights import prior_or_uniform, unnormalized

__all__ = ["Trials", "acceptance", "coarsen", "complement", "log_acceptance", "log_complement", "simulate"]


class Trials(NamedTuple):
    """States drawn from the prior, and whether the event accepted each. Both are (num_samples, ...)."""

    states: Array
    accepted: Array


@compiled()
def log_acceptance(
    logits: ArrayLike, alpha: ArrayLike = math.inf, *, prior_logits: ArrayLike | None = None
) -> Array:
    """The logarithm of `acceptance`, of shape (..., K)."""
    q, p = unnormalized(logits, prior_logits)
    return (q / p).normalized(alpha).log()


@compiled()
def acceptance(
    logits: ArrayLike, alpha: ArrayLike = math.inf, *, prior_logits: ArrayLike | None = None
) -> Array:
    r"""Each state's chance of acceptance, of shape (..., K) and never above 1.

    $$P(\text{event} \mid k) = P_\alpha(q) \frac{q_k}{p_k}$$

    It is all zeros where the model has mass that the prior lacks, as the event is then empty.

    >>> print(jnp.array_str(acceptance(jnp.log(jnp.array([0.9, 0.1]))), precision=3))
    [1.    0.111]
    """
    return jnp.exp(log_acceptance(logits, alpha, prior_logits=prior_logits))


@compiled()
def log_complement(
    logits: ArrayLike, alpha: ArrayLike = math.inf, *, prior_logits: ArrayLike | None = None
) -> Array:
    """The logarithm of `complement`, of shape (..., K)."""
    prior_logits = prior_or_uniform(prior_logits, logits)
    log_accept = log_acceptance(logits, alpha, prior_logits=prior_logits)
    # Acceptance counts as certain from just below log 1, as the derivatives of log_reject overflow there.
    certain = log_accept > -(jnp.finfo(log_accept.dtype).eps ** 2)
    log_reject = jnp.log(-jnp.expm1(jnp.where(certain, -1.0, log_accept)))
    return normalize(log_zero_where(certain, subtract_max(prior_logits) + log_reject))


@compiled()
def complement(
    logits: ArrayLike, alpha: ArrayLike = math.inf, *, prior_logits: ArrayLike | None = None
) -> Array:
    r"""The distribution given that the event fails, of shape (..., K).

    $$\frac{p_k - c q_k}{1 - c}, \qquad c = P_\alpha(q)$$

    It is all zeros where the event is certain.

    If q is p only up to rounding, it is that rounding, normalised. A chance of rejection below 1e-14 (5e-32
    in float64) counts as 0.

    >>> q, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.5, 0.3, 0.2]]))
    >>> print(jnp.array_str(complement(q, prior_logits=p), precision=2))
    [0.95 0.   0.05]
    """
    return jnp.exp(log_complement(logits, alpha, prior_logits=prior_logits))


@compiled(static=("num_samples",))
def simulate(
    key: Array,
    logits: ArrayLike,
    alpha: ArrayLike = math.inf,
    *,
    num_samples: int,
    prior_logits: ArrayLike | None = None,
) -> Trials:
    """Run the event's experiment `num_samples` times, independently for each row.

    A share P_α(q) of the trials is accepted on average, and the accepted states follow q. Integers have
    no NaN, so a row with NaN in it, a bad traced α or an empty prior has state −1 and is never accepted.

    Time and memory grow as `num_samples` × K.

    >>> q, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.5, 0.3, 0.2]]))
    >>> states, accepted = simulate(jax.random.key(0), q, num_samples=100_000, prior_logits=p)
    >>> print(f"{accepted.mean():.1f}")  # B(q)
    0.6
    """
    prior_logits = prior_or_uniform(prior_logits, logits)
    chance = acceptance(logits, alpha, prior_logits=prior_logits)
    shape = (check_count("num_samples", num_samples), *chance.shape[:-1])
    state_key, accept_key = jax.random.split(key)
    states = jax.random.categorical(state_key, subtract_max(prior_logits), shape=shape)
    threshold = jnp.take_along_axis(chance[None], states[..., None], axis=-1)[..., 0]
    accepted = jax.random.uniform(accept_key, shape, chance.dtype) < threshold
    invalid = jnp.isnan(threshold) | is_empty(prior_logits)
    return Trials(jnp.where(invalid, -1, states), accepted)


def coarsen(logits: ArrayLike, groups: ArrayLike, *, num_groups: int) -> Array:
    """The distribution of a function of the state. Its MP bound is at least the state's (Theorem 2).

    Coarsen the prior too: a uniform prior stays uniform only when the groups are of one size.

    Merging never lowers P_α either. One part of a pair is a coarsening of the pair, which is Corollary 1.

    Args:
        logits: a distribution, (..., K).
        groups: integers (K,), the group of each state. One outside [0, num_groups) raises `ValueError`;
            when traced, it makes the result NaN.
        num_groups: how many states the coarser variable has.

    Returns:
        Normalised log-probabilities, (..., num_groups); −∞ for a group without states.

    >>> coarse = coarsen(jnp.log(jnp.array([0.2, 0.5, 0.3])), [0, 1, 1], num_groups=2)
    >>> print(jnp.array_str(jnp.exp(coarse), precision=2))
    [0.2 0.8]
    """
    num_groups = check_count("num_groups", num_groups)
    return _coarsen(logits, check_indices("groups", groups, num_groups), num_groups)


@compiled(static=("num_groups",))
def _coarsen(logits: ArrayLike, groups: Array, num_groups: int) -> Array:
    logits = jnp.asarray(logits)
    if groups.shape != logits.shape[-1:]:
        raise ValueError(f"logits of shape {logits.shape} need one group a state, got shape {groups.shape}")
    sum_groups: Callable[[Array, Array], Array] = functools.partial(_sum_groups, num_groups=num_groups)
    spec = jax.typeof(logits).sharding.spec
    if any(spec):  # a scatter cannot write across an explicit mesh
        sum_groups = jax.sharding.auto_axes(sum_groups, out_sharding=jax.sharding.PartitionSpec(*spec[:-1]))
    return sum_groups(logits, groups)


def _sum_groups(logits: Array, groups: Array, num_groups: int) -> Array:
    logits = nan_unless(jnp.all(groups >= 0), subtract_max(logits))
    groups = jnp.maximum(groups.astype(int), 0)
    zeros = jnp.zeros((*logits.shape[:-1], num_groups), logits.dtype)
    # Each group is shifted by its own maximum, so that an unlikely one does not underflow.
    maxima = finite_part((zeros - jnp.inf).at[..., groups].max(jax.lax.stop_gradient(logits)))
    totals = zeros.at[..., groups].add(jnp.exp(logits - maxima[..., groups]))
    empty = totals == 0
    return normalize(log_zero_where(empty, maxima + jnp.log(jnp.where(empty, 1.0, totals))))
