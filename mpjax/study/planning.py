"""From the candidate's configs on one data set to a search for each method and replicate, all checked."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from mpjax._core.processes import suppress_out_of_memory
from mpjax._metrics import COVERING
from mpjax._runs.recipe import DATA_SETTINGS, LOG_SETTINGS, Recipe, flag, varied_settings
from mpjax._runs.records import Json
from mpjax.data import Dataset, Split, labels
from mpjax.data.copies import are_among
from mpjax.data.tables.encoding import encoded
from mpjax.errors import InputError
from mpjax.study.controls import DEFAULT_CONTROLS
from mpjax.study.methods import design
from mpjax.study.search import Method
from mpjax.study.tuning import Search
from mpjax.training import Config, assembly, narration
from mpjax.training.config import checked
from mpjax.training.problem import Problem, Problems
from mpjax.training.resolve import complete, draft

DEFAULT_TRIALS, TRIALS_PER_START = 60, 10
VALIDATION_FRACTION, MAX_VALIDATION_EXAMPLES = 0.3, 5000


class Rules(NamedTuple):
    """What `compare` was asked for. Each None is chosen for each data set."""

    seeds: list[int]
    controls: list[str | Callable] | None
    metrics: list[str] | None
    cap: int | None
    validation_fraction: float | None


class DataPlan(NamedTuple):
    """What is compared on one data set."""

    methods: list[Method]  # as drafts, the candidate first
    searches: list[Search]  # by replicate, and then by method
    source: str  # the fingerprint of the data before it is split


class Defaults(NamedTuple):
    metrics: tuple[str, ...]
    controls: tuple[str, ...]


def defaults(recipe: Recipe, source: Dataset) -> Defaults:
    """Return the metrics by which the field judges such labels, and the controls that it expects."""
    if source.train.has_sets:
        return Defaults(("accuracy",), ("CC", "PRODEN"))
    usual = Defaults(("nll", "accuracy"), DEFAULT_CONTROLS)
    if recipe.label_noise:
        usual = Defaults(("accuracy",), (*usual.controls, "GCE"))
    if recipe.imbalance or labels.is_long_tailed(source.train.labels):
        controls = (*usual.controls, "logit adjustment", "logit adjustment afterwards")
        usual = Defaults(("balanced_accuracy",), controls)
    return usual


def plan_data_set(
    configs: list[Config], rules: Rules, problems: Problems, log: Callable[[str], None]
) -> DataPlan:
    """Plan the comparison on the one data set of these configs."""
    source = problems.source(draft(configs[0]))
    has_images = source.train.inputs.ndim > 2
    alike = {"seed": 0} | {name: checked(name, getattr(configs[0], name)) for name in LOG_SETTINGS}
    candidate = list(dict.fromkeys(draft(config, has_images).replace(**alike) for config in configs))
    first = candidate[0]
    for name in varied_settings(candidate):
        if name in DATA_SETTINGS:
            raise InputError(f"a data set's methods share its splits, so {flag(name)} takes one value")
    usual = defaults(first, source)
    methods = design(candidate, rules.controls, log, usual.controls)
    metrics = rules.metrics or list(usual.metrics)
    if source.train.has_sets and not set(metrics) <= {"accuracy", "nll"}:
        raise InputError(f"{first.data} has candidate sets, which choose only by --metric accuracy or nll")
    cap = rules.cap or max(DEFAULT_TRIALS, TRIALS_PER_START * max(len(method.starts) for method in methods))
    fraction = rules.validation_fraction
    if fraction is None:
        fraction = _default_validation_fraction(first, problems)

    searches = []
    for number, seed in enumerate(rules.seeds):
        drawn: Json = {"seed": seed, "split_seed": first.split_seed + seed}
        if source.validation is None:
            drawn["validation_fraction"] = fraction
        drawn = {name: checked(name, value) for name, value in drawn.items()}
        problem = problems.new(first.replace(**drawn))
        if problem.dataset.validation is None:
            raise InputError("a comparison is tuned on validation data; give a --validation-fraction above 0")
        heading = {"data": first.data, "replicate": number, "seed": seed, "metrics": metrics, "cap": cap}
        heading |= _test_facts(problem, source)
        splits = problem.fingerprint + (" never mirrored" if first.augment and not source.mirrorable else "")
        for method in methods:
            starts = [complete(start.replace(**drawn), problem) for start in method.starts]
            role = {"method": method.name, "role": "candidate" if method is methods[0] else "control"}
            searches.append(
                Search(method, starts, heading | role, splits, _chance_nll(problem.dataset.validation))
            )

    last_starts = [start for search in searches[-len(methods) :] for start in search.starts]
    for start in {assembly.kind(start): start for start in last_starts}.values():
        with suppress_out_of_memory():
            assembly.build_task(start, problem)
    for note in source.notes:
        log(f"Note: {first.data}: {note}")
    if problem.dataset.test_copies:
        log(f"Note: {first.data}: {narration.copies(problem)}")
    return DataPlan(methods, searches, source.fingerprint())


def _test_facts(problem: Problem, source: Dataset) -> Json:
    """Return what a verdict needs to know of the splits."""
    facts: Json = {f"{split}_examples": size for split, size in problem.sizes.items()}
    caveat = COVERING if problem.dataset.splits["test"].has_sets else ""
    return facts | {"overlap": _overlap(problem, source), "caveat": caveat}


def _overlap(problem: Problem, source: Dataset) -> float:
    """Return the test examples ÷ the others that could have been drawn; 0 if the test split is fixed."""
    if source.test is not None:
        return 0.0
    drawable, tested = len(source.train.labels), problem.sizes["test"]
    if len(problem.inherited):  # what --init-from has learnt is never held out
        inputs = np.concatenate([part.inputs for part in problem.dataset.splits.values()])
        drawable -= int(are_among(encoded(inputs, problem.features), problem.inherited).sum())
    return tested / max(drawable - tested, 1)


def _chance_nll(split: Split) -> float:
    frequencies = labels.counts(split.labels, 0) / len(split.labels)
    if split.has_sets:
        return float(-np.log(split.labels @ frequencies).mean())
    return float(scipy.special.entr(frequencies).sum())


def _default_validation_fraction(recipe: Recipe, problems: Problems) -> float:
    """Return the recipe's fraction, unless that is `Config`'s default, which is too small to choose by."""
    if recipe.validation_fraction != Config.validation_fraction:
        return recipe.validation_fraction
    undivided = recipe.replace(validation_fraction=0, train_size=None, imbalance=None)
    available = problems.new(undivided).sizes["train"]
    limit = MAX_VALIDATION_EXAMPLES
    if recipe.train_size:  # leave room for those examples, down to the recipe's own fraction
        limit = min(limit, max(available - recipe.train_size, round(recipe.validation_fraction * available)))
    fraction = math.floor(1e6 * limit / available) / 1e6  # six decimals, as it is printed in commands
    return min(VALIDATION_FRACTION, fraction)
