"""The semi-probabilistic model: the inputs are fixed, and only the labels are random.

A model is a function `apply(params, x)` that returns logits (..., K). The likelihood and its two other
forms give one value an example, and can be traced wherever `apply` can. `fit` runs its loop on the host.

The model is fitted by maximising Σ log q(y | x); a density of x would change that estimate only if it
depended on the parameters. A logit of −∞ rules a class out, and a label on such a class gives an infinite
value with gradient 0. Invalid labels raise `ValueError`; when traced, they make the value and gradient NaN.
"""

import dataclasses
import functools
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core.arguments import (
    ArrayLike,
    as_array,
    as_logits,
    check_alpha,
    check_indices,
    compiled,
    is_traced,
    nan_unless,
    usual_promotion,
    working_dtype,
)
from mpjax._core.lbfgs import Solution, minimize
from mpjax._core.logspace import finite_part, log_zero_where, normalize
from mpjax._core.precision import arithmetic
from mpjax._core.whitening import whiten, whiten_ridge
from mpjax.bounds import log_skeleton, skeleton
from mpjax.losses import _is_probability, intersection_loss_with_integer_labels

__all__ = ["Fit", "cross_entropy", "entropy", "fit", "linear", "log_likelihood", "log_predict", "predict"]

Apply: TypeAlias = Callable[[Any, Any], ArrayLike]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """A fitted model, as a pytree. `loss` is the examples' mean, without L2; `steps` counts L-BFGS's."""

    apply: Apply = dataclasses.field(metadata={"static": True})
    params: Any
    prior_logits: np.ndarray | None
    loss: float
    steps: int
    converged: bool


def linear(params: Mapping[str, ArrayLike], x: ArrayLike) -> Array:
    """Logits x @ weights + bias, for x (..., D) and `params` {"weights": (D, K), "bias": (K,)}."""
    x, weights, bias = as_logits(x), as_logits(params["weights"]), as_logits(params["bias"])
    if x.shape[-1:] != weights.shape[:1]:
        raise ValueError(f"weights of shape {weights.shape} need {len(weights)} features, got x of {x.shape}")
    if is_traced(x, weights, bias):
        with usual_promotion():
            return jnp.matmul(x, weights, precision="highest") + bias
    # On the host, in float64: features with a large offset, such as dates, cancel against the bias.
    return jnp.asarray(np.asarray(x) @ np.asarray(weights, np.float64) + np.asarray(bias))


def log_likelihood(apply: Apply, params: Any, x: Any, labels: ArrayLike) -> Array:
    """log q(y | x) for integer labels (...). Its sum is the conditional log-likelihood.

    >>> print(f"{log_likelihood(jnp.multiply, 2.0, jnp.array([1.0, 0.0]), 0):.4f}")
    -0.1269
    """
    logits = _logits(apply, params, x)
    return 0.0 - intersection_loss_with_integer_labels(logits, _indices(labels, logits.shape), 1.0)


def cross_entropy(apply: Apply, params: Any, x: Any, labels: ArrayLike) -> Array:
    """−Σ r log q for labels r (..., K) given as probabilities, with 0·log 0 = 0.

    For one-hot labels it is −`log_likelihood`. It is +∞, with gradient 0, where the model rules out a
    labelled class. Values outside [0, 1] are refused, or NaN if traced.
    """
    logits, labels = _logits(apply, params, x), as_array(labels)
    if np.shape(labels) != logits.shape:
        raise ValueError(f"logits of shape {logits.shape} need labels of that shape, got {np.shape(labels)}")
    if not is_traced(labels) and (invalid := ~_is_probability(np.asarray(labels))).any():
        raise ValueError(f"labels must be probabilities, got {np.asarray(labels)[invalid][0]}")
    return _cross_entropy(logits, labels)


def entropy(apply: Apply, params: Any, x: Any) -> Array:
    """−Σ q log q: `cross_entropy` with the model's own prediction in place of the labels.

    This smooth form holds no label, so minimising it makes a model confident, not right.
    """
    return _entropy(_logits(apply, params, x))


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
    alpha, prior = check_alpha(alpha), None if prior_logits is None else np.array(prior_logits, np.float64)
    if alpha.ndim or np.isinf(alpha):  # at ∞, equal scores for every class are optimal
        raise ValueError(f"fit needs one finite alpha, got {alpha}")
    if prior is not None and not (prior.ndim == 1 and np.isfinite(prior.max(initial=-np.inf))):
        raise ValueError(f"prior_logits must be the logits of one distribution, of shape (K,); got {prior}")
    if np.asarray(labels).size == 0:
        raise ValueError("fit needs at least one example")
    l2 = jax.tree.map(_strength, l2, is_leaf=lambda leaf: leaf is None)
    solve = _fit_linear if apply is None else functools.partial(_fit_model, apply, params)
    params, loss, steps, problem = solve(x, labels, float(alpha), prior, l2, max_steps)
    if problem:
        warnings.warn(f"fit did not converge: {problem}", RuntimeWarning, stacklevel=2)
    return Fit(linear if apply is None else apply, params, prior, loss / float(alpha), steps, not problem)


def predict(model: Fit, x: Any) -> Array:
    """Class probabilities (..., K): softmax(z − log p), for the model's logits z and prior p.

    The linear model multiplies in float64 on the host. Under `jit` it uses JAX's precision, and float32 loses
    features with a large offset, such as timestamps.
    """
    return skeleton(_logits(model.apply, model.params, x), 1.0, prior_logits=model.prior_logits)


def log_predict(model: Fit, x: Any) -> Array:
    """The logarithm of `predict`, without underflow: logits for `mpjax.skeleton` and `calibration`."""
    return log_skeleton(_logits(model.apply, model.params, x), 1.0, prior_logits=model.prior_logits)


def _logits(apply: Apply, params: Any, x: Any) -> Any:
    logits = as_logits(apply(params, x))
    if logits is None or logits.shape[-1:] in ((), (0,)):
        raise ValueError(f"apply must return logits of shape (..., K), got {np.shape(logits)}")
    return logits


def _indices(labels: Any, shape: tuple[int, ...]) -> Any:
    """Check class indices against the shape of the logits."""
    labels = check_indices("labels", labels, shape[-1])
    if labels.shape != shape[:-1]:
        raise ValueError(f"logits of shape {shape} need labels of shape {shape[:-1]}, got {labels.shape}")
    return labels


@jax.jit
@usual_promotion()
def _cross_entropy(logits: Array, labels: Array) -> Array:
    dtype = working_dtype(logits, labels)
    log_q, labels = normalize(logits.astype(dtype)), labels.astype(dtype)
    total = jnp.sum(labels * finite_part(log_q), axis=-1)
    total = log_zero_where(jnp.any(jnp.isneginf(log_q) & (labels > 0), axis=-1), total)
    return 0.0 - total * nan_unless(_is_probability(labels).all(-1), jnp.ones_like(total))


@compiled()
def _entropy(logits: Array) -> Array:
    log_q = normalize(logits)
    return 0.0 - jnp.sum(jnp.exp(log_q) * finite_part(log_q), axis=-1)


def _strength(l2: Any) -> float:
    if np.ndim(l2) or np.asarray(l2).dtype.kind not in "iuf" or not 0 <= l2 < np.inf:
        raise ValueError(f"l2 must be a finite number, at least 0; got {l2!r}")
    return float(l2)


def _penalty(params: Any, decay: Any) -> Any:
    return (
        sum(jax.tree.leaves(jax.tree.map(lambda leaf, rate: (rate * leaf * leaf).sum(), params, decay))) / 2
    )


def _loss(
    apply: Apply, params: Any, x: Any, labels: Array, alpha: Array, prior: Any, decay: Any
) -> tuple[Array, Array]:
    """α times the mean loss, which makes it a cross-entropy, plus the penalty; and its log-probabilities."""
    logits = apply(params, x)
    losses = intersection_loss_with_integer_labels(logits, labels, alpha, prior_logits=prior)
    log_q = finite_part(log_skeleton(logits, alpha, prior_logits=prior))
    return alpha * losses.mean() + _penalty(params, decay), log_q


_linear_loss = functools.partial(_loss, lambda weights, x: x @ weights)


def _fit_linear(x: Any, labels: ArrayLike, alpha: float, prior: Any, l2: Any, max_steps: int) -> Solution:
    if not isinstance(l2, float):
        raise TypeError(f"the linear model takes one number as l2, got {l2}")
    x, labels = np.asarray(x), np.asarray(labels)
    if not any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise TypeError(f"x must hold real numbers, got dtype {x.dtype}")
    if x.ndim != 2 or labels.shape != x.shape[:1]:
        raise ValueError(f"need x of shape (N, D) and labels of shape (N,), got {x.shape} and {labels.shape}")
    if not np.isfinite(x).all():
        raise ValueError(f"x{np.argwhere(~np.isfinite(x))[0].tolist()} is not finite")
    present, indices = np.unique(labels, return_inverse=True)
    if prior is None:
        prior = np.zeros(max(int(present[-1]), 0) + 1 if labels.dtype.kind in "iu" else 1)
    _indices(labels, (len(x), len(prior)))
    if np.isneginf(prior[present]).any():
        raise ValueError(f"the prior rules out class {present[prior[present].argmin()]}, which has examples")

    # The loss sees only α(z − log p), which is linear too: solve for that, and undo α and the prior after.
    l2 /= alpha
    if len(present) == 2:  # as in scikit-learn, the weights are then w, which the two columns hold as ±w/2
        l2 *= 2
    features, center, transform = whiten_ridge(x, l2) if l2 else whiten(x)
    decay = np.r_[np.sum((l2**0.5 * transform) ** 2, axis=0) / len(x), 0.0][:, None]
    data = np.c_[features, np.ones(len(x))], indices, np.float64(1), None, decay
    with arithmetic(np.float64):
        solution = minimize(_linear_loss, np.zeros((len(decay), len(present))), data, max_steps)
    found = np.asarray(solution.params)
    weights, bias = np.zeros((x.shape[1], len(prior))), np.full(len(prior), -np.inf)
    weights[:, present] = transform @ found[:-1] / alpha
    bias[present] = found[-1] / alpha + prior[present] - prior.max()
    params = {"weights": weights, "bias": bias - center @ weights}
    return solution._replace(params=params, loss=solution.loss - float(_penalty(found, decay)))


def _is_list_of_numbers(x: Any) -> bool:
    return isinstance(x, list) and all(isinstance(leaf, int | float) for leaf in jax.tree.leaves(x))


def _fit_model(
    apply: Apply, params: Any, x: Any, labels: ArrayLike, alpha: float, prior: Any, l2: Any, max_steps: int
) -> Solution:
    params, x = jax.tree.map(as_array, params), jax.tree.map(as_array, x, is_leaf=_is_list_of_numbers)
    dtypes = sorted({leaf.dtype for leaf in jax.tree.leaves(params)}, key=str)
    if not dtypes or not all(jnp.issubdtype(dtype, jnp.floating) for dtype in dtypes):
        raise TypeError(f"params must hold floating-point arrays only, got dtypes {list(map(str, dtypes))}")
    try:
        l2 = jax.tree.broadcast(l2, params)
    except ValueError:
        parts = jax.tree.structure(params)
        raise ValueError(f"l2 must be one number, or one for each part of {parts}; got {l2}") from None

    def solve(dtype: Any) -> Solution:
        def cast(leaf: Any) -> Any:
            return np.asarray(leaf, dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

        with arithmetic(dtype):
            start, inputs = jax.device_put(jax.tree.map(cast, (params, x)))
            logits = _logits(apply, start, inputs)
            indices = _indices(labels, logits.shape)
            losses = intersection_loss_with_integer_labels(logits, indices, alpha, prior_logits=prior)
            if not np.isfinite(losses).all():
                raise ValueError("the first loss is not finite: check x, params and the classes ruled out")
            decay = jax.tree.map(lambda strength: dtype(alpha * strength / losses.size), l2)
            data = inputs, indices, dtype(alpha), prior, decay
            # A fresh function, or jit would reuse whatever `apply` closed over in an earlier call.
            solution = minimize(functools.partial(_loss, apply), start, data, max_steps)
        return solution._replace(loss=solution.loss - float(_penalty(jax.device_get(solution.params), decay)))

    try:
        solution = solve(np.float64)
    except TypeError:  # convolutions and loops refuse float64 beside a float32 constant
        solution = solve(np.float32)

    def restore(new: Array, old: Any) -> Any:
        return jnp.asarray(np.asarray(new), working_dtype(old)) if isinstance(old, Array) else np.array(new)

    return solution._replace(params=jax.tree.map(restore, solution.params, params))
