import re

import numpy as np
import pytest
from scipy import stats

from mpjax.study import overview, tables
from mpjax.study.comparisons import mean_difference
from mpjax.study.document import main_table
from mpjax.study.results import load
from mpjax.study.verdicts import judge
from tests.study.synthetic import own, write_run


def verdict_of(study, control=None):
    return judge(load(study).groups[0], control)


def test_the_best_control_is_chosen_on_validation_and_its_interval_is_scipys(tmp_path):
    ours, l2 = np.random.default_rng(0).normal([[0.5], [0.7]], 0.01, size=(2, 4))
    for seed in range(4):
        write_run(tmp_path / f"a{seed}", seed=seed, fitted_nll=ours[seed], **own("poly"))
        write_run(tmp_path / f"b{seed}", seed=seed, fitted_nll=0.1, accuracy=0.9)  # the best on test
        write_run(
            tmp_path / f"c{seed}", seed=seed, fitted_nll=l2[seed], fitted_validation_nll=0.1, weight_decay=1
        )
    verdict, (low, high) = verdict_of(tmp_path), stats.ttest_rel(ours, l2).confidence_interval()
    assert verdict.sentence == (
        "poly beats the best control, L2, in NLL, and cannot be told from it in accuracy: test NLL at the "
        f"fitted temperature differs by {np.mean(ours - l2):+.3f} ({low:+.3f} to {high:+.3f}) and accuracy "
        "by +0.00 (+0.00 to +0.00) points, with 95% intervals over 4 seeds."
    )
    bar = overview.draw(verdict).axes[2].containers[0].lines[2][0]
    np.testing.assert_allclose(bar.get_segments()[0][:, 0], [low, high])
    named = verdict_of(tmp_path, "cross-entropy").sentence
    assert named.startswith("poly loses to the control, cross-entropy, in NLL and in accuracy")


@pytest.mark.parametrize(("after", "vanishes"), [([0.79, 0.8, 0.81], True), ([-2.0, 0.0, 1.0], False)])
def test_a_gain_that_a_temperature_also_gives_is_called_so(tmp_path, after, vanishes):
    for seed, fitted in enumerate(after):
        write_run(tmp_path / f"a{seed}", seed=seed, nll=2.0)
        write_run(tmp_path / f"b{seed}", seed=seed, alpha=4.0, nll=1.0, fitted_nll=fitted)
    sentence = verdict_of(tmp_path).sentence
    assert sentence.startswith("α cannot be told from the control")
    assert ("over cross-entropy (-1.000) vanishes once both have a temperature" in sentence) == vanishes


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([{}, {"alpha": 2}], "One seed cannot tell α from the control, cross-entropy"),
        ([{}, {"weight_decay": 0.1}], "One seed cannot tell L2 from"),
        ([{"validated": False}, {"alpha": 2, "validated": False}], "NLL with no temperature differs"),
        ([{"alpha": 2}], "No verdict: no run of a control has finished"),
        ([{}, {"alpha": 2, "stop_after": 1}], "No verdict: only cross-entropy has finished runs"),
        ([{"stop_after": 1}], "No verdict: no run has finished"),
        ([{}, {"alpha": 2, "seed": 1}], "No verdict: α shares no finished seed"),
        (
            [{"alpha": a, "validated": False} for a in (1, 2, 4)],
            "no validation data to choose a setting of α",
        ),
        ([{"alpha": a, "seed": s} for a in (1, 2, 4) for s in (0, 1)], "these seeds also chose the settings"),
        ([{"alpha": a} for a in (1, 2, 4)], "the numbers of trials were unequal, 2 against 1"),
        ([{}, {"alpha": 2}, {"alpha": 2, "seed": 1, "stop_after": 0, "diverged": True}], "α diverged on 1"),
        ([{}, {"alpha": 2}, {"seed": 1, "stop_after": 1}], "the study is unfinished"),
    ],
)
def test_a_verdict_says_what_it_lacks(tmp_path, runs, words):
    for number, settings in enumerate(runs):
        write_run(tmp_path / str(number), **settings)
    assert words in verdict_of(tmp_path).sentence


@pytest.mark.parametrize(("best", "edge"), [(0, "epsilon 0 is the least"), (1, None), (2, None)])
def test_a_winner_is_at_the_edge_unless_a_trial_lies_beyond_it(tmp_path, best, edge):
    for epsilon in range(3):
        write_run(
            tmp_path / str(epsilon), fitted_validation_nll=abs(epsilon - best), **own("p", epsilon=epsilon)
        )
    write_run(tmp_path / "blown", stop_after=0, diverged=True, **own("p", epsilon=3))
    notes = verdict_of(tmp_path).notes
    assert [f"({edge})" in note for note in notes] == [True] * bool(edge)


@pytest.mark.parametrize(
    ("unfitted", "claim"),
    [(1, "α loses to the control, cross-entropy, in NLL"), (2, "gives no verdict"), (3, "gives no verdict")],
)
def test_a_temperature_at_its_limit_decides_nothing(tmp_path, unfitted, claim):
    for seed in range(3):
        limit = {"at_limit": True, "fitted_nll": 1e7 + seed} if seed < unfitted else {"fitted_nll": 0.5}
        write_run(tmp_path / f"a{seed}", seed=seed, nll=2.0, **limit)
        write_run(tmp_path / f"b{seed}", seed=seed, alpha=4.0)
    verdict = verdict_of(tmp_path)
    assert claim in verdict.sentence and f"NLL leaves out {unfitted} of the seeds" in verdict.sentence
    assert not re.search("e\\+0|nan", verdict.sentence + main_table(verdict).markdown())
    assert overview.draw(verdict).axes[0].get_xlim()[1] < 3


def test_rounding_never_hides_that_an_interval_excludes_zero():
    assert tables.difference(mean_difference(np.array([1.0, 1.1, 1.2]) * 1e-4), "nll").startswith(
        "+0.00011 ("
    )
