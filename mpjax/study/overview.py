"""A verdict as one figure: each method's winner, above the candidate's difference from each."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mpjax._core.text import printable
from mpjax.study import figures
from mpjax.study.verdicts import Verdict

_BLUE, _ORANGE, _GREY = "#0072B2", "#D55E00", "#888888"
_UNITS = {"nll": 1, "accuracy": 100}


def draw(verdict: Verdict) -> Figure:
    rows = [len(verdict.winners), len(verdict.pairs)] if verdict.pairs else [len(verdict.winners)]
    size = figures.WIDTH, 0.4 + 0.85 * len(rows) + 0.3 * sum(rows)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(rows), 2, sharey="row", squeeze=False, height_ratios=rows)
    _scores(verdict, *grid[0])
    if verdict.pairs:
        _differences(verdict, *grid[1])
    for axes in figure.axes:
        figures.tidy(axes)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure


def _scores(verdict: Verdict, losses: Axes, accuracies: Axes) -> None:
    series: list[tuple] = [
        (losses, "paper", "nll", {"color": _ORANGE, "marker": "x", "label": "with no temperature"})
    ]
    if verdict.readout == "temperature":
        series += [(losses, "temperature", "nll", {"color": _BLUE, "label": "at the fitted temperature"})]
    for axes, readout, score, style in [*series, (accuracies, "paper", "accuracy", {"color": _BLUE})]:
        seeds = [
            won.setting.sound(readout).scores(readout, "test", score) for won in verdict.winners.values()
        ]
        places = np.repeat(range(len(seeds)), list(map(len, seeds)))
        style = {"marker": "o", "linestyle": "none", "markersize": 4.5, "alpha": 0.7} | style
        axes.plot(_UNITS[score] * np.concatenate(seeds), places, **style)
    _name_rows(losses, list(verdict.roles.values()))
    losses.set_xlabel("test NLL, a mark for each seed")
    accuracies.set_xlabel("test accuracy (%)")


def _differences(verdict: Verdict, losses: Axes, accuracies: Axes) -> None:
    names = sorted(verdict.pairs, key=lambda name: name != verdict.control)
    for axes, score in zip((losses, accuracies), _UNITS, strict=True):
        axes.axvline(0, color="#222222", linewidth=0.8)
        for place, name in enumerate(names):
            mean, interval = getattr(verdict.pairs[name], score)
            margin = interval and _UNITS[score] * (interval[1] - mean)
            style = {"color": _GREY} if place else {"color": _BLUE, "linewidth": 2.2}
            axes.errorbar(_UNITS[score] * mean, place, xerr=margin, marker="o", capsize=3, **style)
    _name_rows(losses, [f"against {name}" for name in names])
    losses.get_yticklabels()[0].set_fontweight("bold")
    readout = "at the fitted temperature" if verdict.readout == "temperature" else "with no temperature"
    interval = ", 95% interval" if any(pair.nll.interval for pair in verdict.pairs.values()) else ""
    losses.set_xlabel(f"Δ NLL {readout}\n← candidate better{interval}")
    accuracies.set_xlabel("Δ accuracy (points)\ncandidate better →")


def _name_rows(axes: Axes, names: list[str]) -> None:
    labels = [textwrap.fill(printable(name), 36, max_lines=2) for name in names]
    axes.set_yticks(range(len(names)), labels, parse_math=False, usetex=False, fontsize=9)
    axes.set_ylim(len(names) - 0.5, -0.5)
