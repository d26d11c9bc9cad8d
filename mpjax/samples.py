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
_KEPT = (0.95, 0.8, 0.5, 0.2)


class Bound(NamedTuple):
    """An upper confidence limit on the event's share, and an estimate of the largest share that fits."""

    upper: float
    estimate: float


def bound(event_scores: ArrayLike, population_scores: ArrayLike, *, confidence: float = 0.95) -> Bound:
    """The limit from a score that is higher for what looks like the event.

    The score must not have been fitted or chosen on these examples. Only its order counts, so it may be
    infinite. A poor score, ties and small samples raise the limit, at worst to 1.

    >>> event, population = np.linspace(1, 2, 500), np.linspace(-3, 2, 2000)
    >>> print("at most {:.2f}, about {:.2f}".format(*bound(event, population)))
    at most 0.22, about 0.20
    """
    check_confidence(confidence)
    event = np.sort(_sample(event_scores, "event_scores", "numbers", "biuf"))
    population = _sample(population_scores, "population_scores", "numbers", "biuf")
    m, n = len(event), len(population)
    ranks = sorted({math.ceil(share * m) for share in _KEPT}, reverse=True)
    bounds = []
    for k in ranks:
        count = int(np.count_nonzero(population >= event[-k]))
        upper = _upper_limit(k, m, count, n, level=(1 - confidence) / len(ranks))
        bounds.append(Bound(upper, min(upper, (count / n) / (k / (m + 1)))))
    return min(bounds, key=lambda each: each.upper)


def bound_of_states(
    event_states: ArrayLike, population_states: ArrayLike, *, confidence: float = 0.95
) -> Bound:
    """The limit from integer states, in any order.

    A random half of each sample ranks the states by q/p, and the other half gives the limit.
    The same samples always give the same answer.
    """
    event = _sample(event_states, "event_states", "integers", "biu")
    population = _sample(population_states, "population_states", "integers", "biu")
    both = np.concatenate([np.sort(event), np.sort(population)], dtype=np.int64, casting="unsafe")
    states, codes = np.unique(both, return_inverse=True)
    # Under one seed for all data, sorted samples would always be cut at the same places.
    rng = np.random.default_rng(list(hashlib.sha256(codes.astype("<i8").tobytes()).digest()))
    counts, held_out = [], []
    for sample in np.split(codes, [len(event)]):
        first, second = np.split(rng.permutation(sample), [len(sample) // 2])
        counts.append(np.bincount(first, minlength=len(states)))
        held_out.append(second)
    ranks = stats.rankdata((counts[0] + 0.5) / (counts[1] + 0.5), method="dense")
    # Ties are broken at random, so that a threshold can fall within a state.
    return bound(*(ranks[part] + rng.random(len(part)) for part in held_out), confidence=confidence)


def check_confidence(confidence: float) -> None:
    """Refuse a confidence that is no probability, or so near 1 that rounding would decide the limit."""
    if not 0 < confidence <= 0.999999:
        raise InputError(f"the confidence must be above 0 and at most 0.999999, like 0.95, not {confidence}")


def _upper_limit(k: int, m: int, count: int, n: int, level: float) -> float:
    """The share κ at which P(Binomial(n, κU) ≤ count) = level, for U ~ Beta(k, m + 1 − k); or else 1.

    U is the event's mass above the k-th highest of its m scores.
    """
    # For each number of the event's members among the n, the chance that at most `count` lie above.
    waits = stats.betanbinom.pmf(np.arange(n - count), count + 1, k, m + 1 - k)
    few_above = np.concatenate([np.ones(count + 1), 1 - np.cumsum(waits)])

    def excess(share: float) -> float:
        reach = 10 * math.sqrt(n * share * (1 - share)) + 40  # no mass to speak of lies farther out
        members = np.arange(max(0, int(n * share - reach)), min(n, int(n * share + reach)) + 1)
        return stats.binom.pmf(members, n, share) @ few_above[members] - level

    return 1.0 if excess(1.0) >= 0 else float(optimize.brentq(excess, 0.0, 1.0))


def _sample(values: ArrayLike, name: str, wanted: str, kinds: str) -> np.ndarray:
    sample = np.asarray(values)
    if sample.dtype.name == "bfloat16":
        sample = sample.astype(np.float32)
    if sample.size == 0:
        raise InputError(f"{name} is empty; each sample needs an example")
    if sample.dtype.kind == "f" and np.isnan(sample).any():
        raise InputError(f"{name} holds NaN at index {np.isnan(sample).argmax()}")
    if sample.ndim != 1 or sample.dtype.kind not in kinds:
        raise InputError(f"{name} must be {wanted} of shape (N,), not {sample.dtype} of {sample.shape}")
    return sample
