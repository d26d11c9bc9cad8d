"""What a study calls its methods, settings, data sets and folders, and how it reads its arguments."""

import math
import numbers
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from mpjax._metrics import Metric
from mpjax.errors import InputError

CROSS_ENTROPY, WINNERS = "cross-entropy", "winners"

_TOO_MANY_POINTS = 10
_SUFFIXES = re.compile(r"(\.([a-z]{2,4}|bz2|parquet))+$", re.IGNORECASE)
_SYMBOLS = {"alpha": "α =", "gamma": "γ =", "objective": ""}  # for the last word of a setting's name


def slug(name: str) -> str:
    """Return a method's name as it is typed in a flag, or stands in a file's name.

    >>> slug("α + L2"), slug("Label smoothing")
    ('alpha-l2', 'label-smoothing')
    """
    return re.sub(r"[\W_]+", "-", name.replace("α", "alpha").lower()).strip("-")


def describe(settings: dict[str, Any]) -> str:
    """Return the settings as a label.

    >>> describe({"alpha": 4.0, "learning_rate": 0.01, "augment": False})
    'α = 4, learning rate 0.01, augment off'
    """
    parts = []
    for name, value in settings.items():
        if isinstance(value, bool):
            value = "on" if value else "off"
        elif isinstance(value, float):
            value = f"{value:.12g}"
        elif value is None:
            value = "none"
        *words, last = name.split("_")
        parts.append(" ".join([*words, _SYMBOLS.get(last, last), str(value)]).lstrip())
    return ", ".join(parts)


def data_names(paths: Iterable[str]) -> dict[str, str]:
    """Return each data set's short name, by path; or whole paths, if two would share a name.

    >>> list(data_names(["tables/letter.csv.gz", "/data/pets", "digits", "ViT-B/16"]).values())
    ['letter', 'pets', 'digits', 'ViT-B/16']
    """
    names = {}
    for path in paths:
        is_path = _SUFFIXES.search(path) or path.startswith(("/", ".", "~")) or path.endswith("/")
        names[path] = (is_path and _SUFFIXES.sub("", PurePath(path).name)) or path
    return names if len(set(names.values())) == len(names) else {path: path for path in names}


def winner_folder(method: str, key: str) -> str:
    """Return where in the study a winner is trained again as an ordinary run."""
    return f"{WINNERS}/{slug(method)[:40]}-{key}"


def place_name(data: str, condition: str) -> str:
    return " with ".join(filter(None, [data, condition]))


def as_list(names: Any) -> list[Any]:
    """Return one name or function, or several, as a list without repeats."""
    return [names] if isinstance(names, str) or callable(names) else list(dict.fromkeys(names))


def check_margin(margin: float | None, metrics: Iterable[Metric] = ()) -> None:
    """A margin that was meant in points, and is read as a fraction, would make all methods equivalent."""
    if margin is not None and not (isinstance(margin, numbers.Real) and 0 <= margin < math.inf):
        raise InputError(f"--margin must be finite and at least 0, not {margin!r}")
    for metric in metrics:
        if margin and metric.whole and margin * metric.display_scale >= _TOO_MANY_POINTS:
            raise InputError(
                f"--margin {margin:g} is {margin * metric.display_scale:g} points of {metric.title}, "
                f"and one point is {1 / metric.display_scale:g}; give less, or another --metric"
            )
