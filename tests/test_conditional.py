import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax, xlogy
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression

from mpjax.conditional import cross_entropy, entropy, fit, linear, log_likelihood, log_predict, predict

pytestmark = pytest.mark.slow

INF = np.inf
RNG = np.random.default_rng(0)
# Every linear fit below has iris's shape, so that it compiles once.
X = RNG.normal(size=(150, 4))
PARAMS = {"weights": RNG.normal(size=(4, 3)), "bias": RNG.normal(size=3)}
LOGITS = X @ PARAMS["weights"] + PARAMS["bias"]
Y = np.argmax(LOGITS + RNG.gumbel(size=LOGITS.shape), axis=-1)
PRIOR = np.log([0.5, 0.3, 0.2])


def identity_model(logits, _):
    return logits


def sklearn_regression(x, labels, c=INF, solver="lbfgs"):
    strength = {"alpha": 1 / c} if hasattr(LogisticRegression(), "alpha") else {"C": c}  # renamed in 1.10
    return LogisticRegression(**strength, solver=solver, tol=1e-10, max_iter=1000).fit(x, labels)


def reference_loss(logits, alpha):
    scores = logits - PRIOR
    return np.mean(logsumexp(alpha * scores, axis=-1) / alpha - scores[np.arange(len(Y)), Y])


def test_the_three_forms_match_scipy():
    q, soft = softmax(LOGITS, axis=-1), np.random.default_rng(1).dirichlet(np.ones(3), len(X))
    expected = stats.multinomial.logpmf(np.eye(3)[Y], 1, q)
    for result, value in [
        (log_likelihood(linear, PARAMS, X, Y), expected),
        (cross_entropy(linear, PARAMS, X, np.eye(3, dtype=int)[Y]), -expected),
        (cross_entropy(linear, PARAMS, X, soft), -xlogy(soft, q).sum(-1)),
        (entropy(linear, PARAMS, X), stats.entropy(q, axis=-1)),
        (jax.jit(jax.vmap(lambda x: entropy(linear, PARAMS, x)))(X), stats.entropy(q, axis=-1)),
    ]:
        np.testing.assert_allclose(result, value, rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "value", "gradient"),
    [
        (lambda z: -log_likelihood(identity_model, z, None, 1), np.log(2), [0, -0.5, 0.5]),
        (lambda z: -log_likelihood(identity_model, z, None, 0), INF, [0, 0, 0]),
        (lambda z: cross_entropy(identity_model, z, None, [0, 1, 0]), np.log(2), [0, -0.5, 0.5]),
        (lambda z: cross_entropy(identity_model, z, None, [1, 0, 0]), INF, [0, 0, 0]),
        (lambda z: entropy(identity_model, z, None), np.log(2), [0, 0, 0]),
    ],
)
def test_zeros_and_large_logits(function, value, gradient):
    result = jax.value_and_grad(function)(np.float32([-INF, 1e8, 1e8]))
    np.testing.assert_allclose(result[0], value, rtol=1e-6)
    np.testing.assert_allclose(result[1], gradient, atol=1e-7)


@pytest.mark.parametrize(("function", "labels"), [(log_likelihood, -1), (cross_entropy, [2.0, -1.0])])
def test_bad_labels_raise_or_when_traced_give_nan(function, labels):
    with pytest.raises(ValueError, match="labels must be"):
        function(identity_model, np.zeros(2), None, labels)
    traced = jax.jit(jax.value_and_grad(lambda z, labels: function(identity_model, z, None, labels)))
    assert all(np.isnan(part).all() for part in traced(np.zeros(2), np.array(labels)))


def test_the_likelihood_fit_is_logistic_regression():
    model, reference = fit(X, Y), sklearn_regression(X, Y)
    assert model.converged
    np.testing.assert_allclose(model.params["weights"], reference.coef_.T, atol=1e-5)
    np.testing.assert_allclose(model.params["bias"], reference.intercept_, atol=1e-5)
    np.testing.assert_allclose(jax.jit(predict)(model, X), reference.predict_proba(X), atol=1e-5)
    np.testing.assert_allclose(
        log_predict(model, 99 * X), log_softmax(linear(model.params, 99 * X), -1), 0, 1e-3
    )
    assert model.loss == pytest.approx(-reference.predict_log_proba(X)[np.arange(len(Y)), Y].mean())


@pytest.mark.parametrize(
    "recode",
    [
        lambda x: x * [1e-9, 1e9, 1, 1e3] + [0, 0, 1.7e9, 0],
        lambda x: np.round(1e6 * x).astype(np.int64) + 2**40,
        lambda x: x + 1e5 * x[:, :1],
        lambda x: np.c_[x, x[:, 0] - x[:, 1], np.full(len(x), 0.1)].astype(np.float32),
        np.ndarray.tolist,
        jnp.asarray,
    ],
    ids=["unscaled", "integers", "correlated", "redundant", "list", "JAX"],
)
def test_the_coding_of_the_features_changes_no_prediction(recode):
    x = recode(X)
    np.testing.assert_allclose(predict(fit(x, Y), x), sklearn_regression(X, Y).predict_proba(X), atol=1e-5)


def test_a_class_without_examples_has_probability_zero():
    expected = np.c_[np.zeros(len(X)), sklearn_regression(X, Y).predict_proba(X)]
    for prior in (None, [-INF, *PRIOR]):
        np.testing.assert_allclose(predict(fit(X, Y + 1, prior_logits=prior), X), expected, atol=1e-5)


@pytest.mark.parametrize("alpha", [0.5, 4])
def test_the_intersection_fit_matches_scipy(alpha):
    def logits(vector):
        return X @ vector[3:].reshape(4, 3) + vector[:3]

    best = minimize(lambda vector: reference_loss(logits(vector), alpha), np.zeros(15), tol=1e-7)
    model = fit(X, Y, alpha, prior_logits=PRIOR)
    assert model.loss == pytest.approx(best.fun)
    np.testing.assert_allclose(predict(model, X), softmax(logits(best.x) - PRIOR, axis=-1), atol=1e-4)


def test_an_own_model_matches_scipy():
    def apply(params, x):
        return params["gain"] * jnp.tanh(x["scores"] + params["shift"])

    def reference(vector):
        return reference_loss(vector[0] * np.tanh(LOGITS + vector[1:]), 2)

    best, before = minimize(reference, [1, 0, 0, 0], tol=1e-7), dict(jax.config.values)
    start = {"gain": 1.0, "shift": jnp.zeros(3)}
    model = fit({"scores": LOGITS}, Y, 2, prior_logits=PRIOR, apply=apply, params=start)
    np.testing.assert_allclose([model.params["gain"], *model.params["shift"]], best.x, atol=1e-4)
    assert model.params["shift"].dtype == np.float32 and jax.config.values == before


@pytest.mark.parametrize(
    ("x", "labels", "l2"),
    [
        (*load_iris(return_X_y=True), 1.0),
        (np.c_[X[:, :2] * [1e-3, 1e3], X[:, 2], 5 * X[:, 2]], Y, 10.0),
        (*load_breast_cancer(return_X_y=True), 0.5),
    ],
    ids=["separable", "unscaled and redundant", "two classes"],
)
def test_l2_is_one_over_scikit_learns_c(x, labels, l2):
    model, reference = fit(x, labels, l2=l2), sklearn_regression(x, labels, 1 / l2, "newton-cg")
    weights = model.params["weights"]
    weights = np.diff(weights) if weights.shape[1] == 2 else weights
    np.testing.assert_allclose(weights, reference.coef_.T, atol=1e-4)
    np.testing.assert_allclose(predict(model, x), reference.predict_proba(x), atol=1e-4)
    nll = -reference.predict_log_proba(x)[np.arange(len(x)), labels].mean()
    assert model.converged and model.loss == pytest.approx(nll, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "on_bias"),
    [
        ({"l2": 3}, 0),
        ({"l2": 3, "apply": linear, "params": PARAMS}, 3),
        ({"l2": {"weights": 3, "bias": 0}, "apply": linear, "params": PARAMS}, 0),
    ],
    ids=["linear", "own model", "own model with a free bias"],
)
def test_l2_is_added_to_the_summed_intersection_loss(options, on_bias):
    def logits(vector):
        return X @ vector[3:].reshape(4, 3) + vector[:3]

    def objective(vector):
        return reference_loss(logits(vector), 2) + np.repeat([on_bias, 3], [3, 12]) @ vector**2 / 2 / len(X)

    best = logits(minimize(objective, np.zeros(15), tol=1e-7).x)
    model = fit(X, Y, 2, prior_logits=PRIOR, **options)
    np.testing.assert_allclose(predict(model, X), softmax(best - PRIOR, axis=-1), atol=1e-4)
    assert model.loss == pytest.approx(reference_loss(best, 2), rel=1e-4)


def test_a_model_that_refuses_float64_is_fitted_in_float32():
    logits = np.float32(LOGITS)
    model = fit(None, Y, apply=lambda gain, _: jax.lax.mul(gain, logits), params=1.0)
    best = minimize(lambda gain: reference_loss(gain * LOGITS + PRIOR, 1), 1.0)
    assert model.params == pytest.approx(best.x[0], rel=1e-3)


def rare_feature():
    """Only examples of class 0 have it, so its weight grows without end while the others settle."""
    return np.c_[X[:, :3], (Y == 0) & (np.arange(len(Y)) < 10)], Y


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, LOGITS.argmax(-1)), {}, "are separable"),
        (load_iris(return_X_y=True), {}, "may be separable"),
        (rare_feature(), {}, "may be separable"),
        ((X, Y), {"max_steps": 3}, "max_steps=3"),
    ],
    ids=["separable", "one class apart", "one feature apart", "cut short"],
)
def test_it_says_when_it_did_not_converge(data, options, message):
    with pytest.warns(RuntimeWarning, match=f"did not converge.*{message}"):
        model = fit(*data, **options)
    assert not model.converged and model.steps <= options.get("max_steps", 200)
    assert np.mean(predict(model, data[0]).argmax(-1) == data[1]) > 0.7


def test_only_a_density_of_x_that_depends_on_the_parameters_moves_the_estimate():
    def joint_estimate(mean_of_x):
        def loss(vector):
            params = {"weights": vector[3:].reshape(4, 3), "bias": vector[:3]}
            density = stats.norm.logpdf(X, mean_of_x(params)).sum(-1)
            return -np.mean(np.asarray(log_likelihood(linear, params, X, Y)) + density)

        with jax.enable_x64(True):
            weights = minimize(loss, np.zeros(15), tol=1e-6).x[3:].reshape(4, 3)
        return weights - weights.mean(-1, keepdims=True)

    conditional = fit(X, Y).params["weights"]
    np.testing.assert_allclose(joint_estimate(lambda _: 3.0), conditional, atol=1e-3)
    tied = joint_estimate(lambda params: params["weights"] @ [1, -1, 0])
    assert np.abs(tied - conditional).max() > 0.1


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": X[:, 0]}, ValueError, r"\(N, D\).*\(150,\)"),
        ({"x": X.astype(str)}, TypeError, "real numbers"),
        ({"x": np.where(X[7, 2] == X, np.nan, X)}, ValueError, r"x\[7, 2\] is not finite"),
        ({"x": X[:0], "labels": Y[:0]}, ValueError, "at least one example"),
        ({"labels": Y[:, None]}, ValueError, r"\(150, 4\) and \(150, 1\)"),
        ({"labels": Y - 1}, ValueError, "got -1"),
        ({"labels": Y.astype(float)}, TypeError, "float64"),
        ({"labels": Y.astype(str)}, TypeError, "must be integers"),
        ({"alpha": 0}, ValueError, "positive"),
        ({"alpha": INF}, ValueError, "one finite alpha"),
        ({"alpha": [1, 2]}, ValueError, "one finite alpha"),
        ({"prior_logits": [0, 0]}, ValueError, r"\[0, 2\), got 2"),
        ({"prior_logits": [0, -INF, 0]}, ValueError, "rules out class 1"),
        ({"prior_logits": [0, np.nan, 0]}, ValueError, "one distribution"),
        ({"max_steps": 0}, ValueError, "max_steps"),
        *(({"l2": l2}, ValueError, "l2 must be a finite") for l2 in (-1, INF, np.nan, None, "1", np.ones(4))),
        ({"l2": {"weights": 1}}, TypeError, "one number as l2"),
        ({"l2": {"weights": 1}, "apply": linear, "params": PARAMS}, ValueError, "each part of.*bias"),
        ({"params": PARAMS}, TypeError, "together"),
        ({"apply": identity_model, "params": [0, 0]}, TypeError, "floating-point"),
        ({"apply": identity_model, "params": 0.0}, ValueError, "must return logits"),
        ({"apply": identity_model, "params": np.zeros((3, 150))}, ValueError, r"\(3, 150\).*\(150,\)"),
        ({"apply": linear, "params": PARAMS, "prior_logits": [0]}, ValueError, r"\(150, 3\).*\(1,\)"),
        ({"apply": linear, "params": PARAMS, "x": np.nan * X}, ValueError, "first loss"),
    ],
)
def test_fit_refuses_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        fit(**{"x": X, "labels": Y} | changes)


def test_wrong_shapes_and_tracing_are_refused():
    with pytest.raises(ValueError, match=r"4 features.*\(150, 3\)"):
        predict(fit(X, Y), X[:, :3])
    with pytest.raises(ValueError, match=r"\(150, 3\).*\(150,\)"):
        cross_entropy(linear, PARAMS, X, Y)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(fit)(X, Y)


def test_a_faint_direction_in_float32_features_is_kept():
    rng = np.random.default_rng(0)
    start, duration = rng.integers(10**7, size=300), rng.integers(20, size=300)
    x, labels = np.c_[start, start + duration], (duration / 2 + rng.logistic(size=300) > 5).astype(int)
    exact, single = (fit(x.astype(dtype), labels) for dtype in (np.float64, np.float32))
    assert single.loss == pytest.approx(exact.loss) and exact.loss < 0.4


@pytest.mark.parametrize("model", [{}, {"apply": jnp.multiply, "params": np.ones(2)}])
def test_beside_a_tpu_float64_is_fitted_on_the_cpu(model, monkeypatch):
    def minimize(*_):
        raise LookupError(jax.config.jax_default_device.platform, jax.config.jax_enable_x64)

    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr("mpjax.conditional._solvers.minimize", minimize)
    with pytest.raises(LookupError, match="'cpu', True"):
        fit([[0.0], [1.0]], [0, 1], **model)
