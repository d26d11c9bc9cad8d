"""Many runs in one process, which loads their data once and compiles their step once."""

import collections
import gc
import itertools
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mpjax._core.files import local
from mpjax._core.processes import suppress_out_of_memory
from mpjax._runs import checkpoints, locks, upgrade
from mpjax._runs.folder import CONFIG
from mpjax._runs.recipe import (
    CHOSEN_LATE,
    COLUMN_LISTS,
    LOSSES,
    REPLACEMENTS,
    Choices,
    Recipe,
    data_name,
    flag,
    second_spellings,
    varied_settings,
)
from mpjax._runs.records import digest
from mpjax.data import Dataset
from mpjax.errors import InputError
from mpjax.training import Config, Diverged, assembly, narration
from mpjax.training.folders import Placement, Shelf, named_for, refuse_another_run
from mpjax.training.problem import Problems
from mpjax.training.resolve import draft, takes
from mpjax.training.run import train_in_folder

MAX_RUNS = 100_000


def grid(**settings: Any) -> list[Config]:
    """Return a config for every combination of the settings, each of which is one value or several.

    Equal runs appear once. The seed changes last, so a sweep that stops early has whole seeds to compare. Add
    grids together for a study that is not one product.

    >>> [(config.alpha, config.seed) for config in grid(seed=range(2), alpha=[1, 4], epochs=5)]
    [(1, 0), (4, 0), (1, 1), (4, 1)]
    """
    slowest = [name for name in ("data", "image_size", "seed") if name in settings]  # so data is loaded once
    axes = {name: _axis_values(name, settings[name]) for name in dict.fromkeys([*slowest, *settings])}
    if math.prod(map(len, axes.values())) > MAX_RUNS:
        raise InputError(f"the grid has more than the limit of {MAX_RUNS:,} runs; give fewer values")
    points: list[dict[str, Any]] = []
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        if point.get("objective") == "intersection":  # `compare` then takes α for typed
            point.setdefault("alpha", Recipe.alpha)
        losses = _replacements(point)  # each replaces the loss, so each gets a run
        points += [point | {other: 0 for other in losses if other != loss} for loss in losses] or [point]
    # An objective or a doubt that cannot act is refused. A grid drops it there, if it acts elsewhere.
    if not all(map(_replacements, points)):
        points = [point | {"objective": "likelihood"} if _replacements(point) else point for point in points]
    if any(point.get("doubt") and _takes_doubt(point) for point in points):
        points = [point if _takes_doubt(point) else point | {"doubt": 0} for point in points]
    configs, drafts = _distinct(Config(**point) for point in points)
    duplicates = set(second_spellings(drafts))
    return [config for config, recipe in zip(configs, drafts, strict=True) if recipe not in duplicates]


def sweep(
    configs: Iterable[Config],
    out: str | os.PathLike | None = None,
    *,
    dataset: Dataset | None = None,
    shard: tuple[int, int] = (0, 1),
    verbose: bool = True,
) -> Path:
    """Train each config in a folder of its own under `out`, and return `out`.

    Finished and diverged runs are skipped, and so is one that another process is training. Broken ones
    resume. A run that diverges or runs out of memory is recorded in its folder, and the sweep goes on; the
    second kind is tried again next time. It goes past a damaged folder too.

    Args:
        configs: the runs, such as those of `grid`.
        out: the study folder; by default one under `studies/` that is named after the configs.
        dataset: data in memory, in place of each config's `data`.
        shard: (I, N) takes every Nth run from the Ith on. I may count from 0 or from 1, as N/N is 0/N.
        verbose: print progress.

    Raises:
        InputError: before any training, for what cannot work; or at the end, if a folder was damaged.
        MemoryError: at the end, if every run ran out of memory.
    """
    configs, drafts = _distinct(named_for(dataset, config) for config in configs)
    if not configs:
        raise InputError("a sweep needs at least one run")
    log, study = narration.logger(verbose), study_folder(drafts, out)
    problems = Problems(dataset)
    shelf = Shelf(study, problems)
    problems.choices = shelf.choices  # or new runs could not be compared with the stored ones
    in_shard = list(zip(configs, drafts, strict=True))[shard_slice(shard)]
    if shelf.choices != Choices():
        log(f"Note: new runs start as the stored ones in {study} did; for today's start, choose a new --out")
    # What cannot work is refused now, and not hours into the sweep.
    for config in {assembly.kind(recipe): config for config, recipe in in_shard}.values():
        _check_parts_fit(config, shelf)
    if len(drafts) > 1 and all(recipe.methods.keys() & LOSSES for recipe in drafts):
        log("Note: no run is plain cross-entropy, the control; add --objective likelihood or --alpha 1")
    for name in sorted(shelf.unprobed):
        log(f"Note: stored runs cannot tell if {name} was edited, so only `train --out` resumes them")

    shown = varied_settings(drafts) or ["seed"]
    outcomes: collections.Counter[str] = collections.Counter()
    refusals = []
    for number, (config, recipe) in enumerate(in_shard, 1):
        flags = " ".join(f"{flag(name)} {getattr(recipe, name)}" for name in shown)
        log(f"Run {number}/{len(in_shard)}, {flags}")
        try:
            outcome = "out of memory"
            with suppress_out_of_memory():
                outcome = _train(shelf.place(config), verbose)
        except InputError as error:
            log(f"Left as it is: {error}")
            outcome = "unusable"
            refusals.append(error)
        if outcome == "out of memory":
            gc.collect()  # the next run needs what this one's arrays hold
            log("Out of memory. The same command tries this run again, as on a larger machine.")
        outcomes[outcome] += 1
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    log(f"{study}: {counts or 'no run in this shard'}")
    if refusals:
        raise InputError(f"{len(refusals)} of the run folders must be mended or deleted; {refusals[0]}")
    if outcomes.keys() == {"out of memory"}:
        raise MemoryError("every run ran out of memory")
    return study


def shard_slice(shard: tuple[int, int]) -> slice:
    """Return the part of a list that shard I of N takes."""
    index, count = shard
    if not 0 <= index <= count or count < 1:
        raise InputError(f"--shard I/N needs N of at least 1 and I from 0 to N, not {index}/{count}")
    return slice(index % count, None, count)


def study_folder(drafts: list[Recipe], out: str | os.PathLike | None) -> Path:
    """Return `out`, or else the folder that is named after the runs."""
    if out is None:
        named = [_folder_named_after(each) for each in upgrade.recipes_in_study_names(drafts)]
        out = next((path for path in named if path.exists()), named[0])
    study = local(out)
    if study.is_file() or (study / CONFIG).exists():
        raise InputError(f"{study}: is a {'file' if study.is_file() else 'run folder'}; choose another --out")
    checkpoints.check_path(study)
    return study


def _check_parts_fit(config: Config, shelf: Shelf) -> None:
    with suppress_out_of_memory():
        run = shelf.place(config)
        if not run.folder.is_begun():
            assembly.build_task(run.recipe, run.problem)


def _train(run: Placement, verbose: bool) -> str:
    """Take one run to its end, and return the words under which the sweep counts it."""
    log, (status, _) = narration.logger(verbose), run.folder.ending()
    if status == "finished":
        refuse_another_run(run.folder, run.recipe)
        log("This run has already finished.")
        return "already finished"
    if status == "diverged":
        log("This run has diverged.")
        return "diverged"
    try:
        train_in_folder(run, verbose)
    except Diverged as error:
        log(f"Diverged: {error}")
        return "diverged"
    except locks.Busy:
        log("Another process is training this run.")
        return "left to another process"
    return "trained"


def _distinct(configs: Iterable[Config]) -> tuple[list[Config], list[Recipe]]:
    """Return the first config of each run, and its draft."""
    first: dict[tuple[Recipe, Recipe], Config] = {}
    for config in configs:
        recipe = draft(config)
        first.setdefault((recipe, recipe if config.model else draft(config, has_images=False)), config)
    return list(first.values()), [recipe for recipe, _ in first]


def _folder_named_after(drafts: list[Recipe]) -> Path:
    """The data is not yet read, so its paths stand for it."""
    run_names = []
    for recipe in drafts:
        sources = [recipe.data, recipe.label_column, *(recipe.features or ()), recipe.init_from]
        sources += [*(recipe.ignore or ()), recipe.group]
        known: dict[str, Any] = {name: getattr(recipe, name) or getattr(Recipe, name) for name in CHOSEN_LATE}
        known["fingerprint"] = "".join(filter(None, sources))
        run_names.append(recipe.without_digests().replace(**known).name)
    return Path("studies", f"{data_name(drafts[0].data)}-{len(drafts)}runs-{digest(sorted(run_names))}")


def _replacements(point: dict[str, Any]) -> list[str]:
    return [name for name in REPLACEMENTS if point.get(name)]


def _takes_doubt(point: dict[str, Any]) -> bool:
    others = {name: value for name, value in point.items() if name != "doubt"}
    return not _replacements(point) and takes(draft(Config(**others)), "doubt")


def _axis_values(name: str, value: Any) -> list[Any]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    values = list(itertools.islice(value, MAX_RUNS + 1)) if is_several else [value]
    if name in COLUMN_LISTS and values and all(isinstance(each, str) for each in values):
        values = [values]  # the names make one choice of columns
    if not values:
        raise InputError(f"{flag(name)} needs at least one value")
    return values
