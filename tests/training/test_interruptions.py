"""A signal at any moment leaves a run that ends as an unbroken one does."""

import signal
import threading

import numpy as np

from mpjax.training import Config, train
from tests import tiny


def test_ctrl_c_again_and_again_while_checkpoints_are_saved(settings, tmp_path):
    config = Config(**settings | {"epochs": 40, "train_size": 16, "model": "mlp"})
    unbroken = train(config, tmp_path / "unbroken", verbose=False)
    rng, interruptions = np.random.default_rng(0), 0

    def interrupt_soon(_, metrics):
        if not timers and metrics["epoch"] < 25:
            main = threading.main_thread().ident
            timers.append(threading.Timer(rng.uniform(0, 0.04), signal.pthread_kill, (main, signal.SIGINT)))
            timers[0].start()

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        while not (tmp_path / "run" / "summary.json").exists():
            timers = []
            try:
                train(config, tmp_path / "run", verbose=False, callback=interrupt_soon)
            except KeyboardInterrupt:
                interruptions += 1
    finally:
        signal.signal(signal.SIGINT, usual)
    assert interruptions >= 4
    tiny.assert_repeats(train(config, tmp_path / "run", verbose=False).summary, unbroken.summary)
    tiny.assert_repeats(tiny.curves(tmp_path / "run"), tiny.curves(unbroken.path))
