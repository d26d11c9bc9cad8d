"""A function of a pytree as a function of one vector, at a chosen precision."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mpjax._core.arguments import working_dtype


class FlatFunction:
    """`fn` near `x`, as a function of x's floating entries."""

    def __init__(self, fn: Callable[[Any], Any], x: Any, dtype: Any) -> None:
        self._tree: Any = jax.tree.structure(x)
        self._paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(x)]
        self._leaves = jax.tree.leaves(x)
        self._free = [i for i, leaf in enumerate(self._leaves) if _is_floating(leaf)]
        self._dtype = dtype
        self.starts = np.cumsum([0, *(np.size(self._leaves[i]) for i in self._free)])
        if self.starts[-1] == 0:
            raise ValueError("x has no floating-point entry to differentiate")
        self.point = self._join(self._leaves)
        self.magnitude = np.where(np.isfinite(self.point), np.abs(self.point), 0.0)

        def flat(vector: Any) -> Any:
            return fn(self.tree(vector))

        value = np.asarray(flat(self.point))
        if value.shape != () or not _is_floating(value):
            raise ValueError(f"fn must return a real scalar, got shape {value.shape} and dtype {value.dtype}")
        self.value, self.in_float64 = float(value), value.dtype == dtype == np.float64

        def pull_back(vector: Any, cotangent: float) -> Any:
            return jax.grad(lambda vector: cotangent * flat(vector))(vector)

        self._call = _first_that_works([jax.jit(flat)], self.point) or flat
        self._pull_back = _first_that_works([jax.jit(pull_back), pull_back], self.point, 1.0)
        if self.in_float64 and self._pull_back:
            # A float32 stage may hide behind a float64 result. This cotangent underflows in it.
            plain, tiny = (np.asarray(self._pull_back(self.point, scale)) for scale in (1.0, 2.0**-200))
            self.in_float64 = np.allclose(plain, tiny * 2.0**200, rtol=1e-12, atol=1e-200, equal_nan=True)
        self.eps = float(np.finfo(np.float64 if self.in_float64 else np.float32).eps)

    def tree(self, vector: Any) -> Any:
        leaves = list(self._leaves)
        for i, start, stop in zip(self._free, self.starts, self.starts[1:], strict=False):
            leaves[i] = jnp.asarray(vector[start:stop].reshape(np.shape(leaves[i])), self._dtype)
        return self._tree.unflatten(leaves)

    def vector(self, gradient: Any) -> np.ndarray:
        """A gradient's entries, in the order of `point`. Those at x's fixed leaves are ignored."""
        try:
            leaves = self._tree.flatten_up_to(gradient)
        except (TypeError, ValueError):
            found = jax.tree.structure(gradient)
            raise ValueError(f"x has structure {self._tree}, but its gradient has {found}") from None
        for i in self._free:
            shape, found_shape = np.shape(self._leaves[i]), None if leaves[i] is None else np.shape(leaves[i])
            if found_shape != shape:
                raise ValueError(f"x{self._paths[i]} has shape {shape}, but its gradient has {found_shape}")
            _is_floating(leaves[i])  # refuses complex numbers
        return self._join(leaves)

    def locate(self, entry: int) -> tuple[str, tuple[int, ...]]:
        """The path of an entry's leaf, and its index there."""
        leaf = int(np.searchsorted(self.starts, entry, side="right")) - 1
        index = np.unravel_index(entry - self.starts[leaf], np.shape(self._leaves[self._free[leaf]]))
        return self._paths[self._free[leaf]], tuple(map(int, index))

    def autodiff(self, vector: np.ndarray) -> np.ndarray:
        """`jax.grad`, or NaN if JAX cannot differentiate the function."""
        if self._pull_back is None:
            return np.full_like(vector, np.nan)
        return np.asarray(self._pull_back(vector, 1.0), np.float64)

    def moved(self, entries: slice, step: np.ndarray) -> float:
        vector = self.point.copy()
        vector[entries] += step
        try:
            return float(self._call(vector))
        except (ArithmeticError, ValueError):  # the step left the function's domain
            return np.nan

    def _join(self, leaves: list[Any]) -> np.ndarray:
        return np.concatenate([np.asarray(leaves[i], np.float64).ravel() for i in self._free])


def _first_that_works(candidates: list[Callable[..., Any]], *arguments: Any) -> Callable[..., Any] | None:
    """NumPy code, callbacks and Python branches each defeat some of JAX's transformations, in many ways."""
    for candidate in candidates:
        with contextlib.suppress(Exception):
            candidate(*arguments)
            return candidate
    return None


def _is_floating(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return isinstance(leaf, float)
    working_dtype(leaf)  # refuses complex numbers
    return jnp.issubdtype(leaf.dtype, jnp.floating)
