"""Coordinates in which a linear model is well conditioned, whatever the units of its features."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np


class Whitened(NamedTuple):
    """`features` is (x − center) @ transform. Weights v on them are transform @ v in the units of x."""

    features: np.ndarray
    center: np.ndarray
    transform: np.ndarray


def whiten(x: np.ndarray) -> Whitened:
    """Uncorrelated features of unit variance, without redundant directions."""
    eps = np.finfo(np.float32 if jnp.issubdtype(x.dtype, jnp.floating) and x.itemsize < 8 else np.float64).eps
    x = x.astype(np.float64)
    center = _mean(x)
    scale = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1.0)
    u, spread, axes = np.linalg.svd((x - center) / scale, full_matrices=False)
    # A faint direction is real if it stands out in some row from the rounding of that row's own values.
    rounding = 4 * eps * np.abs(x / scale) @ np.abs(axes.T)
    stands_out = (np.abs(u * spread) > rounding + rounding.mean(axis=0)).any(axis=0)
    keep = spread > np.where(stands_out, np.finfo(np.float64).eps, eps) ** 0.75 * spread.max(initial=0.0)
    transform = axes[keep].T / spread[keep] / scale[:, None] * len(x) ** 0.5
    return Whitened(u[:, keep] * len(x) ** 0.5, center, transform)


def whiten_ridge(x: np.ndarray, l2: float) -> Whitened:
    """Whiten xᵀx + l2·I. The transform's columns are orthogonal, so the penalty stays a sum of squares."""
    x = x.astype(np.float64)
    center = _mean(x)
    _, spread, axes = np.linalg.svd(x - center, full_matrices=False)
    transform = axes.T / np.hypot(spread, l2**0.5) * len(x) ** 0.5
    return Whitened((x - center) @ transform, center, transform)


def _mean(x: np.ndarray) -> np.ndarray:
    return x[0] + np.mean(x - x[0], axis=0)  # exact for a constant column
