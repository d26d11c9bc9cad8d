"""From a table of trials to winners, intervals and verdicts. Nothing here reads or writes a file."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from mpjax._metrics import METRICS
from mpjax.study import words

CONFIDENCE = 0.95
RELATIVE_MARGIN = 0.01
_NEAR_THE_BEST = 1.1  # times the least NLL
_ROUNDING = 1e-9  # so that a difference of exactly one example never exceeds a margin of one
COLUMNS = [
    *("data", "metric", "candidate", "control", "candidate_score", "control_score"),
    *("difference", "low", "high", "margin", "verdict", "replicates", "best_control", "note"),
]

_PHRASES = {"loses": "loses to", "equivalent": "is equivalent to", "undecided": "cannot be told from"}


class Difference(NamedTuple):
    """A mean of paired differences, and the ends of its interval, which are NaN for a single pair."""

    mean: float
    low: float
    high: float


def column(split: str, metric: str) -> str:
    """The column of the score that chooses and is judged: the one at the fitted temperature."""
    return f"{split}_{metric}_temperature"


def choose(trials: Sequence[Mapping[Any, Any]], metric: str) -> int:
    """The place of the best validation score. Ties go to the NLL, and then to the least step size.

    A network that has learnt nothing is well calibrated, so ECE chooses among those near the best NLL.
    """
    nlls = [
        trial[column("validation", "nll")] if trial["status"] == "finished" else math.inf for trial in trials
    ]
    most_nll = _NEAR_THE_BEST * min(nlls) if metric == "ece" else math.inf

    def rank(index: int) -> tuple[float, ...]:
        trial, score = trials[index], math.inf
        if trial["status"] == "finished" and not nlls[index] > most_nll:
            score = _as_loss(trial[column("validation", metric)], metric)
        return score, nlls[index], trial["learning_rate"]

    return min(range(len(trials)), key=rank)


def best(trials: pd.DataFrame, metric: str, by: list[str]) -> pd.DataFrame:
    """The best finished trial of each group."""
    groups = trials[trials["status"] == "finished"].groupby(by, sort=False)
    return trials.loc[sorted(own.index[choose(own.to_dict("records"), metric)] for _, own in groups)]


def winners(trials: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Each method's best trial in each replicate."""
    return best(trials, metric, ["data", "replicate", "method"])


def paired(differences: ArrayLike, overlap: float = 0.0) -> Difference:
    """The mean of J differences and its t-interval, with the variance (1/J + overlap)·s².

    For test splits that are drawn from one data set, `overlap` is n_test/n_rest (Nadeau and Bengio 2003).
    """
    values = np.asarray(differences, float)
    count, mean = len(values), float(values.mean())
    if count < 2:
        return Difference(mean, math.nan, math.nan)
    error = math.sqrt((1 / count + overlap) * values.var(ddof=1))
    reach = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * error
    return Difference(mean, mean - reach, mean + reach)


def decide(difference: Difference, margin: float, metric: str) -> str:
    """The verdict on the candidate's score minus a control's."""
    mean, low, high = difference
    margin *= 1 + _ROUNDING
    if (low > 0 or high < 0) and abs(mean) > margin:
        return "beats" if _as_loss(mean, metric) < 0 else "loses"
    if -margin <= low and high <= margin:
        return "equivalent"
    return "undecided"


def default_margin(control_score: float, metric: str, test_examples: int) -> float:
    """The least difference that counts: 1% of the control's loss or error rate, and at least one example."""
    if METRICS[metric].higher_is_better:
        return max(RELATIVE_MARGIN * (1 - control_score), 1 / test_examples)
    return RELATIVE_MARGIN * control_score


def judge(
    trials: pd.DataFrame, metrics: Mapping[str, Sequence[str]], margin: float | None = None
) -> pd.DataFrame:
    """A row for each finished data set, metric and control. `metrics` are by data set."""
    rows = []
    for data, own in trials.groupby("data", sort=False):
        statuses = set(own["status"])
        if "finished" in statuses and "unfinished" not in statuses:
            rows += [
                row for metric in metrics[str(data)] for row in _against_each_control(own, metric, margin)
            ]
    return pd.DataFrame(rows, columns=COLUMNS)


def sentences(trials: pd.DataFrame, verdicts: pd.DataFrame, control: str | None = None) -> list[str]:
    """The verdict on each data set and metric, against `control` or else against all the controls."""
    found = []
    for data, name in words.data_names(trials["data"].unique()).items():
        own = verdicts[verdicts["data"] == data]
        if (trials[trials["data"] == data]["status"] == "unfinished").any():
            found.append(f"No verdict: the trials on {name} are unfinished; run the same compare again.")
        elif own.empty:
            found.append(f"No verdict: every trial on {name} diverged or ran out of memory.")
        for _, rows in own.groupby("metric", sort=False):
            found.append(f"On {name}, {_sentence(rows, control)}")
    return found


def _as_loss(score: Any, metric: str) -> Any:
    return -score if METRICS[metric].higher_is_better else score


def _against_each_control(trials: pd.DataFrame, metric: str, margin: float | None) -> list[dict[str, Any]]:
    candidate = trials[trials["role"] == "candidate"]["method"].iloc[0]
    controls = trials[trials["role"] == "control"]["method"].unique()
    chosen = winners(trials, metric)
    validation, test = (
        chosen.pivot(index="replicate", columns="method", values=column(split, metric)).reindex(
            index=trials["replicate"].unique(), columns=[candidate, *controls]
        )
        for split in ("validation", "test")
    )
    best_control = _as_loss(validation[controls].mean(skipna=False), metric).fillna(math.inf).idxmin()
    cut_short = {trial.method for trial in trials.itertuples() if metric in trial.cut_short.split()}
    first, rows = trials.iloc[0], []
    for control in controls:
        scores = test[[candidate, control]].mean(skipna=False)
        difference = paired(test[candidate] - test[control], first["overlap"])
        least = default_margin(scores[control], metric, first["test_examples"]) if margin is None else margin
        verdict, note = decide(difference, least, metric), ""
        loser = {"beats": control, "loses": candidate}.get(verdict)
        if scores.isna().any():
            note = f"every trial of {scores.isna().idxmax()} failed in some replicate"
        elif len(test) == 1:
            note = "one replicate gives no interval"
        elif stopped := " and ".join(name for name in (candidate, control) if name in cut_short):
            note = f"the search of {stopped} was cut short, by --trials or by memory"
            if loser in cut_short:  # with more trials, it might have caught up
                verdict = "undecided"
        if pd.notna(first.get("caveat")):
            note = "; ".join(filter(None, [note, first["caveat"]]))
        rows.append(
            {"data": first["data"], "metric": metric, "candidate": candidate, "control": control}
            | {"candidate_score": scores[candidate], "control_score": scores[control]}
            | {"difference": difference.mean, "low": difference.low, "high": difference.high}
            | {"margin": least, "verdict": verdict, "replicates": len(test)}
            | {"best_control": control == best_control, "note": note}
        )
    return rows


def _sentence(verdicts: pd.DataFrame, control: str | None) -> str:
    """Only a win over every control is claimed, so the controls' number needs no correction."""
    chosen = verdicts["control"] == control
    if chosen.any():
        verdicts = verdicts[chosen]
    row = verdicts.sort_values("best_control").iloc[-1]
    rival = row["control"] if len(verdicts) == 1 else f"the best control, {row['control']},"
    unbeaten = verdicts[verdicts["verdict"] != "beats"]
    if row["verdict"] != "beats":
        claim = f"{_PHRASES[row['verdict']]} {rival}"
    elif not unbeaten.empty:
        claim = f"is ahead of {rival} but not of {' or '.join(unbeaten['control'])},"
    else:
        claim = f"beats {rival}" if len(verdicts) == 1 else "beats every control"
    metric = row["metric"]
    ours, theirs = (words.number(row[score], metric) for score in ("candidate_score", "control_score"))
    unit = "%" if METRICS[metric].higher_is_better else ""
    difference = words.difference(row["difference"], row["low"], row["high"], metric)
    figures = f"{ours}{unit} against {theirs}{unit} for {row['control']}, a difference of {difference}"
    if row["note"]:
        figures = row["note"] if math.isnan(row["difference"]) else f"{figures}; {row['note']}"
    others_ahead = verdicts[(verdicts["verdict"] == "loses") & (verdicts["control"] != row["control"])]
    if not others_ahead.empty:
        figures += f"; it loses to {' and '.join(others_ahead['control'])}"
    return f"{row['candidate']} {claim} in {METRICS[metric].title}: {figures}."
