"""A study's report: Markdown, CSV, a LaTeX table and figures, made from its files alone."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from mpjax._core import files
from mpjax.errors import InputError
from mpjax.study import rows
from mpjax.study.names import slug
from mpjax.study.reports import latex, text
from mpjax.study.reports.gallery import FORMATS, Gallery, is_our_figure
from mpjax.study.trial_files import PLAN, TRIALS
from mpjax.study.verdicts import Judgement

# By these a report knows its own files, whichever release wrote them.
_IS_OURS = {
    "report.md": files.opens_with(f"{text.TITLE}\n", f"{text.TITLE}\r\n"),
    "results.csv": files.opens_with(
        "folder,status,note", "data,replicate,seed,method,learning_rate,status,note"
    ),
    "results.tex": files.opens_with(latex.FIRST_LINE),
    "verdicts.csv": files.opens_with("data,metric,candidate,control,candidate_score"),
    "overall.csv": files.opens_with("metric,candidate,control,difference"),
}


def report(
    study: str | os.PathLike,
    out: str | os.PathLike | None = None,
    *,
    control: str | None = None,
    format: str = "png",
) -> Path:
    """Write report.md, results.csv, results.tex, figures and any verdicts, and return report.md's path.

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
    return write(files.local(study), files.local(study if out is None else out), control, format)


def write(study: Path, folder: Path, control: str | None, format: str | None) -> Path:
    """Write the report. Without a `format` it has no figures."""
    found, gallery = rows.read(study), Gallery(format)
    if control is not None:
        control = _find_control(control, found.table)
    document, judged = text.write_up(found, control, gallery), found.judgement
    sheets = {
        "results.csv": found.results,
        "verdicts.csv": judged.verdicts if rows.are_trials(found.table) else None,
    }
    data_paths = map(str, found.table["data"].dropna().unique())
    prepare = functools.partial(
        prepare_folder, folder, data_paths, is_study=folder.resolve() == study.resolve()
    )
    return _save(folder, document, gallery, sheets | {"overall.csv": _overall(judged)}, prepare)


def write_judgement(judged: Judgement, folder: Path) -> Path:
    """Write the report on scores that were made elsewhere."""
    results = folder / "results.csv"
    if (folder / TRIALS / PLAN).exists() or (results.is_file() and _IS_OURS[results.name](results)):
        raise InputError(
            f"{folder}: holds a comparison or a sweep, whose report would be lost; choose another --out"
        )
    gallery, sheets = Gallery("png"), {"verdicts.csv": judged.verdicts, "overall.csv": _overall(judged)}
    prepare = functools.partial(prepare_folder, folder, [], is_study=False, has_results=False)
    return _save(folder, text.write_up_judgement(judged, gallery), gallery, sheets, prepare)


def _overall(judged: Judgement) -> pd.DataFrame | None:
    return judged.overall if len(judged.overall) else None


def _save(
    folder: Path,
    document: text.Document,
    gallery: Gallery,
    sheets: dict[str, Any],
    prepare: Callable[[], None],
) -> Path:
    """A sheet that is None is an earlier report's, if it exists."""
    for name in gallery.drawings:
        files.check(folder / name, is_our_figure)
    prepare()
    gallery.save(folder)  # first, so that report.md never links to a figure that is not there
    for name, sheet in sheets.items():
        if sheet is None:
            (folder / name).unlink(missing_ok=True)
        else:
            cells = sheet.astype(object).where(sheet.notna(), None)
            files.write_csv(folder / name, [sheet.columns, *cells.itertuples(index=False)], _IS_OURS[name])
    files.write(folder / "results.tex", latex.floats(document.tables), _IS_OURS["results.tex"])
    files.write(folder / "report.md", document.markdown, _IS_OURS["report.md"])
    return folder / "report.md"


def prepare_folder(
    folder: Path, data_paths: Iterable[str], *, is_study: bool, has_results: bool = True
) -> None:
    """Make sure that a report in `folder` replaces no file of the user's, and is never read as data."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, not a folder; choose another --out")
    for name, is_ours in _IS_OURS.items():
        if has_results or name != "results.csv":
            files.check(folder / name, is_ours)
    path = folder.resolve()
    if not path.exists() or not any(path.iterdir()):
        # Mark it wherever it lies: the data may have moved, or be known by a path from another folder.
        files.make_marked_folder(path)
    elif any(path.is_relative_to(Path(data).expanduser().resolve()) for data in data_paths):
        if is_study or (path / "report.md").exists():
            files.make_marked_folder(path)
        elif not any((each / files.OUTPUT_MARKER).exists() for each in (path, *path.parents)):
            raise InputError(
                f"{folder}: is part of the data, so figures would be too; give --out a new folder"
            )


def _find_control(typed: str, table: pd.DataFrame) -> str:
    """Return the name of the control, or sweep's method, that --control spells in any case or punctuation."""
    may_be_control = (table["kind"] == "run") | (table.get("role") == "control")
    names = list(table[may_be_control & table["purpose"].notna()]["method"].unique())
    matches = [typed] if typed in names else [name for name in names if slug(name) == slug(typed)]
    if not matches:
        known = ", ".join(map(repr, names))
        raise InputError(f"--control {typed!r} is no control of this study; it has {known}")
    return matches[0]
