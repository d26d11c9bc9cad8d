"""The paper's Figures 1 to 3: models as events, and the objectives for a Bernoulli variable.

Run `python experiments/bernoulli.py`. The figures and the table of optima go to `experiments/bernoulli/`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import matplotlib
import numpy as np
import pandas as pd
from _plots import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, STYLE
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

import mpjax

OUT = Path(__file__).with_suffix("")
ORACLES = (-1.0, 0.5, 2.0)  # θ*, the oracle's log-odds
COLOUR_BY_ALPHA = {1.0: ORANGE, 1.5: GREEN, 2.0: BLUE, 4.0: PINK, np.inf: BLACK}
MODEL_COLOUR, ORACLE_COLOUR, OVERLAP_COLOUR = "#9ecae1", "#fdd49e", "#8c6bb1"
SEARCH_LIMIT = 12.0  # an optimum at plus or minus this counts as infinite


class Objective(NamedTuple):
    name: str
    function: Callable[..., jax.Array]  # of the logits, the oracle's logits, and α if it has one
    closed_form: Callable[[float, float | None], float]  # the optimum, from θ* and α; NaN if it is not unique
    formula: str  # the same, for the label
    theta_limits: tuple[float, float]
    value_limits: tuple[float, float]

    def value(self, theta: ArrayLike, oracle: float, alpha: float | None) -> np.ndarray:
        logits = np.stack([np.zeros_like(theta), theta], axis=-1)
        if alpha is None:
            return np.asarray(self.function(logits, [0.0, oracle]))
        return np.asarray(self.function(logits, [0.0, oracle], alpha))

    def find_optimum(self, oracle: float, alpha: float | None) -> float:
        """Return the θ of greatest value, found from the objective's values alone."""
        theta = minimize_scalar(
            lambda theta: -self.value(theta, oracle, alpha),
            bounds=(-SEARCH_LIMIT, SEARCH_LIMIT),
            options={"xatol": 1e-9},
        ).x
        if abs(theta) < SEARCH_LIMIT - 0.01:
            return theta
        return np.copysign(np.inf, theta)


LIKELIHOOD = Objective(
    name="likelihood",
    function=mpjax.log_likelihood,
    closed_form=lambda oracle, alpha: np.copysign(np.inf, oracle),
    formula=r"\pm\infty",
    theta_limits=(-5, 5),
    value_limits=(-2.1, 0.1),
)
INTERSECTION = Objective(
    name="intersection",
    function=mpjax.log_intersection,
    closed_form=lambda oracle, alpha: oracle / (alpha - 1) if alpha > 1 else np.copysign(np.inf, oracle),
    formula=r"\theta^* / (\alpha - 1)",
    theta_limits=(-5, 5),
    value_limits=(-1.25, -0.15),
)
SUBSET_LIKELIHOOD = Objective(
    name="subset likelihood",
    function=mpjax.log_subset_likelihood,
    closed_form=lambda oracle, alpha: oracle / (1 + 1 / alpha),
    formula=r"\alpha \theta^* / (\alpha + 1)",
    theta_limits=(-2.5, 3.3),
    value_limits=(-1.15, 0.1),
)
SUBSET_INTERSECTION = Objective(
    name="subset intersection",
    function=mpjax.log_subset_intersection,
    closed_form=lambda oracle, alpha: oracle / 2 if alpha < np.inf else np.nan,
    formula=r"\theta^* / 2",
    theta_limits=(-2.5, 3.3),
    value_limits=(-1.8, -0.1),
)


def draw_events(axes: Axes, title: str, model: np.ndarray, oracle: np.ndarray, prior: np.ndarray) -> None:
    """Draw Ω as the unit square, where area is probability. Each event is as large as the MP bound allows."""
    with np.errstate(divide="ignore"):
        logits, oracle_logits, prior_logits = np.log([model, oracle, prior])
    model_shares = float(mpjax.max_probability(logits, prior_logits=prior_logits)) * model / prior
    oracle_shares = float(mpjax.max_probability(oracle_logits, prior_logits=prior_logits)) * oracle / prior
    lefts = np.concatenate([[0], np.cumsum(prior)[:-1]])
    # Within an outcome one event takes a share of the width and the other of the height: independence.
    for left, width, model_share, oracle_share in zip(lefts, prior, model_shares, oracle_shares, strict=True):
        axes.add_patch(Rectangle((left, 0), width, oracle_share, facecolor=ORACLE_COLOUR))
        axes.add_patch(Rectangle((left, 0), width * model_share, 1, facecolor=MODEL_COLOUR))
        axes.add_patch(Rectangle((left, 0), width * model_share, oracle_share, facecolor=OVERLAP_COLOUR))
    axes.vlines(lefts[1:], 0, 1, colors="black", linestyles="dashed", linewidth=0.8)
    likelihood = np.exp(mpjax.log_likelihood(logits, oracle_logits, prior_logits=prior_logits))
    intersection = np.exp(mpjax.log_intersection(logits, oracle_logits, np.inf, prior_logits=prior_logits))
    np.testing.assert_allclose(intersection, np.sum(prior * model_shares * oracle_shares))
    axes.set(title=title, xlim=(0, 1), ylim=(0, 1), yticks=[])
    axes.set_xlabel(rf"$P(M^* \mid M) = {likelihood:.2f}$,  $P(M^* \cap M) = {intersection:.2f}$")
    axes.set_xticks(lefts + prior / 2, [f"$v_{k + 1}$" for k in range(len(prior))])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(True)


def draw_three_models(path: Path) -> None:
    prior, oracle = np.full(4, 0.25), np.array([0.1, 0.45, 0.3, 0.15])
    models = {
        "(a) Some model": np.array([0.1, 0.2, 0.4, 0.3]),
        "(b) Greatest likelihood: one outcome": np.eye(4)[np.argmax(oracle / prior)],
        r"(c) Greatest intersection: $M = \Omega$": prior,
    }
    figure = Figure(figsize=(9, 3.9))
    for axes, (title, model) in zip(figure.subplots(1, 3), models.items(), strict=True):
        draw_events(axes, title, model, oracle, prior)
    handles = [
        Patch(facecolor=MODEL_COLOUR, label="model $M$ only"),
        Patch(facecolor=ORACLE_COLOUR, label="oracle $M^*$ only"),
        Patch(facecolor=OVERLAP_COLOUR, label=r"$M^* \cap M$"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    figure.savefig(path)


def draw_curve(axes: Axes, objective: Objective, oracle: float, alpha: float | None, colour: str) -> dict:
    """Draw one curve, and check and mark its optimum against the closed form. Return the table's row."""

    def plot(theta: ArrayLike, *marker: str, **style: object) -> None:
        axes.plot(theta, objective.value(theta, oracle, alpha), *marker, color=colour, **style)

    plot(np.linspace(*objective.theta_limits, 1001), linewidth=1.4)
    found, closed_form = objective.find_optimum(oracle, alpha), objective.closed_form(oracle, alpha)
    row = {"objective": objective.name, "oracle": oracle, "alpha": "" if alpha is None else f"{alpha:g}"}
    if np.isnan(closed_form):
        ends = np.array([0, oracle])  # of the plateau
        np.testing.assert_allclose(
            objective.value(ends, oracle, alpha), objective.value(found, oracle, alpha)
        )
        plot(ends, linewidth=5, alpha=0.3, solid_capstyle="butt")
        return row | {"found": "flat", "closed_form": f"{ends.min():g} to {ends.max():g}"}
    np.testing.assert_allclose(found, closed_form, atol=1e-4)
    if np.isinf(closed_form):
        plot(np.clip(found, *objective.theta_limits), ">" if found > 0 else "<", clip_on=False)
    else:
        plot(closed_form, "o", markersize=9, fillstyle="none")
        plot(found, "o", markersize=4)
    return row | {"found": f"{found:z.4f}", "closed_form": f"{closed_form:z.4f}"}


def draw_objectives(objectives: list[Objective], special_optimum: Line2D, path: Path) -> list[dict]:
    """Draw a row of panels for each objective, and return the rows of the table of optima."""
    figure, rows = Figure(figsize=(9, 5.8)), []
    panels = figure.subplots(2, len(ORACLES), sharex=True, sharey="row")
    for objective, own_panels in zip(objectives, panels, strict=True):
        colour_by_alpha = {None: "#777777"} if objective is LIKELIHOOD else COLOUR_BY_ALPHA
        for oracle, axes in zip(ORACLES, own_panels, strict=True):
            axes.axvline(oracle, color=GREY, linestyle="dotted", linewidth=1)
            for alpha, colour in colour_by_alpha.items():
                rows.append(draw_curve(axes, objective, oracle, alpha, colour))
        label = f"log {objective.name}\noptimum at ${objective.formula}$"
        own_panels[0].set(ylabel=label, ylim=objective.value_limits)
        own_panels[0].locator_params(axis="x", integer=True)
    for oracle, top, bottom in zip(ORACLES, *panels, strict=True):
        top.set_title(rf"oracle $\theta^* = {oracle:g}$")
        bottom.set_xlabel(r"model log-odds $\theta$")
    figure.align_ylabels()
    figure.legend(handles=legend_entries(special_optimum), loc="outside lower center", ncols=5)
    figure.savefig(path)
    return rows


def legend_entry(label: str, color: str = "#555555", linestyle: str = "none", **style: object) -> Line2D:
    return Line2D([], [], label=label, color=color, linestyle=linestyle, **style)


def legend_entries(special_optimum: Line2D) -> list[Line2D]:
    """Return the entries column by column, so that the values of α make one row and the marks another."""
    marks = [
        legend_entry("optimum found", marker="o", markersize=4),
        legend_entry("closed form", marker="o", markersize=9, fillstyle="none"),
        special_optimum,
        legend_entry(r"$\theta = \theta^*$", linestyle="dotted"),
        legend_entry(""),
    ]
    entries = []
    for (alpha, colour), mark in zip(COLOUR_BY_ALPHA.items(), marks, strict=True):
        label = rf"$\alpha = {alpha:g}$".replace("inf", r"\infty")
        entries += [legend_entry(label, colour, "solid"), mark]
    return entries


def main() -> None:
    OUT.mkdir(exist_ok=True)
    infinite = legend_entry(r"optimum at $\pm\infty$", marker=">")
    flat = legend_entry("flat optimum", linestyle="solid", linewidth=5, alpha=0.4)
    with jax.enable_x64(), matplotlib.rc_context(STYLE):
        draw_three_models(OUT / "events.png")
        rows = draw_objectives([LIKELIHOOD, INTERSECTION], infinite, OUT / "independent.png")
        rows += draw_objectives([SUBSET_LIKELIHOOD, SUBSET_INTERSECTION], flat, OUT / "subset.png")
    pd.DataFrame(rows).to_csv(OUT / "optima.csv", index=False)
    print(f"{len(rows)} optima agree with their closed forms; figures and table are in {OUT}")


if __name__ == "__main__":
    main()
