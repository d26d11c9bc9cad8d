import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits

from mpjax.data import NAMES, load


def test_digits_are_scikit_learns_on_the_scale_of_bytes():
    dataset, digits = load("digits"), load_digits()
    assert (dataset.train.images.dtype, dataset.test, dataset.mirrorable) == (np.uint8, None, False)
    np.testing.assert_allclose(dataset.train.images[..., 0], digits.images * 255 / 16, atol=0.5)
    np.testing.assert_array_equal(np.array(dataset.class_names, int)[dataset.train.labels], digits.target)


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


WITHOUT_A_DOWNLOADER = """
import hashlib, pathlib, sys
sys.modules.update(pooch=None, requests=None, urllib3=None)
from mpjax.data import load
from mpjax.data.formats import named

files = pathlib.Path("mnist").iterdir()
checksums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
named.REMOTES["mnist"] = named.Remote(("unused://",), checksums)
print([len(load(source).train.labels) for source in ("digits", "./mnist", "mnist")])
load("cifar10")
"""


@pytest.mark.slow
def test_only_a_download_needs_the_downloader(tmp_path, write_idx, monkeypatch):
    write_idx(tmp_path / "mnist")
    monkeypatch.setenv("MPJAX_DATA_DIR", str(tmp_path))
    result = subprocess.run(
        [sys.executable, "-c", WITHOUT_A_DOWNLOADER], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == "[1797, 12, 12]\n"
    error = result.stderr.splitlines()[-1]
    assert "pooch" in error and str(tmp_path / "cifar10/cifar-10-python.tar.gz") in error
