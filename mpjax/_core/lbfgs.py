"""optax's L-BFGS on a cross-entropy, with a test of convergence that separable classes cannot pass."""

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

# `loss(params, *data)` is the value to minimise and the model's finite log-probabilities.
Loss: TypeAlias = Callable[..., tuple[Array, Array]]

_LBFGS = optax.lbfgs(memory_size=20)
_PATIENCE = 5  # L-BFGS stops once this many steps together gain no more than rounding
# A margin that grows without end gains about 1 from a Newton step, and rounding halts it below 40.
_SETTLED = 5e-3


class Solution(NamedTuple):
    """`problem` says why `params` is no optimum, and is empty if it is one."""

    params: Any
    loss: float
    steps: int
    problem: str


@usual_promotion()
def minimize(loss: Loss, params: Any, data: tuple, max_steps: int) -> Solution:
    """Descend from `params`. It compiles once for each `loss` and shape."""
    params, data = jax.device_put((params, data))
    ahead, state, value = _step(loss, params, _start(params), data)
    losses, rounding = [float(value)], 16 * np.finfo(value.dtype).eps
    for steps in range(1, max_steps + 1):
        further, state, value = _step(loss, ahead, state, data)
        if not np.isfinite(float(value)):
            return Solution(params, losses[-1], steps - 1, "the loss or its gradient is not finite")
        params, ahead = ahead, further
        losses.append(float(value))
        if losses[-1] < rounding < losses[0]:
            return Solution(params, losses[-1], steps, "the classes are separable, so no maximum exists")
        if steps >= _PATIENCE and losses[-1 - _PATIENCE] - losses[-1] <= rounding:
            settled = float(_drift(loss, params, data, max_steps)) < _SETTLED
            problem = "it stalled; some classes may be separable, or the inputs badly scaled"
            return Solution(params, losses[-1], steps, "" if settled else problem)
    return Solution(params, losses[-1], max_steps, f"the loss was still falling after max_steps={max_steps}")


@jax.jit
def _start(params: Any) -> Any:
    return _strongly_typed(_LBFGS.init(params))


@functools.partial(jax.jit, static_argnums=0)
def _step(loss: Loss, params: Any, state: Any, data: tuple) -> tuple[Any, Any, Array]:
    def value_fn(params: Any) -> Array:
        return loss(params, *data)[0]

    value, grad = jax.value_and_grad(value_fn)(params)
    updates, state = _LBFGS.update(grad, state, params, value=value, grad=grad, value_fn=value_fn)
    return optax.apply_updates(params, updates), _strongly_typed(state), value


def _strongly_typed(tree: Any) -> Any:
    """optax's state starts weakly typed, which would compile the step twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), tree)


@functools.partial(jax.jit, static_argnums=0)
def _drift(loss: Loss, params: Any, data: tuple, max_steps: int) -> Array:
    """The largest relative change that a Newton step would make to a log-probability.

    A small gradient proves nothing, as it also vanishes on the way to infinity. A Newton step does not.
    """
    gradient = jax.grad(lambda params: loss(params, *data), has_aux=True)
    (grad, log_q), push = jax.linearize(gradient, params)
    # Starting at params leaves in the answer any part of them whose curvature is lost in rounding.
    tolerance = jnp.finfo(log_q.dtype).eps ** 0.75
    move, _ = cg(lambda v: push(v)[0], grad, params, tol=0.0, atol=tolerance, maxiter=max_steps)
    return jnp.max(jnp.abs(push(move)[1]) / (1 - log_q))
