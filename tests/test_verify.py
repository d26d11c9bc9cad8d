import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from mpjax import gradients, objectives, verify
from mpjax.cli import main
from mpjax.verify import check_equations, check_gradient

pytestmark = pytest.mark.slow

ONE_HOT = np.array([1.0, 0.0, 0.0])
POINT = np.array([0.3, -1.2, 2.0])
MATRIX = np.float32([[1.1, 0.2, -0.7], [0.3, -0.9, 0.4]])
PROBABILITIES = np.float32([0.2, 0.5, 0.3])


def cross_entropy(z):
    return jax.nn.logsumexp(z) - z[0]


def cross_entropy_gradient(z):
    return jax.nn.softmax(z) - ONE_HOT


def numpy_cross_entropy(z):
    return logsumexp(np.asarray(z)) - float(z[0])


def convolution(x):
    """Refuses float64, because its kernel is float32."""
    return jnp.sin(jax.lax.conv(x[None, None], MATRIX[None, :1], (1,), "SAME")).sum()


def hidden_float32(x):
    return jnp.sin(x.astype(jnp.float32)).sum() + x @ x


def with_custom_gradient(fn, gradient_fn):
    """`fn`, with `gradient_fn` as what autodiff reports."""
    wrapped = jax.custom_vjp(fn)
    wrapped.defvjp(lambda x: (fn(x), x), lambda x, cotangent: (cotangent * gradient_fn(x),))
    return wrapped


CASES = {
    "offset logits": (cross_entropy, cross_entropy_gradient, np.float32([101, 102, 103])),
    "far offset logits": (cross_entropy, cross_entropy_gradient, POINT + 1e8),
    "bfloat16": (cross_entropy, cross_entropy_gradient, jnp.array(POINT, jnp.bfloat16)),
    "saturated": (cross_entropy, cross_entropy_gradient, 10 * ONE_HOT),
    "saturated below rounding": (cross_entropy, cross_entropy_gradient, 50 * ONE_HOT),
    "a logit of -inf": (cross_entropy, cross_entropy_gradient, np.array([0.5, -np.inf, 1.0])),
    "tiny values": (lambda x: 1e-30 * (x @ x), lambda x: 2e-30 * x, POINT),
    "tiny and linear": (lambda x: 1e-30 * x.sum(), lambda x: np.full(3, 1e-30), POINT),
    "huge offset": (lambda x: 1e18 + x @ x, lambda x: 2 * x, POINT),
    "mixed scales": (lambda x: jnp.log(x).sum(), lambda x: 1 / x, np.array([1e-9, 1.0, 1e9])),
    "fast waves": (lambda x: jnp.sin(1e4 * x).sum(), lambda x: 1e4 * jnp.cos(1e4 * x), POINT),
    "near a kink": (lambda x: jnp.abs(x).sum(), jnp.sign, np.array([1e-7, -1e-4, 1.0])),
    "float32 inside": (lambda z: cross_entropy(z.astype(jnp.float32)), cross_entropy_gradient, POINT),
    "float32 hidden": (hidden_float32, lambda x: jnp.cos(x) + 2 * x, POINT),
    "float32 only": (convolution, jax.grad(convolution), POINT),
    "float32 gradient": (cross_entropy, lambda z: np.float32(softmax(np.float32(z)) - ONE_HOT), POINT),
    "NumPy": (numpy_cross_entropy, lambda z: softmax(z) - ONE_HOT, POINT + 100),
    "NumPy ReLU": (lambda x: np.maximum(np.asarray(x), 0).sum(), lambda x: 1.0 * (x > 0), POINT / 9),
    "Python": (lambda x: math.log(x) if x < 1 else 0.0, lambda x: 1 / x, 0.01),
}


@pytest.mark.parametrize("name", CASES)
def test_a_right_gradient_passes_and_one_off_by_a_thousandth_fails(name):
    fn, gradient_fn, x = CASES[name]
    report = check_gradient(fn, gradient_fn, x)
    assert report.passed, str(report)
    report = check_gradient(fn, lambda x: 1.001 * gradient_fn(x), x)
    assert not report.passed, str(report)


@pytest.mark.parametrize("fn", [cross_entropy, numpy_cross_entropy])
@pytest.mark.parametrize("margin", [10, 25])
@pytest.mark.parametrize("factor", [-1, 0])
def test_a_tiny_gradient_is_not_excused(fn, margin, factor):
    assert not check_gradient(fn, lambda z: factor * cross_entropy_gradient(z), margin * ONE_HOT)


@pytest.mark.parametrize(
    ("fn", "gradient_fn", "x"),
    [
        (lambda x: jnp.sum(x**3), lambda x: 3 * x**2, np.zeros(3)),
        (lambda x: jax.nn.softmax(x).sum() - 1, jnp.zeros_like, POINT),
        (lambda x: float(softmax(x).sum()), jnp.zeros_like, POINT),
        (lambda x: 2.0, jnp.zeros_like, POINT),
        (
            lambda z: -PROBABILITIES @ jax.nn.log_softmax(z),
            lambda z: jax.nn.softmax(z) - PROBABILITIES,
            np.log(PROBABILITIES),
        ),
    ],
    ids=["inflection", "constant", "constant in NumPy", "literal", "optimum with float32 constants"],
)
def test_a_zero_gradient(fn, gradient_fn, x):
    report = check_gradient(fn, gradient_fn, x)
    assert report.passed, str(report)
    assert not check_gradient(fn, lambda x: gradient_fn(x) + 1e-4, x)


def test_finite_differences_overrule_autodiff():
    fn = with_custom_gradient(cross_entropy, lambda z: 1.001 * cross_entropy_gradient(z))
    assert not check_gradient(fn, jax.grad(fn), POINT)
    report = check_gradient(fn, cross_entropy_gradient, POINT)
    assert report.passed and report.autodiff_error is None and "itself disagrees" in str(report)


def test_what_cannot_be_confirmed_does_not_pass():
    report = check_gradient(lambda x: 1e18 + float(x @ x), lambda x: -2 * x, POINT)
    assert not report.passed and "too noisy" in str(report)


@pytest.mark.parametrize(
    ("fn", "gradient_fn", "x"),
    [
        *((numpy_cross_entropy, lambda z: softmax(z) - ONE_HOT, m * ONE_HOT) for m in (20, 25, 30, 35, 50)),
        (lambda x: 1e10 + float(x @ x), lambda x: 2 * x, POINT),
        (lambda x: 1e10 + float(x @ x) - 1e10, lambda x: 2 * x, POINT),
        (lambda x: float(np.sin(np.float32(x)).sum()), np.cos, POINT),
        (lambda x: float(x[0] + 1e-13 * x[1]), lambda x: np.array([1, 1e-13, 0]), POINT),
        (lambda x: 1 + 1e-13 * float(x.sum()), lambda x: np.full(200, 1e-13), np.ones(200)),
    ],
)
def test_an_error_that_rounding_could_hide_never_passes_and_a_right_gradient_never_fails(fn, gradient_fn, x):
    report = check_gradient(fn, gradient_fn, x)
    assert report.passed or (str(report).startswith("UNDECIDED") and "cannot tell" in report.notes[0])
    for error in (1e-3, -2e-4):
        mistake = 1 + error * (np.arange(x.size) > 0)
        assert not check_gradient(fn, lambda x, by=mistake: by * gradient_fn(x), x)


def test_a_pass_that_finite_differences_cannot_confirm_has_a_note():
    fn = with_custom_gradient(cross_entropy, lambda z: 1.001 * cross_entropy_gradient(z))
    assert "too noisy" in str(check_gradient(fn, jax.grad(fn), 30 * ONE_HOT))
    assert "hold only to" in str(check_gradient(numpy_cross_entropy, np.zeros_like, 50 * ONE_HOT))
    assert not check_gradient(cross_entropy, cross_entropy_gradient, POINT).notes


@pytest.mark.parametrize(
    ("fn", "gradient_fn", "x"),
    [
        (jnp.sum, lambda x: np.array([1, np.nan, 1]), POINT),
        (jnp.sum, lambda x: np.array([1, np.inf, 1]), POINT),
        (lambda x: x.sum() + np.nan, jnp.ones_like, POINT),
        (lambda x: x.sum() - np.inf, jnp.ones_like, POINT),
        (lambda x: x[0], lambda x: ONE_HOT, np.array([0, np.nan, 0])),
    ],
)
def test_nan_and_infinity_never_pass(fn, gradient_fn, x):
    report = check_gradient(fn, gradient_fn, x)
    assert not report.passed and str(report).startswith("FAILED")


def test_a_pytree_with_fixed_leaves_and_where_its_error_is():
    x = {"layers": [(MATRIX, 0.5)], "rows": np.array([1, 1, 0]), "name": "tanh", "empty": np.zeros(0)}

    def fn(x):
        ((weights, gain),) = x["layers"]
        return gain * getattr(jnp, x["name"])(weights)[x["rows"]].sum()

    def gradient_fn(x, mistake=1.0):
        ((weights, gain),) = x["layers"]
        derivatives = gain * np.array([[1], [2]]) / jnp.cosh(weights) ** 2
        layer = derivatives.at[1, 2].multiply(mistake), fn(x) / gain
        return {"layers": [layer], "rows": None, "name": None, "empty": np.zeros(0)}

    assert check_gradient(fn, gradient_fn, x)
    report = check_gradient(fn, lambda x: gradient_fn(x, 1.001), x)
    assert (report.passed, report.path, report.index) == (False, "['layers'][0][0]", (1, 2))
    assert report.expected == pytest.approx(1 / np.cosh(0.4) ** 2)
    assert report.claimed == pytest.approx(1.001 * report.expected)
    assert "x['layers'][0][0][1, 2]" in str(report)


@pytest.mark.parametrize("kind", ["JAX", "NumPy", "custom_vjp"])
def test_one_wrong_entry_among_many_is_found_at_bounded_cost(kind):
    x = np.random.default_rng(0).uniform(-1, 1, (200, 100))
    mistake = np.ones(x.shape)
    mistake[123, 45] = 1.001
    calls = []

    def wrong(x):
        return mistake * jnp.cos(x)

    def in_numpy(x):
        calls.append(None)
        return np.sin(np.asarray(x)).sum()

    def in_jax(x):
        return jnp.sin(x).sum()

    fn = {"JAX": in_jax, "NumPy": in_numpy, "custom_vjp": with_custom_gradient(in_jax, wrong)}[kind]
    report = check_gradient(fn, wrong, x)
    assert (report.passed, report.index) == (False, (123, 45))
    assert len(calls) < 1500
    assert check_gradient(fn, jnp.cos, x)


@pytest.mark.parametrize(
    ("fn", "gradient_fn", "x", "error", "message"),
    [
        (jnp.sin, jnp.cos, POINT, ValueError, r"scalar, got shape \(3,\)"),
        (jnp.sum, lambda x: 1.0, POINT, ValueError, r"\(3,\).*\(\)"),
        (jnp.sum, lambda x: np.ones((3, 1)), POINT, ValueError, r"\(3,\).*\(3, 1\)"),
        (jnp.sum, lambda x: None, POINT, ValueError, "None"),
        (lambda x: x["a"], lambda x: {"b": 1.0}, {"a": 1.0}, ValueError, "structure.*'a'.*'b'"),
        (jnp.sum, jnp.ones_like, np.arange(3), ValueError, "no floating-point entry"),
        (jnp.sum, jnp.ones_like, POINT + 1j, TypeError, "complex"),
    ],
)
def test_misuse_is_refused(fn, gradient_fn, x, error, message):
    with pytest.raises(error, match=message):
        check_gradient(fn, gradient_fn, x)


def test_the_check_runs_in_float64_and_leaves_the_settings_alone(request):
    seen = set()

    def gradient_fn(x):
        seen.add(x.dtype.name)
        return jnp.ones_like(x)

    # Start from known settings: after a leak in an earlier test, a second one would change nothing.
    for name, value in {"jax_enable_x64": False, "jax_default_matmul_precision": None}.items():
        request.addfinalizer(functools.partial(jax.config.update, name, jax.config.values[name]))
        jax.config.update(name, value)
    before = dict(jax.config.values)
    assert check_gradient(jnp.sum, gradient_fn, jnp.ones(2, jnp.bfloat16))
    assert seen == {"float64"} and jax.config.values == before


def test_the_equations_hold():
    rows = check_equations()
    assert all(row.passed for row in rows)
    for dtype, tolerance in {"float32": 5e-5, "float64": 1e-7}.items():
        chosen = [row for row in rows if row.dtype == dtype]
        assert {row.tolerance for row in chosen} == {tolerance}
        errors = np.array([(row.closed_form_error, row.finite_difference_error) for row in chosen])
        # A column of zeros would mean that a gradient was compared with itself.
        assert (errors < tolerance).all() and errors.any(axis=0).all()
    assert len({(row.equation, row.dtype, "CNN" in row.case) for row in rows}) == 8


@pytest.fixture
def smallest_cases(monkeypatch):
    """Check only the cases of two states, as a replaced function is compiled afresh for every size."""
    monkeypatch.setattr(verify.equations, "_CASES", verify.equations._CASES[:2])


def test_a_planted_wrong_gradient_fails_the_command_in_its_equation_alone(
    monkeypatch, smallest_cases, capsys
):
    right = gradients.intersection_gradient

    def wrong(*args, **kwargs):
        return 1.001 * right(*args, **kwargs)

    monkeypatch.setattr(gradients, "intersection_gradient", wrong)
    with pytest.raises(SystemExit, match="gradients do not agree"):
        main(["verify"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "Eq. " in line]
    assert {(row[1], row[-1]) for row in rows} == {("11", "ok"), ("19", "MISMATCH")}


def test_a_planted_nan_and_an_objective_that_fools_autodiff_fail(monkeypatch, smallest_cases):
    def objective(logits, *_, **__):
        return (logits + jax.lax.stop_gradient(logits) / 100).sum(-1)

    monkeypatch.setattr(objectives, "log_likelihood", objective)
    monkeypatch.setattr(objectives, "log_intersection", objective)
    monkeypatch.setattr(gradients, "likelihood_gradient", lambda logits, *_, **__: np.nan * logits)
    monkeypatch.setattr(gradients, "intersection_gradient", lambda logits, *_, **__: jnp.ones_like(logits))
    rows = check_equations()
    assert rows and not any(row.passed for row in rows)
    assert all(row.closed_form_error < row.tolerance for row in rows if row.equation == "Eq. 19")
