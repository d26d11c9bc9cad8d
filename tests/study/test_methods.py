import pytest

from mpjax.errors import InputError
from mpjax.study import grid
from mpjax.study.controls import CONTROLS, Control
from mpjax.study.methods import design
from mpjax.study.search import Point, Replicate, Search
from mpjax.training import Config


def configs_of(method):
    return [start.config for start in method.starts]


def configs_by_method(controls=None, **settings):
    return {method.name: configs_of(method) for method in design(grid(**settings), controls, print)}


def values(configs, *settings):
    return {tuple(getattr(config, name) for name in settings) for config in configs}


@pytest.fixture
def own(tmp_path):
    (path := tmp_path / "own.py").write_text(
        "def z(logits, labels, weight=1.0): return weight * logits.sum()\n"
        "def net(shape, classes, *, rngs): ...\n"
    )
    return path


def test_each_control_runs_in_the_candidates_conditions_without_its_method():
    methods = configs_by_method(alpha=[2, 4], learning_rate=0.1, epochs=[7, 9], prior="frequency")
    assert list(methods) == ["α", "cross-entropy", "L2", "label smoothing", "dropout"]
    for name, configs in methods.items():
        assert {" + ".join(config.methods.values()) or "cross-entropy" for config in configs} == {name}
        assert values(configs, "epochs", "learning_rate") == {(7, 0.1), (9, 0.1)}


def test_a_control_starts_from_the_defaults_of_its_own_optimiser_and_model():
    controls = ["optimizer=adamw", "model=resnet9,mlp(depth=3, dtype='float32')"]
    _, adamw, models = configs_by_method(controls, model="mlp", width=7, learning_rate=0.5).values()
    assert values(adamw, "learning_rate", "width") == {(Config(optimizer="adamw").learning_rate, 7)}
    assert values(models, "learning_rate", "width") == {(0.5, 64), (0.5, 128)}
    own_model = "tests.training.own:net"
    assert values(list(configs_by_method([f"model={own_model}"]).values())[1], "dropout") == {(0.1,)}
    assert values(list(configs_by_method(["model=mlp"], model=own_model).values())[1], "dropout") == {(0,)}
    assert configs_by_method(["L2"], optimizer="adamw")["L2"][0].weight_decay == pytest.approx(0.05)


def test_a_shared_regulariser_stays_and_a_tuned_one_leaves_only_cross_entropy():
    methods = configs_by_method(alpha=1, hidden_weight=[1, 2], hidden_alpha=4, weight_decay=5e-3)
    assert next(iter(methods)) == "hidden penalty"
    assert all(
        values(methods[name], "weight_decay", "hidden_weight") == {(5e-3, 0)} for name in list(methods)[1:]
    )
    methods = configs_by_method(alpha=[2, 4], weight_decay=[0, 5e-4])
    assert values(methods["dropout"], "weight_decay") == {(0,), (5e-4,)}
    assert values(methods["cross-entropy"], "weight_decay") == {(0,)}


def test_a_decay_under_sgd_is_searched_by_every_method_that_has_it_as_a_condition():
    def strengths(**settings):
        return [each.strengths for each in design(grid(**settings), ["dropout", "weight-decay=1,2"], print)]

    assert strengths(weight_decay=0.1) == [["weight_decay"], ["dropout", "weight_decay"], []]
    assert strengths(weight_decay=0.1, optimizer="adamw") == strengths() == [[], ["dropout"], []]


def test_a_value_that_turns_the_candidate_off_cannot_win_for_it():
    assert values(configs_by_method(alpha=[1, 4])["α"], "alpha") == {(4,)}


def test_objectives_of_one_name_are_one_control(own):
    controls = [f"{own}:z(weight=1)", "Cross entropy", f"{own}:z(weight=2)", "focal-loss", "alpha=3,5"]
    methods = configs_by_method(controls, alpha=[2, 4], weight_decay=5e-4)
    assert list(methods) == ["α", "z", "cross-entropy", "focal loss", "α (control)"]
    assert [config.objective.options for config in methods["z"]] == [{"weight": 1}, {"weight": 2}]
    assert all(values(configs, "weight_decay") == {(5e-4,)} for configs in methods.values())
    assert values(methods["α (control)"], "objective", "alpha") == {("intersection", 3), ("intersection", 5)}


def test_a_default_control_that_makes_no_sense_is_left_out(own):
    assert "dropout" not in configs_by_method(model=f"{own}:net")
    assert list(configs_by_method(alpha=1, dropout=[0.1, 0.2])) == [
        "dropout",
        "cross-entropy",
        "L2",
        "label smoothing",
    ]
    with pytest.raises(InputError, match="takes no dropout"):
        configs_by_method(["dropout"], model=f"{own}:net")


@pytest.mark.parametrize(
    ("controls", "cause"),
    [
        (["l3"], "must be one of cross-entropy, l2"),
        (["seed=1,2"], "cannot vary --seed"),
        (["train-size=10"], "cannot vary --train-size"),
        (["dropout=0.1,much"], "--dropout must be a number"),
        (["hidden_alpha=1,4"], "no effect"),
        (["absent.py:f"], "no such file"),
        ([], "at least one control"),
    ],
)
def test_a_wrong_control_is_named(controls, cause):
    with pytest.raises(InputError, match=cause):
        configs_by_method(controls)


def test_a_searched_control_stays_apart_from_its_listed_values():
    _, searched, listed = design(grid(doubt=0.2), ["gce", "gce(gamma=0.5)"], print)
    assert (searched.strengths, listed.strengths) == (["objective"], [])
    assert [config.objective.options for config in configs_of(listed)] == [{"gamma": 0.5}]


def test_a_new_control_needs_only_its_line(monkeypatch):
    monkeypatch.setitem(CONTROLS, "hidden penalty", Control("hidden_weight", start=0.3))
    _, control = design(grid(alpha=4), ["hidden-penalty"], print)
    assert (control.name, control.strengths) == ("hidden penalty", ["hidden_weight"])
    assert values(configs_of(control), "hidden_weight", "alpha") == {(0.3, 1)}


def penalised(logits, labels, gamma=2.0):
    return gamma * logits.sum(-1)


def test_a_new_loss_is_searched_as_a_control_with_one_line(monkeypatch):
    monkeypatch.setitem(CONTROLS, "mine", Control("objective", start=penalised))
    _, control = design(grid(alpha=4), ["mine"], print)
    search = Search(control, Replicate(0, {}, "", {}, 0, 1), ["nll"], cap=9)
    tried = [Config(**search.settings(Point(0, (rung,)))).objective for rung in (-1, 0, 1)]
    assert [(each.name, each.options["gamma"]) for each in tried] == [
        ("penalised", x) for x in (0.63, 2, 6.3)
    ]

    monkeypatch.setitem(CONTROLS, "mine", Control("objective", start=lambda logits, labels: 0.0))
    with pytest.raises(InputError, match="exactly one option"):
        design(grid(alpha=4), ["mine"], print)


def test_a_doubt_must_reach_some_run_and_the_others_go_without():
    for settings in ({"objective": "gce"}, {"objective": "pooled"}, {"label_smoothing": 0.1}):
        for make in (Config, grid):
            with pytest.raises(InputError, match="--doubt needs"):
                make(doubt=0.4, **settings)
    configs = grid(doubt=0.4, objective=["likelihood", "gce"], focal_gamma=[0, 2])
    assert values(configs, "objective", "doubt") == {("likelihood", 0.4), ("likelihood", 0), ("gce", 0)}
    _, *controls = configs_by_method(
        ["gce", "pooled", "label-smoothing", "focal-gamma=1"], doubt=0.4
    ).values()
    assert all(values(configs, "doubt") == {(0,)} for configs in controls)
