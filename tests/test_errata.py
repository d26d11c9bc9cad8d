"""One test for each entry of docs/errata.md: the printed form fails, and the corrected one holds."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import entr, logsumexp, softmax

import mpjax
from tests.reference import P, Q, R

K, ALPHA, INF = 3, 2.0, np.inf
# q(y | x) for N = 2 images.
PREDICTIONS = np.array([[0.8, 0.15, 0.05], [0.3, 0.3, 0.4]])
N = len(PREDICTIONS)
# Every distribution on three states in steps of 1/60, vertices included.
SIMPLEX = np.array([(a, b, 60 - a - b) for a in range(61) for b in range(61 - a)]) / 60


def log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def approx(expected):
    return pytest.approx(expected, abs=2e-6)


def best_intersection(oracle, alpha, prior):
    values = np.asarray(mpjax.log_intersection(log(SIMPLEX), log(oracle), alpha, prior_logits=log(prior)))
    (best,) = SIMPLEX[values > values.max() - 1e-6]
    return best


def log_soft_probability_of_sequences(weights):
    """log P_α of N observations with these independent weights, listing every joint state."""
    joint = [np.prod(states) for states in itertools.product(*weights)]
    return float(mpjax.log_soft_probability(np.log(joint), ALPHA))


def test_eq_18_constant_is_minus_log_k():
    variable = -np.log(np.sum(Q**ALPHA)) / ALPHA
    constant = float(mpjax.log_soft_probability(np.log(Q), ALPHA)) - variable
    assert constant == approx(-np.log(K))
    assert variable + np.log(K) / ALPHA > 0  # as printed, a probability above 1


def test_eq_94_constant_is_minus_n_log_k():
    variable = -np.log(np.sum(PREDICTIONS**ALPHA, axis=1)).sum() / ALPHA
    assert log_soft_probability_of_sequences(PREDICTIONS) == approx(variable - N * np.log(K))
    assert variable + N * np.log(K) > 0


def test_eq_94_follows_only_with_the_inputs_fixed():
    # In Eq. 93 every observation ranges over all pairs (image, label).
    eq_93 = log_soft_probability_of_sequences([PREDICTIONS.ravel() / N] * N)
    assert eq_93 == approx(-N / ALPHA * np.log(np.sum(PREDICTIONS**ALPHA)) - N * np.log(K))
    # Nor is the gap to Eq. 94 a constant: it moves with the predictions.
    same = [PREDICTIONS[0]] * N
    gap_for_equal_rows = log_soft_probability_of_sequences([np.ravel(same) / N] * N)
    gap_for_equal_rows -= log_soft_probability_of_sequences(same)
    assert abs(eq_93 - log_soft_probability_of_sequences(PREDICTIONS) - gap_for_equal_rows) > 0.05


def test_eq_96_needs_the_alpha_th_root():
    z = np.array([1.0, 2.0, 3.0])
    q = softmax(z)
    eq_95 = np.log(q) - np.log(np.sum(q**ALPHA)) / ALPHA
    output = np.asarray(mpjax.log_hypernormalize(z, ALPHA))
    assert output == approx(eq_95)
    assert np.exp(output).sum() > 1.39
    # Lowering every logit lowers the printed loss without end.
    printed = [logsumexp(ALPHA * (z - shift)) - (z - shift)[0] for shift in (0, 10, 1000)]
    assert np.diff(printed) == approx([-10, -990])


def test_eqs_57_and_61_need_the_ratio_to_the_prior():
    values = np.asarray(mpjax.log_likelihood(log(SIMPLEX), np.log(R), prior_logits=np.log(P)))
    assert np.argmax(R / P) != np.argmax(R)
    assert SIMPLEX[values.argmax()] == approx(np.eye(K)[np.argmax(R / P)])
    # With ≠, the states allowed any mass are exactly those that lose.
    assert values[SIMPLEX[:, np.argmax(R / P)] == 0].max() < values.max() - 0.5


def test_alpha_two_returns_the_oracle_only_under_a_uniform_prior():
    assert best_intersection(R, 2, np.ones(K)) == approx(R)
    skewed = best_intersection(R, 2, P)
    assert skewed == pytest.approx(P * R / (P @ R), abs=1 / 60)
    assert np.abs(skewed - R).max() > 0.15


def test_a_one_hot_oracle_has_a_one_hot_optimum():
    for alpha in (0.5, 1, 2):
        assert best_intersection([0, 1, 0], alpha, P) == approx([0, 1, 0])
    # For larger α the objective is flat to rounding near the vertex, but still climbs towards it.
    gradient = mpjax.intersection_gradient(np.log([0.1, 0.8, 0.1]), [-INF, 0, -INF], 32)
    assert (np.asarray(gradient)[[0, 2]] < 0).all()


def test_the_optimum_stays_unique_at_infinite_alpha():
    assert best_intersection(R, INF, P) == approx(P)


def test_note_eq_3_multiplies_by_the_density_of_x():
    # One θ sets both P(x = 1) and P(y = 1 | x), so the density of x cannot be dropped.
    theta = np.linspace(0.01, 0.99, 99)
    x, y = np.array([1, 1, 1, 0]), np.array([1, 0, 0, 0])

    def bernoulli(values, chance=theta):
        return np.where(np.array(values)[:, None], chance, 1 - chance)

    assert sum(bernoulli([b]) * bernoulli([a]) for a in (0, 1) for b in (0, 1))[0] == approx(1)
    assert (sum(bernoulli([b]) / bernoulli([a]) for a in (0, 1) for b in (0, 1)) >= 4).all()
    logits = np.broadcast_to(np.log([1 - theta, theta]).T, (len(y), len(theta), 2))
    labels = np.broadcast_to(y[:, None], logits.shape[:2])
    conditional = np.exp(mpjax.conditional.log_likelihood(lambda logits, _: logits, logits, None, labels))
    for density, estimate in (1, 0.25), (bernoulli(x, 0.7), 0.25), (bernoulli(x), 0.5):
        assert theta[np.prod(conditional * density, axis=0).argmax()] == approx(estimate)
    # Dividing rewards a θ under which the x that were seen are impossible.
    assert np.prod(conditional / bernoulli(x), axis=0).argmax() == 0


def test_note_eq_6_is_minus_a_cross_entropy_and_then_minus_an_entropy():
    z, label = np.log(Q), np.eye(K)[0]
    assert label @ np.log(Q) == approx(-float(mpjax.losses.intersection_loss(z, label, 1)))
    assert Q @ np.log(Q) == approx(-entr(Q).sum())
    # Minimised as printed, the first line abandons the label and the second ends at a uniform guess.
    assert SIMPLEX[np.argmin(log(SIMPLEX)[:, 0])][0] == 0
    assert SIMPLEX[np.argmin(-entr(SIMPLEX).sum(axis=1))] == approx(np.ones(K) / K)


def test_the_errata_page_names_exactly_these_tests():
    page = (Path(__file__).parents[1] / "docs" / "errata.md").read_text(encoding="utf-8")
    tests = {name for name in globals() if name.startswith("test_") and "errata" not in name}
    assert set(re.findall(r"`(test_\w+)`", page)) == tests
