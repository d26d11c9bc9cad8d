"""`compare`: tune a candidate and its controls alike in each replicate, and judge their winners."""

import contextlib
import dataclasses
import errno
import functools
import math
import numbers
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from mpjax import data
from mpjax._core.text import printable
from mpjax._metrics import METRICS
from mpjax._runs import locks, records
from mpjax._runs.records import Json
from mpjax.data.progress import bar
from mpjax.errors import InputError
from mpjax.study import comparison_report, planning, plans, reports, sweeps, verdicts
from mpjax.study.formatting import data_names
from mpjax.study.plans import Plan
from mpjax.study.search import Point, Search
from mpjax.training import Config, Diverged, narration, run
from mpjax.training.devices import sharding
from mpjax.training.problem import split_data
from mpjax.training.trials import CHECKPOINT_SECONDS, Runner, Trial, checkpoint, side_by_side

DEFAULT_TRIALS, TRIALS_PER_START = 60, 10
MAX_REPLICATES, MAX_TRIALS = 1000, 100_000
_USUAL_TRIALS = 20  # of one search, for estimates


def compare(
    configs: Iterable[Config],
    out: str | os.PathLike | None = None,
    *,
    controls: Iterable[str | Callable] | None = None,
    confirm: int = 5,
    metrics: Iterable[str] | None = None,
    margin: float | None = None,
    trials: int | None = None,
    validation_fraction: float | None = None,
    dataset: data.Dataset | None = None,
    shard: tuple[int, int] = (0, 1),
    verbose: bool = True,
) -> Path:
    """Try a candidate against tuned controls, write the report, and return the study folder.

    In each replicate, every method searches its step size and its strength on validation data. The winners'
    test scores give the verdicts. The same call again resumes.

    Args:
        configs: the candidate's settings, such as those of `grid`, on one data set or several. Their step
            size is where the search starts, and their seeds are those of the first replicates.
        out: the study folder; by default one under `studies/` that is named after the methods.
        controls: by default cross-entropy, L2, label smoothing and dropout, with the baselines of noisy or
            long-tailed labels; on sets of candidate labels, CC and PRODEN. Each is one of those names,
            "focal loss", "activity penalty", "variance penalty", values as in "dropout=0.1,0.3", or an
            objective.
        confirm: the number of replicates, each with its own seed and splits.
        metrics: by default "nll" and "accuracy"; only "accuracy" for noisy labels or sets, and
            "balanced_accuracy" for a long tail, each data set by its own labels. Also "brier" and "ece".
        margin: the least difference that counts, in the metrics' own units. By default 1% of the control's
            loss or error rate.
        trials: the cap on one method's trials in one replicate. By default 60, or ten for each setting
            that is listed.
        validation_fraction: by default that of the configs, or 0.3, up to 5,000 examples, if theirs is 0.1.
        dataset: data in memory, in place of each config's `data`.
        shard: (I, N) takes every Nth search. The shard that ends last gives the verdict.
        verbose: print the cost, the progress and the verdict.
    """
    log, load = narration.logger(verbose), sweeps.loader(dataset)
    shard_slice = sweeps.shard_slice(shard)
    configs = [run.named_for(dataset, config) for config in configs]
    if not configs:
        raise InputError("a comparison needs at least one config")
    metrics, controls = _as_list(metrics), _as_list(controls)
    _check_options(confirm, metrics, margin, trials)

    seeds = sorted({config.seed for config in configs})
    while len(seeds) < confirm:
        seeds.append(seeds[-1] + 1)
    note = functools.cache(lambda text: log(printable(text)))  # once, however many data sets it is true of
    data_sets = []
    for name in dict.fromkeys(config.data for config in configs):
        on_data = [config for config in configs if config.data == name]
        data_plan = planning.plan_data_set(on_data, load, seeds, controls, metrics, validation_fraction, note)
        data_sets.append(data_plan)
    methods = [method for data_set in data_sets for method in data_set.methods]
    if trials is None:
        trials = max(DEFAULT_TRIALS, TRIALS_PER_START * max(len(method.starts) for method in methods))
    plan = Plan(data_sets, None if margin is None else float(margin), int(trials))
    study = sweeps.study_folder([start.config for method in methods for start in method.starts], out)
    log(printable(_describe_cost(plan)))

    this_shard = _Shard(study, plan, shard_slice, load)
    with contextlib.ExitStack() as held_locks:
        sharding.from_leader(lambda: this_shard.claim_folder(held_locks))
        this_shard.run(verbose)
    for line in sharding.from_leader(lambda: _conclude(study, plan)):
        log(printable(line))
    return study


class _Shard:
    """Takes some of a comparison's searches to their ends, and appends their outcomes to its own file."""

    def __init__(self, study: Path, plan: Plan, shard_slice: slice, load: sweeps.Loader) -> None:
        self.study, self.plan, self.load = study, plan, load
        self.searches = plan.searches[shard_slice]
        self.folder = study / plans.TRIALS / f"{shard_slice.start}-of-{shard_slice.step}"
        stored = sharding.from_leader(lambda: plans.read_outcomes(study, plan))
        # A trial that ran out of memory is tried again.
        self.outcomes = {key: row for key, row in stored.items() if row["status"] != "out of memory"}

    def claim_folder(self, held_locks: contextlib.ExitStack) -> None:
        """Check the study folder, lock this shard's part of it if trials are left, and write the plan.

        Raises:
            Busy: another process holds that lock. The plan comes last, so that this changes nothing.
        """
        is_new_plan = plans.read(self.study) != self.plan
        if is_new_plan:
            with _suppress_read_only_errors():
                reports.prepare_folder(self.study, [each.data for each in self.plan.data_sets], is_study=True)
        if any(search.progress(self.outcomes).waiting for search in self.searches):
            held_locks.enter_context(locks.locked(self.folder))
            # Rewriting the file drops a last line that a kill cut short.
            records.write(self.folder, plans.ROWS, records.read_lines(self.folder / plans.ROWS))
        if is_new_plan:
            with _suppress_read_only_errors(), locks.locked(self.study, wait=True):
                plans.write(self.study, self.plan)

    def run(self, verbose: bool) -> None:
        # An accelerator trains many trials at once, so it gets all the replicates. A CPU holds one at a time.
        groups = defaultdict(list)
        for search in self.searches:
            replicate = None if side_by_side() else search.replicate.number
            groups[search.replicate.settings["data"], replicate].append(search)
        trials_done, searches_left = 0, len(self.searches)
        with bar(verbose and sharding.is_leader()) as show:
            for group in groups.values():
                expected = trials_done + _USUAL_TRIALS * searches_left
                for outcome in self._run_trials(group):
                    self._record(outcome)
                    trials_done += 1
                    total = max(expected, trials_done + 1)
                    show(description=f"Trial {trials_done:,}", completed=trials_done, total=total)
                for search in group:
                    if search.replicate.number == 0:
                        self._retrain_winner(search)
                searches_left -= len(group)

    def _run_trials(self, searches: list[Search]) -> Iterator[Json]:
        """Train the trials that the searches wait for, until none waits. The caller records each outcome."""
        runner = Runner(self.study / plans.TRIALS)
        problems = {}  # by seed
        while True:
            pending = {}
            for search in searches:
                progress = search.progress(self.outcomes)
                for key in progress.waiting:
                    config = _trial_config(search, progress.points[key])
                    if config.seed not in problems:
                        problems[config.seed] = split_data(config, self.load(config))
                    pending[key] = Trial(key, config, problems[config.seed])
            if not pending:
                return
            yield from runner.run(pending.values())

    def _record(self, outcome: Json) -> None:
        self.outcomes[outcome["trial"]] = outcome
        if sharding.is_leader():
            records.append(self.folder, plans.ROWS, outcome)
            checkpoint(self.study / plans.TRIALS, outcome["trial"]).unlink(missing_ok=True)

    def _retrain_winner(self, search: Search) -> None:
        """Train the winner in the first metric again as an ordinary run, for its curves and its weights."""
        points = search.progress(self.outcomes).points
        key = search.best_key(points, self.outcomes, search.metrics[0])
        folder = self.study / plans.winner_folder(search.method.name, key)
        has_ended = sharding.from_leader(lambda: any((folder / name).exists() for name in records.ENDINGS))
        if has_ended or self.outcomes[key]["status"] != "finished":
            return
        config = _trial_config(search, points[key])
        # The verdict does not need this run, so neither its failure nor a busy or damaged folder stops it.
        with (
            contextlib.suppress(Diverged, InputError),
            _suppress_read_only_errors(),
            sweeps.suppress_out_of_memory(),
        ):
            dataset = self.load(config)
            run.train_in_folder(config, folder, dataset, verbose=False, checkpoint_seconds=CHECKPOINT_SECONDS)


def _trial_config(search: Search, point: Point) -> Config:
    return dataclasses.replace(search.method.starts[point.start].config, **search.settings(point))


def _as_list(names: Iterable[Any] | None) -> list[Any] | None:
    if isinstance(names, str):
        return [names]
    return None if names is None else list(dict.fromkeys(names))


def _check_options(confirm: int, metrics: list[str] | None, margin: float | None, trials: int | None) -> None:
    if not (isinstance(confirm, numbers.Integral) and 1 <= confirm <= MAX_REPLICATES):
        raise InputError(f"--confirm must be a whole number from 1 to {MAX_REPLICATES}, not {confirm!r}")
    if trials is not None and not (isinstance(trials, numbers.Integral) and 1 <= trials <= MAX_TRIALS):
        raise InputError(f"--trials must be a whole number from 1 to {MAX_TRIALS}, not {trials!r}")
    if metrics is not None and not set(metrics) <= METRICS.keys():
        raise InputError(f"--metric must be some of {', '.join(METRICS)}, not {metrics!r}")
    if margin is not None and not (isinstance(margin, numbers.Real) and 0 <= margin < math.inf):
        raise InputError(f"--margin must be finite and at least 0, not {margin!r}")


def _describe_cost(plan: Plan) -> str:
    searches = plan.searches
    candidate, *controls = (method.name for method in plan.data_sets[0].methods)
    names = data_names(each.data for each in plan.data_sets).values()
    usual = min(_USUAL_TRIALS, plan.cap) * len(searches)
    most = plan.cap * len(searches)
    replicates = len(plan.data_sets[0].replicates)
    examples = [each.method.starts[0].settings["epochs"] * each.replicate.sizes["train"] for each in searches]
    return (
        f"{candidate} against {', '.join(controls)}, on {', '.join(names)}, with "
        f"{replicates} {'replicate' if replicates == 1 else 'replicates'}: "
        f"about {usual:,} trials, and at most {most:,}. "
        f"A trial sees {sum(examples) // len(examples):,} examples in training."
    )


@contextlib.contextmanager
def _suppress_read_only_errors() -> Iterator[None]:
    """Let a comparison whose trials have all ended give its verdict where nothing can be written."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise


def _conclude(study: Path, plan: Plan) -> list[str]:
    """Return the lines to print at the end. If no trial is left, write the report and give the verdict."""
    trials = plans.read_trials(study, plan)
    if (trials["status"] == "unfinished").any():
        return ["This shard has ended. The one that ends last gives the verdict."]
    lines = comparison_report.verdict_sentences(trials, verdicts.judge(trials, plan.metrics, plan.margin))
    # Shards write the same plan and report, perhaps at the same moment.
    with _suppress_read_only_errors(), locks.locked(study, wait=True):
        plans.write(study, plan)  # again, as another comparison may have written its own meanwhile
        lines.insert(0, f"Wrote {reports.report(study)}")
    return lines
