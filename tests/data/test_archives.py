import shutil
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from mpjax.data import limits, load
from mpjax.data.dataset import Request
from mpjax.data.sources import read_inputs, read_split


@pytest.fixture(autouse=True)
def nothing_is_left_behind(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert not list(scratch.iterdir())


@pytest.fixture
def root(tmp_path, pixels):
    for index, folder in enumerate(("train/ant", "train/élan", "test/élan")):
        (tmp_path / "set" / folder).mkdir(parents=True)
        Image.fromarray(pixels[index]).save(tmp_path / "set" / folder / "a.png")
    return tmp_path / "set"


@pytest.mark.parametrize("wrapper", [".", "set"])
@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_is_read_as_its_folder(form, wrapper, root, pixels, refused):
    def pack():
        return shutil.make_archive(root, form, root if wrapper == "." else root.parent, wrapper)

    (root / "test/élan/notes.md").touch()
    dataset, inside = load(path := pack()), path + ("" if wrapper == "." else "/set")
    assert dataset.fingerprint() == load(root).fingerprint()
    assert f"{inside}/test/élan/notes.md" in dataset.notes[0]
    part, _ = read_split(path, Request(shape=(6, 5, 3), class_names=dataset.class_names))
    np.testing.assert_array_equal(part.inputs, pixels[2:3])
    assert read_inputs([path], Request(shape=(6, 5, 3), test_only=True))[0] == [f"{inside}/test/élan/a.png"]
    (root / "train/ant/a.png").write_text("damaged")
    refused(f"{inside}/train/ant/a.png: damaged", load, pack())


def test_backslashes(root, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for file in root.rglob("*.png"):
            archive.writestr("\\".join(file.relative_to(root).parts), file.read_bytes())
    assert load(tmp_path / "a.zip").fingerprint() == load(root).fingerprint()


def test_other_formats(tmp_path, write_idx, refused):
    path = shutil.make_archive(tmp_path / "idx", "tar", write_idx(tmp_path / "idx"))
    assert load(path).fingerprint() == load(tmp_path / "idx").fingerprint()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "a,label\n1,x\n2,y\n")
    assert load(tmp_path / "a.zip").class_names == ("x", "y")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.write(tmp_path / "a.zip", "a.zip")
    refused("b.zip/a.zip: is an archive within", load, tmp_path / "b.zip")
    (tmp_path / "b.zip").write_text("damaged")
    refused("b.zip: cannot be read", load, tmp_path / "b.zip")


@pytest.mark.parametrize("name", ["../../escaped.png", "{}/escaped.png"])
def test_nothing_is_written_outside(name, tmp_path, refused):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped, tarfile.open(tmp_path / "a.tar", "w") as tar:
        zipped.writestr(name.format(tmp_path), "")
        tar.addfile(tarfile.TarInfo(name.format(tmp_path)))
    for file in ("a.zip", "a.tar"):
        refused("outside its folder", load, tmp_path / file)
    assert not (tmp_path / "escaped.png").exists()


def test_links_are_refused(root, refused):
    (root / "train/ant/b.png").symlink_to("a.png")
    refused("is a link", load, shutil.make_archive(root, "tar", root))


@pytest.mark.parametrize("form", ["zip", "tar"])
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ARCHIVE_FILES", "MAX_ARCHIVE_DEPTH"])
def test_limits_come_before_unpacking(form, limit, root, refused, monkeypatch):
    path = shutil.make_archive(root, form, root)
    monkeypatch.setattr(limits, limit, 2)
    for kind in (zipfile.ZipFile, tarfile.TarFile):
        monkeypatch.delattr(kind, "extractall")
    refused("over the limit", load, path)


def test_a_zip_with_names_in_the_old_code_page(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("K_se/train.csv", "a,label\n1,u\n2,v\n")
    path.write_bytes(path.read_bytes().replace(b"K_se", "Käse".encode("cp437")))
    assert load(path).class_names == ("u", "v")


def test_a_python_without_tar_filters_is_named(tmp_path, monkeypatch, refused):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))
    monkeypatch.delattr(tarfile, "data_filter")
    refused("Python 3.11.4", load, tmp_path / "a.tar")
