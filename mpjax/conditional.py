"""The semi-probabilistic model: the inputs are fixed, and only the labels are random.

A model is a function `apply(params, x)` that returns logits (..., K). The likelihood and its two other
forms give one value an example, and can be traced wherever `apply` can. `fit` runs its loop on the host.
"""

import dataclasses
import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.sparse.linalg import cg

from mpjax._core.door import (
    ArrayLike,
    as_array,
    as_logits,
    check_alpha,
    compiled,
    is_traced,
    nan_unless,
    usual_promotion,
    working_dtype,
)
from mpjax._core.logspace import finite_part, normalize, zero_where
from mpjax.bounds import log_skeleton, skeleton
from mpjax.losses import _is_probability, intersection_loss_with_integer_labels

__all__ = ["Fit", "cross_entropy", "entropy", "fit", "linear", "log_likelihood", "log_predict", "predict"]

Apply: TypeAlias = Callable[[Any, Any], ArrayLike]

_LBFGS = optax.lbfgs(memory_size=20)
_PATIENCE = 5  # L-BFGS stops once this many steps together gain no more than rounding
# A margin that grows without end gains about 1 from a Newton step, and rounding halts it below 40.
_SETTLED = 5e-3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """A fitted model, as a pytree. `loss` is the mean over the examples; `steps` counts L-BFGS's."""

    apply: Apply = dataclasses.field(metadata={"static": True})
    params: Any
    prior_logits: ArrayLike
    loss: float
    steps: int
    converged: bool


def linear(params: dict[str, ArrayLike], x: ArrayLike) -> Array:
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
    prior_logits: ArrayLike = None,
    apply: Apply | None = None,
    params: Any = None,
    max_steps: int = 10_000,
) -> Fit:
    """Minimise the mean intersection loss by L-BFGS. The default α and prior make it the likelihood.

    Args:
        x: features (N, D) on any scale, or whatever pytree of arrays `apply` takes.
        labels: class indices (N,), or with the shape of `apply`'s logits without their last axis.
        alpha: a finite, positive scalar.
        prior_logits: (K,); uniform by default.
        apply: a model that JAX can trace; by default `linear`, which is logistic regression.
        params: where `apply` starts: a pytree of floating-point arrays.
        max_steps: the most L-BFGS steps to take.

    Warns:
        RuntimeWarning: if it did not converge, as on separable data, where no maximum exists.

    >>> model = fit([[0], [0], [1], [1], [1], [1]], [0, 1, 0, 1, 1, 1])
    >>> print(model.converged, jnp.array_str(predict(model, [[1]]), precision=2))
    True [[0.25 0.75]]
    """
    if is_traced(x, labels, alpha, prior_logits, params):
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
    if np.size(labels) == 0:
        raise ValueError("fit needs at least one example")
    if apply is None:
        params, loss, steps, problem = _fit_linear(x, labels, float(alpha), prior, max_steps)
    else:
        params, loss, steps, problem = _fit_model(apply, params, x, labels, float(alpha), prior, max_steps)
    if problem:
        warnings.warn(f"fit did not converge: {problem}", RuntimeWarning, stacklevel=2)
    return Fit(linear if apply is None else apply, params, prior, loss / float(alpha), steps, not problem)


def predict(model: Fit, x: Any) -> Array:
    """Class probabilities (..., K): softmax(z − log p), for the model's logits z and prior p."""
    return skeleton(_logits(model.apply, model.params, x), 1.0, prior_logits=model.prior_logits)


def log_predict(model: Fit, x: Any) -> Array:
    """The logarithm of `predict`, without underflow: logits for `mpjax.skeleton` and `calibration`."""
    return log_skeleton(_logits(model.apply, model.params, x), 1.0, prior_logits=model.prior_logits)


def _logits(apply: Apply, params: Any, x: Any) -> Any:
    logits = as_logits(apply(params, x))
    if logits is None or logits.shape[-1:] in ((), (0,)):
        raise ValueError(f"apply must return logits of shape (..., K), got {np.shape(logits)}")
    return logits


def _indices(labels: ArrayLike, shape: tuple[int, ...]) -> Any:
    """Check class indices against the shape of the logits."""
    labels = np.asarray(None) if labels is None else as_array(labels)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise TypeError(f"labels must be integer class indices, got dtype {labels.dtype}")
    if labels.shape != shape[:-1]:
        raise ValueError(f"logits of shape {shape} need labels of shape {shape[:-1]}, got {labels.shape}")
    if not is_traced(labels):
        values = np.asarray(labels)
        if (outside := (values < 0) | (values >= shape[-1])).any():
            raise ValueError(f"labels must be in [0, {shape[-1]}), got {values[outside][0]}")
    return labels


@jax.jit
@usual_promotion()
def _cross_entropy(logits: Array, labels: Array) -> Array:
    dtype = working_dtype(logits, labels)
    log_q, labels = normalize(logits.astype(dtype)), labels.astype(dtype)
    total = jnp.sum(labels * finite_part(log_q), axis=-1)
    total = zero_where(jnp.any(jnp.isneginf(log_q) & (labels > 0), axis=-1), total)
    return 0.0 - total * nan_unless(_is_probability(labels).all(-1), jnp.ones_like(total))


@compiled()
def _entropy(logits: Array) -> Array:
    log_q = normalize(logits)
    return 0.0 - jnp.sum(jnp.exp(log_q) * finite_part(log_q), axis=-1)


def _loss(apply: Apply, params: Any, x: Any, labels: Array, alpha: Array, prior: Any) -> tuple[Array, Array]:
    """α times the mean loss, which makes it a cross-entropy, and that cross-entropy's log-probabilities."""
    logits = apply(params, x)
    losses = intersection_loss_with_integer_labels(logits, labels, alpha, prior_logits=prior)
    return alpha * losses.mean(), finite_part(log_skeleton(logits, alpha, prior_logits=prior))


@jax.jit
def _start(params: Any) -> Any:
    return _strongly_typed(_LBFGS.init(params))


@functools.partial(jax.jit, static_argnums=0)
def _step(apply: Apply, params: Any, state: Any, data: Any) -> tuple[Any, Any, Array]:
    def loss(params: Any) -> Array:
        return _loss(apply, params, *data)[0]

    value, grad = jax.value_and_grad(loss)(params)
    updates, state = _LBFGS.update(grad, state, params, value=value, grad=grad, value_fn=loss)
    return optax.apply_updates(params, updates), _strongly_typed(state), value


def _strongly_typed(tree: Any) -> Any:
    """optax's state starts weakly typed, which would compile the step twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), tree)


@functools.partial(jax.jit, static_argnums=0)
def _drift(apply: Apply, params: Any, data: Any, max_steps: int) -> Array:
    """The largest relative change that a Newton step would make to a log-probability.

    A small gradient proves nothing, as it also vanishes on the way to infinity. A Newton step does not.
    """
    gradient = jax.grad(lambda params: _loss(apply, params, *data), has_aux=True)
    (grad, log_q), push = jax.linearize(gradient, params)
    # Starting at params leaves in the answer any part of them whose curvature is lost in rounding.
    tolerance = jnp.finfo(log_q.dtype).eps ** 0.75
    move, _ = cg(lambda v: push(v)[0], grad, params, tol=0.0, atol=tolerance, maxiter=max_steps)
    return jnp.max(jnp.abs(push(move)[1]) / (1 - log_q))


@usual_promotion()
@jax.default_matmul_precision("highest")
def _minimize(apply: Apply, params: Any, data: Any, max_steps: int) -> tuple[Any, float, int, str]:
    """The parameters, their `_loss`, the number of steps, and why that is no optimum ("" if it is)."""
    params, data = jax.device_put((params, data))
    ahead, state, loss = _step(apply, params, _start(params), data)
    losses, rounding = [float(loss)], 16 * np.finfo(loss.dtype).eps
    for steps in range(1, max_steps + 1):
        further, state, loss = _step(apply, ahead, state, data)
        if not np.isfinite(float(loss)):
            return params, losses[-1], steps - 1, "the loss or its gradient is not finite"
        params, ahead = ahead, further
        losses.append(float(loss))
        if losses[-1] < rounding < losses[0]:
            return params, losses[-1], steps, "the classes are separable, so no maximum exists"
        if steps >= _PATIENCE and losses[-1 - _PATIENCE] - losses[-1] <= rounding:
            settled = float(_drift(apply, params, data, max_steps)) < _SETTLED
            problem = "it stalled; some classes may be separable, or the inputs badly scaled"
            return params, losses[-1], steps, "" if settled else problem
    return params, losses[-1], max_steps, f"the loss was still falling after max_steps={max_steps}"


def _fit_linear(x: ArrayLike, labels: ArrayLike, alpha: float, prior: Any, max_steps: int) -> Any:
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

    features, center, transform = _whiten(x)
    data = np.c_[features, np.ones(len(x))], indices, np.float64(1), None
    with jax.enable_x64(True):
        found, *outcome = _minimize(_product, np.zeros((data[0].shape[1], len(present))), data, max_steps)
    # The loss sees only α(z − log p), which is linear too: one solution serves every α and prior.
    weights, bias = np.zeros((x.shape[1], len(prior))), np.full(len(prior), -np.inf)
    weights[:, present] = transform @ np.asarray(found)[:-1] / alpha
    bias[present] = np.asarray(found)[-1] / alpha + prior[present] - prior.max()
    return {"weights": weights, "bias": bias - center @ weights}, *outcome


def _product(weights: Array, x: Array) -> Array:
    return x @ weights


def _whiten(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Uncorrelated features of unit variance, as (x − center) @ transform, without redundant directions."""
    eps = np.finfo(np.float32 if jnp.issubdtype(x.dtype, jnp.floating) and x.itemsize < 8 else np.float64).eps
    x = x.astype(np.float64)
    center = x[0] + np.mean(x - x[0], axis=0)  # exact for a constant column
    scale = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1.0)
    u, spread, axes = np.linalg.svd((x - center) / scale, full_matrices=False)
    # A faint direction is real if it stands out in some row from the rounding of that row's own values.
    rounding = 4 * eps * np.abs(x / scale) @ np.abs(axes.T)
    stands_out = (np.abs(u * spread) > rounding + rounding.mean(axis=0)).any(axis=0)
    keep = spread > np.where(stands_out, np.finfo(np.float64).eps, eps) ** 0.75 * spread.max(initial=0.0)
    return u[:, keep] * len(x) ** 0.5, center, axes[keep].T / spread[keep] / scale[:, None] * len(x) ** 0.5


def _is_list_of_numbers(x: Any) -> bool:
    return isinstance(x, list) and all(isinstance(leaf, int | float) for leaf in jax.tree.leaves(x))


def _fit_model(
    apply: Apply, params: Any, x: Any, labels: ArrayLike, alpha: float, prior: Any, max_steps: int
) -> Any:
    params, x = jax.tree.map(as_array, params), jax.tree.map(as_array, x, is_leaf=_is_list_of_numbers)
    dtypes = sorted({leaf.dtype for leaf in jax.tree.leaves(params)}, key=str)
    if not dtypes or not all(jnp.issubdtype(dtype, jnp.floating) for dtype in dtypes):
        raise TypeError(f"params must hold floating-point arrays only, got dtypes {list(map(str, dtypes))}")

    def solve(dtype: Any) -> Any:
        def cast(leaf: Any) -> Any:
            return np.asarray(leaf, dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

        with jax.enable_x64(dtype == np.float64):
            start, inputs = jax.device_put(jax.tree.map(cast, (params, x)))
            logits = _logits(apply, start, inputs)
            indices = _indices(labels, logits.shape)
            losses = intersection_loss_with_integer_labels(logits, indices, alpha, prior_logits=prior)
            if not np.isfinite(losses).all():
                raise ValueError("the first loss is not finite: check x, params and the classes ruled out")
            data = inputs, indices, dtype(alpha), prior
            # A fresh function, or jit would reuse whatever `apply` closed over in an earlier call.
            return _minimize(functools.partial(apply), start, data, max_steps)

    try:
        found, *outcome = solve(np.float64)
    except TypeError:  # convolutions and loops refuse float64 beside a float32 constant
        found, *outcome = solve(np.float32)

    def restore(new: Array, old: Any) -> Any:
        return jnp.asarray(np.asarray(new), working_dtype(old)) if isinstance(old, Array) else np.array(new)

    return jax.tree.map(restore, found, params), *outcome
