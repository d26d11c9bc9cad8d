"""The objectives' gradients in the logits, in closed form. No autodiff and no objective is used here."""

import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import ArrayLike, compiled
from mpjax._core.logspace import is_empty, normalize
from mpjax._core.weights import proportions
from mpjax.bounds import skeleton
from mpjax.objectives import log_posterior


def _posterior_minus(reference: Array, logits: Array, oracle_logits: Array, prior_logits: Array) -> Array:
    """posterior − reference, and 0 in the rows whose objective is −∞."""
    joint = log_posterior(logits, oracle_logits, prior_logits=prior_logits)
    q, r, p = proportions(logits, oracle_logits, prior_logits)
    unbounded = (q / p).unbounded | (r / p).unbounded
    return (jnp.exp(joint) - reference) * ~(is_empty(joint) | unbounded)[..., None]


@compiled()
def likelihood_gradient(
    logits: ArrayLike, oracle_logits: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    r"""The gradient of `log_likelihood` in the logits z (Eq. 11), of shape (..., K).

    $$\frac{\partial}{\partial z_k} = \mathrm{posterior}_k - q_k$$

    >>> print(likelihood_gradient(jnp.zeros(2), jnp.array([0.0, -jnp.inf])))
    [ 0.5 -0.5]
    """
    return _posterior_minus(jnp.exp(normalize(logits)), logits, oracle_logits, prior_logits)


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
    reference = skeleton(logits, alpha, prior_logits=prior_logits)
    return _posterior_minus(reference, logits, oracle_logits, prior_logits)
