from .comparisons import compare as compare
from .reports import report as report
from .shares import bound as bound
from .sweeps import grid as grid
from .sweeps import sweep as sweep
