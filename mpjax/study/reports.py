"""A study's report: Markdown, a CSV and figures, made from its run folders alone."""

import csv
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from mpjax._runs.records import Json
from mpjax.errors import InputError
from mpjax.study import document, figures
from mpjax.study.results import Group, Results, load
from mpjax.study.runs import Run

_FIGURE_NAME = re.compile(r"(data\d+-)?(curves|reliability)-[a-z\d-]+\.png")
_OPENINGS = {"report.md": b"# Study report", "results.csv": b"folder,status,note"}


def report(study: str | os.PathLike, out: str | os.PathLike | None = None) -> Path:
    """Write report.md, results.csv and PNG figures, and return the path of report.md.

    Args:
        study: a run folder, or a folder with runs anywhere below it. They need not have finished.
        out: where to write; by default `study`. An earlier report there is replaced, with its figures.

    Raises:
        InputError: `study` holds no readable run, or `out` is no folder or has other files of those names.
    """
    results = load(study)
    folder = Path(study if out is None else out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, not a folder; choose another --out")
    for name, opening in _OPENINGS.items():
        if (path := folder / name).is_file() and not opening.startswith(path.read_bytes()[: len(opening)]):
            raise InputError(f"{path}: was not written by mpjax report; move it, or choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    plates = [
        list(_draw(group, folder, f"data{number}-" if len(results.groups) > 1 else ""))
        for number, group in enumerate(results.groups, 1)
    ]
    with _create(folder / "results.csv") as file:
        _write_csv(file, sorted(_rows(results), key=lambda row: row["folder"]))
    with _create(path := folder / "report.md") as file:
        file.write(document.render(results, plates))
    current = {name for drawn in plates for plate in drawn for name in (plate.curves, plate.reliability)}
    for old in folder.glob("*.png"):
        if old.name not in current and _FIGURE_NAME.fullmatch(old.name) and figures.was_saved_here(old):
            old.unlink()
    return path


def _draw(group: Group, folder: Path, prefix: str) -> Iterator[document.Plate]:
    for family in figures.families(group):
        name = re.sub(r"\W+", "-", family.title.replace("α", "alpha").lower())
        curves, reliability = f"{prefix}curves-{name}.png", f"{prefix}reliability-{name}.png"
        figures.save(figures.curves(family), folder / curves)
        if diagram := figures.reliability(family):
            figures.save(diagram, folder / reliability)
        yield document.Plate(family, curves, reliability if diagram else None)


def _create(path: Path) -> TextIO:
    # A folder's name need not be valid UTF-8.
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


def _rows(results: Results) -> Iterator[Json]:
    for group in results.groups:
        for setting in group.settings:
            for run in (*setting.finished.values(), *setting.incomplete):
                yield _row(run) | {"method": setting.method, "setting": setting.label}
    for run, kept in results.duplicates:
        yield _row(run) | {"status": "duplicate", "note": f"of {kept.folder}"}
    for folder, cause in results.damaged.items():
        yield {"folder": folder, "status": "damaged", "note": cause}


def _row(run: Run) -> Json:
    sizes = enumerate(run.activation_size, 1)
    return {
        **{"folder": run.folder, "status": run.status, "note": run.note, "method": "", "setting": ""},
        **{"seed": run.seed, "epochs_done": run.epochs_done, "fingerprint": run.fingerprint},
        **run.settings,
        **{f"{split}_{score}_{readout}": value for (readout, split, score), value in run.scores.items()},
        **({"temperature": run.temperature, "temperature_at_limit": run.at_limit} if run.temperature else {}),
        **{f"activation_size_{stage}": size for stage, size in sizes if math.isfinite(size)},
    }


def _write_csv(file: TextIO, rows: list[Json]) -> None:
    columns = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    writer = csv.writer(file, lineterminator="\n")
    for cells in (columns, *([row.get(name) for name in columns] for row in rows)):
        writer.writerow(map(_inert, cells))


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    cell = cell.replace("\r", r"\r")  # before Python 3.13 the writer leaves it unquoted, to end the row
    return f"'{cell}" if re.match(r"\s*[=+\-@]|\t", cell) else cell
