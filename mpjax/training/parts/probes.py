"""Know a user's function by what it computes, whatever Python objects it reaches that through.

A probe holds a digest of the `program` that JAX traces from the function and its gradient, with every
constant; and its `values` on a fixed batch, which stay when other `libraries` trace another program.

It also names the options that are `traced`, so that all their values share one compiled step. One that the
function branches on, takes for a size or needs in double precision stays a Python value. And it says
whether an objective `normalises` its logits.
"""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.tree_util import Partial

from mpjax._runs.calls import Call
from mpjax._runs.recipe import Recipe
from mpjax._runs.records import digest
from mpjax.nn import with_hidden
from mpjax.training import state
from mpjax.training.parts import context, references, user_code
from mpjax.training.parts.context import Sizes, StepInfo

_SEED = 271_828  # no function is likely to have it written in, in place of the seed that it is given
_CONSTANTS_LIMIT = "jax_embedded_constants_max_bytes"
_MOST_EPOCHS = 8  # in which an objective is tried


@dataclasses.dataclass(frozen=True)
class _Function:
    """A user's function. Two with one program are equal, and so share a compiled step."""

    program: str
    untraced_options: str  # a search moves an option without another probe
    call: Call = dataclasses.field(compare=False)

    def __call__(self, logits: Array, labels: Array, **traced: Array) -> Array:
        return references.apply("objective", self.call, logits, labels, **traced)


def new_loss(call: Call, sizes: Sizes, seed: int) -> Callable:
    """Return a new module, or a function that is a pytree whose leaves are its traced options."""
    function, probe = references.function_of("objective", call), call.probe or {}
    traced = {name: jnp.asarray(np.float64(call.given[name])) for name in probe.get("traced", ())}
    if isinstance(function, nnx.Module):
        return nnx.clone(function)
    if context.is_module_class(function):
        constructor = functools.partial(references.apply, "objective", call)
        return context.construct(
            constructor, context.requests(function, call.given).constructor, sizes, seed, **traced
        )
    untraced = repr({name: value for name, value in call.options.items() if name not in traced})
    return Partial(_Function(call.program, untraced, call), **traced)


def probe_objective(call: Call, sizes: Sizes) -> Call:
    """Only given options are traced. The digest is taken with all given, so typing a default changes none."""
    probed, left_out = _probe_as_given(call, sizes), call.options.keys() - call.given.keys()
    if not left_out:
        return probed
    function: Any = call.function
    callee = function.__init__ if context.is_module_class(function) else function
    parameters = inspect.signature(callee).parameters
    spelt_out = call.with_options(**{name: parameters[name].default for name in left_out})
    return dataclasses.replace(probed, digest=_probe_as_given(spelt_out, sizes).digest)


def _probe_as_given(call: Call, sizes: Sizes) -> Call:
    with jax.default_matmul_precision("highest"):
        traced: list[str] = []
        for name, value in sorted(call.given.items()):
            if type(value) in (int, float) and _can_trace(call, [*traced, name], sizes):
                traced.append(name)
        outputs, arguments = _objective_outputs(call, traced, sizes)
        steps = _steps(sizes) if arguments[0].asks_for else _steps(sizes)[:1]
        program, values = _program(outputs, *arguments, steps[0]), [outputs(*arguments, x)[0] for x in steps]
        normalises = _normalises(outputs, *arguments, steps[0])
        return _with_probe(call, program, values, start=arguments[1], traced=traced, normalises=normalises)


def _normalises(outputs: Callable, objective: Any, variables: Any, logits: Array, *others: Any) -> bool:
    """Return whether its gradient grows as the logits shrink, as it does if it divides by their size."""

    def gradient_size(scale: float) -> Array:
        scaled = scale * logits / jnp.linalg.norm(logits, axis=1, keepdims=True)
        (_, (gradient, _)), _ = outputs(objective, variables, scaled, *others)
        return jnp.linalg.norm(gradient)

    return bool(gradient_size(0.1) > 3 * gradient_size(1))


def probe_model(recipe: Recipe, shape: Sequence[int], classes: int, batch_size: int) -> Call:
    """The probe's `scores` come from fixed weights, so they tell whether stored weights mean the same."""
    model, rng = references.new_model(recipe.replace(seed=_SEED), shape, classes), np.random.default_rng(0)
    with state.training_mode(model):
        training_graph, start = state.split(model)
    scoring_graph, _ = state.split(model)

    def score(variables: state.Variables, inputs: Array) -> Any:
        return jax.tree.leaves(state.merge(scoring_graph, variables)(inputs))

    def train(variables: state.Variables, inputs: Array) -> tuple[Any, state.Variables]:
        model = state.merge(training_graph, variables)
        return with_hidden(model, inputs), state.split(model)[1]

    def train_and_score(variables: state.Variables, inputs: Array) -> Any:
        gradient = jax.grad(lambda params: _total(train(variables._replace(params=params), inputs)[0]))
        return gradient(variables.params), train(variables, inputs), score(variables, inputs)

    def drawn(leaf: Any, least: float) -> Any:
        if not _floats(leaf):
            return leaf
        spread = 1 / np.sqrt(np.prod(np.shape(leaf)[:-1]))
        return jnp.asarray(np.maximum(rng.normal(0, spread, np.shape(leaf)), least), leaf.dtype)

    # Statistics, such as a variance, stay positive. The second example is large, to reach any clipping.
    params, rest = (
        jax.tree.map(functools.partial(drawn, least=x), tree)
        for tree, x in [(start.params, -np.inf), (start.rest, 0.5)]
    )
    fixed, inputs = (
        start._replace(params=params, rest=rest),
        rng.uniform(-1, 1, (batch_size, *shape)).astype("float32"),
    )
    inputs[1:2] *= 20
    with (
        jax.default_matmul_precision("highest"),
        user_code.importing_beside(recipe.model.target.rpartition(":")[0]),
    ):
        program, scores = _program(train_and_score, start, inputs), score(fixed, jnp.asarray(inputs[:2]))
        values = scores, train(fixed, jnp.asarray(inputs))[0]
    return _with_probe(recipe.model, program, values, start, traced=[], scores=_projections(scores))


def _with_probe(call: Call, program: str, outputs: Any, start: Any, **found: Any) -> Call:
    """`start` holds the function's initial variables."""
    values, start_values = _projections(outputs), _projections(start)
    # A program does not show what a callback into Python computes.
    unseen = values if "callback" in program else []
    program = digest([hashlib.sha256(program.encode()).hexdigest(), _rounded(unseen)], digits=16)
    probe = {"program": program, "libraries": _libraries(), "values": values + start_values} | found
    return dataclasses.replace(call, digest=digest([program, _rounded(start_values)]), probe=probe)


def _objective_outputs(call: Call, traced: list[str], sizes: Sizes) -> tuple[Callable, tuple]:
    """Return a function that gives the losses and gradients on the fixed batch, and its first arguments."""
    loss = new_loss(dataclasses.replace(call, probe={"program": "", "traced": traced}), sizes, _SEED)
    class_counts = np.geomspace(sizes.examples, 1, sizes.classes).round().tolist()
    asks_for = context.requests(call.function, call.given).call
    objective, variables = context.as_objective(loss, asks_for, sizes, class_counts)

    def outputs(
        objective: context.Objective, variables: Any, logits: Array, labels: Array, *others: Any
    ) -> Any:
        def total(logits: Array, features: Array, params: Any) -> tuple[Array, Any]:
            module = objective.module(variables and variables._replace(params=params))
            if module is not None:  # so that the next call reads what this one has stored
                objective.losses(module, logits / 2, labels, [features], step)
            losses = objective.losses(module, logits, labels, [features], step)
            return _total(losses), (_floats(losses), None if module is None else state.split(module)[1])

        features, step = others
        differentiate = jax.grad(total, argnums=(0, 1, 2), has_aux=True)
        (*gradients, of_params), (losses, stored) = differentiate(
            logits, features, variables and variables.params
        )
        return (losses, gradients), (of_params, stored)

    return outputs, (objective, variables, *_fixed_batch(sizes))


def _can_trace(call: Call, traced: list[str], sizes: Sizes) -> bool:
    """Return whether it traces with these options as arrays, and then gives the same losses and gradients."""

    last_step = _steps(sizes)[-1]

    def values(traced: list[str]) -> list[Array]:
        outputs, arguments = _objective_outputs(call, traced, sizes)
        jax.eval_shape(outputs, *arguments, last_step)
        return jax.tree.leaves(outputs(*arguments, last_step)[0])

    try:
        is_close = functools.partial(np.allclose, rtol=1e-5, atol=1e-6, equal_nan=True)
        return all(map(is_close, values(traced), values([])))
    except Exception:  # a fault of the function's own shows when it is called as it was given
        return False


def _steps(sizes: Sizes) -> list[StepInfo]:
    """Return a step in each of the run's first two epochs, its last, and some between."""
    epochs = {min(1, sizes.epochs - 1), *np.linspace(0, sizes.epochs - 1, _MOST_EPOCHS).astype(int).tolist()}
    steps_per_epoch, key, indices = sizes.examples // sizes.batch, jax.random.key(0), jnp.arange(sizes.batch)
    return [StepInfo(jnp.int32((epoch + 0.5) * steps_per_epoch), key, indices) for epoch in sorted(epochs)]


def _fixed_batch(sizes: Sizes) -> tuple[Array, Array, Array]:
    """Return logits from tiny to huge, labels of which half are right, and features."""
    rng, indices = np.random.default_rng(0), np.arange(sizes.batch)
    logits = rng.normal(size=(sizes.batch, sizes.classes)) * np.geomspace(0.1, 100, sizes.batch)[:, None]
    labels = np.where(indices % 2, logits.argmax(1), indices % sizes.classes).astype(np.int32)
    if sizes.has_sets:
        labels = (labels[:, None] == np.arange(sizes.classes)) | (rng.random(logits.shape) < 0.3)
    features = jnp.asarray(rng.normal(size=(sizes.batch, sizes.feature_size)), "float32")
    return jnp.asarray(logits, "float32"), jnp.asarray(labels), features


def _program(function: Callable, *arguments: Any) -> str:
    """Newer versions of JAX leave large constants out of the text, unless their limit is lifted."""
    limit = jax.config.values.get(_CONSTANTS_LIMIT)
    with contextlib.ExitStack() as afterwards:
        if limit is not None:
            afterwards.callback(jax.config.update, _CONSTANTS_LIMIT, limit)
            jax.config.update(_CONSTANTS_LIMIT, 2**31 - 1)
        return jax.jit(function, keep_unused=True).lower(*arguments).as_text()


def _floats(tree: Any) -> list[Array]:
    leaves = [leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype")]
    return [leaf for leaf in leaves if jnp.issubdtype(leaf.dtype, jnp.floating)]


def _total(tree: Any) -> Array:
    """Return a scalar to differentiate. A result of the wrong form is refused later, when a task is built."""
    return sum((leaf.sum() for leaf in _floats(tree)), jnp.float32(0))


def _projections(tree: Any) -> list[float]:
    """Return three numbers that change with any of the tree's, and move little when those are rounded."""
    rng, projections = np.random.default_rng(0), np.zeros(3)
    for leaf in map(np.asarray, jax.tree.leaves(tree)):
        if leaf.size:
            flattened = np.arcsinh(np.nan_to_num(leaf.astype(float).ravel(), posinf=1e40, neginf=-1e40))
            projections += [rng.normal(size=leaf.size) @ flattened / np.sqrt(leaf.size) for _ in projections]
    return projections.tolist()


def _rounded(values: list[float]) -> list[str]:
    return [f"{value:.5g}" for value in values]


@functools.cache
def _libraries() -> str:
    versions = [version(name) for name in ("mpjax", "jax", "jaxlib", "flax", "optax")]
    return digest([versions, jax.default_backend()])
