"""Adds label noise or a long tail to clean splits."""

import numpy as np

from mpjax.data.dataset import Dataset, Split
from mpjax.errors import InputError


def check(dataset: Dataset, label_noise: float, imbalance: float | None) -> None:
    if not 0 <= label_noise < 1:
        raise InputError(f"--label-noise must be at least 0 and below 1, not {label_noise}")
    if imbalance is not None and not 1 <= imbalance < np.inf:
        raise InputError(f"--imbalance must be finite and at least 1, not {imbalance}")
    if dataset.train.has_sets and (label_noise or imbalance):
        raise InputError("--label-noise and --imbalance need one label an example, not partial labels")
    classes = len(dataset.class_names)
    if label_noise and label_noise >= (classes - 1) / classes:
        raise InputError(
            f"--label-noise must be below {classes - 1}/{classes} with {classes} classes, not {label_noise}: "
            "the true class would no longer be the likeliest label"
        )


def with_tail(
    parts: dict[str, Split], ratio: float, counts: np.ndarray, rng: np.random.Generator
) -> dict[str, Split]:
    """Thin the classes to sizes that fall geometrically to 1/`ratio` of the largest. Each keeps an example.

    The class with the most `counts` comes first, in every split. A class that is smaller already stays whole.
    """
    tie_breaks = rng.random(len(counts))
    commonest_first = np.lexsort((tie_breaks, -counts))[: np.count_nonzero(counts)]
    shares = np.geomspace(1, 1 / ratio, len(commonest_first))
    thinned = {}
    for split, (inputs, labels) in parts.items():
        sizes = np.maximum(1, np.round(np.bincount(labels).max() * shares)).astype(int)
        kept = np.ones(len(labels), bool)
        for label, size in zip(commonest_first, sizes, strict=True):
            members = rng.permutation(np.flatnonzero(labels == label))
            kept[members[size:]] = False
        thinned[split] = Split(inputs[kept], labels[kept])
    return thinned


def with_noise(
    parts: dict[str, Split], share: float, classes: int, rng: np.random.Generator
) -> dict[str, Split]:
    """Move that share of each split's labels, each to one of the other classes with equal chance."""
    noisy = {}
    for split, (inputs, labels) in parts.items():
        is_moved = rng.permutation(len(labels)) < round(share * len(labels))
        other_labels = (labels + rng.integers(1, classes, len(labels))) % classes
        noisy[split] = Split(inputs, np.where(is_moved, other_labels, labels).astype(np.int32))
    return noisy
