"""A digest of a user's function: its code, and the user's own helpers, classes and constants that it uses.

Comments, docstrings, the file's place and its other functions are no part of it, nor is any library's code.
"""

import argparse
import ast
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import importlib.util
import inspect
import itertools
import linecache
import numbers
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from mpjax._runs import names

IsOwn = Callable[[str | None], bool]  # of a module's name

_KNOWN_BY_REPR = (numbers.Number, str, bytes, range, slice, np.generic, np.dtype, enum.Enum, PurePath)


class Digests(NamedTuple):
    """They are equal unless `whole` has something to add, so most runs are named alike in every format."""

    whole: str
    format_2: str  # blind to helpers behind an import, to Flax variables, and to which value a repeat is


def digests(value: Any) -> Digests:
    walk = _Walk(value)
    direct = walk.describe(value)
    added = [*walk.behind_modules(), *walk.variables(), *walk.repeats]
    return Digests(names.digest([direct, added] if added else direct), names.digest(direct))


class _Walk:
    """Describes values as JSON, each of them once."""

    def __init__(self, start: Any) -> None:
        # The start's own package is the user's, even if it is installed.
        self._home = (getattr(start, "__module__", None) or "").partition(".")[0] if callable(start) else None
        self._seen: dict[int, Any] = {}  # kept alive, so that no id is used again
        self._places: dict[int, int] = {}  # the order in which they were met
        self.repeats: list[int] = []

    def is_own(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        library = package in sys.stdlib_module_names or package == "mpjax" or "-packages" in file
        return not library or package == self._home != "builtins"

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, _KNOWN_BY_REPR):
            return repr(value)
        if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
            array = jax.random.key_data(value) if "key" in value.dtype.name else value
            return [value.shape, value.dtype.name, hashlib.sha256(np.asarray(array).tobytes()).hexdigest()]
        if id(value) in self._seen and not isinstance(value, tuple | frozenset):
            if not isinstance(value, ModuleType) or self.is_own(value.__name__):
                self.repeats.append(self._places[id(value)])
            return "again"
        self._seen[id(value)] = value
        self._places.setdefault(id(value), len(self._places))
        return [self.describe(part) for part in _parts(value, self.is_own)]

    def behind_modules(self) -> list[Any]:
        """The members of the user's modules that the code names, however it comes by those modules."""
        found: list[Any] = []
        done: set[tuple[str, str]] = set()
        while members := {key: value for key, value in self._named_members().items() if key not in done}:
            done.update(members)
            found += [[name, self.describe(value)] for (_, name), value in members.items()]
        return found

    def variables(self) -> list[Any]:
        """The values of the Flax variables that were met, alone or inside a module."""
        seen = list(self._seen.values())
        states = [each for each in seen if isinstance(each, nnx.Variable)]
        modules = [nnx.state(each) for each in seen if isinstance(each, nnx.Module)]
        return [self.describe(leaf) for leaf in jax.tree.leaves([states, modules])]

    def _named_members(self) -> dict[tuple[str, str], Any]:
        """By module and name. Those that a function reads as `name` or `module.name` are described."""
        seen = list(self._seen.values())
        modules = [each for each in seen if isinstance(each, ModuleType)]
        named: set[str] = set()
        described: set[tuple[str, str]] = set()
        for function in seen:
            if isinstance(function, FunctionType) and self.is_own(function.__globals__.get("__name__")):
                modules += _imports(function, self.is_own)
                named.update(_names(function))
                direct = [each.__name__ for each in _read(function) if isinstance(each, ModuleType)]
                home = function.__globals__.get("__name__", "")
                described.update(itertools.product([home, *direct], _names(function)))
        return {
            (module.__name__, name): value
            for module in modules
            if self.is_own(module.__name__)
            for name, value in sorted(vars(module).items())
            if name in named or ("getattr" in named and callable(value))
            if not name.startswith("__") and (module.__name__, name) not in described
        }


def _parts(value: Any, is_own: IsOwn) -> list[Any]:
    if isinstance(value, list | tuple | Mapping):
        return list(value.items() if isinstance(value, Mapping) else value)
    if isinstance(value, SimpleNamespace | argparse.Namespace):
        return sorted(vars(value).items())
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):  # it has slots
        return [type(value), *(getattr(value, field.name, None) for field in dataclasses.fields(value))]
    if hasattr(type(value), "to_numpy"):  # of pandas
        return value.to_numpy().tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, FunctionType) and is_own(value.__globals__.get("__name__")):
        defaults = value.__defaults__, value.__kwdefaults__
        return [_code(value.__code__), defaults, _cells(value), _globals(value, is_own)]
    members = sorted(getattr(value, "__dict__", {}).items())
    functions = [each for _, each in members if isinstance(each, FunctionType) and is_own(each.__module__)]
    if hasattr(value, "__wrapped__"):  # by `jax.jit` or the like; a `custom_jvp` also holds its rule
        return [value.__wrapped__, functions]
    if isinstance(value, FunctionType):
        return [value.__name__, _cells(value)]
    if isinstance(value, type):
        public = [member for member in members if not member[0].startswith(("__", "_abc_"))]
        return [value.__bases__, public, functions] if is_own(value.__module__) else [value.__name__]
    return [type(value), members if is_own(type(value).__module__) else getattr(value, "__name__", None)]


def _cells(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _globals(function: FunctionType, is_own: IsOwn) -> list[Any]:
    found, attributes = _read(function), _names(function)
    modules = [vars(value) for value in found if isinstance(value, ModuleType) and is_own(value.__name__)]
    return found + [module[name] for module in modules for name in attributes if name in module]


def _read(function: FunctionType) -> list[Any]:
    """The global values that it reads."""
    read = sorted({step.argval for step in _steps(function) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    return [function.__globals__[name] for name in read if name in function.__globals__]


def _names(function: FunctionType) -> list[str]:
    return sorted({name for code in _nested(function.__code__) for name in code.co_names})


def _imports(function: FunctionType, is_own: IsOwn) -> list[ModuleType]:
    """The user's modules that it imports when it is called. They are imported now; libraries are not."""
    steps, modules = _steps(function), []
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname != "IMPORT_NAME":
            continue
        if level.argval or (is_own(step.argval) and not _is_unloaded_library(step.argval)):
            with contextlib.suppress(ImportError):  # the function may do without it, or will say so itself
                modules.append(
                    __import__(step.argval, function.__globals__, {}, members.argval, level.argval)
                )
    return modules


def _is_unloaded_library(module: str) -> bool:
    package = module.partition(".")[0]
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    return spec is not None and "-packages" in str(spec.origin or spec.submodule_search_locations)


def _steps(function: FunctionType) -> list[dis.Instruction]:
    steps = (step for code in _nested(function.__code__) for step in dis.get_instructions(code))
    return [step for step in steps if step.opname != "EXTENDED_ARG"]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _code(code: CodeType) -> str | CodeType:
    """The source, which is alike in every Python; or the bytecode, if no source compiles to it any more."""
    with contextlib.suppress(OSError, SyntaxError):
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
        file = compile("".join(linecache.getlines(code.co_filename)), "", "exec", dont_inherit=True)
        if code.co_name != "<lambda>" and code in _nested(file):
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                    del node.body[0]
            return ast.unparse(tree)
    return code
