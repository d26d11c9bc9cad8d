"""The door of every compiled function: conversion, checks of shapes, indices and α, and `jax.jit`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np


class _Convertible(Protocol):
    def __array__(self) -> np.ndarray: ...


class _Nested(Protocol):
    """A list or tuple of any depth. `Sequence` would let in `str`, whose `__contains__` is narrower."""

    def __iter__(self) -> Iterator["ArrayLike"]: ...
    def __reversed__(self) -> Iterator["ArrayLike"]: ...
    def __contains__(self, value: object, /) -> bool: ...


# What a caller may pass. It is an array once it is past the door.
ArrayLike: TypeAlias = jax.typing.ArrayLike | _Convertible | _Nested
# A named tuple's field is an `ArrayLike` going in and an `Array` coming out, and no narrower type is both.
Field: TypeAlias = Any
# For each kind of named tuple, the names of every field's trailing axes. Equal names have equal sizes.
Layouts: TypeAlias = dict[type, tuple[tuple[str, ...], ...]]
P = ParamSpec("P")
R = TypeVar("R")


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def as_array(value: ArrayLike | None) -> Any:
    """An array, left on the host if it is there: nothing is narrowed before it is checked."""
    if value is None or isinstance(value, jax.Array):
        return value
    return jnp.asarray(value) if is_traced(value) else np.asarray(value)


def as_logits(value: ArrayLike | None) -> Any:
    """`as_array`, with the host's integers made floats, because `jit` would wrap them into 32 bits."""
    array = as_array(value)
    return array.astype(float) if isinstance(array, np.ndarray) and array.dtype.kind in "iu" else array


@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    """Shapes and types are checked at the door, so a caller's strict settings need not reach inside."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def working_dtype(*arrays: Any) -> np.dtype:
    """The widest floating type among the arrays, and at least float32."""
    dtypes = [array.dtype for array in arrays if array is not None]
    for dtype in dtypes:
        if jnp.issubdtype(dtype, jnp.complexfloating):
            raise TypeError(f"expected real numbers, got dtype {dtype}")
    return jax.dtypes.canonicalize_dtype(np.float64 if np.dtype(np.float64) in dtypes else np.float32)


def check_alpha(alpha: ArrayLike, *, signed: bool = False) -> Any:
    """Refuse a concrete α that is out of range, and give it one type so that it compiles once."""
    alpha = as_array(alpha)
    if alpha is None or not any(jnp.issubdtype(alpha.dtype, kind) for kind in (jnp.floating, jnp.integer)):
        raise TypeError(f"alpha must be a real number, got {alpha!r}")
    if is_traced(alpha):
        return alpha
    with np.errstate(over="ignore"):
        values = np.asarray(alpha).astype(jax.dtypes.canonicalize_dtype(np.float64))
    least = np.finfo(values.dtype).tiny  # XLA flushes anything smaller to 0
    invalid = np.isnan(values) if signed else ~(values >= least)
    if invalid.any():
        value = np.asarray(alpha)[invalid][0]
        rule = "a number" if signed else f"at least {least:.2g}" if value > 0 else "positive"
        raise ValueError(f"alpha must be {rule}, got {value}")
    return values


def check_count(name: str, count: Any) -> int:
    """Refuse a size that is not a positive integer."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer):
        raise TypeError(f"{name} must be a concrete integer, got {count!r}")
    if count < 1:
        raise ValueError(f"{name} must be positive, got {count}")
    return int(count)


def check_indices(name: str, values: ArrayLike | None, count: int, *, where: Any = None) -> Any:
    """Refuse what is not an integer in [0, count), among the entries that `where` includes.

    A stray index that is traced or excluded comes back as −1, so `nan_unless(indices >= 0, ...)` refuses it.
    """
    indices = as_array(values)
    if indices is None or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(f"{name} must be integers, got dtype {getattr(indices, 'dtype', None)}")
    if is_traced(indices):
        indices = indices.astype(int)  # a narrow type might not hold `count`
        return jnp.where((indices >= 0) & (indices < count), indices, -1)
    host = np.asarray(indices)  # here, before `jit` can wrap a wide integer into range
    stray = (host < 0) | (host >= count)
    if not stray.any():
        return indices
    if not is_traced(where) and (refused := stray if where is None else stray & np.asarray(where)).any():
        raise ValueError(
            f"{name} must be in [0, {count}), got {np.broadcast_to(host, refused.shape)[refused][0]}"
        )
    return np.where(stray, -1, host.astype(int))


def nan_unless(valid: jax.Array, values: jax.Array) -> jax.Array:
    """How traced input is refused. Adding NaN, unlike selecting it, also reaches the gradient."""
    return values + 0 / jnp.asarray(valid, values.dtype)  # so that valid input makes no NaN on the way


def working_alpha(alpha: jax.Array, dtype: np.dtype, *, signed: bool = False) -> jax.Array:
    """α in the working type. Where α² would overflow in a derivative, α is as good as ∞, and becomes it."""
    alpha = jnp.asarray(alpha, dtype)
    largest = jnp.finfo(dtype).max ** 0.5
    alpha = jnp.where(alpha > largest, jnp.inf, jnp.where(alpha < -largest, -jnp.inf, alpha))
    return alpha if signed else nan_unless(alpha > 0, alpha)


def _describe(arrays: dict[str, Any]) -> str:
    return " and ".join(
        f"{name} of shape {array.shape}" for name, array in arrays.items() if array is not None
    )


def check_batches(batches: list[tuple[int, ...]], described: str, alpha: Any = None) -> tuple[int, ...]:
    """The shape that the batch axes and α broadcast to. Sizes may be symbolic, as under `jax.export`."""
    if alpha is not None:
        batches, described = [*batches, alpha.shape], f"{described} and alpha of shape {alpha.shape}"
    try:
        return jnp.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(f"the batch axes do not broadcast between {described}") from None


def check_shapes(distributions: dict[str, Any], alpha: Any = None, *, axis: int = -1) -> tuple[int, ...]:
    """Check that the states match exactly and the other axes broadcast; return the batch shape."""
    described, states, batches = _describe(distributions), set(), []
    for shape in (array.shape for array in distributions.values() if array is not None):
        position = 0 if len(shape) == 1 else len(shape) + axis
        if position < 0 or shape[position] == 0:
            raise ValueError(
                f"a distribution needs at least one state on axis {axis} from its end; got {described}"
            )
        states.add(shape[position])
        batches.append(shape[:position] + shape[position + 1 :])
    if len(states) > 1:
        raise ValueError(f"the numbers of states differ between {described}")
    return check_batches(batches, described, alpha)


def _check_layouts(distributions: dict[str, Any], alpha: Any, layouts: Layouts) -> None:
    """`check_shapes` for named tuples."""
    fields = {
        f"{name}.{key}": x for name, value in distributions.items() for key, x in value._asdict().items()
    }
    trailing = [axes for value in distributions.values() for axes in layouts[type(value)]]
    described, batches = _describe(fields), []
    sizes: dict[str, int] = {}
    for (name, array), axes in zip(fields.items(), trailing, strict=True):
        expected = f"{name} must have shape (..., {', '.join(axes)})"
        if array.ndim < len(axes):
            raise ValueError(f"{expected}; got {described}")
        for axis, size in zip(axes, array.shape[-len(axes) :], strict=True):
            if sizes.setdefault(axis, size) != size:
                raise ValueError(f"{expected} with {axis} = {sizes[axis]}; got {described}")
            if size == 0 and axis not in ("T-1", "N"):  # there may be no transitions, or no factors
                raise ValueError(f"{expected} with {axis} at least 1; got {described}")
        batches.append(array.shape[: -len(axes)])
    check_batches(batches, described, alpha)


def _as_distribution(name: str, value: Any, layouts: Layouts | None) -> Any:
    if not layouts:
        if value is None:
            raise TypeError(f"{name} must be an array, got None")
        return as_logits(value)
    if type(value) not in layouts:
        expected = " or ".join(kind.__name__ for kind in layouts)
        raise TypeError(f"{name} must be a {expected}, got {type(value).__name__}")
    if any(field is None for field in value):
        raise TypeError(f"the fields of {name} must be arrays, got None")
    return type(value)(*map(as_logits, value))


def compiled(
    layouts: Layouts | None = None, *, signed_alpha: bool = False, static: tuple[str, ...] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Jit a function of distributions, reading its arguments by name.

    The distributions are the arrays named `*logits` or, given `layouts`, the named tuples `chain`, `model`,
    `oracle` and `prior`. They arrive in one floating type with shapes that agree, and a missing
    `prior_logits` as the uniform prior. `alpha` arrives in that type, and NaN where it is invalid.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        roles = ("chain", "model", "oracle", "prior") if layouts else "logits"
        names = [name for name in signature.parameters if name.endswith(roles)]
        optional = {
            name for name in names if name == "prior_logits" or signature.parameters[name].default is None
        }

        @usual_promotion()
        def prepare(**arguments: Any) -> R:
            given = {name: arguments[name] for name in names if name in arguments}
            if layouts:
                _check_layouts(given, arguments.get("alpha"), layouts)
            else:
                check_shapes(given, arguments.get("alpha"))
            dtype = working_dtype(*jax.tree.leaves(given))
            if "prior_logits" in names and "prior_logits" not in given:
                # As a constant, a large vocabulary's would take XLA seconds to fold.
                given["prior_logits"] = jax.lax.optimization_barrier(jnp.zeros(given[names[0]].shape[-1]))
            arguments |= jax.tree.map(lambda array: jnp.asarray(array, dtype), given)
            if "alpha" in arguments:
                arguments["alpha"] = working_alpha(arguments["alpha"], dtype, signed=signed_alpha)
            return function(**arguments)  # type: ignore[call-arg]

        prepare.__name__ = prepare.__qualname__ = function.__name__
        jitted = jax.jit(prepare, static_argnames=static)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            arguments = signature.bind(*args, **kwargs).arguments
            for name in arguments.keys() & names:
                if arguments[name] is None and name in optional:
                    del arguments[name]
                else:
                    arguments[name] = _as_distribution(name, arguments[name], layouts)
            if "alpha" in arguments:
                arguments["alpha"] = check_alpha(arguments["alpha"], signed=signed_alpha)
            return jitted(**arguments)

        return call

    return decorate
