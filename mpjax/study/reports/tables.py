"""A report's tables. All but the first two are of one data set's rows."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from mpjax._metrics import METRICS
from mpjax._runs.folder import STATUSES
from mpjax.study import verdicts
from mpjax.study.reports.document import Table
from mpjax.study.reports.formatting import (
    MISSING,
    format_difference,
    format_mean,
    metric_heading,
    readout_titles,
)
from mpjax.study.rows import are_trials, by_data, chosen
from mpjax.study.verdicts import finished

_LONGEST_NAME = 15  # that fits one line of results.tex; the table's note gives a longer one once


class Column(NamedTuple):
    """A column of results.csv, as a table shows it."""

    name: str
    heading: str
    metric: str | None = None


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
    meanings = [
        "the candidate minus the row" if _candidates(rows) else "the row minus the control"
        for _, rows in by_data(table)
    ]
    meaning = " or ".join(dict.fromkeys(meanings))
    note = (
        f"Each method's best setting: mean ± s.d. over seeds, on one split. Δ is {meaning}, paired by seed."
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


def differences(runs: pd.DataFrame, readout: str, baseline: pd.DataFrame, baseline_readout: str) -> Table:
    """Tabulate each setting minus the baseline's runs, paired by seed."""
    best, cells = set(chosen(runs, readout)[["method", "setting"]].itertuples(index=False)), []
    for key, own in runs[runs["purpose"] == "scores"].groupby(["method", "setting"], sort=False):
        if key == tuple(baseline[["method", "setting"]].iloc[0]) or finished(own).empty:
            continue
        seeds = sorted(set(finished(own)["seed"]) & set(finished(baseline)["seed"]))
        row = [key[0], label(own, readout) + (" *" if key in best else ""), _seeds(seeds)]
        for metric in ("accuracy", "nll"):
            ours, theirs = _scores(own, metric, readout), _scores(baseline, metric, baseline_readout)
            row.append(_difference(ours, theirs, metric))
        cells.append(row)
    return Table(["Method", "Setting", "Paired on", "Δ accuracy (points)", "Δ NLL"], cells, text_columns=3)


def settings(runs: pd.DataFrame, columns: list[Column], readout: str) -> Table:
    """Tabulate each setting's means, in those of the columns that some run has."""
    columns = [column for column in columns if column.name in runs and runs[column.name].notna().any()]
    cells = [
        [label(own, readout), str(len(finished(own))), *_means(own, columns)]
        for _, own in runs.drop_duplicates("folder").groupby("setting", sort=False)
    ]
    return Table(["Setting", "Seeds", *(column.heading for column in columns)], cells)


def winners(trials: pd.DataFrame) -> Table:
    """Tabulate the test scores of trials that have the column `chosen_by`."""
    readouts, metrics = readout_titles(trials), dict.fromkeys(["accuracy", *trials["metrics"].iloc[0]])
    columns = [Column(f"test_nll_{readout}", f"NLL, {title}", "nll") for readout, title in readouts.items()]
    columns += score_columns("test", "temperature", [metric for metric in metrics if metric != "nll"])
    cells = []
    for trial in trials.itertuples():
        row = [str(trial.replicate), trial.method, trial.chosen_by, trial.setting or MISSING]
        cells.append([*row, f"{trial.learning_rate:g}", *_means(trials.loc[[trial.Index]], columns)])
    header = ["Replicate", "Method", "Chosen by", "Setting", "Step size"]
    return Table(header + [column.heading for column in columns], cells, text_columns=4)


def score_columns(split: str, readout: str, metrics: Iterable[str] = METRICS) -> list[Column]:
    return [Column(f"{split}_{metric}_{readout}", metric_heading(metric), metric) for metric in metrics]


def compared_readouts(rows: pd.DataFrame) -> dict[str, str]:
    return {readout: title for readout, title in readout_titles(rows).items() if readout != "skeleton"}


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
    """Yield the main table's rows for run folders: each best setting against a candidate or control."""
    best, candidates = dict(list(chosen(runs).groupby("method", sort=False))), _candidates(runs)
    reference = candidates[0] if candidates else runs["control"].iloc[0]
    headings = {("accuracy", "paper"): metric_heading("accuracy")}
    headings |= {("nll", readout): f"NLL, {title}" for readout, title in compared_readouts(runs).items()}
    for ((metric, readout), heading), method in itertools.product(headings.items(), best):
        ours = _scores(_usable(best[method], readout), metric, readout)
        theirs = _scores(_usable(best.get(reference, runs[:0]), readout), metric, readout)
        if method == reference:
            difference = "candidate" if candidates else "control"
        else:
            difference = (
                _difference(theirs, ours, metric) if candidates else _difference(ours, theirs, metric)
            )
        yield [heading, label(best[method], readout, method), format_mean(ours, metric), difference]


def _candidates(rows: pd.DataFrame) -> list[str]:
    return list(rows[rows["role"] == "candidate"]["method"].unique()) if "role" in rows else []


def _means(rows: pd.DataFrame, columns: list[Column]) -> list[str]:
    return [format_mean(finished(rows)[column.name], column.metric) for column in columns]


def _usable(runs: pd.DataFrame, readout: str) -> pd.DataFrame:
    """Return the finished runs, without any whose temperature is at its limit and gives an absurd NLL."""
    runs = finished(runs)
    return runs[~runs["temperature_at_limit"].astype(bool)] if readout == "temperature" else runs


def _scores(runs: pd.DataFrame, metric: str, readout: str) -> pd.Series:
    return finished(runs).set_index("seed")[f"test_{metric}_{readout}"]


def _difference(ours: pd.Series, theirs: pd.Series, metric: str) -> str:
    by_seed = (ours - theirs).dropna()
    return MISSING if by_seed.empty else format_difference(*verdicts.paired(by_seed), metric)


def _seeds(seeds: list[int]) -> str:
    if not seeds:
        return "no shared seed"
    return ("seed " if len(seeds) == 1 else "seeds ") + ", ".join(map(str, seeds))
