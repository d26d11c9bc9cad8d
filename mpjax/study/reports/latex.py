"""Tables as LaTeX that fits a page, and that pdfLaTeX compiles whatever names the user chose."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

from mpjax._core.text import printable
from mpjax.study.names import slug
from mpjax.study.reports.document import Table
from mpjax.study.reports.formatting import MISSING, Score

FIRST_LINE = "% Written by mpjax report. It needs \\usepackage{booktabs}."

# In points: the text of a default article page, a digit in \footnotesize, and a gap between columns.
_PAGE_WIDTH, _DIGIT_WIDTH, _GAP = 345, 4.25, 5
_SMALLER = 0.8  # the width of a spread's digits, beside those of its mean
_MOST_ROWS, _MOST_SCORES = 30, 6  # in one table, down and across
_LEAST_TEXT_WIDTH, _LONGEST_UNBROKEN_WORD = 40, 13
_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma"
_GREEK += " tau upsilon varphi chi psi omega"
_SYMBOLS = (
    dict(zip("αβγδεζηθικλμνξοπρςστυφχψω", _GREEK.split(), strict=True))
    | {"Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma"}
    | {"Φ": "Phi", "Ψ": "Psi", "Ω": "Omega", "±": "pm", "×": "times", "†": "dagger", "\\": "backslash"}
    | {"△": "bigtriangleup", "▽": "bigtriangledown", "≈": "approx"}
)
_REPLACEMENTS = (
    {char: rf"$\{name}$" for char, name in _SYMBOLS.items()}
    | {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*`"}  # after a row's end these would be read as its options
    | {char: f"${char}$" for char in "<>|"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", MISSING: "--"}
    | dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "oABEZHIKMNOPTYX", strict=True))  # Greek letters that look like Latin ones
    | {"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}"}
)
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0308\u030a\u030c\u0327", "`'^~=\"rvc", strict=True))


def floats(tables: Iterable[Table]) -> str:
    """Return a float with a caption for each table, or for each part of one that is too long or wide."""
    blocks = []
    for table in tables:
        for number, part in enumerate(_parts(table), 1):
            label = slug(table.name).encode("ascii", "ignore").decode() + (f"-{number}" if number > 1 else "")
            caption = rf"\caption{{{_breakable_text(table.note)}}}\label{{tab:{label}}}\smallskip"
            blocks.append(
                "\n".join([r"\begin{table}[htbp]\centering", caption, *_tabular(part), r"\end{table}"])
            )
    return "\n\n".join([FIRST_LINE, *blocks]) + "\n"


def _parts(table: Table) -> Iterator[Table]:
    first = table.text_columns
    lefts, tops = range(first, len(table.header), _MOST_SCORES), range(0, len(table.rows), _MOST_ROWS)
    for left, top in itertools.product(lefts, tops):
        lines: list[Any] = [table.header, table.groups, *table.rows[top : top + _MOST_ROWS]]
        header, groups, *rows = ([*line[:first], *line[left : left + _MOST_SCORES]] for line in lines)
        yield table._replace(header=header, rows=rows, groups=groups)


def _tabular(table: Table) -> Iterator[str]:
    widths, first = _widths(table), table.text_columns
    is_tight = sum(widths) + _GAP * (len(widths) - 1) >= _PAGE_WIDTH
    yield (r"\scriptsize" if is_tight else r"\footnotesize") + rf"\setlength{{\tabcolsep}}{{{_GAP / 2}pt}}"
    columns = "".join(f"p{{{width}pt}}" for width in widths[:first]) + "c" * len(widths[first:])
    yield rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}\toprule"
    if table.groups:
        spans = [
            (name, [x for x, _ in own])
            for name, own in itertools.groupby(enumerate(table.groups), lambda x: x[1])
        ]
        titles = [(len(at), _heading(name, sum(widths[at[0] : at[-1] + 1]))) for name, at in spans]
        yield (
            " & ".join(
                rf"\multicolumn{{{count}}}{{c}}{{{title}}}" if title else "" for count, title in titles
            )
            + r" \\"
        )
        yield "".join(rf"\cmidrule(lr){{{at[0] + 1}-{at[-1] + 1}}}" for name, at in spans if name)
    headings = [_heading(text, width) for text, width in zip(table.header, widths, strict=True)]
    yield " & ".join([*map(_text, table.header[:first]), *headings[first:]]) + r" \\ \midrule"
    for number, row in enumerate(table.rows, 1):
        rule = r" \midrule" if number == table.rule_after else ""
        yield " & ".join([*map(_text, row[:first]), *map(_number, row[first:])]) + rf" \\{rule}"
    yield r"\bottomrule\end{tabular}"


def _widths(table: Table) -> list[int]:
    """Share among the text columns what the numbers leave of the page. The widest gives way first."""

    def width(cell: str | Score) -> float:
        if isinstance(cell, str):
            return _DIGIT_WIDTH * len(cell)
        return _DIGIT_WIDTH * (len(cell.mean) + _SMALLER * len(cell.spread + cell.mark))

    columns = zip(*table.rows, strict=True)
    widths = [math.ceil(max(_LEAST_TEXT_WIDTH, *map(width, column))) + 1 for column in columns]
    texts, numbers = widths[: table.text_columns], widths[table.text_columns :]
    while sum(texts + numbers) + _GAP * (len(widths) - 1) > _PAGE_WIDTH and max(texts) > _LEAST_TEXT_WIDTH:
        texts[texts.index(max(texts))] -= 1
    return texts + numbers


def _heading(text: str, width: float) -> str:
    return rf"\parbox[b]{{{width:.0f}pt}}{{\centering {_breakable_text(text)}\strut}}" if text else ""


def _text(cell: str | Score) -> str:
    return rf"\raggedright {_breakable_text(str(cell))}"


def _number(cell: str | Score) -> str:
    if isinstance(cell, str):
        return re.sub(r"(?<![\w-])-(?=\d)", "$-$", "".join(map(_escape_char, cell)))
    mean = rf"\textbf{{{_number(cell.mean)}}}" if cell.is_best else _number(cell.mean)
    spread = rf"{{\tiny$\pm${cell.spread}}}" if cell.spread else ""
    return mean + spread + (rf"\rlap{{\textsuperscript{{{_escape_char(cell.mark)}}}}}" if cell.mark else "")


def _breakable_text(text: str) -> str:
    """Escape the text, and let a long word break after its punctuation, or if need be anywhere."""
    words = []
    for word in unicodedata.normalize("NFC", printable(text)).split(" "):
        between_letters = r"\penalty999{}" if len(word) > _LONGEST_UNBROKEN_WORD or not word.isascii() else ""
        parts = re.split(r"(?<=[_(=/])(?=.)", word)
        words.append(r"\allowbreak{}".join(between_letters.join(map(_escape_char, part)) for part in parts))
    return " ".join(words)


def _escape_char(char: str) -> str:
    """Return ASCII that prints the character, or its code point if LaTeX's default fonts lack it."""
    if char in _REPLACEMENTS or char.isascii():
        return _REPLACEMENTS.get(char, char)
    letter, *marks = list(unicodedata.normalize("NFKD", char))
    if not marks and letter != char:
        return _escape_char(letter)
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"
