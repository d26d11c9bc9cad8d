"""`compare`, over a stand-in for `sweep` whose scores are known."""

import numpy as np
import pytest
from scipy import stats

from mpjax._runs import records
from mpjax.errors import InputError
from mpjax.study import compare, figures, grid, overview, report, sweeps
from mpjax.training.config import to_json
from tests.study.synthetic import write_run

CONTROLS = ["cross-entropy", "weight-decay=0.1,0.2,0.3"]


def nll(alpha, seed):
    """On test data α = 2 is the best, and the tuning seed flatters every α."""
    return 1 + alpha / 10 + np.sin(alpha * seed) / 100 - (alpha > 1 and seed == 0)


@pytest.fixture
def trained(monkeypatch):
    """The runs made, in order. α = 4 validates best; α from 50 diverges, and from 500 lacks memory."""
    made = []

    def sweep(configs, out, dataset, shard, verbose):
        for config, folder in sweeps.locate(configs[shard[0] :: shard[1]], out).items():
            if not folder.exists():
                made.append(config)
                validation = abs(config.alpha - 4) - config.weight_decay + abs(config.learning_rate - 0.03)
                scores = {"fitted_nll": nll(config.alpha, config.seed), "fitted_validation_nll": validation}
                blown = {"diverged": config.alpha < 500, "stop_after": 0} if config.alpha >= 50 else {}
                write_run(folder, methods=config.methods, **scores, **blown, **to_json(config))
                if config.alpha >= 500:
                    records.write(folder, records.OUT_OF_MEMORY, {"cause": "MemoryError"})

    monkeypatch.setattr(sweeps, "sweep", sweep)
    for module, name in [(figures, "curves"), (figures, "reliability"), (overview, "draw")]:
        monkeypatch.setattr(module, name, lambda _: None)
    return made


def test_winners_are_chosen_on_validation_and_scored_on_fresh_seeds_alone(trained, tmp_path, capsys):
    assert compare(grid(alpha=[2, 4, 64]), tmp_path, controls=CONTROLS, confirm=3) == tmp_path
    first, *_, edge, verdict = capsys.readouterr().out.splitlines()
    assert first.startswith("18 runs") and len(trained) == 18
    assert {(run.alpha, run.weight_decay, run.learning_rate, run.seed) for run in trained[9:]} == {
        (*winner, 0.03, seed) for winner in [(4, 0), (1, 0), (1, 0.3)] for seed in (1, 2, 3)
    }
    low, high = stats.ttest_rel(*([nll(a, seed) for seed in (1, 2, 3)] for a in (4, 1))).confidence_interval()
    assert verdict.startswith("α loses to the best control, L2, in NLL")
    assert f"({low:+.3f} to {high:+.3f})" in verdict and "also chose" not in verdict
    assert "L2 lies at the edge of its grid (weight decay 0.3 is the greatest)" in edge

    text = (tmp_path / "report.md").read_text()
    assert text.replace("**", "").splitlines()[2] == verdict and edge.removeprefix("Warning: ") in text
    assert report(tmp_path).read_text() == text
    compare(grid(alpha=[2, 4, 64]), tmp_path, controls=CONTROLS, confirm=3)
    assert len(trained) == 18


def test_shards_converge_and_give_no_verdict_on_the_way(trained, tmp_path, capsys):
    def run(out, shard):
        compare(grid(alpha=[2, 4, 8]), tmp_path / out, controls=CONTROLS, confirm=2, shard=shard)
        return capsys.readouterr().out.splitlines()[-1]

    assert "Run this again" in run("shards", (0, 2)) and {config.seed for config in trained} == {0}
    assert "unfinished, with 10 runs to go" in report(tmp_path / "shards").read_text()
    assert run("shards", (1, 2)).startswith("No verdict: the comparison is unfinished, with 3 runs to go")
    assert run("shards", (0, 2)) == run("whole", (0, 1))


def test_several_seeds_all_tune_and_unequal_budgets_are_stated(trained, tmp_path, capsys):
    compare(grid(alpha=[2, 4, 8], seed=[3, 7]), tmp_path, controls=["dropout=0.1,0.2"], confirm=2)
    assert [config.seed for config in trained] == [3] * 5 + [7] * 5 + [8, 8, 9, 9]
    lines = capsys.readouterr().out.splitlines()
    assert "unequal: α 3, dropout 2" in lines[1] and "unequal, 3 against 2" in lines[-1]


def test_a_trial_that_turns_the_candidate_off_wins_nothing_for_it(trained, tmp_path, capsys):
    compare(grid(alpha=[1, 16]), tmp_path, controls=["dropout"], confirm=2)
    assert "No verdict: the best trial of α turns it off (cross-entropy)." in capsys.readouterr().out


def test_a_candidate_that_always_diverges_ends_the_comparison(trained, tmp_path, capsys):
    compare(grid(alpha=[64, 128]), tmp_path, controls=["L2"])
    assert len(trained) == 4 and capsys.readouterr().out.endswith("\nNo verdict: α diverged.\n")


def test_a_trial_out_of_memory_holds_nothing_up_and_is_not_said_to_diverge(trained, tmp_path, capsys):
    compare(grid(alpha=[4, 512]), tmp_path / "one", controls=["L2"], confirm=2)
    *_, warning, verdict = capsys.readouterr().out.splitlines()
    assert "1 of the runs ran out of memory" in warning and "with 95% intervals" in verdict
    compare(grid(alpha=512), tmp_path / "all", controls=["L2"])
    assert capsys.readouterr().out.endswith("\nNo verdict: α ran out of memory.\n")


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"validation_fraction": 0}, {}, "tuned on validation data"),
        ({"data": ["digits", "mnist"]}, {}, "--data takes one value"),
        ({}, {"controls": ["train-size=10"]}, "--train-size takes one value"),
        ({"alpha": 1}, {}, "the candidate is plain cross-entropy"),
        ({}, {"confirm": 0}, "--confirm must be"),
        ({"seed": 2**32 - 2}, {}, "--seed must be"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(trained, tmp_path, settings, options, cause):
    with pytest.raises(InputError, match=cause):
        compare(grid(**settings), tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())
