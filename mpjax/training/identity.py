"""Which run a config and its data make: its description, its name, and whether a folder holds it."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from mpjax._runs import names, records
from mpjax._runs.records import Json, Record, flag
from mpjax.data import Dataset
from mpjax.errors import InputError
from mpjax.training import assembly, devices
from mpjax.training.config import Config, differences, from_record, to_json
from mpjax.training.references import Reference

_LIBRARIES = ("mpjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_DEFAULT = Config()


def describe(config: Config, dataset: Dataset, origin: str) -> Json:
    """`config.json`."""
    splits = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    features = assembly.features_of(dataset)
    return {
        "format_version": records.FORMAT_VERSION,
        "settings": to_json(config),
        "methods": config.methods,
        "origin": origin,
        "data": {
            "fingerprint": dataset.fingerprint(),
            "image_shape": list(dataset.train.images.shape[1:]),
            "sizes": {name: 0 if part is None else len(part.labels) for name, part in splits.items()},
            "class_names": list(dataset.class_names),
            "class_counts": np.bincount(dataset.train.labels, minlength=len(dataset.class_names)).tolist(),
            "features": features and features._asdict(),
            "pixel_range": dataset.pixel_range,
        },
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "device": devices.describe(),
    }


def run_name(config: Config, content: str) -> str:
    """`content` is the data's fingerprint, and the origin of any initial weights."""
    changed = {
        name: getattr(new, "identity", new) for name, (_, new) in differences(_DEFAULT, config).items()
    }
    return names.run_name(to_json(config), changed, content)


def read_matching(folder: Path, config: Config, description: Json | None = None) -> Record | None:
    """What the folder holds of this run. Any other content is refused."""
    record = records.read_if_any(folder)
    if record is None:
        return None
    stored = from_record(record)
    causes = [_cause(name, old, new) for name, (old, new) in differences(stored, config).items()]
    if description and not causes:
        if description["data"]["fingerprint"] != record.config["data"]["fingerprint"]:
            name = "data" if stored.label_column == config.label_column else "label_column"
            causes.append(_cause(name, getattr(stored, name), getattr(config, name)))
        if description["origin"] != record.config.get("origin", ""):
            causes.append(_cause("init_from", stored.init_from, config.init_from))
    if causes:
        raise InputError(f"{folder}: holds a run with {'; '.join(causes)}; choose another --out")
    return record


def _cause(setting: str, old: Any, new: Any) -> str:
    if isinstance(old, Reference) and old.was_edited_into(new):
        return f"{flag(setting)} {old}, whose code has changed"
    return f"{flag(setting)} {old}, " + ("which has changed" if old == new else f"not {new}")
