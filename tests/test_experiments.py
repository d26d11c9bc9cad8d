"""The experiments' scripts, in miniature."""

import csv
import json
from collections import Counter

import numpy as np
import pytest

from mpjax.study import grid
from mpjax.study.controls import design
from mpjax.study.sweeps import locate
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


@pytest.mark.parametrize(("augment", "trials"), [(False, 4), (True, 2)])
def test_the_hidden_penaltys_controls_get_as_many_trials(script, monkeypatch, tmp_path, augment, trials):
    hidden, designs = script("hidden"), []
    monkeypatch.setattr(
        hidden, "compare", lambda trials, _, controls, **__: designs.append(design(trials, controls, print))
    )
    hidden.main("digits", augment=augment, out=tmp_path)
    names = ["hidden penalty", "variance penalty", "L2", *["dropout"] * (not augment)]
    assert {name: len(each) for name, each in designs[0].items()} == dict.fromkeys(names, trials)
    assert all(
        trial.weight_decay and trial.augment == augment for each in designs[0].values() for trial in each
    )


def test_the_hidden_penalty_beside_a_control(script, tmp_path):
    script("hidden", SMALL=TINY, CONTROLS=["variance-weight=0.1"]).main("digits", out=tmp_path)
    assert {row["method"] for row in table(tmp_path / "small/results.csv")} == {
        "hidden penalty",
        "variance penalty",
    }


@pytest.mark.parametrize("name", ["headline", "reproduction"])
def test_alpha_beside_its_controls(script, tmp_path, name):
    methods = [{}, {"alpha": 4}, {"weight_decay": 0.01}]
    controls = {"CONTROLS": [{"focal_gamma": [1, 3]}]} if name == "reproduction" else {}
    script(name, SMALL=TINY, METHODS=methods, SEEDS=range(2), **controls).main("digits", tmp_path)
    runs = Counter(row["method"] for row in table(tmp_path / "results.csv"))
    assert runs == Counter({"cross-entropy": 2, "α": 2, "L2": 2, "focal loss": 3 * (name == "reproduction")})


def test_outliers(script, tmp_path, capsys):
    images, labels = tiny.stripes(60)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    setting = TINY | {"objective": "joint", "train_size": None, "weight_decay": 0.01}
    module = script("outliers", SETTING=setting, CONTROLS=["pooled(alpha=2)"], KNOWN=2, FRESH_SEEDS=2)
    module.main(str(tmp_path / "data.npz"), tmp_path / "study")
    rows = table(tmp_path / "study/outliers.csv")
    assert [(row["method"], row["seed"]) for row in rows] == [
        (m, s) for m in ("joint", "pooled") for s in "12"
    ]
    assert all(0 <= float(row["energy"]) <= 1 for row in rows)
    assert "joint minus pooled, energy" in capsys.readouterr().out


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
        (folder := locate([trial], tmp_path)[trial]).mkdir()
        (folder / name).write_text(json.dumps(content))

    trials, best = grid(dropout=[0.1, 0.2, 0.3]), script("_studies").best
    for trial, nll in zip(trials, [2.0, 1.0], strict=False):
        splits = {"validation": {"nll": nll}, "test": {"nll": 3 - nll}}
        write(trial, "summary.json", {"readouts": {"temperature": splits}})
    with pytest.raises(SystemExit, match="still training"):
        best(trials, tmp_path)
    write(trials[2], "diverged.json", {})
    assert best(trials, tmp_path)["dropout"] == 0.2
