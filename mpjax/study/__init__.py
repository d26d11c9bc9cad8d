"""Studies: `sweep` trains a `grid` of runs, and `report` compares the runs in a folder."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpjax.study.reports import report
    from mpjax.study.sweeps import grid, sweep

__all__ = ["grid", "report", "sweep"]


def __getattr__(name: str) -> Any:
    # On first use, so that a report never loads the trainer.
    if name in __all__:
        return getattr(
            importlib.import_module(f"{__name__}.{'reports' if name == 'report' else 'sweeps'}"), name
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
