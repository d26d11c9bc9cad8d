"""A table as LaTeX that fits a page, and that pdfLaTeX compiles whatever names the user chose."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from mpjax._core.text import printable
from mpjax.study.reports.document import Table
from mpjax.study.reports.formatting import MISSING

FIRST_LINE = "% Written by mpjax report. It needs \\usepackage{booktabs}."

# In points: the text of a default article page, a note, a digit in \footnotesize, and a gap between columns.
_PAGE_WIDTH, _NOTE_WIDTH, _DIGIT_WIDTH, _GAP = 345, 310, 4.25, 6
_LINES_PER_PAGE = 48  # in \footnotesize, with room for rules and a caption
_LONGEST_UNBROKEN_WORD = 13
_COMPACT = r"\scriptsize\def\arraystretch{0.8}\aboverulesep=1pt\belowrulesep=1pt"
_GREEK = "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma"
_GREEK += " tau upsilon varphi chi psi omega"
_SYMBOLS = (
    dict(zip("αβγδεζηθικλμνξοπρςστυφχψω", _GREEK.split(), strict=True))
    | {"Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma"}
    | {"Φ": "Phi", "Ψ": "Psi", "Ω": "Omega", "±": "pm", "×": "times", "†": "dagger", "\\": "backslash"}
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


def tabular(table: Table) -> str:
    """Return one tabular, at most a page wide. The table's first column becomes headings, and text wraps."""
    header, *rows = table.cells()
    widths = _text_column_widths(table)
    lines = [r"\toprule", _row(header[1:], widths)]
    for heading, section in itertools.groupby(rows, key=lambda row: row[0]):
        lines += [r"\midrule", _full_width_row(rf"\bfseries {_breakable_text(heading)}", len(header) - 1)]
        previous = None
        for _, first, *cells in section:
            lines.append(_row(["" if first == previous else first, *cells], widths))
            previous = first
    lines += [r"\bottomrule", _full_width_row(_breakable_text(table.note), len(header) - 1)]
    columns = "".join(f"p{{{width}pt}}" for width in widths) + "r" * (len(header) - table.text_columns)
    size = r"\footnotesize" if len(lines) <= _LINES_PER_PAGE else _COMPACT
    style = rf"{{{size}\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}%"
    begin = rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}"
    return "\n".join([FIRST_LINE, style, begin, *lines, r"\end{tabular}}", ""])


def _text_column_widths(table: Table) -> list[int]:
    """Share among the text columns what the numbers leave of the page. The widest gives way first."""
    needed = [round(_DIGIT_WIDTH * max(map(len, column))) + 1 for column in zip(*table.cells(), strict=True)]
    widths = needed[1 : table.text_columns]
    room = _PAGE_WIDTH - sum(needed[table.text_columns :]) - _GAP * (len(needed) - 2)
    while sum(widths) > room:
        widths[widths.index(max(widths))] -= 1
    return widths


def _row(cells: Sequence[str], widths: Sequence[int]) -> str:
    texts = [rf"\raggedright {_breakable_text(cell)}" for cell in cells[: len(widths)]]
    numbers = ["".join(map(_escape_char, cell)) for cell in cells[len(widths) :]]
    with_minus_signs = [re.sub(r"(?<![\w-])-(?=\d)", "$-$", cell) for cell in numbers]
    return " & ".join(texts + with_minus_signs) + r" \\"


def _full_width_row(text: str, columns: int) -> str:
    box = rf"\parbox[t]{{{_NOTE_WIDTH}pt}}{{\raggedright {text}}}"
    return rf"\multicolumn{{{columns}}}{{@{{}}l@{{}}}}{{{box}}} \\"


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
