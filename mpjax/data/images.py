"""Image files to pixels, and resizing."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, PngImagePlugin, UnidentifiedImageError

from mpjax.data import limits, pixels
from mpjax.data.dataset import DIM, Range
from mpjax.data.files import StrPath, reading, shown
from mpjax.data.progress import tracked
from mpjax.errors import InputError

# Pillow's own bound, 1 MiB, is below the size of a printer's colour profile.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 16 * 2**20)

# Not the whole of Pillow's list, which has .pdf and .h5 and so would not tell images from other files.
_WANTED = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_REGISTERED = Image.registered_extensions()
_FORMATS = tuple(name for name in _WANTED if name in _REGISTERED.values())
_EXTENSIONS = tuple(extension for extension, name in _REGISTERED.items() if name in _FORMATS)

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_SMALL_PIXELS = 128 * 128
_SIGNED = 2  # A TIFF file's sample format.


def is_image(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(_EXTENSIONS)


def read_images(
    paths: Iterable[StrPath], *, shape: tuple[int, int, int], pixel_range: Range | None = None
) -> np.ndarray:
    """Decodes files as image folders are decoded, into uint8 (N, *shape), where shape is (H, W, C).

    `pixel_range` is that of a `Dataset` or a run, and scales grey files of more than 8 bits. By default
    they span 0..65535, or [0, 1] if they hold floats.
    """
    paths = list(paths)
    height, width, channels = shape
    if channels not in _MODES:
        raise InputError(f"image files have 1 to 4 channels, not {channels}")
    limits.check_images(len(paths), height, width, channels)
    images = np.empty((len(paths), *shape), np.uint8)
    for index, path in enumerate(tracked(paths, f"Reading {len(paths):,} images")):
        with opened(path) as file:
            images[index] = _in_shape(file, shape, pixel_range)
    return images


def read_alike(paths: list[str], image_size: int | None) -> tuple[np.ndarray, Range | None]:
    """Files of one size and scale, with one channel if none has any colour, and their own range if any."""
    size = None if image_size is None else (image_size, image_size)
    with opened(paths[0]) as file:
        bands = 1 if Image.getmodebase(file.mode) == "L" else 3
        limits.check_images(len(paths), file.height, file.width, bands, image_size)
        width, height = size or _upright(file).size
    images = np.empty((len(paths), height, width, 1), np.uint8)
    pixel_range, surveyed = None, False

    for index, path in enumerate(tracked(paths, f"Reading {len(paths):,} images")):
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(opened(path))
            if not surveyed and _is_deep(file):
                stack.close()  # An error of the survey names its own file.
                pixel_range, surveyed = _survey(paths[index:]), True
                file = stack.enter_context(opened(path))
            # Either way round, since the image may yet be turned upright.
            fits = size is not None or sorted(file.size) == sorted((width, height))
            image = decode(file, size, pixel_range) if fits else file
            if image.size != (width, height):
                raise InputError(
                    f"is {image.width}x{image.height} but {shown(paths[0])} is {width}x{height}; "
                    "pass --image-size to resize them all"
                )
            values = np.atleast_3d(np.asarray(image))
            if images.shape[-1] == 1 and (values != values[..., :1]).any():
                limits.check_images(len(paths), height, width, 3)
                grey, images = images[:index], np.empty((len(paths), height, width, 3), np.uint8)
                images[:index] = grey
                del grey
            images[index] = values[..., : images.shape[-1]]
    return images, pixel_range


@contextlib.contextmanager
def opened(path: StrPath) -> Iterator[ImageFile.ImageFile]:
    """The image, not yet decoded. Failures inside the block name the file."""
    # Pillow warns of damaged metadata, which is harmless here, and of sizes, which `limits` rules on.
    with reading(path, "replace or remove the file"), warnings.catch_warnings(action="ignore"):
        try:
            with Image.open(path, formats=_FORMATS) as image:
                limits.check_source(image.height, image.width)
                if image.mode == "RGB" and "transparency" in image.info and _is_deep(image):
                    # Pillow keeps the pixels' high bytes, but would compare them with this colour's low ones.
                    image.info["transparency"] = tuple(value >> 8 for value in image.info["transparency"])
                yield image
        except UnidentifiedImageError:
            raise InputError("damaged, or not an image that mpjax reads; replace or remove it") from None
        except Image.DecompressionBombError:
            raise InputError(
                f"over the limit of {limits.MAX_FILE_PIXELS:,} pixels an image; make a smaller copy"
            ) from None


def _in_shape(image: Image.Image, shape: tuple[int, ...], pixel_range: Range | None = None) -> np.ndarray:
    height, width, channels = shape
    image = decode(image, (height, width), pixel_range, keep_alpha=channels in (2, 4))
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))


def decode(
    image: Image.Image, size: tuple[int, int] | None, pixel_range: Range | None, *, keep_alpha: bool = False
) -> Image.Image:
    """The image upright, in 8-bit grey or RGB, on a ground where it is transparent, at `size` = (H, W)."""
    if size is not None and image.width * image.height > _SMALL_PIXELS:
        # JPEG can skip most of the work on a photograph; three times the size leaves no visible trace.
        image.draft(None, (3 * max(size),) * 2)
    if (values := _deep_values(_upright(image))) is not None:
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        usual = (0.0, 1.0 if image.mode == "F" else 65535.0)
        if pixel_range is None and not 0 <= values.min() <= values.max() <= usual[1]:
            raise InputError(f"pixel values lie outside [0, {usual[1]:g}]; save the image with 8 or 16 bits")
        clear = image.info.get("transparency")
        image = Image.fromarray(pixels.to_bytes(values, pixel_range or usual, "the image"))
        if clear is not None:
            image.putalpha(Image.fromarray(values != clear))
    if image.has_transparency_data:
        image = image.convert("RGBA") if keep_alpha else _on_ground(image.convert("RGBA"))
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image if size is None else image.resize(size[::-1], Image.Resampling.BICUBIC)


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    # Pillow writes the other tags out again as it turns the image, and fails on one of the wrong type.
    exif = image.getexif()
    for tag in set(exif) - {ExifTags.Base.Orientation}:
        del exif[tag]
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _on_ground(image: Image.Image) -> Image.Image:
    """On white, unless the picture shows only on black."""

    def on(colour: str) -> Image.Image:
        return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")

    white = on("white")
    return black if not _shows(white) and _shows(black := on("black")) else white


def _shows(image: Image.Image) -> bool:
    return np.ptp(np.asarray(image)) >= DIM


def _is_signed(image: Image.Image) -> bool:
    return _SIGNED in getattr(image, "tag_v2", {}).get(ExifTags.Base.SampleFormat, ())


def _is_deep(file: ImageFile.ImageFile) -> bool:
    """Whether a file stores more than unsigned bytes. Of 16-bit colour, only its raw mode tells."""
    return file.mode.startswith(("I", "F")) or _is_signed(file) or ";16" in str(file.tile)


def _deep_values(image: Image.Image) -> np.ndarray | None:
    """The values of a grey image that are not unsigned bytes."""
    if image.mode.startswith(("I", "F")):
        pixels.extremes(values := np.asarray(image), "the image")
        return values
    return np.asarray(image).view(np.int8) if image.mode == "L" and _is_signed(image) else None


def _survey(paths: list[str]) -> Range | None:
    """One range for all the deep files, or None if the usual ones serve."""
    ends: dict[str, list[float]] = {"whole": [], "float": [], "colour": []}
    for path in paths:
        with opened(path) as file:
            if _is_deep(file):
                values = _deep_values(file)
                kind = "colour" if values is None else "float" if file.mode == "F" else "whole"
                ends[kind] += pixels.extremes(
                    np.asarray(file.convert("RGB")) if values is None else values, ""
                )
    if max(ends["colour"], default=DIM) < DIM:
        raise InputError(
            f"{shown(paths[0])}: 16-bit files with colour or alpha are read by their high bytes, "
            "and these are nearly empty; save them with 8 bits, or as plain grey"
        )
    whole, floats = ends["whole"] or [2**15], ends["float"] or [0]
    if min(whole + floats) >= 0 and max(floats) <= 1 and 2**14 <= max(whole) < 2**16:
        return None
    every = ends["whole"] + ends["float"]
    return pixels.range_for(min(every), max(every), whole=not ends["float"])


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
