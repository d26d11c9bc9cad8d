"""What the benchmarks of training share: random data, mpjax's own loop, and the device for PyTorch."""

import os
import sys
from collections.abc import Callable, Iterator

import jax
import numpy as np

from mpjax import data
from mpjax.training import Config, loop
from mpjax.training.assembly import build_task
from mpjax.training.problem import Problem
from mpjax.training.resolve import resolve
from mpjax.training.state import State
from mpjax.training.task import Task

CLASSES = 10

# JAX reads this when it first uses a GPU, and would otherwise leave PyTorch little of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def random_examples(count: int, shape: tuple[int, ...] = (32, 32, 3), seed: int = 0) -> data.Split:
    images = np.random.default_rng(seed).integers(256, size=(count, *shape), dtype=np.uint8)
    return data.Split(images, np.arange(count) % CLASSES)


def endless_epochs(task: Task) -> Iterator[tuple[State, dict]]:
    """Return `train`'s loop with no evaluation or checkpoint. It goes on past the schedule's end."""
    return loop.epochs(task.replace(epochs=sys.maxsize), loop.initial_state(task), held_out={})


def mpjax_epoch(config: Config, examples: data.Split) -> Callable[[], dict]:
    """Return a function that runs one more epoch of `train`'s loop."""
    problem = Problem.of(data.from_arrays(examples.images, examples.labels))
    epochs = endless_epochs(build_task(resolve(config, problem), problem))
    return lambda: next(epochs)[1]


def torch_device() -> str | None:
    """Return PyTorch's name for the device that JAX uses. If it cannot run there, say why and return None."""
    try:
        import torch
    except (ImportError, OSError) as error:  # OSError if it misses a CUDA library
        print(f"PyTorch: not run ({error}). It is in the extra `bench`.")
        return None
    if jax.default_backend() == "cpu":
        return "cpu"
    if jax.default_backend() == "gpu" and torch.cuda.is_available():
        return "cuda"
    print(f"PyTorch: not run, as version {torch.__version__} cannot use this device.")
    return None
