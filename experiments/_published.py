"""Ten published losses, written as a user would. Several normalise, scale or put margins on the logits."""

import jax
import jax.numpy as jnp
import optax

cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def logit_norm(logits, labels, tau=0.04):
    """Wei et al. 2022."""
    return cross_entropy(_unit(logits) / tau, labels)


def logit_clip(logits, labels, tau=2.0):
    """Wei et al. 2023."""
    norms = jnp.linalg.norm(logits, axis=-1, keepdims=True)
    return cross_entropy(jnp.where(norms > tau, tau * logits / norms, logits), labels)


def sparse_regularised(logits, labels, tau=0.5, p=0.1, weight=1.0):
    """Zhou et al. 2021."""
    sharpened = _unit(logits) / tau
    return cross_entropy(sharpened, labels) + weight * jnp.sum(jax.nn.softmax(sharpened) ** p, axis=-1)


def additive_margin(logits, labels, margin=0.35, scale=30.0):
    """Wang et al. 2018, with the unit vector of the logits for the cosines."""
    return cross_entropy(scale * (_unit(logits) - margin * _one_hot(logits, labels)), labels)


def ldam(logits, labels, most=0.5, scale=30.0, *, class_counts):
    """Cao et al. 2019."""
    margins = most * (class_counts.min() / class_counts) ** 0.25
    return cross_entropy(scale * (logits - margins * _one_hot(logits, labels)), labels)


def margin_smoothing(logits, labels, margin=10.0, weight=0.1):
    """Liu et al. 2022."""
    distances = logits.max(axis=-1, keepdims=True) - logits
    return cross_entropy(logits, labels) + weight * jax.nn.relu(distances - margin).mean(axis=-1)


def hinge(logits, labels):
    """Crammer and Singer 2001."""
    targets = _one_hot(logits, labels)
    return (logits + 1 - targets).max(axis=-1) - jnp.sum(logits * targets, axis=-1)


def symmetric(logits, labels, weight=0.1):
    """Wang et al. 2019."""
    return weight * cross_entropy(logits, labels) + _reverse(logits, labels)


def active_passive(logits, labels, weight=1.0):
    """Ma et al. 2020: the normalised cross-entropy, and the reverse one."""
    normalised = cross_entropy(logits, labels) / -jax.nn.log_softmax(logits).sum(axis=-1)
    return normalised + weight * _reverse(logits, labels)


def squentropy(logits, labels):
    """Hui et al. 2023."""
    others = jnp.square(logits) * (1 - _one_hot(logits, labels))
    return cross_entropy(logits, labels) + others.sum(axis=-1) / (logits.shape[-1] - 1)


LOSSES = [
    *(logit_norm, logit_clip, sparse_regularised, additive_margin, ldam),
    *(margin_smoothing, hinge, symmetric, active_passive, squentropy),
]


def _unit(logits):
    return logits / (jnp.linalg.norm(logits, axis=-1, keepdims=True) + 1e-7)


def _one_hot(logits, labels):
    return jax.nn.one_hot(labels, logits.shape[-1])


def _reverse(logits, labels):
    """Return the reverse cross-entropy, in which log 0 is taken as −4."""
    return 4 * (1 - jnp.exp(-cross_entropy(logits, labels)))
