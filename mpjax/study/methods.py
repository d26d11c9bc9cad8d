"""The methods of a comparison: the candidate, and controls that run in the candidate's conditions.

A candidate's *own* settings make it what it is, such as α. The others, such as its model, are *conditions*.
"""

from collections.abc import Callable, Iterable

from mpjax._runs.recipe import Recipe, varied_settings
from mpjax.errors import InputError
from mpjax.study.controls import DEFAULT_CONTROLS, Control, control_starts, parse_controls
from mpjax.study.names import CROSS_ENTROPY
from mpjax.study.search import Axis, Method
from mpjax.training.parts import references
from mpjax.training.resolve import takes

_USUALLY_CONDITIONS = {"weight_decay", "dropout"}  # unless the candidate has nothing else


def design(
    candidate: list[Recipe],
    controls: Iterable[str | Callable] | None,
    log: Callable[[str], None],
    defaults: Iterable[str] = DEFAULT_CONTROLS,
) -> list[Method]:
    """Return the candidate's method, and then each control's. With no `controls`, those are `defaults`."""
    turned_on = {setting for recipe in candidate for setting in recipe.methods}
    varied = turned_on & set(varied_settings(candidate))
    own = turned_on - _USUALLY_CONDITIONS
    if not own:
        own = varied if varied else turned_on
    if not own:
        raise InputError("the candidate is plain cross-entropy; give it an --objective or a penalty")
    candidate_name = _method_name(candidate, own)
    starts = [recipe for recipe in candidate if own & recipe.methods.keys()]
    if len(starts) < len(candidate):
        log(f"Note: the values that turn {candidate_name} off are left to the controls")
    methods = [_build_method(candidate_name, starts, own, axes=[])]

    for name, control in parse_controls(defaults if controls is None else controls):
        if control.setting == "dropout" and not all(takes(recipe, "dropout") for recipe in candidate):
            if controls is not None:
                raise InputError("--controls: the model takes no dropout")
            log("Note: the model takes no dropout, so that control is left out")
            continue
        if controls is None and name == candidate_name:
            log(f"Note: {name} is the candidate, so that control is left out")
            continue
        # Cross-entropy keeps only what the candidate always has: the other controls cover the rest.
        starts = control_starts(control, candidate, own | varied if name == CROSS_ENTROPY else own)
        if not name:
            name = _method_name(starts, {control.setting, "objective"})
        if not name:
            name = f"{CROSS_ENTROPY} by {control.setting.replace('_', ' ')}"
        while any(method.name == name for method in methods):
            name += " (control)"
        axes = [] if control.variants else [_axis(control, starts[0])]
        methods.append(_build_method(name, starts, {control.setting}, axes))
    if len(methods) == 1:
        raise InputError("--controls needs at least one control")
    return methods


def _method_name(starts: list[Recipe], settings: set[str]) -> str:
    """Name what these settings turn on, as in "α + L2 or dropout". A mere part of another is left out."""
    combinations = []
    for recipe in starts:
        combination = [name for setting, name in recipe.methods.items() if setting in settings]
        if combination not in combinations:
            combinations.append(combination)
    whole = [each for each in combinations if not any(set(each) < set(other) for other in combinations)]
    return " or ".join(" + ".join(each) for each in whole)


def _build_method(name: str, starts: list[Recipe], own: set[str], axes: list[Axis]) -> Method:
    # Under SGD a multiple of a loss is also another weight decay, so one that is a condition is searched.
    has_coupled_decay = any(start.weight_decay and start.optimizer == "sgd" for start in starts)
    if has_coupled_decay and "weight_decay" not in own:
        axes = [*axes, Axis("weight_decay")]
    for axis in axes:
        if axis.option and not starts[0].objective.is_built_in:  # only an option that is given can be traced
            starts = [x.replace(objective=x.objective.with_options(**dict([axis.option]))) for x in starts]
    return Method(name, starts, axes)


def _axis(control: Control, start: Recipe) -> Axis:
    if control.setting != "objective":
        return Axis(control.setting, control.is_fraction)
    call = start.objective
    options = (
        references.numeric_defaults(references.function_of("objective", call))
        if call.is_built_in
        else call.options
    )
    values = list(options.values())
    if len(values) != 1 or not isinstance(values[0], int | float) or values[0] <= 0:
        raise InputError(f"to be searched, {call} needs exactly one option, with a default above 0")
    return Axis("objective", control.is_fraction, *options.items())
