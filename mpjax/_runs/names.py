"""The names of run and study folders. Released commands find their runs by them, so they never change."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from mpjax._runs.records import Json

DIGITS = 8  # of the digest that ends a name
_LONGEST_WORD = 40


def run_name(settings: Json, changed: Json, content: str) -> str:
    """Return the main settings, and then a digest of the data's `content` and of the `changed` settings.

    Settings at their default are not in the digest, so adding a new one renames no run.
    """
    model, objective = (_word(settings[role]) for role in ("model", "objective"))
    loss = f"alpha{settings['alpha']:g}" if objective == "intersection" else objective
    data = _data_name(settings["data"])
    return f"{data}-{model}-{loss}-seed{settings['seed']}-{digest([changed, content])}"


def study_name(data: str, run_names: list[str]) -> str:
    return f"{_data_name(data)}-{len(run_names)}runs-{digest(sorted(run_names))}"


def digest(content: Any, digits: int = DIGITS) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:digits]


def suffix(name: str) -> str:
    """Return what stays of a run's name when its data is renamed."""
    return name.rpartition("-seed")[2]


def _data_name(data: str) -> str:
    return _word(Path(data).resolve().name.split(".")[0]) or "data"


def _word(name: str | Json) -> str:
    """Return a name, or that of a recorded function, in characters that suit a folder."""
    text = name if isinstance(name, str) else name["name"].strip("<>")
    return re.sub(r"[^\w-]+", "-", text)[:_LONGEST_WORD]
