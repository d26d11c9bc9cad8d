import shutil
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from mpjax.data import limits, load, read_images

NAMES = ("ant", "bee", "élan")


def put(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


@pytest.fixture
def root(tmp_path, pixels):
    """Three training images and one test image of each class. The very first is grey."""
    pixels[0] = pixels[0, :, :, :1]
    for index, image in enumerate(pixels):
        role, label = ("train", index // 3) if index < 9 else ("test", index - 9)
        put(tmp_path / "set" / role / NAMES[label] / f"{index}.png", image)
    return tmp_path / "set"


def test_clean_folder(root, pixels):
    dataset = load(root)
    np.testing.assert_array_equal(dataset.train.images, pixels[:9], strict=True)
    np.testing.assert_array_equal(dataset.test.images, pixels[9:], strict=True)
    np.testing.assert_array_equal(dataset.train.labels, np.arange(9, dtype=np.int32) // 3, strict=True)
    assert (dataset.class_names, dataset.validation, dataset.notes) == (NAMES, None, ())
    assert load(root.parent).fingerprint() == dataset.fingerprint()


def test_messy_folder_equals_the_clean_one(root, pixels):
    clean = load(root).fingerprint()
    ant, bee = root / "train/ant", root / "train/bee"
    for junk in (".DS_Store", "train/.DS_Store", "train/ant/Thumbs.db", "train/ant/._a.jpg", "README.txt"):
        (root / junk).write_bytes(b"junk")
    put(root / "train/.ipynb_checkpoints/a.png", pixels[0])
    put(root / "__MACOSX/train/a.png", pixels[0])
    put(ant / "0.png", pixels[0, :, :, 0])
    put(ant / "1.png", Image.fromarray(pixels[1]).quantize())
    put(ant / "2.png", Image.fromarray(pixels[2]).convert("RGBA"))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    put(bee / "3.png", np.rot90(pixels[3]), exif=exif)
    (bee / "4.png").rename(bee / "4.JPG")
    (bee / "more").mkdir()
    (bee / "5.png").rename(bee / "more/5.png")
    (root / "train/élan").rename(root / "train/e\u0301lan")
    (root / "test").rename(root / "Val")
    assert load(root).fingerprint() == clean


def test_images_without_colour_have_one_channel(tmp_path, pixels):
    for index, mode in enumerate(("RGBA", "L", "P", "RGB", "LA")):
        put(tmp_path / f"{index}/a.png", Image.fromarray(pixels[index, :, :, 0]).convert(mode))
    np.testing.assert_array_equal(load(tmp_path).train.images, pixels[:5, :, :, :1])


def test_a_class_missing_from_test_keeps_the_numbering(root):
    shutil.rmtree(root / "test/ant")
    assert load(root).test.labels.tolist() == [1, 2]


@pytest.mark.parametrize("names", [("2", "9", "10"), ("car", "ship", "train"), ("control", "test")])
def test_class_folders_alone(names, tmp_path, pixels):
    for name in names:
        put(tmp_path / name / "a.png", pixels[0])
    dataset = load(tmp_path)
    assert (dataset.class_names, dataset.test) == (names, None)


def test_other_files_are_skipped_with_a_note(root):
    (root / "train/bee/photo.heic").write_bytes(b"")
    (note,) = load(root).notes
    assert "photo.heic" in note


def test_several_sizes(root, refused):
    put(root / "test/bee/big.png", Image.new("RGB", (20, 9), (1, 2, 3)))
    refused(["big.png", "20x9", "0.png", "5x6", "--image-size"], load, root)
    images = load(root, image_size=4).test.images
    assert images.shape == (4, 4, 4, 3) and (images[2] == (1, 2, 3)).all()
    np.testing.assert_array_equal(read_images([root / "test/ant/9.png"], shape=(4, 4, 3)), images[:1])


@pytest.mark.parametrize("length", [0, 10, 80])
def test_a_corrupt_file_is_named(length, root, refused):
    path = root / "train/bee/4.png"
    path.write_bytes(path.read_bytes()[:length])
    refused(str(path), load, root)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda root: (root / "train/empty").mkdir(), "empty: holds no images"),
        (lambda root: (root / "test/ant").rename(root / "test/wasp"), "wasp: the class has no training"),
        (lambda root: shutil.rmtree(root / "train"), "no train folder"),
        (lambda root: [shutil.rmtree(root / "train" / name) for name in NAMES[1:]], "only one class"),
        (lambda root: [shutil.rmtree(root / name) for name in ("train", "test")], "found no data"),
        (lambda root: (root / "testing").mkdir(), "keep one"),
        (lambda root: (root / "train/ant/loop").symlink_to(root / "train/ant"), "loop: links to"),
        (lambda root: (root / "train/ant/gone.png").symlink_to(root / "absent"), "gone.png: a broken link"),
    ],
)
def test_bad_layouts(change, cause, root, refused):
    change(root)
    refused(cause, load, root)


def test_limits_come_before_decoding(root, refused, monkeypatch):
    (root / "train/ant/0.png").write_text("P5 2000 2000 255\n")
    refused(["0.png", "over the limit", "--image-size"], load, root)
    monkeypatch.setattr(limits, "MAX_BYTES", 100)
    refused("GiB", load, root, image_size=8)


def test_peak_memory_is_under_twice_the_array(tmp_path):
    for index in range(40):
        put(tmp_path / f"{index % 2}/{index}.bmp", Image.new("RGB", (128, 128), (index, 0, 0)))
    tracemalloc.start()
    try:
        images = load(tmp_path).train.images
        assert tracemalloc.get_traced_memory()[1] < 2 * images.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_progress_goes_to_standard_error_on_a_terminal(terminal, root, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    load(root)
    out, err = capsys.readouterr()
    assert not out
    if terminal == "1":
        assert "12 images" in err
    else:
        assert not err


def test_a_broken_link_to_a_folder_is_refused(root, refused):
    (root / "train/fox").symlink_to("gone")
    refused("'fox' is a broken link", load, root)


@pytest.mark.parametrize(
    ("suffix", "store", "expected"),
    [
        ("png", lambda x: x.astype(np.uint16) * 257, None),
        ("png", lambda x: np.rint(x * (4095 / 255)).astype(np.uint16), (0, 4095)),
        ("tiff", lambda x: np.rint(x * (1023 / 255)).astype(np.uint16), (0, 1023)),
        ("png", lambda x: x.astype(np.uint16), (0, 255)),
        ("tiff", lambda x: x.astype(np.int32) * 4 - 1000, (-1000, 20)),
        ("tiff", lambda x: np.float32(x / 127.5 - 1), (-1, 1)),
        ("tiff", lambda x: np.float32(x / 255), None),
        ("tiff", lambda x: np.float32(np.where(x == 255, 254.9, x)), (0, 255)),
    ],
)
def test_deep_files_share_one_range(suffix, store, expected, tmp_path, pixels):
    grey = pixels[:3, :, :, :1].copy()
    grey[1] //= 8
    grey[2, 0, :2, 0] = 0, 255
    put(tmp_path / "0/a.png", grey[0, :, :, 0])
    paths = [tmp_path / f"{index}/a.{suffix}" for index in (1, 2)]
    for path, image in zip(paths, grey[1:], strict=True):
        put(path, store(image[..., 0]))
    dataset = load(tmp_path)
    assert dataset.pixel_range == expected
    np.testing.assert_array_equal(dataset.train.images, grey)
    np.testing.assert_array_equal(read_images(paths[:1], shape=(6, 5, 1), pixel_range=expected), grey[1:2])


def test_signed_bytes(tmp_path, pixels):
    grey = pixels[:2, :, :, :1].copy()
    grey[1, 0, :2, 0] = 0, 255
    for index, image in enumerate(grey):
        put(tmp_path / f"{index}/a.tiff", image[..., 0] ^ 128, tiffinfo={ExifTags.Base.SampleFormat: 2})
    np.testing.assert_array_equal(load(tmp_path).train.images, grey)


def put_deep_colour(path, values, **chunks):
    """Pillow cannot write these."""
    header = struct.pack(">2I5B", values.shape[1], len(values), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for name, content in {"IHDR": header, **chunks, "IDAT": rows, "IEND": b""}.items():
            PngImagePlugin.putchunk(file, name.encode(), content)


def test_sixteen_bits_of_colour(tmp_path, refused):
    values = np.array([[[0x1234] * 3, [0x3434] * 3]])
    for name in "ab":
        put_deep_colour(tmp_path / name / "a.png", values, tRNS=b"\x12\x34" * 3)
    assert load(tmp_path).train.images[0].ravel().tolist() == [255, 0x34]
    for name in "ab":
        put_deep_colour(tmp_path / name / "a.png", values // 4)
    refused("high bytes", load, tmp_path)
