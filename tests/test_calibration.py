import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss

from mpjax.calibration import (
    brier_score,
    expected_calibration_error,
    fit_temperature,
    negative_log_likelihood,
    reliability_diagram,
)

INF = np.inf
SCORES = [negative_log_likelihood, brier_score, expected_calibration_error]
EVERY_FUNCTION = [*SCORES, reliability_diagram, fit_temperature]


@pytest.fixture(scope="module")
def overconfident():
    """Labels drawn from softmax(logits / 2.5)."""
    rng = np.random.default_rng(0)
    logits = 4 * rng.normal(size=(600, 5))
    return logits, np.argmax(logits / 2.5 + rng.gumbel(size=logits.shape), axis=-1)


def test_scores_match_scikit_learn(overconfident):
    logits, labels = overconfident
    probabilities = softmax(logits, axis=-1)
    assert negative_log_likelihood(logits, labels) == pytest.approx(log_loss(labels, probabilities))
    assert brier_score(logits, labels) == pytest.approx(brier_score_loss(labels, probabilities))


@pytest.mark.parametrize("num_bins", [1, 10, 15])
def test_bins_match_scikit_learn(overconfident, num_bins):
    logits, labels = overconfident
    top, correct = softmax(logits, axis=-1).max(-1), logits.argmax(-1) == labels
    accuracy, confidence = calibration_curve(correct, top, n_bins=num_bins, strategy="uniform")
    counts, edges = np.histogram(top, num_bins, range=(0, 1))
    filled = counts > 0

    diagram = reliability_diagram(logits, labels, num_bins=num_bins)
    np.testing.assert_allclose(diagram.edges, edges)
    np.testing.assert_array_equal(diagram.counts, counts)
    np.testing.assert_allclose(diagram.accuracy[filled], accuracy)
    np.testing.assert_allclose(diagram.confidence[filled], confidence)
    assert np.isnan(diagram.accuracy[~filled]).all() and np.isnan(diagram.confidence[~filled]).all()
    expected = np.average(np.abs(accuracy - confidence), weights=counts[filled])
    assert expected_calibration_error(logits, labels, num_bins=num_bins) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1.0, 1e3, 1e6])
def test_temperature_matches_scipy_at_any_scale(overconfident, scale):
    logits, labels = overconfident
    best = minimize_scalar(
        lambda t: -log_softmax(logits / t, axis=-1)[np.arange(len(labels)), labels].mean(),
        bounds=(0.1, 10),
        options={"xatol": 1e-9},
    )
    assert fit_temperature(scale * logits, labels) == (pytest.approx(scale * best.x), False)


def test_a_certain_mistake_counts_in_the_top_bin():
    certain = [[np.log(0.96), np.log(0.04)], [0.0, -INF]]
    assert expected_calibration_error(certain, [0, 1], num_bins=10) == pytest.approx(0.48)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("num_bins", [10, 15, 49])
def test_a_confidence_on_an_edge_falls_in_the_bin_below(num_bins, dtype):
    top = np.arange(1, num_bins + 1)[:, None] / num_bins
    probabilities = np.hstack([top, np.repeat((1 - top) / 99, 99, axis=1)]).astype(dtype)
    with np.errstate(divide="ignore"):
        diagram = reliability_diagram(np.log(probabilities), np.zeros(num_bins, int), num_bins=num_bins)
    np.testing.assert_array_equal(diagram.counts, 1)


def test_a_confidence_just_past_an_edge_falls_in_the_bin_above():
    assert reliability_diagram(np.float32([[1e-5, 0]]), [0], num_bins=2).counts.tolist() == [0, 1]


@pytest.mark.parametrize("function", EVERY_FUNCTION)
def test_batch_axes_offsets_and_impossible_classes_change_nothing(overconfident, function):
    logits, labels = overconfident
    expected = jax.tree.leaves(function(logits, labels))
    for arguments in [
        (logits.reshape(20, 30, 5), labels.reshape(20, 30).astype(np.uint8)),
        (logits + 1e6, labels),
        (np.pad(logits, [(0, 0), (1, 0)], constant_values=-INF), labels + 1),
        (np.pad(logits, [(0, 0), (1, 0)], constant_values=np.finfo(float).min), labels + 1),
    ]:
        for result, value in zip(jax.tree.leaves(function(*arguments)), expected, strict=True):
            np.testing.assert_allclose(result, value, rtol=1e-8)


@pytest.mark.parametrize(
    ("logits", "label", "expected"),
    [
        ([1e8, 1e8], 0, np.log(2)),
        ([-INF, 0, 0], 1, np.log(2)),
        ([1e4, -1e4], 1, 2e4),
        ([50.0, 0.0], 0, np.exp(-50)),
        ([-INF, 0], 0, INF),
        ([3.0], 0, 0.0),
        (jnp.array([8, 0], jnp.bfloat16), 0, np.log1p(np.exp(-8))),
    ],
)
def test_negative_log_likelihood_of_one_hard_example(logits, label, expected):
    assert negative_log_likelihood(logits, label) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("score", SCORES)
def test_scores_of_jax_arrays_are_python_floats(score):
    result = score(jnp.array([[8, 0], [1, 2]], jnp.bfloat16), jnp.array([0, 0]))
    assert type(result) is float and result == score([[8.0, 0.0], [1.0, 2.0]], [0, 0])


@pytest.mark.parametrize(
    ("logits", "labels", "expected"),
    [
        ([[2, 0], [0, 1]], [0, 1], (1e-8, True)),
        ([[1e4, -1e4]], [0], (1e-8, True)),
        ([[2, 0], [1, 1]], [0, 1], (1e-8, True)),
        ([[2, 0], [0, 1]], [1, 0], (1e8, True)),
        ([[2, 0], [2, 0]], [0, 1], (1e8, True)),
        ([[0, -INF]], [1], (1e8, True)),
        ([[3, 3], [0, -INF]], [1, 0], (1.0, False)),
    ],
    ids=["separable", "saturated", "right or tied", "all wrong", "chance", "impossible", "flat"],
)
def test_temperature_without_a_single_best_value(logits, labels, expected):
    assert fit_temperature(logits, labels) == expected


def test_an_impossible_label_does_not_move_the_temperature():
    fit = fit_temperature([[2, 0]] * 4 + [[0, -INF]], [0, 0, 0, 1, 1])
    assert fit == (pytest.approx(2 / np.log(3)), False)


@pytest.mark.parametrize("function", EVERY_FUNCTION)
@pytest.mark.parametrize(
    ("logits", "labels", "error", "message"),
    [
        (np.zeros((2, 3)), [0, 3], ValueError, r"\[0, 3\), got 3"),
        (np.zeros((2, 3)), [0, -1], ValueError, "got -1"),
        (np.zeros((2, 3)), [[0], [1]], ValueError, r"\(2, 3\).*\(2, 1\)"),
        (np.zeros((2, 3)), [0], ValueError, r"\(2, 3\).*\(1,\)"),
        (np.zeros((2, 3)), [0.0, 1.0], TypeError, "float64"),
        (np.zeros((2, 3), complex), [0, 1], TypeError, "complex"),
        (np.zeros((0, 3)), [], ValueError, "at least one example"),
        ([[0, 0], [0, np.nan]], [0, 0], ValueError, "example 1 hold nan"),
        ([[0, INF]], [0], ValueError, "example 0 hold inf"),
        ([[-INF, -INF]], [0], ValueError, "all -inf"),
    ],
)
def test_bad_input_is_refused(function, logits, labels, error, message):
    with pytest.raises(error, match=message):
        function(logits, labels)


def test_bad_bins_and_tracing_are_refused():
    with pytest.raises(ValueError, match="num_bins"):
        expected_calibration_error([[0, 1]], [0], num_bins=0)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(brier_score)(jnp.zeros((1, 2)), jnp.zeros(1, int))


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # older versions lack its successor
def test_smoothed_targets_keep_the_temperature_finite_and_are_scikit_learns():
    separable = fit_temperature([[2.0, 0.0, -np.inf]] * 8, [0] * 8, smoothed=True)
    assert separable == (pytest.approx(2 / np.log(9)), False)
    margins, labels = np.array([3.0, 1, -0.5, 2, -2, -1]), np.array([1, 1, 1, 0, 0, 0])
    both, weights = np.r_[labels, 1 - labels], np.repeat([7 / 8, 1 / 8], 6)
    peer = LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-10).fit(
        np.tile(margins, 2)[:, None], both, weights
    )
    fitted = fit_temperature(np.c_[0 * margins, margins], labels, smoothed=True)
    assert 1 / fitted.temperature == pytest.approx(peer.coef_[0, 0], rel=1e-4)
