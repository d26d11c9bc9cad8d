"""Processes that need not import JAX, Flax and Orbax: they are forked from a server that has, once.

A child has its parent's environment and folder, and a backend of its own. A test of what is imported, or of a
variable that Python or JAX reads as it starts, needs `subprocess` instead.
"""

import contextlib
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import jax

# Importing these must start no backend. The server passes over a name that it cannot import.
PRELOADED = [
    "tests.compilation",
    "mpjax.training",
    "mpjax.cli.training",
    "orbax.checkpoint",
    "sklearn.datasets",
]

_CONTEXT = multiprocessing.get_context("forkserver")
_ENVIRONMENT = dict(os.environ)  # before any test changes it, and perhaps before XLA's flags are set


class Process:
    """`function(*arguments)` on simulated CPU devices, with the interface of `subprocess.Popen`.

    The function is one at the top of a module, and what it returns is the exit status. `stdout` has the text
    of both streams. Leaving a `with` block kills the process, if it still runs.
    """

    def __init__(self, function, *arguments, devices=1):
        _start_server()
        environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        reader, writer = _CONTEXT.Pipe(duplex=False)
        with reader, writer:
            self._child = _CONTEXT.Process(
                target=_run, args=(function, arguments, devices, environment, writer)
            )
            self._child.start()
            self.stdout = os.fdopen(os.dup(reader.fileno()))
        self.args, self.pid = arguments, self._child.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()
        self.stdout.close()

    def poll(self):
        return self._child.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._child.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, timeout=None):
        """Read to the end. A process that takes too long is killed, so that its output can be shown."""
        timer = threading.Timer(timeout, self.kill)
        timer.start()
        try:
            with self.stdout:
                output = self.stdout.read()
            if not timer.is_alive():
                raise subprocess.TimeoutExpired(self.args, timeout, output)
            self.wait()
        finally:
            timer.cancel()
        return output, None

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):  # it has just ended
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def output_of(program, devices=1):
    """Run Python's source text, which must succeed, and return what it prints."""
    with Process(exec, program, {"__name__": "__main__"}, devices=devices) as process:
        output, _ = process.communicate()
    assert process.returncode == 0, output
    return output


def _start_server():
    """The server outlives the test that starts it, so it must not keep that test's folder or variables."""
    environment = _ENVIRONMENT | {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
    _CONTEXT.set_forkserver_preload(PRELOADED)
    with mock.patch.dict(os.environ, environment, clear=True), contextlib.chdir(Path(__file__).parents[1]):
        multiprocessing.forkserver.ensure_running()


def _run(function, arguments, devices, environment, output):
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    # The server's streams believe that they are files, in which they can seek.
    sys.stdout, sys.stderr = os.fdopen(1, "w", closefd=False), os.fdopen(2, "w", buffering=1, closefd=False)
    os.environ.clear()
    os.environ.update(environment)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    try:
        raise SystemExit(function(*arguments))
    finally:
        jax.distributed.shutdown()  # JAX leaves this to `atexit`, which a forked process skips
