"""Label noise and a long tail, made from clean splits."""

import numpy as np

from mpjax.data.dataset import Split


def with_tail(parts: dict[str, Split], ratio: float, rng: np.random.Generator) -> dict[str, Split]:
    """Class sizes fall geometrically from the largest to 1/`ratio` of it, and each keeps an example.

    The commonest training class comes first, in every split. A class that is smaller already stays whole.
    """
    counts = np.bincount(parts["train"].labels)
    order = np.lexsort((rng.random(len(counts)), -counts))[: np.count_nonzero(counts)]
    shares = np.geomspace(1, 1 / ratio, len(order))
    thinned = {}
    for role, (inputs, labels) in parts.items():
        sizes = np.maximum(1, np.round(np.bincount(labels).max() * shares)).astype(int)
        kept = np.ones(len(labels), bool)
        for label, size in zip(order, sizes, strict=True):
            kept[rng.permutation(np.flatnonzero(labels == label))[size:]] = False
        thinned[role] = Split(inputs[kept], labels[kept])
    return thinned


def with_noise(part: Split, share: float, classes: int, rng: np.random.Generator) -> Split:
    """That share of the labels moves, each to one of the other classes with equal chance."""
    count = len(part.labels)
    moves = rng.permutation(count) < round(share * count)
    others = (part.labels + rng.integers(1, classes, count)) % classes
    return Split(part.inputs, np.where(moves, others, part.labels).astype(np.int32))
