"""Make Ctrl-C end the process with one line and status 130, whatever code is running.

Raising `KeyboardInterrupt` is not enough: Python ignores it inside a finaliser, and libraries turn it into
other errors. So the code gets a few seconds to clean up, and then the process exits anyway. A run can resume
after either.
"""

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

MESSAGE = "interrupted; the same command resumes"
EXIT_STATUS = 130

_CLEAN_UP_SECONDS = 5
_SHOW_CURSOR = b"\x1b[?25h"
_exit_lock = threading.Lock()


@contextlib.contextmanager
def exit_on_ctrl_c() -> Iterator[None]:
    """Install the Ctrl-C handler, unless the signal is ignored, as it is in a background job."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    finally:
        last_handler = signal.signal(signal.SIGINT, _exit_now)
        if last_handler is not _interrupt:  # it has run, and replaced itself
            _exit_now()


def _interrupt(_: int, frame: FrameType | None) -> None:
    """Raise `KeyboardInterrupt`, and arrange to exit even if that is caught or ignored."""
    signal.signal(signal.SIGINT, _exit_now)
    running_files = [caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)]
    if any("importlib._bootstrap" in file for file in running_files):
        _exit_now()  # an extension module may abort on an exception while it is imported
    sys.unraisablehook = _exit_now
    threading.Timer(_CLEAN_UP_SECONDS, _exit_now).start()
    raise KeyboardInterrupt


def _exit_now(*_: object) -> None:
    if not _exit_lock.acquire(blocking=False):  # another call is already exiting
        return
    with contextlib.suppress(OSError, RuntimeError):  # the reader has gone, or a write was interrupted
        sys.stdout.flush()
    with contextlib.suppress(OSError):
        if os.isatty(2):
            os.write(2, _SHOW_CURSOR)  # a progress bar hides it
        os.write(2, f"mpjax: {MESSAGE}\n".encode())
    os._exit(EXIT_STATUS)
