"""From a table of runs to each method's best setting, and differences by seed. Nothing here reads a file."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from mpjax.study import verdicts
from mpjax.study.formatting import CROSS_ENTROPY
from mpjax.study.run_table import effective_settings
from mpjax.study.runs import STATUSES, Function, Run
from mpjax.study.verdicts import finished


class Sweep(NamedTuple):
    """Runs on the same examples and splits. Nothing is averaged or paired across two of these."""

    runs: dict[str, Run]  # by folder
    rows: pd.DataFrame
    tuning_rows: pd.DataFrame  # the rows among which the best settings are chosen
    scored_rows: pd.DataFrame  # the rows whose test scores are shown
    winners: dict[str, dict[str, pd.DataFrame]]  # by readout and method: the scored rows of its best setting
    drawn: dict[str, pd.DataFrame]  # the rows of each figure, by its title
    control: str = CROSS_ENTROPY
    candidate: str | None = None  # if there is one, the first table sets it against every other method
    notes: tuple[str, ...] = ()

    @property
    def sizes(self) -> dict[str, int]:
        return next(iter(self.runs.values())).sizes

    @property
    def best_readout(self) -> str:
        return "temperature" if self.sizes["validation"] else "paper"


def split_by_data(table: pd.DataFrame, runs: list[Run]) -> Iterator[Sweep]:
    by_folder = {run.folder: run for run in runs}
    for _, same_data in table.groupby("fingerprint", sort=False):
        rows = same_data[same_data["status"].isin(STATUSES)].infer_objects()  # without duplicates
        winners = {readout: best_rows(finished(rows), rows, readout) for readout in ("paper", "temperature")}
        own_runs = {folder: by_folder[folder] for folder in rows["folder"]}
        tuning_rows = scored_rows = rows
        yield Sweep(own_runs, rows, tuning_rows, scored_rows, winners, drawn=_by_method(rows))


def best_rows(tuning: pd.DataFrame, scoring: pd.DataFrame, readout: str) -> dict[str, pd.DataFrame]:
    """Choose each method's best setting among `tuning`, and return that setting's rows in `scoring`."""
    best = best_settings(tuning, readout, by="method")
    return _by_method(scoring.merge(best[["method", "setting"]]))


def best_settings(rows: pd.DataFrame, readout: str, by: str) -> pd.DataFrame:
    """Return a row for each value of the column `by`: its setting with the least mean validation NLL.

    `rows` are finished runs, and a "setting" is the label of runs that differ only in seed. The mean covers
    the seeds that all the group's settings have. A lone setting needs no validation data.
    """
    nll = verdicts.score_column("validation", "nll")  # the column by which `verdicts.winners` chooses
    rows = rows.assign(**{nll: rows.get(f"validation_nll_{readout}", math.nan)})
    settings_in_group = rows.groupby(by)["setting"].transform("nunique")
    settings_on_seed = rows.groupby([by, "seed"])["setting"].transform("nunique")
    seed_is_shared = settings_on_seed == settings_in_group
    rows = rows[seed_is_shared & (rows[nll].notna() | (settings_in_group == 1))]
    keys = ["fingerprint", "method", "setting", "status", "learning_rate"]
    means = rows.groupby(keys, sort=False, as_index=False)[nll].mean()
    return verdicts.winners(means, "nll", by=[by])


def scores_by_seed(rows: pd.DataFrame, column: str) -> pd.Series:
    return finished(rows).set_index("seed").reindex(columns=[column])[column]


def paired_by_seed(ours: pd.Series, theirs: pd.Series) -> verdicts.Difference | None:
    """Return our scores minus theirs over the seeds that both have, if there are any."""
    seeds = ours.index.intersection(theirs.index)
    return None if seeds.empty else verdicts.paired(ours[seeds] - theirs[seeds])


def grid_edges(best: Run, tried: list[Run]) -> Iterator[tuple[str, float, str]]:
    """Yield the name and value of each number of `best` that is the "greatest" or "least" tried, and which.

    A run that diverged counts as tried. 0 is no edge, since nothing lies below it.
    """
    numbers_tried = [_numeric_settings(run) for run in tried]
    for name, value in _numeric_settings(best).items():
        values = {numbers[name] for numbers in numbers_tried if name in numbers}
        if len(values) > 1 and value != 0:
            if value == max(values):
                yield name, value, "greatest"
            elif value == min(values):
                yield name, value, "least"


def _by_method(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return dict(list(rows.groupby("method", sort=False)))


def _numeric_settings(run: Run) -> dict[str, float]:
    settings = effective_settings(run)
    for function in [value for value in settings.values() if isinstance(value, Function)]:
        settings |= {f"{function.name}'s {name}": value for name, value in function.options.items()}
    return {name: value for name, value in settings.items() if type(value) in (int, float)}
