"""Many runs in one process, which loads their data once and compiles their step once."""

import collections
import functools
import hashlib
import itertools
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mpjax import _run_folder, data
from mpjax.errors import InputError
from mpjax.training import Config, Diverged, devices, folders, run


def grid(**settings: Any) -> list[Config]:
    """Every combination of the settings, each of which is one value or several. Equal runs appear once.

    The seed changes last, so a sweep that stops early has whole seeds to compare.

    >>> [(config.alpha, config.seed) for config in grid(seed=range(2), alpha=[1, 4], epochs=5)]
    [(1.0, 0), (4.0, 0), (1.0, 1), (4.0, 1)]
    """
    axes = {name: _values(name, value) for name, value in settings.items()}
    names = sorted(axes, key=lambda name: (name != "data", name != "image_size", name != "seed"))
    points = [dict(zip(names, values, strict=True)) for values in itertools.product(*map(axes.get, names))]  # type: ignore[arg-type]
    # Each of these two controls replaces the loss, so a grid over both runs one at a time.
    possible = [point for point in points if not (point.get("label_smoothing") and point.get("focal_gamma"))]
    return list(dict.fromkeys(Config(**point) for point in possible or points))


def sweep(
    configs: Iterable[Config],
    out: str | os.PathLike | None = None,
    *,
    shard: tuple[int, int] = (0, 1),
    verbose: bool = True,
) -> Path:
    """Train each config in a folder of its own under `out`, and return `out`.

    Finished and diverged runs are skipped, and so is one that another process is training. Broken ones
    resume. A run that diverges is recorded in its folder, and the sweep goes on.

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
    if study.is_file() or (study / _run_folder.CONFIG).exists():
        raise InputError(f"{study}: is a {'file' if study.is_file() else 'run folder'}; choose another --out")
    load = functools.lru_cache(maxsize=1)(data.load)
    mine = configs[index % count :: count]
    outcomes: collections.Counter[str] = collections.Counter()
    for number, config in enumerate(mine, 1):
        dataset = load(config.data, image_size=config.image_size)
        folder = study / folders.default_name(config, run.split_data(config, dataset).fingerprint())
        title = f"Run {number}/{len(mine)}, {_contrast(config, configs)}"
        record = devices.from_leader(functools.partial(_run_folder.read_if_any, folder))
        if record is not None and (record.summary or record.diverged):
            outcome = "already finished" if record.summary else "diverged"
            log(f"{title}: {outcome}")
        else:
            log(title)
            outcome = _train(config, folder, dataset, log, verbose)
        outcomes[outcome] += 1
    log(
        f"{study}: "
        + (", ".join(f"{n} {outcome}" for outcome, n in outcomes.items()) or "no run in this shard")
    )
    return study


def _train(config: Config, folder: Path, dataset: data.Dataset, log: run.Log, verbose: bool) -> str:
    try:
        run.train_in_folder(config, folder, dataset, verbose)
    except Diverged as error:
        log(f"Diverged: {error}")
        return "diverged"
    except _run_folder.Busy:
        log("Another process is training this run.")
        return "left to another process"
    return "trained"


def _values(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise InputError(f"{_run_folder.flag(name)} needs at least one value")
    return values


def _contrast(config: Config, configs: list[Config]) -> str:
    """The settings that tell this run from the others."""
    varied = [name for name, value in vars(config).items() if any(vars(c)[name] != value for c in configs)]
    return " ".join(f"{_run_folder.flag(name)} {vars(config)[name]}" for name in varied or ["seed"])


def _default_folder(configs: list[Config]) -> Path:
    names = sorted(folders.default_name(config, config.data) for config in configs)
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]
    return Path("studies") / f"{folders.data_name(configs[0])}-{len(configs)}runs-{digest}"
