"""The methods of a comparison: the candidate, and controls that run in the candidate's conditions.

A candidate's *own* settings make it what it is, such as α. The others, such as its model, are *conditions*.
"""

import shlex
from collections.abc import Callable, Iterable

from mpjax._runs import names
from mpjax._runs.records import flag
from mpjax.errors import InputError
from mpjax.study.controls import DEFAULT_CONTROLS, control_configs, parse_controls
from mpjax.study.formatting import CROSS_ENTROPY, describe
from mpjax.study.search import Method, Start
from mpjax.study.sweeps import varied_settings
from mpjax.training import Config, identity, transfer
from mpjax.training.parts import references
from mpjax.training.parts.references import MODEL_SETTINGS, ROLES, Reference
from mpjax.training.problem import DATA_SETTINGS

_USUALLY_CONDITIONS = {"weight_decay", "dropout"}  # unless the candidate has nothing else
_REPLICATE_SETTINGS = ("data", "seed", "split_seed", "validation_fraction")


def design(
    candidate: list[Config],
    controls: Iterable[str | Callable] | None,
    log: Callable[[str], None],
    defaults: Iterable[str] = DEFAULT_CONTROLS,
) -> list[Method]:
    """Return the candidate's method, and then each control's. With no `controls`, those are `defaults`."""
    turned_on = {setting for config in candidate for setting in config.methods}
    varied = turned_on & set(varied_settings(candidate))
    own = turned_on - _USUALLY_CONDITIONS
    if not own:
        own = varied if varied else turned_on
    if not own:
        raise InputError("the candidate is plain cross-entropy; give it an --objective or a penalty")
    candidate_name = _method_name(candidate, own)
    configs = [config for config in candidate if own & config.methods.keys()]
    if len(configs) < len(candidate):
        log(f"Note: the values that turn {candidate_name} off are left to the controls")
    methods = [_build_method(candidate_name, configs, own, strengths=[])]

    for name, control in parse_controls(defaults if controls is None else controls):
        if control.setting == "dropout" and not all(config.takes("dropout") for config in candidate):
            if controls is not None:
                raise InputError("--controls: the model takes no dropout")
            log("Note: the model takes no dropout, so that control is left out")
            continue
        if controls is None and name == candidate_name:
            log(f"Note: {name} is the candidate, so that control is left out")
            continue
        # Cross-entropy keeps only what the candidate always has: the other controls cover the rest.
        configs = control_configs(control, candidate, own | varied if name == CROSS_ENTROPY else own)
        if not name:
            name = _method_name(configs, {control.setting, "objective"})
        if not name:
            name = f"{CROSS_ENTROPY} by {control.setting.replace('_', ' ')}"
        while any(method.name == name for method in methods):
            name += " (control)"
        strengths = [] if control.variants else [control.setting]
        methods.append(_build_method(name, configs, {control.setting}, strengths))
    if len(methods) == 1:
        raise InputError("--controls needs at least one control")
    return methods


def _method_name(configs: list[Config], settings: set[str]) -> str:
    """Name what these settings turn on, as in "α + L2 or dropout". A mere part of another is left out."""
    combinations = []
    for config in configs:
        combination = [name for setting, name in config.methods.items() if setting in settings]
        if combination not in combinations:
            combinations.append(combination)
    whole = [each for each in combinations if not any(set(each) < set(other) for other in combinations)]
    return " or ".join(" + ".join(each) for each in whole)


def _build_method(name: str, configs: list[Config], own: set[str], strengths: list[str]) -> Method:
    # Under SGD a multiple of a loss is also another weight decay, so one that is a condition is searched.
    has_coupled_decay = any(config.weight_decay and config.optimizer == "sgd" for config in configs)
    if has_coupled_decay and "weight_decay" not in own:
        strengths = [*strengths, "weight_decay"]
    varied = varied_settings(configs)
    return Method(name, [_build_start(config, strengths, varied) for config in configs], strengths)


def _build_start(config: Config, strengths: list[str], varied: list[str]) -> Start:
    settings = {name: value for name, value in vars(config).items() if name not in _REPLICATE_SETTINGS}
    if config.features:
        settings["features"] = shlex.join(config.features)
    for role in ROLES:
        settings |= {role: str(settings[role]), f"{role}_digest": config.function(role).digest}
    if "objective" in strengths:
        settings["objective"] = _with_searched_option(config.function("objective"))

    fixed = [name for name in vars(config) if name not in (*_REPLICATE_SETTINGS, "learning_rate", *strengths)]
    label = describe({name: settings[name] for name in fixed if name in varied})
    flags = [word for name in fixed for word in _train_flag(config, name)]
    # The data enters a trial's key by its fingerprint, and logging changes no result.
    counted = set(fixed) - {*DATA_SETTINGS, "log_test", "curve_size"}
    changed = {name: value for name, value in identity.changed_settings(config).items() if name in counted}
    if "objective" in strengths and not config.function("objective").is_built_in:
        changed["objective"] = settings["objective_digest"]  # so that edited code is trained afresh
    init_digest = transfer.init_digest(config.init_from)
    return Start(settings, label, flags, names.digest([changed, init_digest], digits=16), config)


def _with_searched_option(objective: Reference) -> str:
    """Return the objective as it is typed, with its one option written out: gce(gamma=0.7)."""
    values = list(objective.options.values())
    if len(values) != 1 or not isinstance(values[0], int | float) or values[0] <= 0:
        raise InputError(f"to be searched, {objective} needs exactly one option, with a default above 0")
    return str(references.parse(objective.record["reference"])._replace(options=objective.options))


def _train_flag(config: Config, name: str) -> list[str]:
    """Return the words that give `mpjax train` this setting; none if it is the default."""
    value = getattr(config, name)
    default = config.model_default(name) if name in MODEL_SETTINGS else getattr(Config, name)
    if value == default or (name == "alpha" and not config.takes("alpha")):
        return []
    if value is True:
        return [flag(name)]
    if isinstance(value, tuple):
        return [flag(name), *value]
    return [flag(name), value.record["reference"] if isinstance(value, Reference) else str(value)]
