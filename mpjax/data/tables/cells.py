"""A table in memory, whether it came from a file or a data frame, and what each of its columns holds."""

import contextlib
import functools
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mpjax.data.files import compose_accents
from mpjax.errors import InputError

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_DECIMAL = re.compile(r"[+-]?\d+[.,]\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMATTED_NUMBER = re.compile(r"[-−]?([$€£]\s?[\d.,\s]+|[\d.,\s]+[%€]|\d{1,3}([,\s.'’]\d{3})+([.,]\d+)?)")
_VECTOR = re.compile(r"\[\s*[-+.\d][-+.\deE]*[,\s][-+.\deE,\s]+\]")  # As pandas writes a list or an array.
_MAX_CODES = 10  # Distinct numbers in a text column such as 0, 1, 2 and 3+.
_TYPO_RATIO = 20  # Words that are outnumbered by this factor are typos in a column of numbers.


class Cells:
    """One column, by row number. Each distinct text is parsed once."""

    def __init__(self, column: pd.Series) -> None:
        self.column, self.name = column, column.name

    @functools.cached_property
    def written(self) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the distinct texts, and those texts."""
        codes, cells = pd.factorize(self.column.astype(str).where(self.column.notna(), ""))
        return codes, [compose_accents(cell.strip()) for cell in cells]

    @functools.cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """As `written`, but 1.0 is 1."""
        codes, texts = self.written
        return codes, np.array([whole_as_integer(text) for text in texts], object)

    @property
    def texts(self) -> np.ndarray:
        codes, texts = self.distinct
        return texts[codes]

    @functools.cached_property
    def is_filled(self) -> np.ndarray:
        if self._plain_numbers is not None:
            return np.ones(len(self.column), bool)
        codes, texts = self.distinct
        return np.array([text.lower() not in _MISSING for text in texts], bool)[codes]

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """Each cell's number. It is NaN for a gap and for a word."""
        if self._plain_numbers is not None:
            return self._plain_numbers
        codes, texts = self.distinct
        numbers = np.array([parse_number(text) for text in texts])
        return np.where(np.isfinite(numbers), numbers, np.nan)[codes]

    @property
    def is_word(self) -> np.ndarray:
        return self.is_filled & np.isnan(self.numbers)

    @functools.cached_property
    def is_text(self) -> bool:
        """Whether it holds words, as against numbers that are mistyped or formatted."""
        if not self.is_word.any():
            return False
        words, numbers = set(self.texts[self.is_word]), pd.Series(self.numbers).nunique()
        if all(map(_FORMATTED_NUMBER.fullmatch, words)):
            return False
        if numbers == 0 or numbers <= _MAX_CODES <= self.is_word.sum():
            return True
        are_rare = self.is_word.sum() <= max(1, self.is_filled.sum() / _TYPO_RATIO)
        return not are_rare and numbers <= _TYPO_RATIO * len(words)

    @functools.cached_property
    def vectors(self) -> np.ndarray | None:
        """The cells as (N, size), with NaN for an empty one, if they are lists of numbers."""
        if self.column.dtype.kind in "biuf":
            return None
        first: Any = next((cell for cell in self.column if not _is_empty(cell)), None)
        if not (_VECTOR.fullmatch(first.strip()) if isinstance(first, str) else np.ndim(first) == 1):
            return None
        size, vectors = len(_as_list(first)), []
        for row, cell in self.column.items():
            try:
                vector = np.full(size, np.nan) if _is_empty(cell) else np.array(_as_list(cell), float)
                vectors.append(vector.reshape(size))
            except (ValueError, TypeError):
                if not vectors:  # They are lists of words.
                    return None
                raise InputError(
                    f"row {row}, column {self.name!r} is not a list of {size:,} numbers"
                ) from None
        return np.stack(vectors)

    def place(self, is_meant: np.ndarray) -> str:
        """Name the first of these cells, for a message."""
        index = is_meant.argmax()
        cell = str(self.column.iloc[index]).strip()[:40]
        return f"row {self.column.index[index]}, column {self.name!r} holds {cell!r}"

    @functools.cached_property
    def _plain_numbers(self) -> np.ndarray | None:
        """The cells, if all are plain and finite numbers. This is much faster than `parse_number`."""
        cells = self.column.to_numpy()
        with contextlib.suppress(ValueError, TypeError):
            if cells.dtype.kind in "biuf" or "_" not in "".join(cells):
                values = cells.astype(np.float64) + 0.0
                return values if np.isfinite(values).all() else None
        return None


class RawTable(NamedTuple):
    columns: dict[str, Cells]
    rows: np.ndarray  # Their numbers, as a spreadsheet shows them.
    separator: str = ","
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, cells: pd.DataFrame, separator: str = ",", notes: Iterable[str] = ()) -> Self:
        if cells.columns.has_duplicates:
            repeated = cells.columns[cells.columns.duplicated()][0]
            raise InputError(f"its header has {repeated!r} twice; name each column, or give --no-header")
        columns = {name: Cells(column) for name, column in cells.items()}
        return cls(columns, cells.index.to_numpy(), separator, tuple(notes))

    def named(self, *names: str) -> list[str]:
        """Return the columns that have one of the names: exactly, or else in any case."""
        if len(names) == 1 and names[0] in self.columns:
            return list(names)
        wanted = {compose_accents(name.strip()).lower() for name in names}
        return [name for name in self.columns if name.lower() in wanted]

    def without(self, is_dropped: np.ndarray, what: str) -> Self:
        if not is_dropped.any():
            return self
        columns = {name: Cells(cells.column[~is_dropped]) for name, cells in self.columns.items()}
        notes = (*self.notes, f"left out {what}, from row {self.rows[is_dropped][0]}")
        return self._replace(columns=columns, rows=self.rows[~is_dropped], notes=notes)


def parse_number(text: str) -> float:
    """Return the number or boolean in a text, or NaN. `pandas.to_numeric` would lose the last digit."""
    if "_" in text:  # Python would read 1_000.
        return math.nan
    try:
        # Adding 0 gives −0 the bytes of 0, for the fingerprint.
        return float(text.replace(",", ".").replace("−", "-")) + 0.0
    except ValueError:
        return _BOOLEANS.get(text.strip().lower(), math.nan)


def is_fraction(text: str) -> bool:
    return bool(_DECIMAL.fullmatch(text)) and not parse_number(text).is_integer()


def whole_as_integer(text: str) -> str:
    """Return "1" for "1.0". Other text stays as it is."""
    is_whole = _DECIMAL.fullmatch(text) and parse_number(text).is_integer()
    return str(int(parse_number(text))) if is_whole else text


def check_decimal_marks(columns: list[Cells], separator: str) -> None:
    """Refuse columns of numbers with both decimal marks, or with a mark that may separate thousands."""
    written = [each for each in columns if each.column.dtype.kind not in "biuf"]
    if separator != ";" and all(each._plain_numbers is not None for each in written):
        return
    places: dict[str, str] = {}
    texts: dict[str, set[str]] = {",": set(), ".": set()}
    for cells in written:
        for mark in texts:
            marked = [text for text in cells.column.unique() if mark in str(text)]
            if marked and mark not in places:
                places[mark] = cells.place((cells.column == marked[0]).to_numpy())
            texts[mark].update(marked)
    if len(places) > 1:
        raise InputError(
            f"{places[',']} but {places['.']}; use one decimal mark, and no thousands separators"
        )
    # Spreadsheets separate cells by semicolons just where the comma is the decimal mark.
    unexpected = "." if separator == ";" else ","
    if unexpected in places and all(_THOUSANDS.fullmatch(str(text).strip()) for text in texts[unexpected]):
        raise InputError(
            f"{places[unexpected]}, which may be a decimal or thousands; "
            "save with commas between cells, decimal points and no thousands separators"
        )


def _is_empty(cell: object) -> bool:
    return cell.strip().lower() in _MISSING if isinstance(cell, str) else pd.isna(cell) is True


def _as_list(cell: Any) -> list:
    return cell.strip("[] ").replace(",", " ").split() if isinstance(cell, str) else cell
