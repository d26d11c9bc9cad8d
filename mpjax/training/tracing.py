"""Trace the numeric options of a user's objective, so that all their values share one compiled program.

An option is traced only if a test call shows that this changes nothing. One that the function branches on,
takes for a size or needs in double precision stays a Python value, and each of its values compiles apart. A
module's constructor gets the others as arrays, so that they become part of its variables.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.tree_util import Partial

from mpjax.training import state
from mpjax.training.parts import context
from mpjax.training.parts.context import RunInfo, Sizes, StepInfo
from mpjax.training.parts.references import Reference


@dataclasses.dataclass(frozen=True)
class _StaticPart:
    """A user's function, which compares equal if its code and its untraced options are the same."""

    function_id: int
    digest: str
    untraced_options: str
    reference: Reference = dataclasses.field(compare=False)

    def __call__(self, logits: Array, labels: Array, **traced: Array) -> Array:
        return self.reference(logits, labels, **traced)


def with_traced_options(reference: Reference, sizes: Sizes, seed: int) -> Callable:
    """Return a new module, or a function that is a pytree whose leaves are its traced options."""
    if isinstance(reference.function, nnx.Module):
        return nnx.clone(reference.function)
    function_id = id(reference.function)
    traced = _traceable_options(reference, function_id, tuple(reference.given), sizes)
    if context.is_module_class(reference.function):
        return _construct(reference, _as_arrays(traced), sizes, seed)
    untraced = repr([(name, value) for name, value in reference.options.items() if name not in traced])
    return Partial(_StaticPart(function_id, reference.digest, untraced, reference), **traced)


@functools.lru_cache(maxsize=256)
def _traceable_options(
    reference: Reference, function_id: int, given_names: tuple[str, ...], sizes: Sizes
) -> dict[str, float]:
    """`function_id` and `given_names` are only keys of the cache: references are equal without them."""
    traced: dict[str, float] = {}
    for name, value in reference.given.items():
        if type(value) in (int, float) and _can_trace(reference, traced | {name: value}, sizes):
            traced[name] = float(value)
    return traced


def _can_trace(reference: Reference, options: dict[str, float], sizes: Sizes) -> bool:
    """Return whether it traces with these options as arrays, and then gives the same loss and gradient."""
    logits, labels, requested = _test_batch(sizes, context.requests(reference.function, reference.given).call)

    def graph_and_leaves(options: dict[str, Array]) -> tuple[Any, Any]:
        if context.is_module_class(reference.function):
            return state.split(_construct(reference, options, sizes, seed=0))
        return None, options

    def loss_and_gradient(graph: Any, leaves: Any) -> tuple[Array, Array]:
        def loss(logits: Array) -> Array:
            if graph is None:
                return reference(logits, labels, **requested, **leaves)
            module = state.merge(graph, leaves)  # its second call reads what the first has stored
            return module(logits / 2, labels, **requested) + module(logits, labels, **requested)

        value, pull_back = jax.vjp(loss, logits)
        return value, pull_back(jnp.ones_like(value))[0]

    try:
        graph, leaves = graph_and_leaves(_as_arrays(options))
        jax.eval_shape(functools.partial(loss_and_gradient, graph), leaves)
        traced, untraced = loss_and_gradient(graph, leaves), loss_and_gradient(*graph_and_leaves({}))
        is_close = functools.partial(np.allclose, rtol=1e-5, atol=1e-6, equal_nan=True)
        return all(map(is_close, traced, untraced))
    except Exception:  # a fault of the function's own shows when it is called as it was given
        return False


def _test_batch(sizes: Sizes, asks_for: tuple[str, ...]) -> tuple[Array, Array, dict[str, Array]]:
    """Return logits from tiny to huge, labels of which half are right, and the values asked for mid-run."""
    rng, indices = np.random.default_rng(0), np.arange(sizes.batch)
    logits = rng.normal(size=(sizes.batch, sizes.classes)) * np.geomspace(0.1, 100, sizes.batch)[:, None]
    labels = np.where(indices % 2, logits.argmax(1), indices % sizes.classes).astype(np.int32)
    if sizes.has_sets:
        labels = (labels[:, None] == np.arange(sizes.classes)) | (rng.random(logits.shape) < 0.3)
    requested = {}
    if asks_for:
        class_counts = jnp.asarray(np.geomspace(sizes.examples, 1, sizes.classes).round())
        run = RunInfo(class_counts, sizes.examples, steps_per_epoch=1, epochs=100)
        step = StepInfo(jnp.int32(60), jax.random.key(0), jnp.asarray(indices))
        features = jnp.asarray(rng.normal(size=(sizes.batch, sizes.feature_size)), "float32")
        requested = context.requested_values(asks_for, run, step, [features])
    return jnp.asarray(logits, "float32"), jnp.asarray(labels), requested


def _construct(reference: Reference, options: dict[str, Array], sizes: Sizes, seed: int) -> nnx.Module:
    names = context.requests(reference.function, reference.given).constructor
    return context.construct(reference, names, sizes, seed, **options)


def _as_arrays(options: dict[str, float]) -> dict[str, Array]:
    return {name: jnp.asarray(np.float64(value)) for name, value in options.items()}
