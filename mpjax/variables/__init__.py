"""Variables whose states are too many to list: independent factors, Markov chains and Gaussians."""

from mpjax.variables import factorized, gaussian, markov

__all__ = ["factorized", "gaussian", "markov"]
