"""Arrays in the forms that people keep them, to a `Dataset`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpjax.data import candidates as candidate_sets
from mpjax.data import images, labels, limits, pixels
from mpjax.data.dataset import Dataset, Range, Split, with_notes_on_pixels
from mpjax.errors import InputError

Pair = tuple[Any, Any]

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
) -> Dataset:
    """A data set from NumPy arrays, JAX arrays or lists, cleaned as an `.npz` file is.

    Images are (N, H, W, C), (N, C, H, W) or (N, H, W); features are (N, D). Pixels that are neither in 0..255
    nor floats in [0, 1] are mapped to bytes by `Dataset.pixel_range`. Labels are whole numbers or strings,
    (N,) or (N, 1), or one-hot. Inputs that are clean are not copied.

    `candidates` is a boolean (N, classes) array of the classes that each training example may have.
    Labels are then optional, and only ever score the test split.

    >>> dataset = from_arrays(np.ones((3, 8, 8)), ["dog", "cat", "dog"])
    >>> dataset.train.images.shape, dataset.train.labels.tolist(), dataset.class_names
    ((3, 8, 8, 1), [1, 0, 1], ('cat', 'dog'))
    """
    pairs = {
        "train": (x_train, y_train),
        "validation": (x_validation, y_validation),
        "test": (x_test, y_test),
    }
    sets = {"train": candidates, "validation": candidates_validation, "test": candidates_test}
    return with_notes_on_pixels(labels.screened(clean(pairs, class_names, sets=sets)))


def clean(
    pairs: dict[str, Pair],
    class_names: Sequence[str] | np.ndarray | None,
    image_size: int | None = None,
    sets: Mapping[str, Any] = {},
) -> Dataset:
    """`pairs` maps "train", and any other splits, to (inputs, labels); `sets`, to masks."""
    xs, ys, masks = {}, {}, {}
    for role, (x, y) in pairs.items():
        if x is None and y is None and sets.get(role) is None and role != "train":
            continue
        xs[role] = _as_array(x, f"x_{role}")
        if sets.get(role) is not None:
            masks[role] = _as_array(sets[role], "candidates")
            check_lengths(role, xs[role], masks[role], "candidates")
        if y is not None or role not in masks:
            ys[role] = _as_array(y, f"y_{role}")
            check_lengths(role, xs[role], ys[role])
    check_shapes({role: x.shape for role, x in xs.items()}, image_size)
    if masks:
        masks, encoded, names = candidate_sets.from_arrays(masks, ys, class_names)
        keys = tuple(map(str, range(len(names))))
    else:
        encoded, names, keys = labels.encode(ys, class_names)
    roles, truths = list(xs), {role: encoded[role] for role in masks if role in encoded}

    notes, pixel_range = [], None
    if pixels.channels_first(xs["train"].shape):
        notes.append(f"read images of shape {xs['train'].shape} as (N, channels, height, width)")
    if xs["train"].ndim == 2:
        xs = {role: _features(x, f"x_{role}") for role, x in xs.items()}
    else:
        xs, pixel_range = pixels.clean({f"x_{role}": x for role, x in xs.items()})
        if all(map(pixels.is_opaque, xs.values())):
            xs = {role: np.ascontiguousarray(x[..., :-1]) for role, x in xs.items()}
    if image_size is not None:
        xs = {role: images.convert(x, (image_size, image_size, x.shape[-1])) for role, x in xs.items()}
    parts = {role: Split(x, (encoded | masks)[role]) for role, x in zip(roles, xs.values(), strict=True)}
    held = parts.get("validation"), parts.get("test")
    values = None if class_names is None else keys
    return Dataset(
        parts["train"],
        *held,
        names,
        tuple(notes),
        pixel_range=pixel_range,
        label_values=values,
        true_labels=truths,
    )


def conform(x: np.ndarray, shape: tuple[int, ...], pixel_range: Range | None) -> np.ndarray:
    """Inputs cleaned for a model that takes `shape`, which is (H, W, C) or (D,)."""
    takes = f"{shape[0]:,} features" if len(shape) == 1 else f"images of {shape}"
    if x.ndim < 2 or not len(x) or (x.shape[1:] != shape if len(shape) == 1 else x.ndim == 2):
        holds = f"{x.shape[1]:,} features a row" if x.ndim == 2 and len(x) else f"an array of shape {x.shape}"
        raise InputError(f"holds {holds}, but the model takes {takes}")
    if len(shape) == 1:
        return _features(x, "the array")
    if x.ndim == 3 and x.shape[1:] != shape[:2] and x.shape[2] <= 4:
        raise InputError(f"shape {x.shape} may be one image or several; give (N, height, width, channels)")
    limits.check_source(*pixels.image_shape(x.shape, "the array")[:2])
    limits.check_images(len(x), *shape)
    return images.convert(pixels.like(pixels.channels_last(x), pixel_range, "the array"), shape)


def check_lengths(role: str, x: np.ndarray, y: np.ndarray, name: str = "y") -> None:
    if x.shape[:1] != y.shape[:1]:
        raise InputError(
            f"x_{role} has shape {x.shape} but {name}_{role} has {y.shape}; "
            "give one label an example, along the first axis"
        )


def check_shapes(shapes: dict[str, tuple[int, ...]], image_size: int | None) -> None:
    """Refuses inputs by their shapes alone, so that readers can call it on headers."""
    count = sum(sum(shape[:1]) for shape in shapes.values())
    for role, shape in shapes.items():
        if 0 in shape:
            raise InputError(f"x_{role} is empty, with shape {shape}; fill it or leave it out")
        if 2 in (len(shape), len(shapes["train"])) and shape[1:] != shapes["train"][1:]:
            raise InputError(f"x_{role} has shape {shape} but x_train has {shapes['train']}; match them")
    if len(shapes["train"]) == 2:
        if image_size is not None:
            raise InputError(NOT_IMAGES)
        limits.check_bytes(8 * count * shapes["train"][1])
        return
    sizes = {role: pixels.image_shape(shape, f"x_{role}") for role, shape in shapes.items()}
    for role, size in sizes.items():
        limits.check_images(count, *size, image_size)
        same_channels = size[-1] == sizes["train"][-1]
        if not same_channels or (image_size is None and size != sizes["train"]):
            fix = "pass --image-size to resize them all" if same_channels else "give them the same channels"
            raise InputError(f"x_{role} has images of {size} but x_train has {sizes['train']}; {fix}")


def _features(x: np.ndarray, name: str) -> np.ndarray:
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {x.dtype}; features must be numbers")
    if not (finite := np.isfinite(x)).all():
        row, column = divmod(int(finite.argmin()), x.shape[1])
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
