"""A user's objective, model and table, from training to predictions."""

import csv
import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from sklearn import datasets, metrics

from mpjax import data
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.training import Config, load_run, train
from tests import tiny
from tests.training import own

pytestmark = pytest.mark.slow

NET = functools.partial(own.net, hidden=8)
SETTINGS = {"objective": own.coupled, "model": NET, "epochs": 4, "batch_size": 32, "hidden_weight": 0.1}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    frame = datasets.load_breast_cancer(as_frame=True).frame
    frame["target"] = frame["target"].map({0: "=malignant", 1: "benign"})
    frame.to_csv(path := tmp_path_factory.mktemp("table") / "cancer.csv", index=False)
    return path


@pytest.fixture(scope="module")
def run(table):
    return train(Config(data=table, **SETTINGS), table.with_name("run"), verbose=False)


def test_it_learns_and_its_marked_output_is_measured(run):
    assert run.summary["test"]["accuracy"] > 0.93
    assert len(run.metrics[-1]["activation_size"]) == 1


def test_a_changed_function_is_refused_in_the_old_folder(run, table, tmp_path):
    (changed := tmp_path / "own.py").write_text(
        Path(own.__file__).read_text().replace("(1 - jnp", "(2 - jnp")
    )
    with pytest.raises(InputError, match="--objective coupled, whose code has changed"):
        train(Config(data=table, **SETTINGS | {"objective": f"{changed}:coupled"}), run.path)


def test_a_folder_imports_nothing_and_opens_with_its_model(run, tmp_path):
    with pytest.raises(InputError, match=r"name it again.*own:net\(hidden=8\)"):
        load_run(run.path)
    with pytest.raises(InputError, match=r"not net\(.*hidden=9"):
        load_run(run.path, model=functools.partial(own.net, hidden=9))
    rows = datasets.load_breast_cancer().data[:5]
    tiny.assert_repeats(load_run(run.path, model=own.net).logits(rows), run.logits(rows))
    edited = json.loads((run.path / "config.json").read_text())
    edited["settings"]["model"] = f"{own.__file__}:net"
    (tmp_path / "config.json").write_text(json.dumps(edited))
    with pytest.raises(InputError, match="has no model"):
        load_run(tmp_path)


def test_evaluate_agrees_with_the_summary_and_scikit_learn(run, table, tmp_path, capsys):
    assert run.evaluate(readout="paper").items() >= run.summary["test"].items()
    frame = pd.read_csv(table)
    trained_on = data.split(data.load(table)).train.inputs
    frame = frame[~np.isclose(frame.iloc[:, :30].to_numpy(float)[:, None], trained_on).all(2).any(1)]
    rows, truth = frame.drop(columns="target").to_numpy(), frame["target"]
    np.save(tmp_path / "far.npy", far := np.random.default_rng(0).permuted(rows, axis=0))
    flags = tiny.flags(data=table, outliers=tmp_path / "far.npy", model=f"{own.__file__}:net", json=True)
    assert main(["evaluate", str(run.path), *flags]) == 0
    result, probabilities = json.loads(capsys.readouterr().out), run.predict(rows)
    assert (result["examples"], result["left_out"]) == (len(rows), len(trained_on))
    guesses = np.array(run.class_names)[probabilities.argmax(1)]
    assert result["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, guesses))
    assert result["nll"] == pytest.approx(metrics.log_loss(truth, probabilities))
    assert list(result["classes"].values()) == pytest.approx(
        metrics.recall_score(truth, guesses, average=None)
    )
    energies = logsumexp(run.logits(np.concatenate([rows, far])), axis=1)
    auroc = metrics.roc_auc_score([1] * len(rows) + [0] * len(far), energies)
    assert result["outliers"]["energy"] == pytest.approx(auroc, abs=1e-4)


def test_predict_matches_columns_by_name_and_writes_text(run, table, tmp_path):
    frame = pd.read_csv(table).drop(columns="target")[:7]
    frame[frame.columns[::-1]].to_csv(new := tmp_path / "new.csv", index=False)
    command = ["predict", str(run.path), str(new), "--model", "tests.training.own:net", "--csv"]
    assert main([*command, str(tmp_path / "out.csv")]) == 0
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["input", "prediction", "'=malignant", "benign"]
    np.testing.assert_allclose(np.float64([row[2:] for row in rows]), run.predict(frame[frame.columns[::-1]]))
    before = new.read_bytes()
    assert main([*command, str(new)]) == 1
    assert new.read_bytes() == before


def test_init_from_keeps_the_weights_and_renews_the_head_for_other_classes(run, table, tmp_path):
    still = SETTINGS | {"epochs": 1, "learning_rate": 1e-12, "init_from": run.path}
    same = train(Config(data=table, **still), tmp_path / "same", verbose=False)
    np.testing.assert_allclose(same.model.last.kernel[...], run.model.last.kernel[...], atol=1e-6)
    rows = datasets.load_breast_cancer().data
    other = train(Config(**still), tmp_path / "other", dataset=data.from_arrays(rows, np.arange(569) % 2))
    np.testing.assert_allclose(other.model.first.kernel[...], run.model.first.kernel[...], atol=1e-6)
    assert np.abs(other.model.last.kernel[...] - run.model.last.kernel[...]).max() > 0.1
    with pytest.raises(InputError, match=r"holds a run with --init-from"):
        train(Config(data=table, **still | {"init_from": other.path}), same.path)
    with pytest.raises(InputError, match=r"holds --model net\(.*hidden=8.*give the same model"):
        train(Config(data=table, **still | {"model": "mlp"}), tmp_path / "misfit")


@pytest.mark.parametrize("command", ["train", "sweep"])
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model vanilla", "use --model mlp"),
        ("--model mlp --augment", "not images"),
        ("--model mlp --objective OWN:unreduced", "shape (32,) or (), not float32 of shape (32, 2)"),
        ("--model OWN:linear(extra=1)", "logits of shape (32, 2), not (32, 3)"),
        ("--model OWN:linear --hidden-weight 1", "marks no output"),
    ],
)
def test_parts_that_do_not_fit_are_refused_before_a_folder_is_made(
    command, flags, cause, table, tmp_path, capsys
):
    words = flags.replace("OWN", "tests.training.own").split()
    assert main([command, "--data", str(table), "--out", str(tmp_path / "out"), *words]) == 1
    assert cause in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_an_exception_in_a_users_function_keeps_its_traceback(table, tmp_path):
    with pytest.raises(FileNotFoundError, match="my weights"):
        main(
            ["train", *tiny.flags(data=table, model="mlp", objective=f"{own.__file__}:broken", out=tmp_path)]
        )
