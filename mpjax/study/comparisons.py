"""`compare`: tune the candidates and their controls alike in each replicate, and judge their winners."""

import contextlib
import dataclasses
import errno
import functools
import numbers
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from mpjax import data
from mpjax._core import processes
from mpjax._core.text import printable
from mpjax._runs import locks, records, upgrade
from mpjax._runs.calls import Call
from mpjax._runs.folder import RunFolder
from mpjax._runs.recipe import ROLES, Recipe
from mpjax._runs.records import Json
from mpjax.data.progress import bar
from mpjax.errors import InputError
from mpjax.study import planning, reports, rows, sweeps, trial_files
from mpjax.study.names import as_list, check_margin, winner_folder
from mpjax.study.planning import DataPlan, Place, Rules
from mpjax.study.reports import sentences
from mpjax.study.trial_files import ROWS, TRIALS, losses_name
from mpjax.study.tuning import Tuning
from mpjax.training import Config, Diverged, folders, narration
from mpjax.training.problem import Problem, Problems
from mpjax.training.resolve import config_of
from mpjax.training.trials import Runner, Trial, side_by_side

MAX_REPLICATES, MAX_TRIALS = 1000, 100_000


def compare(
    configs: Iterable[Config],
    out: str | os.PathLike | None = None,
    *,
    controls: Iterable[str | Callable] | None = None,
    confirm: int | None = None,
    metrics: Iterable[str | Callable] | None = None,
    margin: float | None = None,
    trials: int | None = None,
    validation_fraction: float | None = None,
    dataset: data.Dataset | Mapping[str, data.Dataset] | None = None,
    shard: tuple[int, int] = (0, 1),
    verbose: bool = True,
    runner: Callable[[], Runner] = Runner,
) -> Path:
    """Try candidates against tuned controls, write the report, and return the study folder.

    In each replicate, every method searches its step size and its strength on validation data. The winners'
    test scores give the verdicts. The same call again resumes.

    Args:
        configs: the candidates' settings, such as those of `grid`. Each objective is a candidate. Each data
            set is judged apart, and so is each noise, imbalance and training size. Their step size is where
            the search starts, and their seeds are those of the first replicates.
        out: the study folder; by default one under `studies/` that is named after the methods.
        controls: by default cross-entropy, L2, label smoothing and dropout, with the baselines of noisy or
            long-tailed labels; on partial labels, CC and PRODEN. Each is one of those names,
            "focal loss", "activity penalty", "variance penalty", values as in "dropout=0.1,0.3", or an
            objective.
        confirm: the number of replicates. By default ten folds, or five if the data has a test split.
        metrics: by default "nll" and "accuracy"; only "accuracy" for noisy labels or sets, and
            "balanced_accuracy" for a long tail, each data set by its own labels. Also "macro_f1", "brier",
            "ece", or a NumPy function of calibrated logits and labels. Its higher values are better, unless
            it has the attribute `higher_is_better = False`.
        margin: the least difference that counts, in the metrics' own units. By default 1% of the control's
            loss or error rate.
        trials: the cap on one method's trials in one replicate. By default 60, or ten for each setting
            that is listed.
        validation_fraction: by default that of the configs, or 0.3, up to 5,000 examples, if theirs is 0.1.
        dataset: data in memory, in place of each config's `data`; or several data sets by name.
        shard: (I, N) takes every Nth search. The shard that ends last gives the verdict.
        verbose: print the cost, the progress and the verdict.
        runner: makes what trains the trials.
    """
    log, problems, own_searches = narration.logger(verbose), Problems(dataset), sweeps.shard_slice(shard)
    configs = [each for config in configs for each in _on_data(config, dataset)]
    if not configs:
        raise InputError("a comparison needs at least one config")
    check_margin(margin)
    rules = Rules(
        seeds=sorted({int(config.seed) for config in configs}),
        replicates=_count("--confirm", confirm, MAX_REPLICATES),
        controls=None if controls is None else as_list(controls),
        metrics=None if metrics is None else as_list(metrics),
        cap=_count("--trials", trials, MAX_TRIALS),
        validation_fraction=validation_fraction,
    )
    note = functools.cache(lambda text: log(printable(text)))  # once, however many data sets it is true of
    places = planning.by_place(configs)
    plan = functools.partial(planning.plan_place, configs=places, rules=rules, problems=problems, log=note)
    plans = {place: plan(place) for place in places}
    check_margin(margin, [x for each in plans.values() for x in each.searches[0].metrics])
    drafts = [start for each in plans.values() for method in each.methods for start in method.starts]
    study = sweeps.study_folder(drafts, out)
    stored_choices = upgrade.choices_of(processes.from_leader(lambda: trial_files.read_plan(study)))
    if stored_choices != problems.choices:
        note(f"Note: {study} keeps the rules that it began with; for today's, choose a new --out")
        problems.choices = stored_choices
        plans = {place: plan(place) for place in places}

    this_shard = _Shard(study, own_searches, None if margin is None else float(margin), problems, runner)
    with contextlib.ExitStack() as held_locks:
        this_shard.begin(plans, held_locks)
        log(printable(planning.describe_cost(plans)))
        with bar(verbose and processes.is_leader()) as show:
            for place in plans:
                if this_shard.has_other_data_now(place):
                    note(f"Note: {place.data} has changed since the comparison began")
                    plans[place] = plan(place)
                    this_shard.begin(plans, held_locks)
                this_shard.run(place, show)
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
        self.outcomes: dict[str, list[Json]] = defaultdict(list)
        for row in self.rows:
            if row["status"] != "out of memory":  # that is tried again
                self.outcomes[row["trial"]].append(row)
        self.losses = processes.from_leader(lambda: trial_files.readable_losses(study))
        self.attempts: Counter[str] = Counter()  # of each trial, in this command

    def begin(self, plans: dict[Place, DataPlan], held_locks: contextlib.ExitStack) -> None:
        """Catch up with the stored trials, check the folder, lock this shard's part, and write the plan.

        Raises:
            Busy: another process holds that lock. The plan comes last, so that this changes nothing.
        """
        stored = [row["settings"][role] for row in self.rows if "settings" in row for role in ROLES]
        known = [Call.from_json(call) for call in {str(call): call for call in stored}.values()]
        self.sources = {place: plan.source for place, plan in plans.items()}
        self.tunings = [Tuning(search, known) for plan in plans.values() for search in plan.searches]
        self.plan: Json = {"format_version": records.FORMAT_VERSION, "margin": self.margin}
        self.plan |= {
            "choices": self.problems.choices._asdict(),
            "searches": [x.heading for x in self.tunings],
        }
        already_told = set().union(*map(_news, self.rows))
        caught_up = [row for tuning in self.tunings for row in tuning.take(self.outcomes)]
        reused = [row for row in caught_up if not _news(row) <= already_told]
        self.rows += reused
        has_trials = any(map(self._waiting, self.tunings[self.own]))

        def claim() -> None:
            is_new_plan = trial_files.read_plan(self.study) != self.plan
            if is_new_plan:
                reports.prepare_folder(self.study, [place.data for place in plans], is_study=True)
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

    def has_other_data_now(self, place: Place) -> bool:
        """Return whether a data set with trials left has changed since it was planned for."""
        waiting = [recipe for tuning in self._own_tunings(place) for recipe in self._waiting(tuning).values()]
        return bool(waiting) and self.problems.source(waiting[0]).fingerprint() != self.sources[place]

    def run(self, place: Place, show: Callable[..., None]) -> None:
        # An accelerator trains many trials at once, so it gets all the replicates. A CPU holds one at a time.
        groups = defaultdict(list)
        for tuning in self._own_tunings(place):
            groups[None if side_by_side() else tuning.heading["replicate"]].append(tuning)
        for group in groups.values():
            searches = sum(bool(tuning.waiting) for tuning in self.tunings[self.own])
            expected = self.attempts.total() + planning.USUAL_TRIALS * searches
            for _ in self._run_trials(group):
                done = self.attempts.total()
                show(description=f"Trial {done:,}", completed=done, total=max(expected, done + 1))

    def conclude(self, *, with_figures: bool) -> list[str]:
        """Return the lines to print. If no trial is left, write the report and give the verdict."""

        def conclude() -> list[str]:
            found = rows.of_comparison(self.study, self.plan, trial_files.read_rows(self.study) + self.rows)
            if (found.table["status"] == "unfinished").any():
                return ["This shard has ended. The one that ends last gives the verdict."]
            lines = list(sentences.verdicts(found.judgement))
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
            key = tuning.winners().get(tuning.metrics[0])
            if key and tuning.heading["replicate"] == 0:
                folder = RunFolder(self.study / winner_folder(tuning.method.name, key))
                with contextlib.suppress(InputError):
                    if folder.ending()[0] == "unfinished":
                        yield tuning.recipe(key), folder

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

    def _own_tunings(self, place: Place) -> list[Tuning]:
        return [x for x in self.tunings[self.own] if (x.heading["data"], x.heading["condition"]) == place]

    def _waiting(self, tuning: Tuning) -> dict[str, Recipe]:
        """Return the search's next trials; or at its end, the winners whose losses were not kept."""
        if tuning.waiting or not self.problems.choices.counts_examples:
            return tuning.waiting
        lacking = [
            key for metric, key in tuning.winners().items() if losses_name(key, metric) not in self.losses
        ]
        return {key: tuning.recipe(key) for key in lacking if self.attempts[key] < 2}

    def _run_trials(self, tunings: list[Tuning]) -> Iterator[None]:
        """Train the trials that the searches wait for, until none waits. Yield as each is recorded."""
        runner, problems, losses_before = self.runner(), dict[int, Problem](), set(self.losses)
        self._record([row for tuning in tunings for row in tuning.take(self.outcomes)])
        while waiting := {key: (x, tuning) for tuning in tunings for key, x in self._waiting(tuning).items()}:
            trials = {}
            for key, (recipe, tuning) in waiting.items():
                if recipe.seed not in problems:
                    problems[recipe.seed] = self.problems.new(recipe)
                listed = [start.objective for start in tuning.method.starts]
                is_listed = recipe.objective.is_built_in or recipe.objective in listed
                trials[key] = Trial(key, recipe, problems[recipe.seed], self._snapshot(key), is_listed)
            for outcome in runner.run(trials.values(), may_wait=True):
                self._take(outcome, trials[outcome["trial"]], tunings)
                yield
        won = {losses_name(key, metric) for tuning in tunings for metric, key in tuning.winners().items()}
        overtaken = self.losses - losses_before - won
        processes.from_leader(lambda: trial_files.remove_losses(self.study, overtaken))
        self.losses -= overtaken

    def _take(self, outcome: Json, trial: Trial, tunings: list[Tuning]) -> None:
        """Record an outcome. A trial that takes the lead in its search keeps its losses, as it may win."""
        calibrated = outcome.pop("calibrated", {})
        for metric in tunings[0].metrics:
            if metric.digest and metric.function and calibrated:
                outcome |= {
                    metric.column(split): metric.function(*each) for split, each in calibrated.items()
                }
                outcome[f"{metric.name}_digest"] = metric.digest
        self.attempts[trial.key] += 1
        self.outcomes[trial.key].append(outcome)
        searches = [x for x in tunings if x.heading["seed"] == trial.recipe.seed]
        new_rows = [row for tuning in tunings for row in tuning.take(self.outcomes)]
        for metric, key in [pair for tuning in searches for pair in tuning.winners().items()]:
            if key == trial.key and calibrated and trial.problem.dataset.test_units is not None:
                logits, labels = calibrated["test"]
                losses = metric.by_example(logits, labels, trial.problem.dataset.test_units)
                name = losses_name(key, metric)
                processes.from_leader(functools.partial(trial_files.write_losses, self.study, name, losses))
                self.losses.add(name)
        self._record(new_rows)
        processes.from_leader(lambda: trial.snapshot.unlink(missing_ok=True))

    def _record(self, new_rows: list[Json]) -> None:
        def append() -> None:
            for row in new_rows:
                records.append(self.folder / ROWS, row)
                self._snapshot(row["trial"]).unlink(missing_ok=True)

        processes.from_leader(append)
        self.rows += new_rows

    def _snapshot(self, key: str) -> Path:
        return self.study / TRIALS / f"{key}.msgpack"


def _on_data(config: Config, dataset: data.Dataset | Mapping[str, data.Dataset] | None) -> list[Config]:
    """Return the config once for each data set in memory that it is meant for."""
    if not isinstance(dataset, Mapping):
        return [folders.named_for(dataset, config)]
    names = dataset if config.data == Config.data else [config.data]
    return [dataclasses.replace(config, data=name) for name in names]


def _count(flag: str, value: int | None, most: int) -> int | None:
    if value is not None and not (isinstance(value, numbers.Integral) and 1 <= value <= most):
        raise InputError(f"{flag} must be a whole number from 1 to {most}, not {value!r}")
    return value and int(value)


def _news(row: Json) -> set[str]:
    """Return what a row adds to its search: a trial's status, and perhaps the search's end."""
    facts = [(row["trial"], row["status"]), *([row["ends"]] if "ends" in row else [])]
    return {f"{row.get('search')} {fact}" for fact in facts}


@contextlib.contextmanager
def _suppress_read_only_errors() -> Iterator[None]:
    """Let a comparison whose trials have all ended give its verdict where nothing can be written."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
