"""Stratified test, validation and training subsets."""

import dataclasses

import numpy as np

from mpjax.data.dataset import Dataset, Split
from mpjax.errors import InputError

TEST_FRACTION = 0.2


def split(
    dataset: Dataset, *, validation_fraction: float = 0.1, train_size: int | None = None, seed: int = 0
) -> Dataset:
    """Holds out the splits that the data lacks, then keeps `train_size` of the other training examples.

    Every draw is stratified, and leaves each class at least one example to train on. For one seed, the
    held-out splits do not depend on `train_size`, and a smaller training set lies inside a larger one.
    Copies of a row stay on one side.

    >>> from mpjax.data import load
    >>> dataset = split(load("digits"), train_size=100)
    >>> [len(part.labels) for part in (dataset.train, dataset.validation, dataset.test)]
    [100, 144, 359]
    """
    if not 0 <= validation_fraction < 1:
        raise InputError(f"--validation-fraction must be at least 0 and below 1, not {validation_fraction}")
    if seed < 0:
        raise InputError(f"the seed of the splits must not be negative, but is {seed}")
    # A stream each, so that no draw depends on whether another was made.
    test_rng, validation_rng, train_rng = np.random.default_rng(seed).spawn(3)
    source, validation, test, notes = dataset.train, dataset.validation, dataset.test, dataset.notes
    kept = np.arange(len(source.labels))
    groups = dataset.groups if source.inputs.ndim == 2 else None
    if groups is None:
        groups = kept

    if test is None:
        fix = "add examples, or give a test split"
        kept, test = _hold_out(source, groups, kept, TEST_FRACTION, test_rng, "testing", fix)
        notes += (
            f"no test split: held out {TEST_FRACTION:.0%} of the training examples ({len(test.labels):,})",
        )
    if validation is None and validation_fraction > 0:
        fix = "add examples, or lower --validation-fraction, which may be 0"
        kept, validation = _hold_out(
            source, groups, kept, validation_fraction, validation_rng, "validation", fix
        )
    if train_size is not None:
        kept = kept[_subset(source.labels[kept], train_size, train_rng)]
    train = source if len(kept) == len(source.labels) else _take(source, kept)
    return dataclasses.replace(dataset, train=train, validation=validation, test=test, notes=notes)


def _take(source: Split, indices: np.ndarray) -> Split:
    return Split(source.inputs[indices], source.labels[indices])


def _shuffle(labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Orders the examples so that every prefix has the classes in proportion (the Sainte-Laguë method).

    Also returns, along that order, each example's rank within its class and the size of its class.
    """
    noise = rng.random(len(labels))
    counts = np.bincount(labels)
    ranks = np.empty(len(labels), int)
    ranks[np.lexsort((noise, labels))] = np.arange(len(labels))
    ranks -= (np.cumsum(counts) - counts)[labels]
    order = np.lexsort((noise, (ranks + 0.5) / counts[labels]))
    return order, ranks[order], counts[labels[order]]


def _hold_out(
    source: Split,
    groups: np.ndarray,
    kept: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    purpose: str,
    fix: str,
) -> tuple[np.ndarray, Split]:
    """Draws among the first examples of the groups. The others follow theirs."""
    firsts = kept[np.sort(np.unique(groups[kept], return_index=True)[1])]
    order, ranks, sizes = _shuffle(source.labels[firsts], rng)
    spare = firsts[order[ranks < sizes - 1]]
    count = max(1, round(fraction * len(firsts)))
    if count > len(spare):
        raise InputError(
            f"cannot hold out {count:,} of {len(firsts):,} training examples for {purpose} "
            f"and keep one of each class; {fix}"
        )
    chosen = _filling(np.bincount(groups[kept])[groups[spare]], round(fraction * len(kept)))
    held = np.isin(groups[kept], groups[spare[chosen]])
    return kept[~held], _take(source, kept[held])


def _filling(sizes: np.ndarray, room: int) -> list[int]:
    """The first group, and each later one that still fits. Splits of equal size share a compiled program."""
    chosen: list[int] = []
    for index, size in enumerate(sizes.tolist()):
        if size <= room or not chosen:
            chosen.append(index)
            room -= size
    return chosen


def _subset(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    order, ranks, _ = _shuffle(labels, rng)
    classes = np.count_nonzero(ranks == 0)
    if not classes <= size <= len(labels):
        raise InputError(
            f"--train-size must be from {classes:,} (one example a class) to {len(labels):,} "
            f"(the training examples that are not held out), not {size}"
        )
    return np.sort(np.concatenate([order[ranks == 0], order[ranks > 0]])[:size])
