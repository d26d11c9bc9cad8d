"""Tables as LaTeX that fits a page, and that pdfLaTeX compiles whatever names the user chose."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mpjax._core.text import printable
from mpjax.study.names import slug
from mpjax.study.reports.document import Table
from mpjax.study.reports.formatting import MISSING, Score

FIRST_LINE = "% Written by mpjax report. It needs \\usepackage{booktabs}."

# In points: just under the text of an article, a gap between columns, and a digit in each size of type.
_PAGE_WIDTH, _GAP = 340, 4
_DIGIT_WIDTHS = {"footnotesize": 4.25, "scriptsize": 4}
_MOST_ROWS, _MOST_SCORES = 30, 6  # in one table, down and across
_LEAST_DIGITS, _LONGEST_UNBROKEN_WORD = 9, 13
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
            caption = (
                rf"\caption{{{_breakable_text(table.note, longest_word=40)}}}\label{{tab:{label}}}\smallskip"
            )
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
    size, widths = _size_and_widths(table)
    first = table.text_columns
    columns = "".join(f"p{{{width:.0f}pt}}" for width in widths[:first]) + "c" * len(widths[first:])
    yield rf"\{size}\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}"
    yield rf"\begin{{tabular}}{{@{{}}{columns}}}\toprule"
    if table.groups:
        yield from _group_headings(table.groups, widths)
    headings = [_heading(text, width) for text, width in zip(table.header, widths, strict=True)]
    yield " & ".join([*map(_text, table.header[:first]), *headings[first:]]) + r" \\ \midrule"
    for number, row in enumerate(table.rows, 1):
        rule = r" \midrule" if number == table.rule_after else ""
        yield " & ".join([*map(_text, row[:first]), *map(_number, row[first:])]) + rf" \\{rule}"
    yield r"\bottomrule\end{tabular}"


def _group_headings(groups: Sequence[str], widths: list[float]) -> Iterator[str]:
    headings, rules, start = [], "", 0
    for name, members in itertools.groupby(groups):
        count = len(list(members))
        title = _heading(name, sum(widths[start : start + count]))
        headings.append(rf"\multicolumn{{{count}}}{{c}}{{{title}}}" if name else "")
        rules += rf"\cmidrule(lr){{{start + 1}-{start + count}}}" if name else ""
        start += count
    yield " & ".join(headings) + rf" \\ {rules}"


def _size_and_widths(table: Table) -> tuple[str, list[float]]:
    """Choose the larger type if it fits. Text gets what the numbers leave, and the widest gives way first."""
    room = _PAGE_WIDTH - _GAP * len(table.header)
    in_digits = [max(_LEAST_DIGITS, *map(_digits, column)) for column in zip(*table.rows, strict=True)]
    size = "footnotesize" if _DIGIT_WIDTHS["footnotesize"] * sum(in_digits) <= room else "scriptsize"
    widths = [_DIGIT_WIDTHS[size] * digits for digits in in_digits]
    texts, numbers = widths[: table.text_columns], widths[table.text_columns :]
    while sum(texts + numbers) > room and max(texts) > _LEAST_DIGITS * _DIGIT_WIDTHS[size]:
        texts[texts.index(max(texts))] -= 1
    return size, texts + numbers


def _digits(cell: str | Score) -> float:
    """Return about how many digits wide the cell is."""
    if isinstance(cell, str):
        return 1 + len(cell) - 0.4 * sum(map(cell.count, " .()"))
    return _digits(cell.mean) + _digits(cell.spread)


def _heading(text: str, width: float) -> str:
    return rf"\parbox[b]{{{width:.0f}pt}}{{\centering {_breakable_text(text)}\strut}}" if text else ""


def _text(cell: str | Score) -> str:
    return rf"\raggedright {_breakable_text(str(cell))}"


def _number(cell: str | Score) -> str:
    if isinstance(cell, str):
        return re.sub(r"(?<![\w-])-(?=\d)", "$-$", "".join(map(_escape_char, cell)))
    mean = rf"\textbf{{{_number(cell.mean)}}}" if cell.is_best else _number(cell.mean)
    mark, spread = _escape_char(cell.mark).strip("$"), cell.spread and rf"\pm {cell.spread}"
    return f"{mean}$^{{{mark}}}_{{{spread}}}$" if mark else f"{mean}$_{{{spread}}}$"


def _breakable_text(text: str, longest_word: int = _LONGEST_UNBROKEN_WORD) -> str:
    """Escape the text, and let a long word break after its punctuation, or if need be anywhere."""
    words = []
    for word in unicodedata.normalize("NFC", printable(text)).split(" "):
        is_long = len(word) > longest_word or sum(not char.isascii() for char in word) > 1
        between_letters = r"\penalty999{}" if is_long else ""
        parts = re.split(r"(?<=\w[_(=/])(?=.)", word)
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
