"""The event that meets the bound, and Theorem 2 with its corollaries, on a seeded batch of random rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import mpjax
from mpjax import events
from tests.reference import P, Q

INF = np.inf
KEY = jax.random.key(0)
ROWS, K = 300, 6
RNG = np.random.default_rng(0)
PRIORS = np.float32(RNG.normal(0, 2, (ROWS, K)))
MODELS = np.float32(np.where(RNG.random((ROWS, K)) < [0, *[0.2] * 5], -INF, RNG.normal(0, 2, (ROWS, K))))
ALPHAS = np.float32(RNG.choice([0.5, 1, 2, 10, INF], ROWS))
HARD = np.full(ROWS, INF, np.float32)


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


def log_bound(logits, alpha, prior):
    return np.asarray(mpjax.log_soft_probability(logits, alpha, prior_logits=prior))


def coarsen(logits, groups):
    return np.asarray(events.coarsen(logits, groups, num_groups=K))


def test_worked_values():
    close(events.acceptance(np.log(Q), prior_logits=np.log(P)), [0.24, 1, 0.9])
    close(events.complement(np.log(Q), prior_logits=np.log(P)), [0.95, 0, 0.05])


def test_the_event_and_its_complement_make_up_the_prior():
    c, q, p = np.exp(log_bound(MODELS, ALPHAS, PRIORS))[:, None], softmax(MODELS, -1), softmax(PRIORS, -1)
    chance = np.asarray(events.acceptance(MODELS, ALPHAS, prior_logits=PRIORS))
    close(p * chance, c * q)
    close(c * q + (1 - c) * np.asarray(events.complement(MODELS, ALPHAS, prior_logits=PRIORS)), p)
    # Tightness: some state is always accepted, so no larger event has the same conditional.
    np.testing.assert_array_equal(chance.max(-1)[ALPHAS == INF], 1)
    assert chance.max() <= 1


def test_theorem_1_no_event_exceeds_the_bound_of_its_conditional():
    chance = np.random.default_rng(1).random((ROWS, K), np.float32)
    probability = np.sum(softmax(PRIORS, -1) * chance, -1)
    close(np.exp(log_bound(PRIORS + np.log(chance), HARD, PRIORS)), probability / chance.max(-1))


def test_theorem_2_coarsening_never_lowers_a_bound():
    fine = log_bound(MODELS, ALPHAS, PRIORS)
    for groups in np.random.default_rng(2).integers(0, K, (20, K)):
        close(np.exp(coarsen(MODELS, groups)), softmax(MODELS, -1) @ np.eye(K)[groups])
        assert (log_bound(coarsen(MODELS, groups), ALPHAS, coarsen(PRIORS, groups)) >= fine - 1e-5).all()


def test_renaming_states_keeps_the_bound_and_merging_all_makes_it_one():
    for groups, expected in (np.arange(K)[::-1], log_bound(MODELS, ALPHAS, PRIORS)), (np.zeros(K, int), 0):
        close(log_bound(coarsen(MODELS, groups), ALPHAS, coarsen(PRIORS, groups)), expected)


def test_corollary_1_a_pair_is_bounded_by_each_of_its_parts():
    joint = log_bound(MODELS, HARD, PRIORS)
    for part in np.divmod(np.arange(K), 3):
        gain = log_bound(coarsen(MODELS, part), HARD, coarsen(PRIORS, part)) - joint
        assert gain.min() > -1e-5 and gain.max() > 1


def test_corollary_2_an_exact_observation_is_the_event_of_its_state():
    exact = np.eye(K, dtype=bool)[np.arange(ROWS) % K]
    logits = np.float32(np.where(exact, 0, -INF))
    np.testing.assert_array_equal(events.acceptance(logits, ALPHAS, prior_logits=PRIORS), exact)
    close(np.exp(log_bound(logits, ALPHAS, PRIORS)), softmax(PRIORS, -1)[exact])


def test_one_class_is_a_certain_event_with_an_empty_complement():
    np.testing.assert_array_equal(events.complement([7.0]), [0])


SAMPLES = 20_000
SIMULATED = {  # model, α, prior; then the chance of each state with acceptance, and without
    "the bound": (np.log(Q), INF, np.log(P), 0.6 * Q, P - 0.6 * Q),
    "the soft bound": (np.log(Q), 2, np.log(P), 0.4390453 * Q, P - 0.4390453 * Q),
    "the coin": ([np.log(9), 0, -INF], INF, [0, 0, -INF], [1 / 2, 1 / 18, 0], [0, 4 / 9, 0]),
    "an empty event": (np.log(Q), 2, [-INF, 0, 0], [0, 0, 0], [0, 0.5, 0.5]),
    "large logits": ([1e4, -1e4, 0], 1e4, [1e8] * 3, [1 / 3, 0, 0], [0, 1 / 3, 1 / 3]),
    "an empty prior": (np.log(Q), 2, [-INF] * 3, [0] * 3, [0] * 3),
    "a NaN": ([np.nan, 0, 0], 2, np.log(P), [0] * 3, [0] * 3),
    "a bad traced alpha": (np.log(Q), -1, np.log(P), [0] * 3, [0] * 3),
}


def test_simulation_meets_the_bound_and_the_conditionals():
    logits, alpha, prior, inside, outside = map(np.float32, zip(*SIMULATED.values(), strict=True))
    run = jax.jit(lambda alpha: events.simulate(KEY, logits, alpha, num_samples=SAMPLES, prior_logits=prior))
    states, accepted = map(np.asarray, run(alpha))
    for chosen, expected in (accepted, inside), (~accepted, outside):
        frequency = np.mean((states[..., None] == np.arange(3)) & chosen[..., None], axis=0)
        assert (np.abs(frequency - expected) <= 4 * np.sqrt(expected / SAMPLES) + 1e-9).all()
    assert (states[:, -3:] == -1).all() and not accepted[:, -3:].any()


@pytest.mark.parametrize(("shape", "batch"), [((0, 3), (2, 0)), ((1,), (2, 1))])
def test_simulation_broadcasts_under_vmap(shape, batch):
    def run(key):
        return events.simulate(key, jnp.zeros(shape, jnp.bfloat16), np.ones((2, 1)), num_samples=5)

    trials = jax.eval_shape(jax.vmap(run), jax.random.split(KEY, 4))
    assert trials.states.shape == trials.accepted.shape == (4, 5, *batch)


@pytest.mark.parametrize(
    ("groups", "num_groups", "error", "message"),
    [
        ([0, 1, 2], 2, ValueError, r"\[0, 2\), got 2"),
        ([0, -1, 1], 2, ValueError, "got -1"),
        ([0, 1], 2, ValueError, r"\(3,\).*\(2,\)"),
        ([0.0, 1.0, 1.0], 2, TypeError, "float"),
        ([0, 0, 0], 0, ValueError, "num_groups must be positive"),
        ([0, 0, 0], 2.0, TypeError, "num_groups must be a concrete integer"),
    ],
)
def test_a_bad_map_is_refused(groups, num_groups, error, message):
    with pytest.raises(error, match=message):
        events.coarsen(np.log(Q), groups, num_groups=num_groups)


def test_a_bad_traced_map_gives_nan():
    run = jax.jit(jax.vmap(lambda groups: events.coarsen(np.log(Q), groups, num_groups=2)))
    results = np.asarray(run(np.array([[0, 1, 1], [0, 1, 2], [0, -1, 1]])))
    close(results[0], np.log([0.2, 0.8]))
    assert np.isnan(results[1:]).all()
