"""A report's tables: those of a judgement, and those of a table of trials or runs."""

from collections.abc import Iterator

import pandas as pd

from mpjax._metrics import ACCURACY, METRICS, NLL, Metric
from mpjax._runs.folder import STATUSES
from mpjax.study import verdicts
from mpjax.study.names import data_names
from mpjax.study.reports.document import Row, Table
from mpjax.study.reports.formatting import (
    MISSING,
    Score,
    format_difference,
    format_mean,
    format_score,
    in_words,
    metric_heading,
    readout_titles,
)
from mpjax.study.reports.sentences import RELATIVE, caveats, places
from mpjax.study.rows import are_trials, by_data, chosen
from mpjax.study.verdicts import Judgement, Scores
from mpjax.study.winners import finished

_MARKS = {
    "△": "beats every control",
    "▽": "loses to a control",
    "≈": "is equivalent to the best control",
    "×": "failed to train",
}


def for_a_paper(judged: Judgement, experiment: str) -> list[Table]:
    """Tabulate the methods by data sets and conditions, for each metric; then the overall verdicts."""
    names, tables = data_names(scores.data for scores in judged.scores), []
    for name in dict.fromkeys(scores.metric.name for scores in judged.scores):
        own = [scores for scores in judged.scores if scores.metric.name == name]
        metric, columns = own[0].metric, [_column(scores, judged.on(scores)) for scores in own]
        controls = dict.fromkeys(control for scores in own for control in scores.controls)
        fixed = {method: f"{method} ({text})" for scores in own for method, text in scores.fixed.items()}
        rows = [
            [fixed.get(method, method), *(column.get(method, MISSING) for column in columns)]
            for method in dict.fromkeys([*controls, *(x for scores in own for x in scores.candidates)])
        ]
        data = [names[scores.data] or metric_heading(metric) for scores in own]
        header, groups = ["Method", *(scores.condition for scores in own)], ["", *data]
        if len({scores.condition for scores in own}) == 1:
            header, groups = ["Method", *data], []
        marks = {"△", "▽", *(cell.mark for column in columns for cell in column.values())}
        meanings = [f"{mark} where it {meaning}" for mark, meaning in _MARKS.items() if mark in marks]
        sentences = [
            f"Test {metric.title}{' (%)' if metric.whole else ''}: mean ± s.d. over replicates.",
            f"{'Higher' if metric.higher_is_better else 'Lower'} is better, and the best mean is in bold.",
            experiment,
            "A strength in brackets was not tuned." if fixed else "",
            f"By paired 95% intervals, {in_words(own[0].candidates, 'or')} is marked {in_words(meanings)}.",
            *caveats(judged._replace(scores=[scores._replace(fixed={}) for scores in own])),
        ]
        tables.append(Table(header, rows, 1, " ".join(filter(None, sentences)), name, groups, len(controls)))
    return [*tables, _overall(judged)] if len(judged.overall) else tables


def differences(judged: Judgement) -> Table:
    cells = []
    for place, scores in places(judged):
        for row in judged.on(scores).itertuples():
            difference = format_difference(row.difference, row.low, row.high, scores.metric)
            labels = [place, metric_heading(scores.metric), row.candidate, row.control, row.verdict]
            cells.append([*labels, difference, format_score(row.detectable, scores.metric)])
    header = ["Data", "Metric", "Candidate", "Control", "Verdict", "Δ (95% interval)", "Detectable"]
    note = "Δ is the candidate minus the control. A detectable difference would be found four times in five."
    return Table(header, cells, 5, note)


def best_runs(table: pd.DataFrame) -> Table:
    """Tabulate each method's best setting against the control's, for each data set."""
    cells = [[name, *row] for name, runs in by_data(table) for row in _paired(runs)]
    note = (
        "Each method's best setting: mean ± s.d. over seeds, on one split. "
        "Δ is the row minus the control, paired by seed."
    )
    return Table(
        ["Data", "Metric", "Method", "Test score", "Δ (95% interval)"], cells, 3, note, "best settings"
    )


def failures(table: pd.DataFrame) -> Table:
    """Count by status the trials of methods that had failures, or list the runs that did not finish."""
    if not are_trials(table):
        left_out = table[table["status"] != "finished"][["folder", "status", "note"]].drop_duplicates()
        cells = sorted(left_out.to_numpy().tolist())
        return Table(["Folder", "Status", "Detail"], cells, 3, "These runs enter no mean or comparison.")
    cells = []
    for labels, statuses in table.groupby(["data_name", "method"], sort=False)["status"]:
        if (statuses != "finished").any():
            cells.append([*labels, *(str((statuses == status).sum()) for status in STATUSES)])
    note = "A search that has not ended counts as one unfinished trial."
    return Table(["Data", "Method", *map(str.capitalize, STATUSES)], cells, text_columns=2, note=note)


def settings(runs: pd.DataFrame, readout: str) -> Table:
    """Tabulate each setting's mean test scores, and its differences from the control's best setting."""
    metrics = [metric for metric in METRICS.values() if _test_scores(runs, metric, readout).notna().any()]
    pairings = [(ACCURACY, readout, "Δ accuracy (points)"), (NLL, readout, "Δ NLL")]
    if readout != "temperature" and "temperature" in readout_titles(runs):
        pairings.append((NLL, "temperature", "Δ NLL, control at fitted temperature"))
    best = {each: chosen(runs, each) for each in (readout, pairings[-1][1])}
    controls = {each: rows[rows["method"] == rows["control"]] for each, rows in best.items()}
    cells = []
    for (method, _), own in runs.groupby(["method", "setting"], sort=False):
        mark = " *" if own["folder"].isin(best[readout]["folder"]).any() else ""
        row = [method, label(own, readout) + mark, str(len(finished(own)))]
        row += [format_mean(_test_scores(own, metric, readout), metric) for metric in metrics]
        for metric, theirs, _ in pairings:
            control = controls[theirs][~controls[theirs]["folder"].isin(own["folder"])]
            ours = _test_scores(own, metric, readout)
            row.append(_difference(ours, _test_scores(control, metric, theirs), metric))
        cells.append(row)
    headings = [*map(metric_heading, metrics), *(heading for _, _, heading in pairings)]
    return Table(["Method", "Setting", "Seeds", *headings], cells, text_columns=2)


def winners(trials: pd.DataFrame) -> Table:
    """Tabulate what each method's searches chose."""
    cells = []
    for metric in trials["metrics"].iloc[0]:
        won = trials[[metric.name in names.split() for names in trials["winner"]]]
        for method, own in won.groupby("method", sort=False):
            counts = own["setting"].replace("", MISSING).value_counts()
            steps = in_words((f"{step:g}" for step in own["learning_rate"].agg(["min", "max"])), "to")
            cells.append([metric.title, method, "; ".join(f"{x} ({n}×)" for x, n in counts.items()), steps])
    note = "In results.csv, the column winner marks these trials, and the column command repeats each."
    return Table(["Chosen by", "Method", "Settings", "Step sizes"], cells, 3, note)


def label(runs: pd.DataFrame, readout: str, method: str = "") -> str:
    """Return a setting's label, with what a reader must know before trusting its mean."""
    text = runs["setting"].iloc[0]
    if not text.startswith(method):
        text = f"{method}: {text}"
    for status, count in runs[runs["status"] != "finished"].groupby("status").size().items():
        text += f" ({count} {status})"
    return f"{text} †" if len(_usable(runs, readout)) < len(finished(runs)) else text


def _column(scores: Scores, judged: pd.DataFrame) -> dict[str, Score]:
    """Return each method's cell. Means that are printed alike are all the best."""
    cells = {str(method): format_mean(values, scores.metric) for method, values in scores.means.items()}
    losses = (scores.metric.sign * scores.means.mean(skipna=False)).dropna()
    best = cells[losses.idxmin()].mean if len(losses) else None
    marks = {candidate: _mark(own) for candidate, own in judged.groupby("candidate")}
    return {x: cell._replace(mark=marks.get(x, ""), is_best=cell.mean == best) for x, cell in cells.items()}


def _mark(judged: pd.DataFrame) -> str:
    found = set(judged["verdict"])
    is_equivalent = judged["verdict"].iloc[judged["best_control"].argmax()] == "equivalent"
    holds = {"△": found == {"beats"}, "▽": "loses" in found, "≈": is_equivalent, "×": "failed" in found}
    return next((mark for mark, is_true in holds.items() if is_true), "")


def _overall(judged: Judgement) -> Table:
    titles, cells = {scores.metric.name: scores.metric.title for scores in judged.scores}, []
    for row in judged.overall.itertuples():
        difference = format_difference(row.difference, row.low, row.high, RELATIVE)
        labels = [titles[row.metric], row.candidate, row.control]
        cells.append([*labels, difference, f"{row.wins}/{row.data_sets}", row.verdict])
    note = (
        "Across the data sets. Δ is the candidate's score minus the control's, in per cent of their mean "
        "loss or error rate, and averaged over each data set's conditions. Its 95% t-interval is over the "
        "data sets."
    )
    return Table(
        ["Metric", "Candidate", "Control", "Δ (%)", "Ahead on", "Verdict"], cells, 3, note, "overall"
    )


def _paired(runs: pd.DataFrame) -> Iterator[Row]:
    best, control, choosing = chosen(runs), runs["control"].iloc[0], runs["metrics"].iloc[0][0]
    titles = {readout: title for readout, title in readout_titles(runs).items() if readout != "skeleton"}
    columns = [(x, "paper", metric_heading(x)) for x in dict.fromkeys([choosing, ACCURACY]) if x != NLL]
    for metric, readout, heading in columns + [(NLL, x, f"NLL, {title}") for x, title in titles.items()]:
        theirs = _test_scores(_usable(best[best["method"] == control], readout), metric, readout)
        for method, own in best.groupby("method", sort=False):
            ours = _test_scores(_usable(own, readout), metric, readout)
            difference = "control" if method == control else _difference(ours, theirs, metric)
            yield [heading, label(own, readout, str(method)), format_mean(ours, metric), difference]


def _usable(runs: pd.DataFrame, readout: str) -> pd.DataFrame:
    """Return the finished runs, without any whose temperature is at its limit and gives an absurd NLL."""
    runs = finished(runs)
    return runs[~runs["temperature_at_limit"].astype(bool)] if readout == "temperature" else runs


def _test_scores(runs: pd.DataFrame, metric: Metric, readout: str) -> pd.Series:
    """Return the finished runs' scores by seed: NaN where a run has none."""
    column = metric.column("test", readout)
    return finished(runs).set_index("seed").reindex(columns=[column])[column]


def _difference(ours: pd.Series, theirs: pd.Series, metric: Metric) -> str:
    by_seed = (ours - theirs).dropna()
    if by_seed.empty:
        return MISSING
    difference = verdicts.paired(by_seed)
    return format_difference(difference.mean, *difference.ends, metric)
