import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import mpjax
from mpjax.nn import HyperNormalization

Z = np.float32([1, 2, 3])


@pytest.mark.parametrize("alpha", [2, 2.0, np.float32(2), np.array(2.0)])
def test_the_layer_gives_the_worked_value_and_has_no_parameters(alpha):
    layer = HyperNormalization(alpha)
    np.testing.assert_allclose(nnx.merge(*nnx.split(layer))(Z), [-2.071466, -1.071466, -0.071466], atol=5e-7)
    assert not jax.tree.leaves(nnx.state(layer, nnx.Param))


def test_a_model_that_ends_in_the_layer_has_the_gradient_of_the_loss():
    head = nnx.Linear(3, 4, rngs=nnx.Rngs(0))
    model = nnx.Sequential(head, HyperNormalization(2.0))
    through_layer = nnx.jit(nnx.grad(lambda model: -model(Z)[1]))(model)
    loss = mpjax.losses.intersection_loss_with_integer_labels
    through_loss = nnx.jit(nnx.grad(lambda head: loss(head(Z), 1, 2.0)))(head)
    for got, want in zip(jax.tree.leaves(through_layer), jax.tree.leaves(through_loss), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-6)


def test_an_array_alpha_is_data_and_compiles_once():
    traces = []

    @nnx.jit
    def apply(layer):
        traces.append(layer)
        return layer(Z)

    for alpha in (0.5, 1, 2, 4, np.inf):
        result = apply(HyperNormalization(jnp.float32(alpha)))
        np.testing.assert_allclose(result, mpjax.log_hypernormalize(Z, alpha), rtol=1e-6)
    assert len(traces) == 1


@pytest.mark.parametrize("alpha", [0, -1.0, np.nan])
def test_bad_alpha_is_refused_at_construction(alpha):
    with pytest.raises(ValueError, match="alpha must be positive"):
        HyperNormalization(alpha)


def test_alpha_may_be_a_parameter():
    logits = jnp.arange(3.0)
    found = nnx.grad(lambda layer: layer(logits)[0])(HyperNormalization(nnx.Param(jnp.array(2.0))))
    expected = jax.grad(lambda alpha: -jax.nn.logsumexp(alpha * logits) / alpha)(2.0)
    np.testing.assert_allclose(found["alpha"][...], expected, rtol=1e-5)
