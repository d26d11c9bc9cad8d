import dataclasses
import io
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from unittest.mock import Mock

import jax
import pytest

import mpjax
from mpjax._runs.recipe import flag
from mpjax.cli import main
from mpjax.training import Config
from tests import tiny

BEFORE_A_PATH = [
    "train --out",
    "train --init-from",
    "train --data",
    "sweep --out",
    "compare --alpha 2 --out",
    "report",
    "report . --out",
    "judge --candidate a --metric nll",
    "evaluate",
    "predict . a.png --csv",
]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("trian", "no command 'trian'"),
        ("train --alhpa 2", "--alhpa"),
        ("train --alpha two", "'two'"),
        ("train --batch_size 8", "--batch_size"),
        ("train --width None", "'None'"),
        ("sweep --augment maybe", "true or false"),
        ("train --alpha 0", "--alpha must be positive"),
        ("train --label-smoothing 0.1 --objective tests.training.own:coupled", "would replace"),
        ("train --focal-gamma 2 --objective joint", "would replace"),
        ("train --features a", "not a table"),
        ("train --data nowhere", "nowhere"),
        ("train --train-size 99999", "not 99999"),
        ("train --process-id 0", "go together"),
        ("predict nowhere a.png", "no such run folder"),
        ("predict . a.png --csv nowhere/out.csv", "its folder does not exist"),
        ("sweep --seed", "--seed needs at least one value"),
        ("sweep --out a\\b", "path cannot hold"),
        ("train --epochs 10000000000", "from 1 to 100000"),
        ("sweep --shard 3/2", "3/2"),
        ("sweep --shard half", "I/N"),
        ("report nowhere", "nowhere"),
        ("train --fold 5", "--fold must be"),
        ("train --head-gain -1", "--head-gain must be"),
        ("compare --metric nowhere.py:score", "no such file"),
        ("judge nowhere.csv --candidate a --metric nll --same-test", "nowhere.csv"),
        ("judge a.csv --metric nll", "--candidate"),
        ("judge a.csv --candidate a --metric nll --higher-is-better --lower-is-better", "not allowed with"),
        ("judge a.csv --candidate a --metric nll --same-test --test-share 0.2", "not allowed with"),
        ("train --coordinator 127.0.0.1:70000 --num-processes 2 --process-id 0", "HOST:PORT"),
        ("train --out ~nobody-at-all/run", "home folder"),
        *((f"{command} gs://bucket/run", "'gs://bucket/run' is an address") for command in BEFORE_A_PATH),
    ],
)
def test_bad_input_ends_in_one_line_and_leaves_nothing(command, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "error",
    [
        jax.errors.JaxRuntimeError("INTERNAL: Out of memory allocating 8 bytes."),
        jax.errors.JaxRuntimeError(
            "RESOURCE_EXHAUSTED: Attempting to reserve 6.48G at the bottom of memory."
        ),
        ValueError("RESOURCE_EXHAUSTED: Attempting to allocate 180.59M. That was not possible."),
    ],
)
def test_running_out_of_memory_ends_in_one_line(error, monkeypatch, capsys):
    monkeypatch.setattr(mpjax.verify, "check_equations", Mock(side_effect=error))
    assert main(["verify"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "out of memory" in line and "--batch-size" in line


def test_memory_that_runs_out_while_loading_is_no_fault_of_the_file(tmp_path, monkeypatch, capsys):
    path = tiny.write_data(tmp_path / "tiny.npz")
    monkeypatch.setattr(zipfile.ZipFile, "open", Mock(side_effect=MemoryError))
    assert main(["train", "--data", path]) == 1
    assert "out of memory" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "sweep", "compare"])
def test_help_explains_every_setting_even_on_a_cp1252_console(command, monkeypatch):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    printed = "".join(sys.stdout.buffer.getvalue().decode("cp1252").split())
    for field in dataclasses.fields(Config):
        help = field.metadata["help"].replace("α", "alpha").replace("β₁", "beta1")
        assert flag(field.name) in printed and "".join(help.split()) in printed
    assert main([command, "--α", "猫"]) == 1
    assert rb"unrecognized arguments: --alpha \u732b" in sys.stderr.buffer.getvalue()


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--augment --width 8 --init-std 0.5", {"augment": True, "width": 8, "init_std": 0.5}),
        ("--augment --no-augment --schedule linear", {"schedule": "linear"}),
        ("--features a b --features a c", {"features": ("a", "b", "c")}),
    ],
)
def test_flags_become_the_config(flags, settings, monkeypatch):
    monkeypatch.setattr("mpjax.training.folders.place", place := Mock())
    monkeypatch.setattr("mpjax.cli.training.train_in_folder", Mock())
    assert main(["train", *flags.split()]) == 0
    assert place.call_args.args[0] == Config(**settings)


def test_a_switch_that_is_turned_off_again_gets_a_note(monkeypatch, capsys):
    monkeypatch.setattr("mpjax.cli.training.train_in_folder", Mock())
    assert main(["train", "--augment", "--no-augment"]) == 0
    assert "--augment" in capsys.readouterr().err


@pytest.mark.parametrize(("values", "expected"), [([], [True]), (["false", "True"], [False, True])])
def test_a_sweep_takes_a_switch_with_or_without_values(values, expected, monkeypatch):
    monkeypatch.setattr(mpjax.study, "sweep", sweep := Mock())
    assert main(["sweep", "--augment", *values, "--shard", "1/4"]) == 0
    assert [config.augment for config in sweep.call_args.args[0]] == expected
    assert sweep.call_args.kwargs["shard"] == (1, 4)


def test_the_version_is_the_projects(capsys):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"mpjax {project['version']}\n"


CTRL_C_PROGRAM = """
import signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
from mpjax import cli
assert "jax" not in sys.modules

def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)

def in_an_import():
    def press_on_importing_jax(event, arguments):
        if event == "import" and arguments[0] == "jax":
            press_ctrl_c()
    sys.addaudithook(press_on_importing_jax)
    run("verify")

def in_a_finaliser():
    class Garbage:
        __del__ = press_ctrl_c
    Garbage()

def as_another_error():
    try:
        press_ctrl_c()
    finally:
        raise ImportError

def swallowed():
    try:
        press_ctrl_c()
    except BaseException:
        time.sleep(9)
        print("it went on")

run, cli._run = cli._run, globals()[sys.argv.pop()]
sys.exit(cli.main())
"""


@pytest.mark.parametrize("moment", ["in_an_import", "in_a_finaliser", "as_another_error", "swallowed"])
def test_ctrl_c_ends_in_one_line(moment):
    ended = subprocess.run([sys.executable, "-c", CTRL_C_PROGRAM, moment], capture_output=True, text=True)
    (line,) = (ended.stdout + ended.stderr).splitlines()
    assert ended.returncode == 130 and "interrupted" in line
