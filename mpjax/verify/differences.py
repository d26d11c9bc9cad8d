"""Finite differences, and how far rounding may move them or a gradient."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpjax.verify.function import FlatFunction

_STEPS = 16
_SINGLY = 128  # up to this many entries, each has finite differences of its own
_BLOCKS = 16
_NUDGES = 4

Gradient = Callable[[np.ndarray], np.ndarray]


class Probe(NamedTuple):
    """A finite difference along a direction in a block of entries."""

    entries: slice
    direction: np.ndarray
    slope: float
    uncertainty: float

    def along(self, gradient: np.ndarray) -> float:
        return float(gradient[self.entries] @ self.direction)

    def error(self, gradient: np.ndarray) -> float:
        return abs(self.along(gradient) - self.slope)


def probe_all(f: FlatFunction) -> list[Probe]:
    size = f.point.size
    # Leaves differ in scale, so they have blocks of their own unless there are too many.
    edges = np.union1d(f.starts[:: 1 + f.starts.size // _BLOCKS], np.arange(_BLOCKS + 1) * size // _BLOCKS)
    return [probe(f, *block) for block in itertools.pairwise(edges if size > _SINGLY else range(size + 1))]


def probe(f: FlatFunction, start: int, stop: int) -> Probe:
    """No one step suits every function, so keep the surest of a ladder: neighbours show its error."""
    entries, size, rng = slice(start, stop), stop - start, np.random.default_rng([start, stop])
    # Random weights keep the errors in a block from cancelling.
    direction = rng.choice([-1, 1], size) * rng.uniform(0.5, 1, size) if size > 1 else np.ones(1)
    sizes = f.magnitude[entries]
    longest = max(0.25, sizes.max() * f.eps ** (1 / 3))
    shortest = max(sizes[sizes > 1e-100].min(initial=1.0), longest - 0.25) * f.eps ** (2 / 3)
    steps = np.geomspace(shortest, longest, _STEPS)
    ahead, behind = np.array([[f.moved(entries, s * h * direction) for h in steps] for s in (1, -1)])
    rises = (ahead - behind) / 2
    noise = f.eps * np.maximum(np.abs(ahead), np.abs(behind))
    if (rises == 0).any():
        # A value that stands still may be a difference of larger numbers, which moves only in jumps.
        # If one side never moves, a large first jump is taken for a kink instead.
        stairs = rises.any() and ahead[-1] != f.value != behind[-1]
        jump = np.inf if stairs else 8 * f.eps * max(1.0, f.magnitude.max())
        noise += np.abs(rises[np.abs(rises) > 0]).min(initial=jump)
    slopes = rises / steps
    disagreement = np.abs(np.diff(slopes))
    noise = noise[1:] + np.maximum.accumulate(disagreement * steps[:-1])
    errors = np.nan_to_num(disagreement + noise / steps[1:], nan=np.inf, posinf=np.inf)
    best = 2 + np.argmin(errors[2:])  # the first few have seen too little noise to be trusted
    return Probe(entries, direction, slopes[best + 1] if errors[best] < np.inf else 0.0, 4 * errors[best])


def rounding_of(f: FlatFunction, claim_at: Gradient, claim: np.ndarray, autodiff: np.ndarray) -> np.ndarray:
    """How far rounding alone may move each entry, found by nudging x.

    A fixed absolute tolerance would either pass any tiny gradient or fail every one that should be 0.
    """
    narrow = not f.in_float64 or np.array_equal(claim, claim.astype(np.float32))
    eps = float(np.finfo(np.float32).eps) if narrow and claim.any() else f.eps
    shifts = np.random.default_rng(0).normal(size=(_NUDGES, f.point.size))
    near = 4 * f.eps * f.magnitude
    far = near + 1e-6 * np.minimum(np.where(f.magnitude > 0, f.magnitude, 1), 1)

    def movement(gradient_at: Gradient, gradient: np.ndarray, radius: np.ndarray) -> np.ndarray:
        moves = [np.abs(gradient_at(f.point + radius * shift) - gradient) for shift in shifts]
        return np.nan_to_num(np.max(moves, axis=0), posinf=0.0)

    def cancellation(gradient: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """An entry like softmax − 1 stands still or jumps: it has the absolute error of numbers near 1."""
        smooth = (moved > 0) & (moved < 1e-4 * np.abs(gradient))
        return np.where(smooth | ~moved.any(), 0.0, 8 * eps)

    rounding = cancellation(claim, movement(claim_at, claim, far))
    if np.isfinite(autodiff).all():
        moved = movement(f.autodiff, autodiff, far)
        # Two right formulas may round float32 constants differently, which shows near a stationary
        # point. Elsewhere that allowance is capped, or sharp curvature would excuse a real error.
        cap = np.where(moved >= np.abs(autodiff), np.inf, 1e-6 * max(1.0, abs(f.value)))
        constants = np.minimum(2 * moved, cap)
        rounding += np.maximum(constants, 2 * movement(f.autodiff, autodiff, near))
        rounding += cancellation(autodiff, moved)
    return rounding
