"""Doubt and α against GCE and the default controls, with `mlp` and 40% of the labels moved.

Run `python experiments/noise.py --tables FOLDER`.
"""

from pathlib import Path

import tyro
from _studies import read_runs, read_verdicts, save_comparison, stack, table_paths

from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
TABLES = ("segmentation", "satimage", "pendigits")
SETTINGS = {"model": "mlp", "train_size": 1000, "label_noise": 0.4, "epochs": 60}
CONTROLS = ["cross-entropy", "L2", "label-smoothing", "dropout", "gce"]

# Each candidate's settings and controls. The comparisons share their trials.
COMPARISONS = {
    "doubt": ({"doubt": 0.4, "alpha": 1}, CONTROLS),
    "alpha": ({"doubt": 0.4, "alpha": [0.7, 1.5]}, [*CONTROLS, "doubt=0.4"]),
    "gce": ({"objective": [f"gce(gamma={gamma})" for gamma in (0.4, 0.7, 0.9)]}, ["cross-entropy"]),
}


def main(tables: Path, study: Path = Path("studies/noise"), out: Path = OUT) -> None:
    """Run the comparisons.

    Args:
        tables: the folder of the three tables.
        study: where the trials are kept, so that the script resumes.
        out: where the tables go.
    """
    data = ["digits", *table_paths(tables, TABLES)]
    runs, verdicts = {}, {}
    for name, (candidate, controls) in COMPARISONS.items():
        compare(grid(**SETTINGS | candidate, data=data), study, controls=controls)
        runs[name], verdicts[name] = read_runs(study), read_verdicts(study)
    save_comparison(stack(runs, "comparison"), stack(verdicts, "comparison"), out)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
