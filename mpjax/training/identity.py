"""Which run a config and its data make: its description, its name, and whether a folder holds it."""

import dataclasses
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mpjax._runs import names, records
from mpjax._runs.records import Json, Record, flag
from mpjax.errors import InputError
from mpjax.training import devices
from mpjax.training.config import (
    KNOWN_BY_CONTENT,
    USUAL_BATCH_SIZE,
    Config,
    differences,
    from_record,
    to_json,
)
from mpjax.training.problem import Problem
from mpjax.training.references import Reference

_LIBRARIES = ("mpjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_DEFAULT = Config(batch_size=USUAL_BATCH_SIZE)


def describe(config: Config, problem: Problem, origin: str) -> Json:
    """`config.json`."""
    dataset, features = problem.dataset, problem.features
    fingerprint = dataset.fingerprint()
    return {
        "format_version": records.FORMAT_VERSION,
        "digest": run_digest(config, fingerprint + origin),
        "settings": to_json(config),
        "methods": config.methods,
        "origin": origin,
        "data": {
            "fingerprint": fingerprint,
            "image_shape": list(dataset.train.inputs.shape[1:]),
            "sizes": problem.sizes,
            "class_names": list(dataset.class_names),
            "class_counts": problem.class_counts,
            "features": features and features._asdict(),
            "pixel_range": dataset.pixel_range,
            "gain": problem.gain,
            "label_values": dataset.label_values,
            "test_copies": dataset.test_copies,
            "mirrorable": dataset.mirrorable,
            "screened": True,
        },
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "device": devices.describe(),
    }


def run_name(config: Config, content: str) -> str:
    """`content` is the data's fingerprint, and the origin of any initial weights."""
    named = dataclasses.replace(config, batch_size=config.batch_size or USUAL_BATCH_SIZE)
    return names.run_name(to_json(config), changed_settings(named), content)


def run_digest(config: Config, content: str) -> str:
    """It begins with the digits that end the run's name."""
    return names.digest([changed_settings(config), content], digits=16)


def changed_settings(config: Config) -> Json:
    """The settings that are off their default. A function is known by its code, and files are left out."""
    defaults = vars(_DEFAULT) | {name: config.model_default(name) for name in ("dropout", "dtype")}
    changed = {name: new for name, new in vars(config).items() if new != defaults[name]}
    return {
        name: getattr(new, "identity", new) for name, new in changed.items() if name not in KNOWN_BY_CONTENT
    }


def read_matching(folder: Path, config: Config, description: Json | None = None) -> Record | None:
    """What the folder holds of this run. Any other content is refused."""
    record = records.read_if_any(folder)
    if record is None:
        return None
    stored = from_record(record)
    config = dataclasses.replace(config, batch_size=config.batch_size or stored.batch_size)  # data settles it
    causes = [_cause(name, old, new) for name, (old, new) in differences(stored, config).items()]
    if description and not causes:
        if description["data"]["fingerprint"] != record.config["data"]["fingerprint"]:
            chosen = [
                name for name in ("label_column", "features") if vars(stored)[name] != vars(config)[name]
            ]
            name = chosen[0] if chosen else "data"
            causes.append(_cause(name, getattr(stored, name), getattr(config, name)))
        if description["origin"] != record.config["origin"]:
            causes.append(_cause("init_from", stored.init_from, config.init_from))
    if causes:
        raise InputError(f"{folder}: holds a run with {'; '.join(causes)}; choose another --out")
    return record


def _cause(setting: str, old: Any, new: Any) -> str:
    if isinstance(old, Reference) and old.was_edited_into(new):
        return f"{flag(setting)} {old}, whose code has changed"
    return f"{flag(setting)} {old}, " + ("which has changed" if old == new else f"not {new}")
