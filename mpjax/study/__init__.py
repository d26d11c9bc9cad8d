"""Studies of many runs.

`sweep` trains a `grid` of runs, `compare` tests a method against controls, and `report` writes up either.
`read` gives their results as data frames. `judge` gives the verdict on scores that were made elsewhere.
`bound` gives an upper limit on the share of a population that is like some known cases.
"""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that a report never loads the trainer.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
