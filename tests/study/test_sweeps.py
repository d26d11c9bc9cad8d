import cProfile
import json
import pstats
import re
import shutil
from unittest.mock import Mock, patch

import jax
import pandas as pd
import pytest

from mpjax import data
from mpjax._runs import locks, names, records
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.study import grid, run_table, sweep
from mpjax.study.runs import read_runs
from mpjax.study.sweeps import loader, locate, study_folder
from mpjax.training import Config, assembly, identity, run
from mpjax.training.problem import split_data
from mpjax.training.trainer import Trainer
from tests import tiny
from tests.study.synthetic import write_run


@pytest.fixture
def settings(tmp_path):
    return tiny.SETTINGS | {"epochs": 2, "model": "mlp", "data": tiny.write_data(tmp_path / "tiny.npz")}


def results(study):
    return pd.read_csv(study / "results.csv", index_col="folder")


def outcomes(capsys):
    """Return the counts in a sweep's last line, by outcome."""
    counts = capsys.readouterr().out.splitlines()[-1].rpartition(": ")[2]
    return {outcome: int(count) for count, outcome in re.findall(r"(\d+) ([^,]+)", counts)}


def test_a_grid_holds_each_distinct_run_once():
    configs = grid(alpha=[1, 2], label_smoothing=[0, 0.1], focal_gamma=[0, 2], data="a name")
    losses = [(config.alpha, config.label_smoothing, config.focal_gamma) for config in configs]
    assert sorted(losses) == [(1, 0, 0), (1, 0, 2), (1, 0.1, 0), (2, 0, 0)]
    assert grid(label_smoothing=0.1, focal_gamma=[0, 2]) == grid(label_smoothing=0.1) + grid(focal_gamma=2)


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_the_grid_once_and_load_the_data_once_each(settings, tmp_path, monkeypatch, first):
    trained, loads, load = [], [], data.load
    monkeypatch.setattr(run, "train_in_folder", lambda config, *_: trained.append(config))
    monkeypatch.setattr(data, "load", lambda *args, **options: loads.append(args) or load(*args, **options))
    configs = grid(**settings, alpha=[1, 2], seed=range(4))
    for index in range(first, first + 3):
        sweep(configs, tmp_path / "study", shard=(index, 3), verbose=False)
    assert (len(trained), set(trained), len(loads)) == (8, set(configs), 3)


def test_a_sweep_goes_past_trouble_resumes_and_is_reported(settings, tmp_path, monkeypatch, capsys):
    def sweep_again():
        flags = tiny.flags(**settings, alpha="1 2", learning_rate="1e30 0.03", log_test=True)
        assert main(["sweep", *flags]) == 0
        return outcomes(capsys)

    monkeypatch.chdir(tmp_path)
    assert sweep_again() == {"diverged": 2, "trained": 2}
    (study,) = (tmp_path / "studies").iterdir()
    broken = next(study.glob("*/summary.json"))
    summary = json.loads(broken.read_text())
    broken.unlink()
    with locks.locked(broken.parent):
        assert sweep_again()["left to another process"] == 1
    assert sweep_again() == {"already finished": 1, "trained": 1, "diverged": 2}
    assert json.loads(broken.read_text()) == summary

    assert main(["report", str(study)]) == 0
    row = results(study).loc[broken.parent.name]
    assert row["test_nll_paper"] == pytest.approx(summary["test"]["nll"], rel=1e-12)
    lines = (study / "report.md").read_text(encoding="utf-8").splitlines()
    cells = row["setting"], f"| {100 * summary['test']['accuracy']:.2f}", f"| {summary['test']['nll']:.3f}"
    assert any(all(cell in line for cell in cells) for line in lines)
    assert sorted(results(study)["status"]) == ["diverged", "diverged", "finished", "finished"]


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (assembly, "build_job", MemoryError("Unable to allocate 9 GiB")),
        (Trainer, "run_epoch", jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Failed to allocate 9 GiB")),
    ],
)
def test_a_run_out_of_memory_is_recorded_passed_and_tried_again(
    settings, tmp_path, capsys, owner, name, error
):
    configs, usual, errors = grid(**settings, seed=[0, 1]), getattr(owner, name), [error]

    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        return usual(*arguments)

    with patch.object(owner, name, fail_once):
        study = sweep(configs, tmp_path / "study")
    assert outcomes(capsys) == {"out of memory": 1, "trained": 1}
    lost, trained = read_runs(study)[0]
    assert (lost.status, trained.status) == ("out of memory", "finished") and "9 GiB" in lost.note
    sweep(configs, study)
    assert outcomes(capsys) == {"trained": 1, "already finished": 1}
    assert not list(study.glob("*/out-of-memory.json"))


def test_a_sweep_goes_past_data_that_does_not_fit_in_memory(tmp_path, monkeypatch, capsys):
    digits = data.load("digits")
    monkeypatch.setattr(data, "load", Mock(side_effect=[MemoryError, digits, MemoryError]))
    monkeypatch.setattr(run, "train_in_folder", Mock())
    sweep(grid(model="mlp", image_size=[512, None]), tmp_path)
    assert outcomes(capsys) == {"out of memory": 1, "trained": 1}
    with pytest.raises(MemoryError):
        sweep(grid(model="mlp", image_size=512), tmp_path)


def test_a_finished_study_is_rerun_and_read_in_linear_work(settings, tmp_path):
    """Calls are counted, as times would vary."""
    dataset = data.load(settings["data"])

    def calls(count):
        configs, study = grid(**settings, seed=range(count)), tmp_path / str(count)
        for config, folder in locate(configs, study, loader(None)).items():
            write_run(folder, seed=config.seed)
            digest = identity.run_digest(config, split_data(config, dataset).dataset.fingerprint())
            records.write(folder, records.CONFIG, records.read_config(folder) | {"digest": digest})
        with cProfile.Profile() as profile:
            assert len(run_table.tabulate(*read_runs(sweep(configs, study, verbose=False)))) == count
        return pstats.Stats(profile).total_calls

    few, more, many = map(calls, (10, 50, 250))
    assert (many - more) / 200 < 1.1 * (more - few) / 40


def test_a_sweep_without_a_control_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run, "train_in_folder", Mock())
    for gammas, noted in [([2], True), ([0, 2], False)]:
        sweep(grid(model="mlp", objective="likelihood", focal_gamma=gammas, seed=[0, 1]), tmp_path)
        assert ("no run is plain cross-entropy" in capsys.readouterr().out) == noted


def test_a_bad_split_is_refused_before_any_training(settings, tmp_path):
    with pytest.raises(InputError, match="9999"):
        sweep(grid(**settings, train_size=[30, 9999]), tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_a_sweep_knows_renamed_data_and_goes_past_a_damaged_run(settings, tmp_path, capsys):
    study = sweep(grid(**settings, seed=[0, 1]), tmp_path / "study")
    min(study.glob("*/summary.json")).write_text("")
    renamed = shutil.move(settings["data"], tmp_path / "renamed.npz")
    with pytest.raises(InputError, match="not valid JSON"):
        sweep(grid(**settings | {"data": renamed}, seed=[0, 1, 2]), study)
    assert outcomes(capsys) == {"unusable": 1, "already finished": 1, "trained": 1}


def test_two_runs_that_share_a_name_both_train(settings, tmp_path, monkeypatch):
    digest = names.digest
    monkeypatch.setattr(names, "digest", lambda content, digits=8: "0" * 8 + digest(content, digits)[8:])
    configs = grid(**settings, alpha=[1, 2, 4])
    for some in (configs[:2], configs[2:], configs[::-1]):
        study = sweep(some, tmp_path / "study", verbose=False)
    assert sorted(each.settings["alpha"] for each in read_runs(study)[0]) == [1, 2, 4]


def test_a_grid_keeps_an_objective_apart_from_smoothing_and_features_together():
    configs = grid(objective="joint", label_smoothing=[0, 0.1], features=["a", "b"])
    assert configs == [
        Config(features=("a", "b"), **own) for own in ({"objective": "joint"}, {"label_smoothing": 0.1})
    ]


def test_a_released_sweep_finds_its_folder():
    assert study_folder(grid(alpha=[1, 2], seed=[0, 1]), None).as_posix() == "studies/digits-4runs-a259a788"


def test_cross_entropy_is_trained_once_and_a_huge_grid_is_refused():
    assert len(grid(alpha=[1], objective=["intersection", "likelihood"])) == 1
    with pytest.raises(InputError, match="limit of 100,000 runs"):
        grid(seed=range(10**4), split_seed=range(10**4))
