from unittest.mock import Mock

import jax
import pytest

import mpjax
from mpjax.cli import main


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("trian", "no command 'trian'"),
        ("train --alhpa 2", "--alhpa"),
        ("train --alpha two", "'two'"),
        ("train --alpha 0", "--alpha must be positive"),
        ("train --data nowhere", "nowhere"),
        ("train --train-size 99999", "not 99999"),
        ("train --process-id 0", "go together"),
        ("predict nowhere a.png", "no such run folder"),
        ("sweep --seed", "--seed needs at least one value"),
        ("sweep --shard 3/2", "3/2"),
        ("sweep --shard half", "I/N"),
        ("report nowhere", "nowhere"),
        ("train --coordinator 127.0.0.1:70000 --num-processes 2 --process-id 0", "HOST:PORT"),
        ("train --out ~nobody-at-all/run", "home folder"),
        *(
            (f"{command} gs://bucket/run", "'gs://bucket/run' is an address")
            for command in (
                *(
                    "train --out",
                    "train --init-from",
                    "train --data",
                    "sweep --out",
                    "compare --alpha 2 --out",
                ),
                *("report", "report . --out", "evaluate", "predict . a.png --csv"),
            )
        ),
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
    assert capsys.readouterr().err.startswith("mpjax: out of memory; lower --batch-size")


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_help_explains_the_settings(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "Passes over the training images" in capsys.readouterr().out
