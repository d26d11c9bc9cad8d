"""The figures that a report's text links to: their names, their captions and their files."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

from mpjax._core import files
from mpjax.errors import InputError
from mpjax.study import figures
from mpjax.study.figures import Series
from mpjax.study.tables import escape
from mpjax.study.words import slug

FORMATS = ("png", "pdf", "svg")

_NAME = re.compile(r"(data\d+-)?(overview|step-sizes|(curves|reliability)-[\w-]*)\.(png|pdf|svg)")
_SOFTWARE, _DPI = "mpjax report", 150


class Gallery:
    """Nothing is drawn until `save`, so a report can first check that it replaces no user's file."""

    def __init__(self, format: str) -> None:
        self.format = format
        self.drawings: dict[str, Callable[[], Figure]] = {}  # by file name
        self._stems: Counter[str] = Counter()

    def add(self, stem: str, caption: str, draw: Callable[[], Figure]) -> str:
        """The Markdown that shows the figure, or links to it if it is a PDF."""
        self._stems[stem] += 1
        if self._stems[stem] > 1:  # two methods' names may differ only in case or punctuation
            stem = f"{stem}--{self._stems[stem]}"
        name = f"{stem}.{self.format}"
        self.drawings[name] = draw
        link = f"[{escape(caption)}]({name})"
        return link if self.format == "pdf" else f"!{link}"

    def add_runs(
        self, prefix: str, title: str, series: Sequence[Series], readouts: dict[str, str]
    ) -> Iterator[str]:
        """The Markdown for some settings' curves and reliability diagrams."""
        name, split = slug(title)[-80:], figures.held_out(series)
        yield f"### Curves: {escape(title)}"
        caption = f"Loss and accuracy by epoch: {title}"
        yield self.add(f"{prefix}curves-{name}", caption, lambda: figures.curves(series))
        if split != "test":
            yield "Not every run logged test curves (`--log-test`)."
        if split is not None:
            runs = [run for each in series for run in each.runs]
            total = runs[0].sizes[split]
            sizes = sorted({min(run.settings["curve_size"] or total, total) for run in runs})
            if sizes != [total]:
                subset = " or ".join(f"{size:,}" for size in sizes)
                yield f"These curves use {subset} of the {total:,} {split} examples; tables use all."
        if any(run.bins for each in series for run in each.runs):
            caption = f"Reliability diagrams: {title}"
            yield self.add(
                f"{prefix}reliability-{name}", caption, lambda: figures.reliability(series, readouts)
            )
            yield (
                f"Seeds are pooled. The upper panels omit bins with under {figures.LEAST_COUNT} predictions, "
                f"or under {figures.LEAST_SHARE:.1%} of them. Below the diagonal a model is overconfident."
            )

    def save(self, folder: Path) -> None:
        """Draw every figure, and remove those of an earlier report that this one does not have."""
        for name, draw in self.drawings.items():
            files.write(folder / name, _encode(draw(), self.format), was_saved_here)
        for old in folder.iterdir():
            if old.name not in self.drawings and _NAME.fullmatch(old.name) and was_saved_here(old):
                old.unlink()


def check(path: Path) -> None:
    """Refuse what `write` would, before the figure is made."""
    if path.suffix[1:].lower() not in FORMATS:
        raise InputError(f"{path}: a figure's name must end in .png, .pdf or .svg")
    files.check(path, was_saved_here)


def write(path: Path, figure: Figure) -> None:
    """Save one figure, in the format that its name ends in."""
    check(path)
    files.write(path, _encode(figure, path.suffix[1:].lower()), was_saved_here)


def was_saved_here(path: Path) -> bool:
    return path.is_file() and _SOFTWARE.encode() in path.read_bytes()


def readout_titles(rows: pd.DataFrame) -> dict[str, str]:
    """The readouts worth showing. At α = 1 the skeleton is the paper's readout, the plain softmax."""
    titles = {"paper": "no temperature"}
    if "alpha" in rows and (rows["alpha"].dropna() != 1).any():
        titles = {"paper": "paper's readout", "skeleton": "skeleton"}
    if "test_nll_temperature" in rows and rows["test_nll_temperature"].notna().any():
        titles["temperature"] = "fitted temperature"
    return titles


def _encode(figure: Figure, format: str) -> bytes:
    """Signed, and with no date or random name in it."""
    file = io.BytesIO()
    if format == "png":
        drawn, signature = io.BytesIO(), PngImagePlugin.PngInfo()
        figure.savefig(drawn, format="png", dpi=_DPI, facecolor="white")
        signature.add_text("Software", _SOFTWARE)
        image = Image.open(drawn).convert("RGB")
        image = image.quantize(256, Image.Quantize.MAXCOVERAGE)  # it looks the same at a third of the size
        image.save(file, "png", dpi=(_DPI, _DPI), pnginfo=signature)
    else:
        metadata = {"Creator": _SOFTWARE, "Date" if format == "svg" else "CreationDate": None}
        with matplotlib.rc_context({"svg.hashsalt": _SOFTWARE, "pdf.fonttype": 42}):  # journals refuse Type 3
            figure.savefig(file, format=format, metadata=metadata, facecolor="white")
    return file.getvalue()
