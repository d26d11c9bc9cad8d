"""α against the default controls, with `mlp` on the digits and five tables.

Run `python experiments/alpha.py --tables FOLDER`.
"""

from pathlib import Path

import tyro
from _studies import WithoutWinners, copy_files, digits_and_tables, save_study

from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
SETTINGS = {"model": "mlp", "alpha": [2, 4, 8]}


def main(tables: Path, study: Path = Path("studies/alpha"), out: Path = OUT, replicates: int = 5) -> None:
    """Run the comparison.

    Args:
        tables: the folder of the five tables.
        study: where the trials are kept, so that the script resumes.
        out: where the tables and figures go.
        replicates: how many folds; more can be added later.
    """
    compare(
        grid(**SETTINGS, data=digits_and_tables(tables)), study, confirm=replicates, runner=WithoutWinners
    )
    save_study(study, out)
    copy_files(study, out, "overview.png", "step-sizes.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
