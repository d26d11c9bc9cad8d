"""Runs in awkward places."""

import errno
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image

from mpjax import data
from mpjax._runs import checkpoints, locks
from mpjax._runs.folder import RunFolder
from mpjax.errors import InputError
from mpjax.training import Config, train
from tests import tiny

ARRAYS = {"weights": np.arange(50_000.0)}


def save(run, *epochs):
    run.mkdir(exist_ok=True)
    with checkpoints.saving(run, 0) as write:
        for epoch in epochs:
            write(epoch, ARRAYS)


@pytest.mark.parametrize("name", ["Work [2026]", "a*b? {é}#%20"])
def test_a_checkpoint_survives_any_printable_path_and_a_move(tmp_path, name):
    save(tmp_path / name, 1, 2)
    for moved in ("plain", "[moved]"):
        shutil.copytree(tmp_path / name, tmp_path / moved)
        assert checkpoints.epochs(tmp_path / moved) == [2]
        np.testing.assert_array_equal(checkpoints.read(tmp_path / moved).arrays["weights"], ARRAYS["weights"])


def test_copies_made_by_hand_are_kept(tmp_path):
    save(tmp_path, 1)
    for name in ("1-keep", "1.bak", "01"):
        shutil.copytree(tmp_path / "checkpoint" / "1", tmp_path / "checkpoint" / name)
    save(tmp_path, 2, 3)
    assert {path.name for path in (tmp_path / "checkpoint").iterdir()} == {"1-keep", "1.bak", "01", "3"}


@pytest.mark.parametrize("name", ["back\\slash", "latin\udce9"])
def test_a_path_that_orbax_would_misread_is_refused(settings, tmp_path, name):
    with pytest.raises(InputError, match="path cannot hold"):
        train(Config(**settings), tmp_path / name, verbose=False)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("out", ["s3://bucket/run", Path("gs://bucket/run")])
def test_an_address_is_refused(out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="is an address"):
        train(Config(), out)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_without_locks_a_killed_job_leaves_nothing_in_the_way(code, tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(code, "no locks")))
    (tmp_path / ".lock").write_text("1\nanother-host\n")
    with locks.locked(tmp_path) as held:
        assert not held
    assert not RunFolder(tmp_path).holds_run()


def test_a_checkpoint_that_is_replaced_while_it_is_read(tmp_path, monkeypatch):
    save(tmp_path, 1)
    restore = ocp.Checkpointer.restore

    def too_late(self, path):
        if (first := tmp_path / "checkpoint" / "1").exists():
            shutil.move(first, first.with_name("2"))
        return restore(self, path)

    monkeypatch.setattr(ocp.Checkpointer, "restore", too_late)
    assert checkpoints.read(tmp_path).epoch == 2


@pytest.mark.parametrize("out", ["first", "runs/first", "high/runs/first"])
def test_a_run_inside_its_data_is_not_read_as_data(tmp_path, out):
    for index, (image, label) in enumerate(zip(*tiny.stripes(6), strict=True)):
        (tmp_path / tiny.CLASSES[label]).mkdir(exist_ok=True)
        Image.fromarray(image[..., 0]).save(tmp_path / tiny.CLASSES[label] / f"{index}.png")
    before = data.load(tmp_path).fingerprint()
    with RunFolder(tmp_path / out).locked(data=tmp_path):
        Image.new("L", (8, 8)).save(tmp_path / out / "curves.png")
    assert data.load(tmp_path).fingerprint() == before
