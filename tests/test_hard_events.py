"""Events, set objectives and R_α go through the checks of `test_hard_inputs`, derivatives included.

A coupling's three objectives are checked as one function. They and `complement` differentiate `acceptance`.
"""

import functools

import jax.numpy as jnp
import numpy as np
import pytest

from mpjax import events, renyi, sets
from tests import reference, reference_events
from tests import test_hard_inputs as hard

pytestmark = pytest.mark.slow


def set_objectives(coupling, **inputs):
    objectives = (sets.union, sets.symmetric_difference, sets.jaccard)
    return jnp.stack([objective(**inputs, coupling=coupling) for objective in objectives], axis=-1)


FUNCTIONS = {
    "log_renyi_probability": renyi.log_renyi_probability,
    "log_renyi_intersection": renyi.log_renyi_intersection,
    "complement": events.complement,
    "coarsen": functools.partial(events.coarsen, groups=[2, 0, 2], num_groups=3),
    "independent": functools.partial(set_objectives, "independent"),
    "nested": functools.partial(set_objectives, "nested"),
}
WITH_ALPHA = [name for name in FUNCTIONS if name != "coarsen"]
# At α = ∞ these rows put a kink of the nested minimum on a kink of the bound, where no derivative is right.
DOUBLE_KINKS = [("nested", "a tie of two"), ("nested", "a tie of three")]


@pytest.fixture(autouse=True)
def extend_the_checks(monkeypatch):
    monkeypatch.setattr(hard, "function", FUNCTIONS.get)
    for name in FUNCTIONS:
        monkeypatch.setattr(reference, name, getattr(reference_events, name), raising=False)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_hard_rows_match_the_reference(name):
    for note, case in hard.ROWS.items():
        # At a tiny α, the derivative in α is a difference of terms of size 1/α or more, and is rounding.
        if case["alpha"] > 1e-3 and (name, note) not in DOUBLE_KINKS:
            hard.assert_matches_reference(name, case, note)
            continue
        got, expected = hard.probe(name, case), reference.value(name, hard.arguments(name, case))
        np.testing.assert_allclose(got["value"], expected, rtol=1e-5, atol=1e-6, err_msg=note)
        assert all(np.isfinite(gradient).all() for gradient in got["gradient"].values()), note


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nan_and_infinite_logits_are_never_hidden(name):
    hard.test_nan_and_infinite_logits_are_never_hidden(name)


@pytest.mark.parametrize("name", WITH_ALPHA)
def test_bad_alpha_raises_when_concrete_and_is_nan_when_traced(name):
    hard.test_bad_alpha_raises_when_concrete_and_is_nan_when_traced(name)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_empty_half_precision_batch_is_widened(name):
    hard.test_an_empty_half_precision_batch_is_widened_at_once_even_under_strict_promotion(name)


@pytest.mark.parametrize("name", WITH_ALPHA)
def test_a_distribution_of_the_wrong_length_is_named(name):
    hard.test_a_distribution_of_the_wrong_length_is_named_with_both_shapes(name)


def test_one_class_compiles_once_for_five_alphas(caplog):
    hard.test_one_class_as_lists_compiles_once_for_five_alphas("log_renyi_probability", caplog)


def test_renyi_below_alpha_one_takes_the_limit_at_a_zero_of_the_prior():
    for prior in [(-np.inf, 0, 1), (-np.inf, -np.inf, 0)]:
        for logits in [(0.5, -1, 2), (0, -np.inf, -np.inf)]:
            for alpha in (0.25, 0.75):
                for name in ("log_renyi_probability", "log_renyi_intersection"):
                    hard.assert_matches_reference(name, hard.row(logits, alpha=alpha, prior=prior))
