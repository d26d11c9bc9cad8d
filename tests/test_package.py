"""The package as a whole: what importing it does, which way its imports run, and what it has released."""

import ast
import collections
import importlib.util
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import mpjax

pytestmark = pytest.mark.slow

PACKAGE = Path(__file__).parent.parent / "mpjax"
RELEASED = [
    line for line in Path(__file__).with_name("released.txt").read_text().splitlines() if line[0] != "#"
]

BASE = {"_core", "errors"}
LOWER = BASE | {"_runs", "data", "nn", "mathematics"}
# What each part may import besides itself. A module that is not named belongs to the mathematics.
MAY_IMPORT = {
    "__main__": {"cli"},
    "cli": LOWER | {"study", "shares", "training"},
    "study": LOWER | {"shares", "training"},
    "shares": LOWER | {"training"},
    "training": LOWER,
    "data": BASE,
    "_runs": BASE,
    "nn": BASE | {"mathematics"},
    "mathematics": BASE,
    "_core": {"errors"},
    "errors": set(),
}
BELOW_THE_CONFIG = [
    "_runs",
    *(f"training/{name}" for name in ("assembly", "task", "step", "loop", "scoring", "state")),
    *(f"training/{name}" for name in ("problem", "trials", "transfer", "parts", "devices")),
    *(f"study/{name}" for name in ("search", "tuning", "rows", "verdicts", "winners", "judging", "reports")),
]


def test_importing_mpjax_is_light_and_its_modules_load_on_first_use():
    modules = [line.removeprefix("import ") for line in RELEASED if line.startswith("import ")]
    program = f"""
import sys, jax
before = dict(jax.config.values)
import mpjax
assert before.items() <= jax.config.values.items()
assert not {{"flax", "orbax", "matplotlib", "scipy.optimize"}} & sys.modules.keys()
assert issubclass(mpjax.errors.InputError, ValueError) and not hasattr(mpjax, "nothing")
for name in {modules}:
    vars(mpjax).pop(name.split(".")[1], None)  # or an earlier module's imports would have put it there
    assert eval(name).__name__ == name
assert all(getattr(mpjax, name).__name__.endswith(name) and name in dir(mpjax) for name in mpjax.__all__)
assert [name for name in mpjax.__all__ if not callable(getattr(mpjax, name))] == ["losses"]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_public_module_is_an_attribute_of_the_package():
    modules = {module.name for module in pkgutil.iter_modules([PACKAGE]) if not module.name.startswith("_")}
    assert modules <= set(dir(mpjax))


def nodes(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def imported_names(path):
    """Return the full names of what a file imports, inside functions too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    names = []
    for node in nodes(path):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def test_imports_run_one_way():
    def part(name):
        return name if name in MAY_IMPORT else "mathematics"

    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = part(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        imported = {part(name.split(".")[1]) for name in imported_names(path) if name.startswith("mpjax.")}
        assert imported <= MAY_IMPORT[own] | {own}, path


@pytest.mark.parametrize("module", BELOW_THE_CONFIG)
def test_what_runs_a_recipe_knows_no_config(module):
    for path in list((PACKAGE / module).rglob("*.py")) or [PACKAGE / f"{module}.py"]:
        attributes = [node.attr for node in nodes(path) if isinstance(node, ast.Attribute)]
        assert "Config" not in [name.rpartition(".")[2] for name in imported_names(path)] + attributes, path


def test_no_two_classes_share_a_name():
    places = collections.defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for node in nodes(path):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(path.relative_to(PACKAGE).as_posix())
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_a_report_and_a_verdict_load_no_flax_or_orbax(tmp_path):
    (tmp_path / "scores.csv").write_text("method,seed,nll\na,0,1\na,1,2\nb,0,3\nb,1,5\n")
    program = """
import os, sys
from mpjax.cli import main
os.chdir(sys.argv[2])
assert main(["report", sys.argv[1], "--out", "report"]) == 0
assert main("judge scores.csv --candidate a --metric nll --same-test".split()) == 0
assert not {"flax", "orbax", "mpjax.training"} & sys.modules.keys()
"""
    run = Path(__file__).parent / "training" / "format-1"
    subprocess.run([sys.executable, "-c", program, run, tmp_path], check=True)
    assert (tmp_path / "studies/scores-judged/overview.png").exists()


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line.partition("(")[0])
def test_what_was_released_still_exists(line):
    name, bracket, arguments = line.removeprefix("import ").partition("(")
    found = pkgutil.resolve_name(name)
    if line.startswith("import "):
        assert inspect.ismodule(found)
        return
    module, _, attribute = name.rpartition(".")
    assert attribute in getattr(pkgutil.resolve_name(module), "__all__", [attribute])
    if bracket:
        released = inspect.signature(eval(f"lambda {arguments[:-1]}: None", {"inf": float("inf")})).parameters
        now = inspect.signature(found).parameters
        for position, (name, old) in enumerate(released.items()):
            assert name in now and (old.default is old.empty or now[name].default == old.default), name
            if old.kind is not old.KEYWORD_ONLY:
                assert (list(now).index(name), now[name].kind) == (position, old.kind), name
        added = [new for name, new in now.items() if name not in released]
        assert all(
            new.default is not new.empty or new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD) for new in added
        )
