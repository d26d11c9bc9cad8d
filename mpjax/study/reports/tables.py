"""A report's tables. All but the first two are of one data set's rows."""

from collections.abc import Iterator

import pandas as pd

from mpjax._metrics import METRICS
from mpjax._runs.folder import STATUSES
from mpjax.study import verdicts
from mpjax.study.reports.document import Table
from mpjax.study.reports.formatting import (
    MISSING,
    format_difference,
    format_mean,
    format_score,
    metric_heading,
    readout_titles,
)
from mpjax.study.rows import are_trials, by_data, chosen
from mpjax.study.verdicts import finished

_LONGEST_NAME = 15  # that fits one line of results.tex; the table's note gives a longer one once


def main_table(table: pd.DataFrame, judged: pd.DataFrame) -> Table:
    """Tabulate each method's test score and its difference, for each data set and metric."""
    header, cells = ["Data", "Metric", "Method", "Test score", "Δ (95% interval)"], []
    for name, rows in by_data(table):
        cells += [[name, *row] for row in (_judged(rows, judged) if are_trials(rows) else _paired(rows))]
    if are_trials(table):
        candidates = " or ".join(_candidates(table))
        note = (
            f"The candidate is {candidates}. Δ and the verdict are the candidate's, against the row's "
            "method. Scores are at the fitted temperature: "
            f"mean ± s.d. of {table['replicate'].nunique()} replicates."
        )
        return Table([*header, "Verdict"], cells, text_columns=3, note=note)
    note = (
        "Each method's best setting: mean ± s.d. over seeds, on one split. "
        "Δ is the row minus the control, paired by seed."
    )
    return Table(header, cells, text_columns=3, note=note)


def failures(table: pd.DataFrame) -> Table:
    """Count each method's trials by status, or list the run folders that did not finish."""
    if not are_trials(table):
        left_out = table[table["status"] != "finished"][["folder", "status", "note"]].drop_duplicates()
        cells = sorted(left_out.to_numpy().tolist())
        return Table(["Folder", "Status", "Detail"], cells, 3, "These runs enter no mean or comparison.")
    cells = []
    for labels, statuses in table.groupby(["data_name", "method"], sort=False)["status"]:
        cells.append([*labels, *(str((statuses == status).sum()) for status in STATUSES)])
    note = "A search that has not ended counts as one unfinished trial."
    return Table(["Data", "Method", *map(str.capitalize, STATUSES)], cells, text_columns=2, note=note)


def settings(runs: pd.DataFrame, readout: str) -> Table:
    """Tabulate each setting's mean test scores, and its differences from the control's best setting."""
    columns = [(metric, readout, metric_heading(metric)) for metric in METRICS]
    columns = [each for each in columns if _test_scores(runs, *each[:2]).notna().any()]
    pairings = [("accuracy", readout, "Δ accuracy (points)"), ("nll", readout, "Δ NLL")]
    if readout != "temperature" and "temperature" in readout_titles(runs):
        pairings.append(("nll", "temperature", "Δ NLL, control at fitted temperature"))
    best = {each: chosen(runs, each) for each in (readout, pairings[-1][1])}
    controls = {each: rows[rows["method"] == rows["control"]] for each, rows in best.items()}
    cells = []
    for (method, _), own in runs.groupby(["method", "setting"], sort=False):
        mark = " *" if own["folder"].isin(best[readout]["folder"]).any() else ""
        row = [method, label(own, readout) + mark, str(len(finished(own)))]
        row += [format_mean(_test_scores(own, metric, readout), metric) for metric, _, _ in columns]
        for metric, theirs, _ in pairings:
            control = controls[theirs][~controls[theirs]["folder"].isin(own["folder"])]
            ours = _test_scores(own, metric, readout)
            row.append(_difference(ours, _test_scores(control, metric, theirs), metric))
        cells.append(row)
    headings = [heading for _, _, heading in columns + pairings]
    return Table(["Method", "Setting", "Seeds", *headings], cells, text_columns=2)


def winners(trials: pd.DataFrame) -> Table:
    """Tabulate the test scores of trials that have the column `chosen_by`."""
    columns = [("nll", readout, f"NLL, {title}") for readout, title in readout_titles(trials).items()]
    metrics = dict.fromkeys(["accuracy", *trials["metrics"].iloc[0]])
    columns += [(metric, "temperature", metric_heading(metric)) for metric in metrics if metric != "nll"]
    cells = []
    for _, trial in trials.iterrows():
        row = [str(trial["replicate"]), trial["method"], trial["chosen_by"], trial["setting"] or MISSING]
        scores = [format_score(trial[f"test_{metric}_{readout}"], metric) for metric, readout, _ in columns]
        cells.append([*row, f"{trial['learning_rate']:g}", *scores])
    header = ["Replicate", "Method", "Chosen by", "Setting", "Step size"]
    return Table(header + [heading for _, _, heading in columns], cells, text_columns=4)


def label(runs: pd.DataFrame, readout: str, method: str = "") -> str:
    """Return a setting's label, with what a reader must know before trusting its mean."""
    text = runs["setting"].iloc[0]
    if not text.startswith(method):
        text = f"{method}: {text}"
    for status, count in runs[runs["status"] != "finished"].groupby("status").size().items():
        text += f" ({count} {status})"
    return f"{text} †" if len(_usable(runs, readout)) < len(finished(runs)) else text


def _judged(trials: pd.DataFrame, judged: pd.DataFrame) -> Iterator[list[str]]:
    """Yield the main table's rows for a comparison. The differences are those of its verdicts."""
    on_data = judged[judged["data"] == trials["data"].iloc[0]]
    verdict_of = {(row.metric, row.control): row for row in on_data.itertuples()}
    for metric in trials["metrics"].iloc[0]:
        for method, scores in verdicts.winning_scores(trials, "test", metric).items():
            heading, mean = metric_heading(metric), format_mean(scores, metric)
            if method in _candidates(trials):
                yield [heading, method if len(method) <= _LONGEST_NAME else "candidate", mean, "", ""]
            elif found := verdict_of.get((metric, method)):
                difference = format_difference(found.difference, found.low, found.high, metric)
                yield [heading, method, mean, difference, found.verdict]
            else:
                yield [heading, method, mean]


def _paired(runs: pd.DataFrame) -> Iterator[list[str]]:
    """Yield the main table's rows for run folders: each method's best setting against the control's."""
    best, control = chosen(runs), runs["control"].iloc[0]
    titles = {readout: title for readout, title in readout_titles(runs).items() if readout != "skeleton"}
    columns = [("nll", readout, f"NLL, {title}") for readout, title in titles.items()]
    for metric, readout, heading in [("accuracy", "paper", metric_heading("accuracy")), *columns]:
        theirs = _test_scores(_usable(best[best["method"] == control], readout), metric, readout)
        for method, own in best.groupby("method", sort=False):
            ours = _test_scores(_usable(own, readout), metric, readout)
            difference = "control" if method == control else _difference(ours, theirs, metric)
            yield [heading, label(own, readout, str(method)), format_mean(ours, metric), difference]


def _candidates(trials: pd.DataFrame) -> list[str]:
    return list(trials[trials["role"] == "candidate"]["method"].unique())


def _usable(runs: pd.DataFrame, readout: str) -> pd.DataFrame:
    """Return the finished runs, without any whose temperature is at its limit and gives an absurd NLL."""
    runs = finished(runs)
    return runs[~runs["temperature_at_limit"].astype(bool)] if readout == "temperature" else runs


def _test_scores(runs: pd.DataFrame, metric: str, readout: str) -> pd.Series:
    """Return the finished runs' scores by seed: NaN where a run has none."""
    column = f"test_{metric}_{readout}"
    return finished(runs).set_index("seed").reindex(columns=[column])[column]


def _difference(ours: pd.Series, theirs: pd.Series, metric: str) -> str:
    by_seed = (ours - theirs).dropna()
    return MISSING if by_seed.empty else format_difference(*verdicts.paired(by_seed), metric)
