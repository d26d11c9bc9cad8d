"""Runs in awkward places."""

import shutil

import numpy as np
import pytest
from PIL import Image

from mpjax import data
from mpjax.errors import InputError
from mpjax.training import Config, checkpoints, folders, train
from tests import tiny

ARRAYS = {"weights": np.arange(50_000.0)}


@pytest.mark.parametrize("name", ["Work [2026]", "a*b? {é}#%20"])
def test_a_checkpoint_survives_any_printable_path_and_a_move(tmp_path, name):
    store = checkpoints.Checkpoints(tmp_path / name)
    store.write(1, ARRAYS)
    store.settle()
    for moved in ("plain", "[moved]"):
        shutil.copytree(tmp_path / name, tmp_path / moved)
        np.testing.assert_array_equal(
            checkpoints.Checkpoints(tmp_path / moved).read()["weights"], ARRAYS["weights"]
        )


@pytest.mark.parametrize("name", ["back\\slash", "latin\udce9"])
def test_a_path_that_orbax_would_misread_is_refused(settings, tmp_path, name):
    with pytest.raises(InputError, match="path cannot hold"):
        train(Config(**settings), tmp_path / name, verbose=False)
    assert not any(tmp_path.iterdir())


def test_a_checkpoint_that_is_replaced_while_it_is_read(tmp_path, monkeypatch):
    writer, reader = checkpoints.Checkpoints(tmp_path), checkpoints.Checkpoints(tmp_path)
    writer.write(1, ARRAYS)
    writer.settle()
    restore = reader._checkpointer.restore

    def too_late(path):
        if path.name == "1":
            shutil.move(path, tmp_path / "2")
        return restore(path)

    monkeypatch.setattr(reader._checkpointer, "restore", too_late)
    assert reader.read().keys() == ARRAYS.keys()


@pytest.mark.parametrize("out", ["first", "runs/first", "high/runs/first"])
def test_a_run_inside_its_data_is_not_read_as_data(tmp_path, out):
    for index, (image, label) in enumerate(zip(*tiny.stripes(6), strict=True)):
        (tmp_path / tiny.CLASSES[label]).mkdir(exist_ok=True)
        Image.fromarray(image[..., 0]).save(tmp_path / tiny.CLASSES[label] / f"{index}.png")
    before = data.load(tmp_path).fingerprint()
    folders.keep_out_of_data(tmp_path / out, Config(data=tmp_path))
    (tmp_path / out).mkdir(exist_ok=True)
    Image.new("L", (8, 8)).save(tmp_path / out / "curves.png")
    assert data.load(tmp_path).fingerprint() == before
