"""Many runs in one process, which loads their data once and compiles their step once."""

import collections
import functools
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mpjax import data
from mpjax._runs import records
from mpjax.errors import InputError
from mpjax.training import Config, Diverged, devices, folders, run

_DATA_SETTINGS = ("data", "image_size", "train_size", "validation_fraction", "split_seed", "prior")


def grid(**settings: Any) -> list[Config]:
    """Every combination of the settings, each of which is one value or several. Equal runs appear once.

    The seed changes last, so a sweep that stops early has whole seeds to compare.

    >>> [(config.alpha, config.seed) for config in grid(seed=range(2), alpha=[1, 4], epochs=5)]
    [(1.0, 0), (4.0, 0), (1.0, 1), (4.0, 1)]
    """
    axes = {name: _values(name, value) for name, value in settings.items()}
    names = sorted(axes, key=lambda name: (name != "data", name != "image_size", name != "seed"))
    points = [dict(zip(names, values, strict=True)) for values in itertools.product(*map(axes.get, names))]  # type: ignore[arg-type]
    return list(dict.fromkeys(Config(**single) for point in points for single in _one_loss_each(point)))


def sweep(
    configs: Iterable[Config],
    out: str | os.PathLike | None = None,
    *,
    shard: tuple[int, int] = (0, 1),
    verbose: bool = True,
) -> Path:
    """Train each config in a folder of its own under `out`, and return `out`.

    Finished and diverged runs are skipped, and so is one that another process is training. Broken ones
    resume. A run that diverges is recorded in its folder, and the sweep goes on. It goes past a damaged
    folder too, and raises `InputError` at its end.

    Args:
        configs: the runs, such as those of `grid`.
        out: the study folder; by default one under `studies/` that is named after the configs.
        shard: (I, N) takes every Nth run from the Ith on. I may count from 0 or from 1, as N/N is 0/N.
        verbose: print progress.
    """
    configs, (index, count), log = list(dict.fromkeys(configs)), shard, run.logger(verbose)
    if not configs:
        raise InputError("a sweep needs at least one run")
    if not 0 <= index <= count or count < 1:
        raise InputError(f"--shard I/N needs N of at least 1 and I from 0 to N, not {index}/{count}")
    study = _default_folder(configs) if out is None else Path(out).expanduser()
    if study.is_file() or (study / records.CONFIG).exists():
        raise InputError(f"{study}: is a {'file' if study.is_file() else 'run folder'}; choose another --out")
    load = functools.lru_cache(maxsize=1)(data.load)
    mine = locate(configs[index % count :: count], study, load)
    if len(configs) > 1 and all(config.alpha != 1 for config in configs):
        log("Note: no run is plain cross-entropy, which a report compares with; add --alpha 1 for that")
    outcomes: collections.Counter[str] = collections.Counter()
    refusals = []
    for number, (config, folder) in enumerate(mine.items(), 1):
        log(f"Run {number}/{len(mine)}, {_contrast(config, configs)}")
        dataset = functools.partial(load, config.data, image_size=config.image_size)
        try:
            outcomes[_train(config, folder, dataset, log, verbose)] += 1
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
    return study


def locate(
    configs: Iterable[Config], study: Path, load: Callable[..., data.Dataset] | None = None
) -> dict[Config, Path]:
    """Each run's folder. It depends on the data, so a bad file or split shows here, before any training."""
    load = load or functools.lru_cache(maxsize=1)(data.load)
    fingerprints, found = {}, {}
    for config in configs:
        key = tuple(getattr(config, name) for name in _DATA_SETTINGS)
        if key not in fingerprints:
            dataset = load(config.data, image_size=config.image_size)
            fingerprints[key] = run.split_data(config, dataset).fingerprint()
        found[config] = folders.within(study, config, fingerprints[key])
    return found


def _train(
    config: Config, folder: Path, load: Callable[[], data.Dataset], log: run.Log, verbose: bool
) -> str:
    record = devices.from_leader(functools.partial(records.read_if_any, folder))
    if record is not None and (record.summary or record.diverged):
        log("This run has already finished." if record.summary else "This run has diverged.")
        return "already finished" if record.summary else "diverged"
    try:
        run.train_in_folder(config, folder, load(), verbose)
    except Diverged as error:
        log(f"Diverged: {error}")
        return "diverged"
    except records.Busy:
        log("Another process is training this run.")
        return "left to another process"
    return "trained"


def _one_loss_each(point: dict[str, Any]) -> list[dict[str, Any]]:
    """Each of these two controls replaces the loss, so a grid over both runs one at a time."""
    if point.get("label_smoothing") and point.get("focal_gamma"):
        return [point | {"focal_gamma": 0}, point | {"label_smoothing": 0}]
    return [point]


def _values(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise InputError(f"{records.flag(name)} needs at least one value")
    return values


def _contrast(config: Config, configs: list[Config]) -> str:
    """The settings that tell this run from the others."""
    varied = [name for name, value in vars(config).items() if any(vars(c)[name] != value for c in configs)]
    return " ".join(f"{records.flag(name)} {vars(config)[name]}" for name in varied or ["seed"])


def _default_folder(configs: list[Config]) -> Path:
    names = sorted(folders.default_name(config, config.data) for config in configs)
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]
    return Path("studies") / f"{folders.data_name(configs[0])}-{len(configs)}runs-{digest}"
