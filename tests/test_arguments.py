"""The index check that all functions share, and their shape checks with a symbolic size."""

import jax
import numpy as np
import pytest

import mpjax
from mpjax import conditional, estimators
from mpjax._core.arguments import check_indices
from mpjax.variables import factorized, gaussian, markov


def test_an_index_out_of_range_is_refused_or_marked_and_never_wraps():
    for index in (np.int64(2**32), np.uint64(2**64 - 1), np.int8(-1), np.uint8(3)):
        values = np.array([2, index], index.dtype)
        with pytest.raises(ValueError, match=rf"labels must be in \[0, 3\), got {index}"):
            check_indices("labels", values, 3)
        assert check_indices("labels", values, 3, where=np.array([True, False])).tolist() == [2, -1]
    traced = jax.jit(lambda values: check_indices("labels", values, 300))
    assert traced(np.uint8([255])).tolist() == [255]
    assert traced(np.int32([299, 300, -2])).tolist() == [299, -1, -1]
    for bad in (None, [0.0], [True]):
        with pytest.raises(TypeError, match="labels must be integers"):
            check_indices("labels", bad, 3)


def chain(z):
    return markov.Chain(z[:, 0], z[:, None])


def states(z):
    return z.argmax(-1)


EXPORTED = {
    "soft bound": lambda z: mpjax.log_soft_probability(z, z[..., 0] ** 2),
    "skeleton": lambda z: mpjax.skeleton(z, 2.0, prior_logits=z[0]),
    "intersection": lambda z: mpjax.log_intersection(z, -z, 2.0),
    "Rényi bound": lambda z: mpjax.log_renyi_probability(z, 2.0),
    "symmetric difference": lambda z: mpjax.symmetric_difference(z, -z, 2.0),
    "loss": lambda z: mpjax.losses.intersection_loss(z, jax.nn.softmax(z), 2.0),
    "conditional": lambda z: conditional.log_likelihood(jax.numpy.multiply, 2.0, z, states(z)),
    "estimator": lambda z: estimators.likelihood_gradient(jax.random.key(0), z, -z, num_samples=2).gradient,
    "factors": lambda z: factorized.log_probability(factorized.Factorized(z), states(z)),
    "chain's intersection": lambda z: markov.log_intersection(chain(z), chain(-z), z[:, 0, 0] ** 2),
    "chain's skeleton": lambda z: markov.marginals(markov.skeleton(chain(z), 2.0)),
    "chain's path": lambda z: markov.log_probability(chain(z), states(z)[:, :2]),
    "Gaussian": lambda z: gaussian.log_max_probability(
        gaussian.DiagonalGaussian(z, z**2), prior=gaussian.DiagonalGaussian(z[0], 9 + z[0] ** 2)
    ),
}


@pytest.mark.parametrize("name", EXPORTED)
def test_a_function_exports_with_a_symbolic_batch_size(name):
    logits = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3, 3"), np.float32)
    (result,) = jax.export.export(jax.jit(EXPORTED[name]))(logits).out_avals
    assert result.shape[0] == logits.shape[0]
