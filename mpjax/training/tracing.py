"""A user's objective with its numeric options traced, so that all their values share one program.

An option is traced only if that is seen to change nothing. One that the function branches on, takes for a
size or needs in double precision stays a Python value, and each of its values compiles apart.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from mpjax.training.references import Reference


@dataclasses.dataclass(frozen=True)
class _Own:
    """Equal for the same function and the same untraced options."""

    function_id: int
    digest: str
    untraced: str
    reference: Reference = dataclasses.field(compare=False)

    def __call__(self, logits: Array, labels: Array, **traced: Array) -> Array:
        return self.reference(logits, labels, **traced)


def with_traced_options(reference: Reference, logits_shape: tuple[int, int]) -> Partial:
    return _with_traced_options(reference, id(reference.function), logits_shape)


@functools.lru_cache(maxsize=256)
def _with_traced_options(reference: Reference, function_id: int, logits_shape: tuple[int, int]) -> Partial:
    traced: dict[str, float] = {}
    for name, value in reference.given.items():
        if type(value) in (int, float) and _can_trace(reference, traced | {name: value}, logits_shape):
            traced[name] = float(value)
    untraced = repr([(name, value) for name, value in reference.options.items() if name not in traced])
    return Partial(_Own(function_id, reference.digest, untraced, reference), **traced)


def _can_trace(objective: Callable, options: dict[str, float], logits_shape: tuple[int, int]) -> bool:
    """Whether it traces, and then gives the same loss and gradient on logits from tiny to huge."""
    count, classes = logits_shape
    logits = np.random.default_rng(0).normal(size=logits_shape) * np.geomspace(0.1, 100, count)[:, None]
    labels = jnp.asarray(
        np.where(np.arange(count) % 2, logits.argmax(1), np.arange(count) % classes), "int32"
    )

    def outcome(options: dict[str, Any]) -> tuple[Array, Array]:
        loss, pull_back = jax.vjp(lambda z: objective(z, labels, **options), jnp.asarray(logits, "float32"))
        return loss, pull_back(jnp.ones_like(loss))[0]

    try:
        arrays = {name: jnp.asarray(np.float64(value)) for name, value in options.items()}
        jax.eval_shape(outcome, arrays)
        pairs = list(zip(outcome(arrays), outcome({}), strict=True))
        return all(np.allclose(got, wanted, rtol=1e-5, atol=1e-6, equal_nan=True) for got, wanted in pairs)
    except Exception:  # a fault of the function's own shows when it is called as it was given
        return False
