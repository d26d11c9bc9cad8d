"""A user's function is known by what it computes: in another file, after an edit and after an upgrade."""

import argparse
import dataclasses
import fractions
import functools
import itertools
import sys
import types
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx

from mpjax.errors import InputError
from mpjax.training import folders, load_run, scale_pixels, train
from mpjax.training.parts import probes
from mpjax.training.problem import Problems
from tests.training import small

pytestmark = pytest.mark.slow


def recipe(**settings):
    return small.resolved(small.config(**settings), small.DATA)[0]


def is_same_run(first, second):
    """Whether they share a folder's name, which they must just where one is taken in the other's folder."""
    are_alike = first.objective.computes_like(second.objective) and first.model.computes_like(second.model)
    assert are_alike == (first.name == second.name)
    return are_alike


@pytest.fixture
def from_file(tmp_path):
    """The recipe that a new process would make of this source, in a new folder with these other files."""
    folders = (tmp_path / f"own {number} (a)" for number in itertools.count())

    def make(source, role="objective", **library):
        (lib := next(folders) / "lib").mkdir(parents=True)
        for name, text in library.items():
            (lib / f"{name}.py").write_text(text)
        (lib.parent / "own.py").write_text(source)
        try:
            return recipe(**{role: f"{lib.parent / 'own.py'}:{role}"})
        finally:
            for name in ("lib", "lib.helper", "lib.outer"):
                sys.modules.pop(name, None)

    return make


SOURCE = '''
import dataclasses, jax
SCALE = 2
@dataclasses.dataclass
class Shift:
    def __call__(self, x): return x + 1
def helper(x): return SCALE * x
def unrelated(): return 5
@jax.jit
def objective(logits, labels, power=1):
    """Words."""
    return Shift()(helper(logits[:, 0])) ** power - 7
'''
MODEL = """
from flax import nnx
def unrelated(): return 5
class Net(nnx.Module):
    def __init__(self, classes, rngs):
        self.first = nnx.Linear(64, 4, kernel_init=nnx.initializers.normal(0.1), rngs=rngs)
        self.last = nnx.Linear(4, classes, kernel_init=nnx.initializers.zeros, rngs=rngs)
    def __call__(self, x): return self.last(nnx.relu(self.first(x.reshape(len(x), -1))))
def model(shape, classes, *, rngs): return Net(classes, rngs)
"""


@pytest.mark.parametrize(("role", "source"), [("objective", SOURCE), ("model", MODEL)], ids=["loss", "model"])
def test_a_comment_a_move_or_an_unrelated_function_makes_no_other_run(from_file, role, source):
    edited = "# A comment.\n\n" + source.replace("Words.", "Others.").replace("return 5", "return 6")
    assert is_same_run(from_file(source, role), from_file(edited, role))


@pytest.mark.parametrize(
    ("role", "source", "edits"),
    [
        ("objective", SOURCE, {"- 7": "- 8", "= 2": "= 3", "E * x": "E / x", "+ 1": "+ 2", "r=1": "r=2"}),
        (
            "model",
            MODEL,
            {"normal(0.1)": "normal(0.2)", "relu": "tanh", "classes, rngs)\n": "classes, nnx.Rngs(0))\n"},
        ),
    ],
    ids=["loss", "model"],
)
def test_an_edit_to_the_code_that_it_uses_makes_another_run(from_file, role, source, edits):
    first = from_file(source, role)
    for old, new in edits.items():
        assert not is_same_run(first, from_file(source.replace(old, new), role)), new


def test_it_counts_which_option_is_read(from_file):
    source = "def objective(z, y, a=0.5, b=0.25): return a * z[:, 0]"
    assert not is_same_run(from_file(source), from_file(source.replace("a * z", "b * z")))


DROPPING = """
from flax import nnx
def model(shape, classes, *, rngs):
    last = nnx.Linear(64, classes, rngs=rngs)
    return nnx.Sequential(lambda x: x.reshape(len(x), -1), nnx.Dropout(0.1, rngs=rngs), last)
"""


@pytest.mark.parametrize(
    ("role", "source", "old", "new"),
    [
        ("model", DROPPING, "0.1", "0.8"),
        ("objective", "def objective(z, y, *, epoch): return (epoch < 1) * z[:, 0]", "< 1", "< 2"),
    ],
    ids=["in training alone", "in the first epochs alone"],
)
def test_other_libraries_hide_no_edit(from_file, monkeypatch, role, source, old, new):
    before = getattr(from_file(source, role), role)
    monkeypatch.setattr(probes, "_libraries", lambda: "others")
    assert not before.computes_like(getattr(from_file(source.replace(old, new), role), role))


def test_to_predict_a_model_need_only_give_the_same_logits(from_file):
    first = from_file(MODEL, "model").model
    for old, new, is_same in [
        ("(0.1)", "(0.2)", True),
        ("nnx.relu", "__import__('jax').jit(nnx.relu)", True),
        ("relu", "relu6", False),
    ]:
        assert first.scores_like(from_file(MODEL.replace(old, new), "model").model) == is_same


# Each has a gap, with a text for it before the edit and one after.
HIDDEN_EDITS = {
    "a polynomial": ("P = np.polynomial.Polynomial([1, GAP])", "P.coef[1] * z[:, 0]", "2", "3"),
    "a sparse matrix": (
        "import scipy.sparse\nCOSTS = scipy.sparse.csr_matrix([[0, 1, 0], [0, 0, GAP], [1, 0, 0]])",
        "(z @ COSTS.toarray()).sum(1)",
        "2",
        "3",
    ),
    "a cached property": (
        "class Options:\n @functools.cached_property\n def weight(self): return GAP\nOPTIONS = Options()",
        "OPTIONS.weight * z[:, 0]",
        "2",
        "3",
    ),
    "one cell of a large array in an inner jit": (
        "TABLE = np.ones(100_000, np.float32)\nTABLE[54_321] = GAP\n"
        "look_up = jax.jit(lambda y: jnp.asarray(TABLE)[y])",
        "look_up(y) * z[:, 0]",
        "2",
        "3",
    ),
    "a stopped gradient": ("", "z[:, 0] * GAP(z[:, 1])", "", "jax.lax.stop_gradient"),
    "a derivative rule": (
        "same = jax.custom_vjp(lambda x: x)\nsame.defvjp(lambda x: (x, None), lambda _, g: (GAP * g,))",
        "same(z[:, 0])",
        "2",
        "3",
    ),
    "a threshold on the epoch": ("", "jnp.where(epoch < GAP, z[:, 0], z[:, 1])", "2", "3"),
    "a callback": (
        "def weigh(y): return np.float32(GAP + np.asarray(y))",
        "z[:, 0] * jax.pure_callback(weigh, jax.ShapeDtypeStruct(y.shape, 'float32'), y)",
        "2",
        "3",
    ),
    "which function is repeated": (
        "STEPS = [jnp.sin, jnp.cos, GAP]",
        "STEPS[2](z[:, 0])",
        "jnp.sin",
        "jnp.cos",
    ),
}


@pytest.mark.parametrize(("setup", "losses", "old", "new"), HIDDEN_EDITS.values(), ids=HIDDEN_EDITS)
def test_an_edit_counts_wherever_it_hides(from_file, setup, losses, old, new):
    imports = "import functools, jax, jax.numpy as jnp, numpy as np"
    source = f"{imports}\n{setup}\ndef objective(z, y, *, epoch): return {losses}"
    first, same, edited = (from_file(source.replace("GAP", text)) for text in (old, old, new))
    assert is_same_run(first, same) and not is_same_run(first, edited)


HELPER = "SCALE = 2\ndef shrink(z): return z[:, 0] / SCALE\ndef idle(): return 5\n"
OUTER = "def outer(z):\n from . import helper\n return helper.shrink(z)"
WAYS_TO_A_HELPER = {
    "dotted": "import lib.helper\ndef objective(z, y): return lib.helper.shrink(z)",
    "inside": "def objective(z, y):\n from lib.helper import shrink as f\n return f(z)",
    "relative, inside": "from lib.outer import outer\ndef objective(z, y): return outer(z)",
    "by its name": "from lib import helper\ndef objective(z, y): return getattr(helper, 'shrink')(z)",
    "by importlib": (
        "import importlib\ndef objective(z, y): return importlib.import_module('lib.helper').shrink(z)"
    ),
}


@pytest.mark.parametrize("source", WAYS_TO_A_HELPER.values(), ids=WAYS_TO_A_HELPER)
def test_a_helper_counts_however_it_is_reached(from_file, source):
    helpers = HELPER, "# A comment.\n" + HELPER.replace("5", "6"), HELPER.replace("= 2", "= 3")
    first, same, edited = (from_file(source, helper=helper, outer=OUTER) for helper in helpers)
    assert is_same_run(first, same) and not is_same_run(first, edited)


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda x: argparse.Namespace(epsilon=x), lambda held: held.epsilon),
        (lambda x: types.MappingProxyType({"epsilon": x}), lambda held: held["epsilon"]),
        (lambda x: type("Options", (), {"_epsilon": x}), lambda held: held._epsilon),
        (dataclasses.make_dataclass("Options", ["epsilon"], slots=True), lambda held: held.epsilon),
        (fractions.Fraction, float),
        (pd.Series, np.asarray),
    ],
)
def test_a_closed_over_value_counts_whatever_holds_it(hold, read):
    def closing_over(held):
        return recipe(objective=lambda logits, labels: read(held) * logits[:, 0])

    first, same, other = (closing_over(hold(value)) for value in (2, 2, 3))
    assert is_same_run(first, same) and not is_same_run(first, other)


def test_an_option_that_cannot_be_typed_counts():
    def stepping(logits, labels, steps):
        return steps["last"](logits[:, 0])

    first, same, other = (
        recipe(objective=functools.partial(stepping, steps={"last": last}))
        for last in (jnp.sin, jnp.sin, jnp.cos)
    )
    assert is_same_run(first, same) and not is_same_run(first, other)


class Weighted(nnx.Module):
    def __init__(self, weights, seed=0):
        self.weights, self.layer = nnx.Variable(jnp.array(weights)), nnx.Linear(3, 3, rngs=nnx.Rngs(seed))

    def __call__(self, logits, labels):
        return self.layer(logits) @ self.weights[...]


def test_a_modules_variables_tell_its_instances_apart():
    instances = Weighted([1, 1, 1]), Weighted([1, 1, 1]), Weighted([9, 0, 1]), Weighted([1, 1, 1], seed=1)
    first, *others = (recipe(objective=each) for each in instances)
    assert [is_same_run(first, other) for other in others] == [True, False, False]


NOTEBOOK = """
import optax
from flax import nnx
SCALE = 1
def loss(z, y): return SCALE * optax.softmax_cross_entropy_with_integer_labels(z, y)
class Loss(nnx.Module):
    def __init__(self): ...
    def __call__(self, z, y): return loss(z, y)
class Net(nnx.Module):
    def __init__(self, shape, classes, *, rngs): self.layer = nnx.Linear(64, classes, rngs=rngs)
    def __call__(self, x): return SCALE * self.layer(x.reshape(len(x), -1))
"""


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(NOTEBOOK, cells := {"__name__": "__main__"})
    return cells


@pytest.mark.parametrize(("role", "name"), [("objective", "loss"), ("objective", "Loss"), ("model", "Net")])
def test_a_global_that_is_edited_in_one_process_is_trained_and_predicted_with(notebook, role, name):
    settings, images = {role: notebook[name], "alpha": 1, "epochs": 1, "head_gain": 0}, small.DATA.test.inputs
    first = small.trained(None, **settings)
    assert first.logits(images).any()
    notebook["SCALE"] = 0
    second = small.trained(None, **settings)
    assert second.path != first.path
    assert second.metrics[0]["train"]["loss"] == pytest.approx(np.log(3) if role == "model" else 0)
    assert second.summary["test"]["nll"] == pytest.approx(np.log(3))
    assert not second.logits(images).any()
    notebook["SCALE"] = 1
    assert small.trained(None, **settings).metrics == first.metrics


def upgrade_jax(monkeypatch):
    """The same code now traces to another program."""
    program = probes._program
    monkeypatch.setattr(probes, "_libraries", lambda: "later ones")
    monkeypatch.setattr(probes, "_program", lambda *arguments: program(*arguments) + "// lowered otherwise")


def test_an_upgrade_orphans_no_run_and_hides_no_edit(notebook, monkeypatch, capsys):
    settings = {"objective": notebook["loss"], "model": notebook["Net"], "epochs": 2}
    config, before = small.config(**settings), recipe(**settings)
    small.stop_after(1, config, dataset=small.DATA)
    (folder,) = Path("runs").iterdir()

    upgrade_jax(monkeypatch)
    after = recipe(**settings)
    assert after.model.digest != before.model.digest and after.objective.digest != before.objective.digest
    run = train(config, dataset=small.DATA)
    assert run.path == folder and "Resuming after epoch 1" in capsys.readouterr().out
    assert small.trained(folder, **settings).metrics == run.metrics
    images = small.DATA.test.inputs
    opened = load_run(folder, model=notebook["Net"])
    np.testing.assert_allclose(opened.logits(images), run.model(scale_pixels(images)), atol=1e-5)

    notebook["SCALE"] = 1.01
    with pytest.raises(InputError, match="Net, whose code has changed; --objective loss, whose code has"):
        small.trained(folder, **settings)
    with pytest.raises(InputError, match="code has changed"):
        load_run(folder, model=notebook["Net"])
    assert folders.place(config, None, Problems(small.DATA)).folder.path != folder
