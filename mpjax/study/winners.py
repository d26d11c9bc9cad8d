"""Which of a method's trials or settings is its best. Only validation scores are read."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mpjax._metrics import NLL, Metric

_NEAR_THE_BEST = 1.1  # times the least NLL


def best_index(trials: Sequence[Mapping[Any, Any]], metric: Metric) -> int:
    """Return the index of the best validation score. Ties go to the NLL, and then to the least step size.

    A metric that `needs_low_nll` chooses only among the trials that are near the best NLL.
    """

    def loss(trial: Mapping[Any, Any], metric: Metric) -> float:
        return metric.sign * trial[metric.column("validation")] if trial["status"] == "finished" else math.inf

    nlls = [loss(trial, NLL) for trial in trials]
    nll_limit = _NEAR_THE_BEST * min(nlls) if metric.needs_low_nll else math.inf
    ranks = [
        (math.inf if nll > nll_limit else loss(trial, metric), nll, trial["learning_rate"])
        for trial, nll in zip(trials, nlls, strict=True)
    ]
    return ranks.index(min(ranks))


def finished(trials: pd.DataFrame) -> pd.DataFrame:
    return trials[trials["status"] == "finished"]


def winners(
    trials: pd.DataFrame, metric: Metric, by: Sequence[str] = ("replicate", "method")
) -> pd.DataFrame:
    """Return the best finished trial of each group: by default, of each method in each replicate."""
    scores = [each.column("validation") for each in (NLL, metric)]
    is_read = trials.columns.isin([*by, "status", "learning_rate", *scores])  # whole rows are slow to convert
    groups: dict[tuple, dict] = defaultdict(dict)
    for index, trial in finished(trials.loc[:, is_read]).to_dict("index").items():
        groups[tuple(trial[name] for name in by)][index] = trial
    return trials.loc[sorted(list(own)[best_index(list(own.values()), metric)] for own in groups.values())]


def best_settings(runs: pd.DataFrame, metric: Metric, readout: str) -> pd.DataFrame:
    """Return the runs of each method's setting with the best mean validation score under the readout.

    The mean covers the seeds that all its settings have finished. A lone setting needs no validation data.
    """
    columns = {
        x.column("validation"): runs.get(x.column("validation", readout), math.nan) for x in (NLL, metric)
    }
    done = finished(runs.assign(**columns))
    settings = done.groupby("method")["setting"].transform("nunique")
    seed_is_shared = done.groupby(["method", "seed"])["setting"].transform("nunique") == settings
    done = done[seed_is_shared & (done[metric.column("validation")].notna() | (settings == 1))]
    keys = ["method", "setting", "status", "learning_rate"]
    means = done.groupby(keys, sort=False, as_index=False)[list(columns)].mean()
    return runs.merge(winners(means, metric, by=["method"])[["method", "setting"]])
