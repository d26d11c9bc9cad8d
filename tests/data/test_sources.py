import numpy as np
import pytest

from mpjax.data import NAMES, load


def test_digits():
    dataset = load("digits", image_size=8)
    assert (dataset.train.images.shape, dataset.train.images.dtype) == ((1797, 8, 8, 1), np.uint8)
    assert (dataset.train.images.min(), dataset.train.images.max(), dataset.test) == (0, 255, None)
    assert dataset.class_names == tuple("0123456789")


@pytest.mark.parametrize("source", ["cifar-10", "", "no/such/folder"])
def test_an_unknown_source_lists_the_names(source, refused):
    refused(NAMES, load, source)


def test_a_path_is_never_taken_for_a_name(tmp_path, write_idx, monkeypatch):
    write_idx(tmp_path / "digits")
    monkeypatch.chdir(tmp_path)
    assert len(load("./digits").train.labels) == 12


def test_an_unknown_format(tmp_path, refused):
    (tmp_path / "table.sav").write_text("1,2\n")
    refused(["table.sav", "unknown format"], load, tmp_path / "table.sav")


@pytest.mark.parametrize("size", [0, -3, 2.5, 10**6])
def test_a_bad_image_size(size, refused):
    refused("--image-size", load, "digits", image_size=size)
