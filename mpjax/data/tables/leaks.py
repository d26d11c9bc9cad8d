"""Finds the columns of a table that would give its labels away: identifiers, and copies of the labels."""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mpjax.data import candidates, labels
from mpjax.data.dataset import Sample
from mpjax.data.files import listed
from mpjax.data.tables.columns import parse_number
from mpjax.errors import InputError

_ID_NAME = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[Dd]")
_MANY = 20  # Among fewer rows or values, a pattern may be chance.
_MAX_REPEATS = 10  # A number that comes back more often is an hour, a month or an age.
_COUNTING_STEPS = 0.8  # The share of steps that are +1 in row numbers, which may restart in joined tables.
_FEW_CATEGORIES = 100  # So many words are allowed even in a short table.
_COPY_AGREEMENT = 0.99  # The share of each class on which a copy agrees with the labels.
_TRUE_LABEL_HITS = 0.95  # The share of rows in which a true label lies in its set.
_BETTER_THAN_CHANCE = 10  # An event must be this many times rarer than by chance to count as evidence.


def find_identifiers(table: Sample) -> list[str]:
    """Return the columns that tell rows apart and do not describe them: row numbers, names and free text."""
    rows = pd.DataFrame(table.inputs, columns=table.feature_names).drop_duplicates()
    return [
        name for name, column in rows.items() if _is_identifier(column.dropna(), table.categories.get(name))
    ]


def drop_identifiers(table: Sample) -> Sample:
    dropped = find_identifiers(table)
    if not dropped:
        return table
    kept = [name for name in table.feature_names if name not in dropped]
    if not kept:
        raise InputError(f"has only identifiers or free text, {listed(dropped)}; --features names any to use")
    note = f"left out {listed(dropped)}, as identifiers or free text; --features names the columns to use"
    return table.with_columns(kept)._replace(notes=(*table.notes, note))


def check_no_feature_is_the_label(table: Sample, class_names: Sequence[str]) -> None:
    """Refuse a copy of the label column, or in a table with only sets of candidates, their true labels."""
    features = zip(table.feature_names, table.inputs.T, strict=True)
    if table.labels is not None:
        merged_class = pd.factorize(np.array([labels.normalise_spelling(name) for name in class_names]))[0]
        classes = merged_class[labels.class_indices(table.labels, class_names, table.rows)]
        for name, column in features:
            if _is_copy(column, classes):
                raise InputError(
                    f"the column {name!r} is a copy of the labels, {table.label_column!r}; "
                    "remove it, or name the columns to use with --features"
                )
    elif table.sets is not None:
        sets = candidates.to_mask(table.sets, class_names, table.rows)
        for name, column in features:
            is_filled = ~np.isnan(column)
            classes = _classes_named_by(column[is_filled], table.categories.get(name), class_names)
            if _are_true_labels(classes, sets[is_filled]):
                raise InputError(
                    f"the column {name!r} names one of its row's candidates almost always, as true labels "
                    "do; name it with --label-column, or the columns to use with --features"
                )


def _is_identifier(column: pd.Series, words: Sequence[str] | None) -> bool:
    rows, distinct = len(column), column.nunique()
    if (column % 1 != 0).any():
        return False
    if _ID_NAME.fullmatch(column.name) and distinct > min(_MANY, rows / 2):
        return True
    if distinct < _MANY:
        return False
    seldom_repeats = distinct > rows / _MAX_REPEATS
    if words is not None:
        are_codes = len({re.sub(r"\d+", "0", word) for word in words}) == 1  # P1, P2, P3
        most_categories = min(rows / 2, max(_FEW_CATEGORIES, 2 * math.sqrt(rows)))
        return (are_codes and seldom_repeats) or distinct > max(_MANY, most_categories)
    steps = column.diff().dropna()
    counts_rows = (steps == 1).mean() > _COUNTING_STEPS
    counts_groups = column.min() in (0, 1) and steps.isin((0, 1)).all()
    if (counts_rows or counts_groups) and seldom_repeats:
        return True
    repeats = rows - distinct
    is_sorted = column.is_monotonic_increasing or column.is_monotonic_decreasing
    # Measurements would repeat about rows² / (2 × range) times. Shuffled row numbers repeat far less.
    is_crowded = np.ptp(column) < rows**2 / (2 * _BETTER_THAN_CHANCE * (1 + repeats))
    return repeats <= rows / 100 and (is_sorted or is_crowded)


def _is_copy(column: np.ndarray, classes: np.ndarray) -> bool:
    """Return whether a column's values match the classes one to one, with or without its missing ones."""
    is_filled = ~np.isnan(column)
    if _match_one_to_one(column, classes):
        return True
    return not is_filled.all() and _match_one_to_one(column[is_filled], classes[is_filled])


def _match_one_to_one(column: np.ndarray, classes: np.ndarray) -> bool:
    values, codes = np.unique(column, return_inverse=True)
    if len(column) < _MANY or len(values) < 2 or len(values) != len(np.unique(classes)):
        return False
    (pair_codes, pair_classes), pair_counts = np.unique([codes, classes], axis=1, return_counts=True)
    totals = np.maximum(np.bincount(codes)[pair_codes], np.bincount(classes)[pair_classes])
    return np.count_nonzero(pair_counts >= _COPY_AGREEMENT * totals) == len(values)


def _classes_named_by(
    column: np.ndarray, words: Sequence[str] | None, class_names: Sequence[str]
) -> np.ndarray:
    """Return the class that each value names, or −1. `words` are the categories of a text column."""
    if words is None:
        class_of_value = {parse_number(name): index for index, name in enumerate(class_names)}
    else:
        class_of_word = {labels.normalise_spelling(name): index for index, name in enumerate(class_names)}
        class_of_value = {position: class_of_word.get(word, -1) for position, word in enumerate(words)}
    values, codes = np.unique(column, return_inverse=True)
    return np.array([class_of_value.get(value, -1) for value in values.tolist()], int)[codes]


def _are_true_labels(classes: np.ndarray, sets: np.ndarray) -> bool:
    """Return whether the classes lie in their rows' sets almost always, and not by chance."""
    rows = np.flatnonzero(classes >= 0)
    hits = int(sets[rows, classes[rows]].sum())
    if hits == 0 or hits < _TRUE_LABEL_HITS * len(sets):
        return False
    misses_by_chance = len(sets) - sets.mean(axis=0)[classes[rows]].sum()
    return bool(misses_by_chance >= _BETTER_THAN_CHANCE * max(1, len(sets) - hits))
