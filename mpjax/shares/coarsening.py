"""Brings two samples that were recorded differently to what they have in common.

That is always safe: a coarser variable can only raise the limit (Theorem 2). The population holds the event,
so known cases that take only some of its values are the signal. Values that it lacks are a difference.
"""

import itertools
import re

import numpy as np

from mpjax.data import copies
from mpjax.data.files import listed
from mpjax.data.images import decoding
from mpjax.data.tables.schema import FEATURE_ROLES, Column, Schema
from mpjax.errors import InputError
from mpjax.shares.pairs import Pair

_FOREIGN = 200  # The population lacks the values that it holds this many times more seldom than the event.
_WINDOW_EXAMPLES = 160  # See `_window`.
_MOST_GAPS = 0.1  # Where the shares of empty cells differ by more, the gaps may depend on the case.
_COARSEST_STEP = 1 / 3  # In standard deviations. With a larger step it matters how halves were rounded.
_FEW_VALUES, _MANY_VALUES = 5, 20
_LEAST_SIDE = 4
_MARKS_THE_KNOWN = re.compile(r"(is|has|was)?[\W_]*(known|confirmed|diagnosed|labell?ed)", re.IGNORECASE)


def coarsened(pair: Pair, *, trusts_columns: bool) -> Pair:
    """Return the pair in a common form, but for `with_same_gaps`. Refuse one that still differs."""
    pair = _images_alike(pair) if pair.schema is None else _columns_alike(pair, pair.schema, trusts_columns)
    for name, statistic in (_OF_IMAGES if pair.schema is None else _OF_ROWS).items():
        values = [statistic(_numbers(inputs, pair.schema)) for inputs in (pair.event, pair.population)]
        if _is_foreign(*values):
            raise InputError(
                f"the known cases differ in their {name} from all of the population, which should hold some "
                "like them; record, scale and save both samples in one way"
            )
    return pair


def with_same_gaps(pair: Pair, rng: np.random.Generator) -> Pair:
    """Where one sample has more empty cells, give each row the gaps of a random row of the other too."""
    gaps = [np.isnan(pair.event), np.isnan(pair.population)]
    first, second = (each.mean(axis=0) for each in gaps)
    error = np.sqrt((first + second) / 2 * sum(1 / len(each) for each in gaps))
    differs = (np.abs(first - second) > 2 * error) | ((first == 0) != (second == 0))
    event, population = (
        np.where(differs & others[rng.integers(len(others), size=len(inputs))], np.nan, inputs)
        for inputs, others in [(pair.event, gaps[1]), (pair.population, gaps[0])]
    )
    return pair._replace(event=event, population=population)


def slices(schema: Schema) -> dict[str, slice]:
    """Return where each feature lies in a row."""
    ends = itertools.accumulate(column.size for column in schema.features)
    return {
        column.name: slice(end - column.size, end) for column, end in zip(schema.features, ends, strict=True)
    }


def _columns_alike(pair: Pair, schema: Schema, trusts_columns: bool) -> Pair:
    event, population, places = pair.event.copy(), pair.population.copy(), slices(schema)
    _check_scaling(*(_numbers(inputs, schema) for inputs in (event, population)))
    reasons, rounded = {}, []
    for column in schema.features:
        known, everyone = event[:, places[column.name]], population[:, places[column.name]]
        if column.role == "vector":
            _check_scaling(known, everyone)
        if column.role == "number":
            _empty_codes(known, everyone)
            _empty_codes(everyone, known)
        reasons[column.name] = _reason_to_leave_out(column, known, everyone)
        if not reasons[column.name] and column.role != "category" and _round_alike(known, everyone):
            rounded.append(column.name)
    if not trusts_columns:
        marks = _marks_of_the_known(
            event, population, {name: x for name, x in places.items() if not reasons[name]}
        )
        reasons |= dict.fromkeys(marks, "it marks which cases are known")

    columns = [
        Column(x.name, "ignored", reasons[x.name]) if reasons.get(x.name) else x for x in schema.columns
    ]
    schema = schema._replace(columns=tuple(columns))
    if not any(column.role in FEATURE_ROLES for column in columns):
        raise InputError(f"no column is left{str(schema).partition('the features are ')[2]}")
    kept = np.concatenate([np.arange(event.shape[1])[places[column.name]] for column in schema.features])
    notes = [str(schema), *([f"rounded {listed(rounded)} alike in both samples"] if rounded else [])]
    inputs = np.ascontiguousarray(event[:, kept]), np.ascontiguousarray(population[:, kept])
    return pair._replace(event=inputs[0], population=inputs[1], schema=schema, notes=tuple(notes))


def _empty_codes(sample: np.ndarray, other: np.ndarray) -> None:
    """Empty the cells that hold one sample's stand-in for a gap, such as −999 or the mean. 0 is a value."""
    values, counts = np.unique(sample[np.isfinite(sample) & (sample != 0)], return_counts=True)
    if len(values) >= _MANY_VALUES and counts.max() >= _MANY_VALUES * np.median(counts):
        code = values[counts.argmax()]
        if np.mean(other == code) < np.mean(sample == code) / _FOREIGN:
            sample[sample == code] = np.nan


def _reason_to_leave_out(column: Column, known: np.ndarray, everyone: np.ndarray) -> str:
    if abs(np.isnan(known).mean() - np.isnan(everyone).mean()) > _MOST_GAPS:
        return "one sample fills it in more often"
    for ours, theirs in zip(known.T, everyone.T, strict=True):
        ours, theirs = ours[~np.isnan(ours)], theirs[~np.isnan(theirs)]
        if not (ours.size and theirs.size):
            continue
        if column.role == "category":
            if _has_foreign_words(ours.astype(int), theirs.astype(int), len(column.words)):
                return "the known cases have words there that the population lacks"
            continue
        step = _coarser_step(ours, theirs)
        ours, theirs = (_rounded(ours, step), _rounded(theirs, step)) if step else (ours, theirs)
        if (
            step > _COARSEST_STEP * max(ours.std(), theirs.std())
            or _is_banded(ours, theirs)
            or _is_banded(theirs, ours)
        ):
            return "one sample records it far more coarsely"
        if column.role != "vector" and _is_foreign(ours, theirs):
            return "the known cases have values there that the population lacks"
    return ""


def _window(population: np.ndarray) -> float:
    """Return the least share of the known cases whose absence from this population would be no chance."""
    return float(np.clip(_WINDOW_EXAMPLES / len(population), 0.1, 1))


def _is_foreign(known: np.ndarray, everyone: np.ndarray) -> bool:
    """Return whether the population lacks some range of values that holds many of the known cases."""
    known, everyone = np.sort(known), np.sort(everyone)
    size = min(len(known), max(_MANY_VALUES, round(_window(everyone) * len(known))))
    starts = np.unique(np.append(np.arange(0, len(known) - size, max(1, size // 2)), len(known) - size))
    low, high = known[starts], known[starts + size - 1]
    inside = np.searchsorted(everyone, high, side="right") - np.searchsorted(everyone, low)
    return bool((inside / len(everyone) <= size / len(known) / _FOREIGN).any())


def _has_foreign_words(known: np.ndarray, everyone: np.ndarray, words: int) -> bool:
    ours, theirs = (np.bincount(each, minlength=words) / len(each) for each in (known, everyone))
    by_chance = 3 * np.mean(np.bincount(known)[known] == 1)  # Words that are seen once are often unseen.
    return ours[theirs <= ours / _FOREIGN].sum() > min(0.5, _window(everyone) / 4 + by_chance)


def _step(values: np.ndarray) -> float:
    """Return the greatest power of ten of which nearly all the values are multiples; 0 if they are finer."""
    for power in range(3, -7, -1):
        if _are_multiples(values, 10.0**power).mean() >= 0.99:
            return 10.0**power
    return 0.0


def _coarser_step(first: np.ndarray, second: np.ndarray) -> float:
    """Return the step of the sample that was rounded; 0 if neither is coarser than it may be by chance."""
    (_, fine), (step, coarse) = sorted(
        [(_step(first), first), (_step(second), second)], key=lambda each: each[0]
    )
    are_codes = step > 1 and len(np.unique(fine)) < _FEW_VALUES
    if not step or _step(fine) == step or are_codes:
        return 0.0
    is_one_common_value = np.ptp(coarse) == 0 and np.mean(fine == coarse[0]) > 1 / _MANY_VALUES
    return 0.0 if is_one_common_value or _are_multiples(fine, step).mean() ** len(coarse) > 1e-3 else step


def _are_multiples(values: np.ndarray, step: float) -> np.ndarray:
    return np.abs(values - _rounded(values, step)) <= np.minimum(2e-7 * np.abs(values), step / 100)  # float32


def _rounded(values: np.ndarray, step: float) -> np.ndarray:
    return np.round(values, -round(np.log10(step))) + 0.0


def _round_alike(known: np.ndarray, everyone: np.ndarray) -> bool:
    """Round both in place to the coarser sample's step, and through float32 if that is. Return whether so."""
    steps = []
    for ours, theirs in zip(known.T, everyone.T, strict=True):
        present = [each[~np.isnan(each)] for each in (ours, theirs)]
        steps.append(_coarser_step(*present) if all(map(len, present)) else 0)
        is_single = [
            np.array_equal(each, each.astype(np.float32)) for each in present if np.abs(each).sum() < 1e30
        ]
        for values in (ours, theirs):
            values[:] = _rounded(values, steps[-1]) if steps[-1] else values
            values[:] = values.astype(np.float32) if len(is_single) == 2 and any(is_single) else values
    return any(steps)


def _is_banded(coarse: np.ndarray, fine: np.ndarray) -> bool:
    """Return whether one sample keeps to a few values, like every fifth year, and the other lies between."""
    values = np.unique(coarse)
    between = fine[(values[0] <= fine) & (fine <= values[-1])]
    keeps_to_few = _FEW_VALUES - 1 <= len(values) <= len(coarse) / _FEW_VALUES
    has_more = len(np.unique(between)) >= 1.75 * len(values)
    return keeps_to_few and has_more and np.isin(between, values).mean() <= 0.6


def _marks_of_the_known(event: np.ndarray, population: np.ndarray, places: dict[str, slice]) -> list[str]:
    """Return the columns with one value for all known cases, which in the population only their copies have.

    A name such as `confirmed` says so too.
    """
    constant = {name: at for name, at in places.items() if len(np.unique(event[:, at])) == 1}
    others = [
        index for name, at in places.items() if name not in constant for index in range(at.start, at.stop)
    ]
    marks = [name for name in constant if _MARKS_THE_KNOWN.fullmatch(name)]
    if constant and others and copies.numbers({"all": population[:, others]}) is not None:
        is_copy = np.isin(copies.hashes(population[:, others]), copies.hashes(event[:, others]))
        for name, at in constant.items():
            has_value = population[:, at.start] == event[0, at.start]
            if has_value.any() and not has_value.all() and is_copy[has_value].mean() > 0.9:
                marks.append(name)
    return marks


def _check_scaling(known: np.ndarray, everyone: np.ndarray) -> None:
    """Refuse samples of which only one has rows of one length, or which were each standardised alone."""
    if known.shape[1] < 2 or min(len(known), len(everyone)) < _MANY_VALUES:
        return
    both = [np.nan_to_num(each) for each in (known, everyone)]
    for order in (1, 2):
        has_unit_rows = [
            np.mean(np.abs(np.linalg.norm(each, order, axis=1) - 1) < 1e-3) > 0.99 for each in both
        ]
        if has_unit_rows[0] != has_unit_rows[1] and all((each % 1).any() for each in both):
            raise InputError("only one sample's vectors are normalised; normalise both, or neither")
    if (
        np.allclose(both[0].mean(axis=0), 0, atol=1e-4)
        and np.isclose(both[0].std(axis=0), 1, atol=0.03).any()
    ):
        raise InputError("the known cases were standardised by themselves; give both samples unscaled")


def _numbers(inputs: np.ndarray, schema: Schema | None) -> np.ndarray:
    """Return images as floats, or the columns of rows that are no words."""
    if schema is None:
        return inputs.astype(np.float32)
    return inputs[
        :, np.array([column.role != "category" for column in schema.features for _ in range(column.size)])
    ]


_OF_ROWS = {"length as vectors": lambda rows: np.linalg.norm(np.nan_to_num(rows), axis=1).round(3)}
_OF_IMAGES = {
    "brightness": lambda images: images.mean(axis=(1, 2, 3)),
    "contrast": lambda images: images.std(axis=(1, 2, 3)),
    "sharpness": lambda images: np.abs(np.diff(images, axis=2, append=images[:, :, -1:])).mean(
        axis=(1, 2, 3)
    ),
}


def _images_alike(pair: Pair) -> Pair:
    """Shrink both samples until neither the size of the sources nor their compression shows."""
    assert pair.recordings is not None
    known, everyone = pair.recordings
    shapes = [np.median(each[:, 1] / each[:, 0]) for each in (known, everyone)]
    if max(shapes) > 1.1 * min(shapes):
        raise InputError(
            "the two samples' images have other proportions, which resizing would show; crop them alike"
        )
    sides, losses = (
        np.concatenate([known[:, 0], everyone[:, 0]]),
        [each[:, 2].mean() for each in (known, everyone)],
    )
    factor, cause = 1, ""
    if max(losses) > 1.1 * min(losses):
        factor, cause = 4, "compression"
    elif np.ptp(sides):
        factor, cause = 2, "size"
    height, width, channels = pair.event.shape[1:]
    side = int(np.quantile(sides, 0.01, method="lower")) // factor
    if factor == 1 or side >= min(height, width):
        return pair
    if side < _LEAST_SIDE:
        raise InputError(
            f"the two samples' images differ in {cause}, and are too small to hide it; save them alike"
        )
    shape = (side * height // min(height, width), side * width // min(height, width), channels)
    note = f"shrank the images to {shape[1]}x{shape[0]} pixels, as their sources differ in {cause}"
    event, population = decoding.convert(pair.event, shape), decoding.convert(pair.population, shape)
    return pair._replace(event=event, population=population, notes=(note,))
