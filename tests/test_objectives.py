import re

import chex
import jax
import numpy as np

import mpjax
from tests.reference import P, Q, R

INF = np.inf
Z, ORACLE, PRIOR = np.log(np.float32([Q, R, P]))


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=2e-6, atol=1e-7)


class TestWorkedValues(chex.TestCase):
    @chex.all_variants(with_pmap=False)
    def test_posterior(self):
        expected = [0.1733547, 0.3210273, 0.5056180]
        close(self.variant(mpjax.posterior)(Z, ORACLE, prior_logits=PRIOR), expected)
        close(self.variant(mpjax.log_posterior)(Z, ORACLE, prior_logits=PRIOR), np.log(expected))

    @chex.all_variants(with_pmap=False)
    def test_likelihood(self):
        close(self.variant(mpjax.log_likelihood)(Z, ORACLE, prior_logits=PRIOR), -0.5219989)

    @chex.all_variants(with_pmap=False)
    def test_intersection(self):
        close(self.variant(mpjax.log_intersection)(Z, ORACLE, 2.0, prior_logits=PRIOR), -1.345152)

    @chex.all_variants(with_pmap=False)
    def test_subset_likelihood(self):
        close(self.variant(mpjax.log_subset_likelihood)(Z, ORACLE, 2.0), -0.9422917)

    @chex.all_variants(with_pmap=False)
    def test_subset_intersection(self):
        close(self.variant(mpjax.log_subset_intersection)(Z, ORACLE, 2.0, prior_logits=PRIOR), -1.765444)


def test_a_hard_label_has_the_models_log_probability_under_any_prior():
    labels = np.where(np.eye(3), 0, -INF)
    close(mpjax.log_likelihood(Z, labels, prior_logits=PRIOR), np.log(Q))


def test_rounding_never_lifts_a_probability_above_one():
    z = np.random.default_rng(0).normal(size=(2000, 5))
    assert np.asarray(mpjax.log_likelihood(z, np.zeros(5))).max() == 0
    assert np.asarray(mpjax.log_max_probability(z, prior_logits=z + 3)).max() == 0


def test_a_confident_half_precision_model_keeps_its_small_log_likelihood():
    result = mpjax.log_likelihood(np.array([8, 0], jax.numpy.bfloat16), [0, -INF])
    np.testing.assert_allclose(result, -np.log1p(np.exp(-8)), rtol=1e-6)


def test_each_argument_may_bring_its_own_batch_axis():
    z, r, p = np.random.default_rng(0).normal(size=(3, 2, 3)).astype(np.float32)
    alpha = np.float32([0.5, INF])
    grid = mpjax.log_intersection(z[:, None, None, None], r[:, None, None], alpha[:, None], prior_logits=p)
    assert grid.shape == (2, 2, 2, 2)
    for i, j, k, m in np.ndindex(grid.shape):
        close(np.asarray(grid)[i, j, k, m], mpjax.log_intersection(z[i], r[j], alpha[k], prior_logits=p[m]))


def test_the_objectives_stand_on_no_rule_that_knows_their_gradient():
    # Otherwise comparing their gradients with Eqs. 11 and 19 would compare a formula with itself.
    program = str(jax.make_jaxpr(mpjax.log_intersection)(Z, ORACLE, 2.0))
    names = set(re.findall(r"custom_jvp_call\[\s*name=(\w+)", program))
    assert names == {"subtract_constant", "times_alpha", "_log_sum_exp", "_max_of_shifted"}
