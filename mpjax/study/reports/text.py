"""What report.md says, in order. Each section yields blocks of Markdown."""

import functools
from collections.abc import Iterator

import pandas as pd

from mpjax._core.text import printable
from mpjax._metrics import METRICS
from mpjax.study import labels, verdicts
from mpjax.study.names import describe, slug
from mpjax.study.reports import figures, sentences, tables
from mpjax.study.reports.document import Table, bold_up_to_colon, bullets, code_block, escape
from mpjax.study.reports.formatting import readout_titles
from mpjax.study.reports.gallery import Gallery
from mpjax.study.rows import Study, are_trials, by_data, chosen
from mpjax.study.runs import SPLITS

TITLE = "# Study report"

_TERMS = {
    "trial": """\
The *candidate* is the method under test, and the *controls* are those that it is measured against. A *trial*
is one training run. A *replicate* repeats the whole comparison with its own seed, and redraws every split
that the data does not fix.""",
    "run": """\
A *setting* is a set of runs that differ only in the seed. The *control* is the method that the others are
measured against.""",
}
_SHARED_TERMS = """\
*NLL* is the negative log-likelihood in nats; lower is better. A *readout* is a way to turn a network's class
scores s into probabilities, such as softmax(s / T) with a temperature T that is fitted."""
_RULES = {
    "trial": """\
- In each replicate, all methods tune their step size and strength by one search, in at most {cap} trials.
- Each metric chooses its own winners, on validation data, at a temperature that is fitted there.
- Δ is paired by replicate, with a 95% t-interval that is widened where the test splits overlap.
- The candidate *beats* or *loses* to a control if the interval excludes 0 and Δ exceeds the margin. They are
  *equivalent* if the interval lies within the margin, and anything else is *undecided*.
- The margin is {margin}.""",
    "run": """\
- Means cover a setting's finished runs, and ± is their standard deviation. Runs on different data or splits
  are never averaged or paired.
- A method's best setting has the least mean validation NLL under the readout that is compared, on the seeds
  that all its settings have finished.
- Δ is paired by seed, with a 95% t-interval. It covers the variation between seeds, not that between test
  sets, and is not corrected for the number of comparisons.
- † marks a temperature at the limit of its search, on some seed. The first table leaves that NLL out.""",
}
_SHARED_RULES = """\
- A curve is the mean of n finished runs, and its band their range; it is dotted if none has finished. Its
  loss is the NLL with no fitted temperature, and on training data a running mean over the epoch."""
_READOUTS = "- The paper's readout is softmax(s), and the skeleton is softmax(αs)."
_DEFAULT_MARGIN = "1% of the control's loss or error rate, and in accuracy at least one test example"
_LONGEST_STEM = 80


def write_up(study: Study, control: str | None, gallery: Gallery) -> tuple[str, Table]:
    """Return report.md and its first table. Trials are one chapter, and run folders another."""
    table = study.table if control is None else study.table.assign(control=control)
    blocks = [TITLE]
    main_tables: list[Table] = []
    for _, rows in table.groupby("kind", sort=False):
        if main_tables:
            blocks.append("## Run folders outside the comparison")
        main_tables.append(tables.main_table(rows, study.verdicts))
        blocks += _opening(rows, study.verdicts, control, main_tables[-1])
        if are_trials(rows):
            blocks += _search(rows.infer_objects(), study.verdicts, gallery)
        blocks += _failures(rows)
        data_sets = list(by_data(rows))
        for number, (name, on_data) in enumerate(data_sets, 1):
            blocks += _data(name, on_data)
            blocks += _winners(on_data) if are_trials(rows) else _scores(on_data)
            blocks += _curves(on_data, gallery, prefix=f"data{number}-" if len(data_sets) > 1 else "")
        blocks += _rules(rows, study.margin)
    return "\n\n".join(filter(None, blocks)) + "\n", main_tables[0]


def _opening(rows: pd.DataFrame, judged: pd.DataFrame, control: str | None, summary: Table) -> Iterator[str]:
    yield from map(bold_up_to_colon, sentences.verdicts(rows, judged, control))
    yield f"{_TERMS[rows['kind'].iloc[0]]}\n{_SHARED_TERMS}"
    yield bullets(sentences.caveats(rows, judged))
    yield summary.markdown()
    numbers = ", and [verdicts.csv](verdicts.csv) its numbers" if are_trials(rows) else ""
    yield f"[results.tex](results.tex) has the report's first table{numbers}."


def _search(trials: pd.DataFrame, judged: pd.DataFrame, gallery: Gallery) -> Iterator[str]:
    if not judged.empty:
        draw = functools.partial(figures.overview, judged)
        yield gallery.add("overview", "The candidate's difference from each control", draw)
    yield "## The search"
    if (trials["status"] == "finished").any():
        caption = "Each method's validation score against its step size"
        yield gallery.add("step-sizes", caption, functools.partial(figures.step_sizes, trials))
        yield (
            "A faint line is one replicate, at the best strength that it tried with each step size. A strong "
            "line is their median, where at least half went. A hollow mark is off the scale, or diverged."
        )


def _failures(rows: pd.DataFrame) -> Iterator[str]:
    noun, counted = ("Trials", rows) if are_trials(rows) else ("Runs", rows.drop_duplicates("folder"))
    counts = ", ".join(f"{count} {status}" for status, count in counted.groupby("status").size().items())
    yield f"{noun}: {counts}. [results.csv](results.csv) has a row for each."
    yield tables.failures(rows).markdown()


def _data(name: str, rows: pd.DataFrame) -> Iterator[str]:
    first = rows.iloc[0]
    sizes = ", ".join(f"{first[f'{split}_examples']:,} {split}" for split in SPLITS)
    yield f"## Data: {escape(name)}"
    if are_trials(rows):
        yield f"Examples: {sizes}. Source: {escape(first['data'])}."
    else:
        shared = labels.turned_on(labels.shared_settings(rows["recipe"]))
        shown = {setting: value for setting, value in shared.items() if value is not None}
        yield f"Examples: {sizes}. Fingerprint: {escape(first['fingerprint'])}."
        yield f"All runs have {escape(describe(shown))}."


def _winners(trials: pd.DataFrame) -> Iterator[str]:
    won = {
        METRICS[metric].title: verdicts.winners(trials, metric).index for metric in trials["metrics"].iloc[0]
    }
    chosen_by = [", ".join(title for title in won if index in won[title]) for index in trials.index]
    best = trials.assign(chosen_by=chosen_by).query("chosen_by != ''")
    if best.empty:
        return
    yield "### Winners"
    if (trials["status"] == "unfinished").any():
        yield "The search is unfinished, so these are the best so far."
    yield tables.winners(best).markdown()
    yield "These are test scores, and these commands give them:"
    lines = []
    for trial in best.itertuples():
        lines += [
            printable(f"# replicate {trial.replicate}, {trial.method}, by {trial.chosen_by}"),
            trial.command,
        ]
    yield code_block("\n".join(lines))
    yield "The curves are of the first replicate's winners in the first metric, which are in `winners/`."


def _scores(runs: pd.DataFrame) -> Iterator[str]:
    """Tabulate each setting under each readout, beside its difference from the control's best."""
    control, methods = runs["control"].iloc[0], set(chosen(runs)["method"])
    scored = runs[runs["purpose"] == "scores"]
    yield "### Test scores"
    unchosen = [method for method in verdicts.finished(scored)["method"].unique() if method not in methods]
    if unchosen:
        is_validated = runs["validation_examples"].iloc[0] > 0
        cause = "their settings share no finished seed" if is_validated else "no validation data"
        yield f"No setting is chosen for {escape(', '.join(unchosen))}: {cause}."
    if control not in methods:
        yield f"The control, {escape(control)}, has no scores. Name another with `--control`."
    if (scored["status"] == "finished").any():
        yield (
            f"A method's best setting is marked *. Δ is a setting minus the best of {escape(control)}, "
            "on the seeds that both have finished."
        )
        for readout, title in readout_titles(runs).items():
            yield f"#### {title.capitalize()}"
            yield tables.settings(scored, readout).markdown()


def _curves(rows: pd.DataFrame, gallery: Gallery, prefix: str) -> Iterator[str]:
    """Draw a comparison's winners, or each method's settings beside the control's best."""
    control, best = rows["control"].iloc[0], chosen(rows)
    if are_trials(rows):
        best = best.assign(setting=[_winner_label(trial) for _, trial in best.iterrows()])
    if are_trials(rows) or (rows["purpose"] == "tuning").any():
        yield from _figures("winners", figures.series_by_setting(best, control), rows, gallery, prefix)
        return
    controls = best if control in set(best["method"]) else rows
    baseline = figures.series_by_setting(controls[controls["method"] == control], control)[:1]
    drawn = {method: figures.series_by_setting(own) for method, own in rows.groupby("method", sort=False)}
    if len(drawn.get(control, [])) == 1 and sum(map(len, drawn.values())) > 1:
        del drawn[control]  # it is in every other figure
    size = len(figures.COLOURS)
    for method, series in drawn.items():
        beside = [] if method == control else baseline
        for start in range(0, len(series), size):
            title = method if len(series) <= size else f"{method}, part {start // size + 1}"
            yield from _figures(title, beside + series[start : start + size], rows, gallery, prefix)


def _winner_label(trial: pd.Series) -> str:
    method = "" if trial["setting"].startswith(trial["method"]) else trial["method"]
    return ", ".join(filter(None, [method, trial["setting"], f"step size {trial['learning_rate']:g}"]))


def _figures(
    title: str, series: list[figures.Series], rows: pd.DataFrame, gallery: Gallery, prefix: str
) -> Iterator[str]:
    """Add the curves and the reliability diagrams of some of the rows' settings."""
    if not series:
        return
    name, split = slug(title)[-_LONGEST_STEM:], figures.held_out_split(series)
    runs = [run for each in series for run in each.runs]
    yield f"### Curves: {escape(title)}"
    draw = functools.partial(figures.curves, series)
    yield gallery.add(f"{prefix}curves-{name}", f"Loss and accuracy by epoch: {title}", draw)
    if split != "test":
        yield "Not every run logged test curves (`--log-test`)."
    if split is not None:
        total = rows[f"{split}_examples"].iloc[0]
        sizes = sorted({min(run.curve_size or total, total) for run in runs})
        if sizes != [total]:
            subset = " or ".join(f"{size:,}" for size in sizes)
            yield f"These curves use {subset} of the {total:,} {split} examples; tables use all."
    if any(run.bins for run in runs):
        draw = functools.partial(figures.reliability, series, readout_titles(rows))
        yield gallery.add(f"{prefix}reliability-{name}", f"Reliability diagrams: {title}", draw)
        yield (
            f"Seeds are pooled. The upper panels omit bins with under {figures.MIN_BIN_COUNT} predictions, "
            f"or under {figures.MIN_BIN_SHARE:.1%} of them. Below the diagonal a model is overconfident."
        )


def _rules(rows: pd.DataFrame, margin: float | None) -> Iterator[str]:
    first = rows.iloc[0]
    own = _RULES[first["kind"]].format(
        cap=first["cap"], margin=_DEFAULT_MARGIN if margin is None else f"{margin:g}"
    )
    yield "## Rules of the comparison" if are_trials(rows) else "## Rules for run folders"
    yield "\n".join([own, _SHARED_RULES, *([_READOUTS] if "skeleton" in readout_titles(rows) else [])])
