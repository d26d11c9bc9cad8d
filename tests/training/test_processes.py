"""Kills, several devices and several processes all end as one unbroken run on one device does."""

import socket

import jax
import numpy as np
from flax import nnx

from mpjax.training import Config, load_run, train
from tests import tiny


def assert_same_run(folder, unbroken):
    np.testing.assert_allclose(tiny.curves(folder), tiny.curves(unbroken.path), rtol=1e-4)
    weights = [jax.tree.leaves(nnx.state(run.model, nnx.Param)) for run in (load_run(folder), unbroken)]
    for got, want in zip(*weights, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_run_killed_on_two_devices_resumes_on_one(settings, unbroken, tmp_path, capsys):
    with tiny.start("train", *tiny.flags(**settings, out=tmp_path), devices=2) as process:
        assert any(line.startswith("Epoch 3/6") for line in process.stdout)
        process.kill()
    assert not (tmp_path / "summary.json").exists()
    train(Config(**settings), tmp_path)
    assert "Resuming after epoch" in capsys.readouterr().out
    assert_same_run(tmp_path, unbroken)
    assert [path.name for path in (tmp_path / "checkpoint").iterdir()] == ["6"]


def test_four_devices(settings, unbroken, tmp_path):
    with tiny.start("train", *tiny.flags(**settings, out=tmp_path), devices=4) as process:
        assert "Device: 4 x cpu" in process.communicate(timeout=300)[0]
    assert_same_run(tmp_path, unbroken)


def test_two_processes_on_loopback(settings, unbroken, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = tiny.flags(**settings, out=tmp_path, coordinator=address, num_processes=2)
    processes = [tiny.start("train", *shared, "--process-id", index) for index in range(2)]
    try:
        leader, follower = (process.communicate(timeout=300)[0] for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.wait() for process in processes] == [0, 0], leader + follower
    assert "2 x cpu in 2 processes" in leader
    assert "Epoch" not in follower
    assert_same_run(tmp_path, unbroken)
