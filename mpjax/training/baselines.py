"""The field's baselines for noisy, long-tailed and candidate labels. Each is written as a user's own is."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax import Array


def gce(logits: Array, labels: Array, gamma: float = 0.7) -> Array:
    """Generalised cross-entropy, (1 − q_y^γ)/γ (Zhang and Sabuncu 2018). At γ = 0 it is cross-entropy."""
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    gamma = jnp.maximum(gamma, 1e-12)  # type: ignore[assignment]
    return -jnp.expm1(-gamma * cross_entropy) / gamma


def logit_adjustment(logits: Array, labels: Array, tau: float = 1.0, *, class_counts: Array) -> Array:
    """Cross-entropy of z + τ log π (Menon et al. 2021). A class without examples counts as having one."""
    adjusted = logits + tau * jnp.log(jnp.maximum(class_counts, 1))
    return optax.softmax_cross_entropy_with_integer_labels(adjusted, labels)


def cc(logits: Array, labels: Array) -> Array:
    """−log Σ q over the candidates (Feng et al. 2020)."""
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
