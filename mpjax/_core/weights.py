"""Weights on K states that multiply and divide as in the equations, though they are held as logarithms."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core.arguments import ArrayLike
from mpjax._core.logspace import (
    finite_part,
    is_empty,
    log_sum_exp,
    log_zero_where,
    smooth_max,
    stop_gradient_at_log_zero,
    subtract_max,
    times_alpha,
)


@dataclasses.dataclass(frozen=True)
class Weights:
    """The weights w = exp(logits + log_factor).

    Attributes:
        logits: (..., K).
        log_factor: (...). A row's common factor is kept apart, so that normalising costs no pass over it.
        support: (..., K), −∞ exactly where `logits` are. If possible it is the caller's own array, which can
            be searched for zeros without making XLA store another.
    """

    logits: Array
    log_factor: Array
    support: Array

    def __mul__(self, other: "Weights") -> "Weights":
        logits = self.logits + other.logits
        return Weights(logits, self.log_factor + other.log_factor, support=logits)

    def __truediv__(self, other: "Weights") -> "Ratio":
        logits = self.logits - finite_part(other.logits)
        log_factor = self.log_factor - other.log_factor
        return Ratio(logits, log_factor, self.support, zero_denominator=other.support == -jnp.inf)

    def log(self) -> Array:
        return stop_gradient_at_log_zero(self.logits + self.log_factor[..., None])

    def log_norm(self, alpha: ArrayLike = 1.0) -> Array:
        """Return log (Σ w^α)^(1/α)."""
        return smooth_max(self.logits, alpha) + self.log_factor

    def normalized(self, alpha: ArrayLike = 1.0) -> "Weights":
        """Return the weights scaled to unit α-norm. An empty row stays empty."""
        shifted = subtract_max(self.logits)
        return Weights(shifted, -log_sum_exp(shifted, alpha), self.support)

    def zero_where(self, impossible: Array) -> "Weights":
        """Return the weights with the `impossible` rows set to 0."""
        return Weights(self.logits, log_zero_where(impossible, self.log_factor), self.support)


@dataclasses.dataclass(frozen=True)
class Ratio(Weights):
    """The weights a/b, with 0/0 = 0. The logits read a zero of b as 1, and the methods correct for that."""

    zero_denominator: Array

    def is_unbounded(self) -> Array:
        """Return whether each row has a state where b is 0 and a is not."""
        return self._has_mass_in(self.zero_denominator)

    def log_norm(self, alpha: ArrayLike = 1.0) -> Array:
        """Return log (Σ (a/b)^α)^(1/α). For an unbounded row it is +∞, with gradient 0."""
        return -log_zero_where(self.is_unbounded(), -super().log_norm(alpha))

    def normalized(self, alpha: ArrayLike = 1.0) -> Weights:
        """Return the ratio scaled to unit α-norm. An unbounded row is divided by ∞, and becomes zeros."""
        return super().normalized(alpha).zero_where(self.is_unbounded())

    def limit_logits(self, power_sign: Array | int = 1) -> Array:
        """Return logits of a/b in the limit as all zeros of b are approached together.

        Under a positive power the states where b is 0 outgrow the others, and share the mass as a does.
        Under a negative power the others outgrow them.
        """
        sign = jnp.asarray(power_sign)[..., None]
        dominant = (sign == 0) | (self.zero_denominator == (sign > 0))
        outgrown = self._has_mass_in(dominant)[..., None] & ~dominant
        return self.logits + jnp.where(outgrown, -jnp.inf, 0)

    def shifted_power(self, alpha: ArrayLike) -> Array:
        """Return α log(a/b) minus each row's maximum, and −∞ where a is 0, for any α in [−∞, ∞]."""
        alpha = jnp.asarray(alpha, self.logits.dtype)
        logits = self.limit_logits(jnp.sign(alpha))
        # A negative α is the power |α| of b/a.
        sign = jnp.where(alpha < 0, -1, 1)
        shifted = subtract_max(jnp.where(logits == -jnp.inf, -jnp.inf, sign[..., None] * logits))
        # Zeros are put back after the product, as 0·∞ is NaN. At |α| = ∞ only the maxima are not zeros.
        least_kept = jnp.where(jnp.isinf(alpha), 0, jnp.finfo(shifted.dtype).min)[..., None]
        return times_alpha(finite_part(shifted), sign * alpha) + jnp.where(shifted < least_kept, -jnp.inf, 0)

    def _has_mass_in(self, states: Array) -> Array:
        """Return whether a has mass in the `states` of each row.

        If b has no zero at all, as is usual, the answer changes nothing: it is False, without a search.
        """

        def search(support: Array, states: Array) -> Array:
            return ~is_empty(support + jnp.where(states, 0, -jnp.inf))

        def skip(support: Array, states: Array) -> Array:
            return jnp.zeros_like(search(support, states))

        support = jax.lax.stop_gradient(self.support)
        return jax.lax.cond(self.zero_denominator.any(), search, skip, support, states)


def prior_or_uniform(prior_logits: ArrayLike | None, logits: ArrayLike) -> Array:
    """Return the prior's logits or, given None, those of the uniform distribution on the model's states."""
    if prior_logits is not None:
        return jnp.asarray(prior_logits)
    logits = jnp.asarray(logits)
    # Without the barrier, XLA would take seconds to fold a large vocabulary's zeros as a constant.
    return jax.lax.optimization_barrier(jnp.zeros(logits.shape[-1])).astype(logits.dtype)


def unnormalized(logits: ArrayLike, *other_logits: ArrayLike | None) -> list[Weights]:
    """Return each argument's softmax up to a factor, for results in which it cancels. None is uniform."""
    arrays = [jnp.asarray(logits), *(prior_or_uniform(other, logits) for other in other_logits)]
    return [Weights(subtract_max(array), log_factor=jnp.zeros(()), support=array) for array in arrays]


def distributions(logits: ArrayLike, *other_logits: ArrayLike | None) -> list[Weights]:
    """Return each argument's softmax. None is the uniform distribution."""
    return [Weights(w.logits, -log_sum_exp(w.logits), w.support) for w in unnormalized(logits, *other_logits)]
