"""The search, on made-up landscapes whose best point is known."""

import math

import numpy as np
import pytest

from mpjax._runs.recipe import Recipe
from mpjax.study.search import Axis, Method
from mpjax.study.tuning import Search, Tuning

CHANCE = 2.3


def search(*, strength=None, widths=(1,), metrics=("nll",), cap=60):
    starts = [Recipe(learning_rate=0.03, dropout=0.1, width=width) for width in widths]
    method = Method("method", starts, [Axis(strength, is_fraction=True)] if strength else [])
    return Tuning(Search(method, starts, {"seed": 0, "metrics": metrics, "cap": cap}, "abc", CHANCE))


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
        rows += search.take({key: outcome(recipe.settings) for key, recipe in search.waiting.items()})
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
