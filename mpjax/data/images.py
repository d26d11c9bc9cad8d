"""Image files to pixels, and resizing."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mpjax.data import limits
from mpjax.data.files import StrPath, reading
from mpjax.data.progress import tracked
from mpjax.errors import InputError

# Not the whole of Pillow's list, which has .pdf and .h5 and so would not tell images from other files.
_WANTED = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_REGISTERED = Image.registered_extensions()
_FORMATS = tuple(name for name in _WANTED if name in _REGISTERED.values())
_EXTENSIONS = tuple(extension for extension, name in _REGISTERED.items() if name in _FORMATS)

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_SMALL_PIXELS = 128 * 128


def is_image(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(_EXTENSIONS)


def read_images(paths: Iterable[StrPath], *, shape: tuple[int, int, int]) -> np.ndarray:
    """Decodes files as image folders are decoded, into uint8 (N, *shape), where shape is (H, W, C)."""
    paths = list(paths)
    height, width, channels = shape
    if channels not in _MODES:
        raise InputError(f"image files have 1 to 4 channels, not {channels}")
    limits.check_images(len(paths), height, width, channels)
    pixels = np.empty((len(paths), *shape), np.uint8)
    for index, path in enumerate(tracked(paths, f"Reading {len(paths):,} images")):
        with opened(path) as file:
            pixels[index] = _in_shape(file, shape)
    return pixels


@contextlib.contextmanager
def opened(path: StrPath) -> Iterator[Image.Image]:
    """The image, not yet decoded. Failures inside the block name the file."""
    # Pillow warns of damaged metadata, which is harmless here, and of sizes, which `limits` rules on.
    with reading(path, "replace or remove the file"), warnings.catch_warnings(action="ignore"):
        try:
            with Image.open(path, formats=_FORMATS) as image:
                limits.check_source(image.height, image.width)
                yield image
        except UnidentifiedImageError:
            raise InputError("damaged, or not an image that mpjax reads; replace or remove it") from None
        except Image.DecompressionBombError:
            raise InputError(
                f"over the limit of {limits.MAX_FILE_PIXELS:,} pixels an image; make a smaller copy"
            ) from None


def _in_shape(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    height, width, channels = shape
    image = decode(image, (height, width), keep_alpha=channels in (2, 4))
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))


def decode(image: Image.Image, size: tuple[int, int] | None, *, keep_alpha: bool = False) -> Image.Image:
    """The image upright, in 8-bit grey or RGB, on white where it is transparent, at `size` = (H, W)."""
    if size is not None and image.width * image.height > _SMALL_PIXELS:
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


def convert(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """uint8 (N, H, W, C) to (N, *shape), as files are converted."""
    if images.shape[1:] == shape:
        return images
    converted = np.empty((len(images), *shape), np.uint8)
    if images.shape[-1] != shape[-1]:
        for index, image in enumerate(images[..., 0] if images.shape[-1] == 1 else images):
            converted[index] = _in_shape(Image.fromarray(image), shape)
        return converted
    # Unless RGB, a plane at a time, since Pillow would take a second or fourth channel for opacity.
    channels: list[slice | int] = [slice(None)] if shape[-1] == 3 else [*range(shape[-1])]
    for index, channel in itertools.product(range(len(images)), channels):
        plane = Image.fromarray(images[index, :, :, channel])
        plane = plane.resize((shape[1], shape[0]), Image.Resampling.BICUBIC)
        converted[index, :, :, channel] = np.asarray(plane)
    return converted
