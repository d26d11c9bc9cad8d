from ._bound import bound as bound
from .comparisons import compare as compare
from .reports import report as report
from .sweeps import grid as grid
from .sweeps import sweep as sweep
