"""Draws stratified test, validation and training subsets."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpjax.data import conditions, copies
from mpjax.data.dataset import Dataset, Split
from mpjax.errors import InputError

FOLDS = 5
TEST_FRACTION = 1 / FOLDS
_ENOUGH_NEW = 0.9  # New examples suffice if they would fill this share of the held-out splits.
_STREAMS = ("test", "validation", "train", "tail", "noise")


def split(
    dataset: Dataset,
    *,
    validation_fraction: float = 0.1,
    train_size: int | None = None,
    seed: int = 0,
    fold: int | None = None,
    label_noise: float = 0.0,
    imbalance: float | None = None,
    trained_on: Callable[[np.ndarray], np.ndarray] | None = None,
    separate_copies: bool = True,
    trained_groups: ArrayLike = (),
    same_held_out: bool = True,
) -> Dataset:
    """Hold out the splits that the data lacks, then keep `train_size` of the other training examples.

    Every draw is stratified, and leaves each class at least one example to train on. For one seed, these
    draws hold out the same examples at any `train_size`, and a smaller training set lies inside a larger one.
    The test splits of the folds 0 to 4 hold each example once.

    Then `imbalance` thins the training and validation data to a long tail, and `label_noise` moves that
    share of their labels. With `same_held_out`, the validation labels are then alike at any `train_size`.
    Sets of candidates are not stratified, and only the test split gets true labels.

    A group stays on one side, and so do the copies of an example. A held-out split that is mostly copies is
    refused, unless `separate_copies=False` lets copies part. What a model has learnt is never held out: the
    inputs that `trained_on` marks, and the groups whose hashes are among the `trained_groups`.

    >>> from mpjax.data import load
    >>> dataset = split(load("digits"), train_size=100)
    >>> [len(part.labels) for part in (dataset.train, dataset.validation, dataset.test)]
    [100, 144, 359]
    """
    _check_options(dataset, validation_fraction, seed, fold)
    conditions.check(dataset, label_noise, imbalance)
    pool, notes, hashes = dataset.train, dataset.notes, dict(dataset.group_hashes)
    parts: dict[str, Any] = dataset.splits
    if "test" in dataset.true_labels:
        parts["test"] = parts["test"]._replace(labels=dataset.true_labels["test"])
    copy_numbers = dataset.copy_numbers if separate_copies else None
    numbers = dict(copy_numbers or {name: np.arange(len(part.labels)) for name, part in parts.items()})
    # A unit is an example with its copies and its group.
    units = numbers | {name: copies.joined(numbers[name], hashes[name]) for name in parts.keys() & hashes}
    is_learnt = np.isin(hashes.get("train", np.zeros(len(pool.labels))), trained_groups)
    if trained_on is not None:
        is_learnt |= trained_on(pool.inputs)
        for name in sorted(parts.keys() - {"train"}):
            new = _indices_of_new(~trained_on(parts[name].inputs), name)
            parts[name], numbers[name], units[name] = (
                _take(parts[name], new),
                numbers[name][new],
                units[name][new],
            )
    is_new = ~np.isin(units["train"], units["train"][is_learnt])

    strata = np.zeros(len(pool.labels), int) if pool.has_sets else pool.labels
    kept = np.arange(len(pool.labels))
    for name, fraction in _fractions_to_hold_out(dataset, validation_fraction, is_new).items():
        left = strata[kept], units["train"][kept], is_new[kept]
        if fold is None:
            is_held = _hold_out(*left, fraction, _stream(name, seed), name)
        elif name == "test":
            is_held = _fold(*left, fold, _stream(name, seed))
        else:
            fraction = _leaving_one_size(fraction, len(kept), len(pool.labels))
            is_held = _hold_out(*left, fraction, _stream(name, seed, fold), name)
        held, kept = kept[is_held], kept[~is_held]
        parts[name], numbers[name], units[name] = (
            _take(pool, held),
            numbers["train"][held],
            units["train"][held],
        )
        if name == "test":
            share = len(held) / len(pool.labels)
            notes += (f"no test split: held out {share:.0%} of the training examples ({len(held):,})",)
            if "train" in dataset.true_labels:
                parts[name] = parts[name]._replace(labels=dataset.true_labels["train"][held])

    subset = kept
    if train_size is not None:
        subset = kept[_stratified_subset(strata[kept], train_size, _stream("train", seed, fold))]
    test_copies = _count_test_copies(numbers | {"train": numbers["train"][subset]}) if copy_numbers else 0
    drawn_beside = kept if same_held_out else subset

    def in_conditions(rows: np.ndarray) -> dict[str, Split]:
        """The training examples stand as their indices."""
        changed = {"train": Split(rows, pool.labels[rows])}
        changed |= {"validation": parts["validation"]} if "validation" in parts else {}
        if imbalance is not None:
            counts = np.bincount(pool.labels[drawn_beside])
            changed = conditions.with_tail(changed, imbalance, counts, _stream("tail", seed, fold))
        if label_noise:
            classes = len(dataset.class_names)
            changed = conditions.with_noise(changed, label_noise, classes, _stream("noise", seed, fold))
        return changed

    rows, labels = in_conditions(subset)["train"]
    inputs = pool.inputs if len(rows) == len(pool.labels) else pool.inputs[rows]
    parts |= in_conditions(drawn_beside) | {"train": Split(inputs, labels)}
    return dataclasses.replace(
        dataset,
        **parts,
        notes=notes,
        test_copies=test_copies,
        true_labels={},
        group_hashes={"train": hashes["train"][rows]} if "train" in hashes else {},
        test_units=units["test"],
    )


def _check_options(dataset: Dataset, validation_fraction: float, seed: int, fold: int | None) -> None:
    if not 0 <= validation_fraction < 1:
        raise InputError(f"--validation-fraction must be at least 0 and below 1, not {validation_fraction}")
    if seed < 0:
        raise InputError(f"the seed of the splits must not be negative, but is {seed}")
    if fold is not None and (dataset.test is not None or fold not in range(FOLDS)):
        raise InputError(f"--fold must be from 0 to {FOLDS - 1}, and needs data that has no test split")
    if dataset.train.has_sets and dataset.validation is not None and not dataset.validation.has_sets:
        raise InputError("the validation split has no candidates, and true labels choose nothing; add them")


def _stream(name: str, seed: int, fold: int | None = None) -> np.random.Generator:
    """Each draw has its own stream, so that none depends on whether another was made."""
    parent = np.random.default_rng(seed if fold is None else [seed, fold + 1])
    return parent.spawn(len(_STREAMS))[_STREAMS.index(name)]


def _fold(
    labels: np.ndarray, groups: np.ndarray, is_new: np.ndarray, fold: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a fold's mask. The groups are dealt out class by class, and a class's only group is in none."""
    _, firsts = np.unique(groups, return_index=True)
    firsts.sort()
    firsts = firsts[np.lexsort((rng.random(len(firsts)), labels[firsts]))]
    has_others = np.bincount(labels[firsts])[labels[firsts]] > 1
    dealt = firsts[has_others & is_new[firsts]]
    if len(dealt) < FOLDS:
        raise InputError(f"{len(dealt)} examples or groups are too few for {FOLDS} folds; give a test split")
    return np.isin(groups, groups[dealt[fold::FOLDS]])


def _leaving_one_size(fraction: float, left: int, total: int) -> float:
    """Return a fraction near this one that leaves all folds as many to train on, so they compile once."""
    evening = 1 - round((1 - fraction) * (1 - TEST_FRACTION) * total) / left
    return evening if abs(evening - fraction) < fraction / 5 else fraction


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
