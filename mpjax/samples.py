"""Theorem 1 from samples: at most what share of a population belongs to an event?

Frequencies put into min p/q give too low a number. These limits hold at their confidence for every
distribution and sample size, if both samples are independent draws and the event's is drawn like the
event's members in the population. They are statistics on NumPy arrays, and cannot be traced.
"""

import hashlib
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

from mpjax.errors import InputError

# The thresholds leave these shares of the event's scores above them. Each one costs some confidence.
_SHARES_ABOVE = (0.95, 0.8, 0.5, 0.2)


class Bound(NamedTuple):
    """An upper confidence limit on the event's share, and an estimate of the largest share that fits."""

    upper: float
    estimate: float


def bound(event_scores: ArrayLike, population_scores: ArrayLike, *, confidence: float = 0.95) -> Bound:
    """Return the limit from a score that is higher for examples that look like the event.

    The score must not have been fitted or chosen on these examples. Only its order counts, so it may be
    infinite. A poor score, ties and small samples raise the limit, at worst to 1.

    >>> event, population = np.linspace(1, 2, 500), np.linspace(-3, 2, 2000)
    >>> print("at most {:.2f}, about {:.2f}".format(*bound(event, population)))
    at most 0.22, about 0.20
    """
    check_confidence(confidence)
    event = np.sort(_check_sample(event_scores, "event_scores", integers=False))
    population = _check_sample(population_scores, "population_scores", integers=False)
    m, n = len(event), len(population)
    ranks = sorted({math.ceil(share * m) for share in _SHARES_ABOVE}, reverse=True)
    bounds = []
    for k in ranks:
        threshold = event[-k]
        count = int(np.count_nonzero(population >= threshold))
        upper = _upper_limit(k, m, count, n, level=(1 - confidence) / len(ranks))
        estimate = (count / n) / (k / (m + 1))  # the population's mass above the threshold over the event's
        bounds.append(Bound(upper, min(upper, estimate)))
    return min(bounds, key=lambda bound: bound.upper)


def bound_of_states(
    event_states: ArrayLike, population_states: ArrayLike, *, confidence: float = 0.95
) -> Bound:
    """Return the limit from samples of integer states, whose numbering need not mean anything.

    A random half of each sample ranks the states by q/p, and the other half gives the limit.
    The same samples always give the same answer.
    """
    event = _check_sample(event_states, "event_states", integers=True)
    population = _check_sample(population_states, "population_states", integers=True)
    both = np.concatenate([np.sort(event), np.sort(population)], dtype=np.int64, casting="unsafe")
    states, codes = np.unique(both, return_inverse=True)
    # The seed comes from the data: under a fixed one, sorted samples would always be cut at the same places.
    rng = np.random.default_rng(list(hashlib.sha256(codes.astype("<i8").tobytes()).digest()))

    def count_half(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the counts of the states in a random half of the sample, and the other half."""
        counted, held_out = np.split(rng.permutation(sample), [len(sample) // 2])
        return np.bincount(counted, minlength=len(states)), held_out

    event_counts, event_held_out = count_half(codes[: len(event)])
    population_counts, population_held_out = count_half(codes[len(event) :])
    ranks = stats.rankdata((event_counts + 0.5) / (population_counts + 0.5), method="dense")
    # Ties are broken at random, so that a threshold can fall within a state.
    event_scores = ranks[event_held_out] + rng.random(len(event_held_out))
    population_scores = ranks[population_held_out] + rng.random(len(population_held_out))
    return bound(event_scores, population_scores, confidence=confidence)


def check_confidence(confidence: float) -> None:
    """Refuse a confidence that is no probability, or so near 1 that rounding would decide the limit."""
    if not 0 < confidence <= 0.999999:
        raise InputError(f"the confidence must be above 0 and at most 0.999999, like 0.95, not {confidence}")


def _upper_limit(k: int, m: int, count: int, n: int, level: float) -> float:
    """Return the share κ at which P(Binomial(n, κU) ≤ count) = level, or 1 if there is none.

    U ~ Beta(k, m + 1 − k) is the event's mass above the k-th highest of its m scores.
    """
    # Indexed by the number of the event's members among the n: the chance that at most `count` lie above.
    chance_of_more = np.cumsum(stats.betanbinom.pmf(np.arange(n - count), count + 1, k, m + 1 - k))
    chance_of_at_most = np.concatenate([np.ones(count + 1), 1 - chance_of_more])

    def p_value_minus_level(share: float) -> float:
        radius = 10 * math.sqrt(n * share * (1 - share)) + 40  # the mass farther from the mean is negligible
        members = np.arange(max(0, int(n * share - radius)), min(n, int(n * share + radius)) + 1)
        return stats.binom.pmf(members, n, share) @ chance_of_at_most[members] - level

    if p_value_minus_level(1.0) >= 0:
        return 1.0
    return float(optimize.brentq(p_value_minus_level, 0.0, 1.0))


def _check_sample(values: ArrayLike, name: str, *, integers: bool) -> np.ndarray:
    sample = np.asarray(values)
    if sample.dtype.name == "bfloat16":
        sample = sample.astype(np.float32)
    if sample.size == 0:
        raise InputError(f"{name} is empty; each sample needs an example")
    if sample.dtype.kind == "f" and np.isnan(sample).any():
        raise InputError(f"{name} holds NaN at index {np.isnan(sample).argmax()}")
    kinds, wanted = ("biu", "integers") if integers else ("biuf", "numbers")
    if sample.ndim != 1 or sample.dtype.kind not in kinds:
        raise InputError(f"{name} must be {wanted} of shape (N,), not {sample.dtype} of {sample.shape}")
    return sample
