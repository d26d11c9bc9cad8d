"""Inside a caller's `jit`, XLA may compute the logits twice, with and without a fused multiply-add."""

import jax
import numpy as np
import pytest

import mpjax
from mpjax import losses
from mpjax._core.logspace import log_sum_exp
from mpjax._core.power_mean import log_mean_exp

pytestmark = [pytest.mark.optimized, pytest.mark.slow]

X, SCALE, OFFSET = np.random.default_rng(0).normal(size=(3, 200, 5)).astype(np.float32)
FUNCTIONS = {
    "soft bound": mpjax.log_soft_probability,
    "Rényi bound": lambda z, alpha: mpjax.log_renyi_probability(z, alpha, prior_logits=OFFSET),
    "skeleton": lambda z, alpha: mpjax.skeleton(z, alpha)[:, 0],
    "loss": lambda z, alpha: losses.intersection_loss_with_integer_labels(z, np.arange(200) % 5, alpha),
    "hidden penalty": losses.hidden_penalty,
}


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_logits_that_are_a_product_give_what_stored_ones_do(name, level):
    def value_and_gradient(x, scale, alpha):
        value, pull = jax.vjp(lambda x: FUNCTIONS[name](x * scale, alpha), x)
        return value, pull(np.ones(200, np.float32))[0] / scale

    compiled = jax.jit(value_and_gradient, compiler_options={"xla_backend_optimization_level": level})
    for alpha in (3.0, np.inf):
        fused, stored = compiled(X, SCALE, alpha), compiled(X * SCALE, np.ones_like(X), alpha)
        for got, want in zip(fused, stored, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, equal_nan=False)


def test_a_large_affine_layer_finds_its_maxima_at_infinite_alpha():
    x, scale = np.random.default_rng(1).normal(size=(2, 64, 512)).astype(np.float32)

    @jax.jit
    @jax.grad
    def gradient(x):
        z = x * scale + scale[0]
        loss = losses.intersection_loss_with_integer_labels(z, np.zeros(64, int), np.inf)
        return (loss - mpjax.log_hypernormalize(z, np.inf)[:, 0]).sum()

    expected = np.eye(512)[(x * scale + scale[0]).argmax(1)] - np.eye(512)[0]
    np.testing.assert_allclose(gradient(x) / scale, 2 * expected, atol=1e-6)


@pytest.mark.parametrize("level", [0, 3])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_logits_out_of_batch_normalisation_give_what_stored_ones_do(name, level):
    """The largest may be rounded one way for the maximum, and another for the subtraction."""

    def normalised(x):
        return (x - x.mean(0)) * (jax.lax.rsqrt(x.var(0)) * SCALE[0]) + OFFSET[0]

    def total(z):
        return FUNCTIONS[name](z, 3.0).sum()

    stored, pull = jax.vjp(normalised, X)
    fused = jax.jit(
        jax.grad(lambda x: total(normalised(x))), compiler_options={"xla_backend_optimization_level": level}
    )
    np.testing.assert_allclose(fused(X), pull(jax.grad(total)(stored))[0], atol=1e-4)


@pytest.mark.parametrize("miss", [-1e-7, 1e-7])
@pytest.mark.parametrize("total", [log_sum_exp, lambda shifted, alpha: log_mean_exp(shifted, alpha, 5)])
def test_a_maximum_that_misses_zero_changes_only_the_rounding(total, miss):
    value_and_gradient = jax.jit(jax.vmap(jax.value_and_grad(total), (0, None)))
    shifted = X - X.max(-1, keepdims=True)
    for got, want in zip(
        value_and_gradient(shifted + miss, 3.0), value_and_gradient(shifted, 3.0), strict=True
    ):
        np.testing.assert_allclose(got, want, atol=1e-5)
