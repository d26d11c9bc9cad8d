"""How the placebo study counts gains and coverage. Its scores are made up."""

import functools
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from mpjax import study
from mpjax.study.reports.gallery import Gallery
from mpjax.training import evaluation
from tests import tiny
from tests.study.made_up import MadeUp, rungs_off

pytestmark = pytest.mark.slow


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(Gallery, "save", Mock())
    return tiny.scripts("experiments", monkeypatch)


def write_table(path, rows):
    labels = np.arange(rows) % 3
    inputs = np.eye(3)[labels] + np.random.default_rng(0).normal(size=(rows, 3))
    pd.DataFrame(inputs, columns=["a", "b", "c"]).assign(label=labels).to_csv(path, index=False)
    return str(path)


def test_a_planted_gain_is_a_share_of_the_controls_loss_and_over_all_of_the_mean_loss(script, tmp_path):
    runner = MadeUp(lambda trial: 4 / trial.recipe.epochs + rungs_off(trial.recipe.learning_rate, 0.03))
    placebo = script("placebo", WithoutWinners=runner, compare=functools.partial(study.compare, confirm=2))
    tables = [write_table(tmp_path / f"{name}.csv", 150) for name in "abc"]
    found = placebo.judge([placebo.by_hand], "epochs=10", tables, tmp_path / "study")
    assert list(found["data"].unique()) == ["a", "b", "c", "all"] and set(found["verdict"]) == {"beats"}
    expected = {"nll": 1 - 0.2 / 0.4, "accuracy": 1 - np.expm1(-0.2) / np.expm1(-0.4)}
    gains = found["metric"].map(expected)
    gains = gains.where(found["data"] != "all", 2 * gains / (2 - gains))
    assert list(found["gain"]) == pytest.approx(list(gains))


class Guessing(MadeUp):
    """Its logits are the inputs with noise, of which a short training has more."""

    def run(self, trials, **_):
        for trial in trials:
            rng, noise = np.random.default_rng(int(trial.recipe.key, 16)), 3 / trial.recipe.epochs
            scored = {name: (rng.normal(x, noise), y) for name, (x, y) in trial.problem.held_out.items()}
            scores = evaluation.trial_scores(scored, 1, trial.problem.label_noise)
            yield {"trial": trial.key, "status": "finished", "note": ""} | scores


def test_every_case_of_the_coverage_gives_intervals(script, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(study, "compare", functools.partial(study.compare, trials=1))
    coverage = script("_coverage", TABLES=("large",), WithoutWinners=Guessing, Runner=Guessing)
    write_table(tmp_path / "large.csv", 3000)
    script("placebo").main(tmp_path, tmp_path / "study", tmp_path, parts=("coverage",), draws=2)
    intervals = pd.read_csv(tmp_path / "coverage.csv")
    assert set(intervals["case"]) == {*coverage.CASES, "five folds", "seven folds", "three seeds"}
    assert intervals["metric"].nunique() == 6 and (intervals[["reach", "reach_of_t"]] > 0).all(axis=None)
    assert (intervals.query("metric == 'nll' and pair > 0")["difference"] < 0).all()
    assert "methods far apart" in capsys.readouterr().out


def test_the_truth_of_a_draw_is_the_mean_of_the_others(script):
    """The last draw is 4 from the others' mean, and only 3 from the mean of all."""
    common = {"case": "ten folds", "table": "a", "metric": "nll", "reach": 3.5, "reach_of_t": 7}
    pairs = [common | {"pair": 0, "difference": [0, 0, 0, 4]}, common | {"pair": 1, "difference": [9] * 4}]
    summary = script("_coverage").summarise(pd.concat(map(pd.DataFrame, pairs), ignore_index=True))
    assert summary.loc["methods close together"].tolist() == [4, 0.75, 0.5]
    assert summary.loc["all"].tolist() == [8, 0.875, 0.5]
