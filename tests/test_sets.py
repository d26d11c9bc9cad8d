"""The set objectives and R_α on a seeded batch of random rows, whose first is the worked example."""

import functools

import jax
import numpy as np
import pytest
from scipy.special import softmax

import mpjax
from mpjax import renyi, sets
from tests.reference import P, Q, R

RNG = np.random.default_rng(0)
ROWS = 200
PRIOR, MODEL, ORACLE = (np.r_[[np.log(row)], RNG.normal(0, 1.5, (ROWS - 1, 3))] for row in (P, Q, R))
ALPHAS = np.r_[2, RNG.choice([0.1, 0.5, 1, 1.5, 2, 10, np.inf], ROWS - 1)]


@pytest.fixture(scope="module", autouse=True)
def float64():
    with jax.enable_x64():
        yield


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12)


def log_renyi(logits, alpha=ALPHAS, prior=PRIOR):
    return np.asarray(mpjax.log_renyi_probability(logits, alpha, prior_logits=prior))


def difference(logits, coupling, oracle=ORACLE, alpha=ALPHAS, prior=PRIOR):
    return np.asarray(
        mpjax.symmetric_difference(logits, oracle, alpha, prior_logits=prior, coupling=coupling)
    )


def test_worked_values():
    assert difference(MODEL, "independent")[0] == pytest.approx(0.4815193, abs=1e-7)
    assert difference(MODEL, "nested")[0] == pytest.approx(0.2887773, abs=1e-7)
    assert np.exp(log_renyi(MODEL)[0]) == pytest.approx(0.856444, abs=1e-6)
    features = np.broadcast_to([1.0, 2, 3], MODEL.shape)
    assert -log_renyi(features, prior=0 * PRIOR)[0] == pytest.approx(0.2131660, abs=1e-7)


def test_the_nested_difference_is_the_smaller_and_is_zero_only_at_the_oracle():
    nested = difference(MODEL, "nested")
    assert (nested > 0).all() and (nested <= difference(MODEL, "independent") + 1e-12).all()
    assert (abs(difference(ORACLE, "nested")) < 1e-14).all() and (difference(ORACLE, "independent") > 0).all()


def test_the_oracle_is_a_stationary_point_of_the_nested_difference():
    nested = functools.partial(mpjax.symmetric_difference, prior_logits=PRIOR[0], coupling="nested")
    close(jax.jit(jax.grad(nested))(ORACLE[0], ORACLE[0], 2.0), 0)


def test_the_independent_difference_is_least_at_a_vertex():
    grid = np.r_[np.eye(3)[:1], np.random.default_rng(1).dirichlet(np.full(3, 0.5), ROWS - 1)]
    with np.errstate(divide="ignore"):
        logits, oracle = np.log(grid), np.broadcast_to(np.log([0.6, 0.3, 0.1]), grid.shape)
    assert difference(logits, "independent", oracle, np.full(ROWS, 2.0), 0 * PRIOR).argmin() == 0


def test_one_class_is_the_whole_space_for_every_alpha():
    def objectives(alpha):
        functions = (sets.union, sets.symmetric_difference, sets.jaccard)
        return [f([7.0], [-3.0], alpha, coupling=c) for c in ("independent", "nested") for f in functions]

    np.testing.assert_array_equal(np.transpose(jax.jit(objectives)(ALPHAS)), [[1, 0, 1] * 2] * ROWS)


def test_an_unknown_coupling_is_refused():
    with pytest.raises(ValueError, match="'independent' or 'nested', got 'shared'"):
        difference(MODEL, "shared")


def test_renyi_falls_from_one_to_the_bound():
    bound = np.log(np.min(softmax(PRIOR, -1) / softmax(MODEL, -1), -1))
    curve = [log_renyi(MODEL, np.full(ROWS, alpha)) for alpha in (0.01, 0.5, 1, 2, 50, np.inf)]
    assert (np.diff(curve, axis=0) < 0).all()
    close(curve[2], 0)
    close(curve[-1], bound)


@pytest.mark.optimized  # XLA may round the terms in two ways
def test_renyi_is_a_multiple_of_the_divergence():
    q, p, alpha = softmax(MODEL, -1), softmax(PRIOR, -1), np.linspace(0.05, 7, ROWS)
    divergence = np.log(np.sum(q ** alpha[:, None] * p ** (1 - alpha[:, None]), -1)) / (alpha - 1)
    close(log_renyi(MODEL, alpha), -(alpha - 1) / alpha * divergence)


def test_renyi_is_unchanged_by_splitting_a_state_in_equal_proportions():
    def split(logits, share):
        with np.errstate(divide="ignore"):
            return logits[:, [0, 1, 1]] + np.log([1, share, 1 - share])

    whole, parts = (log_renyi(split(MODEL, share), prior=split(PRIOR, share)) for share in (1, 0.3))
    close(parts, whole)


def test_the_renyi_intersection_has_its_maximiser_in_closed_form():
    def objective(logits, alpha):
        return np.asarray(renyi.log_renyi_intersection(logits, ORACLE, alpha, prior_logits=PRIOR))

    alpha = np.resize([2, 1.5, 4], ROWS)
    best = PRIOR + (ORACLE - PRIOR) / (alpha[:, None] - 1)  # the oracle, at α = 2
    for step in (-1, -1e-2, 1e-2, 1):
        assert (objective(best, alpha) > objective(best + step * MODEL, alpha)).all()
