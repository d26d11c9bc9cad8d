"""Winners, intervals and verdicts, from tables whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mpjax.study import verdicts
from mpjax.study.reports import sentences

NOISE = np.array([0.3, -0.1, 0.2, -0.3, -0.1])


def trials(method, nll, *, accuracy=0.8, validation=1.0, **columns):
    """One trial in each of five replicates."""
    usual = {"data": "digits", "status": "finished", "learning_rate": 0.1, "cut_short": ""}
    return pd.DataFrame(
        usual
        | {"replicate": range(5), "method": method, "role": "candidate" if method == "ours" else "control"}
        | {"overlap": 0.25, "test_examples": 200, "test_nll_temperature": nll}
        | {"test_accuracy_temperature": accuracy, "validation_accuracy_temperature": 0.8}
        | {"validation_nll_temperature": validation}
        | columns
    )


def judged(*parts, metric="nll", margin=None):
    table = pd.concat(parts, ignore_index=True)
    table = table.assign(metrics=[[metric]] * len(table), kind="trial", purpose="scores", data_name="digits")
    found = verdicts.judge(table, margin)
    return found.set_index("control"), next(sentences.verdicts(table, found))


def test_the_interval_is_scipys_and_overlap_widens_it_as_nadeau_and_bengio_say():
    low, high = stats.ttest_1samp(NOISE + 1, 0).confidence_interval()
    assert verdicts.paired(NOISE + 1) == pytest.approx((1, low, high))
    assert verdicts.paired(NOISE + 1, 0.25).high - 1 == pytest.approx((high - 1) * np.sqrt(0.45 / 0.2))
    assert np.isnan(verdicts.paired([1.0]).low)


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
    found, _ = judged(trials("ours", nll), trials("L2", 1.0), margin=margin)
    assert found.loc["L2", "verdict"] == verdict
    assert found.loc["L2", "difference"] == pytest.approx(np.mean(nll) - 1)


@pytest.mark.parametrize(("gain", "verdict"), [(0.004, "equivalent"), (0.01, "beats"), (-0.01, "loses")])
def test_in_accuracy_higher_is_better_and_one_example_is_too_little(gain, verdict):
    found, _ = judged(trials("ours", 1, accuracy=0.8 + gain), trials("L2", 1), metric="accuracy")
    assert found.loc["L2", "verdict"] == verdict


def test_exactly_one_examples_worth_does_not_exceed_the_margin():
    for right in range(100, 200):
        difference = verdicts.paired([(right + 1) / 200 - right / 200] * 5)
        assert verdicts.decide(difference, 1 / 200, "accuracy") == "equivalent"


def test_each_metric_chooses_on_validation_data_and_ties_go_to_the_nll():
    def trial(step_size, nll, accuracy):
        return trials(
            "ours", -nll, validation=nll, learning_rate=step_size, validation_accuracy_temperature=accuracy
        )

    table = pd.concat([trial(1, 0.5, 0.7), trial(2, 0.7, 0.9), trial(3, 0.6, 0.9)], ignore_index=True)
    assert [set(verdicts.winners(table, each)["learning_rate"]) for each in ("nll", "accuracy")] == [{1}, {3}]


def test_a_network_that_has_learnt_nothing_does_not_win_by_its_ece():
    scores = [(2.3, 0.001), (0.5, 0.05), (0.52, 0.03)]
    table = pd.concat(
        [trials("ours", 1, validation=nll, validation_ece_temperature=ece) for nll, ece in scores],
        ignore_index=True,
    )
    assert set(verdicts.winners(table, "ece")["validation_ece_temperature"]) == {0.03}


def test_the_sentence_says_beats_only_of_every_control():
    ours, weak = trials("ours", 0.9), trials("weak", 1.0, validation=0.5)
    assert "ours beats every control in NLL" in judged(ours, weak, trials("L2", 1.2))[1]
    sentence = judged(ours, weak, trials("L2", 0.9 + NOISE))[1]
    assert "beats" not in sentence and "the best control, weak" in sentence and "L2" in sentence
    assert "it loses to L2" in judged(ours, weak, trials("L2", 0.8))[1]
    assert "loses to the best control, L2" in judged(ours, weak, trials("L2", 0.8, validation=0.4))[1]


@pytest.mark.parametrize(
    ("nll", "cut", "verdict"), [(0.5, "L2", "undecided"), (0.5, "ours", "beats"), (2, "ours", "undecided")]
)
def test_nothing_is_ahead_of_a_method_whose_search_was_cut_short(nll, cut, verdict):
    marks = {cut: ["", "", "accuracy nll", "", ""]}
    found, _ = judged(
        trials("ours", nll, cut_short=marks.get("ours", "")), trials("L2", 1, cut_short=marks.get("L2", ""))
    )
    assert found.loc["L2", "verdict"] == verdict


def test_a_replicate_that_failed_is_not_left_out():
    found, sentence = judged(trials("ours", 0.5, status=["diverged", *["finished"] * 4]), trials("L2", 1))
    assert found.loc["L2", "verdict"] == "undecided" and "every trial of ours failed" in sentence


@pytest.mark.parametrize("statuses", [("finished", "unfinished"), ("diverged", "diverged")])
def test_no_verdict(statuses):
    found, sentence = judged(trials("ours", 0.5, status=statuses[0]), trials("L2", 1, status=statuses[1]))
    assert found.empty and sentence.startswith("No verdict")
