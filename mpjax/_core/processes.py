"""Agreement among the processes of one job. Only the first, the leader, reads and writes its folders."""

import contextlib
import contextvars
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from mpjax.errors import InputError, is_out_of_memory

T = TypeVar("T")

_others_are_waiting = contextvars.ContextVar("others_are_waiting", default=False)


def is_leader() -> bool:
    return jax.process_index() == 0


def from_leader(function: Callable[[], T]) -> T:
    """Call `function` in the first process alone. Its result, or its error, reaches all of them."""
    if jax.process_count() == 1 or _others_are_waiting.get():
        return function()
    context = contextvars.copy_context()
    context.run(_others_are_waiting.set, True)
    try:
        outcome: Any = context.run(function) if is_leader() else None
    except (InputError, OSError) as error:
        outcome = error
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(message.size))
    message = multihost_utils.broadcast_one_to_all(message if is_leader() else np.zeros(size, np.uint8))
    outcome = pickle.loads(np.asarray(message, np.uint8).tobytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def can_go_on_after(error: Exception) -> bool:
    """Return whether memory ran out in a job of one process. Any others would wait for this one for ever."""
    return is_out_of_memory(error) and jax.process_count() == 1


@contextlib.contextmanager
def suppress_out_of_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not can_go_on_after(error):
            raise


def in_any_process(condition: bool) -> bool:
    if jax.process_count() == 1:
        return condition
    return bool(multihost_utils.process_allgather(np.array(condition)).any())


def require_same(what: str, digest: str) -> None:
    """Refuse processes whose digests differ. They would train on a mixture, or wait for ever."""
    if jax.process_count() > 1:
        digests = multihost_utils.process_allgather(np.frombuffer(digest.encode(), np.uint8))
        if (digests != digests[0]).any():
            raise InputError(f"{what} differ between the processes")
