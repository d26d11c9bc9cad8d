"""Load and split a run's data, and put it in the form that a network takes."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from mpjax import data
from mpjax._core.files import local
from mpjax._runs.folder import RunFolder
from mpjax._runs.recipe import DATA_SETTINGS, SOURCE_SETTINGS, TABLE_SETTINGS, Choices, Recipe
from mpjax._runs.records import DIGITS, Json, digest
from mpjax.data import copies, labels, sources
from mpjax.data.dataset import BLACK_AND_WHITE, SPLITS, Categories, Request
from mpjax.data.files import reading
from mpjax.data.images.brightness import brightened, brightness_gain, check_brightness
from mpjax.data.images.pixels import MIN_CONTRAST
from mpjax.data.tables.encoding import Features, encoded
from mpjax.data.tables.schema import Schema
from mpjax.errors import InputError

_NO_HASHES = np.empty(0, np.uint64)
_LEAST_DISTINCT_SHARE = 0.8  # below it, equal inputs are taken for chance and not for copies
_SMALL_DATA = 1000  # training examples
_USUAL_BATCH_SIZE, _LEAST_BATCH_SIZE, _LEAST_STEPS_AN_EPOCH = 128, 8, 12


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """One draw of a data set's splits, as a network takes them.

    A step sees only `examples`. Validation labels choose among runs, and test labels only ever score one.
    """

    dataset: data.Dataset
    features: Features | None  # the encoding of a table's columns; None for images
    gain: int  # the factor by which nearly black images are brightened
    choices: Choices = dataclasses.field(default_factory=Choices)
    label_noise: float = 0.0  # the share of the validation labels that are known to be moved
    origin: str = ""  # a digest of the weights that are already trained, if the run starts from some
    inherited: np.ndarray = dataclasses.field(default_factory=_NO_HASHES.copy)  # hashes of what those learnt
    source_sizes: dict[str, int] = dataclasses.field(
        default_factory=dict
    )  # of the splits as they were loaded
    probed: dict = dataclasses.field(default_factory=dict)  # the user's functions, as they act on this data

    @classmethod
    def of(cls, dataset: data.Dataset, features: Features | None = None, **fields: Any) -> Self:
        """Return the problem of data that is already split. Its encoding is learnt, unless it is given."""
        inputs = dataset.train.inputs
        if inputs.ndim == 2 and features is None:
            features = Features.fit(inputs, dataset.feature_names, dataset.categories)
        return cls(dataset, features, brightness_gain(inputs), **fields)

    def encode(self, inputs: np.ndarray) -> np.ndarray:
        return brightened(encoded(inputs, self.features), self.gain)

    @functools.cached_property
    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and the labels to train on."""
        inputs, labels = self.dataset.train
        return self.encode(inputs), labels

    @functools.cached_property
    def held_out(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        splits = self.dataset.splits.items()
        return {name: (self.encode(inputs), labels) for name, (inputs, labels) in splits if name != "train"}

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.dataset.fingerprint()

    def hashes(self) -> np.ndarray:
        """Return hashes of the training groups, and of the examples unless they are bound to recur."""
        inputs = encoded(self.dataset.train.inputs, self.features)
        exact, groups = np.unique(copies.hashes(inputs)), self.dataset.group_hashes.get("train", _NO_HASHES)
        of_groups = groups[groups != 0]
        if len(exact) < _LEAST_DISTINCT_SHARE * len(inputs) and self.dataset.copy_numbers is None:
            return of_groups
        near = copies.near_hashes(inputs, len(exact)) if self.features else _NO_HASHES
        return np.concatenate([exact, near, of_groups])

    @property
    def default_batch_size(self) -> int:
        return self.choices.batch_size or _batch_size(self.sizes["train"])

    def examples_per_step(self, recipe: Recipe) -> int:
        return min(recipe.batch_size or self.default_batch_size, self.sizes["train"])

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input, as the model takes it."""
        return (self.features.size,) if self.features else self.dataset.train.inputs.shape[1:]

    @property
    def classes(self) -> int:
        return len(self.dataset.class_names)

    @property
    def has_images(self) -> bool:
        return self.features is None

    @property
    def has_sets(self) -> bool:
        return self.dataset.train.has_sets

    @functools.cached_property
    def class_counts(self) -> list[float]:
        return labels.counts(self.dataset.train.labels, self.classes).tolist()

    @property
    def sizes(self) -> dict[str, int]:
        return _sizes(self.dataset)

    @property
    def facts(self) -> Json:
        """What a new run records of its data. `Problems.stored` reads it back."""
        dataset = self.dataset
        return {
            "fingerprint": self.fingerprint,
            "image_shape": list(dataset.train.inputs.shape[1:]),
            "sizes": self.sizes,
            "class_names": list(dataset.class_names),
            "class_counts": self.class_counts,
            "features": None if self.features is None else self.features._asdict(),
            "schema": None if dataset.schema is None else dataset.schema.to_json(),
            "pixel_range": dataset.pixel_range,
            "gain": self.gain,
            "label_values": dataset.label_values,
            "test_copies": dataset.test_copies,
            "mirrorable": dataset.mirrorable,
            "screened": True,  # for copies and for faults of the labels, before it is split
            "checks_columns": True,  # for groups, flags and leaks
            "checks_brightness": True,  # of new images, against that of the training images
            "choices": self.choices._asdict(),
        }


class Problems:
    """The data of one command's runs: `dataset`, or else what each names. The latest is kept for the next."""

    def __init__(self, dataset: data.Dataset | Mapping[str, data.Dataset] | None = None) -> None:
        self._dataset = dataset
        self.choices = Choices()  # of new runs
        self._latest: dict[str, tuple[Any, Any]] = {}

    def source(self, recipe: Recipe) -> data.Dataset:
        """Return the recipe's data before it is split."""
        options = {name: getattr(recipe, name) for name in SOURCE_SETTINGS if name != "data"}
        load = functools.partial(data.load, recipe.data, **options)
        return self._in_memory(recipe) or self._kept("source", (recipe.data, options), load)

    def new(self, recipe: Recipe) -> Problem:
        return self._kept("new", (_data_settings(recipe), self.choices), lambda: self._draw(recipe))

    def stored(self, recipe: Recipe, folder: RunFolder) -> Problem:
        """Return the recipe's data as the run in the folder takes it, with its own splits and encoding."""
        key = _data_settings(recipe), folder.facts, folder.recipe.origin
        return self._kept("stored", key, lambda: self._redraw(recipe, folder))

    def _in_memory(self, recipe: Recipe) -> data.Dataset | None:
        return self._dataset.get(recipe.data) if isinstance(self._dataset, Mapping) else self._dataset

    def _kept(self, kind: str, key: Any, make: Callable[[], Any]) -> Any:
        if kind not in self._latest or self._latest[kind][0] != key:
            self._latest.pop(kind, None)  # first, so that two never fill the memory together
            self._latest[kind] = key, make()
        return self._latest[kind][1]

    def _draw(self, recipe: Recipe) -> Problem:
        features, inherited, origin = None, _NO_HASHES, origin_of(recipe.init_from)
        if recipe.init_from is not None:
            trained = RunFolder(local(recipe.init_from))
            features, inherited = stored_features(trained), trained_hashes(trained)
        source = self.source(recipe)
        if recipe.init_from is not None:
            with reading(recipe.data):
                _check_like_source(source, stored_schema(trained))
        dataset = _split(recipe, source, features, inherited, self.choices, separate_copies=True)
        known = {"origin": origin, "inherited": inherited, "source_sizes": _sizes(source)}
        noise = _known_noise(recipe, self.choices)
        problem = Problem.of(dataset, features, choices=self.choices, label_noise=noise, **known)
        with reading(recipe.data):
            _check_inputs(problem)
        return problem

    def _redraw(self, recipe: Recipe, folder: RunFolder) -> Problem:
        facts, features, origin = folder.facts, stored_features(folder), folder.recipe.origin
        inherited = folder.hashes("inherited") if origin else None
        inherited_features = None if inherited is None else features
        inherited = _NO_HASHES if inherited is None else inherited
        source, choices = self._in_memory(recipe) or self._read_as_stored(recipe, folder), folder.choices
        if not reads_widely(folder):
            source = dataclasses.replace(source, group_hashes={}, joins_rounded_copies=False)
        for pool in (source, dataclasses.replace(source, test=None)):  # its test table may not have been read
            dataset = _split(
                recipe, pool, inherited_features, inherited, choices, separate_copies=facts["screened"]
            )
            if facts["checks_columns"] or dataset.fingerprint() == facts["fingerprint"]:
                break
        dataset = dataclasses.replace(dataset, mirrorable=facts["mirrorable"])
        return Problem(
            dataset, features, facts["gain"], choices, _known_noise(recipe, choices), origin, inherited
        )

    def _read_as_stored(self, recipe: Recipe, folder: RunFolder) -> data.Dataset:
        options = {name: getattr(recipe, name) for name in TABLE_SETTINGS}
        if any(value != getattr(folder.recipe, name) for name, value in options.items()):
            return self.source(recipe)
        as_stored: Json = {"schema": stored_schema(folder), "reads_widely": reads_widely(folder)}
        source = sources.read(recipe.data, Request(recipe.image_size, **options, **as_stored))
        with contextlib.suppress(InputError):  # it is other data, as its fingerprint will show
            return labels.with_classes(source, tuple(folder.facts["class_names"]))
        return source


def origin_of(init_from: str | None) -> str:
    """Return a digest of a run's weights, wherever its folder lies. It is empty for no run."""
    if init_from is None:
        return ""
    folder = RunFolder(local(init_from))
    key, epochs = folder.recipe.key, folder.saved_epochs()
    if not epochs:
        raise InputError(f"--init-from {init_from}: holds no checkpoint")
    return digest([key[:DIGITS], max(epochs)])


def stored_features(folder: RunFolder) -> Features | None:
    return Features(**folder.facts["features"]) if folder.facts["features"] else None


def stored_schema(folder: RunFolder) -> Schema | None:
    return Schema.from_json(folder.facts["schema"]) if folder.facts["schema"] else None


def reads_widely(folder: RunFolder) -> bool:
    """See `Request`. A run that does not also lets groups and rounded copies part."""
    return folder.facts.get("reads_widely", True)


def trained_hashes(folder: RunFolder) -> np.ndarray:
    """Return the hashes of all that a run was trained on."""
    stored = folder.hashes("trained")
    if stored is not None:
        return stored
    with contextlib.suppress(InputError):  # its data may still be there
        problem = Problems().stored(folder.recipe, folder)
        if problem.fingerprint == folder.recipe.fingerprint:
            return problem.hashes()
    return _NO_HASHES


def _sizes(dataset: data.Dataset) -> dict[str, int]:
    return dict.fromkeys(SPLITS, 0) | {name: len(split.labels) for name, split in dataset.splits.items()}


def _data_settings(recipe: Recipe) -> list[Any]:
    return [getattr(recipe, name) for name in (*DATA_SETTINGS, "init_from")]


def _known_noise(recipe: Recipe, choices: Choices) -> float:
    return recipe.label_noise if choices.calibrates_through_noise else 0.0


def _batch_size(count: int) -> int:
    """Return the usual size, halved on small data until an epoch has 12 steps."""
    size = _USUAL_BATCH_SIZE
    while count < _SMALL_DATA and size > _LEAST_BATCH_SIZE and count // size < _LEAST_STEPS_AN_EPOCH:
        size //= 2
    return size


def _check_inputs(problem: Problem) -> None:
    """Refuse inputs from which nothing would be learnt, or whose scores would mean nothing."""
    inputs = problem.dataset.train.inputs
    if all(each.tobytes() == inputs[0].tobytes() for each in inputs):
        raise InputError("every training input is the same, so nothing can be learnt from them")
    if problem.dataset.pixel_range not in (None, BLACK_AND_WHITE):
        contrast = np.median(np.ptp(inputs, axis=(1, 2, 3))) * problem.gain
        if contrast < MIN_CONTRAST / 2:
            raise InputError("most images are flat beside a few extreme pixels; clip those stray values")
    for name, part in problem.dataset.splits.items():
        check_brightness(part.inputs, problem.gain, f"the {name} images")


def _split(
    recipe: Recipe,
    dataset: data.Dataset,
    features: Features | None,
    inherited: np.ndarray,
    choices: Choices,
    separate_copies: bool,
) -> data.Dataset:
    """`features` and `inherited` are those of weights that are already trained."""
    if recipe.image_size and dataset.train.images.shape[1:3] != (recipe.image_size,) * 2:
        raise InputError(
            f"the dataset given is not of image_size {recipe.image_size}; resize it as it is loaded"
        )
    if features and not _has_columns(dataset, features):
        raise InputError(
            f"--init-from {recipe.init_from}: was trained on other columns, or in another order; "
            "name the same with --features"
        )
    if features and dataset.categories != features.categories:
        dataset = _with_categories(dataset, features.categories)

    def trained_on(inputs: np.ndarray) -> np.ndarray:
        return copies.are_among(encoded(inputs, features), inherited)

    return data.split(
        dataset,
        validation_fraction=recipe.validation_fraction,
        train_size=recipe.train_size,
        seed=recipe.split_seed,
        fold=recipe.fold,
        label_noise=recipe.label_noise,
        imbalance=recipe.imbalance,
        trained_on=trained_on if len(inherited) else None,
        separate_copies=separate_copies,
        trained_groups=inherited,
        same_held_out=choices.same_held_out,
    )


def _with_categories(dataset: data.Dataset, categories: Categories) -> data.Dataset:
    """Return the data with its words numbered as in `categories`. Any other word counts as missing."""
    parts = {name: part._replace(images=part.inputs.copy()) for name, part in dataset.splits.items()}
    for name, words in dataset.categories.items():
        positions = np.array([*map(labels.Lookup(categories[name]).get, words)])
        new_numbers = np.where(positions < 0, np.nan, positions)
        for part in parts.values():
            column = part.inputs[:, (dataset.feature_names or ()).index(name)]
            is_present = ~np.isnan(column)
            column[is_present] = new_numbers[column[is_present].astype(int)]
    schema = dataset.schema
    if schema:
        columns = [
            x._replace(words=tuple(categories[x.name]), shares=()) if x.words else x for x in schema.columns
        ]
        schema = schema._replace(columns=tuple(columns))
    return dataclasses.replace(dataset, categories=categories, schema=schema, **parts)  # type: ignore[arg-type]


def _check_like_source(dataset: data.Dataset, source: Schema | None) -> None:
    """Hold a table against that of --init-from, whose encoding it gets. `_split` refuses other columns."""
    if not (source and dataset.schema and dataset.feature_names == source.feature_names):
        return
    import pandas as pd  # slow to import, and images do not need it

    from mpjax.data.tables import cells, matching

    ends = np.cumsum([column.size for column in dataset.schema.features])
    frame = {}
    for column, values in zip(
        dataset.schema.features, np.hsplit(dataset.train.inputs, ends[:-1]), strict=True
    ):
        frame[column.name] = pd.Series(list(values) if column.role == "vector" else values[:, 0])
        if column.words:
            frame[column.name] = frame[column.name].map(dict(enumerate(column.words)))
    matching.read_features(cells.RawTable.of(pd.DataFrame(frame)), source)


def _has_columns(dataset: data.Dataset, features: Features) -> bool:
    if features.names and dataset.feature_names and tuple(features.names) != dataset.feature_names:
        return False
    same_kinds = dataset.categories.keys() == features.categories.keys()
    return same_kinds and dataset.train.inputs.shape[1:] == (len(features.mean),)
