"""How often does the interval hold the truth? That is the mean difference over the other data sets drawn."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from _studies import WithoutWinners

from mpjax import data, study
from mpjax._metrics import NLL
from mpjax.study import reports, verdicts
from mpjax.study.verdicts import Scores
from mpjax.training.problem import Problems
from mpjax.training.trials import Runner, Trial

TABLES = ("pendigits", "letter")
SETTINGS = {"model": "mlp(depth=1)", "width": 64, "epochs": 10, "objective": "gce(gamma=0.3)"}
FAR_BEHIND = "epochs=2"
MEMBERS, JITTER = 4, 0.1  # of a group: a row, its copy, and rows this many standard deviations from it
MORE_SEEDS = (10_000, 20_000)


def top_two(logits, labels):
    return np.mean((np.argsort(logits)[:, -2:] == labels[:, None]).any(axis=1))


class Case(NamedTuple):
    rows: int = 1000
    settings: Mapping = {}
    metrics: tuple = ("nll", "accuracy")
    test_rows: int = 0
    in_groups: bool = False


CASES = {
    "ten folds": Case(metrics=("nll", "accuracy", "balanced_accuracy", "macro_f1", "ece", top_two)),
    "fixed test split": Case(test_rows=200),
    "250 rows": Case(rows=250),
    "groups and copies": Case(rows=250, in_groups=True),
    "label noise 0.3": Case(settings={"label_noise": 0.3}),
    "train size 200": Case(settings={"train_size": 200}),
}


def draw(table: data.Split, case: Case, seed: int) -> data.Dataset:
    rng = np.random.default_rng([seed, case.rows])
    rows = rng.choice(len(table.labels), case.rows, replace=False)
    inputs, labels = table.inputs[rows], table.labels[rows]
    if case.in_groups:
        spread = JITTER * inputs.std(axis=0)
        members = [inputs, inputs, *(rng.normal(inputs, spread) for _ in range(MEMBERS - 2))]
        return data.from_arrays(np.vstack(members), np.tile(labels, MEMBERS), groups=np.tile(rows, MEMBERS))
    if case.test_rows:
        test, train = np.split(np.arange(case.rows), [case.test_rows])
        return data.from_arrays(inputs[train], labels[train], x_test=inputs[test], y_test=labels[test])
    return data.from_arrays(inputs, labels)


def first_replicates(scores: Scores, count: int) -> Scores:
    return scores._replace(means=scores.means[:count], examples=scores.examples.loc[: count - 1])


def with_more_seeds(scores: Scores, trials: pd.DataFrame, dataset: data.Dataset, folder: Path) -> Scores:
    """Return the NLLs as means over three seeds of each winner."""
    examples, problems, runner = scores.examples.copy(), Problems(dataset), Runner()
    for winner in trials[trials["winner"].str.contains("nll")].itertuples():
        problem = problems.new(winner.recipe)
        recipes = [winner.recipe.replace(seed=winner.seed + seed) for seed in MORE_SEEDS]
        outcomes = runner.run(Trial("", recipe, problem, folder / "snapshot") for recipe in recipes)
        losses = [NLL.terms(*each["calibrated"]["test"]) for each in outcomes if "calibrated" in each]
        is_own = examples.index.get_level_values("replicate") == winner.replicate
        examples.loc[is_own, winner.method] = np.mean([examples.loc[is_own, winner.method], *losses], axis=0)
    return scores._replace(means=examples.groupby(level="replicate").mean(), examples=examples)


def intervals(scores: Scores) -> Iterator[dict]:
    """Yield each pair's interval, and beside it the corrected t-interval, which reads only the means."""
    for pair, (first, second) in enumerate(itertools.combinations(scores.means, 2)):
        two = scores._replace(means=scores.means[[first, second]], candidates=[first], validation=None)
        ours, from_means = verdicts.judge([two, two._replace(examples=None)]).verdicts.itertuples()
        yield {
            "metric": scores.metric.name,
            "pair": pair,
            "difference": ours.difference,
            "reach": ours.high - ours.difference,
            "reach_of_t": from_means.high - ours.difference,
        }


def run_case(name: str, table: data.Split, seed: int, folder: Path) -> Iterator[dict]:
    """Yield the intervals on one data set. The plain case also serves those that need no other search."""
    case = CASES[name]
    dataset, configs = draw(table, case, seed), study.grid(**SETTINGS | case.settings, seed=10 * seed)
    options = {"controls": ["cross-entropy", FAR_BEHIND], "metrics": case.metrics, "runner": WithoutWinners}
    with patch.object(reports, "write"):  # nobody reads these reports
        found = study.read(study.compare(configs, folder, dataset=dataset, verbose=False, **options))
    for scores in found.judgement.scores:
        variants = {name: scores}
        if name == "ten folds" and scores.metric.name in Case().metrics:
            variants |= {
                "five folds": first_replicates(scores, 5),
                "seven folds": first_replicates(scores, 7),
            }
        if name == "ten folds" and scores.metric == NLL:
            variants["three seeds"] = with_more_seeds(scores, found.table, dataset, folder)
        for variant, each in variants.items():
            yield from ({"case": variant, "draw": seed} | row for row in intervals(each))


def run(tables: Path, folder: Path, draws: int, further_draws: int) -> pd.DataFrame:
    rows = []
    for name, source in itertools.product(CASES, TABLES):
        table = data.load(tables / f"{source}.csv").train
        for seed in range(draws if name == "ten folds" else further_draws):
            own = folder / f"{name}-{source}-{seed}".replace(" ", "-")
            rows += [{"table": source} | row for row in run_case(name, table, seed, own)]
    return pd.DataFrame(rows)


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """Return each case's coverage, and its width as a share of the corrected t-interval's."""
    differences = table.groupby(["case", "table", "metric", "pair"])["difference"]
    truth = (differences.transform("sum") - table["difference"]) / (differences.transform("count") - 1)
    table = table.assign(covers=(table["difference"] - truth).abs() <= table["reach"]).dropna()
    is_usual, is_plain = table["metric"].isin(Case().metrics), table["case"] == "ten folds"
    parts = dict(list(table[is_usual].groupby("case", sort=False)))
    parts |= {"methods close together": table[is_usual & is_plain & (table["pair"] == 0)]}
    parts |= {"methods far apart": table[is_usual & is_plain & (table["pair"] > 0)]}
    parts |= dict(list(table[~is_usual].groupby("metric", sort=False))) | {"all": table}
    rows = {
        name: [len(own), own["covers"].mean(), (own["reach"] / own["reach_of_t"]).median()]
        for name, own in parts.items()
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["intervals", "coverage", "width"])
