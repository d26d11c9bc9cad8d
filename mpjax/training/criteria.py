"""From a config to its loss, penalty and readout. Numbers are pytree leaves, so they compile once."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from mpjax.losses import hidden_penalty, intersection_loss_with_integer_labels
from mpjax.training.config import Config


def build_loss(config: Config, log_prior: np.ndarray | None) -> Partial:
    """`loss(logits, labels)`. A hard label's likelihood is the intersection loss at α = 1 with no prior."""
    if config.label_smoothing:
        return Partial(smoothed_cross_entropy, smoothing=config.label_smoothing)
    if config.focal_gamma:
        return Partial(focal_loss, gamma=config.focal_gamma)
    return Partial(intersection_loss_with_integer_labels, alpha=config.alpha, prior_logits=log_prior)


def build_penalty(config: Config) -> Partial | None:
    """`penalty(model, stage outputs)`. A weight of 0 leaves its term out of the compiled step."""
    weights = config.hidden_weight or None, config.activity_weight or None
    return Partial(_stage_penalty, *weights, config.hidden_alpha) if any(weights) else None


def build_readout(log_prior: np.ndarray | None) -> Partial:
    """`readout(logits)`: the class scores z − log p."""
    return Partial(_class_scores, log_prior=log_prior)


def build_log_prior(config: Config, class_counts: list[int]) -> np.ndarray | None:
    if config.prior == "uniform":
        return None
    return np.log(np.divide(class_counts, sum(class_counts))).astype(np.float32)


def smoothed_cross_entropy(logits: Array, labels: Array, smoothing: float) -> Array:
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), smoothing)
    return optax.softmax_cross_entropy(logits, targets)


def focal_loss(logits: Array, labels: Array, gamma: float) -> Array:
    """−(1 − q_y)^γ log q_y."""
    cross_entropy = intersection_loss_with_integer_labels(logits, labels, 1.0)
    # For γ < 1 the power's slope at 0 is infinite.
    miss = jnp.maximum(-jnp.expm1(-cross_entropy), jnp.finfo(cross_entropy.dtype).tiny)
    return miss**gamma * cross_entropy


def _stage_penalty(
    hidden_weight: float | None, activity_weight: float | None, alpha: float, _: object, stages: list[Array]
) -> Array:
    total = jnp.zeros(())
    for maps in stages:
        if hidden_weight is not None:
            total += hidden_weight * hidden_penalty(maps, alpha).mean()
        if activity_weight is not None:
            total += activity_weight * jnp.square(maps.astype(jnp.float32)).mean() / 2
    return total


def _class_scores(logits: Array, log_prior: Array | None) -> Array:
    return logits if log_prior is None else logits - log_prior
