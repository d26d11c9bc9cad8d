"""From the candidate's configs to a plan: each data set's methods and replicates, all checked."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import scipy.special

from mpjax._metrics import COVERING, METRICS
from mpjax._runs.records import flag
from mpjax.data import Dataset, Split, labels
from mpjax.data.copies import hashes
from mpjax.errors import InputError
from mpjax.study import methods
from mpjax.study.methods import Design
from mpjax.study.plans import DataSet
from mpjax.study.search import Replicate
from mpjax.study.sweeps import Loader
from mpjax.training import Config, checks, narration
from mpjax.training.inputs import encoded
from mpjax.training.narration import Log
from mpjax.training.problem import DATA_SETTINGS, Problem, split_data

MOST_REPLICATES, MOST_TRIALS = 1000, 100_000
VALIDATION_FRACTION, MOST_VALIDATION_EXAMPLES = 0.3, 5000
_METRICS_OF_SETS = ("accuracy", "nll")


class Defaults(NamedTuple):
    metrics: tuple[str, ...]
    controls: tuple[str, ...]


def defaults(config: Config, source: Dataset) -> Defaults:
    """The metrics by which the field judges such labels, and the controls that it expects."""
    if source.train.has_sets:
        return Defaults(("accuracy",), ("CC", "PRODEN"))
    usual = Defaults(("nll", "accuracy"), methods.DEFAULTS)
    if config.label_noise:
        usual = Defaults(("accuracy",), (*usual.controls, "GCE"))
    if config.imbalance or labels.is_long_tailed(source.train.labels):
        return Defaults(
            ("balanced_accuracy",), (*usual.controls, "logit adjustment", "logit adjustment afterwards")
        )
    return usual


def check_options(confirm: int, metrics: list[str], margin: float | None, trials: int | None) -> None:
    counts = [("confirm", confirm, MOST_REPLICATES), ("trials", 1 if trials is None else trials, MOST_TRIALS)]
    for name, value, most in counts:
        if not (isinstance(value, numbers.Integral) and 1 <= value <= most):
            raise InputError(f"--{name} must be a whole number from 1 to {most}, not {value!r}")
    if not set(metrics) <= METRICS.keys():
        raise InputError(f"--metric must be some of {', '.join(METRICS)}, not {metrics!r}")
    if margin is not None and not (isinstance(margin, numbers.Real) and 0 <= margin < math.inf):
        raise InputError(f"--margin must be finite and at least 0, not {margin!r}")


def replicate_seeds(configs: list[Config], count: int) -> list[int]:
    """The seeds that were given, and as many after the greatest as make up the count."""
    seeds = sorted({config.seed for config in configs})
    return seeds + list(range(seeds[-1] + 1, seeds[-1] + 1 + count - len(seeds)))


def designs_by_data(
    configs: list[Config], controls: Iterable[str | Callable] | None, load: Loader, log: Log
) -> tuple[dict[str, list[Design]], dict[str, list[str]]]:
    """Each data set's methods, and its default metrics."""
    designs, metrics = {}, {}
    for data in dict.fromkeys(config.data for config in configs):
        candidate = [dataclasses.replace(config, seed=0) for config in configs if config.data == data]
        for name in DATA_SETTINGS:
            if len({getattr(config, name) for config in candidate}) > 1:
                raise InputError(f"a data set's methods share its splits, so {flag(name)} takes one value")
        usual = defaults(candidate[0], load(candidate[0]))
        designs[data] = methods.design(list(dict.fromkeys(candidate)), controls, log, usual.controls)
        metrics[data] = list(usual.metrics)
    return designs, metrics


def data_set(
    designs: list[Design],
    seeds: list[int],
    fraction: float | None,
    metrics: list[str],
    load: Loader,
    log: Log,
) -> DataSet:
    first = designs[0].configs[0]
    source = load(first)
    if source.train.has_sets and not set(metrics) <= set(_METRICS_OF_SETS):
        raise InputError(
            f"{first.data} has sets of candidates, which can choose only by --metric accuracy or nll"
        )
    if fraction is None:
        fraction = _validation_fraction(first, load)
    replicates = []
    for number, seed in enumerate(seeds):
        settings = {"data": first.data, "seed": seed, "split_seed": first.split_seed + seed}
        if source.validation is None:
            settings["validation_fraction"] = fraction
        problem = split_data(dataclasses.replace(first, **settings), source)  # type: ignore[arg-type]
        if problem.dataset.validation is None:
            raise InputError("a comparison is tuned on validation data; give a --validation-fraction above 0")
        overlap = _overlap(problem, source)
        chance_nll = _chance_nll(problem.dataset.validation)
        caveat = COVERING if problem.dataset.splits["test"].has_sets else ""
        fingerprint = problem.dataset.fingerprint()
        if first.augment and not source.mirrorable:
            fingerprint += " never mirrored"
        replicates.append(
            Replicate(number, settings, fingerprint, problem.sizes, overlap, chance_nll, caveat)
        )
    for config in {checks.kind(config): config for design in designs for config in design.configs}.values():
        checks.check(config, problem)
    for note in source.notes:
        log(f"Note: {first.data}: {note}")
    if problem.dataset.test_copies:
        log(f"Note: {first.data}: {narration.copies(problem)}")
    return DataSet([methods.as_method(design) for design in designs], replicates, metrics)


def _overlap(problem: Problem, source: Dataset) -> float:
    """The test examples ÷ the others that could have been drawn; 0 if the test split is fixed."""
    if source.test is not None:
        return 0.0
    drawable, tested = len(source.train.labels), problem.sizes["test"]
    if len(problem.inherited.hashes):  # what --init-from has learnt is never held out
        inputs = np.concatenate([part.inputs for part in problem.dataset.splits.values()])
        drawable -= int(np.isin(hashes(encoded(inputs, problem.features)), problem.inherited.hashes).sum())
    return tested / max(drawable - tested, 1)


def _chance_nll(split: Split) -> float:
    shares = labels.counts(split.labels, 0) / len(split.labels)
    if split.has_sets:
        return float(-np.log(split.labels @ shares).mean())
    return float(scipy.special.entr(shares).sum())


def _validation_fraction(config: Config, load: Loader) -> float:
    """A config cannot tell its default from a choice, so there the default gives way to a comparison's."""
    if config.validation_fraction != Config.validation_fraction:
        return config.validation_fraction
    undivided = dataclasses.replace(config, validation_fraction=0, train_size=None, imbalance=None)
    rest = split_data(undivided, load(config)).sizes["train"]
    most = MOST_VALIDATION_EXAMPLES
    if config.train_size:  # it leaves room for those, down to the config's own fraction
        most = min(most, max(rest - config.train_size, round(config.validation_fraction * rest)))
    return min(VALIDATION_FRACTION, math.floor(1e6 * most / rest) / 1e6)
