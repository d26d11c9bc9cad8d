"""What a user's function is known by."""

import argparse
import dataclasses
import fractions
import functools
import itertools
import types

import numpy as np
import pandas as pd
import pytest
from flax import nnx

from mpjax.cli import main
from mpjax.errors import InputError
from mpjax.training import Config
from tests.training import own

SOURCE = '''
import dataclasses, jax
SCALE = 2
@dataclasses.dataclass
class Shift:
    def __call__(self, x): return x + 1
def helper(x): return SCALE * x
def unrelated(): return 5
@jax.jit
def loss(logits, labels, power=1):
    """Words."""
    return Shift()(helper(logits[:, 0])) ** power - 7
'''


@pytest.fixture
def from_file(tmp_path):
    names = (tmp_path / f"own {number} (a).py" for number in itertools.count())

    def config(source):
        (path := next(names)).write_text(source)
        return Config(objective=f"{path}:loss")

    return config


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("Words.", "Other words.", True),
        ("return 5", "return 6  # a comment", True),
        ("import dataclasses, jax", "\n\nimport dataclasses, jax", True),
        ("- 7", "- 8", False),
        ("SCALE = 2", "SCALE = 3", False),
        ("SCALE * x", "SCALE / x", False),
        ("x + 1", "x + 2", False),
        ("power=1", "power=2", False),
    ],
)
def test_a_function_is_known_by_the_code_that_it_uses(from_file, old, new, same):
    assert (from_file(SOURCE) == from_file(SOURCE.replace(old, new))) == same


def test_a_function_with_no_file_is_known_by_its_bytecode_and_closure():
    def typed(source):
        exec(source, namespace := {"__name__": "__main__"})
        return Config(objective=namespace["loss"])

    def weighted(weights):
        return Config(objective=lambda logits, labels: weights[labels])

    assert typed(SOURCE) == typed("\n" + SOURCE) != typed(SOURCE.replace("SCALE * x", "SCALE / x"))
    assert weighted(np.ones(3)) == weighted(np.ones(3)) != weighted(np.zeros(3))


@pytest.mark.parametrize(
    "holder",
    [
        lambda x: types.SimpleNamespace(epsilon=x),
        lambda x: argparse.Namespace(epsilon=x),
        lambda x: types.MappingProxyType({"epsilon": x}),
        lambda x: type("Options", (), {"_epsilon": x, "__module__": "__main__"}),
        dataclasses.make_dataclass("Options", ["epsilon"], slots=True),
        fractions.Fraction,
        pd.Series,
    ],
)
def test_a_value_counts_whatever_holds_it(holder):
    def closing_over(held):
        return Config(objective=lambda logits, labels: held)

    assert closing_over(holder(1)) == closing_over(holder(1)) != closing_over(holder(2))


def test_a_flag_that_would_leave_a_models_own_dropout_on_is_refused(capsys):
    assert main(["sweep", "--model", "tests.training.own:net", "--dropout", "0", "0.2"]) == 1
    assert "give the model the option dropout=0.0" in capsys.readouterr().err


def test_a_module_class_has_the_options_of_its_constructor():
    class Net(nnx.Module):
        def __init__(self, input_shape, classes, *, rngs, dropout=0.0): ...

    assert Config(model=Net, dropout=0.1).function("model").options == {"dropout": 0}
    with pytest.raises(InputError, match="unexpected keyword argument 'hidden'"):
        Config(model=functools.partial(Net, hidden=3))


def test_every_spelling_of_one_function_is_one_config():
    spellings = [f"{own.__file__}:poly(epsilon=1)", "tests.training.own:poly", own.poly]
    spellings.append(functools.partial(own.poly, epsilon=np.float64(1)))
    assert len({Config(objective=each, alpha=7) for each in spellings}) == 1
    assert Config(objective=own.poly) != Config(objective=functools.partial(own.poly, epsilon=2))
    assert Config(objective=own.poly, weight_decay=1).methods == {"objective": "poly", "weight_decay": "L2"}
    assert Config(objective="intersection(alpha=4)", model="mlp(width=8, depth=2)") == Config(
        alpha=4, model="mlp", width=8
    )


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
        Config(**settings)
