"""A table's cells as numbers, and the columns that would give its labels away."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mpjax.data.labels import folded
from mpjax.errors import InputError

Categories = Mapping[str, Sequence[str]]

_GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"}
_TRUTH = {"true": 1.0, "false": 0.0}
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DRESSED_NUMBER = re.compile(r"-?([$€£] ?[\d.,]+|[\d.,]+ ?[%€]|\d{1,3}([, .']\d{3})+([.,]\d+)?)")
_ID = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[Dd]")
_MANY = 20  # Among fewer rows or values, a pattern may be chance.
_FEW = 10


def parse(cells: pd.DataFrame, separator: str, known: Categories | None) -> tuple[np.ndarray, Categories]:
    """The cells as float64, and each text column's categories. A word becomes its position, and a gap NaN.

    With `known`, those are the text columns, and any other word in them is a gap.
    """
    values, categories, has_commas = np.empty(cells.shape), {}, separator == ";"
    for at, (name, column) in enumerate(cells.items()):
        if name not in (known or ()) and (plain := _plain_numbers(column)) is not None:
            values[:, at] = plain
            continue
        codes, distinct = pd.factorize(column.astype(str).where(column.notna(), ""))
        texts = np.array([text.strip() for text in distinct], object)
        numbers = np.array([number(text) for text in texts])
        filled = np.array([text.lower() not in _GAPS for text in texts])
        words = filled & ~np.isfinite(numbers)
        is_text = _is_text(texts, np.bincount(codes), filled, words) if known is None else name in known
        if is_text:
            spelled = [folded(text) for text in texts]
            categories[name] = sorted(set(map(folded, texts[filled]))) if known is None else known[name]
            positions = {category: position for position, category in enumerate(categories[name])}
            numbers = np.array([positions.get(text, math.nan) for text in spelled])
        elif words.any():
            raise InputError(
                f"row {cells.index[words[codes].argmax()]}, column {name!r} holds {texts[words][0][:40]!r}, "
                "which is not a plain, finite number; write it as one, or empty the cell"
            )
        else:
            has_commas |= any("," in text for text in texts)
        values[:, at] = numbers[codes]
    if has_commas:
        _check_decimal_marks(cells.drop(columns=list(categories)), separator)
    return values, categories


def number(text: str) -> float:
    """NaN for anything else. Python's parser, since that of `pandas.to_numeric` loses the last digit."""
    try:
        # Adding 0 gives −0 the bytes of 0, for the fingerprint.
        return math.nan if "_" in text else float(text.replace(",", ".").replace("−", "-")) + 0.0
    except ValueError:
        return _TRUTH.get(text.strip().lower(), math.nan)


def identifiers(values: np.ndarray, names: Sequence[str], categories: Categories) -> list[str]:
    """The columns that tell rows apart and do not describe them: row numbers, names and free text."""
    rows = pd.DataFrame(values, columns=names).drop_duplicates()
    return [name for name, column in rows.items() if _identifies(column.dropna(), categories.get(name))]


def is_copy(column: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a column's values stand one for one for the classes, but for 1% of each. A gap may be one."""
    filled = ~np.isnan(column)
    return _stand_for(column, labels) or (not filled.all() and _stand_for(column[filled], labels[filled]))


def as_classes(column: np.ndarray, words: Sequence[str] | None, class_names: Sequence[str]) -> np.ndarray:
    """The class that each value names, or −1. `words` are the categories of a text column."""
    if words is None:
        classes = {number(name): at for at, name in enumerate(class_names)}
    else:
        spelled = {folded(name): at for at, name in enumerate(class_names)}
        classes = {position: spelled.get(word, -1) for position, word in enumerate(words)}
    values, codes = np.unique(column, return_inverse=True)
    return np.array([classes.get(value, -1) for value in values.tolist()], int)[codes]


def _stand_for(column: np.ndarray, labels: np.ndarray) -> bool:
    values, codes = np.unique(column, return_inverse=True)
    if len(column) < _MANY or not 1 < len(values) == len(np.unique(labels)):
        return False
    pairs, counts = np.unique([codes, labels], axis=1, return_counts=True)
    agree = counts >= 0.99 * np.maximum(np.bincount(codes)[pairs[0]], np.bincount(labels)[pairs[1]])
    return agree.sum() == len(values)


def _plain_numbers(column: pd.Series) -> np.ndarray | None:
    """Most columns are plain, and NumPy reads those much faster."""
    cells = column.to_numpy()
    with contextlib.suppress(ValueError, TypeError):
        values = cells.astype(np.float64)
        if np.isfinite(values).all() and (cells.dtype.kind in "biuf" or "_" not in "".join(cells)):
            return values + 0.0
    return None


def _is_text(texts: np.ndarray, counts: np.ndarray, filled: np.ndarray, words: np.ndarray) -> bool:
    """Not if the words are strays among numbers: few cells, or few spellings beside many numbers."""
    if all(map(_DRESSED_NUMBER.fullmatch, texts[words])):
        return False
    numbers = filled & ~words
    if numbers.sum() <= _FEW <= counts[words].sum():  # codes, such as 0, 1, 2 and 3+
        return True
    are_few = counts[words].sum() <= max(1, counts[filled].sum() / 20) and numbers.any()
    return not (are_few or numbers.sum() > _MANY * words.sum())


def _check_decimal_marks(cells: pd.DataFrame, separator: str) -> None:
    codes, texts = pd.factorize(cells.to_numpy().ravel())

    def place(code: int) -> str:
        row, column = divmod(int((codes == code).argmax()), cells.shape[1])
        return f"row {cells.index[row]}, column {cells.columns[column]!r} holds {texts[code]!r}"

    marked = {mark: [code for code, text in enumerate(texts) if mark in str(text)] for mark in ",."}
    first = {mark: place(found[0]) for mark, found in marked.items() if found}
    if len(first) > 1:
        raise InputError(f"{first[',']} but {first['.']}; use one decimal mark, and no thousands separators")
    # Spreadsheets separate by semicolons just where the comma is the decimal mark.
    foreign = "." if separator == ";" else ","
    if marked[foreign] and all(_THOUSANDS.fullmatch(texts[code].strip()) for code in marked[foreign]):
        raise InputError(
            f"{first[foreign]}, which may be a decimal or thousands; "
            "save with commas between cells, decimal points and no thousands separators"
        )


def _identifies(column: pd.Series, words: Sequence[str] | None) -> bool:
    rows, distinct = len(column), column.nunique()
    if (column % 1 != 0).any():
        return False
    if _ID.fullmatch(column.name) and distinct > min(_MANY, rows / 2):
        return True
    if distinct < _MANY:
        return False
    is_varied = distinct > rows / _FEW  # A number that comes back more often is an hour, a month or an age.
    if words is not None:
        if is_varied and len({re.sub(r"\d+", "0", word) for word in words}) == 1:  # P1, P2, P3
            return True
        return distinct > max(_MANY, min(rows / 2, max(100, 2 * math.sqrt(rows))))
    steps, repeats = column.diff().dropna(), rows - distinct
    # A count may start again, as in tables that were joined, or stay for a few rows.
    is_count = (steps == 1).mean() > 0.8 or (column.min() in (0, 1) and steps.isin((0, 1)).all())
    if is_count and is_varied:
        return True
    is_sorted = column.is_monotonic_increasing or column.is_monotonic_decreasing
    # So many measurements in so narrow a range would have met ten times as often, or more.
    is_crowded = np.ptp(column) < rows**2 / (20 * (1 + repeats))
    return repeats <= rows / 100 and (is_sorted or is_crowded)
