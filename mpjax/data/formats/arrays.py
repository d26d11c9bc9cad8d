"""Checks and cleans arrays of inputs and labels, in the forms that people keep them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpjax.data import labels, limits, samples
from mpjax.data.dataset import Dataset, Range, Request, Sample
from mpjax.data.files import StrPath, is_frame, reading
from mpjax.data.formats import label_arrays
from mpjax.data.formats.label_arrays import RawSplit
from mpjax.data.images import decoding, pixels
from mpjax.errors import InputError

NOT_IMAGES = "holds features, not images; leave out --image-size"


def from_arrays(
    x_train: ArrayLike,
    y_train: ArrayLike | None = None,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    x_validation: ArrayLike | None = None,
    y_validation: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    candidates: ArrayLike | None = None,
    candidates_validation: ArrayLike | None = None,
    candidates_test: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    groups_test: ArrayLike | None = None,
) -> Dataset:
    """Make a data set from NumPy arrays, JAX arrays, lists or data frames, cleaned as their files are.

    Images are (N, H, W, C), (N, C, H, W) or (N, H, W); features are (N, D). Pixels that are neither in 0..255
    nor floats in [0, 1] are mapped to bytes by `Dataset.pixel_range`. Labels are whole numbers or strings,
    (N,) or (N, 1), or one-hot. Inputs that are clean are not copied.

    `candidates` is a boolean (N, classes) array of the classes that each training example may have.
    Labels are then optional, and only ever score the test split.

    `groups` names each training example's group, such as its patient. A group stays on one side of a split.
    A verdict counts each of `groups_test` as one unit. A data frame's columns get roles, as in `load`.

    >>> dataset = from_arrays(np.ones((3, 8, 8)), ["dog", "cat", "dog"])
    >>> dataset.train.images.shape, dataset.train.labels.tolist(), dataset.class_names
    ((3, 8, 8, 1), [1, 0, 1], ('cat', 'dog'))
    """
    splits = {
        "train": RawSplit(x_train, y_train, candidates, groups),
        "validation": RawSplit(x_validation, y_validation, candidates_validation),
        "test": RawSplit(x_test, y_test, candidates_test, groups_test),
    }
    given = {split: raw for split, raw in splits.items() if any(array is not None for array in raw)}
    return labels.clean_classes(to_dataset({"train": splits["train"]} | given, class_names, image_size=None))


def to_dataset(
    splits: Mapping[str, RawSplit], given_names: label_arrays.Names | None, image_size: int | None
) -> Dataset:
    """Check and clean the splits, "train" first."""
    is_table = is_frame(splits["train"].x)
    splits = {split: checked(raw, split, keeps_frame=is_table) for split, raw in splits.items()}
    for split, raw in splits.items():
        if raw.y is None and raw.candidates is None:
            raise InputError(f"y_{split} is missing; give each split both inputs and labels")
        if raw.candidates is not None and splits["train"].candidates is None:
            raise InputError(f"the {split} split has candidates, and the training split has none; add them")
    xs = {split: raw.x for split, raw in splits.items()}
    check_shapes({split: x.shape for split, x in xs.items() if split == "train" or not is_table}, image_size)
    parts, class_names, label_values = label_arrays.read(splits, given_names, Request())
    if is_table:
        from mpjax.data.tables import examples  # It needs pandas, which is slow to import.

        parts, schema = examples.of_frames(parts, splits["train"].groups)
        return samples.to_dataset(parts, class_names, schema, label_values=label_values)
    notes = []
    if pixels.is_channels_first(xs["train"].shape):
        notes.append(f"read images of shape {xs['train'].shape} as (N, channels, height, width)")
    if xs["train"].ndim == 2:
        xs, pixel_range = {split: _as_features(x, f"x_{split}") for split, x in xs.items()}, None
    else:
        xs, pixel_range = _as_images(xs, image_size)
    parts = {split: parts[split]._replace(inputs=x, pixel_range=pixel_range) for split, x in xs.items()}
    return samples.to_dataset(parts, class_names, notes=notes, label_values=label_values)


def checked(raw: RawSplit, split: str, *, keeps_frame: bool = False) -> RawSplit:
    """Return the split as NumPy arrays of one length."""
    x = raw.x if keeps_frame and is_frame(raw.x) else _as_array(raw.x, f"x_{split}")
    others = {}
    for kind, given in zip(raw._fields[1:], raw[1:], strict=True):
        if given is not None:
            others[kind] = _as_array(given, f"{kind}_{split}")
            if others[kind].shape[:1] != x.shape[:1]:
                raise InputError(
                    f"x_{split} has shape {x.shape} but {kind}_{split} has {others[kind].shape}; "
                    "give one for each example, along the first axis"
                )
    return RawSplit(x, **others)


def to_sample(x: np.ndarray, source: StrPath, request: Request) -> Sample:
    """Bring inputs to the shape that is requested. Without one, images are checked and left as they are."""
    with reading(source):
        if request.shape is not None:
            x = conform(x, request.shape, request.pixel_range)
        elif x.size == 0:
            raise InputError("is empty; each sample needs an example")
        elif x.ndim < 2:
            raise InputError(f"has shape {x.shape}; give (N, features) or (N, height, width, channels)")
        else:
            check_shapes({"train": x.shape}, request.image_size)
            if x.ndim == 2:
                x = _as_features(x, "the array")
    return Sample([f"{source}:{index}" for index in range(len(x))], x)


def conform(x: np.ndarray, shape: tuple[int, ...], pixel_range: Range | None) -> np.ndarray:
    """Clean inputs for a model that takes `shape`, which is (H, W, C) or (D,)."""
    if len(shape) == 1:
        fits, takes = x.shape[1:] == shape, f"{shape[0]:,} features"
    else:
        fits, takes = x.ndim > 2, f"images of {shape}"
    if not fits or len(x) == 0:
        holds = f"{x.shape[1]:,} features a row" if x.ndim == 2 and len(x) else f"an array of shape {x.shape}"
        raise InputError(f"holds {holds}, but the model takes {takes}")
    if len(shape) == 1:
        return _as_features(x, "the array")
    if x.ndim == 3 and x.shape[1:] != shape[:2] and x.shape[2] <= pixels.MAX_CHANNELS:
        raise InputError(f"shape {x.shape} may be one image or several; give (N, height, width, channels)")
    height, width, _ = pixels.image_shape(x.shape, "the array")
    limits.check_stored_image(height, width)
    limits.check_bytes(len(x) * math.prod(shape), "use fewer images")
    return decoding.convert(pixels.to_bytes(pixels.channels_last(x), pixel_range, "the array"), shape)


def check_shapes(shapes: dict[str, tuple[int, ...]], image_size: int | None) -> None:
    """Check the splits' inputs by their shapes alone, so that readers can do so from headers."""
    count = sum(shape[0] for shape in shapes.values() if shape)
    are_features = len(shapes["train"]) == 2
    for split, shape in shapes.items():
        if 0 in shape:
            raise InputError(f"x_{split} is empty, with shape {shape}; fill it or leave it out")
        if (are_features or len(shape) == 2) and shape[1:] != shapes["train"][1:]:
            raise InputError(f"x_{split} has shape {shape} but x_train has {shapes['train']}; match them")
    if are_features:
        if image_size is not None:
            raise InputError(NOT_IMAGES)
        limits.check_bytes(count * shapes["train"][1] * np.dtype(np.float64).itemsize)
        return
    sizes = {split: pixels.image_shape(shape, f"x_{split}") for split, shape in shapes.items()}
    for split, size in sizes.items():
        limits.check_images(count, *size, image_size)
        mismatch = f"x_{split} has images of {size} but x_train has {sizes['train']}"
        if size[-1] != sizes["train"][-1]:
            raise InputError(f"{mismatch}; give them the same channels")
        if size != sizes["train"] and image_size is None:
            raise InputError(f"{mismatch}; pass --image-size to resize them all")


def _as_images(
    xs: dict[str, np.ndarray], image_size: int | None
) -> tuple[dict[str, np.ndarray], Range | None]:
    scaled, pixel_range = pixels.splits_to_bytes({f"x_{split}": x for split, x in xs.items()})
    # They are popped, so that each is freed once it has been resized.
    xs = {split: scaled.pop(f"x_{split}") for split in xs}
    if all(map(pixels.has_opaque_alpha, xs.values())):
        xs = {split: np.ascontiguousarray(x[..., :-1]) for split, x in xs.items()}
    if image_size is not None:
        xs = {split: decoding.convert(x, (image_size, image_size, x.shape[-1])) for split, x in xs.items()}
    return xs, pixel_range


def _as_features(x: np.ndarray, name: str) -> np.ndarray:
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {x.dtype}; features must be numbers")
    is_finite = np.isfinite(x)
    if not is_finite.all():
        row, column = np.unravel_index(is_finite.argmin(), x.shape)
        raise InputError(f"{name} holds {x[row, column]} at [{row}, {column}]; mend or drop that example")
    return np.ascontiguousarray(x, np.float64)


def _as_array(value: Any, name: str) -> np.ndarray:
    if value is None:
        raise InputError(f"{name} is missing; give each split both inputs and labels")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "OT":  # As pandas keeps strings.
            if any(item is None or (isinstance(item, float) and np.isnan(item)) for item in array.flat):
                raise TypeError("it has missing values")
            array = np.array(array.tolist())
    except ValueError as error:
        raise InputError(f"{name} has items of several shapes; give them all one size") from error
    except TypeError as error:
        raise InputError(f"{name} is not an array of numbers or strings: {error}") from error
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
