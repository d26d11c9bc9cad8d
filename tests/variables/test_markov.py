"""Chains against the flat functions on the list of all paths. Every case is a row of one batch."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp
from scipy.stats import binom

import mpjax
from mpjax.variables import markov
from mpjax.variables.markov import Chain

pytestmark = pytest.mark.slow

INF, NAN = np.inf, np.nan
PATHS = np.array(list(itertools.product(range(3), repeat=3)))
ALL = slice(None)
SCALARS = {
    "log_renyi_probability": ("chain", "alpha", "prior"),
    "log_intersection": ("chain", "oracle", "alpha", "prior"),
}


def chain(seed, initial=(), transitions=(), value=-INF, scale=1.0, length=3, size=3):
    """A random chain, with `value` at the given entries."""
    rng = np.random.default_rng(seed)
    result = Chain(*(np.float32(scale * rng.normal(size=s)) for s in [size, (length - 1, size, size)]))
    for array, entries in zip(result, (initial, transitions), strict=True):
        for entry in entries:
            array[entry] = value
    return result


def case(model=None, oracle=None, alpha=2, prior=None):
    chains = {"chain": model or chain(0), "oracle": oracle or chain(1), "prior": prior or chain(2)}
    return chains | {"alpha": np.float32(alpha)}


def without_state_0(seed, *transitions):
    return chain(seed, [0], [(ALL, slice(1, 3), 0), *transitions])


ONE_PATH = chain(1, [0, 1], [(0, 0), (0, 1), (0, 2, 1), (0, 2, 2), (1, 1), (1, 2), (1, 0, 0), (1, 0, 2)])
CASES = {
    **{f"alpha {alpha}": case(alpha=alpha) for alpha in (0.25, 1, 2, 1e4, INF)},
    "zeros in the model": case(chain(0, [1], [(0, 0, 2), (1, 2, 2)])),
    "zeros at infinite alpha": case(chain(0, [1], [(0, 0, 2), (1, 2, 2)]), alpha=INF),
    "one path, with empty rows": case(oracle=ONE_PATH),
    "shared zeros": case(*(chain(s, (), [(1, 0, 1)]) for s in (0, 1)), prior=chain(2, (), [(1, 0, 1)])),
    "an unreachable empty row": case(without_state_0(0, (ALL, 0))),
    "an unreachable pole": case(without_state_0(0), without_state_0(1), prior=chain(2, (), [(1, 0, 1)])),
    **{f"poles at {a}": case(alpha=a, prior=chain(2, [2], [(1, 0, 1)])) for a in (0.5, 1, 2, INF)},
    "only the oracle escapes": case(without_state_0(0), prior=without_state_0(2)),
    "disjoint at the end": case(chain(0, (), [(1, ALL, 1)]), ONE_PATH),
    "disjoint from the prior": case(chain(0, (), [(1, ALL, 1)]), alpha=0.5, prior=ONE_PATH),
    "an empty model": case(chain(0, [ALL])),
    "an empty oracle": case(oracle=chain(1, [ALL])),
    "an empty prior": case(alpha=0.5, prior=chain(2, [ALL])),
    "large logits": case(chain(0, scale=1e4)),
}


def stack(cases):
    return jax.tree.map(lambda *rows: np.stack(rows), *cases)


BATCH = stack(CASES.values())


def log_rows(logits):
    empty = jnp.isneginf(logits).all(-1, keepdims=True)
    return jnp.where(empty, -INF, jax.nn.log_softmax(jnp.where(empty, 0, logits)))


@jax.jit
def enumerated(chain, floor=-INF):
    initial, transitions = (jnp.where(jnp.isneginf(rows), floor, rows) for rows in map(log_rows, chain))
    return initial[..., PATHS[:, 0]] + transitions[..., [0, 1], PATHS[:, :-1], PATHS[:, 1:]].sum(-1)


def call(function, prior_name, names, inputs):
    prior = {prior_name: inputs["prior"]} if "prior" in names else {}
    return function(*(inputs[name] for name in names if name != "prior"), **prior)


def structured(name, names, inputs):
    return call(getattr(markov, name), "prior", names, inputs)


def flat(name, names, inputs):
    rows = {key: value if key == "alpha" else enumerated(value) for key, value in inputs.items()}
    return call(getattr(mpjax, name, None) or getattr(mpjax.renyi, name), "prior_logits", names, rows)


@functools.cache
def probe(side, name):
    def value_and_gradient(inputs):
        value, pullback = jax.vjp(functools.partial(side, name, SCALARS[name]), inputs)
        return value, pullback(jnp.ones_like(value))[0]

    return jax.jit(value_and_gradient)


def first_row(function, row):
    """The result for one case, through the program compiled for the batch."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], function(stack([row] * len(CASES))))


def assert_rows_close(got, expected, rtol=1e-5, atol=2e-5):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        for note, a, b in zip(CASES, np.asarray(ours), np.asarray(theirs), strict=True):
            np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, equal_nan=False, err_msg=note)


@pytest.mark.parametrize("name", SCALARS)
def test_values_and_gradients_match_enumeration(name):
    results = [jax.tree.map(np.array, probe(side, name)(BATCH)) for side in (structured, flat)]
    if name == "log_renyi_probability":
        for _, gradient in results:  # at a pole R_α jumps as α passes 1, so any finite derivative will do
            gradient["alpha"][list(CASES).index("poles at 1")] *= 0
    assert_rows_close(*results)


def test_the_other_bounds_and_objectives_match_enumeration():
    others = {
        "log_max_probability": ("chain", "prior"),
        "log_soft_probability": ("chain", "alpha", "prior"),
        "log_likelihood": ("chain", "oracle", "prior"),
        "log_renyi_intersection": ("chain", "oracle", "alpha", "prior"),
        "log_subset_likelihood": ("chain", "oracle", "alpha"),
        "log_subset_intersection": ("chain", "oracle", "alpha"),
    }
    got, expected = (
        jax.jit(lambda inputs, side=side: [side(*item, inputs) for item in others.items()])(BATCH)
        for side in (structured, flat)
    )
    assert_rows_close(got, expected)


@pytest.mark.parametrize("name", SCALARS)
def test_a_dead_end_leaves_no_mass_and_bad_traced_input_is_nan(name):
    result = functools.partial(first_row, probe(structured, name))
    value, gradient = result(case(chain(0, (), [(1, 2)])))
    assert value == -INF
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradient))
    for alpha in (0, -1, NAN):
        value, gradient = result(case(alpha=alpha))
        assert np.isnan(value)
        assert np.isnan(gradient["chain"].transition_logits).all()
    for key, bad in itertools.product(set(SCALARS[name]) - {"alpha"}, (NAN, INF)):
        assert np.isnan(result(case() | {key: chain(3, [0], [(0, 0, 0)], bad)})[0]), key


def test_a_tie_at_infinite_alpha_has_a_subgradient():
    # The oracle is the prior too, so the likelihood is 1 for every model and only the bound is left.
    value, gradient = first_row(probe(structured, "log_intersection"), case(chain(2), chain(2), INF))
    assert value == pytest.approx(0, abs=1e-6)
    q = np.exp(log_softmax(chain(2).initial_logits))
    np.testing.assert_allclose(gradient["chain"].initial_logits, q - 1 / 3, atol=1e-6)


@jax.jit
def induced(inputs):
    """The skeleton and the posterior, and a gradient through both."""

    def both(inputs):
        model, prior = inputs["chain"], inputs["prior"]
        skeleton = markov.skeleton(model, inputs["alpha"], prior=prior)
        return skeleton, markov.posterior(model, inputs["oracle"], prior=prior)

    chains, pullback = jax.vjp(both, inputs)
    return chains, pullback(jax.tree.map(jnp.exp, chains))[0]


@pytest.mark.parametrize("alpha", [None, 0, -1.5, -INF])
def test_skeleton_and_posterior_match_enumeration(alpha):
    inputs = BATCH if alpha is None else BATCH | {"alpha": np.full_like(BATCH["alpha"], alpha)}
    chains, gradient = induced(inputs)
    # A small number in the place of each zero of the prior stands for the limit.
    q, r, p = enumerated(inputs["chain"]), enumerated(inputs["oracle"]), enumerated(inputs["prior"], -60.0)
    p = np.where(np.isneginf(enumerated(inputs["prior"])).all(-1, keepdims=True), -INF, p)
    expected = mpjax.skeleton(q, inputs["alpha"], prior_logits=p), mpjax.posterior(q, r, prior_logits=p)
    assert_rows_close(
        [np.exp(enumerated(one)) for one in chains], expected, atol=1e-3 if alpha == 0 else 1e-4
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_the_hard_skeleton_is_uniform_on_tied_paths():
    model = chain(0, [0], [(ALL, 1, 0)], scale=0)
    (skeleton, _), _ = first_row(induced, case(model, alpha=INF, prior=model))
    support = np.isfinite(enumerated(model))
    np.testing.assert_allclose(np.exp(enumerated(skeleton)), support / support.sum(), atol=1e-6)


def test_marginals_log_probability_and_samples_match_enumeration():
    chains, draws = BATCH["chain"], 4000
    expected = np.asarray(enumerated(chains))
    q = np.exp(expected)
    assert_rows_close(markov.marginals(chains), np.einsum("bp,ptk->btk", q, np.eye(3)[PATHS]))
    assert_rows_close(markov.log_probability(chains, PATHS[:, None]).T, expected)
    states = np.asarray(markov.sample(jax.random.key(0), chains, draws))
    counts = (states[:, :, None] == PATHS).all(-1).sum(0)
    low, high = binom.interval(1 - 1e-6, draws, np.float64(q))  # 600 counts, so 1 run in 1,700 would fail
    assert np.all((low <= counts) & (counts <= high))
    assert np.all(states[:, list(CASES).index("an empty model")] == -1)


def test_a_nan_off_the_path_is_not_hidden():
    model = chain(0, (), [(77, 5, 3)], NAN, length=200, size=32)  # large, where XLA's maximum drops NaN

    @jax.jit
    def results(model):
        path = markov.sample(jax.random.key(0), model)
        return path, markov.log_probability(model, np.zeros(200, int)), markov.marginals(model)

    path, log_probability, marginals = jax.device_get(results(model))
    assert (path == -1).all() and np.isnan(log_probability) and np.isnan(marginals).all()


def test_forward_mode_under_vmap_gives_the_model_less_the_skeleton():
    model, alphas = chain(0, [1], [(0, 0, 2)]), np.float32([0.5, 2, INF])

    def at(initial, alpha):
        return markov.log_soft_probability(model._replace(initial_logits=initial), alpha)

    derivatives = jax.jit(jax.vmap(jax.jacfwd(at), (None, 0)))(model.initial_logits, alphas)
    powers = np.minimum(alphas, 1e4)[:, None] * np.float64(enumerated(model))
    skeleton = np.exp(log_softmax(powers, -1)) @ np.eye(3)[PATHS[:, 0]]
    np.testing.assert_allclose(derivatives, np.exp(log_softmax(model.initial_logits)) - skeleton, atol=1e-6)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_match_enumeration(outer):
    notes = ("alpha 2", "alpha inf", "zeros in the model", "an unreachable empty row", "poles at 2")
    names = ("chain", "alpha", "prior")

    def hessians(side):
        def bound(free, inputs):
            return side("log_soft_probability", names, inputs | free)

        hessian = jax.jit(outer(jax.grad(bound)))
        return [hessian({key: CASES[note][key] for key in names[:2]}, CASES[note]) for note in notes]

    for got, expected in zip(*(jax.tree.leaves(hessians(side)) for side in (structured, flat)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5, equal_nan=False)


@pytest.mark.optimized
def test_logits_that_are_a_product_keep_the_gradient_at_infinite_alpha():
    @jax.jit
    def gradient(x, scale):
        return jax.grad(lambda x: markov.log_max_probability(Chain(x[0, 0], x * scale)))(x)[1:] / scale[1:]

    x, scale = (chain(seed, length=50, size=5).transition_logits for seed in (0, 1))
    stored = np.concatenate([x[:1], x[1:] * scale[1:]]), np.concatenate([scale[:1], np.ones_like(x[1:])])
    np.testing.assert_allclose(gradient(x, scale), gradient(*stored), atol=1e-5, equal_nan=False)


def test_length_one_is_the_flat_variable_and_compiles_once_for_five_alphas(caplog):
    model = Chain(np.array([8, 0], jnp.bfloat16), np.zeros((0, 2, 2), jnp.bfloat16))
    alphas = (1, 0.5, np.float64(1e4), jnp.asarray(np.int32(3)), INF)
    with jax.log_compiles(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        results = [markov.log_soft_probability(model, alpha) for alpha in alphas]
    assert sum(message.startswith("Compiling") for message in caplog.messages) == 1
    assert results[0].dtype == np.float32
    np.testing.assert_allclose(results, mpjax.log_soft_probability([8, 0], np.float32(alphas)), rtol=1e-6)


def test_batch_axes_broadcast_and_the_program_does_not_grow_with_the_length():
    def program(length):
        model = Chain(np.zeros((5, 1, 3)), np.zeros((2, length - 1, 3, 3)))
        return jax.make_jaxpr(markov.log_soft_probability)(model, np.ones((4, 1, 1)))

    short, long = program(10), program(1000)
    assert long.out_avals[0].shape == (4, 5, 2)
    assert str(short).count(" = ") == str(long).count(" = ")


def test_float32_is_accurate_at_length_10_000():
    length, alpha = 10_000, 2
    # One matrix at every step, so that rounding errors line up. State 0 is unreachable and weighs most.
    initial, (matrix,) = chain(0, [0], [(0, slice(1, 4), 0), (0, 0, slice(1, 4))], length=2, size=4)
    model = Chain(initial, np.broadcast_to(matrix, (length - 1, 4, 4)))

    @jax.jit
    def measure(model):
        bound = jax.value_and_grad(markov.log_soft_probability)(model, alpha)
        return bound, markov.marginals(markov.skeleton(model, alpha))

    (value, gradient), marginals = measure(model)
    start, step = (log_softmax(np.float64(rows), -1) + np.log(4) for rows in (initial[1:], matrix[1:, 1:]))
    values, right = np.linalg.eig(np.exp(alpha * step))
    top, left = np.argmax(values.real), np.linalg.inv(right)
    weight = np.abs(right[:, top] * left[top].sum())
    expected = -(logsumexp(alpha * start, b=weight) + (length - 1) * np.log(values[top].real)) / alpha
    np.testing.assert_allclose(value, expected, rtol=1e-6)
    first = np.exp(log_softmax(alpha * start + np.log(weight)))
    np.testing.assert_allclose(gradient.initial_logits[1:], np.exp(start) / 4 - first, atol=2e-6)
    np.testing.assert_allclose(marginals[0, 1:], first, atol=2e-6)
    np.testing.assert_allclose(marginals[length // 2, 1:], np.abs(right[:, top] * left[top]), atol=2e-6)


def test_bad_concrete_input_is_named():
    good = chain(0)
    for error, message, arguments in [
        (ValueError, r"T-1 = 2.*\(2, 3, 3\).*\(3, 3, 3\)", (good, chain(1, length=4), 2)),
        (ValueError, r"K = 3.*\(3,\).*\(4,\)", (good, chain(1, size=4), 2)),
        (ValueError, r"\(\.\.\., T-1, K, K\).*\(3, 3\)", (Chain(good[0], good[1][0]), good, 2)),
        (ValueError, "K at least 1", (chain(0, size=0), chain(0, size=0), 2)),
        (ValueError, r"broadcast.*alpha of shape \(2,\)", (BATCH["chain"], good, [1, 2])),
        (ValueError, "alpha must be positive", (good, good, 0)),
        (TypeError, "oracle must be a Chain, got NoneType", (good, None, 2)),
        (TypeError, "fields of oracle", (good, Chain(good[0], None), 2)),
    ]:
        with pytest.raises(error, match=message):
            markov.log_intersection(*arguments)
    for error, message, states in [
        (ValueError, r"\[0, 3\), got -1", [0, -1, 0]),
        (ValueError, r"\(2,\).*\(3,\)", [0, 1]),
        (TypeError, "float64", [0.0, 1.0, 2.0]),
    ]:
        with pytest.raises(error, match=message):
            markov.log_probability(good, states)
    with pytest.raises(TypeError, match="fields of chain"):
        markov.log_probability(Chain(None, good[1]), [0, 1, 2])


def test_the_skeleton_has_a_derivative_at_alpha_zero():
    chain = Chain(np.log([0.8, 0.2]), np.log([[[0.9, 0.1], [0.3, 0.7]]]))
    derivative = jax.jacfwd(lambda alpha: markov.marginals(markov.skeleton(chain, alpha))[0, 0])(0.0)
    logs = np.log([0.72, 0.08, 0.06, 0.14])
    assert derivative == pytest.approx((logs - logs.mean())[:2].sum() / 4, abs=1e-5)


def test_zeros_of_the_prior():
    model = Chain(np.array([0, -np.inf]), np.zeros((1, 2, 2)))
    stuck = Chain(np.zeros(2), np.array([[[0, 0], [-np.inf, -np.inf]]]))
    assert markov.log_max_probability(model, prior=stuck) == -np.inf
    one_path = Chain(np.array([0, -np.inf]), np.array([[[0, -np.inf]] * 2]))
    leading = markov.skeleton(Chain(np.zeros(2), np.zeros((1, 2, 2))), 1.0, prior=one_path)
    np.testing.assert_allclose(markov.marginals(leading), [[0, 1], [0, 1]])
