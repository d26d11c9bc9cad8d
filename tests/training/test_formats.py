"""Run folders that earlier releases made. The numbers here are those that each release gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics

from mpjax import data
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.study import grid, sweep
from mpjax.training import Config, load_run, train
from tests import tiny
from tests.training import own, small

FORMAT_1, FORMAT_2, FORMAT_3 = (Path(__file__).parent / f"format-{number}" for number in (1, 2, 3))
SETTINGS_2 = {"data": "table.csv", "model": "mlp", "width": 4, "dropout": 0.1, "epochs": 6}
SETTINGS_3 = {"data": "tiny.npz", "model": "own.py:net(hidden=4)", "objective": "own.py:poly(epsilon=2)"}
SETTINGS_3 |= {"epochs": 6, "batch_size": 16, "validation_fraction": 0.25}
TABLE_3 = Path(__file__).parent / "format-3-table"
SETTINGS_TABLE_3 = {"data": "visits", "model": "linear", "epochs": 4, "validation_fraction": 0.25}


@pytest.fixture(autouse=True)
def as_it_was(tmp_path, monkeypatch):
    """The working directory in which the runs were made."""
    monkeypatch.chdir(tmp_path)
    tiny.write_data("tiny.npz")
    tiny.write_table("table.csv")
    shutil.copy(own.__file__, "own.py")


def format_2_with(folder, **settings):
    shutil.copytree(FORMAT_2, folder)
    stored = json.loads((folder / "config.json").read_text())
    stored["settings"] |= settings
    (folder / "config.json").write_text(json.dumps(stored))
    return folder


def write_visits(suffix="csv"):
    """Today the last table, the bare row and each column but `pulse` and `label` are read otherwise."""
    rng = np.random.default_rng(0)
    Path("visits").mkdir()
    for name, count in [("train", 96), ("val", 24), ("test_external", 24)]:
        table = pd.DataFrame(
            {"patient_id": np.arange(count) // 4, "pulse": rng.normal(70, 8, count).round(1)}
        )
        table["fever"] = rng.choice([1, np.nan], count)
        table["stage"] = rng.choice(["-1.0", "1", "1.0", "3+"], count)
        table["scan"] = [str(each) for each in rng.random((count, 2)).round(3).tolist()]
        table.loc[5] = None
        table["label"] = np.where((table["fever"] == 1) | (table["pulse"] > 75), "ill", "well")
        table = table.set_index(pd.Index(np.arange(count) / 7, name="hour"))
        getattr(table, f"to_{suffix}")(f"visits/{name}.{suffix}", index=suffix == "parquet")


def test_a_folder_of_format_1_opens_and_resumes():
    run = load_run(FORMAT_1)
    images, labels = tiny.stripes(30, seed=1)
    nll = sklearn.metrics.log_loss(labels, run.predict(images, readout="paper"))
    assert nll == pytest.approx(run.summary["test"]["nll"], abs=1e-3)
    assert (run.class_names, len(run.metrics)) == (tiny.CLASSES, 6)

    shutil.copytree(FORMAT_1, "run", ignore=shutil.ignore_patterns("summary.json"))
    resumed = train(run.config, "run", dataset=data.load("tiny.npz"), verbose=False)
    assert resumed.metrics == run.metrics
    assert resumed.summary["test"]["nll"] == pytest.approx(nll, abs=1e-3)


def test_a_folder_of_format_2_keeps_its_columns_classes_splits_scaling_and_batch():
    logits = load_run(FORMAT_2).logits([[0, 100, 900]])
    np.testing.assert_allclose(logits, [[-0.0747375, 0.0439168, 0.0308207]], atol=1e-4)

    folder = shutil.copytree(FORMAT_2, Path("runs", "table-mlp-alpha2-seed0-2503f678"))
    command = ["train", *tiny.flags(**SETTINGS_2)]
    assert main(command) == main([*command, "--out", str(folder)]) == 0
    assert list(Path("runs").iterdir()) == [folder]
    run = load_run(folder)
    assert run.metrics[-1]["train"]["loss"] == pytest.approx(0.494266, abs=1e-4)
    assert run.evaluate(readout="paper")["nll"] == pytest.approx(1.065103, abs=1e-4)
    assert run.evaluate("table.csv")["left_out"] == 86
    with pytest.raises(InputError, match="--batch-size 128, not 8"):
        train(Config(**vars(run.config) | {"batch_size": 8}), folder)


def test_a_sweep_of_format_2_keeps_its_batch_but_not_its_runs_of_a_users_function(capsys):
    Path("own.py").write_text("def loss(z, y): return z[:, 0] ** 2")
    study = Path("study")
    objective = {"name": "loss", "options": {}, "digest": "c087e38c", "reference": "own.py:loss"}
    old = format_2_with(study / "table-mlp-loss-seed0-00000000", objective=objective, alpha=1.0)
    before = small.contents(old)

    sweep(grid(**SETTINGS_2, objective="own.py:loss", seed=[0, 1]), study)
    assert "cannot tell if loss was edited" in capsys.readouterr().out
    assert small.contents(old) == before
    runs = [load_run(path) for path in study.iterdir() if path != old]
    assert [(len(run.metrics), run.config.batch_size) for run in runs] == [(6, 128)] * 2


def test_a_model_in_a_folder_of_format_2_is_taken_by_its_name_options_and_shapes():
    source = (
        "from mpjax.training.parts.models import mlp\ndef net(shape, classes, *, rngs, dropout=0.1):\n"
        "    return mlp(shape, classes, width=4, rngs=rngs, dropout=dropout, init_std=None, head_gain=0)"
    )
    Path("own.py").write_text(source)
    model = {"name": "net", "options": {"dropout": 0.1}, "digest": "c087e38c", "reference": "own.py:net"}
    folder, rows = format_2_with(Path("run"), model=model, width=None), [[0, 100, 900]]
    tiny.assert_repeats(load_run(folder, model="own.py:net").logits(rows), load_run(FORMAT_2).logits(rows))
    for old, new, cause in [("width=4", "width=5", "code has changed"), ("=0.1", "=0.2", "not net")]:
        Path("own.py").write_text(source.replace(old, new))
        with pytest.raises(InputError, match=cause):
            load_run(folder, model="own.py:net")


def test_a_folder_of_format_3_with_a_users_functions_predicts_and_resumes_where_it_is_named(capsys):
    run = load_run(FORMAT_3, model=own.net)
    released = [[1.494747, 0.644005, 0.430626], [0.632123, 0.526646, 0.118096]]
    np.testing.assert_allclose(run.logits(tiny.stripes(2)[0]), released, atol=1e-5)
    assert (len(run.metrics), run.summary) == (3, None)

    shutil.copytree(FORMAT_3, "run")
    with pytest.raises(InputError, match=r"poly\(epsilon=2\), not poly\(epsilon=3\)"):
        train(Config(**SETTINGS_3 | {"objective": "own.py:poly(epsilon=3)"}), "run")
    resumed, printed = train(Config(**SETTINGS_3), "run"), capsys.readouterr().out
    assert "Resuming after epoch 3" in printed and printed.count("only by name") == 2
    assert resumed.metrics[-1]["train"]["loss"] == pytest.approx(1.361433, abs=1e-4)
    assert resumed.summary["test"]["nll"] == pytest.approx(0.744493, abs=1e-4)

    Path("edited.py").write_text(Path(own.__file__).read_text().replace("nnx.relu", "nnx.tanh"))
    assert load_run("run", model=own.net).summary == resumed.summary
    with pytest.raises(InputError, match="whose code has changed"):
        load_run("run", model="edited.py:net")


def test_a_folder_of_format_3_takes_no_array_for_its_groups():
    with np.load("tiny.npz") as stored:
        arrays = dict(stored)
    before = load_run(FORMAT_3, model=own.net).evaluate(readout="paper")
    np.savez("tiny.npz", **arrays, patient_id=np.arange(len(next(iter(arrays.values())))) // 4)
    assert data.load("tiny.npz").group_hashes
    assert load_run(FORMAT_3, model=own.net).evaluate(readout="paper") == before


def test_a_folder_of_format_3_with_a_users_functions_is_not_found_unasked():
    old = shutil.copytree(FORMAT_3, Path("runs", "tiny-net-poly-seed0-5caf1741"))
    before = small.contents(old)
    small.stop_after(1, Config(**SETTINGS_3))
    assert len(list(Path("runs").iterdir())) == 2
    assert small.contents(old) == before


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_of_format_3_is_read_as_it_was_then(suffix):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
    write_visits(suffix)
    run = load_run(TABLE_3)
    released = [0.610775, 0.694973, 0.493626, 0.452845, 0.51738, 0.584314, 0.528095, 0.560823]
    np.testing.assert_allclose(run.predict_files(f"visits/val.{suffix}")[:8, 0], released, atol=1e-5)
    assert run.evaluate(readout="paper")["nll"] == pytest.approx(0.68325, abs=1e-4)


def test_a_table_of_format_3_is_found_and_resumes_with_its_own_splits_and_encoding(capsys):
    write_visits()
    today = data.load("visits/train.csv").schema
    assert [column.role for column in today.columns] == [
        "label",
        "group",
        "number",
        "flag",
        "category",
        "vector",
    ]

    folder = shutil.copytree(TABLE_3, Path("runs", "visits-linear-alpha2-seed0-0c5174fd"))
    command = ["train", *tiny.flags(**SETTINGS_TABLE_3)]
    assert main(command) == 0 and "Resuming after epoch 2" in capsys.readouterr().out
    assert main(command) == 0 and "already finished" in capsys.readouterr().out
    assert list(Path("runs").iterdir()) == [folder]
    run = load_run(folder)
    assert run.features == load_run(TABLE_3).features
    np.testing.assert_allclose(tiny.curves(folder)[-1], [4, 0.302599, 0.582113], atol=1e-4)
    assert run.summary["test"]["nll"] == pytest.approx(0.696394, abs=1e-4)
    assert run.evaluate(readout="paper")["nll"] == pytest.approx(0.696394, abs=1e-4)
    assert run.evaluate("visits/train.csv")["left_out"] == 73


def test_a_table_of_format_3_that_has_gained_a_measurement_is_other_data():
    write_visits()
    table = pd.read_csv("visits/train.csv")
    table.assign(mass=table["pulse"] / 7).to_csv("visits/train.csv", index=False)
    with pytest.raises(InputError, match="'mass' that the stored run lacks"):
        load_run(TABLE_3).evaluate()
