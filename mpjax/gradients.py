"""The objectives' gradients in the logits, in closed form. No autodiff and no objective is used here."""

import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import ArrayLike, compiled
from mpjax._core.logspace import is_empty, normalize
from mpjax._core.weights import prior_or_uniform, unnormalized
from mpjax.bounds import skeleton
from mpjax.objectives import log_posterior


def _posterior_minus(
    baseline: Array, logits: ArrayLike, oracle_logits: ArrayLike, prior_logits: Array
) -> Array:
    """Return posterior − baseline, and 0 in the rows whose objective is −∞."""
    log_post = log_posterior(logits, oracle_logits, prior_logits=prior_logits)
    q, r, p = unnormalized(logits, oracle_logits, prior_logits)
    impossible = is_empty(log_post) | ((q / p).is_unbounded() | (r / p).is_unbounded())
    return (jnp.exp(log_post) - baseline) * ~impossible[..., None]  # a product, so that a NaN stays


@compiled()
def likelihood_gradient(
    logits: ArrayLike, oracle_logits: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    r"""The gradient of `log_likelihood` in the logits z (Eq. 11), of shape (..., K).

    $$\frac{\partial}{\partial z_k} = \mathrm{posterior}_k - q_k$$

    >>> print(likelihood_gradient(jnp.zeros(2), jnp.array([0.0, -jnp.inf])))
    [ 0.5 -0.5]
    """
    prior_logits = prior_or_uniform(prior_logits, logits)
    q = jnp.exp(normalize(logits))
    return _posterior_minus(q, logits, oracle_logits, prior_logits)


@compiled()
def intersection_gradient(
    logits: ArrayLike, oracle_logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    r"""The gradient of `log_intersection` in the logits z (Eq. 19), of shape (..., K).

    $$\frac{\partial}{\partial z_k} = \mathrm{posterior}_k - \mathrm{skeleton}_k$$

    >>> gradient = intersection_gradient(jnp.log(jnp.array([0.75, 0.25])), jnp.zeros(2), 2.0)
    >>> print(jnp.array_str(gradient, precision=2))
    [-0.15  0.15]
    """
    prior_logits = prior_or_uniform(prior_logits, logits)
    baseline = skeleton(logits, alpha, prior_logits=prior_logits)
    return _posterior_minus(baseline, logits, oracle_logits, prior_logits)
