"""The table of equations that `mpjax verify` checks."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax import gradients, objectives
from mpjax._core.precision import arithmetic

_TOLERANCES = {"float32": 5e-5, "float64": 1e-7}
_STEP = 1e-5
_BATCH = 4
# (number of states, whether a CNN makes the logits): the priors and α to try.
_SETTINGS: dict[tuple[int, bool], dict[str, tuple[float, ...]]] = {
    (2, False): {"uniform": (1, 2), "skewed": (0.5, 4)},
    (10, False): {"skewed": (1, np.inf), "sparse": (2,)},
    (100, False): {"uniform": (0.5,), "sparse": (16,)},
    (10, True): {"uniform": (2,), "skewed": (4,)},
}
_CNN_SHAPES = [(3, 3, 1, 2), (3, 3, 2, 2), (8, 10), (10,)]
_CNN_SIZES = [int(np.prod(shape)) for shape in _CNN_SHAPES]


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
    equations = (
        (objectives.log_likelihood, gradients.likelihood_gradient),
        (objectives.log_intersection, gradients.intersection_gradient),
    )
    rows = {}
    for name, case in _cases():
        results = {}
        for dtype in _TOLERANCES:
            with arithmetic(dtype):
                arrays = jax.tree.map(functools.partial(np.asarray, dtype=dtype), case)
                results[dtype] = jax.device_get(_derivatives(equations, arrays))
        for i, title in enumerate([("Eq. 11", name), ("Eq. 19", f"{name}, alpha {case.alpha:g}")]):
            differences = results["float64"][i][2]
            for dtype, tolerance in _TOLERANCES.items():
                autodiff, closed_form = results[dtype][i][:2]
                errors = np.abs(autodiff - [closed_form, differences]).max(axis=(1, 2))
                first, second = map(float, errors / np.abs(differences).max())
                passed = first <= tolerance and second <= tolerance
                rows[title, dtype] = Row(*title, dtype, first, second, tolerance, passed)
    return sorted(rows.values(), key=lambda row: row.equation)


class _Case(NamedTuple):
    x: Any  # logits (B, K), or a CNN's parameters (1, P)
    images: Any
    oracle: Any
    prior: Any
    alpha: Any


def _cases() -> Iterator[tuple[str, _Case]]:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        """In float32, so that both precisions see the same numbers."""
        return rng.normal(size=shape).astype(np.float32)

    for (states, cnn), priors in _SETTINGS.items():
        for kind, alphas in priors.items():
            x, images, model = normal(_BATCH, states), None, f"{states} states"
            if cnn:
                x, images = normal(1, sum(_CNN_SIZES)) / 2, normal(_BATCH, 4, 4, 1)
                model = f"CNN of {x.size} parameters"
            oracle, prior = 2 * normal(_BATCH, states), normal(states) * (kind != "uniform")
            if kind == "sparse":
                x[:, ::3] = oracle[:, ::3] = prior[::3] = -np.inf
            for alpha in alphas:
                yield f"{model}, {kind} prior", _Case(x, images, oracle, prior, alpha)


# Compiling takes nearly all the time: hence one program a shape, with its machine code left unoptimised.
@functools.partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})
def _derivatives(equations: tuple[Any, Any], case: _Case) -> list[list[Array]]:
    """For each equation: autodiff, the closed form, and in float64 finite differences."""

    def model(x: Array) -> Array:
        return x if case.images is None else _cnn(x[0], case.images)

    def derivatives(objective: Any, gradient: Any, *arguments: Array) -> list[Array]:
        def values(x: Array) -> Array:
            """One value for each row of x. No row affects another, so they can all be moved at once."""
            return objective(model(x), *arguments, prior_logits=case.prior).reshape(len(x), -1).sum(axis=1)

        logits, pull_back = jax.vjp(model, case.x)
        autodiff = jax.grad(lambda x: values(x).sum())(case.x)
        results = [autodiff, *pull_back(gradient(logits, *arguments, prior_logits=case.prior))]
        if case.x.dtype == np.float64:
            steps = _STEP * jnp.eye(case.x.shape[-1])[:, None]
            ahead, behind = jnp.split(jax.vmap(values)(case.x + jnp.concatenate([steps, -steps])), 2)
            results.append((ahead - behind).T / (2 * _STEP))
        return results

    return [derivatives(*equations[0], case.oracle), derivatives(*equations[1], case.oracle, case.alpha)]


def _cnn(params: Array, images: Array) -> Array:
    """Two 3×3 ReLU convolutions, a 2×2 max-pool and a linear head."""
    parts = jnp.split(params, np.cumsum(_CNN_SIZES)[:-1])
    *kernels, weights, bias = map(jnp.reshape, parts, _CNN_SHAPES)
    for kernel in kernels:
        layout = ("NHWC", "HWIO", "NHWC")
        images = jax.nn.relu(jax.lax.conv_general_dilated(images, kernel, (1, 1), "SAME", None, None, layout))
    return images.reshape(_BATCH, 2, 2, 2, 2, -1).max(axis=(2, 4)).reshape(_BATCH, -1) @ weights + bias
