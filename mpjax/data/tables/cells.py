"""A table in memory, whether it came from a file or a data frame, and what each of its columns holds."""

import contextlib
import functools
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mpjax.data import labels
from mpjax.data.files import compose_accents
from mpjax.errors import InputError

INDEX = "unnamed"  # With a number, it is the name of an index.

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_DECIMAL = re.compile(r"[+-]?\d+[.,]\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMATTED_NUMBER = re.compile(
    r"[-−]?([$€£]\s?[\d.,\s]+|[\d.,\s]+[%€]|\d{1,3}([,\s.'’]\d{3})+([.,]\d+)?|\d+ days?,? \+?\d+:[\d:.]+)"
)
_QUANTITY = re.compile(r"([^\w#]{0,3})\d+(?:[.,]\d+)*(\s?[^\d\s._-]\D{0,9}\d?)?")  # 70 kg, ₹70, (3.20)
_VECTOR = re.compile(r"\[+\s*[-+.\d][-+.\deE]*[,\s][-+.\deE,\s]+\]+|\([-+.\deE]+, [-+.\deE,\s]+\)")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^)]*)\)")  # As a list shows its np.float32(0.5).
_MANY_QUANTITIES, _FEW_UNITS = 20, 4  # Fewer quantities, such as 10 mg and 20 mg, serve as words.
_MAX_CODES = 10  # Distinct numbers in a text column such as 0, 1, 2 and 3+.
_TYPO_RATIO = 20  # Words that are outnumbered by this factor are typos in a column of numbers.


class Cells:
    """One column, by row number. Each distinct text is parsed once."""

    def __init__(self, column: pd.Series) -> None:
        self.column, self.name = column, column.name
        self.is_index = bool(re.fullmatch(rf"{INDEX} \d+", str(column.name)))

    @functools.cached_property
    def written(self) -> tuple[np.ndarray, list[str]]:
        """Each row's position among the distinct texts, and those texts."""
        codes, cells = pd.factorize(self.column.astype(str).where(self.column.notna(), ""))
        return codes, [compose_accents(cell.strip()) for cell in cells.tolist()]

    @functools.cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """As `written`, but 1.0 is 1."""
        codes, texts = self.written
        positions, texts = pd.factorize(np.array([whole_as_integer(text) for text in texts], object))
        return positions[codes], texts

    @functools.cached_property
    def words(self) -> tuple[np.ndarray, np.ndarray]:
        """As `distinct`, but the spellings of a word are one."""
        codes, texts = self.distinct
        word_of = labels.words_of_spellings(dict(zip(texts, np.bincount(codes).tolist(), strict=True)))
        positions, words = pd.factorize(np.array(list(word_of.values()), object))
        return positions[codes], words

    @functools.cached_property
    def values(self) -> np.ndarray:
        """A number for each row that equal cells share, and NaN for a gap."""
        if self.is_vector:
            return self.vectors.sum(axis=1)
        return np.where(self.is_filled, self.words[0], np.nan) if self.is_text else self.numbers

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

    @functools.cached_property
    def is_word(self) -> np.ndarray:
        return self.is_filled & np.isnan(self.numbers)

    @functools.cached_property
    def is_text(self) -> bool:
        """Whether it holds words, as against numbers that are mistyped or formatted."""
        if self.is_vector or not self.is_word.any():
            return False
        words, numbers = pd.unique(self.texts[self.is_word]), pd.Series(self.numbers).nunique()
        if all(map(_FORMATTED_NUMBER.fullmatch, words)) or _are_quantities(words[:1000]):
            return False
        are_codes = numbers <= _MAX_CODES and self.is_word.sum() >= _MAX_CODES
        are_rare = self.is_word.sum() <= max(1, self.is_filled.sum() / _TYPO_RATIO)
        are_typos = are_rare or numbers > _TYPO_RATIO * len(words)
        return numbers == 0 or are_codes or not are_typos

    @functools.cached_property
    def is_vector(self) -> bool:
        """Whether its first cell that is filled is a list of numbers."""
        if self.column.dtype.kind in "biuf":
            return False
        first: Any = next((cell for cell in self.column if not _is_empty(cell)), None)
        if isinstance(first, str):
            return bool(_VECTOR.fullmatch(_NUMPY_SCALAR.sub(r"\1", first.strip())))
        return np.ndim(first) == 1 and np.asarray(first).dtype.kind in "biuf"

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        """The cells as (N, size), with NaN for an empty one."""
        size, vectors = len(next(_as_list(cell) for cell in self.column if not _is_empty(cell))), []
        for row, cell in self.column.items():
            try:
                vector = np.full(size, np.nan) if _is_empty(cell) else np.array(_as_list(cell), float)
                vectors.append(vector.reshape(size))
            except (ValueError, TypeError):
                cause = f"is not a list of {size:,} numbers"
                if "..." in str(cell):
                    cause = "was cut short with '...' as it was saved; save the table as Parquet"
                raise InputError(f"row {row}, column {self.name!r} {cause}") from None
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


def _are_quantities(words: np.ndarray) -> bool:
    """Return whether nearly all are a number with one of a few units or signs."""
    units = [match.groups() for match in map(_QUANTITY.fullmatch, words) if match]
    return len(units) >= max(_MANY_QUANTITIES, 0.9 * len(words)) and len(set(units)) <= _FEW_UNITS


def _is_empty(cell: object) -> bool:
    return cell.strip().lower() in _MISSING if isinstance(cell, str) else pd.isna(cell) is True


def _as_list(cell: Any) -> list:
    if not isinstance(cell, str):
        return cell
    return _NUMPY_SCALAR.sub(r"\1", cell).strip("[]() ").replace(",", " ").split()
