"""Reads the two samples of `mpjax bound`, an event's and a population's, and brings them to one form."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mpjax.data import sources
from mpjax.data.dataset import Request, Sample
from mpjax.data.files import StrPath, listed
from mpjax.data.formats import arrays
from mpjax.data.images import decoding, pixels
from mpjax.data.tables import leaks
from mpjax.errors import InputError

Source = StrPath | ArrayLike

_MAX_MISSING_DIFFERENCE = 0.1  # Between the two files, in the share of a column's values that are missing.


def read_pair(
    event_source: Source, population_source: Source, features: Sequence[str] | None, image_size: int | None
) -> tuple[Sample, Sample]:
    """Return both samples, with the same columns and categories, or the same shape and scale."""
    request = Request(image_size=image_size, features=features, labelled=False)
    event = _read(event_source, "the event", request)
    population = _read(population_source, "the population", request)
    if event.feature_names and population.feature_names:
        return _with_same_categories(*_with_same_columns(event, population))
    if features is not None:
        raise InputError("--features needs two tables")
    if event.pixel_range != population.pixel_range:
        raise InputError("the two samples' image files are on different scales; save them all alike")
    if event.feature_names or population.feature_names:
        raise InputError("one sample is a table and the other is not; give both in one form")
    if event.inputs.ndim > 2 and population.inputs.ndim > 2:
        # One scale for both: a scale each would tell the samples apart.
        scaled, _ = pixels.splits_to_bytes({"the population": population.inputs, "the event": event.inputs})
        if image_size is not None:
            shape = (image_size, image_size, scaled["the population"].shape[-1])
            scaled = {name: decoding.convert(inputs, shape) for name, inputs in scaled.items()}
        event = event._replace(inputs=scaled["the event"])
        population = population._replace(inputs=scaled["the population"])
    if event.inputs.shape[1:] != population.inputs.shape[1:]:
        raise InputError(
            f"the event's examples have shape {event.inputs.shape[1:]} but the population's "
            f"{population.inputs.shape[1:]}; give both in one form"
        )
    return event, population


def telltale_columns(event: Sample, population: Sample) -> list[str]:
    """Return the columns that may tell the files apart rather than the cases. Leaving one out is always safe.

    They are identifiers; those with one value for all known cases, like `confirmed`; those that one file
    fills in more often, like `diagnosis`; and those in which the files share no value, like `source`.
    """
    identifiers = {*leaks.find_identifiers(event), *leaks.find_identifiers(population)}
    return [
        name
        for name, *values in zip(population.feature_names, event.inputs.T, population.inputs.T, strict=True)
        if name in identifiers or _tells_files_apart(*values, is_text=name in population.categories)
    ]


def _tells_files_apart(event: np.ndarray, population: np.ndarray, *, is_text: bool) -> bool:
    missing_difference = abs(np.isnan(event).mean() - np.isnan(population).mean())
    if len(np.unique(event)) == 1 or missing_difference > _MAX_MISSING_DIFFERENCE:
        return True
    event, population = event[~np.isnan(event)], population[~np.isnan(population)]
    if is_text or len(population) == 0:
        return not np.isin(event, population).any()
    return event.min() > population.max() or event.max() < population.min()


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
    return event.with_columns(shared), population.with_columns(shared)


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
