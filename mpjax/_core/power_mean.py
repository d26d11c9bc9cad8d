"""log (Σ p (q/p)^α)^(1/α), the power mean of q/p under p, to full precision at every α."""

import jax
import jax.numpy as jnp
from jax import Array

from mpjax._core.logspace import exprel, finite_part, log_zero_where, peak, smooth_max, with_rule
from mpjax._core.weights import Weights

_SMALL_ALPHA = 0.5


def log_power_mean(q: Weights, p: Weights, alpha: Array) -> Array:
    """A zero of p drops out below α = 1, and is ignored from there on."""
    # Σ q^α p^(1−α) is summed at order max(α, 1), so that neither exponent grows without bound.
    gentle = alpha < 1
    of_q, order = jnp.where(gentle, alpha, 1.0), jnp.where(gentle, 1.0, alpha)
    of_p = 1 / order - of_q
    dropped = (q.logits == -jnp.inf) | ((p.logits == -jnp.inf) & gentle[..., None])
    terms = of_q[..., None] * finite_part(q.logits) + of_p[..., None] * finite_part(p.logits)
    total = smooth_max(terms + jnp.where(dropped, -jnp.inf, 0), order)
    plain = (finite_part(total) + of_q * q.log_factor + of_p * p.log_factor) / of_q
    plain = log_zero_where(total == -jnp.inf, plain)
    return _refined(
        plain, *(each for w in (q, p) for each in (w.support, peak(w.support), w.log_factor)), alpha
    )


def _refine(plain: Array, *others: Array) -> Array:
    """At a small α the sum is near 1, and dividing its logarithm by α magnifies the rounding.

    So take (sum − 1)/α = Σ p (e^(αd) − 1)/α, with d = log(q/p), and let series cancel each α.
    """
    log_q, log_p = (logits - top + factor[..., None] for logits, top, factor in (others[:3], others[3:6]))
    is_small = others[6] < _SMALL_ALPHA
    alpha = jnp.where(is_small, others[6], _SMALL_ALPHA)
    a, d, absent = alpha[..., None], finite_part(log_q) - finite_part(log_p), log_q == -jnp.inf
    near = (jnp.abs(a * d) < 0.5) & ~absent
    close = jnp.where(near, d, 0.0)
    far = jnp.exp(jnp.where(absent, -jnp.inf, log_p + a * d)) - jnp.exp(log_p)
    slope = jnp.sum(jnp.where(near, jnp.exp(log_p) * close * exprel(a * close), far * (1 / a)), axis=-1)
    usable = is_small & (alpha * slope > -0.39) & jnp.isfinite(plain)
    # log1p(y)/α is slope/exprel(log1p y), in which no α is left to divide by.
    log_sum = jnp.log1p(jnp.where(usable, alpha * slope, 0.0))
    return jnp.where(usable, slope / exprel(log_sum), plain)


def _rule(_: Array, primals: tuple, tangents: list) -> Array:
    """The plain form's derivative in q is precise as it is, and far cheaper."""
    if all(tangent is None for tangent in tangents[4:]):
        return tangents[0]
    filled = [jnp.zeros_like(x) if dot is None else dot for x, dot in zip(primals, tangents, strict=True)]
    return jax.jvp(_refine, primals, tuple(filled))[1]


@with_rule(_rule)
def _refined(plain: Array, *others: Array) -> Array:
    return jax.lax.cond(jnp.any(others[-1] < _SMALL_ALPHA), _refine, lambda *_: plain, plain, *others)
