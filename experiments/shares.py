"""How often does the limit on a share hold, how tight is it, and how do its peers fare on the same scores?

The event is a random half of the classes. Each draw takes known cases and a population from the data, with
a true share of 0.1, 0.3 or 0.6. In a "nested" draw the known cases are half of that population's members.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure
from scipy.special import expit

from mpjax import data, samples
from mpjax.study import gallery, shares

OUT = Path(__file__).with_suffix("")
TABLES = ("pendigits", "satimage", "letter")
TRUE_SHARES = (0.1, 0.3, 0.6)
DELTA = 0.05
SIZES = {"tables": (1000, 3000), "images": (300, 900)}  # known cases, and the population


def draw(inputs, labels, share, sizes, nested, rng) -> tuple[np.ndarray, np.ndarray]:
    """Known cases and a population, without replacement. The number of members is binomial."""
    known, size = sizes
    members = rng.binomial(size, share)
    classes = np.unique(labels)
    while True:
        is_event = np.isin(labels, rng.permutation(classes)[: len(classes) // 2])
        if is_event.sum() >= members + known and (~is_event).sum() >= size - members:
            break
    inside, outside = (rng.permutation(np.flatnonzero(mask)) for mask in (is_event, ~is_event))
    event = inside[: members // 2] if nested else inside[members : members + known]
    return inputs[event], inputs[np.concatenate([inside[:members], outside[: size - members]])]


def peers(event: np.ndarray, population: np.ndarray) -> dict[str, float]:
    """From log q/p. BBE is Algorithm 1 of Garg et al. (2021), with γ = 0.01 and our δ."""
    q, p = ((scores[:, None] >= event).mean(0) for scores in (event, population))
    slack = sum(np.sqrt(np.log(4 / DELTA) / (2 * len(scores))) for scores in (event, population))
    limits = (p + 1.01 * slack) / q
    best = limits.argmin()
    # Elkan and Noto's e1: the share is E_p[g] / E_q[g], for g = P(known | x) among all the records.
    # Known cases are a separate sample here, so the records' odds of being known are m/n × q/p.
    odds = len(event) / len(population)
    labelled = expit(event + np.log(odds)).mean()
    return {
        "frequencies": (p / q).min(),
        "bbe_upper": min(1, limits[best]),
        "bbe": min(1, p[best] / q[best]),
        "elkan_noto": min(1, odds * (1 - labelled) / labelled),
    }


def variants(event, population, found: shares.Share, seed: int) -> dict[str, float]:
    """Other limits that keep the guarantee."""
    uppers = {}
    for name, parts in {"learn_on_30": (0.24, 0.06, 0.7), "learn_on_70": (0.56, 0.14, 0.3)}.items():
        with patch.object(shares, "SHARES", parts):
            uppers[name] = shares.bound(event, population, seed=seed).upper
    uppers["dropout"] = shares.bound(event, population, seed=seed, model="mlp(dropout=0.2)").upper
    dealt = shares._parts

    def swapped(count, rng):
        is_limit = dealt(count, rng) == shares.LIMIT
        learning = np.where(np.cumsum(is_limit) % 5, shares.TRAIN, shares.VALIDATION)
        return np.where(is_limit, learning, shares.LIMIT)

    with patch.object(shares, "_parts", swapped):
        second = shares.bound(event, population, seed=seed, confidence=1 - DELTA / 2)
    first = samples.bound(found.event_scores, found.population_scores, confidence=1 - DELTA / 2)
    if found.notes:  # several deals, whose largest limit may be another at this level
        first = shares.bound(event, population, seed=seed, confidence=1 - DELTA / 2)
    return uppers | {"both_halves": min(first.upper, second.upper)}


def rows(source: str, design: str, count: int, varied: int = 0, **settings) -> Iterator[dict]:
    inputs, labels = data.load(source).train
    sizes = SIZES["tables" if inputs.ndim == 2 else "images"]
    for seed, share in zip(range(count), itertools.cycle(TRUE_SHARES)):
        rng = np.random.default_rng([seed, len(labels), len(design)])
        event, population = draw(inputs, labels, share, sizes, design == "nested", rng)
        found = shares.bound(event, population, seed=seed, **settings)
        row = {"data": Path(source).stem, "design": design, "seed": seed, "share": share}
        row |= {"upper": found.upper, "estimate": found.estimate}
        row |= peers(found.event_scores, found.population_scores)
        yield row | (variants(event, population, found, seed) if seed < varied else {})


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """For limits, how often they held and their mean excess; for estimates, the mean absolute error."""
    gaps = table.drop(columns=["data", "design", "seed", "share"]).sub(table["share"], axis=0)
    limits, estimates = gaps[["upper", "bbe_upper", "frequencies"]], gaps[["estimate", "bbe", "elkan_noto"]]
    scores = [(limits >= 0).add_suffix(" held"), limits.add_suffix(" excess"), estimates.abs()]
    return pd.concat(scores, axis=1).groupby([table["design"], table["data"]], sort=False).mean()


def figure(table: pd.DataFrame) -> Figure:
    labels = {
        "upper": "our limit",
        "bbe_upper": "BBE's limit",
        "frequencies": "frequencies",
        "estimate": "our estimate",
        "bbe": "BBE",
        "elkan_noto": "Elkan and Noto",
    }
    groups = table[table["design"] == "separate"].groupby("data", sort=False)
    drawn = Figure(figsize=(9, 2.8), layout="constrained")
    panels = drawn.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    rng = np.random.default_rng(0)
    for axes, (name, own) in zip(panels, groups, strict=True):
        for at, column in enumerate(labels):
            colour = "#0072B2" if column in ("upper", "estimate") else "#999999"
            heights = rng.uniform(-0.25, 0.25, len(own)) - at
            axes.plot(own[column] - own["share"], heights, ".", color=colour, markersize=3)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_title(f"{name}, {len(own)} draws", fontsize=10)
        axes.set_yticks(-np.arange(len(labels)), labels.values())
    drawn.supxlabel("Value − true share", fontsize=10)
    return drawn


def main(
    tables: Path, /, out: Path = OUT, draws: int = 69, nested: int = 9, varied: int = 9, images: int = 6
) -> None:
    """`tables` holds pendigits.csv, satimage.csv and letter.csv. The counts are of draws for each."""
    files = [str(tables / f"{name}.csv") for name in TABLES]
    runs = [rows(file, "separate", draws, varied) for file in files]
    runs += [rows("digits", "separate", images, model="vanilla(width=8)")]
    runs += [rows(file, "nested", nested) for file in files]
    out.mkdir(parents=True, exist_ok=True)
    found = []
    for row in itertools.chain(*runs):
        found.append(row)
        pd.DataFrame(found).round(4).to_csv(out / "results.csv", index=False)
    table = pd.DataFrame(found)
    print(summary(table).round(3).to_string())
    tried = table.dropna()
    print("Mean excess where every variant was tried:")
    print(tried.filter(regex="^upper|learn_on|dropout|halves").sub(tried["share"], axis=0).mean().round(3))
    gallery.write(out / "shares.png", figure(table))


if __name__ == "__main__":
    tyro.cli(main)
