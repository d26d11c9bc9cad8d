"""Decodes image files, and converts images to another size or number of channels.

A "deep" file stores pixels that are not unsigned bytes: 16 or 32 bits, floats, or signed bytes.
"""

import contextlib
import io
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from mpjax.data import limits
from mpjax.data.dataset import Range, Request, Sample
from mpjax.data.files import StrPath, reading, shown
from mpjax.data.images import pixels
from mpjax.data.progress import tracked
from mpjax.errors import InputError

# Not the whole of Pillow's list, which has .pdf and .h5 and so would not tell images from other files.
_WANTED_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_FORMATS = tuple(name for name in _WANTED_FORMATS if name in Image.registered_extensions().values())
_SUFFIXES = tuple(suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS)

_MODE_OF_CHANNELS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_SMALL_IMAGE_PIXELS = 128 * 128
_MIN_16_BIT_PEAK = 2**14  # Below it, 16-bit files are taken to hold values of fewer bits.
_TIFF_SIGNED = 2  # A value of the tag SampleFormat.


def is_image(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(_SUFFIXES)


def read_images(
    paths: Iterable[StrPath], *, shape: tuple[int, int, int], pixel_range: Range | None = None
) -> np.ndarray:
    """Decode files as image folders are decoded, into uint8 (N, *shape), where shape is (H, W, C).

    `pixel_range` is that of a `Dataset` or a run, and scales grey files of more than 8 bits. By default
    they span 0..65535, or [0, 1] if they hold floats.
    """
    paths = list(paths)
    height, width, channels = shape
    if channels not in _MODE_OF_CHANNELS:
        raise InputError(f"image files have 1 to 4 channels, not {channels}")
    limits.check_bytes(len(paths) * height * width * channels, "use fewer images")
    images = np.empty((len(paths), *shape), np.uint8)
    for index, path in enumerate(tracked(paths, f"Reading {len(paths):,} images")):
        with _open(path) as file:
            images[index] = _decode_to_shape(file, shape, pixel_range)
    return images


def read_stack(paths: list[str], image_size: int | None) -> tuple[np.ndarray, Range | None]:
    """Decode files into one array, with one channel if none has any colour. Also return their pixel range."""
    size = None if image_size is None else (image_size, image_size)
    with _open(paths[0]) as file:
        channels = 1 if Image.getmodebase(file.mode) == "L" else 3
        limits.check_images(len(paths), file.height, file.width, channels, image_size)
        width, height = size or _turn_upright(file).size
    images = np.empty((len(paths), height, width, 1), np.uint8)
    pixel_range, has_deep_files = None, False

    for index, path in enumerate(tracked(paths, f"Reading {len(paths):,} images")):
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(_open(path))
            if not has_deep_files and _is_deep(file):
                stack.close()  # Otherwise an error in a later file would be given this file's name too.
                pixel_range, has_deep_files = _range_of_deep_files(paths[index:]), True
                file = stack.enter_context(_open(path))
            # Either way round, since the image may yet be turned upright.
            may_fit = size is not None or file.size in ((width, height), (height, width))
            image = _decode(file, size, pixel_range) if may_fit else file
            if image.size != (width, height):
                raise InputError(
                    f"is {image.width}x{image.height} but {shown(paths[0])} is {width}x{height}; "
                    "pass --image-size to resize them all"
                )
            values = np.atleast_3d(np.asarray(image))
            if images.shape[-1] == 1 and (values != values[..., :1]).any():  # The first image with colour.
                limits.check_images(len(paths), height, width, 3)
                grey, images = images[:index], np.empty((len(paths), height, width, 3), np.uint8)
                images[:index] = grey
                del grey
            images[index] = values[..., : images.shape[-1]]
    return images, pixel_range


def to_sample(paths: list[str], source: StrPath, request: Request) -> Sample:
    """Decode files to the shape that is requested, or else to their own."""
    if request.shape is None:
        images, pixel_range = read_stack(paths, request.image_size)
        return Sample(paths, images, pixel_range, recordings=np.array([_recording(path) for path in paths]))
    if len(request.shape) == 1:
        raise InputError(f"{shown(source)}: holds images, but the model takes {request.shape[0]:,} features")
    height, width, channels = request.shape
    return Sample(paths, read_images(paths, shape=(height, width, channels), pixel_range=request.pixel_range))


def convert(images: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Convert uint8 (N, H, W, C) to (N, *shape), as files are converted."""
    if images.shape[1:] == shape:
        return images
    height, width, channels = shape
    converted = np.empty((len(images), *shape), np.uint8)
    if channels != images.shape[-1]:
        for index, image in enumerate(images[..., 0] if images.shape[-1] == 1 else images):
            converted[index] = _decode_to_shape(Image.fromarray(image), shape, None)
        return converted
    for index, image in enumerate(images):
        if channels == 3:
            converted[index] = _resize(image, width, height)
        else:  # A channel at a time, since Pillow would take a second or fourth one for opacity.
            for channel in range(channels):
                converted[index, ..., channel] = _resize(image[..., channel], width, height)
    return converted


def _recording(path: str) -> tuple[int, int, int]:
    """Return a file's shorter and longer side, and the sum of its JPEG quantisation tables."""
    with _open(path) as file:
        return min(file.size), max(file.size), sum(map(sum, getattr(file, "quantization", {}).values()))


def _resize(values: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(Image.fromarray(values).resize((width, height), Image.Resampling.BICUBIC))


@contextlib.contextmanager
def _open(path: StrPath) -> Iterator[ImageFile.ImageFile]:
    """Open an image without decoding it. Failures inside the block name the file."""
    # Pillow warns of damaged metadata, which is harmless here, and of sizes, which `limits` rules on.
    with reading(path, "replace or remove the file"), warnings.catch_warnings(action="ignore"):
        try:
            with _open_despite_metadata(path) as image:
                limits.check_stored_image(image.height, image.width)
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


def _open_despite_metadata(path: StrPath) -> ImageFile.ImageFile:
    """Pillow refuses a PNG's compressed metadata above 1 MiB, which a printer's colour profile exceeds."""
    try:
        return Image.open(path, formats=_FORMATS)
    except ValueError as error:
        if "MAX_TEXT_CHUNK" not in str(error):
            raise
    with Path(path).open("rb") as file:
        kept = [file.read(8)]  # The signature. A chunk has its length, its kind, its data and a checksum.
        while head := file.read(8):
            chunk = head + file.read(int.from_bytes(head[:4]) + 4)
            if head[4:] not in (b"iCCP", b"zTXt") or chunk.startswith(b"Raw profile type exif", 8):
                kept.append(chunk)
    return Image.open(io.BytesIO(b"".join(kept)), formats=["PNG"])


def _decode_to_shape(image: Image.Image, shape: tuple[int, ...], pixel_range: Range | None) -> np.ndarray:
    height, width, channels = shape
    image = _decode(image, (width, height), pixel_range, keep_alpha=channels in (2, 4))
    return np.atleast_3d(np.asarray(image.convert(_MODE_OF_CHANNELS[channels])))


def _decode(
    image: Image.Image, size: tuple[int, int] | None, pixel_range: Range | None, *, keep_alpha: bool = False
) -> Image.Image:
    """Return the image upright, in 8-bit grey or RGB, opaque unless `keep_alpha`, and at `size` = (W, H)."""
    if size is not None and image.width * image.height > _SMALL_IMAGE_PIXELS:
        # JPEG can skip most of the work on a photograph; three times the size leaves no visible trace.
        image.draft(None, (3 * max(size), 3 * max(size)))
    values = _deep_grey_values(_turn_upright(image))
    if values is not None:  # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        white = 1.0 if image.mode == "F" else 65535.0
        if pixel_range is None and (values.min() < 0 or values.max() > white):
            raise InputError(f"pixel values lie outside [0, {white:g}]; save the image with 8 or 16 bits")
        transparent_value = image.info.get("transparency")
        image = Image.fromarray(pixels.rescale(values, pixel_range or (0.0, white), "the image"))
        if transparent_value is not None:
            image.putalpha(Image.fromarray(values != transparent_value))
    if image.has_transparency_data:
        image = image.convert("RGBA") if keep_alpha else _add_background(image.convert("RGBA"))
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image if size is None else image.resize(size, Image.Resampling.BICUBIC)


def _turn_upright(image: Image.Image) -> Image.Image:
    image.load()
    # Pillow writes the other tags out again as it turns the image, and fails on one of the wrong type.
    exif = image.getexif()
    for tag in set(exif) - {ExifTags.Base.Orientation}:
        del exif[tag]
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _add_background(image: Image.Image) -> Image.Image:
    """Lay the image on white, unless the picture shows only on black."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if np.ptp(np.asarray(on_white)) >= pixels.MIN_CONTRAST:
        return on_white
    on_black = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image).convert("RGB")
    return on_black if np.ptp(np.asarray(on_black)) >= pixels.MIN_CONTRAST else on_white


def _is_signed(image: Image.Image) -> bool:
    return _TIFF_SIGNED in getattr(image, "tag_v2", {}).get(ExifTags.Base.SampleFormat, ())


def _is_deep(file: ImageFile.ImageFile) -> bool:
    # Pillow gives 16-bit colour the mode RGB, and only the raw mode in its tiles tells.
    return file.mode.startswith(("I", "F")) or _is_signed(file) or ";16" in str(file.tile)


def _deep_grey_values(image: Image.Image) -> np.ndarray | None:
    """Return the values of a deep grey image, or None for any other."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        pixels.min_and_max(values, "the image")  # Refuses NaN.
        return values
    if image.mode == "L" and _is_signed(image):
        return np.asarray(image).view(np.int8)
    return None


def _range_of_deep_files(paths: list[str]) -> Range | None:
    """Return one range for all deep files, or None if 0..65535 serves the integers and [0, 1] the floats."""
    integer_ends, float_ends, colour_maxima = [], [], []
    for path in paths:
        with _open(path) as file:
            if not _is_deep(file):
                continue
            values = _deep_grey_values(file)
            if values is None:
                colour_maxima.append(np.asarray(file.convert("RGB")).max())
            elif file.mode == "F":
                float_ends += [float(values.min()), float(values.max())]
            else:
                integer_ends += [float(values.min()), float(values.max())]
    if colour_maxima and max(colour_maxima) < pixels.MIN_CONTRAST:
        raise InputError(
            f"{shown(paths[0])}: 16-bit files with colour or alpha are read by their high bytes, "
            "and these are nearly empty; save them with 8 bits, or as plain grey"
        )
    ends = integer_ends + float_ends
    integers_fill_16_bits = not integer_ends or _MIN_16_BIT_PEAK <= max(integer_ends) < 2**16
    if min(ends, default=0) >= 0 and max(float_ends, default=0) <= 1 and integers_fill_16_bits:
        return None
    return pixels.choose_range(min(ends), max(ends), are_integers=not float_ends)
