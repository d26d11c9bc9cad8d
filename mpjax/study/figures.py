"""A report's figures. They bypass pyplot, so matplotlib's global state stays as it is."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from mpjax._core.text import printable
from mpjax._metrics import METRICS
from mpjax.study.runs import Run
from mpjax.study.tables import title
from mpjax.study.verdicts import column
from mpjax.study.words import PLAIN, data_names

LEAST_COUNT, LEAST_SHARE = 10, 0.005  # of the predictions, below which a bin's accuracy is mostly noise
# Okabe and Ito's palette. Markers repeat what the colours say, for print in grey.
COLOURS = ("#E69F00", "#009E73", "#0072B2", "#CC79A7", "#D55E00", "#56B4E9", "#999999")

_MARKERS = "s^Dv<>PX"
_BLACK = "#222222"
_VERDICTS: dict[str, dict] = {
    "beats": {"color": "#0072B2", "marker": "D"},
    "loses": {"color": "#D55E00", "marker": "X"},
    "equivalent": {"color": "#009E73", "marker": "s"},
    "undecided": {"color": "#777777", "marker": "o"},
}
_WIDTH = 8.0  # inches
_LINEAR_NLL, _GREATEST_NLL = 20, 1000  # a curve that blows up must not flatten the others


class Series(NamedTuple):
    """The runs of one setting that are drawn: the finished ones, or else those that have begun."""

    label: str
    runs: list[Run]
    is_control: bool = False

    @classmethod
    def of(cls, label: str, runs: list[Run], is_control: bool = False) -> "Series":
        finished = [run for run in runs if run.status == "finished"]
        return cls(label, finished or [run for run in runs if run.curves], is_control)

    @property
    def is_finished(self) -> bool:
        return self.runs[0].status == "finished"


def overview(verdicts: pd.DataFrame, names: dict[str, str]) -> Figure:
    """The candidate's difference from each control, with its interval, against the margin."""
    by_data = list(verdicts.groupby("data", sort=False))
    heights = [rows["control"].nunique() for _, rows in by_data]
    metrics = {tuple(rows["metric"].unique()) for _, rows in by_data}
    columns = max(map(len, metrics))
    label_height = 0.65 if len(metrics) == 1 else 1.0  # where they differ, every row names its own
    height = 0.6 + label_height * len(heights) + 0.25 * sum(heights)
    figure = Figure(figsize=(max(_WIDTH, 2 + 2.4 * columns), height))
    grid = figure.subplots(len(heights), columns, sharey="row", squeeze=False, height_ratios=heights)
    for panels, (data, own) in zip(grid, by_data, strict=True):
        for axes, metric in _with_metrics(panels, own["metric"].unique().tolist()):
            _draw_differences(axes, own[own["metric"] == metric], metric)
            if len(metrics) == 1:
                axes.label_outer()
            axes.tick_params(labelbottom=True)
        _name_row(panels[0], names[data])
    keys = [Line2D([], [], label=verdict, **style) for verdict, style in _VERDICTS.items()]
    return _finish(figure, [*keys, Patch(color="#DDDDDD", label="margin")])


def step_sizes(trials: pd.DataFrame, metrics: Mapping[str, Sequence[str]]) -> Figure:
    """Each method's validation score against its step size, at the best strength that was tried with it."""
    names, methods = data_names(trials["data"].unique()), trials["method"].unique()
    styles = dict(zip(methods, _styles([method == PLAIN for method in methods]), strict=True))
    columns = max(map(len, metrics.values()))
    figure = Figure(figsize=(max(_WIDTH, 3.2 * columns), 0.6 + 2.3 * len(names)))
    grid = figure.subplots(len(names), columns, squeeze=False)
    for panels, data in zip(grid, names, strict=True):
        for axes, metric in _with_metrics(panels, metrics[data]):
            _draw_step_sizes(axes, trials[trials["data"] == data], metric, styles)
        _name_row(panels[0], names[data])
    for axes in grid[-1]:
        axes.set_xlabel("step size")
    return _finish(figure, [Line2D([], [], label=method, **style) for method, style in styles.items()])


def held_out(series: Sequence[Series]) -> str | None:
    """The split to draw beside training: test if every run logged it, or else validation."""
    logged = [{split for split, _ in run.curves} for each in series for run in each.runs if run.curves]
    if logged and all("test" in splits for splits in logged):
        return "test"
    return next((split for split in ("validation", "test") if split in set().union(*logged)), None)


def curves(series: Sequence[Series]) -> Figure:
    """NLL above accuracy, and training beside held-out data, by epoch."""
    splits = [split for split in ("train", held_out(series)) if split]
    styled = list(zip(series, _styles([each.is_control for each in series]), strict=True))
    figure = Figure(figsize=(_WIDTH, 5.2))
    grid = figure.subplots(2, len(splits), sharex=True, squeeze=False)
    for (losses, accuracies), split in zip(grid.T, splits, strict=True):
        for each, style in styled:
            _draw_curve(losses, each, (split, "nll"), style)
            _draw_curve(accuracies, each, (split, "accuracy"), style)
        losses.set_ylabel(f"{split} loss (NLL)")
        if losses.dataLim.ymax > _LINEAR_NLL:
            losses.set_yscale("symlog", linthresh=1)
            losses.set_ylim(0, min(1.3 * losses.dataLim.ymax, _GREATEST_NLL))
        accuracies.set(xlabel="epoch", ylabel=f"{split} accuracy")
        accuracies.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        accuracies.yaxis.set_major_formatter(lambda value, _: f"{100 * value:z.4g}%")
    return _finish(figure, [_key(each, style) for each, style in styled])


def reliability(series: Sequence[Series], readouts: dict[str, str]) -> Figure:
    """Test accuracy by confidence under each readout, above each bin's share of the predictions."""
    styles = _styles([each.is_control for each in series])
    styled = [(each, style) for each, style in zip(series, styles, strict=True) if each.is_finished]
    figure = Figure(figsize=(_WIDTH, 4.0))
    grid = figure.subplots(2, len(readouts), sharex=True, sharey="row", squeeze=False, height_ratios=(5, 2))
    for (top, bottom), readout in zip(grid.T, readouts, strict=True):
        top.plot([0, 1], [0, 1], color="#555555", linestyle="dashed", linewidth=0.8, zorder=3)
        for each, style in styled:
            counts, confidence, accuracy = pooled_bins(each.runs, readout)
            shown = counts >= max(LEAST_COUNT, LEAST_SHARE * counts.sum())
            top.plot(confidence[shown], accuracy[shown], **style)
            bottom.plot(confidence, counts / counts.sum(), **style)
        top.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        top.set_title(readouts[readout], fontsize=10)
        bottom.set_xlabel("confidence")
    grid[0, 0].set_ylabel("test accuracy")
    grid[1, 0].set_ylabel("share of\nexamples")
    return _finish(figure, [_key(each, style) for each, style in styled])


def pooled_bins(runs: Sequence[Run], readout: str) -> np.ndarray:
    """Each non-empty bin's count, confidence and accuracy, as if the runs' predictions were one set."""
    counts, confidence, accuracy = np.stack([run.bins[readout] for run in runs], axis=1)
    total = counts.sum(0)
    used = total > 0
    means = [(counts * values).sum(0)[used] / total[used] for values in (confidence, accuracy)]
    return np.array([total[used], *means])


def _with_metrics(panels: Sequence[Axes], metrics: Sequence[str]) -> list[tuple[Axes, str]]:
    """A row's panels, each with its metric. Those that are left over are hidden."""
    for axes in panels[len(metrics) :]:
        axes.set_visible(False)
    return list(zip(panels, metrics, strict=False))


def _draw_differences(axes: Axes, rows: pd.DataFrame, metric: str) -> None:
    higher_is_better = METRICS[metric].higher_is_better
    unit = 100 if higher_is_better else 1
    axes.use_sticky_edges = False
    axes.axvline(0, color=_BLACK, linewidth=0.8)
    for place, row in enumerate(rows.itertuples()):
        style = _VERDICTS[row.verdict]
        axes.barh(place, 2 * unit * row.margin, left=-unit * row.margin, height=0.8, color="#DDDDDD")
        axes.plot([unit * row.low, unit * row.high], [place, place], color=style["color"], linewidth=1.8)
        axes.plot(unit * row.difference, place, markersize=5.5, **style)
    labels = [textwrap.fill(_legible(name), 30, max_lines=1, placeholder="…") for name in rows["control"]]
    axes.set_yticks(range(len(rows)), labels, parse_math=False, usetex=False, fontsize=9)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if higher_is_better:
        axes.set_xlabel(f"Δ {METRICS[metric].title} (points)\ncandidate better →")
    else:
        axes.set_xlabel(f"Δ {METRICS[metric].title}\n← candidate better")


def _draw_step_sizes(axes: Axes, trials: pd.DataFrame, metric: str, styles: dict[str, dict]) -> None:
    unit = -100 if METRICS[metric].higher_is_better else 1  # as a loss, less is better in every metric
    ended = trials[trials["status"].isin(["finished", "diverged"])]
    ended = ended.assign(loss=unit * ended.get(column("validation", metric), math.nan)).fillna(
        {"loss": np.inf}
    )
    losses = ended.groupby(["method", "learning_rate", "replicate"])["loss"].min()
    finite = losses[np.isfinite(losses)]
    if not finite.empty:
        # Most trials lie near a winner, so their median sets the scale, and a dead one does not.
        least = finite.min()
        reach = min(3 * (finite.median() - least), finite.max() - least) or 0.01 * abs(unit)
        for method, own in losses.groupby("method"):
            _draw_search(axes, own.droplevel("method").unstack(), least + 1.1 * reach, unit, styles[method])
        axes.set_ylim(*sorted(np.sign(unit) * (least + reach * np.array([-0.06, 1.1]))))
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 3) if axes.dataLim.x1 < 1e3 * axes.dataLim.x0 else (1,))
        )
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.set_ylabel(f"{title(metric)}, validation")


def _draw_search(axes: Axes, losses: pd.DataFrame, edge: float, unit: int, style: dict) -> None:
    """`losses` has a row for each step size and a column for each replicate. Worse than `edge` is hollow."""
    shown = np.sign(unit) * losses.clip(upper=edge)
    for _, scores in shown.items():
        axes.plot(scores.dropna(), color=style["color"], linewidth=0.7, alpha=0.2)
    # Where few replicates went, the median would say more of their splits than of the step size.
    median = shown[2 * shown.count(axis=1) >= shown.shape[1]].median(axis=1)
    axes.plot(median, **style)
    beyond = median[median == np.sign(unit) * edge]
    hollow: dict = style | {"linestyle": "none", "markerfacecolor": "white", "markersize": 5, "zorder": 3}
    axes.plot(beyond, clip_on=False, in_layout=False, **hollow)


def _draw_curve(axes: Axes, series: Series, key: tuple[str, str], style: dict) -> None:
    """The mean and range of finished runs; any others are each drawn alone, and dotted."""
    runs = [run.curves[key] for run in series.runs if key in run.curves]
    if not runs:
        return
    for curve in [np.mean(runs, axis=0)] if series.is_finished else runs:
        epochs = np.arange(1, len(curve) + 1)
        marked = slice(None, None, -math.ceil(len(curve) / 6))  # from the end, so that a lone point shows
        axes.plot(epochs, curve, linestyle="-" if series.is_finished else ":", markevery=marked, **style)
    if series.is_finished and len(runs) > 1:
        low, high = np.min(runs, axis=0), np.max(runs, axis=0)
        axes.fill_between(epochs, low, high, color=style["color"], alpha=0.18, linewidth=0)


def _styles(are_controls: Sequence[bool]) -> Iterator[dict]:
    colours, markers = itertools.cycle(COLOURS), itertools.cycle(_MARKERS)
    sizes = {"linewidth": 1.4, "markersize": 3.5}
    for is_control in are_controls:
        if is_control:
            yield sizes | {"color": _BLACK, "marker": "o", "zorder": 2.5}
        else:
            yield sizes | {"color": next(colours), "marker": next(markers)}


def _key(series: Series, style: dict) -> Line2D:
    if series.is_finished:
        return Line2D([], [], label=f"{series.label} (n = {len(series.runs)})", **style)
    statuses = ", ".join(sorted({run.status for run in series.runs}))
    return Line2D([], [], label=f"{series.label} ({statuses})", linestyle=":", **style)


def _name_row(axes: Axes, name: str) -> None:
    text = textwrap.fill(_legible(name), 50)
    axes.set_title(text, loc="left", fontsize=10, fontweight="bold", parse_math=False, usetex=False)


def _legible(text: str) -> str:
    """A character that the font lacks is given by its code, and not as a box."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return "".join(char if font.get_char_index(ord(char)) else ascii(char)[1:-1] for char in printable(text))


def _finish(figure: Figure, keys: Sequence[Line2D | Patch]) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#EEEEEE", linewidth=0.6)
        axes.set_axisbelow(True)
    line_length = 105  # characters across the figure, at the legend's size
    labels = [textwrap.fill(_legible(str(key.get_label())), line_length) for key in keys]
    columns = min(max(line_length // (max(map(len, labels)) + 6), 1), 5)
    legend = figure.legend(keys, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(keys) / columns))
    figure.set_layout_engine("constrained", h_pad=0.08, w_pad=0.08)
    figure.align_ylabels()
    return figure
