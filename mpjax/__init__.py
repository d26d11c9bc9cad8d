"""The Maximum Probability framework in JAX.

A distribution is an array of logits on its last axis: unnormalised, with −∞ for probability 0.
"""

import importlib
from types import ModuleType

from mpjax import losses
from mpjax.bounds import (
    log_hypernormalize,
    log_max_probability,
    log_skeleton,
    log_soft_probability,
    max_probability,
    skeleton,
    soft_probability,
)
from mpjax.gradients import intersection_gradient, likelihood_gradient
from mpjax.objectives import (
    log_intersection,
    log_likelihood,
    log_posterior,
    log_subset_intersection,
    log_subset_likelihood,
    posterior,
)
from mpjax.renyi import log_renyi_probability
from mpjax.sets import symmetric_difference

__all__ = [
    "intersection_gradient",
    "likelihood_gradient",
    "log_hypernormalize",
    "log_intersection",
    "log_likelihood",
    "log_max_probability",
    "log_posterior",
    "log_renyi_probability",
    "log_skeleton",
    "log_soft_probability",
    "log_subset_intersection",
    "log_subset_likelihood",
    "losses",
    "max_probability",
    "posterior",
    "skeleton",
    "soft_probability",
    "symmetric_difference",
]

# Loaded on first use, so that `import mpjax` brings in no Flax, Orbax or matplotlib.
_SUBMODULES = (
    "calibration",
    "conditional",
    "data",
    "estimators",
    "events",
    "nn",
    "renyi",
    "sets",
    "study",
    "training",
    "variables",
    "verify",
)


def __getattr__(name: str) -> ModuleType:
    if name in _SUBMODULES:
        return importlib.import_module(f"mpjax.{name}")
    raise AttributeError(f"module 'mpjax' has no attribute {name!r}")
