"""Optimisers and step-size schedules. Equal settings give the same object, so runs share a compiled step."""

import functools
from typing import Any

import jax
import optax


@functools.cache
def schedule(
    kind: str, peak: float, *, steps: int, warmup: float, drop_every: int, drop_factor: float
) -> optax.Schedule:
    rise = int(warmup * steps)
    if kind == "cosine":
        return optax.warmup_cosine_decay_schedule(peak / (rise + 1), peak, rise, steps)
    rising = optax.linear_schedule(1 / (rise + 1), 1, rise)
    if kind == "linear":
        falling = optax.linear_schedule(peak, 0, steps - rise, transition_begin=rise)
        return lambda step: rising(step) * falling(step)
    dropping = optax.exponential_decay(peak, min(drop_every, steps), drop_factor, staircase=True)
    return lambda step: rising(step) * dropping(step)


@functools.cache
def optimizer(
    kind: str,
    step_size: optax.Schedule,
    *,
    momentum: float,
    weight_decay: float,
    nesterov: bool = False,
    body_factor: float = 1.0,
    head: frozenset[Any] = frozenset(),
) -> optax.GradientTransformation:
    """`body_factor` multiplies the steps of all parameters but those whose paths are in `head`."""
    if kind == "adamw":
        base = optax.adamw(step_size, b1=momentum, weight_decay=weight_decay)
    else:
        base = optax.chain(optax.add_decayed_weights(weight_decay), optax.sgd(step_size, momentum, nesterov))

    def scale_body(updates: Any, _: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, step: step if path in head else body_factor * step, updates
        )

    return optax.chain(base, optax.stateless(scale_body))
