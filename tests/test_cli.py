import pytest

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
    ],
)
def test_bad_input_ends_in_one_line_and_leaves_nothing(command, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_help_explains_the_settings(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert "Passes over the training images" in capsys.readouterr().out
