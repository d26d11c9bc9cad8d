"""A comparison's folder when it is shared, read-only or without locks. No network is trained."""

import errno
from unittest.mock import Mock

import pytest

from mpjax._core import files
from mpjax._runs import locks
from mpjax.study import compare, grid
from mpjax.study.reports.gallery import Gallery
from tests.study.made_up import SMALL, MadeUp


@pytest.fixture
def verdict(tmp_path, monkeypatch, capsys):
    """Compares an α, calls `meanwhile` before the first trial, and returns what is printed."""
    monkeypatch.setattr(Gallery, "save", Mock())

    def printed(alpha, meanwhile=None, **options):
        runner = MadeUp(events=meanwhile and {0: meanwhile})
        options = {"controls": ["cross-entropy"], "confirm": 3, "metrics": ["nll"], "trials": 10} | options
        compare(grid(**SMALL, alpha=alpha), tmp_path, runner=runner, **options)
        assert not runner.events
        return capsys.readouterr().out

    return printed


def test_a_second_comparison_is_refused_before_it_changes_anything(verdict, tmp_path):
    def second():
        plan = (tmp_path / "trials/plan.json").read_bytes()
        with pytest.raises(locks.Busy):
            verdict(4)
        assert (tmp_path / "trials/plan.json").read_bytes() == plan

    assert "beats" in verdict(2, meanwhile=second)


def test_two_comparisons_at_once_each_give_their_own_verdict(verdict, tmp_path):
    seen = []
    first = verdict(2, meanwhile=lambda: seen.extend(verdict(4, shard=(index, 2)) for index in range(2)))
    assert "beats" in first and "loses" not in first
    assert "loses" in seen[1] and "beats" not in seen[1]
    assert "beats" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("code", [errno.EACCES, errno.EROFS])
def test_a_read_only_folder_gives_its_verdict(verdict, monkeypatch, code):
    last = verdict(2).splitlines()[-1]
    for owner, name in [(locks.filelock.FileLock, "acquire"), (files, "write")]:  # no mode keeps root out
        monkeypatch.setattr(owner, name, Mock(side_effect=OSError(code, "read-only")))
    again = verdict(2)
    assert again.splitlines()[-1] == last and "Wrote" not in again
    assert "beats" in again and "beats" not in verdict(2, margin=5)
    with pytest.raises(OSError, match="read-only"):
        verdict(4)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_a_comparison_needs_no_locks(verdict, monkeypatch, tmp_path, code):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(code, "no locks")))
    assert "beats" in verdict(2) and (tmp_path / "report.md").exists()
