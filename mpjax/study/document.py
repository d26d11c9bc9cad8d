"""The text of report.md. Each function yields blocks, which blank lines separate."""

import html
import math
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mpjax.study.comparisons import Choice, Comparison, Difference, choose, choose_control, compare
from mpjax.study.figures import LEAST_SHARE, READOUT_TITLES, Family
from mpjax.study.results import CONTROL, Group, Results, Setting, describe, in_effect
from mpjax.study.runs import SCORES

_NONE = "–"
_CONTRASTS = {
    ("paper", "paper"): "Both under the paper's readout",
    ("paper", "temperature"): "The paper's readout against the control with its fitted temperature",
    ("temperature", "temperature"): "Both with a fitted temperature",
}
_RULES = """\
- A setting is a set of runs that differ only in the seed. Means cover its finished runs, and ± is their
  standard deviation. Runs on different data or splits are never averaged or paired.
- The control is plain cross-entropy: the likelihood objective, or α = 1 with a uniform prior. A regulariser
  that every run shares is part of the control too.
- With class scores s, the paper's readout is softmax(s), the skeleton is softmax(αs), and the third is
  softmax(s/T), with T fitted on validation data. NLL is in nats.
- A method's best setting has the least mean validation NLL under the readout that is compared, on the seeds
  that all of the method's candidates have finished. The control is chosen among its own settings by the same
  rule. Test figures never choose anything.
- A difference is the method minus the control, paired by seed over the seeds that both have finished, with a
  95% t-interval. One seed gives no interval. Intervals cover the variation between seeds, not that between
  test sets, and are not corrected for the number of comparisons.
- † marks a temperature at the limit of its search, on at least one seed. It is no estimate, and the figures
  that rest on it mean little."""


class Plate(NamedTuple):
    """A family's figures, by file name."""

    family: Family
    curves: str
    reliability: str | None


def render(results: Results, plates: Sequence[Sequence[Plate]]) -> str:
    """The report, given the figures of each group."""
    blocks = ["# Study report", *_runs(results)]
    for number, (group, drawn) in enumerate(zip(results.groups, plates, strict=True), 1):
        blocks += _data(group, f"Data {number}" if len(results.groups) > 1 else "Data")
        if any(setting.finished for setting in group.settings):
            blocks += [*_comparisons(group), *_scores(group), *_activations(group)]
        else:
            blocks.append("No run on this data has finished, so there are no test scores.")
        blocks += [*_curves(group, drawn), *_reliability(drawn)]
    return "\n\n".join([*blocks, "## Rules", _RULES]) + "\n"


def escape(text: str) -> str:
    r"""
    >>> print(escape("a|b *c* <d>\n"))
    a\|b \*c\* &lt;d&gt;\\n
    """
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return html.escape(re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", text), quote=False)


def _runs(results: Results) -> Iterator[str]:
    runs = [run for group in results.groups for run in group.runs]
    left_out: list[tuple[str, str, str]]
    left_out = [(run.folder, run.status, run.note) for run in runs if run.status != "finished"]
    for run, kept in results.duplicates:
        left_out.append((run.folder, "duplicate", f"the settings and seed of {kept.folder}; counted once"))
    left_out += [(folder, "damaged", cause) for folder, cause in results.damaged.items()]
    counts = Counter(finished=sum(run.status == "finished" for run in runs))
    counts.update(status for _, status, _ in left_out)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    yield f"Runs: {tally}. [results.csv](results.csv) has a row for each, and the [rules](#rules) are below."
    if left_out:
        yield "These runs enter no mean or comparison:"
        yield _table(["Folder", "Status", "Detail"], sorted(left_out), text_columns=3)


def _data(group: Group, title: str) -> Iterator[str]:
    names = sorted({str(run.settings.get("data")) for run in group.runs})
    sizes = ", ".join(f"{size:,} {split}" for split, size in group.sizes.items())
    yield f"## {title}: {escape(', '.join(names))}"
    yield f"Images: {sizes}. Fingerprint: {escape(group.fingerprint)}."
    shared = {name: value for name, value in in_effect(group.shared).items() if value is not None}
    if shared:
        yield f"All runs have {escape(describe(shared))}."
    if not group.sizes["validation"]:
        yield "With no validation data, no temperature is fitted and nothing is chosen among settings."


def _comparisons(group: Group) -> Iterator[str]:
    yield "### Each method against the control"
    methods = {name: each for name, each in group.methods.items() if any(one.finished for one in each)}
    if CONTROL not in methods:
        yield "No run of the control has finished. Add runs with `--alpha 1` to compare against it."
    elif len(methods) == 1:
        yield "Only the control has finished runs."
    else:
        yield (
            "Settings are chosen on validation NLL and scored on test data. A cell reads method vs control, "
            "and Δ is their difference, paired by seed, with its 95% interval where there are several seeds."
        )
    for (readout, control_readout), title in _CONTRASTS.items():
        control = choose_control(group, control_readout)
        if control_readout == "temperature" and not group.sizes["validation"]:
            continue
        if readout != control_readout and (control is None or len(methods) == 1):
            continue  # its choices are those of the other two tables
        yield f"#### {title}"
        yield from _contrast(group, methods, readout, control, control_readout)


def _contrast(
    group: Group,
    methods: dict[str, list[Setting]],
    readout: str,
    control: Choice | None,
    control_readout: str,
) -> Iterator[str]:
    rows, notes = [], []
    for name, candidates in methods.items():
        own_readout = control_readout if name == CONTROL else readout
        choice = choose(candidates, own_readout)
        if choice is None:
            cause = (
                "its settings share no finished seed" if group.sizes["validation"] else "no validation data"
            )
            rows.append([name, f"none chosen: {cause}"])
            continue
        best, paired = choice.setting, None
        if control and name != CONTROL:
            paired = compare(best, control.setting, readout, control_readout)
            notes += _caveats(best, paired, methods[CONTROL], group)
        shown = paired.method if paired else best
        basis = f"{choice.candidates}, on {_seeds(choice.seeds)}" if choice.candidates > 1 else "1"
        sides = [(shown, own_readout)] + ([(paired.control, control_readout)] if paired else [])
        means = (
            " vs ".join(_number(side.scores(read, "test", score).mean(), score) for side, read in sides)
            for score in ("accuracy", "nll")
        )
        row = [name, _label(best, own_readout), basis, _seeds(shown.finished), *means]
        if paired:
            row += [_difference(paired.accuracy, "accuracy"), _difference(paired.nll, "nll")]
        rows.append(row)
    header = ["Method", "Best setting", "Candidates", "Scored on", "Accuracy (%)", "NLL"]
    differences = ["Δ accuracy (points)", "Δ NLL"] if control and len(methods) > 1 else []
    yield _table(header + differences, rows, text_columns=4)
    if notes:
        yield "\n".join(f"- {escape(note)}" for note in dict.fromkeys(notes))


def _caveats(best: Setting, paired: Comparison | None, controls: list[Setting], group: Group) -> list[str]:
    notes = [] if paired else [f"The best setting of {best.method} shares no finished seed with the control."]
    tried = [control.conditions for control in controls if control.finished]
    if best.conditions not in tried:
        varied = {name: value for name, value in best.conditions.items() if name not in group.shared}
        notes.append(f"The control was not run with {describe(varied)}, so its tuning was not the same.")
    return notes


def _scores(group: Group) -> Iterator[str]:
    yield "### Test scores"
    settings = [setting for setting in group.settings if setting.finished]
    for readout, title in READOUT_TITLES.items():
        fitted = readout == "temperature"
        if fitted and not group.sizes["validation"]:
            continue
        rows = []
        for setting in settings:
            row = [_label(setting, readout), str(len(setting.finished))]
            row += [_spread(setting.scores(readout, "test", score), score) for score in SCORES]
            if fitted:
                row.append(_spread([run.temperature or math.nan for run in setting.finished.values()]))
            rows.append(row)
        yield f"#### {title.capitalize()}"
        yield _table(["Setting", "Seeds", "Accuracy (%)", "NLL", "Brier", "ECE"] + ["T"] * fitted, rows)


def _activations(group: Group) -> Iterator[str]:
    rows = []
    for setting in group.settings:
        if sizes := [run.activation_size for run in setting.finished.values() if run.activation_size]:
            rows.append([_label(setting), str(len(sizes)), *map(_spread, zip(*sizes, strict=False))])
    if rows:
        yield "### Activation size"
        yield "The root mean square of each stage's output on a sample of training images, at the last epoch."
        stages = range(1, max(map(len, rows)) - 1)
        yield _table(["Setting", "Seeds", *(f"Stage {stage}" for stage in stages)], rows)


def _curves(group: Group, plates: Sequence[Plate]) -> Iterator[str]:
    if not plates:
        return
    yield "### Curves"
    yield (
        "Loss is the NLL under the paper's readout, whichever loss was trained on. Train figures are running "
        "means over the epoch's batches. A line is the mean of n finished runs, and its band is their range. "
        "Where a setting has no finished run, each of its other runs is drawn alone and dotted."
    )
    for family, name, _ in plates:
        yield f"#### Curves: {family.title}"
        yield f"![Loss and accuracy by epoch: {family.title}]({name})"
        split = family.held_out
        if split != "test":
            yield "Not every run logged test curves (`--log-test`)."
        if split is not None:
            total = group.sizes[split]
            runs = [run for each in family.members for run in each.finished.values() or each.incomplete]
            sizes = {min(run.settings["curve_size"] or total, total) for run in runs}
            if sizes != {total}:
                subset = " or ".join(f"{size:,}" for size in sorted(sizes))
                yield f"These curves use a subset, {subset} of the {total:,} {split} images; tables use all."


def _reliability(plates: Sequence[Plate]) -> Iterator[str]:
    if drawn := [plate for plate in plates if plate.reliability]:
        yield "### Reliability"
        yield (
            "Test predictions are binned by confidence and pooled over seeds by count. A curve below the "
            f"diagonal is overconfident. Upper panels omit bins with under {LEAST_SHARE:.1%} of the images."
        )
    for family, _, name in drawn:
        yield f"#### Reliability: {family.title}"
        yield f"![Reliability diagrams: {family.title}]({name})"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Every cell is escaped here, and short rows are filled up."""
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    body = ([*map(escape, row), *[_NONE] * (len(header) - len(row))] for row in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))


def _label(setting: Setting, readout: str = "paper") -> str:
    """With what a reader must know before trusting the setting's mean."""
    missing = Counter(run.status for run in setting.incomplete)
    label = setting.label + "".join(f" ({count} {status})" for status, count in sorted(missing.items()))
    at_limit = readout == "temperature" and any(run.at_limit for run in setting.finished.values())
    return f"{label} †" if at_limit else label


def _seeds(seeds: Iterable[int]) -> str:
    names = [str(seed) for seed in seeds]
    return ("seed " if len(names) == 1 else "seeds ") + ", ".join(names)


def _number(value: float, score: str = "", sign: str = "") -> str:
    if score == "accuracy":
        return f"{100 * value:{sign}z.2f}"
    # A temperature or an activation size may be tiny, and an NLL at an extreme temperature huge.
    extreme = abs(value) >= 1e4 or (not score and 0 < value < 1e-3)
    return f"{value:{sign}.2e}" if extreme else f"{value:{sign}z.3f}"


def _spread(values: Sequence[float] | np.ndarray, score: str = "") -> str:
    if not np.isfinite(values).all():
        return _NONE
    mean = _number(float(np.mean(values)), score)
    return f"{mean} ± {_number(statistics.stdev(values), score)}" if len(values) > 1 else mean


def _difference(difference: Difference, score: str) -> str:
    mean = _number(difference.mean, score, "+")
    if difference.interval is None:
        return mean
    low, high = (_number(end, score, "+") for end in difference.interval)
    return f"{mean} ({low} to {high})"
