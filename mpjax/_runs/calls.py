"""An objective or a model as plain data, and the way in which it is typed."""

import ast
import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from mpjax._runs.records import Json
from mpjax.errors import InputError

_SYNTAX = re.compile(r"(?P<target>(?:.+?:)??[\w.<>]+)\s*(?:\((?P<options>.*)\))?", re.DOTALL)
_NO_LITERAL = re.compile(r"<\w+>")  # how an option that JSON cannot hold is stored
_LARGEST_EXACT_INTEGER = 2**53
_ROUNDING = 1e-4


@dataclasses.dataclass(frozen=True)
class Call:
    """A function with options. One of the user's is known by what it computes, and not by its file.

    Attributes:
        options: with the function's defaults. A built-in function that has only its defaults has none.
        digest: of a user's function; None if it is built in.
        target: where a user's function was found, as `FILE.py:NAME` or `package.module:NAME`.
        given: the options as the user gave them.
        probe: what `training.parts.probes` found of it, from which the digest comes.
        function: None if the call was read from a folder, which never causes an import.
    """

    name: str
    options: Json = dataclasses.field(default_factory=dict, hash=False)
    digest: str | None = None
    target: str = dataclasses.field(default="", compare=False)
    given: Json = dataclasses.field(default_factory=dict, compare=False)
    probe: Json | None = dataclasses.field(default=None, compare=False)
    function: Callable | None = dataclasses.field(default=None, compare=False)

    def __repr__(self) -> str:
        return _spell(self.name, self.options)

    @property
    def is_built_in(self) -> bool:
        return self.digest is None

    @property
    def reference(self) -> str:
        """What to type for it."""
        return _spell(self.target or self.name, self.given)

    @property
    def program(self) -> str:
        return self.probe["program"] if self.probe else ""

    @property
    def identity(self) -> str:
        if self.is_built_in and not self.options:
            return self.name
        return json.dumps([self.name, self.options, self.digest], sort_keys=True)

    def with_options(self, **options: Any) -> Self:
        stored = {name: as_json(value) for name, value in options.items()}
        return dataclasses.replace(self, options=self.options | stored, given=self.given | options)

    def is_spelt_like(self, other: "Call") -> bool:
        """Return whether the two have the same name, and the same options so far as those can be typed."""
        ours, theirs = (json.dumps([each.name, each.options], sort_keys=True) for each in (self, other))
        is_same_kind = self.is_built_in == other.is_built_in
        return is_same_kind and _NO_LITERAL.sub("", ours) == _NO_LITERAL.sub("", theirs)

    def computes_like(self, other: "Call") -> bool:
        """Return whether the two are one function.

        Other libraries trace the same code to another program, and other hardware rounds its weights another
        way. There, the values on a fixed batch decide.
        """
        if self == other:
            return True
        if not (self.probe and other.probe and self.is_spelt_like(other)):
            return False
        ours, theirs = self.probe, other.probe
        may_be_same = self.program == other.program or ours["libraries"] != theirs["libraries"]
        return may_be_same and np.allclose(ours["values"], theirs["values"], _ROUNDING, _ROUNDING)

    def scores_like(self, other: "Call") -> bool:
        """Return whether two models that have been probed give the same logits from the same weights."""
        ours, theirs = ((each.probe or {})["scores"] for each in (self, other))
        return self == other or np.allclose(ours, theirs, _ROUNDING, _ROUNDING)

    def to_json(self) -> str | Json:
        if self.is_built_in and not self.options:
            return self.name
        stored = {"name": self.name, "options": self.options, "digest": self.digest}
        return stored | {"reference": self.reference, "probe": self.probe}

    @classmethod
    def from_json(cls, stored: str | Json) -> Self:
        if isinstance(stored, str):
            return cls(stored)
        name, options, digest = str(stored["name"]), dict(stored["options"]), stored["digest"]
        try:
            target, given = parse(stored["reference"])
        except InputError:  # a function in memory may have any name
            target, given = stored["reference"], {}
        return cls(name, options, digest, target, given, stored.get("probe"))


def parse(reference: str) -> tuple[str, Json]:
    """Split a reference into its target and its options, which are literals and are never run.

    >>> parse("C:/my (new) losses/own.py:poly(epsilon=2, mode='a:b')")
    ('C:/my (new) losses/own.py:poly', {'epsilon': 2, 'mode': 'a:b'})
    """
    match = _SYNTAX.fullmatch(reference.strip())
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
    return match["target"], options


def is_literal(value: Any) -> bool:
    try:
        ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return False
    return True


def as_json(option: Any) -> Any:
    """Return one form for equal options, such as 2 and 2.0. Of what JSON cannot hold, only the type stays."""
    if isinstance(option, float) and option.is_integer() and abs(option) < _LARGEST_EXACT_INTEGER:
        return int(option)
    if option is None or isinstance(option, int | float | str):
        return option
    if isinstance(option, list | tuple):
        return [as_json(item) for item in option]
    return f"<{type(option).__name__}>"


def _spell(target: str, options: Json) -> str:
    if not options:
        return target
    shown = [f"{name}={repr(value) if is_literal(value) else '...'}" for name, value in options.items()]
    return f"{target}({', '.join(shown)})"
