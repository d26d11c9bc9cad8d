"""Declare the fields of `Config`, and check their values against their types and ranges."""

import dataclasses
import math
import numbers
import os
import typing
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from mpjax._runs.records import flag
from mpjax.errors import InputError


class Range(NamedTuple):
    description: str
    contains: Callable[[float], bool]


def between(low: int, high: int) -> Range:
    return Range(f"from {low} to {high}", lambda value: low <= value <= high)


POSITIVE = Range("positive and finite", lambda value: 0 < value < math.inf)
NON_NEGATIVE = Range("finite and at least 0", lambda value: 0 <= value < math.inf)
AT_LEAST_ONE = Range("finite and at least 1", lambda value: 1 <= value < math.inf)
FRACTION = Range("at least 0 and below 1", lambda value: 0 <= value < 1)
FACTOR = Range("above 0 and at most 1", lambda value: 0 < value <= 1)
SEED = between(0, 2**32 - 1)

# For each type of field: the types that it accepts, and what an error message calls them.
_ACCEPTED: dict[Any, tuple[Any, str]] = {
    bool: (bool | np.bool_, "True or False"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str | os.PathLike, "a name or a path"),
}


def setting(topic: str, default: Any, help: str, range: Range | None = None, method: str = "") -> Any:
    """Return a dataclass field. `method` is what reports call a run that has this setting on."""
    metadata = {"topic": topic, "help": help, "range": range, "method": method}
    return dataclasses.field(default=default, metadata=metadata)


def checked_value(field: dataclasses.Field, value: Any) -> Any:
    """Check a setting's type and range, and convert it to a built-in type, so that equal ones hash alike."""
    alternatives = typing.get_args(field.type) or (field.type,)  # of a `Literal`, or of `X | None`
    if typing.get_origin(field.type) is Literal:
        if value not in alternatives:
            raise InputError(f"{flag(field.name)} must be one of {', '.join(alternatives)}, not {value!r}")
        return str(value)
    if value is None and type(None) in alternatives:
        return None
    if field.name == "features":
        return _column_names(value)
    field_type, valid_range = alternatives[0], field.metadata["range"]
    accepted_types, description = _ACCEPTED[field_type]
    if not isinstance(value, accepted_types):
        raise InputError(f"{flag(field.name)} must be {description}, not {value!r}")
    if valid_range and not valid_range.contains(value):
        raise InputError(f"{flag(field.name)} must be {valid_range.description}, not {value}")
    return field_type(value)


def _column_names(value: Any) -> tuple[str, ...]:
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"--features must be the names of columns, not {value!r}")
    return tuple(dict.fromkeys(map(str, names)))
