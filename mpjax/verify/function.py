"""View a function of a pytree as a function of one vector, at a chosen precision."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mpjax._core.arguments import working_dtype

_TINY = 2.0**-200  # underflows in float32, but not in float64


class FlatFunction:
    """`fn` and `gradient_fn` as functions of the floating entries of `x`, whose other leaves are fixed.

    Attributes:
        point: those entries, as one float64 vector.
        magnitude: their absolute values, with 0 for those that are not finite.
        offsets: where each floating leaf starts in the vector, and last the vector's length.
        value: fn(x).
        in_float64: whether `fn` computes in float64 throughout.
        eps: the machine epsilon of the type that it computes in.
    """

    def __init__(self, fn: Callable, gradient_fn: Callable, x: Any, dtype: Any) -> None:
        self._gradient_fn, self._dtype = gradient_fn, dtype
        self._structure: Any = jax.tree.structure(x)
        self._paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(x)]
        self._leaves = jax.tree.leaves(x)
        self._floating = [i for i, leaf in enumerate(self._leaves) if _is_floating(leaf)]
        self.offsets = np.cumsum([0, *(np.size(self._leaves[i]) for i in self._floating)])
        if self.offsets[-1] == 0:
            raise ValueError("x has no floating-point entry to differentiate")
        self.point = self._concatenate(self._leaves)
        self.magnitude = np.where(np.isfinite(self.point), np.abs(self.point), 0.0)

        def flat_fn(vector: Any) -> Any:
            return fn(self._unflatten(vector))

        def scaled_grad(vector: Any, scale: float) -> Any:
            return jax.grad(lambda vector: scale * flat_fn(vector))(vector)

        value = np.asarray(flat_fn(self.point))
        if value.shape != () or not _is_floating(value):
            raise ValueError(f"fn must return a real scalar, got shape {value.shape} and dtype {value.dtype}")
        self.value = float(value)
        self._fn = _first_that_runs([jax.jit(flat_fn)], self.point) or flat_fn
        self._scaled_grad = _first_that_runs([jax.jit(scaled_grad), scaled_grad], self.point, 1.0)
        self.in_float64 = value.dtype == dtype == np.float64 and not self._has_float32_stage()
        self.eps = float(np.finfo(np.float64 if self.in_float64 else np.float32).eps)

    def claimed(self, vector: np.ndarray) -> np.ndarray:
        """Return `gradient_fn` at the vector, as a vector. Its values at x's fixed leaves are ignored."""
        gradient = self._gradient_fn(self._unflatten(vector))
        try:
            leaves = self._structure.flatten_up_to(gradient)
        except (TypeError, ValueError):
            found = jax.tree.structure(gradient)
            raise ValueError(f"x has structure {self._structure}, but its gradient has {found}") from None
        for i in self._floating:
            shape = np.shape(self._leaves[i])
            found_shape = None if leaves[i] is None else np.shape(leaves[i])
            if found_shape != shape:
                raise ValueError(f"x{self._paths[i]} has shape {shape}, but its gradient has {found_shape}")
            _is_floating(leaves[i])  # refuses complex numbers
        return self._concatenate(leaves)

    def locate(self, entry: int) -> tuple[str, tuple[int, ...]]:
        """Return the path of an entry's leaf, and its index in that leaf."""
        position = int(np.searchsorted(self.offsets, entry, side="right")) - 1
        leaf = self._floating[position]
        index = np.unravel_index(entry - self.offsets[position], np.shape(self._leaves[leaf]))
        return self._paths[leaf], tuple(map(int, index))

    def autodiff(self, vector: np.ndarray) -> np.ndarray:
        """Return `jax.grad` at the vector, or NaN if JAX cannot differentiate the function."""
        if self._scaled_grad is None:
            return np.full_like(vector, np.nan)
        return np.asarray(self._scaled_grad(vector, 1.0), np.float64)

    def value_after_step(self, entries: slice, step: np.ndarray) -> float:
        """Return the value once `step` is added to these entries, or NaN if that leaves fn's domain."""
        vector = self.point.copy()
        vector[entries] += step
        try:
            return float(self._fn(vector))
        except (ArithmeticError, ValueError):
            return np.nan

    def _has_float32_stage(self) -> bool:
        """Return whether a tiny cotangent underflows, which shows float32 behind a float64 result."""
        if self._scaled_grad is None:
            return False
        rescaled = np.asarray(self._scaled_grad(self.point, _TINY)) / _TINY
        return not np.allclose(self.autodiff(self.point), rescaled, rtol=1e-12, atol=1e-200, equal_nan=True)

    def _unflatten(self, vector: Any) -> Any:
        """Return x with the vector's entries in its floating leaves."""
        leaves = list(self._leaves)
        for i, start, stop in zip(self._floating, self.offsets[:-1], self.offsets[1:], strict=True):
            leaves[i] = jnp.asarray(vector[start:stop].reshape(np.shape(leaves[i])), self._dtype)
        return self._structure.unflatten(leaves)

    def _concatenate(self, leaves: list[Any]) -> np.ndarray:
        return np.concatenate([np.asarray(leaves[i], np.float64).ravel() for i in self._floating])


def _first_that_runs(functions: list[Callable[..., Any]], *arguments: Any) -> Callable[..., Any] | None:
    for function in functions:
        # NumPy code, callbacks and Python branches make `jit` or `grad` fail with many kinds of error.
        with contextlib.suppress(Exception):
            function(*arguments)
            return function
    return None


def _is_floating(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return isinstance(leaf, float)
    working_dtype(leaf)  # refuses complex numbers
    return jnp.issubdtype(leaf.dtype, jnp.floating)
