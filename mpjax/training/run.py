"""A run in a folder: started, or resumed, and taken to its end."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mpjax import data
from mpjax._runs import checkpoints, names, records
from mpjax._runs.records import Record
from mpjax.data.progress import tracked
from mpjax.errors import InputError, is_out_of_memory
from mpjax.training import assembly, devices, evaluation, identity, narration, state, transfer
from mpjax.training.config import Config
from mpjax.training.inputs import standardized
from mpjax.training.saved import Run, open_run
from mpjax.training.trainer import Diverged, Metrics, Trainer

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
    return open_run(train_in_folder(config, out, dataset, verbose, callback), config)


def named_for(dataset: data.Dataset | None, config: Config) -> Config:
    in_memory = dataset is not None and config.data == Config.data
    return dataclasses.replace(config, data="arrays") if in_memory else config


def train_in_folder(
    config: Config,
    out: str | os.PathLike | None,
    dataset: data.Dataset | None,
    verbose: bool,
    callback: Callback | None = None,
) -> Record:
    log = narration.logger(verbose)
    folder = None if out is None else names.local(out)
    if folder is not None:  # refuse it before the data is read, which takes time
        devices.from_leader(functools.partial(identity.read_matching, folder, config))
    origin = devices.from_leader(lambda: transfer.origin(config.init_from))
    source = dataset or assembly.load_data(config)
    dataset = assembly.split_data(config, source)
    notes = [*dataset.notes, *narration.idle(config, source, dataset)]
    del source  # the split is a copy
    description = identity.describe(config, dataset, origin)
    name = identity.run_name(config, description["data"]["fingerprint"] + origin)
    devices.require_same("the data or the settings", name[-8:])
    folder = folder or names.within(Path("runs"), [name])[0]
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
            if not stack.enter_context(records.locked(folder)):
                log(f"Note: this file system has no locks; let no other job train in {folder}")
            begun = identity.read_matching(folder, config, description)
            # A run of an earlier format goes on in this one.
            kept = {} if begun is None else begun.config | {"format_version": records.FORMAT_VERSION}
            records.write(folder, records.CONFIG, kept or description)
            (folder / records.OUT_OF_MEMORY).unlink(missing_ok=True)
            return records.read(folder)

        if record is None or record.summary is None:  # a finished run may lie where nothing can be written
            try:
                trainer = _start(config, dataset, log)
                if (record := devices.from_leader(claim)).summary is None:
                    _finish(trainer, record, config, dataset, verbose, callback)
            except Exception as error:
                if is_out_of_memory(error) and devices.is_leader():
                    cause = " ".join(str(error).split())[:200] or type(error).__name__
                    records.write(claim().path, records.OUT_OF_MEMORY, {"cause": cause})
                raise
        else:
            log("This run has already finished.")
    record = devices.from_leader(lambda: records.read(folder))
    assert record.summary is not None
    log(narration.conclusion(record.summary))
    return record


def _start(config: Config, dataset: data.Dataset, log: narration.Log) -> Trainer:
    assembly.check(config, dataset)
    trainer = assembly.build_trainer(config, dataset)
    if config.init_from is not None:
        arrays, said = devices.from_leader(lambda: transfer.weights(config, dataset))
        trainer.restore(state.from_arrays(state.to_arrays(trainer.state) | arrays, trainer.state))
        log(said)
    return trainer


def _finish(
    trainer: Trainer,
    record: Record,
    config: Config,
    dataset: data.Dataset,
    verbose: bool,
    callback: Callback | None,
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

    def sample(part: data.Split, size: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        count = len(part.labels)
        chosen = np.random.default_rng(0).choice(count, size, replace=False) if size and size < count else ...
        return standardized(part.images[chosen], features), part.labels[chosen]

    # An epoch is logged before it is saved, so the log may be ahead of the checkpoint.
    write(records.METRICS, [line for line in record.metrics if line.get("epoch", 0) <= trainer.epoch])
    features = assembly.features_of(dataset)
    splits = {"validation": dataset.validation, "test": dataset.test}
    held_out = {name: part for name, part in splits.items() if part is not None}
    curves = {
        name: sample(held_out[name], config.curve_size)
        for name in held_out
        if name != "test" or config.log_test
    }
    probe = sample(dataset.train, _PROBE_SIZE)[0]
    try:
        with checkpoints.saving(folder, trainer.epoch) if leader else contextlib.nullcontext() as save:
            while trainer.epoch < config.epochs:
                title = f"Epoch {trainer.epoch + 1}/{config.epochs}"
                bar = functools.partial(tracked, description=title)
                metrics = trainer.run_epoch(curves, bar if verbose else iter)
                metrics["activation_size"] = trainer.activation_sizes(probe)
                if save is not None:
                    records.append(folder, records.METRICS, metrics)
                    save(trainer.epoch, state.to_arrays(trainer.state))
                log(f"{title}: {narration.progress(metrics)}")
                if leader and callback is not None:
                    callback(trainer.show(), metrics)
        scored = {
            name: (trainer.class_scores(sample(part)[0]), part.labels) for name, part in held_out.items()
        }
    except Diverged as error:
        write(records.DIVERGED, {"step": error.step, "cause": str(error)})
        kept = f"{folder} keeps epoch {trainer.epoch}" if trainer.epoch else "no epoch had finished"
        raise Diverged(f"{error}; {kept}; try a lower --learning-rate", error.step) from None
    if leader:
        (folder / records.DIVERGED).unlink(missing_ok=True)
    write(records.SUMMARY, evaluation.summarize(scored, config.alpha))
