"""A fair trial: tune a candidate and its controls alike, then rerun each winner on fresh seeds."""

import dataclasses
import functools
import numbers
import os
from collections.abc import Iterable
from pathlib import Path

import filelock

from mpjax import data
from mpjax._runs import records
from mpjax.errors import InputError
from mpjax.study import comparisons, plans, reports, results, sweeps, verdicts
from mpjax.study.controls import design
from mpjax.study.plans import Plan
from mpjax.training import Config, assembly, devices, narration

MOST_FRESH_SEEDS = 1000


def compare(
    configs: Iterable[Config],
    out: str | os.PathLike | None = None,
    *,
    controls: Iterable[str] | None = None,
    confirm: int = 5,
    dataset: data.Dataset | None = None,
    shard: tuple[int, int] = (0, 1),
    verbose: bool = True,
) -> Path:
    """Try a candidate against tuned controls, write the report, and return the study folder.

    Each method's winner is its trial of least validation NLL at the fitted temperature. The winners then run
    on fresh seeds, and the intervals come from those alone. The same call again resumes.

    Args:
        configs: the candidate's trials, such as those of `grid`. With several seeds, every trial of every
            method runs on each, and the mean chooses.
        out: the study folder; by default one under `studies/` that is named after the trials.
        controls: by default cross-entropy, L2, label smoothing and dropout. Each is one of those names,
            "focal loss", "activity penalty", "variance penalty", values as in "dropout=0.1,0.3", or an
            objective.
        confirm: the number of fresh seeds. They follow the greatest tuning seed.
        dataset: as in `sweep`.
        shard: as in `sweep`. A shard that finds another's trials unfinished returns, to be run again.
        verbose: print progress and the verdict.
    """
    log = narration.logger(verbose)
    if not (configs := list(configs)):
        raise InputError("a comparison needs at least one trial")
    if not isinstance(confirm, numbers.Integral) or not 1 <= confirm <= MOST_FRESH_SEEDS:
        raise InputError(f"--confirm must be a whole number from 1 to {MOST_FRESH_SEEDS}, not {confirm!r}")
    seeds = sorted({config.seed for config in configs})
    fresh = list(range(seeds[-1] + 1, seeds[-1] + 1 + confirm))
    _on_seeds(configs[:1], fresh[-1:])  # a seed out of range is refused now, and not after the tuning
    methods = design(_on_seeds(configs, seeds[:1]), controls, log)
    tuning = _on_seeds([trial for trials in methods.values() for trial in trials], seeds)
    loaded = _load(methods, dataset)
    if configs[0].data != Config.data:  # it may be slow to read; a sweep would rename the default
        dataset = loaded
    study = sweeps.study_folder(tuning, out)
    folders = sweeps.locate(tuning, study, dataset)
    plan = Plan({name: [folders[each].name for each in methods[name]] for name in methods}, seeds, fresh)
    for line in _announce(plan):
        log(line)
    if devices.from_leader(lambda: _begin(study, plan, configs[0].data)):
        log("Note: this replaces the folder's earlier comparison; the runs that they share are kept")

    sweep = functools.partial(sweeps.sweep, out=study, dataset=dataset, shard=shard, verbose=verbose)
    sweep(tuning)
    if left := devices.from_leader(lambda: sum(not _ended(folder) for folder in folders.values())):
        log(f"The tuning is unfinished: {left} runs are left to others. Run this again when they have ended.")
        return study
    chosen = devices.from_leader(lambda: _winners(study))
    if next(iter(methods)) in chosen:  # or else every trial of the candidate has failed
        sweep(_on_seeds([methods[name][index] for name, index in chosen.items()], fresh))
    for line in devices.from_leader(lambda: _conclude(study)):
        log(line)
    return study


def _on_seeds(trials: list[Config], seeds: list[int]) -> list[Config]:
    return list(dict.fromkeys(dataclasses.replace(trial, seed=seed) for seed in seeds for trial in trials))


def _load(methods: dict[str, list[Config]], dataset: data.Dataset | None) -> data.Dataset:
    """The data. What cannot work on it is refused here, before it replaces a plan that did."""
    for name in sweeps.DATA_SETTINGS:
        if len({getattr(trial, name) for trials in methods.values() for trial in trials}) > 1:
            raise InputError(f"a comparison is on one data set, so {records.flag(name)} takes one value")
    first = next(iter(methods.values()))[0]
    dataset = dataset or assembly.load_data(first)
    if (split := assembly.split_data(first, dataset)).validation is None:
        raise InputError("a comparison is tuned on validation data; give a --validation-fraction above 0")
    assembly.check(first, split)
    return dataset


def _announce(plan: Plan) -> list[str]:
    (candidate, *others), counts = plan.trials, {name: len(each) for name, each in plan.trials.items()}
    shared = sum(counts.values()) - len({folder for each in plan.trials.values() for folder in each})
    runs = f"At most {plan.runs - shared * len(plan.tuning_seeds)}" if shared else plan.runs
    return [
        f"{runs} runs: {candidate} against {', '.join(others)}. "
        f"{sum(counts.values())} trials on {results.seeds(plan.tuning_seeds)}, "
        f"then each method's winner on {results.seeds(plan.fresh_seeds)}.",
        *(f"Warning: {note}" for note in verdicts.budgets(counts)),
    ]


def _lock(study: Path) -> filelock.BaseFileLock:
    """Shards write the same plan and report, perhaps at the same moment."""
    return filelock.FileLock(study / ".lock")


def _begin(study: Path, plan: Plan, source: str) -> bool:
    """Record the plan. Whether it replaces another."""
    reports.prepare(study, [source], ours=True)
    with _lock(study):
        if (earlier := plans.read(study)) != plan:
            records.write(study, plans.PLAN, plan._asdict())
    return earlier not in (None, plan)


def _ended(folder: Path) -> bool:
    return any((folder / name).exists() for name in records.ENDINGS)


def _planned(study: Path) -> results.Group:
    return next(group for group in results.load(study).groups if group.plan)


def _winners(study: Path) -> dict[str, int]:
    """Each method's winning trial, by its place. The report's own rule chooses, so the two cannot differ."""
    group = _planned(study)
    if comparisons.trials_left(group):
        raise InputError(f"{study}: a trial's folder is damaged; mpjax report names it")
    chosen = comparisons.winners(group, "temperature")
    return {
        name: [trial.values for trial in group.methods[name]].index(choice.setting.values)
        for name, choice in chosen.items()
    }


def _conclude(study: Path) -> list[str]:
    with _lock(study):
        path = reports.report(study)
    verdict = verdicts.judge(_planned(study))
    return [f"Wrote {path}", *(f"Warning: {note}" for note in verdict.notes), verdict.sentence]
