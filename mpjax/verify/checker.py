"""Check a claimed gradient against finite differences and `jax.grad`, and report the result."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mpjax._core.precision import run_in_widest_dtype
from mpjax.verify.differences import FiniteDifference, finite_difference, finite_differences
from mpjax.verify.function import FlatFunction
from mpjax.verify.rounding import gradient_rounding

_UNDECIDED = "cannot tell whether the gradient is right: try a larger rtol, or another x"


@dataclasses.dataclass(frozen=True)
class GradientReport:
    """The result of `check_gradient`. It is true if the gradient passed.

    | Printed, it begins | `passed` | Meaning |
    |---|---|---|
    | passed | True | Differences confirm the claim, or it matches a `jax.grad` that they do not refute |
    | FAILED | False | An entry is wrong by more than `rtol` and rounding together, or is not finite |
    | UNDECIDED | False | There is no usable `jax.grad`, and rounding could hide an error of `rtol` |

    Attributes:
        autodiff_error: the largest difference from `jax.grad`, over the largest entry of either; None if
            `jax.grad` could not serve as a reference.
        finite_difference_error: the same for finite differences.
        path: the leaf that holds the worst error, such as `['dense']['bias']`; "" if x is an array.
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
        if self.passed:
            verdict = "passed"
        elif _UNDECIDED in self.notes:
            verdict = "UNDECIDED"
        else:
            verdict = "FAILED"
        errors = f"{self.finite_difference_error:.1e} against finite differences"
        if self.autodiff_error is not None:
            errors = f"{self.autodiff_error:.1e} against autodiff, {errors}"
        index = list(self.index) if self.index else ""
        worst = f"worst at x{self.path}{index}: claimed {self.claimed:.7g}, expected {self.expected:.7g}"
        return "\n  ".join([f"{verdict}: relative error {errors}", worst, *self.notes])


def check_gradient(
    fn: Callable[[Any], Any], gradient_fn: Callable[[Any], Any], x: Any, *, rtol: float = 1e-4
) -> GradientReport:
    """Check that `gradient_fn(x)` is the gradient of the scalar `fn(x)`, in float64.

    The reference is finite differences, so a wrong `custom_vjp` is caught and `fn` may be NumPy code. Where
    they agree with `jax.grad`, that is compared too, entry by entry. NaN never passes. Where rounding leaves
    neither able to tell, the report is false and says so.

    To test a `custom_vjp` or `custom_jvp`, pass `jax.grad(fn)` as `gradient_fn`. Each difference uses the
    best of 16 step sizes, and rounding is measured near x, so a wrong sign fails even in a tiny gradient. No
    global setting changes. The report's `notes` say when a limit applies:

    - `fn` must be differentiable at x, and must not write to it: stay off kinks and ties.
    - If `fn` computes in float32, the check does too, and sees less.
    - Above 128 entries, differences follow random directions in up to about 32 blocks. Without a usable
      `jax.grad`, an error in an entry much smaller than its neighbours can be missed.
    - Differences cannot see below the rounding of `fn`. Cross-entropy in NumPy at logits (30, 0, 0) has a
      gradient of 2e-13, and the right claim is undecided: raise `rtol`, or check at another x. A JAX function
      passes there on `jax.grad` alone, which says nothing about a custom rule inside it.
    - If rounding leaves `fn` unchanged over a step of 0.25, it is taken to be flat there.
    - An entry claimed to be 0 has no relative error, and is confirmed to an absolute one.

    Args:
        fn: a deterministic function from a pytree to a scalar.
        gradient_fn: returns a pytree with the structure and shapes of x.
        x: any pytree. Its floating leaves are widened to float64; the others are held fixed.
        rtol: the error allowed in each entry, relative to that entry, on top of rounding.

    Raises:
        ValueError: if `fn` is not scalar, or the gradient's structure or shapes are not those of x.

    >>> x = {"w": np.array([1.0, 2.0])}
    >>> report = check_gradient(lambda x: x["w"] @ x["w"], lambda x: {"w": x["w"] + 1}, x)
    >>> print(report.passed, report.path, report.index, report.claimed, report.expected)
    False ['w'] (1,) 3.0 4.0
    """
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must lie between 0 and 1, got {rtol}")
    with np.errstate(all="ignore"):
        return run_in_widest_dtype(lambda dtype: _check(FlatFunction(fn, gradient_fn, x, dtype), rtol))


def _check(f: FlatFunction, rtol: float) -> GradientReport:
    claimed, autodiff = f.claimed(f.point), f.autodiff(f.point)
    invalid = ~np.isfinite(claimed) | np.isnan(f.point)
    if invalid.any() or not np.isfinite(f.value):
        entry = int(np.argmax(invalid))
        note = "x or the claimed gradient is not finite" if invalid.any() else f"fn(x) is {f.value}"
        values = float(claimed[entry]), float(autodiff[entry])
        return GradientReport(False, np.nan, np.nan, *f.locate(entry), *values, notes=(note,))
    return _Comparison(f, claimed, autodiff, rtol).report()


class _Comparison:
    """A finite claimed gradient, compared with finite differences and with `jax.grad`.

    A finite difference is a range of values. It refutes a gradient that is far from all of them, and confirms
    one that is near all of them. Where the range is wide, it may do neither.
    """

    def __init__(self, f: FlatFunction, claimed: np.ndarray, autodiff: np.ndarray, rtol: float) -> None:
        self.f, self.claimed, self.autodiff, self.rtol = f, claimed, autodiff, rtol
        self.rounding = gradient_rounding(f, claimed, autodiff)
        self.differences = finite_differences(f)
        self.derivatives = np.array([difference.derivative for difference in self.differences])

        self.has_autodiff = bool(np.isfinite(autodiff).all())
        self.trusts_autodiff = self.has_autodiff and not self.any_refutes(autodiff)
        self.differs_from_autodiff = np.zeros(claimed.size, bool)
        if self.trusts_autodiff:
            self.differs_from_autodiff = np.abs(claimed - autodiff) > rtol * np.abs(autodiff) + self.rounding
        self.refuted = self.any_refutes(claimed) or bool(self.differs_from_autodiff.any())
        self.unconfirmed = any(map(self.cannot_confirm, self.differences))
        self.passed = not self.refuted and (self.trusts_autodiff or not self.unconfirmed)

    def refutes(self, difference: FiniteDifference, gradient: np.ndarray) -> bool:
        entries = difference.entries
        allowed = self.rtol * np.abs(gradient[entries]).max() + np.linalg.norm(self.rounding[entries])
        return bool(difference.error(gradient) - difference.uncertainty > allowed)

    def any_refutes(self, gradient: np.ndarray) -> bool:
        return any(self.refutes(difference, gradient) for difference in self.differences)

    def cannot_confirm(self, difference: FiniteDifference) -> bool:
        magnitudes = np.abs(self.claimed[difference.entries])
        if (magnitudes <= self.rounding[difference.entries]).all():  # a claim of 0 has no relative error
            allowed = max(self.rtol * np.abs(self.derivatives).max(), self.f.eps**0.5)
            return bool(difference.uncertainty > allowed)
        return bool(difference.error(self.claimed) + difference.uncertainty > self.rtol * magnitudes.max())

    def severity(self, difference: FiniteDifference) -> tuple[bool, bool, float]:
        """Return a sort key that is largest for the difference that agrees least with the claim."""
        least_error = difference.error(self.claimed) - difference.uncertainty
        return self.refutes(difference, self.claimed), self.cannot_confirm(difference), least_error

    def worst_entry(self) -> tuple[int, float]:
        """Return the entry at which the claim is worst, and the value expected there."""
        if self.trusts_autodiff and (self.passed or self.differs_from_autodiff.any()):
            errors = np.abs(self.claimed - self.autodiff)
            if not self.passed:
                errors = np.where(self.differs_from_autodiff, errors, 0.0)
            entry = int(np.argmax(errors))
            return entry, self.autodiff[entry]
        worst = max(self.differences, key=self.severity)
        while worst.direction.size > 1:  # bisect the block
            start, stop = worst.entries.start, worst.entries.stop
            middle = (start + stop) // 2
            halves = finite_difference(self.f, start, middle), finite_difference(self.f, middle, stop)
            worst = max(halves, key=self.severity)
        return worst.entries.start, worst.derivative

    def notes(self) -> Iterator[str]:
        if not self.passed and not self.refuted:
            yield _UNDECIDED
        if not self.f.in_float64:
            yield "fn computes in float32 or narrower, so the check does too"
        if not self.has_autodiff:
            yield "jax.grad(fn) fails or is not finite, so only finite differences were used"
        elif not self.trusts_autodiff:
            yield "jax.grad(fn) itself disagrees with finite differences"
        if self.unconfirmed and not self.refuted:
            yield "too noisy here for finite differences to confirm every entry to rtol"
        if self.passed and (np.abs(self.claimed) <= self.rounding).any():
            limit = max(self.rounding.max(), *(difference.uncertainty for difference in self.differences))
            yield f"entries that are 0 but for rounding hold only to about {limit:.0e}"
        if self.passed and len(self.differences) < self.claimed.size:
            yield "finite differences, taken in blocks, may miss a small entry"

    def report(self) -> GradientReport:
        entry, expected = self.worst_entry()
        path, index = self.f.locate(entry)
        claimed_derivatives = np.array([difference.project(self.claimed) for difference in self.differences])
        return GradientReport(
            passed=self.passed,
            autodiff_error=_relative_error(self.claimed, self.autodiff) if self.trusts_autodiff else None,
            finite_difference_error=_relative_error(claimed_derivatives, self.derivatives),
            path=path,
            index=index,
            claimed=float(self.claimed[entry]),
            expected=float(expected),
            notes=tuple(self.notes()),
        )


def _relative_error(a: np.ndarray, b: np.ndarray) -> float:
    scale = max(np.abs(a).max(), np.abs(b).max())
    return float(np.abs(a - b).max() / scale) if scale else 0.0
