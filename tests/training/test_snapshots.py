"""A run or a trial that is killed within a long epoch goes on from its snapshot."""

import contextlib
import math
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from mpjax import data
from mpjax._runs import checkpoints, records
from mpjax.training import loop, state, train, trials
from mpjax.training.trials import Runner
from tests import tiny
from tests.training import small
from tests.training.test_trials import as_trials, assert_same_rows

pytestmark = pytest.mark.slow

# An epoch has 300 steps, which are too many for one call of the compiled program, so it pauses after 150.
DATA = data.from_arrays(*tiny.stripes(400), *tiny.stripes(30, seed=1))
LONG = {"batch_size": 1, "epochs": 2, "learning_rate": 0.003, "dropout": 0.1, "dtype": "bfloat16"}
CONFIG = small.config(**LONG)


@contextlib.contextmanager
def snapshots(killed_after=None):
    """Save at every pause, and list the files' names as they are written."""
    replace, written = records.replace, []

    def write(path, content):
        replace(path, content)
        if path.suffix == ".msgpack":
            written.append(path.stem)
            if len(written) == killed_after:
                raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "SNAPSHOT_SECONDS", -1)
        patch.setattr(loop, "_SAVING_SHARE", math.inf)
        patch.setattr(records, "replace", write)
        with pytest.raises(KeyboardInterrupt) if killed_after else contextlib.nullcontext():
            yield written


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(CONFIG, tmp_path_factory.mktemp("unbroken"), dataset=DATA, verbose=False)


def assert_ends_alike(folder, unbroken):
    tiny.assert_repeats(train(CONFIG, folder, dataset=DATA).summary, unbroken.summary)
    tiny.assert_repeats(tiny.curves(folder), tiny.curves(unbroken.path))
    tiny.assert_repeats(checkpoints.read(folder).arrays, checkpoints.read(unbroken.path).arrays)
    assert not list(folder.glob("*.msgpack"))


@pytest.mark.parametrize(
    ("count", "place"), [(1, "at step 150 of epoch 1"), (2, "after epoch 1"), (3, "at step 150 of epoch 2")]
)
def test_a_run_killed_within_an_epoch_ends_as_an_unbroken_one(unbroken, tmp_path, capsys, count, place):
    with snapshots(killed_after=count):
        train(CONFIG, tmp_path, dataset=DATA, verbose=False)
    assert_ends_alike(tmp_path, unbroken)
    assert f"Resuming {place}." in capsys.readouterr().out


@pytest.mark.parametrize("kept", [0, 500])
def test_a_damaged_snapshot_gives_way_to_the_checkpoint(unbroken, tmp_path, capsys, kept):
    with snapshots(killed_after=3):
        train(CONFIG, tmp_path, dataset=DATA, verbose=False)
    (path,) = tmp_path.glob("*.msgpack")
    path.write_bytes(path.read_bytes()[:kept])
    assert_ends_alike(tmp_path, unbroken)
    assert "Resuming after epoch 1." in capsys.readouterr().out


@pytest.mark.parametrize("together", [False, True])
def test_a_trial_killed_within_an_epoch_resumes_beside_one_that_never_began(tmp_path, monkeypatch, together):
    monkeypatch.setattr(trials, "side_by_side", lambda: together)
    killed, new = as_trials([LONG, LONG], tmp_path, DATA)
    with snapshots(killed_after=1):
        list(Runner().run([killed]))
    with snapshots() as written:
        resumed, whole = Runner().run([killed, new])
    saves = 2 if together else 3  # side by side, a call may pass an epoch's end
    assert written == [killed.key] * (saves - 1) + [new.key] * saves
    assert_same_rows([resumed], [whole | {"trial": killed.key}], 1e-4)
    assert whole["status"] == "finished"


def test_a_state_that_is_slow_to_write_is_saved_seldom(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(records, "replace", lambda *_: clock.insert(0, clock[0] + 10))
    saver = loop._Saver([tmp_path], 0)
    saver.save([np.zeros(1)], side_by_side=False)
    for now, is_due in [(199, False), (201, True)]:
        clock[0] = now
        assert saver.is_due(1) == is_due


def test_an_epoch_of_a_prime_number_of_steps_takes_few_calls_and_the_same_steps(monkeypatch):
    task = small.task(DATA, **LONG | {"train_size": 263})
    pauses = list(loop.loop([task], loop.initial_state(task)))
    assert [pause.step for pause in pauses] == [256, 263, 519, 526]
    monkeypatch.setattr(loop, "_steps_in_a_call", lambda span, most: span)
    *_, in_whole_epochs = loop.loop([task], loop.initial_state(task))
    tiny.assert_repeats(state.to_arrays(pauses[-1].state()), state.to_arrays(in_whole_epochs.state()))


def test_a_saved_trial_takes_no_other_to_its_step(tmp_path, monkeypatch):
    """Five trials are saved and then run out of memory, so the fifth shares a launch with the sixth."""

    def cramped(tasks, *others):
        if len(tasks) > 2:
            raise MemoryError
        return score_slots(tasks, *others)

    made, score_slots = as_trials([LONG] * 6, tmp_path, DATA), trials.score_slots
    (alone,) = Runner().run(made[:1])
    monkeypatch.setattr(trials, "side_by_side", lambda: True)
    monkeypatch.setattr(trials, "MOST_ON_A_DEVICE", 5)
    monkeypatch.setattr(trials, "score_slots", cramped)
    with snapshots():
        assert_same_rows(Runner().run(made), [alone | {"trial": trial.key} for trial in made], 1e-3)


def test_a_trial_that_was_saved_at_its_last_step_is_only_scored(tmp_path):
    (trial,), task = as_trials([LONG], tmp_path, DATA), small.task(DATA, **LONG)
    (unsaved,), (*_, last) = Runner().run([trial]), loop.loop([task], loop.initial_state(task))
    loop._Saver([trial.snapshot], 0).save(jax.tree.leaves(last.state()), side_by_side=False)
    assert_same_rows(Runner().run([trial]), [unsaved], 1e-6)
