"""Weights on K states that multiply and divide as in the equations, though they are held as logarithms.

A row's common factor is kept apart from its entries, so that normalising costs no pass over them.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core import logspace
from mpjax._core.logspace import Alpha, at_most_one, finite_part, log_sum, log_zero_where, shift


@dataclasses.dataclass(frozen=True)
class Weights:
    """exp(logits + log_factor), of shapes (..., K) and (...).

    `support` is −∞ just where `logits` are. If it can, it is the caller's array, which is in memory.
    """

    logits: Array
    log_factor: Array
    support: Array

    def __mul__(self, other: "Weights") -> "Weights":
        logits = self.logits + other.logits
        return Weights(logits, self.log_factor + other.log_factor, logits)

    def __truediv__(self, other: "Weights") -> "Ratio":
        logits = self.logits - finite_part(other.logits)
        return Ratio(logits, self.log_factor - other.log_factor, self.support, other.support == -jnp.inf)

    def log_norm(self, alpha: Alpha = 1.0) -> Array:
        """log (Σ w^α)^(1/α)."""
        return logspace.smooth_max(self.logits, alpha) + self.log_factor

    def normalized(self, alpha: Alpha = 1.0) -> "Weights":
        """Scaled to unit α-norm. An empty row stays empty."""
        gaps = shift(self.logits)
        return Weights(gaps, -log_sum(gaps, alpha), self.support)

    def unless(self, impossible: Array) -> "Weights":
        return Weights(self.logits, log_zero_where(impossible, self.log_factor), self.support)

    def log(self) -> Array:
        return log_zero_where(False, self.logits + self.log_factor[..., None])


@dataclasses.dataclass(frozen=True)
class Ratio(Weights):
    """a/b, with 0/0 = 0. A row where some b is 0 and its a is not is `unbounded`."""

    poles: Array  # where b is 0

    @property
    def unbounded(self) -> Array:
        return self._has_mass(self.poles)

    def log_norm(self, alpha: Alpha = 1.0) -> Array:
        return -log_zero_where(self.unbounded, -super().log_norm(alpha))

    def normalized(self, alpha: Alpha = 1.0) -> Weights:
        """An unbounded row is divided by ∞, and becomes zeros."""
        return super().normalized(alpha).unless(self.unbounded)

    def limit(self, sign: Array | int = 1) -> Array:
        """Logits of the ratio, as b's zeros are approached together, under a power of this sign.

        Under a positive one, poles outgrow the other states and share the mass as a does. Under a
        negative one they vanish first.
        """
        sign = jnp.asarray(sign)[..., None]
        ahead = (sign == 0) | (self.poles == (sign > 0))
        return self.logits + jnp.where(self._has_mass(ahead)[..., None] & ~ahead, -jnp.inf, 0)

    def power(self, alpha: Alpha = 1.0) -> Array:
        """The gaps of (a/b)^α on a's support, for any α in [−∞, ∞]."""
        alpha = jnp.asarray(alpha, self.logits.dtype)
        logits, sign = self.limit(jnp.sign(alpha)), jnp.where(alpha < 0, -1, 1)
        gaps = shift(jnp.where(logits == -jnp.inf, -jnp.inf, sign[..., None] * logits))
        vanishes = gaps < jnp.where(jnp.isinf(alpha), 0, jnp.finfo(gaps.dtype).min)[..., None]
        return logspace.scaled(finite_part(gaps), sign * alpha) + jnp.where(vanishes, -jnp.inf, 0)

    def _has_mass(self, states: Array) -> Array:
        """It matters only where b has a zero, and most have none."""

        def search(support: Array, states: Array) -> Array:
            return ~logspace.is_empty(support + jnp.where(states, 0, -jnp.inf))

        operands = jax.lax.stop_gradient(self.support), states
        return jax.lax.cond(self.poles.any(), search, lambda *each: jnp.zeros_like(search(*each)), *operands)


def proportions(*logits: Array) -> list[Weights]:
    """Each one's distribution up to a factor, for results that do not depend on it."""
    return [Weights(shift(each), jnp.zeros(()), each) for each in logits]


def distributions(*logits: Array) -> list[Weights]:
    return [Weights(each.logits, -log_sum(each.logits), each.support) for each in proportions(*logits)]


def log_probability(value: Array) -> Array:
    """At most 0. An infinity of either sign comes from an empty event, and is −∞ with gradient 0."""
    return at_most_one(log_zero_where(jnp.isinf(value), value))
