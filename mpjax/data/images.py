"""Image files to pixels, and resizing."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageOps

from mpjax.data import limits
from mpjax.data.files import StrPath
from mpjax.data.opener import SMALL_PIXELS, Opener
from mpjax.data.progress import Bar
from mpjax.errors import InputError

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def read_images(paths: Iterable[StrPath], *, shape: tuple[int, int, int]) -> np.ndarray:
    """Decodes files as image folders are decoded, into uint8 (N, *shape), where shape is (H, W, C)."""
    paths = list(paths)
    height, width, channels = shape
    if channels not in _MODES:
        raise InputError(f"image files have 1 to 4 channels, not {channels}")
    limits.check_images(len(paths), height, width, channels)
    pixels = np.empty((len(paths), *shape), np.uint8)
    opener = Opener()
    for index, path in enumerate(tracked(paths)):
        with opener.open(path) as file:
            image = decode(file, (height, width), keep_alpha=channels in (2, 4))
            pixels[index] = np.atleast_3d(np.asarray(image.convert(_MODES[channels])))
    return pixels


def tracked(paths: list[StrPath]) -> Iterator[StrPath]:
    """Yields the paths under a progress bar."""
    with Bar(f"Reading {len(paths):,} images", len(paths)) as bar:
        for path in paths:
            yield path
            bar.update(1)


def decode(image: Image.Image, size: tuple[int, int] | None, *, keep_alpha: bool = False) -> Image.Image:
    """The image upright, in 8-bit grey or RGB, on white where it is transparent, at `size` = (H, W)."""
    if size is not None and image.width * image.height > SMALL_PIXELS:
        # JPEG can skip most of the work on a photograph; three times the size leaves no visible trace.
        image.draft(None, (3 * max(size),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if not keep_alpha:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image if size is None else image.resize(size[::-1], Image.Resampling.BICUBIC)


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise InputError(f"pixel values lie outside [0, {white}]; save the image with 8 or 16 bits")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def resize(images: np.ndarray, size: int) -> np.ndarray:
    """uint8 (N, H, W, C) to (N, size, size, C), with the filter that `decode` uses."""
    if images.shape[1:3] == (size, size):
        return images
    resized = np.empty((len(images), size, size, images.shape[-1]), np.uint8)
    # Unless RGB, a plane at a time, since Pillow would take a second or fourth channel for opacity.
    channels: list[slice | int] = [slice(None)] if images.shape[-1] == 3 else [*range(images.shape[-1])]
    for index, channel in itertools.product(range(len(images)), channels):
        plane = Image.fromarray(images[index, :, :, channel])
        resized[index, :, :, channel] = np.asarray(plane.resize((size, size), Image.Resampling.BICUBIC))
    return resized
