"""A comparison's files: a row for each trial that has ended, and a plan that says which searches it asks for.

A row says all that its trial was, so it outlives the search that made it:

    search             a digest of one method's search in one replicate
    data, condition, replicate, seed, method, role, fixed, metrics, cap, overlap, caveat, the splits' sizes
    trial              its key, which is the same for the same run in any comparison
    setting, command   its label, and the command that repeats it
    settings, fingerprint, origin    its recipe
    status, note, and the scores
    ends               only in the row that ends a search: its `trials` in order, and the metrics in which
                       the cap or memory `cut_short` the search

The plan holds the margin, the `Choices`, and the first two lines of the above for each search. Each winner
has a file of `Metric.by_example` in `losses/`.
"""

import functools
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from mpjax._metrics import Metric
from mpjax._runs import records
from mpjax._runs.folder import STATUSES
from mpjax._runs.records import Json
from mpjax.errors import InputError

TRIALS, PLAN, ROWS = "trials", "plan.json", "rows.jsonl"
LOSSES = f"{TRIALS}/losses"


def losses_name(trial: str, metric: Metric) -> str:
    return f"{trial}-{metric.digest or metric.name}.npz"


def write_losses(study: Path, name: str, losses: dict[str, np.ndarray]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, values=losses["values"].astype(float), units=losses["units"])
    (study / LOSSES).mkdir(exist_ok=True)
    records.replace(study / LOSSES / name, content.getvalue())


def read_losses(study: Path, name: str) -> pd.Series | None:
    """Return a winner's score on each test example, by its unit; None if the file is lost or damaged."""
    try:
        with (study / LOSSES / name).open("rb") as file, np.load(file) as stored:
            return pd.Series(stored["values"], pd.Index(stored["units"], name="unit"))
    except Exception:  # zipfile and NumPy raise nearly every built-in exception on damaged input
        return None


def readable_losses(study: Path) -> set[str]:
    return {path.name for path in (study / LOSSES).glob("*.npz") if read_losses(study, path.name) is not None}


def remove_losses(study: Path, names: set[str]) -> None:
    for name in names:
        (study / LOSSES / name).unlink(missing_ok=True)


def write_plan(study: Path, plan: Json) -> None:
    (study / TRIALS).mkdir(exist_ok=True)
    records.write(study / TRIALS / PLAN, plan)


def read_plan(study: Path) -> Json | None:
    return records.read_versioned(study / TRIALS / PLAN)


def read_rows(study: Path) -> list[Json]:
    """Return the rows of every shard and every comparison in the folder."""
    rows = []
    for path in sorted((study / TRIALS).glob(f"*/{ROWS}")):
        for row in records.read_lines(path):
            if "trial" not in row or row.get("status") not in STATUSES:
                raise InputError(f"{path}: was not written by mpjax")
            rows.append(row)
    return rows


def planned_rows(plan: Json, rows: list[Json]) -> list[Json]:
    """Return each planned search's trials in order, with its `cut_short`. One that goes on ends in a gap.

    A gap is a row of the status "unfinished" that has no recipe.
    """
    by_search = defaultdict(list)
    for row in sorted(rows, key=lambda row: STATUSES.index(row["status"])):
        by_search[row.get("search")].append(row)
    planned = []
    for search in plan["searches"]:
        own = by_search[search["search"]]
        furthest = {row["trial"]: row for row in reversed(own)}
        endings = [
            row["ends"] for row in own if "ends" in row and furthest.keys() >= set(row["ends"]["trials"])
        ]
        if endings:
            ending = min(endings, key=functools.partial(_shortfall, furthest))
            planned += [furthest[key] | {"cut_short": ending["cut_short"]} for key in ending["trials"]]
        else:
            gap = search | {"status": "unfinished", "note": ""}
            planned += [row | {"cut_short": []} for row in [*reversed(furthest.values()), gap]]
    return planned


def _shortfall(rows: dict[str, Json], ending: Json) -> tuple[int, int]:
    """A search that ran out of memory ends again when it is retried. The ending that got furthest counts."""
    return sum(rows[key]["status"] == "out of memory" for key in ending["trials"]), len(ending["cut_short"])
