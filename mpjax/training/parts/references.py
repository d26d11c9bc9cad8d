"""Resolve an objective or a model: a built-in name, `FILE.py:NAME`, `package.module:NAME` or a function."""

import ast
import functools
import inspect
import json
import numbers
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpjax._runs.records import Json, flag
from mpjax.errors import InputError, is_from_users_code
from mpjax.training.digests import digests
from mpjax.training.fields import NON_NEGATIVE
from mpjax.training.parts import context, user_code
from mpjax.training.parts.models import MODELS
from mpjax.training.parts.objectives import BASELINES, OBJECTIVES

ROLES = ("objective", "model")
# The settings that are passed to a function which has a parameter for them.
OBJECTIVE_SETTINGS = ("alpha", "prior", "doubt")
MODEL_SETTINGS = ("width", "dropout", "init_std", "dtype")

_PARAMETER_NAMES = {"prior": "prior_logits"}  # where they are not those of the settings
_BUILT_IN: dict[str, dict[str, Any]] = {"objective": OBJECTIVES, "model": MODELS}
_SYNTAX = re.compile(r"(?:(?P<source>.+?):)??(?P<name>[\w.<>]+)\s*(?:\((?P<options>.*)\))?", re.DOTALL)
_LARGEST_EXACT_INTEGER = 2**53


class Reference:
    """A function with options. It is identified by its name, its options and its code, and not by its file.

    Attributes:
        record: what a run folder stores.
        function: None if it was read from a run folder, which never causes an import.
        given: the options that the user gave. `options` also holds the function's defaults.
        digest: of its code; None if it is built in.
        shallow: the same reference, with shallow digests in place of the full ones.
    """

    def __init__(self, record: Json, function: Callable | None = None, given: Json | None = None) -> None:
        self.record, self.function, self.given = record, function, given or {}
        self.name, self.options, self.digest = record["name"], record["options"], record["digest"]
        self.is_built_in = not self.digest
        self.identity = json.dumps([self.name, self.options, self.digest], sort_keys=True)
        self.shallow = self

    def __call__(self, *arguments: Any, **supplied: Any) -> Any:
        if self.function is None:
            raise InputError(f"a run folder imports nothing; name {self.record['reference']!r} again")
        if self.is_built_in:
            return self.function(*arguments, **self.given | supplied)
        with user_code.marking_errors():
            return self.function(*arguments, **self.given | supplied)

    def was_edited_into(self, other: object) -> bool:
        """Return whether `other` has the same name and other code."""
        return isinstance(other, Reference) and self.name == other.name and self.digest != other.digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return str(Spelling(None, self.name, self.options))


class Spelling(NamedTuple):
    """The parts of `SOURCE:NAME(option=value, ...)`. A built-in function has no source."""

    source: str | None
    name: str
    options: Json

    def __str__(self) -> str:
        text = f"{self.source}:{self.name}" if self.source else self.name
        if not self.options:
            return text
        shown = {key: repr(value) if _is_literal(value) else "..." for key, value in self.options.items()}
        return text + "(" + ", ".join(f"{key}={value}" for key, value in shown.items()) + ")"


def parse(text: str) -> Spelling:
    """Split a reference into its parts. Options are literals, and are never run.

    >>> parse("C:/my (new) losses/own.py:poly(epsilon=2, mode='a:b')")
    Spelling(source='C:/my (new) losses/own.py', name='poly', options={'epsilon': 2, 'mode': 'a:b'})
    """
    match = _SYNTAX.fullmatch(text.strip())
    if match is None:
        raise InputError(
            "a reference is NAME, FILE.py:NAME or package.module:NAME, and perhaps (option=value, …)"
        )
    try:
        call: Any = ast.parse(f"f({match['options'] or ''})", mode="eval").body
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        if call.args or None in options or len(options) < len(call.keywords) or call.func.id != "f":
            raise ValueError
    except (SyntaxError, ValueError, TypeError, AttributeError):
        raise InputError(
            "options must be name=value, each once, with values such as 2, 'a' or (1, 2)"
        ) from None
    return Spelling(match["source"], match["name"], options)


def resolve(role: str, value: Any) -> Json:
    """Return the settings that a config's "objective" or "model" stands for.

    A built-in function's options may be settings themselves, and without others it is stored by name.

    >>> resolve("objective", "intersection(alpha=4)")
    {'alpha': 4, 'objective': 'intersection'}
    """
    if isinstance(value, Reference):
        return {role: value}
    if isinstance(value, str) and value in _BUILT_IN[role]:
        return {role: str(value)}
    try:
        function, spelling = _find(role, value)
        if spelling.source is None:
            return _resolve_built_in(role, spelling.name, spelling.options)
        if role == "objective":
            context.check_parameters(function, spelling.options)
        return {role: _bind(role, function, spelling)}
    except InputError as error:
        if is_from_users_code(error):
            raise
        raise InputError(f"{flag(role)} {getattr(value, '__name__', value)}: {error}") from None


def from_json(role: str, stored: str | Json, folder: Path) -> str | Reference:
    """Return the objective or the model that a run folder records, without importing anything."""
    if not isinstance(stored, dict):
        stored = {"name": stored, "options": {}}
    if stored.get("digest"):
        return Reference(stored)
    if stored["name"] not in _BUILT_IN[role]:
        raise InputError(f"{folder}: this mpjax has no {role} {stored['name']!r}; upgrade it")
    return _bind_built_in(role, stored["name"], stored["options"]) if stored["options"] else stored["name"]


@functools.cache
def built_in(role: str, name: str) -> Reference:
    return _bind_built_in(role, name, {})


@functools.cache
def passed_settings(role: str, name: str) -> dict[str, str]:
    """Return the settings that a built-in function takes, each with its parameter. `**shared` takes all."""
    settings = MODEL_SETTINGS if role == "model" else OBJECTIVE_SETTINGS
    names = {setting: _PARAMETER_NAMES.get(setting, setting) for setting in settings}
    parameters = inspect.signature(_BUILT_IN[role][name]).parameters
    return {setting: name for setting, name in names.items() if name in parameters or "shared" in parameters}


def with_recorded_options(value: str | Callable, recorded: Reference) -> str | Callable:
    """Add the literal options that `recorded` was given, except those that `value` gives itself."""
    given = parse(recorded.record["reference"]).options
    literals = {key: option for key, option in given.items() if option is not ...}
    if isinstance(value, str):
        spelling = parse(value)
        return str(spelling._replace(options=literals | spelling.options))
    return functools.partial(value, **literals | getattr(value, "keywords", {}))


def _find(role: str, value: Any) -> tuple[Callable, Spelling]:
    """Return the function itself, with the keywords of any `functools.partial` moved into the options."""
    if isinstance(value, str):
        source, name, options = parse(value)
        function, keywords = _without_partial(_look_up(role, source, name))
        return function, Spelling(source, name, keywords | options)
    function, keywords = _without_partial(value)
    source = getattr(function, "__module__", None) or "__main__"
    return function, Spelling(source, getattr(function, "__name__", type(function).__name__), keywords)


def _without_partial(function: Any) -> tuple[Callable, Json]:
    keywords: Json = {}
    while isinstance(function, functools.partial) and not function.args:
        keywords = function.keywords | keywords
        function = function.func
    if not callable(function):
        raise InputError(f"is {type(function).__name__!r}, not a function")
    return function, keywords


def _look_up(role: str, source: str | None, name: str) -> Any:
    if source is None:
        table = _BUILT_IN[role]
        if name not in table:
            raise InputError(f"must be one of {', '.join(table)}, FILE.py:NAME or package.module:NAME")
        return table[name]
    found = user_code.import_source(source)
    for part in name.split("."):
        if not hasattr(found, part):
            raise InputError(f"{source} has no {name!r}")
        found = getattr(found, part)
    return found


def _resolve_built_in(role: str, name: str, options: Json) -> Json:
    setting_names = list(passed_settings(role, name))
    if name == "likelihood":
        setting_names += ["label_smoothing", "focal_gamma"]
    settings = {key: value for key, value in options.items() if key in setting_names}
    others = {key: value for key, value in options.items() if key not in setting_names}
    reference = _bind_built_in(role, name, others)
    return settings | {role: name if reference == built_in(role, name) else reference}


def _bind_built_in(role: str, name: str, options: Json) -> Reference:
    function = _BUILT_IN[role][name]
    reference = _bind(role, function, Spelling(None, name, options))
    unknown = options.keys() - inspect.signature(function).parameters.keys()
    if unknown:
        raise InputError(f"has no option {min(unknown)!r}")
    if name in BASELINES:
        for option, value in options.items():
            if not (isinstance(value, numbers.Real) and NON_NEGATIVE.contains(float(value))):
                raise InputError(f"{option} must be {NON_NEGATIVE.description}, not {value!r}")
    return reference


def _bind(role: str, function: Callable, spelling: Spelling) -> Reference:
    source, name, given = spelling
    given = {key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()}
    options = _literal_defaults(role, function, spelling) | given
    code = None
    if source:
        with user_code.importing_beside(source):
            code = digests(function)

    def record(depth: str) -> Json:
        return {
            "name": name.rpartition(".")[2],
            "options": {key: _option_as_json(value, depth) for key, value in options.items()},
            "digest": None if code is None else code[depth],
            "shallow_digest": None if code is None else code["shallow"],
            "reference": str(Spelling(source, name, given)),
        }

    reference = Reference(record("full"), function, given)
    reference.shallow = Reference(record("shallow"), function, given)
    return reference


def _literal_defaults(role: str, function: Any, spelling: Spelling) -> Json:
    """Return the defaults that the function will run with. Refuse one that mpjax could not call."""
    positional_count = 2
    supplied = set() if spelling.source else set(passed_settings(role, spelling.name).values())
    if role == "model":
        supplied.add("rngs")
    elif context.is_module_class(function):
        positional_count, supplied = 0, set(context.requests(function, spelling.options).constructor)
    else:
        supplied.update(context.requests(function, spelling.options).call)
    if isinstance(function, type):  # a Flax module's metaclass hides the parameters of its `__init__`
        function = functools.partial(function.__init__, None)  # type: ignore[misc]
    try:
        signature = inspect.signature(function)
        call = signature.bind(*[None] * positional_count, **dict.fromkeys(supplied), **spelling.options)
    except (TypeError, ValueError) as error:
        arguments = ["…"] * positional_count + [f"{key}=" for key in [*sorted(supplied), *spelling.options]]
        raise InputError(f"cannot call {spelling.name}({', '.join(arguments)}): {error}") from None
    unfilled = [each for each in signature.parameters.values() if each.name not in call.arguments]
    return {each.name: each.default for each in unfilled if _is_literal(each.default)}


def _is_literal(value: Any) -> bool:
    try:
        ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return False
    return True


def _option_as_json(value: Any, depth: str) -> Any:
    """Return one form for equal options, such as 2 and 2.0. What JSON cannot hold becomes its digest."""
    if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT_INTEGER:
        return int(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_option_as_json(item, depth) for item in value]
    return f"<{digests(value)[depth]}>"
