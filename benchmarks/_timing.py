"""Timers and Markdown tables. Contenders take turns, so that a machine's drift falls on all alike."""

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
    """Return each contender's median time over `rounds` turns, after one turn that is not counted."""
    times = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, function in contenders.items():
            times[name].append(seconds(function))
    return {name: float(np.median(turns[1:])) for name, turns in times.items()}


def compile_timed(function: Callable, *arguments: Any) -> tuple[jax.stages.Compiled, float]:
    """Return the compiled function, and the seconds that tracing and compiling took."""
    start = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    return program, time.perf_counter() - start


def rows_by_columns(text: str) -> tuple[int, int]:
    """Read a shape that is written like 1000x10."""
    rows, columns = text.split("x")
    return int(rows), int(columns)


def describe_machine() -> str:
    return f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, Python {platform.python_version()}"


def print_header(*columns: str) -> None:
    """Begin a Markdown table."""
    print()
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
