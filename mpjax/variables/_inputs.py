"""The door of the functions whose distributions are named tuples of arrays."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from mpjax._core.door import (
    P,
    R,
    as_logits,
    check_alpha,
    usual_promotion,
    working_alpha,
    working_dtype,
)

# A field is an `ArrayLike` on the way in and an `Array` on the way out, and no narrower type is both.
Field: TypeAlias = Any
# For each type of distribution, the names of every field's trailing axes. Equal names have equal sizes.
Layouts = dict[type, tuple[tuple[str, ...], ...]]
ROLES = ("chain", "model", "oracle", "prior")
MAY_BE_EMPTY = ("T-1", "N")


def _as_distribution(name: str, value: Any, layouts: Layouts) -> Any:
    if type(value) not in layouts:
        expected = " or ".join(kind.__name__ for kind in layouts)
        raise TypeError(f"{name} must be a {expected}, got {type(value).__name__}")
    if any(field is None for field in value):
        raise TypeError(f"the fields of {name} must be arrays, got None")
    return type(value)(*map(as_logits, value))


def _check_shapes(distributions: dict[str, Any], alpha: Any, layouts: Layouts) -> None:
    fields = {
        f"{name}.{field}": (array.shape, axes)
        for name, value in distributions.items()
        for field, array, axes in zip(value._fields, value, layouts[type(value)], strict=True)
    }
    described = " and ".join(f"{name} of shape {shape}" for name, (shape, _) in fields.items())
    sizes: dict[str, int] = {}
    batches = []
    for name, (shape, axes) in fields.items():
        expected = f"{name} must have shape (..., {', '.join(axes)})"
        if len(shape) < len(axes):
            raise ValueError(f"{expected}; got {described}")
        for axis, size in zip(axes, shape[-len(axes) :], strict=True):
            if sizes.setdefault(axis, size) != size:
                raise ValueError(f"{expected} with {axis} = {sizes[axis]}; got {described}")
            if size == 0 and axis not in MAY_BE_EMPTY:
                raise ValueError(f"{expected} with {axis} at least 1; got {described}")
        batches.append(shape[: -len(axes)])
    if alpha is not None:
        batches.append(alpha.shape)
        described += f" and alpha of shape {alpha.shape}"
    try:
        np.broadcast_shapes(*batches)
    except ValueError:
        raise ValueError(f"the batch axes do not broadcast between {described}") from None


def compiled_for(
    layouts: Layouts, *, signed_alpha: bool = False, static: tuple[str, ...] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`door.compiled`, for the arguments named in ROLES. One that defaults to None may be None."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @usual_promotion()
        def prepare(**arguments: Any) -> R:
            given = {name: arguments[name] for name in ROLES if name in arguments}
            _check_shapes(given, arguments.get("alpha"), layouts)
            dtype = working_dtype(*jax.tree.leaves(given))
            arguments |= jax.tree.map(lambda array: jnp.asarray(array, dtype), given)
            if "alpha" in arguments:
                arguments["alpha"] = working_alpha(arguments["alpha"], dtype, signed=signed_alpha)
            return function(**arguments)  # type: ignore[call-arg]

        prepare.__name__ = prepare.__qualname__ = function.__name__
        jitted = jax.jit(prepare, static_argnames=static)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            arguments = signature.bind(*args, **kwargs).arguments
            for name in arguments.keys() & ROLES:
                if arguments[name] is None and signature.parameters[name].default is None:
                    del arguments[name]
                else:
                    arguments[name] = _as_distribution(name, arguments[name], layouts)
            if "alpha" in arguments:
                arguments["alpha"] = check_alpha(arguments["alpha"], signed=signed_alpha)
            return jitted(**arguments)

        return call

    return decorate
