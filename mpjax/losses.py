"""Classification losses in optax's conventions: `(logits, labels)` in, one loss an example out.

Throughout, q = softmax(z) is the model, p the prior, s = z − log p the class scores, y a label, and r a label
given as probabilities.

- **Masks.** An excluded example stays in the result as a zero, so divide a sum by the number included. In a
  mask of classes, sizes of 1 broadcast; an excluded class drops out, and an excluded label costs +∞. A mask
  of shape (K,) is one of classes, unless there are K examples too: then it is one of examples, as in optax.
  Where a batch may have that size, pass `where=mask[None]`.
- **Broadcasting.** α of shape (A, 1) gives the losses at A values. Where that axis of size 1 looks like a
  slip, as with α of (N, 1) or labels of (N, 1, K) beside logits of (N, K), it is refused.
- **Priors.** A one-dimensional prior lies along `axis`.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core import batches, cross_entropy
from mpjax._core.arguments import ArrayLike, usual_promotion, working_alpha, working_dtype
from mpjax._core.batches import Axes, LossBatch
from mpjax._core.logspace import (
    clip_log_probability,
    finite_part,
    is_empty,
    log_sum_exp,
    log_zero_where,
    negate,
    normalize,
    smooth_max,
    stop_gradient_at_infinity,
    subtract_constant,
    subtract_max,
    with_derivatives,
)
from mpjax._core.power_mean import log_mean_exp

__all__ = [
    "hidden_penalty",
    "intersection_loss",
    "intersection_loss_with_integer_labels",
    "joint_loss",
    "pooled_loss",
]

# `working_alpha` makes this α NaN, which then reaches the loss and all of its gradients.
_INVALID_ALPHA = 0


def intersection_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    axis: Axes = -1,
    where: ArrayLike | None = None,
) -> Array:
    r"""The intersection loss (Eq. 95), for labels r given as probabilities.

    $$-\log \sum_k \frac{q_k r_k}{p_k} - \log P_\alpha(q)
    = \frac{1}{\alpha} \log \sum_k e^{\alpha s_k} - \log \sum_k r_k e^{s_k}$$

    The logarithm stands outside the sum, so for soft labels this is not soft-label cross-entropy.

    Under a uniform prior it is least at q ∝ r^(1/(α−1)), which is r at α = 2, and for α ≤ 1 with all mass on
    r's likeliest class. Labels are not normalised: scaling a row by c subtracts log c from its loss. A label
    between −1e-6 and 0, as `1 - a - b` can leave it, counts as 0.

    Args:
        logits: the model's scores, with K classes along `axis`; −∞ rules a class out.
        labels: probabilities, shaped as the logits. Values outside [0, 1] are refused, or NaN if traced.
        alpha: in (0, ∞]; a scalar or one value an example.
        prior_logits: (K,), or shaped as the logits; uniform by default.
        axis: the class axis; or several, or None for all, which are read as one in row-major order.
        where: a mask of classes, (K,) or shaped as the logits; or of examples, without `axis`. An
            excluded example has loss 0 and gradient 0 whatever it holds.

    Returns:
        The logits' shape without `axis`, in float32 or wider. It is +∞, with gradient 0, where the model
        or the mask rules out every labelled class.

    >>> print(f"{intersection_loss(jnp.array([1.0, 2.0, 3.0]), jnp.array([0.0, 0.0, 1.0]), 2.0):.4f}")
    0.0715
    """
    batch = batches.check_soft_label_batch(logits, labels, alpha, prior_logits, axis, where)
    return _intersection_loss(batch)


@with_derivatives(
    alpha=cross_entropy.loss_in_alpha, s=cross_entropy.soft_loss_in_s, r=cross_entropy.soft_loss_in_r
)
def _soft_label_loss(s: Array, r: Array, alpha: Array) -> Array:
    """Return (1/α) log Σ exp(αs) − log Σ r exp(s), for the scores s = z − log p."""
    s = subtract_max(s)  # which cancels between the two terms
    log_normalizer = log_sum_exp(s, alpha)
    log_largest_term, log_rest = cross_entropy.log_weighted_sum(s, r)
    return log_normalizer - log_largest_term - log_rest


def intersection_loss_with_integer_labels(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    axis: Axes = -1,
    where: ArrayLike | None = None,
) -> Array:
    r"""The intersection loss (Eq. 95) for class indices.

    It is cross-entropy at α = 1, and the perceptron loss at α = ∞.

    $$\frac{1}{\alpha} \log \sum_k e^{\alpha s_k} - s_y, \qquad s = z - \log p$$

    Takes the arguments of `intersection_loss`, but `labels` are integers with exactly the logits' shape
    without `axis`. A label outside [0, K) on an included example raises `ValueError`; when traced, it
    makes that example's loss and gradient NaN.

    It equals `intersection_loss` on one-hot labels, and is faster.

    >>> logits, labels = jnp.array([[1.0, 2.0, 3.0], [0.0, 0.0, 0.0]]), jnp.array([2, -100])
    >>> loss = intersection_loss_with_integer_labels(logits, labels, 2.0, where=labels >= 0)
    >>> print(jnp.array_str(loss, precision=2))
    [0.07 0.  ]
    """
    batch = batches.check_integer_label_batch(logits, labels, alpha, prior_logits, axis, where)
    return _intersection_loss(batch)


@with_derivatives(s=cross_entropy.integer_loss_in_s, alpha=cross_entropy.loss_in_alpha)
def _integer_label_loss(s: Array, y: Array, alpha: Array) -> Array:
    """Return (1/α) log Σ exp(αs) − s_y, for the scores s = z − log p."""
    # Both terms are shifted by max s, which cancels.
    log_normalizer = cross_entropy.shifted_log_normalizer(s, y, alpha)
    s_y = cross_entropy.shifted_label_score(s, y)
    return log_normalizer / alpha - s_y


@jax.jit
@usual_promotion()
def _intersection_loss(batch: LossBatch) -> Array:
    """Apply one of the two formulas above to each example. An excluded example has loss 0."""
    s = batch.scores()
    if batch.integer_labels:
        shape = jnp.broadcast_shapes(s.shape[:-1], batch.alpha.shape)
        s = jnp.broadcast_to(s, (*shape, s.shape[-1]))
        y = jnp.broadcast_to(batch.labels, shape)
        alpha = jnp.where(y >= 0, batch.alpha.astype(s.dtype), _INVALID_ALPHA)
        formula, labels = _integer_label_loss, y.astype(int)
    else:
        alpha = batch.alpha
        formula, labels = _soft_label_loss, batch.soft_labels()
    alpha = jnp.where(batch.included, working_alpha(alpha, s.dtype), 1.0)
    losses = stop_gradient_at_infinity(formula(s, labels, alpha))
    return jnp.where(batch.included, losses, 0.0)


def pooled_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    alpha: ArrayLike,
    *,
    prior_logits: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    r"""One bound for a whole batch of N examples (Eq. 93).

    $$-\frac{1}{N} \sum_i \log \frac{q_{i y_i}}{p_{y_i}}
    + \frac{1}{\alpha} \log \frac{1}{N} \sum_i \sum_k \left(\frac{q_{ik}}{p_k}\right)^\alpha$$

    It is the mean intersection loss plus a Jensen gap, which evens out the examples' confidence.

    Args:
        logits: (..., K); every leading axis counts examples.
        labels: integers, shaped as the logits without their last axis.
        alpha: a scalar in (0, ∞].
        prior_logits: (K,); uniform by default.
        where: a mask of examples, shaped as the labels.

    Returns:
        A scalar, in float32 or wider; 0 if there is no example.

    >>> logits = jnp.log(jnp.array([[0.2, 0.5, 0.3], [0.7, 0.2, 0.1]]))
    >>> print(f"{pooled_loss(logits, jnp.array([1, 0]), 2.0):.4f}")
    0.1366
    """
    return _pooled_loss(batches.check_pooled_batch(logits, labels, alpha, prior_logits, where))


@jax.jit
@usual_promotion()
def _pooled_loss(batch: LossBatch) -> Array:
    """Return the joint loss with log(q/p) in the place of z."""
    log_q = normalize(batch.classes_last(batch.logits))
    if batch.prior_logits is None:  # a uniform p cancels
        return _joint_loss(dataclasses.replace(batch, logits=log_q))
    log_p = normalize(batch.prior_logits.astype(batch.dtype))
    # In the limit, classes whose prior is 0 outgrow all others, in every example if they have mass in one.
    p_is_zero = log_p == -jnp.inf
    outgrown = ~p_is_zero & jnp.any(p_is_zero & (log_q > -jnp.inf))
    log_ratio = log_q + jnp.where(outgrown, -jnp.inf, -finite_part(log_p))
    return _joint_loss(dataclasses.replace(batch, logits=log_ratio, prior_logits=None))


def joint_loss(
    logits: ArrayLike, labels: ArrayLike, alpha: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    r"""One bound for a whole batch of N examples, whose logits score pairs of an input and a label.

    $$-\frac{1}{N} \sum_i z_{i y_i} + \frac{1}{\alpha} \log \frac{1}{N} \sum_i \sum_k e^{\alpha z_{ik}}$$

    It is modelled on the authors' energy-based form (arXiv 2203.12145), but normalises over the batch, where
    their code (github.com/AEMARV/AIResearch) normalises over noise images. Its Jensen gap evens out the
    examples' log-normalisers. The arguments and the result are as in `pooled_loss`.

    >>> print(f"{joint_loss(jnp.array([[1.0, 2.0, 3.0], [0.0, 0.0, 1.0]]), jnp.array([2, 0]), 2.0):.4f}")
    1.2349
    """
    return _joint_loss(batches.check_pooled_batch(logits, labels, alpha, None, where))


@jax.jit
@usual_promotion()
def _joint_loss(batch: LossBatch) -> Array:
    """Return (1/α) log mean exp(αn) − mean z_y, for the log-normalisers n = (1/α) log Σ exp(αz).

    For precision it is summed as the mean intersection loss, n − z_y, plus a Jensen gap. Neither is negative.
    """
    y, included, dtype = batch.labels, batch.included, batch.dtype
    if y.size == 0:
        return jnp.zeros((), dtype)
    z = batch.scores()
    labels_are_valid = jnp.all((y >= 0) | ~included)
    alpha = working_alpha(jnp.where(labels_are_valid, batch.alpha, _INVALID_ALPHA), dtype)
    count = jnp.maximum(included.sum(), 1).astype(dtype)

    def mean(values: Array) -> Array:
        return jnp.sum(values, where=included) / count

    losses = _integer_label_loss(z, y.astype(int), jnp.broadcast_to(alpha, y.shape))
    n = _subtract_batch_max(smooth_max(_subtract_batch_max(z), alpha))  # a common shift cancels in the gap
    jensen_gap = log_mean_exp(n.ravel(), alpha, count) - mean(n)
    return stop_gradient_at_infinity(mean(losses) + jnp.where(count > 1, jensen_gap, 0))


def _subtract_batch_max(values: Array) -> Array:
    return subtract_constant(values, finite_part(jnp.max(jax.lax.stop_gradient(values))))


def hidden_penalty(activations: ArrayLike, alpha: ArrayLike, *, axis: Axes = -1) -> Array:
    r"""The penalty on a hidden layer, with its C channels h read as a variable's logits.

    $$\frac{1}{\alpha} \log \sum_c e^{\alpha h_c} - \log \sum_c e^{h_c}
    + \left(1 - \frac{1}{\alpha}\right) \log C$$

    This is −log R_α under a uniform prior. It is 0 for equal channels, and for small h it is (α − 1)/2
    times their variance. Below α = 1 it is negative, and so rewards what it otherwise penalises.

    Args:
        activations: a layer's output, with C channels along `axis`; −∞ is a state of probability 0.
        alpha: in (0, ∞]; a scalar or one value a position.
        axis: the channel axis.

    Returns:
        One value a position, so the shape without `axis`, in float32 or wider. It is +∞, with gradient 0,
        where every channel is −∞.

    >>> print(f"{hidden_penalty(jnp.array([1.0, 2.0, 3.0]), 2.0):.4f}")
    0.2132
    """
    return _hidden_penalty(*batches.check_activations(activations, alpha, axis))


@functools.partial(jax.jit, static_argnames="axis")
@usual_promotion()
def _hidden_penalty(activations: Array, alpha: Array, axis: int) -> Array:
    """Return −log R_α, where log R_α = log mean exp(h) − (1/α) log mean exp(αh). The means hold the log C."""
    dtype = working_dtype(activations)
    h = jnp.moveaxis(activations.astype(dtype), axis, -1)
    alpha, one = working_alpha(alpha, dtype), jnp.ones((), dtype)
    shifted, channels = subtract_max(h), h.shape[-1]
    log_bound = log_mean_exp(shifted, one, channels) - log_mean_exp(shifted, alpha, channels)
    log_bound = jnp.where(alpha < 1, log_bound, clip_log_probability(log_bound))  # R_α > 1 below α = 1
    return negate(log_zero_where(is_empty(h), log_bound))
