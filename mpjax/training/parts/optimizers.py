"""Optimisers and step-size schedules. Their numbers are traced, so runs that differ in them compile once."""

import dataclasses
import functools
from typing import Any

import jax
import optax


@functools.cache  # a schedule is part of a program, and equal settings have to give the same one
def schedule(kind: str, *, steps: int, warmup: float, drop_every: int, drop_factor: float) -> optax.Schedule:
    """Return the step size at each step, as a share of its peak."""
    warmup_steps = int(warmup * steps)
    first_share = 1 / (warmup_steps + 1)
    if kind == "cosine":
        return optax.warmup_cosine_decay_schedule(first_share, 1, warmup_steps, steps)
    rising = optax.linear_schedule(first_share, 1, warmup_steps)
    if kind == "linear":
        falling = optax.linear_schedule(1, 0, steps - warmup_steps, transition_begin=warmup_steps)
    else:
        falling = optax.exponential_decay(1.0, min(drop_every, steps), drop_factor, staircase=True)
    return lambda step: rising(step) * falling(step)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """SGD or AdamW. `body_factor` multiplies the steps of all parameters whose paths are not in `head`."""

    learning_rate: float
    momentum: float
    weight_decay: float
    body_factor: float = 1.0
    kind: str = dataclasses.field(metadata={"static": True})
    schedule: optax.Schedule = dataclasses.field(metadata={"static": True})
    nesterov: bool = dataclasses.field(default=False, metadata={"static": True})
    head: frozenset[Any] = dataclasses.field(default=frozenset(), metadata={"static": True})

    def init(self, params: Any) -> Any:
        return self._base().init(params)

    def update(self, gradients: Any, state: Any, params: Any) -> tuple[Any, Any]:
        def scaled(path: Any, update: jax.Array) -> jax.Array:
            return update if path in self.head else self.body_factor * update

        updates, state = self._base().update(gradients, state, params)
        if isinstance(updates, tuple):
            of_model, of_objective = updates  # the objective is no part of the body
            return (jax.tree.map_with_path(scaled, of_model), of_objective), state
        return jax.tree.map_with_path(scaled, updates), state

    def _base(self) -> optax.GradientTransformation:
        def step_size(step: jax.Array) -> jax.Array:
            return self.learning_rate * self.schedule(step)

        if self.kind == "adamw":
            return optax.adamw(step_size, b1=self.momentum, weight_decay=self.weight_decay)
        decay = optax.add_decayed_weights(self.weight_decay)
        if self.kind == "sutskever":
            velocity = optax.trace(self.momentum, self.nesterov)
            return optax.chain(decay, optax.scale_by_learning_rate(step_size), velocity)
        return optax.chain(decay, optax.sgd(step_size, self.momentum, self.nesterov))
