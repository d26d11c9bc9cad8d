"""What a comparison keeps of each test example, and metrics of one's own. The scores are made up."""

import functools
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.special import softmax

from mpjax import data
from mpjax.errors import InputError
from mpjax.study import read, report, trial_files
from mpjax.study.reports.gallery import Gallery
from tests.study.made_up import MadeUp, assert_same_tables, kill, with_luck

INPUTS, LABELS = np.random.default_rng(0).normal(size=(100, 2)), np.arange(100) % 2
TABLE = data.from_arrays(INPUTS, LABELS)
OWN = """
from scipy.special import softmax

def chance(logits, labels, power={}):
    return (softmax(logits, axis=1)[range(len(labels)), labels] ** power).mean()
"""


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr(Gallery, "save", Mock())


def compared(study, runner=None, **options):
    """Return the trials that were trained, and the tables."""
    runner = runner or MadeUp(with_luck)
    return runner.trials, runner.compare(study, **{"dataset": TABLE, "metrics": "nll"} | options)


def test_each_five_replicates_test_every_example_once_and_only_winners_keep_their_losses(tmp_path):
    trials, (results, verdicts) = compared(tmp_path, confirm=None, trials=2)
    tested = {trial.recipe.seed: trial.problem.dataset.test.inputs[:, 0] for trial in trials}
    for first in (0, 5):
        found = np.concatenate([tested[seed] for seed in range(first, first + 5)])
        np.testing.assert_allclose(np.sort(found), np.sort(INPUTS[:, 0]), rtol=1e-6)
    assert set(tested[0]) != set(tested[5]) and list(verdicts["replicates"]) == [10]
    kept = {path.name for path in (tmp_path / "trials/losses").iterdir()}
    assert kept == {f"{key}-nll.npz" for key in results.dropna(subset="winner")["trial"]}
    assert len(kept) == 20 and len(trials) == len(results) == 40


def test_a_fixed_test_split_gets_five_replicates(tmp_path):
    dataset = data.from_arrays(INPUTS[:70], LABELS[:70], INPUTS[70:], LABELS[70:])
    trials, (_, verdicts) = compared(tmp_path, dataset=dataset, confirm=None, trials=1)
    assert {trial.recipe.fold for trial in trials} == {None} and list(verdicts["replicates"]) == [5]
    assert read(tmp_path).judgement.scores[0].examples.index.get_level_values("unit").nunique() == 30


def test_a_groups_examples_are_one_unit_in_every_replicate(tmp_path):
    compared(
        tmp_path, dataset=data.from_arrays(INPUTS, LABELS, groups=np.arange(100) % 20), confirm=6, trials=1
    )
    tests = read(tmp_path).judgement.scores[0].examples.groupby(level="unit").size()
    assert tests.value_counts().to_dict() == {5: 16, 10: 4}


@pytest.mark.parametrize("is_lost", [True, False], ids=["lost", "cut short"])
def test_a_winner_whose_losses_are_gone_gives_no_verdict_until_it_is_trained_again(tmp_path, is_lost):
    _, before = compared(tmp_path)
    path = min((tmp_path / "trials/losses").iterdir())
    path.unlink() if is_lost else path.write_bytes(path.read_bytes()[:300])
    assert read(tmp_path).verdicts.empty and "No verdict" in report(tmp_path).read_text()
    trials, after = compared(tmp_path, MadeUp(lambda trial: trial.snapshot.touch() or with_luck(trial)))
    assert [f"{trial.key}-nll.npz" for trial in trials] == [path.name]
    assert_same_tables(after, before)
    assert not list(tmp_path.rglob("*.msgpack"))


def test_no_damaged_byte_changes_the_losses_that_are_read(tmp_path):
    (tmp_path / "trials").mkdir()
    trial_files.write_losses(tmp_path, "a.npz", {"values": np.array([0.5, 2]), "units": np.array([7, 9])})
    content = (path := tmp_path / "trials/losses/a.npz").read_bytes()
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1]) + content[index + 1 :])
        losses = trial_files.read_losses(tmp_path, "a.npz")
        assert losses is None or losses.to_dict() == {7: 0.5, 9: 2}


def test_killed_again_and_again_and_resumed_it_ends_as_an_unbroken_one(tmp_path):
    trials, unbroken = compared(tmp_path / "unbroken")
    runner = MadeUp(with_luck, events=dict.fromkeys(range(1, len(trials), 3), kill))
    while runner.events:
        with pytest.raises(KeyboardInterrupt):
            compared(tmp_path / "killed", runner)
    _, resumed = compared(tmp_path / "killed", runner)
    assert_same_tables(resumed, unbroken)
    assert len(runner.trials) == len(trials)


def test_a_metric_of_ones_own_is_trained_again_only_once_it_is_edited(tmp_path):
    def with_source(source):
        (tmp_path / "own.py").write_text(source)
        return compared(tmp_path / "study", metrics=f"{tmp_path}/own.py:chance")

    def assert_scored_at(power, trials, results):
        expected = {trial.key: np.exp(-power * with_luck(trial)[1]).mean() for trial in trials}
        assert results.set_index("trial")["test_chance_temperature"].to_dict() == pytest.approx(expected)

    trials, (results, verdicts) = with_source(OWN.format(1))
    assert_scored_at(1, trials, results)
    assert verdicts["difference"][0] > 0 and verdicts["low"][0] < verdicts["high"][0]
    assert "Higher is better" in (tmp_path / "study/report.md").read_text()

    assert not with_source("# A comment.\n" + OWN.format(1))[0]
    trials, (results, _) = with_source(OWN.format(2.5))
    assert_scored_at(2.5, trials, results)
    again, (_, restored) = with_source(OWN.format(1))
    assert not again and restored.equals(verdicts)


def test_a_metric_of_ones_own_may_point_down(tmp_path):
    def nll(logits, labels):
        return -np.log(softmax(logits, axis=1)[range(len(labels)), labels]).mean()

    nll.higher_is_better = False
    _, (_, verdicts) = compared(tmp_path, metrics=["nll", nll])
    built_in, own = verdicts.itertuples()
    assert own.metric == "own_nll" and own.difference == pytest.approx(built_in.difference)
    assert (tmp_path / "report.md").read_text().count("Lower is better") == 2


def scaled(logits, labels, factor):
    return factor * logits.mean()


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ([lambda logits, labels: logits[:, 0]], r"one finite number, not an array of shape \(500,\)"),
        ([functools.partial(scaled, factor=np.nan)], "one finite number, not nan"),
        ([lambda logits, labels: np.mean(logits.argmax(1) != labels)], "rises with worse predictions"),
        ([lambda logits, labels: None], "one finite number, not None"),
        ([lambda logits, labels: np.ptp(logits), lambda logits, labels: logits.std()], "share the name"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_before_anything_is_made(tmp_path, metrics, cause):
    with pytest.raises(InputError, match=cause):
        compared(tmp_path / "out", metrics=metrics)
    assert not any(tmp_path.iterdir())
