"""Each objective's maximiser is reached by optax, under a skewed prior and for a Bernoulli variable."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax

import mpjax
from tests.reference import P, R

THETA = 1.5
ALPHAS = np.array([0.5, 1, 1.5, 2, 4])
# The Bernoulli problem is padded with an impossible state, so that both problems share a batch.
PRIORS = np.array([np.log(P), [0, 0, -np.inf]])
ORACLES = np.array([np.log(R), [0, THETA, -np.inf]])
START = np.where(np.isinf(PRIORS), -np.inf, np.log(P))


def expected_log_loss(z, r, alpha, p):
    def loss(label):
        return mpjax.losses.intersection_loss_with_integer_labels(z, label, alpha, prior_logits=p)

    return -jnp.sum(jax.nn.softmax(r) * jnp.where(jnp.isinf(r), 0, jax.vmap(loss)(jnp.arange(3))))


OBJECTIVES = {
    "likelihood": lambda z, r, alpha, p: mpjax.log_likelihood(z, r, prior_logits=p),
    "intersection": lambda z, r, alpha, p: mpjax.log_intersection(z, r, alpha, prior_logits=p),
    "subset likelihood": lambda z, r, alpha, p: mpjax.log_subset_likelihood(z, r, alpha),
    "subset intersection": lambda z, r, alpha, p: mpjax.log_subset_intersection(z, r, alpha, prior_logits=p),
    "expected loss": expected_log_loss,
}


@functools.cache
def maximisers(name):
    """The logits found for (the skewed problem, the Bernoulli one), each with a row for every α."""
    optimiser = optax.sgd(0.2, momentum=0.9)

    def ascend(z, r, alpha, p):
        def step(_, carry):
            z, state = carry
            updates, state = optimiser.update(-jax.grad(OBJECTIVES[name])(z, r, alpha, p), state)
            return optax.apply_updates(z, updates), state

        return jax.lax.fori_loop(0, 5000, step, (z, optimiser.init(z)))[0]

    over_alpha = jax.vmap(ascend, (None, None, 0, None))
    return np.asarray(jax.jit(jax.vmap(over_alpha, (0, 0, None, 0)))(START, ORACLES, ALPHAS, PRIORS))


@pytest.mark.parametrize(
    ("name", "lowest_alpha", "weights", "theta"),
    [
        ("intersection", 1.5, lambda alpha: P * R ** (1 / (alpha - 1)), lambda alpha: THETA / (alpha - 1)),
        ("subset likelihood", 0, lambda a: R ** (a / (a + 1)), lambda alpha: alpha * THETA / (alpha + 1)),
        ("subset intersection", 0, lambda alpha: np.sqrt(P * R), lambda alpha: THETA / 2),
        ("expected loss", 0, lambda alpha: P * R ** (1 / alpha), lambda alpha: THETA / alpha),
    ],
)
def test_interior_maximisers(name, lowest_alpha, weights, theta):
    for alpha, skewed, bernoulli in zip(ALPHAS, *maximisers(name), strict=True):
        if alpha >= lowest_alpha:
            np.testing.assert_allclose(softmax(skewed), weights(alpha) / weights(alpha).sum(), atol=1e-4)
            assert bernoulli[1] - bernoulli[0] == pytest.approx(theta(alpha), abs=1e-3)


@pytest.mark.parametrize(("name", "vertex"), [("likelihood", np.argmax(R / P)), ("intersection", R.argmax())])
def test_maximisers_at_a_vertex(name, vertex):
    skewed, bernoulli = softmax(maximisers(name)[:, ALPHAS <= 1], axis=-1)
    assert (skewed[:, vertex] > 0.99).all()
    assert (bernoulli[:, 1] > 0.99).all()


def bernoulli_curves(name, alphas):
    theta = np.linspace(-8, 8, 161)
    logits = np.stack([0 * theta, theta], axis=-1)
    with jax.enable_x64():
        return theta, np.asarray(OBJECTIVES[name](logits, [0, THETA], np.array(alphas)[:, None], None))


def test_the_bernoulli_intersection_has_one_peak_and_is_not_concave():
    _, curves = bernoulli_curves("intersection", [1.5, 2, 4])
    assert (np.count_nonzero(np.diff(np.diff(curves) > 0), axis=-1) == 1).all()
    assert (np.diff(curves, 2).max(axis=-1) > 1e-6).all()


@pytest.mark.parametrize("name", ["subset likelihood", "subset intersection"])
def test_the_bernoulli_subset_objectives_are_concave(name):
    _, curves = bernoulli_curves(name, [0.5, 2, np.inf])
    assert np.diff(curves, 2).max() < 1e-12


def test_the_hard_subset_intersection_is_flat_between_prior_and_oracle():
    theta, curves = bernoulli_curves("subset intersection", [0.5, 2, np.inf])
    np.testing.assert_array_equal(curves[2] > curves[2].max() - 1e-12, np.abs(theta - THETA / 2) < 0.76)
