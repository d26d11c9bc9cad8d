"""`compare`: tune a candidate and its controls alike in each replicate, and judge their winners."""

import contextlib
import dataclasses
import errno
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from mpjax import data
from mpjax._core.text import printable
from mpjax._runs import locks, records
from mpjax._runs.records import Json
from mpjax.data.progress import bar
from mpjax.errors import InputError
from mpjax.study import planning, plans, reports, sweeps, verdicts
from mpjax.study.methods import Design
from mpjax.study.plans import Plan
from mpjax.study.search import Point, Search
from mpjax.study.words import data_names
from mpjax.training import Config, Diverged, devices, narration, run
from mpjax.training.problem import split_data
from mpjax.training.trials import CHECKPOINT_SECONDS, Runner, Trial, checkpoint, side_by_side

DEFAULT_TRIALS, TRIALS_A_START = 60, 10
_USUAL_TRIALS = 20  # of one search, for the estimate of what is left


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
            long-tailed labels; on sets of candidates, CC and PRODEN. Each is one of those names,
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
    log, load, share = narration.logger(verbose), sweeps.loader(dataset), sweeps.share(shard)
    configs = [run.named_for(dataset, config) for config in configs]
    if not configs:
        raise InputError("a comparison needs at least one config")
    metrics, controls = _listed(metrics) or [], _listed(controls)
    planning.check_options(confirm, metrics, margin, trials)
    note = functools.cache(lambda text: log(printable(text)))  # once, however many data sets it is true of
    designs, usual_metrics = planning.designs_by_data(configs, controls, load, note)
    starts = [design.configs for each in designs.values() for design in each]
    study = sweeps.study_folder([config for each in starts for config in each], out)
    seeds = planning.replicate_seeds(configs, confirm)
    plan = Plan(
        [
            planning.data_set(each, seeds, validation_fraction, metrics or usual_metrics[name], load, note)
            for name, each in designs.items()
        ],
        margin=None if margin is None else float(margin),
        cap=int(trials or max(DEFAULT_TRIALS, TRIALS_A_START * max(map(len, starts)))),
    )
    searches = [search for data_set in plan.data_sets for search in plan.searches(data_set)]
    log(printable(_cost(plan, searches)))
    devices.from_leader(lambda: _prepare(study, plan, list(designs)))
    with _journal(study, share, searches) as (rows, record), bar(verbose and devices.is_leader()) as show:
        devices.from_leader(lambda: _keep_plan(study, plan))  # only now: a refused comparison changes nothing
        _Shard(study, designs, load, rows, record, show).run(searches[share])
    for line in devices.from_leader(lambda: _conclude(study, plan)):
        log(printable(line))
    return study


@dataclasses.dataclass
class _Shard:
    """Takes searches to their ends."""

    study: Path
    designs: dict[str, list[Design]]
    load: sweeps.Loader
    rows: dict[str, Json]
    record: Callable[[Json], None]
    show: Callable[..., None]

    def run(self, searches: list[Search]) -> None:
        # Side by side, the more trials the better. Otherwise one replicate's data at a time will do.
        groups = defaultdict(list)
        for search in searches:
            replicate = None if side_by_side() else search.replicate.number
            groups[search.replicate.settings["data"], replicate].append(search)
        done, left = 0, len(searches)
        for group in groups.values():
            expected = done + _USUAL_TRIALS * left
            for _ in self._trials(group):
                done += 1
                self.show(description=f"Trial {done:,}", completed=done, total=max(expected, done + 1))
            for search in group:
                self._keep_winner(search)
            left -= len(group)

    def _trials(self, searches: list[Search]) -> Iterator[Json]:
        runner, problems = Runner(self.study / plans.TRIALS), {}
        while True:
            wave = {}
            for search in searches:
                progress = search.progress(self.rows)
                for key in progress.waiting:
                    config = self._config(search, progress.points[key])
                    if config.seed not in problems:
                        problems[config.seed] = split_data(config, self.load(config))
                    wave[key] = Trial(key, config, problems[config.seed])
            if not wave:
                return
            for row in runner.run(wave.values()):
                self.record(row)
                yield row

    def _keep_winner(self, search: Search) -> None:
        """Train the first replicate's winner again as an ordinary run, for its curves and its weights."""
        if search.replicate.number > 0:
            return
        points = search.progress(self.rows).points
        key = search.best(points, self.rows, search.metrics[0])
        folder = self.study / plans.winner_folder(search.method.name, key)
        has_ended = devices.from_leader(lambda: any((folder / name).exists() for name in records.ENDINGS))
        if self.rows[key]["status"] == "finished" and not has_ended:
            config = self._config(search, points[key])
            # The verdict needs none of this, so a folder that is busy or damaged does not hold it up.
            with (
                contextlib.suppress(Diverged, InputError),
                _unless_read_only(),
                sweeps.suppress_out_of_memory(),
            ):
                run.train_in_folder(config, folder, self.load(config), False, None, CHECKPOINT_SECONDS)

    def _config(self, search: Search, point: Point) -> Config:
        designs = self.designs[search.replicate.settings["data"]]
        (design,) = (design for design in designs if design.name == search.method.name)
        return dataclasses.replace(design.configs[point.start], **search.settings(point))


def _listed(names: Iterable[Any] | None) -> list[Any] | None:
    return None if names is None else list(dict.fromkeys([names] if isinstance(names, str) else names))


def _cost(plan: Plan, searches: list[Search]) -> str:
    (candidate, *controls), replicates, _ = plan.data_sets[0]
    examples = [each.method.starts[0].settings["epochs"] * each.replicate.sizes["train"] for each in searches]
    names = data_names(each.replicates[0].settings["data"] for each in plan.data_sets).values()
    usual, most = (count * len(searches) for count in (min(_USUAL_TRIALS, plan.cap), plan.cap))
    return (
        f"{candidate.name} against {', '.join(each.name for each in controls)}, on {', '.join(names)}, with "
        f"{len(replicates)} replicates: about {usual:,} trials, and at most {most:,}. "
        f"A trial sees {sum(examples) // len(examples):,} examples in training."
    )


@contextlib.contextmanager
def _unless_read_only() -> Iterator[None]:
    """A comparison whose trials have all ended gives its verdict without writing anything."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise


def _prepare(study: Path, plan: Plan, sources: list[str]) -> None:
    if plans.read(study) != plan:
        with _unless_read_only():
            reports.prepare(study, sources, ours=True)


def _keep_plan(study: Path, plan: Plan) -> None:
    if plans.read(study) != plan:
        with _unless_read_only(), locks.locked(study, wait=True):
            plans.write(study, plan)


@contextlib.contextmanager
def _journal(
    study: Path, share: slice, searches: list[Search]
) -> Iterator[tuple[dict[str, Json], Callable[[Json], None]]]:
    """Yield the rows so far, and a function that adds one to them and to this shard's own file.

    Raises:
        Busy: the shard has trials left, and another process is writing that file.
    """
    folder = study / plans.TRIALS / f"{share.start}-of-{share.step}"
    stored = devices.from_leader(lambda: plans.rows(study))
    rows = {key: row for key, row in stored.items() if row["status"] != "out of memory"}  # those try again

    def claim() -> None:
        stack.enter_context(locks.locked(folder))
        records.write(folder, plans.ROWS, records.read_lines(folder / plans.ROWS))  # without a cut last line

    def record(row: Json) -> None:
        rows[row["trial"]] = row
        if devices.is_leader():
            records.append(folder, plans.ROWS, row)
            checkpoint(study / plans.TRIALS, row["trial"]).unlink(missing_ok=True)

    with contextlib.ExitStack() as stack:
        if any(search.progress(rows).waiting for search in searches[share]):
            devices.from_leader(claim)
        yield rows, record


def _conclude(study: Path, plan: Plan) -> list[str]:
    """The verdict on this plan, even if another comparison has used the folder meanwhile."""
    trials = plans.table(study, plan)
    if (trials["status"] == "unfinished").any():
        return ["This shard has ended. The one that ends last gives the verdict."]
    lines = verdicts.sentences(trials, verdicts.judge(trials, plan.metrics, plan.margin))
    # Shards write the same plan and report, perhaps at the same moment.
    with _unless_read_only(), locks.locked(study, wait=True):
        plans.write(study, plan)
        lines = [f"Wrote {reports.report(study)}", *lines]
    return lines
