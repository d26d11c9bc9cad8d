"""Run folders: what they hold, what is refused, and how a broken run goes on."""

import json
import shutil

import jax
import numpy as np
import pytest
import sklearn.metrics
from PIL import Image

from mpjax import data
from mpjax._runs import locks, records
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.study.runs import read_runs
from mpjax.training import Config, Diverged, load_run, step, train
from tests import tiny
from tests.training.small import contents, stop_after


@pytest.fixture(scope="module")
def stopped(settings, tmp_path_factory):
    """A run with one epoch to go."""
    stop_after(2, Config(**settings), folder := tmp_path_factory.mktemp("stopped"))
    return folder


def test_the_summary_agrees_with_scikit_learn(unbroken):
    images, labels = tiny.stripes(30, seed=1)
    for readout, splits in unbroken.summary["readouts"].items():
        probabilities = unbroken.predict(images, readout=readout)
        assert splits["test"]["nll"] == pytest.approx(
            sklearn.metrics.log_loss(labels, probabilities), abs=1e-5
        )
        assert splits["test"]["accuracy"] == sklearn.metrics.accuracy_score(labels, probabilities.argmax(1))
    assert unbroken.summary["test"].items() <= unbroken.summary["readouts"]["paper"]["test"].items()
    assert [line["epoch"] for line in unbroken.metrics] == [1, 2, 3]
    assert not any("test" in line for line in unbroken.metrics)
    config = json.loads((unbroken.path / "config.json").read_text())
    assert (config["format_version"], config["versions"]["jax"]) == (4, jax.__version__)


@pytest.mark.parametrize("is_logged", [False, True])
def test_a_run_stopped_before_or_after_an_epoch_is_logged_resumes_exactly(
    settings, unbroken, tmp_path, monkeypatch, is_logged
):
    append = records.append

    def stop_at_the_second(path, line):
        if is_logged or line["epoch"] < 2:
            append(path, line)
        if line["epoch"] == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(records, "append", stop_at_the_second)
        train(Config(**settings), tmp_path, verbose=False)
    assert load_run(tmp_path).summary is None
    (tmp_path / "checkpoint" / "2.orbax-checkpoint-tmp").mkdir()  # as a kill during a save leaves it
    tiny.assert_repeats(train(Config(**settings), tmp_path, verbose=False).summary, unbroken.summary)
    tiny.assert_repeats(tiny.curves(tmp_path), tiny.curves(unbroken.path))


def test_a_finished_run_is_left_as_it_is_even_when_its_data_has_moved(settings, unbroken, tmp_path):
    before, moved = contents(unbroken.path), shutil.copy(settings["data"], tmp_path)
    assert (
        train(Config(**settings | {"data": moved}), unbroken.path, verbose=False).summary == unbroken.summary
    )
    assert contents(unbroken.path) == before


def test_another_runs_folder_is_refused_with_the_difference(settings, unbroken, tmp_path):
    before = contents(unbroken.path)
    with pytest.raises(InputError, match=r"--alpha 2.0, not 4.0; --seed 0, not 1"):
        train(Config(**settings, alpha=4, seed=1), unbroken.path)
    with pytest.raises(InputError, match=r"--data .*tiny.npz, not .*other.npz"):
        train(Config(**settings | {"data": tiny.write_data(tmp_path / "other.npz", seed=5)}), unbroken.path)
    assert contents(unbroken.path) == before


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("thesis.tex", "", "other files, such as 'thesis.tex'"),
        ("config.json", '{"layers": 3}', "was not written by mpjax"),
        ("config.json", '{"format_version": 99, "settings": {}, "data": {}}', "has format 99"),
    ],
)
def test_a_folder_of_other_files_is_refused_untouched(settings, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        train(Config(**settings), tmp_path)
    assert contents(tmp_path) == {tmp_path / name: text.encode()}


def test_a_folder_in_use_is_refused(settings, tmp_path):
    with locks.locked(tmp_path), pytest.raises(InputError, match="another process is training"):
        train(Config(**settings), tmp_path)


def test_a_diverged_run_names_the_step_and_keeps_its_last_good_epoch(settings, tmp_path):
    explosive = {"epochs": 6, "schedule": "step", "warmup": 0, "learning_rate": 1, "weight_decay": 200}
    with pytest.raises(Diverged, match=r"not finite .*step \d+; .* keeps epoch") as caught:
        train(Config(**settings | explosive, body_rate_factor=1e-30), tmp_path, verbose=False)
    run = load_run(tmp_path)
    assert len(run.metrics) == (caught.value.step - 1) // 6 > 0
    assert np.isfinite(run.predict(tiny.stripes(3)[0])).all()
    assert json.loads((tmp_path / "diverged.json").read_text())["step"] == caught.value.step


def test_alpha_and_the_seed_share_one_compiled_step_but_no_default_folder(
    settings, unbroken, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    traces, gradient = [], step.gradient
    monkeypatch.setattr(step, "gradient", lambda *arguments: traces.append(1) or gradient(*arguments))
    runs = [train(Config(**settings, **change), verbose=False) for change in ({}, {"alpha": 4}, {"seed": 1})]
    assert len(traces) <= 1  # the fixture may have compiled under other options
    assert len({run.path for run in runs}) == len({run.summary["test"]["nll"] for run in runs}) == 3


def test_a_frequency_prior_is_taken_out_of_the_readout(tmp_path):
    images, labels = np.uint8([0, 255] * 20).reshape(40, 1, 1), np.int32(np.arange(40) % 10 == 0)
    still = {"epochs": 1, "learning_rate": 1e-9, "head_gain": 0}
    config = Config(model="linear", prior="frequency", validation_fraction=0, **still)
    run = train(config, tmp_path, dataset=data.from_arrays(images, labels, images, labels), verbose=False)
    np.testing.assert_allclose(np.exp(run.log_prior), [0.9, 0.1], rtol=1e-6)
    np.testing.assert_allclose(run.logits(images[:1]), [run.log_prior], atol=1e-6)  # the head's first bias
    np.testing.assert_allclose(run.predict(images[:1]), [[0.5, 0.5]], atol=1e-6)
    assert run.temperature is None


def test_predict_prints_names_and_tempered_probabilities(unbroken, tmp_path, capsys):
    image = tiny.stripes(1)[0]
    Image.fromarray(image[0, ..., 0]).convert("RGB").save(tmp_path / "a.png")
    assert main(["predict", str(unbroken.path), str(tmp_path / "a.png")]) == 0
    printed = dict(pair.split() for pair in capsys.readouterr().out.split(": ")[1].split(", "))
    tempered = unbroken.predict(image, readout="paper")[0] ** (1 / unbroken.temperature)
    np.testing.assert_allclose(
        [float(printed[name]) for name in tiny.CLASSES], tempered / tempered.sum(), atol=1e-4
    )


def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(settings, unbroken, stopped, tmp_path, capsys):
    shutil.copytree(stopped, tmp_path, dirs_exist_ok=True)
    (tmp_path / "checkpoint" / "3" / "default").mkdir(parents=True)
    assert train(Config(**settings), tmp_path).summary == unbroken.summary
    assert "epoch 3 is damaged\nResuming after epoch 2" in capsys.readouterr().out
    assert [path.name for path in (tmp_path / "checkpoint").iterdir()] == ["3"]


@pytest.mark.parametrize("tail", ['{"epoch": 3, "train": {"nll": 1}', "\0\0\0"])
def test_a_log_that_lost_lines_or_was_cut_short_still_counts(settings, unbroken, stopped, tmp_path, tail):
    shutil.copytree(stopped, tmp_path, dirs_exist_ok=True)
    _, second = (tmp_path / "metrics.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "metrics.jsonl").write_text(second + tail)
    train(Config(**settings), tmp_path, verbose=False)
    (row,) = read_runs(tmp_path)
    expected = tiny.curves(unbroken.path)[:, 2] * [np.nan, 1, 1]
    assert row["status"] == "finished"
    tiny.assert_repeats(row["history"].curves["validation", "nll"], expected)


@pytest.mark.parametrize("earlier", [False, True])
def test_the_advice_for_a_finished_runs_damaged_checkpoint_works(
    settings, unbroken, stopped, tmp_path, earlier
):
    folder = tmp_path / "run"
    if earlier:
        shutil.copytree(stopped, folder)
    shutil.copytree(unbroken.path, folder, dirs_exist_ok=True)
    shutil.rmtree(folder / "checkpoint" / "3" / "default")
    with pytest.raises(InputError, match=r"delete summary\.json" if earlier else f"delete {folder} to train"):
        load_run(folder)
    if earlier:
        (folder / "summary.json").unlink()
    else:
        shutil.rmtree(folder)
    tiny.assert_repeats(train(Config(**settings), folder, verbose=False).summary, unbroken.summary)


def test_predict_reads_an_npz_keeps_names_as_text_and_names_a_backslash(settings, unbroken, tmp_path, capsys):
    folder = shutil.copytree(unbroken.path, tmp_path / "run")
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(config.replace('"high"', json.dumps("a\x1b[2J\nb")))
    assert main(["predict", str(folder), settings["data"]]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 30 and all(r"a\x1b[2J\nb" in line for line in lines)
    assert main(["predict", str(folder.rename(tmp_path / "a\\b")), settings["data"]]) == 1
    assert "path cannot hold" in capsys.readouterr().err


def test_the_callback_sees_each_epochs_line_and_weights(settings, unbroken, tmp_path):
    seen = []
    run = train(
        Config(**settings), tmp_path, callback=lambda model, line: seen.append((line, model.head.bias[...]))
    )
    assert [line for line, _ in seen] == run.metrics
    np.testing.assert_array_equal(seen[-1][1], run.model.head.bias[...])
    assert (seen[0][1] != seen[1][1]).all()
