"""Compute in full float32 or float64 precision on any device."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


@contextlib.contextmanager
def full_precision(dtype: Any) -> Iterator[None]:
    """Compute in true float32 or float64: GPUs default to TF32 products, and TPUs have no float64."""
    is_float64 = np.dtype(dtype) == np.float64
    device: contextlib.AbstractContextManager = contextlib.nullcontext()
    if is_float64 and jax.default_backend() not in ("cpu", "gpu"):
        device = jax.default_device(jax.local_devices(backend="cpu")[0])
    with jax.enable_x64(is_float64), jax.default_matmul_precision("highest"), device:
        yield


def run_in_widest_dtype(compute: Callable[[Any], T]) -> T:
    """Return `compute(np.float64)` in full precision, or `compute(np.float32)` if it refuses float64."""
    try:
        with full_precision(np.float64):
            return compute(np.float64)
    except TypeError:  # convolutions and loops refuse float64 beside a float32 constant
        with full_precision(np.float32):
            return compute(np.float32)
