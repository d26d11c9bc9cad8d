"""How often does the limit on a share hold, how tight is it, and how do its peers fare on the same scores?

The event is a random half of the classes. Each draw takes known cases and a population from the data, with
a true share of 0.1, 0.3 or 0.6. In a "nested" draw the known cases are half of that population's members.
Further draws record one of the samples in another way, or leave gaps that depend on the case, and the limit
must then hold or be refused.

Run `python experiments/shares.py TABLES`.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import tyro
from _plots import BLUE, GREY
from matplotlib.figure import Figure
from scipy.special import expit

from mpjax import data
from mpjax.data.images import decoding
from mpjax.errors import InputError
from mpjax.shares import limit
from mpjax.study import bound
from mpjax.study.reports import gallery

OUT = Path(__file__).with_suffix("")
TABLES = ("pendigits", "satimage", "letter")
TRUE_SHARES = (0.1, 0.3, 0.6)
DELTA = 0.05  # the chance that a limit may fail
BBE_GAMMA = 0.01
SIZES = {"tables": (1000, 3000), "images": (300, 900)}  # known cases, and the population

# The table's columns, with their labels in the figure.
LIMITS = {"upper": "our limit", "bbe_upper": "BBE's limit", "frequencies": "frequencies"}
ESTIMATES = {"estimate": "our estimate", "bbe": "BBE", "elkan_noto": "Elkan and Noto"}

# Ways to record one sample of a table. Its last two columns are words that tell nothing of the event.
DIFFERENCES: dict[str, Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame]] = {
    "order": lambda table, _: table.iloc[:, ::-1].rename(columns=str.upper),
    "rounding": lambda table, _: table.assign(
        **{name: table[name].round(-1) for name in table.columns[:-2:2]}
    ),
    "spelling": lambda table, _: table.replace({"male": "M", "female": "F", "North Bay": "N. Bay"}),
    "gaps": lambda table, rng: table.mask(rng.random(table.shape) < 0.05),
    "units": lambda table, _: table.assign(f0=table["f0"] / 1000),
    "normalised": lambda table, _: table.iloc[:, :-2].pipe(
        lambda x: x.div(np.linalg.norm(x, axis=1), axis=0)
    ),
}


def draw_samples(
    inputs: np.ndarray, labels: np.ndarray, share: float, nested: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw known cases and a population without replacement. The number of members is binomial."""
    known_count, population_count = SIZES["tables" if inputs.ndim == 2 else "images"]
    members = rng.binomial(population_count, share)
    others = population_count - members
    classes = np.unique(labels)
    while True:
        is_event = np.isin(labels, rng.permutation(classes)[: len(classes) // 2])
        if is_event.sum() >= members + known_count and (~is_event).sum() >= others:
            break
    inside = rng.permutation(np.flatnonzero(is_event))
    outside = rng.permutation(np.flatnonzero(~is_event))
    known = inside[: members // 2] if nested else inside[members : members + known_count]
    return inputs[known], inputs[np.concatenate([inside[:members], outside[:others]])]


def peer_results(event: np.ndarray, population: np.ndarray) -> dict[str, float]:
    """Return other methods' limits and estimates from the same scores, which estimate log q/p."""
    # BBE is Algorithm 1 of Garg et al. (2021). Each known case's score is a threshold.
    event_above = (event[:, None] >= event).mean(axis=0)
    population_above = (population[:, None] >= event).mean(axis=0)
    slack = sum(np.sqrt(np.log(4 / DELTA) / (2 * len(scores))) for scores in (event, population))
    limits = (population_above + (1 + BBE_GAMMA) * slack) / event_above
    ratios = population_above / event_above
    # Elkan and Noto's e1: the share is E_p[g] / E_q[g], for g = P(known | x) among all the records.
    # Known cases are a separate sample here, so the records' odds of being known are m/n × q/p.
    odds = len(event) / len(population)
    chance_known = expit(event + np.log(odds)).mean()
    return {
        "frequencies": ratios.min(),
        "bbe_upper": min(1, limits.min()),
        "bbe": min(1, ratios[limits.argmin()]),
        "elkan_noto": min(1, odds * (1 - chance_known) / chance_known),
    }


def limit_learning_on(
    fractions: tuple[float, float, float], event: np.ndarray, population: np.ndarray, seed: int
) -> float:
    """Return the limit when these fractions of each sample train, validate and give the limit."""
    with patch.object(limit, "PART_FRACTIONS", fractions):
        return bound(event, population, seed=seed).upper


def limit_from_both_halves(event: np.ndarray, population: np.ndarray, seed: int) -> float:
    """Return the lesser of two limits, each at half of `DELTA`, whose halves of the data swap roles."""
    usual_parts = limit._parts

    def swapped_parts(count, rng):
        gave_limit = usual_parts(count, rng) == limit.LIMIT
        is_fifth = np.cumsum(gave_limit) % 5 == 0
        return np.where(gave_limit, np.where(is_fifth, limit.VALIDATION, limit.TRAIN), limit.LIMIT)

    first = bound(event, population, seed=seed, confidence=1 - DELTA / 2)
    with patch.object(limit, "_parts", swapped_parts):
        second = bound(event, population, seed=seed, confidence=1 - DELTA / 2)
    return min(first.upper, second.upper)


def variant_limits(event: np.ndarray, population: np.ndarray, seed: int) -> dict[str, float]:
    """Return other limits that keep the guarantee."""
    return {
        "learn_on_30": limit_learning_on((0.24, 0.06, 0.7), event, population, seed),
        "learn_on_70": limit_learning_on((0.56, 0.14, 0.3), event, population, seed),
        "dropout": bound(event, population, seed=seed, model="mlp(dropout=0.2)").upper,
        "both_halves": limit_from_both_halves(event, population, seed),
    }


def run_draws(
    source: str, design: str, count: int, varied: int = 0, model: str | None = None
) -> Iterator[dict]:
    """Yield a row for each of `count` draws. The first `varied` of them try the variants too."""
    inputs, labels = data.load(source).train
    for seed, share in zip(range(count), itertools.cycle(TRUE_SHARES)):
        rng = np.random.default_rng([seed, len(labels), len(design)])
        event, population = draw_samples(inputs, labels, share, design == "nested", rng)
        result = bound(event, population, seed=seed, model=model)
        row = {"data": Path(source).stem, "design": design, "seed": seed, "share": share}
        row |= {"upper": result.upper, "estimate": result.estimate}
        row |= peer_results(result.event_scores, result.population_scores)
        if seed < varied:
            row |= variant_limits(event, population, seed)
        yield row


def as_table(inputs: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    table = pd.DataFrame(inputs).add_prefix("f")
    table["sex"] = rng.choice(["male", "female", "unknown"], len(table))
    return table.assign(bay=rng.choice(["North Bay", "South", "East", "West"], len(table)))


def with_gaps_by_case(
    inputs: np.ndarray, labels: np.ndarray, share: float, in_cases: bool, rng: np.random.Generator
) -> list[pd.DataFrame]:
    """Draw both samples, and empty a tenth of the cells of all their cases, or else of all the others."""
    pair = draw_samples(np.column_stack([inputs, labels]), labels, share, False, rng)
    tables = []
    for rows in pair:
        table = as_table(rows[:, :-1], rng)
        is_case = np.isin(rows[:, -1:], pair[0][:, -1])
        tables.append(table.mask((is_case == in_cases) & (rng.random(table.shape) < 0.1)))
    return tables


def run_differences(sources: list[str], difference: str, count: int) -> Iterator[dict]:
    """Yield a row for each draw. They take the sources in turn, and change each sample in turn."""
    loaded = {source: data.load(source).train for source in sources}
    cases = itertools.cycle(itertools.product(TRUE_SHARES, (0, 1), sources))
    for seed, (share, side, source) in zip(range(count), cases, strict=False):
        rng, options = np.random.default_rng([seed, len(difference)]), {}
        pair = list(draw_samples(*loaded[source], share, False, rng))
        if difference == "image size":
            pair = [decoding.convert(images, (16, 16, 1)) for images in pair]
            pair[side] = decoding.convert(pair[side], (8, 8, 1))
            options = {"image_size": 16, "model": "mlp"}
        elif difference == "gaps by case":
            pair = with_gaps_by_case(*loaded[source], share, side == 0, rng)
        else:
            pair = [as_table(inputs, rng) for inputs in pair]
            pair[side] = DIFFERENCES[difference](pair[side], rng)
        try:
            upper = bound(*pair, seed=seed, **options).upper
        except InputError:
            upper = math.nan
        row = {"difference": difference, "data": Path(source).stem, "changed": ("event", "population")[side]}
        yield row | {"seed": seed, "share": share, "upper": upper}


def summarise_differences(table: pd.DataFrame) -> pd.DataFrame:
    excess = table["upper"] - table["share"]
    measures = {"refused": excess.isna(), "held": excess >= 0, "failed": excess < 0}
    counts = pd.DataFrame(measures).groupby(table["difference"], sort=False).sum()
    return counts.assign(excess=excess.groupby(table["difference"]).mean())


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """Return how often each limit held, its mean excess, and each estimate's mean absolute error."""
    excess = table[list(LIMITS)].sub(table["share"], axis=0)
    errors = table[list(ESTIMATES)].sub(table["share"], axis=0).abs()
    measures = pd.concat([(excess >= 0).add_suffix(" held"), excess.add_suffix(" excess"), errors], axis=1)
    return measures.groupby([table["design"], table["data"]], sort=False).mean()


def draw_errors(table: pd.DataFrame, path: Path) -> None:
    labels = LIMITS | ESTIMATES
    by_data = table[table["design"] == "separate"].groupby("data", sort=False)
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    panels = figure.subplots(1, len(by_data), sharex=True, sharey=True, squeeze=False)[0]
    rng = np.random.default_rng(0)
    for axes, (name, rows) in zip(panels, by_data, strict=True):
        for position, column in enumerate(labels):
            colour = BLUE if column in ("upper", "estimate") else GREY
            heights = rng.uniform(-0.25, 0.25, len(rows)) - position
            axes.plot(rows[column] - rows["share"], heights, ".", color=colour, markersize=3)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_title(f"{name}, {len(rows)} draws", fontsize=10)
        axes.set_yticks(-np.arange(len(labels)), labels.values())
    figure.supxlabel("Value − true share", fontsize=10)
    gallery.write(path, figure)


def main(
    tables: Path,
    /,
    out: Path = OUT,
    draws: int = 69,
    nested: int = 9,
    varied: int = 3,
    images: int = 6,
    different: int = 18,
) -> None:
    """Make the draws.

    Args:
        tables: the folder of pendigits.csv, satimage.csv and letter.csv.
        out: where the table and the figure go.
        draws: the number of draws from each table.
        nested: the number of nested draws from each table.
        varied: how many of each table's draws also try the variants.
        images: the number of draws from the digits.
        different: the number of draws for each difference in recording; `images` times as many for size.
    """
    files = [str(tables / f"{name}.csv") for name in TABLES]
    series = [run_draws(file, "separate", draws, varied) for file in files]
    series += [run_draws("digits", "separate", images, model="vanilla(width=8)")]
    series += [run_draws(file, "nested", nested) for file in files]
    out.mkdir(parents=True, exist_ok=True)
    rows = []
    for row in itertools.chain(*series):
        rows.append(row)
        pd.DataFrame(rows).round(4).to_csv(out / "results.csv", index=False)
    table = pd.DataFrame(rows)
    print(summarise(table).round(3).to_string())
    with_variants = table.dropna()
    limits = with_variants.filter(regex="^upper|learn_on|dropout|halves")
    print("Mean excess where every variant was tried:")
    print(limits.sub(with_variants["share"], axis=0).mean().round(3))
    draw_errors(table, out / "shares.png")

    series = [run_differences(files, difference, different) for difference in [*DIFFERENCES, "gaps by case"]]
    table = pd.DataFrame(
        itertools.chain(*series, run_differences(["digits"], "image size", images * different))
    )
    table.round(4).to_csv(out / "differences.csv", index=False)
    print(summarise_differences(table).round(3).to_string())


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
