"""The run folder's plain files. Reports read runs through this module, without the trainer."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from mpjax._core import files
from mpjax._core.files import OUTPUT_MARKER
from mpjax._runs import upgrade
from mpjax._runs.locks import LOCK
from mpjax.errors import InputError

FORMAT_VERSION = 3

CONFIG, METRICS, SUMMARY, DIVERGED = "config.json", "metrics.jsonl", "summary.json", "diverged.json"
OUT_OF_MEMORY = "out-of-memory.json"  # of the last attempt; the next may have a larger machine
ENDINGS = (SUMMARY, DIVERGED, OUT_OF_MEMORY)
CHECKPOINT = "checkpoint"
HASHES = "example-hashes.npz"
# A folder that holds only these is still free for a new run.
_BEFORE_CONFIG = {OUTPUT_MARKER, HASHES, LOCK, ".partial", "config.json.partial"}
_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}

Json = dict[str, Any]

LOSSES = ("objective", "label_smoothing", "focal_gamma", "doubt")
"""The keys of a run's `methods` that replace the loss. The others are regularisers."""


class Record(NamedTuple):
    """A run folder's files. The last three say how the run has ended, if it has."""

    path: Path
    config: Json
    metrics: list[Json]
    summary: Json | None = None
    diverged: Json | None = None
    out_of_memory: Json | None = None

    @property
    def data(self) -> Json:
        """What the config records of the run's data."""
        return upgrade.DATA_DEFAULTS | self.config["data"]

    @property
    def conventions(self) -> upgrade.Conventions:
        return upgrade.conventions(self.config)

    @property
    def content(self) -> str:
        """What identifies the run's data and initial weights, wherever they lie."""
        return self.data["fingerprint"] + self.config["origin"]


def flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def read(folder: Path) -> Record:
    config = read_config(folder)
    endings = [_read_object(folder / name) for name in ENDINGS]
    return Record(folder, config, read_lines(folder / METRICS), *endings)


def read_config(folder: Path) -> Json:
    config = _read_object(folder / CONFIG)
    if config is None:
        cause = f"holds no {CONFIG}" if folder.is_dir() else "no such run folder"
        raise InputError(f"{folder}: {cause}")
    version = config.get("format_version")
    if not isinstance(version, int) or not {"settings", "data"} <= config.keys():
        raise InputError(f"{folder / CONFIG}: was not written by mpjax")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder}: has format {version}, and this mpjax reads up to {FORMAT_VERSION}; upgrade it"
        )
    return upgrade.upgraded(config)


def read_if_any(folder: Path) -> Record | None:
    """Return the run in a folder that is about to be trained in; None if the folder is new or empty."""
    if (folder / CONFIG).exists():
        return read(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, not a folder; choose another --out")
    whole = {path.name for path in folder.glob("*") if not path.name.endswith(files.PARTIAL)}
    others = whole - _BEFORE_CONFIG - _SYSTEM_FILES
    if others:
        raise InputError(f"{folder}: holds other files, such as {min(others)!r}; choose another --out")
    return None


def write(folder: Path, name: str, content: Json | list[Json]) -> None:
    """Write JSON, with a line for each key; or for a list, JSON Lines."""
    if isinstance(content, list):
        lines = [json.dumps(item) for item in content]
    else:
        lines = ["{", ",\n".join(f" {json.dumps(key)}: {json.dumps(content[key])}" for key in content), "}"]
    replace(folder / name, "".join(line + "\n" for line in lines).encode())


def replace(path: Path, content: bytes) -> None:
    """Write a file in one step, so that a kill leaves the old one or the new."""
    files.write(path, content, files.in_own_folder)


def append(folder: Path, name: str, line: Json) -> None:
    """Add a line of JSON. A kill may cut it short, and `read` then passes over it."""
    with (folder / name).open("ab") as file:
        file.write(f"{json.dumps(line)}\n".encode())
        file.flush()
        os.fsync(file.fileno())


def keep_out_of_data(folder: Path, data: Path) -> None:
    """Mark what is about to be made inside the data's own folder, or it would be read as a class."""
    path = folder.resolve()
    if data.expanduser().resolve() in path.parents:
        top = next((each for each in reversed(path.parents) if not each.exists()), path)
        top.mkdir(exist_ok=True)
        (top / OUTPUT_MARKER).touch()


def _read_object(path: Path) -> Json | None:
    return _parse(path.read_bytes(), path) if path.is_file() else None


def read_lines(path: Path) -> list[Json]:
    lines = path.read_bytes().split(b"\n") if path.is_file() else []
    if lines and not _is_complete(lines[-1]):
        lines.pop()  # cut short by a kill, or in a copy that was taken of a running job
    return [_parse(line, path) for line in lines if line.strip()]


def _is_complete(line: bytes) -> bool:
    return b"{" in line and line.count(b"{") == line.count(b"}")


def _parse(text: bytes, path: Path) -> Json:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: is not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: was not written by mpjax")
    return content
