"""`compare`, on made-up scores."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mpjax import data
from mpjax._runs.recipe import Recipe
from mpjax.errors import InputError
from mpjax.study import compare, grid, report, search, tuning
from mpjax.study.reports.gallery import Gallery
from tests import tiny
from tests.study.made_up import SMALL, MadeUp, assert_same_tables, by_alpha, kill, read_tables, rungs_off

HERE = Path(__file__).parent
WHOLE = {"confirm": 3, "trials": None}


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr(Gallery, "save", Mock())


def placebo(trial):
    """α only multiplies the loss. Under SGD that multiplies the step size, and divides the weight decay."""
    recipe = trial.recipe
    excess = rungs_off(recipe.alpha * recipe.learning_rate, 0.17) / 10  # between two whole rungs
    if recipe.weight_decay:
        excess += rungs_off(recipe.weight_decay / recipe.alpha, 0.01) / 100
    return (1 + recipe.seed / 10) * (1 + excess) / 10


def stored_rows(study):
    lines = [line for path in study.glob("trials/*/rows.jsonl") for line in path.read_text().splitlines()]
    return list(map(json.loads, lines))


@pytest.mark.parametrize("factor", [4, 1.4, 0.15, 100])
def test_a_placebo_neither_wins_nor_loses(tmp_path, factor):
    results, verdicts = MadeUp(placebo).compare(tmp_path, {"alpha": factor}, **WHOLE)
    assert list(verdicts["verdict"]) == ["equivalent"] * 2 and results["cut_short"].isna().all()
    # What a fixed step size would have made of it.
    first = results[results["learning_rate"] == 0.03].groupby("method")["test_nll_temperature"].mean()
    assert abs(first["α"] / first["cross-entropy"] - 1) > 0.1


def test_a_placebo_does_not_lose_by_a_weight_decay(tmp_path):
    settings = {"alpha": 1 / 16, "weight_decay": 0.03}
    _, verdicts = MadeUp(placebo).compare(tmp_path, settings, controls=["L2"], **WHOLE)
    assert list(verdicts["verdict"]) == ["equivalent"] * 2


def test_a_planted_gain_is_found_unless_the_controls_search_is_cut_short(tmp_path):
    _, verdicts = MadeUp().compare(tmp_path, confirm=5, trials=None)
    assert list(verdicts["verdict"]) == ["beats", "beats"]
    gains = -0.2 * (1 + np.arange(5) / 10)
    half_width = stats.t.ppf(0.975, 4) * stats.sem(gains)  # all examples gain alike
    assert verdicts.loc[0, ["low", "high"]].tolist() == pytest.approx(
        [gains.mean() - half_width, gains.mean() + half_width], abs=1e-3
    )
    results, verdicts = (runner := MadeUp()).compare(tmp_path, confirm=5, trials=3)
    assert list(verdicts["verdict"]) == ["undecided"] * 2
    # Under this cap others win, and only those are trained again, for their losses.
    assert [trial.key for trial in runner.trials] == list(results.dropna(subset="winner")["trial"])


def test_test_scores_choose_nothing(tmp_path):
    runner = MadeUp(lambda trial: (by_alpha(trial), 1 / trial.recipe.learning_rate))
    results, verdicts = runner.compare(tmp_path / "one", confirm=1, trials=None)
    usual, _ = MadeUp().compare(tmp_path / "other", confirm=1, trials=None)
    assert list(results["trial"]) == list(usual["trial"])
    assert verdicts["candidate_score"][0] == pytest.approx(1 / 0.12)
    assert [winner.recipe.learning_rate for winner in runner.winners] == [0.12, 0.12]


def test_each_data_set_has_its_own_splits_and_verdict(tmp_path, capsys):
    path = tiny.write_data(tmp_path / "tiny.npz")
    results, verdicts = MadeUp().compare(tmp_path / "study", {"data": ["digits", path]}, metrics="nll")
    printed = capsys.readouterr().out.splitlines()
    assert "at most 24" in printed[0] and len(printed) < 6
    assert list(verdicts["data"]) == ["digits", path]
    assert results.groupby("data", sort=False)["overlap"].max().tolist() == pytest.approx([360 / 1437, 0])
    draws = results[["validation_examples", "split_seed", "fold"]].fillna(-1).drop_duplicates()
    assert draws.to_numpy().tolist() == [[431, 0, 0], [431, 0, 1], [40, 0, -1], [40, 1, -1]]


def test_each_stored_row_says_what_it_was(tmp_path):
    runner = MadeUp(lambda trial: "diverged" if trial.recipe.learning_rate > 0.05 else by_alpha(trial))
    runner.compare(tmp_path)
    rows = stored_rows(tmp_path)
    assert len(rows) == 12 and {row["status"] for row in rows} == {"finished", "diverged"}
    for row, trial in zip(rows, runner.trials, strict=True):
        method = {1: "cross-entropy", 2: "α"}[trial.recipe.alpha]
        assert (row["data"], row["replicate"], row["method"]) == ("digits", trial.recipe.seed, method)
        assert Recipe.from_json(row["settings"], row["fingerprint"], row["origin"]) == trial.recipe
        assert row.get("test_nll_temperature", row["status"]) == runner.nll(trial)


def test_a_stored_comparison_is_reported_without_its_search(tmp_path, monkeypatch):
    MadeUp().compare(study := tmp_path / "study", **WHOLE)
    written = {name: (study / name).read_bytes() for name in ("report.md", "results.csv", "verdicts.csv")}
    for name in written:
        (study / name).unlink()
    for module in (search, tuning):
        monkeypatch.setattr(module, "next_trials", Mock(side_effect=AssertionError))
    report(study)
    assert {name: (study / name).read_bytes() for name in written} == written
    assert b"beats" in written["verdicts.csv"]


def test_shards_and_a_kill_end_as_one_command_does(tmp_path):
    configs, study = grid(**SMALL, alpha=[2, 4]), tmp_path / "parts"
    whole, runner = MadeUp().compare(tmp_path / "whole", {"alpha": [2, 4]}), MadeUp(events={2: kill})

    def run_shard(index):
        compare(
            configs, study, controls=["cross-entropy"], confirm=2, trials=3, shard=(index, 3), runner=runner
        )

    with pytest.raises(KeyboardInterrupt):
        run_shard(1)
    assert "No verdict" in report(study).read_text(encoding="utf-8")
    with next(study.glob("trials/*/rows.jsonl")).open("a") as file:
        file.write('{"trial": "cut sh')
    for index in (1, 2, 3, 1):
        run_shard(index)
    assert_same_tables(read_tables(study), whole)
    assert len(runner.trials) == len(whole[0])


def test_a_trial_out_of_memory_decides_nothing_and_is_tried_again(tmp_path):
    results, verdicts = MadeUp(lambda _: "out of memory").compare(tmp_path / "study")
    assert set(results["status"]) == {"out of memory"} and set(verdicts["verdict"]) == {"failed"}
    assert verdicts["note"].str.contains("by memory").all()
    assert_same_tables(MadeUp().compare(tmp_path / "study"), MadeUp().compare(tmp_path / "clean"))


def test_a_retry_that_takes_another_way_leaves_no_row_of_the_first(tmp_path):
    MadeUp(lambda _: "out of memory").compare(tmp_path / "study", trials=30)
    retried, clean = (MadeUp().compare(tmp_path / name, trials=30) for name in ("study", "clean"))
    assert_same_tables(retried, clean)


@pytest.mark.parametrize("overwritten_after", [0, 14], ids=["at the earlier data set", "at its own"])
def test_scores_are_stored_under_the_data_that_they_came_from(tmp_path, overwritten_after):
    def write_table(offset):
        inputs = offset + np.random.default_rng(0).random((90, 2))
        pd.DataFrame(inputs, columns=["a", "b"]).assign(label=["up", "down"] * 45).to_csv(path, index=False)

    def nll(trial):
        assert trial.recipe.fingerprint == trial.problem.fingerprint
        return by_alpha(trial) + float(trial.problem.dataset.train.inputs.mean()) / 100

    path = tmp_path / "table.csv"
    settings, runner = {"data": ["digits", str(path)]}, MadeUp(nll)
    runner.events[overwritten_after] = lambda: write_table(50)
    write_table(0)
    runner.compare(tmp_path / "study", settings)
    assert not runner.events
    write_table(0)
    assert_same_tables(
        runner.compare(tmp_path / "study", settings), runner.compare(tmp_path / "clean", settings)
    )


def test_a_kill_while_a_winner_is_trained_again_comes_after_the_verdict(tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt):
        MadeUp(winners_error=KeyboardInterrupt).compare(tmp_path, **WHOLE)
    assert "beats" in capsys.readouterr().out
    tables = read_tables(tmp_path)
    assert list(tables[1]["verdict"]) == ["beats", "beats"]
    assert_same_tables((runner := MadeUp()).compare(tmp_path, **WHOLE), tables)
    assert (len(runner.trials), len(runner.winners)) == (0, 2)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: Failed to allocate")])
def test_a_winner_that_runs_out_of_memory_stops_neither_the_verdict_nor_the_next(tmp_path, capsys, error):
    _, verdicts = (runner := MadeUp(winners_error=error)).compare(tmp_path, **WHOLE)
    assert "beats" in capsys.readouterr().out and list(verdicts["verdict"]) == ["beats", "beats"]
    assert len(runner.winners) == 2


@pytest.mark.parametrize(
    ("examples", "settings", "options", "held_out"),
    [
        (50_000, {}, {}, 5000),
        (1000, {}, {}, 240),
        (1000, {"train_size": 700}, {}, 100),
        (1000, {"validation_fraction": 0.5}, {}, 400),
        (1000, {}, {"validation_fraction": 0.1}, 80),
    ],
)
def test_how_much_is_held_out(tmp_path, examples, settings, options, held_out):
    dataset = data.from_arrays(np.random.default_rng(0).normal(size=(examples, 2)), np.arange(examples) % 2)
    results, _ = (runner := MadeUp()).compare(tmp_path, settings, dataset=dataset, trials=1, **options)
    assert {trial.problem.sizes["validation"] for trial in runner.trials} == {held_out}
    assert set(results["validation_examples"]) == {held_out}
    assert len({trial.problem.fingerprint for trial in runner.trials}) == 2


def test_a_comparison_of_format_2_is_reported_without_a_verdict_and_kept(tmp_path):
    study = shutil.copytree(HERE / "format-2", tmp_path / "study")
    stored = {path: path.read_bytes() for path in study.rglob("*.json*")}
    text = report(study).read_text(encoding="utf-8")
    assert "No verdict" in text.splitlines()[2] and "+0.28 (+0.28 to +0.28)" in text
    results, verdicts = MadeUp().compare(study)
    assert len(results) == 12 + 8 and len(verdicts) == 2
    assert all(path.read_bytes() == content for path, content in stored.items())


def test_a_killed_comparison_of_format_3_resumes(tmp_path):
    study = shutil.copytree(HERE / "format-3/killed", tmp_path / "study")
    ended = {row["trial"]: row["test_nll_temperature"] for row in stored_rows(study)}
    options = {"controls": ["dropout"], "confirm": 1, "metrics": "nll", "trials": 12}
    results, verdicts = (runner := MadeUp(lambda _: 3.0)).compare(
        study, {"model": "mlp", "width": 8}, **options
    )
    assert {(trial.recipe.head_gain, trial.recipe.fold) for trial in runner.trials} == {(0, None)}
    assert not ended.keys() & {trial.key for trial in runner.trials}
    assert len(results) == len(ended) + len(runner.trials) and len(verdicts) == 1
    scores = results.set_index("trial")["test_nll_temperature"]
    assert scores[list(ended)].to_dict() == pytest.approx(ended)


def test_a_finished_comparison_of_format_3_trains_no_trial_and_keeps_its_verdicts(tmp_path, capsys):
    study = shutil.copytree(HERE / "format-3/finished", tmp_path / "study")
    old_results, old_verdicts = read_tables(study)
    options = {"controls": ["dropout", "gce"], "metrics": "nll"}
    same = old_results.filter(regex="^(trial|method|replicate|setting|status|cut_short|test_|validation_)")
    numbers = old_verdicts.drop(columns="note")
    for _ in range(2):  # the second time, its plan has today's format
        results, verdicts = (runner := MadeUp()).compare(study, {"model": "mlp", "width": 8}, **options)
        assert not runner.trials and "keeps the rules that it began with" in capsys.readouterr().out
        pd.testing.assert_frame_equal(verdicts[numbers.columns], numbers)
        pd.testing.assert_frame_equal(results[same.columns], same)


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"validation_fraction": 0}, {}, "tuned on validation data"),
        ({"split_seed": [1, 2]}, {}, "--split-seed takes one value"),
        ({"fold": 1}, {}, "leave out --fold"),
        ({"alpha": 1}, {}, "the candidate is plain cross-entropy"),
        ({}, {"confirm": 0}, "--confirm must be"),
        ({}, {"trials": 0}, "--trials must be"),
        ({}, {"margin": -1}, "--margin must be"),
        ({}, {"margin": 0.5, "metrics": ["accuracy"]}, "50 points of accuracy, and one point is 0.01"),
        ({}, {"metrics": "auroc"}, "--metric must be"),
        ({"seed": 2**32 - 2}, {"confirm": 3}, "seed must be"),
        ({}, {"controls": ["cutout=8"]}, "--cutout must be below"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(tmp_path, settings, options, cause):
    with pytest.raises(InputError, match=cause):
        MadeUp().compare(tmp_path / "out", settings, **options)
    assert not any(tmp_path.iterdir())
