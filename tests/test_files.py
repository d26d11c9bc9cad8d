"""Files appear whole or not at all, and a user's file is never replaced."""

import errno
import os
from unittest.mock import Mock

import pytest

from mpjax._core import files
from mpjax._runs import records
from mpjax._runs.folder import CONFIG, RunFolder
from mpjax.errors import InputError

ROWS = [["input", "prediction", "cat"], ["a.png", "cat", 1.0]]
CSV = "input,prediction,cat\na.png,cat,1.0\n"
DISK_FULL = OSError(errno.ENOSPC, "No space left on device")


def write_csv(path, rows):
    files.write_csv(path, rows, files.opens_with("input,prediction,"))


@pytest.mark.parametrize("error", [DISK_FULL, KeyboardInterrupt()], ids=["full disk", "Ctrl-C"])
def test_a_write_that_fails_leaves_what_was_there(tmp_path, monkeypatch, error):
    write_csv(tmp_path / "old.csv", ROWS)
    monkeypatch.setattr(os, "fsync", Mock(side_effect=error))
    for name in ("old.csv", "new.csv"):
        with pytest.raises(type(error), match=name if error is DISK_FULL else None):
            write_csv(tmp_path / name, [*ROWS, ["b.png", "cat", 0.5]])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.csv": CSV}


def test_what_a_kill_leaves_does_not_stop_a_run(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", Mock(side_effect=KeyboardInterrupt))
    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):
        killed.setattr("pathlib.Path.unlink", Mock())
        records.write(tmp_path / CONFIG, {})
    assert any(tmp_path.iterdir()) and not RunFolder(tmp_path).holds_run()


@pytest.mark.parametrize(
    ("before", "replaced"),
    [("input,prediction,dog\n", True), ("inp", True), ("", True), ("input,y\n", False)],
)
def test_only_its_own_file_is_replaced(tmp_path, before, replaced):
    (path := tmp_path / "a.csv").write_text(before)
    if replaced:
        write_csv(path, ROWS)
        assert path.read_text() == CSV
    else:
        with pytest.raises(InputError, match="not written by mpjax"):
            write_csv(path, ROWS)
        assert path.read_text() == before


def test_a_link_and_a_mode_are_kept(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (link := tmp_path / "link").symlink_to(target)
    files.write(link, b"new", files.in_own_folder)
    assert link.is_symlink() and target.read_bytes() == b"new" and target.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_a_folder_is_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_csv(pipe, ROWS)
        assert reader.read() == CSV
    with pytest.raises(InputError, match="not written by mpjax"):
        write_csv(tmp_path, ROWS)
