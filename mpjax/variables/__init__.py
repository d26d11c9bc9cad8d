"""Variables whose states are too many to list: independent factors, Markov chains and Gaussians.

A distribution is a named tuple of arrays whose leading axes broadcast, and each row of logits is normalised
on its own. For factors and chains:

| Input | Result |
|---|---|
| A row that is all −∞, and is reached | No mass: log values are −∞, marginals 0 and samples −1 |
| A NaN among the model's logits | NaN; samples are −1 |
| A state out of range, in `log_probability` | `ValueError` when concrete, NaN when traced |

In a skeleton or posterior, paths that the prior lacks take all the mass, as in a flat variable. But the limit
is taken a transition or a factor at a time, so those with the most zeros of the prior win.
"""

from mpjax.variables import factorized, gaussian, markov

__all__ = ["factorized", "gaussian", "markov"]
