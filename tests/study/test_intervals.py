"""Intervals and each example's part in a score: against plain loops, simulations, SciPy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics

from mpjax._metrics import ACCURACY, METRICS, NLL
from mpjax.study import verdicts

NOISE = np.array([0.3, -0.1, 0.2, -0.3, -0.1])


def folds(rng, examples, replicates):
    """The examples that each replicate tests."""
    return [part for _ in range(0, replicates, 5) for part in np.split(rng.permutation(examples), 5)][
        :replicates
    ]


def fixed_split(_, examples, replicates):
    return [np.arange(examples)] * replicates


def interval(tested, differences):
    replicates = np.repeat(range(len(tested)), list(map(len, tested)))
    index = pd.MultiIndex.from_arrays([replicates, np.concatenate(tested)], names=["replicate", "unit"])
    examples = pd.Series(np.concatenate(differences), index)
    return verdicts.over_examples(pd.Series(map(np.mean, differences)), examples)


def simulated(rng, tested, of_fits, of_pairs=0.5):
    """Differences whose true mean is 0. Each example has its luck, and so have each fit and each pair."""
    of_examples = rng.exponential(size=np.max(tested) + 1) - 1
    return [of_examples[own] + rng.normal(0, of_fits) + rng.normal(0, of_pairs, len(own)) for own in tested]


def test_the_interval_of_scores_is_scipys_and_overlap_widens_it_as_nadeau_and_bengio_say():
    low, high = stats.ttest_1samp(NOISE + 1, 0).confidence_interval()
    assert verdicts.paired(NOISE + 1).ends == pytest.approx((low, high))
    assert verdicts.paired(NOISE + 1, 0.25).ends[1] - 1 == pytest.approx((high - 1) * np.sqrt(0.45 / 0.2))
    assert np.isnan(verdicts.paired([1.0]).ends).all()


@pytest.mark.parametrize("of_fits", [0, 0.5])
@pytest.mark.parametrize(
    ("design", "count", "shared"),
    [(folds, 5, 0), (folds, 10, 1 / 9), (folds, 20, 3 / 19), (fixed_split, 4, 1)],
)
def test_the_interval_over_examples_is_its_formula(design, count, shared, of_fits):
    """`shared` is the share of one replicate's test examples that another one tests too, on average."""
    rng, n = np.random.default_rng(0), 100
    tested = design(rng, n, count)
    differences = simulated(rng, tested, of_fits)

    by_example = [[] for _ in range(n)]
    for examples, values in zip(tested, differences, strict=True):
        for example, value in zip(examples, values, strict=True):
            by_example[example].append(value)
    v_examples = np.var([np.mean(values) for values in by_example], ddof=1) / n
    means = [np.mean(values) for values in differences]
    w = np.mean([np.var(values) / len(values) for values in differences])
    v_fits = max(np.var(means, ddof=1) - (1 - shared) * w, 0) / count
    variance = 1.5 * v_examples + v_fits
    freedom = variance**2 / ((1.5 * v_examples) ** 2 / (n - 1) + v_fits**2 / (count - 1))

    found = interval(tested, differences)
    assert found.ends == pytest.approx(stats.t.interval(0.95, freedom, np.mean(means), np.sqrt(variance)))
    assert found.limited_by == ("replicates" if v_fits > 1.5 * v_examples else "test examples")


@pytest.mark.parametrize(
    ("design", "count", "of_fits"), [(folds, 10, 0.05), (folds, 7, 0.5), (fixed_split, 5, 0.2)]
)
def test_it_covers_the_truth_and_finds_the_difference_that_it_calls_detectable(design, count, of_fits):
    rng = np.random.default_rng(0)
    designs = [design(rng, 200, count) for _ in range(100)]
    found = [interval(tested, simulated(rng, tested, of_fits)) for tested in designs]
    lows, highs = np.transpose([each.ends for each in found])
    # Where the fits dominate it is a t-interval, and 100 draws measure its 95% to about five points.
    assert np.mean((lows < 0) & (highs > 0)) >= (0.9 if of_fits == 0.5 else 0.95)
    # Nor is it wider than the factor of 1.5 explains.
    spread = np.std([each.mean for each in found])
    assert np.sqrt(np.mean([each.variance for each in found])) < 1.4 * spread
    assert 0.7 <= np.mean(lows + np.mean([each.detectable(0) for each in found]) > 0) < 0.95


def test_copies_count_once():
    rng = np.random.default_rng(0)
    tested = folds(rng, 50, 10)
    differences = simulated(rng, tested, of_fits=0.5)
    copied = [np.tile(values, 4) for values in differences]
    alone = interval(tested, differences)
    assert interval([np.tile(units, 4) for units in tested], copied).ends == pytest.approx(alone.ends)
    apart = [np.concatenate([units + 50 * copy for copy in range(4)]) for units in tested]
    assert interval(apart, copied).variance < alone.variance


def test_two_examples_of_60_on_a_fixed_split_decide_nothing():
    gains = np.arange(60) < 2
    assert verdicts.decide(verdicts.paired([gains.mean()] * 5), 1 / 60, ACCURACY) == "beats"
    found = interval(fixed_split(None, 60, 5), [gains.astype(float)] * 5)
    assert verdicts.decide(found, 1 / 60, ACCURACY) == "undecided" and found.limited_by == "test examples"


@pytest.mark.parametrize(
    ("tested", "differences", "verdict"),
    [
        ([[0, 1], [0, 1]], [[0.0, 0.0], [0.0, 0.0]], "equivalent"),
        ([[0, 1]], [[1.0, 1.0]], "undecided"),
        ([[0, 0], [0, 0]], [[1.0, 1.0], [1.0, 1.0]], "undecided"),
    ],
    ids=["no difference at all", "one replicate", "one unit"],
)
def test_where_nothing_varies(tested, differences, verdict):
    assert verdicts.decide(interval(tested, differences), 0.01, NLL) == verdict


@pytest.fixture(scope="module")
def predictions():
    """Uneven classes, of which the last never occurs and is never predicted."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, size=400, p=[0.6, 0.3, 0.1])
    return rng.normal(size=(400, 4)) + np.eye(4)[labels] - [0, 0, 0, 20], labels


def test_the_scores_and_each_examples_part_are_scikit_learns(predictions):
    logits, labels = predictions
    guesses, probabilities = logits.argmax(1), special.softmax(logits, axis=1)
    expected = {
        "accuracy": metrics.accuracy_score(labels, guesses),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, guesses),
        "macro_f1": metrics.f1_score(labels, guesses, average="macro"),
        "nll": metrics.log_loss(labels, probabilities, labels=range(4)),
        "brier": 4 * metrics.mean_squared_error(np.eye(4)[labels], probabilities),
    }
    for name, score in expected.items():
        assert METRICS[name].function(logits, labels) == pytest.approx(score), name
        assert METRICS[name].by_example(logits, labels, np.arange(400))["values"].mean() == pytest.approx(
            score
        )
    for row in range(3):
        one = metrics.log_loss(labels[[row]], probabilities[[row]], labels=range(4))
        assert NLL.terms(logits, labels)[row] == pytest.approx(one)


def test_macro_f1_counts_a_class_that_is_only_predicted():
    labels, guesses = np.array([0, 0, 1, 1]), np.array([0, 2, 1, 1])
    expected = metrics.f1_score(labels, guesses, average="macro")
    assert METRICS["macro_f1"].function(np.eye(4)[guesses], labels) == pytest.approx(expected)


def test_the_jackknife_of_a_mean_has_about_the_means_own_variance(predictions):
    def variance(metric):
        parts = metric.by_example(*predictions, np.arange(400))
        return interval([parts["units"]] * 2, [parts["values"]] * 2).variance

    assert variance(NLL) == pytest.approx(1.5 * stats.sem(NLL.terms(*predictions)) ** 2)
    assert variance(NLL._replace(terms=None)) == pytest.approx(variance(NLL), rel=0.35)


def test_a_unit_is_in_the_same_block_in_every_test_split(predictions):
    logits, labels = predictions
    units = np.arange(400) // 2
    whole, half = (METRICS["macro_f1"].by_example(logits[:n], labels[:n], units[:n]) for n in (400, 101))
    assert (whole["units"][::2] == whole["units"][1::2]).all() and (
        half["units"] == whole["units"][:101]
    ).all()
