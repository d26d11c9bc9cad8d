"""Noisy, long-tailed and candidate labels: the losses against their formulas, and through the commands."""

import json
import shlex
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax

from mpjax import data
from mpjax._runs import checkpoints
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.losses import intersection_loss
from mpjax.study import compare, grid, report, trial_files
from mpjax.study.reports.gallery import Gallery
from mpjax.training import Config, assembly, build_model, evaluation, load_run, narration, train
from mpjax.training.folders import Placement
from mpjax.training.parts import objectives
from mpjax.training.resolve import draft
from mpjax.training.trials import Runner
from tests.training import small

RNG = np.random.default_rng(0)
LOGITS = (RNG.normal(size=(6, 4)) * 3).astype(np.float32)
Q, LABELS = softmax(LOGITS.astype(float), 1), np.array([0, 1, 2, 3, 0, 1])
OF_LABEL, PRIOR = Q[np.arange(6), LABELS], np.array([0.4, 0.3, 0.2, 0.1])
SETS = np.eye(4, dtype=bool)[LABELS] | (RNG.random((6, 4)) < 0.4)
SMALL = {"model": "linear", "epochs": 3, "batch_size": 16}


def close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=2e-6)


def test_the_baselines_follow_their_formulas():
    close(objectives.gce(LOGITS, LABELS, 0.7), (1 - OF_LABEL**0.7) / 0.7)
    close(objectives.gce(LOGITS, LABELS, 0.0), -np.log(OF_LABEL))
    close(objectives.cc(LOGITS, SETS), -np.log((Q * SETS).sum(1)))
    adjusted = objectives.logit_adjustment(LOGITS, LABELS, 2, class_counts=100 * PRIOR)
    close(adjusted, -np.log(OF_LABEL * PRIOR[LABELS] ** 2 / (Q @ PRIOR**2)))
    close(assembly.build_offset(draft(Config(adjust_afterwards=2)), 100 * PRIOR), 2 * np.log(PRIOR))


def test_prodens_weights_start_even_and_then_lag_one_step():
    proden, indices = objectives.Proden(examples=9, classes=4), jnp.array([8, 0, 3, 2, 5, 7])
    close(proden(LOGITS, SETS, indices=indices), -(SETS * np.log(Q)).sum(1) / SETS.sum(1))
    weights = Q * SETS / (Q * SETS).sum(1, keepdims=True)
    second = proden(-LOGITS[::-1], SETS[::-1], indices=indices[::-1])
    close(second[::-1], -(weights * log_softmax(-LOGITS, 1)).sum(1))


@pytest.mark.parametrize("alpha", [0.7, 1, 3])
@pytest.mark.parametrize("prior", [None, np.log(PRIOR)])
def test_the_oracles_of_a_doubt_and_of_a_set(alpha, prior):
    p = np.full(4, 0.25) if prior is None else PRIOR
    doubted, on_set = 0.6 * np.eye(4)[LABELS] + 0.1, SETS * p / (SETS @ p)[:, None]
    for labels, doubt, oracle in [(LABELS, 0.4, doubted), (SETS, 0, on_set), (SETS, 0.4, 0.6 * on_set + 0.1)]:
        loss = small.built_in_loss(prior, alpha=alpha, doubt=doubt)
        close(
            loss(LOGITS, labels), np.log(((Q / p) ** alpha).sum(1)) / alpha - np.log((Q * oracle / p).sum(1))
        )
        gradient = jax.grad(lambda z, loss=loss, labels=labels: loss(z, labels).sum())(jnp.asarray(LOGITS))
        close(gradient, softmax(alpha * np.log(Q / p), 1) - softmax(np.log(Q * (oracle + 1e-30) / p), 1))


def test_a_doubted_likelihood_is_forward_correction_even_for_huge_logits():
    loss = small.built_in_loss(objective="likelihood(doubt=0.4)")
    close(loss(LOGITS, LABELS), -np.log((Q @ (0.6 * np.eye(4) + 0.1))[np.arange(6), LABELS]))
    doubted = 0.6 * np.eye(4)[LABELS] + 0.1
    close(
        objectives.intersection(1e30 * LOGITS, LABELS, 2, doubt=0.4),
        intersection_loss(1e30 * LOGITS, doubted, 2),
    )


def test_sets_alone_find_the_temperature():
    rng = np.random.default_rng(0)
    scores = 2 * rng.normal(size=(5000, 5))
    truth = (scores + rng.gumbel(size=scores.shape)).argmax(1)
    sets = np.eye(5, dtype=bool)[truth] | (rng.random(scores.shape) < 0.3)
    columns = evaluation.trial_scores({"validation": (3 * scores, sets)}, 1, 0)
    assert columns["temperature"] == pytest.approx(3, rel=0.05)
    assert columns["validation_accuracy_paper"] == sets[np.arange(5000), scores.argmax(1)].mean()
    perfect = evaluation.trial_scores({"validation": (np.where(sets, 1.0, 0), sets)}, 1, 0)
    assert not perfect["temperature_at_limit"] and perfect["validation_nll_temperature"] > 1e-4


def test_a_temperature_that_is_fitted_through_known_noise_suits_the_clean_labels():
    rng = np.random.default_rng(0)
    scores = 2 * rng.normal(size=(5000, 5))
    truth = (scores + rng.gumbel(size=scores.shape)).argmax(1)
    noisy = np.where(rng.random(5000) < 0.4, (truth + rng.integers(1, 5, 5000)) % 5, truth)
    scored = {"validation": (3 * scores, noisy), "test": (3 * scores, truth)}
    known, unknown = (evaluation.trial_scores(scored, 1, noise) for noise in (0.4, 0))
    assert known["temperature"] == pytest.approx(3, rel=0.1)
    assert known["test_ece_temperature"] < 0.03 and unknown["test_ece_temperature"] > 0.2
    moves = np.where(np.eye(5), 0.6, 0.1)
    of_noisy = (softmax(3 * scores / known["temperature"], 1) @ moves)[np.arange(5000), noisy]
    assert known["validation_nll_temperature"] == pytest.approx(-np.log(of_noisy).mean())
    assert evaluation.summarize(scored, 1, 0.4)["temperature"]["value"] == known["temperature"]


@pytest.mark.parametrize("condition", [{"label_noise": 0.4}, {"label_noise": 0.4, "imbalance": 5}])
def test_the_held_out_labels_are_the_same_at_any_training_size(condition):
    few, more = (small.problem_of(Config(train_size=size, **condition)) for size in (200, 400))
    jax.tree.map(np.testing.assert_array_equal, few.held_out, more.held_out)
    assert few.label_noise == 0.4


TAIL = ["balanced_accuracy"], ["logit adjustment", "logit adjustment afterwards"]


@pytest.mark.parametrize(
    ("settings", "counts", "metrics", "added"),
    [
        ({}, [89, 11], ["nll", "accuracy"], []),
        ({}, [50, 49, 1], ["nll", "accuracy"], []),
        ({"label_noise": 0.2}, [89, 11], ["accuracy"], ["GCE"]),
        ({"imbalance": 5}, [89, 11], *TAIL),
        ({}, [98, 2], *TAIL),
    ],
)
def test_each_condition_brings_its_metric_and_its_controls(settings, counts, metrics, added, tmp_path):
    dataset = data.from_arrays(np.eye(100), np.repeat(range(len(counts)), counts))
    searches = planned(grid(width=4, **settings), tmp_path, dataset=dataset)
    assert (searches[0]["metrics"], [each["method"] for each in searches[5:]]) == (metrics, added)


def planned(configs, study, **options):
    with pytest.raises(KeyboardInterrupt):
        compare(configs, study, confirm=1, runner=Mock(side_effect=KeyboardInterrupt), **options)
    return trial_files.read_plan(study)["searches"]


def write_table(path, true_labels):
    rng, names = np.random.default_rng(0), np.array(["cat", "dog", "emu"])
    truth = np.arange(150) % 3
    sets = np.eye(3, dtype=bool)[truth] | (rng.random((150, 3)) < 0.3)
    table = pd.DataFrame(2 * np.eye(3)[truth] + rng.normal(size=(150, 3)), columns=["a", "b", "c"])
    table["candidates"] = ["|".join(names[each]) for each in sets]
    if true_labels:
        table["label"] = names[truth if true_labels == "right" else rng.integers(3, size=150)]
    table.to_csv(path, index=False)
    return str(path)


def test_each_data_set_is_judged_in_its_own_metrics(tmp_path):
    paths = [write_table(tmp_path / "sets.csv", "")]
    for rare in (5, 75):
        paths.append(str(tmp_path / f"{rare}.csv"))
        pd.DataFrame({"a": RNG.normal(size=150), "label": np.arange(150) < rare}).to_csv(
            paths[-1], index=False
        )
    searches = planned(grid(**SMALL, data=paths), tmp_path / "study")
    metrics = {each["data"]: each["metrics"] for each in searches}
    assert list(metrics.values()) == [["accuracy"], ["balanced_accuracy"], ["nll", "accuracy"]]


@pytest.mark.parametrize(("rare", "imbalance", "shown"), [(50, None, False), (50, 3, True), (5, None, True)])
def test_a_run_on_a_long_tail_ends_with_its_balanced_accuracy(rare, imbalance, shown):
    drawn = small.resolved(Config(imbalance=imbalance), data.from_arrays(np.eye(100), np.arange(100) < rare))
    summary = {"test": {"accuracy": 0.9, "balanced_accuracy": 0.6, "nll": 1, "ece": 0}, "temperature": None}
    run = Placement(*drawn, folder=Mock(ending=lambda: ("finished", summary)))
    assert ("balanced accuracy 60" in narration.conclusion(run)) == shown


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr(Gallery, "save", Mock())


@pytest.mark.slow
def test_true_labels_reach_nothing_but_the_test_score(tmp_path, without_figures):
    results, weights, scores = {}, {}, {}
    for truth in ("right", "random", ""):
        configs = grid(**SMALL, alpha=1.25, prior="frequency", data=write_table(tmp_path / "t.csv", truth))
        study = compare(configs, tmp_path / f"study-{truth}", confirm=1, trials=4, verbose=False)
        table, verdicts = (pd.read_csv(study / name) for name in ("results.csv", "verdicts.csv"))
        results[truth] = table.filter(regex="^(validation|temperature|method|learning_rate|command)")
        weights[truth] = [checkpoints.read(run).arrays for run in sorted(study.glob("winners/*"))]
        scores[truth] = verdicts["control_score"].min()
        assert list(verdicts["control"]) == ["CC", "PRODEN"] and set(verdicts["metric"]) == {"accuracy"}
        assert ("covering rate" in (study / "report.md").read_text(encoding="utf-8")) == (not truth)
    for truth in ("random", ""):
        pd.testing.assert_frame_equal(results[truth], results["right"])
        jax.tree.map(np.testing.assert_array_equal, weights[truth], weights["right"])
    assert scores["random"] < 0.55 < scores["right"] <= scores[""]


@pytest.mark.slow
def test_sets_without_true_labels_go_through_every_command(tmp_path, capsys, without_figures):
    table = write_table(tmp_path / "t.csv", "")
    flags = ["--data", table, "--model", "linear", "--epochs", "3", "--batch-size", "16"]
    assert main(["sweep", *flags, "--objective", "proden", "cc", "--out", str(tmp_path / "study")]) == 0
    assert "Test covering rate" in capsys.readouterr().out
    assert "covering rate" in report(tmp_path / "study").read_text(encoding="utf-8")
    run = load_run(next((tmp_path / "study").glob("*proden-seed*")))
    assert run.evaluate(readout="paper").items() >= run.summary["test"].items()
    assert main(["evaluate", str(run.path), "--data", table]) == main(["predict", str(run.path), table]) == 0
    assert "covering rate" in capsys.readouterr().err
    for wrong, cause in [
        ("train --objective gce", "GCE needs one label"),
        ("train --label-smoothing 0.1", "label smoothing needs one label"),
        ("train --label-noise 0.1", "need one label"),
        ("compare --metric ece", "only by --metric accuracy or nll"),
    ]:
        assert main([*wrong.split(), *flags, "--out", str(tmp_path / "no")]) == 1
        assert cause in capsys.readouterr().err and not (tmp_path / "no").exists()


@pytest.mark.slow
def test_a_controls_option_is_searched_and_its_trial_is_a_run(tmp_path, without_figures, monkeypatch):
    monkeypatch.setattr(Runner, "keep", Mock())
    configs = grid(**SMALL, label_noise=0.2, imbalance=4, train_size=200, doubt=0.2)
    controls = ["gce", "logit-adjustment", "logit-adjustment-afterwards"]
    results = pd.read_csv(compare(configs, tmp_path, controls=controls, confirm=1) / "results.csv")
    tried = {"gce(gamma=0.42)", "gce(gamma=0.88)", "logit_adjustment(tau=3.2)", "adjust afterwards 0.32"}
    assert tried <= set(results["setting"])
    for setting in ("gce(gamma=0.42)", "adjust afterwards 0.32"):
        row = results[results["setting"] == setting].iloc[0]
        assert main([*shlex.split(row["command"])[1:], "--out", str(tmp_path / setting)]) == 0
        result = load_run(tmp_path / setting).evaluate()
        assert result["nll"] == pytest.approx(row["test_nll_temperature"], rel=1e-4)


@pytest.mark.slow
def test_the_linear_model_is_one_layer(tmp_path):
    run = train(Config(**SMALL, width=9, imbalance=1), tmp_path, verbose=False)
    assert [x.shape for x in jax.tree.leaves(run.model)] == [(10,), (64, 10)]
    settings = json.loads((tmp_path / "config.json").read_text())["settings"]
    assert settings["width"] is settings["imbalance"] is None
    with pytest.raises(InputError, match="linear has none"):
        build_model(Config(model="linear", dropout=0.1), (4,), 3)
