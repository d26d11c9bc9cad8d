"""The limits on data's size. Readers check these against headers, before they decode."""

from mpjax.errors import InputError

MAX_SIDE = 1024  # Pixels on a side of an image as it is trained on.
MAX_FILE_PIXELS = 120_000_000  # Pixels in one image before it is resized.
MAX_BYTES = 8 * 2**30  # Bytes of decoded data, all splits together.
MAX_ARCHIVE_FILES = 1_000_000  # Files and folders in an archive. Their bytes count against `MAX_BYTES`.
MAX_ARCHIVE_DEPTH = 32  # Folders within folders in an archive.
MAX_TABLE_BYTES = 256 * 2**20  # Bytes in a table's file.
MAX_COLUMNS = 25_000  # Columns in a table.
MAX_CELLS = 100_000_000  # Rows times columns in a table, empty ones included.


def check_stored_image(height: int, width: int) -> None:
    if height * width > MAX_FILE_PIXELS:
        raise InputError(
            f"{width}x{height} pixels is over the limit of {MAX_FILE_PIXELS:,} pixels an image; "
            "make a smaller copy"
        )


def check_bytes(total: int, fix: str = "use fewer or smaller examples") -> None:
    if total > MAX_BYTES:
        raise InputError(
            f"the data takes {total / 2**30:,.1f} GiB, over the limit of {MAX_BYTES / 2**30:g} GiB; {fix}"
        )


def check_archive(files: int, size: int, depth: int = 0) -> None:
    fix = "unpack it and name the folder"
    check_bytes(size, fix)
    if files > MAX_ARCHIVE_FILES:
        raise InputError(f"is over the limit of {MAX_ARCHIVE_FILES:,} files an archive; {fix}")
    if depth > MAX_ARCHIVE_DEPTH:
        raise InputError(f"is over the limit of {MAX_ARCHIVE_DEPTH} levels of folders an archive; {fix}")


def check_table(*, size: int = 0, columns: int = 0, rows: int = 0) -> None:
    for amount, limit, unit in (
        (size, MAX_TABLE_BYTES, "bytes"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if amount > limit:
            raise InputError(
                f"is over the limit of {limit:,} {unit} a table; save it as arrays in an .npz file"
            )


def check_images(count: int, height: int, width: int, channels: int, image_size: int | None = None) -> None:
    """Refuse images that are too large as they will be held, after any resizing."""
    check_stored_image(height, width)
    if image_size is not None:
        height = width = image_size
    if max(height, width) > MAX_SIDE:
        raise InputError(
            f"{width}x{height} pixels is over the limit of {MAX_SIDE} a side; shrink with --image-size"
        )
    check_bytes(count * height * width * channels, "use fewer images, or shrink them with --image-size")
