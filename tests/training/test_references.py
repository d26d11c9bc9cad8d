"""What a user's function is known by."""

import argparse
import dataclasses
import fractions
import functools
import itertools
import sys
import types

import numpy as np
import pandas as pd
import pytest
from flax import nnx

from mpjax.errors import InputError
from mpjax.training import Config
from mpjax.training.parts.references import Reference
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


HELPER = (
    "SCALE = 2\ndef square(x): return x * x\ndef shrink(x): return square(x) / SCALE\ndef idle(): return 5\n"
)
WAYS_TO_A_HELPER = {
    "dotted": "import lib.helper\ndef loss(z, y): return lib.helper.shrink(z)",
    "inside": "def loss(z, y):\n import lib.helper\n return lib.helper.shrink(z)",
    "from, inside": "def loss(z, y):\n from lib.helper import shrink as f\n return f(z)",
    "renamed, inside": "def loss(z, y):\n import lib.helper as h\n return h.shrink(z)",
    "relative, inside": "from lib.outer import outer\ndef loss(z, y): return outer(z)",
    "passed on": "import lib.helper as h\ndef f(m, z): return m.shrink(z)\ndef loss(z, y): return f(h, z)",
    "by its name": "from lib import helper\ndef loss(z, y): return getattr(helper, 'shrink')(z)",
}


@pytest.fixture
def with_helper(tmp_path, monkeypatch):
    """The config that a new process would make, in a new folder."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def config(source, helper):
        (lib := next(folders) / "lib").mkdir(parents=True)
        (lib / "helper.py").write_text(helper)
        (lib / "outer.py").write_text("def outer(z):\n from . import helper\n return helper.shrink(z)")
        (lib.parent / "own.py").write_text(source)
        made = Config(objective=f"{lib.parent / 'own.py'}:loss")
        assert np.isfinite(made.objective(3.0, 0))
        for name in ("lib", "lib.helper", "lib.outer"):
            sys.modules.pop(name, None)
        return made

    return config


@pytest.mark.parametrize("source", WAYS_TO_A_HELPER.values(), ids=WAYS_TO_A_HELPER)
def test_a_helper_counts_however_it_is_reached(with_helper, source):
    first = with_helper(source, HELPER).objective.identity
    assert with_helper(source, "# A comment.\n" + HELPER).objective.identity == first
    for old, new in [("x * x", "x + x"), ("= 2", "= 3"), ("/ SCALE", "* SCALE")]:
        assert with_helper(source, HELPER.replace(old, new)) != with_helper(source, HELPER)
    if "getattr" not in source:
        assert with_helper(source, HELPER.replace("5", "6")).objective.identity == first


def test_a_library_that_a_function_imports_is_not_loaded_for_its_digest(from_file, monkeypatch):
    monkeypatch.delitem(sys.modules, "mypy", raising=False)
    from_file("def loss(z, y):\n import mypy, no_such_module\n")
    assert "mypy" not in sys.modules


REPEATS = "from math import sin, cos\nSTEPS = [sin, cos, sin]\ndef loss(z, y): return STEPS[2](z)"


def test_it_counts_which_value_is_repeated(from_file):
    def given(*steps):
        return Config(objective=functools.partial(own.poly, epsilon={"steps": steps}))

    assert from_file(REPEATS) == from_file(REPEATS) != from_file(REPEATS.replace("sin]", "cos]"))
    assert given(nnx.relu, nnx.tanh, nnx.relu) != given(nnx.relu, nnx.tanh, nnx.tanh)


# The digests are those that the release of format 2 recorded.
@pytest.mark.parametrize(
    ("source", "digest", "named_alike"),
    [
        ("from lib import helper\ndef loss(z, y): return helper.shrink(z)", "eef3771b", True),
        (WAYS_TO_A_HELPER["dotted"], "3ebc57b8", False),
        (REPEATS, "dd8f52ec", False),
    ],
)
def test_an_unchanged_function_is_the_one_in_an_earlier_folder(with_helper, source, digest, named_alike):
    stored = Reference({"name": "loss", "options": {}, "digest": digest})
    fresh = with_helper(source, HELPER).objective
    assert stored == fresh.shallow
    assert (stored == fresh) == named_alike
    assert stored.was_edited_into(with_helper(source + " + 1", HELPER).objective.shallow)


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


def test_a_module_class_has_the_options_of_its_constructor():
    class Net(nnx.Module):
        def __init__(self, input_shape, classes, *, rngs, dropout=0.0): ...

    assert Config(model=Net, dropout=0.1).function("model").options == {"dropout": 0}
    with pytest.raises(InputError, match="unexpected keyword argument 'hidden'"):
        Config(model=functools.partial(Net, hidden=3))


def test_a_dotted_name_is_recorded_so_that_it_can_be_typed_again():
    objective = Config(objective="optax:losses.softmax_cross_entropy_with_integer_labels").objective
    assert Config(objective=objective.record["reference"]).objective == objective
    assert "." not in objective.name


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


class Weighted(nnx.Module):
    def __init__(self, weights, seed=0):
        self.weights, self.layer = nnx.Variable(np.array(weights)), nnx.Linear(2, 2, rngs=nnx.Rngs(seed))

    def __call__(self, logits, labels): ...


def test_a_modules_variables_tell_its_instances_apart():
    instances = Weighted([1, 1]), Weighted([1, 1]), Weighted([9, 0]), Weighted([1, 1], seed=1)
    first, same, *others = (Config(objective=each).objective for each in instances)
    assert first == same and all(first != other for other in others)
    assert all(first.shallow.digest == other.shallow.digest for other in others)


def test_a_default_that_is_now_supplied_names_the_released_run_once_it_is_given(tmp_path):
    (path := tmp_path / "own.py").write_text("def flood(logits, labels, epoch=5, progress=1.0): ...")
    given, asking = (
        Config(objective=f"{path}:flood{end}").objective for end in ("(epoch=5, progress=1)", "")
    )
    released = Reference(asking.shallow.record | {"options": {"epoch": 5, "progress": 1}})
    assert given.shallow == released != asking.shallow
