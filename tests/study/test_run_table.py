"""A folder of runs as a table: which runs are found, how they are grouped and labelled, and which win."""

import pytest

from mpjax._runs import records
from mpjax.errors import InputError
from mpjax.study import report, rows
from mpjax.study.names import CROSS_ENTROPY
from mpjax.study.winners import finished
from tests.study.synthetic import users_objective, write_comparison, write_run


def table(study):
    return rows.read(study).table


def data_sets(study):
    return [runs for _, runs in rows.by_data(table(study))]


def winners(study, readout="paper"):
    (runs,) = data_sets(study)
    return [best for _, best in rows.chosen(runs, readout).groupby("method", sort=False)]


def seeds_by_label(study):
    return finished(table(study)).groupby("setting", sort=False)["seed"].agg(list).to_dict()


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
    assert list(table(study)["folder"]) == ["a", "deep/er/b", "borrowed"]
    assert list(table(study / "a")["folder"]) == ["a"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", "{", "config.json is not valid JSON"),
        ("config.json", None, "holds no config.json"),
        ("config.json", '{"format_version": 99, "settings": {}, "data": {}}', "has format 99"),
        ("config.json", '{"format_version": 1, "settings": [], "data": {}}', "not written by mpjax"),
        ("config.json", '{"format_version": 1, "settings": {}, "data": {}}', "missing or malformed"),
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
    damaged = table(tmp_path).query("status == 'damaged'").set_index("folder")["note"]
    assert seeds_by_label(tmp_path) == {CROSS_ENTROPY: [0]}
    assert cause in damaged["bad"] and str(tmp_path) not in damaged["bad"]


def test_no_readable_run_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        report(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no run folder"):
        report(tmp_path)
    write_run(tmp_path / "bad", nll=float("nan"))
    with pytest.raises(InputError, match=r"no readable run; 'bad': summary\.json holds a score that is not"):
        report(tmp_path)


def test_equal_runs_group_however_they_are_spelled(tmp_path):
    write_run(tmp_path / "older")
    write_run(tmp_path / "newer", seed=1, hidden_weight=0.0, hidden_alpha=2.0, activity_weight=0, dropout=0.0)
    write_run(tmp_path / "likelihood", seed=2, objective="likelihood")
    write_run(tmp_path / "moved", seed=3, data="elsewhere/digits")
    write_run(tmp_path / "idle", seed=4, hidden_alpha=4.0)
    assert seeds_by_label(tmp_path) == {CROSS_ENTROPY: [0, 1, 2, 3, 4]}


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
    found = table(tmp_path)
    labels = found["setting"].str.removesuffix(", learning rate 0.01")
    assert list(zip(found["method"], labels, strict=True)) == [
        (CROSS_ENTROPY, "cross-entropy"),
        (CROSS_ENTROPY, "cross-entropy, learning rate 0.1"),
        ("L2", "weight decay 0.005"),
        ("focal loss", "focal γ = 3"),
        ("hidden penalty", "hidden weight 0.3"),
        ("label smoothing", "label smoothing 0.1"),
        ("α", "prior frequency"),
        ("α", "α = 4"),
        ("α", "α = 16"),
        ("α", "α = 4, learning rate 0.01, body rate factor 4"),
        ("hidden penalty + L2", "hidden weight 0.3, hidden α = 4, weight decay 0.005"),
    ]


def test_a_function_is_known_by_its_name_options_and_code(tmp_path):
    write_run(tmp_path / "a", **users_objective("poly", epsilon=10))
    write_run(tmp_path / "moved", seed=1, **users_objective("poly", reference="moved.py", epsilon=10))
    write_run(tmp_path / "b", **users_objective("poly", epsilon=2))
    write_run(tmp_path / "c", **users_objective("z", digest="1111"))
    write_run(tmp_path / "edited", **users_objective("z", digest="2222"))
    assert list(seeds_by_label(tmp_path).items()) == [
        ("poly(epsilon=2)", [0]),
        ("poly(epsilon=10)", [0, 1]),
        ("z @1111", [0]),
        ("z @2222", [0]),
    ]


def test_a_setting_that_a_folder_lacks_is_off(tmp_path):
    write_run(tmp_path / "old")
    write_run(tmp_path / "new", seed=1, variance_weight=0.0, init_from=None, label_column="y")
    write_run(tmp_path / "on", variance_weight=0.5)
    assert seeds_by_label(tmp_path) == {CROSS_ENTROPY: [0, 1], "variance weight 0.5": [0]}
    assert list(table(tmp_path)["method"].unique()) == [CROSS_ENTROPY, "variance penalty"]


def test_initial_weights_are_known_by_their_origin(tmp_path):
    for seed, (path, origin) in enumerate([("a", "11"), ("moved", "11"), ("a", "22")]):
        write_run(tmp_path / str(seed), seed=seed, init_from=path, origin=origin)
    assert list(seeds_by_label(tmp_path).values()) == [[0, 1], [2]]


def test_a_regulariser_that_all_runs_share_is_part_of_the_control(tmp_path):
    write_run(tmp_path / "a", dropout=0.2)
    write_run(tmp_path / "b", dropout=0.2, alpha=2.0)
    assert table(tmp_path).set_index("method")["setting"].to_dict() == {
        CROSS_ENTROPY: "cross-entropy, dropout 0.2",
        "α": "α = 2, dropout 0.2",
    }


def test_different_data_makes_different_groups(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", fingerprint="other")
    assert [list(runs["folder"]) for runs in data_sets(tmp_path)] == [["a"], ["b"]]


def test_only_finished_runs_are_scored_and_each_once(tmp_path):
    write_run(tmp_path / "a-begun", stop_after=1)
    write_run(tmp_path / "b-done", nll=2.0)
    write_run(tmp_path / "c-copy", nll=0.1)
    write_run(tmp_path / "d", seed=1, stop_after=2)
    write_run(tmp_path / "e", seed=2, stop_after=0, diverged=True)
    (scored,) = winners(tmp_path)
    assert finished(scored)["test_nll_paper"].tolist() == [2.0]
    assert list(scored["status"]) == ["finished", "unfinished", "diverged"]
    copies = table(tmp_path).query("status == 'duplicate'").set_index("folder")["note"]
    assert copies.to_dict() == {"a-begun": "of b-done", "c-copy": "of b-done"}


def best_labels(study, readout="paper"):
    return [scored["setting"].iloc[0] for scored in winners(study, readout)]


@pytest.mark.parametrize("test_nlls", [(0.1, 9.0), (9.0, 0.1)])
def test_the_choice_follows_validation_under_the_readout_and_never_test(tmp_path, test_nlls):
    for alpha, validation, fitted, test in zip((2.0, 4.0), (1.0, 2.0), (0.9, 0.5), test_nlls, strict=True):
        scores = {"nll": test, "fitted_nll": test, "validation_nll": validation}
        write_run(tmp_path / str(alpha), alpha=alpha, fitted_validation_nll=fitted, **scores)
    assert best_labels(tmp_path, "paper") == ["α = 2"]
    assert best_labels(tmp_path, "temperature") == ["α = 4"]


def test_extra_seeds_give_no_advantage(tmp_path):
    write_run(tmp_path / "a0", alpha=2.0, validation_nll=1.0)
    write_run(tmp_path / "b0", alpha=4.0, validation_nll=1.1)
    write_run(tmp_path / "b1", alpha=4.0, validation_nll=0.1, seed=1)
    write_run(tmp_path / "c0", alpha=8.0, stop_after=1, diverged=True)
    assert best_labels(tmp_path) == ["α = 2"]


@pytest.mark.parametrize(("seed", "validated"), [(1, True), (0, False)])
def test_only_a_lone_setting_wins_without_a_shared_seed_or_validation_data(tmp_path, seed, validated):
    write_run(tmp_path / "a", alpha=2.0, validated=validated)
    write_run(tmp_path / "b", alpha=4.0, validated=validated, seed=seed)
    write_run(tmp_path / "lone", validated=validated)
    assert best_labels(tmp_path) == [CROSS_ENTROPY]


def test_a_setting_that_is_off_enters_no_label_beside_a_folder_that_lacks_it(tmp_path):
    write_run(tmp_path / "old", alpha=2)
    write_run(tmp_path / "new", alpha=4, seed=1, label_noise=0.0)
    assert not any("noise" in label for label in seeds_by_label(tmp_path))


def test_a_digest_is_shown_only_where_nothing_else_tells_two_settings_apart(tmp_path):
    write_run(tmp_path / "a", batch_size=32, **users_objective("z", digest="1111"))
    write_run(tmp_path / "b", batch_size=64, **users_objective("z", digest="2222"))
    assert list(seeds_by_label(tmp_path)) == ["z, batch size 32", "z, batch size 64"]
    for digest in ("3333", "4444"):
        write_run(tmp_path / "models" / digest, model=users_objective("net", digest=digest)["objective"])
    assert list(seeds_by_label(tmp_path / "models")) == [
        "cross-entropy, model net @3333",
        "cross-entropy, model net @4444",
    ]


def test_trials_and_runs_are_rows_of_one_table(tmp_path):
    write_comparison(tmp_path, {"poly": 0.2, "L2": 0.3}, replicates=1)
    write_run(tmp_path / "run")
    results = rows.read(tmp_path).results
    shared = ["data", "replicate", "method", "setting", "status", "note", "model", "test_nll_temperature"]
    assert finished(results)[shared].notna().all().all() and len(results) == 13
    assert not {"search", "ends", "settings", "caveat"} & set(results)
    winners = results[results["folder"].str.startswith("winners/")]
    assert list(winners["learning_rate"]) == [0.12, 0.12] and list(winners["cut_short"]) == ["", ""]


@pytest.mark.parametrize(
    ("changed", "seeds"),
    [
        ({}, [[0, 1]]),
        ({"features": {"deviation": [2.00001, 0.0]}}, [[0, 1]]),
        ({"features": {"deviation": [0.5, 0.0]}}, [[1], [0]]),
        ({"gain": 8}, [[1], [0]]),
        ({"mirrorable": False}, [[1], [0]]),
    ],
)
def test_runs_of_two_formats_are_pooled_only_if_their_inputs_were_prepared_alike(tmp_path, changed, seeds):
    for seed, (version, facts) in enumerate([(2, {}), (3, {"screened": True, "mirrorable": True} | changed)]):
        folder = tmp_path / f"format-{version}"
        write_run(folder, seed=seed, augment=True)
        config = records.read(folder / "config.json")
        config["data"] |= {"features": {"deviation": [2.0, 1.0]}} | facts
        records.write(folder / "config.json", config | {"format_version": version})
    assert [list(runs["seed"]) for runs in data_sets(tmp_path)] == seeds


@pytest.mark.parametrize(
    ("condition", "best"),
    [
        ({}, "α = 2"),
        ({"class_counts": (250, 249, 1)}, "α = 2"),
        ({"label_noise": 0.2}, "α = 4"),
        ({"imbalance": 50.0}, "α = 8"),
        ({"class_counts": (480, 20)}, "α = 8"),
    ],
)
def test_a_sweep_chooses_by_the_metric_of_its_condition(tmp_path, condition, best):
    scores = [(2.0, 0.5, 0.6, 0.5), (4.0, 0.6, 0.9, 0.6), (8.0, 0.7, 0.7, 0.8)]
    for alpha, nll, accuracy, balanced in scores:
        others = {"accuracy": accuracy, "extra": {"balanced_accuracy": balanced}}
        write_run(tmp_path / str(alpha), alpha=alpha, validation_nll=nll, **others | condition)
    assert best_labels(tmp_path) == [best]
