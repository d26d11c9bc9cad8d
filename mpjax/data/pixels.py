"""Image arrays of any layout and scale, to uint8 (N, H, W, C)."""

import numpy as np

from mpjax.data.dataset import BLACK_AND_WHITE, DIM, Range
from mpjax.errors import InputError

_BYTES, _UNIT = (0.0, 255.0), (0.0, 1.0)
_SLACK = 1e-3  # How far rounding may carry a float past the end of its range.
_CHUNK = 2**22  # Values converted at a time, so that no second float copy of the data is made.


def clean(xs: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], Range | None]:
    """The splits as bytes, and the range that the first sets for all, unless each is on a usual scale."""
    xs = {name: channels_last(x) for name, x in xs.items()}
    ends = {name: extremes(x, name) for name, x in xs.items()}
    usual = {name: _usual_range(x, ends[name]) for name, x in xs.items()}
    train = next(iter(xs))
    if all(x.dtype.kind in "iu" and set(ends[name]) <= {0, 1} for name, x in xs.items()):
        own = BLACK_AND_WHITE
    elif usual[train] is None:
        own = range_for(*ends[train], whole=xs[train].dtype.kind != "f")
    else:
        floats = {usual[name]: name for name, x in xs.items() if x.dtype.kind == "f" and x.any()}
        if {_UNIT, _BYTES} <= floats.keys():
            raise InputError(
                f"{floats[_UNIT]} lies in [0, 1] but {floats[_BYTES]} does not; scale them the same way"
            )
        return {name: like(x, None, name) for name, x in xs.items()}, None
    return {name: to_bytes(x, own, name) for name, x in xs.items()}, own


def like(x: np.ndarray, pixel_range: Range | None, name: str) -> np.ndarray:
    """Images as bytes, on the scale of data with that `Dataset.pixel_range`. Bytes are there already."""
    if x.dtype == np.uint8 and not (pixel_range == BLACK_AND_WHITE and x.max() <= 1):
        return np.ascontiguousarray(x)
    low, high = extremes(x, name)
    if not (pixel_range := pixel_range or _usual_range(x, (low, high))):
        raise _other_scale(name, low, high, "were in 0..255 or floats in [0, 1]")
    return to_bytes(x, pixel_range, name)


def range_for(low: float, high: float, *, whole: bool) -> Range:
    """What becomes 0 and 255, for pixels that run from `low` to `high`.

    >>> range_for(0, 4000, whole=True), range_for(-0.9, 1, whole=False), range_for(-2.1, 2.6, whole=False)
    ((0.0, 4095.0), (-1.0, 1.0), (-2.1, 2.6))
    """
    if whole and low >= 0:
        return 0.0, 2.0 ** max(8, int(high).bit_length()) - 1
    if low >= 0 and DIM <= high <= 255:
        return _BYTES
    if -1 - _SLACK <= low < -0.5 and 0.5 < high <= 1 + _SLACK:
        return -1.0, 1.0
    return low, high if high > low else low + max(1, abs(low))


def to_bytes(x: np.ndarray, pixel_range: Range, name: str) -> np.ndarray:
    """A few values beyond the range are clipped. Many mean that the images are on another scale."""
    low, high = pixel_range
    pixels, beyond = np.empty(x.shape, np.uint8), 0
    step = max(1, _CHUNK // x[0].size)
    precision = "float32" if pixel_range in (_BYTES, _UNIT) else "float64"
    for start in range(0, len(x), step):
        levels = (x[start : start + step].astype(precision) - low) * (255 / (high - low))
        beyond += int(np.count_nonzero((levels < -DIM) | (levels > 255 + DIM)))
        pixels[start : start + step] = np.rint(levels.clip(0, 255))
    # One image in [0, 1] may only be grey, on a scale that is much wider. Twenty are not.
    unit = (low < -0.25 or high > 2) and len(x) >= 20 and x.ndim == 4 and 0 <= x.min() < x.max() <= 1
    if unit or beyond > x.size / 20:
        raise _other_scale(name, *extremes(x, name), f"ran from {low:g} to {high:g}")
    return pixels


def extremes(x: np.ndarray, name: str) -> Range:
    if x.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {x.dtype}; pixels must be real numbers")
    low, high = float(x.min()), float(x.max())
    if not np.isfinite(high - low):
        raise InputError(f"{name} holds NaN or infinite values; mend or drop those images")
    return low, high


def is_opaque(images: np.ndarray) -> bool:
    """Whether bytes have an alpha channel that says nothing."""
    return images.shape[-1] in (2, 4) and images[..., -1].min() == 255


def channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[1] <= 4 < shape[3]


def channels_last(x: np.ndarray) -> np.ndarray:
    if x.ndim == 3:
        return x[..., None]
    return np.moveaxis(x, 1, -1) if channels_first(x.shape) else x


def image_shape(shape: tuple[int, ...], name: str) -> tuple[int, int, int]:
    if len(shape) == 3:
        return shape[1], shape[2], 1
    if channels_first(shape):
        return shape[2], shape[3], shape[1]
    if len(shape) == 4 and shape[3] <= 4:
        return shape[1], shape[2], shape[3]
    raise InputError(
        f"{name} has shape {shape}; reshape it to (N, features), (N, height, width) "
        "or (N, height, width, 1 to 4 channels)"
    )


def _usual_range(x: np.ndarray, ends: Range) -> Range | None:
    low, high = ends
    if low < -_SLACK or high > 255 + _SLACK:
        return None
    if x.dtype.kind in "bf" and high <= 1 + _SLACK:
        return _UNIT
    return _BYTES if x.dtype.kind in "iu" or high >= DIM or all((i % 1 == 0).all() for i in x) else None


def _other_scale(name: str, low: float, high: float, training: str) -> InputError:
    return InputError(
        f"{name} runs from {low:g} to {high:g}, but the training pixels {training}; scale them the same way"
    )
