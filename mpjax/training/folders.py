"""Finding a run's folder among others, and taking up what a folder holds."""

import contextlib
import dataclasses
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from mpjax import data
from mpjax._runs import names, records
from mpjax._runs.records import Record
from mpjax.errors import InputError
from mpjax.training import devices, identity, transfer
from mpjax.training.config import USUAL_BATCH_SIZE, Config, from_record
from mpjax.training.problem import DATA_SETTINGS, Problem, batch_size, recorded_problem, split_data


class Settled(NamedTuple):
    """A run, once its data is known. The config has a batch size."""

    config: Config
    problem: Problem
    origin: str


def new_run(config: Config, dataset: data.Dataset) -> Settled:
    origin = devices.from_leader(lambda: transfer.origin(config.init_from))
    problem = split_data(config, dataset)
    return Settled(dataclasses.replace(config, batch_size=batch_size(config, problem)), problem, origin)


def stored_run(config: Config, record: Record, dataset: data.Dataset | None) -> Settled:
    """The config on the terms of the run in `record`, which needs its --init-from no longer."""
    origin = record.config["origin"]
    if config.init_from != record.config["settings"].get("init_from") or not _has_lost_its_source(record):
        origin = devices.from_leader(lambda: transfer.origin(config.init_from))
    problem = recorded_problem(config, record, dataset)
    size = batch_size(config, problem) if record.config["data"]["screened"] else USUAL_BATCH_SIZE
    return Settled(dataclasses.replace(config, batch_size=config.batch_size or size), problem, origin)


class Folders:
    """The run folders in one parent. A run is found by its name, or else by what its folder says."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._paths, found = devices.from_leader(self._scan)
        # An earlier format has no digest. Those runs are found by `stored`, and their names are taken.
        self._digests = {names.tail(record.path.name): record.config.get("digest") for record in found}
        self.has_earlier_runs = False
        self._nameless: dict[Config, list[Record]] = defaultdict(list)
        self._contents: dict[tuple, tuple[str, int | None]] = {}
        for record in found:
            with contextlib.suppress(InputError, LookupError, TypeError, AttributeError):  # damaged
                self.has_earlier_runs |= not record.config["data"]["screened"]
                if not record.config["data"]["screened"] or _has_lost_its_source(record):
                    self._nameless[_without_data(from_record(record))].append(record)

    def stored(self, config: Config, dataset: data.Dataset | None) -> Path | None:
        """The folder of this run, if it is one whose name can no longer be worked out."""
        for record in self._nameless.get(_without_data(config), ()):
            content = record.config["data"]["fingerprint"] + record.config["origin"]
            key = (content, *(getattr(config, name) for name in (*DATA_SETTINGS, "init_from", "batch_size")))
            if key not in self._contents:
                self._contents[key] = "", None
                with contextlib.suppress(InputError):  # then it is a run on other data
                    settled, problem, origin = stored_run(config, record, dataset)
                    self._contents[key] = problem.dataset.fingerprint() + origin, settled.batch_size
            if self._contents[key] == (content, record.config["settings"].get("batch_size")):
                return record.path
        return None

    def named(self, config: Config, content: str) -> Path:
        """The folder by its name, which gets more digits where another run has taken it."""
        name, digest = identity.run_name(config, content), identity.run_digest(config, content)
        longer, owner = name + digest[8:], self._digests.setdefault(names.tail(name), digest)
        if names.tail(longer) in self._paths or owner != digest:
            name = longer
        return self._paths.get(names.tail(name), self._parent / name)

    def _scan(self) -> tuple[dict[str, Path], list[Record]]:
        paths, found = sorted(self._parent.glob("*-seed*"), reverse=True), []
        for path in paths:
            with contextlib.suppress(InputError, OSError):  # whoever wants that folder is told
                found.append(Record(path, records.read_config(path), [], None, None, None))
        return {names.tail(path.name): path for path in paths}, found


def _has_lost_its_source(record: Record) -> bool:
    source = record.config["settings"].get("init_from")
    return bool(source) and not devices.from_leader(lambda: transfer.has_weights(source))


def _without_data(config: Config) -> Config:
    """Nor the batch size, which the data may settle."""
    return dataclasses.replace(
        config, data="", label_column=None, features=None, init_from=None, batch_size=None
    )
