"""The benchmarks in miniature. No time is judged. `test_accelerator.py` runs `host` and `recipe`."""

import re

import jax
import pytest
from PIL import Image

from mpjax.training import Config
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
    script("loss", SHAPES=[(200, 100)], GROWTH=[(4, 3)] * 3).main()
    assert figures(capsys.readouterr().out, "200 × 100")[3] < 2  # the memory, over optax's


def test_the_functions(script, capsys):
    script("functions").main(("skeleton", "union"), ((40, 30),), rounds=1)
    printed = capsys.readouterr().out
    assert [len(figures(printed, name)) for name in ("`skeleton`", "`union`")] == [3, 3]


def test_the_chains(script, capsys):
    script("markov", LENGTHS=(5,), TASKS={"gradient": jax.grad}).main()
    assert max(figures(capsys.readouterr().out, "mpjax | 5")) < 1e-5


def test_the_hidden_penalty(script, capsys):
    script("hidden", SHAPE=(10, 2, 2, 1)).main()
    assert re.search(r"makes a step \d+\.\d+ times as long", capsys.readouterr().out)


def test_training(script, capsys):
    script("training", BATCH=10).main(rounds=1, steps=1)
    assert len(figures(capsys.readouterr().out, "Plain Flax")) >= 3


def test_trials(script, capsys):
    small = {"epochs": 1, "validation_fraction": 0.3}
    configs = {
        "MLP": Config(model="mlp", batch_size=128, **small),
        "CNN": Config(model="mlp(depth=0)", **small),
    }
    script("trials", **configs, CNN_IMAGES=(40, 4, 4, 1)).main(count=2, rounds=1)
    printed = capsys.readouterr().out
    assert len(figures(printed, "Bare scan")) == 3 and "times its `train`" in printed


def test_loading(script, capsys, tmp_path):
    for number, (image, label) in enumerate(zip(*tiny.stripes(6), strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image[..., 0]).save(tmp_path / str(label) / f"{number}.png")
    script("loading").main([str(tmp_path)])
    printed = capsys.readouterr().out
    assert figures(printed, "mpjax.data.load")[0] == 6 == figures(printed, "Pillow loop + np.stack")[0]
