"""A report's building blocks, and their Markdown. All is escaped here, so that users' text stays text."""

import html
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mpjax._core.text import printable
from mpjax.study.reports.formatting import Score

Row = Sequence[str | Score]


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Row]
    text_columns: int = 1  # the columns after these hold numbers
    note: str = ""  # its caption
    name: str = ""
    groups: Sequence[str] = ()  # a heading above each column's own
    rule_after: int = 0  # this many rows

    def markdown(self) -> str:
        """Return the table and its note, or nothing if it has no rows."""
        if not self.rows:
            return ""
        header = [", ".join(filter(None, pair)) for pair in itertools.zip_longest(self.groups, self.header)]
        alignment = ["---"] * self.text_columns + ["--:"] * (len(header) - self.text_columns)
        lines = [list(map(escape, header)), alignment, *(list(map(_cell, row)) for row in self.rows)]
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"{table}\n\n{escape(self.note)}" if self.note else table


def _cell(cell: str | Score) -> str:
    if isinstance(cell, Score) and cell.is_best:
        cell = cell._replace(mean=f"**{cell.mean}**")
    return escape(cell) if isinstance(cell, str) else str(cell)


def escape(text: str) -> str:
    r"""Return the text with everything that Markdown or HTML would read as markup escaped.

    >>> print(escape("a|b *c* <d>\n"))
    a\|b \*c\* &lt;d&gt;\\n
    """
    return html.escape(re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", printable(text)), quote=False)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape(item)}" for item in dict.fromkeys(items))


def bold_up_to_colon(sentence: str) -> str:
    head, colon, rest = sentence.partition(": ")
    return f"**{escape(head)}{colon.strip()}** {escape(rest)}".rstrip()
