"""What report.md says of a comparison. Each section yields blocks of Markdown."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from mpjax._core.text import printable
from mpjax._metrics import METRICS
from mpjax.study import figures, formatting
from mpjax.study.document import Chapter, Column, Table, bold_up_to_colon, bullets, code_block, escape
from mpjax.study.formatting import format_difference, format_mean, format_score, metric_heading
from mpjax.study.gallery import Gallery, data_prefixes
from mpjax.study.plans import Plan
from mpjax.study.runs import SPLITS, STATUSES, Run
from mpjax.study.verdicts import score_column, winners, winning_scores

_LONGEST_NAME = 15  # that fits one line of results.tex; the table's note gives a longer one once
_VERBS = {"loses": "loses to", "equivalent": "is equivalent to", "undecided": "cannot be told from"}
_TERMS = """\
The *candidate* is the method under test, and the *controls* are those that it is measured against. A *trial*
is one training run. A *replicate* repeats the whole comparison with its own seed, and redraws every split
that the data does not fix. *NLL* is the negative log-likelihood in nats; lower is better."""
_RULES = """\
- In each replicate, all methods tune their step size and strength by one search, in at most {cap} trials.
- Each metric chooses its own winners, on validation data, at a temperature that is fitted there.
- Δ is paired by replicate, with a 95% t-interval that is widened where the test splits overlap.
- The candidate *beats* or *loses* to a control if the interval excludes 0 and Δ exceeds the margin. They are
  *equivalent* if the interval lies within the margin, and anything else is *undecided*.
- The margin is {margin}."""
_DEFAULT_MARGIN = "1% of the control's loss or error rate, and in accuracy at least one test example"


class Comparison(NamedTuple):
    plan: Plan
    trials: pd.DataFrame
    verdicts: pd.DataFrame
    runs: dict[str, Run]  # the winners that were trained again, by folder

    @property
    def data_names(self) -> dict[str, str]:
        return formatting.data_names(self.trials["data"].unique())

    def trials_on(self, data: str) -> pd.DataFrame:
        return self.trials[self.trials["data"] == data]


def write_up(comparison: Comparison, control: str | None, gallery: Gallery) -> Chapter:
    plan, names, summary = comparison.plan, comparison.data_names, _main_table(comparison)
    blocks = [*_opening(comparison, control, summary, gallery), *_search_section(comparison, gallery)]
    for data, prefix in zip(names, data_prefixes(len(names)), strict=True):
        blocks += _winners_section(comparison, data)
        blocks += _curves_section(comparison, data, gallery, prefix)
    rules = _RULES.format(cap=plan.cap, margin=_DEFAULT_MARGIN if plan.margin is None else f"{plan.margin:g}")
    return Chapter([*blocks, "## Rules of the comparison", rules], summary, comparison.trials.astype(object))


def verdict_sentences(trials: pd.DataFrame, verdicts: pd.DataFrame, control: str | None = None) -> list[str]:
    """Return the verdict on each data set and metric, against `control` or else against all the controls."""
    sentences = []
    for data, name in formatting.data_names(trials["data"].unique()).items():
        on_data = verdicts[verdicts["data"] == data]
        if (trials[trials["data"] == data]["status"] == "unfinished").any():
            sentences.append(f"No verdict: the trials on {name} are unfinished; run the same compare again.")
        elif on_data.empty:
            sentences.append(f"No verdict: every trial on {name} diverged or ran out of memory.")
        for _, rows in on_data.groupby("metric", sort=False):
            if control in set(rows["control"]):
                rows = rows[rows["control"] == control]
            best = rows.iloc[rows["best_control"].argmax()]
            claim = f"{best['candidate']} {_claim(rows, best)} in {METRICS[best['metric']].title}"
            sentences.append(f"On {name}, {claim}: {_evidence(rows, best)}.")
    return sentences


def _opening(comparison: Comparison, control: str | None, summary: Table, gallery: Gallery) -> Iterator[str]:
    verdicts, names = comparison.verdicts, comparison.data_names
    yield from map(bold_up_to_colon, verdict_sentences(comparison.trials, verdicts, control))
    yield _TERMS
    yield summary.markdown()
    yield (
        "[results.tex](results.tex) has this table, [verdicts.csv](verdicts.csv) its numbers, "
        "and [results.csv](results.csv) a row for each trial."
    )
    yield bullets(
        f"On {names[row.data]}, in {METRICS[row.metric].title}, against {row.control}: {row.note}."
        for row in verdicts.itertuples()
        if row.note
    )
    if not verdicts.empty:
        caption = "The candidate's difference from each control"
        yield gallery.add("overview", caption, lambda: figures.overview(verdicts, names))


def _main_table(comparison: Comparison) -> Table:
    """Tabulate the winners' test scores and the verdicts, for each data set and metric."""
    verdicts = {(row.data, row.metric, row.control): row for row in comparison.verdicts.itertuples()}
    rows = []
    for data_set in comparison.plan.data_sets:
        data, candidate = data_set.data, data_set.methods[0].name
        for metric in data_set.metrics:
            scores = winning_scores(comparison.trials_on(data), "test", metric)
            for method in scores.columns:
                label = "candidate" if method == candidate and len(method) > _LONGEST_NAME else method
                row = [comparison.data_names[data], metric_heading(metric), label]
                row.append(format_mean(scores[method], metric))
                if method == candidate:
                    row += ["", ""]
                elif (data, metric, method) in verdicts:
                    verdict = verdicts[data, metric, method]
                    row.append(format_difference(verdict.difference, verdict.low, verdict.high, metric))
                    row.append(verdict.verdict)
                rows.append(row)
    candidates = " or ".join(dict.fromkeys(each.methods[0].name for each in comparison.plan.data_sets))
    replicates = comparison.trials["replicate"].nunique()
    note = (
        f"The candidate is {candidates}. Δ and the verdict are the candidate's, against the row's method. "
        f"Scores are at the fitted temperature: mean ± s.d. of {replicates} replicates."
    )
    header = ["Data", "Metric", "Method", "Test score", "Δ (95% interval)", "Verdict"]
    return Table(header, rows, text_columns=3, note=note)


def _claim(verdicts: pd.DataFrame, best: pd.Series) -> str:
    """Say "beats" only of a win over every control, so that their number needs no correction."""
    rival = best["control"] if len(verdicts) == 1 else f"the best control, {best['control']},"
    unbeaten = verdicts[verdicts["verdict"] != "beats"]["control"]
    if best["verdict"] != "beats":
        return f"{_VERBS[best['verdict']]} {rival}"
    if not unbeaten.empty:
        return f"is ahead of {rival} but not of {' or '.join(unbeaten)},"
    return f"beats {rival}" if len(verdicts) == 1 else "beats every control"


def _evidence(verdicts: pd.DataFrame, best: pd.Series) -> str:
    metric, clauses = best["metric"], []
    if not math.isnan(best["difference"]):
        unit = "%" if METRICS[metric].higher_is_better else ""
        ours = format_score(best["candidate_score"], metric) + unit
        theirs = format_score(best["control_score"], metric) + unit
        difference = format_difference(best["difference"], best["low"], best["high"], metric)
        clauses.append(f"{ours} against {theirs} for {best['control']}, a difference of {difference}")
    if best["note"]:
        clauses.append(best["note"])
    others_ahead = verdicts[(verdicts["verdict"] == "loses") & (verdicts["control"] != best["control"])]
    if not others_ahead.empty:
        clauses.append(f"it loses to {' and '.join(others_ahead['control'])}")
    return "; ".join(clauses)


def _search_section(comparison: Comparison, gallery: Gallery) -> Iterator[str]:
    trials = comparison.trials
    yield "## The search"
    if (trials["status"] == "finished").any():
        caption = "Each method's validation score against its step size"
        yield gallery.add("step-sizes", caption, lambda: figures.step_sizes(trials, comparison.plan.metrics))
        yield (
            "A faint line is one replicate, at the best strength that it tried with each step size. A strong "
            "line is their median, where at least half went. A hollow mark is off the scale, or diverged."
        )
    failures, rows = [status for status in STATUSES if status != "finished"], []
    for (data, method), statuses in trials.groupby(["data", "method"], sort=False)["status"]:
        counts = [len(statuses), *((statuses == status).sum() for status in failures)]
        rows.append([comparison.data_names[data], method, *map(str, counts)])
    yield Table(["Data", "Method", "Trials", *map(str.capitalize, failures)], rows, text_columns=2).markdown()


def _winners_section(comparison: Comparison, data: str) -> Iterator[str]:
    trials, metrics = comparison.trials_on(data), comparison.plan.metrics[data]
    sizes = {split: trials[f"{split}_examples"].iloc[0] for split in SPLITS}
    yield f"## Winners on {escape(comparison.data_names[data])}"
    yield f"Data: {escape(data)}. {formatting.describe_sizes(sizes)}."
    if (trials["status"] == "unfinished").any():
        yield "The search is unfinished, so these are the best so far."
    readouts = formatting.readout_titles(comparison.trials)
    columns = [Column(f"test_nll_{readout}", f"NLL, {title}", "nll") for readout, title in readouts.items()]
    for metric in dict.fromkeys(["accuracy", *metrics]):
        if metric != "nll":
            columns.append(Column(score_column("test", metric), metric_heading(metric), metric))
    chosen = {metric: winners(trials, metric).index for metric in metrics}
    rows, commands = [], []
    for index, trial in trials.iterrows():
        chosen_by = ", ".join(METRICS[metric].title for metric in metrics if index in chosen[metric])
        if chosen_by:
            row = [str(trial["replicate"]), trial["method"], chosen_by]
            row += [trial["setting"] or formatting.MISSING, f"{trial['learning_rate']:g}"]
            rows.append(row + [format_score(trial[column.name], column.metric) for column in columns])
            commands.append(printable(f"# replicate {trial['replicate']}, {trial['method']}, by {chosen_by}"))
            commands.append(trial["command"])
    if rows:
        header = ["Replicate", "Method", "Chosen by", "Setting", "Step size"]
        yield Table(header + [column.heading for column in columns], rows, text_columns=4).markdown()
        yield "These are test scores, and these commands give them:"
        yield code_block("\n".join(commands))


def _curves_section(comparison: Comparison, data: str, gallery: Gallery, prefix: str) -> Iterator[str]:
    best = winners(comparison.trials_on(data), comparison.plan.metrics[data][0])
    labels = [_winner_label(trial) for _, trial in best.iterrows()]
    series = figures.series_by_setting(best.assign(setting=labels), comparison.runs, formatting.CROSS_ENTROPY)
    if series:
        yield from gallery.add_curves(prefix, "winners", series, formatting.readout_titles(comparison.trials))
        yield "These are the first replicate's winners in the first metric. Their runs are in `winners/`."


def _winner_label(trial: pd.Series) -> str:
    method = "" if trial["setting"].startswith(trial["method"]) else trial["method"]
    return ", ".join(filter(None, [method, trial["setting"], f"step size {trial['learning_rate']:g}"]))
