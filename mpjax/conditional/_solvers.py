"""The two solvers of `conditional.fit`: one for the linear model, and one for a user's own."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mpjax._core.arguments import ArrayLike, as_array, as_logits, check_indices, working_dtype
from mpjax._core.logspace import finite_part
from mpjax._core.precision import full_precision, run_in_widest_dtype
from mpjax.bounds import log_skeleton
from mpjax.conditional._lbfgs import Solution, minimize
from mpjax.conditional._whitening import whiten, whiten_ridge
from mpjax.losses import intersection_loss_with_integer_labels

Apply: TypeAlias = Callable[[Any, Any], ArrayLike]


def model_logits(apply: Apply, params: Any, x: Any) -> Any:
    """Return `apply(params, x)` as an array, after checking that it has an axis of classes."""
    logits = as_logits(apply(params, x))
    if logits is None or logits.ndim == 0 or logits.shape[-1] == 0:
        raise ValueError(f"apply must return logits of shape (..., K), got {np.shape(logits)}")
    return logits


def check_labels(labels: ArrayLike, shape: tuple[int, ...]) -> Any:
    """Return the labels as an array, after checking them against logits of this shape."""
    indices = check_indices("labels", labels, shape[-1])
    if indices.shape != shape[:-1]:
        raise ValueError(f"logits of shape {shape} need labels of shape {shape[:-1]}, got {indices.shape}")
    return indices


def fit_linear(x: Any, labels: ArrayLike, alpha: float, prior: Any, l2: Any, max_steps: int) -> Solution:
    """Fit a logistic regression on whitened features, and return its weights in the units of x."""
    if not isinstance(l2, float):
        raise TypeError(f"the linear model takes one number as l2, got {l2}")
    x, labels = np.asarray(x), np.asarray(labels)
    if not any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise TypeError(f"x must hold real numbers, got dtype {x.dtype}")
    if x.ndim != 2 or labels.shape != x.shape[:1]:
        raise ValueError(f"need x of shape (N, D) and labels of shape (N,), got {x.shape} and {labels.shape}")
    if not np.isfinite(x).all():
        raise ValueError(f"x{np.argwhere(~np.isfinite(x))[0].tolist()} is not finite")
    present, indices = np.unique(labels, return_inverse=True)  # only the classes with examples are fitted
    if prior is None:
        largest_label = int(present[-1]) if labels.dtype.kind in "iu" else 0  # other types are refused next
        prior = np.zeros(max(largest_label, 0) + 1)
    check_labels(labels, (len(x), len(prior)))
    if np.isneginf(prior[present]).any():
        raise ValueError(f"the prior rules out class {present[prior[present].argmin()]}, which has examples")

    # The loss sees only α(z − log p), which is linear too: solve for that, and undo α and the prior after.
    l2 /= alpha
    if len(present) == 2:  # as in scikit-learn, the weights are then w, which the two columns hold as ±w/2
        l2 *= 2
    features, center, transform = whiten_ridge(x, l2) if l2 else whiten(x)
    weight_decay = np.sum((l2**0.5 * transform) ** 2, axis=0) / len(x)
    # The bias is the weight of a last feature of ones, and has no decay.
    features = np.column_stack([features, np.ones(len(x))])
    decay = np.append(weight_decay, 0.0)[:, None]
    data = _Data(features, indices, alpha=np.float64(1), prior_logits=None, decay=decay)
    with full_precision(np.float64):
        solution = minimize(_linear_loss, np.zeros((len(decay), len(present))), data, max_steps)

    fitted = np.asarray(solution.params)
    weights = np.zeros((x.shape[1], len(prior)))
    weights[:, present] = transform @ fitted[:-1] / alpha
    bias = np.full(len(prior), -np.inf)
    bias[present] = fitted[-1] / alpha + prior[present] - prior.max()
    params = {"weights": weights, "bias": bias - center @ weights}
    return solution._replace(params=params, loss=solution.loss - float(_l2_penalty(fitted, decay)))


def fit_own_model(
    apply: Apply, params: Any, x: Any, labels: ArrayLike, alpha: float, prior: Any, l2: Any, max_steps: int
) -> Solution:
    """Fit `apply` in the widest type that it accepts. JAX arrays among `params` come back as JAX arrays."""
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

        start, inputs = jax.device_put(jax.tree.map(cast, (params, x)))
        logits = model_logits(apply, start, inputs)
        indices = check_labels(labels, logits.shape)
        losses = intersection_loss_with_integer_labels(logits, indices, alpha, prior_logits=prior)
        if not np.isfinite(losses).all():
            raise ValueError("the first loss is not finite: check x, params and the classes ruled out")
        decay = jax.tree.map(lambda strength: dtype(alpha * strength / losses.size), l2)
        data = _Data(inputs, indices, dtype(alpha), prior, decay)
        # A new function for each call, or jit would reuse whatever `apply` closed over in an earlier one.
        solution = minimize(functools.partial(_loss, apply), start, data, max_steps)
        penalty = _l2_penalty(jax.device_get(solution.params), decay)
        return solution._replace(loss=solution.loss - float(penalty))

    def like_start(fitted: Array, start: Any) -> Any:
        if isinstance(start, Array):
            return jnp.asarray(np.asarray(fitted), working_dtype(start))
        return np.array(fitted)

    solution = run_in_widest_dtype(solve)
    return solution._replace(params=jax.tree.map(like_start, solution.params, params))


class _Data(NamedTuple):
    x: Any
    labels: Any
    alpha: Any
    prior_logits: Any
    decay: Any  # the L2 coefficient of each part of the parameters


def _loss(apply: Apply, params: Any, data: _Data) -> tuple[Array, Array]:
    """Return α times the mean loss (a cross-entropy) plus the L2 penalty, and the log-probabilities."""
    x, labels, alpha, prior_logits, decay = data
    logits = apply(params, x)
    losses = intersection_loss_with_integer_labels(logits, labels, alpha, prior_logits=prior_logits)
    log_q = finite_part(log_skeleton(logits, alpha, prior_logits=prior_logits))
    return alpha * losses.mean() + _l2_penalty(params, decay), log_q


_linear_loss = functools.partial(_loss, lambda weights, x: x @ weights)


def _l2_penalty(params: Any, decay: Any) -> Any:
    squares = jax.tree.map(lambda leaf, rate: (rate * leaf * leaf).sum(), params, decay)
    return sum(jax.tree.leaves(squares)) / 2


def _is_list_of_numbers(x: Any) -> bool:
    return isinstance(x, list) and all(isinstance(leaf, int | float) for leaf in jax.tree.leaves(x))
