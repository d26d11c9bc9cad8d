"""Stratified test, validation and training subsets."""

import dataclasses
from collections.abc import Callable

import numpy as np

from mpjax.data import conditions
from mpjax.data.dataset import Dataset, Split
from mpjax.errors import InputError

TEST_FRACTION = 0.2


def split(
    dataset: Dataset,
    *,
    validation_fraction: float = 0.1,
    train_size: int | None = None,
    seed: int = 0,
    label_noise: float = 0.0,
    imbalance: float | None = None,
    trained_on: Callable[[np.ndarray], np.ndarray] | None = None,
    screened: bool = True,
) -> Dataset:
    """Holds out the splits that the data lacks, then keeps `train_size` of the other training examples.

    Every draw is stratified, and leaves each class at least one example to train on. For one seed, these
    draws hold out the same examples at any `train_size`, and a smaller training set lies inside a larger one.

    Then `imbalance` thins the training and validation data to a long tail, and `label_noise` moves that
    share of their labels. Both are drawn anew for each `train_size`, so only the test split then stays the
    same. Sets of candidates are not stratified, and only the test split gets true labels.

    Copies of an example stay on one side, and a held-out split that is mostly copies is refused;
    `screened=False` does neither. `trained_on` marks inputs that a model has learnt: none is held out.

    >>> from mpjax.data import load
    >>> dataset = split(load("digits"), train_size=100)
    >>> [len(part.labels) for part in (dataset.train, dataset.validation, dataset.test)]
    [100, 144, 359]
    """
    if not 0 <= validation_fraction < 1:
        raise InputError(f"--validation-fraction must be at least 0 and below 1, not {validation_fraction}")
    if seed < 0:
        raise InputError(f"the seed of the splits must not be negative, but is {seed}")
    _check_conditions(dataset, label_noise, imbalance)
    # A stream each, so that no draw depends on whether another was made.
    test_rng, validation_rng, train_rng, tail_rng, noise_rng = np.random.default_rng(seed).spawn(5)
    source, notes, parts = dataset.train, dataset.notes, dataset.splits
    kept = np.arange(len(source.labels))
    strata = np.zeros(len(kept), int) if source.has_sets else source.labels
    if "test" in dataset.true_labels:
        parts["test"] = parts["test"]._replace(labels=dataset.true_labels["test"])
    scored = source._replace(labels=dataset.true_labels.get("train", source.labels))
    found = dataset.groups if screened else None
    groups = dict(found or {role: np.arange(len(part.labels)) for role, part in parts.items()})
    is_new = np.ones(len(kept), bool)
    if trained_on is not None:
        is_new = ~trained_on(source.inputs)
        for role in sorted(parts.keys() - {"train"}):
            unseen = _unseen(~trained_on(parts[role].inputs), role)
            parts[role], groups[role] = _take(parts[role], unseen), groups[role][unseen]

    draws = {"test": (TEST_FRACTION, test_rng), "validation": (validation_fraction, validation_rng)}
    draws = {role: draw for role, draw in draws.items() if role not in parts and draw[0] > 0}
    wanted = len(kept) * (1 - np.prod([1 - fraction for fraction, _ in draws.values()]))
    # Where new examples are too few for both splits, they share them.
    supply = 1 if is_new.sum() > 0.9 * wanted else is_new.sum() / wanted
    for role, (fraction, rng) in draws.items():
        share = supply * fraction
        held = _hold_out(strata[kept], groups["train"][kept], is_new[kept], share, rng, role)
        parts[role] = _take(scored if role == "test" else source, kept[held])
        groups[role] = groups["train"][kept[held]]
        kept = kept[~held]
    if "test" in draws:
        count = len(groups["test"])
        notes += (f"no test split: held out {count / len(is_new):.0%} of the training examples ({count:,})",)
    if train_size is not None:
        kept = kept[_subset(strata[kept], train_size, train_rng)]
    if len(kept) < len(source.labels):
        parts["train"] = _take(source, kept)
    copies = _count_copies(groups | {"train": groups["train"][kept]}) if found else 0
    seen = {role: part for role, part in parts.items() if role != "test"}
    if imbalance is not None:
        seen = conditions.with_tail(seen, imbalance, tail_rng)
    for role in sorted(seen) if label_noise else ():
        seen[role] = conditions.with_noise(seen[role], label_noise, len(dataset.class_names), noise_rng)
    return dataclasses.replace(dataset, **parts | seen, notes=notes, test_copies=copies, true_labels={})  # type: ignore[arg-type]


def _check_conditions(dataset: Dataset, label_noise: float, imbalance: float | None) -> None:
    if not 0 <= label_noise < 1:
        raise InputError(f"--label-noise must be at least 0 and below 1, not {label_noise}")
    if imbalance is not None and not 1 <= imbalance < np.inf:
        raise InputError(f"--imbalance must be finite and at least 1, not {imbalance}")
    if dataset.train.has_sets and (label_noise or imbalance):
        raise InputError("--label-noise and --imbalance need one label an example, not sets of candidates")
    classes = len(dataset.class_names)
    if label_noise and label_noise >= (classes - 1) / classes:
        raise InputError(
            f"--label-noise must be below {classes - 1}/{classes} with {classes} classes, not {label_noise}: "
            "the true class would no longer be the likeliest label"
        )
    if dataset.train.has_sets and dataset.validation and not dataset.validation.has_sets:
        raise InputError("the validation split has no candidates, and true labels choose nothing; add them")


def _unseen(is_new: np.ndarray, role: str) -> np.ndarray:
    if not is_new.any():
        raise InputError(
            f"the run of --init-from was trained on all that could be the {role} split; add data"
        )
    return np.flatnonzero(is_new)


def _count_copies(groups: dict[str, np.ndarray]) -> int:
    """Of training examples in the test split."""
    counts = {role: int(np.isin(each, groups["train"]).sum()) for role, each in groups.items()}
    for role in ("test", "validation"):
        if role in groups and 2 * counts[role] > len(groups[role]):
            raise InputError(
                f"{counts[role]:,} of the {len(groups[role]):,} {role} examples are copies of training "
                "examples, so their score would mean nothing; remove the copies"
            )
    return counts["test"]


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
    labels: np.ndarray,
    groups: np.ndarray,
    is_new: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    role: str,
) -> np.ndarray:
    """Which examples are held out. The first of each group is drawn, and the others follow it."""
    firsts = np.sort(np.unique(groups, return_index=True)[1])
    order, ranks, sizes = _shuffle(labels[firsts], rng)
    spare = firsts[order[ranks < sizes - 1]]
    count = max(1, round(fraction * len(firsts)))
    if count > len(spare):
        fix = "give a test split" if role == "test" else "lower --validation-fraction, which may be 0"
        raise InputError(
            f"cannot hold out {count:,} of {len(firsts):,} training examples as the {role} split "
            f"and keep one of each class; add examples, or {fix}"
        )
    spare = spare[_unseen(is_new[spare], role)]
    chosen = _filling(np.bincount(groups)[groups[spare]], round(fraction * len(labels)))
    return np.isin(groups, groups[spare[chosen]])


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
