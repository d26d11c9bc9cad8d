"""Arrays in the forms that people keep them, to a `Dataset`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpjax.data import labels, limits
from mpjax.data.dataset import DIM, Dataset, Split, noting_darkness
from mpjax.data.images import resize
from mpjax.errors import InputError

Pair = tuple[Any, Any]

_SLACK = 1e-3  # How far rounding may carry a float past the end of its range.
_CHUNK = 2**22  # Values converted at a time, so that no second float copy of the data is made.


def from_arrays(
    x_train: ArrayLike,
    y_train: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    x_validation: ArrayLike | None = None,
    y_validation: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
) -> Dataset:
    """A data set from NumPy arrays, JAX arrays or lists, cleaned as an `.npz` file is.

    Images are (N, H, W, C), (N, C, H, W) or (N, H, W), in 0..255 or as floats in [0, 1]. Labels are whole
    numbers or strings, (N,) or (N, 1), or one-hot. Images that are already clean are not copied.

    >>> dataset = from_arrays(np.ones((3, 8, 8)), ["dog", "cat", "dog"])
    >>> dataset.train.images.shape, dataset.train.labels.tolist(), dataset.class_names
    ((3, 8, 8, 1), [1, 0, 1], ('cat', 'dog'))
    """
    pairs = {
        "train": (x_train, y_train),
        "validation": (x_validation, y_validation),
        "test": (x_test, y_test),
    }
    return noting_darkness(clean(pairs, class_names))


def clean(
    pairs: dict[str, Pair], class_names: Sequence[str] | np.ndarray | None, image_size: int | None = None
) -> Dataset:
    """`pairs` maps "train", and perhaps "validation" and "test", to (images, labels)."""
    xs, ys = {}, {}
    for role, (x, y) in pairs.items():
        if x is None and y is None and role != "train":
            continue
        xs[role], ys[role] = _as_array(x, f"x_{role}"), _as_array(y, f"y_{role}")
        if xs[role].shape[:1] != ys[role].shape[:1]:
            raise InputError(
                f"x_{role} has shape {xs[role].shape} but y_{role} has {ys[role].shape}; "
                "give one label an image, along the first axis"
            )
    check_shapes({role: x.shape for role, x in xs.items()}, image_size)
    encoded, names = labels.encode(ys, class_names)

    notes = []
    if _channels_first(xs["train"].shape):
        notes.append(f"read images of shape {xs['train'].shape} as (N, channels, height, width)")
    scales = _scales(xs)
    xs = {role: _to_bytes(_channels_last(x), scales[role]) for role, x in xs.items()}
    if all(x.shape[-1] in (2, 4) and x[..., -1].min() == 255 for x in xs.values()):
        xs = {role: np.ascontiguousarray(x[..., :-1]) for role, x in xs.items()}  # Opaque alpha.
    if image_size is not None:
        xs = {role: resize(x, image_size) for role, x in xs.items()}
    parts = {role: Split(x, encoded[role]) for role, x in xs.items()}
    return Dataset(parts["train"], parts.get("validation"), parts.get("test"), names, tuple(notes))


def check_shapes(shapes: dict[str, tuple[int, ...]], image_size: int | None) -> None:
    """Refuses image arrays by their shapes alone, so that readers can call it on headers."""
    sizes = {role: _image_shape(shape, f"x_{role}") for role, shape in shapes.items()}
    count = sum(shape[0] for shape in shapes.values())
    for role, size in sizes.items():
        limits.check_images(count, *size, image_size)
        same_channels = size[-1] == sizes["train"][-1]
        if not same_channels or (image_size is None and size != sizes["train"]):
            fix = "pass --image-size to resize them all" if same_channels else "give them the same channels"
            raise InputError(f"x_{role} has images of {size} but x_train has {sizes['train']}; {fix}")


def _as_array(value: Any, name: str) -> np.ndarray:
    if value is None:
        raise InputError(f"{name} is missing; give each split both images and labels")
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


def _channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[1] <= 4 < shape[3]


def _image_shape(shape: tuple[int, ...], name: str) -> tuple[int, int, int]:
    if 0 in shape:
        raise InputError(f"{name} is empty, with shape {shape}; fill it or leave it out")
    if len(shape) == 3:
        return shape[1], shape[2], 1
    if _channels_first(shape):
        return shape[2], shape[3], shape[1]
    if len(shape) == 4 and shape[3] <= 4:
        return shape[1], shape[2], shape[3]
    raise InputError(
        f"{name} has shape {shape}; reshape it to (N, height, width) or (N, height, width, 1 to 4 channels)"
    )


def _channels_last(x: np.ndarray) -> np.ndarray:
    if x.ndim == 3:
        return x[..., None]
    return np.moveaxis(x, 1, -1) if _channels_first(x.shape) else x


def _scales(xs: dict[str, np.ndarray]) -> dict[str, int]:
    """What each split is multiplied by to span 0..255. Floats must agree: one may only be dark."""
    if all(x.dtype.kind in "iu" and x.max() <= 1 and x.min() >= 0 for x in xs.values()):
        return dict.fromkeys(xs, 255)  # Black and white.
    scales = {role: _scale(x, f"x_{role}") for role, x in xs.items()}
    floats = {scales[role]: role for role, x in xs.items() if x.dtype.kind == "f" and x.any()}
    if len(floats) > 1:
        raise InputError(
            f"x_{floats[255]} lies in [0, 1] but x_{floats[1]} does not; scale them the same way"
        )
    return scales


def _scale(x: np.ndarray, name: str) -> int:
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {x.dtype}; expected uint8, or floats in [0, 1]")
    if x.dtype == np.uint8:
        return 1
    low, high = float(x.min()), float(x.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{name} holds NaN or infinite values; mend or drop those images")
    if low >= -_SLACK:
        if x.dtype.kind in "bf" and high <= 1 + _SLACK:
            return 255
        if high <= 255 + _SLACK and (high >= DIM or all((image % 1 == 0).all() for image in x)):
            return 1
    raise InputError(
        f"{name} runs from {low:g} to {high:g}, so its scale is ambiguous; "
        "give pixels in 0..255 or floats in [0, 1], not standardised"
    )


def _to_bytes(x: np.ndarray, scale: int) -> np.ndarray:
    if x.dtype.kind in "iu" and scale == 1:
        return np.ascontiguousarray(x, np.uint8)
    pixels = np.empty(x.shape, np.uint8)
    step = max(1, _CHUNK // x[0].size)
    for start in range(0, len(x), step):
        pixels[start : start + step] = np.rint(x[start : start + step].astype(np.float32) * scale)
    return pixels
