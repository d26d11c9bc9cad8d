"""The functions under JAX's stricter modes, with several class axes, and at the smallest α."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mpjax
from mpjax import losses, sets
from tests import processes
from tests import test_hard_inputs as hard
from tests.reference import P, Q, R

pytestmark = pytest.mark.slow

LOSSES = [losses.intersection_loss, losses.intersection_loss_with_integer_labels]


@pytest.mark.parametrize(
    "name", ["log_intersection", "log_renyi_probability", "skeleton", "hidden_penalty", *hard.LOSSES]
)
def test_valid_input_makes_no_nan_on_the_way(name):
    function = getattr(mpjax, name, None) or getattr(losses, name)
    others = {"log_intersection": [np.log(R)], hard.LOSSES[0]: [np.float32([0, 0, 1])], hard.LOSSES[1]: [2]}
    for alpha in (1.0, np.inf):
        with jax.debug_nans(True), jax.disable_jit():
            value, pull = jax.vjp(
                lambda z, a: function(z, *others.get(name, []), a), jnp.array([1.0, 2, 3]), alpha
            )
            assert all(np.isfinite(part).all() for part in pull(jnp.ones_like(value)))
        if name in hard.LOSSES and alpha == 1:
            np.testing.assert_allclose(value, 0.407606, atol=1e-6)


@pytest.mark.parametrize("axis", [(1, 2), (2, 0), (-1,), None])
def test_several_class_axes_are_read_as_optax_reads_them(axis):
    logits = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    one_hot = np.float32(logits == logits.min(axis, keepdims=True))
    expected = jax.jit(optax.softmax_cross_entropy, static_argnames="axis")(logits, one_hot, axis=axis)
    np.testing.assert_allclose(LOSSES[0](logits, one_hot, 1, axis=axis), expected, rtol=1e-5)
    if axis is not None:
        labels, where = np.full(expected.shape, 3), logits > -0.9
        theirs = jax.jit(optax.softmax_cross_entropy_with_integer_labels, static_argnames="axis")
        expected = theirs(logits, labels, axis=axis)
        np.testing.assert_allclose(LOSSES[1](logits, labels, 1, axis=axis), expected, rtol=1e-5)
        masked = LOSSES[1](np.where(where, logits, -np.inf), labels, 1, axis=axis)
        np.testing.assert_array_equal(LOSSES[1](logits, labels, 1, axis=axis, where=where), masked)


def test_a_label_that_rounding_left_below_zero_counts_as_zero():
    def loss(labels):
        return LOSSES[0](np.float32([1, 2, 3]), labels, 1)

    for call in (loss, jax.jit(loss)):
        np.testing.assert_allclose(call(np.float32([-3e-8, 0, 1])), 0.407606, atol=1e-6)
    assert np.isnan(jax.jit(loss)(np.float32([-1e-3, 0, 1])))


@pytest.mark.parametrize(
    ("loss", "shape", "dtype"), [(LOSSES[0], "n, 3", np.float32), (LOSSES[1], "n", np.int32)]
)
def test_the_losses_export_with_a_symbolic_batch(loss, shape, dtype):
    def masked(logits, labels):
        return loss(logits, labels, 2.0, prior_logits=np.log(P), where=logits[:, 0] < 2)

    scope = jax.export.SymbolicScope()
    shapes = [jax.export.symbolic_shape(each, scope=scope) for each in ("n, 3", shape)]
    exported = jax.export.export(jax.jit(masked))(*map(jax.ShapeDtypeStruct, shapes, (np.float32, dtype)))
    arguments = np.float32([[1, 2, 3], [3, 0, 1]]), dtype([Q, R]) if dtype is np.float32 else dtype([0, 1])
    np.testing.assert_allclose(exported.call(*arguments), masked(*arguments), rtol=1e-6)


SHARDED = """
import jax, numpy as np, mpjax
from jax.sharding import AxisType, PartitionSpec
z, labels = np.random.default_rng(0).normal(size=(2, 8)).astype(np.float32), np.array([7, 2])
prior = np.float32(np.arange(8) / 4)
functions = [
    lambda z: mpjax.losses.intersection_loss_with_integer_labels(z, labels, 2.0, prior_logits=prior),
    lambda z: mpjax.losses.intersection_loss(z, np.eye(8)[labels], 2.0),
    lambda z: mpjax.losses.hidden_penalty(z, 2.0),
    lambda z: mpjax.losses.pooled_loss(z, labels, 2.0, prior_logits=prior),
    lambda z: mpjax.losses.joint_loss(z, labels, 2.0),
    lambda z: mpjax.log_intersection(z, -z, 2.0, prior_logits=prior),
    lambda z: mpjax.log_renyi_probability(z, 0.25),
    lambda z: mpjax.events.coarsen(z, np.arange(8) % 3, num_groups=3)[:, 0],
]
run = jax.jit(lambda z: [jax.value_and_grad(lambda z: f(z).sum())(z) for f in functions])
expected = jax.device_get(run(z))
with jax.set_mesh(jax.make_mesh((2, 2), ("batch", "classes"), axis_types=(AxisType.Explicit,) * 2)):
    got = run(jax.device_put(z, PartitionSpec("batch", "classes")))
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), got, expected)
"""


def test_logits_may_be_sharded_over_the_classes_of_an_explicit_mesh():
    processes.output_of(SHARDED, devices=4)


@pytest.mark.parametrize("alpha", [1e-3, 1e-6, 1e-8])
def test_the_smallest_alphas_keep_their_precision_in_float32(alpha):
    z, r, p = np.log(np.float32([Q, R, P]))
    half_variance = (P @ np.log(Q / P) ** 2 - (P @ np.log(Q / P)) ** 2) / 2
    derivative = jax.grad(mpjax.log_renyi_probability, 1)(z, alpha, prior_logits=p)
    np.testing.assert_allclose(derivative, -half_variance, rtol=1e-3)
    # As α → 0, each event's probability is proportional to its geometric mean of p/q.
    masses = np.array([each / np.exp(np.log(each / P).mean()) for each in (Q, R)])
    overlap = sets.jaccard(z, r, alpha, prior_logits=p, coupling="nested")
    np.testing.assert_allclose(overlap, masses.min(0).sum() / masses.max(0).sum(), rtol=1e-3)
