"""The package as a whole: what importing it does, which way its imports run, and what it has released."""

import ast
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


def imported_parts(path):
    """Return the top-level parts of mpjax that a file imports, inside functions too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("mpjax.")}


def test_imports_run_one_way():
    def part(name):
        return name if name in MAY_IMPORT else "mathematics"

    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = part(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        assert set(map(part, imported_parts(path))) <= MAY_IMPORT[own] | {own}, path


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
