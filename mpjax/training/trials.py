"""Trials: runs that leave a row of scores, and no folder. They take the steps that `train` takes."""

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
from mpjax.training import assembly, devices, evaluation, transfer
from mpjax.training.config import Config
from mpjax.training.network import Network
from mpjax.training.problem import Problem
from mpjax.training.stepper import Job, Stepper
from mpjax.training.trainer import Diverged, checked_scores

CHECKPOINT_SECONDS = 30
MOST_ON_A_DEVICE = 64


class Trial(NamedTuple):
    key: str
    config: Config
    problem: Problem


def side_by_side() -> bool:
    """Whether trials go many at once. One small network leaves an accelerator idle, but keeps a CPU busy."""
    return jax.default_backend() != "cpu"


class Runner:
    """Runs trials one after another, or else side by side, as many as fit in memory.

    Only a trial that lasts long is saved on its way, in the folder `checkpoints`.
    """

    def __init__(self, checkpoints: Path | None = None) -> None:
        self._checkpoints, self.side_by_side = checkpoints, side_by_side()
        self._network = functools.lru_cache(maxsize=8)(_network)
        self._problems: set[int] = set()
        self._widths: dict[Hashable, int] = {}  # by form; it stays the same, so that each form compiles once

    def run(self, trials: Iterable[Trial]) -> Iterator[Json]:
        """Yield each trial's row as it ends: its key, its status, a note on any failure, and its scores."""
        groups = defaultdict(list)
        for trial in trials:
            form = (self._job(trial).form, trial.config.epochs) if self.side_by_side else None
            groups[form, self._saved(trial)["steps"]].append(trial)
            self._problems.add(id(trial.problem))
        for (form, _), waiting in groups.items():
            yield from self._in_batches(form, waiting)

    def _in_batches(self, form: Hashable, waiting: list[Trial]) -> Iterator[Json]:
        lanes, each = 1, 1
        if self.side_by_side:  # a search's later waves are twice its first
            lanes = jax.device_count()
            each = min(math.ceil(2 * len(waiting) / lanes), MOST_ON_A_DEVICE)
        while waiting:
            width = self._widths.setdefault(form, each * lanes)
            batch = waiting[:width]
            try:
                rows = self._train(batch, width)
            except Exception as error:
                # Among several processes, the others would wait for ever for one that went on.
                if not is_out_of_memory(error) or jax.process_count() > 1:
                    raise
                rows = [_row(trial, "out of memory", in_one_line(error)) for trial in batch]
            if rows[0]["status"] == "out of memory":
                gc.collect()
                if width > lanes:
                    self._widths[form] = width // lanes // 2 * lanes
                    continue
            yield from rows
            waiting = waiting[width:]

    def _train(self, batch: list[Trial], width: int) -> list[Json]:
        jobs = [self._job(trial) for trial in batch]
        filled = jobs + jobs[-1:] * (width - len(jobs))
        stepper = Stepper(filled, side_by_side=self.side_by_side, problems=len(self._problems))
        self._resume(stepper, batch)
        steps, saved_at = batch[0].config.epochs * jobs[0].steps_per_epoch, time.monotonic()
        while stepper.steps_done < steps and not stepper.has_diverged:
            stepper.advance()
            if devices.in_any(time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                self._save(stepper, batch)
                saved_at = time.monotonic()
        rows = []
        for trial, job, (state, tally) in zip(batch, jobs, stepper.results(), strict=False):
            try:
                scored = checked_scores(job, state, tally, trial.problem.held_out)
                rows.append(_row(trial, "finished") | evaluation.score_columns(scored, trial.config.alpha))
            except Diverged as error:
                rows.append(_row(trial, "diverged", str(error)))
        return rows

    def _job(self, trial: Trial) -> Job:
        network = self._network(assembly.network_settings(trial.config), trial.problem)
        return assembly.build_job(trial.config, trial.problem, network)

    def _save(self, stepper: Stepper, batch: list[Trial]) -> None:
        results = jax.device_get(stepper.results())
        if self._checkpoints and devices.is_leader():
            for trial, result in zip(batch, results, strict=False):
                saved = {"steps": stepper.steps_done, "leaves": jax.tree.leaves(result)}
                records.replace(
                    checkpoint(self._checkpoints, trial.key), serialization.msgpack_serialize(saved)
                )

    def _saved(self, trial: Trial) -> Json:
        def read() -> Json:
            if self._checkpoints is not None:
                path = checkpoint(self._checkpoints, trial.key)
                if path.exists():
                    return serialization.msgpack_restore(path.read_bytes())
            return {"steps": 0}

        return devices.from_leader(read)

    def _resume(self, stepper: Stepper, batch: list[Trial]) -> None:
        """A batch's trials were all saved at one step, or none was."""
        saved = [self._saved(trial) for trial in batch]
        if all(each["steps"] for each in saved):
            fresh = stepper.results()
            saved += saved[-1:] * (len(fresh) - len(saved))
            results = [jax.tree.unflatten(jax.tree.structure(fresh[0]), each["leaves"]) for each in saved]
            states, tallies = zip(*results, strict=True)
            stepper.restore(list(states), saved[0]["steps"], list(tallies))


def checkpoint(folder: Path, key: str) -> Path:
    """Whoever has stored the trial's row deletes this."""
    return folder / f"{key}.msgpack"


def _network(config: Config, problem: Problem) -> Network:
    weights, _ = devices.from_leader(lambda: transfer.weights(config, problem))
    return assembly.build_network(config, problem, weights)


def _row(trial: Trial, status: str, note: str = "") -> Json:
    return {"trial": trial.key, "status": status, "note": note}
