"""Ctrl-C ends the process with one line and status 130, wherever it falls.

A `KeyboardInterrupt` alone will not do: Python drops one inside a finaliser, and libraries turn it into other
errors. It gets a moment to clean up, and then the process ends anyway, as a run survives that too.
"""

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

_GRACE_SECONDS = 5
_leaving = threading.Lock()


@contextlib.contextmanager
def ending_the_process() -> Iterator[None]:
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # ignored, as in a background job
        yield
        return
    signal.signal(signal.SIGINT, _unwind)
    try:
        yield
    finally:
        interrupted = signal.signal(signal.SIGINT, _leave) is not _unwind
        if interrupted:
            _leave()


def _unwind(_: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGINT, _leave)
    # An extension module may abort on an exception while it is imported.
    if any("importlib._bootstrap" in each.f_code.co_filename for each, _ in traceback.walk_stack(frame)):
        _leave()
    sys.unraisablehook = _leave
    threading.Timer(_GRACE_SECONDS, _leave).start()
    raise KeyboardInterrupt


def _leave(*_: object) -> None:
    if _leaving.acquire(blocking=False):
        with contextlib.suppress(OSError, RuntimeError):  # the reader has gone, or a write was interrupted
            sys.stdout.flush()
        with contextlib.suppress(OSError):
            show_cursor = b"\x1b[?25h" * os.isatty(2)  # a progress bar hides it
            os.write(2, show_cursor + b"mpjax: interrupted; the same command resumes\n")
        os._exit(130)
