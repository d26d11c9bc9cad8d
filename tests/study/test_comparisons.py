"""`compare`, on real runs."""

import functools
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats

from mpjax import data
from mpjax._metrics import METRICS, Metric
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.study import compare, comparisons, gallery, grid, plans, report
from mpjax.training import load_run, trials
from tests import tiny
from tests.training import own

pytestmark = pytest.mark.slow

SMALL = {"model": "mlp(depth=1)", "width": 16, "epochs": 4, "train_size": 384}
AGAINST_CROSS_ENTROPY = {"controls": ["cross-entropy"], "verbose": False}
QUICK = AGAINST_CROSS_ENTROPY | {"confirm": 2, "trials": 3}


def multiple(logits, labels, factor):
    return factor * optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def read_tables(study):
    return pd.read_csv(study / "results.csv"), pd.read_csv(study / "verdicts.csv")


@pytest.fixture(scope="module", autouse=True)
def without_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gallery.Gallery, "save", Mock())
        yield


@pytest.fixture
def without_winners(monkeypatch):
    monkeypatch.setattr(comparisons.run, "train_in_folder", Mock())


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.mark.parametrize("factor", [4, 1.001, 0.15, 100])
def test_a_placebo_neither_wins_nor_loses(shared, without_winners, factor):
    compare(
        grid(**SMALL, objective=functools.partial(multiple, factor=factor)), shared, **AGAINST_CROSS_ENTROPY
    )
    results, verdicts = read_tables(shared)
    assert set(verdicts["verdict"]) <= {"equivalent", "undecided"} and results["cut_short"].isna().all()
    # What a fixed step size would have made of it.
    first = results[results["learning_rate"] == 0.03].groupby("method")["test_nll_temperature"].mean()
    assert factor == 1.001 or abs(first["multiple"] / first["cross-entropy"] - 1) > 0.1


def test_a_placebo_does_not_lose_by_a_weight_decay(shared, without_winners):
    configs = grid(**SMALL, objective=functools.partial(multiple, factor=1 / 16), weight_decay=0.03)
    _, verdicts = read_tables(compare(configs, shared, controls=["L2"], confirm=4, verbose=False))
    assert (
        set(verdicts["verdict"]) <= {"equivalent", "undecided"} and verdicts["difference"].abs().max() < 0.05
    )


def test_a_planted_gain_is_found_unless_the_controls_search_is_cut_short(shared, without_winners):
    configs = grid(**SMALL, objective=functools.partial(multiple, factor=4))
    results, verdicts = read_tables(compare(configs, shared, controls=["width=3"], verbose=False))
    assert list(verdicts["verdict"]) == ["beats", "beats"]
    best = results.sort_values("validation_nll_temperature").drop_duplicates(["replicate", "method"])
    ours, theirs = (best[best["role"] == role].sort_values("seed") for role in ("candidate", "control"))
    gains = ours["test_nll_temperature"].to_numpy() - theirs["test_nll_temperature"].to_numpy()
    half_width = stats.t.ppf(0.975, 4) * gains.std(ddof=1) * np.sqrt(1 / 5 + 359 / 1438)
    assert verdicts.loc[0, ["low", "high"]].tolist() == pytest.approx(
        [gains.mean() - half_width, gains.mean() + half_width]
    )
    _, verdicts = read_tables(compare(configs, shared, controls=["width=3"], trials=3, verbose=False))
    assert list(verdicts["verdict"]) == ["undecided"] * 2


def test_the_command_of_a_winner_gives_its_scores(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.write_data(tmp_path / "a b.npz")
    flags = tiny.flags(**SMALL | {"train_size": 64}, confirm=2, trials=2, metric="brier", controls="dropout")
    objective = ["--objective", f"{own.__file__}:poly(epsilon=2)", "--data", "digits", "a b.npz"]
    assert main(["compare", *flags, *objective, "--augment", "--out", "study"]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert "at most 16" in printed[0] and len(printed) < 6
    results, verdicts = read_tables(tmp_path / "study")
    assert verdicts[["data", "metric"]].to_numpy().tolist() == [["digits", "brier"], ["a b.npz", "brier"]]
    assert results.groupby("data", sort=False)["overlap"].max().tolist() == pytest.approx([359 / 1438, 0])
    assert set(results["validation_examples"]) == {431, 40} and set(results["split_seed"]) == {0, 1}
    text = (tmp_path / "study/report.md").read_text(encoding="utf-8")
    best = results.sort_values("validation_brier_temperature").drop_duplicates(
        ["data", "replicate", "method"]
    )
    for index, winner in best.query("replicate == 1 and data == 'a b.npz'").iterrows():
        assert winner["command"] in text
        assert main([*shlex.split(winner["command"])[1:], "--out", str(index)]) == 0
        summary = load_run(str(index)).summary["readouts"]["temperature"]["test"]
        assert summary["nll"] == pytest.approx(winner["test_nll_temperature"], rel=1e-6)
    for winner in best.query("replicate == 0").itertuples():
        assert load_run(Path("study", winner.folder)).summary["test"]["nll"] == pytest.approx(
            winner.test_nll_paper
        )


def test_shards_and_a_kill_end_as_one_command_does(tmp_path, without_winners, monkeypatch):
    configs, train, made = grid(**SMALL, alpha=[2, 4]), trials.Runner._train, []
    whole = read_tables(compare(configs, tmp_path / "whole", **QUICK))

    def dying(runner, batch, width):
        made.append(batch[0].key)
        if len(made) == 3:
            raise KeyboardInterrupt
        return train(runner, batch, width)

    monkeypatch.setattr(trials.Runner, "_train", dying)
    with pytest.raises(KeyboardInterrupt):
        compare(configs, study := tmp_path / "parts", shard=(1, 3), **QUICK)
    assert "No verdict" in report(study).read_text(encoding="utf-8")
    with next(study.glob("trials/*/rows.jsonl")).open("a") as file:
        file.write('{"trial": "cut sh')
    for index in (1, 2, 3, 1):
        compare(configs, study, shard=(index, 3), **QUICK)
    for got, wanted in zip(read_tables(study), whole, strict=True):
        pd.testing.assert_frame_equal(got, wanted)
    assert len(made) == len(whole[0]) + 1


def test_a_new_metric_needs_one_line_even_in_a_study_that_began_without_it(
    tmp_path, without_winners, monkeypatch
):
    def error_rate(logits, labels):
        return float(np.mean(logits.argmax(-1) != labels))

    options = QUICK | {"trials": 1}
    _, by_accuracy = read_tables(compare(grid(**SMALL), tmp_path, metrics="accuracy", **options))
    monkeypatch.setitem(METRICS, "error", Metric(error_rate, "error rate"))
    _, by_error = read_tables(compare(grid(**SMALL), tmp_path, metrics="error", **options))
    assert by_error["candidate_score"].item() == pytest.approx(1 - by_accuracy["candidate_score"].item())
    assert by_error["difference"].item() == pytest.approx(-by_accuracy["difference"].item())


def test_test_labels_choose_nothing(tmp_path, without_winners):
    (images, labels), chosen = data.load("digits").train, []
    for shift in (0, 1):
        dataset = data.from_arrays(images[:900], labels[:900], images[900:], (labels[900:] + shift) % 10)
        results, _ = read_tables(
            compare(grid(**SMALL), tmp_path / str(shift), dataset=dataset, **AGAINST_CROSS_ENTROPY, confirm=1)
        )
        chosen.append(results.filter(regex="^(learning_rate|temperature|validation_)"))
    pd.testing.assert_frame_equal(*chosen)


def test_a_trial_out_of_memory_decides_nothing_and_is_tried_again(tmp_path, without_winners, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(trials.Runner, "_train", Mock(side_effect=MemoryError))
        results, verdicts = read_tables(compare(grid(**SMALL), tmp_path, **QUICK))
    assert set(results["status"]) == {"out of memory"} and verdicts.empty
    assert set(read_tables(compare(grid(**SMALL), tmp_path, **QUICK))[0]["status"]) == {"finished"}


@pytest.mark.parametrize(
    ("examples", "settings", "options", "held_out"),
    [
        (50_000, {}, {}, 5000),
        (1000, {}, {}, 240),
        (1000, {"train_size": 700}, {}, 100),
        (1000, {"validation_fraction": 0.5}, {}, 400),
        (1000, {}, {"validation_fraction": 0.1}, 80),
    ],
)
def test_how_much_is_held_out(tmp_path, monkeypatch, examples, settings, options, held_out):
    monkeypatch.setattr(comparisons._Shard, "run", Mock())
    dataset = data.from_arrays(np.random.default_rng(0).normal(size=(examples, 2)), np.arange(examples) % 2)
    compare(grid(model="mlp", **settings), tmp_path, dataset=dataset, **QUICK, **options)
    first, second = plans.read(tmp_path).data_sets[0].replicates
    assert first.sizes["validation"] == held_out and first.fingerprint != second.fingerprint


def test_a_comparison_of_format_2_is_reported_without_a_verdict_and_kept(tmp_path, without_winners):
    study = shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "study")
    stored = {path: path.read_bytes() for path in study.rglob("*.json*")}
    text = report(study).read_text(encoding="utf-8")
    assert "No verdict" in text.splitlines()[2] and "+0.28 (+0.28 to +0.28)" in text
    results, verdicts = read_tables(compare(grid(**SMALL), study, **QUICK))
    assert len(results) == 12 + 8 and len(verdicts) == 2
    assert all(path.read_bytes() == content for path, content in stored.items())


@pytest.mark.parametrize(
    ("settings", "options", "cause"),
    [
        ({"validation_fraction": 0}, {}, "tuned on validation data"),
        ({"train_size": [100, 200]}, {}, "--train-size takes one value"),
        ({"alpha": 1}, {}, "the candidate is plain cross-entropy"),
        ({}, {"confirm": 0}, "--confirm must be"),
        ({}, {"trials": 0}, "--trials must be"),
        ({}, {"margin": -1}, "--margin must be"),
        ({}, {"metrics": "auroc"}, "--metric must be"),
        ({"seed": 2**32 - 2}, {}, "seed must be"),
        ({}, {"controls": ["cutout=8"]}, "--cutout must be below"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_made(tmp_path, settings, options, cause):
    with pytest.raises(InputError, match=cause):
        compare(grid(**SMALL | settings), tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())
