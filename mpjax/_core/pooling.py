"""The losses that take one bound over a batch's pairs of an input and a label."""

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import usual_promotion, working_alpha, working_dtype
from mpjax._core.cross_entropy import with_hard_labels
from mpjax._core.logspace import below, finite_part, log_mean, log_zero_where, normalize, smooth_max


@jax.jit
@usual_promotion()
def pooled(logits: Array, labels: Array, alpha: Array, prior_logits: Array | None, where: Array) -> Array:
    """The joint loss of the scores log q − log p."""
    dtype = working_dtype(logits, prior_logits)
    scores = normalize(jnp.where(where[..., None], logits.astype(dtype), -jnp.inf))
    if prior_logits is not None:
        prior = normalize(prior_logits.astype(dtype))
        # In the limit, pairs whose prior is 0 outgrow all others, those of other examples too.
        poles = prior == -jnp.inf
        outgrown = ~poles & (poles & (scores > -jnp.inf)).any()
        scores += jnp.where(outgrown, -jnp.inf, -finite_part(prior))
    return joint(scores, labels, alpha, where)


@jax.jit
@usual_promotion()
def joint(logits: Array, labels: Array, alpha: Array, where: Array) -> Array:
    """The mean of Eq. 95, plus the Jensen gap of the examples' log-normalisers."""
    dtype = working_dtype(logits)
    if not labels.size:
        return jnp.zeros((), dtype)
    count = jnp.maximum(where.sum(), 1).astype(dtype)
    alpha = working_alpha(jnp.where(jnp.all((labels >= 0) | ~where), alpha, 0), dtype)  # 0 is refused

    def mean(values: Array) -> Array:
        return jnp.sum(values, where=where) / count

    scores = jnp.where(where[..., None], logits.astype(dtype), -jnp.inf)
    losses = with_hard_labels(scores, labels.astype(int), jnp.broadcast_to(alpha, labels.shape))
    normalisers = _shift_all(smooth_max(_shift_all(scores), alpha))
    gap = log_mean(normalisers.ravel(), alpha, count) - mean(normalisers)
    return 0.0 - log_zero_where(False, -(mean(losses) + jnp.where(count > 1, gap, 0)))


def _shift_all(values: Array) -> Array:
    return below(values, finite_part(jnp.max(jax.lax.stop_gradient(values))))
