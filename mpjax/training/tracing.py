"""A user's objective with its numeric options traced, so that all their values share one program.

An option is traced only if that is seen to change nothing. One that the function branches on, takes for a
size or needs in double precision stays a Python value, and each of its values compiles apart. A module's
constructor gets the others as arrays, so that they and what it makes of them lie among its variables.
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

from mpjax.training import context, state
from mpjax.training.context import Sizes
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


def with_traced_options(reference: Reference, sizes: Sizes, seed: int) -> Callable:
    """A function whose numbers are its leaves, or a new module."""
    if isinstance(reference.function, nnx.Module):
        return nnx.clone(reference.function)
    function_id = id(reference.function)
    traced = _traceable(reference, function_id, tuple(reference.given), sizes)
    if context.is_module_class(reference.function):
        return _module(reference, _as_arrays(traced), sizes, seed)
    untraced = repr([(name, value) for name, value in reference.options.items() if name not in traced])
    return Partial(_Own(function_id, reference.digest, untraced, reference), **traced)


@functools.lru_cache(maxsize=256)
def _traceable(
    reference: Reference, function_id: int, given: tuple[str, ...], sizes: Sizes
) -> dict[str, float]:
    """The id and the given names are for the cache: references are equal without them."""
    traced: dict[str, float] = {}
    for name, value in reference.given.items():
        if type(value) in (int, float) and _can_trace(reference, traced | {name: value}, sizes):
            traced[name] = float(value)
    return traced


def _can_trace(reference: Reference, options: dict[str, float], sizes: Sizes) -> bool:
    """Whether it traces, and then gives the same loss and gradient on logits from tiny to huge."""
    logits, labels, answers = _probe(sizes, context.asked(reference.function, reference.given)[1])

    def taken_apart(options: dict[str, Array]) -> tuple[Any, Any]:
        if context.is_module_class(reference.function):
            return state.split(_module(reference, options, sizes, 0))
        return None, options

    def outcome(graph: Any, numbers: Any) -> tuple[Array, Array]:
        def loss(z: Array) -> Array:
            if graph is None:
                return reference(z, labels, **answers, **numbers)
            module = state.merge(graph, numbers)  # its second call reads what the first has stored
            return module(z / 2, labels, **answers) + module(z, labels, **answers)

        value, pull_back = jax.vjp(loss, logits)
        return value, pull_back(jnp.ones_like(value))[0]

    try:
        graph, numbers = taken_apart(_as_arrays(options))
        jax.eval_shape(functools.partial(outcome, graph), numbers)
        pairs = list(zip(outcome(graph, numbers), outcome(*taken_apart({})), strict=True))
        return all(np.allclose(got, wanted, rtol=1e-5, atol=1e-6, equal_nan=True) for got, wanted in pairs)
    except Exception:  # a fault of the function's own shows when it is called as it was given
        return False


def _probe(sizes: Sizes, names: tuple[str, ...]) -> tuple[Array, Array, dict[str, Array]]:
    """Logits, labels of which half are right, and what is asked for, as in the middle of a run."""
    (count, classes), rng = sizes[:2], np.random.default_rng(0)
    logits = rng.normal(size=(count, classes)) * np.geomspace(0.1, 100, count)[:, None]
    labels = np.where(np.arange(count) % 2, logits.argmax(1), np.arange(count) % classes).astype(np.int32)
    if sizes.has_sets:
        labels = (labels[:, None] == np.arange(classes)) | (rng.random(logits.shape) < 0.3)
    answers = {}
    if names:
        counts = np.geomspace(sizes.examples, 1, classes).round()
        known = {"examples": sizes.examples, "steps_per_epoch": 1, "epochs": 100, "graph": None}
        run = context.Context(class_counts=jnp.asarray(counts), names=names, **known)  # type: ignore[arg-type]
        hidden = jnp.asarray(rng.normal(size=(count, sizes.feature_size)), "float32")
        answers = run.answers(context.Moment(jnp.int32(60), jax.random.key(0), jnp.arange(count)), [hidden])
    return jnp.asarray(logits, "float32"), jnp.asarray(labels), answers


def _module(reference: Reference, options: dict[str, Array], sizes: Sizes, seed: int) -> nnx.Module:
    names, _ = context.asked(reference.function, reference.given)
    return context.constructed(reference, names, sizes, seed, **options)


def _as_arrays(options: dict[str, float]) -> dict[str, Array]:
    return {name: jnp.asarray(np.float64(value)) for name, value in options.items()}
