"""From the candidate's configs on one data set to its methods, replicates and metrics, all checked."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import scipy.special

from mpjax._metrics import COVERING
from mpjax._runs.records import Json, flag
from mpjax.data import Dataset, Split, labels
from mpjax.data.copies import hashes
from mpjax.errors import InputError
from mpjax.study.controls import DEFAULT_CONTROLS
from mpjax.study.methods import design
from mpjax.study.plans import DataPlan
from mpjax.study.search import Replicate
from mpjax.study.sweeps import varied_settings
from mpjax.training import Config, checks, narration
from mpjax.training.inputs import encoded
from mpjax.training.problem import DATA_SETTINGS, Problem, split_data

VALIDATION_FRACTION, MAX_VALIDATION_EXAMPLES = 0.3, 5000


class Defaults(NamedTuple):
    metrics: tuple[str, ...]
    controls: tuple[str, ...]


def defaults(config: Config, source: Dataset) -> Defaults:
    """Return the metrics by which the field judges such labels, and the controls that it expects."""
    if source.train.has_sets:
        return Defaults(("accuracy",), ("CC", "PRODEN"))
    usual = Defaults(("nll", "accuracy"), DEFAULT_CONTROLS)
    if config.label_noise:
        usual = Defaults(("accuracy",), (*usual.controls, "GCE"))
    if config.imbalance or labels.is_long_tailed(source.train.labels):
        controls = (*usual.controls, "logit adjustment", "logit adjustment afterwards")
        usual = Defaults(("balanced_accuracy",), controls)
    return usual


def plan_data_set(
    configs: list[Config],
    load: Callable[[Config], Dataset],
    seeds: list[int],
    controls: Iterable[str | Callable] | None,
    metrics: list[str] | None,
    validation_fraction: float | None,
    log: Callable[[str], None],
) -> DataPlan:
    """Plan the comparison on the one data set of these configs, with a replicate for each seed."""
    candidate = list(dict.fromkeys(dataclasses.replace(config, seed=0) for config in configs))
    for name in varied_settings(candidate):
        if name in DATA_SETTINGS:
            raise InputError(f"a data set's methods share its splits, so {flag(name)} takes one value")
    source = load(candidate[0])
    usual = defaults(candidate[0], source)
    methods = design(candidate, controls, log, usual.controls)
    starts = [start.config for method in methods for start in method.starts]
    first = starts[0]
    metrics = metrics or list(usual.metrics)
    if source.train.has_sets and not set(metrics) <= {"accuracy", "nll"}:
        raise InputError(f"{first.data} has candidate sets, which choose only by --metric accuracy or nll")
    if validation_fraction is None:
        validation_fraction = _default_validation_fraction(first, source)

    replicates = []
    for number, seed in enumerate(seeds):
        settings: Json = {"data": first.data, "seed": seed, "split_seed": first.split_seed + seed}
        if source.validation is None:
            settings["validation_fraction"] = validation_fraction
        problem = split_data(dataclasses.replace(first, **settings), source)
        if problem.dataset.validation is None:
            raise InputError("a comparison is tuned on validation data; give a --validation-fraction above 0")
        fingerprint = problem.dataset.fingerprint()
        if first.augment and not source.mirrorable:
            fingerprint += " never mirrored"
        overlap, chance_nll = _overlap(problem, source), _chance_nll(problem.dataset.validation)
        caveat = COVERING if problem.dataset.splits["test"].has_sets else ""
        replicate = Replicate(number, settings, fingerprint, problem.sizes, overlap, chance_nll, caveat)
        replicates.append(replicate)

    one_of_each_kind = {checks.kind(config): config for config in starts}
    for config in one_of_each_kind.values():
        checks.check(config, problem)
    for note in source.notes:
        log(f"Note: {first.data}: {note}")
    if problem.dataset.test_copies:
        log(f"Note: {first.data}: {narration.copies(problem)}")
    return DataPlan(methods, replicates, metrics)


def _overlap(problem: Problem, source: Dataset) -> float:
    """Return the test examples ÷ the others that could have been drawn; 0 if the test split is fixed."""
    if source.test is not None:
        return 0.0
    drawable, tested = len(source.train.labels), problem.sizes["test"]
    if len(problem.inherited.hashes):  # what --init-from has learnt is never held out
        inputs = np.concatenate([part.inputs for part in problem.dataset.splits.values()])
        drawable -= int(np.isin(hashes(encoded(inputs, problem.features)), problem.inherited.hashes).sum())
    return tested / max(drawable - tested, 1)


def _chance_nll(split: Split) -> float:
    frequencies = labels.counts(split.labels, 0) / len(split.labels)
    if split.has_sets:
        return float(-np.log(split.labels @ frequencies).mean())
    return float(scipy.special.entr(frequencies).sum())


def _default_validation_fraction(config: Config, source: Dataset) -> float:
    """Return the config's fraction, unless that is `Config`'s default, which is too small to choose by."""
    if config.validation_fraction != Config.validation_fraction:
        return config.validation_fraction
    undivided = dataclasses.replace(config, validation_fraction=0, train_size=None, imbalance=None)
    available = split_data(undivided, source).sizes["train"]
    limit = MAX_VALIDATION_EXAMPLES
    if config.train_size:  # leave room for those examples, down to the config's own fraction
        limit = min(limit, max(available - config.train_size, round(config.validation_fraction * available)))
    fraction = math.floor(1e6 * limit / available) / 1e6  # six decimals, as it is printed in commands
    return min(VALIDATION_FRACTION, fraction)
