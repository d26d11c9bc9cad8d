"""Finds the column that says whose row each is. Where one only may, it asks."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mpjax.data import naming
from mpjax.data.files import listed
from mpjax.data.tables import evidence
from mpjax.data.tables.cells import Cells
from mpjax.data.tables.evidence import MANY
from mpjax.errors import InputError

# What names tell, in `naming.snake_case`.
_IDENTIFIER = re.compile(r"(.*_)?(id|uu?id|guid)|index|idx|rownames|row(_(number|num|no))?")
DESCRIPTION = re.compile(
    r"(.*_)?(town|city|zone|district|county|state|region|country|zip|postcode|age|dose|income|salary|price)(_.*)?"
)
DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?")
_PIECE = r"(?:[\W_]*+[^\W\d_]*+\d*+)"  # Of a code: P003_V2.png has three.
_MOST_PIECES = 6
_FEW_SUBJECTS = 8  # Fewer values are taken for categories, unless their column's name hints otherwise.
_FEW_ROWS = 12  # Values with no more rows than this are likelier to be subjects than categories.


def is_named_subject(cells: Cells) -> bool:
    return bool(naming.SUBJECT.fullmatch(naming.snake_case(cells.name))) and is_identifier(cells)


def is_identifier(cells: Cells) -> bool:
    """Return whether its name says so, and its values could be: a `pipe_id` of 2.5 is a diameter."""
    name = naming.snake_case(cells.name)
    if cells.is_index:  # Row numbers repeat too where tables were joined, but not from row to row.
        is_named = cells.is_text or np.mean(np.diff(cells.numbers) == 0) > 0.25
    else:
        is_named = _IDENTIFIER.fullmatch(name) or naming.SUBJECT.fullmatch(name)
    if not is_named or cells.is_vector:
        return False
    texts = cells.distinct[1][np.unique(cells.distinct[0][cells.is_filled])]
    least = min(MANY, len(cells.column) / 2)
    if len(texts) <= least and naming.SUBJECT.fullmatch(name) and all(re.search(r"\d", x) for x in texts):
        least = 2  # They are numbered, unlike the subjects at a school.
    return len(texts) > least and (cells.is_text or evidence.are_whole(cells.numbers))


def may_part(cells: Cells, group: Cells | None = None) -> bool:
    """Return whether the rows of one value could lie on both sides of a split that keeps the groups whole."""
    units = -1 - np.arange(len(cells.column))  # A row with no group is its own.
    if group is not None:
        units = np.where(group.is_filled, group.distinct[0], units)
    pairs = pd.DataFrame({"value": cells.distinct[0], "unit": units})[cells.is_filled].drop_duplicates()
    return not pairs["value"].is_unique


def default_group(undecided: list[Cells]) -> list[str]:
    """Return the identifier that repeats. Of several, it is the one within which the others lie."""
    repeating = [cells for cells in undecided if is_identifier(cells) and may_part(cells)]
    for outer in repeating:
        if not any(may_part(inner, outer) for inner in repeating):
            return [outer.name]
    if repeating:
        raise InputError(
            f"the identifiers {listed([cells.name for cells in repeating])} each repeat. Give --group the "
            "one whose rows must stay together; or else --ignore them, or name them among the --features"
        )
    return []


def check_all_lie_within(group: Cells, undecided: list[Cells]) -> None:
    for cells in undecided:
        if is_named_subject(cells) and may_part(cells, group):
            raise InputError(
                f"one {cells.name!r} has rows in several groups of {group.name!r}, and would lie on both "
                f"sides of a split. Give --group {cells.name!r}, or --ignore it if that is meant"
            )


def check_none_is_hidden(
    cells: Cells, group: Cells | None, is_distinct: np.ndarray, classes: np.ndarray, labels_are_files: bool
) -> None:
    """Ask about a column that is not the group, if it divides the rows as subjects would."""
    name = naming.snake_case(cells.name)
    is_hinted = any(re.fullmatch(x, name) for x in (_IDENTIFIER, naming.SUBJECT, naming.PERHAPS_SUBJECTS))
    if DESCRIPTION.fullmatch(name) and not is_hinted:
        return
    if labels_are_files and not (cells.is_text or is_hinted) and _may_be_rounded(cells.values, classes):
        return

    def ask_about(values: np.ndarray, rows: str, fix: str, is_hinted: bool, is_ordered: bool = False) -> None:
        counted = is_distinct
        if group is not None:  # The rows of one group are bound to agree, so each counts once for a value.
            counted = counted & (evidence.first_rows([group.distinct[0], values]) | ~group.is_filled)
        if _determine_the_labels(values[counted], classes[counted], is_ordered, is_hinted, labels_are_files):
            shared = "lie in one sample" if labels_are_files else "share their label"
            raise InputError(f"rows that {rows} {cells.name!r} {shared}, as one subject's rows would. {fix}")

    if cells is not group:
        fix = f"Give --group {cells.name!r} if they are that, --ignore it, or name it among the --features"
        ask_about(cells.values, "share a value of", fix, is_hinted, not (cells.is_text or is_hinted))
    if _may_be_merged(cells) and (is_hinted or _holds_codes(cells) or not cells.is_text):
        fix = "If its cells were merged, fill it in on every row; otherwise --ignore it"
        ask_about(pd.Series(cells.values).ffill().to_numpy(), "follow a value of", fix, is_hinted)
    for stems, example in _stems(cells):
        fix = f"If that part is the subject, give it a column and --group that; or --ignore {cells.name!r}"
        ask_about(stems, f"begin alike, as with {example!r}, in", fix, is_hinted=False)


def _may_be_rounded(numbers: np.ndarray, files: np.ndarray) -> bool:
    """Return whether the values that one sample shares may only be fractions or tens that it has rounded."""
    are_tens = {not (np.nan_to_num(numbers[files == file]) % 10).any() for file in (0, 1)}
    return not evidence.are_whole(numbers) or len(are_tens) > 1


def _may_be_merged(cells: Cells) -> bool:
    """Return whether each value may stand only on the first of its rows."""
    is_sparse = cells.is_filled[0] and cells.is_filled.mean() < 0.7
    return bool(is_sparse and evidence.are_whole(cells.values) and not may_part(cells))


def _holds_codes(cells: Cells) -> bool:
    first = cells.texts[cells.is_filled.argmax()] if cells.is_text else " "
    return " " not in first and not DATE.fullmatch(first)


def _stems(cells: Cells) -> Iterator[tuple[np.ndarray, str]]:
    """Yield ever longer beginnings of the codes, numbered, and one as an example."""
    if not _holds_codes(cells):
        return
    codes, texts = cells.distinct
    for pieces in range(1, _MOST_PIECES + 1):
        beginning = re.compile("^" + _PIECE * pieces)
        positions, stems = pd.factorize(np.array([beginning.findall(text)[0] for text in texts], object))
        if len(stems) == len(texts):
            return
        yield np.where(cells.is_filled, positions[codes], np.nan), stems[0]


def _determine_the_labels(
    values: np.ndarray, classes: np.ndarray, is_ordered: bool, is_hinted: bool, labels_are_files: bool
) -> bool:
    found = evidence.agreement(values, classes)
    if is_ordered and found.rows < len(values) / 4:
        return False
    least = 4 if is_hinted else MANY if is_ordered else MANY // 2
    if found.beyond_chance >= 0.98 and evidence.are_whole(values):
        return found.values >= (least if labels_are_files else min(least, _FEW_SUBJECTS))
    needed = 0.95
    if is_hinted or found.rows <= _FEW_ROWS * found.values:
        needed = 0.7 if labels_are_files else 0.4  # A subject's label may change, but hardly its sample.
    strength = found.beyond_neighbours if is_ordered else found.beyond_chance
    return found.values >= least and strength >= needed
