"""`mpjax train`, in a process that signals itself a moment after it has begun to resume or to save."""

import os
import signal
import sys
import threading
import time

import jax

from mpjax import cli
from mpjax._runs import checkpoints, records


def attempt(flags, cache, number, resuming, delays):
    def send():
        for delay in delays:
            time.sleep(delay)
            os.kill(os.getpid(), number)

    def read(folder):
        if resuming:
            sender.start()
        return usual_read(folder)

    def append(*arguments):
        while logged:  # one epoch at most, however slow the machine
            time.sleep(0.01)
        logged.append(usual_append(*arguments))
        if not resuming:
            sender.start()

    sender, logged = threading.Thread(target=send, daemon=True), []
    usual_read, usual_append = checkpoints.read, records.append
    checkpoints.read, records.append = read, append
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["mpjax", "train", *flags]
    sys.exit(cli.main())
