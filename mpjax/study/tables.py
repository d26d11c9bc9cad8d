"""Scores and tables as Markdown or LaTeX. Every cell is escaped here, so that users' text stays text."""

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mpjax._core.text import printable
from mpjax._metrics import METRICS
from mpjax.study.words import MISSING, number

LATEX_OPENING = "% Written by mpjax report. It needs \\usepackage{booktabs}."

# In points: the text of a default article page, a digit in \footnotesize, and the gap between columns.
_TEXT_WIDTH, _DIGIT, _GAP = 345, 4.25, 6
_LINES_A_PAGE = 48  # in \footnotesize, with room for rules and a caption
_COMPACT = r"\scriptsize\def\arraystretch{0.8}\aboverulesep=1pt\belowrulesep=1pt"
_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma"
_GREEK += " tau upsilon varphi chi psi omega"
_SYMBOLS = (
    dict(zip("αβγδεζηθικλμνξοπρςστυφχψω", _GREEK.split(), strict=True))
    | {"Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma"}
    | {"Φ": "Phi", "Ψ": "Psi", "Ω": "Omega", "±": "pm", "×": "times", "†": "dagger", "\\": "backslash"}
)
_LATEX = (
    {char: rf"$\{name}$" for char, name in _SYMBOLS.items()}
    | {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*`"}  # after a row's end these would be read as its options
    | {char: f"${char}$" for char in "<>|"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", MISSING: "--"}
    | dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "oABEZHIKMNOPTYX", strict=True))  # Greek letters that look like Latin ones
    | {"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}"}
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True))


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # short ones are filled up
    text_columns: int = 1  # the rest hold numbers
    note: str = ""

    def markdown(self) -> str:
        header, *rows = ([*map(escape, cells)] for cells in self._cells())
        rule = ["---"] * self.text_columns + ["--:"] * (len(header) - self.text_columns)
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
        return f"{table}\n\n{escape(self.note)}" if self.note else table

    def latex(self) -> str:
        """One tabular, as wide as a page at most. The first column becomes headings, and the text wraps."""
        header, *rows = self._cells()
        widths = self._text_widths()
        lines = [r"\toprule", _latex_row(header[1:], widths)]
        for heading, own in groupby(rows, key=lambda row: row[0]):
            lines += [r"\midrule", _latex_span(rf"\bfseries {_breakable(heading)}", len(header) - 1)]
            previous = None
            for _, first, *cells in own:
                lines.append(_latex_row(["" if first == previous else first, *cells], widths))
                previous = first
        lines += [r"\bottomrule", _latex_span(_breakable(self.note), len(header) - 1)]
        columns = "".join(f"p{{{width}pt}}" for width in widths) + "r" * (len(header) - self.text_columns)
        size = r"\footnotesize" if len(lines) <= _LINES_A_PAGE else _COMPACT
        style = rf"{{{size}\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}%"
        begin = rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}"
        return "\n".join([LATEX_OPENING, style, begin, *lines, r"\end{tabular}}", ""])

    def _cells(self) -> list[list[str]]:
        return [[*row, *[MISSING] * (len(self.header) - len(row))] for row in (self.header, *self.rows)]

    def _text_widths(self) -> list[int]:
        """The text columns share what the numbers leave of the page, and the widest gives way first."""
        needs = [round(_DIGIT * max(map(len, cells))) + 1 for cells in zip(*self._cells(), strict=True)]
        widths = needs[1 : self.text_columns]
        room = _TEXT_WIDTH - sum(needs[self.text_columns :]) - _GAP * (len(needs) - 2)
        while sum(widths) > room:
            widths[widths.index(max(widths))] -= 1
        return widths


def escape(text: str) -> str:
    r"""
    >>> print(escape("a|b *c* <d>\n"))
    a\|b \*c\* &lt;d&gt;\\n
    """
    return html.escape(re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", printable(text)), quote=False)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in dict.fromkeys(items))


def code_block(text: str) -> str:
    """Fenced by more backticks than the text has in a row, so that nothing in it can end the block."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}sh\n{text}\n{fence}"


def claim(sentence: str) -> str:
    """A sentence, with what stands before its colon in bold."""
    head, colon, rest = sentence.partition(": ")
    return f"**{escape(head)}{colon.strip()}** {escape(rest)}"


def title(metric: str) -> str:
    name = METRICS[metric].title
    return f"{name.capitalize()} (%)" if METRICS[metric].higher_is_better else name


def spread(scores: Iterable[float], metric: str = "") -> str:
    """The mean and the standard deviation, if every score is there."""
    values = np.array(list(scores), float)
    if not len(values) or not np.isfinite(values).all():
        return MISSING
    mean = number(values.mean(), metric)
    if len(values) == 1:
        return mean
    deviation = np.std(values - values[0], ddof=1)  # exactly 0 for equal values
    return f"{mean} ± {number(deviation, metric)}"


def _latex_row(cells: Sequence[str], widths: Sequence[int]) -> str:
    text = [rf"\raggedright {_breakable(cell)}" for cell in cells[: len(widths)]]
    numbers = ["".join(map(_latex, cell)) for cell in cells[len(widths) :]]
    return " & ".join(text + [re.sub(r"(?<![\w-])-(?=\d)", "$-$", cell) for cell in numbers]) + r" \\"


def _latex_span(text: str, columns: int) -> str:
    box = rf"\parbox[t]{{{_TEXT_WIDTH - 35}pt}}{{\raggedright {text}}}"
    return rf"\multicolumn{{{columns}}}{{@{{}}l@{{}}}}{{{box}}} \\"


def _breakable(text: str) -> str:
    """A long word may break after its punctuation, and if need be anywhere."""
    words = []
    for word in unicodedata.normalize("NFC", printable(text)).split(" "):
        joint = r"\penalty999{}" if len(word) > 13 or not word.isascii() else ""
        parts = re.split(r"(?<=[_(=/])(?=.)", word)
        words.append(r"\allowbreak{}".join(joint.join(map(_latex, part)) for part in parts))
    return " ".join(words)


def _latex(char: str) -> str:
    """In ASCII. A character that LaTeX's default fonts lack is given by its code point."""
    if char in _LATEX or char.isascii():
        return _LATEX.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFKD", char))
    if not marks and letter != char:
        return _latex(letter)
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"
