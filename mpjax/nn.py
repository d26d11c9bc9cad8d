"""Flax NNX layers."""

import jax.numpy as jnp
from flax import nnx
from jax import Array

from mpjax._inputs import ArrayLike, check_alpha
from mpjax.bounds import log_hypernormalize

__all__ = ["HyperNormalization"]


class HyperNormalization(nnx.Module):
    """`log_hypernormalize` over the last axis, in place of a log-softmax. It has no parameters.

    Minus its output at the label is the intersection loss. Do not pass the output to a loss that
    normalises again, such as optax's cross-entropy: that would undo α.

    >>> print(jnp.array_str(HyperNormalization(2.0)(jnp.array([1.0, 2.0, 3.0])), precision=2))
    [-2.07 -1.07 -0.07]
    """

    def __init__(self, alpha: ArrayLike) -> None:
        check_alpha(alpha)
        # A Python number is part of the graph; an array is data, and may be traced.
        self.alpha = alpha if isinstance(alpha, int | float) else jnp.asarray(alpha)

    def __call__(self, logits: Array) -> Array:
        return log_hypernormalize(logits, self.alpha)
