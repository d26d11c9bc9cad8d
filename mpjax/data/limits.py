"""How much data mpjax takes. Readers check these against headers, before they decode."""

from mpjax.errors import InputError

MAX_SIDE = 1024
"""Pixels on a side of an image as it is trained on."""

MAX_FILE_PIXELS = 120_000_000
"""Pixels in one image before it is resized."""

MAX_BYTES = 8 * 2**30
"""Bytes of decoded data, all splits together."""


def check_source(height: int, width: int) -> None:
    if height * width > MAX_FILE_PIXELS:
        raise InputError(
            f"{width}x{height} pixels is over the limit of {MAX_FILE_PIXELS:,} pixels an image; "
            "make a smaller copy"
        )


def check_bytes(total: int, fix: str = "use fewer or smaller images") -> None:
    if total > MAX_BYTES:
        raise InputError(
            f"the data takes {total / 2**30:,.1f} GiB, over the limit of {MAX_BYTES / 2**30:g} GiB; {fix}"
        )


def check_images(count: int, height: int, width: int, channels: int, image_size: int | None = None) -> None:
    """Refuses images that are too large as they will be held, after any resizing."""
    check_source(height, width)
    if image_size is not None:
        height = width = image_size
    if max(height, width) > MAX_SIDE:
        raise InputError(
            f"{width}x{height} pixels is over the limit of {MAX_SIDE} a side; shrink with --image-size"
        )
    check_bytes(count * height * width * channels, "use fewer images, or shrink them with --image-size")
