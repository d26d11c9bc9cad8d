"""Tells from a folder's, table's or array's name which split it is, and if it holds inputs or labels."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mpjax.data.dataset import SPLITS
from mpjax.data.files import list_folder, listed, reading
from mpjax.errors import InputError

TABLE_FILE = re.compile(r"(.*?)\.((csv|tsv|tab|txt|data|arff)(\.gz|\.bz2|\.xz)?|parquet|xlsx)", re.IGNORECASE)

# The names of a column or an array that says whose example each is, as `snake_case` gives them.
_PEOPLE = "patient|subject|subj|participant|person|user|customer|speaker"
PERHAPS_SUBJECTS = "volunteer|donor|client|animal|mouse|rat|pid"  # Alone, these may name a feature.
_ANYONE = f"({_PEOPLE}|{PERHAPS_SUBJECTS})"
SUBJECT = re.compile(
    f"{_PEOPLE}|id_?{_ANYONE}|{_ANYONE}_?(id|uuid|identifier|no|nr|nbr|num|number|code|key|name)|mrn|ptid|usubjid"
)

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    "dev": "dev",
    "holdout": "holdout",
}
# Each of these becomes the first of its splits that no other name has taken.
_AMBIGUOUS_SPLITS = {"dev": ("validation",), "holdout": ("test",), "eval": ("test", "validation")}
# Where two names would serve, the one with the earlier word does.
_KIND_OF_WORD = {
    **dict.fromkeys(("x", "images", "image", "imgs", "img", "inputs", "input", "features", "data"), "x"),
    **dict.fromkeys(("embeddings", "embedding"), "x"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target", "classes", "class"), "y"),
}

_WORD = re.compile(r"\d+|[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![a-z])")
_KNOWN_WORD = "|".join(sorted((*_SPLIT_OF_WORD, *_KIND_OF_WORD, "set", "split"), key=len, reverse=True))
_KNOWN_WORDS = re.compile(f"({_KNOWN_WORD})({_KNOWN_WORD})?({_KNOWN_WORD})?")  # As in `xtrain`.


class ParsedName(NamedTuple):
    split: str | None  # One of `SPLITS` or of `_AMBIGUOUS_SPLITS`.
    kind: str | None  # "x" for inputs, "y" for labels.
    other_words: tuple[str, ...]  # Such as the `seg` of `seg_train`.
    rank: tuple[int, ...]  # Lower for a plainer name.


def parse(name: str) -> ParsedName:
    """Split a name into words, and look them up.

    >>> [parse(name)[:3] for name in ("Xtrain", "kmnist-test-labels", "test1", "contest")]
    [('train', 'x', ()), ('test', 'y', ('kmnist',)), ('test', None, ()), (None, None, ('contest',))]
    """
    words: list[str] = []
    other_words = []
    for word in map(str.lower, _WORD.findall(name)):
        known = _KNOWN_WORDS.fullmatch(word)
        if known:
            words.extend(part for part in known.groups() if part)
        else:
            words.append(word)
            if not word.isdecimal():
                other_words.append(word)
    split_names = {_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD}
    if not split_names <= _AMBIGUOUS_SPLITS.keys():  # `holdout_test` is the test split.
        split_names -= _AMBIGUOUS_SPLITS.keys()
    split = split_names.pop() if len(split_names) == 1 else None
    kind, kind_rank = None, -1
    for position, word in enumerate(_KIND_OF_WORD):  # The last match wins, so `image_labels` are labels.
        if word in words:
            kind, kind_rank = _KIND_OF_WORD[word], position
    rank = (len(other_words), split is None, kind_rank, len(words))
    return ParsedName(split, kind, tuple(other_words), rank)


def snake_case(name: str) -> str:
    """Return `patient_id` for `PatientID` and for `Patient id`."""
    return "_".join(re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+(?![a-z])", name)).lower()


def assign(names: Iterable[str]) -> dict[tuple[str, str], str]:
    """Return the plainest name for each (split, kind). A name that does not say is taken for training inputs.

    >>> assign(["x_test", "x_test2", "y_test2"])
    {('test', 'x'): 'x_test2', ('test', 'y'): 'y_test2'}
    """
    parsed = {name: parse(name) for name in names}
    split_names = _resolve_splits({each.split for each in parsed.values()})
    parsed = {name: each for name, each in parsed.items() if each.split in split_names}
    chosen: dict[tuple[str, str], str] = {}
    for name in sorted(parsed, key=lambda name: (parsed[name].rank, name)):
        split, kind = split_names[parsed[name].split], parsed[name].kind or "x"
        plainest = chosen.setdefault((split, kind), name)
        if plainest != name and parsed[plainest].rank == parsed[name].rank:
            raise InputError(f"holds the {split} split twice, as {plainest!r} and {name!r}; keep one")
    for name, each in parsed.items():  # `y_test2` goes with `x_test2`, where there is one.
        split = split_names[each.split]
        if each.kind != "y" and (split, "y") in chosen:
            label_numbers = _numbers_in(chosen[split, "y"])
            if _numbers_in(name) == label_numbers and _numbers_in(chosen[split, "x"]) != label_numbers:
                chosen[split, "x"] = name
    return chosen


def assign_inputs(names: Iterable[str]) -> dict[str, str]:
    """Return the plainest name of inputs for each split."""
    return {split: name for (split, kind), name in assign(names).items() if kind == "x"}


def assign_tables(path: Path, widely: bool = True) -> tuple[dict[str, Path], list[str]]:
    """Return a folder's tables by the split that they are named for, and notes. A file is for training.

    Unless they are sought `widely`, a split gets no table of another name or format than the others'.
    """
    if not path.is_dir():
        return {"train": path}, []
    matches = {Path(entry): TABLE_FILE.fullmatch(entry.name) for entry in list_folder(path)}
    stems = {file: match[1] for file, match in matches.items() if match and parse(match[1]).split}
    if not widely:
        stems = {file: stem for file, stem in stems.items() if _is_plain_text(file)} or stems
    files: dict[str, Path] = {}
    with reading(path):
        # Beside plain text, a table of the same name in another format is taken for a copy.
        for file in sorted(stems, key=lambda file: not _is_plain_text(file)):
            first = files.setdefault(stems[file], file)
            if first != file and _is_plain_text(first) == _is_plain_text(file):
                raise InputError(f"holds both {first.name!r} and {file.name!r}; keep one")
        related = drop_unrelated(files)
        covered = {parse(stem).split for stem in related}
        others = [stem for stem in files if widely and parse(stem).split not in covered]
        chosen = assign_inputs([*related, *others])
    unused = [files[stem].name for stem in files if stem not in chosen.values()]
    notes = (
        [f"did not read {listed(unused)}; to use their rows, join them to a split's table"] if unused else []
    )
    return {split: files[chosen[split]] for split in sorted(chosen, key=SPLITS.index)}, notes


def _is_plain_text(file: Path) -> bool:
    return file.suffix.lower() in (".csv", ".tsv", ".tab", ".txt")


def drop_unrelated(names: Iterable[str]) -> list[str]:
    """Drop the names whose other words differ from the training inputs': beside `x_test`, `x_test_ids`."""
    parsed = {name: parse(name) for name in names}
    inputs = [each for each in parsed.values() if each.kind != "y"]
    if not inputs:
        return []
    plainest = min(inputs, key=lambda each: (each.split not in ("train", None), each.rank))
    return [name for name, each in parsed.items() if each.other_words in ((), plainest.other_words)]


def _resolve_splits(found: set[str | None]) -> dict[str | None, str]:
    """Map the splits that names state to `SPLITS`. An ambiguous one is left out if its places are taken."""
    resolved = {split: split or "train" for split in found if split not in _AMBIGUOUS_SPLITS}
    for ambiguous, places in _AMBIGUOUS_SPLITS.items():
        free = [split for split in places if split not in resolved.values()]
        if ambiguous in found and free:
            resolved[ambiguous] = free[0]
    return resolved


def _numbers_in(name: str) -> list[str]:
    return re.findall(r"\d+", name)
