"""Opens image files, quickly when they are many small JPEGs."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from PIL import ExifTags, Image, UnidentifiedImageError

from mpjax.data import limits
from mpjax.data.files import StrPath, reading
from mpjax.errors import InputError

# Not the whole of Pillow's list, which has .pdf and .h5 and so would not tell images from other files.
_WANTED = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_REGISTERED = Image.registered_extensions()
FORMATS = tuple(name for name in _WANTED if name in _REGISTERED.values())
EXTENSIONS = tuple(extension for extension, name in _REGISTERED.items() if name in FORMATS)

SMALL_PIXELS = 128 * 128
"""Up to here, parsing a JPEG's header costs about as much as decoding it, or more."""

_START_OF_SCAN = b"\xff\xda"


class Opener:
    """Pillow parses JPEG headers in Python, which is most of the time spent on a small image.

    Images that one program wrote at one size have the same header, byte for byte. So the last one is
    remembered, and a file that begins with it goes straight to Pillow's decoder, with the same result.
    """

    def __init__(self) -> None:
        self._header = b""
        self._parsed: tuple[str, tuple[int, int], Any] | None = None

    @contextlib.contextmanager
    def open(self, path: StrPath) -> Iterator[Image.Image]:
        """The image, not yet decoded unless it is small. Failures inside the block name the file."""
        with (
            reading(path, "replace or remove the file"),
            Path(path).open("rb") as file,
            # Pillow warns of damaged metadata, which is harmless here, and of sizes, which `limits` rules on.
            warnings.catch_warnings(action="ignore"),
        ):
            if self._parsed and file.read(len(self._header)) == self._header:
                mode, size, arguments = self._parsed
                yield Image.frombytes(mode, size, self._header + file.read(), "jpeg", arguments)
            else:
                with _identify(file) as image:
                    limits.check_source(image.height, image.width)
                    self._remember(image, file)
                    yield image

    def _remember(self, image: Any, file: IO[bytes]) -> None:
        if image.format != "JPEG" or image.width * image.height > SMALL_PIXELS:
            return
        length = file.tell()
        file.seek(0)
        header = file.read(length)
        # Pillow stops reading just after the scan's marker: all that it parsed, size included, lies before.
        if _START_OF_SCAN in header[-16:] and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            self._header, self._parsed = header, (image.mode, image.size, image.tile[0].args)


def _identify(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        raise InputError("damaged, or not an image that mpjax reads; replace or remove it") from None
    except Image.DecompressionBombError:
        raise InputError(
            f"over the limit of {limits.MAX_FILE_PIXELS:,} pixels an image; make a smaller copy"
        ) from None
