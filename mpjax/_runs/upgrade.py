"""Read the run folders of earlier formats in today's terms. No other module tells the formats apart."""

from pathlib import Path
from typing import Any, NamedTuple


class Conventions(NamedTuple):
    """What depends on the format that began a run. The run keeps these when it is resumed."""

    screens_data: bool = True  # for copies and for faults of the labels, before it is split
    checks_brightness: bool = True  # of new images, against that of the training images
    stores_hashes: bool = True  # of the training examples
    default_batch_size: int | None = None  # None if it depends on the data
    shallow_digests: bool = False  # of a user's functions


CURRENT = Conventions()
BEFORE_FORMAT_3 = Conventions(
    screens_data=False,
    checks_brightness=False,
    stores_hashes=False,
    default_batch_size=128,
    shallow_digests=True,
)

# What an entry of "data" means where the format that began the run did not write it.
DATA_DEFAULTS = {"features": None, "pixel_range": None, "gain": 1, "label_values": None}

_FORMAT_1_METHODS = {
    "label_smoothing": "label smoothing",
    "focal_gamma": "focal loss",
    "hidden_weight": "hidden penalty",
    "activity_weight": "activity penalty",
    "dropout": "dropout",
    "weight_decay": "L2",
}


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """Return a run's `config.json` in today's terms. Its `format_version` stays that of the file."""
    settings, data = config["settings"], config["data"]
    if config["format_version"] >= 3 or not (isinstance(settings, dict) and isinstance(data, dict)):
        return config
    if config["format_version"] == 1:
        config = {"methods": _methods_of_format_1(settings)} | config
    # At a dropout of 0, a user's model ran with its own default.
    model = settings.get("model")
    dropout = model.get("options", {}).get("dropout") if isinstance(model, dict) else None
    if isinstance(dropout, float) and 0 < dropout < 1 and not settings.get("dropout"):
        methods = config.get("methods", {}) | {"dropout": "dropout"}
        config = config | {"settings": settings | {"dropout": dropout}, "methods": methods}
    return {"origin": ""} | config | {"data": data | {"screened": False, "mirrorable": True}}


def conventions(config: dict[str, Any]) -> Conventions:
    """Return an upgraded config's conventions. Resuming raises its version, so that cannot tell them."""
    return CURRENT if config["data"]["screened"] else BEFORE_FORMAT_3


def former_digests(settings: dict[str, Any]) -> set[str]:
    """Return the digests that an earlier format gave a run's functions, where they are not today's."""
    functions = [value for value in settings.values() if isinstance(value, dict)]
    shallow = {each["shallow_digest"] for each in functions if "shallow_digest" in each}
    return shallow - {each["digest"] for each in functions}


def arrays_folder(checkpoint: Path) -> Path:
    """Return the folder that holds a checkpoint's arrays. Format 1 has no inner one."""
    inner = checkpoint / "default"
    return inner if inner.is_dir() else checkpoint


def _methods_of_format_1(settings: dict[str, Any]) -> dict[str, str]:
    on = {name: value for name, value in settings.items() if value}
    methods = {name: method for name, method in _FORMAT_1_METHODS.items() if name in on}
    has_alpha_or_prior = on.get("alpha", 1) != 1 or on.get("prior") == "frequency"
    if has_alpha_or_prior and on.get("objective") != "likelihood":
        return {"objective": "α"} | methods
    return methods
