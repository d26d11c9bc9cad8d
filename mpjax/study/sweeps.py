"""Many runs in one process, which loads their data once and compiles their step once."""

import collections
import contextlib
import dataclasses
import functools
import gc
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

from mpjax._core.files import local
from mpjax._runs import checkpoints, locks, names, records, upgrade
from mpjax.data import Dataset
from mpjax.errors import InputError, is_out_of_memory
from mpjax.training import Config, Diverged, checks, identity, narration, run
from mpjax.training.config import comparable_config
from mpjax.training.devices import sharding
from mpjax.training.folders import Folders, new_run
from mpjax.training.problem import DATA_SETTINGS, SOURCE_SETTINGS, load_data, split_data

MAX_RUNS = 100_000

Loader = Callable[[Config], Dataset]


def grid(**settings: Any) -> list[Config]:
    """Return a config for every combination of the settings, each of which is one value or several.

    Equal runs appear once. The seed changes last, so a sweep that stops early has whole seeds to compare. Add
    grids together for a study that is not one product.

    >>> [(config.alpha, config.seed) for config in grid(seed=range(2), alpha=[1, 4], epochs=5)]
    [(1.0, 0), (4.0, 0), (1.0, 1), (4.0, 1)]
    """
    slowest = [name for name in ("data", "image_size", "seed") if name in settings]  # so data is loaded once
    axes = {name: _axis_values(name, settings[name]) for name in dict.fromkeys([*slowest, *settings])}
    if math.prod(map(len, axes.values())) > MAX_RUNS:
        raise InputError(f"the grid has more than the limit of {MAX_RUNS:,} runs; give fewer values")
    points: list[dict[str, Any]] = []
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        if point.get("label_smoothing") and point.get("focal_gamma"):  # each replaces the loss: run both
            points += [point | {"focal_gamma": 0}, point | {"label_smoothing": 0}]
        else:
            points.append(point)
    # `Config` refuses an objective or a doubt that cannot act. A grid drops it there, if it acts elsewhere.
    if not all(map(_replaces_the_objective, points)):
        for point in filter(_replaces_the_objective, points):
            point["objective"] = "likelihood"
    if any(point.get("doubt") and _takes_doubt(point) for point in points):
        points = [point if _takes_doubt(point) else point | {"doubt": 0} for point in points]
    configs = dict.fromkeys(Config(**point) for point in points)
    duplicates = _cross_entropy_as_likelihood(configs)
    return [config for config in configs if config not in duplicates]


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
    configs = list(dict.fromkeys(run.named_for(dataset, config) for config in configs))
    log = narration.logger(verbose)
    if not configs:
        raise InputError("a sweep needs at least one run")
    in_shard = configs[shard_slice(shard)]
    study, load = study_folder(configs, out), loader(dataset)
    batch_size = Folders(study).default_batch_size
    if batch_size:  # new runs get that of the stored ones, or the two could not be compared
        in_shard = [dataclasses.replace(each, batch_size=each.batch_size or batch_size) for each in in_shard]
    folders = locate(in_shard, study, load, dataset)
    begun = sharding.from_leader(lambda: [(folder / records.CONFIG).exists() for folder in folders.values()])
    # A function that cannot work is refused now, and not hours into the sweep.
    new = [config for config, has_begun in zip(folders, begun, strict=True) if not has_begun]
    for config in {checks.kind(config): config for config in new}.values():
        with suppress_out_of_memory():
            checks.check(config, split_data(config, load(config)))
    if len(configs) > 1 and all(config.methods.keys() & records.LOSSES for config in configs):
        log("Note: no run is plain cross-entropy, the control; add --objective likelihood or --alpha 1")

    shown = varied_settings(configs) or ["seed"]
    outcomes: collections.Counter[str] = collections.Counter()
    refusals = []
    for number, config in enumerate(in_shard, 1):
        flags = " ".join(f"{records.flag(name)} {getattr(config, name)}" for name in shown)
        log(f"Run {number}/{len(in_shard)}, {flags}")
        try:
            outcomes[_train(config, folders.get(config), load, dataset, verbose)] += 1
        except InputError as error:
            log(f"Left as it is: {error}")
            outcomes["unusable"] += 1
            refusals.append(error)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    log(f"{study}: {counts or 'no run in this shard'}")
    if refusals:
        raise InputError(f"{len(refusals)} of the run folders must be mended or deleted; {refusals[0]}")
    if outcomes.keys() == {"out of memory"}:
        raise MemoryError("every run ran out of memory")
    return study


def varied_settings(configs: list[Config]) -> list[str]:
    return [name for name in vars(configs[0]) if len({getattr(config, name) for config in configs}) > 1]


def shard_slice(shard: tuple[int, int]) -> slice:
    """Return the part of a list that shard I of N takes."""
    index, count = shard
    if not 0 <= index <= count or count < 1:
        raise InputError(f"--shard I/N needs N of at least 1 and I from 0 to N, not {index}/{count}")
    return slice(index % count, None, count)


def study_folder(configs: list[Config], out: str | os.PathLike | None) -> Path:
    study = _default_folder(configs) if out is None else local(out)
    if study.is_file() or (study / records.CONFIG).exists():
        raise InputError(f"{study}: is a {'file' if study.is_file() else 'run folder'}; choose another --out")
    checkpoints.check_path(study)
    return study


def loader(dataset: Dataset | None) -> Loader:
    """Return a function that gives `dataset`, or else a config's own data, of which it caches the latest."""
    load = functools.lru_cache(maxsize=1)(load_data)
    return lambda config: dataset or load(Config(**{name: getattr(config, name) for name in SOURCE_SETTINGS}))


@contextlib.contextmanager
def suppress_out_of_memory() -> Iterator[None]:
    """Go on after running out of memory; but not among several processes, where the others would hang."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error) or jax.process_count() > 1:
            raise


def locate(
    configs: list[Config], study: Path, load: Loader, dataset: Dataset | None = None
) -> dict[Config, Path]:
    """Return each run's folder. It is named after the data's content, so data too large to load has none."""
    folders, found = Folders(study), {}
    contents: dict[tuple, tuple[str, int | None] | None] = {}  # by data settings; with the default batch size
    for config in configs:
        stored = folders.stored(config, dataset)
        if stored:
            found[config] = stored
            continue
        key = tuple(getattr(config, name) for name in (*DATA_SETTINGS, "init_from"))
        if key not in contents:
            contents[key] = None
            with suppress_out_of_memory():
                spec = new_run(dataclasses.replace(config, batch_size=None), load(config))
                contents[key] = spec.content, spec.config.batch_size
        loaded = contents[key]
        if loaded is not None:
            content, default_size = loaded
            sized = dataclasses.replace(config, batch_size=config.batch_size or default_size)
            found[config] = folders.named(sized, content)
    return found


def _train(config: Config, folder: Path | None, load: Loader, dataset: Dataset | None, verbose: bool) -> str:
    """Take one run to its end, and return the words under which the sweep counts it."""
    log = narration.logger(verbose)
    if folder is None:
        log("Out of memory while the data was loaded.")
        return "out of memory"
    record = sharding.from_leader(functools.partial(records.read_if_any, folder))
    if record is not None and record.summary:
        log("This run has already finished.")
        return "already finished"
    if record is not None and record.diverged:
        log("This run has diverged.")
        return "diverged"
    try:
        with suppress_out_of_memory():
            # `load` screens the data, so a run that was begun without that loads its own.
            is_screened = record is None or record.conventions.screens_data
            run.train_in_folder(config, folder, load(config) if is_screened else dataset, verbose)
            return "trained"
    except Diverged as error:
        log(f"Diverged: {error}")
        return "diverged"
    except locks.Busy:
        log("Another process is training this run.")
        return "left to another process"
    gc.collect()  # the next run needs what this one's arrays hold
    log("Out of memory. The same command tries this run again, as on a larger machine.")
    return "out of memory"


def _default_folder(configs: list[Config]) -> Path:
    """Return the folder that is named after the configs, or one that an earlier format named after them."""
    # Format 2 had other digests of users' functions, and format 1 counted both spellings of cross-entropy.
    in_format_2 = [comparable_config(config, upgrade.BEFORE_FORMAT_3) for config in configs]
    in_format_1 = [*configs, *_cross_entropy_as_likelihood(configs) - set(configs)]
    for path in map(_folder_named_after, (configs, in_format_2, in_format_1)):
        if path.exists():
            return path
    return _folder_named_after(configs)


def _folder_named_after(configs: list[Config]) -> Path:
    run_names = []
    for config in configs:
        sources = [config.data, config.label_column, *(config.features or ()), config.init_from]
        run_names.append(identity.run_name(config, "".join(filter(None, sources))))
    return Path("studies") / names.study_name(configs[0].data, run_names)


def _cross_entropy_as_likelihood(configs: Iterable[Config]) -> set[Config]:
    """Respell as the likelihood each config that equals it: the intersection at α = 1, uniform prior."""
    plain = [each for each in configs if each.objective == "intersection" and "objective" not in each.methods]
    return {dataclasses.replace(config, objective="likelihood") for config in plain}


def _replaces_the_objective(point: dict[str, Any]) -> bool:
    return bool(point.get("label_smoothing") or point.get("focal_gamma"))


def _takes_doubt(point: dict[str, Any]) -> bool:
    others = {name: value for name, value in point.items() if name != "doubt"}
    return not _replaces_the_objective(point) and Config(**others).takes("doubt")


def _axis_values(name: str, value: Any) -> list[Any]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str)
    values = list(itertools.islice(value, MAX_RUNS + 1)) if is_several else [value]
    if name == "features" and values and all(isinstance(each, str) for each in values):
        values = [values]  # the names make one choice of columns
    if not values:
        raise InputError(f"{records.flag(name)} needs at least one value")
    return values
