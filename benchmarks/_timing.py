"""Timing in turn, so that a machine's drift falls on every contender alike."""

import platform
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def median_seconds(contenders: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each contender's median time over `rounds` turns, after one turn that is not counted."""
    turns = [[seconds(function) for function in contenders.values()] for _ in range(rounds + 1)]
    return dict(zip(contenders, np.median(turns[1:], axis=0).tolist(), strict=True))


def describe_machine() -> str:
    return f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, Python {platform.python_version()}"
