"""Check a gradient's formula against autodiff and against finite differences."""

from mpjax.verify.checker import GradientReport, check_gradient
from mpjax.verify.equations import Row, check_equations

__all__ = ["GradientReport", "Row", "check_equations", "check_gradient"]
