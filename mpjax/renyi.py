"""The prior-weighted bound R_α, and the intersection objective built on it.

R_α weights each state by the prior, where P_α counts each once. It approaches the MP bound from above, P_α ≤
B ≤ R_α. A change of variables leaves it alone, so it extends to densities.
"""

import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import ArrayLike, compiled
from mpjax._core.logspace import clip_log_probability, is_empty, log_zero_where, stop_gradient_at_log_zero
from mpjax._core.power_mean import log_power_mean
from mpjax._core.weights import Weights, distributions
from mpjax.objectives import _log_likelihood

__all__ = ["log_renyi_intersection", "log_renyi_probability"]


@compiled()
def log_renyi_probability(
    logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    r"""The logarithm of R_α, a multiple of the Rényi divergence D_α.

    $$\log R_\alpha(q) = -\frac{1}{\alpha} \log \sum_k p_k \left(\frac{q_k}{p_k}\right)^\alpha
    = -\frac{\alpha - 1}{\alpha} D_\alpha(q \parallel p)$$

    R_α is 1 at α = 1 and falls to the MP bound at α = ∞. Below α = 1 it exceeds 1, and is no probability.

    At α = 1 the derivative in α means nothing where the model has mass that the prior lacks.

    Args:
        logits: the model, (..., K).
        alpha: in (0, ∞]; a scalar, or an array over the leading axes.
        prior_logits: the prior, (..., K); uniform by default.

    Returns:
        Shape (...). Where the model has mass that the prior lacks, it is the limit as the prior's zeros
        are approached: −∞ for α > 1, and for α < 1 finite unless the two are disjoint, which gives +∞.
        An infinite result has gradient 0.

    >>> q, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.5, 0.3, 0.2]]))
    >>> print(f"{jnp.exp(log_renyi_probability(q, 2.0, prior_logits=p)):.4f}")
    0.8564
    """
    q, p = distributions(logits, prior_logits)
    return _log_renyi(q, p, alpha)


def _log_renyi(q: Weights, p: Weights, alpha: ArrayLike) -> Array:
    alpha = jnp.asarray(alpha)
    impossible = ((q / p).is_unbounded() & (alpha > 1)) | is_empty(q.support) | is_empty(p.support)
    log_bound = log_zero_where(impossible, -log_power_mean(q, p, alpha))
    return jnp.where(alpha < 1, log_bound, clip_log_probability(log_bound))


@compiled()
def log_renyi_intersection(
    logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    """`log_likelihood` + log R_α(q), of shape (...), to be maximised. It is −∞ wherever the likelihood is.

    For α > 1 it is largest at q ∝ p (r/p)^(1/(α−1)), which at α = 2 is the oracle, whatever the prior.

    >>> q, r, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.45, 0.2, 0.35], [0.5, 0.3, 0.2]]))
    >>> print(f"{log_renyi_intersection(q, r, 2.0, prior_logits=p):.4f}")
    -0.6770
    """
    q, r, p = distributions(logits, oracle_logits, prior_logits)
    log_bound = _log_renyi(q, p, alpha)
    log_bound = jnp.where(log_bound == jnp.inf, 0.0, log_bound)  # the likelihood's −∞ wins there
    return stop_gradient_at_log_zero(_log_likelihood(q, r, p) + log_bound)
