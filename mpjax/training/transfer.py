"""Start a run from another run's weights, for `--init-from`."""

import numpy as np

from mpjax._core.files import local
from mpjax._runs import checkpoints, names, records
from mpjax._runs.checkpoints import Arrays
from mpjax._runs.records import Record
from mpjax.errors import InputError
from mpjax.training import assembly, state
from mpjax.training.config import Config, from_record
from mpjax.training.devices import sharding
from mpjax.training.identity import run_digest
from mpjax.training.job import Network
from mpjax.training.narration import Log, silent
from mpjax.training.problem import Problem


def init_digest(folder: str | None) -> str:
    """Return a digest that identifies the folder's weights, wherever it lies. It is empty for no folder."""
    return sharding.from_leader(lambda: "" if folder is None else _weights_digest(folder))


def has_lost_its_source(record: Record) -> bool:
    """Return whether the run was begun from weights that are no longer there."""
    source = record.config["settings"].get("init_from")
    if not source:
        return False
    path = local(source)
    return not sharding.from_leader(lambda: (path / records.CONFIG).exists() and checkpoints.epochs(path))


def initial_network(config: Config, problem: Problem, log: Log = silent) -> Network:
    """Return the network as the run starts: freshly drawn, or with the weights of `init_from`."""
    weights = None
    if config.init_from is not None:
        weights, message = sharding.from_leader(lambda: _initial_weights(config, problem))
        log(message)
    return assembly.build_network(config, problem, weights)


def _weights_digest(folder: str) -> str:
    record = records.read(local(folder))
    epochs = checkpoints.epochs(record.path)
    if not epochs:
        raise InputError(f"--init-from {folder}: holds no checkpoint")
    return names.digest([run_digest(from_record(record), record.content)[: names.DIGITS], max(epochs)])


def _initial_weights(config: Config, problem: Problem) -> tuple[Arrays, str]:
    """Return the arrays to start from, and a message that says so. Random streams are not among them."""
    assert config.init_from is not None
    record = records.read(local(config.init_from))
    checkpoint, source = checkpoints.read(record.path), from_record(record)
    if checkpoint is None:
        raise InputError(f"--init-from {record.path}: holds no checkpoint")
    has_same_classes = tuple(record.data["class_names"]) == problem.dataset.class_names
    fresh = set() if has_same_classes else set(map(state.array_name, assembly.head_paths(config, problem)))

    def copied_shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
        of_model = [name for name in arrays if name.startswith("model.") and ".rngs." not in name]
        return {name: arrays[name].shape for name in of_model if name not in fresh}

    wanted = copied_shapes(state.to_arrays(assembly.variable_shapes(config, problem.shape, problem.classes)))
    stored = copied_shapes(checkpoint.arrays)
    for name in sorted(wanted | stored):
        if wanted.get(name) != stored.get(name):
            width = f" --width {source.width}" if source.width else ""
            raise InputError(
                f"--init-from {record.path}: holds --model {source.model}{width} for inputs of "
                f"{tuple(record.data['image_shape'])}, whose {name} is {stored.get(name, 'absent')} "
                f"and not {wanted.get(name, 'absent')}; give the same model"
            )
    arrays = {name: checkpoint.arrays[name] for name in wanted}
    message = f"Starting from epoch {checkpoint.epoch} of {record.path}"
    if not has_same_classes:
        return arrays, f"{message}, with a fresh head."
    old_prior = assembly.build_log_prior(source.prior, record.data["class_counts"])
    new_prior = assembly.build_log_prior(config.prior, problem.class_counts)
    if old_prior is not None or new_prior is not None:  # so that the scores z − log p start as they were
        shift = np.subtract(0 if new_prior is None else new_prior, 0 if old_prior is None else old_prior)
        arrays = assembly.add_to_head_bias(arrays, assembly.head_paths(config, problem), shift)
    return arrays, f"{message}."
