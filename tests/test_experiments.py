"""The experiments' scripts, in miniature."""

import csv
import json
from collections import Counter
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from mpjax.study import compare, comparisons, gallery, grid
from mpjax.study.sweeps import loader, locate
from tests import tiny

pytestmark = pytest.mark.slow

TINY = {"model": "mlp(depth=1)", "width": 4, "train_size": 20, "epochs": 1, "alpha": 1}


@pytest.fixture
def script(monkeypatch):
    return tiny.scripts("experiments", monkeypatch)


def table(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_alpha_is_a_temperature_at_every_step_unless_labels_are_soft(script, tmp_path):
    script("temperature", OUT=tmp_path, SEEDS=1).main()
    rows = table(tmp_path / "gaps.csv")
    for row in rows:
        gap = float(row["largest gap"])
        assert gap < 1e-11 if row["case"] == "hard labels" else gap > 0.01
    assert len(rows) == 6


def test_the_authors_protocol(script, tmp_path):
    data = tiny.write_data(tmp_path / "tiny.npz")
    script("protocol").main(data, tmp_path, alphas=(1, 32), decays=(4e-4,), epochs=2, width=1)
    rows = table(tmp_path / "results.csv")
    assert {row["method"] for row in rows} == {"cross-entropy", "α", "L2"}
    assert {(row["status"], row["model"], row["init_std"]) for row in rows} == {("finished", "vgg16", "0.03")}


def test_the_hidden_penalty_at_one_step_size(script, tmp_path):
    strengths = {"hidden_weight": [0.1, 1], "variance_weight": [0.1]}
    script("hidden", SMALL=TINY, STRENGTHS=strengths).main("digits", study=tmp_path / "study", out=tmp_path)
    runs = Counter(row["method"] for row in table(tmp_path / "plain/results.csv"))
    assert runs == {"hidden penalty": 7, "variance penalty": 6}


def test_the_papers_figures(script, tmp_path):
    methods = {"METHODS": [{"alpha": [1, 4]}, {"weight_decay": 0.01}], "CONTROLS": [{"focal_gamma": [1, 3]}]}
    script("reproduction", SMALL=TINY, SEEDS=range(2), **methods).main("digits", tmp_path / "study", tmp_path)
    runs = Counter(row["method"] for row in table(tmp_path / "results.csv"))
    assert runs == {"cross-entropy": 2, "α": 2, "L2": 2, "focal loss": 3}
    assert {path.name for path in tmp_path.glob("*.png")} == {"curves-alpha.png", "curves-l2.png"}


def test_outliers(script, tmp_path, capsys):
    """Grey images score as the mean of the known ones does, so between the two classes."""
    labels = np.arange(60) % 3
    images = np.random.default_rng(0).integers(20, size=(60, 8, 8, 1), dtype=np.uint8)
    images += np.uint8([0, 230, 115])[labels, None, None, None]
    np.savez(
        tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images[::-1] + 1, y_test=labels[::-1]
    )
    setting = TINY | {"data": "arrays", "train_size": None, "epochs": 5}
    methods = {name: {"objective": name, "alpha": 2} for name in ("joint", "pooled")}
    module = script("outliers", SETTING=setting, METHODS=methods, KNOWN=2, FRESH_SEEDS=range(1, 3))
    module.main(str(tmp_path / "data.npz"), tmp_path / "study", tmp_path)
    rows = table(tmp_path / "outliers.csv")
    assert [(row["method"], row["seed"]) for row in rows] == [(m, s) for m in methods for s in "12"]
    assert all(float(row["max_logit"]) > 0.9 for row in rows)
    assert "joint minus pooled, energy" in capsys.readouterr().out


@pytest.fixture
def briefly(monkeypatch):
    """A `compare` of few trials, with no figures."""
    monkeypatch.setattr(gallery.Gallery, "save", Mock())
    monkeypatch.setattr(comparisons.run, "train_in_folder", Mock())
    return {"compare": lambda *given, **options: compare(*given, **options | {"trials": 2, "confirm": 2})}


def test_alpha_against_the_default_controls(script, briefly, tmp_path):
    module = script("alpha", **briefly, SETTING=TINY | {"alpha": 2}, data_sets=lambda _: ["digits"])
    module.main(tmp_path, tmp_path / "study", tmp_path)
    assert len(table(tmp_path / "verdicts.csv")) == 8 and len(table(tmp_path / "results.csv")) == 20


def test_the_studies_of_uncertain_labels(script, briefly, tmp_path):
    small = {"model": "mlp(depth=1)", "width": 4, "epochs": 1}
    for name, labelled in [("candidates", "candidates"), ("noise", "label"), ("tail", "label")]:
        (tmp_path / name).mkdir()
        texts = ["a|b", "b", "c|a"] if name == "candidates" else ["a", "b", "c"]
        pd.DataFrame({"size": np.arange(60) / 7, labelled: texts * 20}).to_csv(tmp_path / name / "t.csv")
        module = script(name, **briefly, TABLES=() if name == "noise" else ("t",))
        module.SETTING = module.SETTING | small | {"train_size": 30}
        module.main(tmp_path / name, tmp_path / f"study-{name}", tmp_path / name)

    def judged(folder):
        return {(row["metric"], row["control"]) for row in table(tmp_path / folder / "verdicts.csv")}

    assert judged("candidates") == {("accuracy", "CC"), ("accuracy", "PRODEN")}
    assert ("accuracy", "GCE") in judged("noise/doubt") < judged("noise/alpha")
    assert ("balanced_accuracy", "logit adjustment afterwards") in judged("tail")


def test_the_cnns_two_candidates_share_their_controls(script, briefly, tmp_path):
    script("cifar", **briefly, SETTING=TINY).main("digits", tmp_path / "study", tmp_path)
    hidden, alpha = (table(tmp_path / name / "verdicts.csv") for name in ("hidden", "alpha"))
    assert (hidden[0]["candidate"], alpha[0]["candidate"]) == ("hidden penalty", "α")
    assert [row["control_score"] for row in hidden] == [row["control_score"] for row in alpha]


def test_placebos_and_planted_gains(script, briefly, tmp_path):
    small = {"SETTING": TINY, "FIRST_SEEDS": (1,), "FEWER_EPOCHS": (1,), "data_sets": lambda _: ["digits"]}
    module = script("placebo", **briefly, **small)
    module.PLACEBOS = {"plus 1": module.plus_one}
    module.main(tmp_path, tmp_path / "study", tmp_path)
    assert [row["verdict"] for row in table(tmp_path / "verdicts.csv")] == ["equivalent"] * 4
    rng = np.random.default_rng(0)
    gains = pd.Series(np.geomspace(0.01, 1, 4000))
    found = rng.random(4000) < expit(3 * np.log(gains / 0.1) + np.log(4))
    assert module.size_found(gains, found) == pytest.approx(0.1, rel=0.1)


def test_bernoulli_optima_are_the_closed_forms(script, tmp_path):
    script("bernoulli", OUT=tmp_path, ORACLES=(-1.0, 0.5)).main()
    rows = table(tmp_path / "optima.csv")
    found = [float(row["found"]) for row in rows if (row["objective"], row["alpha"]) == ("intersection", "2")]
    assert found == pytest.approx([-1, 0.5], abs=1e-3)


def test_descent_on_the_simplex(script, tmp_path):
    script("simplex", OUT=tmp_path, SEEDS=2, PROBLEMS=6, STEPS=600).main()
    reached = {
        (row["objective"], row["prior"]): float(row["at_oracle"]) for row in table(tmp_path / "endings.csv")
    }
    assert reached["intersection", "uniform"] == reached["Rényi intersection", "skewed"] == 1
    assert reached["intersection", "skewed"] == reached["likelihood", "uniform"] == 0


def test_sampling_errors_are_as_predicted(script, tmp_path):
    fits = dict(list(script("sampling").FITS.items())[-1:])
    script("sampling", OUT=tmp_path, SEEDS=2, COUNTS=(4,), BITS=4, STEPS=40, FITS=fits).main()
    means = {row["measure"]: float(row["mean"]) for row in table(tmp_path / "results.csv")}
    assert means["unbiased error"] == pytest.approx(means["predicted error"], rel=0.15)


def test_a_chain_learns_text(script, tmp_path):
    stops = {"STOPS": np.array([5, 30]), "FEW_STOPS": np.array([30]), "ALPHAS": (2.0,)}
    module = script("markov_text", OUT=tmp_path, SIZES=(1000,), SPLITS=2, **stops)
    module.main()
    rows = table(tmp_path / "scores.csv")
    assert {row["method"] for row in rows} == set(module.LOOKS)
    assert all(3 < float(row["bits"]) < np.log2(27) for row in rows)


def test_a_trial_is_chosen_on_validation_data_once_all_have_ended(script, tmp_path):
    def write(trial, name, content):
        (folder := locate([trial], tmp_path, loader(None))[trial]).mkdir()
        (folder / name).write_text(json.dumps(content))

    trials, sweep = grid(dropout=[0.1, 0.2, 0.3]), Mock(return_value=tmp_path)
    repeat_best = script("_studies", sweep=sweep).repeat_best
    for trial, nll in zip(trials, [2.0, 1.0], strict=False):
        splits = {"validation": {"nll": nll}, "test": {"nll": 3 - nll}}
        write(trial, "summary.json", {"readouts": {"temperature": splits}})
    with pytest.raises(SystemExit, match="still training"):
        repeat_best(trials, range(1, 3), tmp_path)
    write(trials[2], "diverged.json", {})
    repeat_best(trials, range(1, 3), tmp_path)
    assert sweep.call_args.args[0] == grid(dropout=0.2, seed=[1, 2])
