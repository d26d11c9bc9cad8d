"""Brightens images that are nearly black, and refuses those on another scale than the training images."""

import numpy as np

from mpjax.data.images.pixels import MIN_CONTRAST
from mpjax.errors import InputError

_ENOUGH_IMAGES = 20  # fewer may all be dark by chance
_MOST_BRIGHTNESS = 4 * 255  # after the gain


def brightness_gain(inputs: np.ndarray) -> int:
    """Return the factor that brings nearly black images, such as those on 0..16, to a byte's range; or 1."""
    peak = int(inputs.max()) if inputs.ndim == 4 else 0
    return 255 // peak if 0 < peak < MIN_CONTRAST else 1


def brightened(inputs: np.ndarray, gain: int) -> np.ndarray:
    return inputs if gain == 1 else np.minimum(inputs, 255 // gain) * np.uint8(gain)


def check_brightness(inputs: np.ndarray, gain: int, name: str) -> None:
    """Refuse images that are on another scale than the training images, which had this gain."""
    if inputs.ndim == 4 and len(inputs) >= _ENOUGH_IMAGES:
        peak = int(inputs.max()) * gain
        if not MIN_CONTRAST <= peak <= _MOST_BRIGHTNESS:
            cause = "darker" if peak < MIN_CONTRAST else "brighter"
            raise InputError(f"{name} are far {cause} than the training images; scale them the same way")
