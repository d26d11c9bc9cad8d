"""Gives each column of a training table its role. Where a guess could change the result, it asks."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mpjax.data import candidates, labels
from mpjax.data.dataset import Request
from mpjax.data.files import listed
from mpjax.data.tables import evidence
from mpjax.data.tables.cells import Cells, RawTable
from mpjax.data.tables.evidence import MANY
from mpjax.data.tables.schema import FEATURE_ROLES, Column
from mpjax.errors import InputError

# What names tell. They are matched in lower case, with their words joined by underscores.
_IDENTIFIER = re.compile(r"(.*_)?(id|uu?id|guid)|index|idx|rownames|row(_(number|num|no))?")
_PERSON = re.compile(
    r"(patient|subject|subj|participant|person|user|customer|speaker)_?(id|no|nr|num|number|code)?"
)
_DESCRIPTION = re.compile(
    r"(.*_)?(town|city|zone|district|county|state|region|country|zip|postcode|age|dose|income|salary|price)(_.*)?"
)
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?")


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
    for name in [*chosen, *ignored, *group]:
        if name not in names or [*chosen, *ignored, *group].count(name) > 1:
            raise InputError(
                f"{name!r} has two roles; give it one of --label-column, --features, --ignore and --group"
            )
    cells = {name: table.columns[name] for name in names}
    undecided = [name for name in names if name not in {*chosen, *ignored, *group}]
    group = group or default_group([cells[name] for name in undecided])
    columns = {name: Column(name, "ignored") for name in names} | {
        name: Column(name, "group") for name in group
    }
    values = {name: _values(cells[name]) for name in [*undecided, *chosen] if name not in group}

    is_distinct = evidence.first_rows(list(values.values()))
    for name in [] if chosen else [name for name in undecided if name not in group]:
        reason = _reason_to_ignore(
            cells[name], values[name][is_distinct], classes[is_distinct], labels_are_files
        )
        columns[name] = Column(name, "ignored", reason) if reason else _feature(cells[name])
    for name in chosen:  # Columns that the user names are taken on trust, and in that order.
        del columns[name]
        columns[name] = _feature(cells[name])
    features = [name for name, column in columns.items() if column.role in FEATURE_ROLES]
    if not features:
        cause = (
            f"only {listed(names)}, which are left out; --features names any to use" if names else "add some"
        )
        raise InputError(f"has labels but no features: {cause}")

    is_independent = evidence.first_rows([values[name] for name in features])
    if group:
        is_independent &= evidence.first_rows([cells[group[0]].distinct[0]]) | ~cells[group[0]].is_filled
    for name in undecided:
        if labels_are_files and not _are_whole(values[name]):  # One sample may only be rounded.
            continue
        if name not in group and _may_be_subject(
            cells[name], values[name][is_independent], classes[is_independent]
        ):
            shared = "lie in one sample" if labels_are_files else "share their label"
            raise InputError(
                f"rows that share a value of {name!r} {shared}, as one subject's rows would. "
                f"Give --group {name!r} if they are that, --ignore it, or name it among the --features"
            )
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
    is_measured = not cells.is_word.any() and not _are_whole(cells.numbers)
    return cells.name.lower() != candidates.NAME and (has_few_values or is_measured)


def check_none_is_the_label(table: RawTable, columns: list[Column], classes: np.ndarray, label: str) -> None:
    for column in columns:
        is_single = column.role in FEATURE_ROLES and column.role != "vector"
        if is_single and evidence.is_copy(_values(table.columns[column.name]), classes):
            raise InputError(
                f"the column {column.name!r} is a copy of the labels, {label!r}; "
                "--ignore it, or name it among the --features"
            )


def check_none_is_a_true_label(table: RawTable, columns: list[Column], sets: list[str]) -> None:
    """Refuse a table that has only sets of candidates, if one of its features holds their true labels."""
    class_names = candidates.class_names(sets, table.rows.tolist())
    mask, index_of = candidates.to_mask(sets, class_names, table.rows.tolist()), labels.Lookup(class_names)
    for column in columns:
        cells = table.columns[column.name]
        if column.role == "category" or (column.role == "number" and _are_whole(cells.numbers)):
            codes, texts = cells.distinct
            named = np.array([index_of.get(text) for text in texts])[codes]
            if evidence.are_true_labels(named[cells.is_filled], mask[cells.is_filled]):
                raise InputError(
                    f"the column {column.name!r} names one of its row's candidates almost always, as true "
                    "labels do; name it with --label-column, --ignore it, or name it among the --features"
                )


def _feature(cells: Cells) -> Column:
    """Return the column as a feature, with what is learnt of it."""
    if cells.vectors is not None:
        return Column(cells.name, "vector", size=cells.vectors.shape[1], scale=_scale(cells.vectors))
    gaps = float(np.mean(~cells.is_filled))
    if cells.is_text:
        counts, shares = Counter(cells.texts[cells.is_filled]), Counter[str]()
        for text, word in labels.words_of_spellings(counts).items():
            shares[word] += counts[text]
        words = tuple(sorted(shares))
        in_order = tuple(round(shares[word] / counts.total(), 6) for word in words)
        return Column(cells.name, "category", words=words, shares=in_order, gaps=gaps)
    scale = _scale(cells.numbers)
    if gaps and scale and scale[0] == scale[1]:  # It is ticked, or else left empty.
        return Column(cells.name, "flag", blank=float(not scale[0]))
    return Column(cells.name, "number", scale=scale, gaps=gaps)


def _scale(numbers: np.ndarray) -> tuple[float, ...]:
    present = numbers[~np.isnan(numbers)]
    return (
        (float(present.min()), float(present.max()), evidence.typical_size(present)) if present.size else ()
    )


def _values(cells: Cells) -> np.ndarray:
    """Return a number for each row that equal cells share, and NaN for a gap."""
    if cells.vectors is not None:
        return cells.vectors.sum(axis=1)
    if not cells.is_text:
        return cells.numbers
    codes, texts = cells.distinct
    spellings = pd.factorize(np.array([labels.normalise_spelling(text) for text in texts], object))[0]
    return np.where(cells.is_filled, spellings[codes], np.nan)


def _plain_name(cells: Cells) -> str:
    return "_".join(re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])", cells.name)).lower()


def _are_whole(numbers: np.ndarray) -> bool:
    return not (np.abs(numbers - np.round(numbers)) > 0).any()


def _is_named_identifier(cells: Cells) -> bool:
    """Return whether its name says so, and its values could be: a `pipe_id` of 2.5 is a diameter."""
    name = _plain_name(cells)
    if not (_IDENTIFIER.fullmatch(name) or _PERSON.fullmatch(name)) or cells.vectors is not None:
        return False
    texts = set(cells.texts[cells.is_filled])
    are_many = len(texts) > min(MANY, len(cells.column) / 2)
    are_numbered_people = (
        _PERSON.fullmatch(name) and len(texts) > 2 and all(re.search(r"\d", x) for x in texts)
    )
    return bool(are_many or are_numbered_people) and (cells.is_text or _are_whole(cells.numbers))


def default_group(undecided: list[Cells]) -> list[str]:
    """Return the identifier that repeats. Of several, it is the one within which the others lie."""
    repeating = {
        cells.name: pd.Series(cells.texts).where(cells.is_filled)
        for cells in undecided
        if _is_named_identifier(cells) and pd.Series(cells.texts[cells.is_filled]).duplicated().any()
    }
    for name, outer in repeating.items():
        if all(outer.groupby(inner).nunique(dropna=False).max() == 1 for inner in repeating.values()):
            return [name]
    if repeating:
        raise InputError(f"the identifiers {listed(list(repeating))} each repeat; choose one with --group")
    return []


def _reason_to_ignore(cells: Cells, values: np.ndarray, classes: np.ndarray, drops_counters: bool) -> str:
    if _is_named_identifier(cells):
        return "an identifier"
    if cells.name.lower() == candidates.NAME:
        return "it holds no set like a|b"
    if cells.vectors is not None or not _are_whole(values):
        return ""
    values, classes = values[~np.isnan(values)], classes[~np.isnan(values)]
    distinct = len(pd.unique(values))
    if distinct < MANY:
        return ""
    if cells.is_text:
        if all(map(_DATE.fullmatch, set(cells.texts[cells.is_filled]))):
            return "dates"
        return "free text" if distinct > max(MANY, len(values) / 2) else ""
    is_counter = evidence.is_counter(values)
    if is_counter and not evidence.predicts(values, classes):
        return "a counter"
    is_suspect = not _DESCRIPTION.fullmatch(_plain_name(cells)) and evidence.numbers_class_by_class(
        values, classes
    )
    if (is_counter or is_suspect) and not drops_counters:
        raise InputError(
            f"{cells.name!r} numbers the rows, and predicts their labels. "
            f"Give --ignore {cells.name!r} if it is no measurement, or name it among the --features"
        )
    return "a counter" if is_counter or is_suspect else ""


def _may_be_subject(cells: Cells, values: np.ndarray, classes: np.ndarray) -> bool:
    name = _plain_name(cells)
    if _DESCRIPTION.fullmatch(name) and not _IDENTIFIER.fullmatch(name):
        return False
    is_hinted = _IDENTIFIER.fullmatch(name) or _PERSON.fullmatch(name)
    are_words = cells.vectors is None and cells.is_text
    least = 4 if is_hinted else MANY // 2 if are_words else MANY
    return evidence.fixes_labels(values, classes, least, is_ordered=not (are_words or is_hinted))
