"""Products of factors against the flat functions on the list of all joint states."""

import functools
import inspect
import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax

import mpjax
from mpjax.variables import factorized
from mpjax.variables.factorized import Factorized

INF = np.inf
STATES = np.array(list(itertools.product(range(3), repeat=2)))
ONE_HOT = np.eye(3)[STATES]
ALPHAS = np.float32([2, INF, 1, 2, 0.5, 2, 2, 0.5, 0.5])
Q, R, P = np.random.default_rng(0).normal(size=(3, len(ALPHAS), 2, 3)).astype(np.float32)
Q[2, 0, 0] = R[2, 0, 0] = P[2, 0, 0] = -INF  # a shared zero
P[3:5, 1, 2] = -INF  # a pole
Q[5, 0, 0] = R[5, 0, 1:] = -INF  # disjoint
Q[6:8, 1] = -INF  # an empty factor
Q[7:, 0, 0] = P[7:, 0, 1:] = -INF  # a factor disjoint from the prior's


def enumerated(logits):
    return logits[..., [0, 1], STATES].sum(-1)


def structured(name, q):
    function = getattr(factorized, name)
    given = {"model": Factorized(q), "oracle": Factorized(R), "alpha": ALPHAS, "prior": Factorized(P)}
    return function(**{key: given[key] for key in inspect.signature(function).parameters})


def flat(name, q, p=P):
    function = getattr(mpjax, name, None) or getattr(mpjax.renyi, name)
    rows = dict(zip(("logits", "oracle_logits", "prior_logits"), map(enumerated, (q, R, p)), strict=True))
    given = rows | {"alpha": ALPHAS}
    return function(**{key: given[key] for key in inspect.signature(function).parameters})


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=2e-6, equal_nan=False)


def test_bounds_and_objectives_match_enumeration():
    names = [name for name in factorized.__all__ if name.startswith("log_") and name != "log_probability"]

    def results(side, q):
        gradient = jax.grad(lambda q: side("log_intersection", q).sum())(q)
        return {name: side(name, q) for name in names} | {"gradient": gradient}

    got, expected = (jax.jit(functools.partial(results, side))(Q) for side in (structured, flat))
    jax.tree.map(assert_close, got, expected)


@pytest.mark.parametrize("name", ["skeleton", "posterior"])
def test_marginals_of_induced_distributions_match_enumeration(name):
    got = jax.jit(lambda q: factorized.marginals(structured(name, q)))(Q)
    # A small number in the place of each zero of the prior stands for the limit.
    joint = jax.jit(functools.partial(flat, name))(Q, np.maximum(P, -40))
    assert_close(got, np.einsum("bs,snk->bnk", joint, ONE_HOT))


def test_log_probability_and_samples_match_enumeration():
    q, draws = softmax(enumerated(Q[:6]), -1), 4000
    assert_close(np.exp(factorized.log_probability(Factorized(Q[:6]), STATES[:, None])).T, q)
    states = np.asarray(factorized.sample(jax.random.key(0), Factorized(Q[:7]), (draws,)))
    frequencies = (states[:, :6, None] == STATES).all(-1).mean(0)
    assert np.all(np.abs(frequencies - q) <= 4.5 * np.sqrt(q * (1 - q) / draws))
    assert np.all(states[:, 6] == -1)


def test_a_state_out_of_range_raises_when_concrete_and_is_nan_when_traced():
    traced = jax.jit(jax.value_and_grad(factorized.log_probability))
    for states in ([0, 3], [-1, 0]):
        with pytest.raises(ValueError, match=r"\[0, 3\)"):
            factorized.log_probability(Factorized(Q[0]), states)
        value, gradient = traced(Factorized(Q[0]), np.array(states))
        assert np.isnan(value)
        assert np.isnan(gradient.logits).all()


def test_the_numbers_of_factors_must_match():
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(1, 3\)"):
        factorized.log_max_probability(Factorized(Q[0]), prior=Factorized(P[0, :1]))
