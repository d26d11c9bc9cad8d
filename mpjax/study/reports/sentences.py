"""What a report concludes, in plain text: the experiment, the verdicts, and the caveats that go with them."""

import math
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from mpjax._metrics import Metric
from mpjax._runs.recipe import ROLES, Recipe
from mpjax.study.labels import effective_settings
from mpjax.study.names import data_names, describe, place_name
from mpjax.study.reports.formatting import format_difference, format_score, in_words
from mpjax.study.rows import by_data, chosen
from mpjax.study.verdicts import RELATIVE_MARGIN, Judgement, Scores

NO_SEARCH = (
    "No verdict: each difference below rests on one split of the data, and the methods were not tuned by "
    "one common search. mpjax compare redraws the split, searches, and gives a verdict."
)
RELATIVE = Metric("relative", "relative difference", whole=1)

_VERBS = {"loses": "loses to", "equivalent": "is equivalent to", "undecided": "cannot be told from"}
_OPTIMIZERS = {"sgd": "SGD", "sutskever": "SGD in Sutskever's form", "adamw": "AdamW"}


def experiment(trials: pd.DataFrame) -> str:
    """Say what was trained, on what, and how it was tuned."""
    own = trials[trials["role"] == "candidate"]

    def values(column: str) -> list:
        return sorted(own[column].dropna().unique()) if column in own else []

    def span(column: str) -> str:
        return " to ".join(dict.fromkeys(f"{size:,.0f}" for size in (own[column].min(), own[column].max())))

    text = "The networks have not yet been trained"
    if values("model"):
        width = f" at width {in_words(map(int, values('width')), 'or')}" if values("width") else ""
        optimizers = in_words((_OPTIMIZERS.get(name, name) for name in values("optimizer")), "or")
        epochs = in_words(map(int, values("epochs")), "or")
        models = in_words(values("model"), "or")
        text = f"The model is {models}{width}, trained by {optimizers} for {epochs} epochs"
    text += f", with {span('train_examples')} training, {span('validation_examples')} validation"
    text += f" and {span('test_examples')} test examples."
    if values("init_from"):
        text += (
            f" Each network starts from the weights of {in_words(data_names(values('init_from')).values())}."
        )
    if any(values("label_noise")):
        rates = in_words((f"{100 * rate:g}%" for rate in values("label_noise")), "or")
        text += f" Of the training and validation labels, {rates} are moved evenly to other classes."
    if values("imbalance"):
        ratios = in_words((f"{ratio:g}" for ratio in values("imbalance")), "or")
        text += f" The training and validation classes are thinned to a tail of {ratios} to 1."
    replicates = in_words((_replicates(rows) for _, rows in own.groupby("data", sort=False)), "or")
    return (
        f"{text} In each of {replicates}, each method's step size and strength are tuned on validation data, "
        "and a temperature is fitted there."
    )


def _replicates(trials: pd.DataFrame) -> str:
    kind = "seeds on the data's own test split"
    if trials["overlap"].any():
        kind = "folds of 5-fold partitions" if "fold" in trials and trials["fold"].notna().any() else "splits"
    return f"{trials['replicate'].nunique()} replicates ({kind})"


def verdicts(judged: Judgement, control: str | None = None) -> Iterator[str]:
    """Yield each candidate's verdict across the data sets and on each, against `control` or else all."""
    by_metric = {scores.metric.name: scores for scores in judged.scores}
    for (name, candidate), rows in judged.overall.groupby(["metric", "candidate"], sort=False):
        metric, rows = by_metric[str(name)].metric, _against(control, rows).assign(margin=RELATIVE_MARGIN)
        best = rows.iloc[(metric.sign * rows["difference"]).fillna(-math.inf).argmax()]
        loss = "error" if metric.higher_is_better else metric.title
        evidence = (
            f"its difference from {best['control']} is {_difference(best, RELATIVE)} per cent of their mean "
            f"{loss}, and it is ahead on {best['wins']} of them"
        )
        claim = _claim(rows, best["control"], metric)
        clauses = [evidence, *_sensitivity(best, RELATIVE, "data sets")] if pd.notna(best["low"]) else []
        yield _sentence(f"Over {best['data_sets']} data sets, {candidate} {claim}", clauses)
    for place, scores in places(judged):
        if judged.on(scores).empty:
            yield f"No verdict: every trial on {place} diverged or ran out of memory."
        for candidate, rows in judged.on(scores).groupby("candidate", sort=False):
            rows = _against(control, rows)
            best = rows.iloc[rows["best_control"].argmax()]
            if candidate in scores.fixed:
                candidate = f"{candidate} at {scores.fixed[str(candidate)]}, not tuned,"
            claim = f"{candidate} {_claim(rows, best['control'], scores.metric)}"
            yield _sentence(f"On {place}, {claim}" if place else claim, _evidence(rows, best, scores))


def places(judged: Judgement) -> Iterator[tuple[str, Scores]]:
    """Yield the scores, each with the name of its data set and condition."""
    names = data_names(scores.data for scores in judged.scores)
    return ((place_name(names[scores.data], scores.condition), scores) for scores in judged.scores)


def caveats(judged: Judgement) -> Iterator[str]:
    """Yield each note once, with the places of which it is true."""
    found = defaultdict(list)
    for place, scores in places(judged):
        for note in scores.notes(list(scores.means)):
            found[note].append(f"{place or 'these scores'} in {scores.metric.title}")
    for note, where in found.items():
        yield f"{'Throughout' if len(where) == len(judged.scores) else f'On {in_words(where)}'}: {note}."


def sweep_caveats(table: pd.DataFrame) -> Iterator[str]:
    several = table["data_name"].nunique() > 1
    for name, runs in by_data(table):
        yield from (f"On {name}: {caveat}" if several else caveat for caveat in _grid_caveats(runs))


def _against(control: str | None, verdicts: pd.DataFrame) -> pd.DataFrame:
    return verdicts[verdicts["control"] == control] if control in set(verdicts["control"]) else verdicts


def _sentence(claim: str, clauses: list[str]) -> str:
    return f"{claim}: {'; '.join(clauses)}." if clauses else f"{claim}."


def _claim(verdicts: pd.DataFrame, control: str, metric: Metric) -> str:
    """Say "beats" only of a win over every control, so that their number needs no correction."""
    best = verdicts.set_index("control").loc[control]
    rival = control if len(verdicts) == 1 else f"the best control, {control},"
    unbeaten = verdicts[verdicts["verdict"] != "beats"]["control"]
    if best["verdict"] == "failed":
        return f"failed to train in some replicate, so it has no verdict in {metric.title}"
    if math.isnan(best["low"]):
        claim = f"cannot be judged against {rival}"
    elif _is_cut_short(best):
        claim = f"is {'ahead of' if metric.sign * best['difference'] < 0 else 'behind'} {rival}"
        return f"{claim} in {metric.title}, but a search was cut short"
    elif best["verdict"] != "beats":
        claim = f"{_VERBS[best['verdict']]} {rival}"
    elif not unbeaten.empty:
        claim = f"beats {rival} but not {in_words(unbeaten, 'or')},"
    else:
        claim = f"beats {rival}" if len(verdicts) == 1 else "beats every control"
    return f"{claim} in {metric.title}"


def _is_cut_short(verdict: pd.Series) -> bool:
    """Return whether the interval alone would have decided it."""
    is_clear = verdict["low"] * verdict["high"] > 0 and abs(verdict["difference"]) > 1.001 * verdict["margin"]
    return is_clear and verdict["verdict"] == "undecided"


def _evidence(verdicts: pd.DataFrame, best: pd.Series, scores: Scores) -> list[str]:
    metric, clauses = scores.metric, []
    if not math.isnan(best["difference"]):
        unit = "%" if metric.whole else ""
        ours, theirs = (
            format_score(best[f"{role}_score"], metric) + unit for role in ("candidate", "control")
        )
        clauses.append(
            f"{ours} against {theirs} for {best['control']}, a difference of {_difference(best, metric)}"
        )
    clauses += _sensitivity(best, metric, best["limited_by"])
    said = f"{best['candidate']} at {scores.fixed.get(best['candidate'])}, not tuned"
    clauses += [note for note in best["note"].split("; ") if note and note != said]
    others_ahead = verdicts[(verdicts["verdict"] == "loses") & (verdicts["control"] != best["control"])]
    if not others_ahead.empty:
        clauses.append(
            f"it {'also ' if best['verdict'] == 'loses' else ''}loses to {in_words(others_ahead['control'])}"
        )
    return clauses


def _difference(verdict: pd.Series, metric: Metric) -> str:
    return format_difference(verdict["difference"], verdict["low"], verdict["high"], metric)


def _sensitivity(verdict: pd.Series, metric: Metric, remedy: str) -> Iterator[str]:
    """Say what the margin is where it decides, and what could have been found where nothing was."""
    is_undecided = verdict["verdict"] == "undecided" and not _is_cut_short(verdict)
    if verdict["verdict"] == "equivalent" or (is_undecided and verdict["low"] * verdict["high"] > 0):
        yield f"the margin is {metric.display_scale * verdict['margin']:.2g}"
    if is_undecided and pd.notna(verdict["detectable"]):
        detectable = format_score(verdict["detectable"], metric)
        found = f"a difference of {detectable} would be found four times in five"
        yield f"{found}, and a smaller one needs more {remedy}"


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
