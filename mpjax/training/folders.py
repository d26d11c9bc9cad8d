"""Which folder a run belongs in: its description, its default name, and whether a folder holds it."""

import dataclasses
import hashlib
import json
import platform
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np

from mpjax._runs import records
from mpjax._runs.records import Json, Record, flag
from mpjax.data import NAMES, Dataset
from mpjax.errors import InputError
from mpjax.training import devices
from mpjax.training.config import Config
from mpjax.training.saved import stored_config

_LIBRARIES = ("mpjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def describe(config: Config, dataset: Dataset) -> Json:
    """`config.json`."""
    splits = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    return {
        "format_version": records.FORMAT_VERSION,
        "settings": dataclasses.asdict(config),
        "data": {
            "fingerprint": dataset.fingerprint(),
            "image_shape": list(dataset.train.images.shape[1:]),
            "sizes": {name: 0 if part is None else len(part.labels) for name, part in splits.items()},
            "class_names": list(dataset.class_names),
            "class_counts": np.bincount(dataset.train.labels, minlength=len(dataset.class_names)).tolist(),
        },
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "device": devices.describe(),
    }


def default_name(config: Config, fingerprint: str) -> str:
    """The main settings, then a hash of those that are off their default, so a new one moves no run."""
    loss = f"alpha{config.alpha:g}" if config.objective == "intersection" else "likelihood"
    changed = {name: value for name, (_, value) in _differences(Config(), config).items()}
    digest = hashlib.sha256(json.dumps([changed, fingerprint], sort_keys=True).encode()).hexdigest()[:8]
    return f"{data_name(config)}-{config.model}-{loss}-seed{config.seed}-{digest}"


def within(parent: Path, config: Config, fingerprint: str) -> Path:
    """The run's folder in `parent`. One that is there already may be named after the data's earlier name."""
    name = default_name(config, fingerprint)
    return min(parent.glob(f"*-seed{name.rpartition('-seed')[2]}"), default=parent / name)


def keep_out_of_data(folder: Path, config: Config) -> None:
    """Mark what is about to be made inside the data's own folder, or it would be read as a class."""
    path = folder.resolve()
    if config.data not in NAMES and Path(config.data).expanduser().resolve() in path.parents:
        top = next((each for each in reversed(path.parents) if not each.exists()), path)
        top.mkdir(exist_ok=True)
        (top / records.NOT_DATA).touch()


def data_name(config: Config) -> str:
    return re.sub(r"[^\w-]+", "-", Path(config.data).resolve().name.split(".")[0])[:40] or "data"


def read_matching(folder: Path, config: Config, fingerprint: str | None) -> Record | None:
    """What the folder holds of this run. Any other content is refused."""
    record = records.read_if_any(folder)
    if record is None:
        return None
    stored = stored_config(record)
    differences = [
        f"{flag(name)} {old}, not {new}" for name, (old, new) in _differences(stored, config).items()
    ]
    if not differences and fingerprint not in (None, record.config["data"]["fingerprint"]):
        same_path = stored.data == config.data
        differences = [
            f"--data {stored.data}, " + ("which has changed" if same_path else f"not {config.data}")
        ]
    if differences:
        raise InputError(f"{folder}: holds a run with {'; '.join(differences)}; choose another --out")
    return record


def _differences(old: Config, new: Config) -> Json:
    """Data is known by its content, so that it may be moved or named by another path."""
    before, after = dataclasses.asdict(old), dataclasses.asdict(new)
    return {
        name: (before[name], after[name]) for name in before if name != "data" and before[name] != after[name]
    }
