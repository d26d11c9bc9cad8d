"""One comparison that trains its trials, and what can be done with its folder. All share its programs."""

import contextlib
import functools
import io
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import pytest

from mpjax import data
from mpjax._metrics import METRICS, Metric
from mpjax.cli import main
from mpjax.study import compare, grid
from mpjax.study.controls import CONTROLS, Control
from mpjax.study.methods import design
from mpjax.study.reports.gallery import Gallery
from mpjax.study.search import Point
from mpjax.training import Config, load_run
from mpjax.training.problem import Problems
from mpjax.training.resolve import complete, draft, resolve
from mpjax.training.trials import Runner, Trial
from tests import tiny
from tests.study.made_up import MadeUp, by_alpha, read_tables
from tests.training import own

pytestmark = pytest.mark.slow

DATA, OBJECTIVE = "a b.npz", f"{own.__file__}:poly(epsilon=2)"
SETTINGS = {"model": "mlp(depth=1)", "width": 16, "epochs": 2, "train_size": 64, "augment": True}
OPTIONS = {"controls": "dropout", "confirm": 2, "trials": 2}


class WithoutWinners(Runner):
    def keep(self, winner):
        pass


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The study's folder, which lies beside its data in the working directory."""
    with contextlib.chdir(tmp_path_factory.mktemp("real")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gallery, "save", Mock())
        tiny.write_data(DATA)
        flags = tiny.flags(**SETTINGS, **OPTIONS, metric="brier", out="study")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main(["compare", *flags, "--objective", OBJECTIVE, "--data", DATA]) == 0
        Path("printed.txt").write_text(printed.getvalue(), encoding="utf-8")
        yield Path("study")


def compare_again(out, data=DATA, **options):
    configs = grid(**SETTINGS, objective=OBJECTIVE, data=data)
    return read_tables(compare(configs, out, runner=WithoutWinners, **OPTIONS | options))


def winners(study, replicate):
    results, _ = read_tables(study)
    best = results.sort_values("validation_brier_temperature").drop_duplicates(["replicate", "method"])
    return list(best[best["replicate"] == replicate].itertuples())


def test_it_prints_its_cost_and_its_verdict(study):
    cost, *_, verdict = Path("printed.txt").read_text(encoding="utf-8").splitlines()
    assert "at most 8" in cost and "poly" in verdict and "dropout" in verdict
    assert read_tables(study)[1][["data", "metric"]].to_numpy().tolist() == [[DATA, "brier"]]


def test_the_command_of_a_winner_gives_its_scores(study, tmp_path):
    candidate, control = winners(study, replicate=1)
    for winner in (candidate, control):
        assert main([*shlex.split(winner.command)[1:], "--out", str(tmp_path / winner.trial)]) == 0
        summary = load_run(tmp_path / winner.trial).summary["readouts"]["temperature"]["test"]
        assert summary["nll"] == pytest.approx(winner.test_nll_temperature, rel=1e-6)


def test_the_first_replicates_winners_are_kept_as_runs(study):
    candidate, control = winners(study, replicate=0)
    for winner in (candidate, control):
        assert load_run(study / winner.folder).summary["test"]["nll"] == pytest.approx(winner.test_nll_paper)


def test_a_new_metric_needs_one_line_even_in_a_study_that_began_without_it(study, tmp_path, monkeypatch):
    def error_rate(logits, labels):
        return float(np.mean(logits.argmax(-1) != labels))

    copy = shutil.copytree(study, tmp_path / "study")
    _, by_accuracy = compare_again(copy, metrics="accuracy", trials=1)
    monkeypatch.setitem(METRICS, "error", Metric("error", "error rate", error_rate))
    _, by_error = compare_again(copy, metrics="error", trials=1)
    assert by_error["candidate_score"].item() == pytest.approx(1 - by_accuracy["candidate_score"].item())
    assert by_error["difference"].item() == pytest.approx(-by_accuracy["difference"].item())


def test_test_labels_choose_nothing(study, tmp_path):
    with np.load(DATA) as arrays:
        np.savez(tmp_path / "other.npz", **dict(arrays) | {"y_test": np.roll(arrays["y_test"], 1)})
    results, _ = read_tables(study)
    other, _ = compare_again(tmp_path / "study", str(tmp_path / "other.npz"), metrics="brier")
    chosen = "^(learning_rate|temperature|validation_)"
    pd.testing.assert_frame_equal(other.filter(regex=chosen), results.filter(regex=chosen))
    assert (other["test_nll_temperature"] != results["test_nll_temperature"]).all()


def z_penalty(logits, labels, weight=0.1):
    return own.poly(logits, labels) + weight * logits[:, 0]


def branching(logits, labels, weight=0.1):
    return z_penalty(logits, labels, weight if weight > 0 else 0)


@pytest.mark.parametrize("loss", [z_penalty, branching])
def test_each_strength_of_a_searched_function_is_the_one_that_trains(loss, tmp_path, monkeypatch):
    monkeypatch.setitem(CONTROLS, "mine", Control("objective", start=loss))
    _, method = design([draft(Config(**SETTINGS))], ["mine"], print)
    problem = Problems(data.from_arrays(*tiny.stripes(132))).new(method.starts[0])
    method = method._replace(starts=[complete(method.starts[0], problem)])
    trials = [Trial("", method.recipe(Point(0, (rung,))), problem, tmp_path / "none") for rung in (0, 2)]
    typed = resolve(Config(**SETTINGS, objective=functools.partial(loss, weight=1)), problem)
    first, stronger, alone = (
        row["test_nll_paper"] for row in Runner().run([*trials, trials[0]._replace(recipe=typed)])
    )
    assert stronger == pytest.approx(alone, rel=1e-5) and stronger != pytest.approx(first, rel=1e-4)


def fussy(logits, labels, epsilon=1.0):
    if epsilon > 5:
        raise ValueError("epsilon is at most 5")
    return own.poly(logits, labels, epsilon)


def test_a_value_that_the_ladder_made_up_may_be_refused_but_not_one_that_was_listed(tmp_path):
    class Picky(MadeUp):
        """The more epsilon, the better. Only the trials that `fussy` refuses reach the real runner."""

        def run(self, trials, **_):
            for trial in trials:
                is_refused = trial.recipe.objective.options.get("epsilon", 0) > 5
                yield from (Runner() if is_refused else super()).run([trial])

    def compare_at(*values):
        runner = Picky(lambda trial: by_alpha(trial) / trial.recipe.objective.options.get("epsilon", 1))
        objectives = [functools.partial(fussy, epsilon=value) for value in values]
        return runner.compare(tmp_path, {"objective": objectives}, trials=None, confirm=1, metrics="nll")[0]

    with patch.object(Gallery, "save"):
        results = compare_at(1, 2)
    refused = results.query("status == 'diverged'")
    assert set(refused["setting"]) == {"fussy(epsilon=6.3)"} and "at most 5" in refused["note"].iloc[0]
    assert results.dropna(subset="winner")["setting"].iloc[0] == "fussy(epsilon=2)"
    with pytest.raises(ValueError, match="epsilon is at most 5"):
        compare_at(2, 6)
