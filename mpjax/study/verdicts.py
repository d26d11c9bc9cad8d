"""A study's answer: its candidate against the best control, and what a reader must know beside it."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from mpjax.study import comparisons, tables
from mpjax.study.comparisons import Choice, Comparison, Difference
from mpjax.study.plans import CONTROLS, PLAIN
from mpjax.study.results import Group, Setting, describe
from mpjax.study.runs import Function

_FAILURES = {"diverged": "diverged", "out of memory": "ran out of memory"}


class Verdict(NamedTuple):
    sentence: str
    notes: list[str]
    readout: str  # the fitted temperature, wherever there is validation data
    winners: dict[str, Choice]  # of the methods that have scores; the candidate's first
    pairs: dict[str, Comparison]  # the candidate with each other method; empty if there is no verdict
    control: str = ""

    @property
    def candidate(self) -> str:
        return next(iter(self.winners)) if self.pairs else ""

    @property
    def roles(self) -> dict[str, str]:
        """Each method's name, with its part in the verdict."""
        parts = {self.candidate: " (candidate)", self.control: " (control)"}
        return {name: name.removesuffix(parts.get(name, "")) + parts.get(name, "") for name in self.winners}


def judge(group: Group, control: str | None = None) -> Verdict:
    """Set the candidate beside `control`, or by default beside the control that does best on validation."""
    readout = "temperature" if group.sizes["validation"] else "paper"
    chosen = comparisons.winners(group, readout)
    winners = {name: choice for name, choice in chosen.items() if choice.setting.finished}
    notes = list(_notes(group, chosen))

    def none(cause: str) -> Verdict:
        return Verdict(f"No verdict: {cause}.", notes, readout, winners, {})

    def best(names: list[str]) -> str | None:
        choice = comparisons.choose([winners[name].setting for name in names], readout)
        return choice and next(name for name in names if winners[name].setting is choice.setting)

    if left := comparisons.runs_left(group):
        return none(f"the comparison is unfinished, with {left} runs to go; run the same compare again")
    candidates, controls = _sides(group, list(winners), control)
    if cause := _lacking(group, winners, candidates, controls, control):
        return none(cause)
    if (candidate := best(candidates)) is None:
        return none(f"{_why_unchosen(group)} to choose among {', '.join(candidates)}")
    if group.plan and not _is_on(candidate, winners[candidate].setting):
        return none(f"the best trial of {candidate} turns it off ({winners[candidate].setting.label})")
    paired = {
        name: _pair(winners[candidate], winners[name], readout) for name in winners if name != candidate
    }
    pairs = {name: pair for name, pair in paired.items() if pair}
    if not (controls := [name for name in controls if name in pairs]):
        return none(f"{candidate} shares no finished seed with a control")
    if (rival := best(controls)) is None:
        return none(f"{_why_unchosen(group)} to choose among {', '.join(controls)}; name one with --control")
    verdict = Verdict("", notes, readout, {candidate: winners[candidate]} | winners, pairs, rival)
    role = "the best control" if len(controls) > 1 else "the control"
    clauses = [_finding(verdict, role), *_tempering(verdict), *_doubts(verdict, group)]
    return verdict._replace(sentence="; ".join(clauses) + ".")


def budgets(counts: dict[str, int]) -> Iterator[str]:
    if len(set(counts.values())) > 1:
        yield f"The numbers of trials are unequal: {', '.join(f'{name} {n}' for name, n in counts.items())}."


def _pair(ours: Choice, theirs: Choice, readout: str) -> Comparison | None:
    """Accuracy on every shared seed, and NLL on those where both have the readout."""
    if pair := comparisons.pair(ours.setting, theirs.setting, readout, readout):
        sound = comparisons.pair(pair.method.sound(readout), pair.control.sound(readout), readout, readout)
        return pair._replace(nll=sound.nll if sound else Difference(math.nan, None))
    return None


def _is_on(candidate: str, winner: Setting) -> bool:
    """A grid may hold α = 1 or a weight of 0. What such a trial gains is not the candidate's."""
    return any(part in winner.runs[0].methods.values() for part in re.split(r" \+ | or ", candidate))


def _sides(group: Group, names: list[str], control: str | None) -> tuple[list[str], list[str]]:
    """The methods that may be the candidate, and those that may be its control."""
    if group.plan:
        new = list(group.methods)[:1]
    else:
        new = [name for name in group.methods if not set(name.split(" + ")) <= {PLAIN, *CONTROLS}]
    if not (new := [name for name in new if name != control]):  # a study of the usual controls themselves
        new = [name for name in names if name != (control or PLAIN)]
    controls = [name for name in names if (name == control if control else name not in new)]
    return [name for name in names if name in new], controls


def _lacking(
    group: Group, winners: dict[str, Choice], candidates: list[str], controls: list[str], control: str | None
) -> str | None:
    if group.plan and not (candidates and controls):
        wanted = [control] if control and candidates else list(group.methods)[: None if candidates else 1]
        lost = [name for name in wanted if name not in winners]
        trials = [trial for name in lost or group.methods for trial in group.methods.get(name, ())]
        return f"{', '.join(lost) or 'every control'} {_how_lost(trials)}"
    finished = [name for name, trials in group.methods.items() if any(trial.finished for trial in trials)]
    if candidates and controls:
        return None
    if unchosen := [name for name in finished if name not in winners]:
        return f"{_why_unchosen(group)} to choose a setting of {', '.join(unchosen)}"
    if not finished:
        return "no run has finished"
    if not controls:
        return f"no run of {control or 'a control'} has finished; mpjax compare adds tuned controls"
    return f"only {', '.join(controls)} has finished runs"


def _why_unchosen(group: Group) -> str:
    return "there is no " + ("shared seed" if group.sizes["validation"] else "validation data")


def _finding(verdict: Verdict, role: str) -> str:
    pair, rival = verdict.pairs[verdict.control], f"{role}, {verdict.control},"
    verbs = {-1: "beats", 0: "cannot be told from", 1: "loses to"}
    nll, accuracy = verbs[pair.nll.sign], verbs[-pair.accuracy.sign]
    if (count := len(pair.method.finished)) == 1:
        claim = f"One seed cannot tell {verdict.candidate} from {rival} as it gives no interval"
    elif pair.nll.interval is None:
        claim = f"{verdict.candidate} {accuracy} {rival} in accuracy, and NLL gives no verdict"
    elif nll == accuracy:
        claim = f"{verdict.candidate} {nll} {rival} in NLL and in accuracy"
    else:
        claim = f"{verdict.candidate} {nll} {rival} in NLL, and {accuracy} it in accuracy"
    readout = "at the fitted temperature" if verdict.readout == "temperature" else "with no temperature"
    subject = f"NLL {readout} differs by {tables.difference(pair.nll, 'nll')} and accuracy"
    if pair.nll.interval is None and (count > 1 or math.isnan(pair.nll.mean)):
        subject = "accuracy differs"
    basis = f", with 95% intervals over {count} seeds" * (count > 1)
    return f"{claim}: test {subject} by {tables.difference(pair.accuracy, 'accuracy')} points{basis}"


def _tempering(verdict: Verdict) -> Iterator[str]:
    """Whether a gain in NLL is only what a temperature gives."""
    for name in (verdict.control, PLAIN):
        if verdict.readout == "temperature" and (after := verdict.pairs.get(name)) and after.nll.interval:
            sides = after.method.sound("temperature"), after.control.sound("temperature")
            before = comparisons.pair(*sides, "paper", "paper")
            if before and _vanishes(before.nll, after.nll):
                gain, rest = (tables.number(each.nll.mean, "nll", "+") for each in (before, after))
                yield f"its gain in NLL over {name} ({gain}) vanishes once both have a temperature ({rest})"
                return


def _vanishes(before: Difference, after: Difference) -> bool:
    # A gain that keeps its size, and only has a wider interval, has not vanished.
    return before.sign < 0 <= after.sign and after.mean > before.mean / 2


def _doubts(verdict: Verdict, group: Group) -> Iterator[str]:
    names, pair = (verdict.candidate, verdict.control), verdict.pairs[verdict.control]
    choices, scored = [verdict.winners[name] for name in names], pair.method.finished
    if unfitted := sum(run.at_limit or pair.control.finished[seed].at_limit for seed, run in scored.items()):
        yield (
            f"NLL leaves out {unfitted} of the seeds, on which no temperature could be fitted, as validation "
            "accuracy was perfect or no better than chance"
        )
    if len(scored) > 1 and any(each.candidates > 1 and scored.keys() & each.seeds for each in choices):
        yield "these seeds also chose the settings, so the intervals may flatter them"
    ours, theirs = (len(group.methods[name]) for name in names)
    if ours != theirs:
        yield f"the numbers of trials were unequal, {ours} against {theirs}"
    for name, choice in zip(names, choices, strict=True):
        if lost := len(_failures([choice.setting])):
            yield f"{name} {_how_lost([choice.setting])} on {lost} more, which these figures leave out"
    if not group.plan and (left := sum(run.status == "unfinished" for run in group.runs)):
        yield f"the study is unfinished, with {left} of its runs still to end"


def _notes(group: Group, chosen: dict[str, Choice]) -> Iterator[str]:
    if group.plan:
        yield from budgets({name: len(trials) for name, trials in group.plan.trials.items()})
    if comparisons.trials_left(group):
        return
    for name, trials in group.methods.items():
        if name in chosen and (edges := _edges(chosen[name].setting, trials)):
            yield f"The winner of {name} lies at the edge of its grid ({edges}); a wider one may do better."
        if group.plan and name not in chosen:
            yield f"Every trial of {name} {_how_lost(trials)}."
        elif group.plan and (lost := len(_failures(winner := [chosen[name].setting]))):
            count = len(group.plan.fresh_seeds)
            yield f"The winner of {name} {_how_lost(winner)} on {lost} of the {count} fresh seeds."
    if lost := _failures(group.settings).count(_FAILURES["out of memory"]):
        yield f"{lost} of the runs ran out of memory; the same command on a larger machine trains them."


def _failures(settings: list[Setting]) -> list[str]:
    return [_FAILURES[run.status] for each in settings for run in each.incomplete if run.status in _FAILURES]


def _how_lost(settings: list[Setting]) -> str:
    return " or ".join(sorted(set(_failures(settings)))) or "failed"


def _edges(winner: Setting, trials: list[Setting]) -> str:
    """The winner's numbers that no trial passes. One that diverged counts: that side has been tried."""
    tried, found = [_numbers(trial) for trial in trials], []
    for key, value in _numbers(winner).items():
        values = {each[key] for each in tried if key in each}
        off = value == 0 and not key[0]  # a setting has nothing below 0, though an option may
        if len(values) > 1 and not off and value in (min(values), max(values)):
            found.append(
                f"{describe({key[1]: value})} is the {'least' if value < max(values) else 'greatest'}"
            )
    return ", ".join(found)


def _numbers(setting: Setting) -> dict[tuple[str, str], float]:
    """By the function whose option each is, if any, and its name."""
    values = {("", name): value for name, value in setting.values.items()}
    for function in setting.values.values():
        if isinstance(function, Function):
            values |= {(function.name, name): value for name, value in function.options.items()}
    return {key: value for key, value in values.items() if type(value) in (int, float)}
