"""At most what share of a population is like the known cases? A network learns the score of `samples.bound`.

Each sample is split into a part to train on, a part to choose epochs on, and a part that gives the limit.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import log_expit
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_auc_score

from mpjax import samples
from mpjax._runs.recipe import Recipe
from mpjax.data import Dataset, Split, copies
from mpjax.data.dataset import Request
from mpjax.shares import coarsening
from mpjax.shares.pairs import Pair, Source, read_pair
from mpjax.training import Config, Diverged, assembly, loop, scoring
from mpjax.training.problem import Problem
from mpjax.training.resolve import complete, draft
from mpjax.training.state import State
from mpjax.training.task import Task

TRAIN, VALIDATION, LIMIT, UNUSED = range(4)  # an example's part
PART_FRACTIONS = (0.4, 0.1, 0.5)  # of a sample, in each of the first three
STEP_SIZES = (0.003, 0.02)
MIN_EXAMPLES = 20  # in each sample
_MOST_COLUMNS, _TELLING = 100, 0.01  # that are shuffled, and the fall in the AUC from which one is named
_JITTER, _MAX_SCORE = 1e-9, 1e4  # scores are clipped, so that rounding does not swallow the jitter


class Share(NamedTuple):
    """The limit and the estimate, with what they rest on."""

    upper: float
    estimate: float
    """Of the largest share that fits the samples. The true share may be smaller."""
    confidence: float
    names: list[str]
    """Of the population's examples."""
    chances: np.ndarray
    """Each one's estimated chance of belonging to the event. They carry no guarantee."""
    event_scores: np.ndarray
    population_scores: np.ndarray
    """Of the examples that gave the limit."""
    notes: list[str]
    sizes: tuple[int, int] = (0, 0)
    """Of the two samples."""
    auc: float | None = None
    """The chance that a held-out known case scores above a held-out member of the population."""
    columns: tuple[str, ...] = ()
    """Those that tell the samples apart, by how much the AUC falls when each is shuffled."""

    def figure(self) -> Figure:
        """Draw the limit, and the ratio p/q above each threshold, which Theorem 1 puts above the share."""
        figure = Figure(figsize=(6, 3.8), layout="constrained")
        axes = figure.subplots()
        if len(self.event_scores):
            highest = np.quantile(self.event_scores, 0.9)  # above it, the ratio is mostly noise
            lowest = min(highest, np.quantile(self.population_scores, 0.02))
            thresholds = np.linspace(lowest, highest, 300)
            q, p = (
                1 - np.searchsorted(np.sort(scores), thresholds) / len(scores)
                for scores in (self.event_scores, self.population_scores)
            )
            axes.plot(thresholds, p / q, color="#0072B2", label="ratio among held-out examples")
        label = f"{100 * self.confidence:g}% upper limit, {rounded_up(self.upper):.3f}"
        axes.axhline(self.upper, color="#D55E00", label=label)
        if self.upper < 1:
            label = f"largest share that fits, {self.estimate:.3f}"
            axes.axhline(self.estimate, color="#777777", linestyle=":", label=label)
        axes.set_xlabel("Threshold on the network's score")
        axes.set_ylabel("Share of the population above it ÷\nshare of the known cases above it")
        axes.set_ylim(0, 1.1)
        axes.legend()
        return figure


class Partition(NamedTuple):
    """The part of each example in the two samples."""

    event: np.ndarray
    population: np.ndarray


def bound(
    event: Source,
    population: Source,
    *,
    confidence: float = 0.95,
    model: str | Callable | None = None,
    epochs: int = 30,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    group: str | None = None,
    no_header: bool = False,
    image_size: int | None = None,
    seed: int = 0,
) -> Share:
    """Return an upper limit on the share of the population that belongs to the event.

    It holds however badly `model` learns, which is by default `mlp` for features and `vanilla` for images.
    Each sample is an array, a data frame, or the path of anything that `mpjax predict` reads. The known cases
    may stand in the population too. `features`, `ignore`, `group` and `no_header` are as in `data.load`.
    Fix all settings beforehand: the least of several limits does not hold at their confidence.
    """
    samples.check_confidence(confidence)
    config = Config(
        model=model,
        epochs=epochs,
        image_size=image_size,
        seed=seed,
        objective="likelihood",
        optimizer="adamw",
    )
    pair = read_pair(
        event, population, Request(image_size, None, features, ignore, group, no_header, labelled=False)
    )
    recipe = draft(config, has_images=pair.schema is None)
    if min(len(pair.event), len(pair.population)) < MIN_EXAMPLES:
        return _trivial_share(pair, confidence, "examples")
    pair, rng = coarsening.coarsened(pair, trusts_columns=features is not None), np.random.default_rng(seed)
    drawn = Partition(_parts(len(pair.event), rng), _parts(len(pair.population), rng))
    if pair.groups:
        drawn = _keep_groups_together(*pair.groups, drawn, rng)
    # Copies are sought in the coarsened samples, as a column like `source` would hide them.
    partitions = _partitions_for_copies(pair.event, pair.population, drawn, in_groups=bool(pair.groups))
    if not all(np.isin([TRAIN, VALIDATION, LIMIT], parts).all() for each in partitions for parts in each):
        return _trivial_share(pair, confidence, "groups" if pair.groups else "distinct examples")
    if len(partitions) > 1:
        pair = pair._replace(
            notes=(*pair.notes, "some examples are equal; the limit allows for chance and copies")
        )
    if pair.schema is not None:
        pair = coarsening.with_same_gaps(pair, rng)
    shares = [_estimate_share(pair, partition, recipe, confidence) for partition in partitions]
    return max(shares, key=lambda share: share.upper)


def rounded_up(upper: float) -> float:
    """Round a limit up to three decimals, since one that is rounded down need not hold."""
    return math.ceil(1000 * upper) / 1000


def _parts(count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a part for each of so many examples, in the proportions of `PART_FRACTIONS`."""
    return rng.permutation(np.searchsorted(np.cumsum(PART_FRACTIONS), (np.arange(count) + 0.5) / count))


def _keep_groups_together(
    event: np.ndarray, population: np.ndarray, drawn: Partition, rng: np.random.Generator
) -> Partition:
    """Draw a part for each group, which is the same in both samples. A row with no group keeps its own."""
    known, others = np.unique(event), np.setdiff1d(population, event)
    part_of = pd.Series(
        np.concatenate([_parts(len(known), rng), _parts(len(others), rng)]), np.append(known, others)
    )
    pairs = zip((event, population), drawn, strict=True)
    return Partition(*(np.where(groups == 0, parts, part_of[groups]) for groups, parts in pairs))


def _partitions_for_copies(
    event: np.ndarray, population: np.ndarray, drawn: Partition, in_groups: bool
) -> list[Partition]:
    """Return a partition for each thing that equal examples may mean. The largest limit holds if any does.

    They may be separate draws, which must be split independently. They may be one record in both samples,
    which must stay in one part. Or a sample may list a record twice, which must count once.
    """
    event_hashes, population_hashes = copies.hashes(event), copies.hashes(population)
    distinct = Partition(_drop_repeats(event, drawn.event), _drop_repeats(population, drawn.population))
    partitions = [drawn]
    for partition in (drawn, distinct):
        together = (
            partition if in_groups else _keep_copies_together(event_hashes, population_hashes, partition)
        )
        if not any(all(map(np.array_equal, together, other)) for other in partitions):
            partitions.append(together)
    return partitions


def _drop_repeats(inputs: np.ndarray, parts: np.ndarray) -> np.ndarray:
    groups = copies.numbers({"all": inputs})
    return parts if groups is None else np.where(pd.Index(groups["all"]).duplicated(), UNUSED, parts)


def _keep_copies_together(
    event_hashes: np.ndarray, population_hashes: np.ndarray, old: Partition
) -> Partition:
    """Move each known case to the part of a copy of it in the population, while an unmatched one is left."""
    unmatched: dict[int, list[int]] = {}
    for digest, part in zip(population_hashes.tolist(), old.population.tolist(), strict=True):
        if part != UNUSED:
            unmatched.setdefault(digest, []).append(part)
    parts = old.event.copy()
    for index, digest in enumerate(event_hashes.tolist()):
        if parts[index] != UNUSED and unmatched.get(digest):
            parts[index] = unmatched[digest].pop()
    return Partition(parts, old.population)


def _estimate_share(pair: Pair, partition: Partition, recipe: Recipe, confidence: float) -> Share:
    score = _learn_score(pair, partition, recipe)
    # Ties are broken at random, so that a threshold can fall within a frequent state.
    rng, held_out = np.random.default_rng([recipe.seed, 1]), [parts == LIMIT for parts in partition]
    event_scores = score(pair.event[held_out[0]]) + rng.uniform(0, _JITTER, held_out[0].sum())
    all_scores = score(pair.population) + rng.uniform(0, _JITTER, len(pair.population))
    scores = event_scores, all_scores[held_out[1]]
    upper, estimate = samples.bound(*scores, confidence=confidence)
    if pair.groups:  # Only one row of each group is an independent draw.
        ones = [
            each[_one_of_each(groups[held], rng)]
            for each, groups, held in zip(scores, pair.groups, held_out, strict=True)
        ]
        upper, estimate = max((upper, estimate), samples.bound(*ones, confidence=confidence))
    notes = list(pair.notes)
    if upper == 1:
        notes.append("too few examples, or too little that tells the samples apart, for a limit below 1")
    chances, auc = _membership_chances(*scores, estimate, all_scores), _auc(*scores)
    columns = _telling_columns(pair, held_out, score, auc, rng)
    sizes = len(pair.event), len(pair.population)
    return Share(upper, estimate, confidence, pair.names, chances, *scores, notes, sizes, auc, columns)


def _one_of_each(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(groups))
    return shuffled[~pd.Index(groups[shuffled]).duplicated() | (groups[shuffled] == 0)]


def _auc(event_scores: np.ndarray, population_scores: np.ndarray) -> float:
    is_event = np.repeat([1, 0], [len(event_scores), len(population_scores)])
    return float(roc_auc_score(is_event, np.concatenate([event_scores, population_scores])))


def _telling_columns(
    pair: Pair, held_out: list[np.ndarray], score: Callable, auc: float, rng: np.random.Generator
) -> tuple[str, ...]:
    places = coarsening.slices(pair.schema) if pair.schema else {}
    rows, known, falls = (
        np.concatenate([pair.event[held_out[0]], pair.population[held_out[1]]]),
        held_out[0].sum(),
        {},
    )
    for name, at in places.items() if len(places) <= _MOST_COLUMNS else ():
        shuffled = rows.copy()
        shuffled[:, at] = rng.permutation(rows[:, at])
        falls[name] = auc - _auc(*np.split(score(shuffled), [known]))
    return tuple(name for name in sorted(falls, key=lambda name: -falls[name]) if falls[name] >= _TELLING)


def _trivial_share(pair: Pair, confidence: float, what: str) -> Share:
    note = f"too few {what} to learn from some and test on others; each sample needs at least {MIN_EXAMPLES}"
    chances, no_scores, sizes = np.ones(len(pair.names)), np.empty(0), (len(pair.event), len(pair.population))
    return Share(1.0, 1.0, confidence, pair.names, chances, no_scores, no_scores, [note], sizes)


def _learn_score(pair: Pair, partition: Partition, recipe: Recipe) -> Callable[[np.ndarray], np.ndarray]:
    """Return an estimate of log q/p: the mean of a network for each step size, each at its best epoch."""
    # The samples are repeated to one length: they weigh the same, and every partition runs one program.
    length = math.ceil(PART_FRACTIONS[TRAIN] * max(map(len, partition)))
    case_rows, population_rows = (np.resize(np.flatnonzero(parts == TRAIN), length) for parts in partition)
    inputs = np.concatenate([pair.event[case_rows], pair.population[population_rows]])
    train, classes = Split(inputs, np.repeat(np.array([1, 0], np.int32), length)), ("population", "event")
    dataset = Dataset(train, None, None, classes)
    if pair.schema:
        dataset = replace(dataset, feature_names=pair.schema.feature_names, categories=pair.schema.categories)
    problem = Problem.of(dataset)
    validation_cases = problem.encode(pair.event[partition.event == VALIDATION])
    validation_population = problem.encode(pair.population[partition.population == VALIDATION])
    recipe = complete(recipe, problem)
    network = assembly.build_network(recipe, problem)
    tasks = [assembly.build_task(recipe.replace(learning_rate=size), problem, network) for size in STEP_SIZES]

    def log_ratios(state: State, encoded: np.ndarray) -> np.ndarray:
        logits = scoring.class_scores(tasks[0], state.variables, encoded).astype(float)
        return logits[:, 1] - logits[:, 0]

    def train_to_best_epoch(task: Task) -> State:
        least_loss, best_state = math.inf, loop.initial_state(task)
        with contextlib.suppress(Diverged):  # the epochs before it still count
            for state, _ in loop.epochs(task, best_state, held_out={}):
                loss = -log_expit(log_ratios(state, validation_cases)).mean()
                loss -= log_expit(-log_ratios(state, validation_population)).mean()
                if loss < least_loss:
                    least_loss, best_state = loss, state
        return best_state

    states = [train_to_best_epoch(task) for task in tasks]

    def score(inputs: np.ndarray) -> np.ndarray:
        encoded = problem.encode(inputs)
        mean = np.mean([log_ratios(state, encoded) for state in states], axis=0)
        return np.nan_to_num(mean).clip(-_MAX_SCORE, _MAX_SCORE)

    return score


def _membership_chances(
    event_scores: np.ndarray, population_scores: np.ndarray, share: float, scores: np.ndarray
) -> np.ndarray:
    """Apply Bayes' rule, share × q/p, with q/p fitted to the held-out scores as a rising function."""
    sizes = [len(event_scores), len(population_scores)]
    is_event, weights = np.repeat([1, 0], sizes), np.repeat(np.divide(1, sizes), sizes)
    regression = IsotonicRegression(out_of_bounds="clip")
    regression.fit(np.concatenate([event_scores, population_scores]), is_event, weights)
    balanced_chance = regression.predict(scores)  # q / (q + p)
    return np.minimum(1, share * balanced_chance / np.maximum(1 - balanced_chance, 1e-12))
