"""One writer at a time in a run's or a study's folder."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from mpjax.errors import InputError

LOCK = ".lock"

_ENOTSUPP = 524  # the Linux kernel's own code, which some cluster file systems pass on
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, _ENOTSUPP)


class Busy(InputError):
    """Another process holds the folder's lock."""


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[bool]:
    """Hold the folder's lock. It is the operating system's, so it ends with the process, however that ends.

    Yields False where the file system has no locks. A marker file in their place would outlive a killed job.

    Raises:
        Busy: another process holds it, and `wait` is false.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK, fallback_to_soft=False)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        raise Busy(f"{folder}: another process is training in this folder") from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    try:
        yield lock.is_locked
    finally:
        lock.release()
