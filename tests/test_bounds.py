import chex
import jax
import numpy as np
import pytest
from scipy.special import softmax

import mpjax
from tests.reference import P, Q

pytestmark = pytest.mark.optimized

INF = np.inf
Z, PRIOR = np.log(np.float32([Q, P]))


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=2e-6, atol=1e-7)


class TestWorkedValues(chex.TestCase):
    @chex.all_variants(with_pmap=False)
    def test_max_probability(self):
        close(self.variant(mpjax.max_probability)(Z, prior_logits=PRIOR), 0.6)
        close(self.variant(mpjax.log_max_probability)(Z, prior_logits=PRIOR), np.log(0.6))

    @chex.all_variants(with_pmap=False)
    def test_the_coin(self):
        close(self.variant(mpjax.max_probability)(np.log([0.9, 0.1])), 5 / 9)

    @chex.all_variants(with_pmap=False)
    def test_soft_probability(self):
        close(self.variant(mpjax.soft_probability)(Z, 2.0, prior_logits=PRIOR), 0.4390453)
        close(self.variant(mpjax.log_soft_probability)(Z, 2.0, prior_logits=PRIOR), np.log(0.4390453))

    @chex.all_variants(with_pmap=False)
    def test_skeleton(self):
        expected = [0.0308417, 0.5354466, 0.4337117]
        close(self.variant(mpjax.skeleton)(Z, 2.0, prior_logits=PRIOR), expected)
        close(self.variant(mpjax.log_skeleton)(Z, 2.0, prior_logits=PRIOR), np.log(expected))

    @chex.all_variants(with_pmap=False)
    def test_hypernormalize(self):
        result = self.variant(mpjax.log_hypernormalize)(np.array([1.0, 2.0, 3.0]), 2.0)
        np.testing.assert_allclose(result, [-2.071466, -1.071466, -0.071466], atol=5e-7)


def test_tied_states_share_the_gradient_at_a_concrete_infinite_alpha():
    z = np.float32([1, 1, 1, 0])
    expected = softmax(z) - np.array([1, 1, 1, 0]) / 3
    close(jax.jit(jax.grad(lambda z: mpjax.log_soft_probability(z, INF)))(z), expected)
    close(jax.jit(jax.jacfwd(mpjax.log_max_probability))(z), expected)


def test_a_confident_row_keeps_its_small_log_probability():
    np.testing.assert_allclose(mpjax.log_hypernormalize([30.0, 0.0], 1)[0], -np.exp(-30), rtol=1e-6)


def test_alpha_broadcasts_against_the_leading_axes_not_the_states():
    alphas = np.array([1.0, 2.0, INF])
    expected = [mpjax.skeleton(Z, alpha, prior_logits=PRIOR) for alpha in alphas]
    close(mpjax.skeleton(Z, alphas, prior_logits=PRIOR), expected)


def test_float64_is_used_when_enabled_and_only_for_inputs_that_have_it():
    with jax.enable_x64():
        assert mpjax.log_hypernormalize([1, 2, 3], 2).dtype == np.float64
        assert mpjax.log_hypernormalize(np.float32([1, 2, 3]), np.float64(2)).dtype == np.float32


def test_large_integers_do_not_wrap():
    close(mpjax.skeleton([2**32, 1], 1), [1, 0])


@pytest.mark.parametrize("alpha", [None, "2", 2 + 1j, True])
def test_alpha_of_the_wrong_type_is_refused(alpha):
    with pytest.raises(TypeError, match="alpha must be a real number"):
        mpjax.soft_probability(Z, alpha)


@pytest.mark.parametrize(
    ("logits", "alpha", "error", "message"),
    [
        (None, 1, TypeError, "logits must be an array"),
        ([1j, 0], 1, TypeError, "complex"),
        (1.0, 1, ValueError, "at least one state"),
        (np.zeros((2, 0)), 1, ValueError, r"at least one state.*\(2, 0\)"),
        (np.zeros((2, 3)), np.ones(3), ValueError, r"\(2, 3\) and alpha of shape \(3,\)"),
    ],
)
def test_malformed_input_is_named(logits, alpha, error, message):
    with pytest.raises(error, match=message):
        mpjax.soft_probability(logits, alpha)
