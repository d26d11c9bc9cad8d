"""Take finite differences, and estimate their error."""

import itertools
from typing import NamedTuple

import numpy as np

from mpjax.verify.function import FlatFunction

_NUM_STEP_SIZES = 16
_LONG_STEP = 0.25
_MAX_SINGLE_ENTRIES = 128  # up to this many entries, each has a finite difference of its own
_NUM_BLOCKS = 16
_SAFETY_FACTOR = 4  # a difference's uncertainty is this many times its estimated error
_NEGLIGIBLE_ENTRY = 1e-100  # counts as 0 in the choice of step sizes


class FiniteDifference(NamedTuple):
    """A finite-difference estimate of the derivative along one direction in a block of entries."""

    entries: slice
    direction: np.ndarray
    derivative: float
    uncertainty: float

    def project(self, gradient: np.ndarray) -> float:
        """Return the derivative that a gradient gives along this direction."""
        return float(gradient[self.entries] @ self.direction)

    def error(self, gradient: np.ndarray) -> float:
        return abs(self.project(gradient) - self.derivative)


def finite_differences(f: FlatFunction) -> list[FiniteDifference]:
    """Return a finite difference for each entry, or for each block of entries if there are many."""
    size = f.point.size
    if size <= _MAX_SINGLE_ENTRIES:
        return [finite_difference(f, entry, entry + 1) for entry in range(size)]
    even_edges = np.arange(_NUM_BLOCKS + 1) * size // _NUM_BLOCKS
    # Leaves differ in scale, so they have blocks of their own unless there are too many.
    leaves_per_block = 1 + f.offsets.size // _NUM_BLOCKS
    edges = np.union1d(even_edges, f.offsets[::leaves_per_block])
    return [finite_difference(f, start, stop) for start, stop in itertools.pairwise(edges)]


def finite_difference(f: FlatFunction, start: int, stop: int) -> FiniteDifference:
    """Take central differences in a block at many step sizes, and return the one with the least error.

    No one step size suits every function. A difference's error shows in its distance from its neighbour's.
    """
    entries, size = slice(start, stop), stop - start
    direction = np.ones(1)
    if size > 1:  # random weights keep the errors in a block from cancelling
        rng = np.random.default_rng([start, stop])
        direction = rng.choice([-1, 1], size) * rng.uniform(0.5, 1, size)
    steps = _step_sizes(f.magnitude[entries], f.eps)
    ahead = np.array([f.value_after_step(entries, step * direction) for step in steps])
    behind = np.array([f.value_after_step(entries, -step * direction) for step in steps])

    derivatives = (ahead - behind) / 2 / steps
    disagreement = np.abs(np.diff(derivatives))  # with the next shorter step, so the shortest has none
    # Rounding error in the values does not shrink with the step, so what a shorter step shows counts too.
    noise = _value_rounding(f, ahead, behind)[1:] + np.maximum.accumulate(disagreement * steps[:-1])
    errors = np.nan_to_num(disagreement + noise / steps[1:], nan=np.inf, posinf=np.inf)
    best = 2 + np.argmin(errors[2:])  # the first two rest on too few samples of the noise
    if errors[best] == np.inf:
        return FiniteDifference(entries, direction, derivative=0.0, uncertainty=np.inf)
    return FiniteDifference(
        entries, direction, derivatives[1:][best], uncertainty=_SAFETY_FACTOR * errors[best]
    )


def _step_sizes(magnitudes: np.ndarray, eps: float) -> np.ndarray:
    """Return rising step sizes: from one that suits the smallest entry to one that suits the largest."""
    longest = max(_LONG_STEP, magnitudes.max() * eps ** (1 / 3))
    smallest_entry = magnitudes[magnitudes > _NEGLIGIBLE_ENTRY].min(initial=1.0)
    shortest = max(smallest_entry, longest - _LONG_STEP) * eps ** (2 / 3)
    return np.geomspace(shortest, longest, _NUM_STEP_SIZES)


def _value_rounding(f: FlatFunction, ahead: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """Return the rounding error of the function's values at each step size."""
    rounding = f.eps * np.maximum(np.abs(ahead), np.abs(behind))
    changes = np.abs(ahead - behind) / 2
    if not (changes == 0).any():
        return rounding
    # A value that does not change may be a difference of larger numbers, which moves only in jumps, so add
    # the smallest jump. If one side never moves, a large first jump is taken for a kink instead.
    moves_on_both_sides = changes.any() and ahead[-1] != f.value and behind[-1] != f.value
    max_jump = np.inf if moves_on_both_sides else 8 * f.eps * max(1.0, f.magnitude.max())
    return rounding + changes[changes > 0].min(initial=max_jump)
