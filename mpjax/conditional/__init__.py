"""The semi-probabilistic model: the inputs are fixed, and only the labels are random.

A model is a function `apply(params, x)` that returns logits (..., K). The likelihood and its two other
forms give one value an example, and can be traced wherever `apply` can. `fit` runs its loop on the host.

The model is fitted by maximising Σ log q(y | x); a density of x would change that estimate only if it
depended on the parameters. A logit of −∞ rules a class out, and a label on such a class gives an infinite
value with gradient 0. Invalid labels raise `ValueError`; when traced, they make the value and gradient NaN.
"""

import dataclasses
import operator
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core.arguments import (
    ArrayLike,
    as_array,
    as_logits,
    check_alpha,
    compiled,
    is_traced,
    nan_unless,
    refuse_any,
    usual_promotion,
    working_dtype,
)
from mpjax._core.batches import is_probability
from mpjax._core.logspace import finite_part, log_zero_where, negate, normalize
from mpjax.bounds import log_skeleton, skeleton
from mpjax.conditional._solvers import Apply, check_labels, fit_linear, fit_own_model, model_logits
from mpjax.losses import intersection_loss_with_integer_labels

__all__ = ["Fit", "cross_entropy", "entropy", "fit", "linear", "log_likelihood", "log_predict", "predict"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """A fitted model, as a pytree. `loss` is the mean loss without L2, and `steps` counts L-BFGS steps."""

    apply: Apply = dataclasses.field(metadata={"static": True})
    params: Any
    prior_logits: np.ndarray | None
    loss: float
    steps: int
    converged: bool


def linear(params: Mapping[str, ArrayLike], x: ArrayLike) -> Array:
    """Return x @ weights + bias, for x (..., D) and `params` {"weights": (D, K), "bias": (K,)}."""
    x, weights, bias = as_logits(x), as_logits(params["weights"]), as_logits(params["bias"])
    if x.shape[-1:] != weights.shape[:1]:
        raise ValueError(f"weights of shape {weights.shape} need {len(weights)} features, got x of {x.shape}")
    if is_traced(x, weights, bias):
        with usual_promotion():
            return jnp.matmul(x, weights, precision="highest") + bias
    # On the host, in float64: features with a large offset, such as dates, cancel against the bias.
    return jnp.asarray(np.asarray(x) @ np.asarray(weights, np.float64) + np.asarray(bias))


def log_likelihood(apply: Apply, params: Any, x: Any, labels: ArrayLike) -> Array:
    """Return log q(y | x) for integer labels (...). Its sum is the conditional log-likelihood.

    >>> print(f"{log_likelihood(jnp.multiply, 2.0, jnp.array([1.0, 0.0]), 0):.4f}")
    -0.1269
    """
    logits = model_logits(apply, params, x)
    return negate(intersection_loss_with_integer_labels(logits, check_labels(labels, logits.shape), 1.0))


def cross_entropy(apply: Apply, params: Any, x: Any, labels: ArrayLike) -> Array:
    """Return −Σ r log q for labels r (..., K) given as probabilities, with 0·log 0 = 0.

    For one-hot labels it is −`log_likelihood`. It is +∞, with gradient 0, where the model rules out a
    labelled class. Values outside [0, 1] are refused, or NaN if traced.
    """
    logits, labels = model_logits(apply, params, x), as_array(labels)
    if np.shape(labels) != logits.shape:
        raise ValueError(f"logits of shape {logits.shape} need labels of that shape, got {np.shape(labels)}")
    if not is_traced(labels):
        values = np.asarray(labels)
        refuse_any(values, ~is_probability(values), None, "labels must be probabilities, got {}")
    return _cross_entropy(logits, labels)


def entropy(apply: Apply, params: Any, x: Any) -> Array:
    """Return −Σ q log q: `cross_entropy` with the model's own prediction in place of the labels.

    This smooth form holds no label, so minimising it makes a model confident, not right.
    """
    return _entropy(model_logits(apply, params, x))


def fit(
    x: Any,
    labels: ArrayLike,
    alpha: ArrayLike = 1.0,
    *,
    prior_logits: ArrayLike | None = None,
    l2: Any = 0.0,
    apply: Apply | None = None,
    params: Any = None,
    max_steps: int = 10_000,
) -> Fit:
    """Minimise Σ intersection loss + l2/2 ‖weights‖² by L-BFGS. The defaults make it the likelihood.

    It works on the whole data set in float64, outside `jit`, and changes no global setting. A TPU has no
    float64, so there it uses the host's CPU (not run on a TPU). It compiles for a few seconds for each new
    shape, and on every call with `apply`.

    **The linear model** is scikit-learn's `LogisticRegression(C=alpha / l2)`. As there, two classes have one
    weight vector, the difference of the two columns, and the penalty depends on the features' units, so
    standardise them. Without `l2` they may have any scale, or be constant or redundant. The weights are NumPy
    float64, in your units. K is the prior's length, or else the largest label plus one, and a class without
    examples gets bias −∞. Whatever the prior, `predict` is the likelihood's prediction (with penalty `l2`/α)
    at temperature α.

    **Your own model's** inputs are not rescaled, so standardise them. For Flax NNX, split the module and pass
    `apply=lambda state, x: nnx.merge(graph, state)(x)`. One that refuses float64 is fitted in float32.

    **Convergence** means that the loss has stopped falling and a Newton step leaves the predictions nearly
    unchanged: separable data has a small gradient too. For a non-convex model that is a stationary point, and
    perhaps not the best. Otherwise `converged` is False, and the last parameters are returned.

    | The warning says | Meaning |
    |---|---|
    | the classes are separable | Give `l2`. The predicted classes are usable, but not the probabilities |
    | it stalled | Some classes or examples are separable, or `apply`'s inputs are badly scaled |
    | the loss was still falling | Raise `max_steps` |
    | the loss or its gradient is not finite | `apply` left its domain |

    Args:
        x: features (N, D) on any scale, or whatever pytree of arrays `apply` takes.
        labels: class indices (N,), or with the shape of `apply`'s logits without their last axis.
        alpha: a positive scalar. It must be finite, as at ∞ equal scores for all classes are optimal.
        prior_logits: (K,); uniform by default.
        l2: at α = 1, scikit-learn's 1/C. The linear model's bias is free. With `apply` it weighs all of
            `params`, or is a pytree of numbers, one for each part of them.
        apply: a model that JAX can trace; by default `linear`, which is logistic regression.
        params: where `apply` starts: a pytree of floating-point arrays.
        max_steps: the most L-BFGS steps to take.

    Warns:
        RuntimeWarning: if it did not converge, as on separable data, where no maximum exists.

    >>> model = fit([[0], [0], [1], [1], [1], [1]], [0, 1, 0, 1, 1, 1])
    >>> print(model.converged, jnp.array_str(predict(model, [[1]]), precision=2))
    True [[0.25 0.75]]
    """
    if is_traced(x, labels, alpha, prior_logits, l2, params):
        raise TypeError("fit runs on the host: call it outside jit, grad and vmap")
    if (apply is None) != (params is None):
        raise TypeError("give apply and params together, or neither for the linear model")
    if operator.index(max_steps) < 1:
        raise ValueError(f"max_steps must be at least 1, got {max_steps}")
    alphas = check_alpha(alpha)
    if alphas.ndim > 0 or np.isinf(alphas):
        raise ValueError(f"fit needs one finite alpha, got {alphas}")
    alpha = float(alphas)
    prior = None if prior_logits is None else np.array(prior_logits, np.float64)
    if prior is not None and not (prior.ndim == 1 and np.isfinite(prior.max(initial=-np.inf))):
        raise ValueError(f"prior_logits must be the logits of one distribution, of shape (K,); got {prior}")
    if np.asarray(labels).size == 0:
        raise ValueError("fit needs at least one example")
    l2 = jax.tree.map(_check_l2, l2, is_leaf=lambda leaf: leaf is None)

    if apply is None:
        apply, solution = linear, fit_linear(x, labels, alpha, prior, l2, max_steps)
    else:
        solution = fit_own_model(apply, params, x, labels, alpha, prior, l2, max_steps)
    converged = solution.failure is None
    if not converged:
        warnings.warn(f"fit did not converge: {solution.failure}", RuntimeWarning, stacklevel=2)
    return Fit(apply, solution.params, prior, solution.loss / alpha, solution.steps, converged)


def predict(model: Fit, x: Any) -> Array:
    """Return the class probabilities (..., K): softmax(z − log p), for the model's logits z and prior p.

    The linear model multiplies in float64 on the host. Under `jit` it uses JAX's precision, and float32 loses
    features with a large offset, such as timestamps.
    """
    return skeleton(model_logits(model.apply, model.params, x), 1.0, prior_logits=model.prior_logits)


def log_predict(model: Fit, x: Any) -> Array:
    """Return the logarithm of `predict`, without underflow: logits for `mpjax.skeleton` and `calibration`."""
    return log_skeleton(model_logits(model.apply, model.params, x), 1.0, prior_logits=model.prior_logits)


@jax.jit
@usual_promotion()
def _cross_entropy(logits: Array, labels: Array) -> Array:
    dtype = working_dtype(logits, labels)
    log_q, labels = normalize(logits.astype(dtype)), labels.astype(dtype)
    label_is_ruled_out = jnp.any(jnp.isneginf(log_q) & (labels > 0), axis=-1)
    expected_log_q = log_zero_where(label_is_ruled_out, jnp.sum(labels * finite_part(log_q), axis=-1))
    # As a factor, the NaN of invalid labels reaches the gradient too.
    one_or_nan = nan_unless(is_probability(labels).all(axis=-1), jnp.ones_like(expected_log_q))
    return negate(expected_log_q * one_or_nan)


@compiled()
def _entropy(logits: Array) -> Array:
    log_q = normalize(logits)
    return negate(jnp.sum(jnp.exp(log_q) * finite_part(log_q), axis=-1))


def _check_l2(l2: Any) -> float:
    is_number = np.ndim(l2) == 0 and np.asarray(l2).dtype.kind in "iuf"
    if not is_number or not 0 <= l2 < np.inf:
        raise ValueError(f"l2 must be a finite number, at least 0; got {l2!r}")
    return float(l2)
