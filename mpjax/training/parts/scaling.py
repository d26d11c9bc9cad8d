"""Make a model that was fitted on scaled pixels scale them itself from then on.

`fit` trains in place, so a wrapper would not reach the caller's own variable, and it would move the weights'
paths. The model's class is exchanged for a subclass instead.
"""

import functools
from typing import Any

import jax
import numpy as np
from flax import nnx

from mpjax.data.images.pixels import MIN_CONTRAST
from mpjax.training.parts.augmentation import scale_pixels


def look_like_pixels(inputs: np.ndarray) -> bool:
    """Return whether these are bytes, other than bits and small counts, which would all scale to about −1."""
    return inputs.dtype == np.uint8 and bool(inputs.max(initial=0) >= MIN_CONTRAST)


def scales_pixels(model: Any) -> bool:
    return "_scales_pixels" in vars(type(model))


def stop_scaling(model: nnx.Module) -> None:
    if scales_pixels(model):
        object.__setattr__(model, "__class__", type(model).__bases__[0])


def start_scaling(model: nnx.Module) -> None:
    """Make the model scale uint8 inputs to [−1, 1]."""
    # A class may opt out of being a pytree, and Flax does not pass that on to a subclass.
    is_pytree = not jax.tree_util.all_leaves([model])
    object.__setattr__(model, "__class__", _scaling_subclass(type(model), is_pytree))


@functools.cache
def _scaling_subclass(own: type, pytree: bool) -> type:
    class Scaling(own, pytree=pytree):  # type: ignore[call-arg]
        _scales_pixels = True

        def __call__(self, inputs: Any, *arguments: Any, **options: Any) -> Any:
            if hasattr(inputs, "dtype"):
                inputs = scale_pixels(inputs)
            return super().__call__(inputs, *arguments, **options)

        def __reduce__(self) -> tuple[Any, ...]:
            """Tell `pickle` how to make this class again, as it could not find it by name."""
            return _blank, (own, pytree), self.__getstate__()

    Scaling.__name__ = own.__name__
    return Scaling


def _blank(own: type, pytree: bool) -> Any:
    return object.__new__(_scaling_subclass(own, pytree))
