"""A run in a folder: started, or resumed, and taken to its end."""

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
from mpjax._core.text import in_one_line
from mpjax._runs import checkpoints, locks, names, records
from mpjax._runs.records import Record
from mpjax.data.progress import tracked
from mpjax.errors import InputError, is_out_of_memory
from mpjax.training import (
    assembly,
    checks,
    devices,
    evaluation,
    folders,
    identity,
    narration,
    state,
    transfer,
)
from mpjax.training.config import Config
from mpjax.training.problem import Problem, load_data, write_hashes
from mpjax.training.saved import Run, open_run
from mpjax.training.trainer import Diverged, Metrics, Trainer, checked_scores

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
    in_memory = dataset is not None and config.data == Config.data
    return dataclasses.replace(config, data="arrays") if in_memory else config


def train_in_folder(
    config: Config,
    out: str | os.PathLike | None,
    dataset: data.Dataset | None,
    verbose: bool,
    callback: Callback | None = None,
    checkpoint_seconds: float = 0,
) -> Record:
    """`train`, without opening the run. Checkpoints are at least `checkpoint_seconds` apart, but the last."""
    log = narration.logger(verbose)
    config, problem, origin, folder, notes = _settle(config, out, dataset)
    description = identity.describe(config, problem, origin)
    devices.require_same("the data or the settings", description["digest"][:8])
    begun_somewhere = devices.in_any((folder / records.CONFIG).exists())
    record = devices.from_leader(lambda: identity.read_matching(folder, config, description))
    if record is None and begun_somewhere:  # process 0 need not be on the host that it was on last time
        raise InputError(
            f"{folder}: holds a run on another host, but not on that of process 0; "
            "move it to a file system that all the hosts share"
        )
    for note in notes:
        log(f"Note: {note}")
    log(narration.introduction(config, description, folder))

    with contextlib.ExitStack() as stack:

        @functools.cache
        def claim() -> Record:
            checkpoints.check_path(folder)
            if config.data not in data.NAMES:
                records.keep_out_of_data(folder, Path(config.data))
            if not stack.enter_context(locks.locked(folder)):
                log(f"Note: this file system has no locks; let no other job train in {folder}")
            begun = identity.read_matching(folder, config, description)
            # A run of an earlier format goes on in this one.
            kept = {} if begun is None else begun.config | {"format_version": records.FORMAT_VERSION}
            if begun is None:
                write_hashes(folder, problem)
            records.write(folder, records.CONFIG, kept or description)
            (folder / records.OUT_OF_MEMORY).unlink(missing_ok=True)
            return records.read(folder)

        if record is None or record.summary is None:  # a finished run may lie where nothing can be written
            try:
                trainer = _start(config, problem, folder, log)
                if (record := devices.from_leader(claim)).summary is None:
                    _finish(trainer, record, config, problem, verbose, callback, checkpoint_seconds)
            except Exception as error:
                if is_out_of_memory(error) and devices.is_leader():
                    cause = in_one_line(error)
                    records.write(claim().path, records.OUT_OF_MEMORY, {"cause": cause})
                raise
        else:
            log("This run has already finished.")
    record = devices.from_leader(lambda: records.read(folder))
    assert record.summary is not None
    log(narration.conclusion(record.summary, config, problem))
    return record


def _settle(
    config: Config, out: str | os.PathLike | None, dataset: data.Dataset | None
) -> tuple[Config, Problem, str, Path, list[str]]:
    """The run as it will be trained, its folder, and notes."""
    if out is None:
        runs = folders.Folders(Path("runs"))
        folder = runs.stored(config, dataset)
    else:
        folder = names.local(out)
    record = None
    if folder is not None:  # refuse it before the data is read, which takes time
        record = devices.from_leader(functools.partial(identity.read_matching, folder, config))
    if record is not None:
        config, problem, origin = folders.stored_run(config, record, dataset)
        return config, problem, origin, record.path, list(problem.dataset.notes)
    devices.from_leader(lambda: transfer.origin(config.init_from))  # likewise
    source = dataset or load_data(config)
    settled, problem, origin = folders.new_run(config, source)
    folder = folder or runs.named(settled, problem.dataset.fingerprint() + origin)
    notes = [*problem.dataset.notes, *narration.idle(config, source, problem.dataset)]
    return settled, problem, origin, folder, notes


def _start(config: Config, problem: Problem, folder: Path, log: narration.Log) -> Trainer:
    checks.check(config, problem)
    # A checkpoint replaces the first weights, whose source may have gone.
    weights, said = devices.from_leader(
        lambda: ({}, "") if checkpoints.epochs(folder) else transfer.weights(config, problem)
    )
    if said:
        log(said)
    return Trainer(assembly.build_job(config, problem, assembly.build_network(config, problem, weights)))


def _finish(
    trainer: Trainer,
    record: Record,
    config: Config,
    problem: Problem,
    verbose: bool,
    callback: Callback | None,
    checkpoint_seconds: float,
) -> None:
    folder, log, leader = record.path, narration.logger(verbose), devices.is_leader()
    if (saved := devices.from_leader(lambda: checkpoints.read(folder))) is not None:
        trainer.restore(state.from_arrays(saved.arrays, trainer.state))
        for epoch in saved.damaged:
            log(f"Note: the checkpoint of epoch {epoch} is damaged")
        log(f"Resuming after epoch {trainer.epoch}.")

    def write(name: str, content: Any) -> None:
        if leader:
            records.write(folder, name, content)

    # An epoch is logged before it is saved, so the log may be ahead of the checkpoint.
    write(records.METRICS, [line for line in record.metrics if line.get("epoch", 0) <= trainer.epoch])
    curves = {
        name: _sample(*split, config.curve_size)
        for name, split in problem.held_out.items()
        if name != "test" or config.log_test
    }
    probe = problem.encode(_sample(*problem.dataset.train, _PROBE_SIZE)[0])
    saved_at = time.monotonic()
    try:
        with checkpoints.saving(folder, trainer.epoch) if leader else contextlib.nullcontext() as save:
            while trainer.epoch < config.epochs:
                title = f"Epoch {trainer.epoch + 1}/{config.epochs}"
                bar = functools.partial(tracked, description=title)
                metrics = trainer.run_epoch(curves, bar if verbose else iter)
                metrics["activation_size"] = trainer.activation_sizes(probe)
                if save is not None:
                    records.append(folder, records.METRICS, metrics)
                    if trainer.epoch == config.epochs or time.monotonic() - saved_at >= checkpoint_seconds:
                        save(trainer.epoch, state.to_arrays(trainer.state))
                        saved_at = time.monotonic()
                log(f"{title}: {narration.progress(metrics, problem.has_sets)}")
                if leader and callback is not None:
                    callback(trainer.show(), metrics)
        scored = checked_scores(trainer.job, trainer.state, None, problem.held_out)
    except Diverged as error:
        write(records.DIVERGED, {"step": error.step, "cause": str(error)})
        kept = f"{folder} keeps epoch {trainer.epoch}" if trainer.epoch else "no epoch had finished"
        raise Diverged(f"{error}; {kept}; try a lower --learning-rate", error.step) from None
    if leader:
        (folder / records.DIVERGED).unlink(missing_ok=True)
    write(records.SUMMARY, evaluation.summarize(scored, config.alpha))


def _sample(inputs: np.ndarray, labels: np.ndarray, size: int | None) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` of the examples, and the same ones each time."""
    if size is None or size >= len(labels):
        return inputs, labels
    chosen = np.random.default_rng(0).choice(len(labels), size, replace=False)
    return inputs[chosen], labels[chosen]
