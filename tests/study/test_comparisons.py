import numpy as np
import pytest
from scipy import stats

from mpjax.study.comparisons import choose, mean_difference, pair, winners
from mpjax.study.results import load
from tests.study.synthetic import write_run


def settings_of(study):
    return [setting for group in load(study).groups for setting in group.settings]


def test_the_interval_of_a_worked_example():
    # The standard error is 1/√3, and Student's t at two degrees of freedom is 4.3027.
    mean, interval = mean_difference(np.array([1.0, 2.0, 3.0]))
    assert (mean, *interval) == pytest.approx((2, -0.4841, 4.4841), abs=1e-4)
    assert mean_difference(np.array([3.0])) == (3, None)


def test_differences_are_paired_by_seed_as_in_scipy(tmp_path):
    ours, theirs = np.random.default_rng(0).uniform(size=(2, 6, 2))
    for seed in range(5):
        write_run(tmp_path / f"a{seed}", seed=seed, accuracy=theirs[seed, 0], fitted_nll=theirs[seed, 1])
    for seed in range(1, 6):
        write_run(tmp_path / f"b{9 - seed}", seed=seed, alpha=2.0, accuracy=ours[seed, 0], nll=ours[seed, 1])
    control, method = settings_of(tmp_path)
    paired = pair(method, control, "paper", "temperature")
    assert list(paired.method.finished) == list(paired.control.finished) == [1, 2, 3, 4]
    expected = stats.ttest_rel(ours[1:5], theirs[1:5]).confidence_interval(0.95)
    np.testing.assert_allclose([paired.accuracy.interval, paired.nll.interval], np.transpose(expected))
    assert pair(method.on_seeds([5]), control, "paper", "paper") is None


@pytest.mark.parametrize("test_nlls", [(0.1, 9.0), (9.0, 0.1)])
def test_the_choice_follows_validation_under_the_readout_and_never_test(tmp_path, test_nlls):
    for rate, validation, fitted, test in zip((0.01, 0.1), (1.0, 2.0), (0.9, 0.5), test_nlls, strict=True):
        figures = {"nll": test, "fitted_nll": test, "accuracy": 1 - test / 10}
        figures |= {"validation_nll": validation, "fitted_validation_nll": fitted}
        write_run(tmp_path / str(rate), learning_rate=rate, **figures)
    (group,) = load(tmp_path).groups
    assert winners(group, "paper")["cross-entropy"].setting.values["learning_rate"] == 0.01
    assert winners(group, "temperature")["cross-entropy"].setting.values["learning_rate"] == 0.1


def test_extra_seeds_give_no_advantage(tmp_path):
    write_run(tmp_path / "a0", alpha=2.0, validation_nll=1.0)
    write_run(tmp_path / "b0", alpha=4.0, validation_nll=1.1)
    write_run(tmp_path / "b1", alpha=4.0, validation_nll=0.1, seed=1)
    write_run(tmp_path / "c0", alpha=8.0, stop_after=1, diverged=True)
    best, seeds, candidates = choose(settings_of(tmp_path), "paper")
    assert (best.label, seeds, candidates) == ("α = 2", [0], 2)


@pytest.mark.parametrize(("seed", "validated"), [(1, True), (0, False)])
def test_nothing_is_chosen_without_a_shared_seed_or_validation_data(tmp_path, seed, validated):
    write_run(tmp_path / "a", alpha=2.0, validated=validated)
    write_run(tmp_path / "b", alpha=4.0, validated=validated, seed=seed)
    settings = settings_of(tmp_path)
    assert choose(settings, "paper") is None and choose([], "paper") is None
    assert choose(settings[:1], "paper").setting.label == "α = 2"


def test_runs_on_different_data_are_never_set_against_each_other(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", fingerprint="other")
    settings = settings_of(tmp_path)
    with pytest.raises(ValueError, match="different data"):
        choose(settings, "paper")
    with pytest.raises(ValueError, match="different data"):
        pair(*settings, "paper", "paper")
