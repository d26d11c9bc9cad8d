"""What a report concludes, in plain text: the verdicts, and the caveats that go with them."""

import math
from collections.abc import Iterator

import pandas as pd

from mpjax._metrics import METRICS
from mpjax._runs.recipe import ROLES, Recipe
from mpjax.study.labels import effective_settings
from mpjax.study.names import describe
from mpjax.study.reports.formatting import format_difference, format_score
from mpjax.study.rows import are_trials, by_data, chosen

_VERBS = {"loses": "loses to", "equivalent": "is equivalent to", "undecided": "cannot be told from"}
_NO_SEARCH = (
    "No verdict: each difference below rests on one split of the data, and the methods were not tuned by "
    "one common search. mpjax compare redraws the split, searches, and gives a verdict."
)


def verdicts(table: pd.DataFrame, judged: pd.DataFrame, control: str | None = None) -> Iterator[str]:
    """Yield the verdict on each data set and metric, against `control` or else against all the controls."""
    if not are_trials(table):
        yield _NO_SEARCH
        return
    for name, trials in by_data(table):
        on_data = judged[judged["data"] == trials["data"].iloc[0]]
        if (trials["status"] == "unfinished").any():
            yield f"No verdict: the trials on {name} are unfinished; run the same compare again."
        elif on_data.empty:
            yield f"No verdict: every trial on {name} diverged or ran out of memory."
        for _, rows in on_data.groupby("metric", sort=False):
            if control in set(rows["control"]):
                rows = rows[rows["control"] == control]
            best = rows.iloc[rows["best_control"].argmax()]
            claim = f"{best['candidate']} {_claim(rows, best)} in {METRICS[best['metric']].title}"
            yield f"On {name}, {claim}: {_evidence(rows, best)}."


def caveats(table: pd.DataFrame, judged: pd.DataFrame) -> Iterator[str]:
    several = table["data_name"].nunique() > 1
    for name, rows in by_data(table):
        if are_trials(rows):
            for row in judged[(judged["data"] == rows["data"].iloc[0]) & (judged["note"] != "")].itertuples():
                yield f"On {name}, in {METRICS[row.metric].title}, against {row.control}: {row.note}."
        else:
            yield from (f"On {name}: {caveat}" if several else caveat for caveat in _grid_caveats(rows))


def _claim(verdicts: pd.DataFrame, best: pd.Series) -> str:
    """Say "beats" only of a win over every control, so that their number needs no correction."""
    rival = best["control"] if len(verdicts) == 1 else f"the best control, {best['control']},"
    unbeaten = verdicts[verdicts["verdict"] != "beats"]["control"]
    if best["verdict"] != "beats":
        return f"{_VERBS[best['verdict']]} {rival}"
    if not unbeaten.empty:
        return f"is ahead of {rival} but not of {' or '.join(unbeaten)},"
    return f"beats {rival}" if len(verdicts) == 1 else "beats every control"


def _evidence(verdicts: pd.DataFrame, best: pd.Series) -> str:
    metric, clauses = best["metric"], []
    if not math.isnan(best["difference"]):
        unit = "%" if METRICS[metric].higher_is_better else ""
        ours = format_score(best["candidate_score"], metric) + unit
        theirs = format_score(best["control_score"], metric) + unit
        difference = format_difference(best["difference"], best["low"], best["high"], metric)
        clauses.append(f"{ours} against {theirs} for {best['control']}, a difference of {difference}")
    if best["note"]:
        clauses.append(best["note"])
    others_ahead = verdicts[(verdicts["verdict"] == "loses") & (verdicts["control"] != best["control"])]
    if not others_ahead.empty:
        clauses.append(f"it loses to {' and '.join(others_ahead['control'])}")
    return "; ".join(clauses)


def _grid_caveats(runs: pd.DataFrame) -> Iterator[str]:
    if pd.notna(runs.iloc[0].get("caveat")):
        yield f"Here {runs['caveat'].iloc[0]}."
    step_sizes = runs.groupby("method", sort=False)["learning_rate"].nunique()
    if (step_sizes == 1).any():
        yield f"The step size was not searched for {', '.join(step_sizes[step_sizes == 1].index)}."
    for best in chosen(runs).drop_duplicates("method").itertuples():
        edges = ", ".join(_edges(best.recipe, list(runs[runs["method"] == best.method]["recipe"])))
        if edges:
            yield f"The best setting of {best.method} lies at the edge of its grid: {edges}."
    if not runs["validation_examples"].iloc[0]:
        yield "With no validation data, no temperature is fitted and nothing is chosen among settings."


def _edges(best: Recipe, tried: list[Recipe]) -> Iterator[str]:
    """Name each number of `best` that is the greatest or the least tried. Nothing lies below 0."""
    numbers_tried = [_numbers(recipe) for recipe in tried]
    for name, value in _numbers(best).items():
        values = {numbers[name] for numbers in numbers_tried if name in numbers}
        if len(values) > 1 and value != 0 and value in (min(values), max(values)):
            yield f"{describe({name: value})} is the {'greatest' if value == max(values) else 'least'}"


def _numbers(recipe: Recipe) -> dict[str, float]:
    settings = effective_settings(recipe)
    for call in [settings[role] for role in ROLES]:
        settings |= {f"{call.name}'s {name}": value for name, value in call.options.items()}
    return {name: value for name, value in settings.items() if type(value) in (int, float)}
