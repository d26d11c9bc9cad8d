"""Can a placebo win the verdict, and how large must a real gain be to win it?

A placebo is cross-entropy in disguise. A planted gain is cross-entropy against itself on fewer epochs. Each
meets cross-entropy in a default comparison, on the digits and five tables, and again on other seeds.

Run `python experiments/placebo.py --tables FOLDER`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import tyro
from _plots import GREY, RED
from _studies import digits_and_tables, read_verdicts
from matplotlib.figure import Figure
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
SETTINGS = {"model": "mlp"}
FIRST_SEEDS = (100, 200)
FEWER_EPOCHS = (14, 10, 6, 3)  # than the default, 20
POWER = 0.8
LOSS_NAMES = {"nll": "NLL", "accuracy": "error rate"}  # what a gain in each metric is a share of


def multiple(logits, labels, factor):
    return factor * optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def by_hand(logits, labels):
    return jax.nn.logsumexp(logits, axis=1) - logits[jnp.arange(len(labels)), labels]


def plus_one(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels) + 1


# A factor acts as a change of step size. 4 and 1/8 are ratios of the step sizes that the search tries, and
# 1.2 is as far from any such ratio as can be.
FACTORS = (4, 0.125, 1.001, 1.2, 3, 0.11, 50)
PLACEBOS = {f"{factor:g} ×": partial(multiple, factor=factor) for factor in FACTORS}
PLACEBOS |= {"by hand": by_hand, "plus 1": plus_one}


def judge(objective: Callable, control: str, data: list[str], seed: int, study: Path) -> pd.DataFrame:
    """Compare an objective with one control, and return the verdicts."""
    configs = grid(**SETTINGS, data=data, seed=seed, objective=objective)
    compare(configs, study, controls=[control], verbose=False)
    verdicts = read_verdicts(study).drop(columns=["candidate", "control", "replicates", "best_control"])
    return verdicts.assign(data=[Path(name).stem for name in verdicts["data"]], seed=seed)


def relative_gain(table: pd.DataFrame) -> pd.Series:
    """Return each row's gain as a share of the control's NLL or error rate, averaged over the seeds."""
    is_accuracy = table["metric"] == "accuracy"
    gain = np.where(is_accuracy, table["difference"], -table["difference"])
    control_loss = np.where(is_accuracy, 1 - table["control_score"], table["control_score"])
    by_comparison = table.assign(gain=gain / control_loss).groupby(["data", "metric", "epochs"])
    return by_comparison["gain"].transform("mean")


def detectable_gain(gains: pd.Series, was_found: pd.Series) -> float:
    """Return the gain that is found with probability `POWER`, by logistic regression on its logarithm."""
    if was_found.all() or not was_found.any():
        return np.nan
    log_gains = np.log(gains.clip(lower=1e-3))
    fit = LogisticRegression(C=100).fit(log_gains.to_frame(), was_found)
    return np.exp((logit(POWER) - fit.intercept_[0]) / fit.coef_[0, 0])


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


def main(tables: Path, study: Path = Path("studies/placebo"), out: Path = OUT) -> None:
    """Run the comparisons.

    Args:
        tables: the folder of the five tables.
        study: where the trials are kept, so that the script resumes.
        out: where the table and the figure go.
    """
    data = digits_and_tables(tables)
    placebos, planted = [], []
    for seed in FIRST_SEEDS:
        for name, placebo in PLACEBOS.items():
            placebos.append(judge(placebo, "cross-entropy", data, seed, study).assign(placebo=name))
        for epochs in FEWER_EPOCHS:
            planted.append(judge(by_hand, f"epochs={epochs}", data, seed, study).assign(epochs=epochs))
    placebos, planted = pd.concat(placebos, ignore_index=True), pd.concat(planted, ignore_index=True)
    planted["gain"] = relative_gain(planted)
    out.mkdir(parents=True, exist_ok=True)
    pd.concat([placebos, planted]).to_csv(out / "verdicts.csv", index=False, float_format="%.5g")
    draw_gains(placebos, planted, out / "gains.png")
    print(pd.crosstab(placebos["metric"], placebos["verdict"]))
    for metric, rows in planted.groupby("metric"):
        gain = detectable_gain(rows["gain"], rows["verdict"] == "beats")
        print(f"{metric}: a gain of {gain:.0%} is found in {POWER:.0%} of comparisons ({len(rows)} in all)")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
