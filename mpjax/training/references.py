"""An objective or a model, with options: built in, `FILE.py:NAME`, `package.module:NAME` or a function."""

import ast
import contextlib
import functools
import hashlib
import importlib
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

from mpjax._runs.records import Json
from mpjax.errors import USERS_CODE, InputError
from mpjax.training.digests import Digests, digests

_FORM = re.compile(r"(?:(?P<source>.+?):)??(?P<name>[\w.<>]+)\s*(?:\((?P<options>.*)\))?", re.DOTALL)


class Reference:
    """Known by its name, its options and, unless it is built in, its code's digest; not by where it lies.

    One that was read from a run folder has no `function`: a folder never causes an import. `in_format_2` is
    this one as a folder of that format or an earlier one records it, and the two are equal.
    """

    def __init__(self, record: Json, function: Callable | None = None, given: Json | None = None) -> None:
        self.record, self.function, self.given = record, function, given or {}
        self.name, self.options, self.digest = record["name"], record["options"], record["digest"]
        self.identity = json.dumps([self.name, self.options, self.digest], sort_keys=True)
        self.in_format_2 = self

    @classmethod
    def bind(
        cls,
        source: str | None,
        name: str,
        function: Callable,
        given: Json,
        supplied: set[str],
        positional: int = 2,
    ) -> Self:
        """mpjax passes so many arguments by position, and the keywords that `supplied` names."""
        try:
            # A Flax module's metaclass hides the parameters of its `__init__`.
            init = function.__init__ if isinstance(function, type) else None  # type: ignore[misc]
            signature = inspect.signature(functools.partial(init, None) if init else function)
            call = signature.bind(*[None] * positional, **dict.fromkeys(supplied), **given)
        except (TypeError, ValueError) as error:
            arguments = ["…"] * positional + [f"{keyword}=" for keyword in [*sorted(supplied), *given]]
            raise InputError(f"cannot call {name}({', '.join(arguments)}): {error}") from None
        given = {
            key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()
        }
        defaults = {
            key: each.default for key, each in signature.parameters.items() if key not in call.arguments
        }
        options = {key: value for key, value in defaults.items() if _is_literal(value)} | given
        with _importing_from(_folder(source)) if source else contextlib.nullcontext():
            code = digests(function) if source else None

        def record(choose: Callable[[Digests], str]) -> Json:
            return {
                "name": name.rpartition(".")[2],
                "options": {key: _as_json(value, choose) for key, value in options.items()},
                "digest": code and choose(code),
                "reference": _written(source, name, given),
            }

        reference = cls(record(lambda each: each.whole), function, given)
        reference.in_format_2 = cls(record(lambda each: each.format_2))
        return reference

    def __call__(self, *arguments: Any, **supplied: Any) -> Any:
        if self.function is None:
            raise InputError(f"a run folder imports nothing; name {self.record['reference']!r} again")
        with users_code() if self.digest else contextlib.nullcontext():
            return self.function(*arguments, **self.given | supplied)

    def was_edited_into(self, other: object) -> bool:
        if not isinstance(other, Reference):
            return False
        return self.name == other.name and self.digest not in (other.digest, other.in_format_2.digest)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Reference):
            return False
        return self.identity in (other.identity, other.in_format_2.identity) or (
            self.in_format_2.identity == other.identity
        )

    def __hash__(self) -> int:
        numbers = [item for item in self.options.items() if isinstance(item[1], int | float)]
        return hash((self.name, frozenset(map(repr, numbers))))

    def __repr__(self) -> str:
        return _written(None, self.name, self.options)


def find(value: str | Callable, built_in: Mapping[str, Callable]) -> tuple[str | None, str, Callable, Json]:
    """Where the function is from (None if it is built in), its name, the function and its options."""
    if isinstance(value, str):
        source, name, options = parse(value)
        if source is None and name not in built_in:
            raise InputError(f"must be one of {', '.join(built_in)}, FILE.py:NAME or package.module:NAME")
        function: Any = built_in[name] if source is None else _import(source)
        for part in name.split(".") if source else ():
            if not hasattr(function, part):
                raise InputError(f"{source} has no {name!r}")
            function = getattr(function, part)
    else:
        source, name, function, options = None, "", value, {}
    while isinstance(function, functools.partial) and not function.args:
        function, options = function.func, function.keywords | options
    if not callable(function):
        raise InputError(f"is {type(function).__name__!r}, not a function")
    if not name:
        source = getattr(function, "__module__", None) or "__main__"
        name = getattr(function, "__name__", type(function).__name__)
    return source, name, function, options


def with_options(value: str | Callable, defaults: Json) -> str | Callable:
    """The same function, with these literal options where it has none of the name."""
    if isinstance(value, str):
        source, name, options = parse(value)
        return _written(source, name, defaults | options)
    return functools.partial(value, **defaults | getattr(value, "keywords", {}))


def parse(text: str) -> tuple[str | None, str, Json]:
    """Options are literals, and are never run.

    >>> parse("C:/my (new) losses/own.py:poly(epsilon=2, mode='a:b')")
    ('C:/my (new) losses/own.py', 'poly', {'epsilon': 2, 'mode': 'a:b'})
    """
    if not (form := _FORM.fullmatch(text.strip())):
        raise InputError(
            "a reference is NAME, FILE.py:NAME or package.module:NAME, and perhaps (option=value, …)"
        )
    try:
        call: Any = ast.parse(f"f({form['options'] or ''})", mode="eval").body
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        if call.args or None in options or len(options) < len(call.keywords) or call.func.id != "f":
            raise ValueError
    except (SyntaxError, ValueError, TypeError, AttributeError):
        raise InputError(
            "options must be name=value, each once, with values such as 2, 'a' or (1, 2)"
        ) from None
    return form["source"], form["name"], options


def _written(source: str | None, name: str, options: Json) -> str:
    listed = ", ".join(
        f"{key}={repr(value) if _is_literal(value) else '...'}" for key, value in options.items()
    )
    return (f"{source}:" if source else "") + name + (f"({listed})" if listed else "")


def _import(source: str) -> ModuleType:
    if source.endswith(".py"):
        if not (path := Path(source).expanduser()).is_file():
            raise InputError(f"no such file {source}")
        return _run_file(path.resolve(), path.read_bytes())
    if not all(part.isidentifier() for part in source.split(".")):
        raise InputError(f"{source} is neither a .py file nor a module's name")
    try:
        with _importing_from(_folder(source)):
            return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"no module named {error.name}") from None


def _folder(source: str) -> Path:
    """Where the user's helpers are looked for first."""
    return Path(source).expanduser().resolve().parent if source.endswith(".py") else Path.cwd()


@functools.cache
def _run_file(path: Path, code: bytes) -> ModuleType:
    """Once for each content. `importlib` could take stale bytecode for a file that was just edited."""
    module = ModuleType(f"_own_{hashlib.sha256(bytes(path) + code).hexdigest()[:8]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    with _importing_from(path.parent):
        exec(compile(code, str(path), "exec", dont_inherit=True), vars(module))
    return module


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.insert(0, str(folder))
    try:
        with users_code():
            yield
    finally:
        sys.path.remove(str(folder))


@contextlib.contextmanager
def users_code() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(USERS_CODE)
        raise


def _is_literal(value: Any) -> bool:
    try:
        ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return False
    return True


def _as_json(value: Any, choose: Callable[[Digests], str]) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if isinstance(value, list | tuple):
        return [_as_json(item, choose) for item in value]
    return value if value is None or isinstance(value, int | str) else f"<{choose(digests(value))}>"
