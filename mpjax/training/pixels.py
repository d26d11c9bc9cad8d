"""A model that was fitted on scaled pixels scales them itself from then on.

`fit` trains in place, so a wrapper would not reach the caller's own variable, and it would move the weights'
paths. The model's class is exchanged for a subclass instead.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx

from mpjax.training.inputs import scale_pixels

_DARK = 32  # of 255


def look_like(inputs: np.ndarray) -> bool:
    """Bits and small counts would all be scaled to about −1."""
    return inputs.dtype == np.uint8 and bool(inputs.max(initial=0) >= _DARK)


def scales(model: Any) -> bool:
    return "_scales_pixels" in vars(type(model))


@contextlib.contextmanager
def scaled_afterwards(model: nnx.Module, scale: bool) -> Iterator[None]:
    """Inside, the model is of its own class. Afterwards, if `scale`, it scales uint8 inputs to [−1, 1]."""
    own = _own_class(model)
    object.__setattr__(model, "__class__", own)
    yield
    if scale:
        object.__setattr__(model, "__class__", _scaling(own, _is_pytree(model)))


def _own_class(model: Any) -> type:
    return type(model).__bases__[0] if scales(model) else type(model)


def _is_pytree(model: Any) -> bool:
    """A class may opt out, and Flax does not pass that on to a subclass."""
    return not jax.tree_util.all_leaves([model])


@functools.cache
def _scaling(own: type, pytree: bool) -> type:
    class Scaling(own, pytree=pytree):  # type: ignore[call-arg]
        _scales_pixels = True

        def __call__(self, inputs: Any, *arguments: Any, **options: Any) -> Any:
            if hasattr(inputs, "dtype"):
                inputs = scale_pixels(inputs)
            return super().__call__(inputs, *arguments, **options)

        def __reduce__(self) -> tuple[Any, ...]:
            """`pickle` could not find this class by its name."""
            return _blank, (own, pytree), self.__getstate__()

    Scaling.__name__ = own.__name__
    return Scaling


def _blank(own: type, pytree: bool) -> Any:
    return object.__new__(_scaling(own, pytree))
