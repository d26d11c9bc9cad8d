"""A study's report: Markdown, CSV, a LaTeX table and figures, made from its files alone."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from mpjax._core import files
from mpjax._core.text import write_csv, write_text
from mpjax._runs.names import local
from mpjax._runs.records import CONFIG, NOT_DATA
from mpjax.errors import InputError
from mpjax.study import comparison_text, groups, plans, rows, sweep_text, tables, verdicts
from mpjax.study.comparison_text import Comparison
from mpjax.study.gallery import FORMATS, Gallery, was_saved_here
from mpjax.study.runs import read_runs
from mpjax.study.words import slug

_TITLE = "# Study report"
# By these a report knows its own files, whichever release wrote them.
_IS_OURS = {
    "report.md": files.opens_with(_TITLE),
    "results.csv": files.opens_with(
        "folder,status,note", "data,replicate,seed,method,learning_rate,status,note"
    ),
    "results.tex": files.opens_with(tables.LATEX_OPENING),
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
        causes = [f"no readable run; {name!r}: {cause}" for name, cause in damaged.items()]
        raise InputError(f"{study}: holds " + (causes[0] if causes else f"no run folder (no {CONFIG})"))
    run_table = rows.table(runs, damaged)
    found = list(groups.split(run_table, runs, groups.read_plan(study)))
    if control is not None:
        control = _control(control, comparison, found)

    gallery, blocks, results = Gallery(format), [_TITLE], []
    if comparison:
        blocks += comparison_text.blocks(comparison, control, gallery)
        results.append(comparison.trials.astype(object))
    if not run_table.empty:
        if comparison:
            blocks.append("## Run folders outside the comparison")
        blocks += sweep_text.blocks(run_table, found, control, gallery)
        results.append(run_table.sort_values("folder"))
    table = comparison_text.main_table(comparison) if comparison else sweep_text.main_table(found, control)
    every_row = pd.concat(results)

    for name in gallery.drawings:
        files.check(folder / name, was_saved_here)
    prepare(folder, map(str, every_row["data"].dropna().unique()), ours=folder.resolve() == study.resolve())
    gallery.save(folder)  # first, so that report.md never links to a figure that is not there
    _write_csv(folder / "results.csv", every_row)
    if comparison:
        _write_csv(folder / "verdicts.csv", comparison.verdicts)
    else:
        (folder / "verdicts.csv").unlink(missing_ok=True)  # an earlier report's, as `prepare` has seen
    _write_text(folder / "results.tex", table.latex())
    _write_text(folder / "report.md", "\n\n".join(filter(None, blocks)) + "\n")
    return folder / "report.md"


def prepare(folder: Path, sources: Iterable[str], *, ours: bool) -> None:
    """Make a folder ready for a report, so that it replaces no file of the user's and is never read as data.

    Args:
        folder: where the report goes.
        sources: the names or paths of the runs' data.
        ours: the folder is a study's own.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, not a folder; choose another --out")
    for name, is_ours in _IS_OURS.items():
        files.check(folder / name, is_ours)
    path = folder.resolve()
    if not path.exists() or not any(path.iterdir()):
        # Wherever it lies: the data may have moved, or be known by a path from another working folder.
        top = next((each for each in reversed(path.parents) if not each.exists()), path)
        path.mkdir(parents=True, exist_ok=True)
        (top / NOT_DATA).touch()
    elif any(path.is_relative_to(Path(source).expanduser().resolve()) for source in sources):
        if ours or (path / "report.md").exists():
            (path / NOT_DATA).touch()
        elif not any((each / NOT_DATA).exists() for each in (path, *path.parents)):
            raise InputError(
                f"{folder}: is part of the data, so figures would be too; give --out a new folder"
            )


def _read_comparison(study: Path) -> Comparison | None:
    plan = plans.read(study)
    if plan is None:
        return None
    trials = plans.table(study, plan)
    runs = read_runs(study / plans.WINNERS)[0] if (study / plans.WINNERS).is_dir() else []
    winners = {f"{plans.WINNERS}/{run.folder}": run for run in runs}
    return Comparison(plan, trials, verdicts.judge(trials, plan.metrics, plan.margin), winners)


def _control(typed: str, comparison: Comparison | None, found: list[groups.Group]) -> str:
    methods = [method for group in found for method in group.tuning["method"]]
    if comparison:
        methods = [*comparison.trials.query("role == 'control'")["method"], *methods]
    names = list(dict.fromkeys(methods))
    matches = [name for name in names if name == typed] or [n for n in names if slug(n) == slug(typed)]
    if not matches:
        raise InputError(
            f"--control {typed!r} is no control of this study; it has {', '.join(map(repr, names))}"
        )
    return matches[0]


def _write_csv(path: Path, table: pd.DataFrame) -> None:
    cells = table.astype(object).where(table.notna(), None)
    write_csv(path, [table.columns, *cells.itertuples(index=False)], _IS_OURS[path.name])


def _write_text(path: Path, text: str) -> None:
    write_text(path, text, _IS_OURS[path.name])
