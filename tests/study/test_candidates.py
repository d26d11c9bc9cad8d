"""What a comparison takes for its candidates and conditions, and what it says of them. Scores are made up."""

import math
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from mpjax import data
from mpjax.study import read
from mpjax.study.reports.gallery import Gallery
from tests.study.made_up import MadeUp, rungs_off
from tests.study.test_report_text import row

TABLES = {
    name: data.from_arrays(np.random.default_rng(seed).normal(size=(100, 2)), np.arange(100) % 2)
    for seed, name in enumerate(["first", "second", "third, v1.5"])
}
SEARCHED = {"dataset": TABLES["first"], "metrics": "nll", "trials": None}


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr(Gallery, "save", Mock())


def with_floors(floor):
    """A runner whose NLL is least at the first step size, where it is `floor(recipe)`."""
    return MadeUp(lambda trial: floor(trial.recipe) + rungs_off(trial.recipe.learning_rate, 0.03) / 100)


@pytest.mark.parametrize(
    ("settings", "candidate"),
    [
        ({}, "α"),
        ({"dropout": 0.3}, "dropout"),
        ({"hidden_weight": 0.1}, "hidden penalty"),
        ({"dropout": 0.3, "alpha": 2}, "α"),
        ({"dropout": 0.3, "objective": "intersection"}, "α"),
    ],
)
def test_the_candidate_is_what_was_typed(tmp_path, settings, candidate):
    results, verdicts = MadeUp().compare(tmp_path, settings, **SEARCHED | {"trials": 1, "confirm": 1})
    assert list(verdicts["candidate"]) == [candidate]
    assert results["alpha"].max() == (2 if candidate == "α" else 1)
    assert results.columns.str.endswith("_skeleton").any() == (candidate == "α")


def test_the_verdict_and_the_table_say_which_strengths_were_not_tuned(tmp_path, capsys):
    runner = with_floors(lambda recipe: 0.2 + abs(recipe.objective.options.get("gamma", 0.7) - 0.7) / 3)
    settings, controls = {"objective": "gce(gamma=0.1)"}, ["gce", "label-smoothing=0.2"]
    _, verdicts = runner.compare(tmp_path, settings, controls=controls, **SEARCHED)
    assert (
        "GCE at gamma = 0.1, not tuned, loses to the best control, GCE (control)" in capsys.readouterr().out
    )
    assert "label smoothing at label smoothing = 0.2, not tuned" in verdicts["note"][1]
    assert row((tmp_path / "report.md").read_text(), "Study", "GCE (gamma = 0.1)") == ["0.400 ± 0.000 ▽"]


def test_listed_values_go_on_to_a_better_one_below_them(tmp_path):
    runner = with_floors(lambda recipe: 0.2 + rungs_off(recipe.dropout + 1e-9, 0.024) / 1e4)
    results, verdicts = runner.compare(tmp_path, {"dropout": [0.2, 0.4]}, **SEARCHED | {"confirm": 1})
    assert results.dropna(subset="winner")["setting"].iloc[0] == "dropout 0.024"
    assert "not tuned" not in verdicts["note"][0]


@pytest.mark.parametrize(("idle", "verdict"), [("linear", "beats"), ("mlp", "loses")])
def test_a_method_that_learns_nothing_is_behind_and_not_cut_short(tmp_path, idle, verdict):
    def nll(trial):
        recipe = trial.recipe
        if recipe.model.name == idle:  # as on XOR, the less it moves the better
            return math.log(2) + recipe.learning_rate
        return 0.1 + rungs_off(recipe.learning_rate, 0.03) / 100

    results, verdicts = MadeUp(nll).compare(tmp_path, controls=["model=linear"], **SEARCHED)
    assert list(verdicts["verdict"]) == [verdict] and results["cut_short"].isna().all()


def test_a_candidate_whose_trials_all_fail_failed_to_train_and_the_others_are_judged(tmp_path, capsys):
    runner = with_floors(lambda recipe: 0.2 if recipe.objective.name == "gce" else 0.3)
    usual = runner.nll
    runner.nll = lambda trial: "diverged" if trial.recipe.objective.name == "z_loss" else usual(trial)
    _, verdicts = runner.compare(tmp_path, {"objective": ["z_loss", "gce"]}, **SEARCHED)
    assert verdicts.set_index("candidate")["verdict"].to_dict() == {"z_loss": "failed", "GCE": "beats"}
    assert "failed to train in some replicate, so it has no verdict in NLL" in capsys.readouterr().out
    assert row((tmp_path / "report.md").read_text(), "Study", "z\\_loss (weight = 0.0001)") == ["– ×"]


def test_three_trials_vary_a_controls_strength(tmp_path):
    results, _ = MadeUp().compare(tmp_path, controls=["L2"], **SEARCHED | {"trials": 3, "confirm": 1})
    assert results.query("method == 'L2'")[["weight_decay", "learning_rate"]].nunique().tolist() == [3, 3]


def test_each_data_set_is_judged_in_each_condition_and_then_all_together(tmp_path):
    def nll(trial):
        assert np.isin(trial.problem.dataset.test.inputs, TABLES[trial.recipe.data].train.inputs).all()
        assert trial.problem.label_noise == trial.recipe.label_noise
        return (0.2 + trial.recipe.label_noise) / trial.recipe.alpha

    results, verdicts = MadeUp(nll).compare(
        tmp_path, {"label_noise": [0, 0.4]}, dataset=TABLES, metrics=None, trials=1
    )
    places = [[name, f"label noise {rate}"] for name in TABLES for rate in (0, 0.4)]
    assert verdicts[["data", "condition"]].to_numpy().tolist() == places
    assert set(verdicts["metric"]) == {"accuracy"}  # the clean labels share the noisy ones' metric
    assert list(verdicts["control_score"]) == pytest.approx(np.exp([-0.2, -0.6] * 3))
    text = (tmp_path / "report.md").read_text()
    assert row(text, "Study", "Method") == [", ".join(place) for place in places]
    for statement in (text.split("\n\n")[1], (tmp_path / "results.tex").read_text().replace("\\", "")):
        assert all(x in statement for x in ("mlp", "40% are moved", "56 training", "2 replicates"))

    study = read(tmp_path)
    assert study.overall[["wins", "data_sets"]].to_numpy().tolist() == [[3, 3]]
    sheets = [results, verdicts, pd.read_csv(tmp_path / "overall.csv")]
    for frame, sheet in zip([study.trials, study.verdicts, study.overall], sheets, strict=True):
        assert list(frame) == list(sheet)
        numbers = sheet.select_dtypes("number").dropna(axis=1)
        pd.testing.assert_frame_equal(frame[numbers.columns], numbers)

    MadeUp(nll).compare(tmp_path, {"data": "second"}, dataset=TABLES, trials=1)
    assert set(read(tmp_path).verdicts["data"]) == {"second"} and not (tmp_path / "overall.csv").exists()


def test_training_sizes_are_conditions_with_the_same_held_out_labels(tmp_path):
    settings = {"train_size": [20, 40], "label_noise": 0.4}
    _, verdicts = (runner := MadeUp()).compare(tmp_path, settings, **SEARCHED | {"trials": 1, "confirm": 1})
    assert list(verdicts["condition"]) == ["train size 20", "train size 40"]
    assert [trial.problem.sizes["train"] for trial in runner.trials] == [20, 20, 40, 40]
    assert len({trial.problem.dataset.validation.labels.tobytes() for trial in runner.trials}) == 1
