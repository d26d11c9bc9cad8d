"""Tests of how a column's values go with the labels. None depends on the order of the rows.

`values` has a number for each row, and `classes` numbers its label.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse, special

MANY = 20  # Among fewer rows or values, a pattern may be chance.

_SURE = 4  # Standard errors.
_BETTER_THAN_CHANCE = 10  # An event must be this many times rarer than by chance to count as evidence.
_COPY_AGREEMENT = 0.99  # The share of each class on which a copy agrees with the labels.
_TRUE_LABEL_HITS = 0.95  # The share of rows in which a true label lies in its set.
_FEW_ROWS = 12  # Values with no more rows than this are likelier to be subjects than categories.
# How much of the way from chance to full agreement the labels of one value must go: for a value with few
# rows, for one with many, and for whole numbers whose neighbours agree as well.
_FEW_ROWS_AGREE, _MANY_ROWS_AGREE, _NEIGHBOURS_AGREE = 0.7, 0.95, 0.98


def first_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return which rows are no copy of an earlier one."""
    if not columns:
        return np.zeros(0, bool)
    return (
        ~pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False)
        .duplicated()
        .to_numpy()
    )


def typical_size(numbers: np.ndarray) -> float:
    sizes = np.abs(numbers[numbers != 0])
    return float(np.median(sizes)) if sizes.size else 0.0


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


def fixes_labels(values: np.ndarray, classes: np.ndarray, least: int, *, is_ordered: bool) -> bool:
    """Return whether at least `least` values repeat, and the rows of each agree on their label.

    An ordered value may be a measurement, so its rows must agree better than its neighbours' do with them.
    """
    is_filled = ~np.isnan(values)
    codes, distinct = pd.factorize(values[is_filled])
    sizes = np.bincount(codes)
    repeated = int(np.sum(sizes > 1))
    rows = int(sizes[sizes > 1].sum())
    if repeated < least or (is_ordered and rows < len(values) / 4):
        return False
    order = np.argsort(distinct)
    counts = sparse.csr_array((np.ones(len(codes)), (codes, classes[is_filled])))[order[sizes[order] > 1]]
    sizes = counts.sum(axis=1)
    agreement = np.sum(((counts * counts).sum(axis=1) - sizes) / (sizes - 1)) / rows
    chance = _chance(counts.sum(axis=0))
    expected = chance
    if is_ordered:
        with_next = (counts[:-1] * counts[1:]).sum(axis=1) / sizes[1:]
        expected = max(chance, with_next.sum() / sizes[:-1].sum())

    def agrees(expected: float, share: float) -> bool:
        return agreement >= expected + share * (1 - expected) and _is_beyond(
            agreement, expected, rows - repeated
        )

    if not (distinct % 1).any() and agrees(chance, _NEIGHBOURS_AGREE):
        return True
    return agrees(expected, _FEW_ROWS_AGREE if rows <= _FEW_ROWS * repeated else _MANY_ROWS_AGREE)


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
