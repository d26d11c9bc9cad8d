"""What the losses add to the other functions: labels, `where` and `axis`. See also test_hard_inputs.py."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax

from mpjax.losses import intersection_loss, intersection_loss_with_integer_labels
from tests import reference
from tests.reference import P, Q, R

pytestmark = pytest.mark.optimized

INF, NAN, LN2 = np.inf, np.nan, np.log(2)
integer_loss = intersection_loss_with_integer_labels


def soft_loss(logits, labels, alpha, *, axis=-1, **options):
    """`intersection_loss` on integer labels; one out of range becomes a row that is no distribution."""
    numpy = jnp if isinstance(labels, jax.Array) else np
    labels, classes = numpy.asarray(labels)[..., None], np.shape(logits)[axis]
    one_hot = numpy.where((labels < 0) | (labels >= classes), -1.0, labels == np.arange(classes))
    return intersection_loss(logits, numpy.moveaxis(one_hot, -1, axis), alpha, axis=axis, **options)


both = pytest.mark.parametrize("loss", [integer_loss, soft_loss], ids=["integer", "soft"])


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=2e-6, atol=1e-7, equal_nan=False)


@functools.partial(jax.jit, static_argnums=0)
def _traced(loss, logits, labels, alpha, prior, where):
    def total(logits, alpha, prior):
        losses = loss(logits, labels, alpha, prior_logits=prior, where=where)
        return losses.sum(), losses

    gradients, losses = jax.grad(total, (0, 1, 2), has_aux=True)(logits, alpha, prior)
    return losses, *gradients


def traced(loss, logits, labels, alpha=(1, 1), prior=((0, 0, 0),) * 2, where=((1, 1, 1),) * 2):
    """Two examples' losses, and the gradients in the logits, α and the prior."""
    floats = [np.float32(value) for value in (logits, alpha, prior)]
    return jax.device_get(_traced(loss, floats[0], np.int32(labels), *floats[1:], np.bool_(where)))


class TestWorkedValues(chex.TestCase):
    @chex.all_variants(with_pmap=False)
    def test_soft_labels(self):
        close(self.variant(intersection_loss)(np.log(Q), R, 2.0, prior_logits=np.log(P)), 0.7855359)

    @chex.all_variants(with_pmap=False)
    def test_integer_labels(self):
        close(self.variant(integer_loss)(np.array([1.0, 2.0, 3.0]), np.array(0), 2.0), 2.071466)


@both
def test_a_class_without_mass(loss):
    losses, by_logits, by_alpha, _ = traced(loss, [[-INF, 0, 0]] * 2, [1, 0])
    close(losses, [LN2, INF])
    close(by_logits, [[0, -0.5, 0.5], [0, 0, 0]])
    close(by_alpha, [-LN2, 0])


@both
def test_a_large_offset_and_a_confident_example_lose_no_precision(loss):
    losses, by_logits, *_ = traced(loss, [[1e8, 1e8, -INF], [30, 0, -INF]], [0, 0])
    np.testing.assert_allclose(losses, [LN2, np.exp(-30)], rtol=1e-6)
    np.testing.assert_allclose(by_logits[:, 1], [0.5, np.exp(-30)], rtol=1e-6)


@both
@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_half_precision_is_computed_in_float32(loss, dtype):
    result = loss(np.array([8, 0], dtype), 0, 1)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, np.log1p(np.exp(-8)), rtol=1e-6)


@both
def test_forward_mode_and_higher_orders_without_a_prior(loss):
    def function(logits):
        return loss(logits, 0, 1)

    @jax.jit
    def derivatives(logits):
        return (
            jax.jacfwd(function)(logits),
            jax.jacrev(jax.grad(function))(logits),
            jax.hessian(function)(logits),
        )

    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        gradient, *hessians = derivatives(np.float32([0, 0, -INF]))
    close(gradient, [-0.5, 0.5, 0])
    close(hessians, [[[0.25, -0.25, 0], [-0.25, 0.25, 0], [0, 0, 0]]] * 2)


@both
@pytest.mark.parametrize("label", [3, -1, -100])
def test_a_label_out_of_range_raises_when_concrete_and_is_nan_when_traced(loss, label):
    with pytest.raises(ValueError, match="labels must be"):
        loss(np.zeros((2, 3)), [0, label], 1)
    for logits, alpha in ([0, 0, 0], 1), ([0, 0, 0], INF), ([-INF, 0, -INF], 1):
        losses, by_logits, *_ = traced(loss, [[0, 0, 0], logits], [0, label], [1, alpha])
        close([losses[0], *by_logits[0]], [np.log(3), -2 / 3, 1 / 3, 1 / 3])
        assert np.isnan([losses[1], by_logits[1, 1]]).all()


@both
@pytest.mark.parametrize("junk", [0, NAN, INF, -INF])
def test_excluded_examples_count_for_nothing_whatever_they_hold(loss, junk):
    rows = [[0, 0, 0], [junk, 1, junk]]
    results = traced(loss, rows, [0, -100], [1, junk], rows, [[1, 1, 1], [0, 0, 0]])
    close(results[0][0], np.log(3))
    assert not any(result[1].any() for result in results)
    assert not any(map(np.any, traced(loss, rows, [-100, 3], [junk] * 2, rows, np.zeros((2, 3)))))


@both
@pytest.mark.parametrize("junk", [1e30, NAN, INF])
def test_an_excluded_class_drops_out_and_an_excluded_label_costs_infinity(loss, junk):
    rows = [[junk, 0, 0]] * 2
    losses, by_logits, by_alpha, by_prior = traced(loss, rows, [1, 0], prior=rows, where=[[0, 1, 1]] * 2)
    close(losses, [LN2, INF])
    close([by_logits, -by_prior], [[[0, -0.5, 0.5], [0, 0, 0]]] * 2)
    close(by_alpha, [-LN2, 0])


@both
@pytest.mark.parametrize("axis", [0, 1])
def test_axis_where_prior_and_alpha_line_up_even_when_all_sizes_are_equal(loss, axis):
    random = np.random.default_rng(axis)
    logits, prior = random.normal(size=(3, 3, 3)), random.normal(size=3)
    labels, alpha = random.integers(3, size=(3, 3)), random.uniform(0.5, 4, size=(3, 3))
    where = np.triu(np.ones((3, 3), bool))
    expected = np.zeros((3, 3))
    for index in zip(*where.nonzero(), strict=True):
        row = np.moveaxis(logits, axis, -1)[index]
        expected[index] = reference.intersection_loss_with_integer_labels(
            row, labels[index], alpha[index], prior
        )
    close(
        loss(logits, np.where(where, labels, -100), alpha, prior_logits=prior, axis=axis, where=where),
        expected,
    )


def test_a_class_mask_agrees_with_optax():
    logits, labels = np.float32([[0.5, 2, -1], [3, 1, 0]]), np.int32([0, 2])
    where = np.bool_([[1, 0, 1], [0, 1, 1]])
    expected = jax.jit(optax.softmax_cross_entropy_with_integer_labels)(logits, labels, where=where)
    close(integer_loss(logits, labels, 1, where=where), expected)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_mask_of_the_classes_alone_broadcasts_along_their_axis(axis):
    rng, where = np.random.default_rng(0), np.bool_([1, 0, 1, 1])
    logits, labels = rng.normal(size=(2, 3, 4)), rng.integers(3, size=(2, 3))
    expected = optax.softmax_cross_entropy_with_integer_labels(2 * logits[..., where], labels) / 2
    logits, labels = np.moveaxis(logits, -1, axis), np.flatnonzero(where)[labels]
    close(integer_loss(logits, labels, 2, axis=axis, where=where), expected)
    one_hot = jax.nn.one_hot(labels, 4, axis=axis)
    close(jax.jit(lambda mask: intersection_loss(logits, one_hot, 2, axis=axis, where=mask))(where), expected)


@both
def test_an_empty_batch(loss):
    result = loss(np.zeros((0, 3)), np.zeros(0, int), 2)
    assert result.shape == (0,)


def test_many_classes_agree_with_optax_to_second_order():
    logits, labels = np.random.default_rng(0).normal(size=(2, 300)).astype(np.float32), np.array([299, 0])

    @functools.partial(jax.jit, static_argnums=0)
    def derivatives(loss, logits):
        return jax.jvp(jax.value_and_grad(lambda z: loss(z, labels).sum()), (logits,), (logits,))

    got = derivatives(functools.partial(integer_loss, alpha=1), logits)
    expected = derivatives(optax.softmax_cross_entropy_with_integer_labels, logits)
    chex.assert_trees_all_close(got, expected, rtol=1e-5, atol=1e-6)


def test_a_narrow_label_type_reaches_its_last_class():
    logits = np.where(np.arange(300) == 255, 0, -INF)
    assert integer_loss(logits, np.uint8(255), 1) == 0


def test_a_wide_label_does_not_wrap_when_only_the_mask_is_traced():
    masked = jax.jit(lambda where: integer_loss(np.zeros((1, 3)), np.array([2**32 + 1]), 1, where=where))
    assert np.isnan(masked(np.array([True]))).all()


@pytest.mark.parametrize(("loss", "labels"), [(integer_loss, [0, 3]), (intersection_loss, [0.0, 3.0, 0.0])])
def test_constant_labels_are_checked_under_jit_beside_a_constant_mask(loss, labels):
    labels, where = jnp.array(labels), jnp.array([True, True])
    with pytest.raises(ValueError, match="labels must be"):
        jax.jit(lambda logits: loss(logits, labels, 1, where=where))(np.zeros((2, 3)))


def test_the_gradient_in_soft_labels_is_right_at_zero_too():
    labels = np.float32([R, [1, 0, 0], [0, 0, 0]])
    gradient = jax.jit(jax.grad(lambda r: intersection_loss(np.log(Q), r, 2, prior_logits=np.log(P)).sum()))
    close(gradient(labels), [-Q / P / (R @ (Q / P)), -Q / P / (Q / P)[0], [0, 0, 0]])


def test_a_large_tangent_on_an_unlabelled_class_does_not_overflow():
    def along(logits, tangent):
        return jax.jvp(lambda logits: intersection_loss(logits, [1.0, 0.0], 1), (logits,), (tangent,))

    close(jax.jit(along)(np.float32([0, 86]), np.float32([0, 1e4])), [86, 1e4])


def test_soft_labels_are_not_soft_label_cross_entropy():
    logits, labels = np.float32([5, 0, -5]), np.float32([0.5, 0.5, 0])
    close(intersection_loss(logits, labels, 1), -np.log(softmax(logits) @ labels))


@pytest.mark.parametrize(
    ("loss", "changes", "error", "message"),
    [
        (integer_loss, {"labels": [0.0, 1.0]}, TypeError, "float64"),
        (integer_loss, {"labels": [True, False]}, TypeError, "bool"),
        (integer_loss, {"labels": None}, TypeError, "labels must be an array"),
        (integer_loss, {"labels": [0, 2**32]}, ValueError, "4294967296"),
        (integer_loss, {"axis": 2}, ValueError, r"\(2, 3\) have no axis 2"),
        (integer_loss, {"where": [True] * 4}, ValueError, r"\(2, 3\).*\(4,\)"),
        (integer_loss, {"where": [1.0, 0.0]}, TypeError, "boolean mask"),
        (integer_loss, {"alpha": [[1], [2]]}, ValueError, r"\(2, 3\).*\(2, 1\)"),
        (intersection_loss, {"labels": [NAN, 0, 1]}, ValueError, "probabilities, got nan"),
        (intersection_loss, {"labels": [2.0, 0, 1]}, ValueError, "probabilities, got 2"),
        (intersection_loss, {"logits": np.zeros((2, 2))}, TypeError, "with_integer_labels"),
    ],
)
def test_malformed_input_is_named(loss, changes, error, message):
    with pytest.raises(error, match=message):
        loss(**{"logits": np.zeros((2, 3)), "labels": [0, 1], "alpha": 1} | changes)


def test_labels_with_a_stray_axis_are_not_paired_with_every_example():
    with pytest.raises(ValueError, match=r"\(2, 3\) got labels of shape \(2, 1, 3\)"):
        intersection_loss(np.zeros((2, 3)), np.eye(3)[[[0], [1]]], 2.0)


@pytest.mark.parametrize("margin", [15.0, 17.0, 60.0])
def test_a_confident_soft_label_keeps_its_gradient(margin):
    gradient = jax.grad(intersection_loss)(np.float32([margin, 0]), np.float32([1, 0]), 1.0)
    np.testing.assert_allclose(gradient, np.array([-1, 1]) / (1 + np.exp(margin)), rtol=1e-5)
