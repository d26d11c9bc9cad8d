"""The losses with one bound for a whole batch, against their formulas in mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import optax
import pytest

from mpjax.losses import intersection_loss_with_integer_labels, joint_loss, pooled_loss
from mpjax.training import Config, assembly
from mpjax.training.parts import objectives
from mpjax.training.parts.context import Sizes
from mpjax.training.resolve import draft

pytestmark = pytest.mark.slow

INF = np.inf
LABELS = np.array([2, 0, 1])
PLAIN = [[0.5, -1, 2], [1, 0.25, -0.5], [0, 3, 1]]
CASES = {
    "plain": (PLAIN, 2, [0.25, 1, -0.75]),
    "a state without mass": ([[-INF, 0, 0], *PLAIN[1:]], 1, [0, 0, 0]),
    "small alpha": (PLAIN, 1e-3, [0.25, 1, -0.75]),
    "infinite alpha": (PLAIN, INF, [0.25, 1, -0.75]),
    "large logits": ([[1e4, -1e4, 0], *PLAIN[1:]], 1e4, [0, 0, 0]),
    "a large offset": (np.full((3, 3), 1e8), 1, [1e8] * 3),
    "confident": (12 * np.eye(3)[LABELS], 1, [0, 0, 0]),
}
both = pytest.mark.parametrize("loss", [pooled_loss, joint_loss])


def formula(loss, logits, alpha, prior):
    weights = [[mp.exp(z) for z in row] for row in logits]
    if loss is pooled_loss:
        weights = [[w / sum(row) / mp.exp(p) for w, p in zip(row, prior, strict=True)] for row in weights]
    alpha, count = min(alpha, mp.mpf(10) ** 25), len(weights)
    bound = mp.log(sum(w**alpha for row in weights for w in row) / count) / alpha
    return bound - sum(mp.log(row[label]) for row, label in zip(weights, LABELS, strict=True)) / count


@pytest.mark.optimized
@both
@mp.workdps(80)
def test_values_and_derivatives_are_the_formulas(loss):
    def ours(logits, alpha, prior):
        return loss(logits, LABELS, alpha, **{"prior_logits": prior} if loss is pooled_loss else {})

    probe = jax.jit(
        lambda *point: (ours(*point), *(d(ours, (0, 1, 2))(*point) for d in (jax.grad, jax.jacfwd)))
    )
    for note, case in CASES.items():
        point = [np.float32(each) for each in case]
        value, gradient, forward = probe(*point)
        exact = [np.vectorize(mp.mpf, otypes=[object])(each.astype(float)) for each in point]

        def moved(place, index, step, exact=exact):
            logits, alpha, prior = arrays = [each.copy() for each in exact]
            arrays[place][index] += step
            return formula(loss, logits, alpha[()], prior)

        np.testing.assert_allclose(value, float(moved(1, (), 0)), rtol=1e-5, err_msg=note)
        for place, array in enumerate(point):
            h = mp.mpf(10) ** -30
            derivatives = [
                float((moved(place, i, h) - moved(place, i, -h)) / (2 * h)) for i in np.ndindex(array.shape)
            ]
            for got in (gradient, forward):
                np.testing.assert_allclose(
                    got[place].ravel(), derivatives, rtol=1e-4, atol=2e-6, err_msg=note
                )


def test_worked_values():
    logits, labels = np.log([[0.2, 0.5, 0.3], [0.7, 0.2, 0.1]]), np.array([1, 0])
    assert pooled_loss(logits, labels, 2) == pytest.approx(0.1366467, rel=1e-5)
    assert pooled_loss(logits, labels, 2, prior_logits=np.log([0.5, 0.3, 0.2])) == pytest.approx(0.2595386)
    assert joint_loss(np.array([[1.0, 2, 3], [0, 0, 1]]), np.array([2, 0]), 1) == pytest.approx(1.3596593)


@both
def test_one_example_gives_the_intersection_loss(loss):
    confident = loss(jnp.array([[8, 0]], jnp.bfloat16), np.array([0]), 1)
    assert confident.dtype == np.float32 and confident == pytest.approx(3.354e-4, rel=1e-3)
    hessian = jax.hessian(lambda logits: loss(logits, np.array(0), 1))(np.zeros(2))
    np.testing.assert_allclose(hessian, [[0.25, -0.25], [-0.25, 0.25]], atol=1e-6)
    assert loss(np.ones((3, 1)), 0 * LABELS, 2) == 0 == loss(np.ones((0, 3)), LABELS[:0], 2)


@both
def test_excluded_examples_count_for_nothing(loss):
    logits, labels = np.array([*PLAIN, [np.nan, INF, 0]]).reshape(2, 2, 3), np.array([[2, 0], [1, -100]])
    both = jax.jit(jax.value_and_grad(lambda logits, where: loss(logits, labels, 2, where=where)))
    value, gradient = both(logits, labels >= 0)
    expected, derivative = jax.value_and_grad(loss)(np.array(PLAIN), LABELS, 2)
    assert value == pytest.approx(float(expected))
    np.testing.assert_allclose(gradient.reshape(4, 3), [*derivative, [0, 0, 0]], atol=1e-6)
    value, gradient = both(logits, labels > 9)
    assert value == 0 and not gradient.any()


@both
def test_what_is_impossible_is_infinite_and_what_is_invalid_is_nan(loss):
    both = jax.jit(jax.value_and_grad(loss))
    for row in ([0, 0, -INF], [-INF] * 3):
        value, gradient = both(np.array([row, *PLAIN[1:]]), LABELS, 2.0)
        assert value == INF and not gradient.any()
    for labels, alpha in [([3, 0, 1], 2.0), ([-1, 0, 1], 2.0), (LABELS, 0.0), (LABELS, np.nan)]:
        assert all(np.isnan(each).all() for each in both(np.array(PLAIN), np.array(labels), alpha))
        with pytest.raises(ValueError, match=r"labels|alpha"):
            loss(np.array(PLAIN), np.array(labels), alpha)


def test_a_prior_with_a_zero_gives_the_limit():
    def at(zero, logits, labels):
        return float(pooled_loss(np.array(logits), np.array(labels), 2, prior_logits=np.array([zero, 0, 1])))

    assert at(-INF, PLAIN, [0, 0, 0]) == pytest.approx(at(-30, PLAIN, [0, 0, 0]), rel=1e-4)
    assert at(-INF, [[-INF, 0, 1], *PLAIN[1:]], [1, 0, 0]) == INF
    dropped = [[-INF, *row[1:]] for row in PLAIN]
    assert at(-INF, dropped, [1, 2, 1]) == pytest.approx(at(5, dropped, [1, 2, 1]), rel=1e-5)


@pytest.mark.parametrize(
    "wrong", [{"alpha": np.ones(3)}, {"where": np.eye(3) > 0}, {"prior_logits": np.eye(3)}]
)
def test_what_varies_within_a_bound_is_refused(wrong):
    with pytest.raises(ValueError, match=rf"shape \(3, 3\) need {next(iter(wrong))} of shape"):
        pooled_loss(np.array(PLAIN), LABELS, **{"alpha": 2} | wrong)


def test_the_trainers_objectives_and_controls():
    logits, prior = jnp.array(PLAIN), np.log(np.float32([0.5, 0.3, 0.2]))

    def built(objective):
        loss = assembly.build_loss(draft(Config(objective=objective, alpha=3)), prior, Sizes(*logits.shape))
        return float(loss(logits, LABELS).mean())

    apart = intersection_loss_with_integer_labels(logits, LABELS, 3, prior_logits=prior).mean()
    assert apart < built("pooled") == pytest.approx(float(formula(pooled_loss, PLAIN, 3, prior.tolist())))
    assert built("joint") == pytest.approx(float(formula(joint_loss, PLAIN, 3, None)))
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, LABELS)
    expected = np.mean(cross_entropy + 0.5 * np.log(np.exp(PLAIN).sum(1)) ** 2)
    assert built("z_loss(weight=0.5)") == pytest.approx(float(expected))
    hidden, variance = (
        objectives.PENALTIES[f"{name}_weight"](logits / 100, 2.0) for name in ("hidden", "variance")
    )
    np.testing.assert_allclose(variance, hidden, rtol=0.02)
