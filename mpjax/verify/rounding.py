"""Measure how far rounding may move a gradient, by perturbing the point at which it is taken.

A fixed absolute tolerance would either pass any tiny gradient or fail every one that should be 0.
"""

from collections.abc import Callable

import numpy as np

from mpjax.verify.function import FlatFunction

_NUM_PERTURBATIONS = 4
_FLOAT32_ERROR = 1e-6  # the relative error of a few operations in float32
_SMOOTH_CHANGE = 1e-4  # under that error in x, a larger relative change in the gradient is a jump


def gradient_rounding(f: FlatFunction, claimed: np.ndarray, autodiff: np.ndarray) -> np.ndarray:
    """Return, for each entry, how far rounding alone may put the claimed gradient from the true one."""
    eps = f.eps
    if claimed.any() and np.array_equal(claimed, claimed.astype(np.float32)):  # it was computed in float32
        eps = float(np.finfo(np.float32).eps)
    input_error = 4 * f.eps * f.magnitude
    float32_error = input_error + _FLOAT32_ERROR * np.minimum(np.where(f.magnitude > 0, f.magnitude, 1), 1)

    claimed_change = _largest_change(f.claimed, f.point, claimed, float32_error)
    rounding = _cancellation_error(claimed, claimed_change, eps)
    if not np.isfinite(autodiff).all():
        return rounding

    # Two right formulas may round float32 constants differently, which shows near a stationary point.
    # Elsewhere that allowance is capped, or sharp curvature would excuse a real error.
    change = _largest_change(f.autodiff, f.point, autodiff, float32_error)
    is_stationary = change >= np.abs(autodiff)
    cap = np.where(is_stationary, np.inf, _FLOAT32_ERROR * max(1.0, abs(f.value)))
    from_constants = np.minimum(2 * change, cap)
    from_input = 2 * _largest_change(f.autodiff, f.point, autodiff, input_error)
    return rounding + np.maximum(from_constants, from_input) + _cancellation_error(autodiff, change, eps)


def _largest_change(
    gradient_at: Callable[[np.ndarray], np.ndarray],
    point: np.ndarray,
    gradient: np.ndarray,
    radius: np.ndarray,
) -> np.ndarray:
    """Return the most that each entry of the gradient changes when the point moves by about `radius`."""
    directions = np.random.default_rng(0).normal(size=(_NUM_PERTURBATIONS, point.size))
    changes = [np.abs(gradient_at(point + radius * direction) - gradient) for direction in directions]
    return np.nan_to_num(np.max(changes, axis=0), posinf=0.0)


def _cancellation_error(gradient: np.ndarray, change: np.ndarray, eps: float) -> np.ndarray:
    """Return the rounding error of numbers near 1 for the entries that may be a difference of two such.

    Such an entry, as in softmax − 1, does not change smoothly: it either stays the same or jumps.
    """
    changes_smoothly = (change > 0) & (change < _SMOOTH_CHANGE * np.abs(gradient))
    is_constant = ~change.any()
    return np.where(changes_smoothly | is_constant, 0.0, 8 * eps)
