"""Gaussians against quadrature, and at the edges of the region where the bounds are positive."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from mpjax.variables import gaussian
from mpjax.variables.gaussian import DiagonalGaussian, Gaussian

INF, NAN = np.inf, np.nan
MODEL = Gaussian(np.array([0.5, -0.25]), np.array([[0.5, -0.125], [-0.125, 0.375]]))
PRIOR = Gaussian(np.array([0.125, 0.25]), np.array([[1.5, 0.25], [0.25, 1.0]]))
STANDARD = Gaussian(np.zeros(2), np.eye(2))
AXIS = np.linspace(-12, 12, 193)
GRID = np.stack(np.meshgrid(AXIS, AXIS), -1).reshape(-1, 2)


def bound(model, alpha, prior):
    return gaussian.log_renyi_probability(model, alpha, prior=prior)


compiled_probe = jax.jit(jax.value_and_grad(bound, (0, 1, 2)))


def probe(model, alpha, prior):
    """The value, and the gradient as one vector."""
    model, prior = (type(one)(*map(np.float32, one)) for one in (model, prior))
    value, gradient = jax.device_get(compiled_probe(model, np.float32(alpha), prior))
    return value, np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])


def quadrature(model, alpha, prior):
    q, p = (multivariate_normal(*full(one)).logpdf for one in (model, prior))
    if alpha == INF:
        return minimize(lambda x: p(x) - q(x), model.mean, tol=1e-9).fun
    return -(logsumexp(alpha * q(GRID) + (1 - alpha) * p(GRID)) + 2 * np.log(AXIS[1] - AXIS[0])) / alpha


def full(one):
    return Gaussian(one.mean, np.diag(one.variance)) if isinstance(one, DiagonalGaussian) else one


def diagonal(one):
    return DiagonalGaussian(one.mean, np.diag(one.covariance))


FORMS = pytest.mark.parametrize("form", [full, diagonal])


@FORMS
@pytest.mark.parametrize("alpha", [1e-5, 0.25, 0.75, 1, 2, 8, INF])
def test_value_and_gradient_match_quadrature(form, alpha):
    point = form(MODEL), alpha, form(PRIOR)
    value, gradient = probe(*point)
    np.testing.assert_allclose(value, quadrature(*point), atol=2e-6)

    rng = np.random.default_rng(0)
    direction = jax.tree.map(lambda leaf: rng.normal(size=np.shape(leaf)), point)
    direction = jax.tree.map(lambda leaf: leaf + leaf.T, direction)
    direction = direction[0], np.array(alpha if alpha < INF else 0.0), direction[2]
    ahead, behind = (
        quadrature(*jax.tree.map(lambda x, d, step=step: x + step * d, point, direction))
        for step in (1e-4, -1e-4)
    )
    derivative = gradient @ np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(direction)])
    np.testing.assert_allclose(derivative, (ahead - behind) / 2e-4, rtol=1e-4, atol=1e-5)


@FORMS
@pytest.mark.parametrize("alpha", [1e-6, 0.5, 1, 2, 1e8, INF])
def test_equal_gaussians_give_one_with_a_finite_gradient(form, alpha):
    for one in (PRIOR, STANDARD):
        value, gradient = probe(form(one), alpha, form(one))
        assert abs(value) < 1e-6
        assert np.isfinite(gradient).all()


def test_repeated_eigenvalues_have_the_closed_form_gradient():
    value, gradient = probe(Gaussian([1, 0], np.eye(2) / 2), INF, STANDARD)
    np.testing.assert_allclose(value, np.log(0.5) - 1, rtol=1e-6)
    np.testing.assert_allclose(gradient[:6], [-2, 0, 1 - 2, 0, 0, 1], atol=1e-6)


def test_forward_mode_under_vmap_has_the_closed_form_gradient():
    def at(mean, alpha):
        return bound(Gaussian(mean, MODEL.covariance), alpha, PRIOR)

    alphas = np.array([0.25, 1, 2, 1e4])
    derivatives = jax.jit(jax.vmap(jax.jacfwd(at), (None, 0)))(MODEL.mean, alphas)
    for alpha, derivative in zip(alphas, derivatives, strict=True):
        mixture = alpha * PRIOR.covariance + (1 - alpha) * MODEL.covariance
        expected = (1 - alpha) * np.linalg.solve(mixture, MODEL.mean - PRIOR.mean)
        np.testing.assert_allclose(derivative, expected, atol=1e-6)


def mapped(matrix, one):
    return Gaussian(matrix @ one.mean, matrix @ one.covariance @ matrix.T)


def test_a_singular_gap_needs_the_shift_in_its_range_in_any_coordinates():
    inside, outside = (Gaussian(np.array([0.5, y]), np.diag([0.25, 1])) for y in (0, 0.01))
    expected = np.log(0.5) - 1 / 6
    rng = np.random.default_rng(0)
    for model, value in ((inside, expected), (outside, -INF)):
        pairs = [(diagonal(model), diagonal(STANDARD))]
        for _ in range(20):
            rotation = np.linalg.qr(rng.normal(size=(2, 2)))[0]
            matrix = 10 ** rng.uniform(-6, 6, (2, 1)) * (np.diag([1, 2]) @ rotation).T
            pairs.append((mapped(matrix, model), mapped(matrix, STANDARD)))
        for q, p in pairs:
            got, gradient = probe(q, INF, p)
            np.testing.assert_allclose(got, value, atol=1e-5)
            assert np.isfinite(gradient).all()
            # R_α falls to B, also where Σ/α is below rounding.
            assert value - 1e-5 <= probe(q, 1e9, p)[0] <= max(value + 1e-5, -10)


@FORMS
def test_unbounded_and_degenerate_models_take_their_limits_with_gradient_0(form):
    wide, point = (Gaussian(np.zeros(2), np.diag([0.5, variance])) for variance in (2, 0))
    shifted = Gaussian(np.array([0, 1e-6]), np.eye(2))
    limits = [(wide, 2, -INF), (wide, 3, -INF), (wide, INF, -INF), (shifted, INF, -INF)]
    for model, alpha, limit in [*limits, (point, 0.5, INF), (point, 1, 0), (point, 2, -INF)]:
        value, gradient = probe(form(model), alpha, form(STANDARD))
        assert value == limit
        assert not gradient.any()
    value, _ = probe(form(wide), 1.5, form(STANDARD))
    np.testing.assert_allclose(value, quadrature(wide, 1.5, STANDARD), atol=2e-6)


@FORMS
@pytest.mark.parametrize("alpha", [0.01, 1, 2, INF])
def test_units_do_not_matter(form, alpha):
    units = np.diag([1e-12, 1e12])
    value, gradient = probe(form(mapped(units, MODEL)), alpha, form(mapped(units, PRIOR)))
    np.testing.assert_allclose(value, quadrature(form(MODEL), alpha, form(PRIOR)), atol=2e-6)
    assert np.isfinite(gradient).all()


@FORMS
def test_model_and_prior_may_differ_greatly_in_scale(form):
    narrow, wide = (form(Gaussian(np.zeros(2), scale * np.eye(2))) for scale in (1e-20, 1e20))
    decades = 40 * np.log(10)
    for model, alpha, prior, expected in [
        (narrow, INF, wide, -decades),
        (narrow, 2, wide, (np.log(2) - decades) / 2),
        (wide, 1, narrow, 0),
        (wide, 0.5, narrow, decades - 2 * np.log(2)),
    ]:
        value, gradient = probe(model, alpha, prior)
        np.testing.assert_allclose(value, expected, rtol=1e-6)
        # At α = 1 the derivative in α is minus the KL divergence, and 1e40 is beyond float32.
        assert np.isfinite(np.delete(gradient, len(gradient) // 2) if alpha == 1 else gradient).all()


@FORMS
def test_bad_traced_input_is_nan(form):
    negative = form(Gaussian(np.zeros(2), np.diag([0.5, -0.5])))
    model, prior = form(MODEL), form(PRIOR)
    for arguments in [(negative, 2, prior), (model, 2, negative), (model, 0, prior), (model, NAN, prior)]:
        value, gradient = probe(*arguments)
        assert np.isnan(value)
        assert np.isnan(gradient[:4]).all()
    for bad in (NAN, INF):
        assert np.isnan(probe(model._replace(mean=[bad, 0]), INF, prior)[0])


def test_forms_mix_and_broadcast_and_bad_concrete_input_is_named(caplog):
    means = np.array([[[0.5, 0]], [[0, 0.25]], [[0, 0]]], jnp.bfloat16)
    prior = DiagonalGaussian([0.0, 0.25], [1.5, 1.0])
    evaluate = functools.partial(gaussian.log_renyi_probability, prior=prior)
    with jax.log_compiles():
        for alphas in ([0.5, 2], [1, INF]):
            got = evaluate(Gaussian(means, MODEL.covariance), alphas)
            models = [Gaussian(np.float64(mean), MODEL.covariance) for mean in means[:, 0]]
            expected = [[quadrature(model, alpha, prior) for alpha in alphas] for model in models]
            assert got.dtype == np.float32
            np.testing.assert_allclose(got, expected, atol=2e-6)
    assert sum(message.startswith("Compiling jit(_log_bound") for message in caplog.messages) == 1

    for covariance in ([[1.0, 2], [2, 1]], [[1.0, 0], [0.5, 1]], [[NAN, 0], [0, 1]], [[0.0, 1], [1, 0]]):
        with pytest.raises(ValueError, match="model's covariance"):
            evaluate(Gaussian(means, covariance), [1, 2])
    model = Gaussian(means, MODEL.covariance)
    with pytest.raises(ValueError, match="prior's covariance"):
        evaluate(model, [1, 2], prior=prior._replace(variance=[0.0, 1.0]))
    with pytest.raises(ValueError, match=r"\(2, 2\).*\(3,\)"):
        evaluate(model, 2, prior=DiagonalGaussian(np.zeros(3), np.ones(3)))
    with pytest.raises(TypeError, match="prior must be a Gaussian or DiagonalGaussian"):
        gaussian.log_max_probability(model, prior=None)
