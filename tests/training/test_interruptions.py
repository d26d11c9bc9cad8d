"""A signal at any moment leaves a run that ends as an unbroken one does."""

import itertools
import signal
import threading

import numpy as np
import pytest

from mpjax.training import Config, train
from tests import tiny
from tests.processes import Process
from tests.training import small, victim

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def short(settings):
    return small.SETTINGS | {"data": settings["data"], "dropout": 0.1, "epochs": 18, "train_size": 16}


@pytest.fixture(scope="module")
def unbroken(short, tmp_path_factory):
    return train(Config(**short), tmp_path_factory.mktemp("unbroken"), verbose=False)


def assert_ends_alike(folder, unbroken):
    tiny.assert_repeats(train(unbroken.config, folder, verbose=False).summary, unbroken.summary)
    tiny.assert_repeats(tiny.curves(folder), tiny.curves(unbroken.path))
    assert [path.name for path in (folder / "checkpoint").iterdir()] == ["18"]


def test_each_signal_at_seeded_moments_of_saving_and_of_resuming(short, unbroken, tmp_path):
    flags, rng = tiny.flags(**short, out=tmp_path / "run"), np.random.default_rng(0)
    signals = signal.SIGINT, signal.SIGTERM, signal.SIGKILL
    for while_resuming, number in itertools.product([False, True], signals):
        delays = rng.exponential(0.06, size=rng.integers(1, 3))
        with Process(
            victim.attempt, flags, str(tmp_path / "cache"), number, while_resuming, delays
        ) as process:
            assert "Traceback" not in process.communicate(timeout=300)[0]
        assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert_ends_alike(tmp_path / "run", unbroken)


# Ctrl-C can fall between `open` and its `with`. Python then closes the unwritten file itself, and warns.
@pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")
def test_ctrl_c_again_and_again_in_one_process(unbroken, tmp_path):
    rng, interruptions = np.random.default_rng(0), 0

    def interrupt_soon(_, metrics):
        if not timers and metrics["epoch"] < 11:
            main = threading.main_thread().ident
            timers.append(threading.Timer(rng.uniform(0, 0.04), signal.pthread_kill, (main, signal.SIGINT)))
            timers[0].start()

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        while not (tmp_path / "run" / "summary.json").exists():
            timers = []
            try:
                train(unbroken.config, tmp_path / "run", verbose=False, callback=interrupt_soon)
            except KeyboardInterrupt:
                interruptions += 1
    finally:
        signal.signal(signal.SIGINT, usual)
    assert interruptions >= 3
    assert_ends_alike(tmp_path / "run", unbroken)
