"""α and the hidden penalty in a CNN, each against cross-entropy, L2 and the variance penalty.

Run `python experiments/cifar.py --data cifar10-jpeg`. The two comparisons share their controls' trials.
"""

from pathlib import Path

import tyro
from _studies import WithoutWinners, copy_files, read_runs, read_verdicts, save_comparison, stack

from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
# Small enough for one core, and large enough to overfit.
SMALL_SETTINGS = {"image_size": 16, "train_size": 2000, "width": 8, "epochs": 20, "batch_size": 64}
FULL_SETTINGS = {"model": "vgg16", "epochs": 60}  # for an accelerator
CANDIDATES = {"hidden": {"alpha": 1, "hidden_weight": [0.1, 0.32, 1]}, "alpha": {"alpha": [2, 4]}}
CONTROLS = ["cross-entropy", "L2", "variance-penalty"]


def main(
    data: str, study: Path = Path("studies/cifar"), out: Path = OUT, replicates: int = 4, full: bool = False
) -> None:
    """Run both comparisons.

    Args:
        data: CIFAR-10's name, or the path of a copy.
        study: where the trials are kept, so that the script resumes.
        out: where the tables and the figure go.
        replicates: how many; more can be added later.
        full: train VGG-16 on all the images, at their own size.
    """
    settings = FULL_SETTINGS if full else SMALL_SETTINGS
    runs, verdicts = {}, {}
    for name, candidate in CANDIDATES.items():
        compare(
            grid(**settings | candidate, data=data),
            study,
            controls=CONTROLS,
            confirm=replicates,
            runner=WithoutWinners,
        )
        runs[name], verdicts[name] = read_runs(study), read_verdicts(study)
        if name == "hidden":
            copy_files(study, out, "step-sizes.png")
    save_comparison(stack(runs, "comparison"), stack(verdicts, "comparison"), out)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
