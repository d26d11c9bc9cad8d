"""A study's report: Markdown, CSV, a LaTeX table and figures, made from its files alone."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from mpjax._core import files
from mpjax._core.files import local
from mpjax._runs.records import CONFIG, OUTPUT_MARKER
from mpjax.errors import InputError
from mpjax.study import comparison_report, latex, old_comparisons, plans, run_table, sweep_report, verdicts
from mpjax.study.comparison_report import Comparison
from mpjax.study.formatting import slug
from mpjax.study.gallery import FORMATS, Gallery, is_our_figure
from mpjax.study.runs import read_runs
from mpjax.study.sweep_analysis import Sweep, split_by_data

_TITLE = "# Study report"
_BETWEEN_CHAPTERS = "\n\n## Run folders outside the comparison\n\n"
# By these a report knows its own files, whichever release wrote them.
_IS_OURS = {
    "report.md": files.opens_with(_TITLE),
    "results.csv": files.opens_with(
        "folder,status,note", "data,replicate,seed,method,learning_rate,status,note"
    ),
    "results.tex": files.opens_with(latex.FIRST_LINE),
    "verdicts.csv": files.opens_with("data,metric,candidate,control,candidate_score"),
}


def report(
    study: str | os.PathLike,
    out: str | os.PathLike | None = None,
    *,
    control: str | None = None,
    format: str = "png",
) -> Path:
    """Write report.md, results.csv, results.tex, figures and any verdicts.csv, and return report.md's path.

    Args:
        study: a comparison, a run folder, or a folder with runs anywhere below it. It need not have finished.
        out: where to write; by default `study`. An earlier report there is replaced, with its figures.
        control: the control that a comparison's verdict speaks of, and that run folders are paired with.
            By default those are all the controls, and cross-entropy.
        format: of the figures: png, pdf or svg.

    Raises:
        InputError: `study` holds no comparison or readable run, or no such control; or `out` is no folder, or
            has other files of those names.
    """
    if format not in FORMATS:
        raise InputError(f"--format must be one of {', '.join(FORMATS)}, not {format!r}")
    study, folder = local(study), local(study if out is None else out)
    comparison = _read_comparison(study)
    runs, damaged = read_runs(study, skip=[study / plans.TRIALS, study / plans.WINNERS] if comparison else [])
    if not runs and not comparison:
        if not damaged:
            raise InputError(f"{study}: holds no run folder (no {CONFIG})")
        name, cause = next(iter(damaged.items()))
        raise InputError(f"{study}: holds no readable run; {name!r}: {cause}")
    run_rows = run_table.tabulate(runs, damaged)
    sweeps = list(split_by_data(run_rows, runs))
    old_plan = old_comparisons.read_plan(study)
    if old_plan:
        sweeps = [old_comparisons.relabel(sweep, old_plan, run_rows) for sweep in sweeps]
    if control is not None:
        control = _find_control(control, comparison, sweeps)

    gallery, chapters = Gallery(format), []
    if comparison:
        chapters.append(comparison_report.write_up(comparison, control, gallery))
    if not run_rows.empty:
        chapters.append(sweep_report.write_up(run_rows, sweeps, control, gallery))
    results = pd.concat([chapter.results for chapter in chapters])

    for name in gallery.drawings:
        files.check(folder / name, is_our_figure)
    data_paths = map(str, results["data"].dropna().unique())
    prepare_folder(folder, data_paths, is_study=folder.resolve() == study.resolve())
    gallery.save(folder)  # first, so that report.md never links to a figure that is not there
    _write_csv(folder / "results.csv", results)
    if comparison:
        _write_csv(folder / "verdicts.csv", comparison.verdicts)
    else:
        (folder / "verdicts.csv").unlink(missing_ok=True)  # an earlier report's, as has been checked
    files.write(folder / "results.tex", latex.tabular(chapters[0].main_table), _IS_OURS["results.tex"])
    text = _BETWEEN_CHAPTERS.join("\n\n".join(filter(None, chapter.blocks)) for chapter in chapters)
    files.write(folder / "report.md", f"{_TITLE}\n\n{text}\n", _IS_OURS["report.md"])
    return folder / "report.md"


def prepare_folder(folder: Path, data_paths: Iterable[str], *, is_study: bool) -> None:
    """Make sure that a report in `folder` replaces no file of the user's, and is never read as data."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, not a folder; choose another --out")
    for name, is_ours in _IS_OURS.items():
        files.check(folder / name, is_ours)
    path = folder.resolve()
    if not path.exists() or not any(path.iterdir()):
        # Mark it wherever it lies: the data may have moved, or be known by a path from another folder.
        outermost_new = next((each for each in reversed(path.parents) if not each.exists()), path)
        path.mkdir(parents=True, exist_ok=True)
        (outermost_new / OUTPUT_MARKER).touch()
    elif any(path.is_relative_to(Path(data).expanduser().resolve()) for data in data_paths):
        if is_study or (path / "report.md").exists():
            (path / OUTPUT_MARKER).touch()
        elif not any((each / OUTPUT_MARKER).exists() for each in (path, *path.parents)):
            raise InputError(
                f"{folder}: is part of the data, so figures would be too; give --out a new folder"
            )


def _read_comparison(study: Path) -> Comparison | None:
    plan = plans.read(study)
    if plan is None:
        return None
    trials, winners = plans.read_trials(study, plan), {}
    if (study / plans.WINNERS).is_dir():
        runs, _ = read_runs(study / plans.WINNERS)
        winners = {f"{plans.WINNERS}/{run.folder}": run for run in runs}
    return Comparison(plan, trials, verdicts.judge(trials, plan.metrics, plan.margin), winners)


def _find_control(typed: str, comparison: Comparison | None, sweeps: list[Sweep]) -> str:
    """Return the name of the control, or sweep's method, that --control spells in any case or punctuation."""
    names = [method for sweep in sweeps for method in sweep.tuning_rows["method"]]
    if comparison:
        names = [*comparison.trials.query("role == 'control'")["method"], *names]
    if typed in names:
        return typed
    for name in names:
        if slug(name) == slug(typed):
            return name
    known = ", ".join(map(repr, dict.fromkeys(names)))
    raise InputError(f"--control {typed!r} is no control of this study; it has {known}")


def _write_csv(path: Path, table: pd.DataFrame) -> None:
    cells = table.astype(object).where(table.notna(), None)
    files.write_csv(path, [table.columns, *cells.itertuples(index=False)], _IS_OURS[path.name])
