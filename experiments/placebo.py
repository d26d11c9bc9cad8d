"""Can a placebo win the verdict, how large must a real gain be to win it, and does the interval hold?

A placebo is cross-entropy in disguise. A planted gain is cross-entropy against itself on fewer epochs. Each
meets cross-entropy in a default comparison, on the digits and five tables. `_coverage.py` has the rest.

Run `python experiments/placebo.py --tables FOLDER`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import _coverage
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import tyro
from _plots import GREY, RED
from _studies import WithoutWinners, digits_and_tables, read_verdicts
from matplotlib.figure import Figure

from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
SETTINGS = {"model": "mlp", "seed": 100}
FEWER_EPOCHS = (17, 14, 10, 6, 3)  # than the default, 20
LOSS_NAMES = {"nll": "NLL", "accuracy": "error rate"}  # what a gain in each metric is a share of


def multiple(factor: float) -> Callable:
    def loss(logits, labels):
        return factor * optax.softmax_cross_entropy_with_integer_labels(logits, labels)

    loss.__name__ = f"times_{factor:g}".replace(".", "_")
    return loss


def by_hand(logits, labels):
    return jax.nn.logsumexp(logits, axis=1) - logits[jnp.arange(len(labels)), labels]


def plus_one(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels) + 1


# A factor acts as a change of step size. 1.2 is as far from a ratio of those that the search tries as can be.
PLACEBOS = [by_hand, plus_one, *map(multiple, (1.2, 3, 0.11, 50))]


def judge(objectives: list[Callable], control: str, data: list[str], study: Path) -> pd.DataFrame:
    """Compare the objectives with one control. Return the verdicts on each data set, and those on "all"."""
    configs = grid(**SETTINGS, data=data, objective=objectives)
    compare(configs, study, controls=[control], verbose=False, runner=WithoutWinners)
    verdicts = read_verdicts(study)
    control_loss = verdicts["control_score"].where(verdicts["metric"] == "nll", 1 - verdicts["control_score"])
    verdicts[["difference", "low", "high", "detectable"]] /= control_loss.to_numpy()[:, None]
    overall = [read_verdicts(study, "overall.csv").assign(data="all")] if len(data) > 2 else []
    table = pd.concat([verdicts, *overall], ignore_index=True)
    table["gain"] = table["difference"].where(table["metric"] == "accuracy", -table["difference"])
    return table[
        ["data", "metric", "candidate", "gain", "difference", "low", "high", "detectable", "verdict"]
    ]


def draw_gains(placebos: pd.DataFrame, planted: pd.DataFrame, path: Path) -> None:
    both = pd.concat([placebos.assign(gain=0.0), planted], ignore_index=True)
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, (metric, loss_name) in zip(figure.subplots(1, 2, sharey=True), LOSS_NAMES.items(), strict=True):
        table = both[both["metric"] == metric]
        positions, data_names = pd.factorize(table["data"])
        heights = positions + np.random.default_rng(0).uniform(-0.25, 0.25, len(table))
        percents = 100 * table["gain"].to_numpy()
        decided = table["verdict"].isin(["beats", "loses"]).to_numpy()
        axes.scatter(percents[~decided], heights[~decided], 12, GREY, label="no difference found")
        axes.scatter(percents[decided], heights[decided], 12, RED, label="beats or loses")
        axes.set_yticks(range(len(data_names)), data_names)
        axes.set_xlabel(f"planted gain, % of the {loss_name} (0 for a placebo)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)


def try_placebos(data: list[str], study: Path, out: Path) -> None:
    placebos = judge(PLACEBOS, "cross-entropy", data, study)
    planted = [judge([by_hand], f"epochs={x}", data, study).assign(epochs=x) for x in FEWER_EPOCHS]
    planted = pd.concat(planted, ignore_index=True)
    pd.concat([placebos, planted]).to_csv(out / "verdicts.csv", index=False, float_format="%.4g")
    draw_gains(placebos, planted, out / "gains.png")
    print(pd.crosstab([placebos["data"] == "all", placebos["metric"]], placebos["verdict"]))
    print(planted[planted["metric"] == "nll"].round(3).sort_values(["data", "epochs"]).to_string(index=False))
    print("The gain that would be found four times in five, as a median over the comparisons:")
    both = pd.concat({"placebos": placebos, "planted": planted}, names=["kind"])
    print(both.pivot_table("detectable", "data", ["metric", "kind"], aggfunc="median").round(3))


def main(
    tables: Path,
    study: Path = Path("studies/placebo"),
    out: Path = OUT,
    parts: tuple[Literal["placebos", "coverage"], ...] = ("placebos", "coverage"),
    draws: int = 50,
    further_draws: int = 30,
) -> None:
    """Run the comparisons.

    Args:
        tables: the folder of the five tables.
        study: where the trials are kept, so that the script resumes.
        out: where the tables and the figure go.
        parts: which to run.
        draws: the data sets that the plain case of the coverage draws from each of its two tables.
        further_draws: those that each further case draws, up to `draws`.
    """
    out.mkdir(parents=True, exist_ok=True)
    if "placebos" in parts:
        try_placebos(digits_and_tables(tables), study / "placebos", out)
    if "coverage" in parts:
        intervals = _coverage.run(tables, study / "coverage", draws, min(draws, further_draws))
        intervals.to_csv(out / "coverage.csv", index=False, float_format="%.3g")
        print(_coverage.summarise(intervals).round(3).to_string())


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
