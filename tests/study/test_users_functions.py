"""Studies of a user's loss outlive an upgrade of JAX, but not an edit of the loss."""

import json
from unittest.mock import Mock

import pandas as pd
import pytest

from mpjax.study import grid, report, sweep
from mpjax.study.reports.gallery import Gallery
from mpjax.training.parts import probes
from tests import tiny
from tests.study.made_up import SMALL, MadeUp, assert_same_tables

LOSS = """import optax

def own(logits, labels):
    return {} * optax.softmax_cross_entropy_with_integer_labels(logits, labels)
"""


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setattr(Gallery, "save", Mock())
    (tmp_path / "loss.py").write_text(LOSS.format(2))
    return SMALL | {"objective": f"{tmp_path}/loss.py:own", "data": tiny.write_data(tmp_path / "tiny.npz")}


@pytest.fixture
def edit(tmp_path):
    return lambda: (tmp_path / "loss.py").write_text(LOSS.format(2.5))


@pytest.fixture
def upgrade(monkeypatch):
    """A function after which the same code is traced to another program."""
    program = probes._program

    def patch():
        monkeypatch.setattr(probes, "_libraries", lambda: "newer")
        monkeypatch.setattr(probes, "_program", lambda *arguments: program(*arguments) + "// newer")

    return patch


def swept(settings, study, seeds):
    """Return the seeds of each setting in the report."""
    report(sweep(grid(**settings, seed=seeds), study))
    runs = pd.read_csv(study / "results.csv")
    assert set(runs["status"]) == {"finished"}
    return sorted(runs.groupby("setting")["seed"].agg(sorted))


def test_a_comparison_keeps_its_trials_until_the_loss_is_edited(settings, tmp_path, upgrade, edit):
    def trained(**options):
        runner = MadeUp()
        tables = runner.compare(tmp_path / "study", settings, trials=1, **options)
        return [(trial.recipe.objective.name, trial.recipe.seed) for trial in runner.trials], tables

    _, before = trained()
    upgrade()
    again, after = trained()
    assert not again
    assert_same_tables(after, before)

    more, (results, _) = trained(confirm=3)
    assert more == [("own", 2), ("likelihood", 2)]
    assert results.query("method == 'own'")["objective_digest"].nunique() == 1
    edit()
    assert trained()[0] == [("own", 0), ("own", 1)]


@pytest.mark.slow
def test_a_sweep_keeps_its_runs_until_the_loss_is_edited(settings, tmp_path, upgrade, edit, capsys):
    swept(settings, study := tmp_path / "study", [0])
    upgrade()
    assert swept(settings, study, [0, 1]) == [[0, 1]]
    assert capsys.readouterr().out.endswith("1 already finished, 1 trained\n")
    edit()
    assert swept(settings, study, [0]) == [[0], [0, 1]]


@pytest.mark.slow
def test_a_sweep_trains_afresh_beside_an_older_formats_run(settings, tmp_path, capsys):
    swept(settings, study := tmp_path / "study", [0])
    (path,) = study.glob("*/config.json")
    config = json.loads(path.read_text()) | {"format_version": 3}
    del config["settings"]["objective"]["probe"]
    config["settings"]["objective"]["digest"] = "ab12cd34"  # it was of the bytecode
    path.write_text(json.dumps(config))
    path.parent.rename(study / "tiny-mlp-own-seed0-01234567")
    assert "cannot tell" not in capsys.readouterr().out

    assert swept(settings, study, [0]) == [[0], [0]]
    printed = capsys.readouterr().out
    assert "Note: stored runs cannot tell if own was edited" in printed and printed.endswith(": 1 trained\n")
