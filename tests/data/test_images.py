import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from mpjax.data import limits, read_images


def read(path, shape=(6, 5, 3)):
    return read_images([path], shape=shape)[0]


def orientation(value):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = value
    return exif


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize(
    ("tag", "stored"),
    [(2, np.fliplr), (3, lambda x: np.rot90(x, 2)), (6, np.rot90), (8, lambda x: np.rot90(x, -1))],
)
def test_exif_rotation(suffix, tag, stored, tmp_path, pixels):
    Image.fromarray(stored(pixels[0])).save(tmp_path / f"a.{suffix}", exif=orientation(tag), lossless=True)
    np.testing.assert_array_equal(read(tmp_path / f"a.{suffix}"), pixels[0])


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bit_grey_is_scaled(suffix, tmp_path, pixels):
    Image.fromarray(pixels[0, :, :, 0].astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read(tmp_path / f"a.{suffix}", (6, 5, 1)), pixels[0, :, :, :1])


def test_float_images(tmp_path, pixels, refused):
    Image.fromarray(pixels[0, :, :, 0] / np.float32(255)).save(tmp_path / "a.tiff")
    np.testing.assert_array_equal(read(tmp_path / "a.tiff", (6, 5, 1)), pixels[0, :, :, :1])
    Image.new("F", (5, 6), -3).save(tmp_path / "b.tiff")
    refused(["b.tiff", "[0, 1]"], read, tmp_path / "b.tiff")


def test_transparency_is_white_unless_it_is_asked_for(tmp_path):
    Image.new("RGBA", (5, 6), (9, 8, 7, 0)).save(tmp_path / "a.png")
    Image.new("P", (5, 6), 0).save(tmp_path / "b.png", transparency=0)
    assert (read(tmp_path / "a.png") == 255).all() and (read(tmp_path / "b.png") == 255).all()
    assert (read(tmp_path / "a.png", (6, 5, 4)) == (9, 8, 7, 0)).all()


@pytest.mark.parametrize("ink", [255, 245, 0])
def test_glyphs_on_transparency_are_kept(ink, tmp_path, pixels):
    glyph = pixels[0, :, :, :1] > 127
    Image.fromarray(np.uint8(np.dstack([np.full((6, 5, 3), ink), 255 * glyph]))).save(tmp_path / "a.png")
    np.testing.assert_array_equal(
        read(tmp_path / "a.png", (6, 5, 1)), np.where(glyph, ink, 0 if ink else 255)
    )


def test_sixteen_bits_with_transparency(tmp_path):
    Image.fromarray(np.uint16([[2570, 2571, 25700]])).save(tmp_path / "a.png", transparency=2570)
    assert read(tmp_path / "a.png", (1, 3, 1)).ravel().tolist() == [255, 10, 100]


def test_large_metadata_is_passed_over_and_pillow_keeps_its_limit(tmp_path, pixels):
    text = PngImagePlugin.PngInfo()
    text.add_text("Raw profile type 8bim", "0" * 1_500_000, zip=True)
    metadata = {"icc_profile": bytes(1_500_000), "pnginfo": text, "exif": orientation(6)}
    Image.fromarray(np.rot90(pixels[0])).save(tmp_path / "a.png", **metadata)
    np.testing.assert_array_equal(read(tmp_path / "a.png"), pixels[0])
    with pytest.raises(ValueError, match="MAX_TEXT_CHUNK"):
        Image.open(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_a_resolution_typed_as_text_beside_a_rotation(suffix, tmp_path, pixels):
    tags = struct.pack("<HHI4sHHI4s", 274, 3, 1, b"\6", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray(pixels[0]).save(tmp_path / f"a.{suffix}", exif=exif)
    Image.fromarray(pixels[0]).save(tmp_path / f"b.{suffix}")
    upright = np.rot90(read(tmp_path / f"b.{suffix}"), -1)
    np.testing.assert_array_equal(read(tmp_path / f"a.{suffix}", (5, 6, 3)), upright)


def test_converts_to_the_shape(tmp_path):
    Image.new("RGB", (400, 300), (255, 0, 0)).save(tmp_path / "a.jpg")
    np.testing.assert_allclose(read(tmp_path / "a.jpg", (4, 7, 1)), np.full((4, 7, 1), 76), atol=1)
    assert read_images([], shape=(4, 7, 3)).shape == (0, 4, 7, 3)


def test_unreadable_files(tmp_path, refused):
    (tmp_path / "two\nlines.png").write_text("not an image")
    refused(["lines.png", "damaged"], read, tmp_path / "two\nlines.png")
    refused(["absent.png", "No such file"], read, tmp_path / "absent.png")
    refused(str(tmp_path), read, tmp_path)


@pytest.mark.parametrize("side", [11_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side, tmp_path, refused):
    (tmp_path / "a.pgm").write_text(f"P5 {side} {side} 255\n")
    refused(["a.pgm", f"{limits.MAX_FILE_PIXELS:,}"], read, tmp_path / "a.pgm")
