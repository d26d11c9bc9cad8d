"""Find an objective or a model: a built-in name, `FILE.py:NAME`, `package.module:NAME` or a function."""

import dataclasses
import functools
import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flax import nnx

from mpjax._runs import calls
from mpjax._runs.calls import Call
from mpjax._runs.recipe import BASELINES, REPLACEMENTS, Recipe, flag, model_defaults
from mpjax._runs.records import Json, digest
from mpjax.errors import InputError, is_from_users_code
from mpjax.training.parts import context, user_code
from mpjax.training.parts.models import MODELS
from mpjax.training.parts.objectives import OBJECTIVES

# The settings that are passed to a function which has a parameter for them.
PASSED_SETTINGS = {
    "objective": ("alpha", "prior", "doubt"),
    "model": ("width", "dropout", "init_std", "dtype", "head_gain"),
}

_PARAMETER_NAMES = {"prior": "prior_logits"}  # where they are not those of the settings
_BUILT_IN: dict[str, dict[str, Any]] = {"objective": OBJECTIVES, "model": MODELS}


def find(role: str, value: Any, recorded: Json | None = None) -> Json:
    """Return the settings that a config's "objective" or "model" stands for.

    A built-in function's options may be settings themselves. `recorded` options need not be repeated.

    >>> find("objective", "intersection(alpha=4)")
    {'alpha': 4, 'objective': intersection}
    """
    if isinstance(value, Call) and not value.is_built_in:
        return {role: value}
    try:
        function, target, given = look_up(role, value.reference if isinstance(value, Call) else value)
        given = {name: option for name, option in (recorded or {}).items() if option is not ...} | given
        if ":" not in target:
            return _built_in_settings(role, target, given)
        call = _bind(role, function, target, given)
        return {role: dataclasses.replace(call, digest=place_in_memory(call))}
    except InputError as error:
        if is_from_users_code(error):
            raise
        raise InputError(f"{flag(role)} {getattr(value, '__name__', value)}: {error}") from None


def place_in_memory(call: Call) -> str:
    """Return what tells a user's function from others in this process. It is the digest until a probe."""
    return digest([id(call.function), [id(x) for x in call.given.values() if not calls.is_literal(x)]])


def function_of(role: str, call: Call) -> Callable:
    function = _BUILT_IN[role].get(call.name) if call.is_built_in else call.function
    if function is not None:
        return function
    if call.is_built_in:
        raise InputError(f"this mpjax has no {role} {call.name!r}; upgrade it")
    raise InputError(f"a run folder imports nothing; name {call.reference!r} again")


def apply(role: str, call: Call, *arguments: Any, **supplied: Any) -> Any:
    function = functools.partial(function_of(role, call), *arguments, **call.given | supplied)
    if call.is_built_in:
        return function()
    with user_code.importing_beside(call.target.rpartition(":")[0]):
        return function()


def passed_settings(role: str, call: Call) -> dict[str, str]:
    """Return the settings that the function takes, each with its parameter.

    A user's objective takes none: its `alpha` is unlikely to be ours. A user's model starts its own head.
    """
    parameters = {name: _PARAMETER_NAMES.get(name, name) for name in PASSED_SETTINGS[role]}
    if call.is_built_in:
        has = defaults(function_of(role, call))
        return {
            name: parameter for name, parameter in parameters.items() if parameter in has or "shared" in has
        }
    return {
        name: name for name in parameters if role == "model" and name in call.options.keys() - {"head_gain"}
    }


@functools.cache
def defaults(built_in: Callable) -> Json:
    return {name: each.default for name, each in inspect.signature(built_in).parameters.items()}


def numeric_defaults(built_in: Callable) -> dict[str, float]:
    return {name: default for name, default in defaults(built_in).items() if isinstance(default, float)}


def new_model(recipe: Recipe, shape: Sequence[int], classes: int) -> Any:
    """Return the recipe's model, freshly drawn from its seed."""
    call = recipe.model
    settings = {name: getattr(recipe, name) for name in passed_settings("model", call)}
    if not call.is_built_in:  # a user's model keeps its own defaults
        settings = {name: x for name, x in settings.items() if x != model_defaults(call).get(name)}
    model = apply("model", call, tuple(shape), classes, rngs=nnx.Rngs(recipe.seed), **settings)
    if not isinstance(model, nnx.Module):
        raise InputError(f"--model {call} must return a flax.nnx.Module, not {type(model).__name__}")
    return model


def look_up(role: str, value: Any) -> tuple[Callable, str, Json]:
    """Return the function itself, its target and its options, which include a `functools.partial`'s."""
    function, target = value, ""
    given: Json = {}
    if isinstance(value, str):
        target, given = calls.parse(value)
        function = _import(role, target)
    while isinstance(function, functools.partial) and not function.args:
        given = function.keywords | given
        function = function.func
    if not callable(function):
        raise InputError(f"is {type(function).__name__!r}, not a function")
    if not target:
        module = getattr(function, "__module__", None) or "__main__"
        target = f"{module}:{getattr(function, '__name__', type(function).__name__)}"
    return function, target, given


def _import(role: str, target: str) -> Any:
    source, _, name = target.rpartition(":")
    if not source:
        if name not in _BUILT_IN[role]:
            raise InputError(
                f"must be one of {', '.join(_BUILT_IN[role])}, FILE.py:NAME or package.module:NAME"
            )
        return _BUILT_IN[role][name]
    found = user_code.import_source(source)
    for part in name.split("."):
        if not hasattr(found, part):
            raise InputError(f"{source} has no {name!r}")
        found = getattr(found, part)
    return found


def _built_in_settings(role: str, name: str, given: Json) -> Json:
    function, plain = _BUILT_IN[role][name], Call(name)
    setting_names = [*passed_settings(role, plain), *(REPLACEMENTS if name == "likelihood" else ())]
    settings = {key: value for key, value in given.items() if key in setting_names}
    options = {key: value for key, value in given.items() if key not in setting_names}
    if not options:
        return settings | {role: plain}
    call = _bind(role, function, name, options)
    for option, value in options.items():
        if option not in defaults(function):
            raise InputError(f"has no option {option!r}")
        if name in BASELINES and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
            raise InputError(f"{option} must be finite and at least 0, not {value!r}")
    return settings | {role: plain if call == _bind(role, function, name, {}) else call}


def _bind(role: str, function: Callable, target: str, given: Json) -> Call:
    """Return the call with the defaults that it will run with. Refuse one that mpjax could not make."""
    given = {key: value.item() if isinstance(value, np.generic) else value for key, value in given.items()}
    name, is_built_in = target.rpartition(":")[2].rpartition(".")[2], ":" not in target
    supplied = list(passed_settings(role, Call(name)).values()) if is_built_in else []
    positional_count, callee = 2, function
    if isinstance(function, nnx.Module) and given:
        raise InputError("a module takes its options when it is made; name its class")
    if role == "model":
        supplied.append("rngs")
    else:
        if not is_built_in:
            context.check_parameters(function, given)
        requests = context.requests(function, given)
        positional_count = 0 if context.is_module_class(function) else 2
        supplied += requests.call if positional_count else requests.constructor
    if isinstance(function, type):  # a Flax module's metaclass hides the parameters of its `__init__`
        callee = functools.partial(function.__init__, None)  # type: ignore[misc]
    try:
        signature = inspect.signature(callee)
        bound = signature.bind(*[None] * positional_count, **dict.fromkeys(supplied), **given)
    except (TypeError, ValueError) as error:
        arguments = ["…"] * positional_count + [f"{key}=" for key in [*sorted(supplied), *given]]
        raise InputError(f"cannot call {name}({', '.join(arguments)}): {error}") from None
    unfilled = [each for each in signature.parameters.values() if each.name not in bound.arguments]
    options = {each.name: each.default for each in unfilled if calls.is_literal(each.default)} | given
    stored = {key: calls.as_json(value) for key, value in options.items()}
    return Call(name, stored, None if is_built_in else "", target, given, function=function)
