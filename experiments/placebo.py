"""Can a placebo win the verdict, and how large must a real gain be to win it?

A placebo is cross-entropy in disguise. A planted gain is cross-entropy against itself on fewer epochs. Each
meets cross-entropy in a default comparison, on the digits and five tables, and again on other seeds.

Run `python experiments/placebo.py --tables FOLDER`.
"""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import tyro
from _studies import data_sets
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

from mpjax.study import compare, grid

OUT = Path(__file__).with_suffix("")
SETTING = {"model": "mlp"}
FIRST_SEEDS = (100, 200)
FEWER_EPOCHS = (14, 10, 6, 3)  # than the default, 20
POWER = 0.8


def multiple(logits, labels, factor):
    return factor * optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def by_hand(logits, labels):
    return jax.nn.logsumexp(logits, axis=1) - logits[jnp.arange(len(labels)), labels]


def plus_one(logits, labels):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels) + 1


# 4 and 1/8 lie on the ladder of step sizes, and 1.2 as far from its half rungs as can be.
PLACEBOS = {
    f"{factor:g} ×": partial(multiple, factor=factor) for factor in (4, 0.125, 1.001, 1.2, 3, 0.11, 50)
}
PLACEBOS |= {"by hand": by_hand, "plus 1": plus_one}


def verdicts(study, objective, control, **settings):
    compare(grid(**SETTING | settings, objective=objective), study, controls=[control], verbose=False)
    table = pd.read_csv(study / "verdicts.csv")
    table["data"] = [Path(name).stem for name in table["data"]]
    return table.drop(columns=["candidate", "control", "replicates", "best_control"]).assign(
        seed=settings["seed"]
    )


def relative_gain(table):
    """The gain as a share of the control's NLL or error rate, in the mean over the seeds."""
    is_accuracy = table["metric"] == "accuracy"
    gain = table["difference"].where(is_accuracy, -table["difference"])
    loss = table["control_score"].where(~is_accuracy, 1 - table["control_score"])
    return (gain / loss).groupby([table["data"], table["metric"], table["epochs"]]).transform("mean")


def size_found(gains, found):
    """The gain at which a logistic curve in its logarithm reaches `POWER`."""
    if found.all() or not found.any():
        return np.nan
    fit = LogisticRegression(C=100).fit(np.log(gains.clip(lower=1e-3)).to_frame(), found)
    return np.exp((np.log(POWER / (1 - POWER)) - fit.intercept_[0]) / fit.coef_[0, 0])


def draw(placebos, planted, path):
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2, sharey=True), ("nll", "accuracy"), strict=True):
        table = pd.concat([placebos.assign(gain=0.0), planted])
        table = table[table["metric"] == metric]
        row = table["data"].map({name: row for row, name in enumerate(table["data"].unique())})
        row += np.random.default_rng(0).uniform(-0.25, 0.25, len(row))
        decided = table["verdict"].isin(["beats", "loses"]).to_numpy()
        for chosen, label, colour in [
            (~decided, "no difference found", "#999999"),
            (decided, "beats or loses", "#D55E00"),
        ]:
            axes.scatter(100 * table["gain"][chosen], row[chosen], s=12, color=colour, label=label)
        axes.set_yticks(range(table["data"].nunique()), table["data"].unique())
        axes.set_xlabel(
            f"planted gain, % of the {'NLL' if metric == 'nll' else 'error rate'} (0 for a placebo)"
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)


def main(tables: Path, study: Path = Path("studies/placebo"), out: Path = OUT) -> None:
    """Run the comparisons.

    Args:
        tables: the folder of the five tables.
        study: where the trials are kept, so that the script resumes.
        out: where the tables and the figure go.
    """
    placebos, planted = [], []
    for seed in FIRST_SEEDS:
        judge = partial(verdicts, study, data=data_sets(tables), seed=seed)
        placebos += [judge(each, "cross-entropy").assign(placebo=name) for name, each in PLACEBOS.items()]
        planted += [judge(by_hand, f"epochs={each}").assign(epochs=each) for each in FEWER_EPOCHS]
    placebos, planted = pd.concat(placebos, ignore_index=True), pd.concat(planted, ignore_index=True)
    planted["gain"] = relative_gain(planted)
    out.mkdir(parents=True, exist_ok=True)
    pd.concat([placebos, planted]).to_csv(out / "verdicts.csv", index=False, float_format="%.5g")
    draw(placebos, planted, out / "gains.png")
    print(pd.crosstab(placebos["metric"], placebos["verdict"]))
    for metric, rows in planted.groupby("metric"):
        size = size_found(rows["gain"], rows["verdict"] == "beats")
        print(f"{metric}: a gain of {size:.0%} is found in {POWER:.0%} of comparisons ({len(rows)} in all)")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
