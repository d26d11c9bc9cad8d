"""A report's figures. They bypass pyplot, so matplotlib's global state stays as it is."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence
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
from mpjax._metrics import Metric
from mpjax.study.names import CROSS_ENTROPY
from mpjax.study.reports.formatting import metric_heading
from mpjax.study.reports.sentences import places
from mpjax.study.runs import Bins, History
from mpjax.study.verdicts import Judgement

MIN_BIN_COUNT, MIN_BIN_SHARE = 10, 0.005  # below these, a bin's accuracy is mostly noise
# Okabe and Ito's palette. Markers repeat what the colours say, for print in grey.
COLOURS = ("#E69F00", "#009E73", "#0072B2", "#CC79A7", "#D55E00", "#56B4E9", "#999999")

_MARKERS = "s^Dv<>PX"
_BLACK, _MARGIN_GREY = "#222222", "#DDDDDD"
_VERDICT_STYLES: dict[str, dict] = {
    "beats": {"color": "#0072B2", "marker": "D"},
    "loses": {"color": "#D55E00", "marker": "X"},
    "equivalent": {"color": "#009E73", "marker": "s"},
    "undecided": {"color": "#777777", "marker": "o"},
}
_WIDTH = 8.0  # inches
_MARKERS_PER_CURVE = 6
_MAX_LINEAR_NLL, _MAX_NLL = 20, 1000  # a curve that blows up must not flatten the others


class Series(NamedTuple):
    """The runs of one setting that are drawn as one line."""

    label: str
    runs: list[History]
    is_control: bool = False

    @property
    def is_finished(self) -> bool:
        return self.runs[0].status == "finished"


def series_by_setting(rows: pd.DataFrame, control: str = "") -> list[Series]:
    """Return each setting's finished runs, or if it has none, those that have begun."""
    series = []
    with_folders = rows[rows["history"].notna()]
    for (method, label), found in with_folders.groupby(["method", "setting"], sort=False)["history"]:
        drawn = [run for run in found if run.status == "finished"] or [run for run in found if run.curves]
        if drawn:
            series.append(Series(label, drawn, is_control=method == control))
    return series


def overview(judged: Judgement) -> Figure:
    """Draw each candidate's difference from each control, with its interval, against the margin."""
    shown = [(place, scores) for place, scores in places(judged) if len(judged.on(scores))]
    most_rows = max(len(judged.on(scores)) for _, scores in shown)
    figure, panels = _panels([place for place, _ in shown], row_height=1.0 + 0.2 * most_rows)
    for axes, (_, scores) in zip(panels, shown, strict=True):
        _draw_differences(axes, judged.on(scores), scores.metric)
    for left, right in zip(panels[::2], panels[1::2], strict=False):
        labels = [[label.get_text() for label in axes.get_yticklabels()] for axes in (left, right)]
        right.tick_params(labelleft=labels[0] != labels[1])
    entries = [Line2D([], [], label=verdict, **style) for verdict, style in _VERDICT_STYLES.items()]
    return _add_grid_and_legend(figure, [*entries, Patch(color=_MARGIN_GREY, label="margin")])


def step_sizes(trials: pd.DataFrame) -> Figure:
    """Draw each method's validation score against its step size, at the best strength tried with it."""
    methods = trials["method"].unique()
    styles = dict(zip(methods, _styles([method == CROSS_ENTROPY for method in methods]), strict=True))
    by_name = trials.groupby("data_name", sort=False)
    shown = [(str(name), own, metric) for name, own in by_name for metric in own["metrics"].iloc[0]]
    figure, panels = _panels([name for name, _, _ in shown], row_height=2.5)
    for axes, (_, own, metric) in zip(panels, shown, strict=True):
        _draw_step_sizes(axes, own, metric, styles)
    entries = [Line2D([], [], label=method, **style) for method, style in styles.items()]
    return _add_grid_and_legend(figure, entries)


def held_out_split(series: Sequence[Series]) -> str | None:
    """Return the split to draw beside training: test if every run logged it, or else validation."""
    logged = [{split for split, _ in run.curves} for each in series for run in each.runs if run.curves]
    if logged and all("test" in splits for splits in logged):
        return "test"
    for split in ("validation", "test"):
        if any(split in splits for splits in logged):
            return split
    return None


def curves(series: Sequence[Series]) -> Figure:
    """Draw NLL above accuracy, and training beside held-out data, by epoch."""
    splits = [split for split in ("train", held_out_split(series)) if split]
    styled = list(zip(series, _styles([each.is_control for each in series]), strict=True))
    figure = Figure(figsize=(_WIDTH, 5.2))
    grid = figure.subplots(2, len(splits), sharex=True, squeeze=False)
    for (losses, accuracies), split in zip(grid.T, splits, strict=True):
        for each, style in styled:
            _draw_curve(losses, each, (split, "nll"), style)
            _draw_curve(accuracies, each, (split, "accuracy"), style)
        losses.set_ylabel(f"{split} loss (NLL)")
        if losses.dataLim.ymax > _MAX_LINEAR_NLL:
            losses.set_yscale("symlog", linthresh=1)
            losses.set_ylim(0, min(1.3 * losses.dataLim.ymax, _MAX_NLL))
        accuracies.set(xlabel="epoch", ylabel=f"{split} accuracy")
        accuracies.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        accuracies.yaxis.set_major_formatter(lambda value, _: f"{100 * value:z.4g}%")
    return _add_grid_and_legend(figure, [_legend_entry(each, style) for each, style in styled])


def reliability(series: Sequence[Series], readouts: dict[str, str]) -> Figure:
    """Draw test accuracy by confidence under each readout, above each bin's share of the predictions."""
    styles = _styles([each.is_control for each in series])
    styled = [(each, style) for each, style in zip(series, styles, strict=True) if each.is_finished]
    figure = Figure(figsize=(_WIDTH, 4.0))
    grid = figure.subplots(2, len(readouts), sharex=True, sharey="row", squeeze=False, height_ratios=(5, 2))
    for (top, bottom), readout in zip(grid.T, readouts, strict=True):
        top.plot([0, 1], [0, 1], color="#555555", linestyle="dashed", linewidth=0.8, zorder=3)
        for each, style in styled:
            counts, confidence, accuracy = pooled_bins(each.runs, readout)
            shown = counts >= max(MIN_BIN_COUNT, MIN_BIN_SHARE * counts.sum())
            top.plot(confidence[shown], accuracy[shown], **style)
            bottom.plot(confidence, counts / counts.sum(), **style)
        top.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        top.set_title(readouts[readout], fontsize=10)
        bottom.set_xlabel("confidence")
    grid[0, 0].set_ylabel("test accuracy")
    grid[1, 0].set_ylabel("share of\nexamples")
    return _add_grid_and_legend(figure, [_legend_entry(each, style) for each, style in styled])


def pooled_bins(runs: Sequence[History], readout: str) -> Bins:
    """Return the bins of all the runs' predictions together, without the empty ones."""
    counts, confidence, accuracy = np.stack([run.bins[readout] for run in runs], axis=1)
    total = counts.sum(0)
    used = total > 0
    means = [(counts * values).sum(0)[used] / total[used] for values in (confidence, accuracy)]
    return Bins(total[used], *means)


def _panels(titles: list[str], row_height: float) -> tuple[Figure, list[Axes]]:
    """Return a figure with a panel for each title, two to a row."""
    columns, rows = min(2, len(titles)), math.ceil(len(titles) / 2)
    figure = Figure(figsize=(_WIDTH, 0.6 + row_height * rows))
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(len(titles))]
    for axes, name in zip(panels, titles, strict=True):
        title = textwrap.fill(_escape_missing_glyphs(name), 36)
        axes.set_title(title, fontsize=9, fontweight="bold", parse_math=False, usetex=False)
    return figure, panels


def _draw_differences(axes: Axes, rows: pd.DataFrame, metric: Metric) -> None:
    unit = metric.display_scale
    axes.use_sticky_edges = False
    axes.axvline(0, color=_BLACK, linewidth=0.8)
    for place, row in enumerate(rows.itertuples()):
        style = _VERDICT_STYLES.get(
            row.verdict, _VERDICT_STYLES["loses"]
        )  # a failure has no difference to draw
        axes.barh(place, 2 * unit * row.margin, left=-unit * row.margin, height=0.8, color=_MARGIN_GREY)
        axes.plot([unit * row.low, unit * row.high], [place, place], color=style["color"], linewidth=1.8)
        axes.plot(unit * row.difference, place, markersize=5.5, **style)
    pairs = rows["candidate"] + " − " + rows["control"]
    labels = [textwrap.fill(_escape_missing_glyphs(pair), 34, max_lines=1, placeholder="…") for pair in pairs]
    axes.set_yticks(range(len(rows)), labels, parse_math=False, usetex=False, fontsize=8)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    direction = "candidate better →" if metric.higher_is_better else "← candidate better"
    title = _escape_missing_glyphs(metric.title) + (" (points)" if metric.whole else "")
    axes.set_xlabel(f"Δ {title}\n{direction}", fontsize=9, parse_math=False, usetex=False)


def _draw_step_sizes(axes: Axes, trials: pd.DataFrame, metric: Metric, styles: dict[str, dict]) -> None:
    # The scores are turned into losses, so that less is better in every metric, and turned back to be drawn.
    sign, unit = metric.sign, metric.display_scale
    ended = trials[trials["status"].isin(["finished", "diverged"])]
    ended = ended.assign(loss=sign * unit * ended.get(metric.column("validation"), math.nan))
    losses = ended.groupby(["method", "learning_rate", "replicate"])["loss"].min().fillna(np.inf)
    finite = losses[np.isfinite(losses)]
    axes.set(xlabel="step size", ylabel=f"{metric_heading(metric)}, validation")
    if finite.empty:
        return
    # Most trials lie near a winner, so their median sets the scale, and one that learnt nothing does not.
    least = finite.min()
    span = min(3 * (finite.median() - least), finite.max() - least)
    if span == 0:
        span = 0.01 * unit
    edge = least + 1.1 * span
    for method, of_method in losses.groupby("method"):
        by_replicate = of_method.droplevel("method").unstack()
        _draw_search(axes, sign * by_replicate.clip(upper=edge), sign * edge, styles[method])
    axes.set_ylim(*sorted([sign * (least - 0.06 * span), sign * edge]))
    axes.set_xscale("log")
    is_narrow = axes.dataLim.x1 < 1e3 * axes.dataLim.x0
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if is_narrow else (1,)))
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())


def _draw_search(axes: Axes, scores: pd.DataFrame, edge: float, style: dict) -> None:
    """Draw scores, step sizes by replicates, and their median. A mark clipped to `edge` is hollow."""
    for _, of_replicate in scores.items():
        axes.plot(of_replicate.dropna(), color=style["color"], linewidth=0.7, alpha=0.2)
    # Where few replicates went, the median would say more of their splits than of the step size.
    median = scores[2 * scores.count(axis=1) >= scores.shape[1]].median(axis=1)
    axes.plot(median, **style)
    hollow: dict = style | {"linestyle": "none", "markerfacecolor": "white", "markersize": 5, "zorder": 3}
    axes.plot(median[median == edge], clip_on=False, in_layout=False, **hollow)


def _draw_curve(axes: Axes, series: Series, key: tuple[str, str], style: dict) -> None:
    """Draw the mean and range of finished runs, or else each run alone, dotted."""
    curves = [run.curves[key] for run in series.runs if key in run.curves]
    if series.is_finished and len(curves) > 1:
        low, high = np.min(curves, axis=0), np.max(curves, axis=0)
        epochs = np.arange(1, len(low) + 1)
        axes.fill_between(epochs, low, high, color=style["color"], alpha=0.18, linewidth=0)
        curves = [np.mean(curves, axis=0)]
    for curve in curves:
        epochs = np.arange(1, len(curve) + 1)
        # Markers are counted from the end, so that a lone point shows.
        marked = slice(None, None, -math.ceil(len(curve) / _MARKERS_PER_CURVE))
        axes.plot(epochs, curve, linestyle="-" if series.is_finished else ":", markevery=marked, **style)


def _styles(are_controls: Sequence[bool]) -> Iterator[dict]:
    colours, markers = itertools.cycle(COLOURS), itertools.cycle(_MARKERS)
    sizes = {"linewidth": 1.4, "markersize": 3.5}
    for is_control in are_controls:
        if is_control:
            yield sizes | {"color": _BLACK, "marker": "o", "zorder": 2.5}
        else:
            yield sizes | {"color": next(colours), "marker": next(markers)}


def _legend_entry(series: Series, style: dict) -> Line2D:
    if series.is_finished:
        return Line2D([], [], label=f"{series.label} (n = {len(series.runs)})", **style)
    statuses = ", ".join(sorted({run.status for run in series.runs}))
    return Line2D([], [], label=f"{series.label} ({statuses})", linestyle=":", **style)


def _escape_missing_glyphs(text: str) -> str:
    """Replace each character that the font lacks by its code, or it would be drawn as a box."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return "".join(char if font.get_char_index(ord(char)) else ascii(char)[1:-1] for char in printable(text))


def _add_grid_and_legend(figure: Figure, entries: Sequence[Line2D | Patch]) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#EEEEEE", linewidth=0.6)
        axes.set_axisbelow(True)
    line_length = 105  # characters across the figure, at the legend's size
    labels = [textwrap.fill(_escape_missing_glyphs(str(each.get_label())), line_length) for each in entries]
    columns = min(max(line_length // (max(map(len, labels)) + 6), 1), 5)
    legend = figure.legend(
        entries, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(entries) / columns))
    figure.set_layout_engine("constrained", h_pad=0.08, w_pad=0.08)
    figure.align_ylabels()
    return figure
