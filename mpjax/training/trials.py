"""Run trials, which take the steps that `train` takes but leave a row of scores in place of a folder."""

import functools
import gc
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax

from mpjax._core import processes
from mpjax._core.text import in_one_line
from mpjax._runs.recipe import Recipe
from mpjax._runs.records import Json
from mpjax.errors import is_from_users_code
from mpjax.training import assembly, evaluation, loop, transfer
from mpjax.training.folders import Placement
from mpjax.training.problem import Problem
from mpjax.training.run import train_in_folder
from mpjax.training.scoring import Diverged, score_splits
from mpjax.training.state import State
from mpjax.training.task import Task

MOST_ON_A_DEVICE = 64


class Trial(NamedTuple):
    key: str
    recipe: Recipe
    problem: Problem
    snapshot: Path  # where it is saved on its way, if it lasts long. Whoever stores its row deletes that.
    is_listed: bool = True  # If the search made up its options, the user's function may refuse them.


def side_by_side() -> bool:
    """Return whether trials go many at once. One small network fills a CPU, but not an accelerator."""
    return jax.default_backend() != "cpu"


class Runner:
    """Runs trials one after another, or else side by side, as many as fit in memory."""

    def __init__(self) -> None:
        self._network = functools.lru_cache(maxsize=8)(_initial_network)
        self._fingerprints: set[str] = set()
        # How many trials of each signature go at once. It is kept, so that each signature compiles once.
        self._slots: dict[Hashable, int] = {}

    def run(self, trials: Iterable[Trial]) -> Iterator[Json]:
        """Yield each trial's outcome: its key, its status, a note on any failure, and its `trial_scores`."""
        groups = defaultdict(list)
        for trial in trials:
            if refusal := self._refusal(trial):
                yield _outcome(trial, "diverged", refusal)
                continue
            groups[self._signature_and_step(trial) if side_by_side() else (None, 0)].append(trial)
            self._fingerprints.add(trial.recipe.fingerprint)
        for (signature, _), group in groups.items():
            yield from self._run_group(signature, group)

    def keep(self, winner: Placement) -> None:
        """Train a trial again as an ordinary run, for its curves and its weights."""
        train_in_folder(winner, verbose=False, saves_every_epoch=False)

    def _refusal(self, trial: Trial) -> str:
        try:
            if not trial.is_listed:
                self._task(trial)
        except Exception as error:
            if is_from_users_code(error):
                return f"the objective raised {error!r}"
            if not processes.can_go_on_after(error):
                raise
        return ""

    def _signature_and_step(self, trial: Trial) -> tuple[Hashable, int]:
        """Trials go together only from one step."""
        task = self._task(trial)
        is_saved = processes.from_leader(trial.snapshot.exists)
        return task.signature, int(_start(trial, task).step) if is_saved else 0

    def _run_group(self, signature: Hashable, waiting: list[Trial]) -> Iterator[Json]:
        """Train the trials several at a time, and halve their number until they fit in memory."""
        device_count, per_device = 1, 1
        if side_by_side():
            device_count = jax.device_count()
            expected = 2 * len(waiting)  # a search's later rounds have twice the trials of its first
            per_device = min(math.ceil(expected / device_count), MOST_ON_A_DEVICE)
        while waiting:
            slots = self._slots.setdefault(signature, per_device * device_count)
            trials = waiting[:slots]
            try:
                outcomes = self._train(trials, slots)
            except Exception as error:
                if not processes.can_go_on_after(error):
                    raise
                outcomes = [_outcome(trial, "out of memory", in_one_line(error)) for trial in trials]
            if outcomes[0]["status"] == "out of memory":
                gc.collect()  # only here has the exception let go of the arrays
                if slots > device_count:
                    self._slots[signature] = slots // device_count // 2 * device_count
                    continue
            yield from outcomes
            waiting = waiting[slots:]

    def _train(self, trials: list[Trial], slots: int) -> list[Json]:
        """Train the trials together, and return their outcomes. Spare slots repeat the last trial."""
        tasks = [self._task(trial) for trial in trials]
        states = list(map(_start, trials, tasks))
        room = len(self._fingerprints) if side_by_side() else None
        snapshots = [trial.snapshot for trial in trials]
        pauses = list(loop.loop(_padded(tasks, slots), _padded(states, slots), snapshots, room=room))
        return list(map(_scored, trials, tasks, pauses[-1].states() if pauses else states))

    def _task(self, trial: Trial) -> Task:
        network = self._network(assembly.network_of(trial.recipe), trial.problem)
        return assembly.build_task(trial.recipe, trial.problem, network)


def _initial_network(recipe: Recipe, problem: Problem) -> Task:
    return assembly.build_network(recipe, problem, transfer.initial_weights(recipe, problem))


def _start(trial: Trial, task: Task) -> State:
    return loop.read_snapshot(trial.snapshot, loop.initial_state(task))


def _scored(trial: Trial, task: Task, state: State) -> Json:
    try:
        scored = score_splits(task, state, trial.problem.held_out)
    except Diverged as error:
        return _outcome(trial, "diverged", str(error))
    return _outcome(trial, "finished") | evaluation.trial_scores(
        scored, trial.recipe.alpha, trial.problem.label_noise
    )


def _padded(items: list, length: int) -> list:
    return items + [items[-1]] * (length - len(items))


def _outcome(trial: Trial, status: str, note: str = "") -> Json:
    return {"trial": trial.key, "status": status, "note": note}
