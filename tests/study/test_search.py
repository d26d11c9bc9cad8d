"""The search, on made-up landscapes whose best point is known."""

import math

import numpy as np
import pytest

from mpjax._metrics import METRICS
from mpjax._runs.calls import Call
from mpjax._runs.recipe import Recipe
from mpjax.study.search import Axis, Method
from mpjax.study.tuning import Search, Tuning

CHANCE = 2.3


def search(*, strength=None, widths=(1,), metrics=("nll",), cap=60):
    starts = [Recipe(learning_rate=0.03, dropout=0.1, width=width) for width in widths]
    return tuning(starts, [Axis(strength, is_fraction=True)] if strength else [], metrics, cap)


def tuning(starts, axes, metrics=("nll",), cap=60, **fields):
    method, heading = Method("method", "candidate", starts, axes, **fields), {"seed": 0, "cap": cap}
    return Tuning(Search(method, starts, heading, [METRICS[name] for name in metrics], "abc", CHANCE))


def finish(search, landscape):
    """The settings tried, each with its scores, and the metrics that were cut short."""

    def outcome(settings):
        scores = landscape(settings)
        if scores is None:
            return {"status": "diverged"}
        nll, accuracy = scores if isinstance(scores, tuple) else (scores, 0.5)
        return {
            "status": "finished",
            "validation_nll_temperature": nll,
            "validation_accuracy_temperature": accuracy,
        }

    rows = []
    while search.waiting:
        rows += search.take({key: [outcome(recipe.settings)] for key, recipe in search.waiting.items()})
    return [row["settings"] | row for row in rows], rows[-1]["ends"]["cut_short"]


def least(trials):
    return min(trials, key=lambda trial: trial.get("validation_nll_temperature", math.inf))


def bowl(value, best):
    return 1 - 1 / (1 + math.log2(value / best) ** 2 / 50)


@pytest.mark.parametrize("best", np.geomspace(1e-6, 100, 14))
def test_it_finds_any_step_size_to_a_quarter_rung_and_brackets_it(best):
    trials, cut_short = finish(search(), lambda trial: bowl(trial["learning_rate"], best))
    tried = [trial["learning_rate"] for trial in trials]
    assert abs(math.log2(least(trials)["learning_rate"] / best)) < 0.26 and not cut_short
    assert tried[0] == 0.03 and min(tried) < best / 2 and max(tried) > 2 * best
    assert len(set(tried)) == len(tried)


def test_it_finds_the_strength_and_the_step_size_together():
    def landscape(trial):
        dropout = max(trial["dropout"], 1e-3)
        return bowl(dropout, 0.53) + bowl(trial["learning_rate"], 0.48 * dropout**0.25) / 2

    best = least(finish(search(strength="dropout"), landscape)[0])
    assert (best["dropout"], best["learning_rate"]) == (0.53, pytest.approx(0.41, rel=0.2))


@pytest.mark.parametrize(("sign", "end"), [(1, 0), (-1, 0.99)])
def test_a_strength_stops_only_at_its_natural_ends(sign, end):
    trials, cut_short = finish(
        search(strength="dropout"),
        lambda trial: 1 + sign * trial["dropout"] + bowl(trial["learning_rate"], 0.03),
    )
    assert least(trials)["dropout"] == end and not cut_short


def test_every_listed_option_is_tried_at_the_best_step_size():
    trials, _ = finish(
        search(widths=(1, 2, 3)), lambda trial: bowl(trial["learning_rate"], 0.24) + trial["width"] / 9
    )
    assert {trial["width"] for trial in trials if trial["learning_rate"] == 0.24} == {1, 2, 3}


def test_an_option_that_needs_another_step_size_gets_it():
    def landscape(trial):
        return bowl(trial["learning_rate"], 0.03 * trial["width"]) + (0.2 if trial["width"] == 1 else 0)

    best = least(finish(search(widths=(1, 256)), landscape)[0])
    assert (best["width"], best["learning_rate"]) == (256, 7.68)


def test_it_ends_where_there_is_nothing_to_learn():
    trials, cut_short = finish(search(), lambda trial: CHANCE + bowl(trial["learning_rate"], 0.1) / 100)
    assert len(trials) < 25 and not cut_short


@pytest.mark.parametrize("beyond", ["diverged", "dead", "unmoved"])
def test_it_leaves_a_region_where_nothing_learns(beyond):
    best, rng = 30 if beyond == "unmoved" else 3e-5, np.random.default_rng(0)

    def landscape(trial):
        if abs(math.log2(trial["learning_rate"] / best)) < 3:
            return bowl(trial["learning_rate"], best)
        return None if beyond == "diverged" else CHANCE + rng.normal() / 1000

    assert least(finish(search(), landscape)[0])["learning_rate"] == pytest.approx(best, rel=0.2)


def test_one_unlucky_rung_does_not_stop_it():
    def landscape(trial):
        return 1 if trial["learning_rate"] == 0.06 else bowl(trial["learning_rate"], 0.48)

    assert least(finish(search(), landscape)[0])["learning_rate"] == 0.48


def test_each_metric_is_followed_and_the_cap_names_the_one_it_stopped():
    def landscape(trial):
        return bowl(trial["learning_rate"], 0.03), 1 - bowl(trial["learning_rate"], 120)

    trials, cut_short = finish(search(metrics=("nll", "accuracy")), landscape)
    assert max(trial["learning_rate"] for trial in trials) > 120 and not cut_short
    trials, cut_short = finish(search(metrics=("nll", "accuracy"), cap=10), landscape)
    assert (len(trials), cut_short) == (10, ["accuracy"])


def test_it_stops_halving_a_step_size_where_the_best_is_to_learn_nothing():
    """So it is for a linear model of XOR."""
    trials, cut_short = finish(
        search(metrics=("nll", "accuracy")), lambda trial: CHANCE + trial["learning_rate"]
    )
    assert min(trial["learning_rate"] for trial in trials) > 1e-5 and not cut_short
    stored = tuning([Recipe(learning_rate=0.03)], [], spares_trials=False)  # it must take its old way again
    assert len(finish(stored, lambda trial: CHANCE + trial["learning_rate"])[0]) == 60


def test_a_step_size_that_gains_by_falling_stops_short_of_the_cap():
    trials, cut_short = finish(tuning([Recipe(learning_rate=0.03)], []), lambda x: 0.5 + x["learning_rate"])
    assert min(trial["learning_rate"] for trial in trials) == pytest.approx(0.03 / 2**16) and not cut_short


@pytest.mark.parametrize(
    ("listed", "best", "between"),
    [((2, 4, 8), 0.2, ()), ((2, 4, 8), 4, ()), ((2, 4, 8), 80, ()), ((2, 200), 20, (6.3, 20, 63))],
)
def test_a_ladder_goes_beyond_the_listed_values_and_between_those_that_are_far_apart(listed, best, between):
    starts = [Recipe(learning_rate=0.03, alpha=alpha) for alpha in listed]
    trials, cut_short = finish(
        tuning(starts, [Axis("alpha", listed=listed)]),
        lambda trial: bowl(trial["alpha"], best) + bowl(trial["learning_rate"], 0.03),
    )
    assert least(trials)["alpha"] == best and not cut_short
    assert {trial["alpha"] for trial in trials if 2 <= trial["alpha"] <= listed[-1]} == {*listed, *between}


def test_a_ladder_of_fractions_may_start_at_1():
    """At gamma = 1, GCE is the mean absolute error."""
    starts = [Recipe(learning_rate=0.03, objective=Call("gce").with_options(gamma=x)) for x in (0.5, 1)]
    trials, _ = finish(
        tuning(starts, [Axis("objective", True, "gce", "gamma", listed=(0.5, 1))]),
        lambda trial: 2 - trial["objective"].options["gamma"] + bowl(trial["learning_rate"], 0.03),
    )
    assert least(trials)["setting"] == "gce(gamma=1)"


@pytest.mark.parametrize("cap", [3, 4, 5, 6, 7, 8])
def test_a_low_cap_leaves_neither_the_strength_nor_the_step_size_untried(cap):
    trials, _ = finish(search(strength="dropout", cap=cap), lambda trial: bowl(trial["learning_rate"], 100))
    assert all(len({trial[name] for trial in trials}) > 1 for name in ("dropout", "learning_rate"))
