"""Train a run in a folder: start or resume it, and take it to its end."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mpjax import data
from mpjax._core.files import local
from mpjax._core.text import in_one_line
from mpjax._runs import checkpoints, locks, names, records
from mpjax._runs.records import Json, Record
from mpjax.data.progress import tracked
from mpjax.errors import InputError, is_out_of_memory
from mpjax.training import assembly, checks, evaluation, folders, identity, narration, state, transfer
from mpjax.training.config import Config
from mpjax.training.devices import sharding
from mpjax.training.folders import RunSpec
from mpjax.training.narration import Log
from mpjax.training.problem import load_data, write_hashes
from mpjax.training.saved import Run, open_run
from mpjax.training.trainer import Diverged, Metrics, Trainer
from mpjax.training.unused import unused_settings

Callback = Callable[[Any, Metrics], object]

_PROBE_SIZE = 64  # training examples on which activations are measured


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
    config = named_for(dataset, config)
    record = train_in_folder(config, out, dataset, verbose, callback)
    return open_run(record, dataclasses.replace(config, batch_size=record.config["settings"]["batch_size"]))


def named_for(dataset: data.Dataset | None, config: Config) -> Config:
    """Call data in memory "arrays", unless the config gives it a name."""
    if dataset is not None and config.data == Config.data:
        return dataclasses.replace(config, data="arrays")
    return config


def train_in_folder(
    config: Config,
    out: str | os.PathLike | None,
    dataset: data.Dataset | None,
    verbose: bool,
    callback: Callback | None = None,
    checkpoint_seconds: float = 0,
) -> Record:
    """Train without opening the run afterwards. Checkpoints are at least `checkpoint_seconds` apart."""
    log = narration.logger(verbose)
    run, folder, notes = _locate(config, out, dataset)
    description = identity.describe(run.config, run.problem, run.init_digest)
    record = _agreed_record(folder, run.config, description)
    for note in notes:
        log(f"Note: {note}")
    log(narration.introduction(run.config, description, folder))

    if record is not None and record.summary is not None:  # its folder may be read-only, so it is not locked
        log("This run has already finished.")
    else:
        with contextlib.ExitStack() as held_locks:
            # Cached, so that recording a lack of memory claims the folder only if that has not been done.
            claim = functools.cache(lambda: _claim(folder, run, description, held_locks, log))
            try:
                trainer = _build_trainer(run, folder, log)  # first, so that bad input leaves no folder
                record = sharding.from_leader(claim)
                if record.summary is None:  # another process may have finished it meanwhile
                    _resume(trainer, record, log)
                    _train_to_end(trainer, run, folder, verbose, callback, checkpoint_seconds)
            except Exception as error:
                if is_out_of_memory(error) and sharding.is_leader():
                    claim()
                    records.write(folder, records.OUT_OF_MEMORY, {"cause": in_one_line(error)})
                raise
    record = sharding.from_leader(lambda: records.read(folder))
    assert record.summary is not None
    log(narration.conclusion(record.summary, run.config, run.problem))
    return record


def _locate(
    config: Config, out: str | os.PathLike | None, dataset: data.Dataset | None
) -> tuple[RunSpec, Path, list[str]]:
    """Return the run as it will be trained, its folder, and notes on its data and settings."""
    if out is None:
        default_folders = folders.Folders(Path("runs"))
        folder = default_folders.stored(config, dataset)
    else:
        folder = local(out)
    # A wrong folder or --init-from is refused before the data is read, which takes time.
    if folder is not None:
        record = sharding.from_leader(functools.partial(identity.read_matching, folder, config))
        if record is not None:
            run = folders.stored_run(config, record, dataset)
            return run, folder, list(run.problem.dataset.notes)
    transfer.init_digest(config.init_from)
    source = dataset or load_data(config)
    run = folders.new_run(config, source)
    if folder is None:
        folder = default_folders.named(run.config, run.content)
    split = run.problem.dataset
    return run, folder, [*split.notes, *unused_settings([config], source=source, split=split)]


def _agreed_record(folder: Path, config: Config, description: Json) -> Record | None:
    """Return what the folder holds of this run, once all the processes are known to mean the same one."""
    sharding.require_same("the data or the settings", description["digest"][: names.DIGITS])
    is_begun_somewhere = sharding.in_any_process((folder / records.CONFIG).exists())
    record = sharding.from_leader(lambda: identity.read_matching(folder, config, description))
    if record is None and is_begun_somewhere:  # process 0 need not be on the host that it was on last time
        raise InputError(
            f"{folder}: holds a run on another host, but not on that of process 0; "
            "move it to a file system that all the hosts share"
        )
    return record


def _claim(folder: Path, run: RunSpec, description: Json, stack: contextlib.ExitStack, log: Log) -> Record:
    """Lock the folder until `stack` closes, write the run's config there, and return what it holds."""
    checkpoints.check_path(folder)
    if run.config.data not in data.NAMES:
        records.keep_out_of_data(folder, Path(run.config.data))
    if not stack.enter_context(locks.locked(folder)):
        log(f"Note: this file system has no locks; let no other job train in {folder}")
    begun = identity.read_matching(folder, run.config, description)
    if begun is None:
        write_hashes(folder, run.problem)
        records.write(folder, records.CONFIG, description)
    else:
        records.write(folder, records.CONFIG, begun.config | {"format_version": records.FORMAT_VERSION})
    (folder / records.OUT_OF_MEMORY).unlink(missing_ok=True)
    return records.read(folder)


def _build_trainer(run: RunSpec, folder: Path, log: Log) -> Trainer:
    config, problem = run.config, run.problem
    checks.check(config, problem)
    if sharding.from_leader(lambda: checkpoints.epochs(folder)):
        network = assembly.build_network(config, problem)  # the source of --init-from may have gone
    else:
        network = transfer.initial_network(config, problem, log)
    return Trainer(assembly.build_job(config, problem, network))


def _resume(trainer: Trainer, record: Record, log: Log) -> None:
    checkpoint = sharding.from_leader(lambda: checkpoints.read(record.path))
    if checkpoint is not None:
        trainer.restore(state.from_arrays(checkpoint.arrays, trainer.state))
        for epoch in checkpoint.damaged:
            log(f"Note: the checkpoint of epoch {epoch} is damaged")
        log(f"Resuming after epoch {trainer.epoch}.")
    if sharding.is_leader():  # an epoch is logged before it is saved, so the log may be ahead
        kept = [line for line in record.metrics if line.get("epoch", 0) <= trainer.epoch]
        records.write(record.path, records.METRICS, kept)


def _train_to_end(
    trainer: Trainer,
    run: RunSpec,
    folder: Path,
    verbose: bool,
    callback: Callback | None,
    checkpoint_seconds: float,
) -> None:
    config, problem = run.config, run.problem
    log, is_leader = narration.logger(verbose), sharding.is_leader()
    logged_splits = {
        name: _subsample(inputs, labels, config.curve_size)
        for name, (inputs, labels) in problem.held_out.items()
        if name != "test" or config.log_test
    }
    probe_inputs, _ = _subsample(*problem.dataset.train, _PROBE_SIZE)
    probe_inputs = problem.encode(probe_inputs)
    network, saved_at = trainer.job.network, time.monotonic()
    try:
        with checkpoints.saving(folder, trainer.epoch) if is_leader else contextlib.nullcontext() as save:
            while trainer.epoch < config.epochs:
                title = f"Epoch {trainer.epoch + 1}/{config.epochs}"
                progress_bar = functools.partial(tracked, description=title)
                metrics = trainer.run_epoch(logged_splits, progress_bar if verbose else iter)
                metrics["activation_size"] = network.activation_sizes(trainer.state.variables, probe_inputs)
                if save is not None:
                    records.append(folder, records.METRICS, metrics)
                    if trainer.epoch == config.epochs or time.monotonic() - saved_at >= checkpoint_seconds:
                        save(trainer.epoch, state.to_arrays(trainer.state))
                        saved_at = time.monotonic()
                log(f"{title}: {narration.epoch_line(metrics, problem.has_sets)}")
                if is_leader and callback is not None:
                    callback(trainer.update_model(), metrics)
        scored = trainer.score(problem.held_out)
    except Diverged as error:
        if is_leader:
            records.write(folder, records.DIVERGED, {"step": error.step, "cause": str(error)})
        kept = f"{folder} keeps epoch {trainer.epoch}" if trainer.epoch else "no epoch had finished"
        raise Diverged(f"{error}; {kept}; try a lower --learning-rate", error.step) from None
    if is_leader:
        (folder / records.DIVERGED).unlink(missing_ok=True)
        records.write(folder, records.SUMMARY, evaluation.summarize(scored, config.alpha))


def _subsample(inputs: np.ndarray, labels: np.ndarray, size: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return at most `size` of the examples, and the same ones each time."""
    if size is None or size >= len(labels):
        return inputs, labels
    chosen = np.random.default_rng(0).choice(len(labels), size, replace=False)
    return inputs[chosen], labels[chosen]
