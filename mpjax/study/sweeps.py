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

from mpjax._runs import checkpoints, locks, names, records
from mpjax.data import Dataset
from mpjax.errors import InputError, is_out_of_memory
from mpjax.training import Config, Diverged, checks, devices, identity, narration, run
from mpjax.training.config import USUAL_BATCH_SIZE
from mpjax.training.folders import Folders, new_run
from mpjax.training.problem import DATA_SETTINGS, SOURCE_SETTINGS, load_data, split_data

MAX_RUNS = 100_000

Loader = Callable[[Config], Dataset]


def grid(**settings: Any) -> list[Config]:
    """Every combination of the settings, each of which is one value or several. Equal runs appear once.

    The seed changes last, so a sweep that stops early has whole seeds to compare. Add grids together for a
    study that is not one product.

    >>> [(config.alpha, config.seed) for config in grid(seed=range(2), alpha=[1, 4], epochs=5)]
    [(1.0, 0), (4.0, 0), (1.0, 1), (4.0, 1)]
    """
    order = sorted(settings, key=lambda name: (name != "data", name != "image_size", name != "seed"))
    axes = [_values(name, settings[name]) for name in order]
    if math.prod(map(len, axes)) > MAX_RUNS:
        raise InputError(f"the grid has more than the limit of {MAX_RUNS:,} runs; give fewer values")
    points = [dict(zip(order, values, strict=True)) for values in itertools.product(*axes)]
    singles = [single for point in points for single in _one_loss_each(point)]
    if not all(map(_replaces_the_objective, singles)):  # so the objective has runs of its own
        singles = [
            each | {"objective": "likelihood"} if _replaces_the_objective(each) else each for each in singles
        ]
    if any(each.get("doubt") and _takes_doubt(each) for each in singles):  # so the doubt has runs of its own
        singles = [each if _takes_doubt(each) else each | {"doubt": 0} for each in singles]
    configs = dict.fromkeys(Config(**single) for single in singles)
    twins = _twins(configs)
    return [config for config in configs if config not in twins]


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
    mine, study, load = configs[share(shard)], study_folder(configs, out), loader(dataset)
    if Folders(study).has_earlier_runs:  # the rest get their batch size, or the two could not be compared
        mine = [dataclasses.replace(each, batch_size=each.batch_size or USUAL_BATCH_SIZE) for each in mine]
    folders = locate(mine, study, load, dataset)
    begun = devices.from_leader(lambda: [(folder / records.CONFIG).exists() for folder in folders.values()])
    _check([config for config, exists in zip(folders, begun, strict=True) if not exists], load)
    if len(configs) > 1 and all(config.methods.keys() & records.LOSSES for config in configs):
        log("Note: no run is plain cross-entropy, the control; add --objective likelihood or --alpha 1")
    varied = varied_settings(configs)
    outcomes: collections.Counter[str] = collections.Counter()
    refusals = []
    for number, config in enumerate(mine, 1):
        contrast = " ".join(f"{records.flag(name)} {getattr(config, name)}" for name in varied or ["seed"])
        log(f"Run {number}/{len(mine)}, {contrast}")
        try:
            outcomes[_train(config, folders.get(config), load, dataset, verbose)] += 1
        except InputError as error:
            log(f"Left as it is: {error}")
            outcomes["unusable"] += 1
            refusals.append(error)
    log(
        f"{study}: "
        + (", ".join(f"{n} {outcome}" for outcome, n in outcomes.items()) or "no run in this shard")
    )
    if refusals:
        raise InputError(f"{len(refusals)} of the run folders must be mended or deleted; {refusals[0]}")
    if outcomes.keys() == {"out of memory"}:
        raise MemoryError("every run ran out of memory")
    return study


def varied_settings(configs: list[Config]) -> list[str]:
    return [name for name in vars(configs[0]) if len({getattr(config, name) for config in configs}) > 1]


def share(shard: tuple[int, int]) -> slice:
    """The part of a list that shard I of N takes."""
    index, count = shard
    if not 0 <= index <= count or count < 1:
        raise InputError(f"--shard I/N needs N of at least 1 and I from 0 to N, not {index}/{count}")
    return slice(index % count, None, count)


def study_folder(configs: list[Config], out: str | os.PathLike | None) -> Path:
    study = default_folder(configs) if out is None else names.local(out)
    if study.is_file() or (study / records.CONFIG).exists():
        raise InputError(f"{study}: is a {'file' if study.is_file() else 'run folder'}; choose another --out")
    checkpoints.check_path(study)
    return study


def default_folder(configs: list[Config]) -> Path:
    def folder(configs: list[Config]) -> Path:
        parts = [(each.data, each.label_column, *(each.features or ()), each.init_from) for each in configs]
        paths = ["".join(filter(None, each)) for each in parts]
        return Path("studies") / names.study_name(
            configs[0].data, list(map(identity.run_name, configs, paths))
        )

    def as_in_format_2(config: Config) -> Config:
        own = {role: getattr(config, role) for role in ("model", "objective")}
        return dataclasses.replace(config, **{role: getattr(f, "in_format_2", f) for role, f in own.items()})

    # Format 1 counted both twins, and format 2 had other digests of users' functions.
    candidates = [configs, list(map(as_in_format_2, configs)), [*configs, *_twins(configs) - set(configs)]]
    return next((path for path in map(folder, candidates) if path.exists()), folder(configs))


def _twins(configs: Iterable[Config]) -> set[Config]:
    """At α = 1 under a uniform prior, the intersection objective is the likelihood."""
    plain = [each for each in configs if each.objective == "intersection" and "objective" not in each.methods]
    return {dataclasses.replace(config, objective="likelihood") for config in plain}


def loader(dataset: Dataset | None) -> Loader:
    """It keeps the latest data set."""
    load = functools.lru_cache(maxsize=1)(load_data)
    return lambda config: dataset or load(Config(**{name: getattr(config, name) for name in SOURCE_SETTINGS}))


@contextlib.contextmanager
def suppress_out_of_memory() -> Iterator[None]:
    """Not among several processes, where the others would wait for ever for one that went on."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error) or jax.process_count() > 1:
            raise


def locate(
    configs: list[Config], study: Path, load: Loader, dataset: Dataset | None = None
) -> dict[Config, Path]:
    """Each run's folder. It is named after the data's content, so data too large for memory has none."""
    folders, found = Folders(study), {}
    contents: dict[tuple, tuple[str, int | None] | None] = {}  # with the default batch size
    for config in configs:
        if folder := folders.stored(config, dataset):
            found[config] = folder
            continue
        key = _key(config, (*DATA_SETTINGS, "init_from"))
        if key not in contents:
            contents[key] = None
            with suppress_out_of_memory():
                settled, problem, origin = new_run(dataclasses.replace(config, batch_size=None), load(config))
                contents[key] = problem.dataset.fingerprint() + origin, settled.batch_size
        if known := contents[key]:
            content, size = known
            found[config] = folders.named(
                dataclasses.replace(config, batch_size=config.batch_size or size), content
            )
    return found


def _check(configs: list[Config], load: Loader) -> None:
    """So that a function that cannot work is refused now, and not hours into the sweep."""
    kinds = {checks.kind(config): config for config in configs}
    for config in kinds.values():
        with suppress_out_of_memory():
            checks.check(config, split_data(config, load(config)))


def _train(config: Config, folder: Path | None, load: Loader, dataset: Dataset | None, verbose: bool) -> str:
    log = narration.logger(verbose)
    if folder is None:
        log("Out of memory while the data was loaded.")
        return "out of memory"
    record = devices.from_leader(functools.partial(records.read_if_any, folder))
    if record is not None and (record.summary or record.diverged):
        log("This run has already finished." if record.summary else "This run has diverged.")
        return "already finished" if record.summary else "diverged"
    try:
        with suppress_out_of_memory():
            is_loaded_alike = record is None or record.config["data"]["screened"]
            run.train_in_folder(config, folder, load(config) if is_loaded_alike else dataset, verbose)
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


def _key(config: Config, settings: Iterable[str]) -> tuple:
    return tuple(getattr(config, name) for name in settings)


def _one_loss_each(point: dict[str, Any]) -> list[dict[str, Any]]:
    """Each of these two controls replaces the loss, so a grid over both runs one at a time."""
    if point.get("label_smoothing") and point.get("focal_gamma"):
        return [point | {"focal_gamma": 0}, point | {"label_smoothing": 0}]
    return [point]


def _replaces_the_objective(point: dict[str, Any]) -> bool:
    return bool(point.get("label_smoothing") or point.get("focal_gamma"))


def _takes_doubt(point: dict[str, Any]) -> bool:
    others = {name: value for name, value in point.items() if name != "doubt"}
    return not _replaces_the_objective(point) and Config(**others).takes("doubt")


def _values(name: str, value: Any) -> list[Any]:
    several = isinstance(value, Iterable) and not isinstance(value, str)
    values = list(itertools.islice(value, MAX_RUNS + 1)) if several else [value]
    if name == "features" and values and all(isinstance(each, str) for each in values):
        values = [values]  # the names make one choice of columns
    if not values:
        raise InputError(f"{records.flag(name)} needs at least one value")
    return values
