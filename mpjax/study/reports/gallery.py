"""The figures that a report's text links to: their names, their captions and their files."""

import io
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

from mpjax._core import files
from mpjax.errors import InputError
from mpjax.study.reports.document import escape

FORMATS = ("png", "pdf", "svg")

_FIGURE_NAME = re.compile(r"(data\d+-)?(overview|step-sizes|(curves|reliability)-[\w-]*)\.(png|pdf|svg)")
_SIGNATURE = "mpjax report"  # in each figure's metadata
_DPI, _LONGEST_STEM = 150, 80


class Gallery:
    """A report's figures. None is drawn until `save`, so the report can first check their files."""

    def __init__(self, format: str | None) -> None:
        self.format = format
        self.drawings: dict[str, Callable[[], Figure]] = {}  # by file name
        self._stems: Counter[str] = Counter()

    def add(self, stem: str, caption: str, draw: Callable[[], Figure]) -> str:
        """Add a figure, and return the Markdown that shows it, or links to it if it is a PDF."""
        if self.format is None:
            return ""
        self._stems[stem] += 1
        if self._stems[stem] > 1:  # two methods' names may differ only in case or punctuation
            stem = f"{stem}--{self._stems[stem]}"
        name = f"{stem}.{self.format}"
        self.drawings[name] = draw
        link = f"[{escape(caption)}]({name})"
        return link if self.format == "pdf" else f"!{link}"

    def save(self, folder: Path) -> None:
        """Draw every figure, and remove those of an earlier report that this one does not have."""
        for name, draw in self.drawings.items():
            files.write(folder / name, _encode(draw(), Path(name).suffix[1:]), is_our_figure)
        for old in folder.iterdir():
            if old.name not in self.drawings and _FIGURE_NAME.fullmatch(old.name) and is_our_figure(old):
                old.unlink()


def check(path: Path) -> None:
    """Refuse what `write` would, before the figure is made."""
    if path.suffix[1:].lower() not in FORMATS:
        raise InputError(f"{path}: a figure's name must end in .png, .pdf or .svg")
    files.check(path, is_our_figure)


def write(path: Path, figure: Figure) -> None:
    """Save one figure, in the format that its name ends in."""
    check(path)
    files.write(path, _encode(figure, path.suffix[1:].lower()), is_our_figure)


def is_our_figure(path: Path) -> bool:
    return path.is_file() and _SIGNATURE.encode() in path.read_bytes()


def _encode(figure: Figure, format: str) -> bytes:
    """Return the figure's file. It holds no date or random name, so the same figure gives the same bytes."""
    file = io.BytesIO()
    if format == "png":
        drawn, signature = io.BytesIO(), PngImagePlugin.PngInfo()
        figure.savefig(drawn, format="png", dpi=_DPI, facecolor="white")
        signature.add_text("Software", _SIGNATURE)
        image = Image.open(drawn).convert("RGB")
        image = image.quantize(256, Image.Quantize.MAXCOVERAGE)  # it looks the same at a third of the size
        image.save(file, "png", dpi=(_DPI, _DPI), pnginfo=signature)
    else:
        metadata = {"Creator": _SIGNATURE, "Date" if format == "svg" else "CreationDate": None}
        # Font type 42 is TrueType: journals refuse the default, Type 3.
        with matplotlib.rc_context({"svg.hashsalt": _SIGNATURE, "pdf.fonttype": 42}):
            figure.savefig(file, format=format, metadata=metadata, facecolor="white")
    return file.getvalue()
