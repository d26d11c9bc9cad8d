"""Whiten features, so that a linear model is well conditioned whatever their units."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np


class Whitened(NamedTuple):
    """`features` is (x − center) @ transform. Weights v on them are transform @ v in the units of x."""

    features: np.ndarray
    center: np.ndarray
    transform: np.ndarray


def whiten(x: np.ndarray) -> Whitened:
    """Return uncorrelated features of unit variance, without the redundant directions."""
    is_narrow = jnp.issubdtype(x.dtype, jnp.floating) and x.itemsize < 8
    input_eps = np.finfo(np.float32 if is_narrow else np.float64).eps
    x = x.astype(np.float64)
    center = _column_means(x)
    scale = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1.0)
    u, singular_values, vt = np.linalg.svd((x - center) / scale, full_matrices=False)

    # A direction of small variance is real if, in some row, it exceeds the rounding of that row's values.
    rounding = 4 * input_eps * np.abs(x / scale) @ np.abs(vt.T)
    exceeds_rounding = (np.abs(u * singular_values) > rounding + rounding.mean(axis=0)).any(axis=0)
    relative_cutoff = np.where(exceeds_rounding, np.finfo(np.float64).eps, input_eps) ** 0.75
    keep = singular_values > relative_cutoff * singular_values.max(initial=0.0)
    transform = vt[keep].T / singular_values[keep] / scale[:, None] * len(x) ** 0.5
    return Whitened(u[:, keep] * len(x) ** 0.5, center, transform)


def whiten_ridge(x: np.ndarray, l2: float) -> Whitened:
    """Whiten xᵀx + l2·I. The transform's columns are orthogonal, so the penalty stays a sum of squares."""
    x = x.astype(np.float64)
    center = _column_means(x)
    _, singular_values, vt = np.linalg.svd(x - center, full_matrices=False)
    transform = vt.T / np.hypot(singular_values, l2**0.5) * len(x) ** 0.5
    return Whitened((x - center) @ transform, center, transform)


def _column_means(x: np.ndarray) -> np.ndarray:
    return x[0] + np.mean(x - x[0], axis=0)  # exact for a constant column
