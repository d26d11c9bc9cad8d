"""JSON files that survive a kill, as run and study folders hold them."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from mpjax._core import files
from mpjax.errors import InputError

FORMAT_VERSION = 4
DIGITS = 8  # of the digest that ends a folder's name

Json = dict[str, Any]


def digest(content: Any, digits: int = DIGITS) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:digits]


def write(path: Path, content: Json | list[Json]) -> None:
    """Write JSON, with a line for each key; or for a list, JSON Lines."""
    if isinstance(content, list):
        lines = [json.dumps(item) for item in content]
    else:
        lines = ["{", ",\n".join(f" {json.dumps(key)}: {json.dumps(content[key])}" for key in content), "}"]
    replace(path, "".join(line + "\n" for line in lines).encode())


def replace(path: Path, content: bytes) -> None:
    """Write a file in one step, so that a kill leaves the old one or the new."""
    files.write(path, content, files.in_own_folder)


def append(path: Path, line: Json) -> None:
    """Add a line of JSON. A kill may cut it short, and `read_lines` then passes over it."""
    with files.naming_errors(path), path.open("ab") as file:
        file.write(f"{json.dumps(line)}\n".encode())
        file.flush()
        os.fsync(file.fileno())


def read(path: Path) -> Json | None:
    return _parse(path.read_bytes(), path) if path.is_file() else None


def read_versioned(path: Path) -> Json | None:
    """Read a file that names its format, and refuse one that a later mpjax wrote."""
    content = read(path)
    if content is None:
        return None
    version = content.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{path}: was not written by mpjax")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format {version}, and this mpjax reads up to {FORMAT_VERSION}; upgrade it"
        )
    return content


def read_lines(path: Path) -> list[Json]:
    lines = path.read_bytes().split(b"\n") if path.is_file() else []
    if lines:
        try:
            _parse(lines[-1], path)
        except InputError:
            lines.pop()  # cut short by a kill, or in a copy that was taken of a running job
    return [_parse(line, path) for line in lines if line.strip()]


def _parse(text: bytes, path: Path) -> Json:
    try:
        content = json.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: is not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: was not written by mpjax")
    return content
