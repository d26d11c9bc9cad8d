"""From a `Config`, which is what was typed, to a `Recipe`, which is what runs. Every choice is made here."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from mpjax._runs.calls import Call
from mpjax._runs.recipe import LOSSES, REPLACEMENTS, ROLES, Choices, Recipe, flag, model_defaults
from mpjax.errors import InputError
from mpjax.training import assembly
from mpjax.training.config import Config, checked
from mpjax.training.parts import probes, references
from mpjax.training.problem import Problem

_LEARNING_RATES = {"sgd": 0.03, "sutskever": 0.03, "adamw": 0.002}
# From small logits, a loss that divides by their size takes huge first steps, and loses whole classes.
_ORDINARY_GAIN = 1.0
_VALUES_WHEN_IGNORED = {
    "alpha": 1.0,
    "dtype": "float32",
    "head_gain": 0.0,
}  # any other has its flag's default


def resolve(config: Config, problem: Problem) -> Recipe:
    """Return every value that the run uses on this data."""
    return complete(draft(config, problem.has_images), problem)


def draft(config: Config, has_images: bool = True) -> Recipe:
    """Resolve all that needs no data. A setting that has no effect gets one fixed value.

    >>> recipe = draft(Config(model="mlp", optimizer="adamw", objective="likelihood", alpha=4))
    >>> recipe.width, recipe.learning_rate, recipe.alpha
    (128, 0.002, 1.0)
    """
    values = dict(vars(config))
    if config.model is None:
        values["model"] = "vanilla" if has_images else "mlp"
    for role in ROLES:
        values |= references.find(role, values[role])
    values = {name: checked(name, value) for name, value in values.items()}

    model = values["model"]
    defaults = model_defaults(model) | {"learning_rate": _LEARNING_RATES[config.optimizer], "alpha": 2.0}
    if model.is_built_in:
        defaults["width"] = references.defaults(references.function_of("model", model)).get("width")
    values |= {name: default for name, default in defaults.items() if values[name] is None}

    recipe = _with_one_loss(Recipe(**values))
    if recipe.dropout and not takes(recipe, "dropout"):
        raise InputError(f"--dropout needs a model with the parameter `dropout`, and {model} has none")
    fixed = {name: _VALUES_WHEN_IGNORED.get(name, getattr(Config, name)) for name in ignored_settings(recipe)}
    return recipe.replace(**fixed)


def complete(recipe: Recipe, problem: Problem) -> Recipe:
    """Add to a draft what the data decides: the batch size, the fingerprint, and the user's digests."""
    starts_small_by_default = recipe.head_gain is None and problem.choices.head_gain > 0
    recipe = _with_head_gain(recipe, problem.choices).replace(
        batch_size=recipe.batch_size or problem.default_batch_size,
        fingerprint=problem.fingerprint,
        origin=problem.origin,
    )
    model, objective, batch_size = recipe.model, recipe.objective, problem.examples_per_step(recipe)
    if not model.is_built_in and model.function is not None:
        probe = functools.partial(probes.probe_model, recipe, problem.shape, problem.classes, batch_size)
        passed = [getattr(recipe, name) for name in references.PASSED_SETTINGS["model"]]
        recipe = recipe.replace(model=_probed_once(problem, model, probe, batch_size, *passed))
    if not objective.is_built_in and objective.function is not None:
        sizes = assembly.objective_sizes(recipe, problem)
        probe = functools.partial(probes.probe_objective, objective, sizes)
        recipe = recipe.replace(objective=_probed_once(problem, objective, probe, sizes))
    normalises_logits = (recipe.objective.probe or {}).get("normalises")
    if starts_small_by_default and normalises_logits:
        return complete(recipe.replace(head_gain=_ORDINARY_GAIN), problem)
    return recipe


def config_of(recipe: Recipe) -> Config:
    """Return a config that resolves to this recipe, with every choice typed."""
    calls = {role: getattr(recipe, role) for role in ROLES}
    names = {role: call.name for role, call in calls.items() if call == Call(call.name)}
    return Config(**recipe.settings | names)


def build_model(config: Config, image_shape: Sequence[int], classes: int) -> Any:
    """Return the network that `config` names, freshly drawn from its seed, for inputs (H, W, C) or (D,).

    >>> import jax.numpy as jnp
    >>> model = build_model(Config(model="vgg16", width=4), (28, 28, 1), classes=10)
    >>> model(jnp.zeros((2, 28, 28, 1))).shape
    (2, 10)
    """
    recipe = _with_head_gain(draft(config, has_images=len(image_shape) > 1), Choices())
    return references.new_model(recipe, image_shape, classes)


def takes(recipe: Recipe, setting: str) -> bool:
    """Return whether the model or the objective has a parameter for this setting."""
    return any(setting in references.passed_settings(role, getattr(recipe, role)) for role in ROLES)


def ignored_settings(recipe: Recipe) -> dict[str, str]:
    """Return the settings that the others leave no effect, with the reasons."""
    reasons: dict[str, str] = {}
    of_model = ("width", "init_std", "head_gain", "dtype")
    for role, names in [("objective", ("alpha", "prior")), ("model", of_model)]:
        reasons |= {name: f"the {role} does not take it" for name in names if not takes(recipe, name)}
    if recipe.init_std:
        reasons["head_gain"] = "--init-std draws the last layer too"
    if recipe.imbalance in (None, 1):
        reasons["imbalance"] = "a factor of 1 thins no class"
    if not recipe.hidden_weight:
        reasons["hidden_alpha"] = "there is no --hidden-weight"
    if recipe.optimizer == "adamw" or not recipe.momentum:
        reasons["nesterov"] = "it needs sgd with momentum"
    if recipe.schedule != "step":
        reasons["step_epochs"] = reasons["step_factor"] = "it needs --schedule step"
    return reasons


def _with_head_gain(recipe: Recipe, choices: Choices) -> Recipe:
    return recipe.replace(head_gain=choices.head_gain) if recipe.head_gain is None else recipe


def _with_one_loss(recipe: Recipe) -> Recipe:
    """Refuse settings that each choose the loss. One that replaces the objective counts as the likelihood."""
    replacing = [flag(name) for name in REPLACEMENTS if getattr(recipe, name)]
    if len(replacing) > 1:
        raise InputError(f"{' and '.join(replacing)} each replace the loss; give one of them")
    if replacing:
        if recipe.objective not in (Call("intersection"), Call("likelihood")):
            raise InputError(f"{replacing[0]} would replace --objective {recipe.objective}; give one of them")
        recipe = recipe.replace(objective=Call("likelihood"))
    if recipe.doubt and (replacing or not takes(recipe, "doubt")):
        loss = next(
            name for setting, name in recipe.methods.items() if setting in LOSSES and setting != "doubt"
        )
        raise InputError(f"--doubt needs the intersection or the likelihood, and cannot act on {loss}")
    return recipe


def _probed_once(problem: Problem, call: Call, probe: Callable[[], Call], *conditions: Any) -> Call:
    """A problem lasts for one command. By the next, the user may have changed what the function reads."""
    key = references.place_in_memory(call), call.reference, conditions
    if key not in problem.probed:
        problem.probed[key] = probe()
    return problem.probed[key]
