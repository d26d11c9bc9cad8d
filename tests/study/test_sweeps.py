import cProfile
import itertools
import json
import pstats
import re
import shutil
from pathlib import Path
from unittest.mock import Mock, patch

import jax
import pandas as pd
import pytest

from mpjax import data
from mpjax._runs import locks, recipe
from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.study import grid, rows, sweep, sweeps
from mpjax.study.reports.gallery import Gallery
from mpjax.study.runs import read_runs
from mpjax.training import Config, assembly, loop
from mpjax.training.resolve import draft
from tests import tiny


@pytest.fixture
def settings(tmp_path):
    return tiny.SETTINGS | {
        "epochs": 2,
        "model": "mlp(depth=1)",
        "data": tiny.write_data(tmp_path / "tiny.npz"),
    }


@pytest.fixture
def handed(monkeypatch):
    """The recipes that sweeps hand over to be trained. None of them is."""
    recipes = []
    monkeypatch.setattr(sweeps, "train_in_folder", lambda run, *_: recipes.append(run.recipe))
    return recipes


def results(study):
    return pd.read_csv(study / "results.csv", index_col="folder")


def outcomes(capsys):
    """Return the counts in a sweep's last line, by outcome."""
    counts = capsys.readouterr().out.splitlines()[-1].rpartition(": ")[2]
    return {outcome: int(count) for count, outcome in re.findall(r"(\d+) ([^,]+)", counts)}


def test_a_grid_holds_each_distinct_run_once():
    configs = grid(alpha=[1, 2], label_smoothing=[0, 0.1], focal_gamma=[0, 2], data="a name")
    losses = [(each.alpha, each.label_smoothing, each.focal_gamma) for each in map(draft, configs)]
    assert sorted(losses) == [(1, 0, 0), (1, 0, 2), (1, 0.1, 0), (2, 0, 0)]
    apart = grid(label_smoothing=0.1) + grid(focal_gamma=2)
    assert grid(label_smoothing=0.1, focal_gamma=[0, 2]) == apart


@pytest.mark.parametrize("first", [0, 1])
def test_shards_cover_the_grid_once_and_load_the_data_once_each(
    settings, tmp_path, monkeypatch, handed, first
):
    loads, load = [], data.load
    monkeypatch.setattr(data, "load", lambda *args, **options: loads.append(args) or load(*args, **options))
    configs = grid(**settings, alpha=[1, 2], seed=range(4))
    for index in range(first, first + 3):
        sweep(configs, tmp_path / "study", shard=(index, 3), verbose=False)
    assert sorted((each.alpha, each.seed) for each in handed) == list(itertools.product([1, 2], range(4)))
    assert len(loads) == 3


def test_a_sweep_goes_past_trouble_resumes_and_is_reported(settings, tmp_path, monkeypatch, capsys):
    def sweep_again():
        flags = tiny.flags(**settings, alpha="1 2", learning_rate="1e30 0.03", log_test=True)
        assert main(["sweep", *flags]) == 0
        return outcomes(capsys)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Gallery, "save", Mock())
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
        (assembly, "build_task", MemoryError("Unable to allocate 9 GiB")),
        (loop, "loop", jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Failed to allocate 9 GiB")),
    ],
)
def test_a_run_out_of_memory_is_recorded_passed_and_tried_again(
    settings, tmp_path, capsys, owner, name, error
):
    configs, usual = grid(**settings, seed=[0, 1]), getattr(owner, name)

    def fail_on_seed_0(first, *others):
        if (first[0] if isinstance(first, list) else first).seed == 0:  # of a list of tasks, or of a recipe
            raise error
        return usual(first, *others)

    with patch.object(owner, name, fail_on_seed_0):
        study = sweep(configs, tmp_path / "study")
    assert outcomes(capsys) == {"out of memory": 1, "trained": 1}
    lost, trained = read_runs(study)
    assert (lost["status"], trained["status"]) == ("out of memory", "finished") and "9 GiB" in lost["note"]
    sweep(configs, study)
    assert outcomes(capsys) == {"trained": 1, "already finished": 1}
    assert not list(study.glob("*/out-of-memory.json"))


def test_a_sweep_goes_past_data_that_does_not_fit_in_memory(tmp_path, monkeypatch, handed, capsys):
    def load(*_, image_size, **__):
        if image_size:
            raise MemoryError
        return digits

    digits = data.load("digits")
    monkeypatch.setattr(data, "load", load)
    sweep(grid(model="mlp", image_size=[512, None]), tmp_path)
    assert outcomes(capsys) == {"out of memory": 1, "trained": 1}
    with pytest.raises(MemoryError):
        sweep(grid(model="mlp", image_size=512), tmp_path)


def test_a_finished_study_is_rerun_and_read_in_linear_work(settings, tmp_path):
    """Calls are counted, as times would vary."""
    (first,) = sweep(grid(**settings), tmp_path / "first").glob("*/config.json")
    config = json.loads(first.read_text())

    def calls(count):
        study = tmp_path / str(count)
        for seed in range(count):
            folder = shutil.copytree(
                first.parent, study / f"copy-seed{seed}", ignore=lambda *_: ["checkpoint"]
            )
            config["settings"]["seed"] = seed
            (folder / "config.json").write_text(json.dumps(config))
        with cProfile.Profile() as profile:
            sweep(grid(**settings, seed=range(count)), study, verbose=False)
            assert len(rows.read(study).table) == count
        return pstats.Stats(profile).total_calls

    _, few, more, many = map(calls, (1, 5, 25, 125))  # the first fills the caches
    assert (many - more) / 100 < 1.1 * (more - few) / 20


def test_a_sweep_without_a_control_says_so(settings, tmp_path, handed, capsys):
    for gammas, noted in [([2], True), ([0, 2], False)]:
        sweep(grid(**settings, objective="likelihood", focal_gamma=gammas, seed=[0, 1]), tmp_path / "study")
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
    digest = recipe.digest
    monkeypatch.setattr(recipe, "digest", lambda content, digits=8: "0" * 8 + digest(content, digits)[8:])
    configs = grid(**settings, alpha=[1, 2, 4])
    for some in (configs[:2], configs[2:], configs[::-1]):
        study = sweep(some, tmp_path / "study", verbose=False)
    assert sorted(run["alpha"] for run in read_runs(study)) == [1, 2, 4]


def test_a_grid_keeps_an_objective_apart_from_smoothing_and_features_together():
    configs = grid(objective="joint", label_smoothing=[0, 0.1], features=["a", "b"])
    assert list(map(draft, configs)) == [
        draft(Config(features=("a", "b"), **own))
        for own in ({"objective": "joint"}, {"label_smoothing": 0.1})
    ]


def test_a_released_sweep_finds_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drafts = list(map(draft, grid(alpha=[1, 2], seed=[0, 1])))
    assert sweeps.study_folder(drafts, None).as_posix() == "studies/digits-4runs-a259a788"


def test_cross_entropy_is_trained_once_and_a_huge_grid_is_refused():
    assert len(grid(alpha=[1], objective=["intersection", "likelihood"])) == 1
    with pytest.raises(InputError, match="limit of 100,000 runs"):
        grid(seed=range(10**4), split_seed=range(10**4))


def test_new_runs_in_a_sweep_of_format_3_get_its_zero_start(settings, tmp_path, handed):
    stored = Path(__file__).parents[1] / "training" / "format-3"
    shutil.copytree(stored, tmp_path / "older" / "tiny-net-poly-seed0-5caf1741")
    for study in ("older", "newer"):
        sweep(grid(**settings, head_gain=[None, 1]), tmp_path / study, verbose=False)
    assert [each.head_gain for each in handed] == [0, 1, 0.01, 1]
