"""The MP bound on a model's probability, its soft form, and the distributions that they induce.

Throughout, q = softmax(logits) is the model and p = softmax(prior_logits) the prior.

To leave states out, as `where` does in the losses, set them to −∞ in both the model and the prior. A prior
that is left uniform would still count them.

>>> mask, logits = jnp.array([True, True, False]), jnp.log(jnp.array([0.9, 0.1, 5.0]))
>>> q, p = jnp.where(mask, logits, -jnp.inf), jnp.where(mask, 0, -jnp.inf)
>>> print(f"{max_probability(q, prior_logits=p):.4f}")
0.5556
"""

import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import ArrayLike, compiled
from mpjax._core.logspace import as_log_probability, normalize, softmax_of_shifted
from mpjax._core.weights import distributions, unnormalized


@compiled()
def log_soft_probability(
    logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None
) -> Array:
    r"""The logarithm of the soft MP bound P_α (Eq. 14).

    $$\log P_\alpha(q) = -\frac{1}{\alpha} \log \sum_k \left(\frac{q_k}{p_k}\right)^\alpha$$

    Args:
        logits: the model, (..., K).
        alpha: in (0, ∞]; a scalar, or an array over the leading axes.
        prior_logits: the prior, (..., K); uniform by default.

    Returns:
        Shape (...). It is −∞, with gradient 0, where the model has mass that the prior lacks.

    >>> q, p = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.5, 0.3, 0.2]]))
    >>> print(f"{log_soft_probability(q, 2.0, prior_logits=p):.4f}")
    -0.8232
    """
    q, p = distributions(logits, prior_logits)
    return as_log_probability(-(q / p).log_norm(alpha))


@compiled()
def soft_probability(logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None) -> Array:
    r"""The soft MP bound P_α, of shape (...). It rises to B, the `max_probability`, as α grows.

    $$K^{-1/\alpha} B(q) \le P_\alpha(q) \le B(q)$$

    >>> print(f"{soft_probability(jnp.zeros(4), 2.0):.2f}")
    0.50
    """
    return jnp.exp(log_soft_probability(logits, alpha, prior_logits=prior_logits))


@compiled()
def log_max_probability(logits: ArrayLike, *, prior_logits: ArrayLike | None = None) -> Array:
    """The logarithm of `max_probability`, of shape (...). Tied states share the gradient evenly.

    >>> print(f"{log_max_probability(jnp.array([0.0, -jnp.inf])):.4f}")
    -0.6931
    """
    q, p = distributions(logits, prior_logits)
    return as_log_probability(-(q / p).log_norm(jnp.inf))


@compiled()
def max_probability(logits: ArrayLike, *, prior_logits: ArrayLike | None = None) -> Array:
    r"""The MP bound (Eq. 1): the most probable that an event with conditional distribution q can be.

    $$B(q) = \min_k \frac{p_k}{q_k}$$

    Takes distributions of shape (..., K) and returns shape (...).

    >>> print(f"{max_probability(jnp.log(jnp.array([0.9, 0.1]))):.4f}")
    0.5556
    """
    return jnp.exp(log_max_probability(logits, prior_logits=prior_logits))


@compiled(signed_alpha=True)
def log_skeleton(logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None) -> Array:
    """The logarithm of `skeleton`, of shape (..., K).

    >>> print(log_skeleton(jnp.array([0.0, -1000.0]), 2.0))
    [    0. -2000.]
    """
    q, p = unnormalized(logits, prior_logits)
    return normalize((q / p).shifted_power(alpha))


@compiled(signed_alpha=True)
def skeleton(logits: ArrayLike, alpha: ArrayLike, *, prior_logits: ArrayLike | None = None) -> Array:
    r"""The α-skeleton (Eq. 20): the ratio q/p, raised to the power α and normalised, of shape (..., K).

    $$\mathrm{skeleton}_k = \frac{(q_k/p_k)^\alpha}{\sum_j (q_j/p_j)^\alpha}$$

    α is any real number or ±∞. The result is 0 wherever q is.

    >>> print(jnp.array_str(skeleton(jnp.log(jnp.array([0.75, 0.25])), 2.0), precision=2))
    [0.9 0.1]
    """
    q, p = unnormalized(logits, prior_logits)
    return softmax_of_shifted((q / p).shifted_power(alpha))


@compiled()
def log_hypernormalize(logits: ArrayLike, alpha: ArrayLike) -> Array:
    r"""HyperNormalization (Eq. 96, corrected) of logits z, in log space, of shape (..., K).

    $$z_k - \frac{1}{\alpha} \log \sum_j e^{\alpha z_j}$$

    Its exponential has unit α-norm, so it is a distribution only at α = 1. Minus its entry at the label
    is the intersection loss under a uniform prior.

    >>> print(jnp.array_str(log_hypernormalize(jnp.array([1.0, 2.0, 3.0]), 2.0), precision=2))
    [-2.07 -1.07 -0.07]
    """
    return normalize(logits, alpha)
