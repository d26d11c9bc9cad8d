"""The Maximum Probability framework in JAX.

A distribution is an array of logits on its last axis: unnormalised, with −∞ for probability 0.
"""

import pkgutil
from typing import TYPE_CHECKING

import lazy_loader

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
if TYPE_CHECKING:
    from . import calibration, conditional, data, errors, estimators, nn, study, training, variables, verify
else:
    _PUBLIC = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]
    __getattr__ = lazy_loader.attach(__name__, _PUBLIC)[0]
