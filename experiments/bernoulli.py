"""The paper's Figures 1 to 3: models as events, and the objectives for a Bernoulli variable.

Run `python experiments/bernoulli.py`. The figures and the table of optima go to `experiments/bernoulli/`.
"""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

import mpjax

OUT = Path(__file__).with_suffix("")
ORACLES = (-1.0, 0.5, 2.0)  # θ*, the oracle's log-odds
ALPHAS = (1.0, 1.5, 2.0, 4.0, np.inf)
COLOURS = ("#E69F00", "#009E73", "#0072B2", "#CC79A7", "#222222")
MODEL, ORACLE, BOTH = "#9ecae1", "#fdd49e", "#8c6bb1"
SEARCH = 12.0  # an optimum at the edge of ±SEARCH counts as infinite
STYLE = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "legend.frameon": False,
    "savefig.dpi": 150,
}


class Objective(NamedTuple):
    name: str
    function: Callable[[ArrayLike, ArrayLike, float], jax.Array]
    optimum: Callable[[float, float], float]  # of θ* and α; NaN where it is not unique
    formula: str  # the same, for the label
    limits: tuple[float, float]  # of the vertical axis
    span: tuple[float, float] = (-5, 5)  # of θ
    alphas: tuple[float, ...] = ALPHAS

    def __call__(self, theta: ArrayLike, oracle: float, alpha: float) -> np.ndarray:
        logits = np.stack([np.zeros_like(theta), theta], axis=-1)
        return np.asarray(self.function(logits, [0.0, oracle], alpha))

    def search(self, oracle: float, alpha: float) -> float:
        """The optimum found from the objective's values alone."""
        theta = minimize_scalar(
            lambda theta: -self(theta, oracle, alpha), bounds=(-SEARCH, SEARCH), options={"xatol": 1e-9}
        ).x
        return theta if abs(theta) < SEARCH - 0.01 else theta * np.inf


INDEPENDENT = (
    Objective(
        "likelihood",
        lambda z, r, _: mpjax.log_likelihood(z, r),
        lambda t, _: t * np.inf,
        r"\pm\infty",
        (-2.1, 0.1),
        alphas=(np.nan,),
    ),
    Objective(
        "intersection",
        mpjax.log_intersection,
        lambda t, a: t / (a - 1) if a > 1 else t * np.inf,
        r"\theta^* / (\alpha - 1)",
        (-1.25, -0.15),
    ),
)
SUBSET = (
    Objective(
        "subset likelihood",
        mpjax.log_subset_likelihood,
        lambda t, a: t / (1 + 1 / a),
        r"\alpha \theta^* / (\alpha + 1)",
        (-1.15, 0.1),
        span=(-2.5, 3.3),
    ),
    Objective(
        "subset intersection",
        mpjax.log_subset_intersection,
        lambda t, a: t / 2 if a < np.inf else np.nan,
        r"\theta^* / 2",
        (-1.8, -0.1),
        span=(-2.5, 3.3),
    ),
)


def draw_events(axes: Axes, title: str, q: np.ndarray, r: np.ndarray, p: np.ndarray) -> None:
    """Ω is the unit square and area is probability. Each event is as large as the MP bound allows."""
    with np.errstate(divide="ignore"):
        z, oracle, prior = np.log([q, r, p])
    model_share = float(mpjax.max_probability(z, prior_logits=prior)) * q / p
    oracle_share = float(mpjax.max_probability(oracle, prior_logits=prior)) * r / p
    edges = np.concatenate([[0], np.cumsum(p)])
    # Within an outcome one event takes a share of the width and the other of the height: independence.
    for left, width, across, up in zip(edges, p, model_share, oracle_share, strict=False):
        axes.add_patch(Rectangle((left, 0), width, up, facecolor=ORACLE))
        axes.add_patch(Rectangle((left, 0), width * across, 1, facecolor=MODEL))
        axes.add_patch(Rectangle((left, 0), width * across, up, facecolor=BOTH))
    axes.vlines(edges[1:-1], 0, 1, colors="black", linestyles="dashed", linewidth=0.8)
    likelihood = np.exp(mpjax.log_likelihood(z, oracle, prior_logits=prior))
    intersection = np.exp(mpjax.log_intersection(z, oracle, np.inf, prior_logits=prior))
    np.testing.assert_allclose(intersection, np.sum(p * model_share * oracle_share))
    axes.set(title=title, xlim=(0, 1), ylim=(0, 1), yticks=[])
    axes.set_xlabel(rf"$P(M^* \mid M) = {likelihood:.2f}$,  $P(M^* \cap M) = {intersection:.2f}$")
    axes.set_xticks(edges[:-1] + p / 2, [f"$v_{k + 1}$" for k in range(len(p))])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(True)


def events_figure(path: Path) -> None:
    p, r = np.full(4, 0.25), np.array([0.1, 0.45, 0.3, 0.15])
    models = {
        "(a) Some model": np.array([0.1, 0.2, 0.4, 0.3]),
        "(b) Greatest likelihood: one outcome": np.eye(4)[np.argmax(r / p)],
        r"(c) Greatest intersection: $M = \Omega$": p,
    }
    figure, row = plt.subplots(1, 3, figsize=(9, 3.9))
    for axes, (title, q) in zip(row, models.items(), strict=True):
        draw_events(axes, title, q, r, p)
    labels = {MODEL: "model $M$ only", ORACLE: "oracle $M^*$ only", BOTH: r"$M^* \cap M$"}
    handles = [Patch(facecolor=colour, label=label) for colour, label in labels.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    figure.savefig(path)


def draw_curve(axes: Axes, objective: Objective, oracle: float, alpha: float, colour: str) -> dict:
    """Draw one curve with its optimum, found and predicted; return both as a row of the table."""
    found, closed = objective.search(oracle, alpha), objective.optimum(oracle, alpha)
    theta = np.linspace(*objective.span, 1001)
    axes.plot(theta, objective(theta, oracle, alpha), color=colour, linewidth=1.4)
    if np.isnan(closed):
        plateau = np.array([0, oracle])
        np.testing.assert_allclose(objective(plateau, oracle, alpha), objective(found, oracle, alpha))
        level = objective(plateau, oracle, alpha)
        axes.plot(plateau, level, color=colour, linewidth=5, alpha=0.3, solid_capstyle="butt")
        found, closed = "flat", f"{plateau.min():g} to {plateau.max():g}"
    elif np.isinf(closed):
        np.testing.assert_equal(found, closed)
        edge = np.clip(found, *objective.span)
        axes.plot(edge, objective(edge, oracle, alpha), ">" if edge > 0 else "<", color=colour, clip_on=False)
    else:
        np.testing.assert_allclose(found, closed, atol=1e-4)
        axes.plot(closed, objective(closed, oracle, alpha), "o", color=colour, markersize=9, fillstyle="none")
        axes.plot(found, objective(found, oracle, alpha), "o", color=colour, markersize=4)
        found, closed = f"{found:z.4f}", f"{closed:z.4f}"
    alpha_text = "" if np.isnan(alpha) else f"{alpha:g}"
    return {
        "objective": objective.name,
        "oracle": oracle,
        "alpha": alpha_text,
        "found": found,
        "closed_form": closed,
    }


def objectives_figure(objectives: tuple[Objective, ...], path: Path) -> list[dict]:
    figure, grid = plt.subplots(2, len(ORACLES), figsize=(9, 5.8), sharex=True, sharey="row")
    table = []
    for objective, row in zip(objectives, grid, strict=True):
        colours = COLOURS if len(objective.alphas) > 1 else ("#777777",)
        for oracle, axes in zip(ORACLES, row, strict=True):
            axes.axvline(oracle, color="#999999", linestyle="dotted", linewidth=1)
            for alpha, colour in zip(objective.alphas, colours, strict=True):
                table.append(draw_curve(axes, objective, oracle, alpha, colour))
        row[0].set(ylabel=f"log {objective.name}\noptimum at ${objective.formula}$", ylim=objective.limits)
        row[0].locator_params(axis="x", integer=True)
    for oracle, top, bottom in zip(ORACLES, *grid, strict=True):
        top.set_title(rf"oracle $\theta^* = {oracle:g}$")
        bottom.set_xlabel(r"model log-odds $\theta$")
    figure.align_ylabels()
    figure.legend(handles=legend(objectives), loc="outside lower center", ncols=5)
    figure.savefig(path)
    return table


def legend(objectives: tuple[Objective, ...]) -> list[Line2D]:
    def key(label: str, **style: object) -> Line2D:
        return Line2D([], [], label=label, **{"color": "#555555", "linestyle": "none"} | style)

    alphas = [
        key(rf"$\alpha = {alpha:g}$".replace("inf", r"\infty"), color=colour, linestyle="solid")
        for alpha, colour in zip(ALPHAS, COLOURS, strict=True)
    ]
    marks = [
        key("optimum found", marker="o", markersize=4),
        key("closed form", marker="o", markersize=9, fillstyle="none"),
        key(r"optimum at $\pm\infty$", marker=">")
        if objectives is INDEPENDENT
        else key("flat optimum", linestyle="solid", linewidth=5, alpha=0.4),
        key(r"$\theta = \theta^*$", linestyle="dotted"),
        key(""),
    ]
    return [handle for column in zip(alphas, marks, strict=True) for handle in column]


def main() -> None:
    OUT.mkdir(exist_ok=True)
    plt.switch_backend("agg")
    with jax.enable_x64(), plt.rc_context(STYLE):
        events_figure(OUT / "events.png")
        table = objectives_figure(INDEPENDENT, OUT / "independent.png")
        table += objectives_figure(SUBSET, OUT / "subset.png")
    with (OUT / "optima.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(table)
    print(f"{len(table)} optima agree with their closed forms; figures and table are in {OUT}")


if __name__ == "__main__":
    main()
