"""Brings image arrays of any layout and scale to uint8 (N, H, W, C). Errors call an array by its `name`."""

import numpy as np

from mpjax.data.dataset import BLACK_AND_WHITE, Range
from mpjax.errors import InputError

BYTES, UNIT = (0.0, 255.0), (0.0, 1.0)
MAX_CHANNELS = 4
MIN_CONTRAST = 32  # Levels of 255. Less is hard to see, and suggests pixels on a scale of their own.
_ROUNDING = 1e-3  # How far rounding may carry a float past the end of its range.
_CHUNK = 2**22  # Values converted at a time, so that no second float copy of the data is made.
_MAX_CLIPPED = 0.05  # The share of the values that may lie far beyond the range.
_MANY_IMAGES = 20


def splits_to_bytes(xs: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], Range | None]:
    """Return the named arrays as bytes, and the range that the first sets for all, unless it is usual."""
    xs = {name: channels_last(x) for name, x in xs.items()}
    ends = {name: min_and_max(x, name) for name, x in xs.items()}
    usual = {name: _usual_range(x, *ends[name]) for name, x in xs.items()}
    first = next(iter(xs))
    if all(x.dtype.kind in "iu" and set(ends[name]) <= {0, 1} for name, x in xs.items()):
        pixel_range = BLACK_AND_WHITE
    elif usual[first] is None:
        pixel_range = choose_range(*ends[first], are_integers=xs[first].dtype.kind != "f")
    else:
        floats_in = {usual[name]: name for name, x in xs.items() if x.dtype.kind == "f" and x.any()}
        if UNIT in floats_in and BYTES in floats_in:
            raise InputError(
                f"{floats_in[UNIT]} lies in [0, 1] but {floats_in[BYTES]} does not; scale them the same way"
            )
        return {name: to_bytes(x, None, name) for name, x in xs.items()}, None
    return {name: rescale(x, pixel_range, name) for name, x in xs.items()}, pixel_range


def to_bytes(x: np.ndarray, pixel_range: Range | None, name: str) -> np.ndarray:
    """Scale images as data with that `Dataset.pixel_range` was scaled. Bytes are taken as scaled already."""
    if x.dtype == np.uint8 and not (pixel_range == BLACK_AND_WHITE and x.max() <= 1):
        return np.ascontiguousarray(x)
    low, high = min_and_max(x, name)
    if pixel_range is None:
        pixel_range = _usual_range(x, low, high)
    if pixel_range is None:
        raise _scale_error(x, name, "were in 0..255 or floats in [0, 1]")
    return rescale(x, pixel_range, name)


def choose_range(low: float, high: float, *, are_integers: bool) -> Range:
    """Return the values that become 0 and 255, for pixels that run from `low` to `high`.

    >>> choose_range(0, 4000, are_integers=True), choose_range(-0.9, 1, are_integers=False)
    ((0.0, 4095.0), (-1.0, 1.0))
    """
    if are_integers and low >= 0:
        return 0.0, 2.0 ** max(8, int(high).bit_length()) - 1
    if low >= 0 and MIN_CONTRAST <= high <= 255:
        return BYTES
    if -1 - _ROUNDING <= low < -0.5 and 0.5 < high <= 1 + _ROUNDING:
        return -1.0, 1.0
    if high == low:
        return low, low + max(1, abs(low))
    return low, high


def rescale(x: np.ndarray, pixel_range: Range, name: str) -> np.ndarray:
    """Map the range to 0..255. Clip a few values beyond it, but refuse many: they mean another scale."""
    low, high = pixel_range
    scaled, far_beyond = np.empty(x.shape, np.uint8), 0
    step = max(1, _CHUNK // x[0].size)
    precision = "float32" if pixel_range in (BYTES, UNIT) else "float64"
    for start in range(0, len(x), step):
        levels = (x[start : start + step].astype(precision) - low) * (255 / (high - low))
        far_beyond += int(np.count_nonzero((levels < -MIN_CONTRAST) | (levels > 255 + MIN_CONTRAST)))
        scaled[start : start + step] = np.rint(levels.clip(0, 255))
    # On a much wider scale, one image in [0, 1] may only be grey. Many such images are on another scale.
    is_wide_range = low < -0.25 or high > 2
    is_unit_scale = is_wide_range and x.ndim == 4 and len(x) >= _MANY_IMAGES and 0 <= x.min() < x.max() <= 1
    if is_unit_scale or far_beyond / x.size > _MAX_CLIPPED:
        raise _scale_error(x, name, f"ran from {low:g} to {high:g}")
    return scaled


def min_and_max(x: np.ndarray, name: str) -> Range:
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {x.dtype}; pixels must be real numbers")
    low, high = float(x.min()), float(x.max())
    if not np.isfinite(high - low):
        raise InputError(f"{name} holds NaN or infinite values; mend or drop those images")
    return low, high


def has_opaque_alpha(images: np.ndarray) -> bool:
    return images.shape[-1] in (2, 4) and images[..., -1].min() == 255


def is_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[1] <= MAX_CHANNELS < shape[3]


def channels_last(x: np.ndarray) -> np.ndarray:
    if x.ndim == 3:
        return x[..., None]
    return np.moveaxis(x, 1, -1) if is_channels_first(x.shape) else x


def image_shape(shape: tuple[int, ...], name: str) -> tuple[int, int, int]:
    """Return (H, W, C) of a batch of images in any layout."""
    if len(shape) == 3:
        return shape[1], shape[2], 1
    if is_channels_first(shape):
        return shape[2], shape[3], shape[1]
    if len(shape) == 4 and shape[3] <= MAX_CHANNELS:
        return shape[1], shape[2], shape[3]
    raise InputError(
        f"{name} has shape {shape}; reshape it to (N, features), (N, height, width) "
        "or (N, height, width, 1 to 4 channels)"
    )


def _usual_range(x: np.ndarray, low: float, high: float) -> Range | None:
    """Return `UNIT` or `BYTES` if the images are on one of these scales, and otherwise None."""
    if low < -_ROUNDING or high > 255 + _ROUNDING:
        return None
    if x.dtype.kind in "bf" and high <= 1 + _ROUNDING:
        return UNIT
    if x.dtype.kind in "iu" or high >= MIN_CONTRAST or all((image % 1 == 0).all() for image in x):
        return BYTES
    return None


def _scale_error(x: np.ndarray, name: str, training_scale: str) -> InputError:
    low, high = min_and_max(x, name)
    return InputError(
        f"{name} runs from {low:g} to {high:g}, but the training pixels {training_scale}; "
        "scale them the same way"
    )
