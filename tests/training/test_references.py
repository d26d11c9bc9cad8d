"""How a user's function is named, and what is wrong with a name."""

import functools

import numpy as np
import pytest
from flax import nnx

from mpjax._runs.calls import Call
from mpjax.errors import InputError
from mpjax.training import Config
from mpjax.training.resolve import draft
from tests.training import own, small


def drafted(**settings):
    return draft(Config(**settings))


def test_a_module_class_has_the_options_of_its_constructor():
    class Net(nnx.Module):
        def __init__(self, input_shape, classes, *, rngs, dropout=0.0): ...

    assert drafted(model=Net, dropout=0.1).model.options == {"dropout": 0}
    with pytest.raises(InputError, match="unexpected keyword argument 'hidden'"):
        drafted(model=functools.partial(Net, hidden=3))


def test_a_dotted_name_is_recorded_so_that_it_can_be_typed_again():
    objective = drafted(objective="optax:losses.softmax_cross_entropy_with_integer_labels").objective
    assert drafted(objective=objective.to_json()["reference"]).objective == objective
    assert "." not in objective.name


def test_every_spelling_of_one_function_is_one_run():
    def key(objective, **settings):
        return small.resolved(small.config(objective=objective, **settings), small.DATA)[0].key

    spellings = [f"{own.__file__}:poly(epsilon=1)", "tests.training.own:poly"]
    spellings.append(functools.partial(own.poly, epsilon=np.float64(1)))
    assert {key(each, alpha=7) for each in spellings} == {key(own.poly)}
    assert key(own.poly) != key(functools.partial(own.poly, epsilon=2))
    assert drafted(objective=own.poly, weight_decay=1).methods == {"objective": "poly", "weight_decay": "L2"}
    as_options = drafted(objective="intersection(alpha=4)", model="mlp(width=8, depth=2)")
    assert as_options == drafted(alpha=4, model="mlp", width=8)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"objective": "absent.py:poly"}, "no such file absent.py"),
        ({"objective": "absent.module:poly"}, "no module named absent"),
        ({"objective": "tests.training.own:ploy"}, "has no 'ploy'"),
        ({"objective": "tests.training.own:poly(eps=1)"}, "unexpected keyword argument 'eps'"),
        ({"objective": "tests.training.own:poly(epsilon=print(1))"}, "options must be name=value"),
        ({"objective": "tests.training.own:poly(2)"}, "options must be name=value"),
        ({"objective": "tests.training.own:math"}, "not a function"),
        ({"objective": "intersection(alpha=-1)"}, "--alpha must be positive"),
        ({"model": "mlp(hidden=3)"}, "no option 'hidden'"),
        ({"model": own.poly}, "rngs"),
        ({"model": own.linear, "dropout": 0.1}, "parameter `dropout`"),
    ],
)
def test_a_wrong_reference_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        drafted(**settings)


def test_a_default_that_is_now_supplied_names_the_released_run_once_it_is_given(tmp_path):
    (path := tmp_path / "own.py").write_text("def flood(logits, labels, epoch=5, progress=1.0): ...")
    given, asking = (
        drafted(objective=f"{path}:flood{end}").objective for end in ("(epoch=5, progress=1)", "")
    )
    released = Call("flood", {"epoch": 5, "progress": 1}, digest="0123abcd")
    assert released.is_spelt_like(given) and not released.is_spelt_like(asking)
