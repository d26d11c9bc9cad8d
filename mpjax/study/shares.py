"""At most what share of a population is like the known cases? A network learns the score of `samples.bound`.

Each sample is dealt into a part to train on, a part to choose settings on, and a part that gives the limit.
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

from mpjax import samples
from mpjax.data import Dataset, Split, copies, unlabelled
from mpjax.data.files import listed
from mpjax.data.unlabelled import Sample, Source
from mpjax.errors import InputError
from mpjax.training import Config, Diverged, assembly
from mpjax.training.problem import Problem
from mpjax.training.state import State
from mpjax.training.trainer import Trainer

TRAIN, VALIDATION, LIMIT, UNUSED = range(4)  # an example's part
SHARES = (0.4, 0.1, 0.5)  # of the first three
STEP_SIZES = (0.003, 0.02)
FEWEST = 20  # examples in each sample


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
        """The ratio p/q above each threshold, which Theorem 1 puts above the share, and the limit."""
        drawn = Figure(figsize=(6, 3.8), layout="constrained")
        axes = drawn.subplots()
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
        return drawn


class Deal(NamedTuple):
    """The part of each example."""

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
    """An upper limit on the share of the population that belongs to the event, however badly `model` learns.

    Each sample is an array, or the path of anything that `mpjax predict` reads. The known cases may stand in
    the population too. The model is by default `mlp` for features, and `vanilla` for images.
    Fix all settings beforehand: the least of several limits does not hold at their confidence.
    """
    samples.check_confidence(confidence)
    Config(model=model or "mlp", epochs=epochs, image_size=image_size, seed=seed)  # refuses bad ones early
    known, whole = unlabelled.read_pair(event, population, features, image_size)
    model = model or ("mlp" if whole.inputs.ndim == 2 else "vanilla")
    config = Config(model=model, epochs=epochs, seed=seed, objective="likelihood", optimizer="adamw")
    rng = np.random.default_rng(seed)
    deal = Deal(_parts(len(known.inputs), rng), _parts(len(whole.inputs), rng))
    if min(map(len, deal)) < FEWEST:
        return _too_few(whole, confidence, "examples")

    def usable(deal: Deal) -> tuple[Sample, Sample, list[str]]:
        if whole.feature_names and features is None:
            return _without_telltale_columns(known, whole, deal)
        return known, whole, []

    # Copies are sought in the usable columns, as a column like `source` would hide them.
    usable_known, usable_whole, _ = usable(deal)
    deals = _deals(usable_known.inputs, usable_whole.inputs, deal)
    found = []
    for each in deals:
        if not all(np.isin([TRAIN, VALIDATION, LIMIT], parts).all() for parts in each):
            return _too_few(whole, confidence, "distinct examples")
        usable_known, usable_whole, notes = usable(each)
        if len(deals) > 1:
            notes.append("some examples are equal; the limit allows for both chance and copies")
        share = _share(usable_known, usable_whole, each, config, confidence)
        found.append(share._replace(notes=notes + share.notes))
    return max(found, key=lambda share: share.upper)


def rounded_up(upper: float) -> float:
    """To three decimals. A limit is never rounded down."""
    return math.ceil(1000 * upper) / 1000


def _parts(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(np.searchsorted(np.cumsum(SHARES), (np.arange(count) + 0.5) / count))


def _without_telltale_columns(known: Sample, whole: Sample, deal: Deal) -> tuple[Sample, Sample, list[str]]:
    dropped = unlabelled.telltale_columns(
        known._replace(inputs=known.inputs[deal.event < LIMIT]),
        whole._replace(inputs=whole.inputs[deal.population < LIMIT]),
    )
    kept = [name for name in whole.feature_names or () if name not in dropped]
    table = pd.DataFrame(np.concatenate([known.inputs, whole.inputs]), columns=whole.feature_names)
    constant = [name for name in dropped if table[name].nunique(dropna=False) == 1]
    revealing = [name for name in dropped if name not in constant]
    causes = []
    if constant:
        causes.append(f"every row has the same value in {listed(constant)}")
    if revealing:
        causes.append(f"{listed(revealing)} may identify a row or its file")
    cause = f"{', and '.join(causes)}; --features names the columns to use"
    if not kept:
        raise InputError(f"no column is left, as {cause}")
    notes = [f"left out some columns, as {cause}"] if dropped else []
    return unlabelled.with_columns(known, kept), unlabelled.with_columns(whole, kept), notes


def _deals(event: np.ndarray, population: np.ndarray, deal: Deal) -> list[Deal]:
    """One deal for each thing that equal examples may mean. The largest limit holds if any of them does.

    They may be separate draws, which must be dealt independently. They may be one record in both samples,
    which must stay in one part. Or a sample may list a record twice, which must count once.
    """
    event_hashes, population_hashes = copies.hashes(event), copies.hashes(population)
    once = Deal(_counted_once(event, deal.event), _counted_once(population, deal.population))
    deals = [deal]
    for each in (deal, once):
        paired = _paired(event_hashes, population_hashes, each)
        if not any(all(map(np.array_equal, paired, other)) for other in deals):
            deals.append(paired)
    return deals


def _counted_once(inputs: np.ndarray, parts: np.ndarray) -> np.ndarray:
    groups = copies.groups({"all": inputs})
    return parts if groups is None else np.where(pd.Index(groups["all"]).duplicated(), UNUSED, parts)


def _paired(event_hashes: np.ndarray, population_hashes: np.ndarray, deal: Deal) -> Deal:
    """Each known case joins the part of its own copy in the population, if one is left."""
    waiting: dict[int, list[int]] = {}
    for digest, part in zip(population_hashes.tolist(), deal.population.tolist(), strict=True):
        if part != UNUSED:
            waiting.setdefault(digest, []).append(part)
    parts = deal.event.copy()
    for at, digest in enumerate(event_hashes.tolist()):
        if parts[at] != UNUSED and waiting.get(digest):
            parts[at] = waiting[digest].pop()
    return Deal(parts, deal.population)


def _share(known: Sample, whole: Sample, deal: Deal, config: Config, confidence: float) -> Share:
    score = _learn(known, whole, deal, config)
    # Ties are broken at random, so that a threshold can fall within a frequent state.
    rng = np.random.default_rng([config.seed, 1])
    event, everyone = (
        score(inputs) + rng.uniform(0, 1e-9, len(inputs))
        for inputs in (known.inputs[deal.event == LIMIT], whole.inputs)
    )
    population = everyone[deal.population == LIMIT]
    upper, estimate = samples.bound(event, population, confidence=confidence)
    notes = []
    if upper == 1:
        notes.append("too few examples, or too little that tells the samples apart, for a limit below 1")
    chances = _chances(event, population, estimate, everyone)
    return Share(upper, estimate, confidence, whole.names, chances, event, population, notes)


def _too_few(whole: Sample, confidence: float, what: str) -> Share:
    note = f"too few {what} to learn from some and test on others; each sample needs at least {FEWEST}"
    chances, no_scores = np.ones(len(whole.names)), np.empty(0)
    return Share(1.0, 1.0, confidence, whole.names, chances, no_scores, no_scores, [note])


def _learn(known: Sample, whole: Sample, deal: Deal, config: Config) -> Callable[[np.ndarray], np.ndarray]:
    """An estimate of log q/p: the mean of one network for each step size, at its best validation epoch."""
    # The samples are repeated to one length: they weigh the same, and every deal runs one compiled program.
    length = math.ceil(SHARES[TRAIN] * max(map(len, deal)))
    rows = [np.resize(np.flatnonzero(parts == TRAIN), length) for parts in deal]
    inputs = np.concatenate([known.inputs[rows[0]], whole.inputs[rows[1]]])
    train = Split(inputs, np.repeat(np.array([1, 0], np.int32), length))
    names = ("population", "event")
    problem = Problem(
        Dataset(train, None, None, names, feature_names=whole.feature_names, categories=whole.categories)
    )
    event = problem.encode(known.inputs[deal.event == VALIDATION])
    population = problem.encode(whole.inputs[deal.population == VALIDATION])
    network = assembly.build_network(config, problem)
    job = assembly.build_job(config, problem, network)

    def log_ratios(state: State, encoded: np.ndarray) -> np.ndarray:
        scores = job.class_scores(state, encoded).astype(float)
        return scores[:, 1] - scores[:, 0]

    def best_epoch(step_size: float) -> State:
        trainer = Trainer(assembly.build_job(replace(config, learning_rate=step_size), problem, network))
        least, best = math.inf, trainer.state
        with contextlib.suppress(Diverged):  # the epochs before it still count
            for _ in range(config.epochs):
                trainer.run_epoch({})
                of_event, of_population = (log_ratios(trainer.state, each) for each in (event, population))
                loss = -log_expit(of_event).mean() - log_expit(-of_population).mean()
                if loss < least:
                    least, best = loss, trainer.state
        return best

    states = [best_epoch(step_size) for step_size in STEP_SIZES]

    def score(inputs: np.ndarray) -> np.ndarray:
        encoded = problem.encode(inputs)
        return np.nan_to_num(np.mean([log_ratios(state, encoded) for state in states], 0)).clip(-1e4, 1e4)

    return score


def _chances(event: np.ndarray, population: np.ndarray, share: float, scores: np.ndarray) -> np.ndarray:
    """Bayes' rule, share × q/p, with q/p fitted to the held-out scores as a rising function."""
    sizes = [len(event), len(population)]
    fitted = IsotonicRegression(out_of_bounds="clip").fit(
        np.concatenate([event, population]), np.repeat([1, 0], sizes), np.repeat(np.divide(1, sizes), sizes)
    )
    of_event = fitted.predict(scores)
    return np.minimum(1, share * of_event / np.maximum(1 - of_event, 1e-12))
