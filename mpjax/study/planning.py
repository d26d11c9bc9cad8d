"""From the configs of one data set and condition to a search for each method and replicate, all checked."""

import dataclasses
import functools
import math
import numbers
import os
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from mpjax._core.processes import suppress_out_of_memory
from mpjax._metrics import ACCURACY, COVERING, METRICS, NLL, Metric, usual_metrics
from mpjax._runs.recipe import CONDITIONS, DATA_SETTINGS, LOG_SETTINGS, METHODS, Recipe, flag, varied_settings
from mpjax._runs.records import Json, digest
from mpjax.data import Dataset, Split, labels
from mpjax.data.copies import are_among
from mpjax.data.splits import FOLDS
from mpjax.data.tables.encoding import encoded
from mpjax.errors import InputError
from mpjax.study.controls import DEFAULT_CONTROLS
from mpjax.study.methods import design
from mpjax.study.names import data_names, describe
from mpjax.study.search import Method
from mpjax.study.tuning import Search
from mpjax.training import Config, assembly, narration
from mpjax.training.config import checked
from mpjax.training.parts import references, user_code
from mpjax.training.problem import Problem, Problems
from mpjax.training.resolve import complete, draft

DEFAULT_TRIALS, TRIALS_PER_START = 60, 10
USUAL_TRIALS = 20  # of one search, for estimates
VALIDATION_FRACTION, MAX_VALIDATION_EXAMPLES = 0.3, 5000


class Rules(NamedTuple):
    """What `compare` was asked for. Each None is chosen for each data set."""

    seeds: list[int]  # of the first replicates
    replicates: int | None
    controls: list[str | Callable] | None
    metrics: list[str | Callable] | None
    cap: int | None
    validation_fraction: float | None


class Place(NamedTuple):
    """Where the candidates meet the controls."""

    data: str
    condition: str


class DataPlan(NamedTuple):
    """What is compared in one place."""

    methods: list[Method]  # as drafts, the candidates first
    searches: list[Search]  # by replicate, and then by method
    source: str  # the fingerprint of the data before it is split


def by_place(configs: list[Config]) -> dict[Place, list[Config]]:
    """Group the configs. A condition is named by what varies, or else by any noise or tail."""
    values = [{name: checked(name, getattr(config, name)) for name in CONDITIONS} for config in configs]
    varied = [name for name in CONDITIONS if len({each[name] for each in values}) > 1]
    names = varied or [name for name in ("label_noise", "imbalance") if values[0][name]]
    by_data: dict[str, dict[Place, list[Config]]] = defaultdict(lambda: defaultdict(list))
    for config, own in zip(configs, values, strict=True):
        place = Place(os.fspath(config.data), describe({name: own[name] for name in names}))
        by_data[place.data][place].append(config)
    return {place: found for places in by_data.values() for place, found in places.items()}


def plan_place(
    place: Place,
    configs: dict[Place, list[Config]],
    rules: Rules,
    problems: Problems,
    log: Callable[[str], None],
) -> DataPlan:
    source, choices = problems.source(draft(configs[place][0])), problems.choices
    on_data = [config for other, found in configs.items() if other.data == place.data for config in found]
    metrics, controls = _usual(on_data, source)
    drafts = _drafts(_as_typed(configs[place]) if choices.reads_what_is_typed else configs[place], source)
    methods, first = design(drafts, rules.controls, log, controls, choices), drafts[0]
    if rules.metrics:
        asked = [_metric(each, source) for each in rules.metrics]
        metrics = list({(x.name, x.digest): x for x in asked}.values())
        if len({x.name for x in metrics}) < len(metrics):
            raise InputError("two functions of --metric share the name of a column; rename one")
    if source.train.has_sets and not set(metrics) <= {ACCURACY, NLL}:
        raise InputError(f"{first.data} has partial labels, which choose only by --metric accuracy or nll")
    cap = rules.cap or max(DEFAULT_TRIALS, TRIALS_PER_START * max(len(method.starts) for method in methods))

    searches = []
    for number, drawn in enumerate(_replicates(first, source, rules, problems)):
        problem = problems.new(first.replace(**drawn))
        if problem.dataset.validation is None:
            raise InputError("a comparison is tuned on validation data; give a --validation-fraction above 0")
        heading: Json = place._asdict() | {"replicate": number, "seed": drawn["seed"], "cap": cap}
        heading |= {"metrics": [metric.to_json() for metric in metrics]} | _test_facts(problem, source)
        splits = problem.fingerprint + (" never mirrored" if first.augment and not source.mirrorable else "")
        for method in methods:
            starts = [complete(start.replace(**drawn), problem) for start in method.starts]
            own = heading | {"method": method.name, "role": method.role, "fixed": method.fixed}
            searches.append(
                Search(method, starts, own, metrics, splits, _chance_nll(problem.dataset.validation))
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


def describe_cost(plans: dict[Place, DataPlan]) -> str:
    searches = [search for plan in plans.values() for search in plan.searches]
    candidates, controls = (
        ", ".join(dict.fromkeys(x.drafted.name for x in searches if x.drafted.role == role))
        for role in ("candidate", "control")
    )
    names = ", ".join(data_names(place.data for place in plans).values())
    replicates = max(search.heading["replicate"] for search in searches) + 1
    caps = [search.heading["cap"] for search in searches]
    examples = [search.starts[0].epochs * search.heading["train_examples"] for search in searches]
    return (
        f"{candidates} against {controls}, on {names}, with "
        f"{replicates} {'replicate' if replicates == 1 else 'replicates'}: "
        f"about {sum(min(USUAL_TRIALS, cap) for cap in caps):,} trials, and at most {sum(caps):,}. "
        f"A trial sees {sum(examples) // len(examples):,} examples, over all its epochs."
    )


def _usual(configs: list[Config], source: Dataset) -> tuple[list[Metric], list[str]]:
    """Return the metrics and the controls that the field expects. A data set's conditions share them."""
    has_noise, has_sets = any(config.label_noise for config in configs), source.train.has_sets
    has_tail = any((config.imbalance or 1) > 1 for config in configs)
    has_tail |= labels.is_long_tailed(labels.counts(source.train.labels, 0))
    controls = [*DEFAULT_CONTROLS, "GCE"] if has_noise else [*DEFAULT_CONTROLS]
    if has_tail:
        controls += ["logit adjustment", "logit adjustment afterwards"]
    metrics = usual_metrics(has_noise=has_noise, has_tail=has_tail, has_sets=has_sets)
    return metrics, ["CC", "PRODEN"] if has_sets else controls


def _as_typed(configs: list[Config]) -> list[Config]:
    """The default α is the candidate only where no other method is typed."""
    if not any(getattr(config, name) for config in configs for name in METHODS):
        return configs
    untyped = ("intersection", None, "uniform")
    return [
        dataclasses.replace(x, alpha=1) if (x.objective, x.alpha, x.prior) == untyped else x for x in configs
    ]


def _drafts(configs: list[Config], source: Dataset) -> list[Recipe]:
    has_images = source.train.inputs.ndim > 2
    alike = {"seed": 0} | {name: checked(name, getattr(configs[0], name)) for name in LOG_SETTINGS}
    drafts = list(dict.fromkeys(draft(config, has_images).replace(**alike) for config in configs))
    for name in varied_settings(drafts):
        if name in DATA_SETTINGS:
            raise InputError(f"a data set's methods share its splits, so {flag(name)} takes one value")
    if drafts[0].fold is not None:
        raise InputError("a comparison goes through the folds itself; leave out --fold")
    return drafts


def _replicates(first: Recipe, source: Dataset, rules: Rules, problems: Problems) -> list[Json]:
    """Return the settings that draw each replicate. Where the test split is drawn, each five are folds."""
    has_folds = source.test is None and problems.choices.counts_examples
    count = rules.replicates or (2 * FOLDS if has_folds else FOLDS)
    seeds = [*rules.seeds, *range(rules.seeds[-1] + 1, rules.seeds[-1] + 1 + count - len(rules.seeds))]
    fraction = rules.validation_fraction
    if fraction is None:
        fraction = _default_validation_fraction(first, problems)
    replicates = []
    for number, seed in enumerate(seeds):
        drawn: Json = {"seed": seed, "split_seed": first.split_seed + seed}
        if has_folds:
            fold = number % FOLDS
            drawn |= {"fold": fold, "split_seed": first.split_seed + seeds[number - fold]}
        if source.validation is None:
            drawn["validation_fraction"] = fraction
        replicates.append({name: checked(name, value) for name, value in drawn.items()})
    return replicates


def _metric(request: str | Callable, source: Dataset) -> Metric:
    """Return a built-in metric, or a user's own, which is known by its value on a fixed batch."""
    if request in METRICS:
        return METRICS[request]
    if not callable(request) and ":" not in str(request):
        raise InputError(f"--metric must be some of {', '.join(METRICS)} or FILE.py:NAME, not {request!r}")
    function, target, options = references.look_up("objective", request)
    name = target.rpartition(":")[2] + "".join(f"_{option}={value}" for option, value in options.items())
    name = f"own_{name}" if name in METRICS else name.replace(" ", "")
    score = functools.partial(_own_score, name, functools.partial(function, **options))
    classes, rng = len(source.class_names), np.random.default_rng(0)
    truth = rng.permutation(np.arange(max(500, 2 * classes)) % classes)
    logits = rng.normal(size=(len(truth), classes)) + 2 * (truth[:, None] == np.arange(classes))
    values = [f"{score(factor * logits, truth):.9g}" for factor in (0.3, 1, 10)]
    if not hasattr(function, "higher_is_better") and score(-logits, truth) > score(logits, truth):
        raise InputError(f"--metric {name} rises with worse predictions; set its attribute higher_is_better")
    higher_is_better = bool(getattr(function, "higher_is_better", True))
    return Metric(name, name, score, higher_is_better=higher_is_better, digest=digest(values))


def _own_score(name: str, function: Callable, logits: np.ndarray, truth: np.ndarray) -> float:
    with user_code.marking_errors():
        score = np.asarray(function(logits.copy(), truth.copy()))[()]
    if not (isinstance(score, numbers.Real) and math.isfinite(score)):
        found = f"an array of shape {np.shape(score)}" if np.ndim(score) else score
        raise InputError(f"--metric {name} must return one finite number, not {found}")
    return float(score)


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
