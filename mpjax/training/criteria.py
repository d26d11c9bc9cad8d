"""The built-in objectives and penalties. An objective has the signature of a user's own.

A parameter that is named after a setting, or `prior_logits`, receives it.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mpjax.losses import (
    hidden_penalty,
    intersection_loss,
    intersection_loss_with_integer_labels,
    joint_loss,
    pooled_loss,
)
from mpjax.training import baselines


def likelihood(logits: Array, labels: Array, doubt: float | None = None) -> Array:
    """Cross-entropy; with a doubt, its forward correction (Patrini et al. 2017)."""
    return intersection(logits, labels, 1.0, doubt=doubt)


def smoothed(logits: Array, labels: Array, smoothing: float) -> Array:
    """Cross-entropy against smoothed labels."""
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), smoothing)
    return optax.softmax_cross_entropy(logits, targets)


def focal(logits: Array, labels: Array, gamma: float) -> Array:
    """The focal loss, −(1 − q_y)^γ log q_y."""
    cross_entropy = likelihood(logits, labels)
    # For γ < 1 the power's slope at 0 is infinite.
    miss = jnp.maximum(-jnp.expm1(-cross_entropy), jnp.finfo(cross_entropy.dtype).tiny)
    return miss**gamma * cross_entropy


def intersection(
    logits: Array, labels: Array, alpha: float, prior_logits: Array | None = None, doubt: float | None = None
) -> Array:
    """Eq. 95. The oracle is the label, or the prior on a set; a `doubt` is spread evenly over all classes."""
    if labels.dtype == bool:
        oracle = jax.nn.softmax(jnp.where(labels, 0.0 if prior_logits is None else prior_logits, -jnp.inf))
        oracle = oracle if doubt is None else optax.smooth_labels(oracle, doubt)
        return intersection_loss(logits, oracle, alpha, prior_logits=prior_logits)
    if doubt is None:
        return intersection_loss_with_integer_labels(logits, labels, alpha, prior_logits=prior_logits)
    # The oracle takes two values, so Σ r exp(s) needs only the label's score and the sum of all.
    scores = class_scores(logits, prior_logits)
    gaps = scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True))
    of_label = jnp.exp(jnp.take_along_axis(gaps, labels[:, None], -1)[:, 0])
    overlap = (1 - doubt) * of_label + doubt * jnp.exp(gaps).mean(-1)
    return jnp.log(jnp.exp(alpha * gaps).sum(-1)) / alpha - jnp.log(overlap)


def z_loss(logits: Array, labels: Array, weight: float = 1e-4) -> Array:
    """Cross-entropy + weight·logsumexp(z)², the joint loss's control."""
    return likelihood(logits, labels) + weight * jax.nn.logsumexp(logits, axis=-1) ** 2


OBJECTIVES: dict[str, Callable] = {
    "intersection": intersection,
    "likelihood": likelihood,
    "pooled": pooled_loss,
    "joint": joint_loss,
    "z_loss": z_loss,
    "gce": baselines.gce,
    "logit_adjustment": baselines.logit_adjustment,
    "cc": baselines.cc,
    "proden": baselines.Proden,
}

BASELINES = {
    "gce": "GCE",
    "logit_adjustment": "logit adjustment",
    "cc": "CC",
    "proden": "PRODEN",
}  # in reports
ONLY_FOR_SETS = ("cc", "proden")
FOR_SETS = ("intersection", "likelihood", *ONLY_FOR_SETS)

BUILT_IN = (*OBJECTIVES.values(), smoothed, focal)

# By the setting that weighs it: a function of one hidden output and of the hidden α.
PENALTIES: dict[str, Callable[[Array, Array], Array]] = {
    "hidden_weight": hidden_penalty,
    "activity_weight": lambda hidden, _: jnp.square(hidden) / 2,
    "variance_weight": lambda hidden, _: hidden.var(axis=-1) / 2,
}


def penalty(weights: dict[str, Array], alpha: Array, _: object, hidden: list[Array]) -> Array:
    """Each penalty's mean over positions, summed over the hidden outputs."""
    outputs = [output.astype(jnp.promote_types(output.dtype, jnp.float32)) for output in hidden]
    return jnp.stack(
        [weights[name] * PENALTIES[name](h, alpha).mean() for h in outputs for name in weights]
    ).sum()


def class_scores(logits: Array, log_prior: Array | None = None) -> Array:
    """z − log p."""
    return logits if log_prior is None else logits - log_prior
