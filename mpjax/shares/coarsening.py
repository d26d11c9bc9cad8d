"""Brings two samples that were recorded differently to what they have in common.

One function of both samples is safe: a coarser variable can only raise the limit (Theorem 2). The population
holds the event, so known cases that take only some of its values are the signal. Values that it lacks are a
difference.
"""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import stats

from mpjax.data import copies
from mpjax.data.files import listed
from mpjax.data.images import decoding
from mpjax.data.tables.evidence import MANY, USUAL_CODES
from mpjax.data.tables.schema import Column, Schema
from mpjax.errors import InputError
from mpjax.shares.pairs import Pair

_FOREIGN = 200  # A sample lacks the values that it holds this many times more seldom than the other.
_WINDOW_EXAMPLES = 160  # See `_window`.
_MOST_GAPS = 0.1  # Where the shares of empty cells differ by more, the gaps may depend on the case.
_COARSEST_STEP = 1 / 3  # In standard deviations. With a larger step it matters how halves were rounded.
_FEW_VALUES, _MANY_ROWS = 5, 10
_LARGEST = np.finfo(np.float32).max
_LEAST_SIDE = 4
_SHORT_VECTOR = 16  # A longer one is an embedding, of which some element may well set the cases apart.
_MARKS_THE_KNOWN = re.compile(r"(?<!un)known|confirmed|diagnosed|labell?ed|regist(ry|ered)|^(data.?)?source$")


def coarsened(pair: Pair, *, trusts_columns: bool) -> Pair:
    """Return the pair in a common form, but for its gaps. Refuse one that still differs."""
    if pair.schema is None:
        pair = _images_alike(pair)
        measures = _looks(pair)
    else:
        _check_scaling(pair)  # Leaving out a part of a vector would hide it.
        pair = _columns_alike(pair, pair.schema, trusts_columns)
        measures = _lengths(pair)
    for name, (known, everyone) in measures:
        if _has_foreign_range(known, everyone):
            raise InputError(
                f"the known cases differ in their {name} from all of the population, which should hold some "
                "like them; record both samples in one way, or if cases are rare, enlarge the population"
            )
    return pair


def versions_for_gaps(pair: Pair, rng: np.random.Generator) -> list[Pair]:
    """Return a pair for each thing that unequal gaps may mean. The largest limit holds if either does.

    They may depend on the case, and must then stay as they are. Or they may depend on the file. Each row then
    needs the gaps of a random row of the other sample too, which is no coarsening.
    """
    ours, theirs = np.isnan(pair.event), np.isnan(pair.population)
    our_share, their_share = ours.mean(axis=0), theirs.mean(axis=0)
    error = np.sqrt((our_share + their_share) / 2 * (1 / len(ours) + 1 / len(theirs)))
    differs = (np.abs(our_share - their_share) > 2 * error) | ((our_share == 0) != (their_share == 0))
    if not differs.any():
        return [pair]
    pair = pair.with_note("the samples' gaps differ; the limit is the larger with and without sharing them")
    event = np.where(differs & rng.choice(theirs, len(ours)), np.nan, pair.event)
    population = np.where(differs & rng.choice(ours, len(theirs)), np.nan, pair.population)
    return [pair, pair._replace(event=event, population=population)]


def _columns_alike(pair: Pair, schema: Schema, trusts_columns: bool) -> Pair:
    event, population = pair.event.copy(), pair.population.copy()
    reasons = {}
    for column, known, everyone in zip(pair.columns, event.T, population.T, strict=True):
        if reason := _make_alike(column, known, everyone):
            reasons[column.name] = reason
    names = np.array([column.name for column in pair.columns])
    is_kept = ~np.isin(names, list(reasons))
    if not trusts_columns:
        marks = _marks_of_the_known(names[is_kept], event[:, is_kept], population[:, is_kept])
        reasons |= dict.fromkeys(marks, "it marks which cases are known")
        is_kept &= ~np.isin(names, marks)
    if not is_kept.any():
        raise InputError(f"no column is left; {pair.columns[0].name!r}, for one, goes as {reasons[names[0]]}")
    columns = [Column(x.name, "ignored", reasons[x.name]) if x.name in reasons else x for x in schema.columns]
    schema = schema._replace(columns=tuple(columns))
    notes = [str(schema), *pair.notes]
    was_rounded = (np.abs(event - pair.event) > 0).any(0) | (np.abs(population - pair.population) > 0).any(0)
    if rounded := dict.fromkeys(names[is_kept & was_rounded].tolist()):
        notes.append(f"rounded {listed(list(rounded))} alike in both samples")
    event, population = (each.compress(is_kept, axis=1) for each in (event, population))
    return pair._replace(event=event, population=population, schema=schema, notes=tuple(notes))


def _make_alike(column: Column, known: np.ndarray, everyone: np.ndarray) -> str:
    """Round one input of both samples alike, in place. Return the reason to leave it out, if there is one."""
    if abs(np.isnan(known).mean() - np.isnan(everyone).mean()) > _MOST_GAPS:
        return "one sample fills it in more often"
    if np.isnan(known).all() or np.isnan(everyone).all():
        return ""
    if column.role != "category" and _is_scaled_alone(_filled(known), _filled(everyone)):
        return "a sample was scaled by itself"
    if column.role != "category" and not _round_alike(known, everyone):
        return "one sample records it far more coarsely, or in another unit"
    if column.size <= _SHORT_VECTOR and _has_foreign_values(column, _filled(known), _filled(everyone)):
        return "the known cases have values there that the population lacks"
    if column.role != "vector" and (_codes_its_gaps(known, everyone) or _codes_its_gaps(everyone, known)):
        return "one sample has a code for its gaps"
    return ""


def _filled(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _share_between(low: np.ndarray, high: np.ndarray, sample: np.ndarray) -> np.ndarray:
    ordered = np.sort(sample)
    return (np.searchsorted(ordered, high, side="right") - np.searchsorted(ordered, low)) / len(sample)


def _window(population: np.ndarray) -> float:
    """Return the least share of the known cases whose absence from this population would be no chance."""
    return float(np.clip(_WINDOW_EXAMPLES / len(population), 0.1, 1))


def _has_foreign_range(known: np.ndarray, everyone: np.ndarray) -> bool:
    """Return whether the population lacks some range of values that holds many of the known cases."""
    known = np.sort(known)
    size = min(len(known), max(MANY, round(_window(everyone) * len(known))))
    starts = np.append(np.arange(0, len(known) - size, max(1, size // 2)), len(known) - size)
    theirs = _share_between(known[starts], known[starts + size - 1], everyone)
    return bool((theirs <= size / len(known) / _FOREIGN).any())


def _has_foreign_values(column: Column, known: np.ndarray, everyone: np.ndarray) -> bool:
    """Return whether the population lacks words, a number or a range that many of the known cases have."""
    ours, theirs = (_share_between(known, known, each) for each in (known, everyone))
    is_lacked = theirs <= ours / _FOREIGN
    if column.role == "category":
        by_chance = 3 * np.mean(ours == 1 / len(known))  # Words that are seen once are often unseen.
        return is_lacked.mean() > min(0.5, _window(everyone) / 4 + by_chance)
    # A population with few cases lacks many of their numbers by chance.
    cases = len(everyone) * (1 if is_lacked.all() else np.median((theirs / ours)[~is_lacked]))
    is_common = ours >= max(_window(everyone) / 4, _MANY_ROWS / min(len(known), cases))
    return (is_lacked & is_common).any() or _has_foreign_range(known, everyone)


def _codes_its_gaps(sample: np.ndarray, other: np.ndarray) -> bool:
    """Return whether a value that the other sample lacks seems to be a gap, as −999 or the mean may be."""
    values, counts = np.unique(_filled(sample), return_counts=True)
    shares, least = counts / len(sample), _MANY_ROWS / min(len(sample), len(other))
    is_lacked = _share_between(values, values, other) <= shares / _FOREIGN
    is_peak = counts >= 3 * np.maximum(np.roll(counts, 1), np.roll(counts, -1))
    only_other_has_gaps = np.isnan(other).mean() >= max(least, _FOREIGN * np.isnan(sample).mean())
    # A whole range of values that the known cases lack is the signal.
    replaces_gaps = only_other_has_gaps & (is_peak | (is_lacked.sum() <= 2))
    is_ceiling = (values == values[-1]) & (np.ptp(values[-2:]) < np.ptp(values) / MANY)
    stands_out = is_peak & (counts >= MANY * np.median(counts)) & (values != 0) & ~is_ceiling
    is_code = replaces_gaps | (stands_out & (len(values) >= MANY)) | np.isin(values, USUAL_CODES)
    return bool((is_code & is_lacked & (shares >= least)).any())


def _is_scaled_alone(known: np.ndarray, everyone: np.ndarray) -> bool:
    """Return whether the known cases are standardised, or each sample has its own largest value at 1."""
    are_standardised = abs(known.mean()) < 1e-4 and abs(known.std() - 1) < 1e-3 + 1 / len(known)
    end_at_one = all(np.isclose(x.max(), 1) and np.sum(x == x.max()) < _FEW_VALUES for x in (known, everyone))
    return are_standardised or (end_at_one and not np.isin(known, everyone).all())


def _typical_size(values: np.ndarray) -> float:
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 0.0


def _round_alike(known: np.ndarray, everyone: np.ndarray) -> bool:
    """Round both in place as the coarser one is, to float32 too. Return whether that makes them alike."""
    fine, coarse = sorted([_filled(known), _filled(everyone)], key=_step)
    if _was_rounded(coarse, fine):
        step = _step(coarse)
        has_moved_its_point = all(size(coarse) > 3 * size(fine) for size in (_typical_size, np.std))
        if has_moved_its_point or step > _COARSEST_STEP * min(fine.std(), coarse.std()):
            return False
        known[:], everyone[:] = _rounded(known, step), _rounded(everyone, step)
    singles = [each.clip(-_LARGEST, _LARGEST).astype(np.float32) for each in (known, everyone)]
    if any(np.array_equal(*forms, equal_nan=True) for forms in zip(singles, (known, everyone), strict=True)):
        known[:], everyone[:] = singles
    return not (_is_banded(known, everyone) or _is_banded(everyone, known))


def _step(values: np.ndarray) -> float:
    """Return the greatest power of ten of which nearly all the values are multiples; 0 if they are finer."""
    steps = (10.0**power for power in range(3, -7, -1))
    return next((step for step in steps if _share_of_multiples(values, step) >= 0.99), 0.0)


def _was_rounded(coarse: np.ndarray, fine: np.ndarray) -> bool:
    """Return whether the first has a larger step than it may have by chance."""
    step = _step(coarse)
    are_codes = step > 1 and len(np.unique(fine)) < _FEW_VALUES
    is_one_common_value = np.ptp(coarse) == 0 and np.mean(fine == coarse[0]) > 1 / MANY
    if step == _step(fine) or are_codes or is_one_common_value:
        return False
    chance_that_all_are_multiples = _share_of_multiples(fine, step) ** len(coarse)
    return chance_that_all_are_multiples <= 1e-3


def _share_of_multiples(values: np.ndarray, step: float) -> float:
    error_of_float32 = np.minimum(2e-7 * np.abs(values), step / 100)
    return np.mean(np.abs(values - _rounded(values, step)) <= error_of_float32)


def _rounded(values: np.ndarray, step: float) -> np.ndarray:
    return np.round(values, -round(np.log10(step))) + 0.0


def _is_banded(coarse: np.ndarray, fine: np.ndarray) -> bool:
    """Return whether one sample keeps to a few values, like every fifth year, and the other lies between."""
    low, high = np.nanquantile(coarse, [0.05, 0.95], method="nearest")  # Its tails are sparse in any case.
    values = np.unique(_filled(coarse).clip(low, high))
    between = fine[(values[0] <= fine) & (fine <= values[-1])]
    keeps_to_few = _FEW_VALUES - 1 <= len(values) <= len(coarse) / _FEW_VALUES
    has_more = len(np.unique(between)) >= 1.75 * len(values)
    return keeps_to_few and has_more and np.isin(between, values).mean() <= 0.6


def _marks_of_the_known(names: np.ndarray, event: np.ndarray, population: np.ndarray) -> list[str]:
    """Return the columns where the known cases keep to a few values, which mostly their copies have.

    A name such as `confirmed` says so too.
    """
    rows, known_rows = copies.hashes(population), copies.hashes(event)
    is_copy, tally = np.isin(rows, known_rows), Counter(known_rows.tolist())
    are_chance = copies.numbers({"all": population}) is None  # Then only the whole tally of rows tells.
    marks = []
    for name, known, everyone in zip(names.tolist(), event.T, population.T, strict=True):
        is_marked = np.isin(everyone, known)
        if len(np.unique(known)) > _FEW_VALUES or is_marked.sum() == len(_filled(everyone)):
            continue
        are_copies = is_copy[is_marked].sum() > 2 / 3 * is_marked.sum()
        if are_chance:
            are_copies = (tally & Counter(rows[is_marked].tolist())).total() > 0.95 * is_marked.sum()
        if _MARKS_THE_KNOWN.search(name.lower()) or are_copies:
            marks.append(name)
    return marks


def _possible_vectors(pair: Pair) -> Iterator[list[np.ndarray]]:
    """Yield a part of both samples: all the numbers, the small fractions, and columns named like e0, e1."""
    both = [np.nan_to_num(pair.event), np.nan_to_num(pair.population)]
    is_number = np.array([column.role != "category" for column in pair.columns])
    is_small = np.minimum(*(np.abs(each).max(axis=0) for each in both)) <= 1
    is_fraction = (np.concatenate(both) % 1).any(axis=0)
    stems = np.array([x.name if x.role == "vector" else re.sub(r"\d+", "", x.name) for x in pair.columns])
    for is_part in [is_number, is_small & is_fraction, *(is_number & (stems == x) for x in np.unique(stems))]:
        if is_part.sum() > 1:
            yield [each[:, is_part] for each in both]


def _has_unit_rows(rows: np.ndarray, error: float, share: float) -> bool:
    filled = rows[rows.any(axis=1)]
    are_unit = [abs(np.linalg.norm(filled, order, axis=1) - 1) < error for order in (1, 2)]
    return any(each.sum() > share * len(filled) for each in are_unit)


def _check_scaling(pair: Pair) -> None:
    def alone(one: np.ndarray, other: np.ndarray) -> bool:
        """The other may be rounded, or have gaps."""
        return _has_unit_rows(one, error=1e-3, share=0.99) and not _has_unit_rows(other, 0.02, 0.75)

    for known, everyone in _possible_vectors(pair):
        fills_0_to_1 = [np.allclose(np.ptp(each, axis=0), 1) for each in (known, everyone)]
        differs = alone(known, everyone) or alone(everyone, known) or fills_0_to_1 == [True, False]
        if differs and (known % 1).any():
            raise InputError("only one sample is normalised; normalise both together, or neither")


def _lengths(pair: Pair) -> Iterator[tuple[str, list[np.ndarray]]]:
    for both in _possible_vectors(pair):
        yield "length as vectors", [np.linalg.norm(each, axis=1).round(3) for each in both]


def _looks(pair: Pair) -> Iterator[tuple[str, list[np.ndarray]]]:
    both = [images.astype(np.float32) for images in (pair.event, pair.population)]
    yield "brightness", [each.mean(axis=(1, 2, 3)) for each in both]
    yield "contrast", [each.std(axis=(1, 2, 3)) for each in both]
    edges = [np.abs(np.diff(each, axis=2, append=each[:, :, -1:])) for each in both]
    yield "sharpness", [each.mean(axis=(1, 2, 3)) for each in edges]


def _images_alike(pair: Pair) -> Pair:
    """Shrink both samples until neither the size of the sources nor their compression shows."""
    sides, longer_sides, losses = zip(*(each.T for each in pair.recordings), strict=True)
    shapes = [np.median(longer / shorter) for shorter, longer in zip(sides, longer_sides, strict=True)]
    if max(shapes) > 1.1 * min(shapes):
        raise InputError("the samples' images have other proportions, which resizing shows; crop them alike")
    if stats.ks_2samp(*losses, method="asymp").pvalue < 0.05:
        factor, cause = 4, "compression"
    elif stats.ks_2samp(*sides, method="asymp").pvalue < 0.05:
        factor, cause = 2, "size"
    else:
        return pair
    height, width, channels = pair.event.shape[1:]
    side = min(int(np.quantile(each, 0.01, method="lower")) for each in sides) // factor
    if side >= min(height, width):
        return pair
    if side < _LEAST_SIDE:
        raise InputError(f"the images differ in {cause}, and are too small to hide it; save them alike")
    shape = (side * height // min(height, width), side * width // min(height, width), channels)
    note = f"shrank the images to {shape[1]}x{shape[0]} pixels, as their sources differ in {cause}"
    event, population = decoding.convert(pair.event, shape), decoding.convert(pair.population, shape)
    return pair._replace(event=event, population=population).with_note(note)
