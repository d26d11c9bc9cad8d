"""Studies: `sweep` trains a `grid` of runs, `compare` tries one against controls, and `report` reads them.

`bound` limits the share of a population that is like some known cases.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from mpjax.study.comparisons import compare as compare
    from mpjax.study.reports import report as report
    from mpjax.study.shares import bound as bound
    from mpjax.study.sweeps import grid as grid
    from mpjax.study.sweeps import sweep as sweep

# On first use, so that a report never loads the trainer.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "reports": ["report"],
        "sweeps": ["grid", "sweep"],
        "comparisons": ["compare"],
        "shares": ["bound"],
    },
)
