"""The Monte Carlo gradients against the closed forms, and the black-box one against its own definition."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.special import softmax
from scipy.stats import multinomial

from mpjax import estimators
from tests import reference
from tests.reference import P, Q, R
from tests.test_hard_inputs import ROWS, row

INF = np.inf
KEY = jax.random.key(0)
POSTERIOR, SKELETON = softmax(np.log(Q * R / P)), softmax(2 * np.log(Q / P))
WORKED = row(np.log(Q), np.log(R), 2, np.log(P))
CASES = [WORKED, *ROWS.values(), row(alpha=-1), row(oracle=(np.nan, 0, 0))]
BATCH = {key: np.float32([case[key] for case in CASES]) for key in WORKED}
SAMPLES, REPEATS = 8, 600


def unbiased(key, logits, oracle_logits, alpha, prior_logits, num_samples=SAMPLES):
    options = {"num_samples": num_samples, "prior_logits": prior_logits}
    return {
        "likelihood_gradient": estimators.likelihood_gradient(key, logits, oracle_logits, **options),
        "intersection_gradient": estimators.intersection_gradient(
            key, logits, oracle_logits, alpha, **options
        ),
    }


def draw(key, logits):
    return jax.random.categorical(key, jax.nn.log_softmax(logits))


def black_box(key, logits, oracle_logits, alpha, prior_logits, num_samples=SAMPLES):
    options = {
        "sample": draw,
        "log_prob": jnp.take,  # not normalised
        "oracle_log_prob": Partial(jnp.take, oracle_logits),
        "prior_log_prob": Partial(jnp.take, prior_logits),
        "num_samples": num_samples,
    }
    return {
        "likelihood_gradient": estimators.black_box_likelihood_gradient(key, logits, **options),
        "intersection_gradient": estimators.black_box_intersection_gradient(key, logits, alpha, **options),
    }


@functools.cache
def repeated(estimator):
    """Estimates of shape (REPEATS, len(CASES), ...). Only the unbiased estimators take a batch themselves."""

    def run(key, batch):
        return unbiased(key, **batch) if estimator is unbiased else jax.vmap(Partial(black_box, key))(**batch)

    keys = jax.random.split(KEY, REPEATS)
    return jax.device_get(jax.jit(jax.vmap(run, (0, None)))(keys, BATCH))


def exact(name, index):
    return reference.value(name, {key: BATCH[key][index] for key in reference.parameters(name)})


NAMES = pytest.mark.parametrize("name", ["likelihood_gradient", "intersection_gradient"])


@NAMES
def test_the_mean_is_the_closed_form_on_every_hard_row(name):
    gradients, sizes = repeated(unbiased)[name]
    for index, note in enumerate(["worked", *ROWS]):
        error = np.abs(gradients[:, index].mean(0) - exact(name, index))
        assert (error < 4.5 * gradients[:, index].std(0) / np.sqrt(REPEATS) + 2e-4).all(), note
        possible = np.isfinite(exact("log_likelihood", index))
        assert (sizes[:, index] == SAMPLES * possible).all(), note
        assert possible or not gradients[:, index].any(), note


@pytest.mark.parametrize(
    ("name", "baseline"), [("likelihood_gradient", Q), ("intersection_gradient", SKELETON)]
)
def test_the_variance_is_the_closed_form(name, baseline):
    expected = (2 - POSTERIOR @ POSTERIOR - baseline @ baseline) / SAMPLES
    assert repeated(unbiased)[name].gradient[:, 0].var(0).sum() == pytest.approx(expected, rel=0.1)


def enumerate_black_box(name, num_samples):
    """The worked example's estimate, size and chance for each possible tally of draws, in NumPy."""
    tallies = np.array([(a, b - a, num_samples - b) for b in range(num_samples + 1) for a in range(b + 1)])
    baseline = Q / P**2 if name == "intersection_gradient" else np.ones(3)
    u, w = (weights / (tallies @ weights)[:, None] for weights in (R / P, baseline))
    sizes = 1 / np.maximum(np.sum(tallies * u**2, -1), np.sum(tallies * w**2, -1))
    return tallies * (u - w), sizes, multinomial.pmf(tallies, num_samples, Q)


@NAMES
def test_the_black_box_has_the_mean_variance_and_size_found_by_enumeration(name):
    estimates, sizes, chances = enumerate_black_box(name, SAMPLES)
    got = np.c_[
        repeated(black_box)[name].gradient[:, 0], repeated(black_box)[name].effective_sample_size[:, 0]
    ]
    outcomes = np.c_[estimates, sizes]
    assert np.abs(got[:, None] - outcomes).max(-1).min(-1).max() < 1e-4
    mean = chances @ outcomes
    variance = chances @ (outcomes - mean) ** 2
    assert (np.abs(got.mean(0) - mean) < 4 * np.sqrt(variance / REPEATS)).all()
    np.testing.assert_allclose(got.var(0), variance, rtol=0.3)


@NAMES
def test_the_black_box_bias_falls_as_one_over_the_sample_count(name):
    def bias(num_samples):
        estimates, _, chances = enumerate_black_box(name, num_samples)
        return np.linalg.norm(chances @ estimates - exact(name, 0))

    assert bias(1) == pytest.approx(np.linalg.norm(exact(name, 0)))
    assert bias(24) / bias(48) == pytest.approx(2, rel=0.1)


@NAMES
def test_the_black_box_misses_a_hard_label_as_often_as_predicted(name):
    index = 1 + list(ROWS).index("a hard oracle")
    gradients, sizes = (values[:, index] for values in repeated(black_box)[name])
    assert np.mean(sizes == 0) == pytest.approx((1 - softmax(BATCH["logits"][index])[1]) ** SAMPLES, abs=0.05)
    np.testing.assert_array_equal(gradients[:, 1] > 0, sizes > 0)


@NAMES
@pytest.mark.parametrize("estimator", [unbiased, black_box])
def test_only_bad_input_gives_nan(estimator, name):
    gradients, sizes = repeated(estimator)[name]
    assert np.isfinite(gradients[:, :-2]).all()
    assert ((sizes[:, :-2] >= 0) & (sizes[:, :-2] < SAMPLES + 1e-2)).all()
    assert np.isnan(sizes[:, -2]).all() == (name == "intersection_gradient")
    # A black box sees the oracle's NaN only when it draws that state.
    assert np.isnan(sizes[:, -1]).mean() > (0.5 if estimator is black_box else 0.999)
    np.testing.assert_array_equal(np.isnan(gradients).any(-1), np.isnan(sizes))


def test_a_pytree_of_half_precision_parameters_and_an_array_of_alphas(caplog):
    """A coin and a die. The states are pairs, and the exact gradient is a marginal of the table's."""
    params = {"coin": jnp.bfloat16(0.5), "die": [np.array([0, 1, -INF], jnp.bfloat16)]}
    oracle = np.float32([[0, 1, 2], [1, -1, 0]])

    def table(params):
        return params["coin"] * jnp.arange(2)[:, None] + params["die"][0]

    estimate = functools.partial(
        estimators.black_box_intersection_gradient,
        KEY,
        params,
        sample=lambda key, params: divmod(draw(key, table(params).ravel()), 3),
        log_prob=lambda params, state: table(params)[state],
        num_samples=20_000,
    )

    def score(oracle, state):
        return oracle[state]

    with jax.log_compiles():
        estimate([3, 4, 5, 6], oracle_log_prob=Partial(score, -oracle))
        gradient, size = estimate([0.5, 2, 1e4, INF], oracle_log_prob=Partial(score, oracle))
    assert sum(message.startswith("Compiling") for message in caplog.messages) == 1
    inputs = {
        "logits": [0, 1, -INF, 0.5, 1.5, -INF],
        "oracle_logits": oracle.ravel(),
        "prior_logits": [0] * 6,
    }
    rows = [reference.value("intersection_gradient", inputs | {"alpha": a}) for a in (0.5, 2, 1e4, INF)]
    expected = np.reshape(rows, (4, 2, 3))
    np.testing.assert_allclose(gradient["coin"], expected[:, 1].sum(-1), atol=0.02)
    np.testing.assert_allclose(gradient["die"][0], expected.sum(1), atol=0.02)
    assert gradient["coin"].dtype == size.dtype == np.float32 and size.shape == (4,)


def test_derivatives_hold_the_draws_fixed_and_are_never_nan():
    def total(inputs):
        estimates = unbiased(KEY, **inputs, num_samples=3), black_box(KEY, **inputs, num_samples=3)
        return sum(each["intersection_gradient"].gradient[0] for each in estimates)

    batch = {key: values[:-2] for key, values in BATCH.items()}
    gradients = jax.jit(jax.vmap(jax.grad(total)))(batch)
    assert all(np.isfinite(leaf).all() for leaf in gradients.values())
    assert np.asarray(gradients["oracle_logits"]).any()


@pytest.mark.parametrize("shape", [(0, 3), (1,)])
def test_an_empty_batch_and_one_class_keep_their_shapes(shape):
    logits = np.zeros(shape, jnp.bfloat16)
    gradient, size = jax.eval_shape(unbiased, KEY, logits, logits, 2.0, None)["intersection_gradient"]
    assert (gradient.shape, gradient.dtype, size.shape) == (shape, np.float32, shape[:-1])


@pytest.mark.parametrize("estimator", [unbiased, black_box])
def test_bad_options_are_refused(estimator):
    def run(**changes):
        jax.eval_shape(lambda: estimator(KEY, **WORKED | changes))

    with pytest.raises(ValueError, match="alpha must be positive"):
        run(alpha=0)
    with pytest.raises(ValueError, match="num_samples must be positive"):
        run(num_samples=0)
    with pytest.raises(TypeError, match="num_samples must be a concrete integer"):
        run(num_samples=1e3)


def test_a_score_that_is_not_a_scalar_is_named():
    with pytest.raises(ValueError, match=r"oracle_log_prob must return a scalar.*\(3,\)"):
        estimators.black_box_likelihood_gradient(
            KEY, np.log(Q), sample=draw, log_prob=jnp.take, oracle_log_prob=lambda _: R, num_samples=2
        )
