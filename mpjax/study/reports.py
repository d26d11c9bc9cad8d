"""A study's report: Markdown, a CSV, a LaTeX table and figures, made from its run folders alone."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from matplotlib.figure import Figure

from mpjax._core.text import write_csv
from mpjax._runs.names import local
from mpjax._runs.records import NOT_DATA, Json
from mpjax.errors import InputError
from mpjax.study import document, figures, overview, tables, verdicts
from mpjax.study.plans import slug
from mpjax.study.results import Group, Results, load
from mpjax.study.runs import Function, Outcome

_FIGURE_NAME = re.compile(r"(data\d+-)?(overview|(curves|reliability)-[\w-]*)\.(png|pdf|svg)")
_OPENINGS = {
    "report.md": "# Study report",
    "results.csv": "folder,status,note",
    "results.tex": tables.LATEX_OPENING,
}


def report(
    study: str | os.PathLike,
    out: str | os.PathLike | None = None,
    *,
    control: str | None = None,
    format: str = "png",
) -> Path:
    """Write report.md, results.csv, results.tex and figures, and return the path of report.md.

    Args:
        study: a run folder, or a folder with runs anywhere below it. They need not have finished.
        out: where to write; by default `study`. An earlier report there is replaced, with its figures.
        control: the method that the others are paired with. By default the verdict takes the best control,
            and the tables after it take cross-entropy.
        format: of the figures: png, pdf or svg.

    Raises:
        InputError: `study` holds no readable run or no such method, or `out` is no folder or has other files
            of those names.
    """
    if format not in figures.FORMATS:
        raise InputError(f"--format must be one of {', '.join(figures.FORMATS)}, not {format!r}")
    folder, results = local(study if out is None else out), load(study)
    control = None if control is None else _method(control, results)
    prefixes = [f"data{n}-" * (len(results.groups) > 1) for n, _ in enumerate(results.groups, 1)]
    for path in (folder / f"{prefix}overview.{format}" for prefix in prefixes):
        if path.is_file() and not figures.was_saved_here(path):
            raise _foreign(path)
    sources = {str(run.settings.get("data")) for group in results.groups for run in group.runs}
    prepare(folder, sources, ours=folder.resolve() == local(study).resolve())

    sections = [
        _section(group, control, folder, prefix, format)
        for group, prefix in zip(results.groups, prefixes, strict=True)
    ]
    rows = sorted(_rows(results), key=lambda row: row["folder"])
    columns = list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))
    write_csv(folder / "results.csv", [columns, *([row.get(name) for name in columns] for row in rows)])
    _write(folder / "results.tex", "\n".join(document.main_table(each.verdict).latex() for each in sections))
    _write(folder / "report.md", document.render(results, sections))
    current = {name for section in sections for name in section.figures}
    for old in folder.iterdir():
        if old.name not in current and _FIGURE_NAME.fullmatch(old.name) and figures.was_saved_here(old):
            old.unlink()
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
    for name, opening in _OPENINGS.items():
        if (path := folder / name).is_file() and not opening.encode().startswith(
            path.read_bytes()[: len(opening)]
        ):
            raise _foreign(path)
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


def _foreign(path: Path) -> InputError:
    return InputError(f"{path}: was not written by mpjax report; move it, or choose another --out")


def _method(typed: str, results: Results) -> str:
    names = list(dict.fromkeys(name for group in results.groups for name in group.methods))
    if found := [name for name in names if name == typed] or [n for n in names if slug(n) == slug(typed)]:
        return found[0]
    raise InputError(f"--control {typed!r} is no method of this study; it has {', '.join(map(repr, names))}")


def _section(group: Group, control: str | None, folder: Path, prefix: str, format: str) -> document.Section:
    taken: Counter[str] = Counter()

    def save(figure: Figure | None, stem: str) -> str | None:
        if figure is None:
            return None
        taken[stem] += 1  # two methods' names may differ only in case or punctuation
        name = f"{prefix}{stem}{f'--{taken[stem]}' * (taken[stem] > 1)}.{format}"
        figures.save(figure, folder / name)
        return name

    verdict = verdicts.judge(group, control)
    baseline = control or document.default_control(group, verdict)
    plates = [
        document.Plate(
            family,
            save(figures.curves(family), f"curves-{slug(family.title)[-80:]}"),
            save(figures.reliability(family), f"reliability-{slug(family.title)[-80:]}"),
        )
        for family in figures.families(group, baseline)
    ]
    summary = save(overview.draw(verdict) if verdict.winners else None, "overview")
    return document.Section(group, verdict, baseline, summary, plates)


def _write(path: Path, text: str) -> None:
    # A folder's name need not be valid UTF-8.
    path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def _rows(results: Results) -> Iterator[Json]:
    for group in results.groups:
        for setting in group.settings:
            for run in setting.runs:
                yield _row(run) | {"method": setting.method, "setting": setting.label}
    for run, kept in results.duplicates:
        yield _row(run) | {"status": "duplicate", "note": f"of {kept.folder}"}
    for folder, cause in results.damaged.items():
        yield {"folder": folder, "status": "damaged", "note": cause}


def _row(run: Outcome) -> Json:
    sizes = enumerate(run.activation_size, 1)
    functions = {name: value for name, value in run.settings.items() if isinstance(value, Function)}
    return {
        **{"folder": run.folder, "status": run.status, "note": run.note, "method": "", "setting": ""},
        **{"seed": run.seed, "epochs_done": run.epochs_done, "fingerprint": run.fingerprint},
        **run.settings,
        **{name: str(function._replace(digest=None)) for name, function in functions.items()},
        **{f"{name}_digest": function.digest for name, function in functions.items()},
        **{f"{split}_{score}_{readout}": value for (readout, split, score), value in run.scores.items()},
        **({"temperature": run.temperature, "temperature_at_limit": run.at_limit} if run.temperature else {}),
        **{f"activation_size_{stage}": size for stage, size in sizes if math.isfinite(size)},
    }
