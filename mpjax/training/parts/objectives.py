"""The built-in objectives and penalties. An objective has the signature of a user's own.

A parameter that is named after a setting, or `prior_logits`, receives it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array

from mpjax.losses import (
    hidden_penalty,
    intersection_loss,
    intersection_loss_with_integer_labels,
    joint_loss,
    pooled_loss,
)
from mpjax.training.state import at_least_float32


def likelihood(logits: Array, labels: Array, doubt: float | None = None) -> Array:
    """Return the cross-entropy; with a doubt, its forward correction (Patrini et al. 2017)."""
    return intersection(logits, labels, 1.0, doubt=doubt)


def smoothed(logits: Array, labels: Array, strength: float) -> Array:
    """Return the cross-entropy against smoothed labels."""
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), strength)
    return optax.softmax_cross_entropy(logits, targets)


def focal(logits: Array, labels: Array, strength: float) -> Array:
    """Return the focal loss, −(1 − q_y)^γ log q_y, whose strength is γ."""
    cross_entropy = likelihood(logits, labels)
    # For γ < 1 the power's derivative at 0 is infinite.
    miss = jnp.maximum(-jnp.expm1(-cross_entropy), jnp.finfo(cross_entropy.dtype).tiny)
    return miss**strength * cross_entropy


def intersection(
    logits: Array, labels: Array, alpha: float, prior_logits: Array | None = None, doubt: float | None = None
) -> Array:
    """Return the intersection loss, Eq. 95.

    The oracle is the label, or the prior on a set of candidates. A `doubt` is spread evenly over all classes.
    """
    if labels.dtype == bool:
        oracle = jax.nn.softmax(jnp.where(labels, 0.0 if prior_logits is None else prior_logits, -jnp.inf))
        if doubt is not None:
            oracle = optax.smooth_labels(oracle, doubt)
        return intersection_loss(logits, oracle, alpha, prior_logits=prior_logits)
    if doubt is None:
        return intersection_loss_with_integer_labels(logits, labels, alpha, prior_logits=prior_logits)
    # The oracle takes two values, so Σ r exp(s) needs only the label's score and the sum of all.
    scores = class_scores(logits, prior_logits)
    shifted = scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True))
    of_label = jnp.exp(jnp.take_along_axis(shifted, labels[:, None], -1)[:, 0])
    overlap = (1 - doubt) * of_label + doubt * jnp.exp(shifted).mean(-1)
    return jnp.log(jnp.exp(alpha * shifted).sum(-1)) / alpha - jnp.log(overlap)


def z_loss(logits: Array, labels: Array, weight: float = 1e-4) -> Array:
    """Return cross-entropy + weight·logsumexp(z)², the joint loss's control."""
    return likelihood(logits, labels) + weight * jax.nn.logsumexp(logits, axis=-1) ** 2


def gce(logits: Array, labels: Array, gamma: float = 0.7) -> Array:
    """Return (1 − q_y^γ)/γ, the generalised cross-entropy (Zhang and Sabuncu 2018), or its limit at γ = 0."""
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    gamma = jnp.maximum(gamma, 1e-12)  # type: ignore[assignment]
    return -jnp.expm1(-gamma * cross_entropy) / gamma


def logit_adjustment(logits: Array, labels: Array, tau: float = 1.0, *, class_counts: Array) -> Array:
    """Return the cross-entropy of z + τ log π (Menon et al. 2021). An empty class counts as one example."""
    adjusted = logits + tau * jnp.log(jnp.maximum(class_counts, 1))
    return optax.softmax_cross_entropy_with_integer_labels(adjusted, labels)


def cc(logits: Array, labels: Array) -> Array:
    """Return −log Σ q over the candidates (Feng et al. 2020)."""
    return jax.nn.logsumexp(logits, axis=-1) - jax.nn.logsumexp(logits, axis=-1, where=labels)


class Proden(nnx.Module):
    """Cross-entropy against weights that are stored for each example (Lv et al. 2020).

    They start even on its candidates, and each step leaves there its own q, renormalised on them.
    """

    def __init__(self, *, examples: int, classes: int) -> None:
        self.weights = nnx.Variable(jnp.ones((examples, classes)))

    def __call__(self, logits: Array, labels: Array, *, indices: Array) -> Array:
        weights = self.weights[indices] * labels
        self.weights[indices] = jax.nn.softmax(logits, where=labels)
        return optax.softmax_cross_entropy(logits, weights / weights.sum(-1, keepdims=True))


OBJECTIVES: dict[str, Callable] = {
    "intersection": intersection,
    "likelihood": likelihood,
    "pooled": pooled_loss,
    "joint": joint_loss,
    "z_loss": z_loss,
    "gce": gce,
    "logit_adjustment": logit_adjustment,
    "cc": cc,
    "proden": Proden,
}

BUILT_IN = OBJECTIVES | {"label_smoothing": smoothed, "focal_gamma": focal}  # as `Recipe.loss` names them

ONLY_FOR_SETS = ("cc", "proden")
FOR_SETS = ("intersection", "likelihood", *ONLY_FOR_SETS)

# By the setting that weighs it: a function of one hidden output and of the hidden α.
PENALTIES: dict[str, Callable[[Array, Array], Array]] = {
    "hidden_weight": hidden_penalty,
    "activity_weight": lambda hidden, _: jnp.square(hidden) / 2,
    "variance_weight": lambda hidden, _: hidden.var(axis=-1) / 2,
}


def penalty(weights: dict[str, Array], alpha: Array, _: object, hidden: list[Array]) -> Array:
    """Return each penalty's weighted mean over positions, summed over the hidden outputs."""
    outputs = [at_least_float32(output) for output in hidden]
    terms = [weights[name] * PENALTIES[name](output, alpha).mean() for output in outputs for name in weights]
    return jnp.stack(terms).sum()


def class_scores(logits: Array, offset: Array | None = None) -> Array:
    """Return logits − offset. The offset is the log prior, plus any adjustment after training."""
    return logits if offset is None else logits - offset
