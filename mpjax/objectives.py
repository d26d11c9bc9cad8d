"""Objectives that compare a model q with an oracle r under a prior p. All are to be maximised.

Distributions have shape (..., K), and α is a scalar or an array over the leading axes. The objectives
return shape (...) and are differentiated by plain autodiff.
"""

import jax.numpy as jnp
from jax import Array

from mpjax._core.door import ArrayLike, compiled
from mpjax._core.logspace import at_most_one, log_ratio, normalize, shift, smooth_max, zero_where
from mpjax.bounds import log_soft_probability


@compiled()
def log_posterior(
    logits: ArrayLike, oracle_logits: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    """The logarithm of `posterior`, of shape (..., K).

    >>> print(log_posterior(jnp.zeros(2), jnp.array([0.0, -jnp.inf])))
    [  0. -inf]
    """
    return normalize(log_ratio(shift(logits) + shift(oracle_logits), prior_logits).logits)


@compiled()
def posterior(logits: ArrayLike, oracle_logits: ArrayLike, *, prior_logits: ArrayLike | None = None) -> Array:
    """The distribution given both events (Eq. 67): probabilities proportional to q r/p, (..., K).

    It is all zeros where the model and the oracle are disjoint.

    >>> q = jnp.log(jnp.array([0.75, 0.25]))
    >>> print(jnp.array_str(posterior(q, q), precision=2))
    [0.9 0.1]
    """
    return jnp.exp(log_posterior(logits, oracle_logits, prior_logits=prior_logits))


@compiled()
def log_likelihood(
    logits: ArrayLike, oracle_logits: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    """log P(oracle | model) = log Σ q r/p + log B(r) (Eqs. 10 and 59).

    The oracle's probability is set to its bound B(r), so a hard label y gives log q_y. The result is −∞
    where the two are disjoint, or where either has mass that the prior lacks.

    >>> q, r, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35], [0.5, 0.3, 0.2]]))
    >>> print(f"{log_likelihood(q, r, prior_logits=p):.4f}")
    -0.5220
    """
    model, oracle = log_ratio(logits, prior_logits), log_ratio(oracle_logits, prior_logits)
    oracle_given_state = normalize(oracle.logits, jnp.inf)
    likelihood = at_most_one(smooth_max(normalize(logits) + oracle_given_state))
    return zero_where(model.unbounded | oracle.unbounded, likelihood)


def _with_model_probability(
    likelihood: Array, logits: Array, alpha: Array, prior_logits: Array | None
) -> Array:
    return zero_where(False, likelihood + log_soft_probability(logits, alpha, prior_logits=prior_logits))


@compiled()
def log_intersection(
    logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    """log P(oracle and model) = `log_likelihood` + log P_α(q) (Eq. 17).

    >>> q, r, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35], [0.5, 0.3, 0.2]]))
    >>> print(f"{log_intersection(q, r, 2.0, prior_logits=p):.4f}")
    -1.3452
    """
    likelihood = log_likelihood(logits, oracle_logits, prior_logits=prior_logits)
    return _with_model_probability(likelihood, logits, alpha, prior_logits)


@compiled()
def log_subset_likelihood(logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike) -> Array:
    """−log Σ (r/q)^α / α (Eq. 76): the likelihood of an oracle that lies inside the model.

    This is the oracle's soft bound with the model in the prior's place.

    >>> q, r = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35]]))
    >>> print(f"{log_subset_likelihood(q, r, 2.0):.4f}")
    -0.9423
    """
    return log_soft_probability(oracle_logits, alpha, prior_logits=logits)


@compiled()
def log_subset_intersection(
    logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    """`log_subset_likelihood` + log P_α(q) (Eq. 77).

    >>> q, r, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35], [0.5, 0.3, 0.2]]))
    >>> print(f"{log_subset_intersection(q, r, 2.0, prior_logits=p):.4f}")
    -1.7654
    """
    likelihood = log_subset_likelihood(logits, oracle_logits, alpha)
    return _with_model_probability(likelihood, logits, alpha, prior_logits)
