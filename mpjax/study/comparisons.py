"""`compare`: tune a candidate and its controls alike in each replicate, and judge their winners."""

import contextlib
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
from mpjax._core import processes
from mpjax._core.text import printable
from mpjax._metrics import METRICS
from mpjax._runs import locks, records
from mpjax._runs.calls import Call
from mpjax._runs.folder import RunFolder
from mpjax._runs.recipe import ROLES, Recipe
from mpjax._runs.records import Json
from mpjax.data.progress import bar
from mpjax.errors import InputError
from mpjax.study import reports, sweeps, trial_files
from mpjax.study.names import data_names, winner_folder
from mpjax.study.planning import DataPlan, Rules, plan_data_set
from mpjax.study.trial_files import ROWS, TRIALS
from mpjax.study.tuning import Tuning
from mpjax.training import Config, Diverged, folders, narration
from mpjax.training.problem import Problems
from mpjax.training.resolve import config_of
from mpjax.training.trials import Runner, Trial, side_by_side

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
    runner: Callable[[], Runner] = Runner,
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
        runner: makes what trains the trials.
    """
    log, problems, own_searches = narration.logger(verbose), Problems(dataset), sweeps.shard_slice(shard)
    by_data = defaultdict(list)
    for config in configs:
        config = folders.named_for(dataset, config)
        by_data[os.fspath(config.data)].append(config)
    if not by_data:
        raise InputError("a comparison needs at least one config")
    metrics = _as_list(metrics)
    _check_options(confirm, metrics, margin, trials)
    seeds = sorted({int(config.seed) for on_data in by_data.values() for config in on_data})
    seeds += range(seeds[-1] + 1, seeds[-1] + 1 + confirm - len(seeds))
    rules = Rules(seeds, _as_list(controls), metrics, trials and int(trials), validation_fraction)

    note = functools.cache(lambda text: log(printable(text)))  # once, however many data sets it is true of
    plans = {name: plan_data_set(on_data, rules, problems, note) for name, on_data in by_data.items()}
    drafts = [start for plan in plans.values() for method in plan.methods for start in method.starts]
    study = sweeps.study_folder(drafts, out)
    this_shard = _Shard(study, own_searches, None if margin is None else float(margin), problems, runner)
    with contextlib.ExitStack() as held_locks:
        this_shard.begin(plans, held_locks)
        log(printable(_describe_cost(this_shard.tunings)))
        with bar(verbose and processes.is_leader()) as show:
            for name in plans:
                if this_shard.has_other_data_now(name):
                    note(f"Note: {name} has changed since the comparison began")
                    plans[name] = plan_data_set(by_data[name], rules, problems, note)
                    this_shard.begin(plans, held_locks)
                this_shard.run(name, show)
    # The verdict comes first, as the winners' runs may be killed. The figures wait for their curves.
    winners = list(this_shard.winners_to_keep())
    for line in this_shard.conclude(with_figures=not winners):
        log(printable(line))
    if winners:
        for recipe, folder in winners:
            this_shard.keep(recipe, folder)
        this_shard.conclude(with_figures=True)
    return study


class _Shard:
    """Takes some of a comparison's searches to their ends, and appends their rows to its own file."""

    def __init__(
        self, study: Path, own: slice, margin: float | None, problems: Problems, runner: Callable[[], Runner]
    ) -> None:
        self.study, self.own, self.margin, self.problems, self.runner = study, own, margin, problems, runner
        self.folder, self.is_locked = study / TRIALS / f"{own.start}-of-{own.step}", False
        self.rows = processes.from_leader(lambda: trial_files.read_rows(study))
        # A trial that ran out of memory is tried again. Of several rows, the longest has every metric.
        ended = sorted((row for row in self.rows if row["status"] != "out of memory"), key=len)
        self.outcomes = {row["trial"]: row for row in ended}
        self.trials_done = 0

    def begin(self, plans: dict[str, DataPlan], held_locks: contextlib.ExitStack) -> None:
        """Catch up with the stored trials, check the folder, lock this shard's part, and write the plan.

        Raises:
            Busy: another process holds that lock. The plan comes last, so that this changes nothing.
        """
        stored = [row["settings"][role] for row in self.rows if "settings" in row for role in ROLES]
        known = [Call.from_json(call) for call in {str(call): call for call in stored}.values()]
        self.sources = {name: plan.source for name, plan in plans.items()}
        self.tunings = [Tuning(search, known) for plan in plans.values() for search in plan.searches]
        searches = [tuning.heading for tuning in self.tunings]
        self.plan = {"format_version": records.FORMAT_VERSION, "margin": self.margin, "searches": searches}
        already_told = set().union(*map(_news, self.rows))
        caught_up = [row for tuning in self.tunings for row in tuning.take(self.outcomes)]
        reused = [row for row in caught_up if not _news(row) <= already_told]
        self.rows += reused
        has_trials = any(tuning.waiting for tuning in self.tunings[self.own])

        def claim() -> None:
            is_new_plan = trial_files.read_plan(self.study) != self.plan
            if is_new_plan:
                reports.prepare_folder(self.study, plans, is_study=True)
            if has_trials or reused:
                if not self.is_locked:
                    held_locks.enter_context(locks.locked(self.folder))
                    self.is_locked = True
                # Rewriting the file drops a last line that a kill cut short.
                records.write(self.folder / ROWS, records.read_lines(self.folder / ROWS) + reused)
            if is_new_plan:
                with locks.locked(self.study, wait=True):
                    trial_files.write_plan(self.study, self.plan)

        with contextlib.nullcontext() if has_trials else _suppress_read_only_errors():
            processes.from_leader(claim)

    def has_other_data_now(self, name: str) -> bool:
        """Return whether a data set with trials left has changed since it was planned for."""
        waiting = [recipe for tuning in self._own_tunings(name) for recipe in tuning.waiting.values()]
        return bool(waiting) and self.problems.source(waiting[0]).fingerprint() != self.sources[name]

    def run(self, name: str, show: Callable[..., None]) -> None:
        # An accelerator trains many trials at once, so it gets all the replicates. A CPU holds one at a time.
        groups = defaultdict(list)
        for tuning in self._own_tunings(name):
            groups[None if side_by_side() else tuning.heading["replicate"]].append(tuning)
        for group in groups.values():
            expected = self.trials_done + _USUAL_TRIALS * sum(
                bool(each.waiting) for each in self.tunings[self.own]
            )
            for outcome in self._run_trials(group):
                self.outcomes[outcome["trial"]] = outcome
                self._record([row for tuning in group for row in tuning.take(self.outcomes)])
                self.trials_done = done = self.trials_done + 1
                show(description=f"Trial {done:,}", completed=done, total=max(expected, done + 1))

    def conclude(self, *, with_figures: bool) -> list[str]:
        """Return the lines to print. If no trial is left, write the report and give the verdict."""

        def conclude() -> list[str]:
            rows = trial_files.planned_rows(self.plan, trial_files.read_rows(self.study) + self.rows)
            if any(row["status"] == "unfinished" for row in rows):
                return ["This shard has ended. The one that ends last gives the verdict."]
            lines = reports.verdict_lines(self.plan, rows)
            # Shards write the same plan and report, perhaps at the same moment.
            with _suppress_read_only_errors(), locks.locked(self.study, wait=True):
                trial_files.write_plan(self.study, self.plan)  # another comparison may have written its own
                path = reports.write(self.study, self.study, None, "png" if with_figures else None)
                lines.insert(0, f"Wrote {path}")
            return lines

        return processes.from_leader(conclude)

    def winners_to_keep(self) -> Iterator[tuple[Recipe, RunFolder]]:
        """Yield the first replicate's winners that are still to be trained again as ordinary runs."""
        for tuning in self.tunings[self.own]:
            winner = tuning.winner() if tuning.heading["replicate"] == 0 else None
            if winner is not None:
                key, recipe = winner
                folder = RunFolder(self.study / winner_folder(tuning.method.name, key))
                with contextlib.suppress(InputError):
                    if folder.ending()[0] == "unfinished":
                        yield recipe, folder

    def keep(self, recipe: Recipe, folder: RunFolder) -> None:
        """The verdict does not need this run, so neither its failure nor a damaged folder matters."""
        with (
            contextlib.suppress(Diverged, InputError),
            _suppress_read_only_errors(),
            processes.suppress_out_of_memory(),
        ):
            run = folders.place(config_of(recipe), folder.path, self.problems)
            if (run.recipe.fingerprint, run.recipe.origin) == (recipe.fingerprint, recipe.origin):
                self.runner().keep(run)

    def _own_tunings(self, name: str) -> list[Tuning]:
        return [tuning for tuning in self.tunings[self.own] if tuning.heading["data"] == name]

    def _run_trials(self, tunings: list[Tuning]) -> Iterator[Json]:
        """Train the trials that the searches wait for, until none waits. The caller records each outcome."""
        runner, problems = self.runner(), {}
        self._record([row for tuning in tunings for row in tuning.take(self.outcomes)])
        while waiting := {key: recipe for tuning in tunings for key, recipe in tuning.waiting.items()}:
            for recipe in waiting.values():
                if recipe.seed not in problems:
                    problems[recipe.seed] = self.problems.new(recipe)
            yield from runner.run(
                [Trial(key, x, problems[x.seed], self._snapshot(key)) for key, x in waiting.items()]
            )

    def _record(self, rows: list[Json]) -> None:
        def append() -> None:
            for row in rows:
                records.append(self.folder / ROWS, row)
                self._snapshot(row["trial"]).unlink(missing_ok=True)

        processes.from_leader(append)
        self.rows += rows

    def _snapshot(self, key: str) -> Path:
        return self.study / TRIALS / f"{key}.msgpack"


def _news(row: Json) -> set[str]:
    """Return what a row adds to its search: a trial's status, and perhaps the search's end."""
    facts = [(row["trial"], row["status"]), *([row["ends"]] if "ends" in row else [])]
    return {f"{row.get('search')} {fact}" for fact in facts}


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


def _describe_cost(tunings: list[Tuning]) -> str:
    headings = [tuning.heading for tuning in tunings]
    candidate, *controls = dict.fromkeys(
        each["method"] for each in headings if each["data"] == headings[0]["data"]
    )
    names = data_names(each["data"] for each in headings).values()
    usual, most = (
        sum(min(_USUAL_TRIALS, each["cap"]) for each in headings),
        sum(each["cap"] for each in headings),
    )
    replicates = headings[-1]["replicate"] + 1
    examples = [tuning.method.starts[0].epochs * tuning.heading["train_examples"] for tuning in tunings]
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
