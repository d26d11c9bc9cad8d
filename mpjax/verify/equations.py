"""Check the paper's two gradient equations on a table of cases, for `mpjax verify`."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax import gradients, objectives
from mpjax._core.precision import full_precision


class _Case(NamedTuple):
    states: int
    prior: str
    alphas: tuple[float, ...]
    cnn: bool = False  # whether a CNN makes the logits, so that the gradient is in its parameters


_CASES = [
    _Case(2, "uniform", alphas=(1, 2)),
    _Case(2, "skewed", alphas=(0.5, 4)),
    _Case(10, "skewed", alphas=(1, np.inf)),
    _Case(10, "sparse", alphas=(2,)),
    _Case(100, "uniform", alphas=(0.5,)),
    _Case(100, "sparse", alphas=(16,)),
    _Case(10, "uniform", alphas=(2,), cnn=True),
    _Case(10, "skewed", alphas=(4,), cnn=True),
]
_TOLERANCES = {"float32": 5e-5, "float64": 1e-7}
_STEP = 1e-5
_BATCH = 4
_CNN_SHAPES = [(3, 3, 1, 2), (3, 3, 2, 2), (8, 10), (10,)]
_CNN_SIZES = [math.prod(shape) for shape in _CNN_SHAPES]


class _Equation(NamedTuple):
    objective: Callable[..., Array]
    gradient: Callable[..., Array]


class _Gradients(NamedTuple):
    autodiff: Any
    closed_form: Any
    finite_differences: Any  # None in float32


class _Inputs(NamedTuple):
    x: Any  # logits (B, K), or a CNN's parameters (1, P)
    images: Any  # None without a CNN
    oracle_logits: Any
    prior_logits: Any


class Row(NamedTuple):
    """One line of `mpjax verify`. Each error is a distance from `jax.grad`, over the largest entry."""

    equation: str
    case: str
    dtype: str
    closed_form_error: float
    finite_difference_error: float
    tolerance: float
    passed: bool


def check_equations() -> list[Row]:
    """Compare `jax.grad` of the two objectives with Eqs. 11 and 19, and with finite differences.

    The cases span sizes, priors, α, float32 and float64, and the chain rule through a small CNN. The
    finite differences are always taken in float64, and cover every entry.

    | Varied | Values, in selected combinations |
    |---|---|
    | Model | logits over 2, 10 and 100 states; the 144 parameters of a small CNN |
    | Prior | uniform, skewed, and sparse (a third of the states have probability 0) |
    | α | 0.5, 1, 2, 4, 16, ∞ |
    | Precision and tolerance | float32 to 5e-5, float64 to 1e-7 |
    """
    likelihood = _Equation(objectives.log_likelihood, gradients.likelihood_gradient)
    intersection = _Equation(objectives.log_intersection, gradients.intersection_gradient)
    rng = np.random.default_rng(0)
    likelihood_rows, intersection_rows = [], []
    for case in _CASES:
        inputs = _random_inputs(case, rng)
        model = f"CNN of {inputs.x.size} parameters" if case.cnn else f"{case.states} states"
        name = f"{model}, {case.prior} prior"
        for alpha in case.alphas:
            eq11, eq19 = {}, {}
            for dtype in _TOLERANCES:
                with full_precision(dtype):
                    arrays = jax.tree.map(functools.partial(np.asarray, dtype=dtype), (inputs, alpha))
                    results = _gradients_of_both(likelihood, intersection, *arrays)
                    eq11[dtype], eq19[dtype] = jax.device_get(results)
            intersection_rows += _rows("Eq. 19", f"{name}, alpha {alpha:g}", eq19)
        likelihood_rows += _rows("Eq. 11", name, eq11)  # it is the same for every α
    return likelihood_rows + intersection_rows


def _random_inputs(case: _Case, rng: np.random.Generator) -> _Inputs:
    def normal(*shape: int) -> np.ndarray:
        return rng.normal(size=shape).astype(np.float32)  # so that both precisions see the same numbers

    x, images = normal(_BATCH, case.states), None
    if case.cnn:
        x, images = normal(1, sum(_CNN_SIZES)) / 2, normal(_BATCH, 4, 4, 1)
    oracle_logits, prior_logits = 2 * normal(_BATCH, case.states), normal(case.states)
    if case.prior == "uniform":
        prior_logits[:] = 0
    if case.prior == "sparse":
        x[:, ::3] = oracle_logits[:, ::3] = prior_logits[::3] = -np.inf
    return _Inputs(x, images, oracle_logits, prior_logits)


def _rows(equation: str, case: str, by_dtype: dict[str, _Gradients]) -> list[Row]:
    differences = by_dtype["float64"].finite_differences
    scale = np.abs(differences).max()
    rows = []
    for dtype, tolerance in _TOLERANCES.items():
        autodiff = by_dtype[dtype].autodiff.astype(np.float64)
        closed_form_error = float(np.abs(autodiff - by_dtype[dtype].closed_form).max() / scale)
        difference_error = float(np.abs(autodiff - differences).max() / scale)
        passed = closed_form_error <= tolerance and difference_error <= tolerance
        rows.append(Row(equation, case, dtype, closed_form_error, difference_error, tolerance, passed))
    return rows


# Compiling takes nearly all the time, so the equations share one program, whose machine code is unoptimised.
@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options={"xla_backend_optimization_level": 0})
def _gradients_of_both(
    likelihood: _Equation, intersection: _Equation, inputs: _Inputs, alpha: Array
) -> tuple[_Gradients, _Gradients]:
    return _gradients(likelihood, inputs), _gradients(intersection, inputs, alpha=alpha)


def _gradients(equation: _Equation, inputs: _Inputs, **options: Array) -> _Gradients:
    """Return the gradient in x, computed in three ways. `options` go to the equation's two functions."""
    x, images, oracle_logits, prior_logits = inputs

    def model(x: Array) -> Array:
        return x if images is None else _cnn(x[0], images)

    def objective_by_row(x: Array) -> Array:
        values = equation.objective(model(x), oracle_logits, prior_logits=prior_logits, **options)
        return values.reshape(len(x), -1).sum(axis=1)

    logits, vjp = jax.vjp(model, x)
    (closed_form,) = vjp(equation.gradient(logits, oracle_logits, prior_logits=prior_logits, **options))
    autodiff = jax.grad(lambda x: objective_by_row(x).sum())(x)
    if x.dtype != np.float64:
        return _Gradients(autodiff, closed_form, None)
    steps = _STEP * jnp.eye(x.shape[-1])[:, None]  # no row affects another, so all are moved at once
    ahead, behind = jnp.split(jax.vmap(objective_by_row)(x + jnp.concatenate([steps, -steps])), 2)
    return _Gradients(autodiff, closed_form, (ahead - behind).T / (2 * _STEP))


def _cnn(params: Array, images: Array) -> Array:
    """Apply two 3×3 ReLU convolutions, a 2×2 max-pool and a linear head."""
    parts = jnp.split(params, np.cumsum(_CNN_SIZES)[:-1])
    *kernels, weights, bias = map(jnp.reshape, parts, _CNN_SHAPES)
    layout = ("NHWC", "HWIO", "NHWC")
    for kernel in kernels:
        images = jax.lax.conv_general_dilated(images, kernel, (1, 1), "SAME", dimension_numbers=layout)
        images = jax.nn.relu(images)
    pooled = images.reshape(_BATCH, 2, 2, 2, 2, -1).max(axis=(2, 4))
    return pooled.reshape(_BATCH, -1) @ weights + bias
