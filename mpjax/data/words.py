"""The one rule for the names of splits, inputs and labels, in folders, tables and arrays alike."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from mpjax.errors import InputError

_ROLES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    "dev": "dev",
    "holdout": "holdout",
}
# Each is the first of its splits that no other name has taken.
_STAND_INS = {"dev": ("validation",), "holdout": ("test",), "eval": ("test", "validation")}
# Where two names would serve, the one with the earlier word does.
_AXES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "img", "inputs", "input", "features", "data"), "x"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target", "classes", "class"), "y"),
}
_FILLERS = ("set", "split")

_WORD = re.compile(r"\d+|[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])")
_KNOWN = "|".join(sorted((*_ROLES, *_AXES, *_FILLERS), key=len, reverse=True))
_RUN_TOGETHER = re.compile(f"({_KNOWN})({_KNOWN})?({_KNOWN})?")


class Meaning(NamedTuple):
    role: str | None
    axis: str | None
    """"x" for inputs, "y" for labels."""
    topic: tuple[str, ...]
    """The words that mean nothing here, such as the `seg` of `seg_train`."""
    rank: tuple[int, ...]
    """Lower for a plainer name."""


def meaning(name: str) -> Meaning:
    """
    >>> [meaning(name)[:3] for name in ("Xtrain", "kmnist-test-labels", "test1", "contest")]
    [('train', 'x', ()), ('test', 'y', ('kmnist',)), ('test', None, ()), (None, None, ('contest',))]
    """
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        parts = _RUN_TOGETHER.fullmatch(word)
        words += filter(None, parts.groups()) if parts else [word]
    roles = {_ROLES[word] for word in words if word in _ROLES}
    roles = roles - _STAND_INS.keys() or roles
    role = roles.pop() if len(roles) == 1 else None
    # Labels come last in the table, so `image_labels` are labels.
    position = max((at for at, word in enumerate(_AXES) if word in words), default=-1)
    axis = list(_AXES.values())[position] if position >= 0 else None
    topic = tuple(word for word in words if not (_RUN_TOGETHER.fullmatch(word) or word.isdecimal()))
    return Meaning(role, axis, topic, (len(topic), role is None, position, len(words)))


def assign(names: Iterable[str]) -> dict[tuple[str, str], str]:
    """The plainest name for each (split, axis). One that says neither stands for training, or for inputs.

    >>> assign(["x_test", "x_test2", "y_test2"])
    {('test', 'x'): 'x_test2', ('test', 'y'): 'y_test2'}
    """
    meanings = {name: meaning(name) for name in names}
    splits = {each.role: each.role or "train" for each in meanings.values()}
    for word, wanted in _STAND_INS.items():
        if splits.pop(word, None) and (free := [split for split in wanted if split not in splits.values()]):
            splits[word] = free[0]
    chosen: dict[tuple[str, str], str] = {}
    for name in sorted(meanings, key=lambda name: (meanings[name].rank, name)):
        role, axis, _, rank = meanings[name]
        if role not in splits:
            continue
        key = splits[role], axis or "x"
        if (first := chosen.setdefault(key, name)) != name and meanings[first].rank == rank:
            raise InputError(f"holds the {key[0]} split twice, as {first!r} and {name!r}; keep one")
    for name, each in meanings.items():  # `y_test2` goes with `x_test2`, where there is one
        inputs, labels = (chosen.get((splits.get(each.role, ""), axis)) for axis in "xy")
        if inputs and labels and each.axis != "y" and _numbers(name) == _numbers(labels) != _numbers(inputs):
            chosen[splits[each.role], "x"] = name
    return chosen


def _numbers(name: str) -> list[str]:
    return re.findall(r"\d+", name)


def of_one_topic(names: Iterable[str]) -> list[str]:
    """Those with no other words than the plainest name of inputs has: beside `x_test`, not `x_test_ids`."""
    meanings = {name: meaning(name) for name in names}
    inputs = [each for each in meanings.values() if each.axis != "y"]
    if not inputs:
        return []
    first = min(inputs, key=lambda each: (each.role not in ("train", None), each.rank))
    return [name for name, each in meanings.items() if each.topic in ((), first.topic)]
