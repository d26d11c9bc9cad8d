"""The experiments' scripts, in miniature."""

import csv
import importlib
import json
from pathlib import Path

import pytest

from mpjax.study import grid
from mpjax.study.controls import design
from mpjax.study.sweeps import locate
from tests import tiny

EXPERIMENTS = Path(__file__).parent.parent / "experiments"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(EXPERIMENTS)
    return importlib.import_module


@pytest.mark.parametrize("optimiser", ["SGD with momentum", "Adam"])
def test_alpha_is_a_temperature_at_every_step_unless_labels_are_soft(script, optimiser):
    gaps = script("temperature").gaps
    assert gaps(optimiser, "hard labels", seed=0, steps=50).max() < 1e-11
    assert gaps(optimiser, "soft labels", seed=0, steps=50).max() > 0.01


def test_the_authors_protocol(script, tmp_path):
    data = tiny.write_data(tmp_path / "tiny.npz")
    script("protocol").main(data, tmp_path, alphas=(1, 32), decays=(4e-4,), epochs=2, width=1)
    with (tmp_path / "results.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["method"] for row in rows} == {"cross-entropy", "α", "L2"}
    assert {(row["status"], row["model"], row["init_std"]) for row in rows} == {("finished", "vgg16", "0.03")}


def test_the_hidden_penaltys_controls_get_its_six_trials(script, monkeypatch, tmp_path):
    hidden, designs = script("hidden"), []
    monkeypatch.setattr(
        hidden, "compare", lambda trials, _, controls: designs.append(design(trials, controls, print))
    )
    hidden.main("digits", out=tmp_path)
    names = ["hidden penalty", "cross-entropy", "activity penalty", "dropout"]
    assert {name: len(trials) for name, trials in designs[0].items()} == dict.fromkeys(names, 6)


def test_a_trial_is_chosen_on_validation_data_once_all_have_ended(script, tmp_path):
    def write(trial, name, content):
        (folder := locate([trial], tmp_path)[trial]).mkdir()
        (folder / name).write_text(json.dumps(content))

    trials, best = grid(dropout=[0.1, 0.2, 0.3]), script("_studies").best
    for trial, nll in zip(trials, [2.0, 1.0], strict=False):
        splits = {"validation": {"nll": nll}, "test": {"nll": 3 - nll}}
        write(trial, "summary.json", {"readouts": {"temperature": splits}})
    with pytest.raises(SystemExit, match="still training"):
        best(trials, tmp_path)
    write(trials[2], "diverged.json", {})
    assert best(trials, tmp_path)["dropout"] == 0.2
