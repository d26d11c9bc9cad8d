"""Objectives that compare a model q with an oracle r under a prior p. All are to be maximised.

Distributions have shape (..., K), and α is a scalar or an array over the leading axes. The objectives
return shape (...) and are differentiated by autodiff, over primitives that know no equation.

To leave states out, as `where` does in the losses, set them to −∞ in the model, the oracle and the prior.
A prior that is left uniform would still count them.
"""

import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import ArrayLike, compiled
from mpjax._core.logspace import as_log_probability, normalize, softmax_of_shifted, subtract_max
from mpjax._core.weights import Weights, distributions, unnormalized


@compiled()
def log_posterior(
    logits: ArrayLike, oracle_logits: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    """The logarithm of `posterior`, of shape (..., K).

    >>> print(log_posterior(jnp.zeros(2), jnp.array([0.0, -jnp.inf])))
    [  0. -inf]
    """
    q, r, p = unnormalized(logits, oracle_logits, prior_logits)
    return normalize(_posterior_logits(q, r, p))


@compiled()
def posterior(logits: ArrayLike, oracle_logits: ArrayLike, *, prior_logits: ArrayLike | None = None) -> Array:
    r"""The distribution given both events (Eq. 67): probabilities of shape (..., K).

    $$\mathrm{posterior}_k = \frac{q_k r_k / p_k}{\sum_j q_j r_j / p_j}$$

    It is all zeros where the model and the oracle are disjoint.

    >>> q = jnp.log(jnp.array([0.75, 0.25]))
    >>> print(jnp.array_str(posterior(q, q), precision=2))
    [0.9 0.1]
    """
    q, r, p = unnormalized(logits, oracle_logits, prior_logits)
    return softmax_of_shifted(subtract_max(_posterior_logits(q, r, p)))


def _posterior_logits(q: Weights, r: Weights, p: Weights) -> Array:
    # q r is normalised first: if it is tiny in every state, its logarithm would round p away.
    return ((q * r).normalized() / p).limit_logits()


@compiled()
def log_likelihood(
    logits: ArrayLike, oracle_logits: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    r"""log P(oracle | model), for events that are independent given the state (Eqs. 10 and 59).

    $$\log \sum_k \frac{q_k r_k}{p_k} + \log B(r)$$

    The oracle's probability is set to its bound B(r), so a hard label y gives log q_y. The result is −∞
    where the two are disjoint, or where either has mass that the prior lacks.

    It is largest with all of q on the state of greatest r/p.

    >>> q, r, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35], [0.5, 0.3, 0.2]]))
    >>> print(f"{log_likelihood(q, r, prior_logits=p):.4f}")
    -0.5220
    """
    return _log_likelihood(*distributions(logits, oracle_logits, prior_logits))


def _log_likelihood(q: Weights, r: Weights, p: Weights) -> Array:
    oracle_given_state = (r / p).normalized(jnp.inf)  # B(r) r/p
    joint = (q * oracle_given_state).zero_where((q / p).is_unbounded())
    return as_log_probability(joint.log_norm())


def _log_soft_bound(q: Weights, p: Weights, alpha: ArrayLike) -> Array:
    return as_log_probability(-(q / p).log_norm(alpha))


@compiled()
def log_intersection(
    logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    r"""log P(oracle and model), which is `log_likelihood` + log P_α(q) (Eq. 17).

    $$\log \sum_k \frac{q_k r_k}{p_k} + \log B(r) + \log P_\alpha(q)$$

    For α > 1 it is largest at q ∝ p r^(1/(α−1)); for α ≤ 1, with all of q on the state of greatest r.

    >>> q, r, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35], [0.5, 0.3, 0.2]]))
    >>> print(f"{log_intersection(q, r, 2.0, prior_logits=p):.4f}")
    -1.3452
    """
    q, r, p = distributions(logits, oracle_logits, prior_logits)
    return as_log_probability(_log_likelihood(q, r, p) + _log_soft_bound(q, p, alpha))


@compiled()
def log_subset_likelihood(logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike) -> Array:
    r"""The likelihood of an oracle that lies inside the model (Eq. 76). It is largest at q ∝ r^(α/(α+1)).

    $$-\frac{1}{\alpha} \log \sum_k \left(\frac{r_k}{q_k}\right)^\alpha$$

    This is the oracle's soft bound with the model in the prior's place.

    >>> q, r = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35]]))
    >>> print(f"{log_subset_likelihood(q, r, 2.0):.4f}")
    -0.9423
    """
    q, r = distributions(logits, oracle_logits)
    return _log_soft_bound(r, q, alpha)


@compiled()
def log_subset_intersection(
    logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    """`log_subset_likelihood` + log P_α(q) (Eq. 77). For finite α it is largest at q ∝ √(p r).

    >>> q, r, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35], [0.5, 0.3, 0.2]]))
    >>> print(f"{log_subset_intersection(q, r, 2.0, prior_logits=p):.4f}")
    -1.7654
    """
    q, r, p = distributions(logits, oracle_logits, prior_logits)
    return as_log_probability(_log_soft_bound(r, q, alpha) + _log_soft_bound(q, p, alpha))
