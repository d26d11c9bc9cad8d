"""Curves and reliability diagrams. They bypass pyplot, so matplotlib's global state stays as it is."""

import io
import math
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from PIL import Image, PngImagePlugin

from mpjax._core.text import printable
from mpjax.study.comparisons import winners
from mpjax.study.results import Group, Setting
from mpjax.study.runs import Outcome

FORMATS = ("png", "pdf", "svg")
READOUT_TITLES = {"paper": "paper's readout", "skeleton": "skeleton", "temperature": "fitted temperature"}
LEAST_SHARE = 0.005  # of the predictions, below which a bin's accuracy is mostly noise

# Okabe and Ito's palette. Markers repeat what the colours say, for print in grey.
_COLOURS = ("#E69F00", "#009E73", "#0072B2", "#CC79A7", "#D55E00", "#56B4E9", "#999999")
_MARKERS = "s^Dv<>P"
_CONTROL_STYLE = {"color": "#222222", "marker": "o", "zorder": 2.5}
WIDTH, _DPI = 8.0, 150  # inches, and dots an inch
_LINEAR_NLL, _GREATEST_NLL = 20, 1000  # a curve that blows up must not flatten the others
_SOFTWARE = "mpjax report"


class Family(NamedTuple):
    """The settings of one method that share a figure, and the control that they are drawn with."""

    title: str
    settings: list[Setting]
    control: Setting | None = None

    @property
    def members(self) -> list[Setting]:
        return [self.control, *self.settings] if self.control else self.settings

    @property
    def held_out(self) -> str | None:
        """The split to draw beside training: test if every run logged it, or else validation."""
        logged = [{split for split, _ in run.curves} for each in self.members for run in _drawn(each)]
        if all("test" in splits for splits in logged if splits) and any(logged):
            return "test"
        return next((split for split in ("validation", "test") if split in set().union(*logged)), None)

    def styled(self) -> Iterator[tuple[Setting, dict]]:
        sizes = {"linewidth": 1.4, "markersize": 3.5}
        if self.control:
            yield self.control, sizes | _CONTROL_STYLE
        for setting, colour, marker in zip(self.settings, _COLOURS, _MARKERS, strict=False):
            yield setting, sizes | {"color": colour, "marker": marker}


def families(group: Group, baseline: str) -> list[Family]:
    """A family for each method, in parts where it has more settings than there are colours.

    Under a plan there are two: the winners on the fresh seeds, and the candidate's trials.
    """
    chosen = {name: choice.setting for name, choice in winners(group, "paper").items()}
    methods = group.methods
    if group.plan:
        candidate, seeds = next(iter(methods)), group.plan.tuning_seeds
        trials = [trial.on_seeds(seeds) for trial in methods[candidate]]
        methods = {"winners": list(chosen.values()), f"trials of {candidate}": trials}
    methods = {name: [each for each in members if _drawn(each)] for name, members in methods.items()}
    controls = methods.get(baseline, [])
    control = chosen.get(baseline, controls[0]) if controls else None
    if len(controls) == 1 and sum(map(len, methods.values())) > 1:
        del methods[baseline]  # it is in every other figure
    found = []
    for name, settings in methods.items():
        parts = [settings[start : start + len(_COLOURS)] for start in range(0, len(settings), len(_COLOURS))]
        for number, part in enumerate(parts, 1):
            title = name if len(parts) == 1 else f"{name}, part {number}"
            found.append(Family(title, part, None if name == baseline else control))
    return found


def curves(family: Family) -> Figure:
    """NLL above accuracy, and training beside held-out data, by epoch."""
    splits = ["train", held_out] if (held_out := family.held_out) else ["train"]
    figure = Figure(figsize=(WIDTH, 5.2))
    grid = figure.subplots(2, len(splits), sharex=True, squeeze=False)
    for column, split in zip(grid.T, splits, strict=True):
        for axes, score in zip(column, ("nll", "accuracy"), strict=True):
            for setting, style in family.styled():
                _draw_curves(axes, setting, (split, score), style)
        losses, accuracies = column
        losses.set_ylabel(f"{split} loss (NLL)")
        if losses.dataLim.ymax > _LINEAR_NLL:
            losses.set_yscale("symlog", linthresh=1)
            losses.set_ylim(0, min(1.3 * losses.dataLim.ymax, _GREATEST_NLL))
        accuracies.set(xlabel="epoch", ylabel=f"{split} accuracy")
        accuracies.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        accuracies.yaxis.set_major_formatter(lambda value, _: f"{100 * value:z.4g}%")
    return _finished(figure, [_key(setting, style) for setting, style in family.styled() if _drawn(setting)])


def reliability(family: Family) -> Figure | None:
    """Test accuracy by confidence under each readout, above each bin's share. None if no run has finished."""
    if not any(setting.finished for setting in family.settings):
        return None
    styled = [(setting, style) for setting, style in family.styled() if setting.finished]
    readouts = next(iter(styled[0][0].finished.values())).bins
    figure = Figure(figsize=(WIDTH, 4.0))
    grid = figure.subplots(2, len(readouts), sharex=True, sharey="row", height_ratios=(5, 2))
    for (top, bottom), readout in zip(grid.T, readouts, strict=True):
        top.plot([0, 1], [0, 1], color="#555555", linestyle="dashed", linewidth=0.8, zorder=3)
        for setting, style in styled:
            counts, confidence, accuracy = setting.reliability(readout)
            share = counts / counts.sum()
            top.plot(confidence[share >= LEAST_SHARE], accuracy[share >= LEAST_SHARE], **style)
            bottom.plot(confidence, share, **style)
        top.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        top.set_title(READOUT_TITLES[readout], fontsize=10)
        bottom.set_xlabel("confidence")
    grid[0, 0].set_ylabel("test accuracy")
    grid[1, 0].set_ylabel("share of\nexamples")
    return _finished(figure, [_key(setting, style) for setting, style in styled])


def save(figure: Figure, path: Path) -> None:
    """In the format of the path's suffix, signed, and with no date or random name in it."""
    if path.suffix != ".png":
        metadata = {"Creator": _SOFTWARE, "Date" if path.suffix == ".svg" else "CreationDate": None}
        with matplotlib.rc_context({"svg.hashsalt": _SOFTWARE, "pdf.fonttype": 42}):  # journals refuse Type 3
            figure.savefig(path, metadata=metadata, facecolor="white")
        return
    figure.savefig(drawn := io.BytesIO(), format="png", dpi=_DPI, facecolor="white")
    signature = PngImagePlugin.PngInfo()
    signature.add_text("Software", _SOFTWARE)
    image = Image.open(drawn).convert("RGB").quantize(256)  # it looks the same at a third of the size
    image.save(path, dpi=(_DPI, _DPI), pnginfo=signature)


def was_saved_here(path: Path) -> bool:
    """Whether `save` wrote this file."""
    return path.is_file() and _SOFTWARE.encode() in path.read_bytes()


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#EEEEEE", linewidth=0.6)
    axes.set_axisbelow(True)


def _drawn(setting: Setting) -> list[Outcome]:
    return list(setting.finished.values()) or [run for run in setting.incomplete if run.curves]


def _draw_curves(axes: Axes, setting: Setting, key: tuple[str, str], style: dict) -> None:
    """The mean and range of the finished runs; if there are none, each of the others alone."""
    runs = [run.curves[key] for run in _drawn(setting) if key in run.curves]
    if not runs:
        return
    for curve in [np.mean(runs, axis=0)] if setting.finished else runs:
        epochs = np.arange(1, len(curve) + 1)
        marked = slice(None, None, -math.ceil(len(curve) / 6))  # from the end, so that a lone point shows
        axes.plot(epochs, curve, linestyle=_linestyle(setting), markevery=marked, **style)
    if setting.finished and len(runs) > 1:
        low, high = np.min(runs, axis=0), np.max(runs, axis=0)
        axes.fill_between(epochs, low, high, color=style["color"], alpha=0.18, linewidth=0)


def _linestyle(setting: Setting) -> Literal["solid", "dotted"]:
    return "solid" if setting.finished else "dotted"


def _key(setting: Setting, style: dict) -> Line2D:
    runs = _drawn(setting)
    note = f"n = {len(runs)}" if setting.finished else ", ".join(sorted({run.status for run in runs}))
    return Line2D([], [], label=f"{setting.label} ({note})", linestyle=_linestyle(setting), **style)


def _finished(figure: Figure, keys: list[Line2D]) -> Figure:
    for axes in figure.axes:
        tidy(axes)
    line_length = 105  # characters across the figure, at the legend's size
    for key in keys:
        key.set_label(textwrap.fill(printable(str(key.get_label())), line_length))
    longest = max(len(str(key.get_label())) for key in keys)
    columns = min(max(line_length // (longest + 4), 1), 4)
    legend = figure.legend(handles=keys, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(keys) / columns))
    figure.set_layout_engine("constrained", h_pad=0.08, w_pad=0.08)
    figure.align_ylabels()
    return figure
