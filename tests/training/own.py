"""A user's file."""

import math

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from mpjax.nn import Hidden


def poly(logits, labels, epsilon=1.0):
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return cross_entropy + epsilon * (1 - jnp.exp(-cross_entropy))


def coupled(logits, labels):
    """Each example's loss reads the rest of the batch."""
    return poly(logits, labels) + jnp.square(logits.mean())


class Net(nnx.Module):
    def __init__(self, inputs, hidden, classes, dropout, rngs):
        self.first, self.norm = (
            nnx.Linear(inputs, hidden, rngs=rngs),
            nnx.BatchNorm(hidden, momentum=0.5, rngs=rngs),
        )
        self.mark, self.dropout = Hidden(), nnx.Dropout(dropout, rngs=rngs)
        self.last = nnx.Linear(hidden, classes, rngs=rngs)

    def __call__(self, inputs):
        return self.last(
            self.dropout(self.mark(nnx.relu(self.norm(self.first(jax.lax.collapse(inputs, 1))))))
        )


def net(input_shape, classes, *, rngs, hidden=16, dropout=0.1):
    return Net(math.prod(input_shape), hidden, classes, dropout, rngs)


def linear(input_shape, classes, *, rngs, extra=0):
    return nnx.Sequential(
        lambda x: x.reshape(len(x), -1), nnx.Linear(math.prod(input_shape), classes + extra, rngs=rngs)
    )


def unreduced(logits, labels):
    return logits


def broken(logits, labels):
    raise FileNotFoundError("my weights")


class Remembering(nnx.Module):
    """It asks for everything, and has a parameter, a memory and a random stream."""

    def __init__(self, weight=1.0, *, examples, classes, feature_size, rngs):
        self.weight = weight / 10
        self.centres = nnx.Param(jax.random.normal(rngs(), (classes, feature_size)))
        self.memory, self.dropout = nnx.Variable(jnp.zeros(examples)), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, logits, labels, *, class_counts, progress, epoch, indices, features, key):
        losses = poly(logits + jnp.log(class_counts) + jax.random.normal(key, logits.shape), labels)
        earlier = self.memory[indices]
        self.memory[indices] = losses / (epoch + 2)
        distances = jnp.square(self.dropout(features) - self.centres[labels]).mean(-1)
        return (1 + earlier) * losses + self.weight * progress * distances
