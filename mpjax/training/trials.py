"""Run trials, which take the steps that `train` takes but leave a row of scores in place of a folder."""

import functools
import gc
import math
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
from flax import serialization

from mpjax._core.text import in_one_line
from mpjax._runs import records
from mpjax._runs.records import Json
from mpjax.errors import is_out_of_memory
from mpjax.training import assembly, evaluation, transfer
from mpjax.training.config import Config
from mpjax.training.devices import sharding
from mpjax.training.job import Job
from mpjax.training.problem import Problem
from mpjax.training.stepper import Stepper
from mpjax.training.trainer import Diverged, score_splits

CHECKPOINT_SECONDS = 30
MOST_ON_A_DEVICE = 64


class Trial(NamedTuple):
    key: str
    config: Config
    problem: Problem


def side_by_side() -> bool:
    """Return whether trials go many at once. One small network fills a CPU, but not an accelerator."""
    return jax.default_backend() != "cpu"


class Runner:
    """Runs trials one after another, or else side by side, as many as fit in memory.

    Only a trial that lasts long is saved on its way, in the folder `checkpoints`.
    """

    def __init__(self, checkpoints: Path | None = None) -> None:
        self._checkpoints, self.side_by_side = checkpoints, side_by_side()
        self._network = functools.lru_cache(maxsize=8)(transfer.initial_network)
        self._problem_ids: set[int] = set()
        # How many trials of each signature go at once. It is kept, so that each signature compiles once.
        self._slots: dict[Hashable, int] = {}

    def run(self, trials: Iterable[Trial]) -> Iterator[Json]:
        """Yield each trial's row as it ends: its key, its status, a note on any failure, and its scores."""
        groups = defaultdict(list)
        for trial in trials:
            signature = (self._job(trial).signature, trial.config.epochs) if self.side_by_side else None
            groups[signature, self._read_checkpoint(trial)["steps"]].append(trial)
            self._problem_ids.add(id(trial.problem))
        for (signature, _), group in groups.items():
            yield from self._run_group(signature, group)

    def _run_group(self, signature: Hashable, waiting: list[Trial]) -> Iterator[Json]:
        """Train the trials several at a time, and halve their number until they fit in memory."""
        device_count, per_device = 1, 1
        if self.side_by_side:
            device_count = jax.device_count()
            expected = 2 * len(waiting)  # a search's later rounds have twice the trials of its first
            per_device = min(math.ceil(expected / device_count), MOST_ON_A_DEVICE)
        while waiting:
            slots = self._slots.setdefault(signature, per_device * device_count)
            trials = waiting[:slots]
            try:
                rows = self._train(trials, slots)
            except Exception as error:
                # Among several processes, the others would wait for ever for one that went on.
                if not is_out_of_memory(error) or jax.process_count() > 1:
                    raise
                rows = [_row(trial, "out of memory", in_one_line(error)) for trial in trials]
            if rows[0]["status"] == "out of memory":
                gc.collect()  # only here has the exception let go of the arrays
                if slots > device_count:
                    self._slots[signature] = slots // device_count // 2 * device_count
                    continue
            yield from rows
            waiting = waiting[slots:]

    def _train(self, trials: list[Trial], slots: int) -> list[Json]:
        """Train the trials together, and return their rows. Spare slots repeat the last trial."""
        jobs = [self._job(trial) for trial in trials]
        problems = len(self._problem_ids)
        stepper = Stepper(_padded(jobs, slots), side_by_side=self.side_by_side, problems=problems)
        self._resume(stepper, trials)
        total_steps, saved_at = trials[0].config.epochs * jobs[0].steps_per_epoch, time.monotonic()
        while stepper.steps_done < total_steps and not stepper.has_diverged:
            stepper.advance()
            if sharding.in_any_process(time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                self._save(stepper, trials)
                saved_at = time.monotonic()
        rows = []
        for trial, job, progress in zip(trials, jobs, stepper.results(), strict=False):
            try:
                scored = score_splits(job, progress, trial.problem.held_out)
                rows.append(_row(trial, "finished") | evaluation.score_columns(scored, trial.config.alpha))
            except Diverged as error:
                rows.append(_row(trial, "diverged", str(error)))
        return rows

    def _job(self, trial: Trial) -> Job:
        network = self._network(assembly.network_settings(trial.config), trial.problem)
        return assembly.build_job(trial.config, trial.problem, network)

    def _save(self, stepper: Stepper, trials: list[Trial]) -> None:
        results = jax.device_get(stepper.results())  # every process must take part in this
        if self._checkpoints and sharding.is_leader():
            for trial, progress in zip(trials, results, strict=False):
                saved = {"steps": stepper.steps_done, "leaves": jax.tree.leaves(progress)}
                path = checkpoint(self._checkpoints, trial.key)
                records.replace(path, serialization.msgpack_serialize(saved))

    def _read_checkpoint(self, trial: Trial) -> Json:
        def read() -> Json:
            if self._checkpoints is None or not checkpoint(self._checkpoints, trial.key).exists():
                return {"steps": 0}
            return serialization.msgpack_restore(checkpoint(self._checkpoints, trial.key).read_bytes())

        return sharding.from_leader(read)

    def _resume(self, stepper: Stepper, trials: list[Trial]) -> None:
        """Restore the trials. `run` has grouped them by the step at which they were saved."""
        saved = [self._read_checkpoint(trial) for trial in trials]
        if all(each["steps"] for each in saved):
            fresh = stepper.results()
            starts = [jax.tree.unflatten(jax.tree.structure(fresh[0]), each["leaves"]) for each in saved]
            stepper.restore(_padded(starts, len(fresh)), saved[0]["steps"])


def checkpoint(folder: Path, key: str) -> Path:
    """Return the path of a trial's checkpoint. Whoever stores the trial's row deletes it."""
    return folder / f"{key}.msgpack"


def _padded(items: list, length: int) -> list:
    return items + [items[-1]] * (length - len(items))


def _row(trial: Trial, status: str, note: str = "") -> Json:
    return {"trial": trial.key, "status": status, "note": note}
