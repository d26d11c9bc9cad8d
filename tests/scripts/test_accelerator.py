"""What can be checked of a GPU and a TPU without one."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import jax
import numpy as np
import pytest

from mpjax import data
from mpjax.training import Config, assembly, loop
from mpjax.training.problem import Problem
from mpjax.training.resolve import resolve
from tests import tiny
from tests.processes import output_of

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# The script, with two stages that need no JAX. The second prints its process's id and then waits.
WITH_A_SLOW_STAGE = """
import signal

import accelerator

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
accelerator.find_devices = lambda: ("gpu", "1 x stand-in")
accelerator.STAGES = {
    "quick": accelerator.Stage("-c print(6*7)"),
    "slow": accelerator.Stage("-m slow_stage"),
}
accelerator.main()
"""


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    return tiny.scripts("benchmarks", monkeypatch)("accelerator")


@pytest.fixture
def bare_environment(tmp_path, monkeypatch):
    """Subprocesses can import no downloader, and none of the extras that the scripts might use."""
    hidden = tmp_path / "hidden"
    hidden.mkdir()
    for module in ("pooch", "requests", "urllib3", "tyro", "torch"):
        (hidden / f"{module}.py").write_text(f"raise ModuleNotFoundError('{module}', name='{module}')")
    monkeypatch.setenv("PYTHONPATH", str(hidden), prepend=os.pathsep)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("PIP_NO_INDEX", "1")


@pytest.mark.parametrize(("platform", "backend"), [("cuda", "gpu"), ("tpu", "tpu")])
@pytest.mark.parametrize(
    ("model", "convolutions", "lanes"),
    [("vanilla", 6, 0), ("resnet9", 8, 0), ("vanilla", 6, 1), ("vanilla", 6, 3), ("mlp", 0, 3)],
)
def test_the_step_lowers_without_the_cpus_tricks(monkeypatch, platform, backend, model, convolutions, lanes):
    """With `lanes`, that many trials go side by side."""
    config = Config(
        model=model, width=8, batch_size=128, dtype="bfloat16", augment=True, cutout=8, hidden_weight=0.1
    )
    images = np.random.default_rng(0).integers(256, size=(256, 32, 32, 3), dtype=np.uint8)
    problem = Problem.of(data.from_arrays(images, np.arange(256) % 10))
    task, count = assembly.build_task(resolve(config, problem), problem), max(lanes, 1)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    build, built, run = loop._program.__wrapped__, [], Mock(return_value=(None, False))  # it shares no trace
    monkeypatch.setattr(loop, "_program", lambda *x: built.append(build(*x)) or built[0]._replace(run=run))
    state = loop.initial_states([task] * lanes) if lanes else loop.initial_state(task)
    length = next(loop.loop([task] * count, state)).step
    program = jax.export.export(built[0].run, platforms=[platform])(*run.call_args.args).mlir_module()
    # Each layer has one forwards and two backwards, but the images need no gradient.
    assert program.count("stablehlo.convolution") == max(0, 3 * convolutions - 1)
    assert length == (2 if not lanes else 20 if convolutions else 40)
    assert ("feature_group_count = 3" in program) == (bool(convolutions) and lanes == 3)
    assert not re.search(r"[<x]f64>", program)


def test_four_devices_divide_the_trials_and_hold_the_data_once(tmp_path):
    program = f"""
import json, pathlib, sys
sys.path.insert(0, {str(ROOT / "benchmarks")!r})
from compiled import *
folder = pathlib.Path({str(tmp_path)!r})
counts = [count_program(model, examples(model), jax.devices(), folder) for model in COMPARED]
for model, small in [("vanilla", 1), ("mlp", 4)]:
    settings = dict(model=model, width=small, epochs=1, train_size=100)
    counts.append(count_slots(settings, folder / model, controls=["cross-entropy"], confirm=5))
print(json.dumps(counts))
"""
    *programs, cnn, mlp = json.loads(output_of(program, devices=4).splitlines()[-1])
    for counts in programs:
        assert 0.2 < counts["work_per_device"] <= 0.28
        assert counts["all_gathers"] == counts["grouped_convolutions"] == 0
        assert 0.9 < counts["data_copies"] <= 1
    assert all(counts["slots_filled"] >= 0.75 and counts["programs"] <= 2 for counts in (cnn, mlp))


def test_training_needs_no_downloader(bare_environment, tmp_path):
    flags = tiny.flags(data="digits", model="linear", epochs=1, out=tmp_path / "run")
    subprocess.run([sys.executable, "-m", "mpjax", "train", *flags], check=True)
    assert (tmp_path / "run/summary.json").exists()


def test_make_runs_the_first_stages_in_an_environment_that_exists(bare_environment, tmp_path):
    images, labels = np.tile(tiny.stripes(66)[0], (1, 2, 2, 3)), np.arange(66) % 3
    np.savez(tmp_path / "a b.npz", x_train=images, y_train=labels, x_test=images[:, ::-1], y_test=labels)
    flags = f"--miniature --stages recipe trials --data '{tmp_path}/a b.npz' --out '{tmp_path}/results.txt'"
    variables = ["INSTALL=no", f"PYTHON={sys.executable}", f"VENV={tmp_path}/venv", f"ARGS={flags}"]
    subprocess.run(["make", "accelerator", *variables], cwd=ROOT, check=True)
    results = (tmp_path / "results.txt").read_text(encoding="utf-8")
    assert re.search(r"(?s)a b\.npz.*\| 1 \| .*recipe: done.*\| Bare scan \|.*trials: done", results)
    assert not (tmp_path / "venv").exists()


def test_make_asks_no_index_when_it_has_wheels():
    make = ["make", "--dry-run", "accelerator", "WHEELS=folder"]
    commands = subprocess.check_output(make, cwd=ROOT, text=True)
    (install,) = [line for line in commands.splitlines() if "pip install" in line]
    assert "--no-index" in install and "folder" in install and "--editable" not in install


@pytest.mark.parametrize("miniature", [False, True])
def test_every_stage_names_files_and_flags_that_exist(accelerator, monkeypatch, miniature):
    load = tiny.scripts("benchmarks", monkeypatch)
    assert list(accelerator.STAGES)[:2] == ["recipe", "trials"]
    for name in accelerator.STAGES:
        arguments = accelerator.stage_arguments(name, "random", "cpu", miniature)
        assert all((ROOT / word).exists() for word in arguments if word.endswith(".py"))
        if arguments[0] != "-m":
            load(Path(arguments[0]).stem).parse_arguments(arguments[1:])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_job_that_is_cut_off_keeps_what_it_measured(tmp_path, monkeypatch, stop):
    (tmp_path / "slow_stage.py").write_text("import os, time; print('process', os.getpid()); time.sleep(60)")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'benchmarks'}{os.pathsep}{tmp_path}")
    out = tmp_path / "results.txt"
    command = [sys.executable, "-c", WITH_A_SLOW_STAGE, "--out", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        last_line = next(line for line in job.stdout if line.startswith("process"))
        job.send_signal(stop)
        job.communicate()
    stage = int(last_line.split()[1])
    if stop == signal.SIGKILL:
        os.kill(stage, signal.SIGKILL)
    else:
        with pytest.raises(ProcessLookupError):
            os.kill(stage, 0)
    kept = out.read_text()
    assert job.returncode != 0
    assert re.search(rf"(?s)42.*quick: done.*{last_line}", kept) and "slow: done" not in kept

    subprocess.run([*command, "--stages", "quick"], check=True)
    assert out.read_text().startswith(kept) and out.read_text().count("quick: done") == 2


def test_a_failed_stage_fails_the_job_but_not_the_later_stages(accelerator, monkeypatch, tmp_path):
    stages = {
        "first": accelerator.Stage("-c 1/0"),
        "second": accelerator.Stage("-c 1/0", needs=("an_absent_module",)),
        "third": accelerator.Stage("-c 0"),
    }
    monkeypatch.setattr(accelerator, "STAGES", stages)
    monkeypatch.setattr(accelerator, "find_devices", lambda: ("gpu", "1 x stand-in"))
    with pytest.raises(SystemExit, match=r"Failed: first$"):
        accelerator.main(["--out", str(tmp_path / "results.txt")])
    results = (tmp_path / "results.txt").read_text()
    assert re.search(r"(?s)ZeroDivision.*first: failed.*not run.*an_absent_module.*third: done", results)


def test_a_cpu_is_refused_at_full_size(accelerator, monkeypatch, tmp_path):
    monkeypatch.setattr(accelerator, "find_devices", lambda: ("cpu", "1 x cpu"))
    with pytest.raises(SystemExit, match="no accelerator"):
        accelerator.main(["--out", str(tmp_path / "results.txt")])
