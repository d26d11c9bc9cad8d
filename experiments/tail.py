"""Logit adjustment against its controls, with `mlp` on three tables under a tail of 50 to 1.

Run `python experiments/tail.py --tables FOLDER`.
"""

from pathlib import Path

import tyro
from _studies import WithoutWinners, save_study, table_paths

from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
TABLES = ("satimage", "pendigits", "letter")
SETTINGS = {"model": "mlp", "train_size": 3000, "imbalance": 50, "epochs": 60, "batch_size": 128}
OBJECTIVES = [f"logit_adjustment(tau={tau})" for tau in (0.5, 1, 2)]


def main(tables: Path, study: Path = Path("studies/tail"), out: Path = OUT) -> None:
    """Run the comparison.

    Args:
        tables: the folder of the three tables.
        study: where the trials are kept, so that the script resumes.
        out: where the tables go.
    """
    compare(
        grid(**SETTINGS, objective=OBJECTIVES, data=table_paths(tables, TABLES)), study, runner=WithoutWinners
    )
    save_study(study, out)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
