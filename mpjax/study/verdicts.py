"""From test scores to intervals and verdicts, whoever trained the methods. Nothing here touches a file."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from mpjax._metrics import Metric

CONFIDENCE, POWER = 0.95, 0.8
RELATIVE_MARGIN = 0.01
COLUMNS = [
    *("data", "metric", "candidate", "control", "candidate_score", "control_score"),
    *("difference", "low", "high", "margin", "verdict", "replicates", "best_control", "note"),
    *("condition", "detectable", "limited_by"),
]
OVERALL_COLUMNS = [
    *("metric", "candidate", "control", "difference", "low", "high", "verdict"),
    *("wins", "losses", "data_sets", "detectable"),
]

_FEWEST_FOR_A_MARGIN = 100  # examples, or less data would make a tie easier
_LEAST_DATA_SETS = 3  # for a verdict across them
_PART_IN_TRAINING = 1.5  # An example that one replicate tests trains the others, so its luck counts for more.
_ROUNDING = 1e-9  # so that a difference of exactly one example never exceeds a margin of one


class Scores(NamedTuple):
    """The methods' test scores on one data set, in one condition and one metric."""

    data: str
    condition: str
    metric: Metric
    candidates: list[str]
    means: pd.DataFrame  # replicates by methods; NaN where a method failed to train
    examples: pd.DataFrame | None = None  # each test example's score, indexed by "replicate" and "unit"
    overlap: float = 0.0  # without those: the test examples ÷ the others, or 0 for one fixed test split
    test_examples: float = math.inf  # in a replicate
    validation: pd.DataFrame | None = None  # as `means`. It picks the best control.
    cut_short: Collection[str] = ()  # the methods whose searches were
    fixed: Mapping[str, str] = {}  # by method: the strengths that were not tuned
    caveat: str = ""

    @property
    def controls(self) -> list[str]:
        return [method for method in self.means if method not in self.candidates]

    def loss(self, score: float) -> float:
        """Return the score as a loss or an error rate. Margins and relative differences are its shares.

        An unknown score may be a share of 1 or of 100, so it counts by its distance from the nearest end.
        """
        if self.metric.whole or not self.metric.higher_is_better:
            return abs(self.metric.whole - score)
        return min(abs(end - score) for end in (0, 1, 100))

    def margin(self, control_score: float) -> float:
        """Return the default margin. In a share, it is at least one of the examples that are tested."""
        one_example = self.metric.whole / self.test_examples
        if self.examples is not None:
            sizes = self.examples.groupby(level=["replicate", "unit"]).size()
            one_example = self.metric.whole / max(
                _FEWEST_FOR_A_MARGIN, sizes.groupby(level="unit").max().sum()
            )
        return max(RELATIVE_MARGIN * self.loss(control_score), one_example)

    def notes(self, methods: Collection[str]) -> list[str]:
        """Return what a reader must know of these methods' scores."""
        notes = [f"{x} failed to train in some replicate" for x in methods if self.means[x].isna().any()]
        notes += [
            f"the search of {x} was cut short, by --trials or by memory"
            for x in methods
            if x in self.cut_short
        ]
        notes += [f"{x} at {self.fixed[x]}, not tuned" for x in methods if x in self.fixed]
        if len(self.means) == 1:
            notes.append("one replicate gives no interval")
        elif self.examples is not None and self.examples.index.unique("unit").size == 1:
            notes.append("one group gives no interval")
        elif self.examples is None and not self.overlap:
            notes.append("the interval speaks of this one test split only")
        return [*notes, self.caveat] if self.caveat else notes


class Judgement(NamedTuple):
    scores: list[Scores]
    verdicts: pd.DataFrame  # a row for each of the scores, each candidate and each control
    overall: pd.DataFrame  # across data sets
    margin: float | None = None

    def on(self, scores: Scores) -> pd.DataFrame:
        """Return the verdicts on these scores."""
        keys = self.verdicts[["data", "condition", "metric"]]
        return self.verdicts[(keys == [scores.data, scores.condition, scores.metric.name]).all(axis=1)]


class Interval(NamedTuple):
    """A mean difference, with the variance of that mean. A single replicate gives NaN."""

    mean: float
    variance: float = math.nan
    degrees_of_freedom: float = 1
    limited_by: str = ""  # more of these would narrow it most

    @property
    def ends(self) -> tuple[float, float]:
        half_width = self._quantile((1 + CONFIDENCE) / 2)
        return self.mean - half_width, self.mean + half_width

    def detectable(self, margin: float) -> float:
        """Return the true difference that would get a verdict with the probability `POWER`."""
        return max(self._quantile((1 + CONFIDENCE) / 2), margin) + self._quantile(POWER)

    def _quantile(self, level: float) -> float:
        return float(stdtrit(self.degrees_of_freedom, level)) * math.sqrt(self.variance)


def paired(differences: ArrayLike, overlap: float = 0.0) -> Interval:
    """Return the t-interval of J differences, with the variance (1/J + overlap)·s².

    For test splits that are drawn from one data set, `overlap` is n_test/n_rest (Nadeau and Bengio 2003).
    """
    values = np.asarray(differences, float)
    count, mean = len(values), float(values.mean())
    if count < 2:
        return Interval(mean)
    limited_by = "replicates" if 1 / count > overlap else "test examples"
    return Interval(mean, (1 / count + overlap) * values.var(ddof=1), count - 1, limited_by)


def over_examples(means: pd.Series, examples: pd.Series) -> Interval:
    """Return the interval that counts the luck of the test examples and that of the fits apart.

    `means` are the replicates' differences, and `examples` each test example's, by replicate and unit.
    """
    count, mean = len(means), float(means.mean(skipna=False))
    replicates, units = (examples.index.get_level_values(name) for name in ("replicate", "unit"))
    if count < 2 or units.nunique() < 2 or math.isnan(mean):
        return Interval(mean)
    by_replicate = examples.groupby(replicates)
    sizes, deviations = by_replicate.transform("size"), examples - by_replicate.transform("mean")

    # The mean is a sum of the units' independent parts, however many replicates test each.
    from_the_mean = deviations + (means[replicates].to_numpy() - mean)
    parts = (from_the_mean / (sizes * count)).groupby(units).sum()
    of_examples = _PART_IN_TRAINING * len(parts) * parts.var()

    # Replicates differ by their fits, and by their test examples so far as they do not share them.
    parts_of_replicates = (deviations / sizes).groupby([replicates, units]).sum()
    within = np.square(parts_of_replicates).sum() / count
    times_tested = parts_of_replicates.groupby(level="unit").size()
    shared = np.average(times_tested - 1, weights=times_tested) / (count - 1)
    of_fits = max(means.var() - (1 - shared) * within, 0) / count

    variance = of_examples + of_fits
    spread = of_examples**2 / (len(parts) - 1) + of_fits**2 / (count - 1)  # Satterthwaite's
    limited_by = "replicates" if of_fits > of_examples else "test examples"
    return Interval(mean, variance, variance**2 / spread if spread else 1, limited_by)


def decide(difference: Interval, margin: float, metric: Metric) -> str:
    """Return the verdict on the candidate's score minus a control's."""
    low, high = difference.ends
    margin *= 1 + _ROUNDING
    if (low > 0 or high < 0) and abs(difference.mean) > margin:
        return "beats" if metric.sign * difference.mean < 0 else "loses"
    if -margin <= low and high <= margin:
        return "equivalent"
    return "undecided"


def judge(all_scores: list[Scores], margin: float | None = None) -> Judgement:
    """Return each candidate's verdicts against each control."""
    all_scores = list(map(_with_decimals, all_scores))
    verdicts = [verdict for scores in all_scores for verdict in _verdicts(scores, margin)]
    overall = pd.DataFrame(list(_overall(all_scores)), columns=OVERALL_COLUMNS)
    return Judgement(all_scores, pd.DataFrame(verdicts, columns=COLUMNS), overall, margin)


def _with_decimals(scores: Scores) -> Scores:
    """Show at least two digits of the best score."""
    least = scores.means.mean().abs().min()
    if scores.metric.whole or not 1e-12 < least < 0.01:
        return scores
    return scores._replace(metric=scores.metric._replace(decimals=1 - math.floor(math.log10(least))))


def _verdicts(scores: Scores, given_margin: float | None) -> Iterator[dict[str, Any]]:
    metric, means = scores.metric, scores.means.mean(skipna=False)
    choosing = scores.means if scores.validation is None else scores.validation
    best_control = (metric.sign * choosing[scores.controls].mean(skipna=False)).fillna(math.inf).idxmin()
    for candidate, control in itertools.product(scores.candidates, scores.controls):
        difference = _difference(scores, candidate, control)
        margin = scores.margin(means[control]) if given_margin is None else given_margin
        yield (
            {"data": scores.data, "condition": scores.condition, "metric": metric.name}
            | _verdict(difference, margin, [scores], candidate, control)
            | {"candidate_score": means[candidate], "control_score": means[control], "margin": margin}
            | {"replicates": len(scores.means), "best_control": control == best_control}
            | {"note": "; ".join(scores.notes([candidate, control])), "limited_by": difference.limited_by}
        )


def _overall(all_scores: list[Scores]) -> Iterator[dict[str, Any]]:
    """Yield a t-interval over the data sets' relative differences, each averaged over its conditions."""
    found: dict[tuple[str, str, str], list[Scores]] = {}
    for scores in all_scores:
        for candidate, control in itertools.product(scores.candidates, scores.controls):
            found.setdefault((scores.metric.name, candidate, control), []).append(scores)
    for (name, candidate, control), judged in found.items():
        relative = pd.DataFrame([_relative(each, candidate, control) for each in judged])
        by_data = relative.groupby([each.data for each in judged]).agg(lambda x: x.mean(skipna=False))
        if len(by_data) >= _LEAST_DATA_SETS:
            losses, across = judged[0].metric.sign * by_data["mean"], paired(by_data["mean"])
            # A few data sets may agree by chance, more closely than each one's own error allows.
            least = np.square(by_data["error"]).sum() / len(by_data) ** 2
            across = across._replace(variance=max(across.variance, least))
            counts = {"wins": (losses < 0).sum(), "losses": (losses > 0).sum(), "data_sets": len(by_data)}
            yield {"metric": name} | _verdict(across, RELATIVE_MARGIN, judged, candidate, control) | counts


def _difference(scores: Scores, candidate: str, control: str) -> Interval:
    differences = scores.means[candidate] - scores.means[control]
    if scores.examples is None:
        return paired(differences, scores.overlap)
    return over_examples(differences, scores.examples[candidate] - scores.examples[control])


def _relative(scores: Scores, candidate: str, control: str) -> dict[str, float]:
    """Return the difference as a share of the two losses' mean, since either alone would favour one side.

    Its standard error is 0 unless the examples give one.
    """
    size = np.mean([scores.loss(scores.means[method].mean()) for method in (candidate, control)]) or 1
    difference = _difference(scores, candidate, control)
    variance = 0 if scores.examples is None else difference.variance
    return {"mean": difference.mean / size, "error": math.sqrt(variance) / size}


def _verdict(difference: Interval, margin: float, judged: list[Scores], candidate: str, control: str) -> dict:
    verdict = decide(difference, margin, judged[0].metric)
    behind = {"beats": control, "loses": candidate}.get(verdict)
    if any(scores.means[candidate].isna().any() for scores in judged):
        verdict = "failed"
    elif any(behind in scores.cut_short for scores in judged):
        verdict = "undecided"  # with more trials, it might have caught up
    low, high = difference.ends
    found = {
        "candidate": candidate,
        "control": control,
        "difference": difference.mean,
        "low": low,
        "high": high,
    }
    return found | {"verdict": verdict, "detectable": difference.detectable(margin)}
