"""One picture of a study: every run's test NLL and accuracy, beside cross-entropy with a temperature."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from mpjax.study import figures, results

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#555555"


def draw(study: Path, path: Path) -> None:
    (group,) = results.load(study).groups
    settings = [setting for setting in group.settings if setting.finished]
    figure = Figure(figsize=(8, 1.3 + 0.26 * len(settings)), layout="constrained")
    losses, accuracies = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    series = [
        (losses, "paper", "nll", 1, {"color": ORANGE, "marker": "x", "label": "paper's readout"}),
        (losses, "temperature", "nll", 1, {"color": BLUE, "marker": "o", "label": "fitted temperature"}),
        (accuracies, "paper", "accuracy", 100, {"color": BLUE, "marker": "o"}),
    ]
    for axes, readout, score, unit, style in series:
        seeds = [unit * setting.scores(readout, "test", score) for setting in settings]
        rows = np.repeat(range(len(settings)), list(map(len, seeds)))
        axes.plot(np.concatenate(seeds), rows, linestyle="none", markersize=4.5, alpha=0.7, **style)
    control = settings[0]
    line = {"color": GREY, "linestyle": "dashed", "linewidth": 0.9}
    tempered = control.scores("temperature", "test", "nll").mean()
    losses.axvline(tempered, label="cross-entropy with a fitted temperature", **line)
    accuracies.axvline(100 * control.scores("paper", "test", "accuracy").mean(), **line)

    losses.set_yticks(range(len(settings)), [setting.label for setting in settings])
    losses.set(xlabel="test NLL (a mark for each seed)", ylim=(len(settings) - 0.5, -0.5))
    accuracies.set_xlabel("test accuracy (%)")
    for axes in (losses, accuracies):
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#EEEEEE", linewidth=0.6)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    figures.save(figure, path)
