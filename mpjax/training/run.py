"""A run of a built-in model in a folder: started, or resumed, and taken to its end."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from mpjax import data
from mpjax._runs import records
from mpjax._runs.records import Json, Record
from mpjax.errors import InputError
from mpjax.training import checkpoints, criteria, devices, evaluation, folders, step
from mpjax.training.config import Config
from mpjax.training.images import to_inputs
from mpjax.training.loop import Diverged, Trainer
from mpjax.training.models import build_model
from mpjax.training.optimizers import build_optimizer
from mpjax.training.saved import Run, load_run

Log = Callable[[str], None]

_PROBE_SIZE = 64  # training images on which activations are measured


def train(
    config: Config,
    out: str | os.PathLike | None = None,
    *,
    dataset: data.Dataset | None = None,
    verbose: bool = True,
) -> Run:
    """Train as `mpjax train` does: resume what `out` holds of this run, or load it if it has finished.

    Args:
        config: the settings.
        out: the run folder; by default one under `runs/` that is named after the settings and the data.
        dataset: data in memory, such as that of `mpjax.data.from_arrays`, in place of `config.data`.
        verbose: print progress.

    Raises:
        InputError: the data, a setting or the folder cannot be used.
        Diverged: the loss turned NaN or infinite. The folder keeps the last good checkpoint.
    """
    if dataset is not None and config.data == Config.data:
        config = dataclasses.replace(config, data="arrays")
    return load_run(train_in_folder(config, out, dataset, verbose).path)


def train_in_folder(
    config: Config, out: str | os.PathLike | None, dataset: data.Dataset | None, verbose: bool
) -> Record:
    log = logger(verbose)
    folder = None if out is None else Path(out).expanduser()
    if folder is not None:  # refuse it before the data is read, which takes time
        devices.from_leader(functools.partial(folders.read_matching, folder, config, None))
    dataset = split_data(config, dataset or data.load(config.data, image_size=config.image_size))
    description = folders.describe(config, dataset)
    fingerprint = description["data"]["fingerprint"]
    devices.require_same("the data or the settings", folders.default_name(config, fingerprint)[-8:])
    folder = folder or folders.within(Path("runs"), config, fingerprint)
    for note in dataset.notes:
        log(f"Note: {note}")
    log(_introduce(config, description, folder))

    with contextlib.ExitStack() as stack:

        def claim() -> Record:
            record = folders.read_matching(folder, config, fingerprint)
            if record is not None and record.summary is not None:
                return record  # a finished run may lie where nothing can be written
            checkpoints.check_path(folder)
            folders.keep_out_of_data(folder, config)
            stack.enter_context(records.locked(folder))
            if folders.read_matching(folder, config, fingerprint) is None:
                records.write(folder, records.CONFIG, description)
            return records.read(folder)

        record = devices.from_leader(claim)
        if record.summary is None:
            _finish(record, config, dataset, log, verbose)
        else:
            log("This run has already finished.")
    record = devices.from_leader(lambda: records.read(folder))
    assert record.summary is not None
    log(_conclude(record.summary))
    return record


def logger(verbose: bool) -> Log:
    return functools.partial(print, flush=True) if verbose and devices.is_leader() else lambda _: None


def split_data(config: Config, dataset: data.Dataset) -> data.Dataset:
    if config.image_size and dataset.train.images.shape[1:3] != (config.image_size,) * 2:
        raise InputError(
            f"the dataset given is not of image_size {config.image_size}; resize it as it is loaded"
        )
    fraction, size = config.validation_fraction, config.train_size
    dataset = data.split(dataset, validation_fraction=fraction, train_size=size, seed=config.split_seed)
    absent = np.setdiff1d(np.arange(len(dataset.class_names)), dataset.train.labels)
    if config.prior == "frequency" and absent.size:
        name = dataset.class_names[absent[0]]
        raise InputError(f"--prior frequency needs a training image of every class, and {name!r} has none")
    return dataset


def build_trainer(config: Config, dataset: data.Dataset) -> Trainer:
    images, labels = dataset.train
    log_prior = criteria.build_log_prior(config, np.bincount(labels).tolist())
    model = build_model(config, images.shape[1:], len(dataset.class_names))
    loss, readout = criteria.build_loss(config, log_prior), criteria.build_readout(log_prior)
    optimizer = build_optimizer(config, max(1, len(labels) // config.batch_size))
    batches = config.batch_size, config.augment, config.seed
    return Trainer(model, images, labels, loss, optimizer, *batches, readout, criteria.build_penalty(config))


def _finish(record: Record, config: Config, dataset: data.Dataset, log: Log, verbose: bool) -> None:
    folder, trainer = record.path, build_trainer(config, dataset)
    store = checkpoints.Checkpoints(folder / records.CHECKPOINT)
    if (arrays := devices.from_leader(store.read)) is not None:
        trainer.restore(checkpoints.to_state(arrays, trainer.state))
        log(f"Resuming after epoch {trainer.epoch}.")
    # An epoch is logged before it is saved, so the log may be ahead of the checkpoint but never behind.
    history = record.metrics[: trainer.epoch]

    def write(name: str, content: Any) -> None:
        if devices.is_leader():
            records.write(folder, name, content)

    splits = {"validation": dataset.validation, "test": dataset.test}
    held_out = {name: part for name, part in splits.items() if part is not None}
    plotted = [name for name in held_out if name != "test" or config.log_test]
    curves = {name: _sample(held_out[name], config.curve_size) for name in plotted}
    probe = _sample(dataset.train, _PROBE_SIZE)[0]
    try:
        while trainer.epoch < config.epochs:
            title = f"Epoch {trainer.epoch + 1}/{config.epochs}"
            metrics = trainer.run_epoch(curves, lambda: None)
            history.append(metrics | {"activation_size": _activation_sizes(trainer.model, probe)})
            write(records.METRICS, history)
            if devices.is_leader():
                store.write(trainer.epoch, checkpoints.to_arrays(trainer.state))
            log(f"{title}: {_progress(metrics)}")
        scored = {name: (trainer.class_scores(images), labels) for name, (images, labels) in held_out.items()}
    except Diverged as error:
        write(records.DIVERGED, {"step": error.step, "cause": str(error)})
        kept = f"{folder} keeps epoch {trainer.epoch}" if trainer.epoch else "no epoch had finished"
        raise Diverged(f"{error}; {kept}; try a lower --learning-rate", error.step) from None
    finally:
        if devices.is_leader():
            store.settle()
    if devices.is_leader():
        (folder / records.DIVERGED).unlink(missing_ok=True)
    write(records.SUMMARY, evaluation.summarize(scored, config.alpha))


def _sample(part: data.Split, size: int | None) -> tuple[np.ndarray, np.ndarray]:
    if size is None or size >= len(part.labels):
        return part
    chosen = np.random.default_rng(0).choice(len(part.labels), size, replace=False)
    return part.images[chosen], part.labels[chosen]


def _activation_sizes(model: nnx.Module, images: np.ndarray) -> list[float]:
    """The root mean square of each stage's output."""
    graph, *variables = step.split(model)
    return devices.compiled(_root_mean_squares)(graph, *devices.replicate((variables, images))).tolist()


def _root_mean_squares(graph: nnx.GraphDef, variables: Any, images: Array) -> Array:
    _, outputs = step.merge(graph, *variables).logits_and_stages(to_inputs(images))
    return jnp.sqrt(jnp.stack([jnp.mean(jnp.square(maps.astype(jnp.float32))) for maps in outputs]))


def _introduce(config: Config, description: Json, folder: Path) -> str:
    loss = f"the intersection objective (alpha {config.alpha:g}, {config.prior} prior)"
    if config.objective == "likelihood":
        loss = "the likelihood objective"
    if config.label_smoothing or config.focal_gamma:
        loss = "label smoothing" if config.label_smoothing else "the focal loss"
    facts = description["data"]
    sizes = ", ".join(f"{size:,} {name}" for name, size in facts["sizes"].items())
    shape = "x".join(map(str, facts["image_shape"]))
    return (
        f"Data: {config.data}: {len(facts['class_names'])} classes of {shape} images; {sizes}\n"
        f"Model: {config.model} at width {config.width}, with {loss}\n"
        f"Device: {description['device']} (JAX {jax.__version__})\n"
        f"Run folder: {folder}"
    )


def _progress(metrics: Json) -> str:
    parts = [f"loss {metrics['train']['loss']:.4f}", f"accuracy {metrics['train']['accuracy']:.1%}"]
    if validation := metrics.get("validation"):
        parts.append(f"validation accuracy {validation['accuracy']:.1%}, NLL {validation['nll']:.3f}")
    return f"{', '.join(parts)} ({metrics['seconds']:.1f} s)"


def _conclude(summary: Json) -> str:
    test, fitted = summary["test"], summary["temperature"]
    line = f"Test accuracy {test['accuracy']:.2%}, NLL {test['nll']:.3f}, ECE {test['ece']:.3f}"
    if fitted and not fitted["at_limit"]:
        test = summary["readouts"]["temperature"]["test"]
        line += f"; at temperature {fitted['value']:.2f}, NLL {test['nll']:.3f}, ECE {test['ece']:.3f}"
    return line
