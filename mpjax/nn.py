"""Flax NNX layers."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from mpjax._core.arguments import ArrayLike, check_alpha
from mpjax.bounds import log_hypernormalize
from mpjax.losses import hidden_penalty

__all__ = ["Hidden", "HiddenPenalty", "HyperNormalization", "Penalty", "total_penalty", "with_hidden"]


class HyperNormalization(nnx.Module):
    """Apply `log_hypernormalize` over the last axis, in place of a log-softmax.

    Minus its output at the label is the intersection loss. Do not pass the output to a loss that
    normalises again, such as optax's cross-entropy: that would undo α.

    A Python number as α is part of the model's graph, and `nnx.jit` compiles again for each value. An array
    is data, and compiles once.

    >>> print(jnp.array_str(HyperNormalization(2.0)(jnp.array([1.0, 2.0, 3.0])), precision=2))
    [-2.07 -1.07 -0.07]
    """

    def __init__(self, alpha: ArrayLike) -> None:
        self.alpha = _as_attribute(alpha)

    def __call__(self, logits: Array) -> Array:
        return log_hypernormalize(logits, self.alpha)


class Hidden(nnx.Module):
    """Mark a hidden output, with its channels last, for `--hidden-weight` and the other penalties.

    It returns its input and holds no state, so one layer can mark several places.
    """

    _capturing = False  # true only during `with_hidden`

    def __call__(self, activations: Array) -> Array:
        if self._capturing:
            self.sow(_HiddenOutput, "outputs", activations)
        return activations


class _HiddenOutput(nnx.Variable):
    pass


def with_hidden(model: nnx.Module, inputs: Array) -> tuple[Array, list[Array]]:
    """Call the model, and return its output and the activations that passed through its `Hidden` layers.

    >>> with_hidden(nnx.Sequential(nnx.relu, Hidden(), jnp.sum), jnp.array([-1.0, 2.0]))
    (Array(2., dtype=float32), [Array([0., 2.], dtype=float32)])
    """
    layers = [layer for _, layer in nnx.iter_modules(model) if isinstance(layer, Hidden)]
    for layer in layers:
        layer._capturing = True
    try:
        output, hidden = nnx.capture(model, _HiddenOutput)(inputs)
    finally:
        for layer in layers:
            del layer._capturing
    return output, jax.tree.leaves(hidden)


class Penalty(nnx.Variable):
    """The variable that holds the penalty of a `HiddenPenalty` layer's last call."""


class HiddenPenalty(Hidden):
    """A `Hidden` layer that also records the mean `hidden_penalty`, for `total_penalty` in one's own step.

    A call replaces the last record, so give each place in a model a layer of its own.

    The layer writes to the model, as BatchNorm does in training. Pass the model into `nnx.jit`, or rebuild it
    inside the loss with `nnx.merge(..., copy=True)`. Do not close over it, and call it on a batch, not under
    a per-example `vmap`.

    >>> model = nnx.Sequential(nnx.relu, HiddenPenalty(2.0))
    >>> print(model(jnp.array([1.0, 2.0, 3.0])), f"{total_penalty(model):.4f}")
    [1. 2. 3.] 0.2132
    """

    def __init__(self, alpha: ArrayLike = 2.0, *, axis: int = -1) -> None:
        self.alpha, self.axis = _as_attribute(alpha), axis
        # A variable that exists from the start keeps the graph fixed, so a step compiles once.
        self.penalty = Penalty(jnp.zeros(()))

    def __call__(self, activations: Array) -> Array:
        penalties = hidden_penalty(activations, self.alpha, axis=self.axis)
        self.penalty[...] = (penalties.sum() / max(1, penalties.size)).astype(self.penalty.dtype)
        super().__call__(jnp.moveaxis(activations, self.axis, -1))
        return activations


def total_penalty(model: nnx.Module) -> Array:
    """Return the sum of the model's `HiddenPenalty` records. Call it in the loss, after the model."""
    records = jax.tree.leaves(nnx.state(model, Penalty))
    if not records:
        raise ValueError(f"this {type(model).__name__} holds no HiddenPenalty layer")
    return jnp.stack([record.sum() for record in records]).sum()  # scanned layers record one value each


def _as_attribute(alpha: ArrayLike) -> ArrayLike:
    """Check α, and return it as a number (part of the graph), a variable (learnt) or a JAX array (data)."""
    check_alpha(alpha)
    return alpha if isinstance(alpha, int | float | nnx.Variable) else jnp.asarray(alpha)
