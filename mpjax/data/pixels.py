"""Image arrays of any layout and scale, to uint8 (N, H, W, C)."""

import numpy as np

from mpjax.data.dataset import DIM
from mpjax.errors import InputError

_SLACK = 1e-3  # How far rounding may carry a float past the end of its range.
_CHUNK = 2**22  # Values converted at a time, so that no second float copy of the data is made.


def clean(xs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    scales = _scales(xs)
    return {name: _to_bytes(_channels_last(x), scales[name]) for name, x in xs.items()}


def channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[1] <= 4 < shape[3]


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


def _channels_last(x: np.ndarray) -> np.ndarray:
    if x.ndim == 3:
        return x[..., None]
    return np.moveaxis(x, 1, -1) if channels_first(x.shape) else x


def _scales(xs: dict[str, np.ndarray]) -> dict[str, int]:
    """What each split is multiplied by to span 0..255. Floats must agree: one may only be dark."""
    if all(x.dtype.kind in "iu" and x.max() <= 1 and x.min() >= 0 for x in xs.values()):
        return dict.fromkeys(xs, 255)  # Black and white.
    scales = {name: _scale(x, name) for name, x in xs.items()}
    floats = {scales[name]: name for name, x in xs.items() if x.dtype.kind == "f" and x.any()}
    if len(floats) > 1:
        raise InputError(f"{floats[255]} lies in [0, 1] but {floats[1]} does not; scale them the same way")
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
