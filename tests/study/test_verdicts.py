"""Winners, verdicts and their sentences, from tables whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mpjax._metrics import ACCURACY, METRICS, NLL, Metric
from mpjax.study import verdicts
from mpjax.study.reports import sentences, tables
from mpjax.study.verdicts import Scores
from mpjax.study.winners import winners

NOISE = np.array([0.3, -0.1, 0.2, -0.3, -0.1])


def scores(means, metric=NLL, data="digits", condition="", best=None, **fields):
    """Five replicates of each method. The first is the candidate, and validation data favours `best`."""
    frame = pd.DataFrame(means, range(5), dtype=float)
    validation = pd.DataFrame({name: 0 if name == best else metric.sign for name in frame}, range(5))
    fields = {"overlap": 0.25, "test_examples": 200, "validation": validation} | fields
    return Scores(data, condition, metric, [frame.columns[0]], frame, **fields)


def judged(means, margin=None, **options):
    found = verdicts.judge([scores(means, **options)], margin)
    return found.verdicts.set_index("control"), next(sentences.verdicts(found))


@pytest.mark.parametrize(
    ("nll", "margin", "verdict"),
    [
        (0.9 + NOISE / 100, None, "beats"),
        (1.1 + NOISE / 100, None, "loses"),
        (1 - 2e-8, None, "equivalent"),
        (0.995 + NOISE / 1000, None, "equivalent"),
        (0.991 + NOISE / 100, None, "undecided"),
        (0.9 + NOISE, None, "undecided"),
        (0.9 + NOISE / 100, 0.2, "equivalent"),
        (0.995 + NOISE / 1000, 0, "beats"),
    ],
)
def test_the_four_verdicts(nll, margin, verdict):
    found, sentence = judged({"ours": nll, "L2": 1.0}, margin)
    assert found.loc["L2", "verdict"] == verdict
    assert found.loc["L2", "difference"] == pytest.approx(np.mean(nll) - 1)
    assert ("would be found four times in five" in sentence) == (verdict == "undecided")


@pytest.mark.parametrize(("gain", "verdict"), [(0.004, "equivalent"), (0.01, "beats"), (-0.01, "loses")])
def test_in_accuracy_higher_is_better_and_one_example_is_too_little(gain, verdict):
    found, _ = judged({"ours": 0.8 + gain, "L2": 0.8}, metric=ACCURACY)
    assert found.loc["L2", "verdict"] == verdict


def test_exactly_one_examples_worth_does_not_exceed_the_margin():
    for right in range(100, 200):
        difference = verdicts.paired([(right + 1) / 200 - right / 200] * 5)
        assert verdicts.decide(difference, 1 / 200, ACCURACY) == "equivalent"


def trials(**columns):
    """The same trials in each of five replicates."""
    named = {x if x == "learning_rate" else f"validation_{x}_temperature": y for x, y in columns.items()}
    one = pd.DataFrame({"method": "ours", "status": "finished", "learning_rate": 0.1} | named)
    one["test_nll_temperature"] = -one["validation_nll_temperature"]
    return pd.concat([one.assign(replicate=number) for number in range(5)], ignore_index=True)


def test_each_metric_chooses_on_validation_data_and_ties_go_to_the_nll():
    table = trials(learning_rate=[1, 2, 3], nll=[0.5, 0.7, 0.6], accuracy=[0.7, 0.9, 0.9])
    assert [list(winners(table, each)["learning_rate"]) for each in (NLL, ACCURACY)] == [[1] * 5, [3] * 5]


def test_a_network_that_has_learnt_nothing_does_not_win_by_its_ece():
    table = trials(nll=[2.3, 0.5, 0.52], ece=[0.001, 0.05, 0.03])
    assert set(winners(table, METRICS["ece"])["validation_ece_temperature"]) == {0.03}


def test_the_sentence_says_beats_only_of_every_control():
    def sentence(nll, best="weak"):
        return judged({"ours": 0.9, "weak": 1.0, "L2": nll}, best=best)[1]

    assert "ours beats every control in NLL" in sentence(1.2)
    assert "ours beats the best control, weak, but not L2, in NLL" in sentence(0.9 + NOISE)
    assert "it loses to L2" in sentence(0.8)
    assert "loses to the best control, L2" in sentence(0.8, best="L2")


@pytest.mark.parametrize(
    ("nll", "cut", "verdict", "claim"),
    [
        (0.5, "L2", "undecided", "is ahead of L2 in NLL, but a search was cut short"),
        (0.5, "ours", "beats", "beats L2"),
        (2, "ours", "undecided", "is behind L2 in NLL, but a search was cut short"),
    ],
)
def test_nothing_beats_a_method_whose_search_was_cut_short(nll, cut, verdict, claim):
    found, sentence = judged({"ours": nll, "L2": 1}, cut_short={cut})
    assert found.loc["L2", "verdict"] == verdict and claim in sentence and "needs more" not in sentence


@pytest.mark.parametrize(
    ("failing", "verdict", "claim"),
    [("ours", "failed", "ours failed to train"), ("L2", "undecided", "cannot be judged against L2")],
)
def test_a_replicate_that_failed_is_not_left_out(failing, verdict, claim):
    found, sentence = judged({"ours": 0.5, "L2": 1} | {failing: [np.nan, 0.7, 0.7, 0.7, 0.7]})
    assert found.loc["L2", "verdict"] == verdict and claim in sentence.partition(":")[0]


@pytest.mark.parametrize(
    ("ours", "mark"), [(0.5, "△"), (1.1, "▽"), (1.0, "≈"), (np.nan, "×"), (1 + NOISE, ""), (0.9, "△")]
)
def test_a_papers_table_marks_the_candidates_row_and_explains_its_marks(ours, mark):
    found = verdicts.judge([scores({"ours": ours, "L2": 1.0, "dropout": 1.2}, best="L2")])
    (table,) = tables.for_a_paper(found, "")
    assert [(name, cell.mark) for name, cell in table.rows] == [("L2", ""), ("dropout", ""), ("ours", mark)]
    assert {each for each in "△▽≈×" if each in table.note} == {"△", "▽", *mark}
    assert ("ours failed to train in some replicate" in table.note) == (mark == "×")


@pytest.mark.parametrize(
    ("metric", "whole", "basis"),
    [
        (NLL, 0, "NLL"),
        (ACCURACY, 1, "error"),
        (Metric("own", "own", higher_is_better=True), 1, "error"),
    ],
)
def test_across_data_sets_the_interval_is_scipys_on_relative_differences(metric, whole, basis):
    rng = np.random.default_rng(0)
    losses, gains = rng.uniform(0.05, 0.5, (4, 2)), rng.normal(0.1, 0.02, (4, 2))  # data sets by conditions
    found = verdicts.judge(
        [
            scores(
                {"ours": abs(whole - loss * (1 - gains[at])) + NOISE / 100, "L2": abs(whole - loss)},
                metric,
                *map(str, at),
            )
            for at, loss in np.ndenumerate(losses)
        ]
    )
    relative = -metric.sign * (2 * gains / (2 - gains)).mean(axis=1)
    (overall,) = found.overall.itertuples()
    assert overall.difference == pytest.approx(relative.mean())
    assert (overall.low, overall.high) == pytest.approx(stats.ttest_1samp(relative, 0).confidence_interval())
    assert (overall.verdict, overall.wins, overall.losses, overall.data_sets) == ("beats", 4, 0, 4)
    sentence = next(sentences.verdicts(found))
    assert sentence.startswith("Over 4 data sets, ours beats L2") and f"their mean {basis}," in sentence


def test_methods_that_trade_places_tie_overall_whichever_is_the_candidate():
    pairs = [{"ours": 0.99, "L2": 0.96}, {"ours": 0.96, "L2": 0.99}] * 10
    found = verdicts.judge([scores(means, ACCURACY, str(number)) for number, means in enumerate(pairs)])
    assert found.overall["difference"][0] == pytest.approx(0)


def test_data_sets_that_agree_by_chance_do_not_narrow_the_overall_interval():
    index = pd.MultiIndex.from_product([range(5), range(20)], names=["replicate", "unit"])
    examples = pd.DataFrame({"ours": 0.97 + np.resize([-0.5, 0.5], 100), "L2": 1.0}, index)
    alike = [scores({"ours": 0.97, "L2": 1.0}, data=name) for name in "abc"]
    assert verdicts.judge(alike).overall["verdict"][0] == "beats"
    noisy = [each._replace(examples=examples) for each in alike]
    assert verdicts.judge(noisy).overall["verdict"][0] == "undecided"


def test_two_data_sets_are_too_few_in_any_number_of_conditions():
    means = {"ours": 0.5, "L2": 1}
    assert verdicts.judge([scores(means, NLL, data, x) for data in "ab" for x in "xyz"]).overall.empty


@pytest.mark.parametrize(
    ("means", "fields", "verdict"),
    [
        ({"ours": np.nan}, {}, "failed"),
        ({"L2": np.nan}, {}, "undecided"),
        ({}, {"cut_short": {"L2"}}, "undecided"),
    ],
)
def test_trouble_on_one_data_set_is_not_left_out_of_the_verdict_across_them(means, fields, verdict):
    usual = {"ours": 0.5, "L2": 1}
    found = verdicts.judge([scores(usual | means, **fields), *(scores(usual, data=name) for name in "abc")])
    assert list(found.overall["verdict"]) == [verdict] and "nan" not in next(sentences.verdicts(found))
