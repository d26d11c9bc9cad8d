"""From a table of trials or runs to winners, intervals and verdicts. Nothing here reads or writes a file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from mpjax._metrics import METRICS

CONFIDENCE = 0.95
RELATIVE_MARGIN = 0.01
COLUMNS = [
    *("data", "metric", "candidate", "control", "candidate_score", "control_score"),
    *("difference", "low", "high", "margin", "verdict", "replicates", "best_control", "note"),
]

_NEAR_THE_BEST = 1.1  # times the least NLL
_ROUNDING = 1e-9  # so that a difference of exactly one example never exceeds a margin of one


class Interval(NamedTuple):
    """A mean of paired differences, and the ends of its interval, which are NaN for a single pair."""

    mean: float
    low: float
    high: float


def score_column(split: str, metric: str) -> str:
    """Return the column that chooses winners or is judged: the score at the fitted temperature."""
    return f"{split}_{metric}_temperature"


def best_index(trials: Sequence[Mapping[Any, Any]], metric: str) -> int:
    """Return the index of the best validation score. Ties go to the NLL, and then to the least step size.

    A metric that `needs_low_nll` chooses only among the trials that are near the best NLL.
    """

    def loss(trial: Mapping[Any, Any], metric: str) -> float:
        if trial["status"] != "finished":
            return math.inf
        return METRICS[metric].sign * trial[score_column("validation", metric)]

    nlls = [loss(trial, "nll") for trial in trials]
    nll_limit = _NEAR_THE_BEST * min(nlls) if METRICS[metric].needs_low_nll else math.inf
    ranks = [
        (math.inf if nll > nll_limit else loss(trial, metric), nll, trial["learning_rate"])
        for trial, nll in zip(trials, nlls, strict=True)
    ]
    return ranks.index(min(ranks))


def finished(trials: pd.DataFrame) -> pd.DataFrame:
    return trials[trials["status"] == "finished"]


def winners(
    trials: pd.DataFrame, metric: str, by: Sequence[str] = ("data", "replicate", "method")
) -> pd.DataFrame:
    """Return the best finished trial of each group: by default, of each method in each replicate."""
    scores = [score_column("validation", name) for name in ("nll", metric)]
    is_read = trials.columns.isin([*by, "status", "learning_rate", *scores])  # whole rows are slow to convert
    groups = finished(trials.loc[:, is_read]).groupby(list(by), sort=False)
    return trials.loc[sorted(rows.index[best_index(rows.to_dict("records"), metric)] for _, rows in groups)]


def best_settings(runs: pd.DataFrame, readout: str) -> pd.DataFrame:
    """Return the runs of each method's setting with the least mean validation NLL under the readout.

    The mean covers the seeds that all its settings have finished. A lone setting needs no validation data.
    """
    nll = score_column("validation", "nll")  # the column by which `winners` chooses
    done = finished(runs.assign(**{nll: runs.get(f"validation_nll_{readout}", math.nan)}))
    settings = done.groupby("method")["setting"].transform("nunique")
    seed_is_shared = done.groupby(["method", "seed"])["setting"].transform("nunique") == settings
    done = done[seed_is_shared & (done[nll].notna() | (settings == 1))]
    keys = ["method", "setting", "status", "learning_rate"]
    means = done.groupby(keys, sort=False, as_index=False)[nll].mean()
    return runs.merge(winners(means, "nll", by=["method"])[["method", "setting"]])


def winning_scores(trials: pd.DataFrame, split: str, metric: str) -> pd.DataFrame:
    """Return one data set's winners' scores, replicates by methods. It is NaN where no trial finished."""
    column = score_column(split, metric)
    best = winners(trials, metric).reindex(columns=["replicate", "method", column])
    scores = best.pivot(index="replicate", columns="method", values=column)
    return scores.reindex(index=trials["replicate"].unique(), columns=trials["method"].unique())


def paired(differences: ArrayLike, overlap: float = 0.0) -> Interval:
    """Return the mean of J differences and its t-interval, with the variance (1/J + overlap)·s².

    For test splits that are drawn from one data set, `overlap` is n_test/n_rest (Nadeau and Bengio 2003).
    """
    values = np.asarray(differences, float)
    count, mean = len(values), float(values.mean())
    if count < 2:
        return Interval(mean, math.nan, math.nan)
    standard_error = math.sqrt((1 / count + overlap) * values.var(ddof=1))
    half_width = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * standard_error
    return Interval(mean, mean - half_width, mean + half_width)


def decide(difference: Interval, margin: float, metric: str) -> str:
    """Return the verdict on the candidate's score minus a control's."""
    mean, low, high = difference
    margin *= 1 + _ROUNDING
    if (low > 0 or high < 0) and abs(mean) > margin:
        return "beats" if METRICS[metric].sign * mean < 0 else "loses"
    if -margin <= low and high <= margin:
        return "equivalent"
    return "undecided"


def default_margin(control_score: float, metric: str, test_examples: int) -> float:
    """Return 1% of the control's loss, or 1% of its error rate but at least one example."""
    if METRICS[metric].higher_is_better:
        return max(RELATIVE_MARGIN * (1 - control_score), 1 / test_examples)
    return RELATIVE_MARGIN * control_score


def judge(trials: pd.DataFrame, margin: float | None = None) -> pd.DataFrame:
    """Return a verdict for each finished data set, each of its `metrics` and each control."""
    verdicts: list[dict[str, Any]] = []
    for _, rows in trials.groupby("data", sort=False):
        statuses = set(rows["status"])
        if "finished" in statuses and "unfinished" not in statuses:
            for metric in rows["metrics"].iloc[0]:
                verdicts += _judge_controls(rows, metric, margin)
    return pd.DataFrame(verdicts, columns=COLUMNS)


def _judge_controls(trials: pd.DataFrame, metric: str, given_margin: float | None) -> Iterator[dict]:
    first = trials.iloc[0]
    candidate, *controls = trials["method"].unique()
    validation, test = winning_scores(trials, "validation", metric), winning_scores(trials, "test", metric)
    control_losses = METRICS[metric].sign * validation[controls].mean(skipna=False)
    best_control = control_losses.fillna(math.inf).idxmin()
    cut_short = {trial.method for trial in trials.itertuples() if metric in trial.cut_short.split()}
    for control in controls:
        means = test[[candidate, control]].mean(skipna=False)
        difference = paired(test[candidate] - test[control], first["overlap"])
        margin = given_margin
        if margin is None:
            margin = default_margin(means[control], metric, first["test_examples"])
        verdict = decide(difference, margin, metric)
        if (verdict == "beats" and control in cut_short) or (verdict == "loses" and candidate in cut_short):
            verdict = "undecided"  # with more trials, the one that is behind might have caught up

        notes = []
        stopped = [method for method in (candidate, control) if method in cut_short]
        if means.isna().any():
            notes.append(f"every trial of {means.isna().idxmax()} failed in some replicate")
        elif len(test) == 1:
            notes.append("one replicate gives no interval")
        elif stopped:
            notes.append(f"the search of {' and '.join(stopped)} was cut short, by --trials or by memory")
        if pd.notna(first.get("caveat")):
            notes.append(first["caveat"])
        yield (
            {"data": first["data"], "metric": metric, "candidate": candidate, "control": control}
            | {"candidate_score": means[candidate], "control_score": means[control]}
            | {"difference": difference.mean, "low": difference.low, "high": difference.high}
            | {"margin": margin, "verdict": verdict, "replicates": len(test)}
            | {"best_control": control == best_control, "note": "; ".join(notes)}
        )
