"""Draws stratified test, validation and training subsets."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpjax.data import conditions, copies
from mpjax.data.dataset import Dataset, Split
from mpjax.errors import InputError

TEST_FRACTION = 0.2
_ENOUGH_NEW = 0.9  # New examples suffice if they would fill this share of the held-out splits.


def split(
    dataset: Dataset,
    *,
    validation_fraction: float = 0.1,
    train_size: int | None = None,
    seed: int = 0,
    label_noise: float = 0.0,
    imbalance: float | None = None,
    trained_on: Callable[[np.ndarray], np.ndarray] | None = None,
    separate_copies: bool = True,
    trained_groups: ArrayLike = (),
) -> Dataset:
    """Hold out the splits that the data lacks, then keep `train_size` of the other training examples.

    Every draw is stratified, and leaves each class at least one example to train on. For one seed, these
    draws hold out the same examples at any `train_size`, and a smaller training set lies inside a larger one.

    Then `imbalance` thins the training and validation data to a long tail, and `label_noise` moves that
    share of their labels. Both are drawn anew for each `train_size`, so only the test split then stays the
    same. Sets of candidates are not stratified, and only the test split gets true labels.

    A group stays on one side, and so do the copies of an example. A held-out split that is mostly copies is
    refused, unless `separate_copies=False` lets copies part. What a model has learnt is never held out: the
    inputs that `trained_on` marks, and the groups whose hashes are among the `trained_groups`.

    >>> from mpjax.data import load
    >>> dataset = split(load("digits"), train_size=100)
    >>> [len(part.labels) for part in (dataset.train, dataset.validation, dataset.test)]
    [100, 144, 359]
    """
    if not 0 <= validation_fraction < 1:
        raise InputError(f"--validation-fraction must be at least 0 and below 1, not {validation_fraction}")
    if seed < 0:
        raise InputError(f"the seed of the splits must not be negative, but is {seed}")
    conditions.check(dataset, label_noise, imbalance)
    if dataset.train.has_sets and dataset.validation is not None and not dataset.validation.has_sets:
        raise InputError("the validation split has no candidates, and true labels choose nothing; add them")
    # Each draw has its own stream, so that none depends on whether another was made.
    streams = ("test", "validation", "train", "tail", "noise")
    rngs = dict(zip(streams, np.random.default_rng(seed).spawn(len(streams)), strict=True))

    pool, notes = dataset.train, dataset.notes
    parts: dict[str, Any] = dataset.splits
    if "test" in dataset.true_labels:
        parts["test"] = parts["test"]._replace(labels=dataset.true_labels["test"])
    # The copies of an example form a group. If copies are ignored, each example is a group of its own.
    copy_groups = dataset.copy_numbers if separate_copies else None
    groups = dict(copy_groups or {name: np.arange(len(part.labels)) for name, part in parts.items()})
    is_new = np.ones(len(pool.labels), bool)
    if trained_on is not None:
        is_new = ~trained_on(pool.inputs)
        for name in sorted(parts.keys() - {"train"}):
            new = _indices_of_new(~trained_on(parts[name].inputs), name)
            parts[name], groups[name] = _take(parts[name], new), groups[name][new]

    together, hashes = groups["train"], dataset.group_hashes
    if hashes is not None:
        together = copies.joined(together, hashes)
        is_new = ~np.isin(together, together[~is_new | np.isin(hashes, trained_groups)])

    strata = np.zeros(len(pool.labels), int) if pool.has_sets else pool.labels
    kept = np.arange(len(pool.labels))
    for name, fraction in _fractions_to_hold_out(dataset, validation_fraction, is_new).items():
        is_held = _hold_out(strata[kept], together[kept], is_new[kept], fraction, rngs[name], name)
        held, kept = kept[is_held], kept[~is_held]
        parts[name], groups[name] = _take(pool, held), groups["train"][held]
        if name == "test":
            share = len(held) / len(pool.labels)
            notes += (f"no test split: held out {share:.0%} of the training examples ({len(held):,})",)
            if "train" in dataset.true_labels:
                parts[name] = parts[name]._replace(labels=dataset.true_labels["train"][held])
    if train_size is not None:
        kept = kept[_stratified_subset(strata[kept], train_size, rngs["train"])]
    if len(kept) < len(pool.labels):
        parts["train"], groups["train"] = _take(pool, kept), groups["train"][kept]
    test_copies = _count_test_copies(groups) if copy_groups else 0

    for_training = {name: part for name, part in parts.items() if name != "test"}
    if imbalance is not None:
        for_training = conditions.with_tail(for_training, imbalance, rngs["tail"])
    if label_noise:
        for_training = conditions.with_noise(
            for_training, label_noise, len(dataset.class_names), rngs["noise"]
        )
    parts.update(for_training)
    hashes = None if hashes is None else hashes[kept]
    return dataclasses.replace(
        dataset, **parts, notes=notes, test_copies=test_copies, true_labels={}, group_hashes=hashes
    )


def _fractions_to_hold_out(
    dataset: Dataset, validation_fraction: float, is_new: np.ndarray
) -> dict[str, float]:
    """Return, for each split that must be drawn, its fraction of the training examples that are then left."""
    fractions = {}
    if dataset.test is None:
        fractions["test"] = TEST_FRACTION
    if dataset.validation is None and validation_fraction > 0:
        fractions["validation"] = validation_fraction
    wanted = len(is_new) * (1 - np.prod([1 - fraction for fraction in fractions.values()]))
    if is_new.sum() > _ENOUGH_NEW * wanted:
        return fractions
    # New examples are too few for both splits, so they share them.
    return {name: is_new.sum() / wanted * fraction for name, fraction in fractions.items()}


def _indices_of_new(is_new: np.ndarray, name: str) -> np.ndarray:
    if not is_new.any():
        raise InputError(
            f"the run of --init-from was trained on all that could be the {name} split; add data"
        )
    return np.flatnonzero(is_new)


def _count_test_copies(groups: dict[str, np.ndarray]) -> int:
    """Count the test examples that are copies of training examples. Refuse a split that is mostly copies."""
    counts = {name: int(np.isin(numbers, groups["train"]).sum()) for name, numbers in groups.items()}
    for name in ("test", "validation"):
        if name in groups and counts[name] > len(groups[name]) / 2:
            raise InputError(
                f"{counts[name]:,} of the {len(groups[name]):,} {name} examples are copies of training "
                "examples, so their score would mean nothing; remove the copies"
            )
    return counts["test"]


def _take(part: Split, indices: np.ndarray) -> Split:
    return Split(part.inputs[indices], part.labels[indices])


def _stratified_order(labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Order the examples so that every prefix has the classes in proportion (the Sainte-Laguë method).

    Also return, along that order, each example's rank within its class.
    """
    noise = rng.random(len(labels))
    counts = np.bincount(labels)
    class_starts = np.cumsum(counts) - counts
    ranks = np.argsort(np.lexsort((noise, labels))) - class_starts[labels]
    order = np.lexsort((noise, (ranks + 0.5) / counts[labels]))
    return order, ranks[order]


def _hold_out(
    labels: np.ndarray,
    groups: np.ndarray,
    is_new: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    name: str,
) -> np.ndarray:
    """Return the mask of the examples to hold out. The first of a group is drawn, and the others follow."""
    _, firsts = np.unique(groups, return_index=True)
    firsts.sort()
    order, ranks = _stratified_order(labels[firsts], rng)
    firsts = firsts[order]
    is_last_of_class = ranks == np.bincount(labels[firsts])[labels[firsts]] - 1
    spare = firsts[~is_last_of_class]
    count = max(1, round(fraction * len(firsts)))
    if count > len(spare):
        fix = "give a test split" if name == "test" else "lower --validation-fraction, which may be 0"
        raise InputError(
            f"cannot hold out {count:,} of {len(firsts):,} training examples or groups as the {name} split "
            f"and keep one of each class; add examples, or {fix}"
        )
    spare_groups = groups[spare[_indices_of_new(is_new[spare], name)]]
    # Take the first group, and each later one that still fits: splits of one size share a compiled program.
    chosen: list[int] = []
    room = round(fraction * len(labels))
    for group, size in zip(spare_groups.tolist(), np.bincount(groups)[spare_groups].tolist(), strict=True):
        if size <= room or not chosen:
            chosen.append(group)
            room -= size
    return np.isin(groups, chosen)


def _stratified_subset(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the sorted indices of `size` examples, with at least one of each class."""
    order, ranks = _stratified_order(labels, rng)
    classes = np.count_nonzero(ranks == 0)
    if not classes <= size <= len(labels):
        raise InputError(
            f"--train-size must be from {classes:,} (one example a class) to {len(labels):,} "
            f"(the training examples that are not held out), not {size}"
        )
    return np.sort(np.concatenate([order[ranks == 0], order[ranks > 0]])[:size])
