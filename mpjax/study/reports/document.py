"""A report's building blocks, and their Markdown. All is escaped here, so that users' text stays text."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mpjax._core.text import printable
from mpjax.study.reports.formatting import MISSING


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the columns after these hold numbers
    note: str = ""

    def cells(self) -> list[list[str]]:
        """Return the header and the rows, with short rows filled up with dashes."""
        return [[*row, *[MISSING] * (len(self.header) - len(row))] for row in (self.header, *self.rows)]

    def markdown(self) -> str:
        """Return the table and its note, or nothing if it has no rows."""
        if not self.rows:
            return ""
        header, *rows = (list(map(escape, row)) for row in self.cells())
        alignment = ["---"] * self.text_columns + ["--:"] * (len(header) - self.text_columns)
        table = "\n".join(f"| {' | '.join(row)} |" for row in (header, alignment, *rows))
        return f"{table}\n\n{escape(self.note)}" if self.note else table


def escape(text: str) -> str:
    r"""Return the text with everything that Markdown or HTML would read as markup escaped.

    >>> print(escape("a|b *c* <d>\n"))
    a\|b \*c\* &lt;d&gt;\\n
    """
    return html.escape(re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", printable(text)), quote=False)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in dict.fromkeys(items))


def code_block(text: str) -> str:
    """Fence the text with more backticks than it has in a row, so that nothing in it can end the block."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}sh\n{text}\n{fence}"


def bold_up_to_colon(sentence: str) -> str:
    head, _, rest = sentence.partition(": ")
    return f"**{escape(head)}:** {escape(rest)}"
