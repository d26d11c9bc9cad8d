"""Labels in the forms that people store them, to class indices and names."""

import dataclasses
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mpjax.data.dataset import Dataset, with_note
from mpjax.data.files import composed, listed
from mpjax.errors import InputError

MISSING = ("", "nan", "<NA>")

_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_CASED = re.compile(r"(?i:(.)\1*|((.)\3)+)|.?[a-z][A-Z].?")  # A, Aa, AaBb, hId
_UNSEEN = re.compile(r"[\0\N{ZERO WIDTH SPACE}\N{SOFT HYPHEN}\N{BYTE ORDER MARK}]|\x1b\[[\d;]*m")
_FEW_CLASSES = 20
_UNEVEN = 10  # the largest class over the smallest, from which data counts as long-tailed


def folded(name: str) -> str:
    """One spelling for a word. Single letters keep their case, as in EMNIST, and so do codes like AaBb."""
    name = " ".join(_UNSEEN.sub("", composed(name)).split())
    if _CASED.fullmatch(name):
        return name
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def screened(dataset: Dataset) -> Dataset:
    """The data with one class for all spellings of a label. Labels that are no classes are refused."""
    names, labels = dataset.class_names, dataset.train.labels
    if dataset.label_values or dataset.train.has_sets:  # The classes are settled.
        return dataset
    for name in names:
        if _SPREADSHEET_ERROR.fullmatch(name):
            raise InputError(f"the label {name!r} is a spreadsheet's error; mend or remove those examples")
        if re.search(r".\|.", name):
            raise InputError(
                f"the label {name!r} names several classes; give each example one, or put such sets "
                "in a column named candidates, and leave out --label-column"
            )
    if dataset.train.inputs.ndim == 2:
        _check_column_of_labels(names, labels)
    commonest: dict[str, str] = {}
    for label in np.argsort(-np.bincount(labels, minlength=len(names)), kind="stable"):
        commonest.setdefault(folded(names[label]), names[label])
    if len(commonest) == len(names):
        return dataset
    kept = in_order(commonest.values())
    if len(kept) < 2:
        raise InputError(f"only one class, spelled {listed(names)}; at least two are needed")
    numbers = by_name(np.array(names), kept)
    parts = {role: part._replace(labels=numbers[part.labels]) for role, part in dataset.splits.items()}
    note = f"took {listed([name for name in names if name not in kept])} as other spellings of classes"
    return with_note(dataclasses.replace(dataset, class_names=kept, **parts), note)  # type: ignore[arg-type]


def _check_column_of_labels(names: Sequence[str], labels: np.ndarray) -> None:
    words = [name for name in names if not name.removeprefix("-").isdecimal()]
    for name in words:
        # Among other words NA may be a region, and among many, ? may be a character.
        is_gap = name in ("N/A", "n/a", "NaN") or (name == "?" and len(names) <= _FEW_CLASSES)
        if is_gap or (name in ("NA", "NULL", "null") and len(words) == 1 and len(names) > 2):
            raise InputError(f"the label {name!r} marks a gap; remove those rows, or name their class")
    most = len(labels) / 2
    has_holes = not words and int(names[-1]) - int(names[0]) >= len(names)
    if has_holes and np.bincount(labels).min() == 1:
        most = 2 * math.sqrt(len(labels))
    if len(names) > max(_FEW_CLASSES, most):
        raise InputError(
            f"the labels take {len(names):,} values in {len(labels):,} rows, as a measurement would; "
            "group them into classes"
        )


def counts(labels: np.ndarray, classes: int) -> np.ndarray:
    """The examples of each class. One that has a set of candidates is shared evenly among them."""
    if labels.ndim == 1:
        return np.bincount(labels, minlength=classes)
    members = labels[labels.any(axis=1)] != 0
    return (members / members.sum(axis=1, keepdims=True)).sum(axis=0)


def is_long_tailed(labels: np.ndarray) -> bool:
    sizes = np.unique(labels, return_counts=True)[1]
    return bool(sizes.max() >= _UNEVEN * sizes.min())


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Class names by value if all are numbers, so that 10 follows 9, and otherwise by code point."""
    ordered = sorted(names)
    if all(name.removeprefix("-").isdecimal() for name in ordered):
        ordered.sort(key=int)
    return tuple(ordered)


def encode(
    labels: dict[str, np.ndarray], class_names: Sequence[str] | np.ndarray | None
) -> tuple[dict[str, np.ndarray], tuple[str, ...], tuple[str, ...]]:
    """Each split's labels as positions, the class names, and the stored label that stands for each."""
    widths = {y.shape[1] for y in labels.values() if y.ndim == 2 and y.shape[1] > 1}
    if len(widths) > 1:
        raise InputError(
            f"the splits' one-hot labels have {min(widths)} and {max(widths)} columns; match them"
        )
    flat = {role: flatten(y, f"y_{role}") for role, y in labels.items()}
    distinct = {role: np.unique(y, return_inverse=True) for role, y in flat.items()}
    present = {role: _texts(values) for role, (values, _) in distinct.items()}

    for role, texts in present.items():
        if blank := [text for text in texts if text.strip() in MISSING]:
            raise InputError(
                f"y_{role} has the missing label {blank[0]!r}; drop those examples, or name their class"
            )

    keys = names = in_order(set(present["train"]))
    if len(keys) < 2:
        raise InputError(f"y_train has only one class, {keys[0]!r}; at least two are needed")
    if flat["train"].dtype.kind == "i" and flat["train"].min() < 0 and keys != ("-1", "1"):
        raise InputError(
            f"y_train has the label {keys[0]}, which may mean 'unlabelled'; "
            "drop those examples, or number the classes from 0"
        )
    if class_names is not None:
        names = given_names(class_names)
        keys = _keys_for(names, keys, numeric=flat["train"].dtype.kind == "i")

    index = {key: position for position, key in enumerate(keys)}
    encoded = {}
    for role, (_, inverse) in distinct.items():
        if unknown := [text for text in present[role] if text not in index]:
            raise InputError(
                f"y_{role} has the label {unknown[0]!r}, which y_train lacks; label every split the same way"
            )
        encoded[role] = np.array([index[text] for text in present[role]], np.int32)[inverse]
    return encoded, names, keys


def as_names(
    labels: dict[str, np.ndarray], role: str, class_names: np.ndarray | None, known: Mapping[str, str]
) -> np.ndarray:
    """The class name of each example of one split. `known` gives the name of each label in training."""
    flat = {role: flatten(y, f"y_{role}") for role, y in labels.items()}
    values, inverse = np.unique(flat[role], return_inverse=True)
    texts = _texts(values)
    if class_names is not None:
        names, keys = given_names(class_names), tuple(known)
        present = in_order({text for y in flat.values() for text in _texts(np.unique(y))})
        if names != tuple(known.values()) or not set(present) <= set(keys):
            keys = _keys_for(names, present, numeric=values.dtype.kind == "i")
        texts = [names[keys.index(text)] for text in texts]
    return np.array(texts)[inverse]


def by_name(names: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Each name's position in `class_names`, which may spell it otherwise."""
    index = {name: position for position, name in enumerate(class_names)}
    spelled = {folded(name): position for name, position in index.items()}
    texts = names.tolist()
    for text in sorted(set(texts) - index.keys()):
        if folded(text) not in spelled:
            raise InputError(f"has the class {text!r}, which training lacks; it has {listed(class_names)}")
        index[text] = spelled[folded(text)]
    return np.array([index[text] for text in texts], np.int32)


def flatten(y: np.ndarray, name: str) -> np.ndarray:
    """One int64 or string an example."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim == 2 and y.dtype.kind in "biuf":
        if not (np.isin(y, (0, 1)).all() and (np.count_nonzero(y, axis=1) == 1).all()):
            raise InputError(
                f"{name} has shape {y.shape} but is not one-hot; "
                "give each example one class, not soft or multiple labels"
            )
        return y.argmax(axis=1)
    if y.ndim != 1:
        raise InputError(f"{name} has shape {y.shape}; expected (N,), (N, 1) or one-hot (N, classes)")
    if y.dtype.kind in "SU":
        return y
    if y.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {y.dtype}; expected whole numbers or strings")
    with np.errstate(invalid="ignore"):
        whole = y.astype(np.int64)
    if (whole != y).any():
        raise InputError(f"{name} holds {y[whole != y][0]}; labels must be whole numbers or strings")
    return whole


def _texts(values: np.ndarray) -> list[str]:
    return [composed(v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v)) for v in values]


def given_names(class_names: Sequence[str] | np.ndarray) -> tuple[str, ...]:
    array = np.asarray(class_names)
    if array.ndim != 1:
        raise InputError(f"class_names has shape {array.shape}; expected a list of names")
    names = tuple(_texts(array))
    if len(set(names)) < len(names):
        raise InputError(f"class_names holds {max(names, key=names.count)!r} twice; make the names distinct")
    return names


def _keys_for(names: tuple[str, ...], present: tuple[str, ...], *, numeric: bool) -> tuple[str, ...]:
    """The label that stands for each of the given names."""
    positions = tuple(str(position) for position in range(len(names)))
    if numeric and set(present) <= set(positions):
        return positions
    if set(present) <= set(names):
        return names
    if numeric and len(present) == len(names) and "0" not in present:
        return present
    stray = next(key for key in present if key not in (positions if numeric else names))
    raise InputError(f"the label {stray!r} is none of the {len(names)} class names; name every class")
