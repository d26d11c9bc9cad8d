"""The Maximum Probability framework in JAX.

A distribution is an array of logits on its last axis: unnormalised, with −∞ for probability 0.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import (
        calibration,
        conditional,
        data,
        errors,
        estimators,
        losses,
        nn,
        samples,
        study,
        training,
        variables,
        verify,
    )
    from .bounds import (
        log_hypernormalize,
        log_max_probability,
        log_skeleton,
        log_soft_probability,
        max_probability,
        skeleton,
        soft_probability,
    )
    from .gradients import intersection_gradient, likelihood_gradient
    from .objectives import (
        log_intersection,
        log_likelihood,
        log_posterior,
        log_subset_intersection,
        log_subset_likelihood,
        posterior,
    )
    from .renyi import log_renyi_probability
    from .sets import symmetric_difference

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

# All is loaded on first use: the mathematics needs no Flax, and the command hears Ctrl-C before JAX is there.
if not TYPE_CHECKING:
    _MODULES = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f"mpjax.{name}")
        for home in ("bounds", "gradients", "objectives", "renyi", "sets") if name in __all__ else ():
            if function := getattr(__getattr__(home), name, None):
                return globals().setdefault(name, function)
        raise AttributeError(f"module 'mpjax' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__all__, *_MODULES})
