"""A comparison's folder when it is shared, read-only or without locks. No network is trained."""

import errno
from unittest.mock import Mock

import pytest

from mpjax import data
from mpjax._core import files
from mpjax._runs import locks
from mpjax.study import compare, comparisons, plans, reports
from mpjax.training import Config
from tests import tiny
from tests.study.synthetic import outcome


@pytest.fixture
def meanwhile(monkeypatch):
    """Functions to call when the next trial starts. α = 2 is better than α = 1, and α = 4 worse."""
    calls = []

    def run(_, trials):
        for key, config, _ in trials:
            while calls:
                calls.pop()()
            trial = {"method": config.alpha, "learning_rate": config.learning_rate, "replicate": config.seed}
            yield {"trial": key} | outcome(trial, {1: 0.4, 2: 0.2, 4: 0.6})

    monkeypatch.setattr(comparisons.Runner, "run", run)
    monkeypatch.setattr(comparisons.run, "train_in_folder", Mock())
    monkeypatch.setattr(reports.Gallery, "save", Mock())
    return calls


@pytest.fixture
def verdict(meanwhile, tmp_path, capsys):
    dataset = data.from_arrays(*tiny.stripes(90))

    def printed(alpha, **options):
        options = {"controls": ["cross-entropy"], "confirm": 3, "metrics": ["nll"], "trials": 10} | options
        compare([Config(alpha=alpha)], tmp_path, dataset=dataset, **options)
        return capsys.readouterr().out

    return printed


def test_a_second_comparison_is_refused_before_it_changes_anything(verdict, meanwhile, tmp_path):
    def second():
        plan = plans.read(tmp_path)
        with pytest.raises(locks.Busy):
            verdict(4)
        assert plans.read(tmp_path) == plan

    meanwhile.append(second)
    assert "beats" in verdict(2) and not meanwhile


def test_two_comparisons_at_once_each_give_their_own_verdict(verdict, meanwhile, tmp_path):
    seen = []
    meanwhile.append(lambda: seen.extend(verdict(4, shard=(index, 2)) for index in range(2)))
    first = verdict(2)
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


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: Failed to allocate")])
def test_a_winner_that_runs_out_of_memory_when_retrained_does_not_stop_the_verdict(verdict, tmp_path, error):
    comparisons.run.train_in_folder.side_effect = error
    assert "beats" in verdict(2) and "beats" in (tmp_path / "verdicts.csv").read_text()
    assert comparisons.run.train_in_folder.call_count == 2
