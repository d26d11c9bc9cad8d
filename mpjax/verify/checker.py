"""`check_gradient`: the verdict on a claimed gradient, and its report."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from mpjax._core.precision import arithmetic
from mpjax.verify.differences import Probe, probe, probe_all, rounding_of
from mpjax.verify.function import FlatFunction

_UNDECIDED = "cannot tell whether the gradient is right"


@dataclasses.dataclass(frozen=True)
class GradientReport:
    """What `check_gradient` found. It is true if the gradient passed.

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
        autodiff = "" if self.autodiff_error is None else f"{self.autodiff_error:.1e} against autodiff, "
        entry = f"x{self.path}{list(self.index) or ''}"
        undecided = any(note.startswith(_UNDECIDED) for note in self.notes)
        verdict = "passed" if self.passed else "UNDECIDED" if undecided else "FAILED"
        errors = f"relative error {autodiff}{self.finite_difference_error:.1e} against finite differences"
        worst = f"worst at {entry}: claimed {self.claimed:.7g}, expected {self.expected:.7g}"
        return "\n  ".join([f"{verdict}: {errors}", worst, *self.notes])


def check_gradient(
    fn: Callable[[Any], Any], gradient_fn: Callable[[Any], Any], x: Any, *, rtol: float = 1e-4
) -> GradientReport:
    """Check that `gradient_fn(x)` is the gradient of the scalar `fn(x)`, in float64.

    Finite differences are the judge, so a wrong `custom_vjp` is caught and `fn` may be NumPy code. Where
    they bear out `jax.grad`, that is compared too, entry by entry. NaN never passes. Where
    rounding leaves neither able to tell, the report is false and says so.

    To test a `custom_vjp` or `custom_jvp`, pass `jax.grad(fn)` as the claim. Each difference uses the surest
    of 16 step sizes, and rounding is measured near x, so a wrong sign fails even in a tiny gradient. No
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
        try:
            with arithmetic(np.float64):
                return _compare(FlatFunction(fn, x, np.float64), gradient_fn, rtol)
        except TypeError:  # convolutions and loops refuse float64 beside a float32 constant
            with arithmetic(np.float32):
                return _compare(FlatFunction(fn, x, np.float32), gradient_fn, rtol)


def _compare(f: FlatFunction, gradient_fn: Callable[[Any], Any], rtol: float) -> GradientReport:
    def claim_at(vector: np.ndarray) -> np.ndarray:
        return f.vector(gradient_fn(f.tree(vector)))

    claim, autodiff = claim_at(f.point), f.autodiff(f.point)
    broken = ~np.isfinite(claim) | np.isnan(f.point)
    if broken.any() or not np.isfinite(f.value):
        entry = int(np.argmax(broken))
        note = "x or the claimed gradient is not finite" if broken.any() else f"fn(x) is {f.value}"
        values = float(claim[entry]), float(autodiff[entry])
        return GradientReport(False, np.nan, np.nan, *f.locate(entry), *values, (note,))

    rounding, probes = rounding_of(f, claim_at, claim, autodiff), probe_all(f)
    along, slopes, uncertainties = np.array([(p.along(claim), p.slope, p.uncertainty) for p in probes]).T

    def refutes(p: Probe, gradient: np.ndarray) -> bool:
        allowed = rtol * np.abs(gradient[p.entries]).max() + np.linalg.norm(rounding[p.entries])
        return bool(p.error(gradient) - p.uncertainty > allowed)

    def doubts(p: Probe) -> bool:
        """Not to be refuted is not enough: the claim must hold wherever in its range the slope lies."""
        if (np.abs(claim[p.entries]) <= rounding[p.entries]).all():  # nothing is relative to a claim of 0
            return bool(p.uncertainty > max(rtol * np.abs(slopes).max(), f.eps**0.5))
        return bool(p.error(claim) + p.uncertainty > rtol * np.abs(claim[p.entries]).max())

    def severity(p: Probe) -> tuple[bool, bool, float]:
        return refutes(p, claim), doubts(p), p.error(claim) - p.uncertainty

    refuted, doubted, _ = severity(worst := max(probes, key=severity))
    differentiable = bool(np.isfinite(autodiff).all())
    trusted = differentiable and not any(refutes(p, autodiff) for p in probes)
    wrong = trusted & (np.abs(claim - autodiff) > rtol * np.abs(autodiff) + rounding)
    refuted = refuted or bool(wrong.any())
    passed = not refuted and (trusted or not doubted)

    if trusted and (passed or wrong.any()):
        entry = int(np.argmax(np.abs(claim - autodiff) * (wrong | passed)))
        expected = autodiff[entry]
    else:
        while (size := worst.direction.size) > 1:
            start, stop = worst.entries.start, worst.entries.stop
            worst = max(probe(f, start, start + size // 2), probe(f, start + size // 2, stop), key=severity)
        entry, expected = worst.entries.start, worst.slope

    zeros, floor = (np.abs(claim) <= rounding).any(), max(uncertainties.max(), rounding.max())
    notes = {
        f"{_UNDECIDED}: try a larger rtol, or another x": not passed and not refuted,
        "fn computes in float32 or narrower, so the check does too": not f.in_float64,
        "jax.grad(fn) fails or is not finite, so only finite differences were used": not differentiable,
        "jax.grad(fn) itself disagrees with finite differences": differentiable and not trusted,
        "too noisy here for finite differences to confirm every entry to rtol": doubted and not refuted,
        f"entries that are 0 but for rounding hold only to about {floor:.0e}": passed and zeros,
        "finite differences, taken in blocks, may miss a small entry": passed and len(probes) < claim.size,
    }
    errors = _relative_error(claim, autodiff) if trusted else None, _relative_error(along, slopes)
    said = tuple(note for note, holds in notes.items() if holds)
    return GradientReport(passed, *errors, *f.locate(entry), float(claim[entry]), float(expected), said)


def _relative_error(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(a - b).max() / (max(np.abs(a).max(), np.abs(b).max()) or 1.0))
