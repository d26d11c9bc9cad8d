import numpy as np
import pytest

from mpjax.errors import InputError
from mpjax.study.plans import PLAIN
from mpjax.study.results import load
from tests.study.synthetic import own, write_run


def seeds_by_label(group):
    return {setting.label: list(setting.finished) for setting in group.settings}


def test_runs_are_found_at_any_depth_and_strays_are_ignored(tmp_path):
    study = tmp_path / "study"
    write_run(study / "a")
    write_run(study / "deep" / "er" / "b", seed=1)
    write_run(tmp_path / "elsewhere", seed=2)
    (study / "borrowed").symlink_to(tmp_path / "elsewhere")
    (study / "deep" / "loop").symlink_to(study)
    (study / "notes.txt").write_text("stray")
    (study / "editor").mkdir()
    (study / "editor" / "config.json").write_text('{"theme": "dark"}')
    (group,), duplicates, damaged = load(study)
    assert [run.folder for run in group.runs] == ["a", "deep/er/b", "borrowed"]
    assert not duplicates and not damaged
    assert [run.folder for run in load(study / "a").groups[0].runs] == ["a"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", "{", "config.json is not valid JSON"),
        ("config.json", None, "holds no config.json"),
        ("config.json", '{"format_version": 99, "settings": {}, "data": {}}', "has format 99"),
        ("config.json", '{"format_version": 1, "settings": [], "data": {}}', "missing or malformed"),
        ("metrics.jsonl", '{"train": {"nll": "high"}}\n', "missing or malformed"),
        ("summary.json", "{}", "missing or malformed ('readouts')"),
    ],
)
def test_a_damaged_run_is_named_without_the_studys_path(tmp_path, name, content, cause):
    write_run(tmp_path / "good")
    write_run(tmp_path / "bad", seed=1)
    (tmp_path / "bad" / name).unlink()
    if content:
        (tmp_path / "bad" / name).write_text(content)
    (group,), _, damaged = load(tmp_path)
    assert seeds_by_label(group) == {PLAIN: [0]}
    assert cause in damaged["bad"] and str(tmp_path) not in damaged["bad"]


def test_no_readable_run_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        load(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no run folder"):
        load(tmp_path)
    write_run(tmp_path / "bad", nll=float("nan"))
    with pytest.raises(InputError, match=r"no readable run; 'bad': summary\.json holds a score that is not"):
        load(tmp_path)


def test_equal_runs_group_however_they_are_spelled(tmp_path):
    write_run(tmp_path / "older")
    write_run(tmp_path / "newer", seed=1, hidden_weight=0.0, hidden_alpha=2.0, activity_weight=0, dropout=0.0)
    write_run(tmp_path / "likelihood", seed=2, objective="likelihood")
    write_run(tmp_path / "moved", seed=3, data="elsewhere/digits")
    write_run(tmp_path / "idle", seed=4, hidden_alpha=4.0)
    (group,) = load(tmp_path).groups
    assert seeds_by_label(group) == {PLAIN: [0, 1, 2, 3, 4]}


def test_any_other_difference_makes_another_setting(tmp_path):
    changes = [
        {},
        {"learning_rate": 0.1},
        {"alpha": 16.0},
        {"alpha": 4.0, "body_rate_factor": 4.0},
        {"alpha": 4.0},
        {"prior": "frequency"},
        {"objective": "likelihood", "label_smoothing": 0.1},
        {"objective": "likelihood", "focal_gamma": 3.0},
        {"weight_decay": 5e-3},
        {"hidden_weight": 0.3},
        {"hidden_weight": 0.3, "hidden_alpha": 4.0, "weight_decay": 5e-3},
    ]
    for seed, change in enumerate(changes):
        write_run(tmp_path / str(seed), seed=seed, **change)
    (group,) = load(tmp_path).groups
    labels = [setting.label.removesuffix(", learning rate 0.01") for setting in group.settings]
    assert list(zip([setting.method for setting in group.settings], labels, strict=True)) == [
        (PLAIN, "cross-entropy"),
        (PLAIN, "cross-entropy, learning rate 0.1"),
        ("hidden penalty", "hidden weight 0.3"),
        ("hidden penalty + L2", "hidden weight 0.3, hidden α = 4, weight decay 0.005"),
        ("α", "prior frequency"),
        ("α", "α = 4"),
        ("α", "α = 16"),
        ("α", "α = 4, learning rate 0.01, body rate factor 4"),
        ("L2", "weight decay 0.005"),
        ("label smoothing", "label smoothing 0.1"),
        ("focal loss", "focal γ = 3"),
    ]


def test_a_function_is_known_by_its_name_options_and_code(tmp_path):
    write_run(tmp_path / "a", **own("poly", epsilon=10))
    write_run(tmp_path / "moved", seed=1, **own("poly", reference="moved.py", epsilon=10))
    write_run(tmp_path / "b", **own("poly", epsilon=2))
    write_run(tmp_path / "c", **own("z", digest="1111"))
    write_run(tmp_path / "edited", **own("z", digest="2222"))
    methods = load(tmp_path).groups[0].methods
    assert {name: [(each.label, len(each.finished)) for each in methods[name]] for name in methods} == {
        "poly": [("poly(epsilon=2)", 1), ("poly(epsilon=10)", 2)],
        "z": [("z @1111", 1), ("z @2222", 1)],
    }


def test_a_later_releases_settings_need_no_word_here(tmp_path):
    write_run(tmp_path / "old")
    write_run(tmp_path / "new", seed=1, methods={}, variance_weight=0.0, init_from=None, label_column="y")
    write_run(tmp_path / "on", methods={"variance_weight": "variance penalty"}, variance_weight=0.5)
    (group,) = load(tmp_path).groups
    assert seeds_by_label(group) == {PLAIN: [0, 1], "variance weight 0.5": [0]}
    assert list(group.methods) == [PLAIN, "variance penalty"]


def test_initial_weights_are_known_by_their_origin(tmp_path):
    for seed, (path, origin) in enumerate([("a", "11"), ("moved", "11"), ("a", "22")]):
        write_run(tmp_path / str(seed), seed=seed, methods={}, init_from=path, origin=origin)
    assert list(seeds_by_label(load(tmp_path).groups[0]).values()) == [[0, 1], [2]]


def test_a_regulariser_that_all_runs_share_is_part_of_the_control(tmp_path):
    write_run(tmp_path / "a", dropout=0.2)
    write_run(tmp_path / "b", dropout=0.2, alpha=2.0)
    methods = load(tmp_path).groups[0].methods
    assert {name: each.label for name, (each,) in methods.items()} == {
        PLAIN: "cross-entropy, dropout 0.2",
        "α": "α = 2, dropout 0.2",
    }


def test_different_data_makes_different_groups(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", fingerprint="other")
    groups, duplicates, _ = load(tmp_path)
    assert [len(group.runs) for group in groups] == [1, 1] and not duplicates


def test_only_finished_runs_are_scored_and_each_once(tmp_path):
    write_run(tmp_path / "a-begun", stop_after=1)
    write_run(tmp_path / "b-done", nll=2.0)
    write_run(tmp_path / "c-copy", nll=0.1)
    write_run(tmp_path / "d", seed=1, stop_after=2)
    write_run(tmp_path / "e", seed=2, stop_after=0, diverged=True)
    (group,), duplicates, _ = load(tmp_path)
    (setting,) = group.settings
    assert setting.scores("paper", "test", "nll").tolist() == [2.0]
    assert [run.status for run in setting.incomplete] == ["unfinished", "diverged"]
    assert {run.folder: kept.folder for run, kept in duplicates} == {"a-begun": "b-done", "c-copy": "b-done"}


def test_reliability_bins_are_pooled_by_count(tmp_path):
    first = {"counts": [0, 10, 90], "confidence": [0, 0.4, 0.9], "accuracy": [0, 0.2, 0.8]}
    second = {"counts": [0, 0, 100], "confidence": [0, 0, 0.71], "accuracy": [0, 0, 0.99]}
    write_run(tmp_path / "a", bins=first)
    write_run(tmp_path / "b", bins=second, seed=1)
    pooled = load(tmp_path).groups[0].settings[0].reliability("paper")
    np.testing.assert_allclose(pooled, [[10, 190], [0.4, 0.8], [0.2, 0.9]])
