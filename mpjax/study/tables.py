"""Numbers as text, and tables of text as Markdown or LaTeX. Every cell is escaped here."""

import html
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpjax._core.text import printable
from mpjax.study.comparisons import Difference

LATEX_OPENING = "% Written by mpjax report. It needs \\usepackage{booktabs}."
_NONE = "–"
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*`"}  # after a row's end these would be read as its options
    | {char: f"${char}$" for char in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", _NONE: "--"}
    | {"α": r"$\alpha$", "γ": r"$\gamma$", "Δ": r"$\Delta$", "±": r"$\pm$", "†": r"\dag{}"}
)


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # short ones are filled up
    text_columns: int = 1  # the rest hold numbers

    def markdown(self) -> str:
        header, *rows = ([*map(escape, cells)] for cells in self._cells())
        rule = ["---"] * self.text_columns + ["--:"] * (len(header) - self.text_columns)
        return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))

    def latex(self) -> str:
        header, *rows = (" & ".join(map(_latex, cells)) + r" \\" for cells in self._cells())
        columns = ("l" * self.text_columns).ljust(len(self.header), "r")
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([LATEX_OPENING, rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""])

    def _cells(self) -> list[list[str]]:
        return [[*row, *[_NONE] * (len(self.header) - len(row))] for row in (self.header, *self.rows)]


def escape(text: str) -> str:
    r"""
    >>> print(escape("a|b *c* <d>\n"))
    a\|b \*c\* &lt;d&gt;\\n
    """
    return html.escape(re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", printable(text)), quote=False)


def _latex(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", printable(text).translate(_LATEX))


def title(score: str) -> str:
    name = score.upper() if score in ("nll", "ece") else score.replace("_", " ").capitalize()
    return f"{name} (%)" if score.endswith("accuracy") else name


def number(value: float, score: str = "", sign: str = "") -> str:
    if score.endswith("accuracy"):
        return f"{100 * value:{sign}z.2f}"
    # A temperature or an activation size may be tiny, and an NLL at an extreme temperature huge.
    extreme = abs(value) >= 1e4 or (not score and 0 < value < 1e-3)
    return f"{value:{sign}.2e}" if extreme else f"{value:{sign}z.3f}"


def spread(values: Sequence[float] | np.ndarray, score: str = "") -> str:
    if not len(values) or not np.isfinite(values).all():
        return _NONE
    mean = number(float(np.mean(values)), score)
    return f"{mean} ± {number(statistics.stdev(values), score)}" if len(values) > 1 else mean


def difference(value: Difference | None, score: str) -> str:
    if value is None or np.isnan(value.mean):
        return _NONE
    if value.interval is None:
        return number(value.mean, score, "+")
    mean, low, high = (number(each, score, "+") for each in (value.mean, *value.interval))
    if value.sign and 0 in (float(low), float(high)):  # rounding must not hide that it excludes 0
        unit = 100 if score.endswith("accuracy") else 1
        mean, low, high = (f"{unit * each:+.2g}" for each in (value.mean, *value.interval))
    return f"{mean} ({low} to {high})"
