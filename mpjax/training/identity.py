"""Describe and name a run, and tell whether a folder holds it."""

import dataclasses
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mpjax._runs import names, records
from mpjax._runs.records import Json, Record, flag
from mpjax.errors import InputError
from mpjax.training.config import USUAL_BATCH_SIZE, Config, comparable_config, from_record, to_json
from mpjax.training.devices import sharding
from mpjax.training.parts.references import Reference
from mpjax.training.problem import Problem

_LIBRARIES = ("mpjax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
# These settings name files, which are identified by their content so that they may be moved.
_FILE_SETTINGS = ("data", "label_column", "features", "init_from")
_DEFAULT = Config(batch_size=USUAL_BATCH_SIZE)


def describe(config: Config, problem: Problem, init_digest: str) -> Json:
    """Return the content of `config.json`."""
    dataset, features = problem.dataset, problem.features
    fingerprint = dataset.fingerprint()
    return {
        "format_version": records.FORMAT_VERSION,
        "digest": run_digest(config, fingerprint + init_digest),
        "settings": to_json(config),
        "methods": config.methods,
        "origin": init_digest,
        "data": {
            "fingerprint": fingerprint,
            "image_shape": list(dataset.train.inputs.shape[1:]),
            "sizes": problem.sizes,
            "class_names": list(dataset.class_names),
            "class_counts": problem.class_counts,
            "features": None if features is None else features._asdict(),
            "pixel_range": dataset.pixel_range,
            "gain": problem.gain,
            "label_values": dataset.label_values,
            "test_copies": dataset.test_copies,
            "mirrorable": dataset.mirrorable,
            "screened": True,
        },
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        "device": sharding.describe(),
    }


def run_name(config: Config, content: str) -> str:
    """Return the folder's name. `content` identifies the data and any initial weights."""
    named = dataclasses.replace(config, batch_size=config.batch_size or USUAL_BATCH_SIZE)
    return names.run_name(to_json(config), changed_settings(named), content)


def run_digest(config: Config, content: str) -> str:
    """Return a digest that begins with the digits that end the run's name."""
    return names.digest([changed_settings(config), content], digits=16)


def changed_settings(config: Config) -> Json:
    """Return the settings that are off their default, except files. A function stands as its identity."""
    defaults = vars(_DEFAULT) | {name: config.model_default(name) for name in ("dropout", "dtype")}
    return {
        name: value.identity if isinstance(value, Reference) else value
        for name, value in vars(config).items()
        if name not in _FILE_SETTINGS and value != defaults[name]
    }


def read_matching(folder: Path, config: Config, description: Json | None = None) -> Record | None:
    """Return the folder's record of this run, or None if it has no run. Raise if it holds anything else.

    The settings must match. Given the result of `describe`, so must the data and the initial weights.
    """
    record = records.read_if_any(folder)
    if record is None:
        return None
    old = vars(from_record(record))
    new = dict(vars(comparable_config(config, record.conventions)))
    if config.batch_size is None:  # the default depends on the data's size, so any recorded one matches
        new["batch_size"] = old["batch_size"]
    differing = [name for name in old if name not in _FILE_SETTINGS and old[name] != new[name]]
    if description and not differing:
        if description["data"]["fingerprint"] != record.data["fingerprint"]:
            other_columns = [name for name in ("label_column", "features") if old[name] != new[name]]
            differing.append(other_columns[0] if other_columns else "data")
        if description["origin"] != record.config["origin"]:
            differing.append("init_from")
    if differing:
        differences = "; ".join(_difference(name, old[name], new[name]) for name in differing)
        raise InputError(f"{folder}: holds a run with {differences}; choose another --out")
    return record


def _difference(setting: str, old: Any, new: Any) -> str:
    if isinstance(old, Reference) and old.was_edited_into(new):
        return f"{flag(setting)} {old}, whose code has changed"
    if old == new:
        return f"{flag(setting)} {old}, which has changed"
    return f"{flag(setting)} {old}, not {new}"
