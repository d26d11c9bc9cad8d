"""The hidden penalty against mpmath, and its layer."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

import mpjax
from mpjax.losses import hidden_penalty
from mpjax.nn import HiddenPenalty, total_penalty
from tests import reference
from tests.reference import mp

pytestmark = pytest.mark.optimized

INF = np.inf
H = np.float32([1, 2, 3])
differentiate = jax.jit(jax.value_and_grad(hidden_penalty, (0, 1)))


def exact(row, alpha):
    q, alpha = reference.softmax([mp.mpf(float(h)) for h in row]), min(mp.mpf(alpha), reference.HARD)
    return mp.log(reference.norm(q, alpha)) + (1 - 1 / alpha) * mp.log(len(q))


def assert_exact(row, alpha):
    row, alpha = np.float32(row), float(np.float32(alpha))
    value, (gradient, by_alpha) = differentiate(row, alpha)
    spread = min(float(row.max()) - float(row.min()), 10)  # small activations keep a small error
    np.testing.assert_allclose(value, float(exact(row, alpha)), rtol=1e-5, atol=5e-7 * spread + 1e-24)
    q = reference.softmax([mp.mpf(float(h)) for h in row])
    skeleton = reference.normalized([x ** min(alpha, reference.HARD) for x in q])
    np.testing.assert_allclose(gradient, np.float64(skeleton) - np.float64(q), atol=1e-6)
    assert np.isfinite(by_alpha)


class TestWorkedValue(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_value(self):
        np.testing.assert_allclose(self.variant(hidden_penalty)(H, 2.0), 0.2131660, atol=2e-7)


@pytest.mark.parametrize("alpha", [1e-3, 0.5, 1, 2, 1e4, INF])
def test_hard_rows(alpha):
    for row in [
        (-INF, 0, 0),
        (-INF, 0, -INF),
        (1e8,) * 3,
        (1e4, -1e4, 0),
        (0, 1e-4, 3e-4),
        (2, 2, -1),
        (-3e38, 0, 1),
    ]:
        assert_exact(row, alpha)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.tuples(*[st.floats(-30, 30).map(lambda h: round(h, 4))] * 3), st.floats(0.05, 50))
def test_random_rows(row, alpha):
    assert_exact(row, alpha)


def test_it_is_minus_the_log_of_the_prior_weighted_bound_along_any_axis():
    maps, alpha = (
        np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32),
        np.float32([0.5, 2, INF]),
    )
    expected = -mpjax.log_renyi_probability(maps.swapaxes(1, 2), alpha)
    np.testing.assert_allclose(hidden_penalty(maps, alpha, axis=1), expected, atol=1e-6)


def test_equal_channels_cost_nothing_and_curve_as_the_variance():
    assert not hidden_penalty(np.full((2, 7), 3.3), 3.0).any()
    hessian = jax.jit(jax.hessian(lambda h: hidden_penalty(h, 2.0)))
    np.testing.assert_allclose(hessian(jnp.zeros(2)), [[0.25, -0.25], [-0.25, 0.25]])


def test_half_precision_an_empty_batch_and_an_empty_row():
    half = hidden_penalty(jnp.bfloat16(H), 2.0)
    assert (half.dtype, half) == (jnp.float32, hidden_penalty(H, 2.0))
    assert hidden_penalty(np.zeros((0, 3)), 2.0).shape == (0,)
    value, (gradient, by_alpha) = differentiate(np.float32([-INF] * 3), 2.0)
    assert (value, gradient.tolist(), by_alpha) == (INF, [0, 0, 0], 0)


def test_bad_input():
    with pytest.raises(ValueError, match="alpha must be positive"):
        hidden_penalty(H, 0)
    with pytest.raises(ValueError, match=r"activations of shape \(3,\) have no axis 1"):
        hidden_penalty(H, 2, axis=1)
    for row, alpha in [(H, -1.0), (H * np.nan, 2.0), (H * np.nan, INF)]:
        assert np.isnan(differentiate(row, alpha)[0])


def test_layers_pass_their_input_on_and_record_without_compiling_again():
    model, traces = nnx.Sequential(HiddenPenalty(), lambda h: 2 * h, HiddenPenalty(3.0)), []

    @nnx.jit
    def forward(model, h):
        traces.append(h)
        return model(h), total_penalty(model)

    for h in (H, 5 * H):
        output, penalty = forward(model, np.stack([h, 0 * h]))
        np.testing.assert_array_equal(output[0], 2 * h)
        assert penalty == pytest.approx(float(exact(h, 2) + exact(2 * h, 3)) / 2, rel=1e-5)
    assert len(traces) == 1
    with pytest.raises(ValueError, match="holds no HiddenPenalty"):
        total_penalty(nnx.Sequential(nnx.relu))


def test_stacked_layers_add_up_with_plain_ones():
    stacked, plain = nnx.vmap(lambda _: HiddenPenalty())(jnp.arange(2)), HiddenPenalty()
    activations = jnp.array([1.0, 2.0, 3.0])
    nnx.scan(lambda carry, layer: layer(carry), out_axes=nnx.Carry)(plain(activations), stacked)
    assert total_penalty(nnx.List([plain, stacked])) == pytest.approx(3 * 0.2131660, rel=1e-5)
