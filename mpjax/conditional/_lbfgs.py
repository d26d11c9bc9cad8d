"""Minimise a cross-entropy with optax's L-BFGS, and tell a minimum from separable classes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.sparse.linalg import cg

from mpjax._core.arguments import usual_promotion

# `loss(params, data)` returns the value to minimise and the model's finite log-probabilities.
Loss: TypeAlias = Callable[[Any, Any], tuple[Array, Array]]

_LBFGS = optax.lbfgs(memory_size=20)
_PATIENCE = 5  # L-BFGS stops once this many steps together gain no more than rounding
# Where a margin grows without end, a Newton step adds about 1 to it, and rounding keeps it below 40.
_MAX_NEWTON_CHANGE = 5e-3


class Solution(NamedTuple):
    params: Any
    loss: float
    steps: int
    failure: str | None = None  # why `params` is not a minimum


@usual_promotion()
def minimize(loss: Loss, params: Any, data: Any, max_steps: int) -> Solution:
    """Minimise the loss, starting from `params`. It compiles once for each `loss` and shape."""
    params, data = jax.device_put((params, data))
    # A step gives the loss at its start, so parameters are accepted only after the step that leaves them.
    proposal, state, value = _step(loss, params, _init(params), data)
    losses = [float(value)]
    rounding = 16 * np.finfo(value.dtype).eps
    for steps in range(1, max_steps + 1):
        next_proposal, state, value = _step(loss, proposal, state, data)
        if not np.isfinite(float(value)):
            return Solution(params, losses[-1], steps - 1, "the loss or its gradient is not finite")
        params, proposal = proposal, next_proposal
        losses.append(float(value))
        if losses[-1] < rounding < losses[0]:
            return Solution(params, losses[-1], steps, "the classes are separable, so no maximum exists")
        if steps >= _PATIENCE and losses[-1 - _PATIENCE] - losses[-1] <= rounding:
            if float(_newton_change(loss, params, data, max_steps)) < _MAX_NEWTON_CHANGE:
                return Solution(params, losses[-1], steps)
            failure = "it stalled; some classes may be separable, or the inputs badly scaled"
            return Solution(params, losses[-1], steps, failure)
    return Solution(params, losses[-1], max_steps, f"the loss was still falling after max_steps={max_steps}")


@jax.jit
def _init(params: Any) -> Any:
    return _strongly_typed(_LBFGS.init(params))


@functools.partial(jax.jit, static_argnums=0)
def _step(loss: Loss, params: Any, state: Any, data: Any) -> tuple[Any, Any, Array]:
    """Return the next parameters, the next state, and the loss before the step."""

    def value_fn(params: Any) -> Array:
        return loss(params, data)[0]

    value, grad = jax.value_and_grad(value_fn)(params)
    updates, state = _LBFGS.update(grad, state, params, value=value, grad=grad, value_fn=value_fn)
    return optax.apply_updates(params, updates), _strongly_typed(state), value


def _strongly_typed(state: Any) -> Any:
    """Drop JAX's weak types. optax's first state has them, which would compile the step twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), state)


@functools.partial(jax.jit, static_argnums=0)
def _newton_change(loss: Loss, params: Any, data: Any, max_steps: int) -> Array:
    """Return the largest relative change that a Newton step would make to a log-probability.

    A small gradient proves nothing, as it also vanishes on the way to infinity. A Newton step does not.
    """
    grad_and_log_q = jax.grad(lambda params: loss(params, data), has_aux=True)
    (grad, log_q), jvp = jax.linearize(grad_and_log_q, params)

    def hessian_times(vector: Any) -> Any:
        return jvp(vector)[0]

    # Starting at `params` keeps in the step any part of them whose curvature is lost in rounding.
    tolerance = jnp.finfo(log_q.dtype).eps ** 0.75
    newton_step, _ = cg(hessian_times, grad, x0=params, tol=0.0, atol=tolerance, maxiter=max_steps)
    _, log_q_change = jvp(newton_step)
    return jnp.max(jnp.abs(log_q_change) / (1 - log_q))
