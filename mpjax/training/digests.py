"""Hash a user's function: its code, and the user's own helpers, classes and constants that it uses.

Comments, docstrings, the file's place and its other functions are no part of it, nor is any library's code.
Runs are named after these digests, so what they cover, and its order, must not change.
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
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np
from flax import nnx

from mpjax._runs import names

_KNOWN_BY_REPR = (numbers.Number, str, bytes, range, slice, np.generic, np.dtype, enum.Enum, PurePath)


def digests(value: Any) -> dict[str, str]:
    """Return the "shallow" digest, of what the value refers to directly, and the "full" one.

    The full one adds helpers behind an import, the values of Flax variables, and which value each repeat is.
    Where there are none of those, the two are equal.
    """
    describer = _Describer(value)
    direct = describer.describe(value)
    indirect = [*describer.describe_imported_helpers(), *describer.describe_variables(), *describer.repeats]
    return {"shallow": names.digest(direct), "full": names.digest([direct, indirect] if indirect else direct)}


class _Describer:
    """Describes values as JSON, each of them once."""

    def __init__(self, start: Any) -> None:
        # The package of the function itself is the user's, even if it is installed.
        self._own_package = _package(getattr(start, "__module__", None)) if callable(start) else None
        self._seen: list[Any] = []  # kept alive, so that no id is used again
        self._positions: dict[int, int] = {}  # in `_seen`, by id
        self.repeats: list[int] = []  # the positions of the values that were met again

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, _KNOWN_BY_REPR):
            return repr(value)
        if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
            array = jax.random.key_data(value) if "key" in value.dtype.name else value
            return [value.shape, value.dtype.name, hashlib.sha256(np.asarray(array).tobytes()).hexdigest()]
        if id(value) not in self._positions:
            self._positions[id(value)] = len(self._seen)
            self._seen.append(value)
        elif not isinstance(value, tuple | frozenset):  # whether equal ones are one object is up to Python
            if not isinstance(value, ModuleType) or self._is_own(value.__name__):
                self.repeats.append(self._positions[id(value)])
            return "again"
        return [self.describe(child) for child in self._children(value)]

    def describe_imported_helpers(self) -> list[Any]:
        """Describe the members of the user's modules that the code names, however it gets those modules."""
        descriptions: list[Any] = []
        done: set[tuple[str, str]] = set()
        while True:  # a helper may name further ones
            members = {key: value for key, value in self._named_members().items() if key not in done}
            if not members:
                return descriptions
            done.update(members)
            descriptions += [[name, self.describe(value)] for (_, name), value in members.items()]

    def describe_variables(self) -> list[Any]:
        """Describe the values of the Flax variables that were met, alone or inside a module."""
        variables = _instances(self._seen, nnx.Variable)
        states = [nnx.state(module) for module in _instances(self._seen, nnx.Module)]
        return [self.describe(leaf) for leaf in jax.tree.leaves([variables, states])]

    def _is_own(self, module: str | None) -> bool:
        package = _package(module)
        if package == self._own_package and package != "builtins":
            return True
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return not (package in sys.stdlib_module_names or package == "mpjax" or "-packages" in file)

    def _own_modules(self, values: list[Any]) -> list[ModuleType]:
        return [module for module in _instances(values, ModuleType) if self._is_own(module.__name__)]

    def _is_own_function(self, value: Any) -> bool:
        return isinstance(value, FunctionType) and self._is_own(value.__globals__.get("__name__"))

    def _named_members(self) -> dict[tuple[str, str], Any]:
        """Return, by module and name, the members that the user's functions name but do not read directly."""
        modules = _instances(self._seen, ModuleType)
        used_names: set[str] = set()
        read_directly: set[tuple[str, str]] = set()  # as `name` or `module.name`
        for function in filter(self._is_own_function, self._seen):
            modules += self._inner_imports(function)
            used_names.update(_used_names(function))
            visible = [module.__name__ for module in _instances(_read_globals(function), ModuleType)]
            visible.append(function.__globals__.get("__name__", ""))
            read_directly.update(itertools.product(visible, _used_names(function)))
        members = {}
        for module in self._own_modules(modules):
            for name, value in sorted(vars(module).items()):
                may_be_used = name in used_names or ("getattr" in used_names and callable(value))
                if may_be_used and not name.startswith("__") and (module.__name__, name) not in read_directly:
                    members[module.__name__, name] = value
        return members

    def _inner_imports(self, function: FunctionType) -> list[ModuleType]:
        """Import the user's modules that the function imports when it is called. Libraries are not loaded."""
        code, modules = _instructions(function), []
        # An import statement loads its level and its list of members, and then runs IMPORT_NAME.
        for level, members, name in zip(code, code[1:], code[2:], strict=False):
            if name.opname != "IMPORT_NAME":
                continue
            is_relative = bool(level.argval)
            if is_relative or (self._is_own(name.argval) and not _is_unloaded_library(name.argval)):
                with contextlib.suppress(ImportError):  # the function may do without, or will say so itself
                    module = __import__(name.argval, function.__globals__, {}, members.argval, level.argval)
                    modules.append(module)
        return modules

    def _children(self, value: Any) -> list[Any]:
        """Return what to hash of a value: its items, code or attributes, or a library object's name."""
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, list | tuple):
            return list(value)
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
        if self._is_own_function(value):
            defaults = value.__defaults__, value.__kwdefaults__
            return [_source_or_bytecode(value.__code__), defaults, _closure(value), self._globals(value)]
        members = sorted(getattr(value, "__dict__", {}).items())
        functions = _instances([member for _, member in members], FunctionType)
        own_functions = [function for function in functions if self._is_own(function.__module__)]
        if hasattr(value, "__wrapped__"):  # by `jax.jit` or the like; a `custom_jvp` also holds its rule
            return [value.__wrapped__, own_functions]
        if isinstance(value, FunctionType):
            return [value.__name__, _closure(value)]
        if isinstance(value, type):
            public = [(name, member) for name, member in members if not name.startswith(("__", "_abc_"))]
            is_own = self._is_own(value.__module__)
            return [value.__bases__, public, own_functions] if is_own else [value.__name__]
        if self._is_own(type(value).__module__):
            return [type(value), members]
        return [type(value), getattr(value, "__name__", None)]

    def _globals(self, function: FunctionType) -> list[Any]:
        """Return the global values that it reads, and what it reads of the user's modules among them."""
        values = _read_globals(function)
        for module in self._own_modules(values):
            values += [vars(module)[name] for name in _used_names(function) if name in vars(module)]
        return values


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _instances(values: list[Any], kind: type) -> list[Any]:
    return [value for value in values if isinstance(value, kind)]


def _is_unloaded_library(module: str) -> bool:
    if _package(module) in sys.modules:
        return False
    spec = importlib.util.find_spec(_package(module))
    return spec is not None and "-packages" in str(spec.origin or spec.submodule_search_locations)


def _closure(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _read_globals(function: FunctionType) -> list[Any]:
    loaded = {each.argval for each in _instructions(function) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return [function.__globals__[name] for name in sorted(loaded) if name in function.__globals__]


def _used_names(function: FunctionType) -> list[str]:
    return sorted({name for code in _nested_code(function.__code__) for name in code.co_names})


def _instructions(function: FunctionType) -> list[dis.Instruction]:
    instructions = itertools.chain.from_iterable(map(dis.get_instructions, _nested_code(function.__code__)))
    return [each for each in instructions if each.opname != "EXTENDED_ARG"]


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _source_or_bytecode(code: CodeType) -> str | CodeType:
    """Return the source without docstrings, which is alike in every Python, if it still compiles to this."""
    with contextlib.suppress(OSError, SyntaxError):
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
        file = compile("".join(linecache.getlines(code.co_filename)), "", "exec", dont_inherit=True)
        if code.co_name != "<lambda>" and code in _nested_code(file):
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                    del node.body[0]
            return ast.unparse(tree)
    return code
