"""The benchmarks in miniature. No time is judged. `test_accelerator.py` runs `recipe` and `trials`."""

import re

import jax
import pytest
from PIL import Image

from tests import tiny

pytestmark = pytest.mark.slow


@pytest.fixture
def script(monkeypatch):
    return tiny.scripts("benchmarks", monkeypatch)


def figures(printed, start):
    """The numbers in the rest of the table's row that starts so."""
    rest = re.search(rf"^\| {re.escape(start)} \|(.*)", printed, re.MULTILINE)[1]
    return [float(number) for number in re.findall(r"\d[\d.e-]*", rest)]


def test_the_loss(script, capsys):
    script("loss").main(["--shapes", "200x100", "--growth-from", "4x3"])
    assert figures(capsys.readouterr().out, "200 × 100")[3] < 2  # the memory, over optax's


def test_the_functions(script, capsys):
    script("functions").main(["--only", "skeleton", "union", "--shapes", "40x30", "--rounds", "1"])
    printed = capsys.readouterr().out
    assert [len(figures(printed, name)) for name in ("`skeleton`", "`union`")] == [3, 3]


def test_the_chains(script, capsys):
    script("markov", LENGTHS=(5,), TASKS={"gradient": jax.grad}).main()
    assert max(figures(capsys.readouterr().out, "mpjax | 5")) < 1e-5


def test_the_hidden_penalty(script, capsys):
    script("hidden", IMAGES=10, IMAGE_SHAPE=(2, 2, 1)).main()
    assert re.search(r"makes a step \d+\.\d+ times as long", capsys.readouterr().out)


def test_training(script, capsys):
    script("_peers", BATCH=10)
    script("training", BATCH=10).main(["--rounds", "1", "--steps", "1"])
    assert len(figures(capsys.readouterr().out, "Plain Flax")) >= 3


def test_the_host(script, capsys):
    script("host").main(["--depth", "0", "--steps", "10", "--rounds", "1"])
    assert len(figures(capsys.readouterr().out, "Bare step")) >= 2


def test_contenders_take_turns_and_the_first_turn_is_not_counted(script):
    calls, durations = [], iter([100, 100, 1, 5, 2, 6, 9, 7])

    def seconds(function):
        function()
        return next(durations)

    contenders = {"a": lambda: calls.append("a"), "b": lambda: calls.append("b")}
    assert script("_timing", seconds=seconds).median_seconds(contenders, rounds=3) == {"a": 2, "b": 6}
    assert calls == ["a", "b"] * 4


def test_loading(script, capsys, tmp_path):
    for number, (image, label) in enumerate(zip(*tiny.stripes(6), strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image[..., 0]).save(tmp_path / str(label) / f"{number}.png")
    script("loading").main([str(tmp_path)])
    printed = capsys.readouterr().out
    assert figures(printed, "mpjax.data.load")[0] == 6 == figures(printed, "Pillow loop + np.stack")[0]


def test_the_recipes_steps_are_those_of_pytorch(script, capsys):
    pytest.importorskip("torch")
    script("recipe_steps").main(["--width", "2", "--batch-size", "16", "--steps", "3"])
    printed = capsys.readouterr().out
    assert max(figures(printed, "mpjax")) < 0.01 < figures(printed, "mpjax with `--optimizer sgd`")[1]
