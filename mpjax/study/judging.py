"""`judge`: the verdict of `compare`, on scores that any framework has made. It loads no trainer."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from mpjax._core.files import local
from mpjax._metrics import METRICS, Metric
from mpjax.data.dataset import Request
from mpjax.data.files import is_frame, listed, reading
from mpjax.data.tables import table_files
from mpjax.data.tables.cells import Cells, RawTable, check_decimal_marks
from mpjax.errors import InputError
from mpjax.study import reports, verdicts
from mpjax.study.names import as_list, check_margin
from mpjax.study.verdicts import Judgement, Scores

_KEYS = ("data", "condition", "method", "replicate", "seed", "example")  # Together they name one score.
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
            example's score, and a column `group` may name examples that belong together. Beside `replicate`,
            the scores of several seeds are averaged.
        candidate: the method under test, or several.
        metric: the column to judge, or several.
        higher_is_better: needed for a metric that mpjax does not know by its name.
        same_test: every replicate was scored on the same test split.
        test_share: each replicate drew this share of the data as its test split. Without a column `example`,
            give either this or `same_test`.
        margin: the least difference that counts. By default 1% of the control's loss or error rate.
        out: a folder for the report, its table and its figure. By default nothing is written.

    Raises:
        InputError: a name is unknown, a row is repeated, or a score has no pair.
    """
    question = Question(as_list(candidate), as_list(metric), higher_is_better, same_test, test_share, margin)
    return judgement(frame, question, out).verdicts


def judgement(
    frame: pd.DataFrame | str | os.PathLike, question: Question, out: str | os.PathLike | None
) -> Judgement:
    check_margin(question.margin)
    if not question.metrics:
        raise InputError("a verdict needs at least one --metric")
    source = frame if is_frame(frame) else local(frame)
    with reading(source):
        table = table_files.read(source, Request(features=[*_KEYS, *question.metrics]))
        keys = _keys(table)
        _check_methods(keys, question.candidates)
        _check_pairs(keys)
        scores = [each for name in question.metrics for each in _scores(table, keys, name, question)]
    found = verdicts.judge(scores, question.margin)
    if out is not None:
        reports.write_judgement(found, local(out))
    return found


def _column(table: RawTable, name: str) -> Cells:
    if len(table.named(name)) != 1:
        raise InputError(f"has no column {name!r}; its columns are {listed(list(table.columns))}")
    cells = table.columns[table.named(name)[0]]
    if name != "condition" and (cells.texts == "").any():
        raise InputError(
            f"row {table.rows[cells.texts == ''][0]}, column {cells.name!r} is empty; fill it in"
        )
    return cells


def _keys(table: RawTable) -> pd.DataFrame:
    """Return the columns that say what each row is a score of, as text."""
    names = {name: name for name in (*_KEYS, "group") if table.named(name) or name == "method"}
    if "replicate" not in names:
        names["replicate"] = names.pop("seed", "replicate")
    return pd.DataFrame({key: _column(table, name).texts for key, name in names.items()}, table.rows)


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
    places = [name for name in named if name not in ("method", "seed")]
    by_method = named.groupby([*places, "method"], sort=False).size().unstack("method", fill_value=0)
    counts = by_method.stack()
    if not counts.all():
        missing = pd.Series(counts.idxmin(), counts.index.names)
        raise InputError(f"lacks the score of {_in_words(missing)}; add it, or drop the other methods' there")


def _in_words(key: pd.Series) -> str:
    return ", ".join(f"{name} {value!r}" for name, value in key.items())


def _scores(table: RawTable, keys: pd.DataFrame, name: str, question: Question) -> Iterator[Scores]:
    cells = _column(table, name)
    if pd.isna(cells.numbers).any():
        raise InputError(f"{cells.place(pd.isna(cells.numbers))}, which is no plain, finite number")
    check_decimal_marks([cells], table.separator)
    metric, overlap = _metric(cells, question.higher_is_better), _overlap(question, "example" in keys)
    defaults = {"data": "", "condition": "", "example": "", "group": keys.get("example", "")}
    rows = keys.assign(**{key: keys.get(key, value) for key, value in defaults.items()}, value=cells.numbers)
    for (data, condition), own in rows.rename(columns={"group": "unit"}).groupby(
        ["data", "condition"], sort=False
    ):
        values = own.pivot_table("value", ["replicate", "unit", "example"], "method", sort=False)
        if values.isna().any(axis=None):
            raise InputError("gives an example another `group` for another method; give it one")
        by_replicate = values.groupby(level="replicate", sort=False)
        scores = Scores(data, condition, metric, question.candidates, by_replicate.mean(), overlap=overlap)
        if "example" in keys:
            scores = scores._replace(examples=values, test_examples=by_replicate.size().mean())
            is_one_split = own["example"].nunique() == scores.test_examples and len(scores.means) > 1
            if is_one_split and question.test_share:
                raise InputError(
                    "has the same examples in every replicate, against --test-share; "
                    "number each example by its place in the whole data set"
                )
            if is_one_split and not question.same_test:
                scores = scores._replace(caveat="by the column example, all replicates have one test split")
        yield scores


def _metric(cells: Cells, higher_is_better: bool | None) -> Metric:
    known = _KNOWN.get(cells.name.lower())
    if known and higher_is_better in (None, known.higher_is_better):
        is_in_per_cent = known.whole and cells.numbers.max() > 1
        return known._replace(name=cells.name, whole=100 if is_in_per_cent else known.whole)
    if higher_is_better is None:
        raise InputError(f"say which way {cells.name!r} points: --higher-is-better or --lower-is-better")
    return Metric(cells.name, cells.name, higher_is_better=higher_is_better)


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
