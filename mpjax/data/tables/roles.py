"""Gives each column of a training table its role. Where a guess could change the result, it asks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mpjax.data import candidates, labels, naming
from mpjax.data.dataset import Request
from mpjax.data.files import listed
from mpjax.data.tables import evidence, subjects
from mpjax.data.tables.cells import Cells, RawTable
from mpjax.data.tables.evidence import MANY, are_whole
from mpjax.data.tables.schema import FEATURE_ROLES, Column
from mpjax.data.tables.subjects import default_group
from mpjax.errors import InputError

_UNGROUPED = "asked, so the rows of one may lie on both sides of a split"


def of_features(
    table: RawTable,
    names: Sequence[str],
    request: Request,
    classes: np.ndarray,
    *,
    labels_are_files: bool = False,
) -> list[Column]:
    """Return the roles of the named columns, which are all but the labels' and the candidates'.

    `classes` numbers each row's label. Where the `labels_are_files`, it is always safe to leave a column out.
    """
    chosen, ignored, group = (flagged(table, request, flag) for flag in ("features", "ignore", "group"))
    named = [*chosen, *ignored, *group]
    for name in named:
        if name not in names or named.count(name) > 1:
            raise InputError(
                f"{name!r} has two roles; give it one of --label-column, --features, --ignore and --group"
            )
    undecided = [table.columns[name] for name in names if name not in named]
    if group:
        subjects.check_all_lie_within(table.columns[group[0]], undecided)
    group = group or default_group(undecided)
    if not group and not labels_are_files:  # A subject with one row here may have more in another table.
        group = [cells.name for cells in undecided if subjects.is_named_subject(cells)][:1]
    groups = table.columns[group[0]] if group else None

    columns = {name: Column(name, "ignored") for name in names if name not in chosen}
    for name in ignored:
        if subjects.is_identifier(table.columns[name]) and subjects.may_part(table.columns[name], groups):
            columns[name] = Column(name, "ignored", _UNGROUPED)
    columns |= {name: Column(name, "group") for name in group}
    if chosen:  # Columns that the user names are taken on trust, and in that order.
        columns |= {name: _feature(table.columns[name]) for name in chosen}
    else:
        columns |= _by_default([x for x in undecided if x.name not in group], classes, labels_are_files)
    features = [table.columns[name] for name, column in columns.items() if column.role in FEATURE_ROLES]
    if not features:
        cause = f"only {listed(names)}, which are left out; --features names any to use"
        raise InputError(f"has labels but no features: {cause if names else 'add some'}")

    is_distinct = evidence.first_rows([cells.values for cells in features])
    for cells in undecided:
        if not (chosen and cells.is_vector):
            subjects.check_none_is_hidden(cells, groups, is_distinct, classes, labels_are_files)
    return list(columns.values())


def flagged(table: RawTable, request: Request, flag: str) -> list[str]:
    """Return the columns that --features, --ignore or --group names."""
    typed = getattr(request, flag) or ()
    names = [typed] if isinstance(typed, str) else typed
    missing = [name for name in names if len(table.named(name)) != 1]
    if missing:
        raise InputError(
            f"lacks the {listed(missing)} of --{flag}; its columns are {listed(list(table.columns))}"
        )
    return list(dict.fromkeys(table.named(name)[0] for name in names))


def is_plainly_a_feature(cells: Cells) -> bool:
    """Return whether it can be no identifier, counter, free text or set of candidates."""
    has_few_values = len(cells.distinct[1]) <= min(MANY - 1, len(cells.column) / 2)
    is_measured = not cells.is_word.any() and not are_whole(cells.numbers)
    return cells.name.lower() != candidates.NAME and (has_few_values or is_measured)


def check_none_is_the_label(table: RawTable, columns: list[Column], classes: np.ndarray) -> None:
    for column in columns:
        is_single = column.role in FEATURE_ROLES and column.role != "vector"
        if is_single and evidence.is_copy(table.columns[column.name].values, classes):
            raise InputError(
                f"the column {column.name!r} is a copy of the labels; "
                "--ignore it, or name it among the --features"
            )


def check_none_is_a_true_label(table: RawTable, columns: list[Column], sets: Sequence[Sequence[str]]) -> None:
    """Refuse a table that has only sets of candidates, if one of its features holds their true labels."""
    class_names = candidates.class_names(sets)
    mask, index_of = candidates.to_mask(sets, class_names, table.rows.tolist()), labels.Lookup(class_names)
    for column in columns:
        cells = table.columns[column.name]
        if column.role == "category" or (column.role == "number" and are_whole(cells.numbers)):
            codes, texts = cells.distinct
            named = np.array([index_of.get(text) for text in texts])[codes]
            if evidence.are_true_labels(named[cells.is_filled], mask[cells.is_filled]):
                raise InputError(
                    f"the column {column.name!r} names one of its row's candidates almost always, as true "
                    "labels do; name it with --label-column, --ignore it, or name it among the --features"
                )


def _by_default(undecided: list[Cells], classes: np.ndarray, labels_are_files: bool) -> dict[str, Column]:
    is_distinct, columns = evidence.first_rows([cells.values for cells in undecided]), {}
    for cells in undecided:
        reason = _reason_to_ignore(cells, cells.values[is_distinct], classes[is_distinct], labels_are_files)
        column = columns[cells.name] = Column(cells.name, "ignored", reason) if reason else _feature(cells)
        if column.role == "number" and not labels_are_files:
            _check_no_number_means_missing(cells)
    return columns


def _feature(cells: Cells) -> Column:
    """Return the column as a feature, with what is learnt of it."""
    if cells.is_text:
        codes, words = cells.words
        counts = dict(sorted(Counter(words[codes[cells.is_filled]]).items()))
        filled = sum(counts.values())
        shares, gaps = tuple(round(count / filled, 6) for count in counts.values()), 1 - filled / len(codes)
        return Column(cells.name, "category", words=tuple(counts), shares=shares, gaps=gaps, filled=filled)
    if cells.is_vector:
        column = Column(cells.name, "vector", size=cells.vectors.shape[1])
        numbers = np.linalg.norm(cells.vectors, axis=1)
    else:
        column, numbers = Column(cells.name, "number"), cells.numbers
    present = numbers[~np.isnan(numbers)]
    is_constant = not present.size or (column.role == "number" and np.ptp(present) == 0)
    if is_constant and (cells.is_filled.all() or not present.size):  # Nothing is learnt from it.
        return column
    if is_constant:  # It is ticked, or else left empty.
        column = Column(cells.name, "flag", blank=float(not present[0]))
        present = np.where(cells.is_filled, numbers, not present[0])
    return column._replace(
        scale=(float(present.min()), float(present.max())),
        sizes=evidence.sizes(present),
        zeros=float(np.mean(present == 0)),
        gaps=1 - len(present) / len(numbers),
        filled=len(present),
    )


def _check_no_number_means_missing(cells: Cells) -> None:
    code = evidence.gap_code(cells.numbers[~np.isnan(cells.numbers)])
    if code is not None:
        raise InputError(
            f"{cells.place(cells.numbers == code)}, which is common and far from the other numbers. If it "
            f"stands for a gap, empty those cells; or --ignore the column, or name it among the --features"
        )


def _reason_to_ignore(cells: Cells, values: np.ndarray, classes: np.ndarray, drops_counters: bool) -> str:
    if subjects.is_identifier(cells):
        return "an identifier"
    if cells.is_index:
        return "an index"
    if cells.name.lower() == candidates.NAME:
        return "it holds no set like a|b"
    if cells.is_vector or not are_whole(values):
        return ""
    values, classes = values[~np.isnan(values)], classes[~np.isnan(values)]
    distinct = len(pd.unique(values))
    if distinct < MANY:
        return ""
    if cells.is_text:
        if all(map(subjects.DATE.fullmatch, set(cells.texts[cells.is_filled]))):
            return "dates"
        return "free text" if distinct > max(MANY, len(values) / 2) else ""
    is_counter = evidence.is_counter(values)
    if is_counter and not evidence.predicts(values, classes):
        return "a counter"
    is_described = subjects.DESCRIPTION.fullmatch(naming.snake_case(cells.name))
    if not is_counter and (is_described or not evidence.numbers_class_by_class(values, classes)):
        return ""
    if drops_counters:
        return "a counter"
    raise InputError(
        f"{cells.name!r} numbers the rows, and predicts their labels. "
        f"Give --ignore {cells.name!r} if it is no measurement, or name it among the --features"
    )
