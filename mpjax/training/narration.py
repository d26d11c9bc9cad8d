"""Write the messages that a run prints."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax

from mpjax._core import processes
from mpjax._core.text import printable
from mpjax._runs.recipe import REPLACEMENTS, ROLES, Recipe, flag
from mpjax._runs.records import Json
from mpjax.data import labels
from mpjax.training import folders, resolve
from mpjax.training.devices import sharding
from mpjax.training.folders import Placement
from mpjax.training.problem import Problem

Log = Callable[[str], None]


def logger(verbose: bool) -> Log:
    if verbose and processes.is_leader():
        return functools.partial(print, flush=True)
    return lambda _: None


def introduction(run: Placement) -> str:
    recipe, problem, folder = run
    sizes = ", ".join(f"{size:,} {name}" for name, size in problem.sizes.items())
    shape = "x".join(map(str, problem.dataset.train.inputs.shape[1:]))
    inputs = f"{shape} images" if problem.has_images else f"{shape} features"
    model = f"{recipe.model} at width {recipe.width}" if recipe.width else recipe.model
    lines = [
        *(f"Note: {note}" for note in [*problem.dataset.notes, *_notes(run)]),
        f"Data: {recipe.data}: {problem.classes} classes of {inputs}; {sizes}",
        f"Model: {model}, with {_loss_in_words(recipe)}",
        f"Device: {sharding.describe()} (JAX {jax.__version__})",
        f"Run folder: {folder.path}",
    ]
    return "\n".join(map(printable, lines))


def epoch_line(metrics: Json, run: Placement) -> str:
    word = "covering rate" if run.problem.has_sets else "accuracy"
    parts = [f"loss {metrics['train']['loss']:.4f}", f"{word} {metrics['train']['accuracy']:.1%}"]
    validation = metrics.get("validation")
    if validation:
        parts.append(f"validation {word} {validation['accuracy']:.1%}, NLL {validation['nll']:.3f}")
    return f"Epoch {metrics['epoch']}/{run.recipe.epochs}: {', '.join(parts)} ({metrics['seconds']:.1f} s)"


def conclusion(run: Placement) -> str:
    recipe, problem, folder = run
    _, summary = folder.ending()
    test, fitted = summary["test"], summary["temperature"]
    if problem.dataset.splits["test"].has_sets:
        return f"Test covering rate {test['accuracy']:.2%}, NLL of the sets {test['nll']:.3f}"
    line = f"Test accuracy {test['accuracy']:.2%}"
    has_tail = recipe.imbalance or labels.is_long_tailed(problem.class_counts)
    if has_tail and "balanced_accuracy" in test:
        line += f", balanced accuracy {test['balanced_accuracy']:.2%}"
    line += f", NLL {test['nll']:.3f}, ECE {test['ece']:.3f}"
    if fitted and not fitted["at_limit"]:
        test = summary["readouts"]["temperature"]["test"]
        line += f"; at temperature {fitted['value']:.2f}, NLL {test['nll']:.3f}, ECE {test['ece']:.3f}"
    if problem.dataset.test_copies:
        line += f" ({copies(problem)})"
    return line


def copies(problem: Problem) -> str:
    count, total = problem.dataset.test_copies, problem.sizes["test"]
    return f"{count:,} of the {total:,} test examples are also in training"


def unused_values(given: Mapping[str, Sequence[Any]], recipes: Sequence[Recipe]) -> Iterator[str]:
    """Yield a sentence for each setting with a given value that none of the recipes holds.

    >>> list(unused_values({"hidden_alpha": [3]}, [Recipe()]))
    ['--hidden-alpha 3 has no effect: there is no --hidden-weight']
    """
    for name, values in given.items():
        held = {getattr(recipe, name) for recipe in recipes}
        dropped = [str(value) for value in values if name not in ROLES and value not in (None, *held)]
        if dropped:
            reasons = (ignored[name] for ignored in map(resolve.ignored_settings, recipes) if name in ignored)
            reason = next(reasons, "another value or flag takes its place")
            yield f"{flag(name)} {' '.join(dropped)} has no effect: {reason}"


def _notes(run: Placement) -> Iterator[str]:
    """Yield what cannot act in this run. A recipe keeps those settings, as folders are named after them."""
    recipe, problem, folder = run
    if folder.holds_run():
        for call in folders.unprobed(folder):
            yield f"this run knows {call} only by name; if you have edited it, choose another --out"
        if not folder.facts["checks_columns"]:
            yield "this run keeps the columns and splits that it began with; a new --out chooses them afresh"
        return
    if problem.source_sizes["validation"]:
        yield "--validation-fraction is not used: the data has its own validation split"
    if (
        recipe.split_seed
        and problem.sizes["train"] == problem.source_sizes["train"]
        and not recipe.label_noise
    ):
        yield "--split-seed has no effect: no examples are drawn"
    if recipe.batch_size not in (problem.default_batch_size, problem.examples_per_step(recipe)):
        yield f"--batch-size is cut to the {problem.sizes['train']:,} training examples"
    if recipe.hidden_alpha == 1:
        yield "--hidden-weight has no effect: at --hidden-alpha 1 the penalty is 0"
    if recipe.schedule == "step" and recipe.step_epochs >= recipe.epochs:
        yield "--step-factor has no effect: the run ends before --step-epochs brings a drop"
    if recipe.init_std and recipe.init_from:
        yield "--init-std has no effect on the weights of --init-from"


def _loss_in_words(recipe: Recipe) -> str:
    if recipe.loss.is_built_in and recipe.loss.name in REPLACEMENTS:
        return REPLACEMENTS[recipe.loss.name]
    words = f"the {recipe.objective} objective"
    if resolve.takes(recipe, "alpha"):
        words += f" (alpha {recipe.alpha:g}, {recipe.prior} prior)"
    if recipe.doubt:
        words += f" and doubt {recipe.doubt:g}"
    return words
