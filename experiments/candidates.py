"""α against CC and PRODEN, with a linear model on three tables of real candidate sets.

Run `python experiments/candidates.py --tables FOLDER`.
"""

from pathlib import Path

import tyro
from _studies import WithoutWinners, save_study, table_paths

from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
TABLES = ("lost", "msrcv2", "birdsong")
SETTINGS = {"model": "linear", "epochs": 100, "alpha": [0.5, 0.8, 1.25, 1.6]}


def main(tables: Path, study: Path = Path("studies/candidates"), out: Path = OUT) -> None:
    """Run the comparison.

    Args:
        tables: the folder of the three tables, each with the columns `candidates` and `label`.
        study: where the trials are kept, so that the script resumes.
        out: where the tables go.
    """
    compare(grid(**SETTINGS, data=table_paths(tables, TABLES)), study, runner=WithoutWinners)
    save_study(study, out)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
