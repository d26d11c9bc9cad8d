"""At most what share of a population is like the known cases? A network learns the score of `samples.bound`.

Each sample is split into a part to train on, a part to choose epochs on, and a part that gives the limit.
"""

import contextlib
import itertools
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
_TRAINING = Config(objective="likelihood", optimizer="adamw")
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
    config = replace(_TRAINING, model=model, epochs=epochs, image_size=image_size, seed=seed)
    request = Request(image_size, None, features, ignore, group, no_header, labelled=False)
    pair = read_pair(event, population, request)
    recipe = draft(config, has_images=pair.schema is None)
    if min(pair.sizes) < MIN_EXAMPLES:
        return _trivial_share(pair, confidence, "examples")
    # Copies are sought in the coarsened samples, as a column like `source` would hide them.
    pair = _with_groups_of_copies(coarsening.coarsened(pair, trusts_columns=features is not None))
    rng = np.random.default_rng(seed)
    partitions = _partitions_for_copies(pair, _draw_partition(pair.groups, rng))
    if not all(np.isin([TRAIN, VALIDATION, LIMIT], parts).all() for each in partitions for parts in each):
        units = "groups" if any(map(np.any, pair.groups)) else "distinct examples"
        return _trivial_share(pair, confidence, units)
    if len(partitions) > 1:
        pair = pair.with_note("some examples are equal; the limit allows for chance and copies")
    readings = itertools.product(coarsening.versions_for_gaps(pair, rng), partitions)
    shares = [_estimate_share(version, partition, recipe, confidence) for version, partition in readings]
    return max(shares, key=lambda share: share.upper)


def rounded_up(upper: float) -> float:
    """Round a limit up to three decimals, since one that is rounded down need not hold."""
    return math.ceil(1000 * upper) / 1000


def _parts(count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a part for each of so many examples, in the proportions of `PART_FRACTIONS`."""
    return rng.permutation(np.searchsorted(np.cumsum(PART_FRACTIONS), (np.arange(count) + 0.5) / count))


def _with_groups_of_copies(pair: Pair) -> Pair:
    """Give an example that has no group that of its copies, if they have just one."""
    hashes = np.concatenate([copies.hashes(pair.event), copies.hashes(pair.population)])
    groups = np.concatenate(pair.groups)
    grouped = pd.DataFrame({"hash": hashes, "group": groups})[groups != 0].drop_duplicates()
    group_of = grouped.drop_duplicates("hash", keep=False).set_index("hash")["group"]
    groups = np.where(groups == 0, group_of.reindex(hashes, fill_value=0), groups)
    return pair._replace(groups=np.split(groups, [len(pair.event)]))


def _draw_partition(groups: list[np.ndarray], rng: np.random.Generator) -> Partition:
    """Draw a part for each group, which is the same in both samples, and for each example that has none."""
    own_parts = [_parts(len(each), rng) for each in groups]
    known, others = np.unique(groups[0]), np.setdiff1d(groups[1], groups[0])
    part_of = pd.concat([pd.Series(_parts(len(each), rng), each) for each in (known, others)])
    pairs = zip(groups, own_parts, strict=True)
    return Partition(*(np.where(each == 0, parts, part_of[each]) for each, parts in pairs))


def _partitions_for_copies(pair: Pair, drawn: Partition) -> list[Partition]:
    """Return a partition for each thing that equal examples may mean. The largest limit holds if any does.

    They may be separate draws, which must be split independently. They may be one record in both samples,
    which must stay in one part. Or a sample may list a record twice, which must count once.
    """
    distinct = Partition(*map(_drop_repeats, (pair.event, pair.population), drawn))
    partitions = [drawn]
    for partition in (drawn, distinct):
        together = _keep_copies_together(pair, partition)
        if not any(all(map(np.array_equal, together, other)) for other in partitions):
            partitions.append(together)
    return partitions


def _drop_repeats(inputs: np.ndarray, parts: np.ndarray) -> np.ndarray:
    groups = copies.numbers({"all": inputs})
    return parts if groups is None else np.where(pd.Index(groups["all"]).duplicated(), UNUSED, parts)


def _keep_copies_together(pair: Pair, old: Partition) -> Partition:
    """Move each known case with no group to the part of a copy in the population, while one is unmatched."""
    unmatched: dict[int, list[int]] = {}
    for digest, part in zip(copies.hashes(pair.population).tolist(), old.population.tolist(), strict=True):
        if part != UNUSED:
            unmatched.setdefault(digest, []).append(part)
    parts = old.event.copy()
    for index, digest in enumerate(copies.hashes(pair.event).tolist()):
        if parts[index] != UNUSED and pair.groups[0][index] == 0 and unmatched.get(digest):
            parts[index] = unmatched[digest].pop()
    return Partition(parts, old.population)


def _estimate_share(pair: Pair, partition: Partition, recipe: Recipe, confidence: float) -> Share:
    score = _learn_score(pair, partition, recipe)
    rng = np.random.default_rng([recipe.seed, 1])
    held_out = [parts == LIMIT for parts in partition]
    # Ties are broken at random, so that a threshold can fall within a frequent state.
    event_scores = score(pair.event[held_out[0]]) + rng.uniform(0, _JITTER, held_out[0].sum())
    all_scores = score(pair.population) + rng.uniform(0, _JITTER, len(pair.population))
    scores = event_scores, all_scores[held_out[1]]
    # Only one row of each group is an independent draw.
    ones = [scores[side][_one_of_each(pair.groups[side][held_out[side]], rng)] for side in (0, 1)]
    upper, estimate = max(samples.bound(*each, confidence=confidence) for each in (scores, ones))
    notes = list(pair.notes)
    if upper == 1:
        notes.append("too few examples, or too little that tells the samples apart, for a limit below 1")
    chances = _membership_chances(*scores, estimate, all_scores)
    auc = _auc(*scores)
    columns = _telling_columns(pair, held_out, score, auc, rng)
    return Share(upper, estimate, confidence, pair.names, chances, *scores, notes, pair.sizes, auc, columns)


def _one_of_each(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(len(groups))
    return shuffled[~pd.Index(groups[shuffled]).duplicated() | (groups[shuffled] == 0)]


def _auc(event_scores: np.ndarray, population_scores: np.ndarray) -> float:
    is_event = np.repeat([1, 0], [len(event_scores), len(population_scores)])
    return float(roc_auc_score(is_event, np.concatenate([event_scores, population_scores])))


def _telling_columns(
    pair: Pair, held_out: list[np.ndarray], score: Callable, auc: float, rng: np.random.Generator
) -> tuple[str, ...]:
    names = [column.name for column in pair.columns]
    if len(set(names)) > _MOST_COLUMNS:
        return ()
    rows = np.concatenate([pair.event[held_out[0]], pair.population[held_out[1]]])
    falls = {}
    for name in dict.fromkeys(names):
        shuffled = np.where(np.equal(names, name), rng.permutation(rows), rows)
        falls[name] = auc - _auc(*np.split(score(shuffled), [held_out[0].sum()]))
    return tuple(name for name in sorted(falls, key=lambda name: -falls[name]) if falls[name] >= _TELLING)


def _trivial_share(pair: Pair, confidence: float, what: str) -> Share:
    note = f"too few {what} to learn from some and test on others; each sample needs at least {MIN_EXAMPLES}"
    chances = np.ones(len(pair.names))
    scores = np.empty(0), np.empty(0)
    return Share(1.0, 1.0, confidence, pair.names, chances, *scores, [*pair.notes, note], pair.sizes)


def _learn_score(pair: Pair, partition: Partition, recipe: Recipe) -> Callable[[np.ndarray], np.ndarray]:
    """Return an estimate of log q/p: the mean of a network for each step size, each at its best epoch."""
    # The samples are repeated to one length: they weigh the same, and every partition runs one program.
    length = math.ceil(PART_FRACTIONS[TRAIN] * max(map(len, partition)))
    case_rows, population_rows = (np.resize(np.flatnonzero(parts == TRAIN), length) for parts in partition)
    inputs = np.concatenate([pair.event[case_rows], pair.population[population_rows]])
    is_event = np.repeat(np.array([1, 0], np.int32), length)
    dataset = Dataset(Split(inputs, is_event), None, None, ("population", "event"))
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
