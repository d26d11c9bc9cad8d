"""Convert and check the arguments of the public functions.

A bad concrete value raises an error. A bad traced value cannot, so it makes the result NaN.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, Protocol, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class _Convertible(Protocol):
    def __array__(self) -> np.ndarray: ...


class _Nested(Protocol):
    """A list or tuple of any depth. `Sequence` would let in `str`, whose `__contains__` is narrower."""

    def __iter__(self) -> Iterator["ArrayLike"]: ...
    def __reversed__(self) -> Iterator["ArrayLike"]: ...
    def __contains__(self, value: object, /) -> bool: ...


# Unlike JAX's own `ArrayLike`, this includes lists.
ArrayLike: TypeAlias = jax.typing.ArrayLike | _Convertible | _Nested
# A named tuple's field is an `ArrayLike` going in and an `Array` coming out, and no narrower type is both.
Field: TypeAlias = Any
# For each kind of named tuple, the names of every field's trailing axes. Equal names have equal sizes.
Layouts: TypeAlias = dict[type, dict[str, tuple[str, ...]]]
P = ParamSpec("P")
R = TypeVar("R")

_AXES_THAT_MAY_BE_EMPTY = ("T-1", "N")  # a chain may have no transitions, and a product no factors


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def as_array(value: ArrayLike | None) -> Any:
    """Convert to an array. Host values stay in NumPy, so that they are checked before JAX narrows them."""
    if value is None or isinstance(value, Array):
        return value
    return jnp.asarray(value) if is_traced(value) else np.asarray(value)


def as_logits(value: ArrayLike | None) -> Any:
    """Convert to an array, and host integers to floats, because `jit` would wrap them into 32 bits."""
    array = as_array(value)
    return array.astype(float) if isinstance(array, np.ndarray) and array.dtype.kind in "iu" else array


@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    """Suspend a caller's strict promotion settings, for code whose shapes and types are already checked."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def working_dtype(*arrays: Any) -> np.dtype:
    """Return the widest floating type among the arrays, and at least float32."""
    dtypes = [array.dtype for array in arrays if array is not None]
    for dtype in dtypes:
        if jnp.issubdtype(dtype, jnp.complexfloating):
            raise TypeError(f"expected real numbers, got dtype {dtype}")
    return jax.dtypes.canonicalize_dtype(np.float64 if np.dtype(np.float64) in dtypes else np.float32)


def working_alpha(alpha: Array, dtype: np.dtype, *, signed: bool = False) -> Array:
    """Return α in the working type, or NaN if it must be positive and is not."""
    alpha = jnp.asarray(alpha, dtype)
    # An α whose square would overflow in a derivative is as good as ∞.
    largest = jnp.finfo(dtype).max ** 0.5
    too_large, too_negative = alpha > largest, alpha < -largest
    alpha = jnp.where(too_negative, -jnp.inf, alpha)
    alpha = jnp.where(too_large, jnp.inf, alpha)
    return alpha if signed else nan_unless(alpha > 0, alpha)


def nan_unless(valid: Array, values: Array) -> Array:
    """Return the values where `valid` holds, and NaN elsewhere.

    Adding NaN, unlike selecting it, also reaches the gradient. It is made as 0/0 only where the input is
    invalid, so that `jax.debug_nans` finds none otherwise.
    """
    return values + 0 / jnp.asarray(valid, values.dtype)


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
    valid = ~np.isnan(values) if signed else values >= least
    if valid.all():
        return values
    value = np.asarray(alpha)[~valid][0]
    if signed:
        raise ValueError(f"alpha must be a number, got {value}")
    if value > 0:
        raise ValueError(f"alpha must be at least {least:.2g}, got {value}")
    raise ValueError(f"alpha must be positive, got {value}")


def check_count(name: str, count: Any) -> int:
    """Refuse a size that is not a positive integer."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer):
        raise TypeError(f"{name} must be a concrete integer, got {count!r}")
    if count < 1:
        raise ValueError(f"{name} must be positive, got {count}")
    return int(count)


def check_indices(name: str, values: ArrayLike | None, count: int, *, where: Any = None) -> Any:
    """Refuse what is not an integer in [0, count), among the entries that `where` includes.

    A bad index that is traced or excluded comes back as −1, for use in `nan_unless(indices >= 0, ...)`.
    """
    indices = as_array(values)
    if indices is None or not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(f"{name} must be integers, got dtype {getattr(indices, 'dtype', None)}")
    if is_traced(indices):
        indices = indices.astype(int)  # a narrow type might not hold `count`
        return jnp.where((indices >= 0) & (indices < count), indices, -1)
    host = np.asarray(indices)  # here, before `jit` can wrap a wide integer into range
    out_of_range = (host < 0) | (host >= count)
    if not out_of_range.any():
        return indices
    if not is_traced(where):
        refuse_any(host, out_of_range, where, f"{name} must be in [0, {count}), got {{}}")
    return np.where(out_of_range, -1, host.astype(int))


def refuse_any(values: np.ndarray, invalid: np.ndarray, where: ArrayLike | None, message: str) -> None:
    """Raise `message`, formatted with the first invalid value that `where` includes, if there is one."""
    if where is not None:
        invalid = invalid & np.asarray(where)
    if invalid.any():
        raise ValueError(message.format(np.broadcast_to(values, invalid.shape)[invalid][0]))


def _describe(arrays: dict[str, Array]) -> str:
    return " and ".join(f"{name} of shape {array.shape}" for name, array in arrays.items())


def check_broadcast(batch_shapes: list[tuple[int, ...]], described: str, alpha: Array | None = None) -> None:
    """Check that batch shapes broadcast, with α's. Sizes may be symbolic, as under `jax.export`."""
    if alpha is not None:
        batch_shapes = [*batch_shapes, alpha.shape]
        described += f" and alpha of shape {alpha.shape}"
    try:
        jnp.broadcast_shapes(*batch_shapes)
    except ValueError:
        raise ValueError(f"the batch axes do not broadcast between {described}") from None


def check_shapes(distributions: dict[str, Array], alpha: Array | None, *, axis: int = -1) -> None:
    """Check that the numbers of states match exactly, and that the other axes broadcast."""
    described = _describe(distributions)
    state_counts, batch_shapes = set(), []
    for array in distributions.values():
        position = 0 if array.ndim == 1 else array.ndim + axis
        if position < 0 or array.shape[position] == 0:
            raise ValueError(
                f"a distribution needs at least one state on axis {axis} from its end; got {described}"
            )
        state_counts.add(array.shape[position])
        batch_shapes.append(array.shape[:position] + array.shape[position + 1 :])
    if len(state_counts) > 1:
        raise ValueError(f"the numbers of states differ between {described}")
    check_broadcast(batch_shapes, described, alpha)


def _check_layouts(distributions: dict[str, Any], alpha: Array | None, layouts: Layouts) -> None:
    """Check that the trailing axes of named tuples' fields follow their layouts, and the others broadcast."""
    arrays, trailing_axes = {}, {}
    for name, distribution in distributions.items():
        for field, axes in layouts[type(distribution)].items():
            arrays[f"{name}.{field}"] = getattr(distribution, field)
            trailing_axes[f"{name}.{field}"] = axes
    described = _describe(arrays)
    sizes: dict[str, int] = {}
    batch_shapes = []
    for name, array in arrays.items():
        axes = trailing_axes[name]
        expected = f"{name} must have shape (..., {', '.join(axes)})"
        if array.ndim < len(axes):
            raise ValueError(f"{expected}; got {described}")
        for axis, size in zip(axes, array.shape[-len(axes) :], strict=True):
            if sizes.setdefault(axis, size) != size:
                raise ValueError(f"{expected} with {axis} = {sizes[axis]}; got {described}")
            if size == 0 and axis not in _AXES_THAT_MAY_BE_EMPTY:
                raise ValueError(f"{expected} with {axis} at least 1; got {described}")
        batch_shapes.append(array.shape[: -len(axes)])
    check_broadcast(batch_shapes, described, alpha)


def check_not_none(**arrays: ArrayLike | None) -> None:
    for name, array in arrays.items():
        if array is None:
            raise TypeError(f"{name} must be an array, got None")


def _as_distribution(name: str, value: Any, layouts: Layouts | None) -> Any:
    if layouts is None:
        check_not_none(**{name: value})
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
    """Return a decorator that checks a function's distributions and α, and jits it.

    Arguments are recognised by name. The distributions are the arrays named `*logits` or, given `layouts`,
    the named tuples `chain`, `model`, `oracle` and `prior`. The function receives them in one floating type,
    with shapes that agree. It receives `alpha` in that type too, and NaN where it is invalid.
    """

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        signature = inspect.signature(function)
        suffixes = ("chain", "model", "oracle", "prior") if layouts else ("logits",)
        distribution_names = [name for name in signature.parameters if name.endswith(suffixes)]

        @usual_promotion()
        def inside_jit(**arguments: Any) -> R:
            distributions = {name: arguments[name] for name in distribution_names if name in arguments}
            if layouts:
                _check_layouts(distributions, arguments.get("alpha"), layouts)
            else:
                check_shapes(distributions, arguments.get("alpha"))
            dtype = working_dtype(*jax.tree.leaves(distributions))
            arguments |= jax.tree.map(lambda array: jnp.asarray(array, dtype), distributions)
            if "alpha" in arguments:
                arguments["alpha"] = working_alpha(arguments["alpha"], dtype, signed=signed_alpha)
            return function(**arguments)

        inside_jit.__name__ = inside_jit.__qualname__ = function.__name__  # for logs and profiles
        jitted = jax.jit(inside_jit, static_argnames=static)

        @functools.wraps(function)
        def outside_jit(*args: Any, **kwargs: Any) -> R:
            arguments = signature.bind(*args, **kwargs).arguments
            for name in arguments.keys() & distribution_names:
                if arguments[name] is None and signature.parameters[name].default is None:
                    del arguments[name]
                else:
                    arguments[name] = _as_distribution(name, arguments[name], layouts)
            if "alpha" in arguments:
                arguments["alpha"] = check_alpha(arguments["alpha"], signed=signed_alpha)
            return jitted(**arguments)

        return outside_jit

    return decorate
