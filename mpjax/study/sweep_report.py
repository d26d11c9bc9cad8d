"""What report.md says of run folders. Each section yields blocks of Markdown."""

import itertools
from collections.abc import Iterator, Sequence

import pandas as pd

from mpjax._metrics import COVERING, METRICS
from mpjax.study import figures, formatting, run_table
from mpjax.study.document import Chapter, Column, Table, bold_up_to_colon, bullets, escape
from mpjax.study.formatting import describe, format_mean, format_seeds, metric_heading, readout_titles
from mpjax.study.gallery import Gallery, data_prefixes
from mpjax.study.sweep_analysis import Sweep, grid_edges, paired_by_seed, scores_by_seed
from mpjax.study.verdicts import finished

_NO_VERDICT = (
    "No verdict: each difference below rests on one split of the data, and the methods were not tuned by "
    "one common search. mpjax compare redraws the split, searches, and gives a verdict."
)
_TERMS = """\
A *setting* is a set of runs that differ only in the seed. The *control* is the method that the others are
measured against. *NLL* is the negative log-likelihood in nats; lower is better. A *readout* is a way to turn
a network's class scores s into probabilities, such as softmax(s / T) with a temperature T that is fitted."""
_READOUTS = "- The paper's readout is softmax(s), and the skeleton is softmax(αs)."
_RULES = """\
- Means cover a setting's finished runs, and ± is their standard deviation. Runs on different data or splits
  are never averaged or paired.
- A method's best setting has the least mean validation NLL under the readout that is compared, on the seeds
  that all its settings have finished.
- Δ is paired by seed, with a 95% t-interval. It covers the variation between seeds, not that between test
  sets, and is not corrected for the number of comparisons.
- † marks a temperature at the limit of its search, on some seed. The first table leaves that NLL out.
- A curve is the mean of n finished runs, and its band their range; it is dotted if none has finished. Its
  loss is the NLL with no fitted temperature, and on training data a running mean over the epoch."""


def write_up(table: pd.DataFrame, sweeps: Sequence[Sweep], control: str | None, gallery: Gallery) -> Chapter:
    names = _data_names(sweeps)
    summary = _main_table(sweeps, names, control)
    blocks = [*_opening(sweeps, names, summary), *_status_section(table)]
    for sweep, name, prefix in zip(sweeps, names, data_prefixes(len(sweeps)), strict=True):
        blocks += _data_section(sweep, name)
        blocks += _differences_section(sweep, control or sweep.control)
        blocks += _scores_section(sweep)
        blocks += _curves_section(sweep, control or sweep.control, gallery, prefix)
    rules = f"{_READOUTS}\n{_RULES}" if "skeleton" in readout_titles(table) else _RULES
    return Chapter([*blocks, "## Rules for run folders", rules], summary, table.sort_values("folder"))


def _opening(sweeps: Sequence[Sweep], names: list[str], summary: Table) -> Iterator[str]:
    if sweeps:
        yield bold_up_to_colon(_NO_VERDICT)
        yield _TERMS
        yield bullets(
            f"On {name}: {caveat}" if len(sweeps) > 1 else caveat
            for name, sweep in zip(names, sweeps, strict=True)
            for caveat in _caveats(sweep)
        )
    if summary.rows:
        yield summary.markdown()
        yield "[results.tex](results.tex) has the report's first table."


def _main_table(sweeps: Sequence[Sweep], names: list[str], control: str | None) -> Table:
    rows, meanings = [], []
    for name, sweep in zip(names, sweeps, strict=True):
        meanings.append("the candidate minus the row" if sweep.candidate else "the row minus the control")
        columns = {("accuracy", "paper"): metric_heading("accuracy")}
        columns |= {("nll", readout): f"NLL, {title}" for readout, title in _compared_readouts(sweep).items()}
        for (metric, readout), heading in columns.items():
            rows += [[name, heading, *row] for row in _winner_rows(sweep, control, metric, readout)]
    meaning = " or ".join(dict.fromkeys(meanings))
    note = f"Mean ± s.d. over seeds, on one split. Δ is {meaning}, paired by seed."
    header = ["Data", "Metric", "Best setting", "Test score", "Δ (95% interval)"]
    return Table(header, rows, text_columns=3, note=note)


def _winner_rows(sweep: Sweep, control: str | None, metric: str, readout: str) -> Iterator[list[str]]:
    """Yield each method's best setting, its mean test score, and its difference from the reference method."""
    winners, column = sweep.winners[sweep.best_readout], f"test_{metric}_{readout}"
    scores = {method: scores_by_seed(_usable(best, readout), column) for method, best in winners.items()}
    reference = sweep.candidate or control or formatting.CROSS_ENTROPY
    for method, best in winners.items():
        if method == reference:
            difference = "candidate" if sweep.candidate else "control"
        elif reference not in winners:
            difference = formatting.MISSING
        elif sweep.candidate:
            difference = _difference(scores[reference], scores[method], metric)
        else:
            difference = _difference(scores[method], scores[reference], metric)
        yield [_label(best, readout, method), format_mean(scores[method], metric), difference]


def _caveats(sweep: Sweep) -> Iterator[str]:
    yield from sweep.notes
    step_sizes = sweep.tuning_rows.groupby("method", sort=False)["learning_rate"].nunique()
    if (step_sizes == 1).any():
        yield f"The step size was not searched for {', '.join(step_sizes[step_sizes == 1].index)}."
    for method, best in sweep.winners[sweep.best_readout].items():
        folders = sweep.tuning_rows[sweep.tuning_rows["method"] == method]["folder"]
        tried = [sweep.runs[folder] for folder in folders]
        edges = grid_edges(sweep.runs[best["folder"].iloc[0]], tried)
        text = ", ".join(f"{describe({name: value})} is the {end}" for name, value, end in edges)
        if text:
            yield f"The best setting of {method} lies at the edge of its grid: {text}."
    if not finished(sweep.rows).empty and not any(run.bins for run in sweep.runs.values()):
        yield f"Here {COVERING}."
    if not sweep.sizes["validation"]:
        yield "With no validation data, no temperature is fitted and nothing is chosen among settings."


def _status_section(table: pd.DataFrame) -> Iterator[str]:
    counts = ", ".join(f"{count} {status}" for status, count in table.groupby("status").size().items())
    yield f"Runs: {counts}. [results.csv](results.csv) has a row for each."
    left_out = table[table["status"] != "finished"][["folder", "status", "note"]].to_numpy().tolist()
    if left_out:
        yield "These runs enter no mean or comparison:"
        yield Table(["Folder", "Status", "Detail"], sorted(left_out), text_columns=3).markdown()


def _data_section(sweep: Sweep, name: str) -> Iterator[str]:
    in_effect = run_table.without_neutral_values(run_table.common_settings(sweep.runs.values()))
    shown = {setting: value for setting, value in in_effect.items() if value is not None}
    yield f"## Data: {escape(name)}"
    fingerprint = escape(sweep.rows["fingerprint"].iloc[0])
    yield f"{formatting.describe_sizes(sweep.sizes)}. Fingerprint: {fingerprint}."
    if shown:
        yield f"All runs have {escape(describe(shown))}."


def _differences_section(sweep: Sweep, control: str) -> Iterator[str]:
    """Tabulate each setting minus the control's best, with a temperature for neither, one or both."""
    yield "### Each method against the control"
    methods = finished(sweep.scored_rows)["method"].unique()
    unchosen = [method for method in methods if method not in sweep.winners["paper"]]
    if unchosen:
        cause = "their settings share no finished seed" if sweep.sizes["validation"] else "no validation data"
        yield f"No setting is chosen for {escape(', '.join(unchosen))}: {cause}."
    if control not in sweep.winners["paper"]:
        yield f"The control, {escape(control)}, has no scores. Name another with `--control`."
        return
    yield f"Δ is a setting minus the best setting of {escape(control)}. A method's best setting is marked *."
    titles = _compared_readouts(sweep)
    for readout, control_readout in itertools.combinations_with_replacement(titles, 2):
        rows = list(_difference_rows(sweep, control, readout, control_readout))
        if rows:
            baseline = _label(sweep.winners[control_readout][control], control_readout)
            if readout == control_readout:
                yield f"#### Both with {titles[readout]}"
            else:
                yield f"#### Settings with {titles[readout]}, control with {titles[control_readout]}"
            yield f"The control is {escape(baseline)}."
            header = ["Method", "Setting", "Paired on", "Δ accuracy (points)", "Δ NLL"]
            yield Table(header, rows, text_columns=3).markdown()


def _difference_rows(sweep: Sweep, control: str, readout: str, control_readout: str) -> Iterator[list[str]]:
    baseline = sweep.winners[control_readout][control]
    best_setting = {method: best["setting"].iloc[0] for method, best in sweep.winners[readout].items()}
    for (method, setting), rows in sweep.scored_rows.groupby(["method", "setting"], sort=False):
        is_baseline = method == control and setting == baseline["setting"].iloc[0]
        if is_baseline or finished(rows).empty:
            continue
        mark = " *" if setting == best_setting.get(method) else ""
        seeds = sorted(set(finished(rows)["seed"]) & set(finished(baseline)["seed"]))
        row = [method, _label(rows, readout) + mark, format_seeds(seeds)]
        for metric in ("accuracy", "nll"):
            ours = scores_by_seed(rows, f"test_{metric}_{readout}")
            theirs = scores_by_seed(baseline, f"test_{metric}_{control_readout}")
            row.append(_difference(ours, theirs, metric))
        yield row


def _scores_section(sweep: Sweep) -> Iterator[str]:
    scored = sweep.scored_rows.drop_duplicates("folder")
    if not finished(scored).empty:
        yield "### Test scores"
        for readout, title in readout_titles(sweep.rows).items():
            columns = _metric_columns("test", readout)
            if readout == "temperature":
                columns.append(Column("temperature", "T"))
            yield f"#### {title.capitalize()}"
            yield _table_of_means(scored, columns, readout)
    stages = [name for name in finished(scored).dropna(axis=1, how="all") if "activation_size" in name]
    if stages:
        yield "### Activation size"
        yield "The root mean square of each stage's output on some training examples, at the last epoch."
        columns = [Column(name, f"Stage {name.split('_')[-1]}") for name in stages]
        yield _table_of_means(scored, columns, "paper")
    tuning = sweep.tuning_rows.drop_duplicates("folder")
    if sweep.tuning_rows is not sweep.scored_rows and not finished(tuning).empty:
        yield "### Trials"
        yield f"Validation scores at the fitted temperature, on {format_seeds(sorted(set(tuning['seed'])))}."
        yield _table_of_means(tuning, _metric_columns("validation", "temperature"), "temperature")


def _metric_columns(split: str, readout: str) -> list[Column]:
    return [Column(f"{split}_{metric}_{readout}", metric_heading(metric), metric) for metric in METRICS]


def _table_of_means(rows: pd.DataFrame, columns: list[Column], readout: str) -> str:
    """Tabulate each setting's means, in those of the columns that some run has."""
    columns = [column for column in columns if column.name in rows and rows[column.name].notna().any()]
    cells = []
    for _, seeds in rows.groupby("setting", sort=False):
        means = [format_mean(finished(seeds)[column.name], column.metric) for column in columns]
        cells.append([_label(seeds, readout), str(len(finished(seeds))), *means])
    return Table(["Setting", "Seeds", *(column.heading for column in columns)], cells).markdown()


def _curves_section(sweep: Sweep, control: str, gallery: Gallery, prefix: str) -> Iterator[str]:
    """Draw each group of settings beside the control's best, in as many parts as the colours require."""
    control_rows = sweep.winners["paper"].get(
        control, sweep.tuning_rows[sweep.tuning_rows["method"] == control]
    )
    baseline = figures.series_by_setting(control_rows, sweep.runs, control)[:1]
    drawn = {}
    for title, rows in sweep.drawn.items():
        shown = rows if title == control else rows[rows["method"] != control]
        drawn[title] = figures.series_by_setting(shown, sweep.runs)
    if len(drawn.get(control, [])) == 1 and sum(map(len, drawn.values())) > 1:
        del drawn[control]  # it is in every other figure
    size = len(figures.COLOURS)
    for title, series in drawn.items():
        beside = [] if title == control else baseline
        for start in range(0, len(series), size):
            heading = title if len(series) <= size else f"{title}, part {start // size + 1}"
            part = beside + series[start : start + size]
            yield from gallery.add_curves(prefix, heading, part, readout_titles(sweep.rows))


def _compared_readouts(sweep: Sweep) -> dict[str, str]:
    return {readout: title for readout, title in readout_titles(sweep.rows).items() if readout != "skeleton"}


def _usable(rows: pd.DataFrame, readout: str) -> pd.DataFrame:
    """Return the finished rows, without any whose temperature is at its limit and gives an absurd NLL."""
    rows = finished(rows)
    return rows[~rows["temperature_at_limit"].astype(bool)] if readout == "temperature" else rows


def _difference(ours: pd.Series, theirs: pd.Series, metric: str) -> str:
    difference = paired_by_seed(ours, theirs)
    return formatting.MISSING if difference is None else formatting.format_difference(*difference, metric)


def _label(rows: pd.DataFrame, readout: str, method: str = "") -> str:
    """Return a setting's label, with what a reader must know before trusting its mean."""
    label = rows["setting"].iloc[0]
    if not label.startswith(method):
        label = f"{method}: {label}"
    for status, count in rows[rows["status"] != "finished"].groupby("status").size().items():
        label += f" ({count} {status})"
    return f"{label} †" if len(_usable(rows, readout)) < len(finished(rows)) else label


def _data_names(sweeps: Sequence[Sweep]) -> list[str]:
    """Name each sweep's data. Several are numbered, since two splits may share a name."""
    names = []
    for number, sweep in enumerate(sweeps, 1):
        paths = sorted(set(map(str, sweep.rows["data"])))
        name = ", ".join(formatting.data_names(paths).values())
        names.append(name if len(sweeps) == 1 else f"{name} (data {number})")
    return names
