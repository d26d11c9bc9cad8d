"""`--init-from`: one run's weights as the start of another."""

import numpy as np

from mpjax._runs import checkpoints, names, records
from mpjax.errors import InputError
from mpjax.training import assembly, state
from mpjax.training.config import Config, from_record
from mpjax.training.identity import run_digest
from mpjax.training.problem import Problem


def origin(run: str | None) -> str:
    """What those weights are known by, wherever their folder lies. Empty for none."""
    if run is None:
        return ""
    record = records.read(names.local(run))
    if not (saved := checkpoints.epochs(record.path)):
        raise InputError(f"--init-from {run}: holds no checkpoint")
    content = record.config["data"]["fingerprint"] + record.config["origin"]
    return names.digest([run_digest(from_record(record), content)[:8], saved[0]])


def has_weights(run: str) -> bool:
    folder = names.local(run)
    return (folder / records.CONFIG).exists() and bool(checkpoints.epochs(folder))


def weights(config: Config, problem: Problem) -> tuple[checkpoints.Arrays, str]:
    """The arrays to start from, and a sentence about them. Random streams and the optimiser start afresh."""
    if config.init_from is None:
        return {}, ""
    record, dataset = records.read(names.local(config.init_from)), problem.dataset
    checkpoint, source = checkpoints.read(record.path), from_record(record)
    if checkpoint is None:
        raise InputError(f"--init-from {record.path}: holds no checkpoint")
    shape, classes = problem.shape, dataset.class_names
    same_classes = tuple(record.config["data"]["class_names"]) == classes
    head = set() if same_classes else set(map(state.name, assembly.head(config, shape, len(classes))))
    wanted = state.to_arrays(assembly.outline(config, shape, len(classes)))
    shapes = {name: leaf.shape for name, leaf in wanted.items() if name not in head and ".rngs." not in name}
    stored = {name: array.shape for name, array in checkpoint.arrays.items() if name.startswith("model.")}
    for name in sorted(
        shapes.keys() | {name for name in stored if name not in head and ".rngs." not in name}
    ):
        if shapes.get(name) != stored.get(name):
            raise InputError(
                f"--init-from {record.path}: holds --model {source.model}"
                + (f" --width {source.width}" if source.width else "")
                + f" for inputs of {tuple(record.config['data']['image_shape'])}, whose {name} is "
                f"{stored.get(name, 'absent')} and not {shapes.get(name, 'absent')}; give the same model"
            )
    arrays = {name: checkpoint.arrays[name] for name in shapes}
    said = f"Starting from epoch {checkpoint.epoch} of {record.path}"
    if not same_classes:
        return arrays, f"{said}, with a fresh head."
    old = assembly.build_log_prior(source.prior, record.config["data"]["class_counts"])
    new = assembly.build_log_prior(config.prior, problem.class_counts)
    if old is not None or new is not None:  # so that the scores start as they were
        by = np.subtract(0 if new is None else new, 0 if old is None else old)
        arrays = assembly.with_bias_moved(arrays, assembly.head(config, shape, len(classes)), by)
    return arrays, f"{said}."
