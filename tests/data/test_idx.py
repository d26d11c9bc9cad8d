import struct

import numpy as np
import pytest

from mpjax.data import load


@pytest.mark.parametrize("suffixes", [[""], [".gz"], ["", ".gz"]])
def test_reads_from_the_folder_a_file_or_above(suffixes, tmp_path, write_idx, pixels, labels):
    for suffix in suffixes:
        folder = write_idx(tmp_path / "MNIST/raw", suffix)
    for source in (folder, tmp_path, next(folder.iterdir())):
        dataset = load(source)
        np.testing.assert_array_equal(dataset.train.images, pixels[..., :1], strict=True)
        np.testing.assert_array_equal(dataset.test.labels, labels[:4].astype(np.int32), strict=True)
    assert load(folder, image_size=9).train.images.shape == (12, 9, 9, 1)


def test_several_data_sets_in_a_folder(tmp_path, write_idx, refused):
    write_idx(tmp_path, prefix="digits-")
    write_idx(tmp_path, prefix="letters-")
    refused("several", load, tmp_path)
    assert len(load(tmp_path / "letters-train-images-idx3-ubyte.gz").train.labels) == 12


def test_emnist_is_turned_upright(tmp_path, write_idx, pixels):
    dataset = load(write_idx(tmp_path, prefix="emnist-letters-"))
    np.testing.assert_array_equal(dataset.train.images[..., 0], pixels[..., 0].transpose(0, 2, 1))
    np.testing.assert_array_equal(dataset.test.images, dataset.train.images[:4])


def test_missing_files(tmp_path, write_idx, refused):
    (write_idx(tmp_path) / "t10k-labels-idx1-ubyte.gz").unlink()
    refused("test labels is missing", load, tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte.gz").unlink()
    assert load(tmp_path).test is None


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("damage", [lambda c: b"", lambda c: c[:7], lambda c: c[:-3], lambda c: c + b"more"])
def test_damaged_files(suffix, damage, tmp_path, write_idx, refused):
    path = write_idx(tmp_path, suffix) / f"train-images-idx3-ubyte{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    refused(path.name, load, tmp_path)


def test_limits_are_read_from_the_header(tmp_path, write_idx, refused):
    path = write_idx(tmp_path, "") / "train-images-idx3-ubyte"
    path.write_bytes(struct.pack(">4I", 0x803, 2**31, 6, 5))
    refused("over the limit", load, tmp_path)
