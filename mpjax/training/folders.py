"""Work out which run a config and its data make, and find that run's folder among others."""

import contextlib
import dataclasses
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from mpjax import data
from mpjax._runs import names, records
from mpjax._runs.records import Record
from mpjax._runs.upgrade import CURRENT, Conventions
from mpjax.errors import InputError
from mpjax.training import identity, transfer
from mpjax.training.config import Config, comparable_config, from_record
from mpjax.training.devices import sharding
from mpjax.training.problem import DATA_SETTINGS, Problem, batch_size, recorded_problem, split_data


class RunSpec(NamedTuple):
    """A run, once its data is known."""

    config: Config  # it has a batch size
    problem: Problem
    init_digest: str  # of the weights of --init-from; empty if they are drawn afresh

    @property
    def content(self) -> str:
        """What identifies the run's files, wherever they lie."""
        return self.problem.dataset.fingerprint() + self.init_digest


def new_run(config: Config, dataset: data.Dataset) -> RunSpec:
    init_digest = transfer.init_digest(config.init_from)
    problem = split_data(config, dataset)
    return RunSpec(dataclasses.replace(config, batch_size=batch_size(config, problem)), problem, init_digest)


def stored_run(config: Config, record: Record, dataset: data.Dataset | None) -> RunSpec:
    """Return the config as the run in `record` would take it. That run needs its --init-from no longer."""
    has_same_source = config.init_from == record.config["settings"].get("init_from")
    if has_same_source and transfer.has_lost_its_source(record):
        init_digest = record.config["origin"]
    else:
        init_digest = transfer.init_digest(config.init_from)
    problem = recorded_problem(config, record, dataset)
    if config.batch_size is None:
        size = record.conventions.default_batch_size or batch_size(config, problem)
        config = dataclasses.replace(config, batch_size=size)
    return RunSpec(config, problem, init_digest)


class Folders:
    """The run folders in one parent. A run is found by its name, or else by what its folder records.

    Attributes:
        default_batch_size: that of the runs here, if their conventions fix one.
    """

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._paths, found = sharding.from_leader(lambda: _scan(parent))
        self._digests = {names.suffix(record.path.name): record.config.get("digest") for record in found}
        self.default_batch_size: int | None = None
        # The runs whose names can no longer be worked out, as their data or their source would now differ.
        self._unnamed: dict[Conventions, dict[Config, list[Record]]] = defaultdict(lambda: defaultdict(list))
        self._contents: dict[tuple, tuple[str, int | None] | None] = {}
        for record in found:
            with contextlib.suppress(InputError, LookupError, TypeError, AttributeError):  # it is damaged
                self.default_batch_size = self.default_batch_size or record.conventions.default_batch_size
                if record.conventions != CURRENT or transfer.has_lost_its_source(record):
                    self._unnamed[record.conventions][_without_data(from_record(record))].append(record)

    def stored(self, config: Config, dataset: data.Dataset | None) -> Path | None:
        """Return the folder of this run, if it is one whose name can no longer be worked out."""
        data_settings = tuple(getattr(config, name) for name in (*DATA_SETTINGS, "init_from", "batch_size"))
        for conventions, by_config in self._unnamed.items():
            for record in by_config.get(_without_data(comparable_config(config, conventions)), []):
                key = record.content, data_settings
                if key not in self._contents:  # so that runs on the same data read it once
                    self._contents[key] = _content_and_batch_size(config, record, dataset)
                if self._contents[key] == (record.content, record.config["settings"].get("batch_size")):
                    return record.path
        return None

    def named(self, config: Config, content: str) -> Path:
        """Return the folder by its name, which gets more digits where another run has taken it."""
        name, digest = identity.run_name(config, content), identity.run_digest(config, content)
        longer_name = name + digest[names.DIGITS :]
        owner = self._digests.setdefault(names.suffix(name), digest)
        if owner != digest or names.suffix(longer_name) in self._paths:
            name = longer_name
        return self._paths.get(names.suffix(name), self._parent / name)


def _scan(parent: Path) -> tuple[dict[str, Path], list[Record]]:
    """Return the run folders by the suffixes of their names, and the configs of those that can be read."""
    paths, found = sorted(parent.glob("*-seed*"), reverse=True), []
    for path in paths:
        with contextlib.suppress(InputError, OSError):  # whoever opens that folder gets the error
            found.append(Record(path, records.read_config(path), metrics=[]))
    return {names.suffix(path.name): path for path in paths}, found


def _content_and_batch_size(
    config: Config, record: Record, dataset: data.Dataset | None
) -> tuple[str, int | None] | None:
    try:
        run = stored_run(config, record, dataset)
    except InputError:  # the record is of a run on other data
        return None
    return run.content, run.config.batch_size


def _without_data(config: Config) -> Config:
    """Blank the settings that name files, and the batch size, which the data may decide."""
    return dataclasses.replace(
        config, data="", label_column=None, features=None, init_from=None, batch_size=None
    )
