import chex
import jax
import numpy as np

import mpjax
from tests.reference import P, Q, R

INF = np.inf
Z, ORACLE, PRIOR = np.log(np.float32([Q, R, P]))


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=0, atol=3e-7, equal_nan=False)


class TestWorkedValues(chex.TestCase):
    @chex.all_variants(with_pmap=False)
    def test_equation_11(self):
        result = self.variant(mpjax.likelihood_gradient)(Z, ORACLE, prior_logits=PRIOR)
        close(result, [-0.0266453, -0.1789727, 0.2056180])

    @chex.all_variants(with_pmap=False)
    def test_equation_19(self):
        result = self.variant(mpjax.intersection_gradient)(Z, ORACLE, 2.0, prior_logits=PRIOR)
        close(result, [0.1425130, -0.2144193, 0.0719063])


def test_closed_forms_equal_autodiff_under_every_pattern_of_zeros():
    zeros = np.where(list(np.ndindex((2,) * 9)), -INF, 0).reshape(-1, 3, 3)
    z, r, p = np.float32(zeros + np.array([Z, ORACLE, PRIOR])).swapaxes(0, 1)

    @jax.jit
    @jax.grad
    def likelihood(z):
        return mpjax.log_likelihood(z, r, prior_logits=p).sum()

    @jax.jit
    @jax.grad
    def intersection(z, alpha):
        return mpjax.log_intersection(z, r, alpha, prior_logits=p).sum()

    close(mpjax.likelihood_gradient(z, r, prior_logits=p), likelihood(z))
    for alpha in (0.5, 1, 2, INF):
        close(mpjax.intersection_gradient(z, r, alpha, prior_logits=p), intersection(z, alpha))
