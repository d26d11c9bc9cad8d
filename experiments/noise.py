"""Doubt and α against GCE and the default controls, with `mlp` and 40% of the labels moved.

Run `python experiments/noise.py --tables FOLDER`.
"""

from pathlib import Path

import tyro
from _studies import WithoutWinners, read_runs, read_verdicts, save_comparison, stack, table_paths

from mpjax.study import compare, grid, read

OUT = Path(__file__).with_suffix("")
TABLES = ("segmentation", "satimage", "pendigits")
SETTINGS = {"model": "mlp", "train_size": 1000, "label_noise": 0.4, "epochs": 60}
CONTROLS = ["cross-entropy", "L2", "label-smoothing", "dropout", "gce"]

DOUBTS = [0.3, 0.45]  # Forward correction of this noise among K classes is a doubt of 0.4·K/(K − 1).

# Each candidate's settings and controls. The comparisons share their trials.
COMPARISONS = {
    "doubt": ({"doubt": DOUBTS}, CONTROLS),
    "alpha": ({"doubt": DOUBTS, "alpha": [0.7, 1.5]}, ["gce", "doubt=0.3,0.45"]),
    "gce": ({"objective": ["gce(gamma=0.4)", "gce(gamma=0.7)"]}, ["cross-entropy"]),
}


def main(tables: Path, study: Path = Path("studies/noise"), out: Path = OUT) -> None:
    """Run the comparisons.

    Args:
        tables: the folder of the three tables.
        study: where the trials are kept, so that the script resumes.
        out: where the tables go.
    """
    data = ["digits", *table_paths(tables, TABLES)]
    runs, verdicts, overall = {}, {}, {}
    for name, (candidate, controls) in COMPARISONS.items():
        compare(
            grid(**SETTINGS | candidate, data=data),
            study,
            controls=controls,
            trials=120,
            runner=WithoutWinners,
        )
        runs[name], verdicts[name] = read_runs(study), read_verdicts(study)
        overall[name] = read(study).overall
    save_comparison(stack(runs, "comparison"), stack(verdicts, "comparison"), out)
    stack(overall, "comparison").to_csv(out / "overall.csv", index=False, float_format="%.5g")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
