"""Kills, several devices and several processes all end as one unbroken run on one device does."""

import contextlib
import errno
import shutil
import signal
import socket
from unittest.mock import Mock, patch

import jax
import numpy as np
import pytest

from mpjax import data
from mpjax._runs import checkpoints
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.study import compare, grid
from mpjax.study.reports.gallery import Gallery
from mpjax.training import Config, train
from mpjax.training.devices import cluster, sharding
from tests import tiny
from tests.processes import Process
from tests.training import own, small

pytestmark = pytest.mark.slow


def assert_same_run(folder, unbroken):
    np.testing.assert_allclose(tiny.curves(folder), tiny.curves(unbroken.path), rtol=1e-4)
    arrays = checkpoints.read(folder).arrays
    for name, expected in checkpoints.read(unbroken.path).arrays.items():
        np.testing.assert_allclose(arrays[name], expected, atol=1e-4, err_msg=name)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@contextlib.contextmanager
def two_processes(settings, out):
    shared = tiny.flags(**settings, out=out, coordinator=free_address(), num_processes=2)
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(tiny.start("train", *shared, "--process-id", i)) for i in (0, 1)]
        for process in processes:
            stack.callback(process.kill)
        yield processes


def train_and_compare(address, index, folder):
    cluster.join(False, address, 2, index)
    settings, dataset = small.SETTINGS | {"epochs": 1}, data.from_arrays(*tiny.stripes(90))
    print("Epochs:", len(train(Config(**settings), folder / "run", dataset=dataset, verbose=False).metrics))
    with patch.object(Gallery, "save"):
        compare(
            grid(**settings), folder / "study", dataset=dataset, controls="cross-entropy", confirm=1, trials=1
        )


def test_the_functions_keep_two_processes_in_step(tmp_path):
    address = free_address()
    with contextlib.ExitStack() as stack:
        both = [stack.enter_context(Process(train_and_compare, address, i, tmp_path)) for i in (0, 1)]
        leader, follower = (process.communicate(timeout=200)[0] for process in both)
    assert [process.returncode for process in both] == [0, 0], leader + follower
    assert "Epochs: 1" in follower and "Wrote" in leader and "Wrote" not in follower
    assert len(list(tmp_path.glob("study/winners/*/summary.json"))) == 2


def test_a_run_terminated_in_two_processes_resumes_on_one_device(settings, tmp_path, capsys):
    """BatchNorm, dropout and an objective's state all have to be shared."""
    functions = {"model": f"{own.__file__}:net", "objective": f"{own.__file__}:Remembering"}
    own_settings = settings | functions | {"epochs": 6}
    folder = tmp_path / "run"
    unbroken = train(Config(**own_settings), tmp_path / "unbroken", verbose=False)
    with two_processes(own_settings, folder) as processes:
        assert any(line.startswith("Epoch 2/6") for line in processes[0].stdout)
        for process in processes:
            process.terminate()
        assert [process.wait(10) for process in processes] == [-signal.SIGTERM] * 2
    assert not (folder / "summary.json").exists()
    moved = shutil.copy(own.__file__, tmp_path)  # a function is not known by its file
    train(Config(**own_settings | {"model": f"{moved}:net"}), folder)
    assert "Resuming after epoch" in capsys.readouterr().out
    assert_same_run(folder, unbroken)
    assert [path.name for path in (folder / "checkpoint").iterdir()] == ["6"]


def test_four_devices_share_one_bound_for_the_batch(settings, tmp_path):
    pooled = settings | {"model": "vanilla", "width": 2, "objective": "pooled", "epochs": 2}
    with tiny.start("train", *tiny.flags(**pooled, out=tmp_path / "four"), devices=4) as process:
        alone = train(Config(**pooled), tmp_path / "one", verbose=False)
        assert "Device: 4 x cpu" in process.communicate(timeout=300)[0]
    assert_same_run(tmp_path / "four", alone)


def test_two_processes_finish_a_run_that_one_began(settings, unbroken, tmp_path):
    small.stop_after(1, Config(**settings), tmp_path)
    with two_processes(settings, tmp_path) as processes:
        leader, follower = (process.communicate(timeout=300)[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], leader + follower
    assert "2 x cpu in 2 processes" in leader and "Resuming after epoch 1" in leader
    assert "Epoch" not in follower
    assert_same_run(tmp_path, unbroken)


def test_a_run_that_only_another_host_holds_is_not_begun_again(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("mpjax._core.processes.in_any_process", lambda _: True)
    with pytest.raises(InputError, match="on another host"):
        train(Config(**settings), tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.fixture
def initialize(monkeypatch):
    monkeypatch.setattr(jax.config, "update", Mock())
    monkeypatch.setattr(jax.distributed, "initialize", Mock())
    return jax.distributed.initialize


@pytest.mark.parametrize("command", ["train", "sweep", "compare"])
def test_processes_join_before_a_users_file_can_use_a_device(command, initialize, tmp_path, capsys):
    (tmp_path / "own.py").write_text("print('imported')")
    initialize.side_effect = lambda *_, **__: print("joined")
    hosts = tiny.flags(coordinator="127.0.0.1:1234", num_processes=2, process_id=1)
    main([command, "--objective", f"{tmp_path / 'own.py'}:absent", *hosts])
    assert capsys.readouterr().out.split() == ["joined", "imported"]


def test_a_busy_port_is_refused(initialize):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="already in use"):
        cluster.join(False, f"127.0.0.1:{busy.getsockname()[1]}", 2, 0)
    initialize.assert_not_called()


@pytest.mark.parametrize(
    ("coordinator", "variable", "listens_at", "checked"),
    [
        ("node1:5000", None, None, "0.0.0.0:5000"),  # JAX's own default, every interface
        ("node1:5000", "127.0.0.2:5000", "127.0.0.2:5000", "127.0.0.2:5000"),
        ("localhost:5000", None, "localhost:5000", "localhost:5000"),
        ("[::1]:5000", None, "[::1]:5000", "[::1]:5000"),
    ],
)
def test_where_process_0_listens(coordinator, variable, listens_at, checked, initialize, monkeypatch):
    monkeypatch.setattr("os.environ", {"JAX_COORDINATOR_BIND_ADDRESS": variable} if variable else {})
    monkeypatch.setattr(cluster, "_check_port", Mock())  # so that nothing is opened or looked up
    cluster.join(False, coordinator, 2, 0)
    assert initialize.call_args.kwargs["coordinator_bind_address"] == listens_at
    cluster._check_port.assert_called_once_with(checked)


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, []),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2),2"}, None),
        ({"SLURM_STEP_TASKS_PER_NODE": "1", "JAX_LOCAL_DEVICE_IDS": "0,1"}, None),
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, None),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, []),
        ({"SLURM_STEP_TASKS_PER_NODE": "4", "CUDA_VISIBLE_DEVICES": "2"}, []),
        ({"SLURM_STEP_TASKS_PER_NODE": "4", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),
        ({"SLURM_GPUS_PER_TASK": "a100:2", "CUDA_VISIBLE_DEVICES": "0,1"}, []),
        ({"SLURM_GPUS_PER_TASK": "1", "ROCR_VISIBLE_DEVICES": "0,1,2,3"}, None),  # with --gpu-bind=none
    ],
)
def test_a_task_takes_every_gpu_that_it_does_not_share(environment, gpus, initialize, monkeypatch):
    monkeypatch.setattr("os.environ", environment)
    cluster.join(True, None, None, None)
    assert initialize.call_args.args[3] == gpus


@pytest.mark.parametrize(
    ("processes", "read_only", "kept"), [(1, False, True), (2, False, False), (1, True, False)]
)
def test_a_single_process_keeps_its_compilations_if_it_can(processes, read_only, kept, monkeypatch, tmp_path):
    monkeypatch.setattr(jax, "config", Mock(values={"jax_compilation_cache_dir": None}))
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path)
    with monkeypatch.context() as patch:
        if read_only:  # no mode keeps root out
            patch.setattr("os.open", Mock(side_effect=OSError(errno.EROFS, "Read-only file system")))
        sharding.enable_compilation_cache()
    assert jax.config.update.called == kept
