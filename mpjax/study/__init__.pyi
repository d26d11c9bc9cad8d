from ._bound import bound as bound
from .comparisons import compare as compare
from .judging import judge as judge
from .reports import report as report
from .rows import Study as Study
from .rows import read as read
from .sweeps import grid as grid
from .sweeps import sweep as sweep
