"""The Maximum Probability framework in JAX.

A distribution is an array of logits on its last axis: unnormalised, with −∞ for probability 0.
"""

import pkgutil

import lazy_loader

# The names in __init__.pyi are imported on first use. So the mathematics loads no Flax, and the command line
# can handle Ctrl-C before it imports JAX.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)

# `from mpjax import *` gives the functions and `losses`, but no other module.
_modules = {module.name for module in pkgutil.iter_modules(__path__)}
__all__ = [name for name in _names if name == "losses" or name not in _modules]
