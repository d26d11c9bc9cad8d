"""A setting acts as it should, or gets a note that names it."""

from unittest.mock import Mock

import numpy as np
import pytest

from mpjax import data
from mpjax.cli import main
from mpjax.study import sweeps
from mpjax.training import Config, assembly, train
from tests import tiny
from tests.training import own

pytestmark = pytest.mark.slow

STILL = {"epochs": 1, "learning_rate": 1e-30}


@pytest.fixture(scope="module")
def imbalanced():
    """Five of the digits are twenty times rarer in training."""
    digits = data.split(data.load("digits"), validation_fraction=0)
    images, labels = digits.train
    kept = (labels < 5) | (np.random.default_rng(0).random(len(labels)) < 0.05)
    return data.from_arrays(images[kept], labels[kept], *digits.test)


def test_the_frequency_prior_costs_no_accuracy(imbalanced, tmp_path):
    def scores(prior):
        config = Config(model="mlp(depth=1)", width=16, epochs=4, prior=prior)
        return train(config, tmp_path / prior, dataset=imbalanced).summary["test"]

    uniform, frequency = scores("uniform"), scores("frequency")
    assert frequency["nll"] == pytest.approx(uniform["nll"], rel=1e-3)
    assert frequency["accuracy"] > uniform["accuracy"] - 0.01


@pytest.mark.parametrize("model", ["mlp(depth=1, width=16)", own.net], ids=["built in", "own"])
def test_a_prior_leaves_the_first_scores_alone(imbalanced, tmp_path, model):
    def nll(name, **settings):
        config = Config(model=model, **STILL | settings)
        return train(config, tmp_path / name, dataset=imbalanced).summary["test"]["nll"]

    assert nll("frequency", prior="frequency") == pytest.approx(nll("uniform"), rel=1e-5)
    continued = pytest.approx(nll("same", init_from=tmp_path / "uniform"), rel=1e-5)
    assert nll("on", prior="frequency", init_from=tmp_path / "uniform") == continued
    assert nll("off", init_from=tmp_path / "frequency") == continued


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--alpha 2 --alpha 4", "--alpha 2.0"),
        ("--hidden-alpha 3", "--hidden-alpha"),
        ("--hidden-alpha 1 --hidden-weight 1", "--hidden-weight"),
        ("--head-gain 1 --init-std 0.1", "--head-gain"),
        ("--head-gain 1 --model tests.training.own:net", "--head-gain"),
        ("--step-factor 0.1", "--step-factor"),
        ("--schedule step --epochs 10", "--step-factor"),
        ("--objective likelihood --prior frequency", "--prior"),
        ("--optimizer adamw --nesterov", "--nesterov"),
        ("--batch-size 999", "--batch-size"),
        ("--out a --out b", "--out"),
        ("--data divided.npz --validation-fraction 0.1", "--validation-fraction"),
        ("--validation-fraction 0 --split-seed 1", "--split-seed"),
        ("--alpha 4 --split-seed 1 --schedule step --step-factor 0.1", None),
    ],
)
def test_an_unused_flag_is_named(tmp_path, monkeypatch, capsys, flags, named):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(assembly, "build_network", Mock(side_effect=KeyboardInterrupt))
    images, labels = tiny.stripes(200)
    arrays = {"x_train": images, "y_train": labels, "x_test": ~images, "y_test": labels}
    np.savez("plain.npz", **arrays)
    np.savez("divided.npz", **arrays, x_val=images // 2, y_val=labels)
    if "--data" not in flags:
        flags += " --data plain.npz"
    main(["train", *flags.split()])
    notes = [line for line in "".join(capsys.readouterr()).splitlines() if line.startswith("Note: --")]
    assert len(notes) == (1 if named else 0)
    assert all(note.startswith(f"Note: {named}") for note in notes)


def test_a_repeated_flag_adds_its_values_to_a_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(sweeps, "_train", trained := Mock(return_value="trained"))
    assert (
        main(["sweep", "--model", "linear", "--alpha", "1", "--alpha", "2", "4", "--out", str(tmp_path)]) == 0
    )
    assert [call.args[0].recipe.alpha for call in trained.call_args_list] == [1, 2, 4]
