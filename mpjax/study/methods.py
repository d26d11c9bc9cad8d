"""The methods of a comparison: the candidates, and controls that run in the candidates' conditions.

A candidate's *own* settings make it what it is, such as α. The others, such as its model, are *conditions*.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from mpjax._runs.recipe import LOSSES, Choices, Recipe, varied_settings
from mpjax.errors import InputError
from mpjax.study.controls import DEFAULT_CONTROLS, Control, control_starts, parse_controls
from mpjax.study.names import CROSS_ENTROPY, describe
from mpjax.study.search import Axis, Method
from mpjax.training.config import FIELDS, FRACTION
from mpjax.training.parts import references
from mpjax.training.resolve import takes

_USUALLY_CONDITIONS = {"weight_decay", "dropout"}  # unless the candidate has nothing else


def design(
    drafts: list[Recipe],
    controls: Iterable[str | Callable] | None,
    log: Callable[[str], None],
    defaults: Iterable[str] = DEFAULT_CONTROLS,
    choices: Choices = Choices(),  # noqa: B008
) -> list[Method]:
    """Return each candidate's method, and then each control's. With no `controls`, those are `defaults`."""
    turned_on = {setting for recipe in drafts for setting in recipe.methods}
    varied = turned_on & set(varied_settings(drafts))
    own = turned_on - _USUALLY_CONDITIONS or varied or turned_on
    if not own:
        raise InputError("the candidate is plain cross-entropy; give it an --objective or a penalty")
    starts = [recipe for recipe in drafts if own & recipe.methods.keys()]
    candidates = _by_name(starts, own)
    if not choices.reads_what_is_typed:
        candidates = {" or ".join(candidates): starts}
    if len(starts) < len(drafts):
        log(f"Note: the values that turn {' or '.join(candidates)} off are left to the controls")
    methods = [_listed(Method(name, "candidate", each), own, choices) for name, each in candidates.items()]

    for name, control in parse_controls(defaults if controls is None else controls):
        if control.setting == "dropout" and not all(takes(recipe, "dropout") for recipe in drafts):
            if controls is not None:
                raise InputError("--controls: the model takes no dropout")
            log("Note: the model takes no dropout, so that control is left out")
            continue
        if controls is None and [name] == list(candidates):
            log(f"Note: {name} is the candidate, so that control is left out")
            continue
        # Cross-entropy keeps only what the candidate always has: the other controls cover the rest.
        starts = control_starts(control, drafts, own | varied if name == CROSS_ENTROPY else own)
        name = name or " or ".join(_by_name(starts, {control.setting, "objective"}))
        name = name or _plain_name(control.setting, starts, choices)
        while any(method.name == name for method in methods):
            name += " (control)"
        method = Method(name, "control", starts)
        if control.variants:
            methods.append(_listed(method, {control.setting, *LOSSES}, choices))
        else:
            methods.append(_searching(method, [_axis(control, starts[0])], {control.setting}))
    if len(methods) == len(candidates):
        raise InputError("--controls needs at least one control")
    return [method._replace(spares_trials=choices.spares_trials) for method in methods]


def _plain_name(setting: str, starts: list[Recipe], choices: Choices) -> str:
    """Name a control that is cross-entropy in other conditions."""
    if not choices.reads_what_is_typed:
        return f"{CROSS_ENTROPY} by {setting.replace('_', ' ')}"
    values = dict.fromkeys(describe({setting: getattr(start, setting)}) for start in starts)
    return f"{CROSS_ENTROPY} with {' or '.join(values)}"


def _by_name(starts: list[Recipe], settings: set[str]) -> dict[str, list[Recipe]]:
    """Group the recipes by what these settings turn on, as in "α + L2". A mere part of another joins that."""
    functions = {(x.objective.name, x.objective.target) for x in starts if not x.objective.is_built_in}
    namesakes = Counter(name for name, _ in functions)

    def parts(recipe: Recipe) -> tuple[str, ...]:
        titles = recipe.methods
        if namesakes[recipe.objective.name] > 1:
            titles["objective"] = recipe.objective.target
        return tuple(title for setting, title in titles.items() if setting in settings)

    combinations = dict.fromkeys(map(parts, starts))
    whole = [each for each in combinations if not any(set(each) < set(other) for other in combinations)]
    return {" + ".join(each): [x for x in starts if set(parts(x)) <= set(each)] for each in whole}


def _listed(method: Method, own: set[str], choices: Choices) -> Method:
    """Several values of a strength start a ladder. One value is fixed, and the verdict will say so."""
    axes, fixed = [], {}
    typed = {name for start in method.starts for name in start.objective.given}
    for axis in dict.fromkeys(axis for start in method.starts for axis in _strengths(start, own)):
        values = {axis.value(start) for start in method.starts if axis.is_in(start)}
        if len(values) == 1:
            fixed[axis] = values.pop()
        elif choices.reads_what_is_typed and all(type(value) in (int, float) for value in values):
            axes.append(axis._replace(listed=tuple(sorted(values))))
    if typed:  # Beside options that are typed, one that is left at its default is likely an epsilon.
        fixed = {axis: value for axis, value in fixed.items() if axis.option in ("", *typed)}
    texts = [f"{axis.name} = {value:g}" for axis, value in fixed.items()]
    return _searching(method._replace(fixed=", ".join(texts)), axes, own)


def _strengths(recipe: Recipe, own: set[str]) -> list[Axis]:
    settings = [name for name in recipe.methods if name in own]
    if "objective" not in settings:
        return [Axis(name, FIELDS[name].metadata["range"] is FRACTION) for name in settings]
    call = recipe.objective
    defaults = (
        references.numeric_defaults(references.function_of("objective", call)) if call.is_built_in else {}
    )
    is_fraction = call.is_built_in and call.name == "gce"
    options = [name for name, value in (defaults | call.options).items() if type(value) in (int, float)]
    axes = [Axis("alpha")] if takes(recipe, "alpha") else []
    axes += [
        Axis("objective", is_fraction, call.name, name, defaults.get(name, 0))
        for name in options
        if name != "alpha" or not axes
    ]
    return axes + _strengths(recipe, own - {"objective"})


def _searching(method: Method, axes: list[Axis], own: set[str]) -> Method:
    starts = method.starts
    # Under SGD a multiple of a loss is also another weight decay, so one that is a condition is searched.
    has_coupled_decay = any(start.weight_decay and start.optimizer != "adamw" for start in starts)
    if has_coupled_decay and "weight_decay" not in own:
        axes = [*axes, Axis("weight_decay")]
    for axis in axes:
        if axis.option:  # Of a user's function, only an option that is given can be traced.
            starts = [x if x.objective.is_built_in else axis.moved(x, axis.value(x)) for x in starts]
    return method._replace(starts=starts, axes=tuple(axes))


def _axis(control: Control, start: Recipe) -> Axis:
    axes = [axis for axis in _strengths(start, {control.setting}) if axis.setting == control.setting]
    if len(axes) != 1 or axes[0].value(start) <= 0:
        raise InputError(
            f"to be searched, {start.objective} needs exactly one option, with a default above 0"
        )
    return axes[0]._replace(is_fraction=control.is_fraction)
