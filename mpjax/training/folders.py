"""Work out which run a config and its data make, and find that run's folder."""

import contextlib
import dataclasses
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from mpjax import data
from mpjax._core import processes
from mpjax._core.files import local
from mpjax._runs.calls import Call
from mpjax._runs.folder import CONFIG, RunFolder
from mpjax._runs.recipe import CHOSEN_LATE, FILE_SETTINGS, ROLES, TABLE_SETTINGS, Choices, Recipe, flag
from mpjax._runs.records import DIGITS, digest
from mpjax.errors import InputError
from mpjax.training.config import Config
from mpjax.training.problem import Problem, Problems, origin_of
from mpjax.training.resolve import draft, resolve


class Placement(NamedTuple):
    """A run that is ready to start or to go on."""

    recipe: Recipe
    problem: Problem
    folder: RunFolder


def named_for(dataset: data.Dataset | None, config: Config) -> Config:
    """Call data in memory "arrays", unless the config gives it a name."""
    if dataset is not None and config.data == Config.data:
        return dataclasses.replace(config, data="arrays")
    return config


def place(config: Config, out: str | os.PathLike | None, problems: Problems) -> Placement:
    """Return the run in the folder `out`, or by default under `runs/`. Refuse a folder that holds another."""
    if out is None:
        return Shelf(Path("runs"), problems).place(config)
    folder = RunFolder(local(out))
    if not folder.holds_run():
        problem = problems.new(draft(config))
        return Placement(resolve(config, problem), problem, folder)
    drafted = draft(config, has_images=not folder.facts["features"])
    refuse_another_run(folder, drafted)  # before the data is read, which takes time
    problem = _stored_problem(drafted, folder, problems)
    recipe = resolve(config, problem)
    refuse_another_run(folder, recipe)
    return Placement(recipe, problem, folder)


def refuse_another_run(folder: RunFolder, recipe: Recipe) -> None:
    stored = folder.recipe
    clauses = [
        _difference(name, getattr(stored, name), getattr(recipe, name)) for name in _differing(stored, recipe)
    ]
    if clauses:
        raise InputError(f"{folder.path}: holds a run with {'; '.join(clauses)}; choose another --out")


def unprobed(folder: RunFolder) -> list[Call]:
    """Return the user's functions of which the run knows only the name and the options."""
    calls = [getattr(folder.recipe, role) for role in ROLES]
    return [call for call in calls if not call.is_built_in and not call.probe]


class Shelf:
    """The run folders in one parent. A run is found by the recipe that its folder holds.

    Attributes:
        choices: those of the runs here, if any has other choices than today's.
        unprobed: the user's functions that runs here know only by name. Those runs are never found.
    """

    def __init__(self, parent: Path, problems: Problems) -> None:
        self._parent, self._problems = parent, problems
        self._by_settings: dict[str, list[RunFolder]] = defaultdict(list)
        self._keys: dict[str, str] = {}  # of the run that has each name
        self._probed: dict[str, Call] = {}
        self.choices = Choices()
        self.unprobed: set[str] = set()
        for folder in processes.from_leader(lambda: _scan(parent)):
            self._keys[folder.path.name] = folder.recipe.key
            self.choices = folder.choices if self.choices == Choices() else self.choices
            self.unprobed.update(call.name for call in unprobed(folder))
            if not unprobed(folder):
                self._by_settings[_plain_settings(folder.recipe)].append(folder)
                calls = [getattr(folder.recipe, role) for role in ROLES]
                self._probed |= {call.identity: call for call in calls if call.probe}

    def place(self, config: Config) -> Placement:
        drafted = draft(config)
        similar = sorted(
            self._by_settings[_plain_settings(drafted)], key=lambda x: x.recipe.data != drafted.data
        )
        # These come first, as a new run might refuse, or read in another way, what they took.
        special = [each for each in similar if each.choices != Choices() or _has_lost_its_source(each)]
        for folder in special:
            with contextlib.suppress(InputError):  # its data is other data
                problem = _stored_problem(drafted, folder, self._problems)
                recipe = resolve(config, problem)
                if not _differing(folder.recipe, recipe):
                    return Placement(recipe, problem, RunFolder(folder.path))
        problem = self._problems.new(drafted)
        recipe = resolve(config, problem)
        for folder in similar:
            if folder not in special and not _differing(folder.recipe, recipe):
                return Placement(recipe, problem, RunFolder(folder.path))
        recipe = recipe.with_known_digests(self._probed.values())
        name = recipe.name
        if self._keys.setdefault(name, recipe.key) != recipe.key:
            name += recipe.key[DIGITS:]
        return Placement(recipe, problem, RunFolder(self._parent / name))


def _scan(parent: Path) -> list[RunFolder]:
    """Return the run folders whose recipes can be read. Whoever opens another gets its error."""
    readable = []
    for path in sorted(parent.glob(f"*-seed*/{CONFIG}")):
        with contextlib.suppress(InputError, OSError):
            folder = RunFolder(path.parent)
            if folder.recipe and folder.choices:
                readable.append(folder)
    return readable


def _plain_settings(recipe: Recipe) -> str:
    """Return a digest of the settings that need no data, and so are alike in a draft and in its run."""
    chosen_by_data = ("model", "width", *CHOSEN_LATE)
    return digest(
        {name: x for name, x in recipe.without_digests().changed.items() if name not in chosen_by_data}
    )


def _stored_problem(recipe: Recipe, folder: RunFolder, problems: Problems) -> Problem:
    """A run that has begun needs its --init-from no longer."""
    origin = folder.recipe.origin
    if recipe.init_from != folder.recipe.init_from or not _has_lost_its_source(folder):
        origin = origin_of(recipe.init_from)
    problem = problems.stored(recipe, folder)
    return problem if origin == problem.origin else dataclasses.replace(problem, origin=origin)


def _has_lost_its_source(folder: RunFolder) -> bool:
    source = folder.recipe.init_from
    return source is not None and not RunFolder(local(source)).saved_epochs()


def _differing(stored: Recipe, new: Recipe) -> list[str]:
    """Return the settings in which two runs differ. What a draft has not yet chosen differs from nothing."""
    unchosen = [name for name in CHOSEN_LATE if getattr(new, name) is None]
    settings = [name for name in stored.settings if name not in (*FILE_SETTINGS, *unchosen)]
    differing = [name for name in settings if not _agree(getattr(stored, name), getattr(new, name))]
    if differing or not new.fingerprint:
        return differing
    if stored.fingerprint != new.fingerprint:
        columns = [name for name in TABLE_SETTINGS if getattr(stored, name) != getattr(new, name)]
        differing.append(columns[0] if columns else "data")
    return [*differing, "init_from"] if stored.origin != new.origin else differing


def _agree(old: Any, new: Any) -> bool:
    if not isinstance(old, Call):
        return old == new
    return old.computes_like(new) if old.probe and new.probe else old.is_spelt_like(new)


def _difference(setting: str, old: Any, new: Any) -> str:
    if isinstance(old, Call) and old.is_spelt_like(new):
        return f"{flag(setting)} {old}, whose code has changed"
    if old == new:
        return f"{flag(setting)} {old}, which has changed"
    return f"{flag(setting)} {old}, not {new}"
