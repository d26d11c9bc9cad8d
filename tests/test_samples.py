"""The limits from samples, against integration, enumeration and simulation."""

import numpy as np
import pytest
from scipy import integrate, stats

from mpjax import samples
from mpjax.errors import InputError


@pytest.mark.parametrize(("k", "m", "count", "n"), [(80, 100, 50, 200), (80, 100, 0, 200), (3, 5, 900, 9000)])
def test_the_limit_solves_its_equation(k, m, count, n):
    upper = samples._upper_limit(k, m, count, n, 0.05)
    chance, _ = integrate.quad(
        lambda u: stats.binom.cdf(count, n, upper * u) * stats.beta.pdf(u, k, m + 1 - k), 0, 1, limit=200
    )
    assert chance == pytest.approx(0.05, abs=1e-6)


@pytest.mark.parametrize(("m", "n"), [(5, 30), (20, 60), (40, 60)])
def test_the_limit_holds_when_the_known_cases_are_members_of_the_population(m, n):
    """Exactly, for a perfect score: `count` is the rank of the k-th known case among the members."""
    members = np.arange(m, n + 1)
    for k in (m // 5, m // 2, m - 1):
        uppers = np.array([samples._upper_limit(k, m, count, n, 0.05) for count in range(n + 1)])
        for share in np.linspace(m / n, 0.99, 12):
            too_few = np.count_nonzero(uppers < share) - 1
            misses = stats.hypergeom.sf(k - 1, members, m, np.clip(too_few, 0, members))
            assert stats.binom.pmf(members, n, share) @ misses <= 0.05


@pytest.mark.parametrize("ties", ["none", "many", "infinite"])
def test_coverage(ties):
    rng, uppers = np.random.default_rng(0), []
    coarsen = {"none": np.array, "many": np.floor, "infinite": lambda x: np.where(x > 1, np.inf, x)}[ties]
    for _ in range(60):
        population = np.where(rng.random(150) < 0.3, rng.uniform(0, 3, 150), -np.inf)
        uppers.append(
            samples.bound(coarsen(rng.uniform(0, 3, 60)), coarsen(population), confidence=0.8).upper
        )
    assert np.mean(np.array(uppers) >= 0.3) >= 0.8
    assert np.mean(uppers) < 0.45


def test_states_find_the_coins_bound_in_any_order():
    event, population = np.repeat([7, -2], [9000, 1000]), np.repeat([7, -2], [5000, 5000])
    found = samples.bound_of_states(event, population)
    assert 0.5 / 0.9 <= found.upper < 0.6
    assert found.estimate == pytest.approx(0.5 / 0.9, abs=0.03)
    assert samples.bound_of_states(event[::-1], np.random.default_rng(0).permutation(population)) == found


def test_rare_states_do_not_lower_the_limit():
    """The samples have one distribution, so B = 1, while the least ratio of frequencies is 0."""
    rng = np.random.default_rng(0)
    uppers = [samples.bound_of_states(*rng.integers(200, size=(2, 400))).upper for _ in range(60)]
    assert np.mean(np.array(uppers) == 1) >= 0.9


def test_no_evidence_gives_a_limit_of_one():
    assert samples.bound([1.0], [0.0]).upper == samples.bound_of_states([1], [0]).upper == 1
    assert samples.bound(np.zeros(500), np.zeros(500)) == (1, 1)


@pytest.mark.parametrize(
    ("function", "event", "confidence", "cause"),
    [
        (samples.bound, [], 0.9, "empty"),
        (samples.bound, [0, np.nan], 0.9, "NaN at index 1"),
        (samples.bound, [[1, 2]], 0.9, "shape"),
        (samples.bound, [1], 95, "confidence"),
        (samples.bound_of_states, [0.5], 0.9, "integers"),
    ],
)
def test_bad_input(function, event, confidence, cause):
    with pytest.raises(InputError, match=cause):
        function(event, [1, 2], confidence=confidence)
