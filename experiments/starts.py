"""Does the last layer's start suit every loss? Each loss meets cross-entropy on the digits, from each start.

Run `python experiments/starts.py`.
"""

from pathlib import Path

import tyro
from _published import LOSSES
from _studies import WithoutWinners, read_runs, save_runs, stack

from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
SETTINGS = {"model": "mlp"}
HEAD_GAINS = {"zero": 0, "default": None, "ordinary": 1}  # Flax's own layers start at a gain of 1
RULES = {"controls": ["cross-entropy"], "metrics": ["accuracy"], "confirm": 5, "runner": WithoutWinners}


def main(study: Path = Path("studies/starts"), out: Path = OUT) -> None:
    """Run the comparisons.

    Args:
        study: where the trials are kept, so that the script resumes.
        out: where the table goes.
    """
    runs = {}
    for start, gain in HEAD_GAINS.items():
        compare(grid(**SETTINGS, objective=LOSSES, head_gain=gain), study, verbose=False, **RULES)
        runs[start] = read_runs(study)
    table = stack(runs, "start")
    save_runs(table, out)
    accuracies = 100 * table.groupby(["method", "start"], sort=False)["test_accuracy_temperature"].agg(
        ["mean", "std"]
    )
    print(accuracies.unstack().round(1).to_string())


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
