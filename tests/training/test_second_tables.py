"""A table that a trained run is given, held against the one that it was trained on."""

import numpy as np
import pandas as pd
import pytest

from mpjax import data
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.training import Config, load_run, train

SMALL = {"width": 8, "epochs": 6, "batch_size": 16}


def table(count, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"smoker": rng.choice(["yes", "no"], count, p=[0.3, 0.7])})
    frame["children"] = rng.choice(["0", "1", "2", "3+"], count)
    frame["salary"], frame["size"] = rng.normal(5e4, 1e4, count), rng.normal(0, 0.01, count)
    frame["pressure"] = np.where(rng.random(count) < 0.5, 1013.2, float(np.float32(1013.2)))
    frame["ticked"] = np.where(rng.random(count) < 0.3, 1, np.nan)
    return frame.assign(label=(frame["smoker"] == "yes") | (frame["ticked"] == 1))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    table(400, seed=0).to_csv(folder / "t.csv", index=False)
    return load_run(train(Config(data=folder / "t.csv", **SMALL), folder / "run", verbose=False).path)


def test_a_frame_and_its_file_score_alike_in_any_order_of_columns(run, tmp_path):
    new = table(200, seed=1).assign(pressure=1013.3)
    new.to_csv(tmp_path / "new.csv", index=False)
    scores = run.evaluate(new.iloc[:, ::-1])
    assert scores == run.evaluate(tmp_path / "new.csv") and scores["accuracy"] > 0.97


def test_whole_numbers_are_their_codes(run):
    new = table(100, seed=1).query("children != '3+'")
    as_floats = new.assign(children=new["children"].astype(float))
    np.testing.assert_array_equal(run.predict(as_floats), run.predict(new))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.replace({"yes": "Y", "no": "N"}), "'smoker' holds '[YN]'"),
        (lambda x: x.replace({"yes": "Y"}), "'smoker' holds 'Y' where training had 'yes'"),
        (lambda x: x.assign(smoker=x["smoker"].mask(x.index < 90, "N")), "'smoker' holds 'N'"),
        (lambda x: x.assign(salary=x["salary"] / 1000), "'salary'.* another unit"),
        (lambda x: x.assign(size=x["size"] / 100), "'size'.* another unit"),
        (lambda x: x.assign(size=x["size"] * 1.8 + 32), "'size'.* another unit"),
        (lambda x: x.assign(size=x["size"].mask(x.index < 60, -999)), "'size'.* -999"),
        (lambda x: x.assign(size=0), "'size' has numbers from 0 to 0"),
        (lambda x: x.assign(ticked=x["ticked"].fillna(0) + 1), "'ticked' has numbers from 1 to 2"),
        (lambda x: x.assign(size=x["size"][:10]), "'size' is empty in 95%"),
        (lambda x: x.assign(size=np.nan), "'size' is empty"),
        (lambda x: x.drop(columns="size"), "lacks the features 'size'"),
    ],
)
def test_a_column_that_is_recorded_another_way_is_refused_everywhere(run, change, cause, tmp_path):
    new = change(table(200, seed=1))
    table(400, seed=0).to_csv(tmp_path / "train.csv", index=False)
    new.to_csv(tmp_path / "test.csv", index=False)
    for use in (
        run.predict,
        run.evaluate,
        lambda _: run.predict_files(tmp_path),
        lambda _: data.load(tmp_path),
    ):
        with pytest.raises(InputError, match=cause):
            use(new)


def test_a_few_new_words_are_counted_and_outliers_may_differ(run, tmp_path, capsys):
    new = table(200, seed=1)
    new.loc[:2, "smoker"] = "former"
    new.to_csv(tmp_path / "new.csv", index=False)
    assert main(["predict", str(run.path), str(tmp_path / "new.csv")]) == 0
    assert "3 of the rows have a word in 'smoker'" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="1 of the rows have a word in 'smoker'"):
        assert len(run.predict(new[:1])) == 1
    assert "outliers" in run.evaluate(outliers=new.assign(salary=1e9, smoker="?!"))


def test_a_part_of_the_population_and_later_rows_are_taken(run, tmp_path):
    new = table(900, seed=1).query("smoker == 'no' and salary > 6e4 and ticked != 1")
    assert run.evaluate(new)["examples"] == len(new) > 50
    for name, seed in [("train", 0), ("test", 1)]:
        rows = table(300, seed).assign(week=np.arange(300) // 50 + 6 * seed, year=2020 + seed)
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    assert "week" in data.load(tmp_path).feature_names


def test_vectors_that_only_one_table_normalises_are_refused():
    raw = np.random.default_rng(0).normal(size=(200, 32))
    frames = [pd.DataFrame({"v": list(x)}) for x in (raw, raw / np.linalg.norm(raw, axis=1, keepdims=True))]
    for first, second in (frames, frames[::-1]):
        with pytest.raises(InputError, match="'v' has vectors of length"):
            data.from_arrays(first, np.arange(200) % 2, second, np.arange(200) % 2)
        data.from_arrays(first, np.arange(200) % 2, first.map(np.float16), np.arange(200) % 2)


def test_no_other_column_is_taken_for_the_labels(run):
    with pytest.raises(InputError, match="Rename it 'label'"):
        run.evaluate(table(50, seed=1).rename(columns={"label": "class"}))


def test_the_table_of_init_from_is_held_against_its_source(run, tmp_path):
    table(200, seed=1).replace({"yes": "Y", "no": "N"}).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(InputError, match=r"new\.csv: column 'smoker' holds"):
        train(Config(data=tmp_path / "new.csv", init_from=run.path, **SMALL), tmp_path / "run")


@pytest.mark.parametrize("saved", ["%.6f", "%.5g", "float32"])
def test_the_training_rows_are_known_when_saved_with_fewer_digits(run, saved, tmp_path):
    frame = pd.concat([table(400, seed=0), table(300, seed=1)])
    if saved == "float32":
        frame, saved = frame.astype({"salary": saved, "size": saved}), None
    frame.to_csv(tmp_path / "again.csv", index=False, float_format=saved)
    assert 288 <= run.evaluate(tmp_path / "again.csv")["left_out"] <= 291


def test_new_rows_of_trained_patients_are_left_out_and_never_held_out(tmp_path):
    first, later = (table(400, seed).assign(patient_id=np.arange(400) // 4 + 20 * seed) for seed in (0, 1))
    run = train(Config(**SMALL), tmp_path / "first", dataset=data.load(first), verbose=False)
    trained = first[first["salary"].isin(data.split(data.load(first)).train.inputs[:, 2])]["patient_id"]
    is_known = later["patient_id"].isin(trained)
    assert run.evaluate(later)["left_out"] == is_known.sum() > 0
    with pytest.raises(InputError, match="only numbered alike, drop 'patient_id'"):
        run.evaluate(later[is_known])
    assert "left_out" not in run.evaluate(later.drop(columns="patient_id"))
    later.to_csv(tmp_path / "later.csv", index=False)
    config = Config(data=tmp_path / "later.csv", init_from=run.path, **SMALL)
    tested = train(config, tmp_path / "second", verbose=False)._own_test_split()[0].inputs[:, 2]
    assert not is_known[later["salary"].isin(tested)].any()


def test_a_run_on_a_frame_of_arrays_matches_columns_by_name(tmp_path):
    frame = table(400, seed=0)
    inputs = frame.drop(columns="label")
    dataset = data.from_arrays(
        inputs[:300], frame["label"][:300], inputs[300:].iloc[:, ::-1], frame["label"][300:]
    )
    run = load_run(train(Config(**SMALL), tmp_path, dataset=dataset, verbose=False).path)
    assert run.summary["test"]["accuracy"] > 0.95
    np.testing.assert_array_equal(run.predict(inputs.iloc[:, ::-1]), run.predict(inputs))


def test_a_run_with_no_header_predicts_files_with_or_without_their_labels(tmp_path, capsys):
    frame = table(400, seed=0).iloc[:, ::-1]
    frame.to_csv(tmp_path / "t.data", index=False, header=False)
    frame.drop(columns="label").to_csv(tmp_path / "new.data", index=False, header=False)
    flags = ["--data", str(tmp_path / "t.data"), "--no-header", "--label-column", "1", "--ignore", "3"]
    assert main(["train", *flags, "--width", "8", "--epochs", "2", "--out", str(tmp_path / "run")]) == 0
    assert "the labels are '1'" in capsys.readouterr().out
    run = load_run(tmp_path / "run")
    np.testing.assert_array_equal(
        run.predict_files(tmp_path / "new.data"), run.predict_files(tmp_path / "t.data")
    )
    assert run.evaluate(readout="paper")["nll"] == pytest.approx(run.summary["test"]["nll"])


def test_a_row_with_no_tick_is_predicted(tmp_path):
    ticks = np.random.default_rng(0).choice(["1", ""], (200, 2))
    frame = pd.DataFrame(ticks, columns=["a", "b"]).assign(label=(ticks == "").all(axis=1))
    run = train(Config(**SMALL), tmp_path / "run", dataset=data.load(frame), verbose=False)
    (tmp_path / "new.csv").write_text("a,b\n1,\n,\n,1\n,\n")
    assert run.predict_files(tmp_path / "new.csv").argmax(axis=1).tolist() == [0, 1, 0, 1]
