"""From a config to its optimiser and step-size schedule."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mpjax.training.config import Config

_SETTINGS = (
    "body_rate_factor epochs learning_rate momentum optimizer schedule step_epochs step_factor warmup "
    "weight_decay"
)


def build_optimizer(config: Config, steps_per_epoch: int) -> optax.GradientTransformation:
    """The same object for the same optimiser settings, so that such runs share one compiled step."""
    settings = dataclasses.asdict(config)
    return _optimizer(Config(**{name: settings[name] for name in _SETTINGS.split()}), steps_per_epoch)


def build_schedule(config: Config, steps_per_epoch: int) -> optax.Schedule:
    steps = config.epochs * steps_per_epoch
    warmup, peak = int(config.warmup * steps), config.learning_rate
    assert peak is not None

    def step_size(step: Array) -> Array:
        if config.schedule == "step":
            decay = config.step_factor ** (step // min(config.step_epochs * steps_per_epoch, steps))
        else:
            decay = (1 + jnp.cos(jnp.pi * jnp.maximum(step - warmup, 0) / (steps - warmup))) / 2
        return jnp.minimum((step + 1) / (warmup + 1), 1) * decay * peak

    return step_size


@functools.cache
def _optimizer(config: Config, steps_per_epoch: int) -> optax.GradientTransformation:
    schedule = build_schedule(config, steps_per_epoch)
    if config.optimizer == "adamw":
        base = optax.adamw(schedule, b1=config.momentum, weight_decay=config.weight_decay)
    else:
        decay = optax.add_decayed_weights(config.weight_decay)
        base = optax.chain(decay, optax.sgd(schedule, config.momentum))

    def scale_body(updates: Any, _: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, update: update if path[0].key == "head" else config.body_rate_factor * update,
            updates,
        )

    return optax.chain(base, optax.stateless(scale_body))
