"""Reads the two samples of `mpjax bound`, an event's and a population's, and brings them to one form."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mpjax.data import arrays, images, leaks, pixels, sources
from mpjax.data.dataset import Request, Sample, with_columns
from mpjax.data.files import StrPath, listed
from mpjax.errors import InputError

Source = StrPath | ArrayLike

_UNEVEN_GAPS = 0.1  # A difference between the files, in the share of a column that is empty.


def read_pair(
    event: Source, population: Source, features: Sequence[str] | None, image_size: int | None
) -> tuple[Sample, Sample]:
    """Return both samples, with the same columns and categories, or the same shape and scale."""
    request = Request(image_size=image_size, features=features, labelled=False)
    known, whole = _read(event, "the event", request), _read(population, "the population", request)
    if known.feature_names and whole.feature_names:
        return _with_same_categories(*_with_same_columns(known, whole))
    if features is not None:
        raise InputError("--features needs two tables")
    if known.pixel_range != whole.pixel_range:
        raise InputError("the two samples' image files are on different scales; save them all alike")
    if known.feature_names or whole.feature_names:
        raise InputError("one sample is a table and the other is not; give both in one form")
    if known.inputs.ndim > 2 and whole.inputs.ndim > 2:
        # One scale for both: a scale each would tell the samples apart.
        scaled, _ = pixels.splits_to_bytes({"the population": whole.inputs, "the event": known.inputs})
        if image_size is not None:
            shape = (image_size, image_size, scaled["the population"].shape[-1])
            scaled = {name: images.convert(inputs, shape) for name, inputs in scaled.items()}
        known = known._replace(inputs=scaled["the event"])
        whole = whole._replace(inputs=scaled["the population"])
    if known.inputs.shape[1:] != whole.inputs.shape[1:]:
        raise InputError(
            f"the event's examples have shape {known.inputs.shape[1:]} but the population's "
            f"{whole.inputs.shape[1:]}; give both in one form"
        )
    return known, whole


def telltale_columns(event: Sample, population: Sample) -> list[str]:
    """Return the columns that may tell the files apart rather than the cases. Leaving one out is always safe.

    They are identifiers; those with one value for all known cases, like `confirmed`; those that one file
    fills in more often, like `diagnosis`; and those in which the files share no value, like `source`.
    """
    identifiers = {*leaks.find_identifiers(event), *leaks.find_identifiers(population)}
    found = []
    for name, known, whole in zip(population.feature_names, event.inputs.T, population.inputs.T, strict=True):
        is_constant = len(np.unique(known)) == 1
        has_uneven_gaps = abs(np.isnan(known).mean() - np.isnan(whole).mean()) > _UNEVEN_GAPS
        is_text = name in population.categories
        if name in identifiers or is_constant or has_uneven_gaps or _are_disjoint(known, whole, is_text):
            found.append(name)
    return found


def _are_disjoint(known: np.ndarray, whole: np.ndarray, is_text: bool) -> bool:
    known, whole = known[~np.isnan(known)], whole[~np.isnan(whole)]
    if is_text or len(whole) == 0:
        return not np.isin(known, whole).any()
    return known.min() > whole.max() or known.max() < whole.min()


def _read(source: Source, name: str, request: Request) -> Sample:
    if isinstance(source, str | os.PathLike):
        return sources.read_sample(source, request)
    return arrays.to_sample(np.asarray(source), name, request)


def _with_same_columns(event: Sample, population: Sample) -> tuple[Sample, Sample]:
    """Keep the columns that both tables have. Only identifiers may be missing from one of them."""
    shared = [name for name in population.feature_names if name in event.feature_names]
    for sample_name, sample in (("event", event), ("population", population)):
        allowed = {*shared, *leaks.find_identifiers(sample)} if shared else set()
        extra = [name for name in sample.feature_names if name not in allowed]
        if extra:
            raise InputError(
                f"only the {sample_name}'s table has the columns {listed(extra)}; "
                "--features names those to use"
            )
    return with_columns(event, shared), with_columns(population, shared)


def _with_same_categories(event: Sample, population: Sample) -> tuple[Sample, Sample]:
    """Number each text column's words alike in both samples. The inputs are changed in place."""
    categories = {}
    for column, name in enumerate(population.feature_names):
        if name not in event.categories and name not in population.categories:
            continue
        event_texts, population_texts = _column_as_text(event, column), _column_as_text(population, column)
        categories[name] = sorted({*event_texts, *population_texts} - {""})
        position_of = {word: position for position, word in enumerate(categories[name])}
        event.inputs[:, column] = [position_of.get(text, np.nan) for text in event_texts]
        population.inputs[:, column] = [position_of.get(text, np.nan) for text in population_texts]
    return event._replace(categories=categories), population._replace(categories=categories)


def _column_as_text(sample: Sample, column: int) -> list[str]:
    words = sample.categories.get(sample.feature_names[column])
    if words is None:  # A column of codes such as 1, 2 and 3+ may hold only numbers in one of the files.
        return ["" if np.isnan(value) else f"{value:.15g}" for value in sample.inputs[:, column]]
    return ["" if np.isnan(value) else words[int(value)] for value in sample.inputs[:, column]]
