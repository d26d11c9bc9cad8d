"""What report.md says, in order. Each section yields blocks of Markdown."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from mpjax.study import labels
from mpjax.study.names import describe, slug
from mpjax.study.reports import figures, sentences, tables
from mpjax.study.reports.document import Table, bold_up_to_colon, bullets, escape
from mpjax.study.reports.formatting import in_words, readout_titles
from mpjax.study.reports.gallery import Gallery
from mpjax.study.rows import Study, are_trials, by_data, chosen
from mpjax.study.runs import SPLITS
from mpjax.study.verdicts import Judgement
from mpjax.study.winners import finished

TITLE = "# Study report"

_TERMS = """\
A *candidate* is a method under test, and the *controls* are those that it is measured against. A *replicate*
repeats the whole comparison with its own seed or splits."""
_SEARCH_RULES = """\
- A *trial* is one training run. In each replicate, all methods tune their step size and strength by one
  search, in at most {cap} trials.
- Each metric chooses its own winners, on validation data. Scores are those of softmax(s / T), for class
  scores s and a temperature T that is fitted there."""
_VERDICT_RULES = """\
- Δ is paired by replicate. Its 95% interval {interval}.
- A candidate *beats* or *loses* to a control if the interval excludes 0 and Δ exceeds the margin. They are
  *equivalent* if the interval lies within the margin, and anything else is *undecided*.
- The margin is {margin}.
- Nothing corrects for the number of candidates, metrics, data sets or conditions."""
_OF_EXAMPLES = "counts the luck of the test examples and that of the fits"
_OF_SCORES = "is a t-interval, which is widened where the test splits overlap"
_SWEEP_TERMS = """\
A *setting* is a set of runs that differ only in the seed. The *control* is the method that the others are
measured against. *NLL* is the negative log-likelihood in nats; lower is better. A *readout* is a way to turn
a network's class scores s into probabilities, such as softmax(s / T) with a temperature T that is fitted."""
_SWEEP_RULES = """\
- Means cover a setting's finished runs, and ± is their standard deviation. Runs on different data or splits
  are never averaged or paired.
- A method's best setting has the best mean validation score under the readout that is compared, on the seeds
  that all its settings have finished. That is the NLL; or accuracy for noisy labels or sets, and balanced
  accuracy for a long tail.
- Δ is paired by seed, with a 95% t-interval. It covers the variation between seeds, not that between test
  sets, and is not corrected for the number of comparisons.
- † marks a temperature at the limit of its search, on some seed. The first table leaves that NLL out."""
_CURVE_RULES = """\
- A curve is the mean of n finished runs, and its band their range; it is dotted if none has finished. Its
  loss is the NLL with no fitted temperature, and on training data a running mean over the epoch."""
_READOUTS = "- The paper's readout is softmax(s), and the skeleton is softmax(αs)."
_DEFAULT_MARGIN = "1% of the control's loss or error rate, and in accuracy at least one test example"
_LONGEST_STEM = 80


class Document(NamedTuple):
    markdown: str
    tables: list[Table]  # those for a paper


def write_up(study: Study, control: str | None, gallery: Gallery) -> Document:
    """Trials are one chapter, and run folders another."""
    table = study.table if control is None else study.table.assign(control=control)
    blocks: list[str] = []
    first_tables: list[Table] = []
    for _, rows in table.groupby("kind", sort=False):
        if are_trials(rows):
            experiment = sentences.experiment(rows.infer_objects())
            first_tables = tables.for_a_paper(study.judgement, experiment)
            blocks += [escape(experiment), *_unfinished(rows)]
            blocks += _verdicts(study.judgement, control, first_tables, gallery)
            blocks += _search(rows.infer_objects(), gallery)
        else:
            best = tables.best_runs(rows)
            blocks += ["## Run folders outside the comparison"] if blocks else []
            blocks += [bold_up_to_colon(sentences.NO_SEARCH), _SWEEP_TERMS]
            blocks += [bullets(sentences.sweep_caveats(rows)), best.markdown()]
            blocks += [] if first_tables else ["[results.tex](results.tex) has this table."]
            first_tables = first_tables or [best]
        blocks += _failures(rows)
        data_sets = list(by_data(rows))
        for number, (name, on_data) in enumerate(data_sets, 1):
            blocks += _data(name, on_data)
            blocks += _winners(on_data) if are_trials(rows) else _scores(on_data)
            blocks += _curves(on_data, gallery, prefix=f"data{number}-" if len(data_sets) > 1 else "")
        blocks += _rules(rows, study.judgement)
    return _document(blocks, first_tables)


def write_up_judgement(judged: Judgement, gallery: Gallery) -> Document:
    replicates = in_words(sorted(len(scores.means) for scores in judged.scores), "or")
    conditions = {scores.condition for scores in judged.scores}
    condition = f" Condition: {min(conditions)}." if len(conditions) == 1 and any(conditions) else ""
    first_tables = tables.for_a_paper(judged, f"Replicates: {replicates}.{condition}")
    blocks = [
        *_verdicts(judged, None, first_tables, gallery),
        "## Rules of the verdict",
        _verdict_rules(judged),
    ]
    return _document(blocks, first_tables)


def _document(blocks: Iterable[str], first_tables: list[Table]) -> Document:
    return Document("\n\n".join(filter(None, [TITLE, *blocks])) + "\n", first_tables)


def _unfinished(table: pd.DataFrame) -> Iterator[str]:
    for name in table[table["status"] == "unfinished"]["data_name"].unique():
        yield bold_up_to_colon(
            f"No verdict: the trials on {name} are unfinished; run the same compare again."
        )


def _verdicts(judged: Judgement, control: str | None, first: list[Table], gallery: Gallery) -> Iterator[str]:
    yield from map(bold_up_to_colon, sentences.verdicts(judged, control))
    has_nll = any(scores.metric.title == "NLL" for scores in judged.scores)
    yield f"{_TERMS} *NLL* is the negative log-likelihood in nats." if has_nll else _TERMS
    yield bullets(sentences.caveats(judged))
    yield from (table.markdown() for table in first)
    if not judged.verdicts.empty:
        yield "[results.tex](results.tex) has these tables, and [verdicts.csv](verdicts.csv) the next."
        yield "## Each difference"
        yield gallery.add(
            "overview", "The difference from each control", functools.partial(figures.overview, judged)
        )
        yield tables.differences(judged).markdown()


def _search(trials: pd.DataFrame, gallery: Gallery) -> Iterator[str]:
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
    best = tables.winners(trials)
    if best.rows:
        yield "### Winners"
        if (trials["status"] == "unfinished").any():
            yield "The search is unfinished, so these are the best so far."
        yield best.markdown()
        yield "The curves are of the first replicate's winners in the first metric, which are in `winners/`."


def _scores(runs: pd.DataFrame) -> Iterator[str]:
    """Tabulate each setting under each readout, beside its difference from the control's best."""
    control, methods = runs["control"].iloc[0], set(chosen(runs)["method"])
    scored = runs[runs["purpose"] == "scores"]
    yield "### Test scores"
    unchosen = [method for method in finished(scored)["method"].unique() if method not in methods]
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


def _rules(rows: pd.DataFrame, judged: Judgement) -> Iterator[str]:
    own = [_SWEEP_RULES]
    if are_trials(rows):
        own = [_SEARCH_RULES.format(cap=rows["cap"].max()), _verdict_rules(judged)]
    yield "## Rules of the comparison" if are_trials(rows) else "## Rules for run folders"
    yield "\n".join([*own, _CURVE_RULES, *([_READOUTS] if "skeleton" in readout_titles(rows) else [])])


def _verdict_rules(judged: Judgement) -> str:
    has_examples = any(scores.examples is not None for scores in judged.scores)
    margin = _DEFAULT_MARGIN if judged.margin is None else f"{judged.margin:g}"
    return _VERDICT_RULES.format(interval=_OF_EXAMPLES if has_examples else _OF_SCORES, margin=margin)
