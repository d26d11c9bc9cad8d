"""How `verify.check_gradient` tells a wrong gradient from rounding."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mpjax._core.door import working_dtype

_STEPS = 16
_SINGLY = 128  # up to this many entries, each has finite differences of its own
_BLOCKS = 16
_NUDGES = 4


@dataclasses.dataclass(frozen=True)
class GradientReport:
    """What `check_gradient` found. It is true if the gradient passed.

    Attributes:
        autodiff_error: the largest difference from `jax.grad`, over the largest entry of either; None if
            `jax.grad` could not serve as a reference.
        finite_difference_error: the same for finite differences.
        path: the leaf that holds the worst error, such as "['dense']['bias']"; "" if x is an array.
        index: the worst error's index in that leaf.
        claimed: the claimed gradient there.
        expected: the reference there.
        notes: whatever limited the check.
    """

    passed: bool
    autodiff_error: float | None
    finite_difference_error: float
    path: str
    index: tuple[int, ...]
    claimed: float
    expected: float
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        autodiff = "" if self.autodiff_error is None else f"{self.autodiff_error:.1e} against autodiff, "
        entry = f"x{self.path}{list(self.index) or ''}"
        lines = [
            f"{'passed' if self.passed else 'FAILED'}: relative error {autodiff}"
            f"{self.finite_difference_error:.1e} against finite differences",
            f"worst at {entry}: claimed {self.claimed:.7g}, expected {self.expected:.7g}",
        ]
        return "\n  ".join([*lines, *self.notes])


def is_floating(leaf: Any) -> bool:
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
        return isinstance(leaf, float)
    working_dtype(leaf)  # refuses complex numbers
    return jnp.issubdtype(leaf.dtype, jnp.floating)


class Slope(NamedTuple):
    value: float
    uncertainty: float


class FlatFunction:
    """`fn` near `x`, as a function of x's floating entries."""

    def __init__(self, fn: Callable[[Any], Any], x: Any, dtype: Any) -> None:
        entries, tree = jax.tree.flatten_with_path(x)
        self._tree: Any = tree
        self._paths = [jax.tree_util.keystr(path) for path, _ in entries]
        self._leaves = [leaf for _, leaf in entries]
        self._free = [i for i, leaf in enumerate(self._leaves) if is_floating(leaf)]
        self._dtype = dtype
        self.starts = np.cumsum([0, *(np.size(self._leaves[i]) for i in self._free)])
        if self.starts[-1] == 0:
            raise ValueError("x has no floating-point entry to differentiate")
        self.point = self._join(self._leaves)
        self.magnitude = np.where(np.isfinite(self.point), np.abs(self.point), 0.0)

        def flat(vector: Any) -> Any:
            return fn(self.tree(vector))

        value = np.asarray(flat(self.point))
        if value.shape != () or not is_floating(value):
            raise ValueError(f"fn must return a real scalar, got shape {value.shape} and dtype {value.dtype}")
        self.value, self.in_float64 = float(value), value.dtype == dtype == np.float64

        def pull_back(vector: Any, cotangent: float) -> Any:
            return jax.grad(lambda vector: cotangent * flat(vector))(vector)

        self._call = _first_that_works([jax.jit(flat)], self.point) or flat
        self._pull_back = _first_that_works([jax.jit(pull_back), pull_back], self.point, 1.0)
        if self.in_float64 and self._pull_back:
            # A float32 stage may hide behind a float64 result. This cotangent underflows in it.
            plain, tiny = (np.asarray(self._pull_back(self.point, scale)) for scale in (1.0, 2.0**-200))
            self.in_float64 = np.allclose(plain, tiny * 2.0**200, rtol=1e-12, atol=1e-200, equal_nan=True)
        self.eps = float(np.finfo(np.float64 if self.in_float64 else np.float32).eps)

    def tree(self, vector: Any) -> Any:
        leaves = list(self._leaves)
        for i, start, stop in zip(self._free, self.starts, self.starts[1:], strict=False):
            leaves[i] = jnp.asarray(vector[start:stop].reshape(np.shape(leaves[i])), self._dtype)
        return self._tree.unflatten(leaves)

    def vector(self, gradient: Any) -> np.ndarray:
        """A gradient's entries, in the order of `point`. Those at x's fixed leaves are ignored."""
        try:
            leaves = self._tree.flatten_up_to(gradient)
        except (TypeError, ValueError):
            found = jax.tree.structure(gradient)
            raise ValueError(f"x has structure {self._tree}, but its gradient has {found}") from None
        for i in self._free:
            shape, found_shape = np.shape(self._leaves[i]), None if leaves[i] is None else np.shape(leaves[i])
            if found_shape != shape:
                raise ValueError(f"x{self._paths[i]} has shape {shape}, but its gradient has {found_shape}")
            is_floating(leaves[i])  # refuses complex numbers
        return self._join(leaves)

    def locate(self, entry: int) -> tuple[str, tuple[int, ...]]:
        """The path of an entry's leaf, and its index there."""
        leaf = int(np.searchsorted(self.starts, entry, side="right")) - 1
        index = np.unravel_index(entry - self.starts[leaf], np.shape(self._leaves[self._free[leaf]]))
        return self._paths[self._free[leaf]], tuple(map(int, index))

    def autodiff(self, vector: np.ndarray) -> np.ndarray:
        """`jax.grad`, or NaN if JAX cannot differentiate the function."""
        if self._pull_back is None:
            return np.full_like(vector, np.nan)
        return np.asarray(self._pull_back(vector, 1.0), np.float64)

    def slope(self, entries: slice, direction: np.ndarray) -> Slope:
        """The derivative along a direction in some entries, by central differences.

        No one step suits every function, so a ladder of them is tried. How far the estimates disagree
        shows each one's truncation and rounding error, and the surest is kept.
        """
        sizes = self.magnitude[entries]
        longest = max(0.25, sizes.max() * self.eps ** (1 / 3))
        shortest = max(sizes[sizes > 1e-100].min(initial=1.0), longest - 0.25) * self.eps ** (2 / 3)
        steps = np.geomspace(shortest, longest, _STEPS)
        ahead, behind = np.array([[self._moved(entries, s * h * direction) for h in steps] for s in (1, -1)])
        rises = (ahead - behind) / 2
        noise = self.eps * np.maximum(np.abs(ahead), np.abs(behind))
        if (rises == 0).any():
            # A value that stands still may be a difference of larger numbers, which moves only in jumps.
            jump = 8 * self.eps * max(1.0, self.magnitude.max())
            noise += np.abs(rises[np.abs(rises) > 0]).min(initial=jump)
        slopes = rises / steps
        disagreement = np.abs(np.diff(slopes))
        noise = noise[1:] + np.maximum.accumulate(disagreement * steps[:-1])
        errors = np.nan_to_num(disagreement + noise / steps[1:], nan=np.inf, posinf=np.inf)
        best = 2 + np.argmin(errors[2:])  # the first few have seen too little noise to be trusted
        return Slope(slopes[best + 1] if errors[best] < np.inf else 0.0, 4 * errors[best])

    def _moved(self, entries: slice, step: np.ndarray) -> float:
        vector = self.point.copy()
        vector[entries] += step
        try:
            return float(self._call(vector))
        except (ArithmeticError, ValueError):  # the step left the function's domain
            return np.nan

    def _join(self, leaves: list[Any]) -> np.ndarray:
        return np.concatenate([np.asarray(leaves[i], np.float64).ravel() for i in self._free])


def _first_that_works(candidates: list[Callable[..., Any]], *arguments: Any) -> Callable[..., Any] | None:
    """NumPy code, callbacks and Python branches each defeat some of JAX's transformations, in many ways."""
    for candidate in candidates:
        with contextlib.suppress(Exception):
            candidate(*arguments)
            return candidate
    return None


class _Probe(NamedTuple):
    """A finite difference along a direction in a block of entries."""

    entries: slice
    direction: np.ndarray
    slope: Slope

    def along(self, gradient: np.ndarray) -> float:
        return float(gradient[self.entries] @ self.direction)

    def error(self, gradient: np.ndarray) -> float:
        return abs(self.along(gradient) - self.slope.value)


def compare(f: FlatFunction, gradient_fn: Callable[[Any], Any], rtol: float) -> GradientReport:
    def claim_at(vector: np.ndarray) -> np.ndarray:
        return f.vector(gradient_fn(f.tree(vector)))

    claim, autodiff = claim_at(f.point), f.autodiff(f.point)
    broken = ~np.isfinite(claim) | np.isnan(f.point)
    if broken.any() or not np.isfinite(f.value):
        entry = int(np.argmax(broken))
        note = "x or the claimed gradient is not finite" if broken.any() else f"fn(x) is {f.value}"
        values = float(claim[entry]), float(autodiff[entry])
        return GradientReport(False, np.nan, np.nan, *f.locate(entry), *values, (note,))

    rng = np.random.default_rng(0)
    differentiable = bool(np.isfinite(autodiff).all())
    rounding = _rounding(f, claim_at, claim, autodiff if differentiable else None, rng)

    def probe(start: int, stop: int) -> _Probe:
        # Random weights keep the errors in a block from cancelling.
        size = stop - start
        direction = rng.choice([-1, 1], size) * rng.uniform(0.5, 1, size) if size > 1 else np.ones(1)
        return _Probe(slice(start, stop), direction, f.slope(slice(start, stop), direction))

    def refutes(probe: _Probe, gradient: np.ndarray) -> bool:
        allowed = rtol * np.abs(gradient[probe.entries]).max() + np.linalg.norm(rounding[probe.entries])
        return bool(probe.error(gradient) > allowed + probe.slope.uncertainty)

    def severity(probe: _Probe) -> tuple[bool, float]:
        return refutes(probe, claim), probe.error(claim) - probe.slope.uncertainty

    probes = list(itertools.starmap(probe, itertools.pairwise(_block_edges(f))))
    worst = max(probes, key=severity)
    passed = not refutes(worst, claim)
    slopes, uncertainties = np.array([probe.slope for probe in probes]).T
    difference_error = _relative_error(np.array([probe.along(claim) for probe in probes]), slopes)
    # Without an absolute part, a gradient of 0 could never be confirmed.
    sharp = uncertainties.max() <= max(10 * rtol * np.abs(slopes).max(), f.eps**0.5)
    trusted = differentiable and not any(refutes(probe, autodiff) for probe in probes)
    wrong = np.abs(claim - autodiff) > rtol * np.abs(autodiff) + rounding

    if trusted and (passed or wrong.any()):
        entry = int(np.argmax(np.abs(claim - autodiff) * (wrong if wrong.any() else 1)))
        passed, expected = not wrong.any(), float(autodiff[entry])
    else:
        while worst.direction.size > 1:
            start, stop = worst.entries.start, worst.entries.stop
            worst = max(probe(start, (start + stop) // 2), probe((start + stop) // 2, stop), key=severity)
        passed, entry, expected = passed and bool(sharp), worst.entries.start, float(worst.slope.value)

    notes = {
        "fn computes in float32 or narrower, so the check does too": not f.in_float64,
        "jax.grad(fn) fails or is not finite, so only finite differences were used": not differentiable,
        "jax.grad(fn) itself disagrees with finite differences": differentiable and not trusted,
        "finite differences are too noisy here to confirm a gradient by themselves": not sharp,
        "the differences are within rounding, which is large beside so small a gradient": passed
        and difference_error > 100 * rtol,
    }
    return GradientReport(
        passed,
        _relative_error(claim, autodiff) if trusted else None,
        difference_error,
        *f.locate(entry),
        float(claim[entry]),
        expected,
        tuple(note for note, holds in notes.items() if holds),
    )


def _rounding(
    f: FlatFunction,
    claim_at: Callable[[np.ndarray], np.ndarray],
    claim: np.ndarray,
    autodiff: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """How far rounding alone may move each entry, found by nudging x.

    A fixed absolute tolerance would either pass any tiny gradient or fail every one that should be 0.
    """
    narrow = not f.in_float64 or np.array_equal(claim, claim.astype(np.float32))
    eps = float(np.finfo(np.float32).eps) if narrow and claim.any() else f.eps
    shifts = rng.normal(size=(_NUDGES, f.point.size))
    near = 4 * f.eps * f.magnitude
    far = near + 1e-6 * np.minimum(np.where(f.magnitude > 0, f.magnitude, 1), 1)

    def movement(gradient_at: Callable[..., np.ndarray], gradient: np.ndarray, radius: Any) -> np.ndarray:
        moves = [np.abs(gradient_at(f.point + radius * shift) - gradient) for shift in shifts]
        return np.nan_to_num(np.max(moves, axis=0), posinf=0.0)

    def cancellation(gradient: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """An entry like softmax − 1 stands still or jumps: it has the absolute error of numbers near 1."""
        smooth = (moved > 0) & (moved < 1e-4 * np.abs(gradient))
        return np.where(smooth | ~moved.any(), 0.0, 8 * eps)

    rounding = cancellation(claim, movement(claim_at, claim, far))
    if autodiff is not None:
        moved = movement(f.autodiff, autodiff, far)
        # Two right formulas may round float32 constants differently, which shows near a stationary
        # point. Elsewhere that allowance is capped, or sharp curvature would excuse a real error.
        cap = np.where(moved >= np.abs(autodiff), np.inf, 1e-6 * max(1.0, abs(f.value)))
        constants = np.minimum(2 * moved, cap)
        rounding += np.maximum(constants, 2 * movement(f.autodiff, autodiff, near))
        rounding += cancellation(autodiff, moved)
    return rounding


def _block_edges(f: FlatFunction) -> list[int]:
    size = f.point.size
    if size <= _SINGLY:
        return list(range(size + 1))
    # Leaves differ in scale, so they have blocks of their own unless there are too many.
    leaves = f.starts[:: 1 + f.starts.size // _BLOCKS]
    return np.union1d(leaves, np.linspace(0, size, _BLOCKS + 1).astype(int)).tolist()


def _relative_error(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(a - b).max() / (max(np.abs(a).max(), np.abs(b).max()) or 1.0))
