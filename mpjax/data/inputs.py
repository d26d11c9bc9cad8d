"""Reads data for a trained model, in the shape and with the classes that the model knows."""

from collections.abc import Iterable, Sequence

import numpy as np

from mpjax.data import candidates
from mpjax.data.dataset import Categories, Range, Request, Split
from mpjax.data.files import StrPath, reading
from mpjax.data.sources import read_sample
from mpjax.errors import InputError


def load_like(
    source: StrPath,
    *,
    shape: Sequence[int],
    class_names: Sequence[str],
    feature_names: Sequence[str] | None = None,
    categories: Categories | None = None,
    label_column: str | None = None,
    label_values: Sequence[str] | None = None,
    pixel_range: Range | None = None,
) -> tuple[Split, tuple[str, ...]]:
    """Return the test split of anything that `load` takes, or all of it if it has no splits, and notes.

    `shape` is (H, W, C) or (D,). Features are matched by name, and so are classes. The other arguments
    are those of the training `Dataset`.
    """
    request = Request(
        label_column=label_column,
        features=feature_names,
        shape=tuple(shape),
        pixel_range=pixel_range,
        categories=categories or {},
        class_of_label=dict(zip(label_values or (), class_names, strict=False)),
    )
    sample = read_sample(source, request)
    if sample.labels is not None:  # True labels score a model better than sets do.
        sample = sample._replace(sets=None)
    with reading(source):
        return candidates.to_split(sample, class_names), sample.notes


def read_inputs(
    sources: Iterable[StrPath],
    *,
    shape: Sequence[int],
    feature_names: Sequence[str] | None = None,
    categories: Categories | None = None,
    pixel_range: Range | None = None,
    test_only: bool = False,
) -> tuple[list[str], np.ndarray]:
    """Return a name for each input, and the inputs in `shape`. Labels are not needed.

    A source is an image file, an `.npy` file or anything that `load` takes. A folder gives all its images,
    or with `test_only` those of its test split. Rows are named `path:ROW`: a table's as a spreadsheet
    numbers them, and an array's by index.
    """
    request = Request(
        features=feature_names,
        labelled=False,
        test_only=test_only,
        shape=tuple(shape),
        pixel_range=pixel_range,
        categories=categories or {},
    )
    samples = [read_sample(source, request) for source in sources]
    if not samples:
        raise InputError("no inputs were given; name a file or a folder")
    names = [name for sample in samples for name in sample.names]
    return names, np.concatenate([sample.inputs for sample in samples])
