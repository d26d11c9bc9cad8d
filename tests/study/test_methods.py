import pytest

from mpjax.errors import InputError
from mpjax.study import grid
from mpjax.study.controls import CONTROLS, Control
from mpjax.study.methods import design
from mpjax.study.search import Point
from mpjax.training import Config
from mpjax.training.resolve import draft


def methods_of(controls=None, **settings):
    return design(list(map(draft, grid(**settings))), controls, print)


def starts_by_method(controls=None, **settings):
    return {method.name: method.starts for method in methods_of(controls, **settings)}


def searched(method):
    return [axis.setting for axis in method.axes]


def values(recipes, *settings):
    return {tuple(recipe.to_json()[name] for name in settings) for recipe in recipes}


@pytest.fixture
def own(tmp_path):
    (path := tmp_path / "own.py").write_text(
        "def z(logits, labels, weight=1.0): return weight * logits.sum()\n"
        "def net(shape, classes, *, rngs): ...\n"
    )
    return path


def test_each_control_runs_in_the_candidates_conditions_without_its_method():
    methods = starts_by_method(alpha=[2, 4], learning_rate=0.1, epochs=[7, 9], prior="frequency")
    assert list(methods) == ["α", "cross-entropy", "L2", "label smoothing", "dropout"]
    for name, recipes in methods.items():
        assert {" + ".join(recipe.methods.values()) or "cross-entropy" for recipe in recipes} == {name}
        assert values(recipes, "epochs", "learning_rate") == {(7, 0.1), (9, 0.1)}


def test_a_control_starts_from_the_defaults_of_its_own_optimiser_and_model():
    controls = ["optimizer=adamw", "model=resnet9,mlp(depth=3, dtype='float32')"]
    _, adamw, models = starts_by_method(controls, model="mlp", width=7, learning_rate=0.5).values()
    assert values(adamw, "learning_rate", "width") == {(0.002, 7)}
    assert values(models, "learning_rate", "width") == {(0.5, 64), (0.5, 128)}
    own_model = "tests.training.own:net"
    assert values(list(starts_by_method([f"model={own_model}"]).values())[1], "dropout") == {(0.1,)}
    assert values(list(starts_by_method(["model=mlp"], model=own_model).values())[1], "dropout") == {(0,)}
    assert starts_by_method(["L2"], optimizer="adamw")["L2"][0].weight_decay == pytest.approx(0.05)


def test_a_shared_regulariser_stays_and_a_tuned_one_leaves_only_cross_entropy():
    methods = starts_by_method(alpha=1, hidden_weight=[1, 2], hidden_alpha=4, weight_decay=5e-3)
    assert next(iter(methods)) == "hidden penalty"
    assert all(
        values(methods[name], "weight_decay", "hidden_weight") == {(5e-3, 0)} for name in list(methods)[1:]
    )
    methods = starts_by_method(alpha=[2, 4], weight_decay=[0, 5e-4])
    assert values(methods["dropout"], "weight_decay") == {(0,), (5e-4,)}
    assert values(methods["cross-entropy"], "weight_decay") == {(0,)}


def test_a_decay_under_sgd_is_searched_by_every_method_that_has_it_as_a_condition():
    def strengths(**settings):
        return [searched(each) for each in methods_of(["dropout", "weight-decay=1,2"], **settings)]

    assert strengths(weight_decay=0.1) == [["weight_decay"], ["dropout", "weight_decay"], ["weight_decay"]]
    plain = [[], ["dropout"], ["weight_decay"]]  # the last is a ladder from its listed values
    assert strengths(weight_decay=0.1, optimizer="adamw") == strengths() == plain


def test_a_value_that_turns_the_candidate_off_cannot_win_for_it():
    assert values(starts_by_method(alpha=[1, 4])["α"], "alpha") == {(4,)}


def test_objectives_of_one_name_are_one_control(own):
    controls = [f"{own}:z(weight=1)", "Cross entropy", f"{own}:z(weight=2)", "focal-loss", "alpha=3,5"]
    methods = starts_by_method(controls, alpha=[2, 4], weight_decay=5e-4)
    assert list(methods) == ["α", "z", "cross-entropy", "focal loss", "α (control)"]
    assert [recipe.objective.options for recipe in methods["z"]] == [{"weight": 1}, {"weight": 2}]
    assert all(values(recipes, "weight_decay") == {(5e-4,)} for recipes in methods.values())
    assert values(methods["α (control)"], "objective", "alpha") == {("intersection", 3), ("intersection", 5)}


def test_a_default_control_that_makes_no_sense_is_left_out(own):
    assert "dropout" not in starts_by_method(model=f"{own}:net")
    assert list(starts_by_method(alpha=1, dropout=[0.1, 0.2])) == [
        "dropout",
        "cross-entropy",
        "L2",
        "label smoothing",
    ]
    with pytest.raises(InputError, match="takes no dropout"):
        starts_by_method(["dropout"], model=f"{own}:net")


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
        starts_by_method(controls)


def test_a_searched_control_stays_apart_from_its_listed_values():
    _, named, listed = methods_of(["gce", "gce(gamma=0.5)"], doubt=0.2)
    assert (searched(named), searched(listed)) == (["objective"], [])
    assert [recipe.objective.options for recipe in listed.starts] == [{"gamma": 0.5}]


def test_a_new_control_needs_only_its_line(monkeypatch):
    monkeypatch.setitem(CONTROLS, "hidden penalty", Control("hidden_weight", start=0.3))
    _, control = methods_of(["hidden-penalty"], alpha=4)
    assert (control.name, searched(control)) == ("hidden penalty", ["hidden_weight"])
    assert values(control.starts, "hidden_weight", "alpha") == {(0.3, 1)}


def penalised(logits, labels, gamma=2.0):
    return gamma * logits.sum(-1)


def test_a_new_loss_is_searched_as_a_control_with_one_line(monkeypatch):
    monkeypatch.setitem(CONTROLS, "mine", Control("objective", start=penalised))
    _, control = methods_of(["mine"], alpha=4)
    tried = [control.recipe(Point(0, (rung,))).objective for rung in (-1, 0, 1)]
    assert [(each.name, each.options["gamma"]) for each in tried] == [
        ("penalised", x) for x in (0.63, 2, 6.3)
    ]

    monkeypatch.setitem(CONTROLS, "mine", Control("objective", start=lambda logits, labels: 0.0))
    with pytest.raises(InputError, match="exactly one option"):
        methods_of(["mine"], alpha=4)


def test_a_doubt_must_reach_some_run_and_the_others_go_without():
    for settings in ({"objective": "gce"}, {"objective": "pooled"}, {"label_smoothing": 0.1}):
        for make in (lambda **typed: draft(Config(**typed)), grid):
            with pytest.raises(InputError, match="--doubt needs"):
                make(doubt=0.4, **settings)
    recipes = map(draft, grid(doubt=0.4, objective=["likelihood", "gce"], focal_gamma=[0, 2]))
    assert values(recipes, "objective", "doubt") == {("likelihood", 0.4), ("likelihood", 0), ("gce", 0)}
    _, *controls = starts_by_method(["gce", "pooled", "label-smoothing", "focal-gamma=1"], doubt=0.4).values()
    assert all(values(recipes, "doubt") == {(0,)} for recipes in controls)


def test_one_listed_value_is_fixed_and_several_start_a_ladder(own):
    controls = ["gce", "dropout=0.2", "label-smoothing=0.1,0.2", f"{own}:z(weight=1)", f"{own}:z(weight=3)"]
    found = [
        (method.name, method.fixed, [axis.listed for axis in method.axes])
        for method in methods_of(controls, objective="gce(gamma=0.1)")
    ]
    assert found == [
        ("GCE", "gamma = 0.1", []),
        ("GCE (control)", "", [()]),
        ("dropout", "dropout = 0.2", []),
        ("label smoothing", "", [(0.1, 0.2)]),
        ("z", "", [(1, 3)]),
    ]


def test_each_objective_is_a_candidate_and_they_share_the_controls(own):
    methods = methods_of(["L2"], objective=[f"{own}:z", "gce(gamma=0.2)", "gce(gamma=0.4)", penalised])
    assert [(each.name, each.role, len(each.starts)) for each in methods] == [
        ("z", "candidate", 1),
        ("GCE", "candidate", 2),
        ("penalised", "candidate", 1),
        ("L2", "control", 1),
    ]
