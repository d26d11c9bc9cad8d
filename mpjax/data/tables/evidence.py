"""Tests of how a column's values go with the labels. None depends on the order of the rows.

`values` has a number for each row, and `classes` numbers its label.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

MANY = 20  # Among fewer rows or values, a pattern may be chance.

USUAL_CODES = (-9999, -999, -99, -9, 999, 9999)  # for a gap

_SURE = 4  # Standard errors.
_BETTER_THAN_CHANCE = 10  # An event must be this many times rarer than by chance to count as evidence.
_COPY_AGREEMENT = 0.99  # The share of each class on which a copy agrees with the labels.
_TRUE_LABEL_HITS = 0.95  # The share of rows in which a true label lies in its set.
_GAP_CODE_SHARE = 0.02  # Rarer ones are clipped as outliers.


class Agreement(NamedTuple):
    """How far the rows that share a value share their label, from 0 up to 1 where all do."""

    values: int = 0  # That repeat.
    rows: int = 0  # That have those values.
    beyond_chance: float = 0.0
    beyond_neighbours: float = 0.0  # The rows of a measurement agree no better than with the next value's.


def first_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return which rows are no copy of an earlier one."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False)
    return ~hashes.duplicated().to_numpy()


def are_whole(numbers: np.ndarray) -> bool:
    return not (np.abs(numbers - np.round(numbers)) > 0).any()


def sizes(numbers: np.ndarray) -> tuple[float, ...]:
    """Return the sizes between which four fifths of the numbers lie, leaving out 0."""
    return tuple(np.quantile(np.abs(numbers[numbers != 0]) if numbers.any() else 0.0, [0.1, 0.9]).tolist())


def gap_code(numbers: np.ndarray) -> float | None:
    """Return the least or greatest number, if it is common and lies far from all the others, as −999 does."""
    if len(numbers) < MANY:
        return None
    for code in (numbers.min(), numbers.max()):
        others = numbers[numbers != code]
        is_common = len(numbers) - len(others) >= max(5, _GAP_CODE_SHARE * len(numbers))
        if is_common and len(others) >= MANY and np.ptp(others) > 1e-6 * np.abs(others).max():
            far = 1 if re.fullmatch("-?99+", f"{code:.10g}") else 10  # In ranges of the others.
            if np.abs(others - code).min() > far * np.ptp(others):
                return float(code)
    return None


def is_counter(values: np.ndarray) -> bool:
    """Measurements would repeat about rows² / (2 × range) times. Row numbers repeat far less."""
    rows, repeats = len(values), len(values) - len(pd.unique(values))
    return repeats <= rows / 100 and np.ptp(values) < rows**2 / (2 * _BETTER_THAN_CHANCE * (1 + repeats))


def predicts(values: np.ndarray, classes: np.ndarray) -> bool:
    """Return whether distinct values tell of the labels: by a trend, or by runs of one label."""
    ordered, rows = classes[np.argsort(values, kind="stable")], len(values)
    _, ordered, sizes = np.unique(ordered, return_inverse=True, return_counts=True)
    rank_sums = np.bincount(ordered, np.arange(1, rows + 1))
    kruskal_wallis = 12 / (rows * (rows + 1)) * np.sum(rank_sums**2 / sizes) - 3 * (rows + 1)
    has_trend = special.chdtrc(len(sizes) - 1, kruskal_wallis) < special.ndtr(-_SURE)
    return bool(has_trend) or _is_beyond(np.mean(ordered[1:] == ordered[:-1]), _chance(sizes), rows)


def numbers_class_by_class(values: np.ndarray, classes: np.ndarray) -> bool:
    """Return whether hardly any value repeats, and each class has a range of them to itself."""
    ordered = classes[np.argsort(values, kind="stable")]
    changes, count = np.count_nonzero(np.diff(ordered)), len(np.unique(classes))
    return bool(len(pd.unique(values)) >= 0.99 * len(values) and 0 < changes < count <= len(values) / 4)


def agreement(values: np.ndarray, classes: np.ndarray) -> Agreement:
    """It is 0 unless more values repeat than there are classes, since a value for each class is a copy."""
    is_shared = pd.Series(values).duplicated(keep=False).to_numpy() & ~np.isnan(values)
    codes, distinct = pd.factorize(values[is_shared], sort=True)
    rows, classes = len(codes), classes[is_shared]
    if len(distinct) <= len(pd.unique(classes)):
        return Agreement()
    counts = sparse.csr_array((np.ones(rows), (codes, classes)))  # By value, in order, and by class.
    sizes, chance = counts.sum(axis=1), _chance(counts.sum(axis=0))
    # The chance that a row has the label of another with its value, and of one with the next value.
    with_same = np.sum(((counts * counts).sum(axis=1) - sizes) / (sizes - 1)) / rows
    with_next = np.sum((counts[:-1] * counts[1:]).sum(axis=1) / sizes[1:]) / sizes[:-1].sum()

    def beyond(expected: float) -> float:
        is_sure = _is_beyond(with_same, expected, pairs=rows - len(distinct))
        return (with_same - expected) / (1 - expected) if is_sure else 0.0

    return Agreement(len(distinct), rows, beyond(chance), beyond(max(chance, with_next)))


def is_copy(values: np.ndarray, classes: np.ndarray) -> bool:
    """Return whether the values match the classes one to one, with or without the missing ones."""
    is_filled = ~np.isnan(values)
    if _match_one_to_one(values, classes):
        return True
    return not is_filled.all() and _match_one_to_one(values[is_filled], classes[is_filled])


def are_true_labels(classes: np.ndarray, sets: np.ndarray) -> bool:
    """Return whether the classes lie in their rows' sets almost always, and not by chance. −1 is no class."""
    rows = np.flatnonzero(classes >= 0)
    hits = int(sets[rows, classes[rows]].sum())
    if hits == 0 or hits < _TRUE_LABEL_HITS * len(sets):
        return False
    misses_by_chance = len(sets) - sets.mean(axis=0)[classes[rows]].sum()
    return bool(misses_by_chance >= _BETTER_THAN_CHANCE * max(1, len(sets) - hits))


def _chance(sizes: np.ndarray) -> float:
    """Return the chance that two rows have one label, given the classes' sizes."""
    return float(np.sum((sizes / sizes.sum()) ** 2))


def _is_beyond(agreement: float, expected: float, pairs: int) -> bool:
    return agreement - expected > _SURE * math.sqrt(max(expected * (1 - expected), 1 / pairs) / pairs)


def _match_one_to_one(values: np.ndarray, classes: np.ndarray) -> bool:
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(values) < MANY or len(distinct) < 2 or len(distinct) != len(pd.unique(classes)):
        return False
    counts = sparse.csr_array((np.ones(len(codes)), (codes, classes))).tocoo()
    totals = np.maximum(np.bincount(codes)[counts.row], np.bincount(classes)[counts.col])
    return np.count_nonzero(counts.data >= _COPY_AGREEMENT * totals) == len(distinct)
