"""What holds for every distribution. Rows have four states and float64, so each function compiles once."""

import jax
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import entr, log_softmax, logsumexp, softmax

import mpjax
from mpjax.losses import intersection_loss, intersection_loss_with_integer_labels

pytestmark = pytest.mark.optimized

K, INF, ROUNDING = 4, np.inf, 1e-11
rows = st.tuples(*[st.floats(-20, 20, allow_subnormal=False)] * K).map(np.array)
alphas = st.floats(0.05, 50)
states = st.integers(0, K - 1)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


@pytest.fixture(scope="module", autouse=True)
def float64():
    with jax.enable_x64():
        yield


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-9, atol=ROUNDING, equal_nan=False)


def log_soft(z, alpha, p):
    return float(mpjax.log_soft_probability(z, alpha, prior_logits=p))


def log_bound(z, p):
    return float(mpjax.log_max_probability(z, prior_logits=p))


@seeded
@given(rows, rows, alphas)
def test_the_soft_bound_lies_within_a_known_factor_below_the_bound(z, p, alpha):
    bound = log_bound(z, p)
    assert bound - np.log(K) / alpha - ROUNDING <= log_soft(z, alpha, p) <= bound + ROUNDING <= 2 * ROUNDING


@seeded
@given(rows, rows, alphas, alphas)
def test_the_soft_bound_rises_with_alpha_to_the_bound(z, p, alpha, increase):
    assert log_soft(z, alpha, p) <= log_soft(z, alpha + increase, p) + ROUNDING
    close(log_soft(z, INF, p), log_bound(z, p))


derivative_in_alpha = jax.jit(jax.grad(mpjax.log_soft_probability, argnums=1))


@seeded
@given(rows, rows, alphas)
def test_the_derivative_in_alpha_is_the_skeletons_entropy_over_alpha_squared(z, p, alpha):
    entropy = entr(np.asarray(mpjax.skeleton(z, alpha, prior_logits=p))).sum()
    close(derivative_in_alpha(z, alpha, prior_logits=p), entropy / alpha**2)


@seeded
@given(rows, rows)
def test_the_bound_is_the_renyi_divergence_of_infinite_order(z, p):
    order = 1e12
    divergence = logsumexp(order * log_softmax(z) + (1 - order) * log_softmax(p)) / (order - 1)
    assert -log_bound(z, p) == pytest.approx(divergence, abs=1e-9)


@seeded
@given(rows, rows, alphas | st.just(INF))
def test_refining_a_variable_never_raises_a_bound(z, p, alpha):
    def merged(row):
        return np.array([logsumexp(row[:2]), -INF, *row[2:]])

    assert log_soft(z, alpha, p) <= log_soft(merged(z), alpha, merged(p)) + ROUNDING


@seeded
@given(states, rows, alphas | st.just(INF))
def test_an_exact_observation_has_its_prior_probability(state, p, alpha):
    close(log_soft(np.where(np.arange(K) == state, 0, -INF), alpha, p), log_softmax(p)[state])


@seeded
@given(rows, rows, rows, alphas)
def test_the_likelihood_is_a_probability_and_exceeds_the_intersection(z, r, p, alpha):
    likelihood = float(mpjax.log_likelihood(z, r, prior_logits=p))
    assert float(mpjax.log_intersection(z, r, alpha, prior_logits=p)) - ROUNDING <= likelihood <= ROUNDING


@seeded
@given(rows, rows, rows, alphas, st.tuples(*[st.floats(-100, 100)] * 3))
def test_a_shift_of_any_logits_changes_nothing(z, r, p, alpha, shifts):
    for function in (mpjax.log_intersection, mpjax.log_subset_intersection, mpjax.intersection_gradient):
        shifted = function(z + shifts[0], r + shifts[1], alpha, prior_logits=p + shifts[2])
        close(shifted, function(z, r, alpha, prior_logits=p))


@seeded
@given(rows, states)
def test_the_loss_at_alpha_one_is_optax_cross_entropy(z, y):
    expected = jax.jit(optax.softmax_cross_entropy_with_integer_labels)(z, np.array(y))
    close(intersection_loss_with_integer_labels(z, y, 1), expected)
    close(intersection_loss(z, np.eye(K)[y], 1), expected)


@seeded
@given(rows, states, rows, alphas)
def test_the_loss_is_tempered_cross_entropy_and_ends_as_the_perceptron_loss(z, y, p, alpha):
    scores = z - log_softmax(p)
    for value, expected in (alpha, -log_softmax(alpha * scores)[y] / alpha), (INF, scores.max() - scores[y]):
        close(intersection_loss_with_integer_labels(z, y, value, prior_logits=p), expected)
        close(intersection_loss(z, np.eye(K)[y], value, prior_logits=p), expected)


@seeded
@given(rows, rows, rows, alphas)
def test_the_loss_is_minus_the_log_probability_of_the_model_given_the_oracle(z, r, p, alpha):
    expected = log_bound(r, p) - float(mpjax.log_intersection(z, r, alpha, prior_logits=p))
    close(intersection_loss(z, softmax(r), alpha, prior_logits=p), expected)


@seeded
@given(rows, rows)
def test_the_prior_on_a_set_of_classes_is_the_label_one_of_these(z, p):
    chosen = np.array([1, 0, 1, 0])
    labels = chosen * softmax(p) / (chosen @ softmax(p))
    likelihood = mpjax.log_likelihood(z, np.where(chosen, p, -INF), prior_logits=p)
    close(likelihood, logsumexp(log_softmax(z), b=chosen))
    expected = -likelihood - log_soft(z, 2, p) + logsumexp(log_softmax(p), b=chosen)
    close(intersection_loss(z, labels, 2, prior_logits=p), expected)
