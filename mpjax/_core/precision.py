"""Full precision on any device."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np


@contextlib.contextmanager
def arithmetic(dtype: Any) -> Iterator[None]:
    """Compute in true float32 or float64: GPUs default to TF32 products, and TPUs have no float64."""
    wide = np.dtype(dtype) == np.float64
    on_cpu = wide and jax.default_backend() not in ("cpu", "gpu")
    device = jax.default_device(jax.local_devices(backend="cpu")[0]) if on_cpu else contextlib.nullcontext()
    with jax.enable_x64(wide), jax.default_matmul_precision("highest"), device:
        yield
