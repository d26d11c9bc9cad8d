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
import inspect
import linecache
import numbers
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np

from mpjax._runs import names

IsOwn = Callable[[str | None], bool]  # of a module's name

_KNOWN_BY_REPR = (numbers.Number, str, bytes, range, slice, np.generic, np.dtype, enum.Enum, PurePath)


def digest(value: Any) -> str:
    home = getattr(value, "__module__", None) or ""  # which may be an installed package
    seen: dict[int, Any] = {}

    def is_own(module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        library = package in sys.stdlib_module_names or package == "mpjax" or "-packages" in file
        return not library or (callable(value) and package == home.partition(".")[0] != "builtins")

    def describe(value: Any) -> Any:
        if value is None or isinstance(value, _KNOWN_BY_REPR):
            return repr(value)
        if isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
            array = jax.random.key_data(value) if "key" in value.dtype.name else value
            return [value.shape, value.dtype.name, hashlib.sha256(np.asarray(array).tobytes()).hexdigest()]
        if id(value) in seen and not isinstance(value, tuple | frozenset):
            return "again"
        seen[id(value)] = value  # kept alive, so that its id is not used again
        return [describe(part) for part in _parts(value, is_own)]

    return names.digest(describe(value))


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
    steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
    read = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    found = [function.__globals__[name] for name in read if name in function.__globals__]
    attributes = sorted({name for code in _nested(function.__code__) for name in code.co_names})
    modules = [vars(value) for value in found if isinstance(value, ModuleType) and is_own(value.__name__)]
    return found + [module[name] for module in modules for name in attributes if name in module]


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
