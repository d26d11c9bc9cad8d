"""At most what share of a population is like the known cases? A network learns the score of `samples.bound`.

Each sample is split into a part to train on, a part to choose epochs on, and a part that gives the limit.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import log_expit
from sklearn.isotonic import IsotonicRegression

from mpjax import samples
from mpjax._runs.recipe import Recipe
from mpjax.data import Dataset, Split, copies
from mpjax.data.files import listed
from mpjax.errors import InputError
from mpjax.shares import unlabelled
from mpjax.shares.unlabelled import Sample, Source
from mpjax.training import Config, Diverged, assembly, loop, scoring
from mpjax.training.problem import Problem
from mpjax.training.resolve import complete, draft
from mpjax.training.state import State
from mpjax.training.task import Task

TRAIN, VALIDATION, LIMIT, UNUSED = range(4)  # an example's part
PART_FRACTIONS = (0.4, 0.1, 0.5)  # of a sample, in each of the first three
STEP_SIZES = (0.003, 0.02)
MIN_EXAMPLES = 20  # in each sample
_JITTER, _MAX_SCORE = 1e-9, 1e4  # scores are clipped, so that rounding does not swallow the jitter


class Share(NamedTuple):
    """The limit and the estimate, with what they rest on."""

    upper: float
    estimate: float
    confidence: float
    names: list[str]
    """Of the population's examples."""
    chances: np.ndarray
    """Each one's estimated chance of belonging to the event. They carry no guarantee."""
    event_scores: np.ndarray
    population_scores: np.ndarray
    """Of the examples that gave the limit."""
    notes: list[str]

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
        axes.axhline(self.estimate, color="#777777", linestyle=":", label=f"estimate, {self.estimate:.3f}")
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
    image_size: int | None = None,
    seed: int = 0,
) -> Share:
    """Return an upper limit on the share of the population that belongs to the event.

    It holds however badly `model` learns, which is by default `mlp` for features and `vanilla` for images.
    Each sample is an array, or the path of anything that `mpjax predict` reads. The known cases may stand in
    the population too.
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
    cases, everyone = unlabelled.read_pair(event, population, features, image_size)
    recipe = draft(config, has_images=everyone.inputs.ndim > 2)
    if min(len(cases.inputs), len(everyone.inputs)) < MIN_EXAMPLES:
        return _trivial_share(everyone, confidence, "examples")
    rng = np.random.default_rng(seed)
    drawn = Partition(_parts(len(cases.inputs), rng), _parts(len(everyone.inputs), rng))

    def select_columns(partition: Partition) -> tuple[Sample, Sample, list[str]]:
        if everyone.feature_names and features is None:
            return _drop_revealing_columns(cases, everyone, partition)
        return cases, everyone, []

    # Copies are sought in the selected columns, as a column like `source` would hide them.
    selected_cases, selected_everyone, _ = select_columns(drawn)
    partitions = _partitions_for_copies(selected_cases.inputs, selected_everyone.inputs, drawn)
    shares = []
    for partition in partitions:
        if not all(np.isin([TRAIN, VALIDATION, LIMIT], parts).all() for parts in partition):
            return _trivial_share(everyone, confidence, "distinct examples")
        selected_cases, selected_everyone, notes = select_columns(partition)
        if len(partitions) > 1:
            notes.append("some examples are equal; the limit allows for both chance and copies")
        share = _estimate_share(selected_cases, selected_everyone, partition, recipe, confidence)
        shares.append(share._replace(notes=notes + share.notes))
    return max(shares, key=lambda share: share.upper)


def rounded_up(upper: float) -> float:
    """Round a limit up to three decimals, since one that is rounded down need not hold."""
    return math.ceil(1000 * upper) / 1000


def _parts(count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a part for each of so many examples, in the proportions of `PART_FRACTIONS`."""
    return rng.permutation(np.searchsorted(np.cumsum(PART_FRACTIONS), (np.arange(count) + 0.5) / count))


def _drop_revealing_columns(
    cases: Sample, everyone: Sample, partition: Partition
) -> tuple[Sample, Sample, list[str]]:
    """Return the samples without the columns that may tell the files apart, and a note that names those."""
    dropped = unlabelled.telltale_columns(
        cases._replace(inputs=cases.inputs[partition.event < LIMIT]),
        everyone._replace(inputs=everyone.inputs[partition.population < LIMIT]),
    )
    table = pd.DataFrame(np.concatenate([cases.inputs, everyone.inputs]), columns=everyone.feature_names)
    constant = [name for name in dropped if table[name].nunique(dropna=False) == 1]
    revealing = [name for name in dropped if name not in constant]
    causes = []
    if constant:
        causes.append(f"every row has the same value in {listed(constant)}")
    if revealing:
        causes.append(f"{listed(revealing)} may identify a row or its file")
    cause = f"{', and '.join(causes)}; --features names the columns to use"
    kept = [name for name in table.columns if name not in dropped]
    if not kept:
        raise InputError(f"no column is left, as {cause}")
    notes = [f"left out some columns, as {cause}"] if dropped else []
    return cases.with_columns(kept), everyone.with_columns(kept), notes


def _partitions_for_copies(event: np.ndarray, population: np.ndarray, drawn: Partition) -> list[Partition]:
    """Return a partition for each thing that equal examples may mean. The largest limit holds if any does.

    They may be separate draws, which must be split independently. They may be one record in both samples,
    which must stay in one part. Or a sample may list a record twice, which must count once.
    """
    event_hashes, population_hashes = copies.hashes(event), copies.hashes(population)
    distinct = Partition(_drop_repeats(event, drawn.event), _drop_repeats(population, drawn.population))
    partitions = [drawn]
    for partition in (drawn, distinct):
        together = _keep_copies_together(event_hashes, population_hashes, partition)
        if not any(all(map(np.array_equal, together, other)) for other in partitions):
            partitions.append(together)
    return partitions


def _drop_repeats(inputs: np.ndarray, parts: np.ndarray) -> np.ndarray:
    groups = copies.groups({"all": inputs})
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


def _estimate_share(
    cases: Sample, everyone: Sample, partition: Partition, recipe: Recipe, confidence: float
) -> Share:
    score = _learn_score(cases, everyone, partition, recipe)
    # Ties are broken at random, so that a threshold can fall within a frequent state.
    rng = np.random.default_rng([recipe.seed, 1])
    held_out_cases = cases.inputs[partition.event == LIMIT]
    event_scores = score(held_out_cases) + rng.uniform(0, _JITTER, len(held_out_cases))
    all_scores = score(everyone.inputs) + rng.uniform(0, _JITTER, len(everyone.inputs))
    population_scores = all_scores[partition.population == LIMIT]
    upper, estimate = samples.bound(event_scores, population_scores, confidence=confidence)
    notes = []
    if upper == 1:
        notes.append("too few examples, or too little that tells the samples apart, for a limit below 1")
    chances = _membership_chances(event_scores, population_scores, estimate, all_scores)
    return Share(upper, estimate, confidence, everyone.names, chances, event_scores, population_scores, notes)


def _trivial_share(everyone: Sample, confidence: float, what: str) -> Share:
    note = f"too few {what} to learn from some and test on others; each sample needs at least {MIN_EXAMPLES}"
    chances, no_scores = np.ones(len(everyone.names)), np.empty(0)
    return Share(1.0, 1.0, confidence, everyone.names, chances, no_scores, no_scores, [note])


def _learn_score(
    cases: Sample, everyone: Sample, partition: Partition, recipe: Recipe
) -> Callable[[np.ndarray], np.ndarray]:
    """Return an estimate of log q/p: the mean of a network for each step size, each at its best epoch."""
    # The samples are repeated to one length: they weigh the same, and every partition runs one program.
    length = math.ceil(PART_FRACTIONS[TRAIN] * max(map(len, partition)))
    case_rows, population_rows = (np.resize(np.flatnonzero(parts == TRAIN), length) for parts in partition)
    inputs = np.concatenate([cases.inputs[case_rows], everyone.inputs[population_rows]])
    train, classes = Split(inputs, np.repeat(np.array([1, 0], np.int32), length)), ("population", "event")
    problem = Problem.of(
        Dataset(
            train, None, None, classes, feature_names=everyone.feature_names, categories=everyone.categories
        )
    )
    validation_cases = problem.encode(cases.inputs[partition.event == VALIDATION])
    validation_population = problem.encode(everyone.inputs[partition.population == VALIDATION])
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
