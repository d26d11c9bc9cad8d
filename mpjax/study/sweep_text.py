"""What report.md says of run folders. Each function yields blocks, which blank lines separate."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from mpjax._metrics import COVERING, METRICS
from mpjax.study import figures, groups, words
from mpjax.study.figures import Series
from mpjax.study.gallery import Gallery, readout_titles
from mpjax.study.groups import Group, finished
from mpjax.study.rows import in_effect, shared, values
from mpjax.study.runs import Function
from mpjax.study.tables import Table, bullets, claim, escape, spread, title

_RULES = """\
- A setting is a set of runs that differ only in the seed. Means cover its finished runs, and ± is their
  standard deviation. Runs on different data or splits are never averaged or paired. NLL is in nats.
- A method's best setting has the least mean validation NLL under the readout that is compared, on the seeds
  that all its settings have finished. A stored comparison chose once, at the fitted temperature.
- Δ is paired by seed, with a 95% t-interval. It covers the variation between seeds, not that between test
  sets, and is not corrected for the number of comparisons.
- † marks a temperature at the limit of its search, on some seed. The first table leaves that NLL out.
- A curve is the mean of n finished runs, and its band their range; it is dotted if none has finished. Its
  loss is the NLL with no fitted temperature, and on training data a running mean over the epoch."""
_READOUTS = "- With class scores s, the paper's readout is softmax(s), and the skeleton is softmax(αs)."


def blocks(
    table: pd.DataFrame, found: Sequence[Group], control: str | None, gallery: Gallery
) -> Iterator[str]:
    if found:
        yield claim(
            "No verdict: each difference below rests on one split of the data, and no common search tuned "
            "the methods in each replicate. mpjax compare redraws the split, searches, and gives a verdict."
        )
        names = _names(found)
        yield bullets(
            f"On {name}: {note}" if len(found) > 1 else note
            for name, group in zip(names, found, strict=True)
            for note in _what_is_missing(group)
        )
        summary = main_table(found, control)
        if summary.rows:
            yield summary.markdown()
            yield "[results.tex](results.tex) has the report's first table."
    yield from _left_out(table)
    for number, group in enumerate(found, 1):
        baseline = control or groups.default_control(group)
        yield from _data(group, names[number - 1])
        yield from _contrasts(group, baseline)
        yield from _scores(group)
        yield from _curves(group, baseline, gallery, f"data{number}-" if len(found) > 1 else "")
    yield "## Rules for run folders"
    yield f"{_READOUTS}\n{_RULES}" if "skeleton" in readout_titles(table) else _RULES


def main_table(found: Sequence[Group], control: str | None) -> Table:
    """Each method's best setting, minus the control; in a stored comparison, the candidate minus each."""
    rows = []
    for name, group in zip(_names(found), found, strict=True):
        chosen, readouts = groups.winners(group, group.best_readout), readout_titles(group.rows)
        reference = next(iter(group.plan.trials)) if group.plan else control or words.PLAIN
        shown = [("accuracy", "paper"), *(("nll", each) for each in readouts if each != "skeleton")]
        for (metric, readout), method in itertools.product(shown, chosen):
            column, own = f"test_{metric}_{readout}", _with_readout(chosen[method], readout)
            row = [name, f"NLL, {readouts[readout]}" if metric == "nll" else title(metric)]
            row += [_label(chosen[method], readout, method), spread(own.get(column, []), metric)]
            if method == reference:
                row.append("candidate" if group.plan else "control")
            elif reference in chosen:
                pair = [own, _with_readout(chosen[reference], readout)]
                ours, theirs = reversed(pair) if group.plan else pair
                row.append(_difference(ours, theirs, metric, readout, readout))
            rows.append(row)
    sides = ["the candidate minus the row" if each.plan else "the row minus the control" for each in found]
    note = f"Mean ± s.d. over seeds, on one split. Δ is {' or '.join(dict.fromkeys(sides))}, paired by seed."
    return Table(["Data", "Metric", "Best setting", "Test score", "Δ (95% interval)"], rows, 3, note)


def _what_is_missing(group: Group) -> Iterator[str]:
    if group.plan:
        tuning, fresh = _seeds(group.plan.tuning_seeds), _seeds(group.plan.fresh_seeds)
        yield f"The methods were tuned once, on {tuning}, and are scored on fresh {fresh} alone."
        ended = (_scored(group)["status"] != "unfinished").sum()
        if groups.trials_left(group) or ended < len(group.plan.trials) * len(group.plan.fresh_seeds):
            yield "The comparison is unfinished, or every trial of a method failed."
    step_sizes = group.tuning.groupby("method", sort=False)["learning_rate"].nunique()
    if (step_sizes == 1).any():
        yield f"The step size was not searched for {', '.join(step_sizes[step_sizes == 1].index)}."
    for method, best in groups.winners(group, group.best_readout).items():
        tried = group.tuning[group.tuning["method"] == method]
        edges = ", ".join(_edges(group, best["folder"].iloc[0], tried["folder"]))
        if edges:
            yield f"The best setting of {method} lies at the edge of its grid: {edges}."
    if not finished(group.rows).empty and not any(run.bins for run in group.runs.values()):
        yield f"Here {COVERING}."
    if not group.sizes["validation"]:
        yield "With no validation data, no temperature is fitted and nothing is chosen among settings."


def _edges(group: Group, best: str, folders: Iterable[str]) -> Iterator[str]:
    """The best run's numbers that no other passes. One that diverged counts: that side has been tried."""
    tried = defaultdict(set)
    for folder in folders:
        for name, value in _numbers(group, folder).items():
            tried[name].add(value)
    for name, value in _numbers(group, best).items():
        if len(tried[name]) > 1 and value != 0 and value in (min(tried[name]), max(tried[name])):
            end = "greatest" if value == max(tried[name]) else "least"
            yield f"{words.describe({name: value})} is the {end}"


def _numbers(group: Group, folder: str) -> dict[str, float]:
    settings = values(group.runs[folder])
    for function in [value for value in settings.values() if isinstance(value, Function)]:
        settings |= {f"{function.name}'s {name}": value for name, value in function.options.items()}
    return {name: value for name, value in settings.items() if type(value) in (int, float)}


def _left_out(table: pd.DataFrame) -> Iterator[str]:
    tally = ", ".join(f"{count} {status}" for status, count in table.groupby("status").size().items())
    yield f"Runs: {tally}. [results.csv](results.csv) has a row for each."
    rows = table[table["status"] != "finished"][["folder", "status", "note"]].to_numpy().tolist()
    if rows:
        yield "These runs enter no mean or comparison:"
        yield Table(["Folder", "Status", "Detail"], sorted(rows), text_columns=3).markdown()


def _data(group: Group, name: str) -> Iterator[str]:
    sizes = ", ".join(f"{size:,} {split}" for split, size in group.sizes.items())
    common = in_effect(shared([values(run) for run in group.runs.values()]))
    common = {name: value for name, value in common.items() if value is not None}
    yield f"## Data: {escape(name)}"
    yield f"Examples: {sizes}. Fingerprint: {escape(group.rows['fingerprint'].iloc[0])}."
    if common:
        yield f"All runs have {escape(words.describe(common))}."


def _contrasts(group: Group, control: str) -> Iterator[str]:
    """Each setting minus the control's best, with a temperature for neither, the control alone, or both."""
    readouts = readout_titles(group.rows)
    chosen = {readout: groups.winners(group, readout) for readout in readouts if readout != "skeleton"}
    yield "### Each method against the control"
    methods = finished(group.scoring)["method"].unique()
    unchosen = [method for method in methods if method not in chosen["paper"]]
    if unchosen:
        cause = "their settings share no finished seed" if group.sizes["validation"] else "no validation data"
        yield f"No setting is chosen for {escape(', '.join(unchosen))}: {cause}."
    if control not in chosen["paper"]:
        yield f"The control, {escape(control)}, has no scores. Name another with `--control`."
        return
    yield f"Δ is a setting minus the best setting of {escape(control)}. A method's best setting is marked *."
    for ours, theirs in itertools.combinations_with_replacement(chosen, 2):
        baseline, rows = chosen[theirs][control], []
        for (method, setting), own in _scored(group).groupby(["method", "setting"], sort=False):
            is_best = method in chosen[ours] and setting == chosen[ours][method]["setting"].iloc[0]
            if not finished(own).empty and not (method == control and setting == baseline["setting"].iloc[0]):
                seeds = sorted(set(finished(own)["seed"]) & set(finished(baseline)["seed"]))
                row = [method, _label(own, ours) + (" *" if is_best else ""), _seeds(seeds)]
                rows.append(
                    row + [_difference(own, baseline, each, ours, theirs) for each in ("accuracy", "nll")]
                )
        if rows:
            sides = f"Both: {readouts[ours]}" if ours == theirs else f"Control alone: {readouts[theirs]}"
            yield f"#### {sides}"
            yield f"The control is {escape(_label(baseline, theirs))}."
            yield Table(
                ["Method", "Setting", "Paired on", "Δ accuracy (points)", "Δ NLL"], rows, 3
            ).markdown()


def _scores(group: Group) -> Iterator[str]:
    scored = _scored(group).drop_duplicates("folder")
    if not finished(scored).empty:
        yield "### Test scores"
        for readout, heading in readout_titles(group.rows).items():
            columns = {f"test_{metric}_{readout}": (metric, title(metric)) for metric in METRICS}
            if readout == "temperature":
                columns["temperature"] = "", "T"
            yield f"#### {heading.capitalize()}"
            yield _means(scored, columns, readout)
    stages = [name for name in finished(scored).dropna(axis=1, how="all") if "activation_size" in name]
    if stages:
        yield "### Activation size"
        yield "The root mean square of each stage's output on some training examples, at the last epoch."
        yield _means(scored, {name: ("", f"Stage {name.rpartition('_')[2]}") for name in stages}, "paper")
    if group.plan and not finished(group.tuning).empty:
        yield "### Trials"
        yield f"Validation scores at the fitted temperature, on {_seeds(group.plan.tuning_seeds)}."
        columns = {f"validation_{metric}_temperature": (metric, title(metric)) for metric in METRICS}
        yield _means(group.tuning.drop_duplicates("folder"), columns, "temperature")


def _means(rows: pd.DataFrame, columns: dict[str, tuple[str, str]], readout: str) -> str:
    """A table of each setting's mean in those columns, given with metric and heading, that some run has."""
    columns = {name: each for name, each in columns.items() if name in rows and rows[name].notna().any()}
    cells = []
    for _, own in rows.groupby("setting", sort=False):
        means = [spread(finished(own)[name], metric) for name, (metric, _) in columns.items()]
        cells.append([_label(own, readout), str(len(finished(own))), *means])
    return Table(["Setting", "Seeds", *(heading for _, heading in columns.values())], cells).markdown()


def _curves(group: Group, control: str, gallery: Gallery, prefix: str) -> Iterator[str]:
    """Figures for each method, beside the control; for a stored comparison, its winners and its candidate."""
    families = dict(list(group.tuning.groupby("method", sort=False)))
    best = groups.winners(group, "paper").get(control, families.get(control, group.rows[:0]))
    baseline = [each._replace(is_control=True) for each in _series(group, best)[:1]]
    if group.plan:
        candidate = next(iter(group.plan.trials))
        scored = _scored(group)
        families = {"winners": scored[scored["method"] != control]}
        families[f"trials of {candidate}"] = group.tuning[group.tuning["method"] == candidate]
    series = {name: _series(group, rows) for name, rows in families.items()}
    if len(series.get(control, [])) == 1 and sum(map(len, series.values())) > 1:
        del series[control]  # it is in every other figure
    size = len(figures.COLOURS)
    for name, own in series.items():
        for start in range(0, len(own), size):
            heading = name if len(own) <= size else f"{name}, part {start // size + 1}"
            part = own[start : start + size] if name == control else baseline + own[start : start + size]
            yield from gallery.add_runs(prefix, heading, part, readout_titles(group.rows))


def _series(group: Group, rows: pd.DataFrame) -> list[Series]:
    settings = rows.groupby("setting", sort=False)["folder"]
    series = [Series.of(label, [group.runs[folder] for folder in folders]) for label, folders in settings]
    return [each for each in series if each.runs]


def _scored(group: Group) -> pd.DataFrame:
    """The rows whose test scores are shown: all of a sweep's, and a stored comparison's winners'."""
    if group.plan is None:
        return group.rows
    return pd.concat([group.scoring[:0], *groups.winners(group, "temperature").values()])


def _with_readout(rows: pd.DataFrame, readout: str) -> pd.DataFrame:
    """The finished rows that have the readout. A temperature at its limit gives an absurd NLL."""
    rows = finished(rows)
    return rows[~rows["temperature_at_limit"].astype(bool)] if readout == "temperature" else rows


def _difference(
    ours: pd.DataFrame, theirs: pd.DataFrame, metric: str, readout: str, their_readout: str
) -> str:
    paired = groups.difference(ours, theirs, f"test_{metric}_{readout}", f"test_{metric}_{their_readout}")
    return words.difference(*paired, metric) if paired else words.MISSING


def _label(rows: pd.DataFrame, readout: str, method: str = "") -> str:
    """A setting's label, with what a reader must know before trusting its mean."""
    label = rows["setting"].iloc[0]
    if not label.startswith(method):
        label = f"{method}: {label}"
    for status, count in rows[rows["status"] != "finished"].groupby("status").size().items():
        label += f" ({count} {status})"
    return f"{label} †" if len(_with_readout(rows, readout)) < len(finished(rows)) else label


def _names(found: Sequence[Group]) -> list[str]:
    """Each group's data by name, numbered if there are several, since two splits may share a name."""
    names = [", ".join(words.data_names(sorted(set(map(str, each.rows["data"])))).values()) for each in found]
    return names if len(names) == 1 else [f"{name} (data {number})" for number, name in enumerate(names, 1)]


def _seeds(numbers: Sequence[int]) -> str:
    if not numbers:
        return "no shared seed"
    return ("seed " if len(numbers) == 1 else "seeds ") + ", ".join(map(str, numbers))
