"""What report.md says of a comparison. Each function yields blocks, which blank lines separate."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from mpjax._core.text import printable
from mpjax._metrics import METRICS
from mpjax.study import figures, words
from mpjax.study.figures import Series
from mpjax.study.gallery import Gallery, readout_titles
from mpjax.study.plans import Plan
from mpjax.study.rows import STATUSES
from mpjax.study.runs import Run
from mpjax.study.tables import Table, bullets, claim, code_block, escape, spread, title
from mpjax.study.verdicts import column, sentences, winners

_LONGEST_NAME = 15  # that fits one line of results.tex; the table's note gives a longer one once
_RULES = """\
- A replicate has its own seed, and redraws every split that the data does not fix. In each, all methods tune
  their step size and strength by the same search, in at most {cap} trials.
- Each metric chooses its own winners, on validation data, at a temperature that is fitted there.
- Δ is paired by replicate, with a 95% t-interval that is widened where the test splits overlap.
- The candidate *beats* or *loses* to a control if the interval excludes 0 and Δ exceeds the margin. They are
  *equivalent* if the interval lies within the margin, and anything else is *undecided*.
- The margin is {margin}."""


class Comparison(NamedTuple):
    plan: Plan
    trials: pd.DataFrame
    verdicts: pd.DataFrame
    runs: dict[str, Run]  # the winners that were trained again, by folder

    @property
    def names(self) -> dict[str, str]:
        return words.data_names(self.trials["data"].unique())


def blocks(comparison: Comparison, control: str | None, gallery: Gallery) -> Iterator[str]:
    plan, trials, verdicts, _ = comparison
    names = comparison.names
    yield from map(claim, sentences(trials, verdicts, control))
    yield main_table(comparison).markdown()
    yield (
        "[results.tex](results.tex) has this table, [verdicts.csv](verdicts.csv) its figures, "
        "and [results.csv](results.csv) a row for each trial."
    )
    noted = verdicts[verdicts["note"] != ""].itertuples()
    yield bullets(
        f"On {names[row.data]}, in {METRICS[row.metric].title}, against {row.control}: {row.note}."
        for row in noted
    )
    if not verdicts.empty:
        caption = "The candidate's difference from each control"
        yield gallery.add("overview", caption, lambda: figures.overview(verdicts, names))
    yield from _search(comparison, gallery)
    for number, data in enumerate(names, 1):
        yield f"## Winners on {escape(names[data])}"
        yield from _winners(comparison, data, gallery, f"data{number}-" if len(names) > 1 else "")
    yield "## Rules of the comparison"
    margin = "1% of the control's loss or error rate, and in accuracy at least one test example"
    yield _RULES.format(cap=plan.cap, margin=margin if plan.margin is None else f"{plan.margin:g}")


def main_table(comparison: Comparison) -> Table:
    """For each data set and metric, the winners' test scores and the candidate's verdict against each."""
    plan, trials, verdicts, _ = comparison
    judged = {(row.data, row.metric, row.control): row for row in verdicts.itertuples()}
    rows = []
    for data, name in comparison.names.items():
        own = trials[trials["data"] == data]
        for metric in plan.metrics[data]:
            chosen = winners(own, metric).reindex(columns=["method", "replicate", column("test", metric)])
            for method, role in own[["method", "role"]].drop_duplicates().to_numpy():
                scores = chosen[chosen["method"] == method].set_index("replicate")[column("test", metric)]
                score = spread(scores.reindex(own["replicate"].unique()), metric)
                is_too_long = role == "candidate" and len(method) > _LONGEST_NAME
                row = [name, title(metric), "candidate" if is_too_long else method, score]
                verdict = judged.get((data, metric, method))
                if verdict:
                    row += [words.difference(verdict.difference, verdict.low, verdict.high, metric)]
                    row += [verdict.verdict]
                elif role == "candidate":
                    row += ["", ""]
                rows.append(row)
    candidates = " or ".join(trials[trials["role"] == "candidate"]["method"].unique())
    note = (
        f"The candidate is {candidates}. Δ and the verdict are the candidate's, against the row's method. "
        f"Scores are at the fitted temperature: mean ± s.d. of {trials['replicate'].nunique()} replicates."
    )
    return Table(["Data", "Metric", "Method", "Test score", "Δ (95% interval)", "Verdict"], rows, 3, note)


def _search(comparison: Comparison, gallery: Gallery) -> Iterator[str]:
    trials, metrics, names = comparison.trials, comparison.plan.metrics, comparison.names
    yield "## The search"
    if (trials["status"] == "finished").any():
        caption = "Each method's validation score against its step size"
        yield gallery.add("step-sizes", caption, lambda: figures.step_sizes(trials, metrics))
        yield (
            "A faint line is one replicate, at the best strength that it tried with each step size. A strong "
            "line is their median, where at least half went. A hollow mark is off the scale, or diverged."
        )
    rows = [
        [names[data], method, str(len(own)), *(str((own == status).sum()) for status in STATUSES[1:])]
        for (data, method), own in trials.groupby(["data", "method"], sort=False)["status"]
    ]
    yield Table(["Data", "Method", "Trials", *map(str.capitalize, STATUSES[1:])], rows, 2).markdown()


def _winners(comparison: Comparison, data: str, gallery: Gallery, prefix: str) -> Iterator[str]:
    trials, readouts = comparison.trials[comparison.trials["data"] == data], readout_titles(comparison.trials)
    sizes = (f"{trials[f'{split}_examples'].iloc[0]:,} {split}" for split in ("train", "validation", "test"))
    yield f"Data: {escape(data)}. Examples: {', '.join(sizes)}."
    if (trials["status"] == "unfinished").any():
        yield "The search is unfinished, so these are the best so far."
    chosen = {metric: winners(trials, metric).index for metric in comparison.plan.metrics[data]}
    shown = {f"test_nll_{readout}": ("nll", f"NLL, {name}") for readout, name in readouts.items()}
    for metric in ("accuracy", *chosen):
        shown.setdefault(column("test", metric), (metric, title(metric)))
    rows, commands = [], []
    for index, trial in trials.iterrows():
        metrics = ", ".join(METRICS[metric].title for metric in chosen if index in chosen[metric])
        if metrics:
            row = [str(trial["replicate"]), trial["method"], metrics, trial["setting"] or words.MISSING]
            scores = [words.number(trial[name], metric) for name, (metric, _) in shown.items()]
            rows.append([*row, f"{trial['learning_rate']:g}", *scores])
            comment = printable(f"# replicate {trial['replicate']}, {trial['method']}, by {metrics}")
            commands.append(f"{comment}\n{trial['command']}")
    if rows:
        header = ["Replicate", "Method", "Chosen by", "Setting", "Step size"]
        yield Table(header + [heading for _, heading in shown.values()], rows, 4).markdown()
        yield "These are test scores, and these commands give them:"
        yield code_block("\n".join(commands))
    yield from _curves(
        trials.loc[chosen[comparison.plan.metrics[data][0]]], comparison.runs, gallery, prefix, readouts
    )


def _curves(
    trials: pd.DataFrame, runs: dict[str, Run], gallery: Gallery, prefix: str, readouts: dict[str, str]
) -> Iterator[str]:
    series = []
    for trial in trials[trials["folder"].isin(list(runs))].itertuples():
        method = "" if trial.setting.startswith(trial.method) else trial.method
        label = ", ".join(filter(None, [method, trial.setting, f"step size {trial.learning_rate:g}"]))
        series.append(Series.of(label, [runs[trial.folder]], is_control=trial.method == words.PLAIN))
    series = [each for each in series if each.runs]
    if series:
        yield from gallery.add_runs(prefix, "winners", series, readouts)
        yield "These are the first replicate's winners in the first metric. Their runs are in `winners/`."
