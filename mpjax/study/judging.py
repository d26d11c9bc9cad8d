"""`judge`: the verdict of `compare`, on scores that any framework has made. It loads no trainer."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from mpjax._core.files import local
from mpjax._metrics import METRICS, Metric
from mpjax.data.dataset import Request
from mpjax.data.files import compose_accents, is_frame, listed, reading
from mpjax.data.tables import table_files
from mpjax.data.tables.cells import Cells, RawTable, check_decimal_marks, whole_as_integer
from mpjax.errors import InputError
from mpjax.study import reports, verdicts
from mpjax.study.names import as_list, check_margin
from mpjax.study.verdicts import Judgement, Scores

_REPEATS = ("replicate", "seed", "fold")  # Each combination of these is a replicate.
_KEYS = ("data", "condition", "method", *_REPEATS, "example")  # Together they name one score.
_KNOWN = METRICS | {"loss": Metric("loss", "loss")}


class Question(NamedTuple):
    """The arguments of `judge`."""

    candidates: list[str]
    metrics: list[str]
    higher_is_better: bool | None = None
    same_test: bool = False
    test_share: float | None = None
    margin: float | None = None


def judge(
    frame: pd.DataFrame | str | os.PathLike,
    *,
    candidate: str | Iterable[str],
    metric: str | Iterable[str],
    higher_is_better: bool | None = None,
    same_test: bool = False,
    test_share: float | None = None,
    margin: float | None = None,
    out: str | os.PathLike | None = None,
) -> pd.DataFrame:
    """Return the verdict on each candidate against each other method, as in `verdicts.csv`.

    Args:
        frame: a data frame or a table's path, with the columns `method`, `replicate` (or `seed`) and the
            metric's, and optionally `data` and `condition`. With a column `example`, a row is one test
            example's score, and a column `group` may name examples that belong together. Each
            combination of `replicate`, `seed` and `fold` is a replicate. An empty score is a failed run.
        candidate: the method under test, or several.
        metric: the column to judge, or several.
        higher_is_better: for the metrics that mpjax does not know by its name.
        same_test: every replicate was scored on the same test split.
        test_share: each replicate drew this share of the data as its test split. Without a column `example`,
            give either this or `same_test`.
        margin: the least difference that counts. By default 1% of the control's loss or error rate.
        out: a folder for the report, its table and its figure. By default nothing is written.

    Raises:
        InputError: a name is unknown, a row is repeated, or a score has no pair.
    """
    candidates = as_list(candidate) if isinstance(candidate, Iterable) else [candidate]
    question = Question(candidates, as_list(metric), higher_is_better, same_test, test_share, margin)
    return judgement(frame, question, out).verdicts


def judgement(
    frame: pd.DataFrame | str | os.PathLike, question: Question, out: str | os.PathLike | None
) -> Judgement:
    check_margin(question.margin)
    if not question.metrics:
        raise InputError("a verdict needs at least one --metric")
    names = [whole_as_integer(compose_accents(str(name).strip())) for name in question.candidates]
    question = question._replace(candidates=as_list(names))
    source = frame if is_frame(frame) else local(frame)
    with reading(source):
        table = table_files.read(source, Request(features=[*_KEYS, *question.metrics]))
        keys = _keys(table)
        _check_methods(keys, question.candidates)
        _check_pairs(keys)
        scores = [each for name in question.metrics for each in _scores(table, keys, name, question)]
    check_margin(question.margin, [each.metric for each in scores])
    found = verdicts.judge(scores, question.margin)
    if out is not None:
        reports.write_judgement(found, local(out))
    return found


def _column(table: RawTable, name: str) -> Cells:
    if len(table.named(name)) != 1:
        raise InputError(f"has no column {name!r}; its columns are {listed(list(table.columns))}")
    return table.columns[table.named(name)[0]]


def _keys(table: RawTable) -> pd.DataFrame:
    """Return the columns that say what each row is a score of, as text."""
    needed = ["method"] if table.named(*_REPEATS) else ["method", "replicate"]
    names = [name for name in (*_KEYS, "group") if table.named(name) or name in needed]
    keys = pd.DataFrame({name: _column(table, name).texts for name in names}, table.rows)
    for name in keys.columns.drop("condition", errors="ignore"):
        if (keys[name] == "").any():
            raise InputError(f"row {(keys[name] == '').idxmax()}, column {name!r} is empty; fill it in")
    return keys


def _check_methods(keys: pd.DataFrame, candidates: list[str]) -> None:
    methods = list(keys["method"].unique())
    unknown = [name for name in candidates if name not in methods]
    if unknown or not candidates:
        raise InputError(f"has no method {listed(unknown)}; --candidate must be among {listed(methods)}")
    if len(methods) == len(candidates):
        raise InputError("has no method but the candidate; add the scores of a control")


def _check_pairs(keys: pd.DataFrame) -> None:
    """Refuse a score that is given twice, or that some method lacks."""
    named = keys.filter(_KEYS)
    if named.duplicated().any():
        row = named.duplicated().idxmax()
        raise InputError(
            f"row {row} repeats the score of {_in_words(named.loc[row])}; keep one, "
            f"or tell them apart by a column named {listed([name for name in _KEYS if name not in named])}"
        )
    places = [name for name in named if name != "method"]
    by_method = named.groupby([*places, "method"], sort=False).size().unstack("method", fill_value=0)
    counts = by_method.stack()
    if not counts.all():
        missing = pd.Series(counts.idxmin(), counts.index.names)
        raise InputError(f"lacks the score of {_in_words(missing)}; add it, with no value if that run failed")


def _in_words(key: pd.Series) -> str:
    return ", ".join(f"{name} {value!r}" for name, value in key.items())


def _scores(table: RawTable, keys: pd.DataFrame, name: str, question: Question) -> Iterator[Scores]:
    cells = _column(table, name)
    if cells.is_word.any():
        raise InputError(
            f"{cells.place(cells.is_word)}, which is no plain, finite number; for a failure, empty it"
        )
    check_decimal_marks([cells], table.separator)
    defaults = {"data": "", "condition": "", "example": "", "group": keys.get("example", "")}
    rows = keys.assign(**{key: keys.get(key, value) for key, value in defaults.items()}, value=cells.numbers)
    rows = rows.assign(unit=rows["group"], replicate=keys.groupby(list(keys.filter(_REPEATS))).ngroup())
    metric, overlap = _metric(cells.name, rows, question), _overlap(question, "example" in keys)
    for (data, condition), own in rows.groupby(["data", "condition"], sort=False):
        values = own.pivot(index=["replicate", "unit", "example"], columns="method", values="value")
        if values.size > len(own):
            raise InputError("gives an example another `group` for another method; give it one")
        values = values[own["method"].unique()]
        has_failed = values.isna().groupby(level="replicate").any()
        means = values.groupby(level="replicate").mean().mask(has_failed)
        scores = Scores(data, condition, metric, question.candidates, means, overlap=overlap)
        yield (
            scores._replace(examples=values, caveat=_numbering(own, question))
            if "example" in keys
            else scores
        )


def _numbering(rows: pd.DataFrame, question: Question) -> str:
    """Refuse examples that seem numbered within each test split. Return any caveat."""
    sizes = rows.groupby("replicate")["example"].nunique()
    if len(sizes) == 1 or rows["example"].nunique() > sizes.max() or question.same_test:
        return ""
    if question.test_share or sizes.nunique() > 1:
        raise InputError(
            "has the same examples in every replicate, though the test splits differ; "
            "number each example by its place in the whole data set"
        )
    return "by the column example, all replicates have one test split"


def _metric(name: str, rows: pd.DataFrame, question: Question) -> Metric:
    known, direction = _KNOWN.get(name.lower()), question.higher_is_better
    if known is None:
        if direction is None:
            raise InputError(f"say which way {name!r} points: --higher-is-better or --lower-is-better")
        return Metric(name, name, higher_is_better=direction)
    is_for_others = any(each.lower() not in _KNOWN for each in question.metrics)
    if direction not in (None, known.higher_is_better) and not is_for_others:
        raise InputError(f"{name!r} is known to point the other way; drop that flag, or rename the column")
    if not known.whole:
        return known._replace(name=name)
    is_in_per_cent = rows.groupby(["data", "method"])["value"].max().dropna() > 1
    if is_in_per_cent.nunique() > 1:
        raise InputError(f"has {name!r} in per cent in places, and as a fraction in others; give fractions")
    return known._replace(name=name, whole=100 if is_in_per_cent.any() else 1)


def _overlap(question: Question, has_examples: bool) -> float:
    share = question.test_share
    if share is not None and (question.same_test or not 0 < share < 1):
        raise InputError(
            f"--test-share must lie between 0 and 1, and cannot go with --same-test; it is {share}"
        )
    if share is None and not question.same_test and not has_examples:
        raise InputError(
            "does not show how the replicates' test splits overlap; give --same-test, "
            "or --test-share if each was drawn from the data, or add a column `example`"
        )
    return 0.0 if share is None else share / (1 - share)
