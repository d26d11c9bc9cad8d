"""Turns a table's cells into numbers, deciding which columns are text."""

import contextlib
import math
import re

import numpy as np
import pandas as pd

from mpjax.data.dataset import Categories
from mpjax.data.labels import normalise_spelling
from mpjax.errors import InputError

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMATTED_NUMBER = re.compile(r"-?([$€£] ?[\d.,]+|[\d.,]+ ?[%€]|\d{1,3}([, .']\d{3})+([.,]\d+)?)")
_MAX_CODES = 10  # Distinct numbers in a text column such as 0, 1, 2 and 3+.
_TYPO_RATIO = 20  # Words that are outnumbered by this factor are typos in a column of numbers.


def parse(cells: pd.DataFrame, separator: str, known: Categories | None) -> tuple[np.ndarray, Categories]:
    """Return the cells as float64, and each text column's categories.

    A word becomes its position among the categories, and a missing value NaN. If `known` is given, those are
    the text columns, and any other word in them counts as missing.
    """
    values, categories = np.empty(cells.shape), {}
    may_have_decimal_commas = separator == ";"
    for index, (name, column) in enumerate(cells.items()):
        if known is not None and name in known:
            categories[name] = known[name]
        elif (plain_numbers := _parse_plain_numbers(column)) is not None:
            values[:, index] = plain_numbers
            continue
        # Each distinct text is parsed once.
        codes, distinct = pd.factorize(as_text(column))
        texts = np.array([text.strip() for text in distinct], object)
        numbers = np.array([parse_number(text) for text in texts])
        is_filled = np.array([text.lower() not in _MISSING for text in texts])
        is_word = is_filled & ~np.isfinite(numbers)
        if known is None and _is_text(texts, np.bincount(codes), is_filled, is_word):
            categories[name] = sorted(set(map(normalise_spelling, texts[is_filled])))
        if name in categories:
            position_of = {word: position for position, word in enumerate(categories[name])}
            numbers = np.array([position_of.get(normalise_spelling(text), math.nan) for text in texts])
        elif is_word.any():
            row, word = cells.index[is_word[codes].argmax()], texts[is_word][0]
            raise InputError(
                f"row {row}, column {name!r} holds {word[:40]!r}, "
                "which is not a plain, finite number; write it as one, or empty the cell"
            )
        elif any("," in text for text in texts):
            may_have_decimal_commas = True
        values[:, index] = numbers[codes]
    if may_have_decimal_commas:
        _check_decimal_marks(cells.drop(columns=list(categories)), separator)
    return values, categories


def as_text(column: pd.Series) -> pd.Series:
    """Return the cells as strings, with "" for a missing one."""
    return column.astype(str).where(column.notna(), "")


def parse_number(text: str) -> float:
    """Return the number or boolean in a text, or NaN. `pandas.to_numeric` would lose the last digit."""
    if "_" in text:  # Python would read 1_000.
        return math.nan
    try:
        # Adding 0 gives −0 the bytes of 0, for the fingerprint.
        return float(text.replace(",", ".").replace("−", "-")) + 0.0
    except ValueError:
        return _BOOLEANS.get(text.strip().lower(), math.nan)


def _parse_plain_numbers(column: pd.Series) -> np.ndarray | None:
    """Return a column of plain, finite numbers, or else None. This is much faster than `parse_number`."""
    cells = column.to_numpy()
    with contextlib.suppress(ValueError, TypeError):
        values = cells.astype(np.float64)
        if np.isfinite(values).all() and (cells.dtype.kind in "biuf" or "_" not in "".join(cells)):
            return values + 0.0
    return None


def _is_text(texts: np.ndarray, counts: np.ndarray, is_filled: np.ndarray, is_word: np.ndarray) -> bool:
    """Decide from its distinct texts and their counts whether a column is text, or numbers with typos."""
    if all(map(_FORMATTED_NUMBER.fullmatch, texts[is_word])):
        return False
    distinct_numbers, word_cells = (is_filled & ~is_word).sum(), counts[is_word].sum()
    if distinct_numbers == 0 or distinct_numbers <= _MAX_CODES <= word_cells:
        return True
    if word_cells <= max(1, counts[is_filled].sum() / _TYPO_RATIO):
        return False
    return distinct_numbers <= _TYPO_RATIO * is_word.sum()


def _check_decimal_marks(cells: pd.DataFrame, separator: str) -> None:
    """Refuse numbers with both decimal marks, or with a mark that may separate thousands."""
    codes, texts = pd.factorize(cells.to_numpy().ravel())

    def first_place(code: int) -> str:
        row, column = divmod(int((codes == code).argmax()), cells.shape[1])
        return f"row {cells.index[row]}, column {cells.columns[column]!r} holds {texts[code]!r}"

    with_comma = [code for code, text in enumerate(texts) if "," in str(text)]
    with_point = [code for code, text in enumerate(texts) if "." in str(text)]
    if with_comma and with_point:
        raise InputError(
            f"{first_place(with_comma[0])} but {first_place(with_point[0])}; "
            "use one decimal mark, and no thousands separators"
        )
    # Spreadsheets separate cells by semicolons just where the comma is the decimal mark.
    unexpected = with_point if separator == ";" else with_comma
    if unexpected and all(_THOUSANDS.fullmatch(texts[code].strip()) for code in unexpected):
        raise InputError(
            f"{first_place(unexpected[0])}, which may be a decimal or thousands; "
            "save with commas between cells, decimal points and no thousands separators"
        )
