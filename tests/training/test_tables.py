"""Default runs on tables: their encoding, and what they hold out."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from sklearn.preprocessing import OneHotEncoder

from mpjax import data
from mpjax.data.tables.encoding import SOFT_LIMIT, Features, encoded
from mpjax.errors import InputError
from mpjax.training import Config, build_model, load_run, train
from mpjax.training.resolve import draft
from tests import tiny
from tests.training import small

SMALL = {"model": "mlp(depth=1)", "width": 8, "epochs": 3, "learning_rate": 0.1, "batch_size": 16}
RNG = np.random.default_rng(0)


def frame(count, seed=0):
    """The class follows from a number and a word, and both have gaps."""
    rng = np.random.default_rng(seed)
    size, colour = rng.normal(size=count), rng.choice(["red", "green", "blue"], count)
    labels = np.where((colour == "red") | (size > 1), "yes", "no")
    table = pd.DataFrame({"size": size, "mass": rng.normal(size=count), "colour": colour, "label": labels})
    table.loc[::30, "size"], table.loc[7::30, "colour"] = np.nan, None
    return table


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    frame(400).to_csv(folder / "t.csv")
    return train(Config(data=folder / "t.csv", **SMALL), folder / "run", verbose=False)


def encode(rows, new):
    return encoded(np.array(new), Features.fit(np.array(rows), None, {}))


def test_a_column_that_varies_by_rounding_is_constant():
    assert encode([[0.3], [0.1 + 0.2]] * 20, [[0.31]]) == 0


@pytest.mark.parametrize("share", [1, 0.05], ids=["dense", "sparse"])
def test_one_wild_cell_leaves_the_others_their_spread(share):
    rows = 1e-3 * RNG.normal(1, 0.3, (1000, 1)) * (RNG.random((1000, 1)) < share)
    scores = encode([*rows, [5.0]], [*rows, [5.0]])
    assert 0.3 < scores[:-1].std() <= 1 and scores[-1] <= SOFT_LIMIT


def test_words_are_one_hot_by_the_training_rows_and_gaps_are_filled():
    rows = np.array([[1, 0], [3, 2], [np.nan, 1], [2, np.nan]])
    ours = encoded(rows, Features.fit(rows[:2], ["a", "b"], {"b": ["u", "v", "w"]}))
    one_hot = OneHotEncoder(handle_unknown="ignore").fit(rows[:2, 1:]).transform(rows[:, 1:])
    np.testing.assert_array_equal(ours, np.c_[[-1, 1, 0, 0], one_hot.toarray()])


def test_new_rows_are_predicted_from_the_raw_file_or_a_frame(run, tmp_path):
    new = frame(100, seed=1).query("colour != 'blue'").replace({"green": "Green"})
    new.iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False, na_rep="NA")
    probabilities = load_run(run.path).predict_files(tmp_path / "new.csv")
    np.testing.assert_array_equal(probabilities, run.predict(new))
    assert np.mean(np.array(run.class_names)[probabilities.argmax(1)] == new["label"]) > 0.85


def test_what_a_run_trained_on_is_left_out_of_its_scores(run, tmp_path):
    frame(400)[::-1].to_csv(tmp_path / "copy.csv", index=False)
    scores = run.evaluate(tmp_path / "copy.csv")
    assert (scores["examples"], scores["left_out"]) == (112, 288)


def test_init_from_brings_its_encoding_holds_out_new_rows_and_outlives_its_source(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run.path, "source")
    pd.concat([frame(20, seed=1).assign(colour="amber", mass=9), frame(400)]).to_csv("more.csv", index=False)
    config = Config(data="more.csv", init_from="source", **SMALL)
    problem, before = small.problem_of(config), small.problem_of(run.config)
    assert problem.features == run.features and problem.sizes["test"] == 84
    for split in (problem.dataset.test, problem.dataset.validation):
        assert not np.isin(split.inputs[:, 1], before.dataset.train.inputs[:, 1]).any()

    whole = train(config, "whole", verbose=False)
    small.stop_after(2, config)
    shutil.rmtree("source")
    resumed = train(config, verbose=False)
    tiny.assert_repeats(resumed.summary, whole.summary)
    assert resumed.evaluate(readout="paper")["nll"] == pytest.approx(whole.summary["test"]["nll"])


def test_labels_keep_their_classes_in_a_file_that_lacks_one(tmp_path):
    labels, names = np.arange(400) % 3 + 1, ["a", "b", "c"]
    rows = RNG.normal(size=(400, 2)) + 9 * labels[:, None]
    dataset = data.from_arrays(rows[:300], labels[:300], class_names=names)
    run = train(Config(**SMALL), tmp_path / "run", dataset=dataset, verbose=False)
    np.savez(tmp_path / "a.npz", x=rows[labels < 3], y=labels[labels < 3], class_names=names)
    assert run.evaluate(tmp_path / "a.npz")["classes"] == {"a": 1, "b": 1}


@pytest.mark.parametrize(("count", "size"), [(108, 8), (609, 32), (1007, 128)])
def test_small_data_gets_a_smaller_batch(count, size):
    recipe, _ = small.resolved(Config(train_size=count))
    assert recipe.batch_size == size


def test_nearly_black_images_are_brightened(tmp_path):
    images, labels = tiny.stripes(200)
    dim, bright = (data.from_arrays(images // 16 * factor, labels) for factor in (1, 17))
    config = Config(**SMALL | {"epochs": 1})
    runs = [train(config, tmp_path / str(n), dataset=each) for n, each in enumerate([dim, bright])]
    tiny.assert_repeats(runs[0].summary, runs[1].summary)
    tiny.assert_repeats(load_run(runs[0].path).logits(dim.train.images), runs[1].logits(bright.train.images))
    np.savez(tmp_path / "bright.npz", x=images, y=labels)
    with pytest.raises(InputError, match="far brighter"):
        runs[0].evaluate(tmp_path / "bright.npz")


@pytest.mark.parametrize(
    ("change", "test_factor", "cause"),
    [
        (np.ones_like, 1, "is the same"),
        (lambda x: np.where(np.arange(x.size).reshape(x.shape), x, -9999.0), 1, "stray values"),
        (lambda x: x / 255, 1 / 255, "test images are far darker"),
    ],
)
def test_images_on_a_spoilt_scale_are_refused(change, test_factor, cause):
    images, labels = tiny.stripes(60)
    images = change(images)
    with pytest.raises(InputError, match=cause):
        small.problem_of(
            Config(), data.from_arrays(images[:30], labels[:30], images[30:] * test_factor, labels[30:])
        )


def test_digits_are_not_mirrored():
    augment = small.task(data.load("digits"), augment=True).augment
    left = np.zeros((50, 8, 8, 1), np.uint8)
    left[:, :, :3] = 255
    assert not augment(jax.random.key(0), left)[:, :, 5:].any()


@pytest.mark.parametrize(("given", "rate"), [({}, 0.1), ({"dropout": 0.0}, 0.0), ({"dropout": 0.3}, 0.3)])
def test_the_recorded_dropout_is_the_one_that_runs(given, rate):
    def net(shape, classes, *, rngs, dropout=0.1):
        return nnx.Dropout(dropout, rngs=rngs)

    config = Config(model=net, **given)
    assert draft(config).dropout == build_model(config, (2,), 2).rate == rate


def test_features_with_no_model_get_the_mlp(run, tmp_path):
    config = Config(data=run.config.data, width=8, epochs=1)
    chosen = train(config, tmp_path, verbose=False)
    assert (config.model, chosen.config.model) == (None, "mlp")
    assert train(Config(**vars(config) | {"model": "mlp"}), tmp_path).metrics == chosen.metrics
    assert train(config, tmp_path).metrics == chosen.metrics
    assert len(build_model(config, (5,), 2).stages) == 2
