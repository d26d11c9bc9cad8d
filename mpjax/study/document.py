"""The text of report.md. Each function yields blocks, which blank lines separate."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpjax.study.comparisons import Choice, Comparison, pair, winners
from mpjax.study.figures import LEAST_SHARE, READOUT_TITLES, Family
from mpjax.study.plans import PLAIN
from mpjax.study.results import Group, Results, Setting, describe, in_effect, seeds
from mpjax.study.tables import Table, difference, escape, number, spread, title
from mpjax.study.verdicts import Verdict

_CONTRASTS = {
    ("paper", "paper"): "Both under the paper's readout",
    ("paper", "temperature"): "The paper's readout against the control with its fitted temperature",
    ("temperature", "temperature"): "Both with a fitted temperature",
}
_RULES = """\
- A setting is a set of runs that differ only in the seed. Means cover its finished runs, and ± is their
  standard deviation. Runs on different data or splits are never averaged or paired.
- Cross-entropy is the likelihood objective, or α = 1 with a uniform prior. A regulariser that every run
  shares is part of it too. The best control has the least validation NLL at the fitted temperature.
- With class scores s, the paper's readout is softmax(s), the skeleton is softmax(αs), and the third is
  softmax(s/T), with T fitted on validation data. NLL is in nats.
- A method's best setting has the least mean validation NLL under the readout that is compared, on the seeds
  that all of the method's candidates have finished. The control is chosen among its own settings by the same
  rule. Test figures never choose anything. `mpjax compare` chooses once, at the fitted temperature on its
  tuning seeds, and scores on fresh seeds alone.
- A difference is the method minus the control, paired by seed over the seeds that both have finished, with a
  95% t-interval. One seed gives no interval. Intervals cover the variation between seeds, not that between
  test sets, and are not corrected for the number of comparisons.
- † marks a temperature at the limit of its search, on at least one seed. It is no estimate, so the verdict,
  its table and its figure leave that seed's NLL out. In the other tables, what rests on it means little."""


class Plate(NamedTuple):
    """A family's figures, by file name."""

    family: Family
    curves: str | None
    reliability: str | None


class Section(NamedTuple):
    """What the report holds on one group."""

    group: Group
    verdict: Verdict
    control: str  # of the tables that follow the verdict
    overview: str | None
    plates: list[Plate]

    @property
    def figures(self) -> list[str | None]:
        return [self.overview, *(name for plate in self.plates for name in (plate.curves, plate.reliability))]


def default_control(group: Group, verdict: Verdict) -> str:
    return PLAIN if PLAIN in group.methods else verdict.control or PLAIN


def render(results: Results, sections: Sequence[Section]) -> str:
    titles = [f"Data {n}" if len(sections) > 1 else "Data" for n, _ in enumerate(sections, 1)]
    blocks = ["# Study report"]
    for name, section in zip(titles, sections, strict=True):
        blocks += _opening(section, f"{name}. " * (len(sections) > 1))
    blocks += _runs(results)
    for name, (group, verdict, control, _, plates) in zip(titles, sections, strict=True):
        blocks += _data(group, name)
        scored = [choice.setting for choice in verdict.winners.values()] if group.plan else group.settings
        if scored := [setting for setting in scored if setting.finished]:
            blocks += [*_comparisons(group, control), *_scores(group, scored), *_activations(scored)]
        elif not group.plan:
            blocks.append("No run on this data has finished, so there are no test scores.")
        blocks += [*_trials(group), *_curves(group, plates), *_reliability(plates)]
    return "\n\n".join([*blocks, "## Rules", _RULES]) + "\n"


def main_table(verdict: Verdict) -> Table:
    """Each method's winner, and the candidate's difference from it."""
    readouts = {"paper": "NLL"} | ({"temperature": "NLL, fitted T"} if verdict.readout != "paper" else {})
    rows = []
    for name, (setting, _, _) in verdict.winners.items():
        row = [verdict.roles[name], _label(setting, verdict.readout), str(len(setting.finished))]
        row.append(spread(setting.scores("paper", "test", "accuracy"), "accuracy"))
        row += [spread(setting.sound(readout).scores(readout, "test", "nll"), "nll") for readout in readouts]
        rows.append(row + _differences(verdict.pairs.get(name)))
    header = ["Method", "Best setting", "Seeds", "Accuracy (%)", *readouts.values()]
    differences = ["Δ accuracy (points)", f"Δ {readouts[verdict.readout]}"] if verdict.pairs else []
    return Table(header + differences, rows, text_columns=2)


def _opening(section: Section, prefix: str) -> Iterator[str]:
    verdict, plan = section.verdict, section.group.plan
    claim, colon, rest = verdict.sentence.partition(": ")
    yield f"{prefix}**{escape(claim)}**{colon}{escape(rest)}"
    if section.overview:
        yield _figure("Each method's best setting, and the candidate against each", section.overview)
        yield main_table(verdict).markdown()
        yield " ".join(
            ["These are test scores."]
            + ["Δ is the candidate minus the row's method, paired by seed."] * bool(verdict.pairs)
            + ["[results.tex](results.tex) has this table."]
        )
    if plan:
        yield f"Tuned on {seeds(plan.tuning_seeds)}, and scored on fresh {seeds(plan.fresh_seeds)} alone."
    yield from _list(verdict.notes)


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
        yield Table(["Folder", "Status", "Detail"], sorted(left_out), text_columns=3).markdown()


def _data(group: Group, heading: str) -> Iterator[str]:
    names = sorted({str(run.settings.get("data")) for run in group.runs})
    sizes = ", ".join(f"{size:,} {split}" for split, size in group.sizes.items())
    yield f"## {heading}: {escape(', '.join(names))}"
    yield f"Examples: {sizes}. Fingerprint: {escape(group.fingerprint)}."
    shared = {name: value for name, value in in_effect(group.shared).items() if value is not None}
    if shared:
        yield f"All runs have {escape(describe(shared))}."
    if not group.sizes["validation"]:
        yield "With no validation data, no temperature is fitted and nothing is chosen among settings."


def _comparisons(group: Group, control: str) -> Iterator[str]:
    yield "### Each method against the control"
    methods = [name for name, trials in group.methods.items() if any(trial.finished for trial in trials)]
    if control not in methods:
        advice = " Add runs with `--alpha 1` to compare against it." * (control == PLAIN)
        yield f"No run of the control has finished.{advice}"
    elif len(methods) == 1:
        yield "Only the control has finished runs."
    else:
        yield (
            f"The control here is {escape(control)}. "
            "Settings are chosen on validation NLL and scored on test data. A cell reads method vs control, "
            "and Δ is their difference, paired by seed, with its 95% interval where there are several seeds."
        )
    baselines = {}
    for readouts, heading in _CONTRASTS.items():
        if readouts[1] == "temperature" and not group.sizes["validation"]:
            continue
        chosen = winners(group, readouts[0])
        if (baseline := winners(group, readouts[1]).get(control)) and len(methods) > 1:
            chosen[control], baselines[readouts] = baseline, baseline.setting
        elif readouts[0] != readouts[1]:
            continue  # its choices are those of the other two tables
        yield f"#### {heading}"
        yield from _contrast(group, {name: chosen.get(name) for name in methods}, control, *readouts)
    if baselines and not group.plan and len(group.settings) > len(methods):
        yield from _every_setting(group, baselines)


def _contrast(
    group: Group, chosen: dict[str, Choice | None], control: str, readout: str, control_readout: str
) -> Iterator[str]:
    rows, notes, baseline = [], [], chosen.get(control)
    for name, choice in chosen.items():
        if choice is None:
            cause = (
                "its settings share no finished seed" if group.sizes["validation"] else "no validation data"
            )
            rows.append([name, f"none chosen: {cause}"])
            continue
        best, paired, own_readout = choice.setting, None, control_readout if name == control else readout
        if baseline and name != control:
            paired = pair(best, baseline.setting, readout, control_readout)
            notes += (
                [] if paired else [f"The best setting of {name} shares no finished seed with the control."]
            )
            notes += _untried(best, group.methods[control], group)
        shown = paired.method if paired else best
        basis = f"{choice.candidates}, on {seeds(choice.seeds)}" if choice.candidates > 1 else "1"
        sides = [(shown, own_readout)] + ([(paired.control, control_readout)] if paired else [])
        means = (
            " vs ".join(number(side.scores(read, "test", score).mean(), score) for side, read in sides)
            for score in ("accuracy", "nll")
        )
        scores = [seeds(shown.finished), *means, *_differences(paired)] if shown.finished else []
        rows.append([name, _label(best, own_readout), basis, *scores])
    header = ["Method", "Best setting", "Candidates", "Scored on", "Accuracy (%)", "NLL"]
    differences = ["Δ accuracy (points)", "Δ NLL"] if baseline and len(chosen) > 1 else []
    yield Table(header + differences, rows, text_columns=4).markdown()
    yield from _list(notes)


def _untried(best: Setting, controls: list[Setting], group: Group) -> list[str]:
    if any(control.conditions == best.conditions for control in controls if control.finished):
        return []
    varied = {name: value for name, value in best.conditions.items() if name not in group.shared}
    conditions = describe(varied) or f"the conditions of {best.label}"
    return [f"The control was not run with {conditions}, so its tuning was not the same."]


def _every_setting(group: Group, baselines: dict[tuple[str, str], Setting]) -> Iterator[str]:
    yield "#### Every setting"
    yield "Each setting minus the control of the tables above: accuracy as in the first, and NLL in each."
    rows = []
    for setting in group.settings:
        pairs = [pair(setting, baseline, *readouts) for readouts, baseline in baselines.items()]
        if pairs[0] and any(setting is not baseline for baseline in baselines.values()):
            losses = (difference(paired and paired.nll, "nll") for paired in pairs)
            rows.append([_label(setting), difference(pairs[0].accuracy, "accuracy"), *losses])
    names = [f"Δ NLL, {ours} vs {theirs}" for ours, theirs in baselines]
    yield Table(["Setting", "Δ accuracy (points)", *names], rows).markdown()


def _scores(group: Group, settings: list[Setting]) -> Iterator[str]:
    yield "### Test scores"
    runs = [run for setting in settings for run in setting.finished.values()]
    scores = dict.fromkeys(["accuracy", "nll", *(score for run in runs for _, _, score in run.scores)])
    for readout, heading in READOUT_TITLES.items():
        fitted = readout == "temperature"
        if fitted and not group.sizes["validation"]:
            continue
        rows = []
        for setting in settings:
            row = [_label(setting, readout), str(len(setting.finished))]
            row += [spread(setting.scores(readout, "test", score), score) for score in scores]
            if fitted:
                row.append(spread([run.temperature or math.nan for run in setting.finished.values()]))
            rows.append(row)
        yield f"#### {heading.capitalize()}"
        yield Table(["Setting", "Seeds", *map(title, scores)] + ["T"] * fitted, rows).markdown()


def _activations(settings: list[Setting]) -> Iterator[str]:
    rows = []
    for setting in settings:
        if sizes := [run.activation_size for run in setting.finished.values() if run.activation_size]:
            rows.append([_label(setting), str(len(sizes)), *map(spread, zip(*sizes, strict=False))])
    if rows:
        yield "### Activation size"
        yield "The root mean square of each stage's output on some training examples, at the last epoch."
        stages = range(1, max(map(len, rows)) - 1)
        yield Table(["Setting", "Seeds", *(f"Stage {stage}" for stage in stages)], rows).markdown()


def _trials(group: Group) -> Iterator[str]:
    if group.plan is None:
        return
    yield "### Trials"
    yield f"Validation scores at the fitted temperature, on {seeds(group.plan.tuning_seeds)}."
    rows = []
    for name, trials in group.methods.items():
        for trial in (each.on_seeds(group.plan.tuning_seeds) for each in trials):
            scores = (spread(trial.scores("temperature", "validation", s), s) for s in ("accuracy", "nll"))
            rows.append([name, _label(trial, "temperature"), *scores])
    yield Table(["Method", "Trial", "Accuracy (%)", "NLL"], rows, text_columns=2).markdown()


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
        yield f"#### Curves: {escape(family.title)}"
        yield _figure(f"Loss and accuracy by epoch: {family.title}", name)
        split = family.held_out
        if split != "test":
            yield "Not every run logged test curves (`--log-test`)."
        if split is not None:
            total = group.sizes[split]
            runs = [run for each in family.members for run in each.finished.values() or each.incomplete]
            sizes = {min(run.settings["curve_size"] or total, total) for run in runs}
            if sizes != {total}:
                subset = " or ".join(f"{size:,}" for size in sorted(sizes))
                part = f"{subset} of the {total:,} {split} examples"
                yield f"These curves use a subset, {part}; tables use all."


def _reliability(plates: Sequence[Plate]) -> Iterator[str]:
    if drawn := [plate for plate in plates if plate.reliability]:
        yield "### Reliability"
        yield (
            "Test predictions are binned by confidence and pooled over seeds by count. A curve below the "
            f"diagonal is overconfident. Upper panels omit bins with under {LEAST_SHARE:.1%} of the examples."
        )
    for family, _, name in drawn:
        yield f"#### Reliability: {escape(family.title)}"
        yield _figure(f"Reliability diagrams: {family.title}", name)


def _figure(caption: str, name: str | None) -> str:
    """Markdown cannot show a PDF, so that is a link."""
    return f"{'!' * (not str(name).endswith('.pdf'))}[{escape(caption)}]({name})"


def _list(notes: list[str]) -> Iterator[str]:
    if notes:
        yield "\n".join(f"- {escape(note)}" for note in dict.fromkeys(notes))


def _differences(paired: Comparison | None) -> list[str]:
    return [difference(paired.accuracy, "accuracy"), difference(paired.nll, "nll")] if paired else []


def _label(setting: Setting, readout: str = "paper") -> str:
    """With what a reader must know before trusting the setting's mean."""
    missing = Counter(run.status for run in setting.incomplete)
    label = setting.label + "".join(f" ({count} {status})" for status, count in sorted(missing.items()))
    at_limit = readout == "temperature" and any(run.at_limit for run in setting.finished.values())
    return f"{label} †" if at_limit else label
