import pytest

from mpjax.errors import InputError
from mpjax.study import grid
from mpjax.study.controls import design


def designed(controls=None, **settings):
    return design(grid(**settings), controls, print)


def values(trials, *settings):
    return {tuple(getattr(trial, name) for name in settings) for trial in trials}


@pytest.fixture
def own(tmp_path):
    (path := tmp_path / "own.py").write_text(
        "def z(logits, labels, weight=1.0): return weight * logits.sum()\n"
        "def net(shape, classes, *, rngs): ...\n"
    )
    return path


@pytest.mark.parametrize("count", [1, 2, 7, 40])
def test_each_control_has_as_many_different_trials_in_the_same_conditions(count):
    methods = designed(alpha=range(2, 2 + count), learning_rate=[0.01, 0.1], epochs=7, prior="frequency")
    assert list(methods) == ["α", "cross-entropy", "L2", "label smoothing", "dropout"]
    for name, trials in methods.items():
        assert len(set(trials)) == len(trials) == 2 * count
        assert {" + ".join(trial.methods.values()) or "cross-entropy" for trial in trials} == {name}
        conditions, own = values(trials, "epochs", "learning_rate"), {(7, 0.01), (7, 0.1)}
        assert conditions >= own if name == "cross-entropy" else conditions == own


def test_trials_lie_in_the_middle_of_equal_steps_on_a_log_scale():
    rates = [trial.dropout for trial in designed(["dropout"], alpha=[2, 4])["dropout"]]
    assert rates == pytest.approx([0.05 * 10**0.25, 0.05 * 10**0.75], rel=0.02)


def test_a_shared_regulariser_stays_unless_the_control_varies_it():
    controls = ["activity_weight=1,2,3,4", "Dropout", "l2"]
    methods = designed(controls, alpha=1, hidden_weight=[1, 2, 3, 4], hidden_alpha=4, weight_decay=5e-3)
    decays = {name: len(values(trials, "weight_decay")) for name, trials in methods.items()}
    assert decays == {"hidden penalty": 1, "activity penalty": 1, "dropout": 1, "L2": 4}
    assert values(methods["dropout"], "weight_decay", "hidden_weight") == {(5e-3, 0)}
    assert {len(trials) for trials in methods.values()} == {4}


def test_a_regulariser_that_the_candidate_tunes_is_tuned_in_the_controls_too():
    methods = designed(alpha=[2, 4], weight_decay=[0, 5e-4])
    assert values(methods["dropout"], "weight_decay") == {(0,), (5e-4,)}
    assert values(methods["cross-entropy"], "weight_decay") == {(0,)}
    assert {len(trials) for trials in methods.values()} == {4}


def test_objectives_of_one_name_are_one_control(own):
    controls = [f"{own}:z(weight=1)", "Cross entropy", f"{own}:z(weight=2)", "focal-loss"]
    methods = designed(controls, alpha=[2, 4], weight_decay=5e-4)
    assert list(methods) == ["α", "z", "cross-entropy", "focal loss"]
    assert [trial.objective.options for trial in methods["z"]] == [{"weight": 1}, {"weight": 2}]
    assert all(values(trials, "weight_decay") == {(5e-4,)} for trials in methods.values())
    methods = designed([f"{own}:z", "alpha=3,5"], alpha=[2, 4])
    assert values(methods["z"], "learning_rate") == {(0.03,), (0.06,)}
    assert values(methods["α (control)"], "objective", "alpha") == {("intersection", 3), ("intersection", 5)}


def test_a_default_control_that_makes_no_sense_is_left_out_with_a_note(own, capsys):
    assert "dropout" not in designed(model=f"{own}:net")
    assert list(designed(alpha=1, dropout=[0.1, 0.2])) == [
        "dropout",
        "cross-entropy",
        "L2",
        "label smoothing",
    ]
    assert capsys.readouterr().out.count("left out") == 2
    with pytest.raises(InputError, match="takes no dropout"):
        designed(["dropout"], model=f"{own}:net")


@pytest.mark.parametrize(
    ("controls", "cause"),
    [
        (["l3"], "must be one of cross-entropy, l2"),
        (["seed=1,2"], "cannot vary --seed"),
        (["dropout=0.1,much"], "--dropout must be a number"),
        (["absent.py:f"], "no such file"),
        ([], "at least one control"),
    ],
)
def test_a_wrong_control_is_named(controls, cause):
    with pytest.raises(InputError, match=cause):
        designed(controls)
