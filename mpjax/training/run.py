"""Train a run in a folder: start or resume it, and take it to its end."""

import contextlib
import os
import platform
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from mpjax import data
from mpjax._core import processes
from mpjax._core.text import in_one_line
from mpjax._runs.folder import CONFIG, SNAPSHOT, RunFolder
from mpjax._runs.records import Json
from mpjax.errors import InputError
from mpjax.training import assembly, evaluation, folders, loop, narration, scoring, state, transfer
from mpjax.training.config import Config
from mpjax.training.devices import sharding
from mpjax.training.folders import Placement
from mpjax.training.loop import Metrics
from mpjax.training.narration import Log
from mpjax.training.problem import Problems
from mpjax.training.saved import Run, open_run
from mpjax.training.scoring import Diverged
from mpjax.training.task import Task

Callback = Callable[[Any, Metrics], object]

_LIBRARIES = ("mpjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_ACTIVATION_EXAMPLES = 64  # of the training split, on which activations are measured


def train(
    config: Config,
    out: str | os.PathLike | None = None,
    *,
    dataset: data.Dataset | None = None,
    verbose: bool = True,
    callback: Callback | None = None,
) -> Run:
    """Train as `mpjax train` does: resume what `out` holds of this run, or load it if it has finished.

    Args:
        config: the settings.
        out: the run folder; by default one under `runs/` that is named after the settings and the data.
        dataset: data in memory, such as that of `mpjax.data.from_arrays`, in place of `config.data`.
        verbose: print progress.
        callback: `callback(model, metrics)`, in the first process, after each epoch that this call trains.
            `metrics` is the epoch's line of `metrics.jsonl`. Changes to the model are not trained on.

    Raises:
        InputError: the data, a setting or the folder cannot be used.
        Diverged: the loss turned NaN or infinite. The folder keeps the last good checkpoint.
    """
    run = folders.place(folders.named_for(dataset, config), out, Problems(dataset))
    train_in_folder(run, verbose, callback)
    return open_run(run.folder, run.recipe)


def train_in_folder(
    run: Placement, verbose: bool, callback: Callback | None = None, *, saves_every_epoch: bool = True
) -> None:
    """Train without opening the run afterwards."""
    recipe, problem, folder = run
    log = narration.logger(verbose)
    _check_processes_agree(run)
    log(narration.introduction(run))
    if folder.summary():  # its folder may be read-only, so it is not locked
        log("This run has already finished.")
    else:
        try:
            # The task comes first, so that bad input leaves no folder. A saved run needs no --init-from.
            weights = None if folder.saved_epochs() else transfer.initial_weights(recipe, problem, log)
            task = assembly.build_task(recipe, problem, assembly.build_network(recipe, problem, weights))
            with _claimed(run, log):
                if not folder.summary():  # another process may have finished it meanwhile
                    _train_to_end(task, run, verbose, callback, saves_every_epoch)
        except Exception as error:
            if processes.can_go_on_after(error):
                with _claimed(run, log):
                    folder.end("out of memory", {"cause": in_one_line(error)})
            raise
    log(narration.conclusion(run))


def _check_processes_agree(run: Placement) -> None:
    processes.require_same("the data or the settings", run.recipe.key)
    is_begun_somewhere = processes.in_any_process((run.folder.path / CONFIG).exists())
    if run.folder.holds_run():
        folders.refuse_another_run(run.folder, run.recipe)
    elif is_begun_somewhere:  # process 0 need not be on the host that it was on last time
        raise InputError(
            f"{run.folder.path}: holds a run on another host, but not on that of process 0; "
            "move it to a file system that all the hosts share"
        )


@contextlib.contextmanager
def _claimed(run: Placement, log: Log) -> Iterator[None]:
    """Lock the folder, and begin the run there unless it has been begun."""
    recipe, problem, folder = run
    with folder.locked(None if recipe.data in data.NAMES else Path(recipe.data)) as is_locked:
        if not is_locked:
            log(f"Note: this file system has no locks; let no other job train in {folder.path}")
        if folder.holds_run():
            folders.refuse_another_run(folder, recipe)
        else:
            folder.begin(_description(run), problem.hashes(), problem.inherited)
        yield


def _description(run: Placement) -> Json:
    """Return the content of `config.json`."""
    return {
        "digest": run.recipe.key,
        "settings": run.recipe.to_json(),
        "methods": run.recipe.methods,
        "origin": run.recipe.origin,
        "data": run.problem.facts,
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "device": sharding.describe(),
    }


def _resume(task: Task, folder: RunFolder, log: Log) -> tuple[state.State, int]:
    """Return the state from which to go on, and the epoch of the checkpoint that is kept."""
    start, checkpoint = loop.initial_state(task), folder.checkpoint()
    if checkpoint is not None:
        start = sharding.replicate(state.from_arrays(checkpoint.arrays, start))
        for epoch in checkpoint.damaged:
            log(f"Note: the checkpoint of epoch {epoch} is damaged")
    start = loop.read_snapshot(folder.path / SNAPSHOT, start)
    epoch, steps = divmod(int(start.step), task.steps_per_epoch)
    if epoch or steps:
        log(f"Resuming at step {steps} of epoch {epoch + 1}." if steps else f"Resuming after epoch {epoch}.")
    folder.resume(epoch)
    return start, checkpoint.epoch if checkpoint else 0


def _train_to_end(
    task: Task, run: Placement, verbose: bool, callback: Callback | None, saves_every_epoch: bool
) -> None:
    recipe, problem, folder = run
    log, is_leader = narration.logger(verbose), processes.is_leader()
    logged_splits = {
        name: _subsample(inputs, labels, recipe.curve_size)
        for name, (inputs, labels) in problem.held_out.items()
        if name != "test" or recipe.log_test
    }
    some_inputs = problem.encode(_subsample(*problem.dataset.train, _ACTIVATION_EXAMPLES)[0])
    current, saved = _resume(task, folder, log)
    epochs = loop.epochs(
        task, current, logged_splits, [folder.path / SNAPSHOT], verbose=verbose and is_leader
    )
    try:
        with folder.saving(saved) as save:
            for current, metrics in epochs:
                metrics["activation_size"] = scoring.activation_sizes(task, current.variables, some_inputs)
                folder.log(metrics)
                if saves_every_epoch or metrics["epoch"] == recipe.epochs:
                    saved = metrics["epoch"]
                    save(saved, state.to_arrays(current))
                log(narration.epoch_line(metrics, run))
                if is_leader and callback is not None:
                    state.update(task.model, current.variables)
                    callback(task.model, metrics)
        scored = scoring.score_splits(task, current, problem.held_out)
    except Diverged as error:
        folder.end("diverged", {"step": error.step, "cause": str(error)})
        kept = f"{folder.path} keeps epoch {saved}" if saved else "no epoch had finished"
        raise Diverged(f"{error}; {kept}; try a lower --learning-rate", error.step) from None
    folder.end("finished", evaluation.summarize(scored, recipe.alpha, problem.label_noise))


def _subsample(inputs: np.ndarray, labels: np.ndarray, size: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `size` of the examples, and the same ones each time."""
    if size is None or size >= len(labels):
        return inputs, labels
    chosen = np.random.default_rng(0).choice(len(labels), size, replace=False)
    return inputs[chosen], labels[chosen]
